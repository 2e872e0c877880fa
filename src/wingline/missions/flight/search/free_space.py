"""The part of the map over which a search may fly, and short paths through it."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import shapely
from scipy import sparse, spatial
from scipy.sparse import csgraph
from shapely.geometry.base import BaseGeometry

from wingline.geo.arrays import Mask
from wingline.geo.geodesy import Floats
from wingline.missions.flight.altitude_bands import (
    PREFERRED_FLOOR_M,
    AltitudeBand,
    list_true_runs,
)
from wingline.missions.flight.margins import EXTRA_CLEARANCE_M

_MIN_PADDING_M = 500.0  # Around the area and the pads, for detours.
_OUTLINE_TOLERANCE_M = 3.0  # Each vertex of an outline that is followed costs a stop.
_ROUNDING_M = 0.5
_MAX_GRID_SIDE = 500
_MAX_OVERFLIGHT_RATIO = 1.5  # Of the search altitude.
_MAX_COMPACT_SIZE_M = 200.0  # A longer obstacle, such as a power line, is overflown if possible.
_NEIGHBOR_COUNT = 12
_MAX_LONG_EDGES = 30_000
_DIRECT_RATIO = 1.08  # A graph distance within this ratio of the straight line is taken as direct.


class FreeSpace:
    """Excludes what no altitude clears, compact tall buildings, and unknown terrain.

    Paths are drawn in `preferred`, which keeps `EXTRA_CLEARANCE_M` more than `passable` does.
    `margin_m` is the distance of its boundary from a zone.
    """

    def __init__(self, band: AltitudeBand, extent_m: BaseGeometry, altitude_m: float) -> None:
        padding_m = max(_MIN_PADDING_M, extent_m.envelope.length / 16)
        region = extent_m.envelope.buffer(padding_m, join_style="mitre")
        rules = band.constraints.rules
        self.unknown_terrain = _find_unknown_terrain(band, region)
        zones = [self.unknown_terrain, *_list_blocking_zones(band, region)]
        buildings = _list_blocking_buildings(band, region, altitude_m)
        margins_m = [rules.position_error_m] * len(zones)
        margins_m += [rules.track_clearance_m] * len(buildings)

        def grow_obstacles(extra_m: float) -> BaseGeometry:
            radii_m = np.add(margins_m, extra_m)
            return shapely.union_all(
                shapely.buffer([*zones, *buildings], radii_m, join_style="mitre", mitre_limit=1.5)
            )

        extra_m = EXTRA_CLEARANCE_M + _OUTLINE_TOLERANCE_M
        self._position_error_m = rules.position_error_m
        self.margin_m = rules.position_error_m + extra_m
        self.passable = region - grow_obstacles(_ROUNDING_M)
        simplified = grow_obstacles(extra_m).simplify(_OUTLINE_TOLERANCE_M)
        self.preferred = (region - simplified) & self.passable.buffer(-_ROUNDING_M)
        shapely.prepare(self.passable)

    def find_clear_segments(self, starts_m: Floats, ends_m: Floats) -> Mask:
        """Return a mask of the segments that are passable. The arguments are broadcast."""
        return np.asarray(shapely.covers(self.passable, _build_lines(starts_m, ends_m)))

    def find_segments_near_voids(self, starts_m: Floats, ends_m: Floats, extra_m: float) -> Mask:
        """Return a mask of the segments from which a deviation of `extra_m` is over a void."""
        radius_m = self._position_error_m + _ROUNDING_M + extra_m
        lines = _build_lines(starts_m, ends_m)
        return np.asarray(shapely.dwithin(self.unknown_terrain, lines, radius_m))

    def select_reachable(self, pad_m: Floats) -> BaseGeometry:
        """Return the part of `preferred` that is connected to the pad."""
        parts = shapely.get_parts(self.passable)
        component = parts[shapely.distance(parts, shapely.Point(pad_m[:2])).argmin()]
        return self.preferred & component


class Roadmap:
    """A sparse visibility graph of `points_m` and the vertices of the free space."""

    def __init__(self, space: FreeSpace, points_m: Floats, hub_count: int) -> None:
        """The last `hub_count` points, which are the pads, get an edge to every visible node."""
        self._space, self._nodes_m, self._graph = space, points_m, None
        self.distances_m: Floats = spatial.distance.cdist(points_m, points_m)
        hull = shapely.multipoints(points_m).convex_hull
        if space.passable.covers(hull):
            return
        vertices_m, ring_ids = shapely.get_coordinates(
            shapely.get_rings(shapely.get_parts(space.preferred)), return_index=True
        )
        count = len(points_m)
        self._nodes_m = nodes_m = np.vstack([points_m, vertices_m])
        ring_starts = count + np.flatnonzero(np.diff(ring_ids) == 0)
        hubs = np.arange(count - hub_count, count)
        pairs = [
            np.column_stack([ring_starts, ring_starts + 1]),
            np.stack(np.meshgrid(hubs, np.arange(len(nodes_m))), axis=-1).reshape(-1, 2),
            *_generate_edges(nodes_m, count),
        ]
        keys = np.unique(np.sort(np.vstack(pairs), axis=1) @ [len(nodes_m), 1])
        first, second = np.divmod(keys, len(nodes_m))
        lengths_m = np.hypot(*(nodes_m[first] - nodes_m[second]).T)
        rows = (lengths_m == 0) | space.find_clear_segments(nodes_m[first], nodes_m[second])
        self._graph = sparse.csr_array(
            (lengths_m[rows] + 1e-6, (first[rows], second[rows])), shape=(len(nodes_m),) * 2
        )
        along_m = csgraph.dijkstra(self._graph, directed=False, indices=range(count))[:, :count]
        along_m = np.minimum(along_m, along_m.T)
        self.distances_m = np.maximum(self.distances_m, along_m / _DIRECT_RATIO)

    def find_path(self, start: int, end: int) -> Floats:
        """Return the vertices of a path between two connected points, including both."""
        path_m = self._nodes_m[[start, end]]
        if self._graph is None or self._space.find_clear_segments(*path_m):
            return path_m
        _, parents = csgraph.dijkstra(self._graph, False, end, return_predecessors=True)
        nodes = [start]
        while nodes[-1] != end:
            nodes.append(parents[nodes[-1]])
        path_m, route = self._nodes_m[nodes], [0]
        while route[-1] < len(nodes) - 1:  # Skip to the last vertex that is visible.
            is_visible = self._space.find_clear_segments(path_m[route[-1]], path_m[route[-1] + 1 :])
            route.append(route[-1] + 1 + int(np.flatnonzero(is_visible).max(initial=0)))
        return path_m[route]


def _build_lines(starts_m: Floats, ends_m: Floats) -> Any:
    return shapely.linestrings(np.stack(np.broadcast_arrays(starts_m, ends_m), axis=-2))


def _generate_edges(nodes_m: Floats, point_count: int) -> Iterator[Floats]:
    """Yield arrays of node pairs. The nodes after `point_count` are the obstacles' vertices."""
    triangles = spatial.Delaunay(nodes_m, qhull_options="QJ").simplices
    yield from (triangles[:, list(side)] for side in pairwise([0, 1, 2, 0]))
    _, nearest = spatial.KDTree(nodes_m).query(nodes_m, min(_NEIGHBOR_COUNT, len(nodes_m)))
    yield np.column_stack([np.arange(len(nodes_m)).repeat(nearest.shape[1]), nearest.ravel()])
    # Long edges keep the paths taut. A sample of them is enough where there are many.
    nodes, vertices = np.arange(len(nodes_m)), np.arange(point_count, len(nodes_m))
    step = 1 + len(nodes) * len(vertices) // _MAX_LONG_EDGES
    rows, columns = np.divmod(np.arange(0, len(nodes) * len(vertices), step), len(vertices))
    yield np.column_stack([nodes[rows], vertices[columns]])


