"""The flight time that a battery has left, from its measured drain."""

import math

# The estimate starts from a 20-minute battery, weighted as this much flight.
_PRIOR_DRAIN_PER_S = 1 / 1200
_PRIOR_DURATION_S = 5.0
# A larger change between two readings is a correction of the estimate, and not consumption.
_MAX_DRAIN_STEP = 0.03


class BatteryEstimator:
    def __init__(self) -> None:
        self.fraction: float | None = None  # The last known charge, less the drain since.
        self._reading: float | None = None
        self._consumed = _PRIOR_DRAIN_PER_S * _PRIOR_DURATION_S
        self._duration_s = _PRIOR_DURATION_S

    @property
    def drain_per_s(self) -> float:
        return max(self._consumed / self._duration_s, _PRIOR_DRAIN_PER_S / 100)

    def record_reading(self, fraction: float | None, elapsed_s: float) -> None:
        """Record the charge after `elapsed_s` more seconds of flight. None is unknown."""
        if fraction is None:
            if self.fraction is not None:
                self.fraction -= self.drain_per_s * elapsed_s
        else:
            if self._reading is not None and abs(self._reading - fraction) <= _MAX_DRAIN_STEP:
                self._consumed += self._reading - fraction
                self._duration_s += elapsed_s
            self.fraction = fraction
        self._reading = fraction

    def estimate_time_s(self, final_fraction: float) -> float:
        """Return the time until the charge is `final_fraction`, or infinity if it is unknown."""
        if self.fraction is None:
            return math.inf
        return (self.fraction - final_fraction) / self.drain_per_s
