"""TD3 (Fujimoto et al., 2018). With prioritised replay, the LSTM and attention, it is SPER-TD3."""

import torch
from torch import Tensor

from wingline.geo.arrays import Float32Array
from wingline.learning.algorithms.agent import Agent
from wingline.learning.replay_buffer import TransitionBatch


class Td3Agent(Agent):
    def update_networks(self, batch: TransitionBatch, weights: Float32Array) -> Tensor:
        settings = self.settings
        state, action, reward, next_state, terminal, _, weight = self.to_tensors(*batch, weights)

        # The TD target uses the lower of two values of the next action, with smoothing noise.
        with torch.no_grad():
            noise = torch.randn_like(action) * settings.target_noise
            noise = noise.clamp(-settings.target_noise_clip, settings.target_noise_clip)
            next_action = (self.target_actor(next_state) + noise).clamp(-1, 1)
            next_values = [critic(next_state, next_action) for critic in self.target_critics]
            target = self.compute_td_target(reward, terminal, torch.minimum(*next_values))

        td_errors, encodings = self.update_critics(state, action, target, weight)

        # The actor maximizes the first critic's value, once in `policy_delay` updates.
        if self.update_count % settings.policy_delay == 0:
            self.update_actor(*self.actor.compute_objective(state, self.critics[0], encodings[0]))
        return td_errors