def _find_unknown_terrain(band: AltitudeBand, region: BaseGeometry) -> BaseGeometry:
    ground = band.ground
    if not ground.terrains:
        return shapely.Polygon()
    return _outline_samples(
        band, region, lambda points_m: np.isnan(ground.sample_elevations_m(points_m))
    )


def _outline_samples(
    band: AltitudeBand, region: BaseGeometry, predicate: Callable[[Floats], Mask]
) -> BaseGeometry:
    """Return a shape that extends one sample past each point of `region` that has `predicate`."""
    west, south, east, north = region.bounds
    step_m = max(2 * band.ground.sample_spacing_m, max(east - west, north - south) / _MAX_GRID_SIDE)
    east_m, north_m = (
        np.arange(west, east + step_m, step_m),
        np.arange(south, north + step_m, step_m),
    )
    mask = predicate(np.stack(np.meshgrid(east_m, north_m), axis=-1))
    boxes = [
        (first - 1, row - 1, last, row + 1)
        for row in np.flatnonzero(mask.any(axis=1)).tolist()
        for first, last in list_true_runs(mask[row])
    ]
    cells = shapely.union_all(shapely.box(*np.reshape(boxes, (-1, 4)).T)).simplify(0)
    return shapely.transform(cells, lambda indices: indices * step_m + [west, south])


def _list_blocking_zones(band: AltitudeBand, region: BaseGeometry) -> Iterator[BaseGeometry]:
    """Yield the part of each zone and fence that leaves no altitude free above or below it."""
    constraints = band.constraints
    margin_m = constraints.rules.position_error_m + 2 * EXTRA_CLEARANCE_M
    for index in constraints.keep_out_tree.query(region, "intersects"):
        volume = constraints.keep_out_volumes[index].volume
        shape = volume.shape & region

        def find_blocked(points_m: Floats, index: int = index) -> Mask:
            ground_m = band.ground.sample_elevations_m(points_m)
            floors_m, tops_m = constraints.resolve_zone_limits_m(
                constraints.keep_out_volumes[index].volume, ground_m, ground_m
            )
            lacks_space_below = floors_m - margin_m < ground_m + PREFERRED_FLOOR_M
            return np.asarray(lacks_space_below & (tops_m + margin_m > ground_m + band.ceiling_m))

        is_unlimited = volume.floor is None and volume.ceiling is None
        yield shape if is_unlimited else shape & _outline_samples(band, shape, find_blocked)


def _list_blocking_buildings(
    band: AltitudeBand, region: BaseGeometry, altitude_m: float
) -> list[BaseGeometry]:
    constraints = band.constraints
    indices = constraints.building_index.tree.query(region)
    shapes = constraints.building_index.tree.geometries[indices]
    ground_m = band.ground.sample_elevations_m(shapely.get_coordinates(shapely.centroid(shapes)))
    heights_m = constraints.get_roof_altitudes_m(indices) - ground_m
    heights_m += constraints.rules.track_clearance_m
    is_compact = 2 * shapely.minimum_bounding_radius(shapes) < _MAX_COMPACT_SIZE_M
    is_passable = heights_m < band.ceiling_m - 2 * EXTRA_CLEARANCE_M
    is_tall = heights_m > _MAX_OVERFLIGHT_RATIO * altitude_m
    return list(shapes[~is_passable | (is_compact & is_tall)])
