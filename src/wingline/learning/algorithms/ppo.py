"""PPO's clipped objective (Schulman et al., 2017), with generalised advantage estimation."""

import numpy as np
import torch
from torch import Tensor

from wingline.geo.arrays import Float32Array
from wingline.learning.algorithms.agent import StochasticAgent, compress_returns, expand_values
from wingline.learning.replay_buffer import PrioritizedReplayBuffer, TransitionBatch

_MAX_LOG_RATIO = 1.1


class PpoAgent(StochasticAgent):
    """An on-policy agent. Its critic receives a zero action, and so estimates state values."""

    critic_count = 1
    _consumed_count = 0

    def train_from_replay(self, buffer: PrioritizedReplayBuffer, progress: float) -> float | None:
        new_count = min(buffer.added_count - self._consumed_count, len(buffer))
        if new_count < min(self.settings.rollout_steps, self.settings.replay_capacity):
            return None
        self._consumed_count = buffer.added_count
        self.update_learning_rates(progress)
        batch, weights = buffer.get_latest_transitions(new_count), np.ones(new_count, np.float32)
        return float(self.update_networks(batch, weights).abs().mean())

    def update_networks(self, batch: TransitionBatch, weights: Float32Array) -> Tensor:
        settings = self.settings
        state, action, reward, next_state, terminal, _, weight = self.to_tensors(*batch, weights)
        unsquashed, zero_action = action.clamp(-0.9999, 0.9999).atanh(), torch.zeros_like(action)

        # The value targets, and the normalized advantages on the critic's scale.
        with torch.no_grad():
            value, next_value = (self.critics[0](item, zero_action) for item in (state, next_state))
            td_target = self.compute_td_target(reward, terminal, next_value)
            td_errors = expand_values(td_target) - expand_values(value)
            advantage = self.estimate_advantages(td_errors, batch.episode_id)
            target = compress_returns(expand_values(value) + advantage)
            advantage = target - value
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
            gaussian = self.build_action_distribution(state)
            old_log_prob = self.sum_per_agent(state, gaussian.log_prob(unsquashed))

        # Minibatch epochs on the clipped surrogate objective.
        for _ in range(settings.epochs):
            for rows in torch.randperm(len(state), device=self.device).split(settings.batch_size):
                self.update_critics(state[rows], zero_action[rows], target[rows], weight[rows])
                gaussian = self.build_action_distribution(state[rows])
                log_prob = self.sum_per_agent(state[rows], gaussian.log_prob(unsquashed[rows]))
                # Clipping does not bound the ratio at a negative advantage, where it can diverge.
                ratio = (log_prob - old_log_prob[rows]).clamp(max=_MAX_LOG_RATIO).exp()
                clipped = ratio.clamp(1 - settings.ratio_clip, 1 + settings.ratio_clip)
                objective = torch.minimum(ratio * advantage[rows], clipped * advantage[rows])
                self.update_actor(gaussian.mean, objective)
        return value - target

    def estimate_advantages(self, td_errors: Tensor, episode_ids: Float32Array) -> Tensor:
        """Add to each of `td_errors` the discounted errors of the later steps in its episode."""
        decay = self.settings.discount * self.settings.trace_decay
        advantages, next_steps = td_errors.cpu().numpy().copy(), dict[float, int]()
        for step, episode_id in reversed(list(enumerate(episode_ids.tolist()))):
            if episode_id in next_steps:
                advantages[step] += decay * advantages[next_steps[episode_id]]
            next_steps[episode_id] = step
        return self.to_tensors(advantages)[0]
