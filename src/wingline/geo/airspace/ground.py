"""Ground elevation from cropped terrain grids, with no projection library."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from wingline.geo.arrays import Floats
from wingline.geo.terrain import interpolate_grid

POLYNOMIAL_TERM_COUNT = 10
_POLYNOMIAL_SCALE_M = 1000.0
_RING = np.exp(1j * np.linspace(0, math.tau, 8, endpoint=False)).view(float).reshape(-1, 2)
# Points on the lower half of a unit sphere, as east, north and depth.
_HEMISPHERE = np.vstack(
    [
        [0, 0, 1],
        np.column_stack([_RING, np.ones(8)]) / math.sqrt(2),
        np.pad(_RING, [(0, 0), (0, 1)]),
    ]
)


def compute_polynomial_terms(points_m: Floats) -> Floats:
    """Return the terms of a cubic polynomial in east and north, along the last axis."""
    x, y = points_m[..., 0] / _POLYNOMIAL_SCALE_M, points_m[..., 1] / _POLYNOMIAL_SCALE_M
    xx, yy = x * x, y * y
    return np.stack([np.ones_like(x), x, y, xx, x * y, yy, xx * x, xx * y, x * yy, yy * y], axis=-1)


@dataclass(frozen=True, eq=False)
class GroundGrid:
    """The cells of a terrain map. `coefficients` map polynomial terms to a row and a column."""

    elevations_m: NDArray[np.float32]
    coefficients: Floats
    cell_size_m: float

    def sample_elevations_m(self, points_m: Floats) -> Floats:
        cells = compute_polynomial_terms(points_m) @ self.coefficients
        return interpolate_grid(self.elevations_m, cells[..., 0], cells[..., 1])

    def find_crests(self, points_m: Floats) -> tuple[NDArray[np.intp], Floats]:
        """Return the legs of a finely sampled path that cross a line of cell centers, and where.

        The interpolated ground bends only on those lines.
        """
        cells = compute_polynomial_terms(points_m) @ self.coefficients - 0.5
        legs, axes = np.nonzero(np.diff(np.floor(cells), axis=0))
        firsts, lasts = cells[legs, axes], cells[legs + 1, axes]
        fractions = (np.floor(np.maximum(firsts, lasts)) - firsts) / (lasts - firsts)
        return legs, points_m[legs] + fractions[:, None] * (points_m[legs + 1] - points_m[legs])

    @cached_property
    def max_slope(self) -> float:
        steps_m = (np.abs(np.diff(self.elevations_m, axis=axis)) for axis in (0, 1))
        return math.hypot(*(np.nanmax(step_m, initial=0) for step_m in steps_m)) / self.cell_size_m


@dataclass(frozen=True, eq=False)
class Ground:
    """`grids` are in order of priority. Without any, the ground is at `flat_elevation_m`."""

    flat_elevation_m: float = 0.0
    grids: tuple[GroundGrid, ...] = ()

    @property
    def sample_spacing_m(self) -> float:
        """The interval at which a leg is compared with the ground."""
        return min([math.inf, *(min(max(grid.cell_size_m / 2, 0.25), 1) for grid in self.grids)])

    def sample_elevations_m(self, points_m: Floats) -> Floats:
        """Return the elevation under each point, or NaN where it is unknown."""
        if not self.grids:
            return np.full(points_m.shape[:-1], self.flat_elevation_m, float)
        elevations_m = self.grids[0].sample_elevations_m(points_m)
        for grid in self.grids[1:]:
            fallback_m = grid.sample_elevations_m(points_m)
            elevations_m = np.where(np.isnan(elevations_m), fallback_m, elevations_m)
        return elevations_m

    def compute_max_lift_m(self, radius_m: float) -> float:
        """Return an upper bound on `sample_lifts_m`."""
        if len(self.grids) > 1:  # Two maps can disagree by any height where one of them ends.
            return math.inf
        return radius_m * self.grids[0].max_slope if self.grids else 0.0

    def sample_lifts_m(self, points_m: Floats, radius_m: float) -> Floats:
        """Return how much higher a sphere of `radius_m` rests here than on level ground."""
        offsets_m = radius_m * _HEMISPHERE
        elevations_m = self.sample_elevations_m(points_m[:, None, :2] + offsets_m[:, :2])
        return (elevations_m + offsets_m[:, 2]).max(axis=1) - elevations_m[:, 0] - radius_m
