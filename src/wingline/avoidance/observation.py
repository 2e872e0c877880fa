"""The policy's observation and action, in a frame whose x axis points at the target.

An observation is one flat array, with every value from -1 to 1:

- `HISTORY_LENGTH` frames of the vehicle's own state, oldest first;
- a row for each of `HEADING_COUNT` headings, on what full speed in that heading would meet;
- a row for each of the `NEIGHBOR_COUNT` most threatening tracks, or zeros.

An action is the heading, the speed relative to the nominal one, and the altitude in the corridor.
The zero action flies straight to the target. A change here needs a new policy format version.
"""

import math

import numpy as np

from wingline.avoidance.rollout import (
    Command,
    compute_point_penetration,
    compute_rollout_step_s,
    find_closest_approach,
    find_reachable_tracks,
    get_track_offset,
    simulate_command,
)
from wingline.avoidance.safety_filter import compute_altitude_m, filter_command
from wingline.avoidance.state import (
    ACTION_DIM,
    EGO_FEATURE_COUNT,
    HISTORY_LENGTH,
    ROLLOUT_STEP_COUNT,
    Float32Array,
    VehicleState,
)
from wingline.planning.jit import ZERO, kernel, leaf_kernel, simd_kernel
from wingline.planning.vector3 import Vector, clamp

HISTORY_PERIOD_S = 0.3
HEADING_COUNT, HEADING_FEATURE_COUNT = 21, 14
NEIGHBOR_COUNT, NEIGHBOR_FEATURE_COUNT = 4, 13
HEADING_OFFSET = HISTORY_LENGTH * EGO_FEATURE_COUNT
NEIGHBOR_OFFSET = HEADING_OFFSET + HEADING_COUNT * HEADING_FEATURE_COUNT
OBSERVATION_SIZE = NEIGHBOR_OFFSET + NEIGHBOR_COUNT * NEIGHBOR_FEATURE_COUNT
HEADING_ACTIONS = np.linspace(-1, 1, HEADING_COUNT)
"""The heading action that each heading row describes."""

_DISTANCE_SCALE_M, _GAP_SCALE_M, _STALL_SCALE_S = 30.0, 6.0, 8.0
_WIDE_MARGIN_M = 1.0
_MAX_SLOWDOWN = 0.6  # A policy that can stop learns to wait in dead ends. The filter can stop.
_FULL_HOLD_STEP_COUNT = ZERO + ROLLOUT_STEP_COUNT
_APPROACH_DECELERATION = 0.6  # As a fraction of acceleration_mps2.


@leaf_kernel
def compute_turn_rad(heading_action: float) -> float:
    """Map a heading action to an angle from the target, with finer steps near the target."""
    return math.pi * heading_action * (0.25 + 0.75 * heading_action**2)


@leaf_kernel
def apply_action(state: VehicleState, action: Float32Array) -> Vector:
    """Return the velocity for `action`, after the safety filter."""
    for axis in range(ACTION_DIM):
        state.action[axis] = clamp(float(action[axis]), -1.0, 1.0)
    distance_m = state.target_distance_m
    approach_mps = math.sqrt(2 * _APPROACH_DECELERATION * state.acceleration_mps2 * distance_m)
    nominal_mps = min(state.speed_mps, approach_mps, distance_m)
    # Near the goal, only a turn adds speed, so that the vehicle settles there but can evade.
    turn_mps = min(2 * abs(state.action[0]), 1.0) * max(state.action[1], 0.0) * state.speed_mps
    speed_mps = nominal_mps * (1 + _MAX_SLOWDOWN * min(state.action[1], 0.0)) + turn_mps
    speed_mps = clamp(speed_mps, 1e-9, state.speed_mps)
    bearing_rad = state.target_bearing_rad + compute_turn_rad(state.action[0])
    if state.corner_speed_mps < np.inf:
        speed_mps, bearing_rad = min(nominal_mps, state.corner_speed_mps), state.target_bearing_rad
    command: Command = (
        speed_mps * math.cos(bearing_rad),
        speed_mps * math.sin(bearing_rad),
        compute_altitude_m(state, state.action[2]),
    )
    return filter_command(state, command)


