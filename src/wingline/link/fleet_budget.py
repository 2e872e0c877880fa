"""One bitrate budget for the video of all drones, which their common receiver divides.

The budget stays below the capacity that queue delay reveals, and each drone paces its packets to
its allowance. So video waits on the drone, and other traffic finds the radio's queue nearly empty.
Rates include IP headers and retransmissions. Times are monotonic.
"""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum

from wingline.link.flow_monitor import (
    MIN_QUEUE_DURATION_S,
    RATE_HISTORY_S,
    ArrivalLog,
    LossCounter,
    QueueDelayFilter,
)
from wingline.link.rate_control import MAX_REPAIRABLE_LOSS, MIN_BITRATE_BPS

_UPDATE_PERIOD_S = 0.05
_INITIAL_BPS = 300_000.0
_INITIAL_DOUBLING_S = 1.0
_UNLIMITED_BPS = 100e6

# A shorter delay may be jitter or, on a slow link, the transmission of one packet.
_CONGESTED_DELAY_S = 0.03
_CONGESTED_QUEUE_BITS = 8 * 1650
_DRAIN_WINDOW_S = 0.6
_VIDEO_FRACTION, _MIN_FRACTION = 0.9, 0.2
_DRAIN_S = 0.6
_INCREASE_PER_S, _INCREASE_PER_S3 = 0.01, 0.005
_HEADROOM, _MAX_HEADROOM, _PEAK_WINDOW_S = 1.07, 2.0, 0.3

# A queue is the shared link's if it delays this fraction of the fleet's bits.
_SHARED_FRACTION = 0.55
_OWN_CONGESTED_DELAY_S = 0.1
_SHARED_HOLD_S = 1.0

_PRIORITY_RATIO = 4.0  # Of a prioritized drone's allowance to that of all idle drones.
_WATCHED_RATIO = 1.5  # Of the watched drone's allowance to that of all others, at least.
_DEMAND_FACTOR, _MIN_DEMAND_FRACTION = 2.0, 0.5
_DEMAND_DELAY_S = 3.0


class VideoPriority(IntEnum):
    IDLE = 0
    NEW_SIGHTING = 1
    WATCHED = 2


class _CongestionLimit:
    """Falls below the capacity while there is a queue, then rises at a growing rate."""

    def __init__(self, limit_bps: float = math.inf) -> None:
        self.limit_bps = limit_bps
        self.congested_s = -math.inf
        self.arrivals = ArrivalLog()
        self._capacity_bps: float | None = None
        self._queue_start_s: float | None = None
        self._delay_s = self._increase_s = self._peak_bps = 0.0
        self._is_draining = False

    def reduce_limit(self, now_s: float, delay_s: float, loss_fraction: float) -> None:
        """Respond to a queue of `delay_s`, on a link with `loss_fraction` of random loss."""
        if self._queue_start_s is None:
            self._queue_start_s, self._delay_s = now_s - MIN_QUEUE_DURATION_S, 0.0
            self._is_draining = False
        if delay_s != self._delay_s:
            self._is_draining, self._delay_s = delay_s < self._delay_s, delay_s
        self.congested_s = now_s
        since_s = max(self._queue_start_s, now_s - _DRAIN_WINDOW_S)
        if (drain_bps := self.arrivals.compute_drain_bps(since_s)) is None:
            return
        capacity_bps = drain_bps / (1 - loss_fraction)
        if self._is_draining:  # The link may have been idle since.
            capacity_bps = max(capacity_bps, self._capacity_bps or 0)
        fraction = max(_VIDEO_FRACTION - delay_s / _DRAIN_S, _MIN_FRACTION)
        self.limit_bps = max(fraction * capacity_bps, MIN_BITRATE_BPS)
        self._capacity_bps, self._increase_s, self._peak_bps = capacity_bps, 0.0, 0.0

    def raise_limit(self, now_s: float, step_s: float) -> None:
        self._queue_start_s = None
        if self.limit_bps > _UNLIMITED_BPS:
            self.limit_bps = math.inf
        elif self._capacity_bps is None:
            self.limit_bps *= 2 ** (step_s / _INITIAL_DOUBLING_S)
        else:
            rate_bps = self.arrivals.compute_mean_bps(now_s, _PEAK_WINDOW_S)
            self._peak_bps = max(self._peak_bps, rate_bps)
            # A limit that the video does not use is untested, so it does not rise further.
            # The headroom is small until the link has delivered more than its old capacity.
            gain = min(max(self._peak_bps / self._capacity_bps, 1), _MAX_HEADROOM / _HEADROOM)
            if self.limit_bps < _HEADROOM * gain * self._peak_bps:
                self._increase_s += step_s
            exponent = _INCREASE_PER_S * self._increase_s + _INCREASE_PER_S3 * self._increase_s**3
            start_bps = max(_VIDEO_FRACTION * self._capacity_bps, MIN_BITRATE_BPS)
            self.limit_bps = start_bps * math.exp(exponent)


