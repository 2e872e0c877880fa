"""The decomposition of an area into cells, each with the lane heading that needs fewest turns."""

import math
from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wingline.geo.geodesy import Floats, build_point_grid

_MAX_REFLEX_VERTICES = 10
_MAX_DEPTH = 8
_MAX_EDGE_HEADINGS = 20
_GRID_HEADINGS_RAD = np.radians(np.arange(0, 180, 10))
_MIN_HEADING_GAP_RAD = math.radians(20)
_MIN_SAVED_LANES = 3.0  # For a cut.
_CUT_WIDTH_M = 0.01
_SECTOR_SAMPLES = 60  # Along each side of the outline's bounds.
_SECTOR_JITTER = 0.35  # Of one sector's fraction of the area.
_WEDGE_LENGTH_RATIO = 1.5  # Of the area's extent from the pads across the lanes.
_WEDGE_AIM_FRACTION = 0.75  # Of that extent: a wedge points at ground that is at least this far.
_MIN_SECTOR_SPACINGS = 6  # The side of a square of the smallest sector's area.


class Cell(NamedTuple):
    shape: BaseGeometry
    heading_rad: float


class Layout(NamedTuple):
    """How to lay out lanes: in sectors around the pads, or else at the heading of this rank.

    The heading of rank 0 needs the fewest lanes, and is chosen for each arm of a concave area.
    With a `wedge_ratio`, that fraction of the transits across those lanes gets lanes of its own.
    """

    sector_count: int = 1
    heading_rank: int = 0
    seed: int = 0
    wedge_ratio: float = 0


def list_cells(
    outline: BaseGeometry, spacing_m: float, layout: Layout, pad_m: Floats, flight_count: float
) -> list[Cell]:
    """Return the cells of `outline`: any wedges, and then the others from the largest down."""
    count = min(layout.sector_count, int(outline.area / (_MIN_SECTOR_SPACINGS * spacing_m) ** 2))
    if count > 1:
        cells = list(_split_into_sectors(outline, spacing_m, count, layout.seed, pad_m))
    else:
        cells = []
        for shape in [outline] if layout.heading_rank else _split_into_cells(outline, spacing_m):
            headings_rad = _rank_headings_rad(shape, spacing_m)
            cells.append(Cell(shape, headings_rad[layout.heading_rank % len(headings_rad)]))
    cells.sort(key=lambda cell: -cell.shape.area)
    if layout.wedge_ratio:
        height_m = layout.wedge_ratio * flight_count * spacing_m
        return [*_cut_wedges(outline, spacing_m, cells[0].heading_rad, height_m, pad_m), *cells]
    return cells


def _cut_wedges(
    outline: BaseGeometry, spacing_m: float, heading_rad: float, height_m: float, pad_m: Floats
) -> Iterator[Cell]:
    """Yield a wedge on each side of the pad, with lanes across `heading_rad`.

    A flight must cross the other flights' lanes to reach its own, and can search on the way.
    Fewer flights pass at a greater distance, so the wedges taper. Their heights sum to `height_m`.
    """
    origin_m = shapely.get_coordinates(shapely.shortest_line(outline, shapely.Point(pad_m)))[0]
    along = np.exp(1j * heading_rad)
    offsets_m = (_sample_outline_m(outline) - origin_m) @ [1, 1j] / along
    for side in (1, -1):
        across_m = side * offsets_m.imag
        if across_m.max() < _MIN_SECTOR_SPACINGS * spacing_m:
            continue
        far_m = offsets_m[across_m > _WEDGE_AIM_FRACTION * across_m.max()]
        aim_m = far_m[np.abs(far_m.real).argmin()]
        tip_m = aim_m * _WEDGE_LENGTH_RATIO * across_m.max() / abs(aim_m.imag)
        half_m = height_m * (across_m > 0).mean()
        corners_m = along * np.array([half_m, tip_m, -half_m])
        shape = outline & shapely.Polygon(origin_m + corners_m.view(float).reshape(-1, 2))
        if shape.area:
            bearing_rad = float(np.angle(along * tip_m))
            yield _orient_cell(shape, spacing_m, bearing_rad, _MIN_HEADING_GAP_RAD / 2)


def _split_into_sectors(
    outline: BaseGeometry, spacing_m: float, count: int, seed: int, pad_m: Floats
) -> Iterator[Cell]:
    """Yield sectors of similar area with lanes that lead away from the pad, as a transit would."""
    offsets_m = (_sample_outline_m(outline) - pad_m) @ [1, 1j]
    center_rad, radius_m = np.angle(offsets_m.mean()), 2 * np.abs(offsets_m).max()
    bearings_rad = center_rad + np.angle(offsets_m * np.exp(-1j * center_rad))
    jitter = np.random.default_rng(seed).uniform(-_SECTOR_JITTER, _SECTOR_JITTER, count - 1)
    cuts_rad = np.quantile(bearings_rad, (np.arange(1, count) + jitter) / count)
    for first_rad, last_rad in pairwise([center_rad - np.pi, *cuts_rad, center_rad + np.pi]):
        arc_m = radius_m * np.exp(1j * np.linspace(first_rad, last_rad, 8))
        shape = outline & shapely.Polygon(pad_m + np.append(arc_m, 0).view(float).reshape(-1, 2))
        if shape.area:
            own_rad = np.clip([bearings_rad.min(), bearings_rad.max()], first_rad, last_rad)
            tolerance_rad = np.ptp(own_rad) / 2 + _MIN_HEADING_GAP_RAD / 4
            yield _orient_cell(shape, spacing_m, own_rad.mean(), tolerance_rad)


