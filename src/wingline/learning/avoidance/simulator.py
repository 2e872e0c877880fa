"""The compiled simulation of one scene: dynamics, sensors, collisions and the three-part reward."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from wingline.avoidance.observation import OBSERVATION_SIZE, apply_action, write_observation
from wingline.avoidance.perception import update_perception
from wingline.avoidance.range_scan import compute_segment_distance_m, scan_shapes
from wingline.avoidance.state import (
    ACTION_DIM,
    CONTROL_PERIOD_S,
    SECTOR_COUNT,
    Float32Array,
    create_states,
)
from wingline.learning.avoidance.scenes import AvoidanceScene, Conditions
from wingline.planning.jit import FloatArray, kernel, leaf_kernel
from wingline.planning.vector3 import clamp, get_row, norm, set_row, sub

GOAL_TOLERANCE_M = 3.0
TIME_LIMIT_RATIO = 2.5
_TRAFFIC_RANGE_M = 80.0
_LIMIT_NAMES = Conditions._fields[:6]

# Penalties, in units of the time that a vehicle loses by hovering for a second.
_COLLISION_PENALTY = 15.0
_PROXIMITY_PENALTY_PER_S, _CORRECTION_PENALTY_PER_S = 1.5, 0.5
_ACTION_CHANGE_PENALTY, _ALTITUDE_PENALTY_PER_S = 0.15, 0.02
_SAFE_STATIC_GAP_M, _SAFE_TRAFFIC_GAP_M = 1.0, 3.0
_IDLE_PENALTY_PER_S = 1.2
_REWARD_SCALE = 0.3


@leaf_kernel
def _measure_gaps_m(
    bodies: FloatArray, vehicle: int, circles: FloatArray, segments: FloatArray
) -> tuple[float, float]:
    """Return the vehicle's gap to the nearest static obstacle, and to the nearest other body."""
    position_m = get_row(bodies, vehicle)
    x_m, y_m, static_m, traffic_m = position_m[0], position_m[1], np.inf, np.inf
    for index in range(len(circles)):
        distance_m = math.sqrt((circles[index, 0] - x_m) ** 2 + (circles[index, 1] - y_m) ** 2)
        static_m = min(static_m, distance_m - circles[index, 2])
    for index in range(len(segments)):
        static_m = min(static_m, compute_segment_distance_m(segments, index, x_m, y_m))
    for index in range(len(bodies)):
        if index != vehicle:
            distance_m = norm(sub(get_row(bodies, index), position_m))
            traffic_m = min(traffic_m, distance_m - bodies[index, 6])
    return static_m - bodies[vehicle, 6], traffic_m - bodies[vehicle, 6]


@kernel
def _sense(
    states: NDArray[np.void],
    history: FloatArray,
    goals_m: FloatArray,
    circles: FloatArray,
    segments: FloatArray,
    noise: tuple[float, float, float],
    time_s: float,
    scans_m: FloatArray,
    traffic_lists: FloatArray,
    rng: Generator,
) -> None:
    """Give each vehicle a noisy scan and traffic list of the oldest bodies in `history`."""
    range_noise_m, dropout_probability, traffic_noise = noise
    present, delayed = history[0], history[len(history) - 1]
    for vehicle in range(len(states)):
        state, ranges_m, origin_m = states[vehicle], scans_m[vehicle], get_row(delayed, vehicle)
        ranges_m[:] = np.inf
        scan_shapes(ranges_m, origin_m[0], origin_m[1], circles, segments, state.sensor_range_m)
        for sector in range(SECTOR_COUNT):
            if ranges_m[sector] > state.sensor_range_m or rng.random() < dropout_probability:
                ranges_m[sector] = np.inf
            else:
                ranges_m[sector] = max(ranges_m[sector] + range_noise_m * rng.standard_normal(), 0)
        traffic, count = traffic_lists[vehicle], 0
        traffic[:] = np.nan
        for index in range(len(delayed)):
            if index != vehicle and norm(sub(get_row(delayed, index), origin_m)) < _TRAFFIC_RANGE_M:
                for column in range(6):
                    error = traffic_noise * rng.standard_normal()
                    traffic[count, column] = delayed[index, column] + error
                traffic[count, 6] = delayed[index, 6]
                count += 1
        velocity_mps = present[vehicle, 3], present[vehicle, 4], present[vehicle, 5]
        age_s = (len(history) - 1) * CONTROL_PERIOD_S
        position_m, goal_m = get_row(present, vehicle), get_row(goals_m, vehicle)
        update_perception(
            state, time_s, position_m, velocity_mps, goal_m, ranges_m, traffic[:count], age_s
        )


