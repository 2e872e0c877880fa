"""A policy alone against the constant gain, on the independent generator's scenes.

python benchmarks/planning/policy.py [--policy RUN] [--seed 7] [--count 3000] [FAMILY ...]
python benchmarks/planning/policy.py --tune --seed 1 --count 500
"""

import argparse
import itertools
import time

import numpy as np
from harness import generate_scene_documents

from wingline.learning.evaluation import evaluate_policy
from wingline.learning.scenarios import Course
from wingline.planning.collision_world import build_collision_world
from wingline.planning.policy import ConstantGainPolicy, load_policy
from wingline.planning.potential_field import run_policy_rollout
from wingline.planning.scene import Scene

GRID = {
    "gain": (0.15, 0.3, 0.45, 0.7, 1.1, 1.8),
    "vertical_weight": (0.5, 1.0, 2.0),
    "max_miss_distance": (0.05, 0.3, 0.8),
    "influence_exponent": (-1.0, 0.0, 1.0),
}


def generate_scenarios(family, options):
    for scene in map(Scene.model_validate, generate_scene_documents(family, options)):
        yield Course(
            build_collision_world(scene), scene.start_m, scene.goal_m, scene.limits.clearance_m
        )


def measure_rollout_ms(policy, scenarios):
    started_s = time.process_time()
    for scenario in scenarios:
        run_policy_rollout(*scenario, policy)
    return (time.process_time() - started_s) / len(scenarios) * 1e3


def compare_policies(policy, families):
    print("| Family | Steering | Arrives | Median stretch | Mean stretch | CPU ms |")
    print("|---|---|---|---|---|---|")
    for family, scenarios in families.items():
        results = {
            candidate: evaluate_policy(candidate, scenarios)
            for candidate in (policy, ConstantGainPolicy())
        }
        # Lengths are compared only where both arrive.
        both = np.isfinite([result.stretch_factors for result in results.values()]).all(axis=0)
        for candidate, result in results.items():
            stretches = result.stretch_factors[both] if both.any() else [np.nan]
            cpu_ms = measure_rollout_ms(candidate, scenarios)
            print(
                f"| {family} | {candidate.id} | {result.arrival_rate:.2%} "
                f"| {np.median(stretches):.4f} | {np.mean(stretches):.4f} | {cpu_ms:.2f} |"
            )


def tune_gains(families):
    """Rank constant gains by the cost that also picks a run's best policy."""
    scenarios = list(itertools.chain(*families.values()))
    gains = [ConstantGainPolicy(*values) for values in itertools.product(*GRID.values())]
    results = {gain: evaluate_policy(gain, scenarios) for gain in gains}
    for title, rank in (
        ("lowest cost", lambda gain: results[gain].cost),
        ("most arrivals", lambda gain: -results[gain].arrival_rate),
        ("shortest", lambda gain: results[gain].mean_stretch),
    ):
        best = min(gains, key=rank)
        result = results[best]
        print(f"{title}: {best} arrives {result.arrival_rate:.2%}, {result.mean_stretch:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=["large", "small", "dense"])
    parser.add_argument("--policy", help="a policy file or a run; by default, the shipped one")
    parser.add_argument("--seed", type=int, default=7)
    parser.add_argument("--count", type=int, default=3000)
    parser.add_argument("--tune", action="store_true", help="search for the best constant gain")
    args = parser.parse_args()
    scenarios_by_family = {name: list(generate_scenarios(name, args)) for name in args.families}
    if args.tune:
        tune_gains(scenarios_by_family)
    else:
        compare_policies(load_policy(args.policy), scenarios_by_family)
