"""Comparison of a back end's outputs with the ONNX model's, to detect precision failures."""

import cv2
import numpy as np

from wingline.vision.detections import Image
from wingline.vision.postprocessing import ModelOutputs

MAX_OUTPUT_DEVIATION = {"fp32": 0.1, "fp16": 0.1, "int8": 0.25}


def generate_test_image(height: int, width: int) -> Image:
    """Return a network input with edges and colors at every scale, like a photograph."""
    rng, image = np.random.default_rng(0), np.full((height, width, 3), 114, np.uint8)
    for radius in np.geomspace(width / 4, 2, 600).tolist():
        center = rng.integers([width, height]).tolist()
        axes = (rng.uniform(0.3, 1, 2) * radius).astype(int).tolist()
        color = (rng.integers(30, 200) + rng.integers(0, 55, 3)).tolist()
        cv2.ellipse(image, center, axes, rng.uniform(0, 180), 0, 360, color, cv2.FILLED)
    return cv2.GaussianBlur(image, (3, 3), 0)[None]


def compute_output_deviation(outputs: ModelOutputs, reference: ModelOutputs) -> float:
    """Return the maximum normalized RMS error, or infinity for NaN or a shape mismatch."""
    if [output.shape for output in outputs] != [output.shape for output in reference]:
        return np.inf
    pairs, errors = [], []
    for actual, expected in zip(outputs, reference, strict=True):
        if expected.ndim != 3:
            pairs.append((actual, expected))
        elif expected.shape[2] == 6:  # Rows with similar scores may swap, so sort each column.
            pairs += [(np.sort(actual[0, :, i]), np.sort(expected[0, :, i])) for i in range(5)]
        else:
            pairs += [(actual[:, :4], expected[:, :4]), (actual[:, 4:], expected[:, 4:])]
    for actual, expected in pairs:
        # Without a target, the class logits have a low variance and a large negative mean.
        scale = max(expected.std(), abs(expected.mean()) / 5, 0.01)
        errors.append(np.sqrt(np.mean((actual - expected) ** 2)) / scale)
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))
