"""Random scenes, vehicles and sensors for training and evaluating an avoidance policy."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import shapely
from numpy.random import Generator

from wingline.errors import InputError
from wingline.planning.jit import FloatArray

_FREE_RADIUS_M = 7.0  # Round each start and goal.


class Conditions(NamedTuple):
    """The limits that the avoider is given, and the dynamics and noise that it is not."""

    speed_mps: float = 8.0
    climb_rate_mps: float = 2.5
    acceleration_mps2: float = 3.0
    radius_m: float = 1.0
    corridor_m: float = 5.0
    sensor_range_m: float = 30.0
    velocity_lag_s: float = 0.3
    sensor_delay_s: float = 0.2
    range_noise_m: float = 0.15
    dropout_probability: float = 0.05
    traffic_noise: float = 0.3
    """The standard deviation of each reported position in m, and velocity in m/s."""


@dataclass(frozen=True)
class AvoidanceScene:
    """Circles (x, y, radius) and segments (x0, y0, x1, y1) span every altitude.

    An intruder (position, velocity, radius, turn rate in rad/s) is a sphere that never gives way.
    """

    conditions: Conditions
    starts_m: FloatArray
    goals_m: FloatArray
    circles: FloatArray = field(default_factory=lambda: np.zeros((0, 3)))
    segments: FloatArray = field(default_factory=lambda: np.zeros((0, 4)))
    intruders: FloatArray = field(default_factory=lambda: np.zeros((0, 8)))

    @property
    def straight_duration_s(self) -> float:
        """The time that the longest flight would take with nothing in its way."""
        speed_mps = self.conditions.speed_mps
        distance_m = np.linalg.norm(self.goals_m - self.starts_m, axis=1).max()
        return float(distance_m / speed_mps + speed_mps / self.conditions.acceleration_mps2)


def sample_conditions(rng: Generator) -> Conditions:
    speed_mps = rng.uniform(5.5, 10.5)
    return Conditions(
        speed_mps=speed_mps,
        climb_rate_mps=rng.uniform(1.5, 3.5),
        acceleration_mps2=max(rng.uniform(2, 4.5), speed_mps**2 / 36),
        radius_m=rng.uniform(0.6, 1.3),
        corridor_m=rng.uniform(3, 7),
        sensor_range_m=rng.uniform(26, 36),
        velocity_lag_s=rng.uniform(0.15, 0.4),
        sensor_delay_s=rng.integers(0, 4) / 10,
        range_noise_m=rng.uniform(0.03, 0.2),
        dropout_probability=rng.uniform(0, 0.08),
        traffic_noise=rng.uniform(0.1, 0.4),
    )


def _to_unit_vectors(angles_rad: FloatArray) -> FloatArray:
    return np.column_stack([np.cos(angles_rad), np.sin(angles_rad), 0 * angles_rad])


def _sample_transit(rng: Generator, count: int) -> tuple[FloatArray, FloatArray]:
    """Return the starts and goals of a staggered line that flies along the x axis."""
    lanes_m = (np.arange(count) - (count - 1) / 2) * rng.uniform(7, 14)
    starts_m = np.column_stack([rng.uniform(-12, 0, count), lanes_m, np.zeros(count)])
    return starts_m, starts_m + np.array([rng.uniform(130, 240), 0, 0])


def _sample_crossing(rng: Generator, count: int) -> tuple[FloatArray, FloatArray]:
    """Return starts round a circle, and goals on or near its opposite side."""
    angles_rad = (np.arange(count) + rng.uniform(-0.2, 0.2, count)) * 2 * math.pi / count
    radius_m = rng.uniform(35, 75)
    turn_rad = math.pi + rng.choice([0, 0, rng.normal(0, 0.4)])
    goals_m = radius_m * _to_unit_vectors(angles_rad + turn_rad)
    return radius_m * _to_unit_vectors(angles_rad), goals_m


def _sample_trunks(rng: Generator, box_m: FloatArray, area_per_trunk_m2: float) -> FloatArray:
    count = int(np.prod(box_m[1] - box_m[0]) / area_per_trunk_m2)
    radii_m = rng.uniform(0.25, rng.uniform(1.2, 3.4), count)
    return np.column_stack([rng.uniform(box_m[0], box_m[1], (count, 2)), radii_m])


def _to_segments(corners_m: FloatArray) -> FloatArray:
    return np.hstack([corners_m[:-1], corners_m[1:]])


def _sample_outline(
    rng: Generator, center_m: FloatArray, max_size_m: float, side_count: int
) -> FloatArray:
    """Return `side_count` sides of a rectangle at a random angle: 4 close it, and 3 make a trap."""
    square = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j, 1 + 1j])[: side_count + 1]
    width_m, depth_m = rng.uniform(max_size_m / 3, max_size_m, 2) / 2
    corners = square.real * width_m + 1j * square.imag * depth_m
    corners *= np.exp(2j * math.pi * rng.random())
    return _to_segments(center_m + np.column_stack([corners.real, corners.imag]))


def _sample_barriers(rng: Generator, length_m: float) -> FloatArray:
    """Return walls across the route, each with one door."""
    segments = []
    for x_m in np.arange(30, length_m - 25, rng.uniform(45, 70)):
        door_m, half_width_m = rng.uniform(-22, 22), rng.uniform(3, 5)
        segments += [(x_m, side * 70, x_m, door_m + side * half_width_m) for side in (-1.0, 1.0)]
    return np.array(segments)


def _sample_intruders(
    rng: Generator, conditions: Conditions, starts_m: FloatArray, goals_m: FloatArray, count: int
) -> FloatArray:
    """Return intruders that each cross near some vehicle's straight flight, as it passes."""
    victims = rng.integers(len(starts_m), size=count)
    routes_m = (goals_m - starts_m)[victims]
    fractions = np.minimum(rng.uniform(0.25, 1.1, count), 1)
    times_s = fractions * np.linalg.norm(routes_m, axis=1) / conditions.speed_mps
    times_s = np.maximum(times_s * rng.uniform(1, 1.3, count), 7)
    crossings_m = starts_m[victims] + fractions[:, None] * routes_m
    crossings_m += rng.normal(0, [3, 6, 1.7], (count, 3))
    velocities_mps = _to_unit_vectors(rng.uniform(0, 2 * math.pi, count))
    velocities_mps *= rng.uniform(1, 14, (count, 1))
    positions_m = crossings_m - velocities_mps * times_s[:, None]
    radii_m, turn_rates = rng.uniform(0.8, 6.5, count), rng.normal(0, 0.012, count)
    intruders = np.column_stack([positions_m, velocities_mps, radii_m, turn_rates])
    # None may reach a vehicle before it has had time to accelerate.
    early_m = positions_m + velocities_mps * np.arange(5.0)[:, None, None]
    distances_m = np.linalg.norm(early_m[:, :, None] - starts_m, axis=3).min((0, 2))
    return intruders[distances_m > radii_m + 14]


