"""The streamer's frame sources, each with the `read` interface of `LiveSource`."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import cv2
import numpy as np

from wingline.errors import InputError
from wingline.simulation.camera import SimulatedCamera
from wingline.transport.frame_ring import FrameRingReader
from wingline.vision.sources import LiveSource, SourceFrame


class SimulatedSource:
    """The simulated camera, paced in real time."""

    error_message = None

    def __init__(self) -> None:
        self._camera = SimulatedCamera()
        self.rate_fps = float(self._camera.fps)
        self._start_s = time.monotonic()
        self._index = -1

    def read(self, timeout_s: float) -> SourceFrame:
        elapsed_s = time.monotonic() - self._start_s
        self._index = max(self._index + 1, int(elapsed_s * self.rate_fps))
        time_s = self._index / self.rate_fps
        time.sleep(max(time_s - elapsed_s, 0))
        captured_s = time.time()
        pixels = cv2.cvtColor(self._camera.render(time_s), cv2.COLOR_BGR2YUV_I420)
        image = av.VideoFrame.from_numpy_buffer(np.asarray(pixels, np.uint8), format="yuv420p")
        return SourceFrame(image, time_s, captured_s)


class RingSource:
    """Frames and capture times from another process's frame ring: a virtual drone's camera."""

    error_message = None

    def __init__(self, rate_fps: float, path: Path) -> None:
        self.rate_fps = rate_fps
        self._ring = FrameRingReader(path)

    def read(self, timeout_s: float) -> SourceFrame | None:
        if not (frame := self._ring.read(timeout_s)):
            return None
        image = av.VideoFrame.from_numpy_buffer(frame.yuv420p, format="yuv420p")
        return SourceFrame(image, frame.capture_time_ns / 1e9, frame.capture_time_ns / 1e9)


CameraSource = LiveSource | SimulatedSource | RingSource


@contextmanager
def open_source(source: str | None) -> Iterator[CameraSource]:
    if source is None:
        yield SimulatedSource()
    elif ring := re.fullmatch(r"ring:([1-9]\d?):(.+)", source):
        yield RingSource(float(ring[1]), Path(ring[2]))
    else:
        with LiveSource(source) as live:
            yield live


def resolve_camera_setting(camera: str) -> str:
    """Return the source for a client's `camera` setting, rejecting files and pipelines."""
    if not re.fullmatch(r"|[0-9]{1,2}|csi://[0-9]|rtsps?://[!-~]{1,500}", camera):
        raise InputError("a camera is an rtsp:// URL, csi://N, or a USB camera's number")
    return f"/dev/video{camera}" if camera.isdecimal() else camera
