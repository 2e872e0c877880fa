from pathlib import Path

import numpy as np
import pytest

from tests.planning.families import generate_maze
from tests.planning.plan_checks import assert_plan_valid
from tests.planning.replanning.flight_simulation import (
    POSITION_SIGMA_M,
    VELOCITY_SIGMA_MPS,
    get_duration_s,
    sample_plan_state,
    simulate_replanned_flight,
)
from tests.planning.scenes import (
    build_formation_preset,
    build_moving_sphere,
    build_scene,
    build_sphere,
    build_wall_with_gap,
)
from wingline import InputError, NoPlanError, Replanner, Scene, load_scene, verify

LARGE_BOUNDS = {"min_m": [0, 0, 0], "max_m": [1000, 600, 120]}


def compute_leg_velocities_mps(vehicle):
    return np.diff(vehicle.positions_m, axis=0) / np.diff(vehicle.times_s)[:, None]


def replan_and_check(replanner, time_s, **changes):
    """Replan, and check that each vehicle continues from its position and velocity."""
    before, elapsed_s = replanner.plan, time_s - replanner.plan_start_s
    after = replanner.replan(time_s, **changes)
    for old, new in zip(before.vehicles, after.vehicles, strict=True):
        assert new.positions_m[0] == pytest.approx(old.position_at(elapsed_s))
        change_mps = np.linalg.norm(
            compute_leg_velocities_mps(new)[0] - old.interpolate_velocity(elapsed_s)
        )
        assert change_mps <= 3.001 * new.times_s[1] / 2
    return after


def test_new_obstacle_is_avoided_without_stopping():
    replanner = Replanner(build_scene(formation=build_formation_preset("vee", 2)))
    leader = replan_and_check(replanner, 10, obstacles=[build_sphere((360, 200, 50), 30)]).vehicles[
        0
    ]
    assert np.linalg.norm(leader.positions_m - (360, 200, 50), axis=1).min() >= 35
    assert np.linalg.norm(leader.interpolate_velocity(np.linspace(0, 15, 50)), axis=1).min() > 8


def test_obstacle_within_the_braking_distance_is_avoided():
    replanner = Replanner(build_scene())
    ahead_m = replanner.plan.vehicles[0].position_at(10) + np.array([36, 0, 0])
    assert (
        replan_and_check(replanner, 10, obstacles=[build_sphere(ahead_m.tolist(), 1)]).report[
            "least_clearance_m"
        ]
        >= 5
    )


def test_new_goal_behind_the_formation_is_reached():
    replanner = Replanner(build_scene(formation=build_formation_preset("vee", 2)))
    assert replan_and_check(replanner, 15, goal_m=(100, 100, 30)).vehicles[0].positions_m[
        -1
    ] == pytest.approx([100, 100, 30])


def test_replanning_succeeds_anywhere_in_a_maze():
    replanner = Replanner(Scene.model_validate(generate_maze(np.random.default_rng(3))))
    for time_s in np.arange(3, 60, 4.3):
        replan_and_check(replanner, time_s)


def test_measured_states_override_the_plan():
    replanner = Replanner(build_scene())
    leader = replanner.replan(
        5, positions_m=[[150, 150, 40]], velocities_mps=[[0, 10, 0]]
    ).vehicles[0]
    assert leader.positions_m[0] == pytest.approx([150, 150, 40])
    assert compute_leg_velocities_mps(leader)[0] == pytest.approx([0, 10, 0], abs=0.6)


def test_passed_waypoints_are_not_flown_again():
    waypoints = [{"position_m": [x, 220, 50]} for x in (150, 450)]
    leader = replan_and_check(Replanner(build_scene(waypoints=waypoints)), 15).vehicles[0]
    assert leader.positions_m[:, 0].min() > 200
    assert (
        np.linalg.norm(leader.position_at(np.arange(0, 40, 0.01)) - (450, 220, 50), axis=1).min()
        < 0.5
    )


def test_tracks_stay_on_the_flights_clock():
    crossing = build_moving_sphere(20, [0, 50], [[420, 0, 50], [420, 400, 50]])
    replanner = Replanner(build_scene(obstacles=[crossing]))
    replan_and_check(replanner, 5)
    leader, times_s = replan_and_check(replanner, 12).vehicles[0], np.arange(0, 30, 0.05)
    sphere_m = np.add((420, 0, 50), np.outer(times_s + 12, (0, 8, 0)))
    assert 25 <= np.linalg.norm(leader.position_at(times_s) - sphere_m, axis=1).min() < 60


