"""Simulate a feedback controller from a measured state until it merges into a reference motion.

Each vehicle has a *phase*: the time on the reference's clock at which its own track passes it.
A vehicle that is late keeps its delay, because the reference already flies at the limits, and
the others slow down to match it. Errors across the track are steered out.
"""

import math
from typing import NamedTuple

import numpy as np

from wingline.planning.jit import ZERO, FloatArray, IntArray, kernel, leaf_kernel
from wingline.planning.replanning.constraints import ReplanConstraints
from wingline.planning.replanning.merging import find_merge_leg, splice_reference
from wingline.planning.replanning.safety_filter import (
    PREDICTION_POINT_COUNT,
    SafetyFilterWorkspace,
    allocate_workspace,
    clamp_norm,
    compute_braking_speed,
    compute_jerk_lag,
    filter_accelerations,
    limit_acceleration,
)
from wingline.planning.trajectory_metrics import MAX_HOVER_SPEED_MPS
from wingline.planning.vector3 import (
    Vector,
    add,
    clamp,
    dot,
    get_row,
    lerp,
    norm,
    normalize,
    scale,
    set_row,
    sub,
)

# Short first steps make the plan's velocity accurate at the next update, even at 10 Hz.
_FIRST_STEP_S = 0.1
_SHORT_STEP_COUNT = 3
_MIN_SPEED_MPS = 1.0  # below which a position hardly determines the phase
_MERGE_ERROR_M = 0.06
_FINAL_MERGE_ERROR_M = 0.25
_MIN_HORIZON_S = 1.5
_MAX_EXTRA_S = 120.0
# The reference brakes at the limit, so a disturbed vehicle flies that part slower by this fraction
# for each metre of its error. Otherwise it would overshoot.
_RESERVE_PER_M, _MAX_RESERVE = 0.06, 0.1


class TrackingGains(NamedTuple):
    """How the controller trades arrival time against error."""

    steering_fraction: float  # of the acceleration limit, for small errors across the track
    initial_sync_s: float  # the time constant of phase differences in the plan's first second
    initial_closing_s: float  # likewise, of errors across the track
    min_rate: float  # the reference's clock slows to this fraction while errors are large
    filter_leg_count: int  # how many legs of each prediction the safety filter considers


class ReferenceMotion(NamedTuple):
    """A reference motion, as the kernels take it."""

    tick_positions_m: FloatArray  # by vehicle and tick
    knot_times_s: FloatArray
    knots_m: FloatArray  # by vehicle and knot: the verified polyline
    lead_in_s: float  # how long the first leg's velocity extends backwards; 0 for a start at rest
    margins_m: FloatArray  # by rule: what the safety filter keeps beyond the limit
    is_near_limit_at_goal: bool  # whether the final braking is near a distance limit


@leaf_kernel
def _get_control_point(ticks_m: FloatArray, tick: int, is_moving: bool) -> Vector:
    if tick < 0 and is_moving:
        return lerp(get_row(ticks_m, ZERO), get_row(ticks_m, ZERO + 1), float(tick))
    return get_row(ticks_m, min(max(tick, 0), len(ticks_m) - 1))


@leaf_kernel
def sample_reference_motion(
    motion: ReferenceMotion, vehicle: int, phase_s: float, tick_s: float
) -> tuple[Vector, Vector]:
    """Return position and velocity on the ticks' quadratic B-spline, which keeps their limits."""
    ticks_m, is_moving = motion.tick_positions_m[vehicle], motion.lead_in_s > 0
    tick = math.floor(phase_s / tick_s + 0.5)
    fraction, middle_m = phase_s / tick_s + 0.5 - tick, _get_control_point(ticks_m, tick, is_moving)
    before_m = sub(middle_m, _get_control_point(ticks_m, tick - 1, is_moving))
    after_m = sub(_get_control_point(ticks_m, tick + 1, is_moving), middle_m)
    offset_m = sub(scale(after_m, fraction**2 / 2), scale(before_m, (1 - fraction) ** 2 / 2))
    return add(middle_m, offset_m), scale(lerp(before_m, after_m, fraction), 1 / tick_s)


@leaf_kernel
def _sample_speed(motion: ReferenceMotion, vehicle: int, phase_s: float, tick_s: float) -> float:
    return norm(sample_reference_motion(motion, vehicle, phase_s, tick_s)[1])


