"""Replace a command by the nearest one that leaves the vehicle a way to stop and to evade.

A command is safe if both of these hold:

- braking after it stays clear of every scan return, inside the altitude corridor, and clear of
  every peer that brakes at the same time;
- holding it for one of `_HOLD_STEP_COUNTS` stays clear of every track that keeps its velocity.

Where no candidate is safe, the filter chooses the one that intrudes least and latest.
"""

import math
from itertools import product

import numpy as np

from wingline.avoidance.perception import find_sector
from wingline.avoidance.rollout import (
    Command,
    compute_climb_rate_mps,
    compute_point_penetration,
    compute_rollout_step_s,
    find_closest_approach,
    find_reachable_tracks,
    get_track_offset,
    simulate_command,
)
from wingline.avoidance.state import ROLLOUT_STEP_COUNT, VehicleState
from wingline.planning.jit import leaf_kernel
from wingline.planning.vector3 import Vector, add, clamp, dot, get_row, norm, normalize, scale, sub

_HOLD_STEP_COUNTS = (1, ROLLOUT_STEP_COUNT, 7)
_CREEP_DISTANCE_M = 0.1
_SIDE_HORIZON_S, _SIDE_MARGIN_M, _SIDE_BIAS_M = 3.0, 2.0, 0.7
_CORRIDOR_MARGIN = 0.12
_ALTITUDE_RANGE = 0.75  # The fraction of corridor_m that commands may use.
_VIOLATION_COST, _PENETRATION_COST = 3.0, 30.0
_STATIC_WEIGHT, _SIDE_WEIGHT, _PEER_WEIGHT = 200.0, 5.0, 2.0
_ALTITUDE_CHANGE_COST = 0.15
_PEER_RADIUS_RATIO = 1.5

# Rows of turn in radians, fraction of full speed, and altitude change, nearest first.
_TURNS_DEG = (0, *(sign * turn for turn in (10, 22, 40, 65, 95, 135) for sign in (-1, 1)), 180)
_CANDIDATES = np.array(
    [
        (math.radians(turn_deg), speed, climb)
        for turn_deg, speed, climb in product(_TURNS_DEG, (1.0, 0.55, 0.2, 0.0), (0, 1, -1))
        if speed or not turn_deg
    ]
)


@leaf_kernel
def compute_altitude_m(state: VehicleState, fraction: float) -> float:
    """Return the altitude at `fraction`, from -1 to 1, of the usable corridor."""
    return state.goal_m[2] + fraction * _ALTITUDE_RANGE * state.corridor_m


@leaf_kernel
def _compute_static_penalty(state: VehicleState) -> float:
    """Return the time-weighted intrusion of `state.path_m` on points and on the corridor."""
    step_s, path_m = compute_rollout_step_s(state), state.path_m
    altitude_m = state.position_m[2] - state.goal_m[2]
    max_offset_m = max((1 - _CORRIDOR_MARGIN) * state.corridor_m, abs(altitude_m) + 0.05)
    penalty = 0.0
    for step in range(ROLLOUT_STEP_COUNT):
        excess_m = max(abs(altitude_m + path_m[step + 1, 2]) - max_offset_m, 0.0)
        penetration = compute_point_penetration(state, step, 0.0) + excess_m**2
        penalty += penetration / (1 + step * step_s)
    return penalty


@leaf_kernel
def _compute_blind_penalty(state: VehicleState) -> float:
    """Return the intrusion of the stopping point on unknown sectors and on the sensor's range."""
    x_m, y_m = state.path_m[ROLLOUT_STEP_COUNT, 0], state.path_m[ROLLOUT_STEP_COUNT, 1]
    if state.is_sector_unknown[find_sector(x_m, y_m)]:
        return max(math.hypot(x_m, y_m) - _CREEP_DISTANCE_M, 0.0) ** 2
    x_m += state.position_m[0] - state.scan_origin_m[0]
    y_m += state.position_m[1] - state.scan_origin_m[1]
    return max(math.hypot(x_m, y_m) + state.radius_m + 1 - state.sensor_range_m, 0.0) ** 2


@leaf_kernel
def _compute_track_penalty(state: VehicleState, track: int, braking_duration_s: float) -> float:
    gap_m, time_s, _ = find_closest_approach(state, track, braking_duration_s)
    return 4 * min(gap_m, 0.0) ** 2 / (1 + time_s)


