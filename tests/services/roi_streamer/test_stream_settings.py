"""The camera, resolution and frame rate, changed while the stream plays."""

import numpy as np
import pytest

from tests.services.roi_streamer import harness
from tests.support import wait_until
from wingline.errors import InputError
from wingline.services.roi_streamer.frame_limiter import FrameLimiter


@pytest.mark.parametrize("max_fps", [1, 7, 15, 20, 30, 60])
def test_the_frame_rate_is_limited_to_max_fps(max_fps):
    limiter = FrameLimiter()
    accepted_count = sum(limiter.accept_frame(time_s, max_fps) for time_s in np.arange(300) / 30)
    assert accepted_count == pytest.approx(10 * min(max_fps, 30), abs=1)


@pytest.mark.slow
def test_boxes_are_downscaled_with_the_frame(streamer):
    with (
        harness.run_fake_detector(streamer),
        harness.open_decoded_stream(f"{streamer.rtsp}/roi") as frames,
    ):
        streamer.client.configure(max_height_px=120)
        _, info = harness.find_first_frame(
            frames, lambda frame, info: frame.height == 120 and info.detections
        )
    assert info.detections.boxes[0, [1, 3]] == pytest.approx([80 * 2 / 3, 104 * 2 / 3], abs=3)


@pytest.mark.slow
def test_the_camera_is_switched_and_restored_with_its_password_redacted(streamer, tmp_path):
    (tmp_path / "other").mkdir()
    options = {"source": streamer.source, "redis_url": streamer.redis_url}
    with harness.run_streamer(tmp_path / "other", **options) as other:
        other.client.configure(max_height_px=120)
        settings = streamer.client.configure(
            camera=f"{other.rtsp}/roi".replace("//", "//me:secret@")
        )
        assert settings.camera == streamer.client.status().settings.camera == f"{other.rtsp}/roi"
        wait_until(lambda: streamer.client.status().height_px == 120)
        streamer.client.configure(camera="")
        wait_until(lambda: streamer.client.status().height_px == harness.CLIP_HEIGHT_PX)


def test_invalid_cameras_and_limits_are_rejected(streamer):
    cameras = [streamer.source, "gst:videotestsrc", f"ring:10:{streamer.frame_ring}", "a.sdp", "99"]
    for update in [*({"camera": name} for name in cameras), {"max_fps": 0.1}, {"max_height_px": 8}]:
        with pytest.raises(InputError):
            streamer.client.configure(mode="full", **update)
    assert streamer.client.status().settings == streamer.client.configure(mode="live")
