"""The verified motion that replans merge into, with the measurements that they reuse."""

from dataclasses import dataclass

import numpy as np

from wingline.planning.candidates import PlanCandidate
from wingline.planning.collision_world import CollisionWorld
from wingline.planning.context import PLANNER_TOLERANCE
from wingline.planning.geometry import compute_segment_clearance
from wingline.planning.jit import FloatArray, kernel
from wingline.planning.replanning.task import ReplanTask
from wingline.planning.replanning.tracking import ReferenceMotion
from wingline.planning.replanning.waypoints import find_waypoint_passages
from wingline.planning.report import (
    measure_formation_errors,
    measure_safety_coverage,
    select_sample_ticks,
)
from wingline.planning.trajectory_metrics import compute_fleet_separations
from wingline.planning.vector3 import get_row

_FILTER_MARGIN_M = 0.03
_NEAR_LIMIT_M = 1.0


@dataclass(frozen=True, eq=False)
class ReplanReference:
    """The motion to track. Noise never changes it, so errors do not accumulate over replans."""

    motion: ReferenceMotion
    start_s: float  # the flight time of phase 0, as planned
    stages: tuple[str, ...]
    waypoint_phases_s: FloatArray  # the last is that of the last waypoint
    # By knot: the minimum from there to the end.
    clearances_m: FloatArray
    separations_m: FloatArray
    clear_phase_s: float  # after this phase, the motion is clear of all static obstacles
    # At sampled phases: the time integrals, from there to the end, of the report's means.
    sample_phases_s: FloatArray
    formation_error_integrals_s: FloatArray
    coverage_integrals_s: FloatArray


def create_reference(
    task: ReplanTask, candidate: PlanCandidate, start_s: float, lead_in_s: float = 0.0
) -> ReplanReference:
    times_s = candidate.vehicles[0].times_s
    knots_m = np.array([vehicle.positions_m for vehicle in candidate.vehicles])
    ticks_m = np.ascontiguousarray(candidate.motion.positions_m)
    motion = ReferenceMotion(ticks_m, times_s, knots_m, lead_in_s, np.zeros(4), False)
    passages = find_waypoint_passages(times_s, knots_m[0], task.waypoints_m, 0.0, -1.0)
    return _measure_reference(task, motion, start_s, candidate.motion.stages, passages[:, 0])


def adapt_reference(
    reference: ReplanReference, task: ReplanTask, motion: ReferenceMotion
) -> ReplanReference:
    """Measure the reference against a changed task; `motion` has its remaining vehicles."""
    return _measure_reference(
        task, motion, reference.start_s, reference.stages, reference.waypoint_phases_s
    )


def _measure_reference(
    task: ReplanTask,
    motion: ReferenceMotion,
    start_s: float,
    stages: tuple[str, ...],
    waypoint_phases_s: FloatArray,
) -> ReplanReference:
    context, knots_m = task.context, motion.knots_m
    clearances_m = _measure_suffix_clearances(context.world, knots_m)
    final_gap_m = np.linalg.norm(knots_m[1:, -1] - knots_m[0, -1], axis=1).min(initial=np.inf)
    gaps_m = np.append(compute_fleet_separations(knots_m, final_gap_m)[0], final_gap_m)
    separations_m = np.minimum.accumulate(gaps_m[::-1])[::-1]
    blocked_count = int((clearances_m < context.clearance_m * (1 - PLANNER_TOLERANCE)).sum())
    clear_phase_s = np.append(motion.knot_times_s, np.inf)[blocked_count] if blocked_count else 0.0

    # A margin that the reference itself lacks would keep the tracker from merging.
    slack_m = (
        clearances_m[min(blocked_count, len(clearances_m) - 1)] - context.clearance_m,
        np.inf,
        separations_m[0] - context.limits.separation_m,
        np.subtract(context.world.max_m, context.world.min_m).min() / 2,
    )
    limits, world = context.limits, context.world
    braking_s = motion.knot_times_s[-1] - limits.speed_mps / limits.acceleration_mps2
    knot = min(int(motion.knot_times_s.searchsorted(braking_s)), len(clearances_m) - 1)
    final_slack_m = min(
        clearances_m[knot] - limits.clearance_m,
        separations_m[knot] - limits.separation_m,
        np.minimum(knots_m[:, knot:] - world.min_m, world.max_m - knots_m[:, knot:]).min(),
    )
    motion = motion._replace(
        margins_m=np.clip(np.array(slack_m) / 2, 0, _FILTER_MARGIN_M),
        is_near_limit_at_goal=bool(final_slack_m < _NEAR_LIMIT_M),
    )

    ticks_m = motion.tick_positions_m
    ticks = np.union1d(select_sample_ticks(ticks_m), ticks_m.shape[1] - 1)
    phases_s, fleet_m = ticks * context.tick_s, ticks_m[:, ticks]
    coverage = measure_safety_coverage(context, task.dynamic_obstacles, fleet_m, start_s + phases_s)
    return ReplanReference(
        motion,
        start_s,
        stages,
        waypoint_phases_s,
        clearances_m,
        separations_m,
        float(clear_phase_s),
        phases_s,
        _integrate_to_end(phases_s, measure_formation_errors(task.scene, fleet_m)),
        _integrate_to_end(phases_s, coverage),
    )


def _integrate_to_end(times_s: FloatArray, values: FloatArray) -> FloatArray:
    areas = np.diff(times_s) * (values[:-1] + values[1:]) / 2
    return np.append(areas[::-1].cumsum()[::-1], 0.0)


@kernel
def _measure_suffix_clearances(world: CollisionWorld, knots_m: FloatArray) -> FloatArray:
    knot_count, minimum_m = knots_m.shape[1], np.inf
    clearances_m = np.empty(knot_count)
    for knot in range(knot_count - 1, -1, -1):
        for points_m in knots_m:
            start_m = get_row(points_m, knot)
            end_m = get_row(points_m, min(knot + 1, knot_count - 1))
            if minimum_m > 0:
                minimum_m = compute_segment_clearance(world, start_m, end_m, minimum_m)[0]
        clearances_m[knot] = minimum_m
    return clearances_m
