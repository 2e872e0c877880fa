"""The part of a flight's constraints that its vehicles carry on board."""

from collections.abc import Iterator

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wingline.errors import InputError
from wingline.geo.airspace import AirspaceMap
from wingline.geo.airspace.ground import Ground, GroundGrid, compute_polynomial_terms
from wingline.geo.airspace.obstacles import UNBOUNDED_M, MapPrism
from wingline.geo.geodesy import Floats, LocalFrame, build_point_grid
from wingline.geo.points import AltitudeFrame
from wingline.geo.terrain import Terrain
from wingline.missions.checking.constraints import FlightConstraints
from wingline.missions.flight.altitude_bands import AltitudeBand
from wingline.missions.settings import SafetyRules

REGION_MARGIN_M = 200.0  # Around the convex hull of the paths.
MAX_GRID_CELLS = 16_000_000
_FIT_SIDE_COUNT = 12
_MAX_FIT_ERROR_M = 0.05
_GRID_PADDING_CELLS = 2
_ELEVATION_STEPS_PER_M = 128  # Rounded elevations compress better.


def build_airspace_map(band: AltitudeBand, rules: SafetyRules, points_m: Floats) -> AirspaceMap:
    """Return the map around `points_m`. Raise `InputError` if its terrain is over the limit."""
    constraints, ground = band.constraints, band.ground
    region_m = shapely.multipoints(points_m[:, :2]).convex_hull.buffer(REGION_MARGIN_M, quad_segs=4)
    extent_m = region_m.buffer(rules.track_clearance_m + 1, quad_segs=4)
    grids = [_crop_terrain(terrain, ground.local_frame, extent_m) for terrain in ground.terrains]
    prisms = (
        *_list_buildings(constraints, rules, extent_m),
        *_list_keep_outs(constraints, rules, extent_m),
    )
    # A pad whose stated elevation disagrees with the ground shifts the flight by an unknown amount.
    return AirspaceMap(
        region_m,
        Ground(0.0, tuple(filter(None, grids))) if grids else Ground(ground.flat_elevation_m),
        rules.track_clearance_m + band.downward_error_m,
        rules.max_height_m - band.upward_error_m,
        rules.position_error_m,
        tuple(
            prism._replace(
                base_m=prism.base_m - band.upward_error_m, top_m=prism.top_m + band.downward_error_m
            )
            for prism in prisms
        ),
        preferred_height_m=band.preferred_floor_m,
    )


def _list_buildings(
    constraints: FlightConstraints, rules: SafetyRules, extent_m: BaseGeometry
) -> Iterator[MapPrism]:
    tree = constraints.building_index.tree
    indices = np.sort(tree.query(extent_m, "intersects"))
    roofs_m = np.nan_to_num(constraints.get_roof_altitudes_m(indices), nan=UNBOUNDED_M)
    for index, roof_m in zip(indices.tolist(), roofs_m.tolist(), strict=True):
        building = constraints.building_index.buildings[index]
        name = f"{building.category} {building.name}"
        yield MapPrism(name, tree.geometries[index], rules.track_clearance_m, top_m=roof_m)


def _list_keep_outs(
    constraints: FlightConstraints, rules: SafetyRules, extent_m: BaseGeometry
) -> Iterator[MapPrism]:
    has_terrain = bool(constraints.ground.terrains)
    # Over terrain, resolving a limit against a ground of 0 leaves it relative.
    ground_m = np.array([0 if has_terrain else constraints.ground.flat_elevation_m], float)
    for index in np.sort(constraints.keep_out_tree.query(extent_m, "intersects")).tolist():
        _, name, volume = constraints.keep_out_volumes[index]
        base_m, top_m = constraints.resolve_zone_limits_m(volume, ground_m, ground_m)
        is_base_relative, is_top_relative = (
            has_terrain
            and bool(limit and limit.frame == AltitudeFrame.TERRAIN and limit.meters > 0)
            for limit in (volume.floor, volume.ceiling)
        )
        parts = shapely.get_parts(volume.shape & extent_m)
        for part in parts[shapely.area(parts) > 0]:
            limits = float(base_m[0]), float(top_m[0]), is_base_relative, is_top_relative
            yield MapPrism(name, part, rules.position_error_m, *limits)


def _crop_terrain(terrain: Terrain, frame: LocalFrame, extent_m: BaseGeometry) -> GroundGrid | None:
    """Return the cells under `extent_m`, with a polynomial in place of the map's projection."""
    points_m = build_point_grid(np.reshape(extent_m.bounds, (2, 2)), _FIT_SIDE_COUNT).reshape(-1, 2)
    cells = np.column_stack(terrain.convert_to_cells(frame.to_degrees(points_m)))
    if not np.isfinite(cells).all():  # The flight is outside the map's projection.
        return None
    shape = terrain.elevation_grid_m.shape
    first = np.clip(cells.min(axis=0) - _GRID_PADDING_CELLS, 0, shape).astype(int)
    last = np.clip(cells.max(axis=0) + _GRID_PADDING_CELLS + 1, 0, shape).astype(int)
    if not (cell_count := int(np.prod(last - first))):
        return None
    if cell_count > MAX_GRID_CELLS:
        raise InputError(
            f"the terrain around the flight has {cell_count:,} cells, over the limit of "
            f"{MAX_GRID_CELLS:,}: use a coarser terrain map"
        )
    terms = compute_polynomial_terms(points_m)
    coefficients = np.linalg.lstsq(terms, cells - first)[0]
    if np.abs(terms @ coefficients + first - cells).max() * terrain.cell_size_m > _MAX_FIT_ERROR_M:
        raise InputError("the flight is too large for the terrain map's projection")
    elevations_m = terrain.elevation_grid_m[first[0] : last[0], first[1] : last[1]]
    rounded_m = np.round(elevations_m * _ELEVATION_STEPS_PER_M) / _ELEVATION_STEPS_PER_M
    return GroundGrid(rounded_m.astype(np.float32), coefficients, terrain.cell_size_m)
