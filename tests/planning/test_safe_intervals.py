"""The safe intervals and the holds, against the verifier's own closest approach."""

import numpy as np
import pytest

import wingline
from tests.planning.plan_checks import assert_plan_valid
from tests.planning.scenes import build_moving_sphere, build_scene
from wingline.planning.trajectories.safe_intervals import (
    build_obstacle_legs,
    compute_safe_intervals,
)
from wingline.planning.trajectory_metrics import compute_closest_approach
from wingline.planning.verifier import DynamicObstacle

TICK_S, CLEARANCE_M = 0.5, 2.0


def generate_obstacle(rng):
    """Its track may start before the plan, and may have one point or a stationary leg."""
    times_s = np.sort(rng.uniform(-5, 40, rng.integers(1, 5)))
    positions_m = rng.uniform(-20, 20, (len(times_s), 3)) * (1, 1, rng.choice([0, 0.3]))
    if rng.random() < 0.3:
        positions_m[-1] = positions_m[len(times_s) - 2]
    return DynamicObstacle(0, rng.uniform(0.5, 4), times_s, positions_m)


def is_departure_safe(motion_m, obstacles, tick):
    times_s = TICK_S * (tick + np.arange(motion_m.shape[1]))
    return all(
        compute_closest_approach(times_s, points_m, item.times_s, item.positions_m, times_s[-1])[0]
        >= item.radius_m + CLEARANCE_M
        for item in obstacles
        for points_m in motion_m
    )


@pytest.mark.parametrize("tick_count", [1, 2, 20])
def test_safe_intervals_hold_exactly_the_safe_departures(tick_count):
    outcomes = set()
    for seed in range(40):
        rng = np.random.default_rng([tick_count, seed])
        obstacles = [generate_obstacle(rng) for _ in range(3)]
        steps_m = rng.normal(0, 25 / tick_count, (2, tick_count, 3)) * (1, 1, rng.choice([0, 0.2]))
        motion_m = steps_m.cumsum(axis=1) / 2
        legs = build_obstacle_legs(obstacles, TICK_S, CLEARANCE_M)
        intervals = compute_safe_intervals(motion_m, legs)
        for tick in [*range(85), 10**7]:
            is_listed = any(first <= tick <= last for first, last in intervals)
            assert is_listed == is_departure_safe(motion_m, obstacles, tick), (seed, tick)
            outcomes.add(is_listed)
    assert outcomes == {False, True}


def test_an_obstacle_that_passes_between_two_ticks_ends_a_hold():
    track = np.array([1.1, 1.4]), np.array([[-500.0, 0, 0], [500, 0, 0]])
    legs = build_obstacle_legs([DynamicObstacle(0, 1, *track)], TICK_S, CLEARANCE_M)
    assert compute_safe_intervals(np.zeros((1, 1, 3)), legs).tolist() == [[0, 2], [3, np.inf]]


def test_a_hold_lasts_only_until_the_corridor_is_clear():
    bounds = {"min_m": [0, 195, 45], "max_m": [600, 205, 55]}
    track_m = [[300, 200, 50], [300, 200, 50], [300, 300, 50]]
    scene = build_scene(bounds=bounds, obstacles=[build_moving_sphere(10, [0, 900, 910], track_m)])
    plan = wingline.plan(scene)
    assert_plan_valid(scene, plan)
    assert "wait" in plan.report["stages"]
    assert plan.report["least_clearance_m"] < 8