class VideoFlow:
    """One session's measurements and allowance. Its methods are thread-safe."""

    def __init__(self, budget: FleetBudget, get_priority: Callable[[], VideoPriority]) -> None:
        self.get_priority = get_priority
        self.allowance_bps = math.inf
        self.own_limit = _CongestionLimit()
        """For a queue that delays this drone only, as at the edge of its range."""
        self.delay_filter, self.loss_counter = QueueDelayFilter(), LossCounter()
        self._budget = budget

    def record_packet(
        self, now_s: float, size_bytes: int, gap_packets: int | None, transit_s: float | None
    ) -> None:
        """`gap_packets` were lost just before this packet; None marks a retransmission."""
        with self._budget.lock:
            for limit in (self.own_limit, self._budget.shared_limit):
                limit.arrivals.add_packet(now_s, size_bytes)
            if transit_s is not None:
                self.delay_filter.add_transit(now_s, transit_s)
            # A long queue may overflow, and that loss is not the radio's.
            is_queued = self.delay_filter.get_delay_s(now_s) > _OWN_CONGESTED_DELAY_S
            if gap_packets is not None and not is_queued:
                self.loss_counter.add_packet(gap_packets)

    def update_allowance_bps(self, now_s: float) -> float:
        """Return the rate at which the drone may send, which may be infinite."""
        self._budget.update_allowances(now_s)
        return self.allowance_bps


class FleetBudget:
    """Divides the link among the open flows by priority. Its methods are thread-safe."""

    def __init__(self, initial_bps: float = _INITIAL_BPS) -> None:
        """The budget doubles from `initial_bps` until it meets a queue."""
        self.lock = threading.Lock()
        self.shared_limit = _CongestionLimit()
        self._initial_bps = initial_bps
        self._flows: list[VideoFlow] = []
        self._weights: list[float] = []
        self._updated_s = self._reweighted_s = -math.inf

    @contextmanager
    def open_flow(self, get_priority: Callable[[], VideoPriority]) -> Iterator[VideoFlow]:
        flow = VideoFlow(self, get_priority)
        with self.lock:
            if not self._flows:
                self.shared_limit = _CongestionLimit(self._initial_bps)
            self._flows.append(flow)
            self._weights = []
        try:
            yield flow
        finally:
            with self.lock:
                self._flows.remove(flow)

    def update_allowances(self, now_s: float) -> None:
        with self.lock:
            weights = compute_weights([flow.get_priority() for flow in self._flows])
            if weights != self._weights:
                self._weights, self._reweighted_s = weights, now_s
            elif now_s - self._updated_s < _UPDATE_PERIOD_S:
                return
            step_s = min(max(now_s - self._updated_s, 0), 4 * _UPDATE_PERIOD_S)
            self._updated_s = now_s
            self._update_limits(now_s, step_s)
            self._divide_budget(now_s)

    def _measure_rates_bps(self, now_s: float, window_s: float) -> list[float]:
        return [flow.own_limit.arrivals.compute_mean_bps(now_s, window_s) for flow in self._flows]

    def _update_limits(self, now_s: float, step_s: float) -> None:
        flows, shared = self._flows, self.shared_limit
        rates_bps = self._measure_rates_bps(now_s, _DRAIN_WINDOW_S)
        delays_s = [flow.delay_filter.get_delay_s(now_s) for flow in flows]
        losses = [flow.loss_counter.loss_fraction for flow in flows]
        threshold_s = max(
            _CONGESTED_DELAY_S, _CONGESTED_QUEUE_BITS / max(sum(rates_bps), MIN_BITRATE_BPS)
        )
        delay_s, loss = (_find_shared_value(values, rates_bps) for values in (delays_s, losses))
        _update_limit(shared, now_s, step_s, delay_s - threshold_s, loss)
        is_shared = now_s - shared.congested_s < _SHARED_HOLD_S
        for flow, own_delay_s, own_loss in zip(flows, delays_s, losses, strict=True):
            excess_s = own_delay_s - threshold_s - _OWN_CONGESTED_DELAY_S
            if is_shared:
                excess_s = own_loss = 0.0
            _update_limit(flow.own_limit, now_s, step_s, excess_s, own_loss)
            if flow.own_limit.limit_bps > _MAX_HEADROOM * flow.allowance_bps:
                flow.own_limit.limit_bps = math.inf
            if flow.loss_counter.loss_fraction > MAX_REPAIRABLE_LOSS:
                flow.loss_counter.loss_fraction = 0.0  # Each sample causes one reduction.

    def _divide_budget(self, now_s: float) -> None:
        budget_bps, weights = self.shared_limit.limit_bps, self._weights
        limits_bps = [flow.own_limit.limit_bps for flow in self._flows]
        allowances_bps = limits_bps
        if math.isfinite(budget_bps):
            demands_bps = limits_bps
            if now_s - self._reweighted_s > _DEMAND_DELAY_S:
                rates_bps = self._measure_rates_bps(now_s, RATE_HISTORY_S)
                min_bps = _MIN_DEMAND_FRACTION * budget_bps / sum(weights)
                demands_bps = [
                    min(limit_bps, max(_DEMAND_FACTOR * rate_bps, min_bps * weight))
                    for limit_bps, rate_bps, weight in zip(
                        limits_bps, rates_bps, weights, strict=True
                    )
                ]
            floor_bps = min(MIN_BITRATE_BPS, budget_bps / len(weights))
            allowances_bps = [floor_bps] * len(weights)
            # What the demands leave over is divided again, as room to grow.
            for ceilings_bps in (demands_bps, limits_bps):
                allowances_bps = _fill_by_weight(budget_bps, weights, allowances_bps, ceilings_bps)
        for flow, allowance_bps in zip(self._flows, allowances_bps, strict=True):
            flow.allowance_bps = allowance_bps


