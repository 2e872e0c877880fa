import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.vision.models import BLUE_BGR, draw_square, generate_ground_image, write_model
from wingline.simulation.camera import SimulatedCamera
from wingline.vision.calibration import ScoreCalibration, TrainingInfo
from wingline.vision.camera_motion import estimate_camera_motion
from wingline.vision.detections import MOTION_CLASS_ID, Detections, compute_iou
from wingline.vision.mot import read_mot_file
from wingline.vision.pipeline import NOMINAL_PASS_TIME_S, DetectionFilter, Pipeline
from wingline.vision.sources import Source
from wingline.vision.tiles import SearchedRegion
from wingline.vision.tracker import ObjectTracker

WORLD = generate_ground_image(900, 500)
FULL_FRAME = (0, 0, 640, 360)
BOX = np.array([100, 100, 130, 150], np.float32)
NO_DETECTIONS = Detections.create_empty()
LOW_SCORE_DETECTION = Detections.from_arrays([BOX], 0.27, 0)
DETECTION = Detections.from_arrays([BOX], 0.9, 0)
OCCLUSION_SEQUENCE = [DETECTION] * 5 + [NO_DETECTIONS] * 20 + [DETECTION] * 5


def crop_panned_frame(world, index):
    """Simulate a camera that pans 3 px right and 1 px down per frame."""
    return world[index : index + 360, 3 * index : 3 * index + 640]


def draw_patch(world, left, top):
    """Draw a textured gray target, which only motion detection can find."""
    world = world.copy()
    world[top : top + 20, left : left + 32] = 255 - generate_ground_image(32, 20, seed=5) // 2
    return world


def run_tracker(detections_by_frame, frames=None, blobs=NO_DETECTIONS):
    """Yield the tracker's output for these detections, with a fixed camera at 10 fps."""
    tracker = ObjectTracker(ScoreCalibration("abcdefgh", TrainingInfo(), is_nms_free=True))
    frames = frames or [WORLD[:360, :640, 0].copy()] * len(detections_by_frame)
    tracker.reset(-0.1)
    for index, detections in enumerate(detections_by_frame):
        previous = frames[max(index - 1, 0)]
        tracker.predict_tracks(previous, frames[index], 1.0, np.eye(2, 3), index / 10)
        tracker.observe_motion(blobs)
        tracker.observe_detections(detections, SearchedRegion(FULL_FRAME, 1.0), FULL_FRAME)
        yield tracker.finalize_frame(FULL_FRAME)


@given(st.floats(-30, 30), st.floats(-20, 20), st.floats(-2, 2), st.floats(0.98, 1.02))
def test_camera_motion_is_estimated_despite_a_moving_target(x, y, degrees, zoom):
    truth = cv2.getRotationMatrix2D((450, 250), degrees, zoom) + np.array([[0, 0, x], [0, 0, y]])
    after = cv2.warpAffine(draw_patch(WORLD, 420, 200), truth, (900, 500))
    estimate = estimate_camera_motion(draw_patch(WORLD, 400, 200)[..., 0], after[..., 0])
    corners = np.array([[0, 0, 1], [900, 500, 1]])
    assert np.abs(corners @ (estimate - truth).T).max() < 1


def test_no_camera_motion_is_estimated_across_a_scene_cut():
    other_scene = generate_ground_image(900, 500, seed=1)
    assert estimate_camera_motion(WORLD[..., 0], other_scene[..., 0]) is None


def test_no_camera_motion_is_estimated_in_a_blank_frame():
    assert estimate_camera_motion(WORLD[..., 0] * 0, WORLD[..., 0] * 0) is None


