"""The geometry of the report's map, in the pixels of an SVG image with a UTM grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyproj
import shapely

from wingline.fleet.exports.shapes import SearchCoverage
from wingline.fleet.exports.text import get_geo_point
from wingline.fleet.sighting_types import Sighting
from wingline.geo.arrays import Floats
from wingline.geo.grid import find_grid_crs
from wingline.geo.points import GeoPoint

WIDTH_PX = 1000

_HEIGHT_RANGE_PX = (400, 900)
_MARGIN_PX = 60
_MIN_SPANS_M = (100.0, 30.0)
_MAX_GRID_LINE_COUNT = 8
_TOLERANCE_PX = 0.3
_LABEL_HEIGHT_PX, _CHARACTER_WIDTH_PX, _LABEL_OFFSET_PX = 13, 7.5, 8


class MapMarker(NamedTuple):
    sighting: Sighting
    x_px: float
    y_px: float
    radius_px: float
    has_label: bool


@dataclass(frozen=True)
class ReportMap:
    """Paths are SVG path data. Grid lines pair a position in pixels with metres."""

    height_px: int
    grid_name: str
    grid_spacing_m: int
    eastings: list[tuple[float, int]]
    northings: list[tuple[float, int]]
    searched_path: str
    track_paths: list[tuple[str, str]]
    markers: list[MapMarker]


def build_map(sightings: Sequence[Sighting], coverage: SearchCoverage) -> ReportMap | None:
    """Return None if there is nothing to draw. Earlier sightings have priority for labels."""
    located = [(each, each.position) for each in sightings if each.position]
    points_deg = np.reshape([get_geo_point(each).coordinates for _, each in located], (-1, 2))
    rings = shapely.get_rings(shapely.get_parts(coverage.searched_area))
    lines_deg = [track.positions[:, :2] for track in coverage.tracks]
    lines_deg += [shapely.get_coordinates(ring) for ring in rings]
    if not len(all_points_deg := np.concatenate([points_deg, *lines_deg])):
        return None
    # The median is one of the points, so it is valid across the antimeridian.
    median_deg = np.quantile(all_points_deg, 0.5, axis=0, method="nearest")
    crs = find_grid_crs(GeoPoint(*median_deg[::-1]))
    transformer = pyproj.Transformer.from_crs(4326, crs, always_xy=True)

    def project_to_grid(lon_lat_deg: Floats) -> Floats:
        return np.column_stack(transformer.transform(*lon_lat_deg.T.tolist()))

    all_points_m = project_to_grid(all_points_deg)
    all_points_m = all_points_m[np.isfinite(all_points_m).all(axis=1)]
    low_m, high_m = all_points_m.min(axis=0), all_points_m.max(axis=0)
    spans_m = np.maximum(high_m - low_m, _MIN_SPANS_M)
    scale = min((np.array([WIDTH_PX, _HEIGHT_RANGE_PX[1]]) - 2 * _MARGIN_PX) / spans_m)
    size_px = np.array([WIDTH_PX, max(spans_m[1] * scale + 2 * _MARGIN_PX, _HEIGHT_RANGE_PX[0])])
    west_m, north_m = corner_m = (low_m + high_m) / 2 + size_px * (-0.5, 0.5) / scale

    def project_to_image(lon_lat_deg: Floats) -> Floats:
        return np.clip((project_to_grid(lon_lat_deg) - corner_m) * (scale, -scale), -1e6, 1e6)

    paths = [_format_path(project_to_image(line_deg)) for line_deg in lines_deg]
    spacing_m = _round_up_to_step(WIDTH_PX / scale / _MAX_GRID_LINE_COUNT)
    eastings_m = _list_multiples(west_m, west_m + WIDTH_PX / scale, spacing_m)
    northings_m = _list_multiples(north_m - size_px[1] / scale, north_m, spacing_m)
    markers, label_boxes_px = [], np.empty((0, 4))
    for (sighting, position), (x, y) in zip(located, project_to_image(points_deg), strict=True):
        right = x + _LABEL_OFFSET_PX + _CHARACTER_WIDTH_PX * len(sighting.number)
        box_px = np.array([x, y, right, y + _LABEL_HEIGHT_PX])
        overlaps = (label_boxes_px[:, :2] < box_px[2:]) & (label_boxes_px[:, 2:] > box_px[:2])
        if has_label := not overlaps.all(axis=1).any():
            label_boxes_px = np.vstack([label_boxes_px, box_px])
        markers.append(MapMarker(sighting, x, y, position.radius_m * scale, has_label))
    return ReportMap(
        height_px=round(size_px[1]),
        grid_name=crs.name,
        grid_spacing_m=spacing_m,
        eastings=[((each - west_m) * scale, each) for each in eastings_m],
        northings=[((north_m - each) * scale, each) for each in northings_m],
        searched_path="".join(f"{path}Z" for path in paths[len(coverage.tracks) :]),
        track_paths=[(t.drone, path) for t, path in zip(coverage.tracks, paths, strict=False)],
        markers=markers,
    )


def _round_up_to_step(value: float) -> int:
    """Return the smallest of 1, 2, 5, 10, 20, 50 and so on that is at least `value`."""
    power = 10 ** math.floor(math.log10(max(value, 1)))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= value)


def _list_multiples(low: float, high: float, step: int) -> range:
    return range(math.ceil(low / step) * step, math.ceil(high), step)


def _format_path(points_px: Floats) -> str:
    if len(points_px) > 2:
        line = shapely.simplify(
            shapely.linestrings(points_px), _TOLERANCE_PX, preserve_topology=False
        )
        points_px = shapely.get_coordinates(line)
    return "M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in points_px.tolist())
