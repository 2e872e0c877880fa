"""Bounds on the time that each leg takes: model error, another airframe, and wind."""

from typing import NamedTuple

import numpy as np

from wingline.mavlink.autopilots import Dynamics
from wingline.mavlink.dynamics.legs import Leg
from wingline.mavlink.dynamics.speed_profile import (
    PX4_SMALL_ACCEPTANCE_RADIUS_M,
    SpeedProfile,
    compute_cruise_speed_mps,
)

MIN_GROUND_SPEED_MPS = 0.5
_WIND_BEARINGS_RAD = np.radians(np.arange(0, 360, 10))[:, None]
# Where PX4 1.17 and 1.18 differ, the prediction is this far towards 1.18. The bounds cover both.
_PX4_NEW_FIRMWARE_WEIGHT = 0.75
# Fractions of the time at constant speed, while PX4 1.18 oscillates.
_OSCILLATION_SLOWDOWN, _MAX_OSCILLATION_SLOWDOWN = 0.05, 0.25
# It may also miss a small acceptance radius several times, by being at the wrong altitude.
_OSCILLATION_DELAY_S, _MAX_OSCILLATION_DELAY_S = 4.0, 18.0
_CONVERGENCE_S = 20.0  # PX4's velocity integrator takes this long to cancel the drag.
_PX4_FINAL_APPROACH_MPS = 3.0  # The mean speed from 10 m to 2 m before a stop.
CURVE_RELATIVE_TIME_ERROR = 0.25  # Bounds the relative error of the time on a spline or an orbit.


class BoundedDuration(NamedTuple):
    """A predicted duration in calm air, and its bounds."""

    predicted_s: float
    min_s: float
    max_s: float

    @classmethod
    def from_error(cls, predicted_s: float, relative_error: float) -> BoundedDuration:
        margin_s = predicted_s * relative_error
        return cls(predicted_s, predicted_s - margin_s, predicted_s + margin_s)

    def extend_upper_bound(self, delay_s: float) -> BoundedDuration:
        return BoundedDuration(self.predicted_s, self.min_s, self.max_s + delay_s)


def compute_move_duration(
    leg: Leg, profile: SpeedProfile, oscillates: bool, dynamics: Dynamics
) -> BoundedDuration:
    """Return the duration of a leg that has a length, without its hold."""
    cruise_s = leg.length_m / compute_cruise_speed_mps(leg, dynamics)
    predicted_s = profile.duration_s
    slowdown = 1 - profile.exit_mps / profile.peak_mps
    if leg.horizontal_length_m and leg.ending != "continuous":
        # The corner delay is greatest at half speed, and zero both at rest and at full speed.
        corner_s = 4 * (1 - slowdown) * dynamics.corner_delay_s
        predicted_s += slowdown * (dynamics.stop_delay_s + corner_s)
    predicted_s = max(predicted_s, cruise_s)
    maneuver = BoundedDuration.from_error(predicted_s - cruise_s, dynamics.maneuver_error)
    min_s, max_s = _compute_cruise_bounds_s(leg, dynamics)
    min_s, max_s = min_s + maneuver.min_s, max_s + maneuver.max_s
    if not leg.is_steep:
        speed_change = 1 - profile.entry_mps / profile.peak_mps
        lag_s = dynamics.cruise_lag_fraction * speed_change * min(cruise_s, _CONVERGENCE_S)
        predicted_s, max_s = predicted_s + lag_s, max_s + lag_s
    if oscillates:
        predicted_s += _PX4_NEW_FIRMWARE_WEIGHT * _OSCILLATION_SLOWDOWN * cruise_s
        max_s += _MAX_OSCILLATION_SLOWDOWN * cruise_s
    if dynamics.model == "px4" and leg.ending != "continuous":
        # A larger acceptance radius ends the leg sooner, and shortens the next if it turns back.
        stated_m = leg.waypoint.acceptance_radius_m
        skipped_m = min(stated_m or dynamics.acceptance_radius_m, leg.horizontal_length_m)
        skipped_m = max(skipped_m - PX4_SMALL_ACCEPTANCE_RADIUS_M, 0)
        gain_s = skipped_m / min(leg.speed_mps, _PX4_FINAL_APPROACH_MPS)
        min_s = max(min_s - max(gain_s, 2 * skipped_m / leg.speed_mps), 0)
        max_s += _MAX_OSCILLATION_DELAY_S * oscillates
        predicted_s += _OSCILLATION_DELAY_S * (oscillates and bool(stated_m) and not skipped_m)
        weight = 0 if oscillates else 1 if stated_m else _PX4_NEW_FIRMWARE_WEIGHT
        predicted_s -= weight * gain_s * slowdown
    return BoundedDuration(max(predicted_s, min_s, cruise_s / 4), min_s, max_s)


def _compute_cruise_bounds_s(leg: Leg, dynamics: Dynamics) -> tuple[float, float]:
    """Return the minimum and maximum duration of the leg at constant speed."""
    slowest_mps, fastest_mps = leg.speed_range_mps or (leg.speed_mps, leg.speed_mps)
    # Without `max_airspeed_mps`, the limit is between the default airspeed and the command.
    fastest_mps = min(fastest_mps, dynamics.max_airspeed_mps or fastest_mps)
    slowest_mps = min(slowest_mps, dynamics.airspeed_mps)
    rate_mps, factor = leg.vertical_rate_mps, dynamics.vertical_rate_factor
    min_s = leg.length_m / leg.compute_along_track_limit(fastest_mps, rate_mps * factor)
    max_s = leg.length_m / leg.compute_along_track_limit(slowest_mps, rate_mps / factor)
    if dynamics.model == "dji":  # Its speed may apply along a slope, or to a vertical leg.
        max_s = max(max_s, leg.length_m / slowest_mps)
    is_curve = leg.waypoint.action in ("spline", "terrain")
    error = CURVE_RELATIVE_TIME_ERROR if is_curve else dynamics.cruise_error
    return min_s * (1 - error), max_s * (1 + error)


def compute_wind_delays_s(legs: list[Leg], dynamics: Dynamics) -> list[float]:
    """Return each leg's increase of the greatest delay that a steady wind has caused so far.

    The autopilot holds its ground speed until the airspeed that this needs is more than the
    airframe has. A tailwind gains nothing.
    """
    if not dynamics.wind_mps:
        return [0.0] * len(legs)
    bearings_rad = np.array([np.arctan2(*leg.direction[:2]) for leg in legs])
    is_orbit = np.array([bool(leg.disc_radius_m) for leg in legs])
    angles_rad = np.where(is_orbit, 0, _WIND_BEARINGS_RAD - bearings_rad)
    crosswind_mps = dynamics.wind_mps * np.sin(angles_rad)
    headwind_mps = dynamics.wind_mps * np.cos(angles_rad)
    forward_mps = np.sqrt(np.maximum(dynamics.airspeed_mps**2 - crosswind_mps**2, 0))
    ground_mps = np.maximum(forward_mps - headwind_mps, MIN_GROUND_SPEED_MPS)
    distances_m, calm_s = np.array(
        [
            (leg.hold_s * leg.speed_mps, leg.hold_s)
            if leg.disc_radius_m
            else (leg.horizontal_length_m, leg.length_m / compute_cruise_speed_mps(leg, dynamics))
            for leg in legs
        ]
    ).T
    delays_s = np.maximum(distances_m / ground_mps - calm_s, 0).cumsum(axis=1).max(axis=0)
    return list(np.diff(delays_s, prepend=0).tolist())
