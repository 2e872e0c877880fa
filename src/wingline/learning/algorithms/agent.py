"""What all algorithms have in common: networks, optimizers, target networks and the value scale."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.distributions import Normal

from wingline.geo.arrays import Float32Array
from wingline.learning.checkpoints import StateDict
from wingline.learning.networks import get_influence_weights
from wingline.learning.replay_buffer import PrioritizedReplayBuffer, TransitionBatch
from wingline.learning.tasks import Task
from wingline.planning.observation import ACTION_DIM
from wingline.planning.policy_file import StoredPolicy

# The critics learn returns on a logarithmic scale (after Pohlen et al., 2018). On a linear one,
# rare stalls dominate the loss, and hide the small length differences between other episodes.
_LINEAR_RETURN_RANGE = 0.2


def compress_returns(returns: Tensor) -> Tensor:
    return (returns / _LINEAR_RETURN_RANGE).asinh()


def expand_values(values: Tensor) -> Tensor:
    return values.sinh() * _LINEAR_RETURN_RANGE


def _list_parameters(*networks: nn.Module) -> list[nn.Parameter]:
    return [parameter for network in networks for parameter in network.parameters()]


class Agent(ABC):
    """A subclass implements the update. Values have one column, or one per obstacle if local."""

    critic_count = 2
    is_stochastic = False
    soft_update_scale = 1.0

    def __init__(self, task: Task, device: torch.device) -> None:
        self.settings = task.settings
        self._policy_class = task.policy_class
        self.device = device
        self.update_count = 0
        self._rate_scale = 1.0
        self.actor = task.build_actor().to(device)
        self.critics = [task.build_critic().to(device) for _ in range(self.critic_count)]
        # `to` makes a copied LSTM's weights contiguous again, as cuDNN requires.
        self.target_actor = deepcopy(self.actor).to(device)
        self.target_critics = [deepcopy(critic).to(device) for critic in self.critics]
        self._online_parameters = _list_parameters(self.actor, *self.critics)
        self._target_parameters = _list_parameters(self.target_actor, *self.target_critics)
        # These keys and the order of the saved parameters are part of the checkpoint format.
        self._optimizers = {
            "actor": torch.optim.Adam(self.actor.parameters(), fused=True),
            "critic": torch.optim.Adam(_list_parameters(*self.critics), fused=True),
        }
        self._saved_parameters = self._online_parameters + self._target_parameters

    @abstractmethod
    def update_networks(self, batch: TransitionBatch, weights: Float32Array) -> Tensor:
        """Update from `batch` with its importance `weights`, and return the critics' TD errors."""

    @torch.no_grad()
    def select_actions(self, observations: Float32Array) -> Float32Array:
        return self.actor(*self.to_tensors(observations)).cpu().numpy()

    def train_from_replay(self, buffer: PrioritizedReplayBuffer, progress: float) -> float | None:
        """Update once and return the mean TD error; return None while `buffer` is too small."""
        settings = self.settings
        if len(buffer) < min(8 * settings.batch_size, settings.replay_capacity):
            return None
        self.update_learning_rates(progress)
        importance_exponent = settings.first_correction + (1 - settings.first_correction) * progress
        indices, batch, weights = buffer.sample(settings.batch_size, importance_exponent)
        td_errors = self.update_networks(batch, weights).abs().mean((0, 2)).cpu().numpy()
        buffer.update_priorities(indices, td_errors)
        return float(td_errors.mean())

    def to_tensors(self, *arrays: Float32Array) -> list[Tensor]:
        """Move `arrays` to the device. A vector becomes a column, to match the values."""
        tensors = [torch.as_tensor(array, device=self.device) for array in arrays]
        return [tensor[:, None] if tensor.ndim == 1 else tensor for tensor in tensors]

    def update_learning_rates(self, progress: float) -> None:
        settings = self.settings
        self._rate_scale = 1 - (1 - settings.final_rate_share) * progress
        for role, rate in (("actor", settings.actor_rate), ("critic", settings.critic_rate)):
            for group in self._optimizers[role].param_groups:
                group["lr"] = rate * self._rate_scale

    def compute_td_target(self, reward: Tensor, terminal: Tensor, next_value: Tensor) -> Tensor:
        """Return the Bellman target on the critics' scale."""
        future_return = expand_values(next_value) * (1 - terminal)
        return compress_returns(reward + self.settings.discount * future_return)

    def update_critics(
        self, state: Tensor, action: Tensor, target: Tensor, weight: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Take one gradient step on the weighted squared TD error.

        Return the TD errors, and each critic's encoding of `state` for the actor's step to reuse.
        """
        encodings = [critic.encode_observations(state) for critic in self.critics]
        td_errors = torch.stack(self.compute_values(encodings, state, action)) - target
        self._minimize_loss("critic", (weight * td_errors.square()).mean())
        self.update_count += 1
        return td_errors.detach(), [encoding.detach() for encoding in encodings]

    def compute_values(
        self, encodings: Sequence[Tensor], state: Tensor, action: Tensor
    ) -> list[Tensor]:
        """Return the value of `action` for each critic that has an entry in `encodings`."""
        steering = self.critics[0].aggregate_actions(state, action)
        pairs = zip(self.critics, encodings, strict=False)
        return [critic.compute_values(encoding, steering) for critic, encoding in pairs]

    def update_actor(self, unsquashed: Tensor, objective: Tensor) -> None:
        """Take one gradient step to maximize `objective`, then update the target networks."""
        saturation_loss = self.settings.saturation_penalty * unsquashed.square().mean()
        self._minimize_loss("actor", saturation_loss - objective.sum(-1).mean())
        tau = self.settings.soft_update * self.soft_update_scale * self._rate_scale
        with torch.no_grad():
            for index, target in enumerate(self._target_parameters):
                target.lerp_(self._online_parameters[index], tau)

    def _minimize_loss(self, role: str, loss: Tensor) -> None:
        optimizer = self._optimizers[role]
        optimizer.zero_grad()
        loss.backward(inputs=[item for group in optimizer.param_groups for item in group["params"]])
        optimizer.step()

    def add_actor_parameters(self, parameters: Sequence[nn.Parameter]) -> None:
        """Register `parameters` that training needs and the exported policy does not."""
        self._optimizers["actor"].add_param_group({"params": parameters})
        self._saved_parameters += parameters

    def export_policy(self) -> StoredPolicy:
        """Export the target actor, which averages out the noise of the last updates."""
        state = self.target_actor.state_dict()
        tensors = {name: tensor.cpu().numpy().copy() for name, tensor in state.items()}
        return self._policy_class(tensors, self.settings.history)

    def get_state_dict(self) -> StateDict:
        """Return every parameter and every optimizer's moments."""
        state = {"updates": torch.tensor(self.update_count)}
        state |= {f"weights.{index}": value for index, value in enumerate(self._saved_parameters)}
        for role, optimizer in self._optimizers.items():
            for index, moments in optimizer.state_dict()["state"].items():
                state |= {f"{role}.{index}.{name}": value for name, value in moments.items()}
        return state

    @torch.no_grad()
    def load_state_dict(self, state: StateDict) -> None:
        self.update_count = int(state["updates"])
        for index, parameter in enumerate(self._saved_parameters):
            parameter.copy_(state[f"weights.{index}"])
        for role, optimizer in self._optimizers.items():
            moments: dict[int, StateDict] = {}
            for key in (key for key in state if key.startswith(f"{role}.")):
                _, parameter_index, name = key.split(".")
                moments.setdefault(int(parameter_index), {})[name] = state[key]
            optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})