@kernel
def _apply_actions(
    states: NDArray[np.void], actions: Float32Array, rewards: FloatArray
) -> FloatArray:
    """Return the filtered velocity commands, and add the smoothness term to `rewards`."""
    commands_mps = np.empty((len(states), 3))
    for vehicle in range(len(states)):
        state = states[vehicle]
        for axis in range(ACTION_DIM):
            change = clamp(float(actions[vehicle, axis]), -1.0, 1.0) - state.action[axis]
            weight = 1.0 if axis == 0 else 0.1
            rewards[vehicle] -= weight * _ACTION_CHANGE_PENALTY * abs(change)
        set_row(commands_mps, vehicle, apply_action(state, actions[vehicle]))
    return commands_mps


@kernel
def _advance(
    states: NDArray[np.void],
    history: FloatArray,
    circles: FloatArray,
    segments: FloatArray,
    velocity_lag_s: float,
    commands_mps: FloatArray,
    rewards: FloatArray,
    has_failed: NDArray[np.bool_],
) -> bool:
    """Advance one control period, add to `rewards`, and return whether all are at their goals."""
    bodies = history[0]
    for age in range(len(history) - 1, 0, -1):
        for index in range(len(bodies)):
            for column in range(6):
                history[age, index, column] = history[age - 1, index, column]
    for vehicle in range(len(states)):
        state, body = states[vehicle], bodies[vehicle]
        error_mps = sub(get_row(commands_mps, vehicle), (body[3], body[4], body[5]))
        gain = min(1 / velocity_lag_s, state.acceleration_mps2 / (norm(error_mps) + 1e-9))
        for axis in range(3):
            body[3 + axis] += gain * error_mps[axis] * CONTROL_PERIOD_S
    for body in bodies:
        turn_rad = body[7] * CONTROL_PERIOD_S
        body[3], body[4] = body[3] - turn_rad * body[4], body[4] + turn_rad * body[3]
        for axis in range(3):
            body[axis] += body[3 + axis] * CONTROL_PERIOD_S

    have_all_arrived = True
    for vehicle in range(len(states)):
        state, position_m = states[vehicle], get_row(bodies, vehicle)
        offset_m = sub(position_m, (state.goal_m[0], state.goal_m[1], state.goal_m[2]))
        have_all_arrived &= norm(offset_m) < GOAL_TOLERANCE_M
        static_m, traffic_m = _measure_gaps_m(bodies, vehicle, circles, segments)
        proximity = max(1 - static_m / _SAFE_STATIC_GAP_M, 0) ** 2
        proximity += 2 * max(1 - traffic_m / _SAFE_TRAFFIC_GAP_M, 0) ** 2
        penalty = _PROXIMITY_PENALTY_PER_S * proximity
        penalty += _CORRECTION_PENALTY_PER_S * min(state.filter_correction, 1.0)
        # The time lost against flying straight at full speed, which ends at the goal.
        remaining_m = math.hypot(offset_m[0], offset_m[1])
        progress_mps = (state.target_distance_m - remaining_m) / CONTROL_PERIOD_S
        remoteness = min(norm(offset_m) / (2 * GOAL_TOLERANCE_M), 1)
        penalty += remoteness - progress_mps / state.speed_mps
        # Without this, waiting in a dead end would cost less than backing out of it.
        speed = math.hypot(bodies[vehicle, 3], bodies[vehicle, 4]) / state.speed_mps
        penalty += _IDLE_PENALTY_PER_S * remoteness**4 * max(1 - 2 * speed, 0)
        penalty += _ALTITUDE_PENALTY_PER_S * abs(offset_m[2]) / state.corridor_m
        rewards[vehicle] -= penalty * CONTROL_PERIOD_S
        if min(static_m, traffic_m) < 0 or abs(offset_m[2]) > state.corridor_m:
            rewards[vehicle] -= _COLLISION_PENALTY * (not has_failed[vehicle])
            has_failed[vehicle] = True
    return have_all_arrived


