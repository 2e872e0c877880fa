"""Tune the dynamic window baseline by the cross-entropy method, on the judge's families."""

import numpy as np

from benchmarks.avoidance.dynamic_window import Parameters, compute_command
from benchmarks.avoidance.harness import create_simulator, judge

_EPISODE_COUNTS = {"forest": 14, "traffic": 4, "swap": 6}
_GENERATION_COUNT, _POPULATION_SIZE, _ELITE_COUNT = 6, 14, 4
_FAILURE_COST = 5.0  # A success costs its time ratio.


def measure_cost(parameters, seed):
    costs = []
    for family, count in _EPISODE_COUNTS.items():
        for index in range(count):
            simulator = create_simulator(judge.FAMILIES[family], seed, index)
            scene = simulator.scene
            while not simulator.is_finished:
                bodies = simulator.bodies
                positions, velocities = bodies[:, :3].copy(), bodies[:, 3:6].copy()
                sensors = scene.goals_m, simulator.scans_m, simulator.traffic_lists
                commands = [
                    compute_command(parameters, scene.conditions[:5], *measurements, 0.2)
                    for measurements in zip(positions, velocities, *sensors, strict=False)
                ]
                simulator.apply_velocities(np.array(commands), np.zeros(len(commands)))
            ratio = simulator.time_s / scene.straight_duration_s
            costs.append(ratio if simulator.is_success else _FAILURE_COST)
    return np.mean(costs)


def tune_parameters(seed):
    rng, mean, spread = np.random.default_rng(seed), np.log(Parameters()), 0.5
    for generation in range(_GENERATION_COUNT):
        samples = mean + spread * rng.standard_normal((_POPULATION_SIZE, len(mean)))
        samples[0] = mean
        costs = np.array([measure_cost(tuple(np.exp(row)), seed + generation) for row in samples])
        elite = samples[costs.argsort()[:_ELITE_COUNT]]
        mean, spread = elite.mean(0), (spread + elite.std(0)) / 2
        parameters = Parameters(*np.exp(mean).round(2).tolist())
        print(f"previous mean {costs[0]:.2f}, best {costs.min():.2f}: {parameters}", flush=True)
