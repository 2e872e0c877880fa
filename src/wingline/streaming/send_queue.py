"""A viewer's queue delay and drain rate, measured from the kernel's send queue."""

import asyncio
import fcntl
import math
import struct
import sys
import termios
from collections import deque
from dataclasses import dataclass

MAX_QUEUE_DELAY_S = 0.4
# A keyframe drains slowly on a weak link, and abandoning it would only require another.
MAX_KEYFRAME_DELAY_S = 1.0
_RATE_WINDOW_S = 0.5


def get_kernel_send_queue_size(descriptor: int) -> int:
    """Return the unacknowledged bytes of a TCP socket, or the queued memory of a UDP socket."""
    if sys.platform != "linux":
        return 0
    return struct.unpack("i", fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)))[0]


def get_transport_queue_size(transport: asyncio.WriteTransport) -> int:
    descriptor = transport.get_extra_info("socket").fileno()
    return transport.get_write_buffer_size() + get_kernel_send_queue_size(descriptor)


@dataclass(frozen=True)
class _QueuedFrame:
    sent_s: float
    size_bytes: int
    # Offsets in the queue, in the kernel's units, which for UDP include buffer overhead.
    start: int
    end: int
    is_keyframe: bool


class SendQueueTracker:
    """Tracks the frames that were written to a socket and remain in its send queue."""

    def __init__(self) -> None:
        self._frames: deque[_QueuedFrame] = deque()
        self._end_offset = 0
        self._completed_bytes = 0
        self._rtt_s = math.inf
        self._keyframe_drained_s = -math.inf
        self._progress: deque[tuple[float, float]] = deque()
        self._now_s = 0.0

    def add_frame(self, now_s: float, size_bytes: int, growth: int, is_keyframe: bool) -> None:
        """Record a frame that increased the queue size by `growth`."""
        end = self._end_offset + max(growth, 0)
        self._frames.append(_QueuedFrame(now_s, size_bytes, self._end_offset, end, is_keyframe))
        self._end_offset = end

    def update(self, now_s: float, queue_size: int) -> None:
        """Record the current `queue_size`, and remove the frames that have drained."""
        self._now_s = now_s
        drained_offset = self._end_offset - queue_size
        while self._frames and self._frames[0].end <= max(drained_offset, self._frames[0].start):
            frame = self._frames.popleft()
            self._completed_bytes += frame.size_bytes
            self._rtt_s = min(self._rtt_s, now_s - frame.sent_s)
            if frame.is_keyframe:
                self._keyframe_drained_s = now_s
        drained_bytes = float(self._completed_bytes)
        if self._frames:
            head = self._frames[0]
            fraction = max(drained_offset - head.start, 0) / (head.end - head.start)
            drained_bytes += head.size_bytes * fraction
        self._progress.append((now_s, drained_bytes))
        while len(self._progress) > 2 and self._progress[1][0] <= now_s - _RATE_WINDOW_S:
            self._progress.popleft()

    @property
    def delay_s(self) -> float:
        """The age of the oldest queued frame, less the minimum round trip time observed."""
        return self._compute_delay_s(self._frames[0].sent_s) if self._frames else 0.0

    @property
    def drain_rate_bps(self) -> float:
        if not self._progress:
            return 0.0
        (first_s, first_bytes), (last_s, last_bytes) = self._progress[0], self._progress[-1]
        return 8 * max(last_bytes - first_bytes, 0) / max(last_s - first_s, 1e-3)

    @property
    def is_congested(self) -> bool:
        """Whether another frame would arrive too late to be worth sending."""
        if not self._frames:
            return False
        head = self._frames[0]
        if head.is_keyframe:
            return self.delay_s > MAX_KEYFRAME_DELAY_S
        start_s = max(head.sent_s, self._keyframe_drained_s)
        return self._compute_delay_s(start_s) > MAX_QUEUE_DELAY_S

    def _compute_delay_s(self, time_s: float) -> float:
        base_s = self._rtt_s if math.isfinite(self._rtt_s) else 0.0
        return max(self._now_s - time_s - base_s, 0.0)
