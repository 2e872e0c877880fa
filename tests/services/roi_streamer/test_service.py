import socket
import subprocess
import time
from contextlib import contextmanager
from itertools import islice, pairwise

import av
import numpy as np
import pytest

from tests.services.roi_streamer.harness import (
    find_first_frame,
    open_decoded_stream,
    run_fake_detector,
    run_streamer,
)
from tests.streaming.rtsp_client import RtspClient
from tests.support import allocate_tcp_port, require_program, wait_until
from wingline.errors import InputError, WinglineError
from wingline.transport.bus import LINK_ESTIMATE_TOPIC, POSE_TOPIC, MessageBus
from wingline.v1 import bus_pb2, streamer_pb2
from wingline.video.comparison import FullFrameBitrateMeter
from wingline.video.frame_metadata import EncodingMode
from wingline.video.fusion import Fuser
from wingline.video.recording import Recorder
from wingline.vision.capture import SOURCE_READ_TIMEOUT_S

pytestmark = pytest.mark.slow


@contextmanager
def run_process(*command):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as child:
        try:
            yield child
        finally:
            child.kill()


def record_calls(monkeypatch, owner, name):
    """Return a list that grows with each call of the method `name` of `owner`."""
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(1) or method(*arguments))
    return calls


def has_stopped_growing(calls):
    before = len(calls)
    time.sleep(0.4)
    return len(calls) == before


def test_delayed_boxes_are_extrapolated_to_their_target(streamer):
    with run_fake_detector(streamer), open_decoded_stream(f"{streamer.rtsp}/roi") as frames:
        boxed = ((frame, info) for frame, info in frames if len(info.detections))
        errors_px = []
        for frame, info in islice(boxed, 30):
            left = np.argmax(frame.to_ndarray(format="gray")[90] > 200)
            errors_px.append(abs(info.detections.boxes[0, 0] - left))
            assert info.class_names[info.detections.class_ids[0]] == "square"
            assert info.detections.track_ids.tolist() == [7]
    assert np.percentile(errors_px, 25) <= 6  # Without extrapolation: 12 px or more.


def test_video_continues_without_redis_and_marks_detections_stale(tmp_path, square_clip):
    port = allocate_tcp_port()
    redis = [require_program("redis-server"), *f"--bind 127.0.0.1 --port {port} --save".split(), ""]
    settings = {"source": square_clip, "redis_url": f"redis://127.0.0.1:{port}"}
    with (
        run_streamer(tmp_path, **settings) as streamer,
        open_decoded_stream(f"{streamer.rtsp}/roi") as frames,
    ):
        assert next(frames)[1].stale
        with run_process(*redis) as server, run_fake_detector(streamer):
            find_first_frame(frames, lambda frame, info: not info.stale)
            server.kill()
            _, info = find_first_frame(frames, lambda frame, info: info.stale)
            assert not len(info.detections)
            assert streamer.client.status().detections_stale
            with run_process(*redis):
                find_first_frame(frames, lambda frame, info: not info.stale)


def test_video_resumes_at_a_new_size_after_a_camera_outage(tmp_path, bus_url):
    address = f"udp://127.0.0.1:{allocate_tcp_port()}"

    def run_camera(size):
        source = ["-re", "-f", "lavfi", "-i", f"testsrc=size={size}:rate=30"]
        output = ["-c:v", "mpeg2video", "-g", "5", "-f", "mpegts", address]
        return run_process(require_program("ffmpeg"), "-v", "error", *source, *output)

    with (
        run_streamer(tmp_path, source=address, redis_url=bus_url) as streamer,
        run_camera("320x180") as first,
        open_decoded_stream(f"{streamer.rtsp}/roi") as frames,
    ):
        find_first_frame(frames, lambda frame, info: frame.width == 320)
        first.kill()
        timed_out_s = time.time() + SOURCE_READ_TIMEOUT_S + 1

        def is_late_placeholder(frame, info):
            return info.captured_s > timed_out_s and np.median(frame.to_ndarray(format="gray")) < 40

        find_first_frame(frames, is_late_placeholder)
        assert streamer.client.status().camera_problem
        with run_camera("161x241"):
            find_first_frame(frames, lambda frame, info: (frame.width, frame.height) == (162, 242))
            wait_until(lambda: not streamer.client.status().camera_problem)


def test_the_mode_changes_at_run_time_and_persists_across_a_restart(tmp_path, square_clip, bus_url):
    settings = {"source": square_clip, "redis_url": bus_url}
    with (
        run_streamer(tmp_path, **settings) as streamer,
        run_fake_detector(streamer),
        open_decoded_stream(f"{streamer.rtsp}/roi") as frames,
    ):
        for mode in (EncodingMode.LIVE, EncodingMode.FULL, EncodingMode.FUSION):
            streamer.client.configure(mode=mode.value)
            find_first_frame(frames, lambda frame, info, mode=mode: info.mode is mode)
    with run_streamer(tmp_path, **settings) as streamer:
        assert next(streamer.client.watch()).settings.mode == streamer_pb2.VIDEO_MODE_FUSION


