"""Decoding of a network's outputs into detections, and non-maximum suppression."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import log
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from wingline.errors import InputError
from wingline.vision.detections import Boxes, Detections, compute_box_sizes

ModelOutputs = Sequence[NDArray[Any]]
Level = tuple[Callable[[NDArray[np.intp]], NDArray[Any]], NDArray[Any]]
"""A function from flat cell indices to rows of box logits, and the 1xHxWxC class logits."""

_MAX_CANDIDATE_COUNT = 3000


def decode_outputs(outputs: ModelOutputs, input_height_px: int, min_score: float) -> Detections:
    """Return every (box, class) pair above `min_score` in input pixels, by descending score."""
    output = outputs[0]
    if output.ndim == 4 and len(outputs) % 2 == 0:
        getters = [partial(each.reshape(-1, each.shape[3]).take, axis=0) for each in outputs[::2]]
        return decode_levels(zip(getters, outputs[1::2], strict=True), input_height_px, min_score)
    if output.ndim == 3 and output.shape[2] == 6:
        rows = output[0, output[0, :, 4] > min_score]
        detections = Detections.from_arrays(rows[:, :4], rows[:, 4], rows[:, 5])
    elif output.ndim == 3 and 4 < output.shape[1] < output.shape[2]:
        class_ids, cells = np.nonzero(output[0, 4:] > min_score)
        centers, half_sizes = output[0, :2, cells], output[0, 2:4, cells] / 2
        boxes = np.hstack([centers - half_sizes, centers + half_sizes])
        detections = Detections.from_arrays(boxes, output[0, 4 + class_ids, cells], class_ids)
    else:
        shape = "x".join(map(str, output.shape))
        raise InputError(f"the model's output is {shape}: expected 1xNx6 or 1x(4+classes)xN")
    return _select_candidates(detections)


def decode_levels(levels: Iterable[Level], input_height_px: int, min_score: float) -> Detections:
    """Decode a head's raw logits, as `decode_outputs` does."""
    parts = [_decode_level(*level, input_height_px, min_score) for level in levels]
    return _select_candidates(Detections.merge(parts))


def apply_nms(detections: Detections, max_iou: float, groups: Any) -> Detections:
    """Suppress boxes within each of `groups`. The result is in order of descending score."""
    if len(detections) < 2:
        return detections
    rectangles: Any = np.hstack([detections.boxes[:, :2], compute_box_sizes(detections.boxes)])
    scores: Any = detections.confidences
    indices = cv2.dnn.NMSBoxesBatched(rectangles, scores, groups.astype(np.int32), 0, max_iou)
    return detections[np.asarray(indices, int)]


def _select_candidates(detections: Detections) -> Detections:
    return detections[np.argsort(-detections.confidences, kind="stable")[:_MAX_CANDIDATE_COUNT]]


def _decode_level(
    get_box_logits: Callable[[NDArray[np.intp]], NDArray[Any]],
    class_logits: NDArray[Any],
    input_height_px: int,
    min_score: float,
) -> Detections:
    _, row_count, column_count, class_count = class_logits.shape
    logits, min_score = class_logits.reshape(-1), min(max(min_score, 1e-6), 1 - 1e-6)
    indices = np.flatnonzero(logits > np.float32(log(min_score / (1 - min_score))))
    cells, class_ids = np.divmod(indices, class_count)
    box_logits = get_box_logits(cells)
    distances = _decode_distances(box_logits.reshape(len(cells), 4, box_logits.shape[1] // 4))
    centers = np.stack([cells % column_count, cells // column_count], axis=1) + 0.5
    boxes = np.hstack([centers - distances[:, :2], centers + distances[:, 2:]])
    scores = 1 / (1 + np.exp(-logits[indices]))
    return Detections.from_arrays(boxes * (input_height_px / row_count), scores, class_ids)


def _decode_distances(logits: NDArray[Any]) -> Boxes:
    """Return the distances in cells to a box's four sides, as the means of softmax histograms."""
    if (bin_count := logits.shape[2]) == 1:
        return logits[..., 0]
    weights = np.exp(logits - logits.max(axis=2, keepdims=True))
    return (weights * np.arange(bin_count, dtype=np.float32)).sum(axis=2) / weights.sum(axis=2)
