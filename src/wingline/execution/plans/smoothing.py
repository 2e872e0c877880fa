"""Smooth trajectories along keyframes, as close to them as the map and the separation require.

Corners are rounded by a moving average along the path. Wherever the result violates a rule, the
window shrinks, and in the end the vehicles stop at the corner and so follow the keyframes exactly.
Safe keyframes therefore always give a safe trajectory.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wingline.execution.flight_plan import STEP_S, require_position_count
from wingline.execution.plan_limits import FlightLimits
from wingline.execution.plan_verification import (
    find_blocked_legs,
    find_close_pairs,
    find_column_legs,
    find_path_conflicts,
)
from wingline.execution.plans.keyframes import (
    Keyframes,
    compute_leg_durations_s,
    compute_upper_envelope,
    interpolate_fleet,
)
from wingline.execution.plans.timing import FILTER_KNOTS, compute_path_timing
from wingline.geo.airspace import AirspaceMap
from wingline.geo.arrays import Floats

MAX_CORNER_CUT_M = 2.0  # The acceptance radius of an uploaded mission's waypoints.
_CUT_FRACTION = 0.9  # The jerk filter cuts a little more.
# The path's parameter is in seconds at full speed.
_MAX_RADIUS_S = 1.0
_RADIUS_SLOPE = 0.5
_SPACING_S = 0.08
_MIN_LEG_S = 1e-6
_FILTER_RADIUS_S = FILTER_KNOTS * STEP_S / 2
_MIN_SCALE = 1 / 8  # Below it, the vehicles stop at the corner.
_MIN_TURN_MPS = 1e-4
_ROUNDING_M = 0.01


class SmoothFlight(NamedTuple):
    positions_m: Floats  # By vehicle, knot and axis, at intervals of `STEP_S`.
    departures_s: list[Floats]  # By group, when it leaves each of its keyframes.


class _GroupSmoother:
    """One group's trajectory. `scales` shrink each corner's window, and 0 is a stop."""

    def __init__(self, keyframes: Keyframes, limits: FlightLimits) -> None:
        durations_s = compute_leg_durations_s(np.diff(keyframes.positions_m, axis=1), limits)
        is_distinct = np.append(True, durations_s > _MIN_LEG_S)
        self._limits, self._merged_indices = limits, is_distinct.cumsum() - 1
        self._positions_m = keyframes.positions_m[:, is_distinct]
        self._speeds_mps = keyframes.speeds_mps[is_distinct]
        self._holds_s = np.bincount(self._merged_indices, keyframes.holds_s)
        self._knots_s = np.append(0, durations_s[is_distinct[1:]].cumsum())
        require_position_count(
            len(self._positions_m) * (self._knots_s[-1] + self._holds_s.sum()) / STEP_S
        )
        velocities_mps = np.diff(self._positions_m, axis=1) / np.diff(self._knots_s)[:, None]
        changes_mps = np.diff(np.pad(velocities_mps, [(0, 0), (1, 1), (0, 0)]), axis=1)
        turns_mps = np.linalg.norm(changes_mps, axis=2).max(axis=0)
        self._is_corner = turns_mps > _MIN_TURN_MPS
        # An average over a radius r cuts a corner by a quarter of r times the change of velocity.
        cut_radii_s = 4 * _CUT_FRACTION * MAX_CORNER_CUT_M / np.maximum(turns_mps, _MIN_TURN_MPS)
        self._radii_s = np.minimum(cut_radii_s, _MAX_RADIUS_S)
        self._scales = np.where(self._holds_s > 0, 0.0, 1.0)
        self._scales[[0, -1]] = 0
        self._update()

    @property
    def departures_s(self) -> Floats:
        return self._departures_s[self._merged_indices]

    def shrink_corners(self, legs: NDArray[np.intp]) -> bool:
        """Shrink the corners that shape the trajectory's `legs`. Return whether there were any."""
        if not legs.size:
            return False
        coordinates_s = np.interp((legs + 0.5) * STEP_S, self._times_s, self._coordinates_s)
        indices = coordinates_s.searchsorted(self._knots_s)
        padded_s = np.concatenate([[-np.inf], coordinates_s, [np.inf]])
        distances_s = np.minimum(
            self._knots_s - padded_s[indices], padded_s[indices + 1] - self._knots_s
        )
        is_free = self._is_corner & (self._scales > 0)
        # The corners whose own windows reach a leg come first.
        for ranges_s in (
            self._radii_s * self._scales + STEP_S,
            _MAX_RADIUS_S + 2 * _FILTER_RADIUS_S,
        ):
            if (is_shrunk := is_free & (distances_s <= ranges_s)).any():
                self._scales[is_shrunk] /= 2
                self._scales[self._scales < _MIN_SCALE] = 0
                self._update()
                return True
        return False

    def _update(self) -> None:
        stops = np.flatnonzero(self._scales == 0).tolist()
        hold_counts = np.ceil(self._holds_s / STEP_S).astype(np.intp)
        sections_m = [self._positions_m[:, :1].repeat(1 + hold_counts[0], axis=1)]
        elapsed_s = hold_counts[0] * STEP_S
        times_s, coordinates_s = [np.zeros(1)], [np.zeros(1)]
        self._departures_s = np.full(len(self._knots_s), elapsed_s)
        for first, last in pairwise(stops):
            grid_s, positions_m, grid_times_s = self._build_section(first, last)
            times_s.append(elapsed_s + grid_times_s)
            coordinates_s.append(grid_s)
            self._departures_s[first + 1 : last] = np.interp(
                self._knots_s[first + 1 : last], grid_s, times_s[-1]
            )
            sections_m += [
                positions_m[:, 1:],
                positions_m[:, -1:].repeat(hold_counts[last], axis=1),
            ]
            elapsed_s += (positions_m.shape[1] - 1 + hold_counts[last]) * STEP_S
            self._departures_s[last] = elapsed_s
        self.positions_m = np.concatenate(sections_m, axis=1)
        self._times_s, self._coordinates_s = np.concatenate(times_s), np.concatenate(coordinates_s)

    def _build_section(self, first: int, last: int) -> tuple[Floats, Floats, Floats]:
        """Return a parameter grid between two stops, the trajectory, and the grid's times."""
        span = slice(first, last + 1)
        knots_s, scales = self._knots_s[span], self._scales[span]
        count = max(math.ceil((knots_s[-1] - knots_s[0]) / _SPACING_S), 8)
        grid_s, spacing_s = np.linspace(knots_s[0], knots_s[-1], count + 1, retstep=True)
        radii_s, turn_scales = np.full(count + 1, _MAX_RADIUS_S), np.ones(count + 1)
        radii_s[[0, -1]] = 0
        corner_radii_s = self._radii_s[span] * scales
        for index in np.flatnonzero((scales > 0) & (corner_radii_s < _MAX_RADIUS_S)).tolist():
            range_s = np.array([-1, 1]) * (corner_radii_s[index] + spacing_s)
            window = slice(*grid_s.searchsorted(knots_s[index] + range_s))
            radii_s[window] = np.minimum(radii_s[window], corner_radii_s[index])
            turn_scales[window] = np.minimum(turn_scales[window], 2 * scales[index])
        radii_s = -compute_upper_envelope(-radii_s, _RADIUS_SLOPE * grid_s, _RADIUS_SLOPE * grid_s)
        points_m = compute_moving_average(grid_s, radii_s, knots_s, self._positions_m[:, span])

        # A leg's speed limit extends over the jerk filter's radius on either side.
        speeds_mps = self._speeds_mps[span][np.maximum(knots_s.searchsorted(grid_s), 1)]
        for index in (np.flatnonzero(np.diff(self._speeds_mps[span][1:])) + 1).tolist():
            limit_mps = self._speeds_mps[span][index : index + 2].min()
            range_s = np.array([-1, 1]) * _FILTER_RADIUS_S * limit_mps / self._limits.speed_mps
            window = slice(*grid_s.searchsorted(knots_s[index] + range_s + [-spacing_s, spacing_s]))
            speeds_mps[window] = np.minimum(speeds_mps[window], limit_mps)
        return grid_s, *compute_path_timing(
            points_m, float(spacing_s), speeds_mps, turn_scales, self._limits
        )


