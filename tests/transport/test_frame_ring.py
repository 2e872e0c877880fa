import subprocess
import sys

import cv2
import numpy as np
import pytest

from wingline.errors import InputError, WinglineError
from wingline.transport.frame_ring import FrameRingReader, FrameRingWriter

CONCURRENT_WRITER_SCRIPT = """
import itertools, pathlib, sys, numpy as np
from wingline.transport.frame_ring import FrameRingWriter
writer = FrameRingWriter(pathlib.Path(sys.argv[1]))
for count in itertools.count(1):
    writer.write(np.full((540, 640 + 64 * (count % 5)), count % 256, np.uint8), count)
"""


def make_frame(value, width=64, height=48):
    return np.full((height * 3 // 2, width), value, np.uint8)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ring"


def test_only_the_latest_frame_is_read_and_only_once(path):
    reader = FrameRingReader(path)
    assert reader.read(0) is None
    with FrameRingWriter(path) as writer:
        assert reader.read(0) is None
        for value in range(1, 11):
            writer.write(make_frame(value), capture_time_ns=100 + value)
        frame = reader.read(0)
        assert (frame.sequence, frame.capture_time_ns) == (10, 110)
        assert np.array_equal(frame.yuv420p, make_frame(10))
        assert reader.read(0.01) is None
    assert not path.exists()


def test_reader_survives_writer_restarts_and_size_changes(path):
    reader, frames = FrameRingReader(path), []
    for width, height in [(64, 48), (1080, 1920), (32, 16)]:
        with FrameRingWriter(path) as writer:
            writer.write(make_frame(7, width, height), 0)
            frames.append(reader.read(0))
            assert frames[-1].gray.shape == (height, width)
    assert len({frame.writer_id for frame in frames}) == 3


def test_planes_with_padded_rows_arrive_packed(path):
    padded = np.arange(72 * 80, dtype=np.uint8).reshape(72, 80)
    planes = [padded[:48, :64], padded[48:, :32], padded[48:, 40:72]]
    with FrameRingWriter(path) as writer:
        writer.write_planes(planes, 0)
        assert FrameRingReader(path).read(0).yuv420p.tobytes() == b"".join(
            p.tobytes() for p in planes
        )


def test_to_bgr_restores_the_colours(path):
    bgr = np.full((48, 64, 3), (200, 120, 40), np.uint8)
    with FrameRingWriter(path) as writer:
        writer.write(cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420), 0)
        assert np.allclose(FrameRingReader(path).read(0).to_bgr(), bgr, atol=2)


def test_concurrent_writer_tears_no_frame_and_releases_the_ring_when_killed(path):
    reader = FrameRingReader(path)
    with subprocess.Popen([sys.executable, "-c", CONCURRENT_WRITER_SCRIPT, path]) as process:
        try:
            for _ in range(200):
                frame = reader.read(60)
                assert frame.width_px == 640 + 64 * (frame.sequence % 5)
                assert (frame.yuv420p == frame.sequence % 256).all()
        finally:
            process.kill()
    with FrameRingWriter(path) as writer:
        assert reader.read(0) is None
        writer.write(make_frame(1), 0)
        assert reader.read(0).sequence == 1


def test_a_second_writer_is_refused(path):
    with FrameRingWriter(path), pytest.raises(WinglineError, match="another streamer"):
        FrameRingWriter(path)


def test_unrelated_file_is_not_overwritten(path):
    path.write_text("flight notes")
    with pytest.raises(InputError, match="not this user's frame ring"):
        FrameRingWriter(path)
    assert path.read_text() == "flight notes"
