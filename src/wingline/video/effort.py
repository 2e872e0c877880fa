"""Chooses the encoder's search effort from the time that its frames take."""

import statistics
from collections import deque
from collections.abc import Sequence

# Fractions of the frame interval. The rest is for capture, the viewers and the detector.
_MAX_LOAD = 0.8
_MAX_PREDICTED_LOAD = 0.65
_WINDOW_S = 0.5
_MIN_WINDOW_FRAME_COUNT = 8
_RECOVERY_WINDOW_COUNT = 10
# One long pause, such as a page fault or a suspension, must not count as a slow encoder.
_MAX_FRAME_LOAD = 3.0


class EffortController:
    """Lowers the effort at once when it overloads the CPU. Level 0 is the highest.

    It measures wall time, so it responds to slow cores, CPU quotas and other processes alike.
    """

    def __init__(self, relative_costs: Sequence[float], rate_fps: float) -> None:
        self.level_index = 0
        self._costs, self._rate_fps = relative_costs, rate_fps
        self._window_length = max(_MIN_WINDOW_FRAME_COUNT, round(_WINDOW_S * rate_fps))
        self._loads: deque[float] = deque(maxlen=_RECOVERY_WINDOW_COUNT * self._window_length)

    def record_frame(self, duration_s: float) -> None:
        self._loads.append(min(duration_s * self._rate_fps, _MAX_FRAME_LOAD))
        # A few very slow frames can use up a whole window's time before it is full.
        recent_loads = list(self._loads)[-self._window_length :]
        if sum(recent_loads) > _MAX_LOAD * self._window_length:
            self._select_level(statistics.fmean(recent_loads))

    def raise_effort(self) -> None:
        """Take a higher level if the last seconds had time for it. Call it before a keyframe."""
        if len(self._loads) == self._loads.maxlen:
            self._select_level(statistics.fmean(self._loads), last_index=self.level_index)

    def _select_level(self, load: float, last_index: int | None = None) -> None:
        """Take the highest level up to `last_index` that is predicted to fit, or else that one."""
        last_index = len(self._costs) - 1 if last_index is None else last_index
        max_cost = self._costs[self.level_index] * _MAX_PREDICTED_LOAD / max(load, 1e-6)
        index = next((i for i in range(last_index) if self._costs[i] <= max_cost), last_index)
        if index != self.level_index:
            self.level_index = index
            self._loads.clear()
