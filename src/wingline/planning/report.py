"""The metrics in a plan's report, and the objective."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wingline.planning.candidates import CandidateEvaluator, PlanCandidate
from wingline.planning.collision_world import CollisionWorld
from wingline.planning.context import PlanningContext
from wingline.planning.formation import compute_slot_errors_m, compute_slot_offsets
from wingline.planning.geometry import compute_point_clearance
from wingline.planning.jit import FloatArray, leaf_kernel
from wingline.planning.plans import Trajectory, Verdict
from wingline.planning.polylines import compute_path_length_m
from wingline.planning.routes.penalty_terms import RISK_RANGE_FACTOR
from wingline.planning.scene import Scene
from wingline.planning.vector3 import get_row
from wingline.planning.verifier import DynamicObstacle

SAFE_DISTANCE_FACTOR = 2  # the safe distance, in clearances
_SAMPLE_COUNT = 200


def select_sample_ticks(motion_m: FloatArray) -> np.ndarray:
    """Return evenly spaced ticks at which to sample time averages."""
    return np.arange(0, motion_m.shape[1], max(motion_m.shape[1] // _SAMPLE_COUNT, 1))


def measure_mean_formation_error(scene: Scene, motion_m: FloatArray) -> float:
    return float(measure_formation_errors(scene, motion_m[:, select_sample_ticks(motion_m)]).mean())


def measure_formation_errors(scene: Scene, fleet_m: FloatArray) -> FloatArray:
    """Return, by instant, the RMS slot error over the RMS slot distance, at the best fit."""
    errors = np.full(fleet_m.shape[1], np.inf if scene.formation else 0.0)
    for formation in filter(None, (scene.formation, *(p.formation for p in scene.waypoints))):
        offsets_m = compute_slot_offsets(formation)
        squares_m2 = (compute_slot_errors_m(fleet_m, offsets_m) ** 2).sum(axis=0)
        errors = np.minimum(errors, np.sqrt(squares_m2 / max((offsets_m**2).sum(), 1e-12)))
    return errors


def measure_safety_coverage(
    context: PlanningContext,
    dynamic_obstacles: list[DynamicObstacle],
    fleet_m: FloatArray,
    times_s: FloatArray,
) -> FloatArray:
    """Return, by instant, the fraction of vehicles at the safe distance from every obstacle."""
    safe_m = SAFE_DISTANCE_FACTOR * context.clearance_m
    is_safe = _compute_clearances_m(context.world, fleet_m, safe_m) >= safe_m
    for obstacle in dynamic_obstacles:
        offsets_m = fleet_m - obstacle.interpolate_positions(times_s)
        squares_m2 = np.einsum("vki,vki->vk", offsets_m, offsets_m)
        is_safe &= squares_m2 >= (safe_m + obstacle.radius_m) ** 2
    return is_safe.sum(axis=0) / len(fleet_m)


def _compute_clearances_m(
    world: CollisionWorld, fleet_m: FloatArray, cutoff_m: float
) -> FloatArray:
    """Return the clearance by vehicle and instant, capped at `cutoff_m`."""
    clearances_m = np.empty(fleet_m.shape[:2])
    points_m = np.ascontiguousarray(fleet_m).reshape(-1, 3)
    _fill_clearances(world, points_m, cutoff_m, clearances_m.reshape(-1))
    return clearances_m


@leaf_kernel
def _fill_clearances(
    world: CollisionWorld, points_m: FloatArray, cutoff_m: float, clearances_m: FloatArray
) -> None:
    for index in range(len(points_m)):
        clearances_m[index] = compute_point_clearance(world, get_row(points_m, index), cutoff_m)[0]


def compute_objective(scene: Scene, world: CollisionWorld, motion_m: FloatArray) -> float:
    """Return the papers' cost: weighted length, collision risk and formation error."""
    weights, clearance_m = scene.weights, max(scene.limits.clearance_m, 1e-3)
    error = measure_mean_formation_error(scene, motion_m)
    cost_per_m = weights.length + weights.formation_error * error
    if weights.collision_risk:
        leader_m = motion_m[:1, select_sample_ticks(motion_m)]
        clearances_m = _compute_clearances_m(world, leader_m, RISK_RANGE_FACTOR * clearance_m)
        cost_per_m += weights.collision_risk * np.exp(1 - clearances_m / clearance_m).mean()
    return cost_per_m * compute_path_length_m(motion_m[0])


def build_candidate_report(
    evaluator: CandidateEvaluator, candidate: PlanCandidate, policy_id: str | None
) -> dict[str, Any]:
    context, ticks = evaluator.context, select_sample_ticks(candidate.motion.positions_m)
    fleet_m = candidate.motion.positions_m[:, ticks]
    scene, times_s = evaluator.scene, ticks * context.tick_s
    error = measure_formation_errors(scene, fleet_m).mean()
    coverage = measure_safety_coverage(context, evaluator.dynamic_obstacles, fleet_m, times_s)
    leader, verdict, stages = candidate.vehicles[0], candidate.verdict, candidate.motion.stages
    return build_plan_report(scene, leader, verdict, error, coverage.mean(), stages, policy_id)


def build_plan_report(
    scene: Scene,
    leader: Trajectory,
    verdict: Verdict,
    mean_formation_error: float,
    safety_coverage: float,
    stages: Sequence[str],
    policy_id: str | None,
) -> dict[str, Any]:
    length_m, duration_s = compute_path_length_m(leader.positions_m), float(leader.times_s[-1])
    return {
        "leader_length_m": length_m,
        "duration_s": duration_s,
        "pace": length_m / duration_s / scene.limits.speed_mps,
        "least_clearance_m": verdict.clearance_m,
        "least_separation_m": verdict.separation_m,
        "formation_error": float(mean_formation_error),
        "safety_coverage": float(safety_coverage),
        "stages": [*dict.fromkeys(stages), "verify"],
        "policy_id": policy_id,
        "recoveries": [],
    }
