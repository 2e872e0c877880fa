"""The video's target bitrate, from viewer feedback and the probe's capacity estimates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

MIN_BITRATE_BPS = 30_000.0
MAX_REPAIRABLE_LOSS = 0.38
"""Where lost packets are retransmitted, only a higher loss indicates congestion."""

# The remaining capacity is for headers, commands and keyframes.
_VIDEO_FRACTION = 0.85
_CONGESTED_DELAY_S = 0.15
_UNCONGESTED_DELAY_S = 0.07
# Radios lose some packets at any rate, so lower loss does not indicate congestion.
_CONGESTED_LOSS = 0.1
_DRAIN_S = 1.0
_MIN_FRACTION = 0.15
_INCREASE_PER_S2 = 0.1
_HEADROOM = 1.2
_ESTIMATE_MAX_AGE_S = 5.0


@dataclass(frozen=True)
class ViewerFeedback:
    """The delivery statistics of one viewer."""

    queue_delay_s: float  # The age of its oldest undelivered bytes, minus the base round trip.
    delivered_bps: float  # Over about the last 0.5 s.
    loss_fraction: float = 0.0
    is_local: bool = False  # A viewer on this machine does not measure the radio.
    can_repair: bool = False


class RateController:
    """Reduces the limit to the delivered rate on congestion, then raises it at a growing rate."""

    def __init__(self) -> None:
        self._limit_bps: float | None = None
        # The delivered rate at the last congestion, and the maximum delivered rate since.
        self._capacity_bps = self._peak_bps = MIN_BITRATE_BPS
        self._uncongested_s = 0.0
        self._last_feedback = ViewerFeedback(0.0, 0.0)
        self._queue_s = 0.0
        self._updated_s = 0.0
        self._estimate = (-math.inf, 0.0)
        self._last_estimate_bps = math.inf

    def set_capacity_estimate(self, now_s: float, capacity_bps: float) -> None:
        """Store the probe's estimate. This is thread-safe."""
        if capacity_bps > 0:
            self._estimate = (now_s, capacity_bps)

    def update_target_bps(self, now_s: float, viewers: Sequence[ViewerFeedback]) -> float | None:
        """Return the target in bit/s, or None for no limit. Call this at about 10 Hz."""
        step_s, self._updated_s = min(now_s - self._updated_s, 0.5), now_s
        if viewers:
            # A weak radio delays every remote viewer; a single slow viewer must not limit the rest.
            best = min(viewers, key=lambda viewer: (viewer.is_local, viewer.queue_delay_s))
            self._apply_feedback(best, step_s)
        else:
            self._limit_bps = None
        estimated_s, capacity_bps = self._estimate
        if capacity_bps > 2 * self._last_estimate_bps and self._uncongested_s:
            self._limit_bps = None  # The capacity has recovered, so skip the gradual increase.
        self._last_estimate_bps = capacity_bps or math.inf
        limits = [] if self._limit_bps is None else [self._limit_bps]
        if now_s - estimated_s < _ESTIMATE_MAX_AGE_S:
            limits.append(_VIDEO_FRACTION * capacity_bps)
        return max(MIN_BITRATE_BPS, min(limits)) if limits else None

    def _apply_feedback(self, viewer: ViewerFeedback, step_s: float) -> None:
        max_loss = MAX_REPAIRABLE_LOSS if viewer.can_repair else _CONGESTED_LOSS
        if viewer.queue_delay_s > _CONGESTED_DELAY_S or viewer.loss_fraction > max_loss:
            self._reduce_limit(viewer, step_s)
        elif self._limit_bps is not None and viewer.queue_delay_s < _UNCONGESTED_DELAY_S:
            self._limit_bps = self._raise_limit(self._limit_bps, viewer.delivered_bps, step_s)
        self._last_feedback = viewer

    def _reduce_limit(self, viewer: ViewerFeedback, step_s: float) -> None:
        if viewer == self._last_feedback:
            # A player may report only every few seconds. Extrapolate the queue between reports.
            self._queue_s -= step_s * (1 - (self._limit_bps or 0) / self._capacity_bps)
        else:
            # While a queue grows the link is never idle, so the delivered rate is its capacity. A
            # short or shrinking queue may have been empty for part of the interval.
            is_short = _CONGESTED_DELAY_S < viewer.queue_delay_s < 2 * _CONGESTED_DELAY_S
            is_short = is_short and viewer.delivered_bps > 0.6 * self._capacity_bps
            is_shrinking = (
                _CONGESTED_DELAY_S < viewer.queue_delay_s < self._last_feedback.queue_delay_s
            )
            is_underestimate = self._limit_bps is not None and (is_short or is_shrinking)
            min_bps = self._capacity_bps if is_underestimate else MIN_BITRATE_BPS
            self._capacity_bps = self._peak_bps = max(min_bps, viewer.delivered_bps)
            self._queue_s = viewer.queue_delay_s
        excess_s = max(self._queue_s - _CONGESTED_DELAY_S, 0)
        fraction = max(_VIDEO_FRACTION - excess_s / _DRAIN_S, _MIN_FRACTION)
        self._limit_bps = fraction * self._capacity_bps
        self._uncongested_s = 0.0

    def _raise_limit(self, limit_bps: float, delivered_bps: float, step_s: float) -> float | None:
        self._uncongested_s += step_s
        self._peak_bps = max(self._peak_bps, delivered_bps)
        limit_bps = max(limit_bps, _VIDEO_FRACTION * self._peak_bps)
        limit_bps *= math.exp(step_s * _INCREASE_PER_S2 * self._uncongested_s)
        # A low-bitrate scene does not measure the link, and its next keyframe must fit. So the
        # limit exceeds the peak delivered rate only as far as that exceeds the old capacity.
        gain = self._peak_bps / self._capacity_bps
        limit_bps = min(limit_bps, _HEADROOM * gain * self._peak_bps)
        return None if gain > 2 and limit_bps > 3 * self._peak_bps else limit_bps
