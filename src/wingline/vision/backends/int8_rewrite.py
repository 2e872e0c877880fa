"""Rewriting an OpenVINO model so that its convolutions run on 8-bit integers.

Each activation becomes uint8 codes where it is produced, with a scale and a zero point for each
channel. The codes pass through concatenations unchanged, and the scales fold into the weights.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wingline.vision.backends.box_branches import read_constant
from wingline.vision.backends.int8_calibration import (
    CONVOLUTION_TYPES,
    TRANSPARENT_TYPES,
    ActivationStats,
    get_data_inputs,
    get_tensor_key,
)
from wingline.vision.backends.openvino_runtime import import_openvino

ops = import_openvino().opset13

_MAX_CODE = 255
_MAX_WEIGHT = 127
_SILU_MINIMUM = -0.2785
# By a tensor's stride: the exponent of a channel's own maximum against the tensor's, and the
# headroom. Synthetic images saturate the edge filters, but barely excite the deep features.
_RANGE_RULES = {2: (0.5, 0.8), 4: (0.5, 0.8), 8: (0.4, 1.5), 16: (0.4, 2.0), 32: (0.4, 2.3)}


class Quantization(NamedTuple):
    """For each channel, value = scale * (code - zero point)."""

    scales: NDArray[Any]
    zero_points: NDArray[Any]
    means: NDArray[Any]


def quantize_model(model: Any, stats: ActivationStats) -> list[Quantization | None]:
    """Rewrite `model` in place. Return the quantization of each output, or None if it is float."""
    parameter = model.get_parameters()[0]
    encoded: dict[str, Quantization] = {}
    transposes = [_find_output_transpose(result) for result in model.get_results()]
    transpose_names = {node.get_friendly_name() for node in transposes}
    for node in model.get_ordered_ops():
        type_name = node.get_type_name()
        keys = [get_tensor_key(entry.get_source_output()) for entry in get_data_inputs(node)]
        is_encoded = bool(keys) and all(key in encoded for key in keys)
        if is_encoded and type_name in CONVOLUTION_TYPES:
            _quantize_convolution(node, encoded[keys[0]])
        elif is_encoded and type_name in TRANSPARENT_TYPES:
            encoded |= _propagate_quantization(node, [encoded[key] for key in keys])
        elif node.get_friendly_name() not in transpose_names:
            _decode_inputs(node, encoded)
        for output in node.outputs():
            if (key := get_tensor_key(output)) in stats:
                codes, quantization = _encode_tensor(output, stats[key], parameter)
                encoded[get_tensor_key(codes)] = quantization
    outputs = [encoded.get(get_tensor_key(node.input_value(0))) for node in transposes]
    for node, output_quantization in zip(transposes, outputs, strict=True):
        if output_quantization:
            node.input(0).replace_source_output(ops.convert(node.input_value(0), "u8").output(0))
    for result, node in zip(model.get_results(), transposes, strict=True):
        result.input(0).replace_source_output(node.output(0))
    model.validate_nodes_and_infer_types()
    return outputs


def quantize_weights(weights: NDArray[Any]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Return the codes of OxIxHxW `weights`, and a scale for each output channel.

    Without VNNI, x86 sums the products of two adjacent input channels in 16 bits, and saturates.
    The scale keeps each such pair's sum within 128, so that all processors give the same result.
    """
    padded = np.pad(weights, [(0, 0), (0, weights.shape[1] % 2), (0, 0), (0, 0)])
    even, odd = padded[:, ::2], padded[:, 1::2]
    peaks = np.abs(np.hstack([even, odd, even + odd])).max(axis=(1, 2, 3), keepdims=True)
    scales = (peaks.clip(1e-12) / (_MAX_WEIGHT - 1)).astype(np.float32)
    exact = (weights / scales).reshape(*weights.shape[:2], -1)
    # Each kernel's sum is rounded correctly too, which keeps its response to a uniform input.
    codes = exact.round()
    errors = codes - exact
    excess = errors.sum(axis=2, keepdims=True).round()
    ranks = np.argsort(np.argsort(-errors * np.sign(excess), 2, kind="stable"), 2, kind="stable")
    codes -= np.sign(excess) * (ranks < np.abs(excess))
    return codes.reshape(weights.shape).astype(np.int8), scales


