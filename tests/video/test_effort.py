import pytest

from tests.video.scenes import CodecLoopback, decode_file
from wingline.video.block_coder import EFFORT_LEVELS
from wingline.video.effort import EffortController
from wingline.video.recording import Recorder

COSTS = 1, 0.8, 0.5, 0.4


def record_frames(controller, first_level_ms, count):
    for _ in range(count):
        controller.record_frame(first_level_ms / 1000 * COSTS[controller.level_index])
    return controller.level_index


@pytest.mark.parametrize(
    ("first_level_ms", "expected_index"), [(20, 0), (40, 2), (50, 3), (900, 3)]
)
def test_effort_falls_to_the_level_that_fits_in_half_a_second(first_level_ms, expected_index):
    controller = EffortController(COSTS, 30)
    assert record_frames(controller, first_level_ms, 15) == expected_index
    assert record_frames(controller, first_level_ms, 300) == expected_index
    controller.raise_effort()
    assert controller.level_index == expected_index


def test_one_long_pause_keeps_the_effort():
    controller = EffortController(COSTS, 30)
    controller.record_frame(60)
    assert record_frames(controller, 15, 30) == 0


def test_effort_rises_only_at_a_keyframe_after_seconds_of_spare_time():
    controller = EffortController(COSTS, 30)
    record_frames(controller, 50, 15)
    record_frames(controller, 10, 30)
    controller.raise_effort()
    assert record_frames(controller, 10, 150) == 3
    controller.raise_effort()
    assert controller.level_index == 0


@pytest.mark.parametrize(
    ("codec", "name"), [("h264", "a.mp4"), ("h264", "a.mkv"), ("h265", "a.mp4")]
)
def test_a_recording_plays_across_changes_of_effort(tmp_path, codec, name):
    loopback, expected = CodecLoopback(codec), []
    with Recorder(tmp_path / name) as recorder:
        for index in reversed(range(len(EFFORT_LEVELS[codec]))):
            loopback.encoder.fixed_effort_index = index
            frames = loopback.send_scene_frames(4, pan_px=2)
            assert [frame.is_keyframe for frame in frames] == [True, False, False, False]
            expected.append(loopback.decoded_frame.to_ndarray().tobytes())
            for frame in frames:
                recorder.write(frame)
    decoded = decode_file(tmp_path / name)[3::4]
    assert [frame.to_ndarray().tobytes() for frame in decoded] == expected
