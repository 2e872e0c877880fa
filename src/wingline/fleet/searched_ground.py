"""The ground that one region of one frame shows, by ground sample distance (GSD)."""

from collections import defaultdict

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wingline.fleet.geolocation import CameraView, cast_rays
from wingline.geo.arrays import Floats, Mask
from wingline.geo.elevation import ElevationModel
from wingline.geo.geodesy import merge_polygons, repair_shape
from wingline.vision.tiles import SearchedRegion

GSD_LEVELS_M = (0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5)
"""Metres per pixel of the detector's input. Coarser views are not recorded."""

_COLUMN_COUNT, _ROW_COUNT = 16, 10
_OCCLUSION_TOLERANCE = 0.03  # Of the range.
_SIMPLIFY_TOLERANCE_DEG = 2e-6


class SearchedGround:
    """Accumulates footprints. Each GSD level has the ground that was seen at that GSD or finer."""

    def __init__(self) -> None:
        self._footprints: dict[float, list[BaseGeometry]] = defaultdict(list)

    def add_region(
        self, view: CameraView, ground: ElevationModel, searched: SearchedRegion
    ) -> None:
        points_m, gsds_m = _project_grid(view, ground, searched)
        points_deg = ground.local_frame.to_degrees(points_m)
        points_deg[..., 0] += 360 * np.round((view.pose.longitude_deg - points_deg[..., 0]) / 360)
        cell_count = 0
        for level_m in GSD_LEVELS_M:
            # A level that adds no cell is implied by the finer one.
            if (is_searched := gsds_m <= level_m).sum() > cell_count:
                cell_count = int(is_searched.sum())
                self._footprints[level_m].append(_build_outline(is_searched, points_deg))

    def pop_areas(self) -> dict[float, BaseGeometry]:
        """Return the area in longitude and latitude for each GSD level, and start again."""
        footprints, self._footprints = self._footprints, defaultdict(list)
        return {
            level_m: merge_polygons(shapes).simplify(_SIMPLIFY_TOLERANCE_DEG)
            for level_m, shapes in footprints.items()
        }


def _project_grid(
    view: CameraView, ground: ElevationModel, searched: SearchedRegion
) -> tuple[Floats, Floats]:
    """Return the ground points of a grid over the region, and each cell's GSD (NaN if unseen)."""
    (left, top, right, bottom), altitude_m = searched.region, view.pose.altitude_m
    columns_px, width_px = np.linspace(left, right, _COLUMN_COUNT + 1, retstep=True)
    rows_px, height_px = np.linspace(top, bottom, _ROW_COUNT + 1, retstep=True)
    rays = view.compute_rays(np.stack(np.meshgrid(columns_px, rows_px), axis=-1))
    points_m = rays * cast_rays(altitude_m, rays, ground)[:, None]
    points_m = points_m.reshape(_ROW_COUNT + 1, _COLUMN_COUNT + 1, 3)
    across_m = np.linalg.norm(np.diff(points_m, axis=1), axis=2) / width_px
    along_m = np.linalg.norm(np.diff(points_m, axis=0), axis=2) / height_px
    gsds_m: Floats = np.stack([across_m[:-1], across_m[1:], along_m[:, :-1], along_m[:, 1:]]).max(0)
    gsds_m /= min(searched.scale, 1)  # Upscaling adds no detail.
    if ground.terrains:
        centers_m = (points_m[:-1, :-1] + points_m[1:, 1:]) / 2
        gsds_m[~_find_visible_points(altitude_m, centers_m, ground)] = np.nan
    return points_m[..., :2], gsds_m


def _find_visible_points(altitude_m: float, points_m: Floats, ground: ElevationModel) -> Mask:
    """Return whether the camera sees the ground below each point: a ridge may hide a valley."""
    offsets_m = np.nan_to_num(points_m.reshape(-1, 3))
    offsets_m[:, 2] = ground.sample_elevations_m(offsets_m[:, :2]) - altitude_m
    distances_m = np.linalg.norm(offsets_m, axis=1)
    ranges_m = cast_rays(altitude_m, offsets_m / distances_m[:, None], ground)
    return (ranges_m > (1 - _OCCLUSION_TOLERANCE) * distances_m).reshape(points_m.shape[:-1])


def _build_outline(is_searched: Mask, points_deg: Floats) -> BaseGeometry:
    """Return the union of the selected cells, whose corners are `points_deg`."""
    steps = np.diff(is_searched.astype(int), axis=1, prepend=0, append=0)
    (rows, starts), (_, ends) = np.nonzero(steps > 0), np.nonzero(steps < 0)
    outline = shapely.union_all(shapely.box(starts, rows, ends, rows + 1)).segmentize(1)
    return repair_shape(
        shapely.transform(outline, lambda cells: points_deg[*cells.round().astype(int).T[::-1]])
    )
