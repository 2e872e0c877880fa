"""Frame sources for files, directories, cameras and streams: sequential, or in real time."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path

import av

from wingline.errors import InputError, WinglineError
from wingline.files import StrPath
from wingline.vision import capture
from wingline.vision.capture import SOURCE_READ_TIMEOUT_S, check_source
from wingline.vision.detections import Image
from wingline.vision.gstreamer import STOP_TIMEOUT_S

_RETRY_INTERVAL_S = 0.5
_MAX_TIMESTAMP_STEP_S = 10.0
_MAX_PLAYBACK_LAG_S = 0.25

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SourceFrame:
    picture: av.VideoFrame
    """The decoded frame, in any pixel format."""
    time_s: float
    """Increases from 0, also across loops and reconnections."""
    captured_s: float
    """The value of `time.time()` when the frame arrived."""

    def to_bgr(self) -> Image:
        return self.picture.to_ndarray(format="bgr24")


class Source(AbstractContextManager["Source"]):
    """Yields every frame once, at the reader's rate.

    >>> with Source("flight.mp4") as source:  # doctest: +SKIP
    ...     widths = [frame.picture.width for frame in source]
    """

    def __init__(
        self,
        source: StrPath,
        cancel_event: threading.Event | None = None,
        read_timeout_s: float = SOURCE_READ_TIMEOUT_S,
    ) -> None:
        with ExitStack() as stack:
            stream = capture.open_capture(str(source), stack, cancel_event, read_timeout_s)
            self._stack = stack.pop_all()
        self.is_live = capture.is_live_source(str(source))
        self._frames, self.rate_fps = stream.frames, stream.rate_fps
        self.pixel_aspect_ratio = stream.pixel_aspect_ratio
        self.frame_count = None if self.is_live else stream.frame_count

    def __iter__(self) -> Iterator[SourceFrame]:
        time_s, previous_s = 0.0, None
        for index, (frame, timestamp_s) in enumerate(self._frames):
            step_s = 0.0 if timestamp_s is None or previous_s is None else timestamp_s - previous_s
            if index:
                time_s += step_s if 0 < step_s <= _MAX_TIMESTAMP_STEP_S else 1 / self.rate_fps
            previous_s = timestamp_s
            yield SourceFrame(frame, time_s, time.time())

    def close(self) -> None:
        self._stack.close()

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class LiveSource(AbstractContextManager["LiveSource"]):
    """Captures in real time, at any reader's rate. Files loop; cameras and streams reconnect.

    Up to `max_queue_length` frames are buffered, so a burst or a short stall drops none. A reader
    that has not drained the queue for `catch_up_timeout_s` gets only the newest frame.
    """

    def __init__(
        self,
        source: StrPath,
        read_timeout_s: float = SOURCE_READ_TIMEOUT_S,
        max_queue_length: int = 4,
        catch_up_timeout_s: float = 0.5,
    ) -> None:
        self._source, self._catch_up_timeout_s = str(source), catch_up_timeout_s
        if not capture.is_hot_pluggable(self._source):
            check_source(self._source)
        self.rate_fps = capture.DEFAULT_RATE_FPS
        self.error_message: str | None = None
        """The reason that no frames are arriving."""
        self._queue: deque[SourceFrame] = deque(maxlen=max_queue_length)
        self._queue_changed, self._stop = threading.Condition(), threading.Event()
        self._last_drained_s = self._next_frame_s = 0.0
        self._first_frame_s: float | None = None
        self._thread = threading.Thread(
            target=self._run_capture_loop, args=(read_timeout_s,), name="capture", daemon=True
        )
        self._thread.start()

    @property
    def queue_length(self) -> int:
        return len(self._queue)

    def read(self, timeout_s: float) -> SourceFrame | None:
        """Return the next frame, or None if none arrives within `timeout_s`."""
        with self._queue_changed:
            if not self._queue:
                if not self._queue_changed.wait_for(lambda: self._queue, timeout_s):
                    return None
                self._last_drained_s = time.monotonic()
            is_behind = time.monotonic() - self._last_drained_s > self._catch_up_timeout_s
            while is_behind and len(self._queue) > 1:
                self._queue.popleft()
            return self._queue.popleft()

    def close(self) -> None:
        self._stop.set()
        # A stalled stream blocks the thread until its read timeout, which need not delay an exit.
        # A GStreamer pipeline must release its camera before the next open.
        self._thread.join(1 + (STOP_TIMEOUT_S if capture.can_use_gstreamer(self._source) else 0))

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _run_capture_loop(self, read_timeout_s: float) -> None:
        while not self._stop.is_set():
            try:
                with Source(self._source, self._stop, read_timeout_s) as source:
                    self.rate_fps = source.rate_fps
                    self._enqueue_frames(source)
            except Exception as error:  # Capture must recover from any failure.
                if self._stop.is_set():
                    return
                if (message := capture.redact_url(str(error))) != self.error_message:
                    _log.warning("%s; retrying", message)
                self.error_message = message
                self._stop.wait(_RETRY_INTERVAL_S)

    def _enqueue_frames(self, source: Source) -> None:
        origin_s = self._next_frame_s
        for frame in source:
            if not source.is_live:
                lag_s = time.monotonic() - (origin_s + frame.time_s)
                if lag_s > _MAX_PLAYBACK_LAG_S:
                    origin_s += lag_s  # Resume at the normal rate, with no burst of late frames.
                self._stop.wait(max(0.0, -lag_s))
                self._next_frame_s = origin_s + frame.time_s + 1 / source.rate_fps
            if self._stop.is_set():
                return
            clock_s = time.monotonic() if source.is_live else origin_s + frame.time_s
            if self._first_frame_s is None:
                self._first_frame_s = clock_s
            time_s, self.error_message = clock_s - self._first_frame_s, None
            with self._queue_changed:
                self._queue.append(SourceFrame(frame.picture, time_s, time.time()))
                self._queue_changed.notify()
        if source.is_live:
            raise WinglineError(f"{self._source} has ended")


def check_output_path(output_path: Path | None, *other_paths: StrPath | None) -> None:
    """Raise InputError if `output_path` resolves to one of `other_paths`."""
    if output_path and output_path.resolve() in {Path(p).resolve() for p in other_paths if p}:
        raise InputError(f"the output {output_path} would overwrite an input or another output")
