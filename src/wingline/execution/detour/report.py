"""What a vehicle reports of the obstacles and aircraft that it has met."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from wingline.geo.arrays import Floats
from wingline.mavlink.control.state import Vector

MAX_OBSTACLE_COUNT = 64
_MAX_RADIUS_M = 3.0  # A wide obstacle is a chain of circles.
_MIN_RADIUS_M = 0.5


class AvoidanceState(StrEnum):
    OFF = "off"
    LOADING = "loading"  # The avoider is being compiled.
    FAILED = "failed"  # The policy cannot be loaded.
    MONITORING = "monitoring"
    STALE = "stale"  # A range sensor is silent.
    BLOCKED = "blocked"  # On the path, and stopping for an obstacle or an intruder.
    DETOUR = "detour"  # Off the path.


class ReportedObstacle(NamedTuple):
    """A circle round returns, in the plan's frame. The obstacle's top and base are unknown."""

    center_m: Vector  # Up is the altitude at which it was first seen.
    radius_m: float


class ReportedIntruder(NamedTuple):
    icao_address: int
    callsign: str
    min_distance_m: float  # Horizontal, by its reports.


@dataclass(frozen=True)
class AvoidanceStatus:
    state: AvoidanceState
    reason: str = ""  # Why it is off, or cannot start.
    obstacles: tuple[ReportedObstacle, ...] = ()
    intruders: tuple[ReportedIntruder, ...] = ()


def merge_returns(obstacles: list[ReportedObstacle], points_m: Floats) -> None:
    """Grow or append circles until they cover `points_m`, and keep the most recent ones."""
    if obstacles:
        centers_m, radii_m = map(np.array, zip(*obstacles, strict=True))
        distances_m = np.linalg.norm(points_m[:, None, :2] - centers_m[:, :2], axis=2)
        points_m = points_m[(distances_m > radii_m).all(axis=1)]
    for x, y, z in points_m.tolist():
        reaches_m = [math.dist((x, y), center_m[:2]) + radius_m for center_m, radius_m in obstacles]
        if min(reaches_m, default=math.inf) > 2 * _MAX_RADIUS_M:
            obstacles.append(ReportedObstacle((x, y, z), _MIN_RADIUS_M))
            continue
        index = reaches_m.index(min(reaches_m))
        (east_m, north_m, up_m), radius_m = obstacles[index]
        if (growth_m := reaches_m[index] / 2 - radius_m) > 0:
            fraction = growth_m / (reaches_m[index] - radius_m)
            center_m = east_m + fraction * (x - east_m), north_m + fraction * (y - north_m), up_m
            obstacles[index] = ReportedObstacle(center_m, radius_m + growth_m)
    del obstacles[:-MAX_OBSTACLE_COUNT]
