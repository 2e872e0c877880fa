import subprocess
import time
from contextlib import contextmanager

import cv2
import numpy as np
import pytest

from tests.support import allocate_tcp_port, require_program, wait_until
from tests.vision.models import generate_ground_image
from wingline.errors import InputError, WinglineError
from wingline.vision import capture
from wingline.vision.sources import LiveSource, Source


def build_ffmpeg_command(size, *options):
    source = ["-f", "lavfi", "-i", f"testsrc=size={size}:rate=30", "-pix_fmt", "yuv420p"]
    encoding = ["-c:v", "libx264", "-preset", "ultrafast", "-tune", "zerolatency", "-g", "5"]
    return [require_program("ffmpeg"), "-v", "error", "-re", *source, *encoding, *map(str, options)]


@contextmanager
def run_fake_camera(size, *output):
    with subprocess.Popen(build_ffmpeg_command(size, *output), stdin=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("clip") / "flight: 100%d.mp4"
    subprocess.run(build_ffmpeg_command("160x96", "-frames:v", 6, f"file:{path}"), check=True)
    return path


def read_frame_width(source):
    frame = source.read(0.1)
    return frame and frame.picture.width


def test_a_file_gives_every_frame_with_its_time(clip):
    with Source(clip) as source:
        assert (source.rate_fps, source.frame_count, source.is_live) == (30, 6, False)
        assert [frame.time_s for frame in source] == pytest.approx(np.arange(6) / 30)


def test_a_file_loops_no_faster_than_its_own_rate(clip):
    started_s = time.monotonic()
    with LiveSource(clip) as source:
        times_s = [source.read(30).time_s for _ in range(15)]
    assert min(np.diff(times_s)) > 0.033
    assert time.monotonic() - started_s >= 14 / 30


def test_a_slow_reader_gets_the_newest_frame_and_no_backlog(clip):
    with LiveSource(clip) as source:
        source.read(30)
        time.sleep(0.6)  # Longer than the default catch_up_timeout_s.
        wait_until(lambda: source.queue_length > 2)
    # The capture has stopped, so only the queued frames remain.
    assert source.read(0)
    assert source.read(0) is None


def test_a_stall_within_the_catch_up_timeout_drops_no_frame(clip):
    with LiveSource(clip, max_queue_length=10_000, catch_up_timeout_s=np.inf) as source:
        wait_until(lambda: source.queue_length > 2)
        assert source.read(0).time_s == 0


def test_a_rotated_recording_is_read_upright(clip, tmp_path):
    rotated, image_path = tmp_path / "rotated.mp4", tmp_path / "expected.png"
    ffmpeg = [require_program("ffmpeg"), "-v", "error"]
    copy = ["-i", f"file:{clip}", "-c", "copy"]
    # The option moved in FFmpeg 6.
    if subprocess.run(
        [*ffmpeg, "-display_rotation", "90", *copy, rotated], capture_output=True
    ).returncode:
        subprocess.run([*ffmpeg, *copy, "-metadata:s:v", "rotate=90", rotated], check=True)
    subprocess.run([*ffmpeg, "-i", rotated, "-frames:v", "1", image_path], check=True)
    with Source(rotated) as source:
        frame = next(iter(source)).to_bgr()
    assert frame.shape == (160, 96, 3)
    assert cv2.absdiff(frame, cv2.imread(image_path)).mean() < 5


def test_a_directory_is_read_in_natural_sort_order(tmp_path):
    for number in (10, 2, 1):
        cv2.imwrite(tmp_path / f"image{number}.PNG", generate_ground_image(50 + number, 33))
    (tmp_path / "._image1.png").write_text("AppleDouble metadata")
    (tmp_path / "labels.txt").touch()
    with Source(tmp_path) as source:
        assert [frame.picture.width for frame in source] == [51, 52, 60]


@pytest.mark.slow
def test_a_camera_that_stops_and_returns_at_another_size_resumes():
    url = f"udp://127.0.0.1:{allocate_tcp_port()}"
    with LiveSource(url, read_timeout_s=0.3) as source:
        with run_fake_camera("160x96", "-f", "mpegts", url):
            before = wait_until(lambda: source.read(0.1))
        assert "no data within timeout_s=0.3" in wait_until(lambda: source.error_message)
        with run_fake_camera("96x128", "-f", "mpegts", url):
            wait_until(lambda: read_frame_width(source) == 96)
            assert source.read(30).time_s > before.time_s + 0.3


def test_a_gstreamer_pipeline_is_read():
    require_program("gst-launch-1.0")
    pipeline = "gst:videotestsrc pattern=red num-buffers=3 ! video/x-raw,width=162,height=90"
    with Source(pipeline) as source:
        frames = [frame.to_bgr() for frame in source]
    assert len(frames) == 3
    assert frames[-1].shape == (90, 160, 3)
    assert frames[-1].mean(axis=(0, 1)) == pytest.approx([0, 0, 255], abs=5)


def test_an_unreachable_camera_is_reported_without_its_password():
    address = f"127.0.0.1:{allocate_tcp_port()}/live"
    with pytest.raises(WinglineError) as caught:
        Source(f"rtsp://admin:se@cret@{address}?token=secret")
    assert str(caught.value) == f"cannot read video from rtsp://{address} (Connection refused)"


def test_invalid_sources_are_rejected_by_check_source(tmp_path, clip):
    (tmp_path / "empty").mkdir()
    (tmp_path / "truncated.mp4").write_bytes(clip.read_bytes()[:900])
    for name in ("bad.jpg", "text.mp4"):
        (tmp_path / name).write_text("invalid")
    causes = {
        tmp_path / "absent.mp4": "no such file",
        tmp_path / "empty": "no images",
        tmp_path / "truncated.mp4": "never finished",
        tmp_path / "text.mp4": "Invalid data",
        tmp_path / "bad.jpg": "not an image",
        "97": "no camera at /dev/video97",
        "ftp://127.0.0.1/a": "must start with rtsp://",
    }
    for source, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            capture.check_source(str(source))


def test_auto_camera_prefers_the_first_usb_device_to_csi(tmp_path):
    assert capture.is_live_source("camera")
    assert capture.resolve_auto_camera("camera", tmp_path) == "csi://0"
    for name in ("usb-B-video-index0", "usb-A-video-index1", "usb-A-video-index0"):
        (tmp_path / name).touch()
    assert capture.resolve_auto_camera("camera", tmp_path) == str(tmp_path / "usb-A-video-index0")


def run_ffmpeg(*arguments):
    subprocess.run([require_program("ffmpeg"), "-v", "error", *map(str, arguments)], check=True)


@pytest.mark.parametrize("name", ["cover.mp4", "cover.mkv"])
def test_a_thumbnail_before_the_video_stream_is_ignored(clip, tmp_path, name):
    graph = "split[first][all]; [first]trim=end_frame=1,scale=32:32[thumbnail]"
    streams = "-map", "[thumbnail]", "-c:v:0", "mjpeg", "-map", "[all]", "-c:v:1", "mpeg4"
    run_ffmpeg("-i", f"file:{clip}", "-filter_complex", graph, *streams, tmp_path / name)
    with Source(tmp_path / name) as source:
        assert [frame.picture.width for frame in source] == [160] * 6


def test_a_recording_that_lacks_its_end_is_reported(clip, tmp_path, caplog):
    run_ffmpeg("-i", f"file:{clip}", "-c", "copy", "-movflags", "faststart", tmp_path / "a.mp4")
    content = (tmp_path / "a.mp4").read_bytes()
    (tmp_path / "a.mp4").write_bytes(content[: len(content) * 6 // 10])
    with Source(tmp_path / "a.mp4") as source:
        assert 0 < len(list(source)) < 6
    assert "of its 6 frames" in caplog.text


def test_16_bit_video_is_stretched_to_8_bits(tmp_path):
    gray = generate_ground_image(160, 96)[..., 0]
    cv2.imwrite(tmp_path / "counts.png", 7000 + gray.astype(np.uint16))
    run_ffmpeg("-i", tmp_path / "counts.png", "-c:v", "ffv1", tmp_path / "counts.mkv")
    with Source(tmp_path / "counts.mkv") as source:
        assert np.ptp(next(iter(source)).to_bgr()) == 255


def test_a_16_bit_gstreamer_pipeline_keeps_its_low_byte(tmp_path):
    require_program("gst-launch-1.0")
    counts = 7000 + np.tile(np.arange(64, dtype="<u2"), (3, 48, 1))
    counts.tofile(tmp_path / "raw")
    parser = "rawvideoparse width=64 height=48 format=gray16-le"
    with Source(f"gst:filesrc location={tmp_path}/raw ! {parser}") as source:
        assert [len(np.unique(frame.to_bgr())) > 60 for frame in source] == [True] * 3


def test_a_bad_image_among_subdirectories_is_named_and_skipped(tmp_path, caplog):
    for name in ("b/1.jpg", "a/2.jpg", ".trash/3.jpg"):
        (tmp_path / name).parent.mkdir()
        cv2.imwrite(tmp_path / name, generate_ground_image(50 + int(name[-5]), 33))
    (tmp_path / "a/0.jpg").touch()
    with Source(tmp_path) as source:
        assert [frame.picture.width for frame in source] == [52, 51]
    assert "a/0.jpg: not an image" in caplog.text


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtsp://admin:a#b?c/d@host/live?x=1", "rtsp://admin:a%23b%3Fc%2Fd@host/live?x=1"),
        ("rtsp://admin:12#4@host", "rtsp://admin:12%234@host"),
        ("rtsp://admin:p@ss%23@host:554/live", None),
        ("rtsp://admin:pass@host:554/live?user=a@b", None),
        ("rtsp://host:554/live?user=a@b", None),
        ("udp://@:5600", None),
    ],
)
def test_delimiters_in_a_password_are_quoted(url, expected):
    assert capture.quote_url_password(url) == (expected or url)
