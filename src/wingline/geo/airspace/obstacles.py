"""Mapped obstacles, fences and zones, and their distances from straight legs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from wingline.geo.airspace.ground import Ground
from wingline.geo.arrays import Floats, Indices

UNBOUNDED_M = 50_000.0
_ALTITUDE_RESOLUTION_M = 0.005
_MAX_RELATIVE_LENGTH_M = 2.0  # Of a segment that is compared with a limit above the ground.
_SEARCH_ITERATIONS = 48


class MapPrism(NamedTuple):
    """A footprint between two altitudes. A path must keep `margin_m` from it.

    A relative limit is a height above the ground under the vehicle.
    """

    name: str
    shape: BaseGeometry
    margin_m: float
    base_m: float = -UNBOUNDED_M
    top_m: float = UNBOUNDED_M
    is_base_relative: bool = False
    is_top_relative: bool = False


class MapFrustum(NamedTuple):
    """An upright cone or cylinder, grown by `rounding_m`. With no size, it is a sphere."""

    name: str
    margin_m: float
    east_m: float
    north_m: float
    base_m: float
    height_m: float = 0.0
    base_radius_m: float = 0.0
    top_radius_m: float = 0.0
    rounding_m: float = 0.0


def build_segment_geometries(starts_m: Floats, ends_m: Floats) -> NDArray[Any]:
    """Return each leg's horizontal projection. GEOS needs a point for a leg of no length."""
    lines = shapely.linestrings(np.stack([starts_m[:, :2], ends_m[:, :2]], axis=1))
    is_point = (starts_m[:, :2] == ends_m[:, :2]).all(axis=1)
    lines[is_point] = shapely.points(starts_m[is_point, :2])
    return lines


class PrismIndex:
    """A spatial index of prisms."""

    def __init__(self, prisms: Sequence[MapPrism], ground: Ground) -> None:
        self.tree = shapely.STRtree([prism.shape for prism in prisms])
        self.margins_m = np.array([prism.margin_m for prism in prisms], float)
        rows = np.array([prism[3:] for prism in prisms], float).reshape(-1, 4)
        self._limits_m, self._is_relative, self._ground = rows[:, :2], rows[:, 2:] > 0, ground

    def find_pairs(self, geometries: NDArray[Any], extra_m: float) -> tuple[Indices, Indices]:
        """Return the geometries and the prisms that are within margin + `extra_m` on the map."""
        rows, indices = self.tree.query(
            geometries, "dwithin", max(self.margins_m.max(initial=0) + extra_m, 0)
        )
        distances_m = shapely.distance(geometries[rows], self.tree.geometries[indices])
        is_near = distances_m <= np.maximum(self.margins_m[indices] + extra_m, 0)
        return rows[is_near], indices[is_near]

    def get_limits_m(self, indices: Indices, points_m: Floats) -> Floats:
        """Return each prism's base and top at its point; unbounded over unknown ground."""
        limits_m, is_relative = self._limits_m[indices], self._is_relative[indices]
        if is_relative.any():
            relative_m = limits_m + self._ground.sample_elevations_m(points_m)[:, None]
            relative_m = np.where(np.isnan(relative_m), [-UNBOUNDED_M, UNBOUNDED_M], relative_m)
            limits_m = np.where(is_relative, relative_m, limits_m)
        return limits_m

    def find_hits(self, starts_m: Floats, ends_m: Floats, extra_m: float) -> Indices:
        """Return, for each leg, a prism that is nearer than its margin + `extra_m`, or -1.

        The horizontal and vertical gaps of a segment bound its distance from below. Segments are
        bisected until that bound is sufficient or tight.
        """
        hits = np.full(len(starts_m), -1)
        if not len(self.margins_m):
            return hits
        legs, indices = self.find_pairs(build_segment_geometries(starts_m, ends_m), extra_m)
        segments_m = np.stack([starts_m[legs], ends_m[legs]], axis=1)
        while legs.size:
            first_m, last_m = segments_m[:, 0], segments_m[:, 1]
            limits_m = np.stack([self.get_limits_m(indices, m) for m in (first_m, last_m)], axis=1)
            below_m, above_m = (
                limits_m[..., 0] - segments_m[..., 2],
                segments_m[..., 2] - limits_m[..., 1],
            )
            gaps_m = np.maximum(np.maximum(below_m.min(axis=1), above_m.min(axis=1)), 0)
            lengths_m = np.hypot(*(last_m - first_m)[:, :2].T)
            is_coarse = self._is_relative[indices].any(axis=1) & (
                lengths_m > _MAX_RELATIVE_LENGTH_M
            )
            lines = build_segment_geometries(first_m, last_m)
            horizontal_m = shapely.distance(lines, self.tree.geometries[indices])
            required_m = np.maximum(self.margins_m[indices] + extra_m, 1e-9)
            is_near = np.hypot(horizontal_m, gaps_m * ~is_coarse) < required_m
            max_gaps_m = np.maximum(np.maximum(below_m, above_m).max(axis=1), 0)
            is_certain = (np.hypot(horizontal_m, max_gaps_m) < required_m) | (
                np.abs(last_m[:, 2] - first_m[:, 2]) < _ALTITUDE_RESOLUTION_M
            )
            is_hit = is_near & is_certain & ~is_coarse
            hits[legs[is_hit]] = indices[is_hit]
            rows = np.flatnonzero(is_near & (hits[legs] < 0))
            legs, indices = legs[rows].repeat(2), indices[rows].repeat(2)
            segments_m, middles_m = (
                segments_m[rows].repeat(2, axis=0),
                segments_m[rows].mean(axis=1),
            )
            segments_m[::2, 1] = segments_m[1::2, 0] = middles_m
        return hits


