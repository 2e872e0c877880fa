from itertools import islice, repeat

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from tests.planning.scenes import build_box_prism, build_scene
from wingline.learning.environment import FieldEnv, compute_reward_terms, vector_env
from wingline.learning.scenarios import Course, generate_random_scenarios
from wingline.planning.collision_world import PRIMITIVE_TYPE, build_collision_world
from wingline.planning.geometry import compute_point_clearance, is_segment_clear
from wingline.planning.observation import OBSERVED_OBSTACLE_COUNT
from wingline.planning.policy import compute_actions, load_policy
from wingline.planning.potential_field import create_rollout_state, run_policy_rollout


@pytest.mark.parametrize("history", [1, 3])
def test_environment_passes_the_gymnasium_checker(history):
    check_env(FieldEnv(history), skip_render_check=True)


def test_scenarios_are_varied_with_free_endpoints_and_a_blocked_line():
    scenarios = list(islice(generate_random_scenarios(np.random.default_rng(0)), 400))
    for world, start_m, goal_m, clearance_m in scenarios:
        assert not is_segment_clear(world, start_m, goal_m, clearance_m)
        assert all(
            compute_point_clearance(world, end, clearance_m)[1] < 0 for end in (start_m, goal_m)
        )
    primitives = np.concatenate([scenario.world.primitives for scenario in scenarios])
    assert set(primitives[:, PRIMITIVE_TYPE]) == {0, 1, 2, 3}
    counts = [len(scenario.world.primitives) for scenario in scenarios]
    assert min(counts) <= 5 and max(counts) >= 30


def test_episode_matches_the_planners_rollout():
    env, policy = FieldEnv(load_policy().history_length), load_policy()
    for seed in range(20):
        observation, _ = env.reset(seed=seed)
        points, action, info = [env.flight_state.position_m], env.action_space.sample(), {}
        while not info:
            compute_actions(policy.kernel_parameters, observation, action)
            observation, _, _, _, info = env.step(action)
            points += [env.flight_state.position_m] * (env.flight_state.position_m != points[-1])
        expected_m, has_arrived = run_policy_rollout(*env.scenario, policy)
        assert has_arrived == info["is_success"]
        assert np.array_equal(expected_m[:-1] if has_arrived else expected_m, points)


def test_earlier_steps_stay_in_the_history():
    env = FieldEnv(history=2)
    first, _ = env.reset(seed=0)
    second = env.step(np.zeros(env.action_space.shape))[0]
    assert not first[:OBSERVED_OBSTACLE_COUNT].any() and np.array_equal(
        second[:OBSERVED_OBSTACLE_COUNT], first[OBSERVED_OBSTACLE_COUNT:]
    )


def test_random_actions_keep_observations_in_their_space():
    envs = vector_env(8)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    for _ in range(300):
        observation, rewards, *_ = envs.step(envs.action_space.sample())
        assert envs.observation_space.contains(observation) and (rewards < 1e-9).all()


def test_a_stall_ends_the_episode_as_a_failure():
    wall = build_scene(obstacles=[build_box_prism(290, -1, 310, 401)])
    env = FieldEnv(
        scenario_source=lambda _: repeat(
            Course(build_collision_world(wall), wall.start_m, wall.goal_m, 5.0)
        )
    )
    env.reset(seed=0)
    info = {}
    while not info:
        _, reward, terminated, _, info = env.step(np.zeros(env.action_space.shape))
    assert terminated and not info["is_success"] and reward < -1


def test_reward_terms_penalize_proximity_detours_and_turns_separately():
    before = create_rollout_state(
        build_collision_world(build_scene()), (80.0, 200.0, 50.0), (520.0, 200.0, 50.0), 5.0
    )
    before = before._replace(heading=(1.0, 0.0, 0.0))
    after = before._replace(position_m=(120.0, 200.0, 50.0))

    def compute_terms(**changes):
        return np.array(compute_reward_terms(before, after._replace(**changes), False))

    assert not compute_terms().any()
    assert compute_terms(obstacle_gap_m=0.0)[0] < compute_terms(obstacle_gap_m=5.0)[0] < 0
    assert (
        compute_terms(position_m=(120.0, 200.0, 90.0))[1]
        < compute_terms(position_m=(120.0, 240.0, 50.0))[1]
    )
    assert np.sign(compute_terms(position_m=(120.0, 240.0, 50.0))).tolist() == [0, -1, 0]
    assert np.sign(compute_terms(heading=(0.8, 0.6, 0.0))).tolist() == [0, 0, -1]