@leaf_kernel
def _rotate_to_target(state: VehicleState, vector: Vector, scale: float) -> Vector:
    cos, sin = math.cos(state.target_bearing_rad), math.sin(state.target_bearing_rad)
    x, y, z = vector
    return (cos * x + sin * y) / scale, (cos * y - sin * x) / scale, z / scale


@simd_kernel
def _compute_free_distance_m(state: VehicleState, bearing_rad: float) -> float:
    """Return how far a straight line on `bearing_rad` stays clear of the points."""
    cos, sin, free_m = math.cos(bearing_rad), math.sin(bearing_rad), _DISTANCE_SCALE_M
    for index in range(state.point_count):
        x_m, y_m = state.point_x_m[index], state.point_y_m[index]
        if abs(cos * y_m - sin * x_m) < state.point_clearance_m[index]:
            along_m = cos * x_m + sin * y_m
            if 0 < along_m < free_m:
                free_m = along_m
    return free_m


@leaf_kernel
def _find_first_contact(state: VehicleState, first_step: int, extra_margin_m: float) -> int:
    for step in range(first_step, ROLLOUT_STEP_COUNT):
        if compute_point_penetration(state, step, extra_margin_m) > 0:
            return step
    return ROLLOUT_STEP_COUNT


@leaf_kernel
def _write_heading_row(
    state: VehicleState, heading_action: float, track_mask: int, row: Float32Array
) -> None:
    turn_rad = compute_turn_rad(heading_action)
    bearing_rad = state.target_bearing_rad + turn_rad
    cos, sin, speed_mps = math.cos(bearing_rad), math.sin(bearing_rad), state.speed_mps
    simulate_command(
        state, (speed_mps * cos, speed_mps * sin, state.position_m[2]), _FULL_HOLD_STEP_COUNT
    )
    near_step = _find_first_contact(state, ZERO, _WIDE_MARGIN_M)
    contact_step = _find_first_contact(state, near_step, 0.0)
    horizon_s = ROLLOUT_STEP_COUNT * compute_rollout_step_s(state)
    end_m = state.path_m[contact_step, 0], state.path_m[contact_step, 1], 0.0
    row[0], row[1], row[2] = math.cos(turn_rad), math.sin(turn_rad), 2 * abs(heading_action) - 1
    row[3] = (cos * state.velocity_mps[0] + sin * state.velocity_mps[1]) / speed_mps
    row[4] = abs(cos * state.velocity_mps[1] - sin * state.velocity_mps[0]) / speed_mps
    row[5] = 2 * abs(heading_action - state.action[0])
    row[6], row[7] = 1 - near_step / ROLLOUT_STEP_COUNT, 1 - contact_step / ROLLOUT_STEP_COUNT
    row[8] = 1 - _compute_free_distance_m(state, bearing_rad) / _DISTANCE_SCALE_M
    row[9] = _rotate_to_target(state, end_m, speed_mps * horizon_s)[0]

    # The threat from traffic at the present altitude, and at the corridor's top and bottom.
    row[10] = row[11] = row[12] = row[13] = 0.0
    for track in range(state.track_count):
        if track_mask >> track & 1:
            gap_m, time_s, (x, y, z) = find_closest_approach(state, track, np.inf)
            if 0.5 - gap_m / (2 * _GAP_SCALE_M) > row[10]:
                row[10], row[11] = 0.5 - gap_m / (2 * _GAP_SCALE_M), 1 - time_s / horizon_s
            margin_m = math.sqrt(x * x + y * y + z * z) - gap_m
            max_climb_m = state.climb_rate_mps * max(time_s - 0.7, 0.0)
            for column, fraction in ((12, 1.0), (13, -1.0)):
                climb_m = compute_altitude_m(state, fraction) - state.position_m[2]
                rise_m = z - clamp(climb_m, -max_climb_m, max_climb_m)
                gap_m = math.sqrt(x * x + y * y + rise_m * rise_m) - margin_m
                row[column] = max(row[column], 0.5 - gap_m / (2 * _GAP_SCALE_M))


