"""The queries that verify a leg, a landing or an avoidance manoeuvre against the map."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike
from shapely.geometry.base import BaseGeometry

from wingline.geo.airspace.ground import Ground
from wingline.geo.airspace.obstacles import (
    UNBOUNDED_M,
    FrustumIndex,
    MapFrustum,
    MapPrism,
    PrismIndex,
    build_segment_geometries,
)
from wingline.geo.arrays import Floats, Indices, Mask

TOLERANCE_M = 0.03  # Missions state their positions to the centimetre.
_BATCH_SAMPLES = 250_000
_LANDING_RADII_M = (3, 6, 10, 15, 20, 30, 45, 60, 80, 100, 130, 160, 200)
_LANDING_HEADING_COUNT = 16
_TERRAIN_CIRCLE_SPACING_M = 4.0
_OPEN_RANGE_M = 1e6

# The causes of a blocked leg. Those from `_FIRST_OBSTACLE` on are the prisms, then the frustums.
_CLEAR, _OUTSIDE, _UNKNOWN_GROUND, _TOO_LOW, _TOO_HIGH, _FIRST_OBSTACLE = range(6)


class NearbyObstacles(NamedTuple):
    """A horizontal section of the map. A path must keep each row's margin from its shape."""

    circles_m: Floats  # Rows of east, north, radius and margin.
    segments_m: Floats  # Rows of east and north at either end, and margin.


