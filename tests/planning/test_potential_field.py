from itertools import islice

import numpy as np
import pytest

from tests.planning.scenes import build_box_prism, build_scene, build_sphere, build_wall_with_gap
from wingline.learning.scenarios import generate_random_scenarios
from wingline.planning.collision_world import (
    PRIMITIVE_TYPE,
    RADIUS,
    X,
    build_collision_world,
    build_world_from_primitives,
)
from wingline.planning.geometry import compute_path_clearance
from wingline.planning.policy import ConstantGainPolicy, Policy, load_policy
from wingline.planning.potential_field import (
    MAX_CLIMB_ANGLE_RAD,
    MAX_PITCH_CHANGE_RAD,
    MAX_ROLLOUT_STEPS,
    MAX_TURN_RAD,
    advance_rollout_state,
    compute_turn_angles,
    create_rollout_state,
    follow_targets,
    run_policy_rollout,
    smooth_direction,
)
from wingline.planning.vector3 import as_vector

START, GOAL = (80.0, 200.0, 50.0), (520.0, 200.0, 50.0)


@pytest.fixture(params=["shipped", "constant"])
def policy(request):
    return load_policy() if request.param == "shipped" else ConstantGainPolicy()


def build_world(*obstacles, **changes):
    return build_collision_world(build_scene(obstacles=list(obstacles), **changes))


def test_every_leg_keeps_the_clearance_and_the_bounds_whether_or_not_it_arrives(policy):
    outcomes = set()
    for scenario in islice(generate_random_scenarios(np.random.default_rng(5)), 500):
        points, has_arrived = run_policy_rollout(*scenario, policy)
        outcomes.add(has_arrived)
        assert tuple(points[0]) == scenario.start_m
        assert (tuple(points[-1]) == scenario.goal_m) == has_arrived
        assert compute_path_clearance(scenario.world, points, scenario.clearance_m)[1] == -1
        assert (points >= scenario.world.min_m).all() and (points <= scenario.world.max_m).all()
    assert outcomes == {True, False}


def test_unobstructed_route_is_one_leg(policy):
    points, has_arrived = run_policy_rollout(build_world(), START, GOAL, 5, policy)
    assert has_arrived and points.tolist() == [list(START), list(GOAL)]
    assert run_policy_rollout(build_world(), START, START, 5, policy)[1]


def test_sphere_on_the_straight_line_is_passed_on_a_short_route(policy):
    points, has_arrived = run_policy_rollout(
        build_world(build_sphere((300, 200, 50), 60)), START, GOAL, 5, policy
    )
    assert has_arrived and np.linalg.norm(np.diff(points, axis=0), axis=1).sum() < 1.15 * 440


def test_the_policy_takes_the_side_that_the_bounds_leave_open():
    tower = {"type": "cylinder", "center_m": [300, 75, 0], "radius_m": 80, "height_m": 100}
    assert run_policy_rollout(build_world(tower), (80, 60, 50), (520, 60, 50), 5, load_policy())[1]


def test_rollout_reaches_a_goal_directly_above(policy):
    tall = {"min_m": [0, 0, 0], "max_m": [600, 400, 500]}
    above = build_world(build_sphere((80, 200, 250), 50), bounds=tall)
    assert run_policy_rollout(above, START, (80, 200, 450), 5, policy)[1]


def test_rollout_stays_within_bounds_of_zero_height(policy):
    flat = {"min_m": [0, 0, 50], "max_m": [600, 400, 50]}
    points, has_arrived = run_policy_rollout(
        build_world(build_sphere((300, 210, 50), 60), bounds=flat), START, GOAL, 5, policy
    )
    assert has_arrived and (points[:, 2] == 50).all()


@pytest.mark.parametrize("clearance_m", [0, 5])
def test_rollout_ends_early_at_a_closed_wall(policy, clearance_m):
    points, has_arrived = run_policy_rollout(
        build_world(build_box_prism(300, -1, 300.1, 401)), START, GOAL, clearance_m, policy
    )
    assert not has_arrived and len(points) < MAX_ROLLOUT_STEPS / 5 and points[:, 0].max() < 300