def compute_moving_average(
    centers: Floats, radii: Floats, knots: Floats, points_m: Floats
) -> Floats:
    """Return the exact mean of a polyline (vehicle, knot, axis) over windows within its knots."""
    origins_m = points_m[:, :1]
    points_m = points_m - origins_m
    areas = (points_m[:, :-1] + points_m[:, 1:]) / 2 * np.diff(knots)[:, None]
    integrals = np.pad(areas.cumsum(axis=1), [(0, 0), (1, 0), (0, 0)])

    def integrate(ends: Floats) -> Floats:
        legs = np.clip(knots.searchsorted(ends) - 1, 0, len(knots) - 2)
        means_m = (points_m[:, legs] + interpolate_fleet(ends, knots, points_m)) / 2
        return integrals[:, legs] + means_m * (ends - knots[legs])[:, None]

    is_wide = (radii > _MIN_LEG_S * 1000)[:, None]
    sums = integrate(centers + radii) - integrate(centers - radii)
    means_m = sums / np.where(is_wide, 2 * radii[:, None], 1)
    return origins_m + np.where(is_wide, means_m, interpolate_fleet(centers, knots, points_m))


def estimate_duration_s(keyframes: Keyframes, limits: FlightLimits) -> float:
    """Return the duration of the trajectory if no corner has to be tightened."""
    return float(_GroupSmoother(keyframes, limits).departures_s[-1])


def smooth_keyframes(
    groups: Sequence[Keyframes],
    limits: FlightLimits,
    airspace: AirspaceMap,
    are_paths_apart: bool = False,
) -> SmoothFlight:
    """Return the trajectories of all groups, which start together and are timed independently.

    With `are_paths_apart`, the entire paths keep the track separation. Otherwise the vehicles keep
    the gating separation at equal progress, wherever the keyframes allow it.
    The result violates a rule only where the keyframes do, so the caller must still verify it.
    """
    smoothers = [_GroupSmoother(group, limits) for group in groups]
    boundaries = np.cumsum([len(group.positions_m) for group in groups])[:-1]
    while True:
        knot_count = max(2, *(smoother.positions_m.shape[1] for smoother in smoothers))
        positions_m = np.concatenate(
            [
                np.pad(part_m, [(0, 0), (0, knot_count - part_m.shape[1]), (0, 0)], mode="edge")
                for part_m in (smoother.positions_m for smoother in smoothers)
            ]
        )
        is_column = find_column_legs(positions_m, has_takeoff=True)
        is_unsafe = find_blocked_legs(positions_m, airspace, is_column)
        if are_paths_apart:
            is_unsafe |= find_path_conflicts(list(positions_m), limits.track_separation_m)
        else:
            separation_m = limits.gating_separation_m + _ROUNDING_M
            for leg, first, second, _ in find_close_pairs(positions_m, separation_m):
                is_unsafe[[first, second], leg] = True
        results = [
            smoother.shrink_corners(np.flatnonzero(mask.any(axis=0)))
            for smoother, mask in zip(smoothers, np.split(is_unsafe, boundaries), strict=True)
        ]
        if not any(results):
            return SmoothFlight(positions_m, [smoother.departures_s for smoother in smoothers])
