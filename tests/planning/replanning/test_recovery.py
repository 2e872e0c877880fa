import numpy as np
import pytest

from tests.planning.plan_checks import assert_plan_valid
from tests.planning.replanning.flight_simulation import get_duration_s, sample_plan_state
from tests.planning.scenes import (
    build_box_prism,
    build_formation_preset,
    build_moving_sphere,
    build_scene,
    build_sphere,
)
from wingline import NoPlanError, Replanner
from wingline.planning.cancellation import CancellationToken
from wingline.planning.replanning.recovery import verify_replan
from wingline.planning.replanning.task import FleetState, create_replan_task

TIMES_S = np.arange(0, 40, 0.01)
WALL = build_box_prism(100, 210, 500, 220)


def replan_from_state(scene, positions_m, velocities_mps, time_s=10):
    positions_m, velocities_mps = np.array(positions_m, float), np.array(velocities_mps, float)
    plan = Replanner(scene).replan(time_s, positions_m=positions_m, velocities_mps=velocities_mps)
    assert_plan_valid(scene.replace_initial_state(positions_m, velocities_mps), plan)
    return plan


def assert_recovers(plan, rule, distances_m, limit_m, floor_m):
    """`distances_m` are sampled at `TIMES_S`."""
    (recovery,) = plan.report["recoveries"]
    assert (recovery["rule"], recovery["limit"]) == (rule, limit_m)
    assert recovery["initial"] == pytest.approx(distances_m[0], abs=1e-6)
    assert recovery["worst"] == pytest.approx(distances_m.min(), abs=0.01)
    assert distances_m.min() >= floor_m - 1e-6
    assert distances_m[recovery["until_s"] <= TIMES_S].min() >= limit_m - 1e-3
    assert recovery["until_s"] < 6


@pytest.mark.parametrize(
    ("velocity_mps", "rule", "limit_mps"),
    [((15.2, 0, 0), "speed", 15), ((22, 0, 0), "speed", 15), ((5, 0, 8), "climb rate", 5)],
)
def test_excess_speed_decreases_monotonically(velocity_mps, rule, limit_mps):
    plan = replan_from_state(build_scene(), [(200, 200, 50)], [velocity_mps])
    (leader,), (recovery,) = plan.vehicles, plan.report["recoveries"]
    legs_mps = np.diff(leader.positions_m, axis=0) / np.diff(leader.times_s)[:, None]
    values = np.linalg.norm(legs_mps, axis=1) if rule == "speed" else abs(legs_mps[:, 2])
    is_recovering = leader.times_s[1:] <= recovery["until_s"]
    assert recovery["rule"] == rule
    assert (np.diff([recovery["initial"], *values[is_recovering]]) < 0).all()
    assert values[~is_recovering].max() <= limit_mps * 1.0001


@pytest.mark.parametrize("gap_m", [0, 2, 5.9])
@pytest.mark.parametrize("speed_mps", [0, 15])
def test_vehicles_that_are_too_close_separate(gap_m, speed_mps):
    positions_m = [(200, 200, 50), (200, 200 - gap_m, 50)]
    plan = replan_from_state(
        build_scene(formation=build_formation_preset("vee", 1)),
        positions_m,
        [(speed_mps, 0, 0)] * 2,
    )
    leader_m, follower_m = (vehicle.position_at(TIMES_S) for vehicle in plan.vehicles)
    assert_recovers(plan, "separation", np.linalg.norm(leader_m - follower_m, axis=1), 6, gap_m)


@pytest.mark.parametrize(("y_m", "closing_mps"), [(208, 0), (207, 1), (204.9, 2)])
def test_vehicle_leaves_a_clearance_after_at_most_its_braking_distance(y_m, closing_mps):
    plan = replan_from_state(
        build_scene(obstacles=[WALL]), [(200, y_m, 50)], [(10, closing_mps, 0)]
    )
    floor_m = 210 - y_m - closing_mps**2 / (2 * 0.9 * 3)
    assert_recovers(
        plan, "clearance", 210 - plan.vehicles[0].position_at(TIMES_S)[:, 1], 5, floor_m
    )


def test_vehicle_leaves_an_obstacle_that_appears_around_it():
    replanner = Replanner(build_scene())
    center_m = replanner.plan.vehicles[0].position_at(10) - (2, 3, 0)
    plan = replanner.replan(10, obstacles=[build_sphere(center_m.tolist(), 10)])
    distances_m = np.linalg.norm(plan.vehicles[0].position_at(TIMES_S) - center_m, axis=1) - 10
    assert_recovers(plan, "clearance", distances_m, 5, distances_m[0])


