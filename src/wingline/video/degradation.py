"""Meeting a target bitrate by degrading the background, the frame rate, then the targets.

One value, the pressure, sets the degradation. Each unit roughly halves the bitrate.
"""

import math

import numpy as np

_MIN_RATE_FPS = 7.5
_BACKGROUND_SPAN = 1.0
_BACKGROUND_QP_PER_UNIT = 12
# Above this, the background is blocky and saves little, so its QP rises only with the targets'.
_MAX_USEFUL_QP = 45
_TARGET_SPAN = 5.0
_TARGET_QP_PER_UNIT = 6

_TARGET_UTILIZATION = 0.9  # Below 1, so that the queue drains after a keyframe.
_RESPONSE_TIME_S = 0.5
_MAX_OVERLOAD = 4.0
_RATE_WINDOW_S = 0.5
_MAX_BACKLOG_S = 0.15
_BURST_S = 0.3
_MIN_JUMP_RATIO, _MAX_JUMP_RATIO = 1.5, 8.0


class DegradationController:
    def __init__(self, rate_fps: float) -> None:
        self._frame_interval_s = 1 / rate_fps
        self._rate_span = max(0.0, math.log2(rate_fps / _MIN_RATE_FPS))
        self._pressure = 0.0
        self._target_bps = math.inf
        self._sent_bps = 0.0
        self._backlog_bits = 0.0
        self._tokens = 1.0
        self._last_frame_s: float | None = None
        self._since_sent_s = 0.0

    @property
    def degradation_level(self) -> str:
        """The stage that is being degraded, or "full" for none."""
        if self.target_qp_offset:
            return "targets"
        if self._frame_fraction < 1:
            return "frame_rate"
        return "background" if self._pressure else "full"

    def compute_background_qp(self, base_qp: float) -> float:
        """Return the background's QP, given its `base_qp` on an unconstrained link."""
        raised_qp = base_qp + _BACKGROUND_QP_PER_UNIT * min(self._pressure, _BACKGROUND_SPAN)
        return max(base_qp, min(raised_qp, _MAX_USEFUL_QP)) + self.target_qp_offset

    @property
    def target_qp_offset(self) -> float:
        return _TARGET_QP_PER_UNIT * max(0, self._pressure - _BACKGROUND_SPAN - self._rate_span)

    @property
    def max_frame_bits(self) -> float:
        """The maximum size of one frame."""
        return _BURST_S * self._target_bps

    @property
    def _frame_fraction(self) -> float:
        return 2 ** -min(max(0, self._pressure - _BACKGROUND_SPAN), self._rate_span)

    def try_admit_frame(self, time_s: float, target_bps: float | None) -> bool:
        """Return whether to send the frame captured at `time_s`."""
        elapsed_s = (
            self._frame_interval_s if self._last_frame_s is None else time_s - self._last_frame_s
        )
        elapsed_s = elapsed_s if elapsed_s > 0 else self._frame_interval_s
        self._last_frame_s = time_s
        self._since_sent_s += elapsed_s
        # A camera may run below its nominal rate, as many do in low light.
        self._frame_interval_s += 0.1 * (
            min(elapsed_s, 2 * self._frame_interval_s) - self._frame_interval_s
        )
        self._sent_bps *= math.exp(-elapsed_s / _RATE_WINDOW_S)
        self._backlog_bits = max(0, self._backlog_bits - self._target_bps * elapsed_s)
        self._set_target(math.inf if target_bps is None else max(1, target_bps))
        self._tokens = min(self._tokens + self._frame_fraction, 1 + self._frame_fraction / 2)
        return self._tokens >= 1 and self._backlog_bits <= _MAX_BACKLOG_S * self._target_bps

    def record_sent_frame(self, bits: int) -> None:
        """Account for the frame that was admitted last."""
        self._tokens -= 1
        self._backlog_bits += bits
        self._sent_bps += bits / _RATE_WINDOW_S
        # Use the planned interval, so that frames dropped for the backlog raise the pressure.
        budget_bits = (
            _TARGET_UTILIZATION * self._target_bps * self._frame_interval_s / self._frame_fraction
        )
        overload = min(bits / budget_bits - 1, _MAX_OVERLOAD)
        self._add_pressure(overload * min(self._since_sent_s / _RESPONSE_TIME_S, 0.3))
        self._since_sent_s = 0

    def _set_target(self, target_bps: float) -> None:
        """Respond in one step to a lower target, before any frame exceeds it, and to a jump."""
        used_bps = min(self._sent_bps, self._target_bps)
        if target_bps < used_bps:
            self._add_pressure(math.log2(used_bps / target_bps))
        elif target_bps > _MIN_JUMP_RATIO * self._target_bps:
            self._add_pressure(-math.log2(min(target_bps / self._target_bps, _MAX_JUMP_RATIO)))
        self._target_bps = target_bps

    def _add_pressure(self, units: float) -> None:
        max_pressure = _BACKGROUND_SPAN + self._rate_span + _TARGET_SPAN
        self._pressure = float(np.clip(self._pressure + units, 0, max_pressure))