def _sample_outline_m(outline: BaseGeometry) -> Floats:
    grid_m = build_point_grid(np.reshape(outline.bounds, (2, 2)), _SECTOR_SAMPLES).reshape(-1, 2)
    return np.vstack([grid_m[shapely.contains_xy(outline, grid_m)], outline.exterior.coords])


def _orient_cell(
    shape: BaseGeometry, spacing_m: float, bearing_rad: float, tolerance_rad: float
) -> Cell:
    """Choose the heading with the fewest lanes, within `tolerance_rad` of `bearing_rad`."""
    headings_rad, counts = _count_lanes(shape, spacing_m)
    errors_rad = np.abs(np.angle(np.exp(2j * (headings_rad - bearing_rad)))) / 2
    return Cell(shape, headings_rad[np.where(errors_rad <= tolerance_rad, counts, np.inf).argmin()])


def outline_parts(area_m: BaseGeometry, spacing_m: float) -> list[BaseGeometry]:
    """Return simple polygons that cover `area_m`. Parts less than a lane apart share one."""
    grown = area_m.simplify(spacing_m / 16).buffer(spacing_m / 2, join_style="mitre", mitre_limit=2)
    return list(shapely.get_parts(grown.simplify(spacing_m / 4)))


def _split_into_cells(
    outline: BaseGeometry, spacing_m: float, depth: int = 0
) -> list[BaseGeometry]:
    """Cut `outline` at reflex vertices for as long as separate headings save lanes."""
    best_count = _count_lanes(outline, spacing_m)[1].min() - _MIN_SAVED_LANES
    best_cells = None
    if depth < _MAX_DEPTH and best_count > _MIN_SAVED_LANES:
        for chord in _generate_chords(outline):
            cells = shapely.get_parts(outline - chord.buffer(_CUT_WIDTH_M, cap_style="square"))
            count = sum(_count_lanes(cell, spacing_m)[1].min() for cell in cells)
            if len(cells) > 1 and count < best_count:
                best_count, best_cells = np.float64(count), cells
    if best_cells is None:
        return [outline]
    return [part for cell in best_cells for part in _split_into_cells(cell, spacing_m, depth + 1)]


def _rank_headings_rad(cell: BaseGeometry, spacing_m: float) -> list[float]:
    """Return distinct lane headings for `cell`, starting with the one that needs fewest lanes."""
    headings_rad, counts = _count_lanes(cell, spacing_m)
    ranked: list[float] = []
    for heading_rad in headings_rad[counts.argsort(kind="stable")].tolist():
        gaps_rad = (abs(math.remainder(heading_rad - other, math.pi)) for other in ranked)
        if min(gaps_rad, default=math.pi) >= _MIN_HEADING_GAP_RAD:
            ranked.append(heading_rad)
    return ranked


def _count_lanes(cell: BaseGeometry, spacing_m: float) -> tuple[Floats, Floats]:
    """Return candidate headings and their lane counts. Each lane crosses the boundary twice."""
    rings = shapely.get_rings(shapely.get_parts(cell))
    points_m, ring_ids = shapely.get_coordinates(rings, return_index=True)
    edges_m = (np.diff(points_m, axis=0) @ [1, 1j])[np.diff(ring_ids) == 0]
    longest_m = edges_m[np.abs(edges_m).argsort()[-_MAX_EDGE_HEADINGS:]]
    headings_rad = np.append(np.angle(longest_m), _GRID_HEADINGS_RAD)
    across_m = np.abs(np.outer(np.exp(-1j * headings_rad), edges_m).imag).sum(axis=1)
    return headings_rad, across_m / (2 * spacing_m)


def _generate_chords(outline: BaseGeometry) -> Iterator[BaseGeometry]:
    """Yield the chords between the sharpest reflex vertices, and those that extend their edges."""
    ring_m = shapely.get_coordinates(shapely.orient_polygons(outline).exterior)[:-1]
    before_m, after_m = ring_m - np.roll(ring_m, 1, axis=0), np.roll(ring_m, -1, axis=0) - ring_m
    turns_rad = np.angle((after_m @ [1, 1j]) * (before_m @ [1, -1j]))
    reflex = [i for i in turns_rad.argsort()[:_MAX_REFLEX_VERTICES] if turns_rad[i] < 0]
    for pair in combinations(reflex, 2):
        if outline.covers(chord := shapely.LineString(ring_m[list(pair)])):
            yield chord
    for index in reflex:
        for move_m in (before_m[index], -after_m[index]):
            end_m = ring_m[index] + move_m / np.hypot(*move_m) * outline.length
            parts = shapely.get_parts(outline & shapely.LineString([ring_m[index], end_m]))
            yield parts[shapely.distance(parts, shapely.Point(ring_m[index])).argmin()]