def test_vehicle_leaves_the_clearance_of_a_moving_obstacle():
    replanner = Replanner(build_scene())
    plan = replanner.replan(
        0, obstacles=[build_moving_sphere(2, [0, 100], [[80, 195, 50], [180, 195, 50]])]
    )
    centers_m = np.add((80, 195, 50), np.outer(TIMES_S, (1, 0, 0)))
    distances_m = np.linalg.norm(plan.vehicles[0].position_at(TIMES_S) - centers_m, axis=1) - 2
    assert_recovers(plan, "moving clearance", distances_m, 5, 3)


@pytest.mark.parametrize("height_m", [100.4, 110])
def test_vehicle_returns_into_the_bounds(height_m):
    plan = replan_from_state(build_scene(), [(200, 200, height_m)], [(10, 0, 0)])
    distances_m = 100 - plan.vehicles[0].position_at(TIMES_S)[:, 2]
    assert_recovers(plan, "bounds", distances_m, 0, 100 - height_m)


def test_waypoint_that_is_narrowly_missed_is_reported_and_not_flown_again():
    scene = build_scene(waypoints=[{"position_m": [300, 200, 50]}])
    replanner = Replanner(scene)
    expected_s = get_duration_s(replanner.plan)
    positions_m, velocities_mps = sample_plan_state(replanner.plan, 17)
    positions_m[0, 1] += 1.5
    plan = replanner.replan(17, positions_m=positions_m, velocities_mps=velocities_mps)
    (recovery,) = plan.report["recoveries"]
    assert (recovery["rule"], recovery["other"]) == ("waypoint", "waypoint 0")
    assert 19 + get_duration_s(replanner.replan(19)) == pytest.approx(expected_s, abs=0.5)


def test_waypoint_is_retained_for_a_leader_that_is_behind_schedule():
    replanner = Replanner(build_scene(waypoints=[{"position_m": [300, 300, 50]}]))
    plan = replanner.replan(30, positions_m=[[80, 200, 50]], velocities_mps=[[0, 0, 0]])
    offsets_m = plan.vehicles[0].position_at(TIMES_S) - (300, 300, 50)
    assert np.linalg.norm(offsets_m, axis=1).min() < 0.5


def test_unavoidable_collision_is_rejected():
    replanner = Replanner(build_scene())
    ahead_m = replanner.plan.vehicles[0].position_at(10) + np.array([30, 0, 0])
    with pytest.raises(NoPlanError):
        replanner.replan(10, obstacles=[build_sphere(ahead_m.tolist(), 20)])


@pytest.mark.parametrize(
    ("y_m", "is_valid"),
    [
        ([207, 207, 206, 205, 205, 204, 204], True),
        ([207, 207.1, 206, 205, 205, 204, 204], False),  # deeper than the start
        ([207] * 14 + [206, 205, 204, 204], False),  # past the deadline
        ([204, 204, 205, 205.5, 205, 204, 204], False),  # from a valid state
    ],
)
def test_verifier_excuses_only_what_the_state_forces(y_m, is_valid):
    task = create_replan_task(build_scene(obstacles=[WALL]), CancellationToken())
    fleet_m = np.array([[(200, y, 50) for y in y_m]], float)
    state = FleetState(0.0, fleet_m[:, 0].copy(), np.zeros((1, 3)))
    times_s = np.arange(len(y_m), dtype=float)
    verdict = verify_replan(task, state, times_s, fleet_m, len(y_m) - 1, np.inf, np.inf)
    violations = [(item.rule, " clearance limit" in item.message) for item in verdict.violations]
    assert violations == ([] if is_valid else [("clearance", True)])


def create_low_ceiling_scene():
    """The only route is 0.2 m high, between a roof's clearance and the upper bound."""
    return build_scene(
        bounds={"min_m": [0, 0, 8], "max_m": [600, 400, 16]},
        start_m=[80, 200, 15],
        goal_m=[520, 200, 15],
        limits={"clearance_m": 3},
        obstacles=[build_box_prism(300, 0, 340, 400, top_m=12.8)],
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("position_m", "climb_mps", "min_clearance_m"),
    [((295, 200, 13.8), 3, 2.19), ((298, 200, 15.5), 2.2, 2.997)],
)
def test_climb_between_a_roof_and_the_upper_bound_recovers(position_m, climb_mps, min_clearance_m):
    plan = replan_from_state(
        create_low_ceiling_scene(), [position_m], [(12, 0, climb_mps)], time_s=16
    )
    assert plan.report["least_clearance_m"] >= min_clearance_m
    assert plan.vehicles[0].positions_m[:, 2].max() < 16.5
    assert all(recovery["until_s"] < 5 for recovery in plan.report["recoveries"])


@pytest.mark.slow
def test_unavoidable_collision_below_a_roof_is_rejected():
    with pytest.raises(NoPlanError):
        replan_from_state(create_low_ceiling_scene(), [(295, 200, 11)], [(12, 0, 0)], time_s=16)
