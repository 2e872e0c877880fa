"""A step of the system clock must change no age, interval or order."""

import os
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support import wait_until
from wingline import clock
from wingline.services.fleet.flight_store import FlightStore
from wingline.services.roi_streamer.camera import CameraInput
from wingline.services.roi_streamer.metadata_cache import MetadataCache
from wingline.transport.bus import DETECTIONS_TOPIC, POSE_TOPIC
from wingline.transport.frame_ring import FrameRingReader, FrameRingWriter
from wingline.v1 import bus_pb2

parametrize_step = pytest.mark.parametrize("step_s", [-3600, 3600, -1.7e9])


@pytest.fixture
def step_clock(monkeypatch):
    def step_clock(step_s):
        read_time_ns = time.time_ns
        monkeypatch.setattr(time, "time_ns", lambda: read_time_ns() + round(step_s * 1e9))
        monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9)

    return step_clock


@pytest.mark.parametrize("step_s", [-3600, 3600, -0.3, 0.3])
def test_timestamps_from_both_sides_of_a_step_convert(monkeypatch, step_s):
    now = SimpleNamespace(monotonic_s=50.0, offset_s=1.8e9)
    fake_time = SimpleNamespace(
        monotonic_ns=lambda: round(now.monotonic_s * 1e9),
        time_ns=lambda: round((now.monotonic_s + now.offset_s) * 1e9),
    )
    monkeypatch.setattr(clock, "time", fake_time)
    converter = clock.ClockConverter()
    now.monotonic_s, now.offset_s = 50.1, 1.8e9 + step_s
    assert converter.to_monotonic_s(1.8e9 + 49.99) == pytest.approx(49.99)
    assert converter.to_monotonic_s(now.offset_s + 50.05) == pytest.approx(50.05)
    assert converter.to_unix_s(50.05) == pytest.approx(now.offset_s + 50.05, abs=1e-3)
    now.monotonic_s = 50.1 + 3600  # The clock repeats the times before a backward step.
    assert converter.to_monotonic_s(now.offset_s + 3650) == pytest.approx(3650)


@parametrize_step
def test_boxes_and_poses_stay_with_their_frames(step_clock, step_s, tmp_path):
    callbacks = {}
    metadata = MetadataCache(SimpleNamespace(subscribe=callbacks.__setitem__))
    with FrameRingWriter(tmp_path / "ring") as ring, closing(CameraInput(None, ring)) as camera:
        start_s, before = time.monotonic(), camera.read()
        time_ns = wait_until(lambda: FrameRingReader(tmp_path / "ring").read(1)).capture_time_ns
        step_clock(step_s)
        after = camera.read()
    assert start_s - 0.01 < before.captured_s < after.captured_s < time.monotonic() + 0.01
    callbacks[DETECTIONS_TOPIC](bus_pb2.Detections(capture_time_ns=time_ns))
    assert metadata.get_detection_age_s(before.captured_s) == pytest.approx(0, abs=0.01)
    for yaw_deg, pose_ns in enumerate([time_ns, round(clock.to_unix_s(after.captured_s) * 1e9)]):
        callbacks[POSE_TOPIC](bus_pb2.Pose(time_ns=pose_ns, latitude_deg=47, yaw_deg=yaw_deg))
    poses = [metadata.find_nearest_pose(frame.captured_s).pose for frame in (before, after)]
    assert [pose.yaw_deg for pose in poses] == [0, 1]


def test_flights_keep_their_order_when_file_times_go_back(tmp_path):
    store = FlightStore(tmp_path)
    for index, flight_id in enumerate(["b", "c", "a"]):
        os.utime(store.create_log_directory(flight_id).path, (0, 1.8e9 - 3600 * index))
    assert store.list_flight_ids() == ["b", "c", "a"]
