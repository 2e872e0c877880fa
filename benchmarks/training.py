"""Training against its peers.

python -m benchmarks.training replay   # prioritised replay at a million entries, against cpprb
python -m benchmarks.training race     # time to 97% arrivals, against Stable-Baselines3's TD3

Each learner has one thread. Times are CPU time, without imports or evaluations.
"""

import argparse
import math
import sys
import time
from itertools import islice

import numpy as np
import torch
from stable_baselines3 import TD3
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.peers import run_peer
from wingline.learning.environment import FieldEnv
from wingline.learning.evaluation import PolicyEvaluation, evaluate_policy
from wingline.learning.learner import Learner
from wingline.learning.replay_buffer import PrioritizedReplayBuffer, TransitionBatch
from wingline.learning.scenarios import generate_random_scenarios
from wingline.learning.settings import TrainingSettings
from wingline.planning.observation import ACTION_DIM, FEATURE_COUNT, OBSERVED_OBSTACLE_COUNT

ENTRY_COUNT = 10**6
TARGET_RATE = 0.97
SNAPSHOT_S = 60
RUN_S = 600  # Wingline's learning rates fall as in its default run of ten minutes.
OBSERVATION_SHAPE, ACTION_SHAPE = (
    (OBSERVED_OBSTACLE_COUNT, FEATURE_COUNT),
    (OBSERVED_OBSTACLE_COUNT, ACTION_DIM),
)


def benchmark_replay(_):
    rng = np.random.default_rng(0)
    shapes = dict(
        zip(
            TransitionBatch._fields,
            (OBSERVATION_SHAPE, ACTION_SHAPE, (), OBSERVATION_SHAPE, (), ()),
            strict=True,
        )
    )
    chunk = {name: rng.random((10_000, *shape), np.float32) for name, shape in shapes.items()}
    buffer = PrioritizedReplayBuffer(ENTRY_COUNT, OBSERVATION_SHAPE, ACTION_SHAPE, 0.6, rng)
    for _ in range(ENTRY_COUNT // 10_000):
        buffer.add(TransitionBatch(**chunk))
    request = {"capacity": ENTRY_COUNT, "shapes": shapes, "batch_sizes": (256, 512)}
    peer_medians_s = run_peer("cpprb_replay.py", request)
    print("| Batch | Wingline, µs | cpprb, µs |\n|---|---|---|")
    for size, peer_s in zip(request["batch_sizes"], peer_medians_s, strict=True):
        durations_s = []
        for errors in rng.random((1000, size), np.float32):
            started_s = time.process_time()
            buffer.update_priorities(buffer.sample(size, 0.6)[0], errors)
            durations_s.append(time.process_time() - started_s)
        print(f"| {size} | {1e6 * np.median(durations_s):.0f} | {1e6 * peer_s:.0f} |")


class Wingline:
    def __init__(self, seed):
        self.learner = Learner(TrainingSettings(minutes=RUN_S / 60, seed=seed))

    def step(self, elapsed_s):
        self.learner.run_training_step(elapsed_s / RUN_S)
        return self.learner.step_count

    def evaluate(self, scenarios):
        return evaluate_policy(self.learner.agent.export_policy(), scenarios)


class Baselines:
    """TD3 with its defaults and documented noise, or with Wingline's settings and small layers."""

    def __init__(self, seed, tuned):
        settings = TrainingSettings(steps=1)
        self.env_count = settings.parallel_flights if tuned else 1
        tuning = {
            "gamma": settings.discount,
            "tau": settings.soft_update,
            "batch_size": settings.batch_size,
            "learning_starts": 8 * settings.batch_size,
            "learning_rate": 3e-3,
            "policy_kwargs": {"net_arch": [64, 64]},
        }
        self.model = TD3(
            "MlpPolicy",
            DummyVecEnv([FieldEnv] * self.env_count),
            action_noise=NormalActionNoise(np.zeros(ACTION_SHAPE), np.full(ACTION_SHAPE, 0.1)),
            seed=seed,
            **(tuning if tuned else {}),
        )

    def step(self, _):
        self.model.learn(16 * self.env_count, reset_num_timesteps=False)
        return self.model.num_timesteps

    def evaluate(self, scenarios):
        envs = [
            FieldEnv(scenario_source=lambda _, scenario=scenario: iter([scenario]))
            for scenario in scenarios
        ]
        observations = {index: env.reset()[0] for index, env in enumerate(envs)}
        flown_m, stretches = np.zeros(len(envs)), np.full(len(envs), np.nan)
        while observations:
            actions = self.model.predict(np.array([*observations.values()]), deterministic=True)[0]
            for index, action in zip([*observations], actions, strict=True):
                env, (_, start_m, goal_m, _) = envs[index], scenarios[index]
                before_m = env.flight_state.position_m
                observations[index], *_, info = env.step(action)
                flown_m[index] += math.dist(before_m, env.flight_state.position_m)
                if info.get("is_success"):
                    length_m = flown_m[index] + math.dist(env.flight_state.position_m, goal_m)
                    stretches[index] = length_m / math.dist(start_m, goal_m)
                if info:
                    del observations[index]
        return PolicyEvaluation(stretches)


def measure_learning(name, learner, scenarios, limit_s):
    """Evaluate whenever the elapsed time has grown by 25%, and after `SNAPSHOT_S`."""
    learner.step(0)  # Loads the compiled kernels.
    elapsed_s, due_s, target_cells, snapshot_cells = 0.0, 4.0, None, None
    while not (target_cells and snapshot_cells) and elapsed_s < limit_s:
        while elapsed_s < min(due_s, limit_s):
            started_s = time.process_time()
            steps = learner.step(elapsed_s)
            elapsed_s += time.process_time() - started_s
        result = learner.evaluate(scenarios)
        print(f"{name}: {result.arrival_rate:.1%} after {elapsed_s:.0f} s", file=sys.stderr)
        if not target_cells and result.arrival_rate >= TARGET_RATE:
            target_cells = f"{elapsed_s:.0f} | {steps:,}"
        if not snapshot_cells and elapsed_s >= SNAPSHOT_S:
            snapshot_cells = f"{result.arrival_rate:.1%} | {result.mean_stretch:.3f}"
        due_s = min(
            math.inf if target_cells else 1.25 * elapsed_s,
            math.inf if snapshot_cells else SNAPSHOT_S,
        )
    print(
        f"| {name} | {target_cells or f'not in {elapsed_s:.0f} | {steps:,}'} | {snapshot_cells} |",
        flush=True,
    )


def benchmark_training(options):
    scenarios = list(islice(generate_random_scenarios(np.random.default_rng([0, 0, 3])), 2000))
    print(
        f"| Learner | Seconds to {TARGET_RATE:.0%} | Steps | Arrivals after 1 min | Mean stretch |"
    )
    print("|---" * 5 + "|")
    factories = {
        "Wingline": Wingline,
        "Stable-Baselines3, tuned": lambda seed: Baselines(seed, tuned=True),
        "Stable-Baselines3, defaults": lambda seed: Baselines(seed, tuned=False),
    }
    for seed in range(options.seeds):
        for name, create_learner in factories.items():
            measure_learning(
                f"{name}, seed {seed}", create_learner(seed), scenarios, options.limit_s
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["replay", "race"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--limit-s", type=float, default=RUN_S, help="per learner; at least 60")
    options = parser.parse_args()
    torch.set_num_threads(1)
    {"replay": benchmark_replay, "race": benchmark_training}[options.benchmark](options)
