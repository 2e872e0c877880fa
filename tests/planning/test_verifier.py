import numpy as np
import pytest

import wingline
from tests.planning.scenes import (
    build_box_prism,
    build_formation_preset,
    build_moving_sphere,
    build_scene,
    build_scene_document,
    build_sphere,
)
from wingline.planning.plans import Plan, Trajectory
from wingline.planning.trajectory_metrics import compute_closest_approach, compute_fleet_separations


def build_straight_trajectory(start_m, goal_m, duration_s=100, name="leader"):
    """Return a straight trajectory that is within the default limits."""
    fractions = np.linspace(0, 1, 201)
    times_s, progress = fractions * duration_s, fractions**2 * (3 - 2 * fractions)
    points_m = np.add(start_m, np.outer(progress, np.subtract(goal_m, start_m)))
    return Trajectory(name, times_s, points_m)


STRAIGHT = build_straight_trajectory((80, 200, 50), (520, 200, 50))


def find_violated_rules(vehicles, **changes):
    return [
        violation.rule
        for violation in wingline.verify(build_scene(**changes), Plan(vehicles)).faults
    ]


@pytest.mark.parametrize(
    ("changes", "rules"),
    [
        ({}, []),
        ({"start_m": [81, 200, 50]}, ["start"]),
        ({"goal_m": [520, 201, 50]}, ["goal"]),
        ({"waypoints": [{"position_m": [x, 200, 50]} for x in (200, 400)]}, []),
        ({"waypoints": [{"position_m": [x, 200, 50]} for x in (400, 200)]}, ["waypoint"]),
        ({"limits": {"speed_mps": 6}}, ["speed"]),
        ({"limits": {"acceleration_mps2": 0.2}}, ["acceleration"]),
        ({"limits": {"jerk_mps3": 0.1}}, ["jerk"]),
        ({"obstacles": [build_sphere((300, 225, 50), 20)]}, []),
        ({"obstacles": [build_sphere((300, 224.9, 50), 20)]}, ["clearance"]),
        (
            {"obstacles": [build_box_prism(300, 0, 300.01, 400)], "limits": {"clearance_m": 0}},
            ["clearance"],
        ),
        (
            {"obstacles": [build_moving_sphere(5, [0, 100], [[300, 0, 50], [300, 400, 50]])]},
            ["moving clearance"],
        ),
        ({"obstacles": [build_moving_sphere(5, [0, 60], [[300, 0, 50], [300, 400, 50]])]}, []),
        (
            {"obstacles": [build_moving_sphere(5, [500, 600], [[520, 0, 50], [520, 400, 50]])]},
            ["moving clearance"],
        ),
    ],
)
def test_verifier_reports_exactly_the_violated_rules(changes, rules):
    assert find_violated_rules([STRAIGHT], **changes) == rules


def test_a_sharp_corner_between_long_legs_cannot_be_flown():
    corner = Trajectory("leader", [0, 200, 400], [[80, 200, 50], [300, 450, 90], [520, 200, 50]])
    limits = {"turn_rate_dps": 0.1, "climb_angle_deg": 5, "climb_rate_mps": 0.1}
    assert find_violated_rules([corner], limits=limits) == [
        "bounds",
        "climb rate",
        "turn rate",
        "climb angle",
        "corner cut",
    ]


def test_separation_violation_between_knots_is_detected():
    leader = Trajectory("leader", [0, 1000], [[80, 200, 50], [520, 200, 50]])
    other = Trajectory("other", [0, 990], [[80, 290, 50], [515.6, 191, 50]])
    formation = [{"angle_deg": 90, "distance_m": 90}]
    verdict = wingline.verify(build_scene(formation=formation), Plan([leader, other]))
    assert verdict.separation_m == pytest.approx(0, abs=1e-9)
    assert "leader and other" in verdict.faults[-1].message
    assert "900.0 s" in verdict.faults[-1].message


def test_downwash_requires_more_vertical_than_horizontal_separation():
    above = build_straight_trajectory((80, 207, 53), (520, 207, 53), name="above")
    dipped = np.sin(np.linspace(0, np.pi, 201))[:, None] * (0, -7, 5)
    vehicles = [STRAIGHT, Trajectory("above", above.times_s, above.positions_m + dipped)]
    formation = [{"angle_deg": 90, "distance_m": 7, "up_m": 3}]
    assert find_violated_rules(vehicles, formation=formation) == []
    assert find_violated_rules(
        vehicles, formation=formation, limits={"vertical_separation_m": 12}
    ) == ["downwash"]


def test_wrong_vehicle_count_is_an_input_error():
    with pytest.raises(wingline.InputError, match="has 1 vehicles, and the scene 3"):
        find_violated_rules([STRAIGHT], formation=build_formation_preset("vee", 2))


@pytest.mark.parametrize("seed", range(10))
def test_pair_culling_matches_an_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    fleet_m = rng.uniform(0, 60, (8, 1, 3)) + rng.normal(0, 1, (8, 200, 3)).cumsum(axis=1)
    times_s = np.arange(200.0)
    min_distance_m = min(
        compute_closest_approach(times_s, fleet_m[a], times_s, fleet_m[b], np.inf)[0]
        for a in range(8)
        for b in range(a)
    )
    gaps_m = compute_fleet_separations(fleet_m, min_distance_m + 5)[0]
    assert gaps_m.min() == pytest.approx(min_distance_m)
    assert (
        gaps_m == np.minimum(compute_fleet_separations(fleet_m, np.inf)[0], min_distance_m + 5)
    ).all()


@pytest.mark.parametrize("seed", range(30))
def test_verifier_agrees_with_the_judge_on_perturbed_plans(judges, seed):
    rng = np.random.default_rng(seed)
    slots = [{"angle_deg": 135, "distance_m": 7}, {"angle_deg": -135, "distance_m": 7}]
    obstacles = [
        build_sphere((300, 190, 50), 40),
        build_moving_sphere(9, [0, 50], [[450, 0, 50], [450, 400, 50]]),
    ]
    changes = {"formation": slots, "obstacles": obstacles}
    vehicles = [
        Trajectory(
            v.name,
            v.times_s * rng.choice([1, 1, 1, 0.98, 1.3]),
            v.positions_m + rng.normal(0, 0.3, 3) * rng.integers(2),
        )
        for v in wingline.plan(build_scene(**changes)).vehicles
    ]
    document = build_scene_document(**changes)
    judge_rules = judges("judge_plan").judge(document, Plan(vehicles).to_dict())["faults"]
    verifier_rules = {
        rule.removeprefix("moving ").removesuffix(" cut")
        for rule in find_violated_rules(vehicles, **changes)
    }
    assert verifier_rules == set(judge_rules)
