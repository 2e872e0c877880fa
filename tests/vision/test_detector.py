import subprocess
import sys

import cv2
import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wingline
from tests.vision.models import (
    BLUE_BGR,
    OUTPUT_LAYOUTS,
    draw_square,
    generate_ground_image,
    write_model,
)
from wingline.errors import InputError, WinglineError
from wingline.vision import backends
from wingline.vision.detections import compute_iou
from wingline.vision.inference import DetectionNetwork

FRAME = draw_square(generate_ground_image(), (100, 100, 150, 150))


@pytest.fixture(scope="module")
def detector(model):
    return wingline.Detector(model, tiles=False, backend="cpu", threads=1)


@pytest.mark.parametrize("layout", OUTPUT_LAYOUTS)
def test_each_output_layout_gives_the_boxes_with_the_models_names(tmp_path, layout):
    path = write_model(tmp_path / "m.onnx", layout, names=("swimmer", "raft"))
    boxes = np.array([[100, 60, 150, 120], [400, 200, 470, 240]], np.float32)
    detector = wingline.Detector(path, tiles=False, threads=1)
    detections = detector.detect(
        draw_square(draw_square(generate_ground_image(), boxes[0]), boxes[1], BLUE_BGR)
    )
    detections = detections[np.argsort(detections.class_ids)]
    assert [detector.names[index] for index in detections.class_ids] == ["swimmer", "raft"]
    assert detections.boxes == pytest.approx(boxes, abs=2.5)


@given(st.integers(150, 900), st.integers(150, 900), st.floats(0, 1), st.floats(0, 1))
def test_boxes_align_with_their_objects_in_frames_of_any_shape(detector, width, height, x, y):
    side = max(width / 320, height / 192) * 24
    left, top = x * (width - side), y * (height - side)
    box = np.array([[left, top, left + side, top + side]], np.float32).round()
    detections = detector.detect(draw_square(generate_ground_image(width, height), box[0]))
    assert len(detections) == 1
    assert compute_iou(detections.boxes, box)[0, 0] > 0.75


def test_tiles_detect_a_small_target_exactly_once(model, detector):
    box = np.array([[632, 348, 650, 366]], np.float32)  # Between the full frame's cells.
    frame = draw_square(generate_ground_image(1280, 720), box[0])
    assert not len(detector.detect(frame))
    detections = wingline.Detector(model, threads=1).detect(frame)
    assert len(detections) == 1
    assert compute_iou(detections.boxes, box)[0, 0] > 0.6


@pytest.mark.slow
def test_a_square_model_is_converted_to_widescreen_for_video(shared):
    directory = shared / "data" / "models"
    frame = cv2.imread(next((shared / "data" / "stills").glob("*14.jpg")))
    detections = []
    for name in ("yolov10n_640x640.onnx", "yolov10n_384x640.onnx"):
        network = DetectionNetwork(directory / name, "cpu-fp32", 1, widescreen=True)
        assert (network.info.input_height_px, network.info.input_width_px) == (384, 640)
        detections.append(network.infer_region(frame, (0, 0, *frame.shape[1::-1]), 0.25, range(80)))
    assert len(detections[0]) > 3
    assert detections[0].boxes == pytest.approx(detections[1].boxes, abs=0.5)


@pytest.mark.slow
def test_the_truncated_graph_gives_the_boxes_of_the_original(shared, yolo, tmp_path):
    proto = onnx.load(yolo)
    for node in proto.graph.node:
        node.name = ""
    onnx.save(proto, tmp_path / "original.onnx")
    frame = cv2.imread(shared / "data" / "coco" / "images" / "000000000139.jpg")
    options = {"tiles": False, "threads": 1, "backend": "cpu-fp32"}
    truncated = wingline.Detector(yolo, confidence=0.5, **options).detect(frame)
    original = wingline.Detector(tmp_path / "original.onnx", **options).detect(frame)
    overlap = compute_iou(truncated.boxes, original.boxes) * (
        truncated.class_ids[:, None] == original.class_ids
    )
    assert len(truncated) >= 3
    assert overlap.max(axis=1).min() > 0.85


def test_bgra_gray_and_single_pixel_images_are_accepted(detector):
    assert len(detector.detect(cv2.cvtColor(FRAME, cv2.COLOR_BGR2BGRA))) == 1
    assert len(detector.detect(FRAME[..., 0])) == len(detector.detect(FRAME[:1, :1])) == 0


@pytest.mark.parametrize("image", [None, FRAME > 0, FRAME[:0], FRAME[None], FRAME[0, :, 0]])
def test_an_invalid_image_is_rejected(detector, image):
    with pytest.raises(InputError, match="numeric array"):
        detector.detect(image)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.onnx", "no model file .*set model to"),
        ("empty.onnx", "not a YOLO detector"),
        ("truncated.onnx", "not an ONNX model"),
        ("best.pt", "wingline export"),
        ("pose.onnx", "for 'pose'"),
    ],
)
def test_an_invalid_model_is_rejected(tmp_path, model, name, message):
    (tmp_path / "empty.onnx").touch()
    (tmp_path / "truncated.onnx").write_bytes(model.read_bytes()[:9000])
    (tmp_path / "best.pt").touch()
    write_model(tmp_path / "pose.onnx", task="pose")
    with pytest.raises(InputError, match=message):
        wingline.Detector(tmp_path / name)


def test_an_unknown_class_is_rejected(model):
    with pytest.raises(InputError, match="no class 'persn'; it has person"):
        wingline.Detector(model, classes="car, persn")


@pytest.mark.parametrize("name", ["tensorrt", "cuda"])
def test_an_explicit_back_end_never_falls_back(model, monkeypatch, name):
    monkeypatch.setattr(backends, "has_nvidia_gpu", lambda: False)
    assert wingline.Detector(model).backend.startswith("cpu (OpenVINO")
    with pytest.raises(WinglineError, match=f"{name} back end cannot run: no NVIDIA GPU"):
        wingline.Detector(model, backend=name)


def test_the_cpu_path_loads_neither_torch_nor_telemetry(model):
    script = (
        "import sys, wingline as w; w.Detector(sys.argv[1], backend='cpu'); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script, model], text=True).split()
    assert "openvino" in loaded
    assert not {"torch", "ultralytics", "openvino_telemetry"} & set(loaded)