def test_a_wider_clearance_closes_a_gap(policy):
    world = build_world(*build_wall_with_gap(30))
    assert run_policy_rollout(world, START, GOAL, 5, policy)[1]
    assert not run_policy_rollout(world, START, GOAL, 20, policy)[1]


def test_rollout_from_inside_an_obstacle_takes_no_step(policy):
    points, has_arrived = run_policy_rollout(
        build_world(build_sphere(START, 20)), START, GOAL, 5, policy
    )
    assert not has_arrived and len(points) == 1


def test_overflowing_weights_stall_without_a_collision():
    huge = {
        name: np.sign(value) * np.float32(1e37) for name, value in load_policy().tensors.items()
    }
    world = build_world(build_box_prism(300, -1, 310, 401))
    points, has_arrived = run_policy_rollout(world, START, GOAL, 5, Policy(huge, history_length=1))
    assert not has_arrived and compute_path_clearance(world, points, 5.0)[1] == -1


def test_route_is_deterministic_and_scale_invariant(policy):
    world = build_world(build_sphere((250, 190, 40), 60), build_sphere((400, 250, 60), 45))
    points, _ = run_policy_rollout(world, START, GOAL, 5, policy)
    assert np.array_equal(points, run_policy_rollout(world, START, GOAL, 5, policy)[0])
    primitives = world.primitives.copy()
    primitives[:, X : RADIUS + 1] *= 30
    assert not primitives[:, PRIMITIVE_TYPE].any()
    scaled_world = build_world_from_primitives(
        primitives, world.walls, world.min_m, as_vector(np.multiply(world.max_m, 30))
    )
    scaled, _ = run_policy_rollout(
        scaled_world, np.multiply(START, 30), np.multiply(GOAL, 30), 150, policy
    )
    np.testing.assert_allclose(scaled / 30, points, atol=0.01)


def test_step_keeps_the_kinematic_limits_for_any_direction():
    world, rng = build_world(), np.random.default_rng(0)
    state = create_rollout_state(world, START, GOAL, 5.0)
    for requested in rng.normal(size=(200, 3)):
        next_state = advance_rollout_state(
            world, state, as_vector(requested / np.linalg.norm(requested)), 0.1
        )
        turn_rad, pitch_rad = compute_turn_angles(state.heading, next_state.heading)
        assert abs(turn_rad) < MAX_TURN_RAD + 1e-9 and abs(pitch_rad) < MAX_PITCH_CHANGE_RAD + 1e-9
        assert abs(next_state.heading[2]) < np.sin(MAX_CLIMB_ANGLE_RAD) + 1e-9
        step_m = np.subtract(next_state.position_m, state.position_m)
        np.testing.assert_allclose(step_m, np.multiply(next_state.heading, 0.1), atol=1e-9)
        state = next_state


def test_smoothing_halves_a_sharp_turn_and_leaves_a_gentle_one():
    east, gentle = (1.0, 0.0, 0.0), (0.8, 0.6, 0.0)
    assert smooth_direction(gentle, east) == gentle
    assert smooth_direction((0.0, 1.0, 0.0), east) == pytest.approx((0.5**0.5, 0.5**0.5, 0))
    assert smooth_direction((-1.0, 0.0, 0.0), east) == (-1.0, 0.0, 0.0)


@pytest.mark.parametrize("smooth", [True, False])
def test_follower_avoids_an_obstacle_that_its_slot_passes_through(policy, smooth):
    world, targets = (
        build_world(build_sphere((300, 205, 50), 30)),
        np.linspace(START, GOAL, 111)[1:],
    )
    points = follow_targets(world, START, targets, 5, 5, policy, smooth)
    assert len(points) == 111 and compute_path_clearance(world, points, 5.0)[1] == -1
    assert np.linalg.norm(points[-1] - GOAL) < 25
