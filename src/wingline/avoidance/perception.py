"""Convert delayed, noisy scans and traffic lists into obstacle points and tracks at the present."""

import math

import numpy as np

from wingline.avoidance.state import (
    CONTROL_PERIOD_S,
    MAX_TRACK_COUNT,
    POINT_LIFETIME_SCANS,
    SECTOR_COSINES,
    SECTOR_COUNT,
    SECTOR_SINES,
    SECTOR_WIDTH_RAD,
    VehicleState,
)
from wingline.planning.jit import ZERO, FloatArray, kernel, leaf_kernel
from wingline.planning.vector3 import Vector, clamp

# The margin beyond radius_m covers range noise, and the bearing error within a sector.
_MIN_MARGIN_M, MARGIN_M, _MARGIN_PER_RANGE = 0.4, 0.5, 0.02
_MAX_RANGE_M = 1000.0
_SAME_SURFACE_M = 1.0
_ASSOCIATION_GATE_M = 2.0
_POSITION_GAIN, _VELOCITY_GAIN = 0.5, 0.45
_THREAT_HORIZON_S = 3.0
_MIN_PROGRESS_M = 1.0


@leaf_kernel
def find_sector(x_m: float, y_m: float) -> int:
    return round(math.atan2(y_m, x_m) / SECTOR_WIDTH_RAD) % SECTOR_COUNT


@leaf_kernel
def _append_point(
    state: VehicleState, x_m: float, y_m: float, range_m: float, age_scans: int
) -> None:
    index = state.point_count
    state.point_x_m[index], state.point_y_m[index] = x_m, y_m
    state.point_range_m[index], state.point_age_scans[index] = range_m, age_scans
    # A vehicle that is already inside the margin may move, provided that it gets no closer.
    state.point_clearance_m[index] = clamp(
        math.hypot(x_m, y_m) - 1e-3,
        state.radius_m + _MIN_MARGIN_M,
        state.radius_m + MARGIN_M + _MARGIN_PER_RANGE * range_m,
    )
    state.point_count += 1


@leaf_kernel
def _update_points(
    state: VehicleState, ranges_m: FloatArray, displacement_m: tuple[float, float]
) -> None:
    """Add the scan's returns, and retain the recent points that it does not return again."""
    origin_x_m = state.scan_origin_m[0] - state.position_m[0]
    origin_y_m = state.scan_origin_m[1] - state.position_m[1]
    previous_count, state.point_count = state.point_count, 0
    for index in range(previous_count):
        age_scans = state.point_age_scans[index] + 1
        if age_scans < POINT_LIFETIME_SCANS:
            x_m = state.point_x_m[index] - displacement_m[0]
            y_m = state.point_y_m[index] - displacement_m[1]
            range_m = math.hypot(x_m - origin_x_m, y_m - origin_y_m)
            sector = find_sector(x_m - origin_x_m, y_m - origin_y_m)
            if not ranges_m[sector] < range_m + _SAME_SURFACE_M:
                _append_point(state, x_m, y_m, state.point_range_m[index], age_scans)
    for sector in range(SECTOR_COUNT):
        range_m = ranges_m[sector]
        state.is_sector_unknown[sector] = math.isnan(range_m)
        if range_m < _MAX_RANGE_M:
            x_m = origin_x_m + range_m * SECTOR_COSINES[sector]
            y_m = origin_y_m + range_m * SECTOR_SINES[sector]
            _append_point(state, x_m, y_m, range_m, ZERO)


@kernel
def _select_threats(state: VehicleState, traffic: FloatArray) -> FloatArray:
    """Return the `MAX_TRACK_COUNT` rows of `traffic` that pass nearest to the vehicle."""
    gaps_m = np.empty(len(traffic))
    for index, row in enumerate(traffic):
        closing = squared_speed = squared_distance = 0.0
        for axis in range(3):
            offset_m = row[axis] - state.position_m[axis]
            velocity_mps = row[3 + axis] - state.velocity_mps[axis]
            closing -= offset_m * velocity_mps
            squared_speed += velocity_mps**2
            squared_distance += offset_m**2
        time_s = clamp(closing / (squared_speed + 1e-9), 0.0, _THREAT_HORIZON_S)
        squared_miss = squared_distance - 2 * closing * time_s + squared_speed * time_s**2
        gaps_m[index] = math.sqrt(max(squared_miss, 0.0)) - row[6] + time_s * state.speed_mps / 2
    threats = np.empty((MAX_TRACK_COUNT, 7))
    for index in range(MAX_TRACK_COUNT):
        nearest = gaps_m.argmin()
        gaps_m[nearest] = np.inf
        for column in range(7):
            threats[index, column] = traffic[nearest, column]
    return threats


