"""The `camera` setting cannot make the streamer open a file or run a program."""

import pytest

from wingline.errors import InputError
from wingline.services.roi_streamer.sources import resolve_camera_setting


@pytest.mark.parametrize(
    "camera",
    ["a.mp4", "file:a.mp4", "concat:a|b", "a.sdp", "gst:filesrc", "csi://0 ! x", "ring:1:a", "0\n"],
)
def test_a_camera_is_never_a_file_or_a_pipeline(camera):
    with pytest.raises(InputError, match="a camera is"):
        resolve_camera_setting(camera)
