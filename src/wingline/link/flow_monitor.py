"""A receiver's measurements of one flow of packets: its rate, queue delay and loss."""

import math
from collections import deque
from itertools import pairwise

MIN_QUEUE_DURATION_S = 0.15
"""A shorter queue is a burst or jitter, and does not count as queue delay."""
RATE_HISTORY_S = 2.0

_DELAY_TTL_S = 1.0
# The minimum transit time is forgotten, because clocks drift and routes change.
_BASE_BUCKET_S, _BASE_BUCKET_COUNT = 5.0, 5
_MIN_OUTAGE_S = 0.15
_MIN_OUTAGE_GAP_COUNT = 5
_LOSS_SAMPLE_PACKETS = 100
_MAX_COUNTED_GAP_PACKETS = 4  # A longer gap is an outage, which says nothing of the loss rate.


class ArrivalLog:
    """The packets that arrived in the last `RATE_HISTORY_S`."""

    def __init__(self) -> None:
        self._arrivals: deque[tuple[float, int]] = deque()

    def add_packet(self, now_s: float, size_bytes: int) -> None:
        self._arrivals.append((now_s, size_bytes))
        while self._arrivals[0][0] < now_s - RATE_HISTORY_S:
            self._arrivals.popleft()

    def compute_mean_bps(self, now_s: float, window_s: float) -> float:
        return 8 * sum(size for _, size in self._list_arrivals(now_s - window_s)) / window_s

    def compute_drain_bps(self, since_s: float) -> float | None:
        """Return the arrival rate of a link that was busy from `since_s`, apart from one outage."""
        arrivals = self._list_arrivals(since_s)
        gaps_s = [later[0] - earlier[0] for earlier, later in pairwise(arrivals)]
        duration_s = sum(gaps_s)
        if len(gaps_s) >= _MIN_OUTAGE_GAP_COUNT and max(gaps_s) > _MIN_OUTAGE_S:
            duration_s -= max(gaps_s) - sorted(gaps_s)[-2]
        return 8 * sum(size for _, size in arrivals[1:]) / duration_s if duration_s > 0 else None

    def _list_arrivals(self, since_s: float) -> list[tuple[float, int]]:
        return sorted(arrival for arrival in self._arrivals if arrival[0] > since_s)


class QueueDelayFilter:
    """Derives the queue delay from transit times that include an unknown clock offset."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float]] = deque()
        self._min_transits_s: deque[float] = deque(maxlen=_BASE_BUCKET_COUNT)
        self._bucket_end_s = -math.inf

    def add_transit(self, now_s: float, transit_s: float) -> None:
        if now_s >= self._bucket_end_s:
            self._bucket_end_s = now_s + _BASE_BUCKET_S
            self._min_transits_s.append(transit_s)
        self._min_transits_s[-1] = min(self._min_transits_s[-1], transit_s)
        self._samples.append((now_s, transit_s))
        while len(self._samples) > 1 and self._samples[1][0] <= now_s - MIN_QUEUE_DURATION_S:
            self._samples.popleft()

    def get_delay_s(self, now_s: float) -> float:
        """Return the delay that every recent packet had, or 0 if none has arrived."""
        if not self._samples or now_s - self._samples[-1][0] > _DELAY_TTL_S:
            return 0.0
        return max(min(transit_s for _, transit_s in self._samples) - min(self._min_transits_s), 0)


class LossCounter:
    """The loss rate of the last complete sample of `_LOSS_SAMPLE_PACKETS` packets."""

    def __init__(self) -> None:
        self.loss_fraction = 0.0
        self._lost_count = self._total_count = 0

    def add_packet(self, gap_packets: int) -> None:
        """Count a packet that arrived after `gap_packets` lost ones."""
        lost_count = min(gap_packets, _MAX_COUNTED_GAP_PACKETS)
        self._lost_count += lost_count
        self._total_count += lost_count + 1
        if self._total_count >= _LOSS_SAMPLE_PACKETS:
            self.loss_fraction = self._lost_count / self._total_count
            self._lost_count = self._total_count = 0