def test_an_invalid_update_leaves_the_settings_unchanged(streamer):
    before = streamer.client.status().settings
    for max_bitrate_bps in (-1, 5, float("nan"), float("inf")):
        with pytest.raises(InputError, match="max_bitrate_bps"):
            streamer.client.configure(mode="full", max_bitrate_bps=max_bitrate_bps)
    with pytest.raises(InputError, match="mode='best'"):
        streamer.client.configure(mode="best")
    streamer.recordings.write_text("a file, where the directory should be")
    with pytest.raises(WinglineError, match="cannot write"):
        streamer.client.configure(mode="full", recording=True)
    assert streamer.client.status().settings == before


def test_each_recording_is_a_new_playable_file(streamer):
    with open_decoded_stream(f"{streamer.rtsp}/roi") as frames:
        for _ in range(2):
            streamer.client.configure(recording=True)
            start_s = time.time()
            find_first_frame(frames, lambda frame, info, start_s=start_s: info.captured_s > start_s)
            list(islice(frames, 15))  # The recording starts at a keyframe, within 8 frames.
            streamer.client.configure(recording=False)
    paths = list(streamer.recordings.iterdir())
    assert len(paths) == 2
    assert streamer.recordings / streamer.client.status().recording_name in paths
    for path in paths:
        with av.open(str(path)) as container:
            assert len(list(container.decode(video=0))) >= 5


def test_a_full_disk_ends_the_recording_and_not_the_video(streamer, monkeypatch):
    def write(recorder, frame):
        raise WinglineError("No space left on device")

    monkeypatch.setattr(Recorder, "write", write)
    streamer.client.configure(recording=True)
    assert "No space" in wait_until(lambda: streamer.client.status().recording_problem)
    assert not streamer.client.status().settings.recording
    with RtspClient(streamer.rtsp_port).play() as client:
        assert client.read_frame()[0].starts_keyframe


def test_the_fused_and_reference_encoders_run_only_on_demand(streamer, monkeypatch):
    measured = record_calls(monkeypatch, FullFrameBitrateMeter, "measure_frame_bytes")
    fused = record_calls(monkeypatch, Fuser, "fuse")
    with run_fake_detector(streamer):
        streamer.client.configure(mode="fusion")
        assert not streamer.client.status().HasField("comparison")
        assert not measured and not fused
        with open_decoded_stream(f"{streamer.rtsp}/fused") as frames:
            _, info = find_first_frame(frames, lambda frame, info: len(info.detections))
            assert info.mode is EncodingMode.FULL
        statuses = islice(streamer.client.watch(compare=True), 60)
        comparison = next(s.comparison for s in statuses if s.HasField("comparison"))
        assert comparison.full_frame_bps > 0 and comparison.roi_bps > 0
        statuses = None
        wait_until(lambda: has_stopped_growing(measured) and has_stopped_growing(fused))


def test_udp_viewers_get_a_keyframe_every_second(streamer):
    with RtspClient(streamer.rtsp_port).play(udp=True) as client:
        starts = [client.read_frame()[0] for _ in range(70)]
    since_keyframe_s, keyframe = [], starts[0]
    for start in starts:
        keyframe = start if start.starts_keyframe else keyframe
        since_keyframe_s.append((start.timestamp - keyframe.timestamp) / 90_000)
    assert max(since_keyframe_s) < 1
    assert all(a.timestamp < b.timestamp for a, b in pairwise(starts))


def test_the_link_estimate_and_max_bitrate_limit_the_target(streamer):
    with (
        MessageBus(streamer.redis_url, "probe") as bus,
        RtspClient(streamer.rtsp_port).play() as client,
    ):

        def is_limited():
            client.read_frame()
            bus.publish(LINK_ESTIMATE_TOPIC, bus_pb2.LinkEstimate(capacity_bps=100_000))
            return 0 < streamer.client.status().target_bps <= 100_000

        wait_until(is_limited)
    streamer.client.configure(max_bitrate_bps=20_000)
    wait_until(lambda: streamer.client.status().target_bps == 20_000)


def test_the_pose_is_sent_in_the_sei(streamer):
    with (
        MessageBus(streamer.redis_url, "fleet") as bus,
        open_decoded_stream(f"{streamer.rtsp}/roi") as frames,
    ):

        def has_pose(frame, info):
            bus.publish(POSE_TOPIC, bus_pb2.Pose(time_ns=time.time_ns(), latitude_deg=60.25))
            return info.pose

        assert find_first_frame(frames, has_pose)[1].pose.latitude_deg == pytest.approx(60.25)


def test_a_congested_viewer_lowers_the_bitrate_only_as_the_sole_viewer(streamer):
    with RtspClient(streamer.rtsp_port, receive_buffer_bytes=2048).play():
        wait_until(lambda: streamer.client.status().HasField("target_bps"))
        with RtspClient(streamer.rtsp_port).play() as healthy:
            wait_until(lambda: healthy.read_frame() and not streamer.client.status().target_bps, 5)


@pytest.mark.parametrize("name", ["rtsp_port", "http_port", "streamer_port"])
def test_a_port_in_use_is_reported_and_the_ring_is_removed(tmp_path, square_clip, bus_url, name):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        settings = {"source": square_clip, "redis_url": bus_url, name: listener.getsockname()[1]}
        with pytest.raises(WinglineError, match="in use"), run_streamer(tmp_path, **settings):
            pass
    assert not (tmp_path / "ring").exists()