class StochasticAgent(Agent):
    """Samples a tanh-squashed Gaussian of learned variance. The exported policy is its mean."""

    is_stochastic = True

    def __init__(self, task: Task, device: torch.device) -> None:
        super().__init__(task, device)
        settings = task.settings
        self._log_std_head = nn.Linear(settings.actor_width, ACTION_DIM).to(device)
        nn.init.constant_(self._log_std_head.bias, math.log(settings.exploration_noise + 1e-3))
        self.add_actor_parameters([*self._log_std_head.parameters()])

    def build_action_distribution(self, state: Tensor) -> Normal:
        features = self.actor.extract_features(state)
        std = self._log_std_head(features).clamp(-5, 1).exp()
        return Normal(self.actor.output(features), std, validate_args=False)

    def sum_per_agent(self, state: Tensor, terms: Tensor) -> Tensor:
        """Sum `terms`, one per action component, to the values' shape. Mask the padding rows."""
        sums = (terms * (get_influence_weights(state) > 0)).sum(-1)
        return sums if self.critics[0].critic_type == "local" else sums.sum(1, keepdim=True)

    @torch.no_grad()
    def select_actions(self, observations: Float32Array) -> Float32Array:
        distribution = self.build_action_distribution(*self.to_tensors(observations))
        return distribution.sample().tanh().cpu().numpy()
