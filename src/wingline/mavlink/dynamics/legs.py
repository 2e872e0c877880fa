"""Expand waypoints into straight legs: take-off and landing phases, splines and orbits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from wingline.errors import InputError
from wingline.mavlink.autopilots import Dynamics

EnuPoint = tuple[float, float, float]
LegAction = Literal[
    "fly", "spline", "terrain", "orbit", "takeoff", "return", "approach", "land", "wait"
]
# "corner" is a waypoint taken without a stop. "continuous" is a point inside one manoeuvre.
LegEnding = Literal["stop", "corner", "continuous"]

MIN_LEG_LENGTH_M = 1e-3
MAX_LEGS = 500_000
_ACTIONS_FROM_REST = "takeoff", "land", "orbit", "return"
_SPLINE_TOLERANCE_M = 0.1
_SPLINE_FACTOR = 4  # ArduPilot's limit on the sum of the tangents, in chord lengths.
_ORBIT_RATE_RPS = math.radians(20)  # ArduCopter's CIRCLE_RATE.
# PX4 slows linearly from MPC_LAND_ALT1 to MPC_LAND_ALT2. One step at this fraction of
# MPC_LAND_ALT1 takes the same time.
_PX4_LANDING_STEP = 0.69


class LocalWaypoint(NamedTuple):
    """A target in metres east, north and up. A speed or rate of None is the autopilot's default.

    "takeoff" and "land" are vertical, and "approach" is the level move to above a landing point.
    "return" is the climb or the flight home of a return to launch. "terrain" is an intermediate
    point of a terrain-following leg. "wait" ignores `position_m`. An orbit's is its centre.
    """

    position_m: EnuPoint
    speed_mps: float | None = None
    hold_s: float = 0
    action: LegAction = "fly"
    climb_rate_mps: float | None = None
    descent_rate_mps: float | None = None
    acceptance_radius_m: float | None = None
    requires_stop: bool = False  # Stops even if `hold_s` is 0.
    orbit_radius_m: float = 0
    orbit_turns: float = 0  # Positive is clockwise.
    has_unbounded_delay: bool = False  # The vehicle may be arbitrarily late from here on.


@dataclass(slots=True)
class Leg:
    """A straight move of zero or more metres, followed by a hold."""

    start_m: EnuPoint
    end_m: EnuPoint
    waypoint_index: int
    waypoint: LocalWaypoint
    ending: LegEnding
    hold_s: float
    speed_mps: float  # Horizontal, as commanded.
    vertical_rate_mps: float
    disc_radius_m: float = 0  # The vehicle is anywhere on a disc of this radius during the hold.
    # After a speed reduction in motion, the range of speeds that the autopilot may use.
    speed_range_mps: tuple[float, float] | None = None
    length_m: float = field(init=False)
    horizontal_length_m: float = field(init=False)
    rise_m: float = field(init=False)

    def __post_init__(self) -> None:
        self.length_m = math.dist(self.start_m, self.end_m)
        self.horizontal_length_m = math.dist(self.start_m[:2], self.end_m[:2])
        self.rise_m = self.end_m[2] - self.start_m[2]

    @property
    def is_steep(self) -> bool:
        """Whether the vertical rate limits the speed."""
        return self.horizontal_length_m * self.vertical_rate_mps < abs(self.rise_m) * self.speed_mps

    @property
    def direction(self) -> EnuPoint:
        length_m = self.length_m or 1
        east, north, up = (b - a for a, b in zip(self.start_m, self.end_m, strict=True))
        return east / length_m, north / length_m, up / length_m

    def compute_along_track_limit(self, horizontal_limit: float, vertical_limit: float) -> float:
        """Convert limits on the two axes into one along the leg."""
        ratio = max(self.horizontal_length_m / horizontal_limit, abs(self.rise_m) / vertical_limit)
        return self.length_m / ratio if ratio else horizontal_limit

    def measure_turn_rad(self, following: Leg) -> float:
        """Return the change of course onto `following`, from 0 to π."""
        (east, north, _), (next_east, next_north, _) = self.direction, following.direction
        return math.atan2(
            abs(east * next_north - north * next_east), east * next_east + north * next_north
        )

    def interpolate(self, fraction: float) -> EnuPoint:
        (x0, y0, z0), (x1, y1, z1) = self.start_m, self.end_m
        return x0 + fraction * (x1 - x0), y0 + fraction * (y1 - y0), z0 + fraction * (z1 - z0)

    def split(self, fraction: float) -> tuple[Leg, Leg]:
        point_m = self.interpolate(fraction)
        first = replace(self, end_m=point_m, ending="continuous", hold_s=0)
        return first, replace(self, start_m=point_m)


def build_legs(
    start_m: EnuPoint, waypoints: Sequence[LocalWaypoint], dynamics: Dynamics
) -> list[Leg]:
    """Return at least one leg for each waypoint. `start_m` is home."""
    legs: list[Leg] = []
    tangent_m = np.zeros(3)  # The direction in which a spline would leave the last waypoint.
    for index, waypoint in enumerate(waypoints):
        if len(legs) > MAX_LEGS:
            raise InputError(f"the flight is over the limit of {MAX_LEGS:,} legs and curve samples")
        origin_m = legs[-1].end_m if legs else start_m
        following = waypoints[index + 1] if index + 1 < len(waypoints) else None
        leg = _build_leg(origin_m, index, waypoint, following, dynamics)
        if not leg.length_m and legs:
            legs[-1].ending = "stop"
        if waypoint.action == "spline" and leg.length_m:
            if legs and legs[-1].ending != "stop":
                legs[-1].ending = "continuous"
            else:
                tangent_m = np.zeros(3)
            end_tangent_m = _compute_end_tangent_m(leg, following)
            legs += _sample_spline(leg, tangent_m, end_tangent_m, dynamics)
            tangent_m = end_tangent_m
            continue
        if waypoint.action == "orbit":
            legs += _expand_orbit(leg, dynamics)
        elif waypoint.action in ("takeoff", "land"):
            legs += _split_near_ground(leg, start_m[2], dynamics)
        else:
            legs.append(leg)
        if following and following.action == "spline":
            tangent_m = np.subtract(leg.end_m, leg.start_m)
    return legs


def _build_leg(
    start_m: EnuPoint,
    index: int,
    waypoint: LocalWaypoint,
    following: LocalWaypoint | None,
    dynamics: Dynamics,
) -> Leg:
    is_move = (
        waypoint.action != "wait" and math.dist(start_m, waypoint.position_m) > MIN_LEG_LENGTH_M
    )
    end_m = waypoint.position_m if is_move else start_m
    # ArduPilot stores a waypoint's hold in whole seconds.
    is_truncated = dynamics.model == "ardupilot" and waypoint.action != "wait"
    hold_s = math.floor(waypoint.hold_s) if is_truncated else waypoint.hold_s
    ending: LegEnding = "corner"
    if waypoint.action == "terrain" and is_move:
        ending = "continuous"
    elif (
        hold_s
        or waypoint.requires_stop
        or not is_move
        or dynamics.model == "dji"
        or waypoint.action in _ACTIONS_FROM_REST
        or following is None
        or following.action in _ACTIONS_FROM_REST
    ):
        ending = "stop"
    if end_m[2] > start_m[2]:
        rate_mps = waypoint.climb_rate_mps or dynamics.climb_rate_mps
    else:
        rate_mps = waypoint.descent_rate_mps or dynamics.descent_rate_mps
    speed_mps = min(waypoint.speed_mps or dynamics.cruise_speed_mps, dynamics.max_speed_mps)
    return Leg(start_m, end_m, index, waypoint, ending, hold_s, speed_mps, rate_mps)


def _split_near_ground(leg: Leg, home_altitude_m: float, dynamics: Dynamics) -> list[Leg]:
    """Apply the take-off or landing rate below `slowdown_height_m` above home."""
    is_landing = leg.waypoint.action == "land"
    step = _PX4_LANDING_STEP if is_landing and dynamics.model == "px4" else 1
    boundary_m = home_altitude_m + step * dynamics.slowdown_height_m
    fraction = (boundary_m - leg.start_m[2]) / leg.rise_m if leg.rise_m else 0
    parts = leg.split(fraction) if 1e-3 < fraction < 1 - 1e-3 else (leg,)
    slow_rate_mps = dynamics.landing_rate_mps if is_landing else dynamics.takeoff_rate_mps
    for part in parts:
        if part.interpolate(0.5)[2] < boundary_m:
            part.vertical_rate_mps = min(part.vertical_rate_mps, slow_rate_mps)
    return list(parts)


def _compute_end_tangent_m(leg: Leg, following: LocalWaypoint | None) -> np.ndarray:
    if leg.hold_s or following is None or following.action in ("wait", "return", "land"):
        return np.zeros(3)
    origin_m = leg.start_m if following.action == "spline" else leg.end_m
    return np.subtract(following.position_m, origin_m)


def _sample_spline(
    leg: Leg, start_tangent_m: np.ndarray, end_tangent_m: np.ndarray, dynamics: Dynamics
) -> list[Leg]:
    """Sample ArduPilot's cubic Hermite curve, with its speed limit for lateral acceleration."""
    tangents_m = np.array([start_tangent_m, end_tangent_m])
    total_m = float(np.linalg.norm(tangents_m, axis=1).sum())
    start, end = tangents_m * min(1, _SPLINE_FACTOR * leg.length_m / max(total_m, MIN_LEG_LENGTH_M))
    chord_m = np.subtract(leg.end_m, leg.start_m)
    square, cube = 3 * chord_m - 2 * start - end, start + end - 2 * chord_m
    # A chord over a parameter step h is within h² |p''| / 8 of the curve.
    max_second_derivative_m = np.linalg.norm([2 * square, 2 * square + 6 * cube], axis=1).max()
    count = max(math.ceil(math.sqrt(max_second_derivative_m / 8 / _SPLINE_TOLERANCE_M)), 1)
    ends = np.linspace(0, 1, count + 1)[:, None]
    chords_m = pairwise((leg.start_m + start * ends + square * ends**2 + cube * ends**3).tolist())
    midpoints = (ends[:-1] + ends[1:]) / 2
    velocities = start + 2 * square * midpoints + 3 * cube * midpoints**2
    normals = np.linalg.norm(np.cross(velocities, 2 * square + 6 * cube * midpoints), axis=1)
    radii_m = np.linalg.norm(velocities, axis=1) ** 3 / np.maximum(normals, 1e-9)
    limits_mps = np.maximum(np.sqrt(dynamics.acceleration_mps2 / 2 * radii_m), 0.5).tolist()
    climb_mps = leg.waypoint.climb_rate_mps or dynamics.climb_rate_mps
    descent_mps = leg.waypoint.descent_rate_mps or dynamics.descent_rate_mps
    pieces = [
        replace(
            leg,
            start_m=tuple(first_m),
            end_m=tuple(second_m),
            ending="continuous",
            hold_s=0,
            speed_mps=min(leg.speed_mps, limit_mps),
            vertical_rate_mps=climb_mps if second_m[2] > first_m[2] else descent_mps,
        )
        for (first_m, second_m), limit_mps in zip(chords_m, limits_mps, strict=True)
    ]
    ending: LegEnding = "stop" if leg.ending == "stop" else "continuous"
    return [*pieces[:-1], replace(pieces[-1], end_m=leg.end_m, ending=ending, hold_s=leg.hold_s)]


