"""Conversion between Unix time, which messages and files carry, and monotonic time.

The system clock can step at any time, as when GNSS time arrives. So ages, intervals and order
use `time.monotonic()`, and a Unix timestamp is converted where it enters or leaves a process.
"""

import threading
import time
from collections import deque
from typing import NamedTuple

# A reading that took longer was preempted. A smaller change of the offset is measurement error.
_TOLERANCE_NS = 1_000_000
_MAX_EPOCH_COUNT = 4


class _Epoch(NamedTuple):
    """Unix minus monotonic time, which may have applied from the monotonic time `start_ns`."""

    offset_ns: int
    start_ns: int


class ClockConverter:
    """Remembers the last few steps, so that a timestamp taken before one converts correctly."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._checked_ns, offset_ns = _read_clocks_ns()
        self._epochs = deque([_Epoch(offset_ns, -(2**63))], _MAX_EPOCH_COUNT)  # Newest first.
        self._step_times_ns: deque[int] = deque(maxlen=_MAX_EPOCH_COUNT)

    def to_monotonic_ns(self, unix_ns: int) -> int:
        """Convert a recent timestamp of this machine's system clock."""
        with self._lock:
            self._detect_step()
            end_times_ns = (self._checked_ns, *self._step_times_ns)
            for (offset_ns, start_ns), end_ns in zip(self._epochs, end_times_ns, strict=False):
                if start_ns - _TOLERANCE_NS <= unix_ns - offset_ns <= end_ns + _TOLERANCE_NS:
                    return unix_ns - offset_ns
            return unix_ns - self._epochs[0].offset_ns

    def to_monotonic_s(self, unix_s: float) -> float:
        return self.to_monotonic_ns(round(unix_s * 1e9)) / 1e9

    def to_unix_s(self, monotonic_s: float) -> float:
        """Convert by the system clock as it is now."""
        with self._lock:
            self._detect_step()
            return monotonic_s + self._epochs[0].offset_ns / 1e9

    def _detect_step(self) -> None:
        now_ns, offset_ns = _read_clocks_ns()
        if abs(offset_ns - self._epochs[0].offset_ns) > _TOLERANCE_NS:
            # The step happened between the previous check and this one.
            self._epochs.appendleft(_Epoch(offset_ns, self._checked_ns))
            self._step_times_ns.appendleft(now_ns)
        self._checked_ns = now_ns


def _read_clocks_ns() -> tuple[int, int]:
    """Return the monotonic time, and the Unix time's offset from it."""
    while True:
        before_ns, unix_ns, after_ns = time.monotonic_ns(), time.time_ns(), time.monotonic_ns()
        if after_ns - before_ns < _TOLERANCE_NS:
            return after_ns, unix_ns - (before_ns + after_ns) // 2


_CONVERTER = ClockConverter()
to_monotonic_ns = _CONVERTER.to_monotonic_ns
to_monotonic_s = _CONVERTER.to_monotonic_s
to_unix_s = _CONVERTER.to_unix_s
