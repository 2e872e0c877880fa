"""Join a simulated prefix to the verified knots of a reference motion."""

import math

import numpy as np

from wingline.planning.jit import ZERO, FloatArray, kernel, leaf_kernel
from wingline.planning.replanning.constraints import ReplanConstraints
from wingline.planning.replanning.violations import check_dynamics, measure_velocity
from wingline.planning.trajectory_metrics import find_next_knot, interpolate_position
from wingline.planning.vector3 import get_row, lerp, norm, scale, set_row, sub

# Durations of the joining leg to try at the goal, in ticks.
_FINAL_LEG_TICKS = (0.05, 0.12, 0.25, 0.4, 0.6, 0.8, 1.0, 1.5, 2.0, 3.0)
# The knots after the joining leg whose acceleration or jerk it affects, and the next one.
OVERLAP_KNOTS = 3


@leaf_kernel
def _check_joining_leg(
    constraints: ReplanConstraints, knot_times_s: FloatArray, knots_m: FloatArray,
    times_s: FloatArray, steps_m: FloatArray, initial_mps: FloatArray, merge_phase_s: float,
    leg_s: float, window_s: FloatArray, window_m: FloatArray,
) -> bool:  # fmt: skip
    """Return whether every vehicle can join the reference at `merge_phase_s` in `leg_s`."""
    last, next_knot = len(times_s) - 1, find_next_knot(knot_times_s, merge_phase_s + 1e-9)
    first, end_knot = max(last - 2, 0), min(next_knot + OVERLAP_KNOTS, len(knot_times_s))
    for vehicle in range(len(knots_m)):
        size = ZERO
        for step in range(first, last + 1):
            window_s[size] = times_s[step]
            set_row(window_m, size, get_row(steps_m[step], vehicle))
            size += 1
        window_s[size] = times_s[last] + leg_s
        set_row(window_m, size, interpolate_position(knot_times_s, knots_m[vehicle], merge_phase_s))
        speed_mps, climb_mps, angle_deg = measure_velocity(
            scale(sub(get_row(window_m, size), get_row(window_m, size - 1)), 1 / leg_s)
        )
        size += 1
        for knot in range(next_knot, end_knot):
            window_s[size] = times_s[last] + leg_s + knot_times_s[knot] - merge_phase_s
            set_row(window_m, size, get_row(knots_m[vehicle], knot))
            size += 1
        velocity_mps = get_row(initial_mps, vehicle)
        if first > 0:  # Extrapolate the window's first two legs back to its first knot.
            first_s, second_s = window_s[1] - window_s[0], window_s[2] - window_s[1]
            middle_m = get_row(window_m, ZERO + 1)
            first_mps = scale(sub(middle_m, get_row(window_m, ZERO)), 1 / first_s)
            second_mps = scale(sub(get_row(window_m, ZERO + 2), middle_m), 1 / second_s)
            velocity_mps = lerp(first_mps, second_mps, -first_s / (first_s + second_s))
        knot_count = size - (end_knot < len(knot_times_s))
        if not (
            speed_mps <= constraints.speed_mps
            and climb_mps <= constraints.climb_rate_mps
            and angle_deg <= constraints.climb_angle_deg
            and check_dynamics(
                constraints, window_s[:size], window_m[:size], velocity_mps, knot_count
            )
        ):
            return False
    return True


@leaf_kernel
def find_merge_leg(
    constraints: ReplanConstraints, knot_times_s: FloatArray, knots_m: FloatArray,
    times_s: FloatArray, steps_m: FloatArray, initial_mps: FloatArray, phase_s: float,
    max_leg_s: float, window_s: FloatArray, window_m: FloatArray,
) -> tuple[float, float]:  # fmt: skip
    """Return the phase that one more leg can join, and that leg's duration; else a duration of 0.

    `steps_m` is by step and vehicle, and `times_s` ends at the current step. `window_s` and
    `window_m` are buffers for `OVERLAP_KNOTS` + 4 knots.
    """
    tick_s, current_m = constraints.tick_s, steps_m[len(times_s) - 1]
    merge_phase_s = min(math.ceil(phase_s / tick_s + 0.3) * tick_s, knot_times_s[-1])
    min_leg_s = max(merge_phase_s - phase_s, 0.0)
    for vehicle in range(len(knots_m)):
        target_m = interpolate_position(knot_times_s, knots_m[vehicle], merge_phase_s)
        distance_m = norm(sub(target_m, get_row(current_m, vehicle)))
        min_leg_s = max(min_leg_s, 1.000001 * distance_m / constraints.speed_mps)
    is_final = merge_phase_s >= knot_times_s[-1] - 1e-9
    for ticks in _FINAL_LEG_TICKS:
        leg_s = ticks * tick_s if is_final else min_leg_s
        if leg_s <= max_leg_s and _check_joining_leg(
            constraints, knot_times_s, knots_m, times_s, steps_m, initial_mps,
            merge_phase_s, leg_s, window_s, window_m,
        ):  # fmt: skip
            return merge_phase_s, leg_s
        if not is_final:
            break
    return merge_phase_s, 0.0


@kernel
def splice_reference(
    knot_times_s: FloatArray, knots_m: FloatArray, times_s: FloatArray, steps_m: FloatArray,
    step_phases_s: FloatArray, merge_phase_s: float, leg_s: float,
) -> tuple[FloatArray, FloatArray, FloatArray, int]:  # fmt: skip
    """Return knot times, positions by vehicle and knot, phases, and the count of new legs."""
    merge_knot, next_knot = len(times_s), find_next_knot(knot_times_s, merge_phase_s + 1e-9)
    shift = next_knot - merge_knot - 1  # from a spliced knot's index to the reference's
    size = len(knot_times_s) - shift
    spliced_s, phases_s, fleet_m = np.empty(size), np.empty(size), np.empty((len(knots_m), size, 3))
    for knot in range(size):
        if knot < merge_knot:
            spliced_s[knot], phases_s[knot] = times_s[knot], step_phases_s[knot]
        else:
            phases_s[knot] = knot_times_s[knot + shift] if knot > merge_knot else merge_phase_s
            spliced_s[knot] = times_s[-1] + leg_s + (phases_s[knot] - merge_phase_s)
    for vehicle in range(len(knots_m)):
        points_m, reference_m = fleet_m[vehicle], knots_m[vehicle]
        for knot in range(merge_knot):
            set_row(points_m, knot, get_row(steps_m[knot], vehicle))
        merge_m = interpolate_position(knot_times_s, reference_m, merge_phase_s)
        set_row(points_m, merge_knot, merge_m)
        for knot in range(merge_knot + 1, size):
            set_row(points_m, knot, get_row(reference_m, knot + shift))
    return spliced_s, fleet_m, phases_s, merge_knot
