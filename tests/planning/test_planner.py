import zlib

import numpy as np
import pytest

import wingline
from tests.planning.families import SCENE_FAMILIES
from tests.planning.plan_checks import assert_plan_valid
from tests.planning.scenes import (
    build_box_prism,
    build_formation_preset,
    build_moving_sphere,
    build_scene,
    build_sphere,
    build_wall_with_gap,
)
from wingline import NoPlanError, Scene, WinglineError
from wingline.planning import strategies
from wingline.planning.cancellation import CancellationToken
from wingline.planning.formation import compute_slot_errors_m, compute_slot_offsets
from wingline.planning.scene import load_demo_scene


def plan_and_check(scene, **options):
    plan = wingline.plan(scene, **options)
    assert_plan_valid(scene, plan)
    return plan


def get_fleet_positions(plan, time_s):
    return np.array([vehicle.position_at(time_s) for vehicle in plan.vehicles])


@pytest.mark.parametrize(
    "family", ["large", "small", "dense", "swarm", "trap", "gap", "moving", "city"]
)
def test_plans_pass_the_independent_judge(judges, family):
    for seed in range(1 if family == "swarm" else 3):
        document = judges("make_scenes").FAMILIES[family](np.random.default_rng([7, seed]))
        plan = wingline.plan(Scene.model_validate(document))
        metrics = judges("judge_plan").judge(document, plan.to_dict())
        assert metrics["faults"] == []
        assert metrics["pace"] >= 0.5
        for name in ("leader_length_m", "duration_s", "pace"):
            assert plan.report[name] == pytest.approx(metrics[name])
        assert plan.report["least_separation_m"] == pytest.approx(metrics["separation_m"])
        assert plan.report["formation_error"] == pytest.approx(metrics["formation_error"], abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("family", SCENE_FAMILIES)
def test_difficult_families_get_valid_plans(family):
    for seed in range(1 if family == "metropolis" else 5):
        rng = np.random.default_rng([zlib.crc32(family.encode()), seed])
        plan_and_check(Scene.model_validate(SCENE_FAMILIES[family](rng)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"goal_m": [80, 200, 50], "formation": build_formation_preset("vee", 2)},
        {"goal_m": [80, 200, 50.01]},
        {
            "goal_m": [80, 200, 100],
            "start_m": [80, 200, 0],
            "formation": build_formation_preset("ring", 6),
        },
        {
            "bounds": {"min_m": [0, 0, 50], "max_m": [600, 400, 50]},
            "obstacles": [build_sphere((300, 200, 50), 60)],
        },
        {"limits": {"clearance_m": 0}, "obstacles": build_wall_with_gap(0.5, 120)},
        {
            "obstacles": build_wall_with_gap(10.02, 120),
            "formation": build_formation_preset("line", 4, 6),
        },
        {"obstacles": [build_sphere((80, 225, 50), 20)]},
        {
            "formation": build_formation_preset("grid", 249, 6),
            "start_m": [120, 200, 50],
            "obstacles": build_wall_with_gap(40),
        },
        {
            "formation": [{"angle_deg": 0, "distance_m": 0, "up_m": up} for up in (-8, 8)],
            "obstacles": [build_box_prism(280, 0, 320, 400, 0, 88)],
        },
        {
            "obstacles": [build_moving_sphere(10, [0, 200], [[0, 200, 50], [600, 200, 50]])],
            "formation": build_formation_preset("vee", 2),
        },
        {
            "obstacles": [build_moving_sphere(10, [0, 90], [[500, 400, 50], [500, 212, 50]])],
            "formation": build_formation_preset("vee", 2),
        },
    ],
    ids=[
        "goal equals start",
        "a centimetre",
        "straight up",
        "one height",
        "no clearance",
        "narrow gap",
        "a start on the clearance",
        "250 vehicles",
        "a stack under a ceiling",
        "a moving obstacle that sweeps start and goal",
        "a moving obstacle that stops in a slot",
    ],
)
def test_edge_cases_get_valid_plans(changes):
    plan_and_check(build_scene(**changes))


def test_formation_passes_a_gap_in_single_file_and_is_restored():
    scene = build_scene(
        formation=build_formation_preset("vee", 4), obstacles=build_wall_with_gap(11)
    )
    plan = plan_and_check(scene)
    fleet_m = get_fleet_positions(plan, np.linspace(0, plan.report["duration_s"], 400))
    at_gap = abs(fleet_m[..., 0] - 300) < 10
    assert abs(fleet_m[at_gap][:, 1] - 200).max() <= 0.5
    after_gap_m = fleet_m[:, fleet_m[0, :, 0] > 490]
    assert compute_slot_errors_m(after_gap_m, compute_slot_offsets(scene.formation)).max() < 0.5
    assert "queue" in plan.report["stages"]


def test_the_formation_changes_after_its_waypoint():
    waypoint = {"position_m": [250, 260, 50], "formation": build_formation_preset("line", 4)}
    scene = build_scene(formation=build_formation_preset("vee", 4), waypoints=[waypoint])
    plan = plan_and_check(scene)
    fleet_m = get_fleet_positions(plan, np.linspace(0, plan.report["duration_s"], 400))
    for formation, is_selected in (
        (scene.formation, fleet_m[0, :, 0] < 245),
        (scene.final_formation, fleet_m[0, :, 0] > 450),
    ):
        assert (
            compute_slot_errors_m(fleet_m[:, is_selected], compute_slot_offsets(formation)).max()
            < 0.5
        )
    assert plan.report["pace"] > 0.7


