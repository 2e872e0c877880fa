"""Estimate a link's capacity from the dispersion of a packet train that is sent back to back."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

TRAIN_PACKET_BYTES = 1000
MIN_TRAIN_PACKETS, MAX_TRAIN_PACKETS = 4, 64
MIN_TRAIN_INTERVAL_S = 0.1

_TRAIN_INTERVAL_S = 2.0
_MAX_LINK_FRACTION = 0.05
# A train must occupy the link long enough to be timed, without delaying a frame by much.
_MIN_SPAN_S, _MAX_SPAN_S = 0.02, 0.06
_UNDISPERSED_SPAN_S = 0.003
_CONGESTED_DELAY_S = 0.1
_HISTORY_LENGTH = 10


@dataclass(frozen=True)
class CapacityEstimate:
    capacity_bps: float  # 0 if fewer than three packets arrived.
    round_trip_ms: float
    jitter_ms: float
    loss_fraction: float


def _compute_paced_gaps_s(arrivals_s: Sequence[float]) -> list[float]:
    """Return the arrival gaps, without a shaper's initial burst and the short gap after it."""
    gaps_s = [later - earlier for earlier, later in pairwise(arrivals_s)]
    threshold_s = fmean(gaps_s) / 2
    first_paced = next(index for index, gap_s in enumerate(gaps_s) if gap_s >= threshold_s)
    return gaps_s[first_paced + 1 :]


class PacketTrainScheduler:
    """Chooses train lengths and intervals that use at most 5% of the link in steady state."""

    def __init__(self) -> None:
        self.interval_s = 0.0
        self._train_length = MIN_TRAIN_PACKETS
        self._rtts_s: deque[float] = deque(maxlen=_HISTORY_LENGTH)
        self._counts: deque[tuple[int, int]] = deque(maxlen=_HISTORY_LENGTH)

    def select_train_length(self, rtt_s: float) -> int:
        """Return the packet count of the next train, given the latest round-trip time."""
        self._rtts_s.append(rtt_s)
        if rtt_s > min(self._rtts_s) + _CONGESTED_DELAY_S:
            self._train_length = MIN_TRAIN_PACKETS  # The link is already congested.
        return self._train_length

    def estimate_capacity(self, arrivals_s: Sequence[float]) -> CapacityEstimate | None:
        """Return an estimate, or None if the train was not dispersed and must be longer."""
        sent_count, measured_bps, self.interval_s = self._train_length, 0.0, _TRAIN_INTERVAL_S
        self._counts.append((sent_count, len(arrivals_s)))
        if len(arrivals_s) > 2:
            span_s, gaps_s = arrivals_s[-1] - arrivals_s[0], _compute_paced_gaps_s(arrivals_s)
            if span_s < _MIN_SPAN_S or not gaps_s:
                self._train_length = min(sent_count * 3 // 2, MAX_TRAIN_PACKETS)
            if (span_s < _UNDISPERSED_SPAN_S or not gaps_s) and sent_count < MAX_TRAIN_PACKETS:
                self.interval_s = 2 * MIN_TRAIN_INTERVAL_S
                return None
            gap_s = max(fmean(gaps_s) if gaps_s else span_s / sent_count, 1e-6)
            excess_count = int(max(span_s - _MAX_SPAN_S, 0) / gap_s)
            self._train_length = max(self._train_length - excess_count, MIN_TRAIN_PACKETS)
            self.interval_s = max(_TRAIN_INTERVAL_S, sent_count * gap_s / _MAX_LINK_FRACTION)
            measured_bps = 8 * TRAIN_PACKET_BYTES / gap_s
        total_sent, total_received = map(sum, zip(*self._counts, strict=True))
        changes_s = [abs(later - earlier) for earlier, later in pairwise(self._rtts_s)]
        return CapacityEstimate(
            capacity_bps=measured_bps,
            round_trip_ms=1e3 * self._rtts_s[-1],
            jitter_ms=1e3 * fmean(changes_s or [0]),
            loss_fraction=1 - total_received / total_sent,
        )
