"""The potential field as a Gymnasium environment, with the three-term reward."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import SyncVectorEnv

from wingline.learning.rendering import RENDER_METADATA, render_top_view
from wingline.learning.scenarios import ScenarioSource, generate_random_scenarios
from wingline.planning.collision_world import PRIMITIVE_TYPE, PRISM, RADIUS, CollisionWorld, X, Y
from wingline.planning.jit import kernel, leaf_kernel
from wingline.planning.observation import (
    ACTION_DIM,
    FEATURE_COUNT,
    OBSERVED_OBSTACLE_COUNT,
    STALL_TIMEOUT_STEPS,
    Float32Array,
    RolloutState,
    write_observation,
)
from wingline.planning.potential_field import (
    MAX_PITCH_CHANGE_RAD,
    MAX_ROLLOUT_STEPS,
    MAX_TURN_RAD,
    advance_rollout_state,
    compute_field_direction,
    compute_step_length_m,
    compute_turn_angles,
    create_rollout_state,
    has_line_of_sight,
)
from wingline.planning.vector3 import Vector, norm, sub

ACTION_SHAPE = (OBSERVED_OBSTACLE_COUNT, ACTION_DIM)

# Penalties are equivalent distances. They and the gap are multiples of the length scale.
_STALL_PENALTY = 2.0
_IDLE_PENALTY = 0.15
_PROXIMITY_PENALTY = 0.003
_TURN_PENALTY = 0.01
_SAFE_GAP = 0.1
_STEEP_CLIMB_WEIGHT = 0.05
_MIN_LENGTH_PER_CLIMB = 3.0  # a gradient below 1 in this costs no speed


@leaf_kernel
def _compute_leg_cost_m(start_m: Vector, end_m: Vector) -> float:
    length_m, climb_m = norm(sub(end_m, start_m)), abs(end_m[2] - start_m[2])
    return length_m + _STEEP_CLIMB_WEIGHT * max(_MIN_LENGTH_PER_CLIMB * climb_m - length_m, 0.0)


@leaf_kernel
def compute_reward_terms(before: RolloutState, after: RolloutState, is_stalled: bool) -> Vector:
    """Return the rewards for clearance, length and smoothness; none is ever positive.

    The length term is the detour that the step adds, so over an episode it sums to the straight
    distance minus the distance flown.
    """
    proximity = max(1 - after.obstacle_gap_m / (_SAFE_GAP * after.length_scale_m), 0.0)
    start_m, end_m, goal_m = before.position_m, after.position_m, after.goal_m
    via_end_m = _compute_leg_cost_m(start_m, end_m) + _compute_leg_cost_m(end_m, goal_m)
    detour = (via_end_m - _compute_leg_cost_m(start_m, goal_m)) / after.length_scale_m
    # Every idle step is penalized, because the stall penalty alone is too delayed to learn from.
    idle_penalty = _IDLE_PENALTY * after.steps_without_progress / STALL_TIMEOUT_STEPS
    stall_penalty = idle_penalty + _STALL_PENALTY * is_stalled
    turn_rad, pitch_rad = compute_turn_angles(before.heading, after.heading)
    rotation = abs(turn_rad) / MAX_TURN_RAD + abs(pitch_rad) / MAX_PITCH_CHANGE_RAD
    return -_PROXIMITY_PENALTY * proximity, -detour - stall_penalty, -_TURN_PENALTY * rotation


@kernel
def _advance_episode(
    world: CollisionWorld, before: RolloutState, observation: Float32Array, actions: Float32Array
) -> tuple[RolloutState, float, bool, bool]:
    step_m = compute_step_length_m(before)
    direction = compute_field_direction(world, before, observation, actions, step_m)
    after = advance_rollout_state(world, before, direction, step_m)
    write_observation(world, after, observation)
    has_arrived = has_line_of_sight(world, after)
    is_stalled = not has_arrived and after.steps_without_progress >= STALL_TIMEOUT_STEPS
    clearance, length, smoothness = compute_reward_terms(before, after, is_stalled)
    return after, clearance + length + smoothness, has_arrived, has_arrived or is_stalled


class FieldEnv(gymnasium.Env[Float32Array, Float32Array]):
    """One flight per episode, stepped by the same kernels as `run_policy_rollout`.

    An observation has a row for each observed obstacle in each of the last `history` steps, and an
    action a steering vector for each obstacle. An episode terminates when the goal is in line of
    sight (`info["is_success"]`) or the flight stalls.
    """

    metadata = RENDER_METADATA

    def __init__(
        self,
        history: int = 1,
        scenario_source: ScenarioSource = generate_random_scenarios,
        render_mode: str | None = None,
    ) -> None:
        self.render_mode = render_mode
        self._observation = np.zeros((history * OBSERVED_OBSTACLE_COUNT, FEATURE_COUNT), np.float32)
        self.observation_space = Box(-1, 1, self._observation.shape, np.float32)
        self.action_space = Box(-1, 1, ACTION_SHAPE, np.float32)
        self._scenario_source = scenario_source
        self._scenarios = scenario_source(self.np_random)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Float32Array, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._scenarios = self._scenario_source(self.np_random)
        self.scenario = next(self._scenarios)
        self.flight_state = create_rollout_state(*self.scenario)
        self._step_count = 0
        self._observation[:] = 0
        write_observation(self.scenario.world, self.flight_state, self._observation)
        return self._observation.copy(), {}

    def step(self, action: Float32Array) -> tuple[Float32Array, float, bool, bool, dict[str, Any]]:
        actions = np.ascontiguousarray(action, np.float32).reshape(ACTION_SHAPE)
        self.flight_state, reward, has_arrived, terminated = _advance_episode(
            self.scenario.world, self.flight_state, self._observation, actions
        )
        self._step_count += 1
        truncated = not terminated and self._step_count >= MAX_ROLLOUT_STEPS
        info = {"is_success": has_arrived} if terminated or truncated else {}
        return self._observation.copy(), reward, terminated, truncated, info

    def render(self) -> Any:
        if not self.render_mode:
            return None
        world = self.scenario.world
        is_round = world.primitives[:, PRIMITIVE_TYPE] != PRISM
        return render_top_view(
            starts_m=np.array([self.scenario.start_m]),
            goals_m=np.array([self.scenario.goal_m]),
            positions_m=np.array([self.flight_state.position_m]),
            circles=world.primitives[is_round][:, [X, Y, RADIUS]],
            segments=world.walls[:, :4],
        )


def vector_env(
    count: int, history: int = 1, scenario_source: ScenarioSource = generate_random_scenarios
) -> SyncVectorEnv:
    """Create `count` parallel environments. The step after an episode's last only resets it."""
    return SyncVectorEnv([lambda: FieldEnv(history, scenario_source)] * count)