def _quantize_convolution(node: Any, source: Quantization) -> None:
    weights, shape = read_constant(node, 1), list(node.input_value(1).get_shape())
    group_count = shape[0] if node.get_type_name() == "GroupConvolution" else 1
    # For each output channel, the values of its input channels.
    scales, means = (
        np.repeat(values.reshape(group_count, -1, 1, 1), len(weights) // group_count, axis=0)
        for values in (source.scales, source.means)
    )
    codes, steps = quantize_weights(weights * scales)
    decoded = ops.multiply(ops.convert(ops.constant(codes), "f32"), ops.constant(steps))
    if len(shape) != weights.ndim:
        decoded = ops.reshape(decoded, shape, False)
    node.input(1).replace_source_output(decoded.output(0))
    if source.zero_points.any():
        centered = ops.subtract(node.input_value(0), _create_constant(source.zero_points))
        node.input(0).replace_source_output(centered.output(0))
    consumer, *others = (entry.get_node() for entry in node.output(0).get_target_inputs())
    if consumer.get_type_name() == "Add" and not others:  # Cancel the mean rounding error.
        errors = ((codes * steps / scales - weights) * means).sum(axis=(1, 2, 3))
        biases = ops.subtract(consumer.input_value(1), _create_constant(errors))
        consumer.input(1).replace_source_output(biases.output(0))


def _propagate_quantization(node: Any, sources: list[Quantization]) -> dict[str, Quantization]:
    table, outputs = np.concatenate(sources, axis=1), node.outputs()
    parts = [table]
    if "Split" in node.get_type_name():
        parts = np.split(table, np.cumsum([each.get_shape()[1] for each in outputs[:-1]]), axis=1)
    pairs = zip(outputs, parts, strict=False)  # A MaxPool's second output holds indices.
    return {get_tensor_key(output): Quantization(*part) for output, part in pairs}


def _decode_inputs(node: Any, encoded: dict[str, Quantization]) -> None:
    for entry in node.inputs():
        if source := encoded.get(get_tensor_key(codes := entry.get_source_output())):
            centered = ops.subtract(codes, _create_constant(source.zero_points))
            values = ops.multiply(centered, _create_constant(source.scales))
            entry.replace_source_output(values.output(0))


def _encode_tensor(output: Any, stats: NDArray[Any], parameter: Any) -> tuple[Any, Quantization]:
    """Give the consumers of `output` its codes instead. Return these, and their quantization."""
    consumers, (minima, maxima, means) = output.get_target_inputs(), stats
    stride = parameter.get_shape()[2] // output.get_shape()[3]
    if stride == 1:  # The image, whose bytes are its codes.
        quantization = Quantization(np.full(3, 1 / _MAX_CODE), np.zeros(3), means)
        output = ops.convert(ops.transpose(parameter, [0, 3, 1, 2]), "f32")
        limits = [np.zeros(1), np.full(1, _MAX_CODE)]
    else:
        exponent, headroom = _RANGE_RULES.get(stride, _RANGE_RULES[32])
        highs = np.maximum(maxima, max(np.median(maxima) / 4, 0.03))
        highs = headroom * highs**exponent * highs.max() ** (1 - exponent)
        lows = np.minimum(minima * max(headroom, 1), _SILU_MINIMUM)
        if minima.min() > 1.1 * _SILU_MINIMUM:
            lows[:] = _SILU_MINIMUM
        zero_points = np.ceil(-lows / (highs - lows) * _MAX_CODE).clip(max=_MAX_CODE - 1)
        quantization = Quantization(highs / (_MAX_CODE - zero_points), zero_points, means)
        limits = [-zero_points * quantization.scales, highs]
    arguments = [*map(_create_constant, limits), _create_constant(0), _create_constant(_MAX_CODE)]
    codes = ops.fake_quantize(output, *arguments, _MAX_CODE + 1).output(0)
    for consumer in consumers:
        consumer.replace_source_output(codes)
    return codes, quantization


def _find_output_transpose(result: Any) -> Any:
    node = result.input_value(0).get_node()
    return node if node.get_type_name() == "Transpose" else node.input_value(0).get_node()


def _create_constant(channel_values: ArrayLike) -> Any:
    return ops.constant(np.asarray(channel_values, np.float32).reshape(1, -1, 1, 1))
