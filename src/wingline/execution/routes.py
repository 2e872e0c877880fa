"""The routes that end a flight early: their tracks, and the candidates that the map allows."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from wingline.execution.flight_plan import STEP_S, FlightLimits, FlightPlan
from wingline.execution.reports import Route, RouteType
from wingline.execution.tracks import Track, compute_sample_progress
from wingline.geo.arrays import Floats
from wingline.mavlink.control.state import Vector

_ACCELERATION_FRACTION = 0.75
_MIN_LEG_M = 0.01
_GROUND_SAMPLE_COUNT = 64
# Multiples of `track_separation_m`.
_HOME_ALTITUDE_STEPS = (0, 1.3, -1.3, 2.6, -2.6, 3.9, -3.9)
_LANDING_ALTITUDE_STEPS = (0, 1.3, -1.3)
_LANDING_RADII = (1.3, 2.6, 5.0, 10.0)
_LANDING_HEADING_COUNT = 8


class Candidate(NamedTuple):
    duration_s: float
    route: Route
    is_home: bool


def is_landing_in_place(route: Route) -> bool:
    return route.route_type is RouteType.DIRECT and route.start_m[:2] == route.target_m[:2]


def _list_corners_m(route: Route) -> list[Vector]:
    start_m, altitude_m, target_m = route.start_m, route.level_altitude_m, route.target_m
    return [start_m, (*start_m[:2], altitude_m), (*target_m[:2], altitude_m), target_m]


def _compute_leg_times_s(
    start_m: Vector, end_m: Vector, limits: FlightLimits
) -> tuple[float, float]:
    """Return the duration of a level or vertical leg from rest to rest, and that of each ramp."""
    length_m, rise_m = math.dist(start_m, end_m), end_m[2] - start_m[2]
    if length_m < _MIN_LEG_M:
        return 0.0, 0.0
    speed_mps, acceleration_mps2 = limits.speed_mps, limits.acceleration_mps2
    if rise_m:
        speed_mps = limits.climb_rate_mps if rise_m > 0 else limits.descent_rate_mps
        acceleration_mps2 = limits.vertical_acceleration_mps2
    acceleration_mps2 *= _ACCELERATION_FRACTION
    ramp_s = min(speed_mps / acceleration_mps2, math.sqrt(length_m / acceleration_mps2))
    return ramp_s + length_m / (acceleration_mps2 * ramp_s), ramp_s


def estimate_duration_s(route: Route, limits: FlightLimits) -> float:
    return sum(_compute_leg_times_s(*leg, limits)[0] for leg in pairwise(_list_corners_m(route)))


def build_direct_track(route: Route, limits: FlightLimits) -> Track:
    """Return the track of a `DIRECT` route. Every vehicle builds the same one."""
    corners_m = _list_corners_m(route)
    sections_m = [np.array([corners_m[0]] * 2)]
    for start_m, end_m in pairwise(corners_m):
        duration_s, ramp_s = _compute_leg_times_s(start_m, end_m, limits)
        if step_count := math.ceil(duration_s / STEP_S):
            times_s = np.arange(1, step_count + 1) * (duration_s / step_count)
            # A trapezoid is the sum of three ramps, and distance is the integral of each.
            fractions = sum(
                sign * np.maximum(times_s - onset_s, 0) ** 2
                for sign, onset_s in ((1, 0), (-1, ramp_s), (-1, duration_s - ramp_s))
            ) / (2 * ramp_s * (duration_s - ramp_s))
            sections_m.append(start_m + np.outer(fractions, np.subtract(end_m, start_m)))
    knots_m = np.concatenate(sections_m)
    return Track(knots_m, STEP_S, compute_sample_progress(knots_m[None], STEP_S, limits).tolist())


def _list_home_altitudes_m(plan: FlightPlan, start_m: Floats, pad_m: Floats) -> Floats:
    """Return altitudes round the current one and over the obstacles, above unmapped trees."""
    airspace, spacing_m = plan.airspace, plan.limits.track_separation_m
    steps_m = spacing_m * np.array(_HOME_ALTITUDE_STEPS)
    altitudes_m = start_m[2] + steps_m
    if math.dist(start_m[:2], pad_m[:2]) < plan.limits.position_error_m:
        return altitudes_m[:1]
    grounds_m = airspace.sample_ground_m(np.linspace(start_m, pad_m, _GROUND_SAMPLE_COUNT))
    min_altitude_m = grounds_m.max() + airspace.preferred_height_m
    floor_m = max(airspace.compute_floors_m(start_m, pad_m)[0] + 0.1, min_altitude_m)
    if floor_m > start_m[2]:
        altitudes_m = np.append(altitudes_m, floor_m + steps_m[steps_m >= 0])
    return altitudes_m[altitudes_m >= min_altitude_m]


def list_direct_candidates(
    plan: FlightPlan, plan_tag: bytes, vehicle_index: int, position_m: Vector
) -> list[Candidate]:
    """Return the `DIRECT` routes to the pad or to nearby ground that the map allows."""
    airspace, spacing_m = plan.airspace, plan.limits.track_separation_m
    start_m, pad_m = np.array(position_m), plan.pads_m[vehicle_index]
    home_altitudes_m = _list_home_altitudes_m(plan, start_m, pad_m)
    angles_rad = np.arange(_LANDING_HEADING_COUNT) * (math.tau / _LANDING_HEADING_COUNT)
    ring = np.column_stack([np.cos(angles_rad), np.sin(angles_rad), np.zeros_like(angles_rad)])
    offsets_m = [
        spacing_m * (radius * ring + (0, 0, step))
        for radius in _LANDING_RADII
        for step in _LANDING_ALTITUDE_STEPS
    ]
    landing_tops_m = start_m + np.vstack([np.zeros(3), *offsets_m])
    heights_m = landing_tops_m[:, 2] - airspace.sample_ground_m(landing_tops_m)
    is_level_or_higher = landing_tops_m[:, 2] >= start_m[2]
    landing_tops_m = landing_tops_m[is_level_or_higher | (heights_m >= airspace.preferred_height_m)]
    home_tops_m = np.array([(*pad_m[:2], altitude_m) for altitude_m in home_altitudes_m]).reshape(
        -1, 3
    )
    tops_m = np.vstack([home_tops_m, landing_tops_m])
    is_home = np.arange(len(tops_m)) < len(home_tops_m)

    corners_m = np.empty((len(tops_m), 4, 3))
    corners_m[:, :2], corners_m[:, 2:] = start_m, tops_m[:, None]
    corners_m[:, 1, 2] = tops_m[:, 2]
    grounds_m = np.minimum(airspace.sample_ground_m(tops_m), tops_m[:, 2])
    corners_m[:, 3, 2] = np.where(is_home, pad_m[2], grounds_m)
    corners_m = corners_m.astype(np.float32).astype(float)  # As a report carries them.
    starts_m, ends_m = corners_m[:, :3].reshape(-1, 3), corners_m[:, 1:].reshape(-1, 3)
    is_vertical = (starts_m[:, :2] == ends_m[:, :2]).all(axis=1)
    is_blocked = airspace.find_blocked_legs(starts_m, ends_m, is_vertical).reshape(-1, 3)
    candidates = []
    for row in np.flatnonzero(~is_blocked.any(axis=1)):
        start, level, _, target = map(tuple, corners_m[row].tolist())
        route = Route(0, RouteType.DIRECT, plan_tag, start, level[2], target)
        duration_s = estimate_duration_s(route, plan.limits)
        candidates.append(Candidate(duration_s, route, bool(is_home[row])))
    return candidates
