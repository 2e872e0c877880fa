"""Scenarios for training and evaluation, in random worlds and in users' scenes."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from wingline.errors import InputError
from wingline.planning.collision_world import (
    CONE,
    CYLINDER,
    END_WALL,
    FIRST_WALL,
    HEIGHT,
    PRIMITIVE_TYPE,
    PRISM,
    RADIUS,
    SPHERE,
    CollisionWorld,
    X,
    Z,
    build_collision_world,
    build_world_from_primitives,
)
from wingline.planning.geometry import compute_point_clearance, is_segment_clear
from wingline.planning.jit import FloatArray
from wingline.planning.scene import Scene, load_scene
from wingline.planning.vector3 import Vector, as_vector

_CANDIDATES_PER_WORLD = 12
_CANDIDATES_PER_SCENE = 2000
_MIN_SCENARIOS_PER_SCENE = 10
_PAPER_CLEARANCE_M = 100.0
_BOX_OUTLINE = np.array([[-1, -1], [0, -1], [1, -1], [1, 1], [0, 1], [-1, 1]], float)
_L_OUTLINE = np.array([[-1, -1], [1, -1], [1, 0], [0, 0], [0, 1], [-1, 1]], float)


class Course(NamedTuple):
    """A scenario: the leading arguments of `run_policy_rollout`."""

    world: CollisionWorld
    start_m: Vector
    goal_m: Vector
    clearance_m: float

    @property
    def requires_detour(self) -> bool:
        """Whether both endpoints are free and the straight line between them is blocked."""
        endpoint_clearance_m = 1.5 * self.clearance_m
        return (
            compute_point_clearance(self.world, self.start_m, endpoint_clearance_m)[1] < 0
            and compute_point_clearance(self.world, self.goal_m, endpoint_clearance_m)[1] < 0
            and not is_segment_clear(*self)
        )


ScenarioSource = Callable[[Generator], Iterator[Course]]


def generate_random_scenarios(rng: Generator) -> Iterator[Course]:
    """Yield endless scenarios that require a detour, a few per world. Some have no solution."""
    while True:
        radius_m = _sample_log_uniform(rng, 5, 2000)
        world = _sample_world(rng, radius_m)
        yield from _generate_crossings(world, radius_m * _sample_log_uniform(rng, 0.03, 0.25), rng)


def _generate_paper_scenarios(
    size_m: Vector, obstacle_count: int, radius_m: float, rng: Generator
) -> Iterator[Course]:
    """Yield scenarios in random layouts of the papers' scene, with obstacles up to 25% smaller.

    A cone's height equals its radius. A cylinder has half the radius, and reaches the ceiling.
    """
    while True:
        primitives = np.zeros((obstacle_count, 8))
        types = primitives[:, PRIMITIVE_TYPE] = rng.choice([SPHERE, CYLINDER, CONE], obstacle_count)
        radii_m = radius_m * rng.uniform(0.75, 1, obstacle_count)
        fractions = rng.uniform((0.15, 0.15, 0.2), (0.85, 0.85, 0.7), (obstacle_count, 3))
        primitives[:, X : Z + 1] = fractions * size_m
        primitives[:, Z] *= types == SPHERE
        primitives[:, RADIUS] = np.where(types == CYLINDER, radii_m / 2, radii_m)
        primitives[:, HEIGHT] = np.select([types == CYLINDER, types == CONE], [size_m[2], radii_m])
        world = build_world_from_primitives(primitives, np.zeros((0, 4)), (0.0, 0.0, 0.0), size_m)
        yield from _generate_crossings(world, _PAPER_CLEARANCE_M, rng)


ENVIRONMENTS: dict[str, ScenarioSource] = {
    "mixed": generate_random_scenarios,
    "large": partial(_generate_paper_scenarios, (10_000.0, 10_000.0, 6000.0), 5, 2000),
    "small": partial(_generate_paper_scenarios, (15_000.0, 15_000.0, 3000.0), 9, 1400),
}


def load_scenes(path: Path) -> list[Scene]:
    """Load the scene file at `path`, or every scene in that directory."""
    paths = sorted(path.glob("[!.]*.json")) if path.is_dir() else [path]
    if not paths:
        raise InputError(f"{path} contains no .json scene")
    return [load_scene(scene_path) for scene_path in paths]


def build_scenario_source(
    scenes: Sequence[Scene], random_source: ScenarioSource = generate_random_scenarios
) -> ScenarioSource:
    """Alternate routes through `scenes` with `random_source`, which prevents overfitting."""
    scene_worlds = [(scene, build_collision_world(scene)) for scene in scenes]
    for number, (scene, world) in enumerate(scene_worlds, 1):
        routes = _generate_scene_routes(scene, world, np.random.default_rng(0))
        valid = (route for route in islice(routes, _CANDIDATES_PER_SCENE) if route.requires_detour)
        if len(list(islice(valid, _MIN_SCENARIOS_PER_SCENE))) < _MIN_SCENARIOS_PER_SCENE:
            raise InputError(
                f"scene {number} has nothing to learn from: a static obstacle blocks fewer than "
                f"{_MIN_SCENARIOS_PER_SCENE} of {_CANDIDATES_PER_SCENE} random routes"
            )

    def generate_alternating_scenarios(rng: Generator) -> Iterator[Course]:
        for random_scenario in random_source(rng):
            routes = _generate_scene_routes(*scene_worlds[rng.integers(len(scenes))], rng)
            yield next(route for route in routes if route.requires_detour)
            yield random_scenario

    return generate_alternating_scenarios if scenes else random_source


def _generate_scene_routes(scene: Scene, world: CollisionWorld, rng: Generator) -> Iterator[Course]:
    """Yield random routes: half near a leg of the scene's route, half anywhere in its bounds."""
    points_m = [scene.start_m, *(point.position_m for point in scene.waypoints), scene.goal_m]
    legs_m = np.array(list(pairwise(points_m)))
    clearance_m = max(scene.limits.clearance_m, 1e-3)
    while True:
        min_m, max_m = np.array(world.min_m), np.array(world.max_m)
        if rng.random() < 0.5:
            leg_m = rng.choice(legs_m)
            range_m = 0.1 * math.dist(*leg_m)
            min_m, max_m = np.maximum(leg_m - range_m, min_m), np.minimum(leg_m + range_m, max_m)
        start_m, goal_m = rng.uniform(min_m, max_m, (2, 3))
        yield Course(world, as_vector(start_m), as_vector(goal_m), clearance_m)