@leaf_kernel
def _project_phase(
    constraints: ReplanConstraints, motion: ReferenceMotion, vehicle: int, position_m: Vector,
    phase_s: float, tolerance_s: float,
) -> float:  # fmt: skip
    """Move `phase_s` towards the nearest point of the track.

    While the track speeds up, a lag that the spare speed makes up in `tolerance_s` is no delay.
    """
    tick_s = constraints.tick_s
    target_m, velocity_mps = sample_reference_motion(motion, vehicle, phase_s, tick_s)
    speed_mps, along_m = norm(velocity_mps), dot(sub(position_m, target_m), normalize(velocity_mps))
    next_mps = sample_reference_motion(motion, vehicle, phase_s + tick_s, tick_s)[1]
    if along_m < 0 and norm(next_mps) > speed_mps:
        along_m = min(along_m + (constraints.speed_mps - speed_mps) * tolerance_s, 0.0)
    shift_s = clamp(along_m * speed_mps / (speed_mps**2 + _MIN_SPEED_MPS**2), -tick_s, tick_s)
    return clamp(phase_s + shift_s, -motion.lead_in_s, motion.knot_times_s[-1] + tick_s / 2)


@kernel
def estimate_phases(
    constraints: ReplanConstraints,
    motion: ReferenceMotion,
    positions_m: FloatArray,
    expected_s: float,
) -> FloatArray:
    """Return each vehicle's phase, near `expected_s` unless the leader is far from there."""
    tick_s, leader_m = constraints.tick_s, get_row(positions_m, ZERO)
    phase_s = clamp(expected_s, -motion.lead_in_s, motion.knot_times_s[-1] + tick_s / 2)
    cost_m = norm(sub(leader_m, sample_reference_motion(motion, ZERO, phase_s, tick_s)[0]))
    is_far = cost_m > constraints.speed_mps * tick_s
    for tick in range(motion.tick_positions_m.shape[1] if is_far else 0):
        distance_m = norm(sub(leader_m, get_row(motion.tick_positions_m[0], tick)))
        distance_m += 0.1 * _MIN_SPEED_MPS * abs(tick * tick_s - expected_s)
        if distance_m < cost_m:
            cost_m, phase_s = distance_m, tick * tick_s
    phases_s = np.full(len(positions_m), phase_s)
    for vehicle in range(len(positions_m)):
        for _ in range(20):
            previous_s = phases_s[vehicle]
            phases_s[vehicle] = _project_phase(
                constraints, motion, vehicle, get_row(positions_m, vehicle), previous_s, 0.15
            )
            if abs(phases_s[vehicle] - previous_s) < 0.02:
                break
    return phases_s


@leaf_kernel
def _compute_acceleration(
    constraints: ReplanConstraints, gains: TrackingGains, error_m: Vector, error_mps: Vector,
    track_mps: Vector, following_mps2: Vector, response_s: float, closing_s: float,
) -> Vector:  # fmt: skip
    """Combine `following_mps2`, which follows the track, with a correction of the errors."""
    limit_mps2 = constraints.acceleration_mps2
    fraction = clamp(norm(error_mps) / limit_mps2 - 0.5, gains.steering_fraction, 1.0)
    if norm(track_mps) < 1e-9:
        fraction = 1.0
    if constraints.jerk_mps3 < np.inf:
        fraction = min(fraction, constraints.jerk_mps3 * compute_jerk_lag(constraints) / limit_mps2)
    max_closing_mps = 0.7 * constraints.speed_mps
    if constraints.turn_rate_dps < np.inf or constraints.climb_angle_deg < 90:
        max_closing_mps = max(0.1 * norm(track_mps), 0.5 * MAX_HOVER_SPEED_MPS)
    if norm(track_mps) > 1e-9:
        turn_rate_rad_s = math.radians(constraints.turn_rate_dps)
        turn_mps2 = turn_rate_rad_s * max(norm(track_mps), MAX_HOVER_SPEED_MPS)
        fraction = min(fraction, 0.7 * turn_mps2 / limit_mps2)
    expected_m = add(error_m, scale(error_mps, response_s / 2))
    closing_mps = compute_braking_speed(norm(expected_m), 0.8 * fraction * limit_mps2, response_s)
    closing_mps = min(closing_mps, norm(expected_m) / closing_s, max_closing_mps)
    change_mps = sub(scale(normalize(expected_m), -closing_mps), error_mps)
    correction_mps2 = clamp_norm(scale(change_mps, 1 / response_s), fraction * limit_mps2)
    tangent = normalize(track_mps)
    along_mps2 = dot(following_mps2, tangent)
    across_mps2 = sub(following_mps2, scale(tangent, along_mps2))
    if along_mps2 > 0:  # Speeding up has the lowest priority.
        across_mps2 = clamp_norm(add(across_mps2, correction_mps2), limit_mps2)
        forward_mps2 = dot(across_mps2, tangent)
        available_mps2 = math.sqrt(
            max(limit_mps2**2 - norm(across_mps2) ** 2 + forward_mps2**2, 0.0)
        )
        return add(across_mps2, scale(tangent, min(along_mps2, available_mps2 - forward_mps2)))
    # Braking has the highest, since a late stop cannot be made up.
    following_mps2 = clamp_norm(following_mps2, limit_mps2)
    if norm(add(following_mps2, correction_mps2)) > limit_mps2:
        available_mps2 = math.sqrt(max(limit_mps2**2 - norm(following_mps2) ** 2, 0.0))
        available_mps2 = max(available_mps2, (fraction - 0.2) * limit_mps2)
        correction_mps2 = clamp_norm(correction_mps2, available_mps2)
    return add(following_mps2, correction_mps2)


