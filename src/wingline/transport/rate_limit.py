"""Fixed-window rate limiting."""

import threading
import time
from collections import Counter


class RateLimiter:
    """Allows `max_count` acquisitions per key in each `period_s`. It is thread-safe."""

    def __init__(self, max_count: int, period_s: float = 1.0) -> None:
        self.max_count, self._period_s = max_count, period_s
        self._counts: Counter[str] = Counter()
        self._window_end_s = 0.0
        self._lock = threading.Lock()

    def try_acquire(self, key: str = "") -> bool:
        with self._lock:
            if (now_s := time.monotonic()) >= self._window_end_s:
                self._counts.clear()
                self._window_end_s = now_s + self._period_s
            self._counts[key] += 1
            return self._counts[key] <= self.max_count
