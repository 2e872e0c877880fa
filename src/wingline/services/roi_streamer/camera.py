"""Capture into the frame ring, with a placeholder frame during a camera outage."""

import logging
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass

import av
import cv2
import numpy as np

from wingline import clock
from wingline.errors import WinglineError
from wingline.services.roi_streamer.sources import open_source
from wingline.transport.frame_ring import FrameRingWriter
from wingline.video.pixel_format import PixelFormatNormalizer, get_planes

log = logging.getLogger(__name__)

_READ_TIMEOUT_S = 0.2
_OUTAGE_THRESHOLD_S = 1.5


@dataclass(frozen=True)
class InputFrame:
    """A yuv420p frame to encode. `error_message` is set only on a placeholder frame."""

    image: av.VideoFrame
    time_s: float
    captured_s: float
    """On the monotonic clock."""
    error_message: str = ""


class CameraInput:
    """Placeholder frames keep players connected during an outage, and display its duration."""

    def __init__(self, source: str | None, ring: FrameRingWriter) -> None:
        self._default_name = self._requested_name = self._open_name = source
        self._exit_stack = ExitStack()
        self.source = self._exit_stack.enter_context(open_source(source))
        self._ring = ring
        self.ring_error_message = ""
        self._normalize = PixelFormatNormalizer()
        self._start_s = self._last_frame_s = time.monotonic()
        self._offset_s: float | None = None
        self._time_s = 0.0
        self._size = (720, 1280)

    def switch_source(self, source: str) -> None:
        """Request `source`, or the initial source if it is empty. Thread-safe."""
        self._requested_name = source or self._default_name

    def close(self) -> None:
        self._exit_stack.close()

    def read(self) -> InputFrame | None:
        """Return the next frame, or None after a short timeout."""
        if self._requested_name != self._open_name:
            self._reopen_source()
        frame = self.source.read(_READ_TIMEOUT_S)
        now_s = time.monotonic()
        if frame is None:
            outage_s = now_s - self._last_frame_s
            if outage_s < max(_OUTAGE_THRESHOLD_S, 3 / self.source.rate_fps):
                return None
            error = self.source.error_message or "no frames from the camera"
            image = _draw_placeholder(*self._size, outage_s)
            return InputFrame(image, self._advance_time(now_s - self._start_s), now_s, error)
        self._last_frame_s = now_s
        if self._offset_s is None:
            self._offset_s = now_s - self._start_s - frame.time_s
        image = self._normalize(frame.picture)
        self._size = image.height, image.width
        self._write_to_ring(image, frame.captured_s)
        captured_s = clock.to_monotonic_s(frame.captured_s)
        return InputFrame(image, self._advance_time(frame.time_s + self._offset_s), captured_s)

    def _write_to_ring(self, image: av.VideoFrame, captured_s: float) -> None:
        """Write the frame for the detector. A failure is logged, and does not stop the video."""
        try:
            self._ring.write_planes(get_planes(image), round(captured_s * 1e9))
            self.ring_error_message = ""
        except WinglineError as error:
            if not self.ring_error_message:
                log.warning("continuing without the detector: %s", error)
            self.ring_error_message = str(error)

    def _reopen_source(self) -> None:
        self._open_name, replacement = self._requested_name, ExitStack()
        try:
            self.source = replacement.enter_context(open_source(self._open_name))
        except WinglineError as error:
            log.warning("cannot switch the camera: %s", error)
            return
        # A camera can take seconds to close, which must not stall the frame loop.
        threading.Thread(target=self._exit_stack.close, name="camera close").start()
        self._exit_stack, self._offset_s = replacement, None

    def _advance_time(self, time_s: float) -> float:
        self._time_s = max(time_s, self._time_s + 0.001)
        return self._time_s


def _draw_placeholder(height: int, width: int, outage_s: float) -> av.VideoFrame:
    pixels = np.full((height * 3 // 2, width), 128, np.uint8)
    pixels[:height] = 32
    text = f"NO CAMERA FOR {outage_s:.0f} s"
    scale = width / 640
    origin_px = (width // 5, height // 2)
    cv2.putText(pixels[:height], text, origin_px, cv2.FONT_HERSHEY_SIMPLEX, scale, (235,), 2)
    return av.VideoFrame.from_numpy_buffer(pixels, format="yuv420p")
