"""The papers' metrics for a policy, on a test set that no run has used."""

import math
from collections.abc import Callable
from itertools import islice

import numpy as np
from pydantic import BaseModel

from wingline.learning.environment import ACTION_SHAPE, FieldEnv
from wingline.learning.scenarios import ENVIRONMENTS
from wingline.planning.collision_world import CollisionWorld
from wingline.planning.geometry import compute_point_clearance
from wingline.planning.jit import FloatArray, leaf_kernel
from wingline.planning.observation import Float32Array
from wingline.planning.policy import ConstantGainPolicy, Policy, compute_actions
from wingline.planning.vector3 import get_row, lerp, norm, sub

SAFE_DISTANCE_M = 200.0
_SAMPLE_SPACING_M = 20.0
# Training seeds have at most two elements, so no run has sampled these scenarios.
_TEST_SEED = (0, 0, 2)


class PolicyScore(BaseModel):
    """Means over the scenes. Length, directness and coverage count only the flights that arrive."""

    scenes: int
    success: float
    mean_return: float
    length_km: float
    directness: float
    """The straight distance divided by the length."""
    coverage: float
    """The fraction of the length that is at least `SAFE_DISTANCE_M` from every obstacle."""


def score_policy(
    policy: Policy | ConstantGainPolicy, environment: str, scene_count: int
) -> PolicyScore:
    parameters, actions = policy.kernel_parameters, np.zeros(ACTION_SHAPE, np.float32)

    def select_actions(observation: Float32Array) -> Float32Array:
        compute_actions(parameters, observation, actions)
        return actions

    return _score_episodes(select_actions, parameters.history_length, environment, scene_count)


def score_random_actions(seed: int, environment: str, scene_count: int) -> PolicyScore:
    rng = np.random.default_rng(seed)
    return _score_episodes(
        lambda _: rng.random(ACTION_SHAPE, np.float32) * 2 - 1, 1, environment, scene_count
    )


def _score_episodes(
    actor: Callable[[Float32Array], Float32Array], history: int, environment: str, scene_count: int
) -> PolicyScore:
    scenarios = islice(ENVIRONMENTS[environment](np.random.default_rng(_TEST_SEED)), scene_count)
    env = FieldEnv(history, lambda _: scenarios)
    total_return, arrivals = 0.0, []
    for _ in range(scene_count):
        observation, info = env.reset()
        points_m = [env.flight_state.position_m]
        while not info:
            observation, reward, _, _, info = env.step(actor(observation))
            total_return += reward
            points_m.append(env.flight_state.position_m)
        if info["is_success"]:
            world, start_m, goal_m, _ = env.scenario
            length_m, safe_length_m = measure_route_lengths_m(world, np.array([*points_m, goal_m]))
            directness = math.dist(start_m, goal_m) / length_m
            arrivals.append((length_m / 1000, directness, safe_length_m / length_m))
    length_km, directness, coverage = np.mean(arrivals, axis=0) if arrivals else (0, 0, 0)
    return PolicyScore(
        scenes=scene_count,
        success=len(arrivals) / scene_count,
        mean_return=total_return / scene_count,
        length_km=length_km,
        directness=directness,
        coverage=coverage,
    )


@leaf_kernel
def measure_route_lengths_m(world: CollisionWorld, points_m: FloatArray) -> tuple[float, float]:
    """Return the route's total length, and its length beyond `SAFE_DISTANCE_M` of all obstacles."""
    length_m = safe_length_m = 0.0
    for index in range(len(points_m) - 1):
        start_m, end_m = get_row(points_m, index), get_row(points_m, index + 1)
        leg_m = norm(sub(end_m, start_m))
        sample_count = math.ceil(leg_m / _SAMPLE_SPACING_M)
        length_m += leg_m
        for sample in range(sample_count):
            point_m = lerp(start_m, end_m, (sample + 0.5) / sample_count)
            if compute_point_clearance(world, point_m, SAFE_DISTANCE_M)[1] < 0:
                safe_length_m += leg_m / sample_count
    return length_m, safe_length_m
