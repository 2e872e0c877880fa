from itertools import islice

import numpy as np
import pytest
import stable_baselines3
import torch

from tests.learning.wall_scenarios import SMALL_TRAINING_SETTINGS, generate_wall_scenarios
from wingline.learning.algorithm_specs import ALGORITHMS
from wingline.learning.environment import FieldEnv
from wingline.learning.evaluation import evaluate_policy
from wingline.learning.learner import Learner
from wingline.learning.networks import ActorNetwork, CriticNetwork
from wingline.learning.settings import TrainingSettings
from wingline.planning.observation import ACTION_DIM, FEATURE_COUNT, OBSERVED_OBSTACLE_COUNT

pytestmark = pytest.mark.usefixtures("single_torch_thread")


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [name for name in ALGORITHMS if "-no-" not in name])
def test_algorithm_learns_to_steer_around_a_wall(algorithm):
    settings = TrainingSettings(
        steps=1, algorithm=algorithm, rollout_steps=768, **SMALL_TRAINING_SETTINGS
    )
    learner = Learner(settings, generate_wall_scenarios)
    held_out = list(islice(generate_wall_scenarios(np.random.default_rng(99)), 100))
    results = [evaluate_policy(learner.agent.export_policy(), held_out)]
    while results[-1].cost > 1.25 and learner.step_count < 60_000:
        for _ in range(50):
            learner.run_training_step(0)
        results.append(evaluate_policy(learner.agent.export_policy(), held_out))
    assert results[0].arrival_rate < 0.5
    assert results[-1].arrival_rate > 0.9 and results[-1].cost <= 1.25


@pytest.mark.parametrize("network_type", ["lstm", "joint", "local"])
def test_only_a_local_actor_ignores_the_other_obstacles(network_type):
    torch.manual_seed(0)
    observation = torch.rand(8, OBSERVED_OBSTACLE_COUNT, FEATURE_COUNT, requires_grad=True)
    ActorNetwork(16, network_type)(observation)[:, -1].sum().backward()
    assert observation.grad[:, -1].any() and observation.grad[:, :-1].any() == (
        network_type != "local"
    )


@pytest.mark.parametrize("network_type", ["attention", "pooled", "joint", "local"])
def test_only_a_local_critic_ignores_the_other_obstacles(network_type):
    torch.manual_seed(0)
    inputs = [
        torch.rand(8, OBSERVED_OBSTACLE_COUNT, width, requires_grad=True)
        for width in (FEATURE_COUNT, ACTION_DIM)
    ]
    CriticNetwork(16, 2, network_type)(*inputs)[:, -1].sum().backward()
    for tensor in inputs:
        assert tensor.grad[:, -1].any() and tensor.grad[:, :-1].any() == (network_type != "local")


def test_ppo_advantages_accumulate_within_each_episode_only():
    settings = TrainingSettings(steps=1, algorithm="ppo-centralised", discount=1, trace_decay=0.5)
    agent = Learner(settings).agent
    td_errors, episode_ids = torch.tensor([[1.0], [2], [4], [8], [16]]), np.array([0, 1, 0, 3, 0])
    advantages = agent.estimate_advantages(td_errors, episode_ids)
    assert advantages.flatten().tolist() == [1 + 4 / 2 + 16 / 4, 2, 4 + 16 / 2, 8, 16]


@pytest.mark.parametrize(
    ("name", "options"),
    [("TD3", {"buffer_size": 1000, "batch_size": 16}), ("PPO", {"n_steps": 64})],
)
def test_stable_baselines3_trains_on_the_unwrapped_environment(name, options):
    model = getattr(stable_baselines3, name)(
        "MlpPolicy", FieldEnv(), seed=0, device="cpu", **options
    )
    observation = FieldEnv().reset(seed=1)[0]
    before = model.predict(observation, deterministic=True)[0]
    after = model.learn(130).predict(observation, deterministic=True)[0]
    assert (
        after.shape == (OBSERVED_OBSTACLE_COUNT, ACTION_DIM)
        and np.isfinite(after).all()
        and (after != before).any()
    )
    assert model.ep_success_buffer


@pytest.mark.slow
def test_ppo_stays_finite_at_extreme_probability_ratios():
    """At a small standard deviation, one actor step changes the ratio by orders of magnitude."""
    options = {
        **SMALL_TRAINING_SETTINGS,
        "exploration_noise": 0,
        "actor_rate": 0.05,
        "rollout_steps": 256,
    }
    learner = Learner(
        TrainingSettings(steps=1, algorithm="ppo-centralised", **options), generate_wall_scenarios
    )
    for _ in range(300):
        learner.run_training_step(0)
    assert all(weights.isfinite().all() for weights in learner.agent.get_state_dict().values())
