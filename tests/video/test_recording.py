import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import require_program
from tests.video.scenes import RATE_FPS, CodecLoopback, build_frame_from_luma, decode_file, get_luma
from wingline.errors import InputError, WinglineError
from wingline.video.recording import Recorder
from wingline.video.sei import InfoReader
from wingline.vision.detections import Detections

CRASHING_RECORDER_SCRIPT = """
import os, signal, sys
from tests.video.scenes import CodecLoopback
from wingline.video.recording import Recorder
recorders = [Recorder(path) for path in sys.argv[1:]]
for frame in CodecLoopback().send_scene_frames(90):
    for recorder in recorders:
        recorder.write(frame)
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("name", ["flight.mkv", "flight.MP4"])
@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_a_recording_contains_the_stream_from_its_first_keyframe(tmp_path, codec, name):
    loopback = CodecLoopback(codec, is_refresh_enabled=True)
    with Recorder(tmp_path / name) as recorder:
        for frame in loopback.send_scene_frames(40)[20:]:
            recorder.write(frame)
    frames = decode_file(tmp_path / name)
    assert [frame.time for frame in frames] == pytest.approx(np.arange(10) / RATE_FPS, abs=1e-3)
    assert np.array_equal(get_luma(frames[-1]), get_luma(loopback.decoded_frame))
    assert InfoReader().read(frames[-1]).detections.track_ids.tolist() == [7]


def test_a_recording_follows_a_change_of_size(tmp_path):
    loopback = CodecLoopback()
    with Recorder(tmp_path / "flight.mkv") as recorder:
        for side in 64, 64, 128:
            image = build_frame_from_luma(np.zeros((side, side), np.uint8))
            recorder.write(loopback.send_frame(image, Detections.create_empty()))
    assert [frame.width for frame in decode_file(tmp_path / "flight.mkv")] == [64, 64, 128]


def test_sigkill_loses_under_a_second(tmp_path):
    paths = [tmp_path / "flight.mkv", tmp_path / "flight.mp4"]
    command = [sys.executable, "-c", CRASHING_RECORDER_SCRIPT, *paths]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == -9
    for path in paths:
        assert len(decode_file(path)) > 90 - RATE_FPS
        check = [require_program("ffmpeg"), "-v", "error", "-xerror", "-i", path, "-f", "null", "-"]
        assert subprocess.run(check).returncode == 0


def test_an_existing_recording_is_never_overwritten(tmp_path):
    path = tmp_path / "flight.mkv"
    path.write_text("existing")
    with pytest.raises(InputError, match="exists"):
        Recorder(path)
    assert path.read_text() == "existing"


def test_a_full_disk_is_reported(tmp_path):
    path = tmp_path / "flight.mkv"
    path.symlink_to("/dev/full")
    with pytest.raises(WinglineError, match="No space"), Recorder(path, temp_path=path) as recorder:
        for frame in CodecLoopback().send_scene_frames(30):
            recorder.write(frame)
