"""The detector service between a real ring, a real Redis protocol and its gRPC client."""

import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

import cv2
import pytest

from tests.support import wait_until
from tests.vision.gpu_harness import simulate_gpu
from tests.vision.models import BLUE_BGR, draw_square, generate_ground_image, write_model
from wingline.client.detector import DetectorClient
from wingline.errors import InputError, RefusalError, WinglineError
from wingline.runtime.service import ServiceLifetime
from wingline.services import detector
from wingline.transport.bus import DETECTIONS_TOPIC, POSE_TOPIC, MessageBus
from wingline.transport.embedded_bus import run_embedded_bus
from wingline.transport.frame_ring import FrameRingWriter
from wingline.v1 import bus_pb2
from wingline.vision.backends.tensorrt_session import MAX_RESTARTS
from wingline.vision.pipeline import Pipeline

BOX = [100, 60, 150, 120]
FRAME = draw_square(draw_square(generate_ground_image(), BOX), (400, 200, 470, 240), BLUE_BGR)


class DetectorHarness:
    def __init__(self, directory, redis_url, ring):
        self.ring, self.messages = ring, queue.Queue()
        write_model(directory / "lifeguard.onnx", names=("swimmer", "car"))
        self.settings = detector.Settings(
            redis_url=redis_url,
            frame_ring=directory / "ring",
            detector_port=0,
            model=str(write_model(directory / "squares.onnx")),
            models_folder=directory,
        )

    @contextmanager
    def run_service(self, max_watchers=16, **changes):
        ports = {}
        lifetime = ServiceLifetime(on_ready=ports.update)
        settings = self.settings.model_copy(update=changes)
        thread = threading.Thread(
            target=detector.run, args=(settings, lifetime, max_watchers, 0.05)
        )
        thread.start()
        try:
            with DetectorClient(
                f"127.0.0.1:{wait_until(lambda: ports)['detector_port']}"
            ) as client:
                yield client
        finally:
            lifetime.stop.set()
            thread.join()

    def write_frame(self):
        return self.ring.write(cv2.cvtColor(FRAME, cv2.COLOR_BGR2YUV_I420), time.time_ns())

    def wait_for_message(self):
        """Write frames until a message for one of them arrives, and return it."""
        first = self.write_frame()

        def poll_new_message():
            self.write_frame()
            while not self.messages.empty():
                if (message := self.messages.get()).frame_sequence >= first:
                    return message

        return wait_until(poll_new_message)

    def get_detected_names(self):
        return sorted(box.class_name for box in self.wait_for_message().detections)


@pytest.fixture
def harness(tmp_path):
    with (
        run_embedded_bus() as url,
        MessageBus(url, "test") as bus,
        FrameRingWriter(tmp_path / "ring") as ring,
    ):
        harness = DetectorHarness(tmp_path, url, ring)
        bus.subscribe(DETECTIONS_TOPIC, harness.messages.put)
        yield harness


@pytest.mark.slow
def test_frames_produce_detections_and_status(harness):
    with harness.run_service() as client:
        message = harness.wait_for_message()
        box = next(box for box in message.detections if box.class_name == "person")
        assert [box.left_px, box.top_px, box.right_px, box.bottom_px] == pytest.approx(BOX, abs=3)
        assert (message.writer_id, message.frame_width_px) == (harness.ring.writer_id, 640)
        status = client.status()
        assert status.backend.startswith(("cpu", "cuda", "tensorrt")) and status.frames_per_s > 0
        assert status.settings.classes.names == ["person", "car", "motion"]
        assert status.class_names == ["person", "car", "motion", "anomaly"]
        assert status.models == ["lifeguard.onnx", "motion", "squares.onnx"]


@pytest.mark.slow
def test_a_pose_sets_the_scale_of_the_tiles(harness):
    pose = bus_pb2.Pose(altitude_m=103, pitch_deg=-90, camera_fov_deg=40, home_elevation_m=100)
    scales = []

    def has_only_full_frame_passes():
        bus.publish(POSE_TOPIC, pose)
        scales.extend(region.scale for region in harness.wait_for_message().searched_regions)
        return scales[-8:] == [0.5] * 8

    with harness.run_service(), MessageBus(harness.settings.redis_url, "fleet") as bus:
        wait_until(lambda: any(r.scale > 1 for r in harness.wait_for_message().searched_regions))
        assert wait_until(has_only_full_frame_passes)


