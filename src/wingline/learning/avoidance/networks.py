"""The avoidance task's actor and critic. `avoidance.policy` holds the actor's torch-free twin."""

import torch
from torch import Tensor, nn

from wingline.avoidance.observation import (
    HEADING_ACTIONS,
    HEADING_COUNT,
    HEADING_FEATURE_COUNT,
    HEADING_OFFSET,
    NEIGHBOR_FEATURE_COUNT,
    NEIGHBOR_OFFSET,
)
from wingline.avoidance.policy import HEADING_LOGITS, RESIDUAL_GAINS, SCORE_GAIN
from wingline.avoidance.state import ACTION_DIM, EGO_FEATURE_COUNT

_HEADING_KERNEL_WIDTH = 0.12
_ENTROPY_WEIGHT = 0.01  # Keeps the attention from saturating, where its gradient vanishes.


class Encoder(nn.Module):
    """Encodes an observation as one vector per heading, or as a single one without attention.

    An LSTM summarizes the vehicle's own history. Its output queries the neighbors and the headings,
    and the pooled context is added to each heading's row.
    """

    def __init__(self, width: int, uses_lstm: bool, uses_attention: bool) -> None:
        super().__init__()
        self.uses_lstm, self.uses_attention = uses_lstm, uses_attention
        if uses_lstm:
            self.lstm = nn.LSTM(EGO_FEATURE_COUNT, width, batch_first=True)
        self.ego = nn.Linear(EGO_FEATURE_COUNT, width)
        self.neighbors = nn.Linear(NEIGHBOR_FEATURE_COUNT, width)
        if uses_attention:
            self.query = nn.Linear(width, 2 * width)
        row_count = 1 if uses_attention else HEADING_COUNT
        self.headings = nn.Linear(row_count * HEADING_FEATURE_COUNT, width)
        self.context = nn.Linear(3 * width, width)
        self.hidden = nn.Linear(width, width)

    def forward(self, observations: Tensor) -> Tensor:
        offsets = [HEADING_OFFSET, NEIGHBOR_OFFSET]
        history, headings, neighbors = observations.tensor_split(offsets, 1)
        history = history.unflatten(1, (-1, EGO_FEATURE_COUNT))
        headings = headings.unflatten(1, (-1, HEADING_FEATURE_COUNT))
        neighbors = neighbors.unflatten(1, (-1, NEIGHBOR_FEATURE_COUNT))
        ego = self.ego(history[:, -1]).relu()
        if self.uses_lstm:
            ego = ego + self.lstm(history)[0][:, -1]
        neighbors = self.neighbors(neighbors).relu()
        if self.uses_attention:
            headings = self.headings(headings).relu()
            queries = self.query(ego)[:, None].chunk(2, dim=-1)
            pooled = [
                (query @ rows.mT).softmax(-1) @ rows
                for query, rows in zip(queries, (neighbors, headings), strict=True)
            ]
        else:
            headings = self.headings(headings.flatten(1)).relu()[:, None]
            pooled = [neighbors.mean(1, keepdim=True), headings]
        context = self.context(torch.cat([ego[:, None], *pooled], dim=-1))
        return (self.hidden(headings) + context).relu()


class AvoidanceActor(nn.Module):
    """Attends over the headings to choose one, and reads speed and altitude from its vector."""

    heading_logits: Tensor
    residual_gains: Tensor

    def __init__(self, width: int, uses_lstm: bool, uses_attention: bool) -> None:
        super().__init__()
        self.encoder = Encoder(width, uses_lstm, uses_attention)
        if uses_attention:
            self.score = nn.Linear(width, 1)
        self.output = nn.Linear(width, ACTION_DIM)
        self.register_buffer("heading_logits", torch.tensor(HEADING_LOGITS), persistent=False)
        self.register_buffer("residual_gains", torch.tensor(RESIDUAL_GAINS), persistent=False)

    def forward(self, observations: Tensor) -> Tensor:
        return self.compute_unsquashed_actions(observations).tanh()

    def compute_unsquashed_actions(self, observations: Tensor) -> Tensor:
        return self._attend(observations)[0]

    def compute_objective(
        self, observations: Tensor, critic: AvoidanceCritic, encoding: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the unsquashed actions, and their value given `critic`'s `encoding`.

        The attention weights also ascend the value of every heading. TD3's gradient alone is zero
        in a dead end, where the safety filter blocks all headings near the present one.
        """
        unsquashed, weights = self._attend(observations)
        value = critic.compute_values(encoding, unsquashed.tanh())
        if weights is not None:
            with torch.no_grad():
                heading_values = critic.compute_heading_values(encoding, unsquashed.tanh())
            entropy = -(weights * (weights + 1e-9).log()).sum(-1)
            value = value + (weights @ heading_values)[:, 0] + _ENTROPY_WEIGHT * entropy
        return unsquashed, value

    def _attend(self, observations: Tensor) -> tuple[Tensor, Tensor | None]:
        rows = self.encoder(observations)
        if not self.encoder.uses_attention:
            return self.output(rows[:, 0]), None
        weights = (SCORE_GAIN * self.score(rows).mT).softmax(-1)
        residual = self.residual_gains * self.output(weights @ rows)
        return (weights @ self.heading_logits + residual)[:, 0], weights


class AvoidanceCritic(nn.Module):
    """Values an action from the vectors of the headings that are nearest to it."""

    heading_actions: Tensor

    def __init__(self, width: int, uses_lstm: bool, uses_attention: bool) -> None:
        super().__init__()
        self.encoder = Encoder(width, uses_lstm, uses_attention)
        self.value_head = nn.Sequential(
            nn.Linear(width + ACTION_DIM, 2 * width),
            nn.ReLU(),
            nn.Linear(2 * width, 2 * width),
            nn.ReLU(),
            nn.Linear(2 * width, 1),
        )
        actions = torch.tensor(HEADING_ACTIONS, dtype=torch.float32)
        self.register_buffer("heading_actions", actions, persistent=False)

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.compute_values(self.encode_observations(observations), actions)

    def encode_observations(self, observations: Tensor) -> Tensor:
        return self.encoder(observations)

    def aggregate_actions(self, observations: Tensor, actions: Tensor) -> Tensor:
        return actions

    def compute_values(self, encoding: Tensor, actions: Tensor) -> Tensor:
        return self._evaluate_actions(encoding, actions[:, None])[:, 0]

    def compute_heading_values(self, encoding: Tensor, actions: Tensor) -> Tensor:
        """Return the value of each heading, at the speed and altitude of `actions`."""
        candidates = actions[:, None].repeat(1, HEADING_COUNT, 1)
        candidates[..., 0] = self.heading_actions
        return self._evaluate_actions(encoding, candidates)

    def _evaluate_actions(self, encoding: Tensor, actions: Tensor) -> Tensor:
        if self.encoder.uses_attention:
            offsets = (actions[..., :1] - self.heading_actions) / _HEADING_KERNEL_WIDTH
            encoding = (-offsets.square()).clamp(min=-30).softmax(-1) @ encoding
        return self.value_head(torch.cat([encoding, actions], dim=-1))