@leaf_kernel
def _measure_errors(
    motion: ReferenceMotion, vehicle: int, phase_s: float, tick_s: float,
    position_m: Vector, velocity_mps: Vector, default_rate: float,
) -> tuple[Vector, Vector, Vector, float]:  # fmt: skip
    """Return the position and velocity errors, the track's velocity, and the phase's rate."""
    target_m, track_mps = sample_reference_motion(motion, vehicle, phase_s, tick_s)
    weight = _MIN_SPEED_MPS**2
    projection = dot(velocity_mps, track_mps) + weight * default_rate
    rate = clamp(projection / (dot(track_mps, track_mps) + weight), 0.0, 3.0)
    return sub(position_m, target_m), sub(velocity_mps, scale(track_mps, rate)), track_mps, rate


@leaf_kernel
def _control_fleet(
    constraints: ReplanConstraints, motion: ReferenceMotion, gains: TrackingGains,
    workspace: SafetyFilterWorkspace, elapsed_s: float, max_rate: float, reserve: float,
    positions_m: FloatArray, velocities_mps: FloatArray, phases_s: FloatArray,
    accelerations_mps2: FloatArray,
) -> None:  # fmt: skip
    """Set one step's accelerations and predictions, and advance the phases."""
    tick_s, limit_mps2 = constraints.tick_s, constraints.acceleration_mps2
    offsets_s = workspace.offsets_s
    step_s, lag_s = offsets_s[1], compute_jerk_lag(constraints)
    last_phase_s = _find_minimum(phases_s)
    is_final = last_phase_s > motion.knot_times_s[-1] - tick_s
    response_s = max(tick_s / 3 if is_final else tick_s, step_s + lag_s)
    sync_s = max(gains.initial_sync_s if elapsed_s < 1 else 0.0, 2 * response_s)
    is_near_goal = motion.knot_times_s[-1] - last_phase_s < constraints.speed_mps / limit_mps2 + 3
    is_initial = elapsed_s < 1 and not is_near_goal
    closing_s = max(gains.initial_closing_s if is_initial else 0.0, response_s)
    for vehicle in range(len(phases_s)):
        phase_s, velocity_mps = phases_s[vehicle], get_row(velocities_mps, vehicle)
        lead_s = phase_s - last_phase_s
        position_m = get_row(positions_m, vehicle)
        speed_mps = max(_sample_speed(motion, vehicle, phase_s, tick_s), _MIN_SPEED_MPS)
        slowdown = min(lead_s / sync_s, math.sqrt(0.5 * limit_mps2 * lead_s / speed_mps), 0.5)
        ahead_s = phase_s + reserve * speed_mps / limit_mps2
        ahead_mps = max(_sample_speed(motion, vehicle, ahead_s, tick_s), _MIN_SPEED_MPS)
        target_rate = max_rate * min(1 - slowdown, ahead_mps / speed_mps)
        error_m, error_mps, track_mps, rate = _measure_errors(
            motion, vehicle, phase_s, tick_s, position_m, velocity_mps, target_rate
        )
        if rate > 1 and max_rate == 1 and ahead_mps >= speed_mps:
            # Do not brake for a speed that the track is about to reach.
            future_mps = _sample_speed(motion, vehicle, phase_s + 1, tick_s)
            target_rate *= clamp(future_mps / speed_mps, 1.0, rate)
        next_mps = sample_reference_motion(motion, vehicle, phase_s + rate * step_s, tick_s)[1]
        feedforward_mps2 = scale(sub(next_mps, track_mps), rate / step_s)
        # While the track brakes, regaining speed slowly keeps noise from causing an overshoot.
        is_braking = dot(feedforward_mps2, track_mps) < -0.5 * limit_mps2 * speed_mps
        rate_response_s = 3 * response_s if is_braking and rate < target_rate else step_s + lag_s
        rate_mps2 = scale(next_mps, (target_rate - rate) / rate_response_s)
        following_mps2 = add(feedforward_mps2, rate_mps2)
        acceleration_mps2 = _compute_acceleration(
            constraints, gains, error_m, error_mps, next_mps, following_mps2, response_s, closing_s
        )
        acceleration_mps2 = limit_acceleration(constraints, velocity_mps, acceleration_mps2, step_s)
        set_row(accelerations_mps2, vehicle, acceleration_mps2)
        set_row(workspace.feedforward_mps2, vehicle, feedforward_mps2)
        for point, offset_s in enumerate(offsets_s):
            track_m = sample_reference_motion(motion, vehicle, phase_s + rate * offset_s, tick_s)[0]
            drift_m = add(error_m, scale(error_mps, offset_s))
            set_row(workspace.predicted_m[vehicle], point, add(track_m, drift_m))
        mean_mps = add(velocity_mps, scale(feedforward_mps2, step_s / 2))
        next_m = add(position_m, scale(mean_mps, step_s))
        set_row(workspace.predicted_m[vehicle], ZERO + 1, next_m)  # exact, unlike the later points
        phases_s[vehicle] += rate * step_s


