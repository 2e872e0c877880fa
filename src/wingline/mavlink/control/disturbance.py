"""Estimates of what PX4's position controller does not reject, to feed forward in its setpoints."""

import cmath
import math
from typing import Any

GRAVITY_MPS2 = 9.81
_MAX_STEP_S = 0.5
_DRAG_TIME_CONSTANT_S = 0.3
_MAX_DRAG_MPS2 = GRAVITY_MPS2  # The thrust of a 45 degree tilt.
_DRIFT_TIME_CONSTANT_S = 1.0
_MAX_DRIFT_MPS = 1.5  # It also bounds the effect of a reset of the position estimate.
_SKEW_TIME_CONSTANT_S, _MAX_SKEW = 5.0, 0.08


class DisturbanceObserver:
    """Both estimates are north + east * 1j.

    They use only measurements and no command, so they do not raise the gain of the autopilot's
    position loop, and do not wind up when the tilt saturates.
    """

    def __init__(self) -> None:
        # Drag and wind: the acceleration that the tilt does not explain. PX4 rejects it only with a
        # slow integrator.
        self.drag_mps2 = 0j
        # The position estimate's rate that the velocity estimate does not explain. PX4 would
        # balance it with a position error of about 1 m for each m/s. The rate is on the setpoints'
        # clock, from which a simulator's differs by the fraction `_clock_skew`.
        self.drift_mps = self._clock_skew = 0j
        self._previous: Any = None
        self._previous_time_s = 0.0

    def update(self, local: Any, attitude: Any, time_s: float) -> None:
        """Add one LOCAL_POSITION_NED, sampled at the monotonic `time_s`, and the last ATTITUDE."""
        elapsed_s, self._previous_time_s = time_s - self._previous_time_s, time_s
        previous, self._previous = self._previous, local
        step_s = (local.time_boot_ms - previous.time_boot_ms) / 1e3 if previous else 0
        if not 0 < step_s < _MAX_STEP_S:
            return
        self._clock_skew = _apply_low_pass(
            self._clock_skew, elapsed_s / step_s - 1, step_s / _SKEW_TIME_CONSTANT_S, _MAX_SKEW
        )
        velocity_mps, previous_mps = complex(local.vx, local.vy), complex(previous.vx, previous.vy)
        lift_mps2 = GRAVITY_MPS2 - (local.vz - previous.vz) / step_s
        tilt = complex(
            -math.tan(attitude.pitch), math.tan(attitude.roll) / math.cos(attitude.pitch)
        )
        drag_mps2 = (velocity_mps - previous_mps) / step_s - tilt * cmath.rect(
            lift_mps2, attitude.yaw
        )
        rate_mps = complex(local.x - previous.x, local.y - previous.y) / step_s
        drift_mps = rate_mps - (velocity_mps + previous_mps) / 2 * (1 + self._clock_skew)
        if cmath.isfinite(drag_mps2 + drift_mps):
            self.drag_mps2 = _apply_low_pass(
                self.drag_mps2, drag_mps2, step_s / _DRAG_TIME_CONSTANT_S, _MAX_DRAG_MPS2
            )
            self.drift_mps = _apply_low_pass(
                self.drift_mps, drift_mps, step_s / _DRIFT_TIME_CONSTANT_S, _MAX_DRIFT_MPS
            )


def _apply_low_pass(estimate: complex, sample: complex, step_ratio: float, limit: float) -> complex:
    """`step_ratio` is the step over the time constant. The result's magnitude is within `limit`."""
    estimate += (1 - math.exp(-step_ratio)) * (sample - estimate)
    return estimate * limit / max(abs(estimate), limit)
