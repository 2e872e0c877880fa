from dataclasses import replace

import numpy as np
import pytest

import wingline
from tests.execution.plans.plan_checks import (
    assert_flight_plan_valid,
    compute_speeds_mps,
    measure_miss_m,
)
from tests.execution.plans.test_scene import MAST, ORIGIN, create_scene
from tests.geo.test_airspace import create_ridge
from wingline.errors import InputError, NoPlanError, RefusalError
from wingline.execution.flight_plan import PayloadCommand
from wingline.execution.plans.scene import build_scene_plan
from wingline.execution.plans.successor import build_successor_plan, replan_flight
from wingline.execution.plans.waypoints import create_plan_from_waypoints

pytestmark = pytest.mark.slow

HELD_S = [300, 301, 300.1, 300, 302]


def assert_successor_valid(successor, active, held_s, obstacles=()):
    successor.require_successor_of(active)
    assert_flight_plan_valid(successor, obstacles)
    held_m = [active.get_position_m(*pair) for pair in enumerate(held_s)]
    assert np.abs(successor.positions_m[:, 0] - held_m).max() < 1e-3


def test_detour_rejoins_the_active_plan_and_keeps_its_commands(harbour):
    commands = tuple(PayloadCommand(1, progress_s, 2000, (0,) * 7) for progress_s in (100, 400))
    active = replace(harbour, commands=commands)
    east_m, north_m, _ = active.get_position_m(0, 340).tolist()
    crane = {**MAST, "center_m": [east_m, north_m, 0], "height_m": 200}
    successor = replan_flight(active, HELD_S, obstacles=[crane], dropped_vehicles={0: None})
    assert_successor_valid(successor, active, HELD_S, [crane])
    assert successor.dropped_indices == (0,)
    assert np.array_equal(successor.positions_m[1:, -1], active.pads_m[1:])
    assert compute_speeds_mps(successor).max() <= 8
    (command,) = successor.commands
    error_m = successor.get_position_m(1, command.progress_s) - active.get_position_m(1, 400)
    assert np.linalg.norm(error_m) < 1
    assert not successor.airspace.is_path_clear([(east_m, north_m, 60)])


def test_new_goal_is_reached_before_the_return_around_the_fence(harbour):
    successor = replan_flight(harbour, HELD_S, goal_m=[700, 120, 60])
    assert_successor_valid(successor, harbour, HELD_S)
    assert measure_miss_m(successor.positions_m[0], (700, 120, 60)) <= 2.05
    assert np.array_equal(successor.positions_m[:, -1], harbour.pads_m)


@pytest.mark.parametrize(
    ("goal_m", "message"),
    [((400, 100, 60), "fuel depot"), ((5000, 0, 60), "outside the stored map")],
)
def test_blocked_goal_is_refused_with_the_cause(harbour, goal_m, message):
    with pytest.raises(NoPlanError, match=message):
        replan_flight(harbour, HELD_S, goal_m=goal_m)


def test_new_goal_is_reached_over_terrain():
    path_m = [(20, 50, 0), (20, 50, 20), (50, 50, 20), (50, 50, 0)]
    active = create_plan_from_waypoints([path_m], airspace=create_ridge(30))
    successor = replan_flight(active, [15], goal_m=[170, 50, 20])
    assert_successor_valid(successor, active, [15])
    assert successor.positions_m[0, -1].tolist() == [170, 50, 0]
    assert successor.positions_m[0, :, 2].max() > 37


def test_only_the_blocked_vehicle_of_a_search_takes_a_detour():
    lane_m = np.array([(0, 150, 0), (0, 150, 30), (400, 150, 30), (400, 150, 0)])
    active = create_plan_from_waypoints([lane_m, lane_m * [1, 2, 1]])
    successor = replan_flight(active, [20, 40], obstacles=[MAST])
    assert_successor_valid(successor, active, [20, 40], [MAST])
    assert (successor.positions_m[1, :, 1] == 300).all()
    with pytest.raises(NoPlanError, match="a landing is blocked"):
        replan_flight(active, [20, 40], obstacles=[{**MAST, "center_m": [400, 150, 0]}])


def test_result_of_replan_becomes_a_successor_only_if_it_is_safe():
    scene = create_scene()
    replanner = wingline.Replanner(scene)
    active, held_s = build_scene_plan(scene, replanner.plan, ORIGIN), [25] * 3
    held_m = active.positions_m[:, 100]
    replanned = replanner.replan(
        5, goal_m=(320, 160, 40), positions_m=held_m, velocities_mps=np.zeros((3, 3))
    )
    successor = build_successor_plan(active, replanned, held_m)
    assert_successor_valid(successor, active, held_s)
    assert successor.positions_m[0, -1] == pytest.approx([320, 160, 0], abs=0.5)
    with pytest.raises(InputError, match=r"starts 1\.7 m from where leader holds"):
        build_successor_plan(active, replanned, held_m + 1)
    with pytest.raises(RefusalError, match="within 7 m of obstacle 0"):
        build_successor_plan(active, replanned, held_m, [MAST])