def test_invalid_goal_or_time_is_rejected_and_not_stored():
    replanner = Replanner(build_scene())
    with pytest.raises(InputError, match="goal_m"):
        replanner.replan(1, goal_m=(9999, 0, 0))
    with pytest.raises(InputError, match="time_s"):
        replanner.replan(-1)
    assert replan_and_check(replanner, 2).vehicles[0].positions_m[-1] == pytest.approx(
        [520, 200, 50]
    )


def test_change_without_a_plan_persists():
    replanner = Replanner(build_scene())
    with pytest.raises(NoPlanError):
        replanner.replan(2, obstacles=build_wall_with_gap(1))
    with pytest.raises(NoPlanError):
        replanner.replan(3)
    assert replan_and_check(replanner, 4, goal_m=(200, 100, 50)).report["least_clearance_m"] < 100


@pytest.mark.slow
@pytest.mark.parametrize("interval_s", [1.0, 0.5, 0.1])
def test_replanning_an_unchanged_scene_keeps_the_arrival_time(interval_s):
    replanner = Replanner(
        build_scene(bounds=LARGE_BOUNDS, start_m=[100, 300, 40], goal_m=[900, 300, 40])
    )
    expected_s, time_s = get_duration_s(replanner.plan), 0.0
    while get_duration_s(replanner.plan) > interval_s and time_s < 2 * expected_s:
        time_s += interval_s
        assert replanner.replan(time_s).report["recoveries"] == []
    assert time_s + get_duration_s(replanner.plan) == pytest.approx(expected_s, rel=0.02)


@pytest.mark.slow
def test_noisy_states_along_the_first_plan_are_never_rejected():
    example = load_scene(Path(__file__).parents[3] / "examples" / "scene.json")
    first_plan, rng = Replanner(example).plan, np.random.default_rng(0)
    expected_s = get_duration_s(first_plan)
    for time_s in np.linspace(0, expected_s, 52)[1:-1].tolist():
        positions_m, velocities_mps = sample_plan_state(first_plan, time_s)
        plan = Replanner(example).replan(
            time_s,
            positions_m=rng.normal(positions_m, POSITION_SIGMA_M),
            velocities_mps=rng.normal(velocities_mps, VELOCITY_SIGMA_MPS),
        )
        assert time_s + get_duration_s(plan) == pytest.approx(expected_s, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("noise", "interval_s", "tolerance"),
    [("none", 0.1, 0.02), ("measurement", 0.1, 0.05), ("displacement", 1.0, 0.05)],
)
def test_formation_passes_a_gap_in_single_file_on_time(noise, interval_s, tolerance):
    gap_scene = build_scene(
        formation=build_formation_preset("vee", 4), obstacles=build_wall_with_gap(16)
    )
    replanner = Replanner(gap_scene)
    expected_s = get_duration_s(replanner.plan)

    def check_plan(_time_s, positions_m, velocities_mps, plan):
        assert_plan_valid(gap_scene.replace_initial_state(positions_m, velocities_mps), plan)

    result = simulate_replanned_flight(
        replanner, interval_s, noise, np.random.default_rng(0), None, check_plan
    )
    assert result.refusals == []
    assert result.arrival_s == pytest.approx(expected_s, rel=tolerance)


def test_obstacle_that_drifts_into_the_route_costs_no_more_than_its_detour():
    replanner = Replanner(build_scene(formation=build_formation_preset("vee", 2)))

    def get_changes(time_s):
        return {"obstacles": [build_sphere((400, 185 + min(time_s, 15), 50), 10)]}

    expected_s = get_duration_s(
        Replanner(build_scene(formation=build_formation_preset("vee", 2), **get_changes(15))).plan
    )
    result = simulate_replanned_flight(replanner, 0.5, "none", None, get_changes)
    assert result.refusals == []
    assert result.arrival_s == pytest.approx(expected_s, rel=0.02)


def test_obstacle_away_from_the_route_does_not_change_it():
    replanner = Replanner(build_scene(obstacles=[build_sphere((300, 200, 50), 30)]))
    first_m = replanner.plan.vehicles[0].positions_m
    plan = replanner.replan(
        8, obstacles=[build_sphere((300, 200, 50), 30), build_sphere((300, 20, 50), 5)]
    )
    assert plan.vehicles[0].positions_m[-20:].tolist() == first_m[-20:].tolist()


def test_removed_obstacle_shortens_the_route():
    replanner = Replanner(build_scene(obstacles=build_wall_with_gap(30, y_m=370)))
    detour_s = get_duration_s(replanner.plan)
    assert 3 + get_duration_s(replanner.replan(3, obstacles=[])) < detour_s - 4


