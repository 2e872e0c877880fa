"""The fusion of passes, and the calibration of scores."""

import numpy as np
import pytest

from wingline.vision.calibration import ScoreCalibration, TrainingInfo
from wingline.vision.classes import COCO_CLASS_NAMES
from wingline.vision.detections import Detections
from wingline.vision.fusion import fuse_passes, penalize_nested_boxes
from wingline.vision.tiles import SearchedRegion

COCO = ScoreCalibration(COCO_CLASS_NAMES, TrainingInfo(), is_nms_free=True)
PERSON, CAR, BUS, TRAIN, TRUCK = 0, 2, 5, 6, 7
BOX = [100, 100, 140, 130]
IN_VIEW, ELSEWHERE = SearchedRegion((0, 0, 640, 384), 1.0), SearchedRegion((600, 0, 1240, 384), 1.0)


def create_detections(scores_by_class, box=BOX):
    boxes = [box] * len(scores_by_class)
    return Detections.from_arrays(boxes, list(scores_by_class.values()), list(scores_by_class))


def fuse_scores(*passes, calibration=COCO):
    parts = [create_detections(scores_by_class) for scores_by_class, _ in passes]
    fused = fuse_passes(parts, [each for _, each in passes], calibration, [PERSON, CAR, BUS, TRUCK])
    return dict(zip(fused.class_ids.tolist(), fused.confidences.tolist(), strict=True))


def test_only_a_pass_that_has_the_target_in_view_lowers_its_score():
    assert fuse_scores(({CAR: 0.4}, IN_VIEW), ({}, ELSEWHERE)) == pytest.approx({CAR: 0.4})
    assert fuse_scores(({CAR: 0.4}, IN_VIEW), ({}, IN_VIEW)) == pytest.approx({CAR: 0.1})


def test_a_miss_at_a_scale_that_is_too_coarse_counts_little():
    coarse = SearchedRegion((0, 0, 6400, 3840), 0.1)
    assert fuse_scores(({CAR: 0.4}, IN_VIEW), ({}, coarse))[CAR] > 0.35


def test_vehicle_classes_add_up_but_a_rider_stays_separate():
    scores = fuse_scores(({CAR: 0.2, TRUCK: 0.1, PERSON: 0.1}, IN_VIEW))
    assert scores == pytest.approx({CAR: 0.3, PERSON: 0.1})


def test_the_scores_of_a_one_to_many_head_do_not_add_up():
    calibration = ScoreCalibration(COCO_CLASS_NAMES, TrainingInfo(), is_nms_free=False)
    scores = fuse_scores(({CAR: 0.2, TRUCK: 0.1}, IN_VIEW), calibration=calibration)
    assert scores == pytest.approx({CAR: 0.2})


def test_a_bus_that_is_taken_for_a_train_is_detected_but_a_train_is_not():
    assert fuse_scores(({TRAIN: 0.5, BUS: 0.05}, IN_VIEW)) == pytest.approx({BUS: 0.55})
    assert fuse_scores(({TRAIN: 0.5}, IN_VIEW)) == {}


@pytest.mark.parametrize(("score", "count"), [(0.6, 2), (0.1, 1)])
def test_overlapping_boxes_are_two_targets_only_if_both_score_high(score, count):
    part = Detections.from_arrays([BOX, np.add(BOX, [14, 0, 14, 0])], [0.8, score], PERSON)
    assert len(fuse_passes([part], [IN_VIEW], COCO, [PERSON])) == count


def test_a_part_of_a_better_box_is_penalized():
    boxes = [BOX, [105, 105, 115, 115], [300, 300, 310, 310]]
    penalized = penalize_nested_boxes(
        Detections.from_arrays(boxes, [0.8, 0.5, 0.5], CAR), COCO.groups
    )
    assert penalized.confidences == pytest.approx([0.8, 0.15, 0.5])


def test_a_low_score_is_enough_only_for_a_small_box_in_an_aerial_scene():
    small, large = (create_detections({PERSON: 0.08}, box) for box in (BOX, [0, 0, 400, 900]))
    assert COCO.compute_confidences(small, 1400, top_person_score=0.5) > 0.25
    assert COCO.compute_confidences(small, 1400, top_person_score=0.95) < 0.08
    assert COCO.compute_confidences(large, 1400, top_person_score=0.5) == pytest.approx([0.08])


def test_boxes_of_a_similar_size_raise_each_others_priors():
    boxes = [np.add(BOX, 50 * index) for index in range(8)] + [[0, 0, 400, 400]]
    priors = COCO.compute_priors(Detections.from_arrays([*boxes, BOX], 0.3, [CAR] * 9 + [TRAIN]))
    assert priors[0] > 3 * priors[8]
    assert priors[9] == 1
    assert not len(COCO.compute_priors(Detections.create_empty()))


@pytest.mark.parametrize(("threshold", "score"), [(0.4, 0.4), (None, 0.25)])
def test_a_fine_tuned_models_threshold_becomes_the_default_confidence(threshold, score):
    calibration = ScoreCalibration(["person"], TrainingInfo(1, 24, threshold), is_nms_free=False)
    detections = Detections.from_arrays([BOX] * 3, [0, score, 1], PERSON)
    assert calibration.compute_confidences(detections, 640, 0.9) == pytest.approx([0, 0.25, 1])
    assert np.isclose(calibration.compute_raw_thresholds(0.25)[PERSON], score)