@leaf_kernel
def _find_minimum(values: FloatArray) -> float:
    minimum = np.inf
    for value in values:
        minimum = min(minimum, value)
    return minimum


@leaf_kernel
def _measure_fleet_errors(
    constraints: ReplanConstraints, motion: ReferenceMotion, positions_m: FloatArray,
    velocities_mps: FloatArray, phases_s: FloatArray,
) -> tuple[float, float, float]:  # fmt: skip
    """Return the largest errors in position and velocity, and in position at the last phase."""
    tick_s, last_phase_s = constraints.tick_s, _find_minimum(phases_s)
    max_m = max_mps = max_common_m = 0.0
    for vehicle in range(len(phases_s)):
        position_m, velocity_mps = get_row(positions_m, vehicle), get_row(velocities_mps, vehicle)
        error_m, error_mps, _, _ = _measure_errors(
            motion, vehicle, phases_s[vehicle], tick_s, position_m, velocity_mps, 1.0
        )
        common_m = sample_reference_motion(motion, vehicle, last_phase_s, tick_s)[0]
        max_m, max_mps = max(max_m, norm(error_m)), max(max_mps, norm(error_mps))
        max_common_m = max(max_common_m, norm(sub(position_m, common_m)))
    return max_m, max_mps, max_common_m


@leaf_kernel
def _advance_fleet(
    constraints: ReplanConstraints, step_s: float, jerk_step_s: float, positions_m: FloatArray,
    velocities_mps: FloatArray, accelerations_mps2: FloatArray, previous_mps2: FloatArray,
    next_m: FloatArray,
) -> None:  # fmt: skip
    """Integrate one step; the acceleration changes by at most the jerk over `jerk_step_s`."""
    for vehicle in range(len(positions_m)):
        velocity_mps = get_row(velocities_mps, vehicle)
        before_mps2 = get_row(previous_mps2, vehicle)
        change_mps2 = sub(get_row(accelerations_mps2, vehicle), before_mps2)
        change_mps2 = clamp_norm(change_mps2, 0.9 * constraints.jerk_mps3 * jerk_step_s)
        acceleration_mps2 = limit_acceleration(
            constraints, velocity_mps, add(before_mps2, change_mps2), step_s
        )
        mean_mps = add(velocity_mps, scale(acceleration_mps2, step_s / 2))
        set_row(next_m, vehicle, add(get_row(positions_m, vehicle), scale(mean_mps, step_s)))
        set_row(velocities_mps, vehicle, add(velocity_mps, scale(acceleration_mps2, step_s)))
        set_row(previous_mps2, vehicle, acceleration_mps2)