@pytest.mark.slow
def test_settings_apply_while_running(harness):
    with harness.run_service() as client:
        client.update(min_size_px=65)
        assert harness.get_detected_names() == ["car"]
        client.update(min_size_px=0, confidence=0.7)
        client.update(classes=["person"])
        assert harness.get_detected_names() == ["person"]
        client.update(model="lifeguard.onnx", confidence=0.3)
        assert harness.get_detected_names() == ["car", "swimmer"]


@pytest.mark.slow
def test_live_settings_survive_a_restart_with_the_same_options(harness):
    with harness.run_service() as client:
        client.update(model="lifeguard.onnx", confidence=0.3)
    with harness.run_service() as client:
        assert (client.status().settings.confidence, harness.get_detected_names()) == (
            0.3,
            ["car", "swimmer"],
        )
        assert client.update(model="motion").backend == "motion"
    with harness.run_service(classes="car") as client:
        assert client.status().settings.model == "squares.onnx"


def test_a_bad_update_changes_nothing(harness):
    (harness.settings.models_folder / "corrupt.onnx").write_text("not a model")
    causes = [
        ({"confidence": 0.5, "classes": ["unicorn"]}, "no class 'unicorn'"),
        ({"confidence": float("nan")}, "confidence"),
        ({"min_size_px": 50, "max_size_px": 20}, "below"),
        ({"model": harness.settings.model}, "no model .* choose from"),
        ({"model": "corrupt.onnx"}, "not an ONNX model"),
        ({"model": "lifeguard.onnx", "classes": ["person"]}, "no class 'person'"),
    ]
    with harness.run_service() as client:
        before = client.status().settings
        for change, cause in causes:
            with pytest.raises(InputError, match=cause):
                client.update(**change)
        assert client.status().settings == before
        assert harness.get_detected_names() == ["car", "person"]


def test_a_slow_detector_skips_to_the_newest_frame(harness, monkeypatch):
    entered, resume, process = threading.Event(), threading.Event(), Pipeline.process_luma

    def process_slowly(*arguments):
        entered.set()
        resume.wait()
        return process(*arguments)

    with harness.run_service():
        harness.wait_for_message()
        monkeypatch.setattr(Pipeline, "process_luma", process_slowly)
        blocked_sequence = harness.write_frame()
        entered.wait()
        newest = [harness.write_frame() for _ in range(6)][-1]  # 200 ms of a 30 fps camera
        resume.set()
        sequences = iter(lambda: harness.messages.get(timeout=30).frame_sequence, None)
        assert next(sequence for sequence in sequences if sequence > blocked_sequence) == newest


def test_motion_is_the_fallback_until_the_default_model_can_be_fetched(harness, monkeypatch):
    online = threading.Event()

    def download(*arguments, **options):
        if not online.is_set():
            raise OSError("offline")
        return Path(harness.settings.model)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    with harness.run_service(model=None, classes="car") as client:
        wait_until(lambda: client.status().problem.startswith("cannot download the default model"))
        assert client.status().backend == "motion"
        assert harness.wait_for_message().frame_width_px
        online.set()
        wait_until(lambda: not client.status().problem)
        assert client.status().settings.model == "yolov10n"
        assert client.status().settings.classes.names == ["car"]


@pytest.mark.slow
def test_watchers_get_the_newest_boxes_within_their_limit(harness):
    with harness.run_service(max_watchers=2) as client, ThreadPoolExecutor(1) as pool:
        harness.wait_for_message()
        for stream in (_streams := [client.detections() for _ in range(2)]):
            first = pool.submit(next, stream)
            wait_until(lambda first=first: harness.write_frame() and first.done())
            assert first.result().frame_width_px == FRAME.shape[1]
        with pytest.raises(RefusalError, match="limit of 2 watchers"):
            next(client.detections())
        last = [harness.wait_for_message() for _ in range(10)][-1]
        read = list(takewhile(lambda m: m.frame_sequence < last.frame_sequence, stream))
        assert len(read) < 8
    with pytest.raises(WinglineError):
        list(stream)


@pytest.mark.slow
def test_the_service_outlives_a_tensorrt_that_keeps_crashing(harness, pytestconfig):
    with simulate_gpu(pytestconfig) as gpu, harness.run_service(backend="tensorrt") as client:
        assert harness.get_detected_names() == ["car", "person"]
        gpu.faults = ["crash"] * (MAX_RESTARTS + 1)
        wait_until(lambda: harness.write_frame() and client.status().problem)
        assert "signal 11" in client.status().problem
        assert (client.status().backend, harness.get_detected_names()) == ("motion", [])
        assert not client.update(model="squares.onnx").problem
        assert harness.get_detected_names() == ["car", "person"]