@kernel
def _write_observations(states: NDArray[np.void], observations: Float32Array) -> None:
    for vehicle in range(len(states)):
        write_observation(states[vehicle], observations[vehicle])


class AvoidanceSimulator:
    """One episode. It ends when all vehicles are at their goals, one fails, or the time is up."""

    def __init__(self, scene: AvoidanceScene, rng: Generator) -> None:
        conditions, count = scene.conditions, len(scene.starts_m)
        self.scene, self.time_s, self._rng = scene, 0.0, rng
        self.states = create_states(count, **{n: getattr(conditions, n) for n in _LIMIT_NAMES})
        self.scans_m = np.empty((count, SECTOR_COUNT))
        self.traffic_lists = np.empty((count, count + len(scene.intruders), 7))
        """What each vehicle last received, padded with rows of NaN."""
        self.has_failed = np.zeros(count, bool)
        """Which vehicles have collided or left the corridor."""
        self.is_success = False
        self._time_limit_s = TIME_LIMIT_RATIO * scene.straight_duration_s
        vehicles = np.zeros((count, 8))
        vehicles[:, :3], vehicles[:, 6] = scene.starts_m, conditions.radius_m
        delay_count = round(conditions.sensor_delay_s / CONTROL_PERIOD_S)
        self._history = np.stack([np.vstack([vehicles, scene.intruders])] * (delay_count + 1))
        self._sense()

    @property
    def bodies(self) -> FloatArray:
        """Rows of position, velocity and radius: the vehicles, then the intruders."""
        return self._history[0, :, :7]

    @property
    def is_finished(self) -> bool:
        return self.is_success or self.time_s >= self._time_limit_s or bool(self.has_failed.any())

    def compute_observations(self) -> Float32Array:
        observations = np.empty((len(self.states), OBSERVATION_SIZE), np.float32)
        _write_observations(self.states, observations)
        return observations

    def step(self, actions: Float32Array, period_count: int = 1) -> FloatArray:
        """Hold `actions` for `period_count` control periods, and return each vehicle's reward."""
        rewards = np.zeros(len(self.states))
        actions = np.ascontiguousarray(actions, np.float32).reshape(len(rewards), ACTION_DIM)
        for _ in range(period_count):
            self.apply_velocities(_apply_actions(self.states, actions, rewards), rewards)
        return _REWARD_SCALE * rewards

    def apply_velocities(self, commands_mps: FloatArray, rewards: FloatArray) -> None:
        """Advance one control period with no safety filter, and add to `rewards`."""
        scene = self.scene
        have_all_arrived = _advance(
            self.states,
            self._history,
            scene.circles,
            scene.segments,
            scene.conditions.velocity_lag_s,
            commands_mps,
            rewards,
            self.has_failed,
        )
        self.is_success = have_all_arrived and not self.has_failed.any()
        self.time_s += CONTROL_PERIOD_S
        self._sense()

    def _sense(self) -> None:
        scene = self.scene
        _sense(
            self.states,
            self._history,
            scene.goals_m,
            scene.circles,
            scene.segments,
            scene.conditions[-3:],
            self.time_s,
            self.scans_m,
            self.traffic_lists,
            self._rng,
        )
