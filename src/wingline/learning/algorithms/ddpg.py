"""DDPG (Lillicrap et al., 2016) and MADDPG (Lowe et al., 2017)."""

import torch
from torch import Tensor

from wingline.geo.arrays import Float32Array
from wingline.learning.algorithms.agent import Agent
from wingline.learning.networks import get_influence_weights
from wingline.learning.replay_buffer import TransitionBatch


class DdpgAgent(Agent):
    critic_count = 1

    def update_networks(self, batch: TransitionBatch, weights: Float32Array) -> Tensor:
        state, action, reward, next_state, terminal, _, weight = self.to_tensors(*batch, weights)

        # The TD target uses the target critic's value of the target actor's next action.
        with torch.no_grad():
            next_value = self.target_critics[0](next_state, self.target_actor(next_state))
            target = self.compute_td_target(reward, terminal, next_value)

        td_errors, (encoding,) = self.update_critics(state, action, target, weight)

        # The actor maximizes the critic's value, at every update.
        unsquashed = self.actor.compute_unsquashed_actions(state)
        steering = self._compute_steering(state, unsquashed.tanh(), replayed=action)
        self.update_actor(unsquashed, self.critics[0].compute_values(encoding, steering))
        return td_errors

    def _compute_steering(self, state: Tensor, proposed: Tensor, replayed: Tensor) -> Tensor:
        return self.critics[0].aggregate_actions(state, proposed)


class MaddpgAgent(DdpgAgent):
    """Local actors with a joint critic. The agents have the same reward, so one critic suffices."""

    soft_update_scale = 0.1  # It diverges at the other algorithms' τ.

    def _compute_steering(self, state: Tensor, proposed: Tensor, replayed: Tensor) -> Tensor:
        """Combine each agent's `proposed` action with the other agents' `replayed` actions."""
        replayed_steering = self.critics[0].aggregate_actions(state, replayed)
        return replayed_steering + get_influence_weights(state) * (proposed - replayed)
