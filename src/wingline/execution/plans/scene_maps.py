"""Conversion between the planner's obstacles and the on-board map."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wingline.errors import InputError
from wingline.execution.plan_limits import FlightLimits
from wingline.geo.airspace import AirspaceMap
from wingline.geo.airspace.obstacles import MapFrustum, MapPrism
from wingline.geo.airspace.storage import MAX_OBSTACLES
from wingline.geo.arrays import Floats
from wingline.geo.geodesy import repair_shape
from wingline.missions.checking.prisms import create_prism, iter_polygon_rings
from wingline.planning.obstacles import Cone, Cylinder, Obstacle, Sphere, describe_obstacle
from wingline.planning.polylines import compute_arc_lengths_m, interpolate_points

_MIN_SPHERE_SPACING_M = 4.0
_MIN_TERRAIN_CELL_M = 15.0
_MAX_TERRAIN_CELLS = 6000
_TERRAIN_SAMPLES = 5  # Along each side of a cell.
_TERRAIN_MARGIN_M = 1.5  # For the ground between those samples.


def replace_tracks(obstacles: Sequence[Obstacle]) -> list[Obstacle]:
    """Replace each moving sphere with static ones that cover its entire track.

    Progress can slow or stop at any time, so a plan cannot rely on when an obstacle passes.
    """
    static = list(obstacles)  # Each keeps its index, which messages cite.
    for index, obstacle in enumerate(obstacles):
        if not (obstacle.type == "sphere" and obstacle.track):
            continue
        name = obstacle.name or describe_obstacle(obstacles, index)
        track_m = np.array(obstacle.track.positions_m)
        lengths_m = compute_arc_lengths_m(track_m)
        count = math.ceil(lengths_m[-1] / max(obstacle.radius_m / 4, _MIN_SPHERE_SPACING_M)) + 1
        if len(static) + count > MAX_OBSTACLES:
            raise InputError(
                f"the track of {name} needs over {MAX_OBSTACLES:,} spheres to cover it"
            )
        spacing_m = lengths_m[-1] / count
        centers_m = interpolate_points((np.arange(count) + 0.5) * spacing_m, lengths_m, track_m)
        radius_m, label = obstacle.radius_m + float(spacing_m) / 2, f"the track of {name}"[:200]
        spheres = [Sphere(name=label, center_m=m, radius_m=radius_m) for m in centers_m.tolist()]
        static[index] = spheres[0]
        static += spheres[1:]
    return static


def add_obstacles(
    airspace: AirspaceMap, obstacles: Sequence[Obstacle], limits: FlightLimits
) -> AirspaceMap:
    """Return the map with the planner's `obstacles` added."""
    prisms, frustums, margin_m = [], [], limits.track_clearance_m
    for index, obstacle in enumerate(static := replace_tracks(obstacles)):
        name = obstacle.name or describe_obstacle(static, index)
        if obstacle.type == "prism":
            shape = repair_shape(shapely.Polygon(obstacle.footprint_m, obstacle.holes_m))
            top_m = obstacle.base_m + obstacle.height_m
            prisms.append(MapPrism(name, shape, margin_m, obstacle.base_m, top_m))
        elif obstacle.type == "sphere":
            assert obstacle.center_m
            frustums.append(
                MapFrustum(name, margin_m, *obstacle.center_m, 0, 0, 0, obstacle.radius_m)
            )
        else:
            radii_m = obstacle.radius_m, obstacle.radius_m * (obstacle.type == "cylinder")
            frustums.append(
                MapFrustum(name, margin_m, *obstacle.center_m, obstacle.height_m, *radii_m)
            )
    return replace(
        airspace, prisms=(*airspace.prisms, *prisms), frustums=(*airspace.frustums, *frustums)
    )


