"""`wingline fuse`, as a user runs it."""

import re
import subprocess
import time
from contextlib import ExitStack
from urllib.request import urlopen

import numpy as np
import pytest

from tests.services.roi_streamer.harness import (
    find_first_frame,
    open_decoded_stream,
    run_fake_detector,
    run_streamer,
    write_clip,
)
from tests.support import WINGLINE_COMMAND, allocate_tcp_port, run_wingline
from wingline.transport.embedded_bus import run_embedded_bus
from wingline.video.frame_metadata import EncodingMode

EPHEMERAL_PORTS = ["--rtsp-port", "0", "--http-port", "0"]

pytestmark = pytest.mark.slow


def test_the_relay_fuses_and_reconnects_after_a_streamer_restart(tmp_path):
    with ExitStack() as stack:
        settings = {
            "source": str(write_clip(tmp_path / "square.mp4")),
            "redis_url": stack.enter_context(run_embedded_bus()),
            "rtsp_port": allocate_tcp_port(),
        }
        with run_streamer(tmp_path, **settings) as drone, run_fake_detector(drone):
            drone.client.configure(mode="fusion")
            command = [*WINGLINE_COMMAND, "fuse", f"{drone.rtsp}/roi", *EPHEMERAL_PORTS]
            relay = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            )
            stack.callback(relay.terminate)
            page, url = re.findall(r"\w+://\S+", "".join(relay.stdout.readline() for _ in range(3)))
            assert b"<video" in urlopen(page).read()
            frames = stack.enter_context(open_decoded_stream(url))
            frame, info = find_first_frame(frames, lambda frame, info: len(info.detections))
            assert info.mode is EncodingMode.FULL
            assert (
                np.median(frame.to_ndarray(format="gray")[-4:, :60]) < 20
            )  # The background age label.
            assert len(drone.client.status().viewers) == 1
            earlier, _ = next(frames)
        with run_streamer(tmp_path, codec="h265", **settings):
            restart_s = time.time()
            later, _ = find_first_frame(frames, lambda frame, info: info.captured_s > restart_s)
            assert later.pts > earlier.pts
    assert relay.returncode == 0


def test_an_unreachable_drone_gets_a_one_line_error():
    unreachable = run_wingline(
        "fuse", f"rtsp://127.0.0.1:{allocate_tcp_port()}/roi", *EPHEMERAL_PORTS
    )
    assert (unreachable.returncode, unreachable.stderr.count("\n")) == (1, 1)


def test_a_video_file_is_rejected(tmp_path):
    result = run_wingline("fuse", write_clip(tmp_path / "square.mp4"), *EPHEMERAL_PORTS)
    assert result.returncode == 2
    assert "not a stream" in result.stderr