def _sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _sample_world(rng: Generator, radius_m: float) -> CollisionWorld:
    """Return primitives of about `radius_m`, in a box with one corner at the origin."""
    # Small boxes are the hardest and have the shortest episodes, so they are sampled most often.
    side = _sample_log_uniform(rng, *((4.5, 9) if rng.random() < 0.7 else (9, 30)))
    aspect = _sample_log_uniform(rng, 0.8, 1.25)
    size_m = radius_m * np.array([side * aspect, side / aspect, _sample_log_uniform(rng, 1.5, 5)])
    density = rng.uniform(0.15, 0.6) * (5 / side) ** 0.4
    count = max(2, round(density * side**2 / math.pi))

    primitives = np.zeros((count, 8))
    types = rng.choice(4, count, p=rng.dirichlet([1.5, 2, 1.2, 0.7]))
    radii_m = radius_m * _sample_log_uniform(rng, 1.1, 1.8) ** rng.uniform(-1, 1, count)
    radii_m *= np.where(types == CYLINDER, rng.uniform(0.4, 0.9, count), 1)
    border = rng.uniform(0, 0.15)
    centers_m = rng.uniform(border, 1 - border, (count, 2)) * size_m[:2]
    is_full_height = np.isin(types, (CYLINDER, PRISM)) & (rng.random(count) < 0.7)
    heights_m = np.where(is_full_height, 1, rng.uniform(0.35, 1.1, count)) * size_m[2]
    is_sphere, is_prism = types == SPHERE, types == PRISM
    primitives[:, PRIMITIVE_TYPE] = types
    primitives[:, X:Z] = centers_m * ~is_prism[:, None]
    primitives[:, Z] = rng.uniform(0.1, 0.8, count) * size_m[2] * is_sphere
    primitives[:, RADIUS], primitives[:, HEIGHT] = radii_m * ~is_prism, heights_m * ~is_sphere
    primitives[is_prism, FIRST_WALL] = len(_BOX_OUTLINE) * np.arange(is_prism.sum())
    primitives[is_prism, END_WALL] = primitives[is_prism, FIRST_WALL] + len(_BOX_OUTLINE)
    walls = _sample_walls(rng, centers_m[is_prism], radii_m[is_prism])
    return build_world_from_primitives(primitives, walls, (0.0, 0.0, 0.0), as_vector(size_m))


def _sample_walls(rng: Generator, centers_m: FloatArray, radii_m: FloatArray) -> FloatArray:
    """Return the walls of rotated blocks, slabs and L shapes."""
    count = len(centers_m)
    outlines = np.where(rng.random((count, 1, 1)) < 0.3, _L_OUTLINE, _BOX_OUTLINE)
    outlines *= rng.uniform((0.5, 0.05), (1.3, 0.8), (count, 1, 2)) * radii_m[:, None, None]
    rotations = np.exp(2j * np.pi * rng.random((count, 1)))
    corners = (outlines @ (1, 1j)) * rotations + centers_m[:, None] @ (1, 1j)
    walls = np.stack([corners, np.roll(corners, -1, axis=1)], axis=-1)
    return walls.view(float).reshape(-1, 4)


def _generate_crossings(
    world: CollisionWorld, clearance_m: float, rng: Generator
) -> Iterator[Course]:
    """Yield scenarios with endpoints near opposite corners of `world`, or on opposite sides."""
    fractions = rng.uniform((0.01, 0.01, 0.1), (0.15, 0.25, 0.8), (_CANDIDATES_PER_WORLD, 2, 3))
    is_on_side = rng.random(_CANDIDATES_PER_WORLD) < 0.4
    fractions[is_on_side, :, 1] = rng.uniform(0.01, 0.99, (is_on_side.sum(), 2))
    fractions[:, 1, :2] = 1 - fractions[:, 1, :2]
    is_mirrored = rng.random((_CANDIDATES_PER_WORLD, 1, 2)) < 0.5
    fractions[..., :2] = np.where(is_mirrored, 1 - fractions[..., :2], fractions[..., :2])
    for start_m, goal_m in fractions * world.max_m:
        scenario = Course(world, as_vector(start_m), as_vector(goal_m), clearance_m)
        if scenario.requires_detour:
            yield scenario
