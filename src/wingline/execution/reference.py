"""The setpoint that moves along a track, and the control of its rate."""

import math

import numpy as np

from wingline.execution.flight_plan import FlightLimits
from wingline.execution.rate_profile import MAX_RATE_CHANGE_PER_S, RateProfile
from wingline.execution.tracks import interpolate_value
from wingline.mavlink.control.state import Setpoint, Vector

# Fractions of `position_error_m`.
_TARGET_ERROR_FRACTION = 0.5  # The rate is regulated to keep the tracking error under this.
# The same for its part along the path. Noise in PX4's estimate often exceeds 0.25, and no slower
# rate reduces it.
_TARGET_LAG_FRACTION = 0.4
_REACHED_ERROR_FRACTION = 0.8  # Within this, the vehicle counts as having reached the setpoint.

_ERROR_GAIN_PER_S = 1.0
_MIN_LAG_RATE = 0.4  # A lag within the error's target does not slow the vehicle further.
_MIN_LAG_SPEED_MPS, _MAX_LAG_S = 3.0, 0.25  # On a slow leg, noise would be seconds of lag.
# The formation's feedback of the lag must not excite PX4's position loop, whose period is 5 s.
_LAG_TIME_CONSTANT_S = 6.0
_RATE_TIME_CONSTANT_S = 0.35
_MAX_JERK_MPS3 = 4.0
_MIN_RATE = 0.003


