"""The trained avoidance actor, run without torch."""

import math
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from wingline.avoidance.observation import (
    HEADING_ACTIONS,
    HEADING_COUNT,
    HEADING_FEATURE_COUNT,
    HEADING_OFFSET,
    NEIGHBOR_FEATURE_COUNT,
    NEIGHBOR_OFFSET,
    OBSERVATION_SIZE,
)
from wingline.avoidance.state import ACTION_DIM, EGO_FEATURE_COUNT, Float32Array
from wingline.errors import InputError
from wingline.files import StrPath
from wingline.planning.jit import FloatArray, kernel
from wingline.planning.layers import Layer, apply_dense_layer, pack_layer, update_lstm_state
from wingline.planning.policy_file import (
    Shapes,
    StoredPolicy,
    Tensors,
    get_linear_shapes,
    get_lstm_shapes,
)

PolicyFunction = Callable[[Float32Array], Float32Array]
"""Maps one observation to one action; see `avoidance.observation`."""

SCORE_GAIN = 4.0
HEADING_LOGITS = np.outer(np.arctanh(0.97 * HEADING_ACTIONS), [1, 0, 0]).astype(np.float32)
"""Each heading's action before the tanh."""
RESIDUAL_GAINS = np.array([0.1, 1, 1], np.float32)


_LAYER_NAMES = (
    *(
        f"encoder.{name}"
        for name in ("ego", "lstm", "neighbors", "headings", "query", "context", "hidden")
    ),
    "score",
    "output",
)


