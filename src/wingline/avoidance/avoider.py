"""`ObstacleAvoider`: from a range scan and a traffic list to a velocity command."""

import math
from typing import Annotated, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, NonNegativeFloat

from wingline.avoidance.local_map import LocalMap
from wingline.avoidance.observation import OBSERVATION_SIZE, apply_action, write_observation
from wingline.avoidance.perception import update_perception
from wingline.avoidance.policy import PolicyFunction, compute_action, load_avoidance_policy
from wingline.avoidance.state import SECTOR_COUNT, VehicleState, create_states
from wingline.errors import InputError
from wingline.files import StrPath
from wingline.planning.jit import FloatArray
from wingline.planning.vector3 import Vector
from wingline.settings import StrictModel, convert_validation_errors

MAX_TRAFFIC_COUNT = 10_000

Method = Literal["auto", "policy"]
_Limit = Annotated[float, Field(ge=0.05, le=1000)]


class _AvoiderSettings(StrictModel):
    speed_mps: _Limit
    climb_rate_mps: _Limit
    acceleration_mps2: _Limit
    radius_m: _Limit
    corridor_m: _Limit
    sensor_range_m: _Limit
    sensor_timeout_s: NonNegativeFloat
    method: Method


class ObstacleAvoider:
    """Steers one vehicle to a goal past obstacles that no map shows. Call it at 10 Hz.

    `policy` proposes a heading, speed and altitude, and a safety filter replaces any proposal that
    would leave no way to stop. With `method="auto"`, a local map and search supply sub-goals out
    of dead ends; `method="policy"` omits them. See `load_avoidance_policy` for `policy`.
    """

    def __init__(
        self,
        speed_mps: float = 8.0,
        climb_rate_mps: float = 2.5,
        acceleration_mps2: float = 3.0,
        radius_m: float = 1.0,
        corridor_m: float = 5.0,
        *,
        method: Method = "auto",
        policy: StrPath | PolicyFunction | None = None,
        sensor_range_m: float = 30.0,
        sensor_timeout_s: float = 1.0,
    ) -> None:
        limits = {
            "speed_mps": speed_mps,
            "climb_rate_mps": climb_rate_mps,
            "acceleration_mps2": acceleration_mps2,
            "radius_m": radius_m,
            "corridor_m": corridor_m,
            "sensor_range_m": sensor_range_m,
        }
        with convert_validation_errors("ObstacleAvoider"):
            _AvoiderSettings(**limits, sensor_timeout_s=sensor_timeout_s, method=method)
        self.policy = policy if callable(policy) else load_avoidance_policy(policy)
        self._sensor_timeout_s = sensor_timeout_s
        self._state = create_states(1, **limits)[0]
        self._local_map = LocalMap(radius_m) if method == "auto" else None
        self._load_kernels(create_states(1, **limits)[0])

    def compute_velocity(
        self,
        time_s: float,
        position_m: ArrayLike,
        velocity_mps: ArrayLike,
        goal_m: ArrayLike,
        ranges_m: ArrayLike,
        traffic: ArrayLike,
        sensor_age_s: float,
    ) -> FloatArray:
        """Return the velocity to fly: east, north and up, in m/s.

        `ranges_m` has the nearest return in each of 72 level sectors, anticlockwise from east:
        `inf` for none, and NaN where no sensor looks. `traffic` has a row of position, velocity and
        radius for each other aircraft. Both were measured `sensor_age_s` ago; beyond
        `sensor_timeout_s`, the command is to stop.
        """
        ranges_m, traffic = _parse_scan(ranges_m), _parse_traffic(traffic)
        position = _parse_vector("position_m", position_m)
        velocity = _parse_vector("velocity_mps", velocity_mps)
        goal = _parse_vector("goal_m", goal_m)
        if not math.isfinite(time_s) or sensor_age_s < 0:
            raise InputError(f"time_s={time_s} must be finite, and sensor_age_s={sensor_age_s} ≥ 0")
        if not sensor_age_s <= self._sensor_timeout_s:
            return np.zeros(3)
        state, age_s = self._state, float(sensor_age_s)
        update_perception(state, float(time_s), position, velocity, goal, ranges_m, traffic, age_s)
        if self._local_map:
            self._local_map.update_target(state, ranges_m)
        observation = np.empty(OBSERVATION_SIZE, np.float32)
        write_observation(state, observation)
        return np.array(apply_action(state, compute_action(self.policy, observation)))

    def _load_kernels(self, state: VehicleState) -> None:
        """Compile or load every kernel on a spare `state`, so that the first decision is fast."""
        origin_m, ranges_m = (0.0, 0.0, 0.0), np.full(SECTOR_COUNT, np.inf)
        update_perception(state, 0.0, origin_m, origin_m, origin_m, ranges_m, np.empty((0, 7)), 0.0)
        if self._local_map:
            LocalMap(1.0).update_target(state, ranges_m)
        observation = np.empty(OBSERVATION_SIZE, np.float32)
        write_observation(state, observation)
        apply_action(state, load_avoidance_policy()(observation))


def _parse_vector(name: str, values: ArrayLike) -> Vector:
    array = np.asarray(values, float)
    if array.shape != (3,) or not abs(array).max() < 1e8:
        raise InputError(f"{name}={array} must be 3 finite numbers: east, north and up")
    x, y, z = array.tolist()
    return x, y, z


def _parse_scan(values: ArrayLike) -> FloatArray:
    ranges_m = np.array(values, float)
    if ranges_m.shape != (SECTOR_COUNT,):
        raise InputError(f"ranges_m has shape {ranges_m.shape}, not ({SECTOR_COUNT},)")
    if (ranges_m < 0).any():
        raise InputError(f"ranges_m holds the negative range {np.nanmin(ranges_m)}")
    return ranges_m


def _parse_traffic(values: ArrayLike) -> FloatArray:
    traffic = np.array(values, float, order="C")
    if not traffic.size:
        return np.empty((0, 7))
    if traffic.shape[1:] != (7,) or len(traffic) > MAX_TRAFFIC_COUNT:
        raise InputError(
            f"traffic has shape {traffic.shape}, not up to {MAX_TRAFFIC_COUNT} rows of 7: "
            "position, velocity and radius"
        )
    if not np.isfinite(traffic).all() or (traffic[:, 6] < 0).any():
        raise InputError("traffic holds a value that is not finite, or a negative radius")
    return traffic
