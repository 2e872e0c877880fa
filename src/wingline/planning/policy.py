"""Policies that steer the potential field: a trained actor, run without torch, or a gain."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from wingline.errors import InputError
from wingline.files import StrPath
from wingline.planning.jit import kernel
from wingline.planning.layers import Layer, apply_dense_layer, pack_layer, update_lstm_state
from wingline.planning.observation import (
    ACTION_DIM,
    FEATURE_COUNT,
    INFLUENCE_COLUMN,
    MISS_DISTANCE_COLUMN,
    MISS_NORMAL_COLUMN,
    OBSERVED_OBSTACLE_COUNT,
    Float32Array,
)
from wingline.planning.policy_file import (
    Shapes,
    StoredPolicy,
    Tensors,
    get_linear_shapes,
    get_lstm_shapes,
)
from wingline.planning.vector3 import clamp

ActorType = Literal["lstm", "joint", "local"]
"""How an actor aggregates the other obstacles; see `learning.networks.ActorNetwork`."""


class PolicyParameters(NamedTuple):
    """The representation of both policy types that the kernels take."""

    embed: Layer
    lstm: Layer
    joint: Layer
    hidden: Layer
    output: Layer
    history_length: int
    gains: tuple[float, float, float, float]


@dataclass(frozen=True)
class ConstantGainPolicy:
    """The baseline: steer around each obstacle on the side nearest to the line to the goal.

    The defaults are the best that `benchmarks/planning/policy.py --tune` finds.
    """

    gain: float = 0.3
    vertical_weight: float = 0.5
    max_miss_distance: float = 0.3  # obstacles with a larger miss distance feature are ignored
    influence_exponent: float = 0.0  # the exponent of the influence that scales the steering
    id = "constant-gain"

    @cached_property
    def kernel_parameters(self) -> PolicyParameters:
        gains = (self.gain, self.vertical_weight, self.max_miss_distance, self.influence_exponent)
        return PolicyParameters._make((*[pack_layer({}, "")] * 5, 1, tuple(map(float, gains))))


class Policy(StoredPolicy):
    """The planner's trained actor. Calling it maps an observation of `FieldEnv` to an action."""

    task = "planning"

    def __call__(self, observation: Float32Array) -> Float32Array:
        shape = self.history_length * OBSERVED_OBSTACLE_COUNT, FEATURE_COUNT
        if np.shape(observation) != shape:
            raise InputError(f"observation has shape {np.shape(observation)}, not {shape}")
        action = np.empty((OBSERVED_OBSTACLE_COUNT, ACTION_DIM), np.float32)
        compute_actions(
            self.kernel_parameters, np.array(observation, np.float32, order="C"), action
        )
        return action

    @staticmethod
    def get_expected_shapes(tensors: Tensors) -> Shapes:
        width, shapes = tensors["embed.bias"].size, Shapes()
        if "lstm.weight_ih_l0" in tensors:
            shapes = get_lstm_shapes("lstm", width, width)
        elif "joint.weight" in tensors:
            shapes = get_linear_shapes(joint=(width, OBSERVED_OBSTACLE_COUNT * width))
        return shapes | get_linear_shapes(
            embed=(width, FEATURE_COUNT),
            hidden=(width, 2 * width if shapes else width),
            output=(ACTION_DIM, width),
        )

    @cached_property
    def kernel_parameters(self) -> PolicyParameters:
        names = "embed", "lstm", "joint", "hidden", "output"
        layers = (pack_layer(self.tensors, name) for name in names)
        return PolicyParameters._make((*layers, self.history_length, (0.0,) * 4))


def load_policy(path: StrPath | None = None) -> Policy:
    """Load the policy in a file or a training run's directory; by default, the shipped one."""
    return _load_default_policy() if path is None else Policy.load(path)


@cache
def _load_default_policy() -> Policy:
    return load_policy(Path(__file__).parent)


@kernel
def compute_actions(
    parameters: PolicyParameters, rows: Float32Array, actions: Float32Array
) -> None:
    """Fill `actions` with a steering vector for each row of the latest observation."""
    first_row, width = len(rows) - OBSERVED_OBSTACLE_COUNT, parameters.embed.shape[1]
    if width == 0:
        gain, vertical_weight, max_miss_distance, influence_exponent = parameters.gains
        for slot in range(OBSERVED_OBSTACLE_COUNT):
            left = rows[slot, MISS_NORMAL_COLUMN] + 1e-6
            up = rows[slot, MISS_NORMAL_COLUMN + 1] * vertical_weight
            threat = clamp(1 - rows[slot, MISS_DISTANCE_COLUMN] / max_miss_distance, 0.0, 1.0)
            weight = max(rows[slot, INFLUENCE_COLUMN], 1e-3) ** influence_exponent
            strength = gain * threat * weight / math.hypot(left, up)
            actions[slot, 0], actions[slot, 1] = strength * left, strength * up
        return

    # Each row of `features` is an embedding, followed by the aggregate of all obstacles.
    features = np.zeros((len(rows) + 1, 2 * width), np.float32)
    gates, cell = np.empty(4 * width, np.float32), np.zeros(width, np.float32)
    for index in range(len(rows)):
        apply_dense_layer(parameters.embed, rows[index], features[index], 0.0)
        if len(parameters.lstm) == 0:
            continue
        apply_dense_layer(parameters.lstm, features[index], gates, -np.inf)
        update_lstm_state(gates, cell, features[index + 1, width:])
    if len(parameters.joint):
        concatenated = np.empty(OBSERVED_OBSTACLE_COUNT * width, np.float32)
        for index in range(len(concatenated)):
            concatenated[index] = features[first_row + index // width, index % width]
        apply_dense_layer(parameters.joint, concatenated, features[len(rows), width:], 0.0)
    for slot in range(OBSERVED_OBSTACLE_COUNT):
        for unit in range(width):
            features[first_row + slot, width + unit] = features[len(rows), width + unit]
        apply_dense_layer(parameters.hidden, features[first_row + slot], cell, 0.0)
        apply_dense_layer(parameters.output, cell, actions[slot], -np.inf)
        for axis in range(ACTION_DIM):
            actions[slot, axis] = math.tanh(actions[slot, axis])
