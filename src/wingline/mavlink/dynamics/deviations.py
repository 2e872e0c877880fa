"""The systematic deviation of each autopilot from the straight legs, excluding tracking error."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from wingline.mavlink.autopilots import Dynamics
from wingline.mavlink.dynamics.legs import MIN_LEG_LENGTH_M, Leg
from wingline.mavlink.dynamics.speed_profile import (
    compute_cruise_speed_mps,
    compute_ramp_duration_s,
)

_PX4_OSCILLATION_M = 5.0  # The amplitude of PX4 1.18's altitude limit cycle.
# The radius of its horizontal limit cycle: a constant, and a fraction of the acceptance radius.
_PX4_CIRCLING_M, _PX4_CIRCLING_GAIN = 1.0, 0.35
_PX4_APPROACH_MPS = 2.0  # PX4's minimum approach speed during a waypoint's hold.
_PX4_SETTLING_S = 6.0
# Above this speed, a stop overshoots by more than the tracking error: by the excess, times this.
_PX4_OVERSHOOT_FROM_MPS, _PX4_OVERSHOOT_S = 8.0, 0.6
_PX4_STRAIGHT_ACTIONS = "fly", "return", "approach"
# The drift beyond the tracking error, in metres for each m/s of wind.
_WIND_DRIFT_S, _TAKEOFF_DRIFT_S = 0.3, 0.65
_TAKEOFF_DRIFT_HEIGHT_M = 10.0
_MIN_DEVIATION_M = 0.05
# ArduCopter deviates outwards on a curve, and overshoots a reversal by this time at full speed.
_SPLINE_ERROR_M, _SPLINE_OVERSHOOT_S = 1.5, 0.8
_ORBIT_SNAP_M, _ORBIT_CENTER_M = 3.0, 5.0
_TERRAIN_MARGIN_M = 10.0  # ArduCopter's WP_TER_MARGIN.


class DeviationSection(NamedTuple):
    """The vehicle may be this far from a leg, between `start_m` and `end_m` along it."""

    start_m: float
    end_m: float
    radius_m: float = 0
    below_m: float = 0
    above_m: float = 0


@dataclass(slots=True)
class LegDeviations:
    sections: list[DeviationSection] = field(default_factory=list)
    # If set, the altitude may be anywhere in this range at any point of the leg.
    altitude_range_m: tuple[float, float] | None = None
    has_oscillation: bool = False

    def add_margin(self, radius_m: float, vertical_m: float = 0) -> None:
        """Add a deviation that applies to the entire leg."""
        self.sections.append(DeviationSection(0, math.inf, radius_m, vertical_m, vertical_m))


def get_takeoff_drift_m(dynamics: Dynamics) -> float:
    """Return how far the wind moves the vehicle from its pad after lift-off."""
    return 0 if dynamics.model == "ardupilot" else _TAKEOFF_DRIFT_S * dynamics.wind_mps


def compute_deviations(legs: list[Leg], dynamics: Dynamics) -> list[LegDeviations]:
    """Return the deviations of each leg."""
    deviations = [LegDeviations() for _ in legs]
    for index, (leg, deviation) in enumerate(zip(legs, deviations, strict=True)):
        action, is_continuous = leg.waypoint.action, leg.ending == "continuous"
        if dynamics.wind_mps and dynamics.model != "ardupilot":
            # PX4 drifts when its tilt saturates, and after lift-off until its integrator has
            # converged on the wind. DJI is assumed to do the same.
            deviation.add_margin(_WIND_DRIFT_S * dynamics.wind_mps)
            if action == "takeoff" and not (index and legs[index - 1].ending == "continuous"):
                drift_m = get_takeoff_drift_m(dynamics)
                deviation.sections.append(DeviationSection(0, _TAKEOFF_DRIFT_HEIGHT_M, drift_m))
        if leg.disc_radius_m:
            _add_orbit_deviations(legs, deviations, index, dynamics)
        elif action == "spline":
            speed_mps = leg.waypoint.speed_mps or dynamics.cruise_speed_mps
            turn = math.dist(leg.direction, legs[index + 1].direction) if is_continuous else 0
            deviation.add_margin(_SPLINE_ERROR_M + _SPLINE_OVERSHOOT_S * speed_mps * turn / 2)
        elif action == "terrain":
            if leg.is_steep:
                deviation.add_margin(0, _TERRAIN_MARGIN_M)
        elif dynamics.model == "px4":
            if action in _PX4_STRAIGHT_ACTIONS and leg.length_m and not is_continuous:
                _add_px4_deviations(legs, deviations, index, dynamics)
        elif leg.ending == "corner":
            _add_blended_corner(legs, deviations, index, dynamics)
    return deviations


def _compute_braking_m(speed_mps: float, dynamics: Dynamics) -> float:
    return speed_mps * compute_ramp_duration_s(speed_mps, dynamics.acceleration_mps2, dynamics) / 2


def _add_before(
    legs: list[Leg], deviations: list[LegDeviations], index: int, section: DeviationSection
) -> None:
    """Apply `section` to the last `section.end_m` metres before the waypoint of leg `index`."""
    waypoint_index, remaining_m = legs[index].waypoint_index, section.end_m
    while index >= 0 and legs[index].waypoint_index == waypoint_index and remaining_m > 0:
        start_m = legs[index].length_m - remaining_m
        deviations[index].sections.append(section._replace(start_m=start_m, end_m=math.inf))
        index, remaining_m = index - 1, -start_m


def _add_after(
    legs: list[Leg], deviations: list[LegDeviations], index: int, section: DeviationSection
) -> None:
    """Apply `section` to the first `section.end_m` metres towards the next distinct waypoint."""
    remaining_m = section.end_m
    for following in range(index + 1, len(legs)):
        leg = legs[following]
        deviations[following].sections.append(section._replace(end_m=remaining_m))
        remaining_m -= leg.length_m
        if remaining_m <= 0 or (leg.length_m and leg.ending != "continuous"):
            return


def _add_orbit_deviations(
    legs: list[Leg], deviations: list[LegDeviations], index: int, dynamics: Dynamics
) -> None:
    entry, orbit = legs[index - 1], legs[index]
    # The vehicle leaves the circle along its tangent while it brakes.
    exit_error_m = _compute_braking_m(orbit.speed_mps, dynamics)
    radius_m = math.hypot(orbit.disc_radius_m, exit_error_m)
    # Close to the circle, ArduCopter starts at once, at the altitude that it has.
    skipped_m = abs(entry.rise_m) if entry.length_m < _ORBIT_SNAP_M else 0
    deviations[index].add_margin(radius_m, skipped_m)
    if math.dist(entry.start_m[:2], orbit.waypoint.position_m[:2]) < _ORBIT_CENTER_M:
        # From the centre, its heading determines the entry point, and therefore the exit point.
        deviations[index - 1].add_margin(2 * orbit.disc_radius_m)
        exit_error_m += 2 * orbit.disc_radius_m
    # A return, or an item without a position, is drawn from the centre but starts on the circle.
    while index + 1 < len(legs) and legs[index + 1].end_m[:2] == orbit.waypoint.position_m[:2]:
        if legs[index + 1].disc_radius_m:
            break
        index, exit_error_m = index + 1, max(exit_error_m, radius_m)
        deviations[index].add_margin(exit_error_m)
    section = DeviationSection(0, math.inf, exit_error_m, skipped_m, skipped_m)
    _add_after(legs, deviations, index, section)


def _add_blended_corner(
    legs: list[Leg], deviations: list[LegDeviations], index: int, dynamics: Dynamics
) -> None:
    """Add ArduCopter's cut of a corner, which passes within the acceptance radius."""
    leg, following = legs[index], legs[index + 1]
    east, north, up = (b - a for a, b in zip(leg.direction, following.direction, strict=True))
    turn = math.hypot(east, north, up)
    speed_mps = leg.compute_along_track_limit(leg.speed_mps, leg.vertical_rate_mps)
    braking_m = _compute_braking_m(speed_mps, dynamics)
    # In half of its ramp, a leg covers at most a quarter of the ramp's distance.
    scale_m = min(dynamics.acceptance_radius_m / (turn + 1e-9), braking_m / 4)
    if scale_m * turn >= _MIN_DEVIATION_M:
        radius_m, rise_m = scale_m * math.hypot(east, north), scale_m * up
        section = DeviationSection(0, braking_m, radius_m, max(-rise_m, 0), max(rise_m, 0))
        _add_before(legs, deviations, index, section)
        _add_after(legs, deviations, index, section)


