"""The band of altitudes that is clear of the ground, roofs, zones and the ceiling."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from wingline.errors import NoPlanError
from wingline.geo.arrays import Mask
from wingline.geo.geodesy import Floats
from wingline.missions.checking.constraints import UNBOUNDED_ALTITUDE_M, FlightConstraints
from wingline.missions.checking.ground import GroundModel
from wingline.missions.checking.swept_volume import build_segment_geometries
from wingline.missions.flight.margins import EXTRA_CLEARANCE_M

# Maps omit trees, so planned altitudes stay this far above the ground, unless the route is lower.
PREFERRED_FLOOR_M = 20.0
MAX_SEGMENT_LENGTH_M = 14.0  # Paths are split into segments, each with its own altitude limits.
_TERRAIN_TOLERANCE_M = 4.0  # Each waypoint of a sloped leg costs a stop.
_LEVEL_TOLERANCE_M = 0.01
_SAMPLING_MARGIN_M = 1.5  # For terrain between two samples, and beside them.


class AltitudeLimits(NamedTuple):
    """The limits of each segment, in the flight's datum. All are NaN over unknown terrain."""

    floors_m: Floats
    ceilings_m: Floats
    preferred_floors_m: Floats


@dataclass(frozen=True)
class AltitudeBand:
    """An uncertain pad elevation shifts a flight by `downward_error_m` or `upward_error_m`."""

    constraints: FlightConstraints
    min_waypoint_height_m: float  # Above the ground.
    overshoot_m: float  # Past a stop. It is included in the position error of `constraints`.
    downward_error_m: float = 0.0
    upward_error_m: float = 0.0

    @property
    def ground(self) -> GroundModel:
        return self.constraints.ground

    @property
    def altitude_tolerance_m(self) -> float:
        """The maximum deviation of a sloped leg from the altitudes that it replaces."""
        return _TERRAIN_TOLERANCE_M if self.ground.terrains else _LEVEL_TOLERANCE_M

    @property
    def hard_floor_m(self) -> float:
        clearance_m = self.constraints.rules.track_clearance_m - self.overshoot_m
        return clearance_m + self._margin_m + self.downward_error_m

    @property
    def preferred_floor_m(self) -> float:
        height_m = math.inf if self.ground.is_assumed else PREFERRED_FLOOR_M
        return max(self.hard_floor_m, min(height_m, self.min_waypoint_height_m))

    @property
    def ceiling_m(self) -> float:
        return self.constraints.rules.max_height_m - self._margin_m - self.upward_error_m

    @property
    def _margin_m(self) -> float:
        return _SAMPLING_MARGIN_M if self.ground.terrains else 0.0

    def compute_limits(self, starts_m: Floats, ends_m: Floats, extra_m: Floats) -> AltitudeLimits:
        """Return the altitude limits of each segment, widened horizontally by its `extra_m`.

        A zone above a segment is its ceiling, and any other is its floor.
        """
        min_ground_m, max_ground_m = self._sample_ground(starts_m, ends_m)
        floors_m, ceilings_m = max_ground_m + self.hard_floor_m, min_ground_m + self.ceiling_m
        if self.constraints.keep_out_volumes or self.constraints.building_index.buildings:
            lines = build_segment_geometries(starts_m, ends_m)
            self._raise_over_roofs(lines, floors_m, extra_m)
            heights_m = np.minimum(starts_m[:, 2], ends_m[:, 2])
            ground_m = np.column_stack([min_ground_m, max_ground_m])
            self._exclude_zones(lines, heights_m, ground_m, floors_m, ceilings_m, extra_m)
        return AltitudeLimits(floors_m, ceilings_m, max_ground_m + self.preferred_floor_m)

    def clamp_stack_altitudes(self, points_m: Floats, stack_m: float) -> Floats:
        """Return `points_m`, moved vertically until a stack of height `stack_m` fits on each."""
        ground_m = self.ground.sample_elevations_m(points_m)
        ceilings_m = ground_m + self.ceiling_m
        if self.constraints.keep_out_volumes:
            points = shapely.points(points_m[:, :2])
            range_m = np.column_stack([ground_m, ground_m])
            self._exclude_zones(
                points, points_m[:, 2], range_m, ground_m.copy(), ceilings_m, MAX_SEGMENT_LENGTH_M
            )
        heights_m = np.fmax(points_m[:, 2], ground_m + self.preferred_floor_m)
        return np.column_stack([points_m[:, :2], np.fmin(heights_m, ceilings_m - stack_m)])

    def find_legs_near_constraints(self, path_m: Floats, extra_m: Floats) -> Mask:
        """Return a mask of legs within `extra_m` + `EXTRA_CLEARANCE_M` of a constraint's margin."""
        constraints, lines = self.constraints, build_segment_geometries(path_m[:-1], path_m[1:])
        is_near = np.zeros(len(lines), bool)
        for index, margin_m in (
            (constraints.building_index.tree, constraints.rules.track_clearance_m),
            (constraints.keep_out_tree, constraints.rules.position_error_m),
        ):
            is_near[index.query(lines, "dwithin", margin_m + EXTRA_CLEARANCE_M + extra_m)[0]] = True
        return is_near

    def _sample_ground(self, starts_m: Floats, ends_m: Floats) -> tuple[Floats, Floats]:
        sample_m = self.ground.sample_elevations_m
        if not self.ground.terrains:
            return sample_m(starts_m), sample_m(ends_m)
        moves_m = (ends_m - starts_m)[:, :2]
        counts = np.ceil(np.hypot(*moves_m.T) / self.ground.sample_spacing_m).astype(np.intp) + 1
        offsets, rows = counts.cumsum() - counts, np.repeat(np.arange(len(counts)), counts)
        fractions = (np.arange(len(rows)) - offsets[rows]) / np.maximum(counts - 1, 1)[rows]
        ground_m = sample_m(starts_m[rows, :2] + fractions[:, None] * moves_m[rows])
        return np.minimum.reduceat(ground_m, offsets), np.maximum.reduceat(ground_m, offsets)

    def _raise_over_roofs(self, lines: NDArray[Any], floors_m: Floats, extra_m: Floats) -> None:
        clearance_m = self.constraints.rules.track_clearance_m
        segments, hits = self.constraints.find_buildings_near(lines, clearance_m + extra_m)
        roofs_m = self.constraints.get_roof_altitudes_m(hits)
        roofs_m[np.isnan(roofs_m)] = UNBOUNDED_ALTITUDE_M
        with np.errstate(invalid="ignore"):
            np.maximum.at(floors_m, segments, roofs_m + clearance_m + self.downward_error_m)

    def _exclude_zones(
        self,
        lines: NDArray[Any],
        heights_m: Floats,
        ground_m: Floats,
        floors_m: Floats,
        ceilings_m: Floats,
        extra_radius_m: float | Floats,
    ) -> None:
        constraints = self.constraints
        margin_m = constraints.rules.position_error_m + _LEVEL_TOLERANCE_M
        radius_m = margin_m + extra_radius_m
        segments, hits = constraints.keep_out_tree.query(lines, "dwithin", radius_m)
        margin_m += self._margin_m
        for hit in np.unique(hits):
            near, volume = segments[hits == hit], constraints.keep_out_volumes[hit].volume
            bottoms_m, tops_m = constraints.resolve_zone_limits_m(volume, *ground_m[near].T)
            is_above, is_below = bottoms_m > heights_m[near], bottoms_m <= heights_m[near]
            above, below = near[is_above], near[is_below]
            max_m = bottoms_m[is_above] - margin_m - self.upward_error_m
            min_m = tops_m[is_below] + margin_m + self.downward_error_m
            ceilings_m[above] = np.minimum(ceilings_m[above], max_m)
            floors_m[below] = np.maximum(floors_m[below], min_m)


def create_clearance_error(reason: str) -> NoPlanError:
    """Return the error for layers that do not fit, with the settings that can make them fit."""
    return NoPlanError(
        f"{reason}: lower `drones`, `separation_m` or `position_error_m`, or raise `ceiling_m`",
        settings=["drones", "separation_m", "position_error_m", "ceiling_m"],
    )


def list_true_runs(flags: Mask) -> list[tuple[int, int]]:
    """Return the start and the exclusive end of each run of true values."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def fill_short_gaps(flags: Mask, along_m: Floats, min_gap_m: float) -> None:
    """Set `flags` between two true values that are under `min_gap_m` apart along the path."""
    indices = np.flatnonzero(flags)
    is_short = (np.diff(indices) > 1) & (np.diff(along_m[indices]) < min_gap_m)
    for first, last in zip(indices[:-1][is_short], indices[1:][is_short], strict=True):
        flags[first:last] = True