@leaf_kernel
def _update_tracks(
    state: VehicleState, traffic: FloatArray, age_s: float, elapsed_s: float
) -> None:
    """Extrapolate each row by `age_s`, and blend it with the nearest previous track."""
    tracks, previous = state.tracks, state.previous_tracks
    for index in range(state.track_count):
        for axis in range(3):
            previous[index, axis] = tracks[index, axis] + tracks[index, 3 + axis] * elapsed_s
            previous[index, 3 + axis] = tracks[index, 3 + axis]
    for index in range(len(traffic)):
        for column in range(7):
            tracks[index, column] = traffic[index, column]
        for axis in range(3):
            tracks[index, axis] += traffic[index, 3 + axis] * age_s
        match, min_residual = -1, _ASSOCIATION_GATE_M**2
        for candidate in range(state.track_count):
            residual = 0.0
            for column in range(6):
                weight = 1.0 if column < 3 else 0.25
                residual += weight * (tracks[index, column] - previous[candidate, column]) ** 2
            if residual < min_residual:
                match, min_residual = candidate, residual
        if match >= 0:
            for column in range(6):
                gain = _POSITION_GAIN if column < 3 else _VELOCITY_GAIN
                tracks[index, column] += (1 - gain) * (
                    previous[match, column] - tracks[index, column]
                )
    state.track_count = len(traffic)


@leaf_kernel
def set_target(state: VehicleState, bearing_rad: float, distance_m: float) -> None:
    """Set the direction to steer for and the distance that remains, and record any progress."""
    state.target_bearing_rad, state.target_distance_m = bearing_rad, distance_m
    if distance_m < max(state.min_target_distance_m - _MIN_PROGRESS_M, 2 * state.radius_m):
        state.min_target_distance_m, state.last_progress_s = distance_m, state.time_s


@kernel
def update_perception(
    state: VehicleState,
    time_s: float,
    position_m: Vector,
    velocity_mps: Vector,
    goal_m: Vector,
    ranges_m: FloatArray,
    traffic: FloatArray,
    sensor_age_s: float,
) -> None:
    """Update `state` from one set of measurements, and aim it straight at `goal_m`."""
    elapsed_s = time_s - state.time_s
    if not 0 < elapsed_s < 1:
        elapsed_s = np.inf
        state.point_count = state.track_count = 0
    displacement_m = position_m[0] - state.position_m[0], position_m[1] - state.position_m[1]
    for axis in range(2):
        acceleration_mps2 = clamp(
            (velocity_mps[axis] - state.velocity_mps[axis]) / elapsed_s,
            -state.acceleration_mps2,
            state.acceleration_mps2,
        )
        mean_velocity_mps = velocity_mps[axis] - acceleration_mps2 * sensor_age_s / 2
        state.scan_origin_m[axis] = position_m[axis] - mean_velocity_mps * sensor_age_s
    state.time_s = time_s
    lag_s = sensor_age_s + CONTROL_PERIOD_S * (1 / _VELOCITY_GAIN - 1)
    for axis in range(3):
        error_mps = velocity_mps[axis] - state.lagged_velocity_mps[axis]
        state.lagged_velocity_mps[axis] += error_mps / (1 + lag_s / elapsed_s)
        if goal_m[axis] != state.goal_m[axis]:
            state.min_target_distance_m = np.inf
        state.position_m[axis], state.velocity_mps[axis] = position_m[axis], velocity_mps[axis]
        state.goal_m[axis] = goal_m[axis]
    _update_points(state, ranges_m, displacement_m)
    if len(traffic) > MAX_TRACK_COUNT:
        traffic = _select_threats(state, traffic)
    _update_tracks(state, traffic, sensor_age_s, elapsed_s)
    state.corner_speed_mps = np.inf
    east_m, north_m = goal_m[0] - position_m[0], goal_m[1] - position_m[1]
    set_target(state, math.atan2(north_m, east_m), math.hypot(east_m, north_m))
