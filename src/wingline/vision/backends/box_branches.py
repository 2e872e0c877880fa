"""The box branches of a YOLO head, evaluated only at the cells whose score passes the threshold.

Evaluated at every cell, they are nearly a quarter of YOLOv10n's arithmetic.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wingline.vision.backends.openvino_runtime import create_request, import_openvino, run_request

ov = import_openvino()
ops = ov.opset13

_CHUNK_SIZE = 8
_PATCH_OFFSETS = np.arange(-2, 3)  # The receptive field of two 3x3 convolutions.
# From the output to the input. Each activation is x * sigmoid(x), so x is the first input.
_LAYER_TYPES = ("Add", "Convolution", *("Multiply", "Add", "Convolution") * 2)
_KERNEL_SIDES = (3, 3, 1)

type Layer = tuple[NDArray[np.float32], NDArray[np.float32]]
"""A convolution's weights and biases."""


def detach_box_branches(model: Any) -> list[list[Layer]] | None:
    """Make each box output of `model` its branch's input, and return the branches' layers.

    Return None, and leave `model` unchanged, if its head is not that of YOLOv8 or a successor.
    """
    results = model.get_results()
    branches = [_match_branch(result) for result in results[::2]]
    if len(results) % 2 or not all(branches):
        return None
    layers = []
    for transpose, *nodes in branches:
        transpose.input(0).replace_source_output(nodes[-1].input_value(0))
        pairs = zip(nodes[::-3], nodes[-2::-3], strict=True)
        layers.append([(read_constant(conv, 1), read_constant(add, 1)) for conv, add in pairs])
    model.validate_nodes_and_infer_types()
    return layers


def read_constant(node: Any, input_index: int) -> NDArray[np.float32]:
    """Return the constant behind an input of `node`, which may be a reshape of it."""
    source = node.input_value(input_index).get_node()
    while source.get_type_name() != "Constant":
        source = source.input_value(0).get_node()
    return np.array(source.get_data(), np.float32)


class BoxBranch:
    """Evaluates one level's box branch in float32, on patches of its quantized input."""

    def __init__(
        self, layers: list[Layer], scales: NDArray[Any], zero_points: NDArray[Any]
    ) -> None:
        self._scales, self._zero_points = scales.astype(np.float32), zero_points.astype(np.float32)
        patches = ops.parameter([_CHUNK_SIZE, 5, 5, len(scales)], np.float32)
        mask = ops.parameter([_CHUNK_SIZE, 1, 3, 3], np.float32)
        x = ops.transpose(patches, [0, 3, 1, 2])
        for index, (weights, biases) in enumerate(layers):
            x = ops.convolution(x, ops.constant(weights), [1, 1], [0, 0], [0, 0], [1, 1])
            x = ops.add(x, ops.constant(biases.reshape(1, -1, 1, 1)))
            x = ops.swish(x) if index < 2 else x
            x = ops.multiply(x, mask) if index == 0 else x  # The second layer's zero padding.
        self._output_count = len(layers[-1][0])
        self._request = create_request(ov.Model([x], [patches, mask]), threads=1)

    def compute_logits(self, features: NDArray[Any], cells: NDArray[np.intp]) -> NDArray[Any]:
        """Return a row of box logits for each of `cells`, flat indices into 1xHxWxC `features`."""
        unique_cells, inverse = np.unique(cells, return_inverse=True)
        chunks = np.resize(unique_cells, (-(-len(unique_cells) // _CHUNK_SIZE), _CHUNK_SIZE))
        logits = np.empty((*chunks.shape, self._output_count), np.float32)
        _, row_count, column_count, _ = features.shape
        for chunk, output in zip(chunks, logits, strict=True):
            rows = (chunk // column_count)[:, None, None] + _PATCH_OFFSETS[:, None]
            columns = (chunk % column_count)[:, None, None] + _PATCH_OFFSETS
            mask = (rows >= 0) & (rows < row_count) & (columns >= 0) & (columns < column_count)
            patches = features[0, rows % row_count, columns % column_count] - self._zero_points
            patches *= self._scales
            patches[~mask] = 0
            inner_mask = mask[:, None, 1:-1, 1:-1].astype(np.float32)
            output[:] = run_request(self._request, [patches, inner_mask])[0][..., 0, 0]
        return logits.reshape(-1, self._output_count)[inverse]


def _match_branch(result: Any) -> list[Any]:
    """Return the output's transpose and then the nodes of `_LAYER_TYPES`, or an empty list."""
    nodes = [result.input_value(0).get_node()]
    if nodes[0].get_type_name() == "Convert":
        nodes = [nodes[0].input_value(0).get_node()]
    if nodes[0].get_type_name() != "Transpose":
        return []
    for type_name in _LAYER_TYPES:
        nodes.append(node := nodes[-1].input_value(0).get_node())
        if node.get_type_name() != type_name or (type_name == "Multiply" and not _is_silu(node)):
            return []
    for node, side in zip(nodes[::-3], _KERNEL_SIDES, strict=False):
        attributes = node.get_attributes()
        geometry = [attributes[name] for name in ("strides", "dilations", "pads_begin")]
        geometry.append(list(node.input_value(1).get_shape())[2:])
        if geometry != [[1, 1], [1, 1], [side // 2] * 2, [side] * 2]:
            return []
    return nodes


def _is_silu(multiply: Any) -> bool:
    gate = multiply.input_value(1).get_node()
    return gate.get_type_name() == "Sigmoid" and gate.input_value(0) == multiply.input_value(0)