class Reference:
    """A point on a track, with its rate and the rate's derivative.

    The vehicle is within the position error of the track between `reached_s` and `progress_s`.
    `reached_s` never decreases, and is what peers are told.
    """

    def __init__(self, profile: RateProfile, limits: FlightLimits, progress_s: float = 0.0) -> None:
        self.profile = profile
        self.track = profile.track
        self.progress_s = self.reached_s = progress_s
        self.rate = 0.0
        self.error_m = 0.0
        self.lag_s = 0.0  # The mean of the error's part along the path, in seconds of progress.
        self._measured_lag_s = 0.0
        self._rate_change = 0.0
        self._limits = limits
        self._evaluate_path()

    @property
    def is_at_end(self) -> bool:
        return self.rate == 0 and self.reached_s > self.profile.end_s - 0.05

    def _evaluate_path(self) -> None:
        step_s = self.track.step_s
        self.cell = cell = int(self.progress_s / step_s + 0.5)
        offset_s = self.progress_s - cell * step_s
        x, y, z, vx, vy, vz, ax, ay, az = self.profile.cells[cell]
        half_s = offset_s / 2
        self.position_m: Vector = (
            x + (vx + ax * half_s) * offset_s,
            y + (vy + ay * half_s) * offset_s,
            z + (vz + az * half_s) * offset_s,
        )
        self._tangent_mps = vx + ax * offset_s, vy + ay * offset_s, vz + az * offset_s
        self._path_acceleration_mps2 = ax, ay, az
        self._path_speed_mps = math.hypot(*self._tangent_mps)

    def advance(self, elapsed_s: float) -> None:
        """Integrate the rate change that the last setpoint stated."""
        self.lag_s += (self._measured_lag_s - self.lag_s) * elapsed_s / _LAG_TIME_CONSTANT_S
        rate, change = self.rate, self._rate_change
        if not (rate or change):
            return
        final_rate = rate + change * elapsed_s
        if final_rate < _MIN_RATE and change <= 0:
            self.progress_s += min(rate * elapsed_s, rate * rate / -change if change else 0) / 2
            self.rate = self._rate_change = 0.0
        else:
            self.rate = min(final_rate, 1.0)
            self.progress_s += (rate + self.rate) / 2 * elapsed_s
        self.progress_s = min(self.progress_s, self.track.duration_s)
        self._evaluate_path()

    def compute_tracking_rate(self, position_m: Vector, velocity_mps: Vector) -> float:
        """Measure the tracking error, and return the rate that keeps it within its target."""
        x, y, z = self.position_m
        tx, ty, tz = self._tangent_mps
        ex, ey, ez = x - position_m[0], y - position_m[1], z - position_m[2]
        self.error_m = error_m = math.hypot(ex, ey, ez)
        budget_m = self._limits.position_error_m
        if error_m <= _REACHED_ERROR_FRACTION * budget_m:
            self.reached_s = self.progress_s
        rate, speed_mps = self.rate, self._path_speed_mps
        along, lag_rate = ex * tx + ey * ty + ez * tz, math.inf
        lag_s = along / max(speed_mps, _MIN_LAG_SPEED_MPS) ** 2
        self._measured_lag_s = min(max(lag_s, -_MAX_LAG_S), _MAX_LAG_S)
        if along > 0 and speed_mps > 1:
            along_mps = math.sumprod(velocity_mps, self._tangent_mps) / speed_mps
            lag_margin_m = _TARGET_LAG_FRACTION * budget_m - along / speed_mps
            lag_rate = (along_mps + _ERROR_GAIN_PER_S * lag_margin_m) / speed_mps
        elif along < 0:  # Slowing would add to an overshoot.
            along /= speed_mps * speed_mps
            ex, ey, ez = ex - along * tx, ey - along * ty, ez - along * tz
            error_m = math.hypot(ex, ey, ez)
        growth_mps = (
            ex * (tx * rate - velocity_mps[0])
            + ey * (ty * rate - velocity_mps[1])
            + ez * (tz * rate - velocity_mps[2])
        ) / max(error_m, 0.1 * budget_m)
        margin_mps = _ERROR_GAIN_PER_S * (_TARGET_ERROR_FRACTION * budget_m - error_m) - growth_mps
        return min(rate + margin_mps / max(speed_mps, 0.5), max(lag_rate, _MIN_LAG_RATE))

    def compute_setpoint(
        self, period_s: float, target_rate: float, tracking_rate: float, limit_s: float
    ) -> Setpoint:
        """Select the rate change for the next `period_s`, and return the setpoint that has it.

        The rate approaches `target_rate` with limited jerk. It falls as fast as the acceleration
        limits allow for `tracking_rate`, and to stop or coast to a stop before `limit_s`.
        """
        rate = self.rate
        time_constant_s = max(_RATE_TIME_CONSTANT_S, period_s)
        change = (min(target_rate, tracking_rate, 1.02) - rate) / time_constant_s
        if target_rate < tracking_rate:
            change = max(change, -self.profile.brakings[self.cell])
        max_step = _MAX_JERK_MPS3 * period_s / max(self._path_speed_mps, 1.0)
        change = min(change, self._rate_change + max_step)
        if tracking_rate > rate:
            change = max(change, self._rate_change - max_step)
        if change > 0 or rate > 0:
            change = min(change, (self._compute_safe_rate(period_s, limit_s) - rate) / period_s)
        change = max(change, -rate / period_s)
        if rate == 0 and change * period_s < _MIN_RATE / 10:
            change = 0.0
        self._rate_change = change = change and self._limit_rate_change(change)

        tx, ty, tz = self._tangent_mps
        ax, ay, az = self._path_acceleration_mps2
        squared = rate * rate
        return Setpoint(
            self.position_m,
            (tx * rate, ty * rate, tz * rate),
            (ax * squared + tx * change, ay * squared + ty * change, az * squared + tz * change),
        )

    def _compute_safe_rate(self, period_s: float, limit_s: float) -> float:
        """Return the highest rate after `period_s` from which every later bound can be kept."""
        profile, track = self.profile, self.track
        travel_s = self.rate * period_s
        next_cell = int(min(self.progress_s + travel_s, track.duration_s) / track.step_s + 0.5)
        safe_rate = profile.max_rates[next_cell]
        bound = profile.integral_bounds[next_cell]
        if limit_s < profile.end_s:
            bound = min(bound, profile.get_braking_integral(limit_s))
            if self._path_speed_mps > 0:
                gap_m = track.get_distance_m(limit_s)
                gap_m -= track.get_distance_m(self.progress_s + travel_s)
                speed_mps = interpolate_value(gap_m, profile.required_gaps_m, profile.speeds_mps)
                safe_rate = min(safe_rate, speed_mps / self._path_speed_mps)
        if bound - profile.braking_integrals[next_cell + 1] > 1.5:
            return safe_rate
        budget = bound - profile.get_braking_integral(self.progress_s + travel_s / 2)
        if budget <= 0:
            return 0.0
        half = profile.brakings[next_cell] * period_s / 2
        return min(safe_rate, math.sqrt(half * half + budget) - half)

    def _limit_rate_change(self, change: float) -> float:
        """Clamp `change` so that the setpoint's acceleration keeps both limits."""
        sign = 1.0 if change > 0 else -1.0
        tx, ty, tz = self._tangent_mps
        ax, ay, az = self._path_acceleration_mps2
        squared = self.rate * self.rate
        size = min(change * sign, MAX_RATE_CHANGE_PER_S)
        if (squared_speed := tx * tx + ty * ty) > 1e-9:
            along = sign * (ax * tx + ay * ty) * squared
            headroom = self._limits.acceleration_mps2**2 - (ax * ax + ay * ay) * squared * squared
            root = math.sqrt(along * along + squared_speed * max(headroom, 0.0))
            size = min(size, (root - along) / squared_speed)
        if abs(tz) > 1e-6:
            along = az * squared if sign * tz > 0 else -az * squared
            size = min(size, (self._limits.vertical_acceleration_mps2 - along) / abs(tz))
        return sign * max(size, 0.0)

    def compute_stop_s(self) -> float:
        """Return the progress before which the reference can stop."""
        if self.rate == 0:
            return self.progress_s
        profile = self.profile
        integral = profile.get_braking_integral(self.progress_s) + self.rate * self.rate
        return interpolate_value(integral, profile.braking_integrals, profile.edges_s)

    def compute_reserved_s(self) -> float:
        """Return the progress before which the vehicle stops, even if its setpoints end now."""
        profile, track = self.profile, self.track
        speed_mps = self.rate * self._path_speed_mps
        gap_m = interpolate_value(speed_mps, profile.speeds_mps, profile.required_gaps_m)
        if gap_m <= 0:
            return self.compute_stop_s()
        coast_end_s = track.get_progress_s(track.get_distance_m(self.progress_s) + gap_m)
        return max(coast_end_s, self.compute_stop_s())

    def project_position(self, position_m: Vector, last_s: float) -> tuple[float, float]:
        """Return the progress from `reached_s` to `last_s` nearest a position, and the distance."""
        first, last = self.track.get_index_range(self.reached_s, last_s)
        distances_m = np.linalg.norm(self.track.points_m[first : last + 1] - position_m, axis=1)
        nearest = int(distances_m.argmin())
        progress_s = min(max(self.track.sample_progress_s[first + nearest], self.reached_s), last_s)
        return progress_s, float(distances_m[nearest])

    def move_to(self, progress_s: float) -> None:
        """Put the reference at rest at `progress_s`, which is not before `reached_s`."""
        self.progress_s = progress_s
        self.rate = self._rate_change = 0.0
        self._evaluate_path()
