"""The part of the ground that a map displays, and its conversion to pixels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from PyQt5.QtGui import QTransform

from wingline.geo.geodesy import Floats, LocalFrame, build_point_grid
from wingline.station.widgets.painting import compute_tick_step

_FLIP_Y = np.array([1, -1])


@dataclass(frozen=True)
class Viewport:
    local_frame: LocalFrame
    center_m: tuple[float, float]
    px_per_m: float
    size_px: tuple[int, int]

    def to_pixels(self, points_m: ArrayLike) -> Floats:
        offsets_m = np.asarray(points_m)[..., :2] - self.center_m
        return offsets_m * _FLIP_Y * self.px_per_m + np.divide(self.size_px, 2)

    def to_meters(self, points_px: ArrayLike) -> Floats:
        offsets_px = np.asarray(points_px) - np.divide(self.size_px, 2)
        return offsets_px * _FLIP_Y / self.px_per_m + self.center_m

    def find_visible_indices(self, points_px: Floats) -> list[int]:
        return np.flatnonzero(((points_px > 0) & (points_px < self.size_px)).all(axis=1)).tolist()

    def sample_lon_lat_deg(self) -> Floats:
        """Return a grid over the view. Longitudes are continuous across the antimeridian."""
        points_deg = self.local_frame.to_degrees(build_point_grid(self.bounds_m, 5).reshape(-1, 2))
        points_deg[:, 0] += 360 * np.round((points_deg[12, 0] - points_deg[:, 0]) / 360)
        return points_deg

    def fit_transform(self, source_points: Floats, lon_lat_deg: Floats) -> QTransform:
        """Return the affine map to pixels that best puts `source_points` at `lon_lat_deg`."""
        points_px = self.to_pixels(self.local_frame.to_meters(lon_lat_deg))
        matrix = np.column_stack([source_points, np.ones(len(source_points))])
        return QTransform(*np.linalg.lstsq(matrix, points_px)[0].ravel().tolist())

    @property
    def bounds_m(self) -> Floats:
        return np.sort(self.to_meters([(0, 0), self.size_px]), axis=0)

    @property
    def grid_spacing_m(self) -> float:
        return compute_tick_step(70 / self.px_per_m)
