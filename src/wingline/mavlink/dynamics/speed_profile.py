"""The speed along each leg: jerk-limited ramps, corner speeds and late speed changes."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from wingline.geo.arrays import Floats
from wingline.mavlink.autopilots import Dynamics
from wingline.mavlink.dynamics.legs import Leg

# PX4 1.17's acceptance radius. Profiles assume it, and `time_windows` corrects for a larger one.
PX4_SMALL_ACCEPTANCE_RADIUS_M = 2.0
_PX4_CORNER_GAIN = 0.5  # MPC_XY_TRAJ_P.


class SpeedProfile(NamedTuple):
    """A trapezoid: from `entry_mps` up to `peak_mps` and down to `exit_mps`."""

    length_m: float
    entry_mps: float
    peak_mps: float
    exit_mps: float
    acceleration_mps2: float

    @property
    def duration_s(self) -> float:
        length_m, entry_mps, peak_mps, exit_mps, rate = self
        lost_m = ((peak_mps - entry_mps) ** 2 + (peak_mps - exit_mps) ** 2) / (2 * rate)
        return (length_m + lost_m) / peak_mps


def compute_ramp_lengths_m(profiles: Floats) -> tuple[Floats, Floats]:
    """Return the distances of acceleration and of braking, for rows of `SpeedProfile` fields."""
    _, entry_mps, peak_mps, exit_mps, rates = profiles.T
    return (peak_mps**2 - entry_mps**2) / (2 * rates), (peak_mps**2 - exit_mps**2) / (2 * rates)


def compute_time_fractions(profiles: Floats, distances_m: Floats) -> Floats:
    """Return the fraction of each profile's duration that it takes to reach its distance."""
    lengths_m, entry_mps, peak_mps, _, rates = profiles.T
    up_m, down_m = compute_ramp_lengths_m(profiles)
    reached_m = np.array([distances_m, lengths_m])
    accelerating_m = np.minimum(reached_m, up_m)
    braking_m = np.maximum(reached_m - (lengths_m - down_m), 0)
    speed_changes_mps = (
        np.sqrt(np.maximum(entry_mps**2 + 2 * rates * accelerating_m, 0))
        - entry_mps
        + peak_mps
        - np.sqrt(np.maximum(peak_mps**2 - 2 * rates * braking_m, 0))
    )
    times_s = speed_changes_mps / rates + (reached_m - accelerating_m - braking_m) / peak_mps
    return np.asarray(times_s[0] / times_s[1])


def compute_ramp_duration_s(
    speed_mps: float, acceleration_mps2: float, dynamics: Dynamics
) -> float:
    """Return the duration of a jerk-limited acceleration from rest to `speed_mps`."""
    jerk_s = acceleration_mps2 / dynamics.jerk_mps3
    if speed_mps > acceleration_mps2 * jerk_s:
        return speed_mps / acceleration_mps2 + jerk_s + dynamics.ramp_delay_s
    return 2 * math.sqrt(speed_mps / dynamics.jerk_mps3) + dynamics.ramp_delay_s


def compute_cruise_speed_mps(leg: Leg, dynamics: Dynamics) -> float:
    """Return the leg's steady speed along the track in calm air."""
    horizontal_mps = min(leg.speed_mps, dynamics.airspeed_mps)
    return leg.compute_along_track_limit(horizontal_mps, leg.vertical_rate_mps)


def delay_speed_reductions(legs: list[Leg], dynamics: Dynamics) -> list[Leg]:
    """Split off the distance that is flown before a lower speed, set in motion, takes effect.

    ArduCopter has by then planned the next leg at the old speed, and first accelerates to it.
    """
    result = legs[:1]
    for previous, leg in pairwise(legs):
        old_mps = min(previous.speed_mps, dynamics.airspeed_mps)
        if previous.ending != "corner" or leg.speed_mps >= old_mps or not leg.horizontal_length_m:
            result.append(leg)
            continue
        track_mps = leg.compute_along_track_limit(old_mps, leg.vertical_rate_mps)
        acceleration_mps2 = _get_acceleration_mps2(leg, dynamics)
        distance_m = track_mps * compute_ramp_duration_s(track_mps, acceleration_mps2, dynamics)
        fraction = distance_m / leg.length_m / (1 if dynamics.model == "ardupilot" else 2)
        first, *rest = leg.split(fraction) if fraction < 0.99 else (leg,)
        speed_mps = old_mps if dynamics.model == "ardupilot" else leg.speed_mps
        speed_range_mps = leg.speed_mps, previous.speed_mps
        result += [replace(first, speed_mps=speed_mps, speed_range_mps=speed_range_mps), *rest]
    return result


