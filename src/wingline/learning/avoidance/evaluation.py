"""Score any avoidance policy on seeded scenes, with the decisions at 10 Hz as on board."""

from typing import NamedTuple

import numpy as np

from wingline.avoidance.avoider import Method
from wingline.avoidance.local_map import LocalMap
from wingline.avoidance.policy import PolicyFunction, compute_action
from wingline.learning.avoidance.scenes import get_scene_family
from wingline.learning.avoidance.simulator import AvoidanceSimulator
from wingline.planning.jit import FloatArray


class AvoidanceResult(NamedTuple):
    time_ratios: FloatArray
    """Each episode's duration over that of a straight flight; NaN where it failed."""
    collision_count: int
    """Episodes in which a vehicle collided or left its altitude corridor."""

    @property
    def success_count(self) -> int:
        return int(np.isfinite(self.time_ratios).sum())


def evaluate_avoidance(
    policy: PolicyFunction, family: str, count: int, seed: int = 0, method: Method = "auto"
) -> AvoidanceResult:
    """Fly `count` scenes of `family`, with every vehicle steered by `policy`."""
    scene_family, time_ratios, collision_count = get_scene_family(family), [], 0
    for index in range(count):
        rng = np.random.default_rng([seed, 1, index])
        simulator = AvoidanceSimulator(scene_family.sample_scene(rng), rng)
        run_episode(simulator, policy, method)
        time_ratio = simulator.time_s / simulator.scene.straight_duration_s
        time_ratios.append(time_ratio if simulator.is_success else np.nan)
        collision_count += bool(simulator.has_failed.any())
    return AvoidanceResult(np.array(time_ratios), collision_count)


def run_episode(simulator: AvoidanceSimulator, policy: PolicyFunction, method: Method) -> None:
    radius_m = simulator.scene.conditions.radius_m
    maps = [LocalMap(radius_m) for _ in simulator.states] if method == "auto" else []
    while not simulator.is_finished:
        for index, local_map in enumerate(maps):
            local_map.update_target(simulator.states[index], simulator.scans_m[index])
        observations = simulator.compute_observations()
        simulator.step(np.array([compute_action(policy, row) for row in observations]))