def _expand_orbit(leg: Leg, dynamics: Dynamics) -> list[Leg]:
    """Return a leg to the nearest point of the circle, and the orbit from there to its exit."""
    radius_m, turns = leg.waypoint.orbit_radius_m, leg.waypoint.orbit_turns
    east_m, north_m, up_m = leg.end_m
    entry_rad = math.atan2(leg.start_m[1] - north_m, leg.start_m[0] - east_m)
    entry_m, exit_m = (
        (east_m + radius_m * math.cos(angle_rad), north_m + radius_m * math.sin(angle_rad), up_m)
        for angle_rad in (entry_rad, entry_rad - math.tau * turns)
    )
    speed_mps = min(
        leg.speed_mps,
        dynamics.airspeed_mps,
        math.sqrt(dynamics.acceleration_mps2 / 2 * radius_m),
        _ORBIT_RATE_RPS * radius_m,
    )
    rate_rps = speed_mps / radius_m if radius_m else _ORBIT_RATE_RPS
    orbit = replace(
        leg,
        start_m=entry_m,
        end_m=exit_m,
        hold_s=math.tau * abs(turns) / rate_rps,
        speed_mps=speed_mps or leg.speed_mps,
        disc_radius_m=max(radius_m, MIN_LEG_LENGTH_M),
    )
    return [replace(leg, end_m=entry_m), orbit]