@kernel
def track_reference_motion(
    constraints: ReplanConstraints, motion: ReferenceMotion, gains: TrackingGains, start_s: float,
    positions_m: FloatArray, initial_mps: FloatArray, initial_phases_s: FloatArray,
    min_merge_s: float, cancel_flag: IntArray,
) -> tuple[FloatArray, FloatArray, FloatArray, int]:  # fmt: skip
    """Return knot times, positions by vehicle and knot, each knot's phase, and the new legs' count.

    The legs after those are the reference's own, from a phase of at least `min_merge_s`. The count
    is 0 if the controller does not converge. `start_s` is the time on the flight's clock.
    """
    tick_s, limit_mps2, count = constraints.tick_s, constraints.acceleration_mps2, len(positions_m)
    end_s, phases_s = motion.knot_times_s[-1], initial_phases_s.copy()
    stop_s = constraints.speed_mps / limit_mps2 + limit_mps2 / constraints.jerk_mps3
    max_steps = int((1.2 * (end_s - _find_minimum(phases_s)) + _MAX_EXTRA_S + 4 * stop_s) / tick_s)
    times_s, knot_phases_s = np.empty(max_steps + 1), np.empty(max_steps + 1)
    steps_m, velocities_mps = np.empty((max_steps + 1, count, 3)), initial_mps.copy()
    accelerations_mps2, previous_mps2 = np.empty((count, 3)), np.zeros((count, 3))
    workspace = allocate_workspace(constraints, count, motion.margins_m)
    window = np.empty(8), np.empty((8, 3))
    lag_s = compute_jerk_lag(constraints)
    times_s[0], step_s, reserve = 0.0, np.inf, 0.0
    for vehicle in range(count):
        set_row(steps_m[0], vehicle, get_row(positions_m, vehicle))

    for step in range(max_steps):
        elapsed_s, current_m = times_s[step], steps_m[step]
        for vehicle in range(count if step else 0):
            phases_s[vehicle] = _project_phase(
                constraints, motion, vehicle, get_row(current_m, vehicle), phases_s[vehicle],
                0.15 * max(1 - elapsed_s / 3, 0.0),
            )  # fmt: skip
        knot_phases_s[step] = phase_s = _find_minimum(phases_s)
        error_m, error_mps, common_m = _measure_fleet_errors(
            constraints, motion, current_m, velocities_mps, phases_s
        )
        if step == 0:
            reserve = clamp(_RESERVE_PER_M * (error_m - _MERGE_ERROR_M), 0.0, _MAX_RESERVE)
            reserve *= 1 + motion.is_near_limit_at_goal  # The safety filter needs acceleration too.
        is_final = phase_s > end_s - tick_s
        if (is_final and common_m < _FINAL_MERGE_ERROR_M) or (
            step >= _SHORT_STEP_COUNT and phase_s >= min_merge_s and common_m < _MERGE_ERROR_M
        ):
            max_leg_s = 2 * (_FIRST_STEP_S + lag_s) if step < _SHORT_STEP_COUNT else np.inf
            merge_phase_s, merge_step_s = find_merge_leg(
                constraints, motion.knot_times_s, motion.knots_m, times_s[: step + 1], steps_m,
                initial_mps, phase_s, max_leg_s, *window,
            )  # fmt: skip
            if merge_step_s > 0:
                return splice_reference(
                    motion.knot_times_s, motion.knots_m, times_s[: step + 1], steps_m,
                    knot_phases_s, merge_phase_s, merge_step_s,
                )  # fmt: skip
        if cancel_flag[0]:
            break

        previous_s = step_s
        step_s = min(_FIRST_STEP_S if step < _SHORT_STEP_COUNT else 1.5 * step_s, tick_s)
        step_s = min(step_s, tick_s / 2) if is_final else step_s
        horizon_s = _MIN_HORIZON_S + 2 * error_mps / limit_mps2 + limit_mps2 / constraints.jerk_mps3
        spacing_s = max(tick_s, (horizon_s - step_s) / (PREDICTION_POINT_COUNT - 2))
        for point in range(1, PREDICTION_POINT_COUNT):
            workspace.offsets_s[point] = step_s + (point - 1) * spacing_s
        # The slowdown expires, so that it cannot deadlock with the safety filter.
        min_rate = max(gains.min_rate, min(elapsed_s / (2 * stop_s + 5) - 1, 1.0))
        max_rate = clamp(1.1 - (error_m + error_mps), min_rate, 1.0)
        _control_fleet(
            constraints, motion, gains, workspace, elapsed_s, max_rate, reserve,
            current_m, velocities_mps, phases_s, accelerations_mps2,
        )  # fmt: skip
        time_s, leg_count = start_s + elapsed_s, gains.filter_leg_count
        filter_accelerations(
            constraints, workspace, time_s, leg_count, velocities_mps, accelerations_mps2
        )
        _advance_fleet(
            constraints, step_s, (previous_s + step_s) / 2, current_m,
            velocities_mps, accelerations_mps2, previous_mps2, steps_m[step + 1],
        )  # fmt: skip
        times_s[step + 1] = elapsed_s + step_s
    return times_s[:0], steps_m[:0], knot_phases_s[:0], ZERO
