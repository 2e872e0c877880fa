"""The avoidance task as Gymnasium environments. Actions pass through the safety filter."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Space
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from wingline.avoidance.observation import HISTORY_PERIOD_S, OBSERVATION_SIZE
from wingline.avoidance.state import ACTION_DIM, CONTROL_PERIOD_S
from wingline.geo.arrays import Float32Array
from wingline.learning.avoidance.scenes import TRAINING_FAMILIES, get_scene_family
from wingline.learning.avoidance.simulator import AvoidanceSimulator
from wingline.learning.rendering import RENDER_METADATA, render_top_view

_PERIODS_PER_STEP = round(HISTORY_PERIOD_S / CONTROL_PERIOD_S)
_GROUP_SIZES = (3, 9, 3, 4, 3, 2)
_CROWD_SIZE = 6  # Larger groups fly the `crossing` family.
_TRANSIT_FAMILIES = ("woodland", *(name for name in TRAINING_FAMILIES if name != "crossing"))


def _create_spaces() -> tuple[Space[Any], Space[Any]]:
    return Box(-1, 1, (OBSERVATION_SIZE,), np.float32), Box(-1, 1, (ACTION_DIM,), np.float32)


def _render_simulator(simulator: AvoidanceSimulator) -> NDArray[np.uint8]:
    scene, bodies = simulator.scene, simulator.bodies
    return render_top_view(
        starts_m=scene.starts_m,
        goals_m=scene.goals_m,
        positions_m=bodies[: len(scene.starts_m)],
        circles=scene.circles,
        segments=scene.segments,
        moving_circles=bodies[len(scene.starts_m) :, [0, 1, 6]],
    )


class AvoidanceEnv(gymnasium.Env[Float32Array, Float32Array]):
    """One vehicle in a scene of `family`, or of any transit family. A step lasts 0.3 s.

    A collision terminates the episode. Arrival (`info["is_success"]`) and the time limit truncate
    it, since a vehicle must go on avoiding traffic at its goal.
    """

    metadata = RENDER_METADATA

    def __init__(self, family: str | None = None, render_mode: str | None = None) -> None:
        self.observation_space, self.action_space = _create_spaces()
        self.render_mode = render_mode
        self._families = [*map(get_scene_family, [family] if family else _TRANSIT_FAMILIES)]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Float32Array, dict[str, Any]]:
        super().reset(seed=seed)
        rng = self.np_random
        scene = self._families[rng.integers(len(self._families))].sample_scene(rng, 1)
        self.simulator = AvoidanceSimulator(scene, rng)
        return self.simulator.compute_observations()[0], {}

    def step(self, action: Float32Array) -> tuple[Float32Array, float, bool, bool, dict[str, Any]]:
        simulator = self.simulator
        reward = float(simulator.step(action, _PERIODS_PER_STEP)[0])
        has_failed, is_finished = bool(simulator.has_failed[0]), simulator.is_finished
        info = {"is_success": simulator.is_success} if is_finished else {}
        observation = simulator.compute_observations()[0]
        return observation, reward, has_failed, is_finished and not has_failed, info

    def render(self) -> Any:
        return _render_simulator(self.simulator) if self.render_mode else None


class AvoidanceVectorEnv(VectorEnv[Float32Array, Float32Array, Any]):
    """`num_envs` vehicles in groups that share a scene, so that a policy meets copies of itself.

    A group's episodes end together, and the next step only resets them.
    """

    metadata = RENDER_METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(self, num_envs: int = 24, render_mode: str | None = None) -> None:
        self.num_envs, self.render_mode = num_envs, render_mode
        self.single_observation_space, self.single_action_space = _create_spaces()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        ends = np.cumsum(np.resize(_GROUP_SIZES, num_envs))
        self._groups = np.split(np.arange(num_envs), ends[ends < num_envs])

    def reset(
        self, *, seed: int | list[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Float32Array, dict[str, Any]]:
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        self._simulators = [self._create_simulator(len(group)) for group in self._groups]
        return self._compute_observations(), {}

    def step(self, actions: Float32Array) -> tuple[Float32Array, Any, Any, Any, dict[str, Any]]:
        rewards = np.zeros(self.num_envs)
        terminated, truncated = np.zeros((2, self.num_envs), bool)
        for index, (group, simulator) in enumerate(
            zip(self._groups, self._simulators, strict=True)
        ):
            if simulator.is_finished:
                self._simulators[index] = self._create_simulator(len(group))
                continue
            rewards[group] = simulator.step(actions[group], _PERIODS_PER_STEP)
            terminated[group] = simulator.has_failed
            truncated[group] = simulator.is_finished & ~simulator.has_failed
        return self._compute_observations(), rewards, terminated, truncated, {}

    def render(self) -> Any:
        """Return one image for each group."""
        return tuple(map(_render_simulator, self._simulators)) if self.render_mode else None

    def _create_simulator(self, vehicle_count: int) -> AvoidanceSimulator:
        rng = self.np_random
        name = "crossing" if vehicle_count >= _CROWD_SIZE else rng.choice(_TRANSIT_FAMILIES)
        return AvoidanceSimulator(get_scene_family(name).sample_scene(rng, vehicle_count), rng)

    def _compute_observations(self) -> Float32Array:
        return np.vstack([simulator.compute_observations() for simulator in self._simulators])