def test_fleet_is_sampled_like_each_trajectory():
    plan = Replanner(
        build_scene(formation=build_formation_preset("vee", 2), obstacles=build_wall_with_gap(16))
    ).plan
    for time_s in (0, 0.1, *np.linspace(0.5, get_duration_s(plan) + 1, 150)):
        positions_m, velocities_mps = sample_plan_state(plan, time_s)
        assert np.allclose(positions_m, [vehicle.position_at(time_s) for vehicle in plan.vehicles])
        assert np.allclose(
            velocities_mps, [vehicle.interpolate_velocity(time_s) for vehicle in plan.vehicles]
        )


def test_incremental_report_matches_a_full_verification():
    scene = build_scene(
        formation=build_formation_preset("vee", 4), obstacles=build_wall_with_gap(16)
    )
    replanner = Replanner(scene)
    first_report = replanner.plan.report
    positions_m, velocities_mps = sample_plan_state(replanner.plan, 0.5)
    plan = replanner.replan(0.5)
    verdict = verify(scene.replace_initial_state(positions_m, velocities_mps), plan)
    assert plan.report["least_clearance_m"] == pytest.approx(verdict.clearance_m)
    assert plan.report["least_separation_m"] == pytest.approx(verdict.separation_m)
    for key in ("formation_error", "safety_coverage"):
        assert plan.report[key] == pytest.approx(first_report[key], abs=0.02)


@pytest.mark.parametrize("name", ["leader", "follower-2"])
def test_remaining_vehicles_avoid_a_dropped_vehicle_and_keep_their_spacing(name):
    replanner = Replanner(build_scene(formation=build_formation_preset("vee", 4)))
    vehicles = {vehicle.name: vehicle for vehicle in replanner.plan.vehicles}
    expected_s = get_duration_s(replanner.plan)
    vehicles.pop(name)
    dropped_m = vehicles["follower-4"].position_at(18)  # on the route of another vehicle
    replanner.replan(10, dropped_vehicles={name: dropped_m})
    plan = replanner.replan(10.5)

    assert [vehicle.name for vehicle in plan.vehicles] == list(vehicles)
    assert plan.vehicles[0].positions_m[-1] == pytest.approx([520, 200, 50])
    for vehicle in plan.vehicles:
        offsets_m = vehicle.position_at(np.arange(0, 30, 0.01)) - dropped_m
        assert np.linalg.norm(offsets_m, axis=1).min() >= 5.999
        final_gap_m = np.linalg.norm(vehicle.positions_m[-1] - plan.vehicles[0].positions_m[-1])
        before_m = (
            vehicles[vehicle.name].positions_m[0] - vehicles[plan.vehicles[0].name].positions_m[0]
        )
        assert final_gap_m == pytest.approx(np.linalg.norm(before_m), abs=0.01)
    assert 10.5 + get_duration_s(plan) < expected_s + 4


def test_dropped_vehicle_persists_across_obstacle_updates_until_its_position_is_cleared():
    replanner = Replanner(build_scene(formation=build_formation_preset("vee", 1)))
    replanner.replan(5, dropped_vehicles={"follower-1": (400, 200, 50)})
    assert replanner.replan(6, obstacles=[]).report["least_clearance_m"] >= 5
    assert (
        replanner.replan(7, dropped_vehicles={"follower-1": None}).report["least_clearance_m"]
        is None
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dropped_vehicles": {"follower-9": None}}, "no vehicle is named 'follower-9'"),
        ({"dropped_vehicles": {"leader": None, "follower-1": None}}, "at least one vehicle"),
        ({"dropped_vehicles": ["leader"]}, "must map each vehicle's name"),
        ({"dropped_vehicles": {"leader": (1, 2)}}, "dropped_vehicles needs x, y and z"),
        ({"positions_m": [[0, 0, 0]], "velocities_mps": [[0, 0, 0]]}, "positions_m needs 2"),
        ({"positions_m": [[np.nan] * 3] * 2, "velocities_mps": np.zeros((2, 3))}, "finite"),
        ({"positions_m": np.ones((2, 3)), "velocities_mps": np.full((2, 3), 1e6)}, "at most 150"),
        ({"obstacles": [{"type": "sphere"}]}, "obstacles.0"),
    ],
)
def test_malformed_update_is_rejected_and_changes_nothing(changes, message):
    replanner = Replanner(build_scene(formation=build_formation_preset("vee", 1)))
    with pytest.raises(InputError, match=message):
        replanner.replan(1, **changes)
    assert len(replanner.replan(2).vehicles) == 2
