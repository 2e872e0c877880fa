"""Compiled neural network layers, for running trained actors without torch."""

import math

import numpy as np
from numpy.typing import NDArray

from wingline.planning.jit import leaf_kernel

Layer = NDArray[np.float32]
"""One row per input, then a row of biases. An absent layer is empty."""


def pack_layer(tensors: dict[str, NDArray[np.float32]], name: str) -> Layer:
    """Return the linear layer or LSTM `name` of a torch state."""
    parts = {key: tensors[key] for key in sorted(tensors) if key.startswith(f"{name}.")}
    if not parts:
        return np.zeros((0, 0), np.float32)
    # An LSTM has input (ih) and hidden-state (hh) weights, in that order, and two biases.
    weights = [part.T for key, part in reversed(parts.items()) if ".weight" in key]
    bias = sum(part for key, part in parts.items() if ".bias" in key)
    return np.ascontiguousarray(np.vstack([*weights, bias]), np.float32)


@leaf_kernel
def apply_dense_layer(
    layer: Layer, inputs: NDArray[np.float32], outputs: NDArray[np.float32], floor: float
) -> None:
    """Set `outputs = max(layer(inputs), floor)`, in loops that the compiler vectorizes."""
    width = layer.shape[1]
    for column in range(width):
        outputs[column] = layer[len(layer) - 1, column]
    for index in range(len(layer) - 1):
        value = inputs[index]
        if value != 0:
            for column in range(width):
                outputs[column] += value * layer[index, column]
    for column in range(width):
        outputs[column] = max(outputs[column], floor)


@leaf_kernel
def _apply_sigmoid(value: float) -> float:
    return 1 / (1 + math.exp(-value))


@leaf_kernel
def update_lstm_state(
    gates: NDArray[np.float32], cell: NDArray[np.float32], hidden: NDArray[np.float32]
) -> None:
    """Update `cell` and write `hidden`, from the input, forget, candidate and output `gates`."""
    width = len(cell)
    for unit in range(width):
        candidate = 2 * _apply_sigmoid(2.0 * gates[2 * width + unit]) - 1
        retained = _apply_sigmoid(1.0 * gates[width + unit]) * cell[unit]
        cell[unit] = retained + _apply_sigmoid(1.0 * gates[unit]) * candidate
        squashed = 2 * _apply_sigmoid(2.0 * cell[unit]) - 1
        hidden[unit] = _apply_sigmoid(1.0 * gates[3 * width + unit]) * squashed
