"""Activation ranges for INT8, measured on synthetic images so that a model needs no data."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from wingline.vision.backends.openvino_runtime import create_request, import_openvino, run_request
from wingline.vision.detections import Image

CONVOLUTION_TYPES = ("Convolution", "GroupConvolution")
TRANSPARENT_TYPES = ("Concat", "Split", "VariadicSplit", "MaxPool", "Interpolate")
"""Operators that only move values, so that they apply to quantized tensors unchanged."""

CALIBRATION_IMAGE_COUNT = 6
_SHAPE_COUNTS = (500, 200, 60)

type ActivationStats = dict[str, NDArray[np.float32]]
"""By tensor key, three rows: each channel's minimum, maximum and mean."""


def get_tensor_key(output: Any) -> str:
    return f"{output.get_node().get_friendly_name()}:{output.get_index()}"


def get_data_inputs(node: Any) -> list[Any]:
    return list(node.inputs() if node.get_type_name() == "Concat" else node.inputs()[:1])


def measure_activations(model: Any, height_px: int, width_px: int) -> ActivationStats:
    """Return the statistics of each tensor that reaches a convolution unchanged."""
    convolutions = [op for op in model.get_ordered_ops() if op.get_type_name() in CONVOLUTION_TYPES]
    tensors = {
        get_tensor_key(source): source
        for node in convolutions
        for source in _iter_sources(node.input_value(0))
    }
    probe = import_openvino().Model(list(tensors.values()), model.get_parameters())
    request, samples = create_request(probe, threads=1), []
    for seed in range(CALIBRATION_IMAGE_COUNT):
        outputs = run_request(request, generate_calibration_image(height_px, width_px, seed))
        channels = [output.reshape(output.shape[1], -1) for output in outputs]
        samples.append([[each.min(1), each.max(1), each.mean(1)] for each in channels])
    stats = {}
    for key, rows in zip(tensors, zip(*samples, strict=True), strict=True):
        minima, maxima, means = np.array(rows).transpose(1, 0, 2)
        # The coarse grid hides the last bits, which differ between instruction sets.
        stats[key] = np.round(np.array([minima.min(0), maxima.max(0), means.mean(0)]) * 32) / 32
    return stats


def generate_calibration_image(height_px: int, width_px: int, seed: int) -> Image:
    """Return a network input of overlapping shapes and gratings, of every size and contrast."""
    rng, image = np.random.default_rng(seed), np.full((height_px, width_px, 3), 114, np.uint8)
    for radius in np.geomspace(width_px / 3, 2 + seed % 3 * 3, _SHAPE_COUNTS[seed % 3]):
        center = rng.integers([width_px, height_px])
        color = (rng.uniform(-40, 295) + rng.normal(0, rng.choice([10, 80]), 3)).clip(0, 255)
        _draw_shape(image, rng, center, radius, color.tolist())
    if seed % 2:  # Like an enlarged and letterboxed tile.
        image[:] = cv2.GaussianBlur(image, (0, 0), 1.2)
        image[:, : width_px // 7] = 114
    return image[None]


def _draw_shape(
    image: Image, rng: np.random.Generator, center: NDArray[Any], radius: float, color: list[float]
) -> None:
    shape_index, axes = rng.integers(4), (rng.uniform(0.15, 1, 2) * radius).astype(int)
    if shape_index == 0:
        angle_deg = rng.uniform(0, 180)
        cv2.ellipse(image, center.tolist(), axes.tolist(), angle_deg, 0, 360, color, cv2.FILLED)
    elif shape_index == 1:
        cv2.rectangle(image, (center - axes).tolist(), (center + axes).tolist(), color, cv2.FILLED)
    elif shape_index == 2:
        line = center + np.outer([0, 1], rng.normal(0, radius, 2))
        lines = line + np.arange(rng.integers(1, 8))[:, None, None] * rng.normal(0, 5, 2)
        cv2.polylines(image, list(lines.astype(np.int32)), False, color, 1, cv2.LINE_AA)
    else:
        vertices = center + rng.normal(0, radius / 2, (5, 2))
        cv2.fillPoly(image, [vertices.astype(np.int32)], color, cv2.LINE_AA)


def _iter_sources(tensor: Any) -> Iterator[Any]:
    if (node := tensor.get_node()).get_type_name() in TRANSPARENT_TYPES:
        for entry in get_data_inputs(node):
            yield from _iter_sources(entry.get_source_output())
    else:
        yield tensor