def test_motion_detection_tracks_only_the_moving_target_while_the_camera_pans():
    pipeline, track_ids = Pipeline("motion"), set()
    for index in range(45):
        world = draw_patch(draw_patch(WORLD, 300, 300), 400 - 2 * index, 150)
        detections = pipeline.process(crop_panned_frame(world, index), index / 30)
        if index >= 12:
            expected = np.array([[400, 150, 432, 170]], np.float32) - np.array([5, 1, 5, 1]) * index
            assert detections.class_ids.tolist() == [MOTION_CLASS_ID]
            assert compute_iou(detections.boxes, expected)[0, 0] > 0.4
            track_ids.update(detections.track_ids)
    assert len(track_ids) == 1
    assert detections.velocities[0] == pytest.approx([-150, -30], abs=15)


def test_motion_detection_finds_the_simulated_cameras_traffic():
    camera, pipeline = SimulatedCamera(), Pipeline("motion")
    for time_s in np.arange(15) / 10:
        detections = pipeline.process(camera.render(time_s), time_s)
    cars = [t.box_px for t in camera.targets(time_s) if t.moving and t.class_name != "person"]
    best_ious = compute_iou(np.array(cars, np.float32), detections.boxes).max(axis=1)
    assert (best_ious > 0.3).mean() > 0.6


def test_two_boxes_for_one_object_make_one_track():
    duplicates = Detections.from_arrays([BOX, BOX + 2], [0.8, 0.6], [2, 7])
    assert [detections.track_ids.tolist() for detections in run_tracker([duplicates] * 5)] == [
        [1]
    ] * 5


def test_a_sustained_low_score_detection_is_confirmed():
    assert list(map(len, run_tracker([LOW_SCORE_DETECTION] * 5))) == [0, 1, 1, 1, 1]


def test_an_intermittent_low_score_detection_is_not_confirmed():
    assert not any(map(len, run_tracker([LOW_SCORE_DETECTION, NO_DETECTIONS, NO_DETECTIONS] * 5)))


def test_an_occluded_target_keeps_its_track_id():
    outputs = run_tracker(OCCLUSION_SEQUENCE)
    assert [detections.track_ids.tolist() for detections in outputs] == [[1]] * 30


def test_a_track_without_detections_expires():
    *_, last = run_tracker(OCCLUSION_SEQUENCE + [NO_DETECTIONS] * 45)
    assert not len(last)


def test_a_passing_occluder_does_not_carry_a_box_away():
    frames = [WORLD[:360, :640, 0].copy() for _ in range(16)]
    for index, frame in enumerate(frames[5:]):
        frame[90:160, 14 * index : 14 * index + 140] = generate_ground_image(140, 70, 3)[..., 0]
    outputs = list(run_tracker([DETECTION] * 5 + [NO_DETECTIONS] * 11, frames))
    assert compute_iou(outputs[-1].boxes, BOX[None]).item() > 0.5


def test_motion_does_not_sustain_a_target_that_the_network_has_lost():
    frames = [np.roll(WORLD[:360, :640, 0], 3 * index, axis=1) for index in range(25)]
    detections = [
        Detections.from_arrays(BOX + np.array([3, 0, 3, 0]) * i, 0.9, 0) for i in range(8)
    ]
    blobs = Detections.from_arrays([[90, 90, 220, 160]], velocities=[30, 0])
    outputs = list(run_tracker(detections + [NO_DETECTIONS] * 17, frames, blobs))
    assert 0 in outputs[10].class_ids
    assert 0 not in outputs[-1].class_ids


