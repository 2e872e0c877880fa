"""One vehicle's avoidance state, as a numpy record that the kernels update in place."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wingline.geo.arrays import Float32Array as Float32Array

CONTROL_PERIOD_S = 0.1
SECTOR_COUNT = 72
SECTOR_WIDTH_RAD = 2 * np.pi / SECTOR_COUNT
SECTOR_COSINES = np.cos(np.arange(SECTOR_COUNT) * SECTOR_WIDTH_RAD)
SECTOR_SINES = np.sin(np.arange(SECTOR_COUNT) * SECTOR_WIDTH_RAD)

POINT_LIFETIME_SCANS = 3
MAX_POINT_COUNT = POINT_LIFETIME_SCANS * SECTOR_COUNT
MAX_TRACK_COUNT = 32
ROLLOUT_STEP_COUNT = 20
ACTION_DIM = 3
HISTORY_LENGTH, EGO_FEATURE_COUNT = 4, 14

VehicleState = Any
"""A record of `STATE_DTYPE`."""

STATE_DTYPE = np.dtype(
    [
        ("speed_mps", "f8"),
        ("climb_rate_mps", "f8"),
        ("acceleration_mps2", "f8"),
        ("radius_m", "f8"),
        ("corridor_m", "f8"),
        ("sensor_range_m", "f8"),
        ("time_s", "f8"),
        ("position_m", "f8", 3),
        ("velocity_mps", "f8", 3),
        # The velocity as peers estimate it, after their sensor delay and filtering.
        ("lagged_velocity_mps", "f8", 3),
        ("scan_origin_m", "f8", 2),
        ("goal_m", "f8", 3),
        # The bearing of the goal or of the map's sub-goal, and the distance that remains.
        ("target_bearing_rad", "f8"),
        ("target_distance_m", "f8"),
        # Finite on a detour or before a tight turn, where the search's heading is flown.
        ("corner_speed_mps", "f8"),
        ("min_target_distance_m", "f8"),
        ("last_progress_s", "f8"),
        # Scan returns, relative to `position_m`, each with the distance to keep from it.
        ("point_count", "i8"),
        ("point_x_m", "f4", MAX_POINT_COUNT),
        ("point_y_m", "f4", MAX_POINT_COUNT),
        ("point_clearance_m", "f4", MAX_POINT_COUNT),
        ("point_range_m", "f4", MAX_POINT_COUNT),
        ("point_age_scans", "i4", MAX_POINT_COUNT),
        ("is_sector_unknown", "u1", SECTOR_COUNT),
        # Filtered traffic at `time_s`: position, velocity and radius.
        ("track_count", "i8"),
        ("tracks", "f8", (MAX_TRACK_COUNT, 7)),
        ("previous_tracks", "f8", (MAX_TRACK_COUNT, 7)),
        # The latest rollout, relative to `position_m`.
        ("path_m", "f8", (ROLLOUT_STEP_COUNT + 1, 3)),
        ("action", "f8", ACTION_DIM),
        ("filter_correction", "f8"),
        ("history", "f4", (HISTORY_LENGTH, EGO_FEATURE_COUNT)),
        ("history_shift_s", "f8"),
    ],
    align=True,
)


def create_states(count: int, **limits: float) -> NDArray[np.void]:
    """Return `count` states that have observed nothing. `limits` are fields of `STATE_DTYPE`."""
    states = np.zeros(count, STATE_DTYPE)
    states["time_s"] = states["history_shift_s"] = -np.inf
    states["min_target_distance_m"] = np.inf
    for name, value in limits.items():
        states[name] = value
    return states