class FrustumIndex:
    """A spatial index of frustums."""

    def __init__(self, frustums: Sequence[MapFrustum]) -> None:
        rows = np.array([frustum[1:] for frustum in frustums], float).reshape(-1, 8)
        self.margins_m, self.centers_m, self._profiles_m = rows[:, 0], rows[:, 1:4], rows[:, 4:]
        self.tops_m = rows[:, 3] + rows[:, 4] + rows[:, 7]
        self.bases_m = rows[:, 3] - rows[:, 7]
        radii_m = (rows[:, 5:7].max(axis=1) + rows[:, 7] + self.margins_m)[:, None]
        corners_m = np.hstack([rows[:, 1:3] - radii_m, rows[:, 1:3] + radii_m])
        self.tree = shapely.STRtree(shapely.box(*corners_m.T))

    def compute_distances_m(self, indices: Indices, points_m: Floats) -> Floats:
        """Return each point's distance from its frustum; zero or negative inside."""
        height_m, base_m, top_m, rounding_m = self._profiles_m[indices].T
        offsets_m = points_m - self.centers_m[indices]
        out_m, up_m, flare_m = np.hypot(*offsets_m[:, :2].T), offsets_m[:, 2], top_m - base_m
        side_m2 = np.maximum(flare_m**2 + height_m**2, 1e-18)
        fractions = np.clip(((out_m - base_m) * flare_m + up_m * height_m) / side_m2, 0, 1)
        distances_m = np.minimum.reduce(
            [
                np.hypot(out_m - base_m - fractions * flare_m, up_m - fractions * height_m),
                np.hypot(np.maximum(out_m - base_m, 0), up_m),
                np.hypot(np.maximum(out_m - top_m, 0), up_m - height_m),
            ]
        )
        is_inside = (up_m > 0) & (up_m < height_m) & ((out_m - base_m) * height_m < flare_m * up_m)
        return np.where(is_inside, 0, distances_m) - rounding_m

    def compute_section_radii_m(self, indices: Indices, altitude_m: float) -> Floats:
        """Return each frustum's maximum radius within its margin of `altitude_m`, or NaN."""
        height_m, base_m, top_m, rounding_m = self._profiles_m[indices].T
        up_m, margins_m = altitude_m - self.centers_m[indices, 2], self.margins_m[indices]
        ends = (up_m + np.outer([-1, 1], margins_m)) / np.maximum(height_m, 1e-9)
        radii_m = (base_m + np.clip(ends, 0, 1) * (top_m - base_m)).max(axis=0)
        gaps_m = np.maximum(np.maximum(-up_m, up_m - height_m) - margins_m, 0)
        return radii_m + np.sqrt(np.where(gaps_m > rounding_m, np.nan, rounding_m**2 - gaps_m**2))

    def find_hits(self, starts_m: Floats, ends_m: Floats, extra_m: float) -> Indices:
        """Return, for each leg, a frustum that is nearer than its margin + `extra_m`, or -1."""
        hits = np.full(len(starts_m), -1)
        if not len(self.margins_m):
            return hits
        lines = build_segment_geometries(starts_m, ends_m)
        legs, indices = self.tree.query(lines, "dwithin", max(extra_m, 0))
        required_m = np.maximum(self.margins_m[indices] + extra_m, 1e-9)
        origins_m, moves_m = starts_m[legs], (ends_m - starts_m)[legs]
        bounds_m = self.compute_distances_m(indices, origins_m) - np.linalg.norm(moves_m, axis=1)
        is_near = bounds_m < required_m
        legs, indices, required_m = legs[is_near], indices[is_near], required_m[is_near]
        origins_m, moves_m = origins_m[is_near], moves_m[is_near]

        def compute_distances_m(fractions: Floats) -> Floats:
            return self.compute_distances_m(indices, origins_m + fractions[:, None] * moves_m)

        # The distance from a convex solid is convex along a line, so a ternary search is exact.
        low, high = np.zeros(len(legs)), np.ones(len(legs))
        for _ in range(_SEARCH_ITERATIONS if legs.size else 0):
            left, right = (2 * low + high) / 3, (low + 2 * high) / 3
            is_left = compute_distances_m(left) <= compute_distances_m(right)
            low, high = np.where(is_left, low, left), np.where(is_left, right, high)
        is_hit = compute_distances_m(low) < required_m
        hits[legs[is_hit]] = indices[is_hit]
        return hits