class TestLowInferenceRate:
    """A moving and a stationary target, at 30 frames and five inferences per second."""

    @staticmethod
    def get_expected_boxes(index):
        return np.array([[200 + 2 * index, 200, 230 + 2 * index, 240], BOX], np.float32)

    @pytest.fixture(scope="class")
    @classmethod
    def pipeline(cls, model):
        return Pipeline(model, budget=5 * NOMINAL_PASS_TIME_S / 4)  # Its input is a quarter.

    @pytest.fixture(scope="class")
    @classmethod
    def outputs(cls, pipeline):
        outputs = []
        for index in range(70):
            moving_box, stationary_box = cls.get_expected_boxes(index)
            frame = draw_square(WORLD[:360, :640], stationary_box, BLUE_BGR)
            detections = pipeline.process(draw_square(frame, moving_box), index / 30)
            outputs.append(detections[np.argsort(detections.class_ids)])
        return outputs

    def test_both_targets_are_tracked_in_every_frame(self, outputs):
        for index, detections in enumerate(outputs):
            ious = compute_iou(detections.boxes, self.get_expected_boxes(index))
            assert ious.diagonal().min() > 0.4
            assert sorted(detections.track_ids) == [1, 2]

    def test_only_the_stationary_target_is_flagged_after_two_seconds(self, outputs):
        flags = [detections.still.tolist() for detections in outputs]
        assert flags == [[False, index > 60] for index in range(70)]

    def test_the_inference_count_is_within_the_budget(self, pipeline, outputs):
        assert pipeline.inference_count <= 1 + 4 + 9 + 12


def test_the_filter_changes_between_frames(model):
    pipeline = Pipeline(model)
    frame = draw_square(draw_square(generate_ground_image(), BOX), (400, 200, 470, 240), BLUE_BGR)
    cases = [({}, [0, 1]), ({"min_size_px": 60}, [1]), ({"max_size_px": 60}, [0])]
    for index, (options, classes) in enumerate([*cases, ({"classes": ["Car"]}, [1])]):
        pipeline.configure(pipeline.network, DetectionFilter(**options))
        assert sorted(pipeline.process(frame, index / 30).class_ids) == classes


@pytest.mark.parametrize("size", [(641, 361), (361, 641), (1, 1), (3, 900)])
def test_a_new_frame_size_resets_the_tracks(tmp_path, size):
    pipeline = Pipeline(write_model(tmp_path / "square.onnx", size=(320, 320)))
    assert len(pipeline.process(draw_square(generate_ground_image(), BOX + 100), 0.0)) == 1
    for index in range(1, 6):
        detections = pipeline.process(draw_square(generate_ground_image(*size), BOX), index / 10)
        assert detections.boxes == pytest.approx(np.array([BOX])[: min(size) > 200], abs=4)


def test_the_boxes_depend_on_the_measured_speed_only_when_live(model):
    def count_inferences(live, inference_time_s):
        pipeline = Pipeline(model, live=live)
        for index in range(6):
            pipeline.network.min_inference_time_s = inference_time_s
            pipeline.process(crop_panned_frame(WORLD, index), index / 30)
        return pipeline.inference_count

    assert count_inferences(False, 0.004) == count_inferences(False, 1.0)
    assert count_inferences(True, 0.004) > count_inferences(True, 1.0)


def test_a_pose_with_large_targets_removes_the_fine_tiles(model):
    pipeline, frame = Pipeline(model, budget=np.inf), WORLD[:360, :640]
    pipeline.process(frame, 0.0)
    assert max(scale for _, scale in pipeline.searched_regions) > 1
    pipeline.gsd_m = 0.005
    pipeline.process(frame, 0.1)
    assert pipeline.searched_regions == [(FULL_FRAME, 0.5)]


@pytest.mark.slow
@pytest.mark.parametrize("clip", ["hover_dense.mp4", "night_nadir.mp4"])
def test_aerial_targets_are_boxed_without_excess_false_positives(shared, yolo, clip):
    path = shared / "data" / "clips" / clip
    truth, pipeline, hits = read_mot_file(path.with_suffix(".truth.txt")), Pipeline(yolo), []
    with Source(path) as source:
        for index, frame in zip(range(45), source, strict=False):
            detections = pipeline.process(frame.to_bgr(), frame.time_s)
            hits.append(compute_iou(detections.boxes, truth[index].boxes).max(initial=0) >= 0.3)
            assert len(detections) < 80
    assert all(hits[15:])