@kernel
def _write_neighbor_rows(state: VehicleState, rows: Float32Array) -> None:
    """Describe the tracks that pass nearest if the vehicle keeps its velocity."""
    velocity_mps, speed_mps = state.velocity_mps, state.speed_mps
    command = velocity_mps[0], velocity_mps[1], state.position_m[2]
    simulate_command(state, command, _FULL_HOLD_STEP_COUNT)
    horizon_s = ROLLOUT_STEP_COUNT * compute_rollout_step_s(state)
    gaps_m = np.empty(state.track_count)
    for track in range(state.track_count):
        gaps_m[track] = find_closest_approach(state, track, np.inf)[0]
    for index in range(min(NEIGHBOR_COUNT, state.track_count)):
        track = int(gaps_m.argmin())
        gaps_m[track] = np.inf
        gap_m, time_s, miss_m = find_closest_approach(state, track, np.inf)
        row, measured = rows[index * NEIGHBOR_FEATURE_COUNT :], state.tracks[track]
        offset_m = get_track_offset(state, track, 0.0)
        track_mps = measured[3], measured[4], measured[5]
        row[0], row[1], row[2] = _rotate_to_target(state, offset_m, 2 * _DISTANCE_SCALE_M)
        row[3], row[4], row[5] = _rotate_to_target(state, track_mps, 2 * speed_mps)
        row[6], row[7], row[8] = _rotate_to_target(state, miss_m, 2 * _GAP_SCALE_M)
        row[9], row[10] = measured[6] / _GAP_SCALE_M, 1 - time_s / horizon_s
        row[11], row[12] = max(0.5 - gap_m / (4 * _GAP_SCALE_M), 0.0), 1.0


@leaf_kernel
def _update_history(state: VehicleState) -> None:
    """Write the present as the last frame, after shifting the frames each `HISTORY_PERIOD_S`."""
    history, velocity_mps = state.history, state.velocity_mps
    if abs(state.time_s - state.history_shift_s) > 0.9 * HISTORY_PERIOD_S:
        state.history_shift_s = state.time_s
        for index in range(HISTORY_LENGTH - 1):
            for column in range(EGO_FEATURE_COUNT):
                history[index, column] = history[index + 1, column]
    min_range_m = _DISTANCE_SCALE_M
    for index in range(state.point_count):
        min_range_m = min(min_range_m, state.point_range_m[index])
    frame = history[HISTORY_LENGTH - 1]
    frame[0], frame[1], _ = _rotate_to_target(
        state, (velocity_mps[0], velocity_mps[1], 0.0), state.speed_mps
    )
    frame[2] = velocity_mps[2] / state.climb_rate_mps
    frame[3] = (state.position_m[2] - state.goal_m[2]) / state.corridor_m
    frame[4] = max(1 - state.target_distance_m / (2 * _DISTANCE_SCALE_M), 0.0)
    frame[5] = max(1 - state.target_distance_m / (2 * _GAP_SCALE_M), 0.0)
    frame[6], frame[7], frame[8] = state.action[0], state.action[1], state.action[2]
    frame[9] = state.filter_correction
    frame[10] = (state.time_s - state.last_progress_s) / _STALL_SCALE_S
    frame[11] = 2 * state.acceleration_mps2 / state.speed_mps - 1
    frame[12] = 1 - min_range_m / _DISTANCE_SCALE_M
    frame[13] = 1 - _compute_free_distance_m(state, state.target_bearing_rad) / _DISTANCE_SCALE_M


@kernel
def write_observation(state: VehicleState, observation: Float32Array) -> None:
    """Fill `observation`, which has `OBSERVATION_SIZE` values."""
    observation[:] = 0
    _update_history(state)
    for index in range(HEADING_OFFSET):
        observation[index] = state.history[index // EGO_FEATURE_COUNT, index % EGO_FEATURE_COUNT]
    track_mask = find_reachable_tracks(state)
    for index in range(HEADING_COUNT):
        row = observation[HEADING_OFFSET + index * HEADING_FEATURE_COUNT :]
        _write_heading_row(state, HEADING_ACTIONS[index], track_mask, row)
    _write_neighbor_rows(state, observation[NEIGHBOR_OFFSET:])
    for index in range(OBSERVATION_SIZE):
        observation[index] = clamp(float(observation[index]), -1.0, 1.0)
