"""What a model's scores mean, and the scales at which it detects best."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wingline.errors import InputError
from wingline.vision.classes import is_coco_model
from wingline.vision.detections import Detections, compute_box_sizes

DEFAULT_CONFIDENCE = 0.25

_VEHICLE_CLASSES = ("bicycle", "car", "motorcycle", "bus", "truck")
# Fitted on VisDrone: COCO's weights give targets seen from above low scores.
_COCO_AERIAL_THRESHOLD = 0.025
# It rises for large boxes, and to this for persons in a scene whose best person scores as in a
# photograph from the ground: there, a low score is a false positive.
_CLOSE_RANGE_THRESHOLD = 0.32
_LARGE_BOX_FRACTION = 0.04
_CLOSE_RANGE_SCORES = (0.65, 0.9)
# In an image, a logistic fit divides it by a prior for each box. That rises with the number of
# similar boxes, as in a crowd or a car park, and falls with the scene's three highest scores.
_PRIOR_SCALE, _PERSON_PRIOR, _DENSITY_EXPONENT, _TOP_SCORE_SLOPE = 0.625, 1.7, 0.92, -2.03
_SIMILAR_LOG_SIZE, _MIN_SIMILAR_SCORE = 0.4, 0.02
MAX_PRIOR = 8.0
# What COCO's weights call a car from straight above, and a bus from the front.
_COCO_PROXY_CLASSES = ("cell phone", "train")
_COCO_BOAT_THRESHOLD = 0.1
_MIN_SCORE_FRACTION = 0.25
_MIN_SCORE = 0.002  # Below it, the candidates are too many to fuse.


@dataclass(frozen=True)
class TrainingInfo:
    """The `wingline_*` metadata of a fine-tuned model. Each value is None if it is absent."""

    scale: float | None = None
    """Input pixels per image pixel."""
    target_size_px: float | None = None
    """The median longer side of the labels, in input pixels."""
    confidence: float | None = None
    """The raw score threshold with the best F1."""

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, object]) -> TrainingInfo:
        values = {}
        for name, limit in (("scale", 100), ("target_size_px", inf), ("confidence", 1)):
            if (text := metadata.get(key := f"wingline_{name}")) is None:
                continue
            try:
                values[name] = float(str(text))
            except ValueError:
                values[name] = 0
            if not 0 < values[name] < limit:
                raise InputError(f"the model's {key}={text!r} must be between 0 and {limit}")
        return cls(**values)


class ScoreCalibration:
    """Maps raw scores to confidences, so that each class's best threshold is DEFAULT_CONFIDENCE.

    The arrays are indexed by class id. Their last two entries are for the negative ids.
    """

    def __init__(self, names: Sequence[str], training: TrainingInfo, is_nms_free: bool) -> None:
        self.is_nms_free = is_nms_free
        self.thresholds = np.full(len(names) + 2, DEFAULT_CONFIDENCE)
        """The raw score that maps to DEFAULT_CONFIDENCE, for a small box with a prior of 1."""
        self.groups = np.arange(len(names) + 2)
        """Overlapping boxes of one group are one target."""
        self.proxy_ids, self.proxy_group = list[int](), -1
        """The boxes of these classes also add to the scores of that group."""
        self._person_id: int | None = None
        if training.scale or training.confidence:
            self.thresholds[:-2], self.groups[:] = training.confidence or DEFAULT_CONFIDENCE, 0
            self.groups[[index for index, name in enumerate(names) if name == "person"]] = 1
        elif is_coco_model(names):
            vehicle_ids = [names.index(name) for name in _VEHICLE_CLASSES]
            self._person_id = names.index("person")
            self.thresholds[[self._person_id, *vehicle_ids]] = _COCO_AERIAL_THRESHOLD
            self.thresholds[boat_id := names.index("boat")] = _COCO_BOAT_THRESHOLD
            self.groups[[*vehicle_ids, boat_id]] = self.proxy_group = vehicle_ids[0]
            self.proxy_ids = [i for i, name in enumerate(names) if name in _COCO_PROXY_CLASSES]

    def find_top_person_score(self, detections: Detections) -> float:
        return float(detections.confidences[detections.class_ids == self._person_id].max(initial=0))

    def compute_priors(self, detections: Detections) -> NDArray[Any]:
        """Return how much the other boxes of one image raise the odds of each."""
        if self._person_id is None:
            return np.ones(len(detections))
        scores, is_person = detections.confidences, detections.class_ids == self._person_id
        is_vehicle = self.groups[detections.class_ids] == self.proxy_group
        log_sizes = np.log(compute_box_sizes(detections.boxes).max(axis=1).clip(1))
        weights, priors = np.sqrt(scores) * (scores > _MIN_SIMILAR_SCORE), np.ones(len(scores))
        top_score = np.sort(scores[is_person | is_vehicle])[-3:].sum() / 3
        grid = np.linspace(0, log_sizes.max(initial=1), 200)
        for rows, scale in ((is_person, _PERSON_PRIOR * _PRIOR_SCALE), (is_vehicle, _PRIOR_SCALE)):
            kernel = np.exp(-(((grid[:, None] - log_sizes[rows]) / _SIMILAR_LOG_SIZE) ** 2) / 2)
            densities = np.interp(log_sizes[rows], grid, (kernel * weights[rows]).sum(axis=1))
            counts = 1 + (densities - weights[rows]).clip(0)
            priors[rows] = scale * counts**_DENSITY_EXPONENT * np.exp(_TOP_SCORE_SLOPE * top_score)
        return priors.clip(max=MAX_PRIOR)

    def compute_confidences(
        self, detections: Detections, frame_side_px: int, top_person_score: float, priors: Any = 1
    ) -> NDArray[Any]:
        """Return the confidences for the raw scores in `detections`, in a scene of that kind."""
        thresholds = self.thresholds[detections.class_ids] / priors
        if self._person_id is not None:
            fractions = compute_box_sizes(detections.boxes).max(axis=1) / frame_side_px
            exponent = np.interp(top_person_score, _CLOSE_RANGE_SCORES, (0, 1))
            exponents = exponent * (detections.class_ids == self._person_id)
            factors = (_CLOSE_RANGE_THRESHOLD / thresholds) ** exponents
            factors = np.maximum(factors, fractions / _LARGE_BOX_FRACTION)
            limits = np.where(exponents > 0, _CLOSE_RANGE_THRESHOLD, DEFAULT_CONFIDENCE)
            thresholds = np.minimum(thresholds * factors, limits)
        return move_threshold(detections.confidences, thresholds, DEFAULT_CONFIDENCE)

    def compute_raw_thresholds(self, confidence: float) -> NDArray[Any]:
        """Return, by class id, the raw score of a small box with this confidence."""
        return move_threshold(confidence, DEFAULT_CONFIDENCE, self.thresholds)

    def compute_min_score(self, confidence: float, class_ids: Sequence[int]) -> float:
        """Return the lowest raw score that is worth decoding as evidence for these classes."""
        threshold = self.compute_raw_thresholds(confidence)[list(class_ids)].min(initial=1)
        return float(max(_MIN_SCORE_FRACTION * threshold, _MIN_SCORE))


def move_threshold(scores: Any, source: Any, destination: Any) -> NDArray[Any]:
    """Multiply the odds of `scores` by the factor that maps `source` to `destination`."""
    odds = scores * (destination * (1 - source))
    return np.asarray(odds / (odds + (1 - scores) * (source * (1 - destination))))