def _add_px4_deviations(
    legs: list[Leg], deviations: list[LegDeviations], index: int, dynamics: Dynamics
) -> None:
    """Add the deviations that come from the waypoint at the end of leg `index`."""
    leg, following, first = legs[index], _find_next_move(legs, index), index
    while first and legs[first - 1].waypoint_index == leg.waypoint_index:
        first -= 1
    start_m = legs[first].start_m
    horizontal_m = math.dist(start_m[:2], leg.end_m[:2])
    # PX4 plans to pass a waypoint unless it holds there or knows of no position after it.
    is_fly_through = following is not None and not (
        leg.hold_s
        or leg.waypoint.requires_stop
        or "return" in (leg.waypoint.action, following.waypoint.action)
    )
    # PX4 1.18 climbs or descends at its full rate first. If it plans to pass on to another
    # altitude it does not brake at this one, and oscillates about it for the rest of the leg.
    oscillates = is_fly_through and following is not None and _has_altitude_change(following)
    amplitude_m = _PX4_OSCILLATION_M * oscillates
    if horizontal_m > MIN_LEG_LENGTH_M or oscillates:
        altitudes_m = start_m[2], leg.end_m[2] - amplitude_m, leg.end_m[2] + amplitude_m
        for part in deviations[first : index + 1]:
            part.altitude_range_m = min(altitudes_m), max(altitudes_m)
            part.has_oscillation = oscillates

    # The radius around the waypoint that the vehicle may occupy before the next leg.
    radius_m = 0.0
    acceptance_m = leg.waypoint.acceptance_radius_m or dynamics.acceptance_radius_m
    if (
        is_fly_through
        and following
        and following.horizontal_length_m
        and (oscillates or leg.is_steep)
    ):
        # Until it is at the altitude, it crosses the waypoint repeatedly at the corner speed.
        radius_m = _PX4_CIRCLING_M + _PX4_CIRCLING_GAIN * acceptance_m
        radius_m += _WIND_DRIFT_S * dynamics.wind_mps
        _add_after(legs, deviations, index, DeviationSection(0, math.inf, radius_m))
        if leg.is_steep:  # It may not start to brake before it has first crossed the waypoint.
            previous = legs[first - 1] if first else leg
            approach_m = horizontal_m + (0 if previous.hold_s else previous.horizontal_length_m)
            speed_mps = max(leg.speed_mps, previous.speed_mps)
            speed_mps = min(speed_mps, math.sqrt(dynamics.acceleration_mps2 * approach_m))
            radius_m = max(radius_m, _compute_braking_m(speed_mps, dynamics))
    if is_fly_through and legs[index + 1].waypoint.action == "wait":
        radius_m = max(radius_m, _compute_braking_m(leg.speed_mps, dynamics))
    elif leg.ending == "stop":
        speed_mps = min(leg.speed_mps, math.sqrt(dynamics.acceleration_mps2 * horizontal_m))
        radius_m = max(radius_m, _PX4_OVERSHOOT_S * (speed_mps - _PX4_OVERSHOOT_FROM_MPS))
    if radius_m:
        extent_m = math.inf if leg.is_steep or oscillates else acceptance_m + radius_m
        _add_before(legs, deviations, index, DeviationSection(0, extent_m, radius_m))
    if following is None:
        return
    settling_m = _PX4_SETTLING_S * compute_cruise_speed_mps(following, dynamics)
    if radius_m or oscillates:
        section = DeviationSection(0, settling_m, radius_m, amplitude_m, amplitude_m)
        _add_after(legs, deviations, index, section)

    # The next leg starts as soon as the vehicle has been inside the acceptance radius for the hold.
    offset_m = min(acceptance_m, horizontal_m) - min(_PX4_APPROACH_MPS, leg.speed_mps) * leg.hold_s
    if offset_m < _MIN_DEVIATION_M:
        return
    if following.waypoint.action == "return":  # It climbs at its current position.
        for part in deviations[index + 1 : index + 3]:
            part.add_margin(offset_m)
    elif following.horizontal_length_m:  # It heads for the next waypoint, not back to the leg.
        turn_rad = min(leg.measure_turn_rad(following), math.pi / 2)
        section = DeviationSection(0, math.inf, offset_m * math.sin(turn_rad))
        _add_after(legs, deviations, index, section)
    else:
        _add_after(legs, deviations, index, DeviationSection(0, settling_m, offset_m))


def _find_next_move(legs: list[Leg], index: int) -> Leg | None:
    """Return the next leg with a length, unless a repeated waypoint comes before it."""
    for following in range(index + 1, len(legs)):
        leg = legs[following]
        if leg.length_m or leg.waypoint.action not in ("wait", "return"):
            return leg if leg.length_m else None
    return None


def _has_altitude_change(leg: Leg) -> bool:
    """Return whether `leg` changes altitude. An approach does: its item is at ground level."""
    rise_m = leg.waypoint.position_m[2] - leg.start_m[2]
    return abs(rise_m) > MIN_LEG_LENGTH_M or leg.waypoint.action == "approach"