def convert_to_obstacles(
    airspace: AirspaceMap, box_m: Floats, clearance_m: float
) -> tuple[list[Obstacle], Floats]:
    """Return the map within the corners `box_m` as obstacles, and the corners of its 3D bounds.

    A path that keeps `clearance_m` from the obstacles, within the bounds, is clear on the map.
    """
    box = shapely.box(*box_m.ravel())
    cells, min_ground_m, max_ground_m = _divide_ground(airspace, box_m)
    ground_range_m = np.array([np.nanmin(min_ground_m), np.nanmax(max_ground_m)])
    bottom_m, top_m = np.add(ground_range_m, [airspace.min_height_m, airspace.ceiling_m])
    extent = box.buffer(2 * clearance_m + 1, join_style="mitre")
    prisms = [MapPrism("the edge of the stored map", extent - airspace.region_m, 0)]
    prisms += [prism for prism in airspace.prisms if prism.shape.intersects(extent)]
    if airspace.ground.grids:
        floors_m = np.nan_to_num(max_ground_m + airspace.min_height_m - clearance_m, nan=top_m)
        ceilings_m = np.nan_to_num(min_ground_m + airspace.ceiling_m + clearance_m, nan=bottom_m)
        for cell, floor_m, ceiling_m in zip(cells, floors_m, ceilings_m, strict=True):
            prisms.append(MapPrism("the terrain", cell, 0, top_m=floor_m))
            prisms.append(MapPrism("the ceiling", cell, 0, base_m=ceiling_m))
    obstacles: list[Obstacle] = []
    for index, outline, holes in iter_polygon_rings([prism.shape for prism in prisms]):
        prism = prisms[index]
        growth_m = max(prism.margin_m - clearance_m, 0)
        base_m = prism.base_m + prism.is_base_relative * ground_range_m[0] - growth_m
        roof_m = prism.top_m + prism.is_top_relative * ground_range_m[1] + growth_m
        if (
            outline
            and base_m < min(roof_m, top_m + clearance_m)
            and roof_m > bottom_m - clearance_m
        ):
            obstacles.append(create_prism(prism.name, outline, holes, base_m, roof_m))
    obstacles += _convert_frustums(airspace.frustums, extent)
    return obstacles, np.column_stack([box_m, [bottom_m, top_m]])


def _convert_frustums(frustums: Sequence[MapFrustum], extent: BaseGeometry) -> Iterator[Obstacle]:
    for frustum in frustums:
        name, center_m = frustum.name[:200], (frustum.east_m, frustum.north_m, frustum.base_m)
        radius_m = max(frustum.base_radius_m, frustum.top_radius_m) + frustum.rounding_m
        if extent.distance(shapely.Point(center_m[:2])) > radius_m:
            continue
        if not frustum.height_m:
            yield Sphere(name=name, center_m=center_m, radius_m=radius_m)
        else:
            shape_type = Cylinder if frustum.top_radius_m else Cone
            yield shape_type(
                name=name, center_m=center_m, radius_m=radius_m, height_m=frustum.height_m
            )


def _divide_ground(
    airspace: AirspaceMap, box_m: Floats
) -> tuple[list[BaseGeometry], Floats, Floats]:
    """Return square cells over the box, and the lowest and highest ground in each."""
    if not airspace.ground.grids:
        level_m = np.array([airspace.ground.flat_elevation_m])
        return [], level_m, level_m
    sizes_m = box_m[1] - box_m[0]
    cell_m = max(math.sqrt(sizes_m.prod() / _MAX_TERRAIN_CELLS), _MIN_TERRAIN_CELL_M)
    counts = np.ceil(sizes_m / cell_m).astype(int)
    corners_m = box_m[0] + cell_m * np.indices(counts.tolist()).reshape(2, -1).T
    offsets_m = (
        np.indices([_TERRAIN_SAMPLES] * 2).reshape(2, -1).T * cell_m / (_TERRAIN_SAMPLES - 1)
    )
    ground_m = airspace.sample_ground_m(corners_m[:, None] + offsets_m)
    cells = shapely.box(*corners_m.T, *(corners_m + cell_m).T).tolist()
    return cells, ground_m.min(axis=1) - _TERRAIN_MARGIN_M, ground_m.max(axis=1) + _TERRAIN_MARGIN_M
