"""Soft actor-critic, with a learned temperature (Haarnoja et al., 2018)."""

import math

import torch
from torch import Tensor, nn

from wingline.geo.arrays import Float32Array
from wingline.learning.algorithms.agent import StochasticAgent
from wingline.learning.replay_buffer import TransitionBatch
from wingline.learning.tasks import Task


class SacAgent(StochasticAgent):
    def __init__(self, task: Task, device: torch.device) -> None:
        super().__init__(task, device)
        initial_value = torch.tensor(math.log(self.settings.first_temperature), device=device)
        self._log_temperature = nn.Parameter(initial_value)
        self.add_actor_parameters([self._log_temperature])

    def update_networks(self, batch: TransitionBatch, weights: Float32Array) -> Tensor:
        state, action, reward, next_state, terminal, _, weight = self.to_tensors(*batch, weights)
        temperature = self._log_temperature.detach().exp()

        # The TD target uses the lower of two values of a sampled next action, plus its entropy.
        with torch.no_grad():
            _, next_action, next_entropy = self._sample_action(next_state)
            next_values = [critic(next_state, next_action) for critic in self.target_critics]
            next_value = torch.minimum(*next_values) + temperature * next_entropy
            target = self.compute_td_target(reward, terminal, next_value)

        td_errors, encodings = self.update_critics(state, action, target, weight)

        # The actor maximizes the same soft value.
        mean, sampled_action, entropy = self._sample_action(state)
        values = self.compute_values(encodings, state, sampled_action)
        soft_value = torch.minimum(*values) + temperature * entropy

        # The temperature rises while the entropy is below its target of -1 per action component.
        entropy_deficit = self.sum_per_agent(state, -torch.ones_like(action)) - entropy.detach()
        self.update_actor(mean, soft_value + self._log_temperature * entropy_deficit)
        return td_errors

    def _sample_action(self, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the Gaussian's mean, a sampled action, and that sample's entropy estimate."""
        gaussian = self.build_action_distribution(state)
        unsquashed = gaussian.rsample()
        action = unsquashed.tanh()
        log_prob = gaussian.log_prob(unsquashed) - (1 + 1e-6 - action.square()).log()
        return gaussian.mean, action, self.sum_per_agent(state, -log_prob)