def compute_speed_profiles(legs: list[Leg], dynamics: Dynamics) -> list[SpeedProfile]:
    """Return one profile for each leg. The flight starts and ends at rest."""
    limits = [
        _compute_limits(leg, index == 0 or legs[index - 1].ending != "continuous", dynamics)
        for index, leg in enumerate(legs)
    ]
    lengths_m = [0 if leg.disc_radius_m else leg.length_m for leg in legs]
    speeds_mps = [0.0] * (len(legs) + 1)
    for index, (leg, following) in enumerate(pairwise(legs)):
        speed_mps, rate = min(limits[index], limits[index + 1])
        if leg.ending == "corner" and dynamics.model == "px4":
            speed_mps = min(speed_mps, _compute_px4_corner_mps(leg, following, dynamics))
        elif leg.ending == "corner":
            speed_mps *= _compute_blend_ratio(leg, following, speed_mps / rate, dynamics)
        gain = 2 * limits[index][1] * lengths_m[index]
        reachable_mps = math.sqrt(speeds_mps[index] ** 2 + gain)
        speeds_mps[index + 1] = 0 if leg.ending == "stop" else min(speed_mps, reachable_mps)
    profiles = []
    for index in reversed(range(len(legs))):
        (cruise_mps, rate), length_m = limits[index], lengths_m[index]
        exit_mps = speeds_mps[index + 1]
        entry_mps = min(speeds_mps[index], math.sqrt(exit_mps**2 + 2 * rate * length_m))
        speeds_mps[index] = entry_mps
        peak_mps = min(cruise_mps, math.sqrt(rate * length_m + (entry_mps**2 + exit_mps**2) / 2))
        profiles.append(SpeedProfile(length_m, entry_mps, peak_mps, exit_mps, rate))
    return profiles[::-1]


def _get_acceleration_mps2(leg: Leg, dynamics: Dynamics) -> float:
    horizontal_mps2 = dynamics.acceleration_mps2 * dynamics.acceleration_ratio
    return leg.compute_along_track_limit(horizontal_mps2, dynamics.vertical_acceleration_mps2)


def _compute_limits(leg: Leg, starts_at_waypoint: bool, dynamics: Dynamics) -> tuple[float, float]:
    """Return the leg's top speed, and the constant acceleration that reaches it as quickly."""
    speed_mps = compute_cruise_speed_mps(leg, dynamics)
    rate = _get_acceleration_mps2(leg, dynamics)
    if dynamics.model != "px4" and starts_at_waypoint and leg.ending != "continuous":
        # Each leg is planned from rest to rest, so a short one is slow even between fast corners.
        length_m, jerk_s = max(leg.length_m, 1e-3), rate / dynamics.jerk_mps3
        if length_m < 2 * rate * jerk_s**2:
            peak_mps = (length_m**2 * dynamics.jerk_mps3 / 4) ** (1 / 3)
        else:
            peak_mps = rate * (math.sqrt(jerk_s**2 + 4 * length_m / rate) - jerk_s) / 2
        speed_mps = min(speed_mps, peak_mps)
    return speed_mps, speed_mps / compute_ramp_duration_s(speed_mps, rate, dynamics)


def _compute_blend_ratio(leg: Leg, following: Leg, ramp_s: float, dynamics: Dynamics) -> float:
    """Return the corner speed, over the cruise speed, that loses as much time as ArduCopter does.

    It overlaps one leg's braking with the next one's acceleration, for as long as the midpoint
    stays within the acceptance radius.
    """
    turn = math.dist(leg.direction, following.direction)
    half_overlap_s3 = 6 * dynamics.acceptance_radius_m / dynamics.jerk_mps3 / (turn + 1e-9)
    overlap_s = 2 * half_overlap_s3 ** (1 / 3) + dynamics.ramp_delay_s
    return 1 - math.sqrt(max(1 - overlap_s / ramp_s, 0))


def _compute_px4_corner_mps(leg: Leg, following: Leg, dynamics: Dynamics) -> float:
    """Return the speed on a circle that is tangent to both legs at the acceptance radius."""
    radius_m = min(leg.waypoint.acceptance_radius_m or math.inf, PX4_SMALL_ACCEPTANCE_RADIUS_M)
    if following.horizontal_length_m < radius_m or leg.horizontal_length_m < radius_m:
        return 0
    turn_rad = leg.measure_turn_rad(following)
    lateral_mps2 = _PX4_CORNER_GAIN * dynamics.acceleration_mps2
    return math.sqrt(lateral_mps2 * radius_m / max(math.tan(turn_rad / 2), 1e-9))
