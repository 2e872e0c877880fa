import cv2
import numpy as np
import pytest

from tests.vision.models import draw_square, generate_ground_image
from wingline.vision.anomalies import detect_anomalies
from wingline.vision.detections import ANOMALY_CLASS_ID, compute_box_centers
from wingline.vision.detector import Detector
from wingline.vision.pipeline import Pipeline

GRAY = generate_ground_image(320, 240)
GRASS = (GRAY * [0.35, 0.75, 0.5]).astype(np.uint8)
COLD_GROUND = GRAY // 5 + 40


def find_confident_anomalies(image):
    detections = detect_anomalies(image)
    return detections[detections.confidences >= 0.25]


@pytest.mark.parametrize("length_px", [12, 30, 60])
@pytest.mark.parametrize(
    ("ground", "color"),
    [(GRASS, (40, 40, 190)), (GRASS, (170, 90, 40)), (COLD_GROUND, (220, 220, 220))],
)
def test_a_lying_figure_gets_one_box(ground, color, length_px):
    image = ground.copy()
    cv2.ellipse(image, (200, 100), (length_px // 2, length_px // 5), 30, 0, 360, color, cv2.FILLED)
    detections = find_confident_anomalies(image)
    assert compute_box_centers(detections.boxes) == pytest.approx(np.array([[200, 100]]), abs=5)
    assert detections.class_ids.tolist() == [ANOMALY_CLASS_ID]


@pytest.mark.parametrize("ground", [GRASS, COLD_GROUND])
def test_a_road_and_a_large_roof_are_not_anomalies(ground):
    image = ground.copy()
    cv2.line(image, (0, 10), (320, 40), (200, 200, 200), 5)
    image[100:, 150:] = 200
    assert not len(find_confident_anomalies(image))


def test_a_warm_figure_is_found_in_16_bit_noise():
    counts = np.random.default_rng(0).normal(8000, 5, (240, 320)).astype(np.uint16)
    assert not len(find_confident_anomalies(counts))
    counts[100:106, 50:66] += 60
    assert len(find_confident_anomalies(counts)) == 1


@pytest.mark.parametrize("image", [GRASS[:1, :1], GRASS[:31, :31] * 0, GRASS * 0 + [9, 99, 9]])
def test_a_tiny_or_uniform_image_has_no_anomaly(image):
    assert not len(detect_anomalies(image.astype(np.uint8)))


def draw_scene():
    """Return grass with a red square, which the test model detects, and a yellow figure."""
    image = draw_square(GRASS, (40, 40, 70, 70))
    return cv2.ellipse(image, (200, 100), (15, 6), 30, 0, 360, (40, 220, 230), cv2.FILLED)


def test_an_anomaly_is_reported_only_on_request_and_where_the_network_has_no_box(model):
    assert Detector("anomaly").detect(draw_scene()).class_ids.tolist() == [ANOMALY_CLASS_ID] * 2
    assert Detector(model).detect(draw_scene()).class_ids.tolist() == [0]
    detections = Detector(model, classes="person,anomaly").detect(draw_scene())
    assert sorted(detections.class_ids.tolist()) == [ANOMALY_CLASS_ID, 0]


def test_a_stationary_anomaly_keeps_its_id_during_a_pan():
    pipeline, scene = Pipeline("anomaly"), draw_scene()[:, 80:]
    frames = [pipeline.process(scene[:, index:][:, :200], index / 10) for index in range(20)]
    assert [each.track_ids.tolist() for each in frames[5:]] == [[1]] * 15
    assert frames[-1].class_ids.tolist() == [ANOMALY_CLASS_ID]
    assert compute_box_centers(frames[-1].boxes)[0] == pytest.approx([101, 100], abs=4)
