"""Parallel lanes over an area. Where a keep-out blocks a lane, the lane follows its edge."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.affinity import rotate
from shapely.geometry.base import BaseGeometry

from wingline.geo.geodesy import Floats
from wingline.missions.flight.search.cells import Cell

type _Span = tuple[float, float, float]  # The west end, east end and northing of a lane.

_PHASES = 0.5, 0.0, 1.0  # Of the excess width, on one side of the lanes.
_MIN_LANE_M = 4.0
_MIN_AREA_M2 = 1.0
_MIN_EDGE_GAIN = 0.03  # In squared lane spacings: the ground that justifies following an edge.
_GRID_M = 0.01
_TURN_COST = 2.5  # In lane spacings.
_MAX_RADIUS = 0.625  # In lane spacings, so that a greater overlap also holds near the boundary.
_RADIUS_MARGIN = 0.98


@dataclass(frozen=True)
class LanePlanner:
    """Lanes stay in `space`. Those of adjacent strips stay `min_gap_m` apart."""

    space: BaseGeometry
    spacing_m: float
    footprint_width_m: float
    min_gap_m: float

    @property
    def _radius_m(self) -> float:
        """The radius that the camera covers, at a lane's end too, since the vehicle turns there."""
        radius_m = min(_RADIUS_MARGIN * self.footprint_width_m / 2, _MAX_RADIUS * self.spacing_m)
        return max(radius_m, self.spacing_m / 2 + _GRID_M)

    def plan_lanes(self, area_m: BaseGeometry, cells: list[Cell]) -> list[Floats]:
        """Return polylines that cover `area_m`. Each cell omits what the earlier ones cover."""
        lines: list[BaseGeometry] = []
        for shape, heading_rad in cells:
            covered = _cover_lines(lines, self._radius_m)
            lines += self._plan_cell((area_m & shape) - covered, heading_rad)
        return list(map(shapely.get_coordinates, lines))

    def _plan_cell(self, area_m: BaseGeometry, heading_rad: float) -> list[BaseGeometry]:
        if area_m.area < _MIN_AREA_M2:
            return []
        space = self.space & area_m.envelope.buffer(2 * self.spacing_m)
        area_m, space = (rotate(s, -heading_rad, (0, 0), True) for s in (area_m, space))
        area_m = shapely.make_valid(area_m, method="structure", keep_collapsed=False)
        space = shapely.make_valid(space, method="structure", keep_collapsed=False)
        shapely.prepare(space)
        _, south_m, _, north_m = area_m.bounds
        width_m = north_m - south_m - 2 * self._radius_m
        offsets_m = self.spacing_m * np.arange(max(math.ceil(width_m / self.spacing_m), 0) + 1)
        offsets_m += south_m + self._radius_m
        spans = min(
            (
                self._list_spans(area_m, offsets_m + p * (width_m - np.ptp(offsets_m)))
                for p in _PHASES
            ),
            key=lambda rows: sum(b - a + _TURN_COST * self.spacing_m for a, b, _ in rows),
        )
        lines = []
        for west_m, east_m, north_m in spans:
            line = shapely.LineString([(west_m, north_m), (east_m, north_m)])
            lines += [line] if space.covers(line) else self._bend_lane(line, area_m, space)
        return [rotate(line, heading_rad, (0, 0), True) for line in lines]

    def _list_spans(self, area_m: BaseGeometry, northings_m: Floats) -> list[_Span]:
        """Return the shortest lanes along the x axis, at `northings_m`, that cover `area_m`."""
        west_m, _, east_m, _ = area_m.bounds
        core_m = self.spacing_m - self._radius_m  # No other lane covers this much on each side.
        cores = shapely.box(west_m, northings_m - core_m, east_m, northings_m + core_m)
        core_parts = shapely.intersection(area_m, cores)
        spans = self._fit_spans(core_parts, northings_m)
        lines = shapely.linestrings(np.reshape(spans, (-1, 3))[:, [[0, 2], [1, 2]]])
        rest = area_m - _cover_lines(lines, self._radius_m)
        edges_m = np.append(northings_m, northings_m[-1] + self.spacing_m) - self.spacing_m / 2
        edges_m[[0, -1]] = northings_m[[0, -1]] + np.array([-1, 1]) * self._radius_m
        strips = shapely.box(west_m, edges_m[:-1], east_m, edges_m[1:])
        parts = np.append(core_parts, shapely.intersection(rest, strips))
        return self._fit_spans(parts, np.tile(northings_m, 2))

    def _fit_spans(self, shapes: NDArray[Any], northings_m: Floats) -> list[_Span]:
        """Return the lanes that bring each of `shapes` within the radius, from its northing."""
        parts, rows = shapely.get_parts(shapes, return_index=True)
        is_large = shapely.area(parts) > _MIN_AREA_M2
        points_m, part_ids = shapely.get_coordinates(parts[is_large], return_index=True)
        northings_m, starts = northings_m[rows[is_large]], np.unique(part_ids, return_index=True)[1]
        across_m = points_m[:, 1] - northings_m[part_ids]
        chords_m = np.sqrt(np.maximum(self._radius_m**2 - across_m**2, 0))
        firsts_m = np.minimum.reduceat(points_m[:, 0] + chords_m, starts)
        lasts_m = np.maximum.reduceat(points_m[:, 0] - chords_m, starts)
        # One position covers a part that is shorter than the footprint.
        shortfalls_m = np.maximum(_MIN_LANE_M - (lasts_m - firsts_m), 0) / 2
        table = np.column_stack([northings_m, firsts_m - shortfalls_m, lasts_m + shortfalls_m])
        spans: list[_Span] = []
        for north_m, first_m, last_m in sorted(table.tolist()):
            if spans and spans[-1][2] == north_m and first_m - spans[-1][1] < 1.5 * self.spacing_m:
                spans[-1] = spans[-1][0], max(spans[-1][1], last_m), north_m
            else:
                spans.append((first_m, last_m, north_m))
        return spans

    def _bend_lane(
        self, line: BaseGeometry, area_m: BaseGeometry, space: BaseGeometry
    ) -> list[BaseGeometry]:
        """Return the free parts of `line`, joined to the edges that cover the rest of its strip."""
        west_m, north_m, east_m, _ = line.bounds
        lines = sorted(_list_lines(line & space), key=lambda part: part.bounds[0])
        ends_m = [west_m, *(end_m for part in lines for end_m in part.bounds[::2]), east_m]
        radius_m, half_m = self._radius_m, self.spacing_m / 2
        uncovered = area_m & line.buffer(half_m, cap_style="square")
        uncovered -= _cover_lines(lines, radius_m)
        edges: list[shapely.LineString] = []
        offset_m = max(half_m - self.min_gap_m / 2, 0)
        for first_m, last_m in list(pairwise(ends_m))[::2]:
            for side_m in (offset_m, -offset_m) if last_m - first_m > _GRID_M else ():
                window = shapely.box(first_m, north_m, last_m, north_m + side_m)
                edges += _list_lines(shapely.line_merge(space.boundary & window))
        for edge in sorted(edges, key=lambda edge: edge.bounds[0] - edge.bounds[2]):
            rest = uncovered - edge.buffer(radius_m)
            if uncovered.area - rest.area > _MIN_EDGE_GAIN * self.spacing_m**2:
                lines.append(edge)
                uncovered = rest
        joined = shapely.line_merge(shapely.set_precision(shapely.MultiLineString(lines), _GRID_M))
        return [part.simplify(_GRID_M) for part in _list_lines(joined) if part.length > 1]


def _cover_lines(lines: Any, radius_m: float) -> BaseGeometry:
    """Return the ground within `radius_m` of `lines`, as a polygon that circumscribes the arcs."""
    return shapely.union_all(shapely.buffer(lines, radius_m / _RADIUS_MARGIN, quad_segs=4))


def _list_lines(shape: BaseGeometry) -> Iterator[BaseGeometry]:
    return (part for part in shapely.get_parts(shape) if part.length > _GRID_M)
