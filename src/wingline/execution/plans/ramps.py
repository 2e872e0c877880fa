"""Slopes in place of the vertical legs of uploaded missions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wingline.execution.plan_limits import KEYFRAME_SEPARATION_FACTOR, FlightLimits
from wingline.execution.plan_verification import (
    find_blocked_legs,
    find_close_pairs,
    find_path_conflicts,
)
from wingline.execution.plans.keyframes import (
    Keyframes,
    compute_distances_m,
    compute_upper_envelope,
    list_runs,
)
from wingline.geo.airspace import AirspaceMap
from wingline.geo.arrays import Floats, Mask

_STEEPNESS_FACTORS = 1, 1, 3  # A second pass retries the vehicles that another one blocked.
_MIN_LIFT_M = 1e-3


def compute_climb_budgets_m(
    distances_m: Floats, speeds_mps: Floats, limits: FlightLimits
) -> tuple[Floats, Floats]:
    """Return the cumulative climb and descent that are possible at `speeds_mps`."""
    times_s = (np.diff(distances_m, prepend=0) / np.minimum(speeds_mps, limits.speed_mps)).cumsum()
    return limits.climb_rate_mps * times_s, limits.descent_rate_mps * times_s


def compute_ramp_m(
    altitudes_m: Floats,
    budgets_m: tuple[Floats, Floats],
    max_altitudes_m: Floats,
    distances_m: Floats,
) -> Floats:
    """Return the lowest profile over `altitudes_m` within the budgets for climb and descent.

    It slopes at 45 degrees where it must, to stay under `max_altitudes_m`.
    """
    caps_m = -compute_upper_envelope(-max_altitudes_m, distances_m, distances_m)
    return np.minimum(compute_upper_envelope(altitudes_m, *budgets_m), caps_m)


def insert_ramps(
    groups: Sequence[Keyframes],
    limits: FlightLimits,
    airspace: AirspaceMap,
    are_paths_apart: bool,
    is_waypoint: Mask | bool = False,
) -> list[Keyframes]:
    """Start each climb early and end each descent late, wherever that is safe.

    Without `are_paths_apart` there must be one group. The first vehicle keeps its altitude at each
    keyframe of `is_waypoint`.
    """
    groups = [replace(group, positions_m=group.positions_m.copy()) for group in groups]
    paths_m = [path_m for group in groups for path_m in group.positions_m]
    speeds_mps = [group.speeds_mps for group in groups for _ in group.positions_m]

    def find_unsafe_legs(vehicle: int) -> Mask:
        is_unsafe = find_blocked_legs(paths_m[vehicle][None], airspace)[0]
        if are_paths_apart:
            separation_m = KEYFRAME_SEPARATION_FACTOR * limits.track_separation_m
            return is_unsafe | find_path_conflicts(paths_m, separation_m, vehicle)[vehicle]
        separation_m = limits.keyframe_separation_m
        for leg, first, second, _ in find_close_pairs(groups[0].positions_m, separation_m):
            is_unsafe[leg] |= vehicle in (first, second)
        return is_unsafe

    highest_first = np.argsort([-path_m[:, 2].mean() for path_m in paths_m]).tolist()
    for factor in _STEEPNESS_FACTORS:
        for vehicle in highest_first:
            path_m = paths_m[vehicle]
            before_m = path_m[:, 2].copy()
            # The ends are fixed too, since the take-off and the landing are not checked here.
            is_fixed = np.broadcast_to(is_waypoint & (vehicle == 0), len(path_m)).copy()
            is_fixed[[0, -1]] = True
            distances_m = compute_distances_m(path_m)
            budgets_m = compute_climb_budgets_m(distances_m, speeds_mps[vehicle] / factor, limits)
            max_altitudes_m = np.where(is_fixed, before_m, np.inf)
            ramp_m = compute_ramp_m(before_m, budgets_m, max_altitudes_m, distances_m)
            if (is_lifted := ramp_m > before_m + _MIN_LIFT_M).any():
                path_m[is_lifted, 2] = ramp_m[is_lifted]
                is_unsafe = find_unsafe_legs(vehicle)
                for first, last in list_runs(is_lifted):
                    if is_unsafe[first - 1 : last].any():
                        path_m[first:last, 2] = before_m[first:last]
    return groups
