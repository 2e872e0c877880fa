"""Scoring of a model on labelled images, as `Detector` runs it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wingline.settings import StrictModel
from wingline.vision.classes import get_default_classes
from wingline.vision.detections import Detections, Mask, compute_iou
from wingline.vision.detector import Detector
from wingline.vision.finetuning.dataset import LabelledImage
from wingline.vision.images import load_image

MIN_IOU = 0.3
"""An error of two pixels already takes a small target's IoU below the more common 0.5."""

_THRESHOLDS = np.arange(5, 91) / 100
_F1_TOLERANCE = 0.005


class Scores(StrictModel):
    """A box matches a label of any class. `class_accuracy` is over the matched boxes."""

    recall: float
    precision: float
    f1: float
    class_accuracy: float


@dataclass(frozen=True, eq=False)
class MatchTable:
    """One row for each detection in a set of images."""

    confidences: NDArray[np.float32]
    is_matched: Mask
    has_correct_class: Mask
    label_count: int

    def compute_scores(self, min_confidence: float = 0) -> Scores:
        is_selected = self.confidences >= min_confidence
        box_count, match_count = int(is_selected.sum()), int(self.is_matched[is_selected].sum())
        return Scores(
            recall=match_count / max(self.label_count, 1),
            precision=match_count / max(box_count, 1),
            f1=2 * match_count / max(box_count + self.label_count, 1),
            class_accuracy=int(self.has_correct_class[is_selected].sum()) / max(match_count, 1),
        )

    def find_best_threshold(self) -> float:
        """Return the middle of the thresholds with about the best F1, which is a noisy curve."""
        f1 = np.array([self.compute_scores(threshold).f1 for threshold in _THRESHOLDS])
        best = _THRESHOLDS[f1 >= f1.max() - _F1_TOLERANCE]
        return float(best[(len(best) - 1) // 2])


def evaluate_detector(
    detector: Detector, images: Iterable[LabelledImage], class_names: Sequence[str]
) -> MatchTable:
    """Match the detections to the labels, whose ids index `class_names`."""
    label_ids = {name.casefold(): index for index, name in enumerate(class_names)}
    relevant_ids = _select_relevant_ids(detector.names, label_ids.keys())
    id_map = np.array([label_ids.get(name.casefold(), -1) for name in detector.names])
    confidences, is_matched, has_correct_class, label_count = [], [], [], 0
    for image in images:
        bgr = load_image(image.path)
        labels, detections = image.to_detections(bgr.shape), detector.detect(bgr)
        detections = detections[np.isin(detections.class_ids, relevant_ids)]
        indices = match_labels(detections, labels)
        expected_ids = np.append(labels.class_ids, -1)[indices]
        confidences.append(detections.confidences)
        is_matched.append(indices >= 0)
        has_correct_class.append((indices >= 0) & (id_map[detections.class_ids] == expected_ids))
        label_count += len(labels)
    return MatchTable(
        np.hstack(confidences), np.hstack(is_matched), np.hstack(has_correct_class), label_count
    )


def match_labels(detections: Detections, labels: Detections) -> NDArray[np.intp]:
    """Return each detection's label index, or -1. A more confident detection chooses first."""
    ious, indices = compute_iou(detections.boxes, labels.boxes), np.full(len(detections), -1)
    for row in np.argsort(-detections.confidences, kind="stable"):
        if ious[row].max(initial=0) >= MIN_IOU:
            indices[row] = ious[row].argmax()
            ious[:, indices[row]] = 0
    return indices


def _select_relevant_ids(model_names: Sequence[str], label_names: Collection[str]) -> list[int]:
    """Return the model's classes that are labelled, and its defaults if it lacks a labelled one."""
    names, relevant_names = [name.casefold() for name in model_names], set(label_names)
    if not relevant_names <= set(names):
        relevant_names.update(map(str.casefold, get_default_classes(model_names)))
    return [index for index, name in enumerate(names) if name in relevant_names]