def test_vehicles_with_swapped_starts_reach_their_slots():
    starts_m = [[80, 200, 50], [69.4, 189.4, 50], [69.4, 210.6, 50]]
    scene = build_scene(formation=build_formation_preset("vee", 2), starts_m=starts_m)
    plan = plan_and_check(scene)
    fleet_m = get_fleet_positions(plan, np.array([0.8 * plan.report["duration_s"]]))
    assert compute_slot_errors_m(fleet_m, compute_slot_offsets(scene.formation)).max() < 0.5


def plan_around_sphere(**weights):
    obstacles = [build_sphere((300, 190, 50), 70)]
    formation = build_formation_preset("vee", 4)
    return plan_and_check(
        build_scene(formation=formation, obstacles=obstacles, weights=weights)
    ).report


def test_formation_error_weight_trades_length_for_formation_accuracy():
    shortest, default = plan_around_sphere(formation_error=0), plan_around_sphere()
    assert shortest["leader_length_m"] < default["leader_length_m"]
    assert shortest["formation_error"] > 0.02 > default["formation_error"]


def test_collision_risk_weight_trades_length_for_safety_coverage():
    shortest = plan_around_sphere(formation_error=0)
    cautious = plan_around_sphere(formation_error=0, collision_risk=5)
    assert cautious["safety_coverage"] > shortest["safety_coverage"]
    assert cautious["leader_length_m"] > shortest["leader_length_m"]


def test_planning_is_deterministic():
    assert plan_and_check(load_demo_scene()).to_dict() == wingline.plan(load_demo_scene()).to_dict()


@pytest.fixture
def trap_scene():
    walls = [(350, 60, 360, 340), (150, 50, 360, 60), (150, 340, 360, 350)]
    return build_scene(obstacles=[build_box_prism(*wall) for wall in walls], start_m=[200, 200, 50])


def test_policy_method_does_not_fall_back_to_the_search(trap_scene):
    with pytest.raises(NoPlanError, match="the policy stalled") as refusal:
        wingline.plan(trap_scene, method="policy")
    assert not refusal.value.impossible


def test_default_method_falls_back_to_the_search(trap_scene):
    assert plan_and_check(trap_scene).report["stages"][0] == "search"


def test_report_names_the_policy_that_selected_the_route():
    scene = build_scene(obstacles=[build_sphere((300, 200, 50), 60)])
    report = plan_and_check(scene, method="policy").report
    assert (report["stages"][0], report["policy_id"]) == ("policy", wingline.load_policy().id)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        (
            {"obstacles": [build_sphere((520, 200, 50), 9) | {"name": "mast"}]},
            r"goal is inside obstacle 0 \(sphere 'mast'\)",
        ),
        (
            {
                "obstacles": [build_sphere((69, 222, 50), 9)],
                "formation": build_formation_preset("vee", 2),
            },
            "start of follower-1 is 2.4",
        ),
        (
            {"obstacles": build_wall_with_gap(9)},
            r"closed by obstacle \d \(prism\), obstacle \d \(prism\)",
        ),
        (
            {"obstacles": [build_moving_sphere(9, [0, 9], [[0, 0, 0], [520, 200, 50]])]},
            "goal is inside obstacle 0",
        ),
        (
            {"start_m": [1, 200, 50], "formation": build_formation_preset("vee", 2)},
            "follower-1 is outside the bounds",
        ),
        (
            {"goal_m": [600, 400, 50], "formation": build_formation_preset("ring", 6)},
            "does not fit at the goal",
        ),
        (
            {
                "formation": build_formation_preset("vee", 1),
                "starts_m": [[80, 200, 50], [81, 200, 50]],
            },
            "leader and follower-1",
        ),
        ({"velocities_mps": [[20, 0, 0]]}, "leader starts faster"),
    ],
)
def test_a_refusal_names_why_no_plan_can_exist(changes, reason):
    with pytest.raises(NoPlanError, match=f"no plan can exist: .*{reason}") as refusal:
        wingline.plan(build_scene(**changes))
    assert refusal.value.impossible


def test_coincident_slots_at_the_goal_are_rejected():
    coincident_slots = [{"angle_deg": 0, "distance_m": 0}]
    waypoint = {"position_m": [520, 200, 50], "formation": coincident_slots}
    with pytest.raises(ValueError, match="leader and follower-1 are 0 m apart"):
        build_scene(formation=build_formation_preset("vee", 1), waypoints=[waypoint])


def test_plan_with_a_violation_is_never_returned(monkeypatch):
    def generate_too_fast_motions(task):
        for motion in formation_strategy.generate(task):
            yield motion._replace(positions_m=np.delete(motion.positions_m, 20, axis=1))

    formation_strategy, *_ = strategies.STRATEGIES
    faulty_strategy = strategies.StaticStrategy(generate_too_fast_motions)
    monkeypatch.setattr(strategies, "STRATEGIES", [faulty_strategy])
    with pytest.raises(NoPlanError, match=r"no plan found within the budget: .*speed_mps"):
        wingline.plan(build_scene())


def test_cancelled_call_raises():
    cancellation = CancellationToken()
    cancellation.cancel()
    with pytest.raises(WinglineError, match="stopped"):
        wingline.plan(load_demo_scene(), cancellation=cancellation)


def test_flight_over_the_position_limit_is_rejected():
    with pytest.raises(wingline.InputError, match="hours"):
        wingline.plan(build_scene(limits={"speed_mps": 1e-6}))


def test_plan_round_trips_through_its_file(tmp_path):
    plan = plan_and_check(build_scene(formation=build_formation_preset("vee", 2)))
    plan.save(tmp_path / "plan.json")
    assert wingline.load_plan(tmp_path / "plan.json").to_dict() == plan.to_dict()
