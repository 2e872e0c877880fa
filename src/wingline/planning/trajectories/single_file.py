"""Separation in bottlenecks: vehicles lag along their paths, down to single file."""

import math

import numpy as np

from wingline.planning.context import PlanningContext
from wingline.planning.jit import FloatArray, leaf_kernel
from wingline.planning.trajectories.splines import (
    apply_triangular_filter,
    evaluate_splines,
    fit_splines,
)
from wingline.planning.trajectory_metrics import compute_fleet_separations, compute_leg_separation_m


@leaf_kernel
def is_separation_maintained(
    a: FloatArray, b: FloatArray, first_leg: int, end_leg: int, lead: int, separations_m: FloatArray
) -> bool:
    """Return whether `a` keeps `separations_m` from `b`, which is advanced by `lead` knots.

    `separations_m` is indexed by leg, and its last value applies to all later legs.
    """
    for leg in range(first_leg, end_leg):
        required_m = separations_m[min(leg, len(separations_m) - 1)]
        if compute_leg_separation_m(a, b, leg, lead) < required_m:
            return False
    return True


@leaf_kernel
def _find_lags(
    paths_m: FloatArray, first: int, last: int, separations_m: FloatArray, lags: np.ndarray
) -> bool:
    """Set each vehicle's minimum lag, in knots, that separates it from all vehicles ahead."""
    for vehicle in range(1, len(paths_m)):
        lags[vehicle], ahead = lags[vehicle - 1], vehicle - 1
        while ahead >= 0:
            lead = lags[vehicle] - lags[ahead]
            a, b = paths_m[vehicle], paths_m[ahead]
            if is_separation_maintained(a, b, first, last, lead, separations_m):
                ahead -= 1
            elif lead > paths_m.shape[1]:
                return False
            else:
                lags[vehicle], ahead = lags[vehicle] + 1, vehicle - 1
    return True


def compute_target_separation_m(context: PlanningContext) -> float:
    return context.limits.separation_m + 2 * context.margin_m


def compute_feasible_separation_m(context: PlanningContext, *configurations_m: FloatArray) -> float:
    """Return the target separation, or just under the minimum in `configurations_m` if smaller."""
    gap_m = compute_target_separation_m(context)
    for positions_m in configurations_m:
        scaled_m = positions_m[:, None] * (1, 1, context.limits.vertical_scale)
        stationary_m = np.repeat(scaled_m, 2, axis=1)
        gap_m = min(gap_m, 0.9999 * compute_fleet_separations(stationary_m, 2 * gap_m)[0][0])
    return gap_m


def apply_single_file_lags(
    context: PlanningContext,
    paths_m: FloatArray,
    order: np.ndarray,
    separations_m: FloatArray,
    leg_m: float,
    padding: int,
    is_moving: bool,
) -> FloatArray | None:
    """Return `paths_m` on a shared progress, passing each bottleneck in `order`.

    `separations_m` is the separation to keep on each leg. Returns `paths_m` itself if there is no
    bottleneck, and None if no lag is sufficient. Unless `is_moving`, the progress eases in.
    """
    scaled_m = paths_m * (1, 1, context.limits.vertical_scale)
    gaps_m, _ = compute_fleet_separations(scaled_m, separations_m.max())
    (conflict_legs,) = np.nonzero(gaps_m < separations_m)
    if not len(conflict_legs):
        return paths_m
    end = paths_m.shape[1] - 1
    queue_length_m = len(order) * separations_m.max()
    min_gap_legs = 2 * padding + 2 * max(queue_length_m, context.turn_radius_m) / leg_m
    runs = np.split(conflict_legs, np.nonzero(np.diff(conflict_legs) > min_gap_legs)[0] + 1)
    bottlenecks = [(max(run[0] - padding, 1), min(run[-1] + 1 + padding, end - 1)) for run in runs]
    knots = np.arange(end + 1.0)
    schedule = np.tile(knots, (len(order), 1))  # the shared progress by vehicle and knot
    scaled_m = scaled_m[order]
    for index, (first, last) in enumerate(bottlenecks):
        lags = np.zeros(len(order), np.int64)
        if not _find_lags(scaled_m, first, last, separations_m, lags):
            return None
        # The formation slows and releases vehicles one by one; afterwards the first ones wait.
        ramp = 2 * lags[-1] + context.turn_radius_m / leg_m / 2
        before = (first - bottlenecks[index - 1][1]) / 2 if index else first
        is_last = index + 1 == len(bottlenecks)
        after = end - last if is_last else (bottlenecks[index + 1][0] - last) / 2
        closing = np.interp(knots, (first - min(ramp, before), first), (0, lags[-1]))
        opening = np.interp(knots, (last, last + min(ramp, after)), (0, lags[-1]))
        delays = np.minimum(closing, lags[:, None]) + np.maximum(opening - lags[:, None], 0)
        schedule[order] += delays
    radius = 2 * math.ceil(context.turn_radius_m / leg_m / 4)
    shared_progress = np.arange(-radius, schedule[0, -1] + radius + 1)
    progress = np.array([np.interp(shared_progress, row, knots) for row in schedule])
    if is_moving:
        progress = apply_triangular_filter(progress + np.minimum(shared_progress, 0), radius)
        progress = np.ascontiguousarray(progress[:, radius:])
    else:
        progress = apply_triangular_filter(progress, radius)
    return evaluate_splines(fit_splines(paths_m), progress)
