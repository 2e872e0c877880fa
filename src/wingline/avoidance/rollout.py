"""Predict the path that a command produces, and measure it against the points and tracks."""

import math

import numpy as np

from wingline.avoidance.state import ROLLOUT_STEP_COUNT, VehicleState
from wingline.planning.jit import leaf_kernel, simd_kernel
from wingline.planning.vector3 import Vector, clamp, compute_nearest_fraction, lerp, norm

Command = tuple[float, float, float]
"""East and north velocity in m/s, and the altitude to hold in m."""

_VELOCITY_TIME_CONSTANT_S = 0.35
_ALTITUDE_GAIN_PER_S = 0.9
_MIN_HORIZON_S, _SETTLING_S = 4.0, 1.3
# The margin from a track covers position noise, and grows for velocity noise and manoeuvres.
_TRAFFIC_MARGIN_M, _TRAFFIC_MARGIN_GROWTH_MPS = 0.9, 0.5
_PEER_REACTION_S = 0.5
_REACHABLE_GAP_M = 5.0


@leaf_kernel
def compute_rollout_step_s(state: VehicleState) -> float:
    """Return the step length at which a rollout is long enough to stop from full speed."""
    braking_s = state.speed_mps / state.acceleration_mps2 + _SETTLING_S
    return max(braking_s, _MIN_HORIZON_S) / ROLLOUT_STEP_COUNT


@leaf_kernel
def compute_climb_rate_mps(state: VehicleState, altitude_error_m: float) -> float:
    limit_mps = state.climb_rate_mps
    return clamp(_ALTITUDE_GAIN_PER_S * altitude_error_m, -limit_mps, limit_mps)


@simd_kernel
def simulate_command(state: VehicleState, command: Command, hold_step_count: int) -> None:
    """Write to `state.path_m` the path of holding `command`, and then braking to a hover."""
    step_s, path_m = compute_rollout_step_s(state), state.path_m
    response = 1 - math.exp(-step_s / _VELOCITY_TIME_CONSTANT_S)
    max_change_mps = state.acceleration_mps2 * step_s
    east_mps, north_mps, climb_m = command[0], command[1], command[2] - state.position_m[2]
    vx, vy, vz = state.velocity_mps[0], state.velocity_mps[1], state.velocity_mps[2]
    x = y = z = 0.0
    for step in range(ROLLOUT_STEP_COUNT):
        ex, ey, ez = -vx, -vy, -vz
        if step < hold_step_count:
            ex, ey = east_mps - vx, north_mps - vy
            ez = compute_climb_rate_mps(state, climb_m - z) - vz
        gain = min(response, max_change_mps / (math.sqrt(ex * ex + ey * ey + ez * ez) + 1e-9))
        x += (vx + gain * ex / 2) * step_s
        y += (vy + gain * ey / 2) * step_s
        z += (vz + gain * ez / 2) * step_s
        vx, vy, vz = vx + gain * ex, vy + gain * ey, vz + gain * ez
        path_m[step + 1, 0], path_m[step + 1, 1], path_m[step + 1, 2] = x, y, z


@simd_kernel
def compute_point_penetration(state: VehicleState, step: int, extra_margin_m: float) -> float:
    """Return how deeply one step of the path enters the points' clearances: 0 if it is clear."""
    path_m, zero, one = state.path_m, np.float32(0), np.float32(1)
    x, y = np.float32(path_m[step, 0]), np.float32(path_m[step, 1])
    dx, dy = np.float32(path_m[step + 1, 0]) - x, np.float32(path_m[step + 1, 1]) - y
    inverse, margin = one / (dx * dx + dy * dy + np.float32(1e-9)), np.float32(extra_margin_m)
    xs, ys, clearances = state.point_x_m, state.point_y_m, state.point_clearance_m
    total = zero
    for index in range(state.point_count):
        px, py = xs[index] - x, ys[index] - y
        fraction = (px * dx + py * dy) * inverse
        fraction = fraction if fraction > zero else zero
        fraction = fraction if fraction < one else one
        px, py = px - fraction * dx, py - fraction * dy
        depth = (clearances[index] + margin) * (clearances[index] + margin) - px * px - py * py
        total += depth * depth if depth > zero else zero
    return float(total) / (2 * (state.radius_m + 0.5)) ** 2


@leaf_kernel
def get_track_offset(state: VehicleState, track: int, time_s: float) -> Vector:
    """Return a track's predicted position after `time_s`, relative to `state.position_m`."""
    tracks, position_m = state.tracks, state.position_m
    return (
        tracks[track, 0] + tracks[track, 3] * time_s - position_m[0],
        tracks[track, 1] + tracks[track, 4] * time_s - position_m[1],
        tracks[track, 2] + tracks[track, 5] * time_s - position_m[2],
    )


@leaf_kernel
def find_reachable_tracks(state: VehicleState) -> int:
    """Return a bit mask of the tracks that some rollout could pass within a few meters of."""
    interval_s, track_mask = ROLLOUT_STEP_COUNT * compute_rollout_step_s(state) / 4, 0
    for track in range(state.track_count):
        speed_mps = math.hypot(state.tracks[track, 3], state.tracks[track, 4])
        slack_m = (speed_mps + state.speed_mps) * interval_s / 2 + _REACHABLE_GAP_M
        for index in range(4):
            time_s = (index + 0.5) * interval_s
            x, y, _ = get_track_offset(state, track, time_s)
            gap_m = math.hypot(x, y) - state.radius_m - state.tracks[track, 6]
            if gap_m < state.speed_mps * time_s + slack_m:
                track_mask |= 1 << track
    return track_mask


@simd_kernel
def find_closest_approach(
    state: VehicleState, track: int, braking_duration_s: float
) -> tuple[float, float, Vector]:
    """Return the path's least gap beyond a track's margin, its time, and the track's offset then.

    The track brakes to a stop in `braking_duration_s`, or keeps its velocity if that is infinite.
    """
    step_s, path_m = compute_rollout_step_s(state), state.path_m
    start = get_track_offset(state, track, 0.0)
    min_distance_m = state.radius_m + state.tracks[track, 6] + _TRAFFIC_MARGIN_M
    # The margin stops growing at the present distance, so that close neighbors can fly in parallel.
    max_growth_m = max(norm(start) - min_distance_m - 0.5, 0.0)
    min_z_m, max_z_m = -np.inf, np.inf
    if braking_duration_s < np.inf:
        # Both may climb at once, so only the vertical separation that exists already counts.
        min_z_m, max_z_m = min(start[2], 0.0), max(start[2], 0.0)
    best = np.inf, 0.0, start
    for step in range(1, ROLLOUT_STEP_COUNT + 1):
        reaction_s = min(step * step_s, _PEER_REACTION_S)
        braking_s = min(step * step_s - reaction_s, braking_duration_s)
        travel_s = reaction_s + braking_s - braking_s**2 / (2 * braking_duration_s)
        x, y, z = get_track_offset(state, track, travel_s)
        end = x - path_m[step, 0], y - path_m[step, 1], clamp(z - path_m[step, 2], min_z_m, max_z_m)
        # Skipping the start makes a path that opens an existing intrusion score better.
        fraction = compute_nearest_fraction(start, end) if step > 1 else 1.0
        offset, time_s = lerp(start, end, fraction), (step - 1 + fraction) * step_s
        growth_m = min(_TRAFFIC_MARGIN_GROWTH_MPS * time_s, max_growth_m)
        gap_m = norm(offset) - min_distance_m - growth_m
        if gap_m < best[0]:
            best = gap_m, time_s, offset
        start = end
    return best