@dataclass(frozen=True)
class SceneFamily:
    """Ranges from which a scene's contents are drawn."""

    sample_routes: Callable[[Generator, int], tuple[FloatArray, FloatArray]] = _sample_transit
    area_per_trunk_m2: tuple[float, float] | None = None
    building_count: int = 0
    trap_count: int = 0
    intruder_count: tuple[int, int] = (0, 0)
    has_barriers: bool = False
    vehicle_count: int = 3

    def sample_scene(self, rng: Generator, vehicle_count: int | None = None) -> AvoidanceScene:
        conditions = sample_conditions(rng)
        starts_m, goals_m = self.sample_routes(rng, vehicle_count or self.vehicle_count)
        ends_m = np.vstack([starts_m, goals_m])[:, :2]
        box_m = np.array([ends_m.min(0) - (0, 45), ends_m.max(0) + np.array([0, 45])])
        free_area = shapely.multipoints(ends_m).buffer(_FREE_RADIUS_M)
        circles = np.zeros((0, 3))
        if self.area_per_trunk_m2:
            circles = _sample_trunks(rng, box_m, rng.uniform(*self.area_per_trunk_m2))
            gaps_m = np.linalg.norm(circles[:, None, :2] - ends_m, axis=2).min(1) - circles[:, 2]
            circles = circles[gaps_m > _FREE_RADIUS_M]
        outlines = [
            _sample_outline(rng, rng.uniform(box_m[0], box_m[1]), 20, 4)
            for _ in range(self.building_count)
        ]
        for x_m in np.linspace(box_m[0, 0], box_m[1, 0], self.trap_count + 2)[1:-1]:
            outlines.append(_sample_outline(rng, np.array([x_m, rng.normal(0, 8)]), 40, 3))
        outlines = [
            outline
            for outline in outlines
            if not shapely.multipoints(outline.reshape(-1, 2)).convex_hull.intersects(free_area)
        ]
        if self.has_barriers:
            outlines.append(_sample_barriers(rng, goals_m[:, 0].min()))
        intruder_count = int(rng.integers(*self.intruder_count, endpoint=True))
        intruders = _sample_intruders(rng, conditions, starts_m, goals_m, intruder_count)
        segments = np.vstack([np.zeros((0, 4)), *outlines])
        return AvoidanceScene(conditions, starts_m, goals_m, circles, segments, intruders)


SCENE_FAMILIES = {
    "woodland": SceneFamily(area_per_trunk_m2=(110, 260)),
    "airspace": SceneFamily(intruder_count=(12, 26)),
    "suburb": SceneFamily(area_per_trunk_m2=(300, 900), building_count=12, intruder_count=(2, 9)),
    "crossing": SceneFamily(
        _sample_crossing, area_per_trunk_m2=(300, 2000), intruder_count=(0, 2), vehicle_count=9
    ),
    # These need the local map, so the policy does not train on them.
    "traps": SceneFamily(area_per_trunk_m2=(500, 3000), trap_count=3),
    "doors": SceneFamily(has_barriers=True),
    "city": SceneFamily(building_count=40, intruder_count=(0, 4)),
}
TRAINING_FAMILIES = ("woodland", "airspace", "suburb", "crossing")


def get_scene_family(name: str) -> SceneFamily:
    if name not in SCENE_FAMILIES:
        raise InputError(f"family={name!r} must be one of {', '.join(SCENE_FAMILIES)}")
    return SCENE_FAMILIES[name]