def compute_weights(priorities: Sequence[VideoPriority]) -> list[float]:
    """Return each flow's weight. The watched flow has the majority, whatever the others have."""
    high = _PRIORITY_RATIO * max(len(priorities) - 1, 1)
    weights = [1.0 if priority is VideoPriority.IDLE else high for priority in priorities]
    watched = max(high, _WATCHED_RATIO * (sum(weights) - high))
    return [
        watched if priority is VideoPriority.WATCHED else weight
        for priority, weight in zip(priorities, weights, strict=True)
    ]


def _update_limit(
    limit: _CongestionLimit, now_s: float, step_s: float, excess_delay_s: float, loss: float
) -> None:
    if loss > MAX_REPAIRABLE_LOSS:  # A link with no buffer drops its excess and has no delay.
        limit.reduce_limit(now_s, max(excess_delay_s, 0), 0)
    elif excess_delay_s > 0:
        limit.reduce_limit(now_s, excess_delay_s, loss)
    else:
        limit.raise_limit(now_s, step_s)


def _find_shared_value(values: Sequence[float], rates_bps: Sequence[float]) -> float:
    """Return the largest value that flows with `_SHARED_FRACTION` of the total rate all reach."""
    remaining_bps = _SHARED_FRACTION * sum(rates_bps)
    for value, rate_bps in sorted(zip(values, rates_bps, strict=True), reverse=True):
        remaining_bps -= rate_bps
        if remaining_bps < 0:
            return value
    return 0.0


def _fill_by_weight(
    total_bps: float,
    weights: Sequence[float],
    floors_bps: Sequence[float],
    ceilings_bps: Sequence[float],
) -> list[float]:
    """Divide at most `total_bps` in proportion to `weights`, with each share within its bounds."""

    def compute_shares_bps(level_bps: float) -> list[float]:
        bounds = zip(weights, floors_bps, ceilings_bps, strict=True)
        return [max(min(level_bps * weight, high), low) for weight, low, high in bounds]

    low_bps, high_bps = 0.0, total_bps
    while high_bps - low_bps > 1e-5 * total_bps:
        level_bps = (low_bps + high_bps) / 2
        is_over = sum(compute_shares_bps(level_bps)) > total_bps
        low_bps, high_bps = (low_bps, level_bps) if is_over else (level_bps, high_bps)
    return compute_shares_bps(low_bps)
