"""The avoidance task's environments, networks and training."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from pydantic import ValidationError

import wingline
import wingline.envs
from tests.support import run_wingline
from wingline.avoidance.observation import OBSERVATION_SIZE
from wingline.avoidance.policy import AvoidancePolicy, fly_straight, load_avoidance_policy
from wingline.learning.avoidance.evaluation import evaluate_avoidance
from wingline.learning.avoidance.scenes import SCENE_FAMILIES, AvoidanceScene, Conditions
from wingline.learning.avoidance.simulator import AvoidanceSimulator
from wingline.learning.learner import Learner
from wingline.learning.runs import Run
from wingline.learning.settings import TrainingSettings
from wingline.learning.training import train

VARIANTS = ["sper-td3", "sper-td3-no-lstm", "sper-td3-no-attention", "td3-centralised"]


@pytest.mark.parametrize("algorithm", VARIANTS)
def test_compiled_actor_matches_torch(algorithm):
    agent = Learner(TrainingSettings(task="avoidance", algorithm=algorithm, steps=1)).agent
    policy = AvoidancePolicy.parse(agent.export_policy().to_bytes())
    observations = np.random.default_rng(0).uniform(-1, 1, (8, OBSERVATION_SIZE)).astype("f4")
    with torch.no_grad():
        expected = agent.target_actor.cpu()(torch.from_numpy(observations)).numpy()
    assert np.array([*map(policy, observations)]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "load_policy"),
    [("Wingline/Avoidance-v0", load_avoidance_policy), ("Wingline/Field-v0", wingline.load_policy)],
)
def test_registered_environment_renders_and_runs_the_shipped_policy(env_id, load_policy):
    env = gymnasium.make(env_id, render_mode="rgb_array")
    check_env(env.unwrapped)
    (observation, info), policy = env.reset(seed=1), load_policy()
    first_image = env.render()
    while not info:
        observation, *_, info = env.step(policy(observation))
    assert info["is_success"]
    assert first_image.shape == (480, 640, 3)
    assert (env.render() != first_image).any()


def test_vector_environment_is_seeded():
    def collect_rewards(seed):
        envs = gymnasium.make_vec("Wingline/Avoidance-v0", num_envs=14)
        envs.reset(seed=seed)
        return np.array([envs.step(np.zeros((14, 3)))[1] for _ in range(10)])

    assert (collect_rewards(1) == collect_rewards(1)).all()
    assert (collect_rewards(1) != collect_rewards(2)).any()


@pytest.mark.parametrize(
    "obstacle",
    [
        {"circles": np.array([[20.0, 0, 0.3]])},
        {"segments": np.array([[20.0, -5, 20, 5]])},
        {"intruders": np.array([[60.0, 0, 0, -5, 0, 0, 1, 0]])},
    ],
)
def test_simulator_detects_a_collision(obstacle):
    scene = AvoidanceScene(Conditions(), np.zeros((1, 3)), np.array([[99.0, 0, 0]]), **obstacle)
    simulator, rewards = AvoidanceSimulator(scene, np.random.default_rng(0)), np.zeros(1)
    while not simulator.is_finished:
        simulator.apply_velocities(np.array([[8.0, 0, 0]]), rewards)
    assert simulator.has_failed[0]
    assert rewards[0] < -15


@pytest.mark.slow
@pytest.mark.parametrize("family", SCENE_FAMILIES)
def test_shipped_avoider_flies_every_family(family):
    assert evaluate_avoidance(load_avoidance_policy(), family, 3, seed=5).success_count == 3


@pytest.mark.slow
def test_shipped_policy_fails_less_than_the_filter_alone():
    trained, straight = (
        evaluate_avoidance(policy, "woodland", 12, seed=5, method="policy").success_count
        for policy in (load_avoidance_policy(), fly_straight)
    )
    assert trained >= 11 > straight


@pytest.mark.slow
def test_training_run_changes_the_policy_and_loads_on_board(tmp_path, single_torch_thread):
    settings = TrainingSettings(task="avoidance", steps=1500, batch_size=32, evaluation_courses=1)
    *_, record = train(Run.create(tmp_path, settings))
    assert record.checkpoints[0].policy_id != record.checkpoints[-1].policy_id
    assert wingline.ObstacleAvoider(policy=tmp_path).policy.id == record.best.policy_id


@pytest.mark.parametrize("name", ["algorithm", "environment"])
def test_planning_only_setting_is_refused(name):
    value = {"algorithm": "sac-centralised", "environment": "large"}[name]
    with pytest.raises(ValidationError, match=name):
        TrainingSettings(task="avoidance", steps=1, **{name: value})


@pytest.mark.slow
def test_command_evaluates_a_policy_in_the_working_directory(tmp_path):
    (tmp_path / "retreat.py").write_text("def act(observation):\n    return [1, 0, 0]\n")
    arguments = "evaluate", "woodland", "--count=1", "--policy=retreat:act"
    assert "woodland         0/1" in run_wingline(*arguments, cwd=tmp_path).stdout