@kernel
def _encode_rows(layer: Layer, features: Float32Array) -> Float32Array:
    """Split `features` into rows of the layer's input size, and apply the layer with ReLU."""
    input_count = len(layer) - 1
    rows = np.empty((len(features) // input_count, layer.shape[1]), np.float32)
    for index in range(len(rows)):
        apply_dense_layer(layer, features[index * input_count :], rows[index], 0.0)
    return rows


@kernel
def _apply_attention(rows: Float32Array, query: Float32Array, pooled: Float32Array) -> FloatArray:
    """Add to `pooled` the rows' mean, weighted by the softmax of `rows @ query`; return that."""
    weights = np.zeros(len(rows))
    for index in range(len(rows)):
        for column in range(rows.shape[1]):
            weights[index] += rows[index, column] * query[column]
    max_score, total = weights.max(), 0.0
    for index in range(len(rows)):
        weights[index] = math.exp(weights[index] - max_score)
        total += weights[index]
    for index in range(len(rows)):
        weights[index] /= total
        for column in range(rows.shape[1]):
            pooled[column] += weights[index] * rows[index, column]
    return weights


@kernel
def _compute_action(layers: tuple[Layer, ...], observation: Float32Array) -> Float32Array:
    """The twin of `learning.avoidance.networks.AvoidanceActor`."""
    ego, lstm, neighbors, headings, query, context, hidden, score, output = layers
    width = ego.shape[1]
    summary = np.zeros(3 * width, np.float32)  # The ego's, the neighbors' and the headings'.
    apply_dense_layer(ego, observation[HEADING_OFFSET - EGO_FEATURE_COUNT :], summary, 0.0)
    if len(lstm):
        inputs = np.zeros(EGO_FEATURE_COUNT + width, np.float32)
        gates, cell = np.empty(4 * width, np.float32), np.zeros(width, np.float32)
        for first in range(0, HEADING_OFFSET, EGO_FEATURE_COUNT):
            for column in range(EGO_FEATURE_COUNT):
                inputs[column] = observation[first + column]
            apply_dense_layer(lstm, inputs, gates, -np.inf)
            update_lstm_state(gates, cell, inputs[EGO_FEATURE_COUNT:])
        for column in range(width):
            summary[column] += inputs[EGO_FEATURE_COUNT + column]

    # Without attention the queries stay zero, which weights all rows equally.
    queries, score_query = np.zeros(2 * width, np.float32), np.zeros(width, np.float32)
    if len(query):
        apply_dense_layer(query, summary, queries, -np.inf)
        for column in range(width):
            score_query[column] = SCORE_GAIN * score[column, 0]
    _apply_attention(
        _encode_rows(neighbors, observation[NEIGHBOR_OFFSET:]), queries, summary[width:]
    )
    embedded = _encode_rows(headings, observation[HEADING_OFFSET:NEIGHBOR_OFFSET])
    _apply_attention(embedded, queries[width:], summary[2 * width :])
    offsets, rows = np.empty(width, np.float32), np.empty_like(embedded)
    apply_dense_layer(context, summary, offsets, -np.inf)
    for index in range(len(rows)):
        apply_dense_layer(hidden, embedded[index], rows[index], -np.inf)
        for column in range(width):
            rows[index, column] = max(rows[index, column] + offsets[column], 0)

    chosen, action = np.zeros(width, np.float32), np.empty(ACTION_DIM, np.float32)
    weights = _apply_attention(rows, score_query, chosen)
    apply_dense_layer(output, chosen, action, -np.inf)
    for axis in range(ACTION_DIM):
        if len(query):
            action[axis] *= RESIDUAL_GAINS[axis]
            for index in range(HEADING_COUNT):
                action[axis] += weights[index] * HEADING_LOGITS[index, axis]
        action[axis] = math.tanh(action[axis])
    return action


class AvoidancePolicy(StoredPolicy):
    """Maps an observation to an action."""

    task = "avoidance"

    @staticmethod
    def get_expected_shapes(tensors: Tensors) -> Shapes:
        width, uses_attention = tensors["encoder.ego.bias"].size, "score.weight" in tensors
        row_count = 1 if uses_attention else HEADING_COUNT
        encoder = get_linear_shapes(
            ego=(width, EGO_FEATURE_COUNT),
            neighbors=(width, NEIGHBOR_FEATURE_COUNT),
            headings=(width, row_count * HEADING_FEATURE_COUNT),
            context=(width, 3 * width),
            hidden=(width, width),
        )
        shapes = get_linear_shapes(output=(ACTION_DIM, width))
        if uses_attention:
            encoder |= get_linear_shapes(query=(2 * width, width))
            shapes |= get_linear_shapes(score=(1, width))
        if "encoder.lstm.weight_ih_l0" in tensors:
            encoder |= get_lstm_shapes("lstm", width, EGO_FEATURE_COUNT)
        return shapes | {f"encoder.{name}": shape for name, shape in encoder.items()}

    def __call__(self, observation: Float32Array) -> Float32Array:
        observation = np.array(observation, np.float32)
        if observation.shape != (OBSERVATION_SIZE,):
            raise InputError(
                f"observation has shape {observation.shape}, not ({OBSERVATION_SIZE},)"
            )
        return _compute_action(self._layers, observation)

    @cached_property
    def _layers(self) -> tuple[Layer, ...]:
        return tuple(pack_layer(self.tensors, name) for name in _LAYER_NAMES)


def compute_action(policy: PolicyFunction, observation: Float32Array) -> Float32Array:
    """Call `policy`, and check its result, since the kernels do not."""
    action = np.array(policy(observation), np.float32)
    if action.shape != (ACTION_DIM,) or not np.isfinite(action).all():
        raise InputError(f"policy returned {action}, not {ACTION_DIM} finite numbers")
    return action


def fly_straight(observation: Float32Array) -> Float32Array:
    """The policy that does not steer, and so leaves all avoidance to the safety filter."""
    return np.zeros(ACTION_DIM, np.float32)


def load_avoidance_policy(source: StrPath | None = None) -> PolicyFunction:
    """Load a policy file, a training run's directory, or the function named `module:attribute`.

    By default, return the shipped policy.
    """
    if source is None:
        return _load_default_policy()
    if not isinstance(source, str) or ":" not in source or Path(source).exists():
        return AvoidancePolicy.load(source)
    try:
        function = resolve_name(source)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"policy={source!r} is no file, and cannot be imported: {error}"
        ) from error
    if not callable(function):
        raise InputError(f"policy={source!r} is not callable")
    return function


@cache
def _load_default_policy() -> AvoidancePolicy:
    return AvoidancePolicy.load(Path(__file__).parent)