@dataclass(frozen=True, eq=False)
class AirspaceMap:
    """The free space for a planned path, with the clearance and the position error built in.

    A path stays in `region_m`, outside which nothing is known, and between `min_height_m` and
    `ceiling_m` above the ground. Unknown ground is never clear. Maps omit trees, so an altitude
    that Wingline chooses should be `preferred_height_m` above the ground, but no rule requires it.
    """

    region_m: BaseGeometry
    ground: Ground
    min_height_m: float
    ceiling_m: float
    position_error_m: float
    prisms: tuple[MapPrism, ...] = ()
    frustums: tuple[MapFrustum, ...] = ()
    preferred_height_m: float = 0.0

    def sample_ground_m(self, points_m: ArrayLike) -> Floats:
        """Return the ground's elevation under each point, or NaN where it is unknown."""
        return self.ground.sample_elevations_m(np.asarray(points_m, float))

    def find_blocked_legs(
        self,
        starts_m: ArrayLike,
        ends_m: ArrayLike,
        may_touch_ground: Mask | bool = False,
        extra_m: float = 0.0,
    ) -> Mask:
        """Return a mask of the straight legs that violate a rule.

        `may_touch_ground` exempts take-offs and landings from `min_height_m`. `extra_m` is added to
        the margin of each obstacle, fence and zone.
        """
        return self._find_causes(starts_m, ends_m, may_touch_ground, extra_m) != _CLEAR

    def find_obstacle_contacts(self, points_m: Floats, extra_m: float) -> Mask:
        """Return a mask of the points within an obstacle's margin + `extra_m` of it."""
        is_near = self._prism_index.find_hits(points_m, points_m, extra_m) >= 0
        return is_near | (self._frustum_index.find_hits(points_m, points_m, extra_m) >= 0)

    def describe_blocked_leg(
        self, start_m: ArrayLike, end_m: ArrayLike, may_touch_ground: bool = False
    ) -> str | None:
        """Return the rule that a leg violates, as a predicate ("is ..."), or None."""
        cause = int(self._find_causes(start_m, end_m, may_touch_ground, 0.0)[0])
        if cause >= _FIRST_OBSTACLE:
            obstacles: list[MapPrism | MapFrustum] = [*self.prisms, *self.frustums]
            obstacle = obstacles[cause - _FIRST_OBSTACLE]
            return f"is within {obstacle.margin_m:g} m of {obstacle.name}"
        return {
            _OUTSIDE: "is outside the stored map",
            _UNKNOWN_GROUND: "is over unknown terrain",
            _TOO_LOW: f"is less than {self.min_height_m:g} m above the ground",
            _TOO_HIGH: f"is over the ceiling of {self.ceiling_m:g} m",
        }.get(cause)

    def is_path_clear(
        self, points_m: ArrayLike, is_landing: bool = False, is_takeoff: bool = False
    ) -> bool:
        """Return whether a polyline is clear. The flags exempt a vertical last or first leg."""
        path_m = np.asarray(points_m, float).reshape(-1, 3)
        path_m = path_m.repeat(2, axis=0) if len(path_m) == 1 else path_m
        is_exempt = np.zeros(len(path_m) - 1, bool)
        is_exempt[0] |= is_takeoff
        is_exempt[-1] |= is_landing
        is_exempt &= np.hypot(*np.diff(path_m[:, :2], axis=0).T) < TOLERANCE_M
        return not self.find_blocked_legs(path_m[:-1], path_m[1:], is_exempt).any()

    def compute_floors_m(
        self, starts_m: ArrayLike, ends_m: ArrayLike, extra_m: float = 0
    ) -> Floats:
        """Return an altitude for each leg that clears the ground and all that stands on it.

        It is NaN over unknown ground. The ceiling and the zones aloft are not considered.
        """
        starts, ends = _as_points(starts_m), _as_points(ends_m)
        ground_m = np.full(len(starts), -np.inf)
        for legs, points_m in self._sample_legs(starts, ends):
            lifts_m = self.ground.sample_lifts_m(points_m, self.position_error_m)
            with np.errstate(invalid="ignore"):
                np.maximum.at(ground_m, legs, self.sample_ground_m(points_m) + lifts_m)
        floors_m = ground_m + self.min_height_m
        lines = build_segment_geometries(starts, ends)
        legs, indices = self._prism_index.find_pairs(lines, extra_m)
        is_relative = np.array([self.prisms[i].is_top_relative for i in indices.tolist()], bool)
        tops_m = np.array([self.prisms[i].top_m for i in indices.tolist()], float)
        bases_m = self._prism_index.get_limits_m(indices, starts[legs])[:, 0]
        tops_m += np.where(is_relative, ground_m[legs], 0)
        frustums = self._frustum_index
        frustum_legs, frustum_indices = frustums.tree.query(lines, "dwithin", extra_m)
        legs = np.append(legs, frustum_legs)
        bases_m = np.append(bases_m, frustums.bases_m[frustum_indices])
        tops_m = np.append(tops_m, frustums.tops_m[frustum_indices])
        margins_m = extra_m + np.append(
            self._prism_index.margins_m[indices], frustums.margins_m[frustum_indices]
        )
        is_standing = bases_m - margins_m < floors_m[legs]
        np.maximum.at(floors_m, legs[is_standing], (tops_m + margins_m)[is_standing])
        return floors_m

    def can_land_at(self, position_m: ArrayLike) -> bool:
        """Return whether a vertical descent from `position_m` to the ground is clear."""
        return not self._find_blocked_descents(_as_points(position_m))[0]

    def find_landing_position(
        self,
        position_m: ArrayLike,
        avoided_m: ArrayLike = (),
        avoided_distance_m: float = 0.0,
    ) -> Floats | None:
        """Return a near point on the ground that a clear level leg and a descent reach, or None.

        It is at least `avoided_distance_m`, horizontally, from each point of `avoided_m`.
        """
        start_m, avoided = _as_points(position_m), _as_points(avoided_m)
        for offsets_m in list_search_offsets_m():
            points_m = start_m + offsets_m
            gaps_m = np.linalg.norm(points_m[:, None, :2] - avoided[:, :2], axis=2)
            is_usable = (gaps_m >= avoided_distance_m).all(axis=1)
            is_usable &= ~self._find_blocked_descents(points_m)
            if offsets_m.any():
                is_usable &= ~self.find_blocked_legs(start_m.repeat(len(points_m), 0), points_m)
            for point_m in points_m[is_usable][:1]:
                return np.append(point_m[:2], self.sample_ground_m(point_m))
        return None

    def get_obstacles_near(self, position_m: ArrayLike, radius_m: float) -> NearbyObstacles:
        """Return the map's section at the altitude of `position_m`, out to `radius_m` + margin.

        The segments are walls, fences, zone outlines and the map's edge. The circles are round
        obstacles, and terrain that is too high or unknown.
        """
        center_m = _as_points(position_m)
        point, altitude_m = shapely.points(center_m[0, :2]), float(center_m[0, 2])
        prisms, (edge_tree, edges_m, owners) = self._prism_index, self._edge_index
        rows = edge_tree.query(point, "dwithin", radius_m + prisms.margins_m.max(initial=0))
        rows, region_rows = rows[owners[rows] >= 0], rows[owners[rows] < 0]
        limits_m = prisms.get_limits_m(owners[rows], center_m.repeat(len(rows), axis=0))
        gaps_m = np.maximum(limits_m[:, 0] - altitude_m, altitude_m - limits_m[:, 1])
        rows = rows[gaps_m < prisms.margins_m[owners[rows]] - TOLERANCE_M]
        segments_m = edges_m[np.append(rows, region_rows)]

        frustums = self._frustum_index
        indices = frustums.tree.query(point, "dwithin", radius_m)
        radii_m = frustums.compute_section_radii_m(indices, altitude_m)
        circles_m = np.column_stack(
            [frustums.centers_m[indices, :2], radii_m, frustums.margins_m[indices]]
        )[~np.isnan(radii_m)]
        terrain_m = self._list_terrain_circles_m(center_m[0], radius_m)
        return NearbyObstacles(np.vstack([circles_m, terrain_m]), segments_m)

    def _list_terrain_circles_m(self, center_m: Floats, radius_m: float) -> Floats:
        if not self.ground.grids:
            return np.empty((0, 4))
        spacing_m = max(_TERRAIN_CIRCLE_SPACING_M, radius_m / 32)
        count = math.ceil(radius_m / spacing_m)
        cells = np.mgrid[-count : count + 1, -count : count + 1].reshape(2, -1).T
        points_m = (cells[np.hypot(*cells.T) <= count] + center_m[:2] // spacing_m) * spacing_m
        heights_m = center_m[2] - self.sample_ground_m(points_m)
        points_m = points_m[~(heights_m >= self.min_height_m - TOLERANCE_M)]
        return np.hstack([points_m, np.tile([spacing_m / math.sqrt(2), 0], (len(points_m), 1))])

    def _find_blocked_descents(self, points_m: Floats) -> Mask:
        ground_m = self.sample_ground_m(points_m)
        ends_m = np.column_stack([points_m[:, :2], np.fmin(ground_m, points_m[:, 2])])
        return self.find_blocked_legs(points_m, ends_m, may_touch_ground=True)

    def _find_causes(
        self, starts_m: ArrayLike, ends_m: ArrayLike, may_touch_ground: Mask | bool, extra_m: float
    ) -> Indices:
        starts, ends = _as_points(starts_m), _as_points(ends_m)
        causes = np.full(len(starts), _OUTSIDE)
        rows = np.flatnonzero(np.isfinite(starts + ends).all(axis=1))
        shapely.prepare(self.region_m)
        rows = rows[
            shapely.covers(self.region_m, build_segment_geometries(starts[rows], ends[rows]))
        ]
        is_exempt = np.broadcast_to(may_touch_ground, len(starts))[rows]
        causes[rows] = self._find_height_causes(starts[rows], ends[rows], is_exempt)
        for index, first_cause in (
            (self._prism_index, _FIRST_OBSTACLE),
            (self._frustum_index, _FIRST_OBSTACLE + len(self.prisms)),
        ):
            rows = np.flatnonzero(causes == _CLEAR)
            hits = index.find_hits(starts[rows], ends[rows], extra_m - TOLERANCE_M)
            causes[rows[hits >= 0]] = first_cause + hits[hits >= 0]
        return causes

    def _find_height_causes(self, starts_m: Floats, ends_m: Floats, is_exempt: Mask) -> Indices:
        causes = np.full(len(starts_m), _CLEAR)
        min_height_m = self.min_height_m - TOLERANCE_M
        max_lift_m = self.ground.compute_max_lift_m(self.position_error_m)
        for legs, points_m in self._sample_legs(starts_m, ends_m):
            heights_m = points_m[:, 2] - self.sample_ground_m(points_m)
            causes[legs[heights_m > self.ceiling_m + TOLERANCE_M]] = _TOO_HIGH
            is_low = (heights_m < min_height_m + max_lift_m) & ~is_exempt[legs]
            heights_m[is_low] -= self.ground.sample_lifts_m(points_m[is_low], self.position_error_m)
            causes[legs[is_low & (heights_m < min_height_m)]] = _TOO_LOW
            causes[legs[np.isnan(heights_m)]] = _UNKNOWN_GROUND
        return causes

    def _sample_legs(self, starts_m: Floats, ends_m: Floats) -> Iterator[tuple[Indices, Floats]]:
        """Yield batches of points that resolve the ground under the legs, and each point's leg."""
        moves_m = ends_m - starts_m
        counts = (np.hypot(*moves_m[:, :2].T) // self.ground.sample_spacing_m).astype(np.intp) + 2
        totals = counts.cumsum()
        for first in range(0, int(counts.sum()), _BATCH_SAMPLES):
            samples = np.arange(first, min(first + _BATCH_SAMPLES + 1, totals[-1]))
            legs = totals.searchsorted(samples, "right")
            fractions = 1 - (totals[legs] - 1 - samples) / (counts[legs] - 1)
            points_m = starts_m[legs] + fractions[:, None] * moves_m[legs]
            yield legs, points_m
            for grid in self.ground.grids:
                rows, crests_m = grid.find_crests(points_m)
                is_within_leg = legs[rows] == legs[rows + 1]
                yield legs[rows[is_within_leg]], crests_m[is_within_leg]

    @cached_property
    def _prism_index(self) -> PrismIndex:
        return PrismIndex(self.prisms, self.ground)

    @cached_property
    def _frustum_index(self) -> FrustumIndex:
        return FrustumIndex(self.frustums)

    @cached_property
    def _edge_index(self) -> tuple[shapely.STRtree, Floats, Indices]:
        """A tree of all edges, their `segments_m` rows, and each one's prism (-1 is the region)."""
        shapes = [self.region_m, *(prism.shape for prism in self.prisms)]
        lines, owners = shapely.get_parts(shapely.boundary(shapes), return_index=True)
        points_m, line_indices = shapely.get_coordinates(lines, return_index=True)
        rows = np.flatnonzero(np.diff(line_indices) == 0)
        owners = owners[line_indices[rows]]
        margins_m = np.append(0, self._prism_index.margins_m)[owners]
        tree = shapely.STRtree(build_segment_geometries(points_m[rows], points_m[rows + 1]))
        return tree, np.column_stack([points_m[rows], points_m[rows + 1], margins_m]), owners - 1


def list_search_offsets_m() -> list[Floats]:
    """Return level offsets at which to look for a clear column: none, then ever larger rings."""
    angles_rad = np.linspace(0, math.tau, _LANDING_HEADING_COUNT, endpoint=False)
    ring = np.column_stack([np.cos(angles_rad), np.sin(angles_rad), np.zeros(len(angles_rad))])
    return [np.zeros((1, 3)), *(radius_m * ring for radius_m in _LANDING_RADII_M)]


def create_open_airspace(
    clearance_m: float = 5.0, position_error_m: float = 2.0, ground_m: float = 0.0
) -> AirspaceMap:
    """Return a map of level ground with no obstacles and no ceiling."""
    region_m = shapely.box(-_OPEN_RANGE_M, -_OPEN_RANGE_M, _OPEN_RANGE_M, _OPEN_RANGE_M)
    min_height_m = clearance_m + position_error_m
    return AirspaceMap(region_m, Ground(ground_m), min_height_m, UNBOUNDED_M, position_error_m)


def _as_points(points_m: ArrayLike) -> Floats:
    return np.asarray(points_m, float).reshape(-1, 3)
