"""The obstacle avoider beside its controls: `python -m benchmarks.avoidance COMMAND`."""

import argparse
import time
from collections import deque
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.avoidance.dynamic_window import DynamicWindowController
from benchmarks.avoidance.families import FURTHER_FAMILIES
from benchmarks.avoidance.harness import POLICY_FAMILIES, create_simulator, judge
from benchmarks.avoidance.tuning import tune_parameters
from wingline import ObstacleAvoider
from wingline.avoidance.policy import fly_straight, load_avoidance_policy
from wingline.learning.avoidance.evaluation import run_episode
from wingline.learning.runs import Run
from wingline.learning.settings import TrainingSettings

ALGORITHMS = (
    "sper-td3",
    "sper-td3-no-priority",
    "sper-td3-no-lstm",
    "sper-td3-no-attention",
    "td3-centralised",
)


def create_untrained_policy():
    from wingline.learning.learner import Learner

    return Learner(TrainingSettings(task="avoidance", steps=1)).agent.export_policy()


CONTROLLER_FACTORIES = {
    "avoider": lambda: ObstacleAvoider,
    "policy": lambda: partial(ObstacleAvoider, method="policy"),
    "untrained": lambda: partial(
        ObstacleAvoider, method="policy", policy=create_untrained_policy()
    ),
    "filter": lambda: partial(ObstacleAvoider, method="policy", policy=fly_straight),
    "map-and-filter": lambda: partial(ObstacleAvoider, policy=fly_straight),
    "dynamic-window": lambda: DynamicWindowController,
    "sampling": lambda: judge.SamplingController,
}


class TimedController:
    """Appends the CPU time of each decision to `durations_s`."""

    def __init__(self, create_controller, durations_s, **limits):
        self._controller, self._durations_s = create_controller(**limits), durations_s

    def compute_velocity(self, *measurements):
        start_s = time.thread_time()
        command_mps = self._controller.compute_velocity(*measurements)
        self._durations_s.append(time.thread_time() - start_s)
        return command_mps


def score_with_judge(arguments):
    create_controller = CONTROLLER_FACTORIES[arguments.controller]()
    for family in arguments.families or judge.FAMILIES:
        durations_s = []
        timed = partial(TimedController, create_controller, durations_s)
        scores = judge.score_family(judge.FAMILIES[family], timed, arguments.count, arguments.seed)
        median, p999, worst = 1e3 * np.percentile(durations_s, [50, 99.9, 100])
        timing = f"median {median:.2f} ms, 99.9% {p999:.2f} ms, worst {worst:.2f} ms"
        print(arguments.controller, family, scores, timing, flush=True)


def compare_algorithms(arguments):
    """Train each algorithm, resuming any earlier run, and fly it alone on the judge's scenes."""
    import torch

    from wingline.learning.training import train

    torch.set_num_threads(1)
    for seed in range(arguments.seeds):
        for algorithm in ALGORITHMS:
            directory = arguments.directory / f"{algorithm}-{seed}"
            settings = TrainingSettings(
                task="avoidance", algorithm=algorithm, seed=seed, steps=arguments.steps
            )
            run = Run(directory) if directory.exists() else Run.create(directory, settings)
            deque(train(run), maxlen=0)
            policy = load_avoidance_policy(directory)
            for family, count in zip(POLICY_FAMILIES, (100, 30, 30), strict=True):
                score = score_family(
                    judge.FAMILIES[family], policy, "policy", count, arguments.seed
                )
                print(directory.name, family, score, flush=True)


def score_further_families(arguments):
    policy = load_avoidance_policy()
    for family in arguments.families or FURTHER_FAMILIES:
        score = score_family(
            FURTHER_FAMILIES[family], policy, "auto", arguments.count, arguments.seed
        )
        print(family, score, flush=True)


def score_family(sample_scene, policy, method, count, seed):
    """Fly `count` scenes in Wingline's own simulator, and describe the outcome."""
    simulators = [create_simulator(sample_scene, seed, index) for index in range(count)]
    for simulator in simulators:
        run_episode(simulator, policy, method)
    ratios = [s.time_s / s.scene.straight_duration_s for s in simulators if s.is_success]
    collision_count = sum(s.has_failed.any() for s in simulators)
    return (
        f"{len(ratios)}/{count}, {collision_count} collisions, time ratio {np.median(ratios):.2f}"
    )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0, help="of the scenes")
commands = parser.add_subparsers(required=True)
command = commands.add_parser("judge", help="score one controller with the independent judge")
command.add_argument("controller", choices=CONTROLLER_FACTORIES)
command.add_argument("families", nargs="*")
command.add_argument("--count", type=int, default=200)
command.set_defaults(run=score_with_judge)
command = commands.add_parser("algorithms", help="SPER-TD3 against TD3 without each of its parts")
command.add_argument("directory", type=Path)
command.add_argument("--steps", type=int, default=120_000)
command.add_argument("--seeds", type=int, default=1)
command.set_defaults(run=compare_algorithms)
command = commands.add_parser("families", help="the whole avoider on further families of scenes")
command.add_argument("families", nargs="*")
command.add_argument("--count", type=int, default=100)
command.set_defaults(run=score_further_families)
command = commands.add_parser("tune", help="tune the dynamic window")
command.set_defaults(run=lambda arguments: tune_parameters(arguments.seed))
arguments = parser.parse_args()
arguments.run(arguments)
