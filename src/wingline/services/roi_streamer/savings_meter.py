"""Compares the stream with a full-frame encode of the same frames, while a client polls."""

import math
import time
from collections import deque

import av
import numpy as np

from wingline.streaming.background_worker import BackgroundWorker
from wingline.v1.streamer_pb2 import BandwidthComparison
from wingline.video.comparison import FullFrameBitrateMeter

_LEASE_S = 2.0
_RATE_WINDOW_S = 2.0
# Long enough to hold keyframes of both encoders.
_SAVING_WINDOW_S = 20.0
_MAX_QUEUED_FRAMES = 30


class SavingsMeter:
    def __init__(self) -> None:
        self._lease_deadline_s = -math.inf
        self._meter: FullFrameBitrateMeter | None = None
        self._last_s = 0.0
        # Per frame: time, duration, stream bytes and full-frame bytes.
        self._rows: deque[tuple[float, float, int, int]] = deque()
        self._result: BandwidthComparison | None = None
        self._worker = BackgroundWorker("savings meter", self._measure_frame, _MAX_QUEUED_FRAMES)

    @property
    def is_active(self) -> bool:
        return time.monotonic() <= self._lease_deadline_s

    def poll_result(self) -> BandwidthComparison | None:
        """Return the latest result, if any, and extend the measurement by `_LEASE_S`."""
        self._lease_deadline_s = time.monotonic() + _LEASE_S
        return self._result

    def submit_frame(
        self, image: av.VideoFrame, time_s: float, sent_bytes: int, rate_fps: float
    ) -> None:
        if not self.is_active:
            self._meter = self._result = None
            return
        is_first = self._meter is None
        self._meter = self._meter or FullFrameBitrateMeter(rate_fps)
        duration_s, self._last_s = time_s - self._last_s, time_s
        # Exclude the reference encoder's first keyframe, which would overstate the saving.
        row = None if is_first else (time_s, duration_s, sent_bytes)
        if not self._worker.submit((self._meter, image, row)):
            # Dropped frames would inflate the reference bitrate, so restart the measurement.
            self._meter = None

    def close(self) -> None:
        self._meter = None
        self._worker.close()

    def _measure_frame(
        self, item: tuple[FullFrameBitrateMeter, av.VideoFrame, tuple[float, float, int] | None]
    ) -> None:
        meter, image, row = item
        if meter is not self._meter:
            return
        full_bytes = meter.measure_frame_bytes(image)
        if row is None:
            self._rows.clear()
            return
        self._rows.append((*row, full_bytes))
        while self._rows[0][0] < row[0] - _SAVING_WINDOW_S:
            self._rows.popleft()
        table = np.array(self._rows)
        _, recent_s, roi_bytes, reference_bytes = table[table[:, 0] > row[0] - _RATE_WINDOW_S].sum(
            axis=0
        )
        self._result = BandwidthComparison(
            roi_bps=8 * roi_bytes / recent_s,
            full_frame_bps=8 * reference_bytes / recent_s,
            saving_fraction=1 - table[:, 2].sum() / max(table[:, 3].sum(), 1),
        )
