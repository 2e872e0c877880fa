"""Shared by the streaming benchmarks: `wingline up` on free ports, and instrumented players."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import psutil
from aiortc.codecs.h264 import h264_depayload
from playwright.sync_api import sync_playwright

from tests.support import WINGLINE_COMMAND, allocate_tcp_port
from wingline.registry import PORTS
from wingline.video.access_units import open_decoder

DATA_DIRECTORY = (
    Path(os.environ.get("WINGLINE_TEST_DATA", Path(__file__).parents[3] / "shared")) / "data"
)
CLIP_PATH = DATA_DIRECTORY / "clips" / "hover_dense.mp4"
MODEL_PATH = DATA_DIRECTORY / "models" / "yolov10n_384x640.onnx"

# Records each frame's presentation time, and its capture time from the SEI, in `presentedFrames`.
FRAME_TIMING_SCRIPT = """
const captured = new Map();
window.presentedFrames = [];
window.Worker = class extends Worker {
  constructor(...options) {
    super(...options);
    const storeCaptureTime = ({data}) => captured.set(data.timestamp, data.info.capturedMs);
    this.addEventListener("message", storeCaptureTime);
  }
};
window.RTCPeerConnection = class extends RTCPeerConnection {
  constructor(...options) { super(...options); window.peer = this; }
};
addEventListener("DOMContentLoaded", () => {
  const video = document.getElementById("video");
  const recordFrame = (_, frame) => {
    const capturedMs = captured.get(frame.rtpTimestamp) - performance.timeOrigin;
    presentedFrames.push([frame.presentationTime / 1000, capturedMs / 1000]);
    video.requestVideoFrameCallback(recordFrame);
  };
  video.requestVideoFrameCallback(recordFrame);
});
"""


@contextmanager
def run_wingline_up(host="127.0.0.1"):
    ports = {name: allocate_tcp_port() for name in PORTS}
    options = [f"--{name.replace('_', '-')}={port}" for name, port in ports.items()]
    options += [f"--source={CLIP_PATH}", f"--model={MODEL_PATH}", f"--host={host}"]
    command = [*WINGLINE_COMMAND, "up", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as up:
        try:
            if not any("is ready" in line for line in up.stdout):
                raise SystemExit("wingline up did not start")
            children = psutil.Process(up.pid).children()
            yield SimpleNamespace(
                **ports,
                rtsp=f"rtsp://{host}:{ports['rtsp_port']}/roi",
                page=f"http://{host}:{ports['http_port']}",
                streamer=next(child for child in children if "roi-streamer" in child.cmdline()),
            )
        finally:
            up.terminate()


class RtpH264Decoder:
    """Decodes each frame at its last packet; FFmpeg waits for the next frame's first."""

    def __init__(self):
        self._context = open_decoder("h264")

    def decode(self, packets):
        data = b"".join(h264_depayload(packet.payload) for packet in packets)
        return self._context.decode(av.Packet(data))[0]


@contextmanager
def open_chromium_page(password=None):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(
            viewport={"width": 960, "height": 540},
            ignore_https_errors=True,
            http_credentials=password and {"username": "viewer", "password": password},
        )
        page.add_init_script(FRAME_TIMING_SCRIPT)
        yield page


def get_inbound_rtp_stats(page):
    return page.evaluate(
        "async () => [...(await peer.getStats()).values()].find((r) => r.type === 'inbound-rtp')"
    )


def format_percentiles_ms(seconds):
    median, p95, maximum = 1000 * np.percentile(seconds, [50, 95, 100])
    return f"median {median:.0f} ms, 95th percentile {p95:.0f} ms, max {maximum:.0f} ms"