@leaf_kernel
def _compute_side_penalty(state: VehicleState, track: int) -> float:
    """Return by how much the path's first step fails to open the predicted miss with a peer.

    Both peers compute the same miss vector, with opposite signs, and each supplies half of the
    acceleration that opens it. They therefore do not dodge to the same side. The vector uses
    the lagged velocity, since each would otherwise see itself as further into its turn.
    """
    tracks, step_s = state.tracks, compute_rollout_step_s(state)
    own_mps = state.velocity_mps[0], state.velocity_mps[1], state.velocity_mps[2]
    offset_m = get_track_offset(state, track, 0.0)
    lagged = state.lagged_velocity_mps
    peer_mps = tracks[track, 3], tracks[track, 4], tracks[track, 5]
    relative_mps = sub(peer_mps, (lagged[0], lagged[1], lagged[2]))
    time_s = -dot(offset_m, relative_mps) / (dot(relative_mps, relative_mps) + 1e-9)
    time_s = clamp(time_s, 0.0, _SIDE_HORIZON_S)
    miss_m = add(offset_m, scale(relative_mps, time_s))
    deficit_m = state.radius_m + tracks[track, 6] + _SIDE_MARGIN_M - norm(miss_m)
    # Head-on, the bias makes each pass the other on its left.
    bias_m = scale(normalize((-offset_m[1], offset_m[0], 0.0)), _SIDE_BIAS_M)
    away = scale(normalize(add(miss_m, bias_m)), -1.0)
    duration_s = max(time_s - 0.4, 0.7) if deficit_m > 0 else 1.0
    required_mps2 = min(deficit_m / duration_s**2, 0.7 * state.acceleration_mps2)
    deviation_m = sub(get_row(state.path_m, 1), scale(own_mps, step_s))
    return max(required_mps2 - 2 * dot(deviation_m, away) / step_s**2, 0.0) ** 2


@leaf_kernel
def _compute_braking_penalty(state: VehicleState, track_mask: int, max_penalty: float) -> float:
    """Return the penalty of the braking path in `state.path_m`, exact up to `max_penalty`."""
    penalty, peer_mask = 0.0, 0
    for track in range(state.track_count):
        if track_mask >> track & 1 and state.tracks[track, 6] < _PEER_RADIUS_RATIO * state.radius_m:
            peer_mask |= 1 << track
            penalty += _SIDE_WEIGHT * _compute_side_penalty(state, track)
    if penalty < max_penalty:
        # The root makes even a shallow intrusion outweigh all traffic.
        intrusion = _compute_static_penalty(state) + _compute_blind_penalty(state)
        penalty += _STATIC_WEIGHT * math.sqrt(intrusion)
    for track in range(state.track_count):
        if peer_mask >> track & 1 and penalty < max_penalty:
            speed_mps = math.hypot(state.tracks[track, 3], state.tracks[track, 4])
            duration_s = speed_mps / state.acceleration_mps2 + 0.1
            penalty += _PEER_WEIGHT * _compute_track_penalty(state, track, duration_s)
    return penalty


@leaf_kernel
def _compute_penalty(
    state: VehicleState, command: Command, track_mask: int, max_penalty: float
) -> float:
    """Return 0 if `command` is safe, and otherwise its intrusion, exact up to `max_penalty`."""
    braking_penalty, evasion_penalty = 0.0, np.inf
    for hold_step_count in _HOLD_STEP_COUNTS:
        simulate_command(state, command, hold_step_count)
        if hold_step_count == 1:
            braking_penalty = _compute_braking_penalty(state, track_mask, max_penalty)
            if braking_penalty >= max_penalty:
                return braking_penalty
        penalty, limit = 0.0, min(evasion_penalty, max_penalty - braking_penalty)
        for track in range(state.track_count):
            if track_mask >> track & 1 and penalty < limit:
                penalty += _compute_track_penalty(state, track, np.inf)
        if hold_step_count > 1 and penalty < limit:
            penalty += _compute_static_penalty(state)
        evasion_penalty = min(evasion_penalty, penalty)
        if evasion_penalty == 0:
            break
    return braking_penalty + evasion_penalty


@leaf_kernel
def filter_command(state: VehicleState, command: Command) -> Vector:
    """Return the velocity to fly, and record its distance from `command` in the state."""
    track_mask = find_reachable_tracks(state)
    best, min_cost, correction = command, np.inf, 0.0
    bearing_rad = math.atan2(command[1], command[0])
    level_m = clamp(
        state.position_m[2], compute_altitude_m(state, -1.0), compute_altitude_m(state, 1.0)
    )
    for index in range(-1, len(_CANDIDATES)):
        candidate, distance = command, 0.0
        if index >= 0:
            turn_rad, speed, climb = _CANDIDATES[index]
            if climb and not track_mask:
                continue
            candidate = (
                speed * state.speed_mps * math.cos(bearing_rad + turn_rad),
                speed * state.speed_mps * math.sin(bearing_rad + turn_rad),
                compute_altitude_m(state, climb) if climb else level_m,
            )
            change_mps = math.hypot(candidate[0] - command[0], candidate[1] - command[1])
            distance = change_mps / state.speed_mps
            distance += _ALTITUDE_CHANGE_COST * abs(candidate[2] - command[2]) / state.corridor_m
        if distance >= min_cost:
            continue
        max_penalty = max((min_cost - distance - _VIOLATION_COST) / _PENETRATION_COST, 1e-12)
        penalty = _compute_penalty(state, candidate, track_mask, max_penalty)
        cost = distance + (_VIOLATION_COST + _PENETRATION_COST * penalty if penalty > 0 else 0.0)
        if cost < min_cost:
            best, min_cost, correction = candidate, cost, distance
    state.filter_correction = correction
    velocity_mps = best[0], best[1], compute_climb_rate_mps(state, best[2] - state.position_m[2])
    return scale(velocity_mps, min(1.0, state.speed_mps / norm(velocity_mps)))
