"""Ground elevation on a grid. A void is NaN, never zero."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pyproj
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from wingline.geo.arrays import Floats
from wingline.geo.geodesy import compute_geodesic_distance_m, wrap_longitude
from wingline.geo.points import GeoPoint


def interpolate_grid(grid_m: NDArray[np.float32], row: Floats, column: Floats) -> Floats:
    """Interpolate bilinearly between cell centers. Return NaN off the grid or beside a void."""
    row_count, column_count = grid_m.shape
    is_inside = (row >= 0) & (row <= row_count) & (column >= 0) & (column <= column_count)
    row = np.clip(np.where(is_inside, row, 0) - 0.5, 0, row_count - 1)
    column = np.clip(np.where(is_inside, column, 0) - 0.5, 0, column_count - 1)
    top, bottom = np.floor(row).astype(int), np.ceil(row).astype(int)
    left, right = np.floor(column).astype(int), np.ceil(column).astype(int)
    row_weight, column_weight = row - top, column - left
    top_m, bottom_m = (
        grid_m[index, left] * (1 - column_weight) + grid_m[index, right] * column_weight
        for index in (top, bottom)
    )
    return np.where(is_inside, top_m * (1 - row_weight) + bottom_m * row_weight, np.nan)


@dataclass(frozen=True)
class Terrain:
    """A grid of heights above sea level."""

    elevation_grid_m: NDArray[np.float32]
    transform: Any  # Rasterio's affine map from column and row to the grid's coordinates.
    wgs84_to_crs: pyproj.Transformer  # With `force_over`, since a grid may extend past ±180°.

    def sample_elevations_m(self, lon_lat_deg: Floats) -> Floats:
        return interpolate_grid(self.elevation_grid_m, *self.convert_to_cells(lon_lat_deg))

    def convert_to_cells(self, lon_lat_deg: Floats) -> tuple[Floats, Floats]:
        """Return the fractional row and column, counted from the grid's corner."""
        turn_counts = np.round((self._center_longitude_deg - lon_lat_deg[..., 0]) / 360)
        longitudes_deg = lon_lat_deg[..., 0] + 360 * turn_counts
        x, y = self.wgs84_to_crs.transform(longitudes_deg, lon_lat_deg[..., 1])
        a, b, c, d, e, f = tuple(~self.transform)[:6]
        with np.errstate(invalid="ignore"):  # A point outside the projection is infinite.
            column, row = np.asarray(a * x + b * y + c), np.asarray(d * x + e * y + f)
        return row, column

    def to_geo_point(self, row: float, column: float) -> GeoPoint:
        longitude_deg, latitude_deg = self._convert_to_degrees(row, column)
        return GeoPoint(latitude_deg, wrap_longitude(longitude_deg))

    def _convert_to_degrees(self, row: float, column: float) -> tuple[float, float]:
        a, b, c, d, e, f = tuple(self.transform)[:6]
        return self.wgs84_to_crs.transform(
            a * column + b * row + c, d * column + e * row + f, direction="INVERSE", errcheck=True
        )

    @cached_property
    def _center_longitude_deg(self) -> float:
        row_count, column_count = self.elevation_grid_m.shape
        return self._convert_to_degrees(row_count / 2, column_count / 2)[0]

    @property
    def extent(self) -> BaseGeometry:
        """The convex hull of the corners and the edge midpoints."""
        row_count, column_count = self.elevation_grid_m.shape
        cells = product((0, row_count / 2, row_count), (0, column_count / 2, column_count))
        return shapely.multipoints([self._convert_to_degrees(*cell) for cell in cells]).convex_hull

    @property
    def cell_size_m(self) -> float:
        """The shorter side of the central cell."""
        row, column = (size // 2 for size in self.elevation_grid_m.shape)
        corner = self.to_geo_point(row, column)
        neighbors = self.to_geo_point(row + 1, column), self.to_geo_point(row, column + 1)
        return min(compute_geodesic_distance_m(corner, neighbor) for neighbor in neighbors)

    @property
    def corners(self) -> list[GeoPoint]:
        row_count, column_count = self.elevation_grid_m.shape
        cells = (0, 0), (row_count, 0), (row_count, column_count), (0, column_count)
        return [self.to_geo_point(*cell) for cell in cells]
