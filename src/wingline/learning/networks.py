"""Actors and critics. An observation has one row per obstacle, and the rows share weights."""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from wingline.learning.algorithm_specs import CriticType
from wingline.planning.observation import (
    ACTION_DIM,
    FEATURE_COUNT,
    INFLUENCE_COLUMN,
    OBSERVED_OBSTACLE_COUNT,
)
from wingline.planning.policy import ActorType

_CURRENT_ROWS = slice(-OBSERVED_OBSTACLE_COUNT, None)  # the history's last step


def get_influence_weights(observations: Tensor) -> Tensor:
    """Return the weight that the potential field gives each obstacle's action."""
    return observations[:, _CURRENT_ROWS, INFLUENCE_COLUMN, None]


class ActorNetwork(nn.Module):
    """Maps an observation to one steering vector per obstacle.

    `planning.policy` has the same forward pass without torch, and the layers' attribute names are
    the keys of a policy file. Each action depends on the obstacle's row and a summary of all rows:

    - `lstm` reads from the oldest step's farthest obstacle to the current step's nearest;
    - `joint` is one layer over the current step's rows;
    - `local` has no summary.
    """

    def __init__(self, width: int, actor_type: ActorType = "lstm") -> None:
        super().__init__()
        self.actor_type = actor_type
        self.embed = nn.Linear(FEATURE_COUNT, width)
        if actor_type == "lstm":
            self.lstm = nn.LSTM(width, width, batch_first=True)
        elif actor_type == "joint":
            self.joint = nn.Linear(OBSERVED_OBSTACLE_COUNT * width, width)
        self.hidden = nn.Linear(width if actor_type == "local" else 2 * width, width)
        self.output = nn.Linear(width, ACTION_DIM)

    def forward(self, observations: Tensor) -> Tensor:
        return self.compute_unsquashed_actions(observations).tanh()

    def compute_unsquashed_actions(self, observations: Tensor) -> Tensor:
        return self.output(self.extract_features(observations))

    def compute_objective(
        self, rows: Tensor, critic: CriticNetwork, encoding: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the unsquashed actions, and their value given `critic`'s `encoding` of `rows`."""
        unsquashed = self.compute_unsquashed_actions(rows)
        actions = critic.aggregate_actions(rows, unsquashed.tanh())
        return unsquashed, critic.compute_values(encoding, actions)

    def extract_features(self, observations: Tensor) -> Tensor:
        embedded = self.embed(observations).relu()
        if self.actor_type == "local":
            return self.hidden(embedded[:, _CURRENT_ROWS]).relu()
        if self.actor_type == "lstm":
            summary = self.lstm(embedded)[0][:, -1:]
        else:
            summary = self.joint(embedded[:, _CURRENT_ROWS].flatten(1)).relu()[:, None]
        inputs = [embedded[:, _CURRENT_ROWS], summary.expand(-1, OBSERVED_OBSTACLE_COUNT, -1)]
        return self.hidden(torch.cat(inputs, dim=-1)).relu()


class CriticNetwork(nn.Module):
    """Maps an observation and actions to one value, or if `local` to one per obstacle.

    - `attention` mixes the rows by self-attention, then pools them; `pooled` only pools;
    - `joint` is one layer over the current step's rows;
    - `local` observes only one obstacle's row and action.
    """

    def __init__(self, width: int, head_count: int, critic_type: CriticType = "attention") -> None:
        super().__init__()
        self.head_count, self.critic_type = head_count, critic_type
        self.embed = nn.Linear(FEATURE_COUNT, width)
        if critic_type == "attention":
            self.query_key_value = nn.Linear(width, 3 * width)
        self.action_projection = nn.Linear(ACTION_DIM, 2 * width, bias=False)
        row_count = {"joint": OBSERVED_OBSTACLE_COUNT, "local": 1}.get(critic_type, 2)
        self.state_projection = nn.Linear(row_count * width, 2 * width)
        self.value_head = nn.Sequential(
            nn.ReLU(), nn.Linear(2 * width, 2 * width), nn.ReLU(), nn.Linear(2 * width, 1)
        )

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        encoding = self.encode_observations(observations)
        return self.compute_values(encoding, self.aggregate_actions(observations, actions))

    def encode_observations(self, observations: Tensor) -> Tensor:
        """Run the part of the forward pass that does not depend on the actions."""
        embedded = self.embed(observations).relu()
        if self.critic_type == "local":
            return self.state_projection(embedded[:, _CURRENT_ROWS])
        if self.critic_type == "joint":
            return self.state_projection(embedded[:, _CURRENT_ROWS].flatten(1))[:, None]
        if self.critic_type == "attention":
            heads = self.query_key_value(embedded).unflatten(-1, (3, self.head_count, -1))
            attended = scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4))
            embedded = (embedded + attended.transpose(1, 2).flatten(2)).relu()
        pooled = torch.cat([embedded[:, -1], embedded.mean(1)], dim=-1)
        return self.state_projection(pooled)[:, None]

    def aggregate_actions(self, observations: Tensor, actions: Tensor) -> Tensor:
        """Return the weighted sum of `actions`, which is all that the field depends on."""
        weighted = get_influence_weights(observations) * actions
        return weighted if self.critic_type == "local" else weighted.sum(1, keepdim=True)

    def compute_values(self, encoding: Tensor, steering: Tensor) -> Tensor:
        return self.value_head(encoding + 4 * self.action_projection(steering)).squeeze(-1)
