"""Short random flight plans, in families that exercise gating differently."""

import math
import random
from dataclasses import replace
from functools import lru_cache

import numpy as np
import shapely

from wingline.errors import RefusalError
from wingline.execution.flight_plan import FlightLimits, FlightPlan
from wingline.execution.plans.waypoints import create_plan_from_waypoints
from wingline.execution.prepared_plan import PreparedPlan, prepare_vehicles
from wingline.geo.airspace.obstacles import MapPrism

LIMITS = FlightLimits()
_BUILDING_COUNT = 12


def _add_columns(points_m: np.ndarray) -> np.ndarray:
    """Extend (vehicle, waypoint, 3) paths to the ground at both ends."""
    return np.concatenate([points_m[:, :1] * (1, 1, 0), points_m, points_m[:, -1:] * (1, 1, 0)], 1)


def _generate_route(rng: random.Random) -> np.ndarray:
    """Return two legs with a turn, the first to the east."""
    turn_rad = rng.uniform(-1.2, 1.2)
    corner_m = np.array([rng.uniform(30, 60), 0, 0])
    second_leg_m = rng.uniform(25, 50) * np.array([math.cos(turn_rad), math.sin(turn_rad), 0])
    return np.array([np.zeros(3), corner_m, corner_m + second_leg_m])


def generate_lanes(rng: random.Random, count: int) -> np.ndarray:
    """Side by side or in a vee. After the turn, the lanes may come within the separation."""
    width_m, sweep_m = rng.uniform(11.5, 20), rng.choice([0, 10])
    slots = np.arange(count) - count // 2
    offsets_m = np.column_stack([-sweep_m * abs(slots), width_m * slots, np.full(count, 10)])
    return _add_columns(_generate_route(rng) + offsets_m[:, None])


def generate_layers(rng: random.Random, count: int) -> np.ndarray:
    """In stacked pairs over shared ground tracks, each from and to its own pad, as in a sortie."""
    route_m, lag_m = _generate_route(rng), rng.choice([0, 8, 20])
    paths_m = []
    for index in range(count):
        lane, is_upper = divmod(index, 2)
        path_m = route_m[[0, 0, 1, 2, 2]] + (-lag_m * is_upper, 36 * lane, 8 + 11.5 * is_upper)
        path_m[[0, -1], 1] += 18 * is_upper
        path_m[[0, -1], 0] += (-10, 10)
        paths_m.append(path_m)
    return _add_columns(np.array(paths_m))


def generate_column(rng: random.Random, count: int) -> np.ndarray:
    """In single file at one height, so that each waits for the vehicle ahead."""
    spacing_m, length_m = rng.uniform(13, 25), rng.uniform(40, 70)
    starts_m = np.column_stack([-spacing_m * np.arange(count), np.zeros(count), np.full(count, 9)])
    return _add_columns(np.stack([starts_m, starts_m + np.array([length_m, 0, 0])], axis=1))


def generate_crossings(rng: random.Random, count: int) -> np.ndarray:
    """Random paths that cross at different times, at nearly the same height."""
    size_m, paths_m = 18 * count, []
    fractions = np.linspace(0, 1, 12)[:, None, None]
    while len(paths_m) < count:
        height_m = rng.uniform(8, 14)
        path_m = np.array(
            [(rng.uniform(0, size_m), rng.uniform(0, size_m), height_m) for _ in "abc"]
        )
        gaps_m = [(path_m - other_m)[:, :2] for other_m in paths_m]
        if all(
            np.linalg.norm(gap_m[:-1] + fractions * np.diff(gap_m, axis=0), axis=2).min() > 14
            for gap_m in gaps_m
        ):
            paths_m.append(path_m)
    return _add_columns(np.array(paths_m))


FAMILIES = {
    "lanes": generate_lanes,
    "layers": generate_layers,
    "column": generate_column,
    "crossings": generate_crossings,
}


def _add_buildings(rng: random.Random, plan: FlightPlan) -> FlightPlan:
    """Return the plan with random buildings beside its paths."""
    paths = shapely.multilinestrings(plan.positions_m[:, ::4, :2])
    west_m, south_m, east_m, north_m = paths.buffer(25).bounds
    prisms = []
    for index in range(_BUILDING_COUNT):
        x, y = rng.uniform(west_m, east_m), rng.uniform(south_m, north_m)
        shape = shapely.box(x, y, x + rng.uniform(4, 15), y + rng.uniform(4, 15))
        if shape.distance(paths) > LIMITS.track_clearance_m + 1:
            top_m = rng.uniform(5, 30)
            prisms.append(
                MapPrism(f"building {index}", shape, LIMITS.track_clearance_m, top_m=top_m)
            )
    return replace(plan, airspace=replace(plan.airspace, prisms=tuple(prisms), ceiling_m=60))


def prepare_fleet(plan: FlightPlan) -> list[PreparedPlan]:
    return prepare_vehicles(plan, list(range(plan.vehicle_count)))


@lru_cache(maxsize=8)
def generate_plan(seed: int) -> tuple[str, list[PreparedPlan]]:
    """Return a family's name, and one of its plans for 2 to 5 vehicles, prepared for each."""
    rng = random.Random(f"plan {seed}")
    family, count = rng.choice(list(FAMILIES)), rng.randint(2, 5)
    while True:
        try:
            plan = create_plan_from_waypoints(FAMILIES[family](rng, count), LIMITS, created_at_s=0)
            return family, prepare_fleet(_add_buildings(rng, plan) if rng.random() < 0.4 else plan)
        except RefusalError:
            continue


def generate_successor(rng: random.Random, plan: FlightPlan, held_m: list) -> list[PreparedPlan]:
    """Return a plan that shifts the held formation and lands it. Raises `RefusalError`."""
    starts_m = np.array(held_m)
    shifted_m = starts_m + np.array([rng.uniform(-30, 30), rng.uniform(-30, 30), 0])
    spread_m = shifted_m.copy()
    if (np.linalg.norm((starts_m[:, None] - starts_m)[..., :2], axis=2) < 12).sum() > len(starts_m):
        spread_m[starts_m[:, 2] > starts_m[:, 2].min() + 5, 1] += 18
    waypoints_m = np.stack([starts_m, shifted_m, spread_m, spread_m * (1, 1, 0)], axis=1)
    return prepare_fleet(create_plan_from_waypoints(waypoints_m, parent=plan, created_at_s=0))
