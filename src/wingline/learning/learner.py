"""One training step: collect transitions, store them, and update the agent."""

from collections import deque
from typing import Any

import numpy as np
import torch

from wingline.learning.algorithm_specs import ALGORITHMS
from wingline.learning.algorithms.agent import Agent
from wingline.learning.algorithms.ddpg import DdpgAgent, MaddpgAgent
from wingline.learning.algorithms.ppo import PpoAgent
from wingline.learning.algorithms.sac import SacAgent
from wingline.learning.algorithms.td3 import Td3Agent
from wingline.learning.replay_buffer import PrioritizedReplayBuffer, TransitionBatch
from wingline.learning.scenarios import ScenarioSource, generate_random_scenarios
from wingline.learning.settings import TrainingSettings
from wingline.learning.tasks import create_task

_AGENT_CLASSES: dict[str, type[Agent]] = {
    "td3": Td3Agent,
    "ddpg": DdpgAgent,
    "maddpg": MaddpgAgent,
    "sac": SacAgent,
    "ppo": PpoAgent,
}


def select_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Learner:
    """The environments, the replay buffer and the agent."""

    def __init__(
        self,
        settings: TrainingSettings,
        scenario_source: ScenarioSource = generate_random_scenarios,
        step_count: int = 0,
    ) -> None:
        # A resumed run must not repeat its first scenarios.
        seed = settings.seed + (step_count << 33)
        torch.manual_seed(seed % 2**64)
        self.step_count = step_count
        self.recent_returns: deque[float] = deque(maxlen=200)
        self.recent_td_errors: deque[float] = deque(maxlen=100)
        algorithm, env_count = ALGORITHMS[settings.algorithm], settings.parallel_flights
        self.task = create_task(settings, scenario_source)
        self.agent = _AGENT_CLASSES[algorithm.update_rule](self.task, select_device())
        self._rng = np.random.default_rng(seed)
        self._envs = self.task.create_environments()
        env_seeds: Any = self._rng.integers(2**63, size=env_count).tolist()
        self._observations, _ = self._envs.reset(seed=env_seeds)
        exponent = settings.priority_exponent * algorithm.uses_prioritized_replay
        observation_shape = self._observations.shape[1:]
        action_shape = self._envs.single_action_space.shape or ()
        self.replay_buffer = PrioritizedReplayBuffer(
            settings.replay_capacity, observation_shape, action_shape, exponent, self._rng
        )
        self._is_active = np.ones(env_count, bool)  # false where the next step only resets
        self._returns = np.zeros(env_count)
        self._episode_ids = np.arange(env_count)
        row_axes = (1,) * (len(action_shape) - 1)  # The rows of an action share their noise.
        self._noise = np.zeros((env_count, *row_axes, action_shape[-1]))
        max_noise_std = 0 if self.agent.is_stochastic else settings.exploration_noise
        self._noise_stds = np.linspace(max_noise_std, 0, env_count).reshape(-1, *row_axes, 1)

    def run_training_step(self, progress: float) -> None:
        """Step every environment once, then update. `progress` is the fraction of budget used."""
        # Noise that is correlated over a few steps can explore the other side of an obstacle.
        self._noise = 0.8 * self._noise + 0.6 * self._rng.standard_normal(self._noise.shape)
        observations = self._observations
        actions = self.agent.select_actions(observations) + self._noise_stds * self._noise
        actions = np.clip(actions, -1, 1).astype(np.float32)
        self._observations, rewards, terminated, truncated, _ = self._envs.step(actions)
        columns: list[np.ndarray] = [observations, actions, rewards, self._observations]
        columns += terminated, self._episode_ids
        self.replay_buffer.add(TransitionBatch(*(column[self._is_active] for column in columns)))
        self.step_count += int(self._is_active.sum())
        self._is_active = ~(terminated | truncated)
        self._returns += rewards
        self.recent_returns.extend(self._returns[~self._is_active])
        self._returns *= self._is_active
        # The buffer stores float32, which represents integers exactly only up to 2**24.
        self._episode_ids += len(actions) * ~self._is_active
        self._episode_ids %= len(actions) * 2**14

        if (td_error := self.agent.train_from_replay(self.replay_buffer, progress)) is not None:
            self.recent_td_errors.append(td_error)
