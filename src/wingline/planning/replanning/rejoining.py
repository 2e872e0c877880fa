"""Verified trajectories from a measured state into a reference motion."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from wingline.errors import NoPlanError
from wingline.planning.jit import FloatArray
from wingline.planning.plans import Plan, Trajectory, Verdict
from wingline.planning.replanning.merging import OVERLAP_KNOTS
from wingline.planning.replanning.optimization import optimize_trajectory
from wingline.planning.replanning.recovery import RecoveryVerdict, verify_replan
from wingline.planning.replanning.reference import ReplanReference
from wingline.planning.replanning.task import FleetState, ReplanTask
from wingline.planning.replanning.tracking import (
    TrackingGains,
    estimate_phases,
    track_reference_motion,
)
from wingline.planning.report import (
    build_plan_report,
    measure_formation_errors,
    measure_safety_coverage,
)
from wingline.planning.verifier import MOVING_CLEARANCE_RULE

# From the fastest to the most conservative.
_GAINS = (
    TrackingGains(0.5, 25.0, 2.0, 1.0, 6),
    TrackingGains(1.0, 0.0, 0.0, 1.0, 6),
    TrackingGains(1.0, 0.0, 0.0, 1.0, 3),
    TrackingGains(0.7, 0.0, 0.0, 0.7, 6),
    TrackingGains(0.7, 0.0, 0.0, 0.7, 2),
    TrackingGains(0.5, 0.0, 0.0, 0.3, 4),
    TrackingGains(0.3, 0.0, 0.0, 0.0, 6),
    TrackingGains(0.7, 0.0, 0.0, 0.0, 3),
    TrackingGains(0.05, 25.0, 4.0, 1.0, 6),  # smooth enough for a low jerk limit
)
# The gains whose trajectories are the optimizer's initial guesses.
_OPTIMIZER_GAINS = (_GAINS[1], _GAINS[6], _GAINS[0])
_OPTIMIZER_HORIZON_S = 5.0
# One for each round: while a violation remains, the floors gain priority over the limits.
_LIMIT_WEIGHT_SCALES = (1.0, 0.03, 0.001)
_ACCEPTED_EXCESS_M = 0.1
_DELAY_PER_EXCESS_S_PER_M = 5.0


class ReplanCandidate(NamedTuple):
    """Verified trajectories whose legs after `merge_knot_index` are the reference's."""

    reference: ReplanReference
    times_s: FloatArray
    fleet_m: FloatArray
    phases_s: FloatArray
    merge_knot_index: int
    verdict: RecoveryVerdict

    @property
    def rank(self) -> tuple[bool, float]:
        """Lower is better: first no avoidable violation, then a low excess and duration."""
        cost_s = self.times_s[-1] + _DELAY_PER_EXCESS_S_PER_M * self.verdict.excess_m
        return self.verdict.has_avoidable_violation, cost_s

    @property
    def is_near_optimal(self) -> bool:
        """Whether every violation is unavoidable, and close to its bound."""
        verdict = self.verdict
        return not verdict.has_avoidable_violation and verdict.excess_m <= _ACCEPTED_EXCESS_M


def select_best_candidate(candidates: Iterable[ReplanCandidate]) -> ReplanCandidate:
    return min(candidates, key=lambda candidate: candidate.rank)


def rejoin_reference(
    task: ReplanTask, state: FleetState, reference: ReplanReference, phases_s: FloatArray
) -> ReplanCandidate:
    """Return the best verified candidate, or raise `NoPlanError` with the first violation."""
    candidates, messages, min_merge_s = [], [], reference.clear_phase_s
    pending = list(_GAINS)
    while pending:
        candidate = _track_and_verify(task, state, reference, phases_s, pending[0], min_merge_s)
        task.context.cancellation.raise_if_cancelled()
        if candidate is None:
            messages.append("the vehicles do not converge on the route")
        elif not candidate.verdict.violations:
            candidates.append(candidate)
            if candidate.is_near_optimal:
                break
        else:
            messages += [violation.message for violation in candidate.verdict.violations]
            rules = {violation.rule for violation in candidate.verdict.violations}
            if MOVING_CLEARANCE_RULE in rules and min_merge_s < math.inf:
                # A delay moves the encounters, so the safety filter has to run to the goal.
                min_merge_s = math.inf
                continue
        del pending[0]
    if not candidates:
        raise NoPlanError(f"every flight tried breaks a rule; in the first, {messages[0]}")
    return select_best_candidate(candidates)


def rejoin_with_optimizer(
    task: ReplanTask, state: FleetState, reference: ReplanReference, phases_s: FloatArray
) -> ReplanCandidate | None:
    """Return a verified candidate, optimizing each vehicle that violates a distance limit."""
    min_merge_s = reference.clear_phase_s
    for gains in _OPTIMIZER_GAINS:
        candidate = _track_and_verify(task, state, reference, phases_s, gains, min_merge_s)
        for limit_weight_scale in _LIMIT_WEIGHT_SCALES:
            if candidate and candidate.verdict.violating_vehicles:
                candidate = _optimize_candidate(task, state, candidate, gains, limit_weight_scale)
        if candidate and not candidate.verdict.violations:
            return candidate
    return None


def _optimize_candidate(
    task: ReplanTask,
    state: FleetState,
    candidate: ReplanCandidate,
    gains: TrackingGains,
    limit_weight_scale: float,
) -> ReplanCandidate | None:
    """Optimize the candidate's first legs, and track the reference from the end of those."""
    reference, motion = candidate.reference, candidate.reference.motion
    horizon_knot = int(candidate.times_s.searchsorted(_OPTIMIZER_HORIZON_S))
    last = min(horizon_knot, candidate.merge_knot_index)
    times_s, fleet_m = candidate.times_s[: last + 1], candidate.fleet_m[:, : last + 1].copy()
    for vehicle in sorted(candidate.verdict.violating_vehicles):
        fleet_m[vehicle] = optimize_trajectory(
            task, state, motion.margins_m, times_s, fleet_m, vehicle, limit_weight_scale
        )
        task.context.cancellation.raise_if_cancelled()
    end_state = FleetState(
        state.time_s + float(times_s[-1]),
        fleet_m[:, -1].copy(),
        (fleet_m[:, -1] - fleet_m[:, -2]) / (times_s[-1] - times_s[-2]),
    )
    phases_s = estimate_phases(
        task.constraints, motion, end_state.positions_m, candidate.phases_s[last]
    )
    suffix_s, suffix_m, suffix_phases_s, merge_knot = track_reference_motion(
        task.constraints, motion, gains, *end_state,
        phases_s, reference.clear_phase_s, task.context.cancellation.flag,
    )  # fmt: skip
    if not merge_knot:
        return None
    return _verify_candidate(
        task,
        state,
        reference,
        np.concatenate([times_s[:-1], times_s[-1] + suffix_s]),
        np.concatenate([fleet_m[:, :-1], suffix_m], axis=1),
        np.concatenate([candidate.phases_s[:last], suffix_phases_s]),
        last + merge_knot,
    )


def _track_and_verify(
    task: ReplanTask, state: FleetState, reference: ReplanReference,
    phases_s: FloatArray, gains: TrackingGains, min_merge_s: float,
) -> ReplanCandidate | None:  # fmt: skip
    flag = task.context.cancellation.flag
    result = track_reference_motion(
        task.constraints, reference.motion, gains, *state, phases_s, min_merge_s, flag
    )
    return _verify_candidate(task, state, reference, *result) if result[-1] else None


def _verify_candidate(
    task: ReplanTask, state: FleetState, reference: ReplanReference,
    times_s: FloatArray, fleet_m: FloatArray, knot_phases_s: FloatArray, merge_knot: int,
) -> ReplanCandidate:  # fmt: skip
    leg_count = min(merge_knot + OVERLAP_KNOTS - 1, len(times_s) - 1)
    suffix = leg_count - len(times_s)  # the first unchecked knot, counted from the end
    minima_m = reference.clearances_m[suffix], reference.separations_m[suffix]
    verdict = verify_replan(task, state, times_s, fleet_m, leg_count, *minima_m)
    return ReplanCandidate(reference, times_s, fleet_m, knot_phases_s, merge_knot, verdict)


def build_plan_from_candidate(
    task: ReplanTask, state: FleetState, candidate: ReplanCandidate, policy_id: str | None
) -> Plan:
    reference, times_s, fleet_m, phases_s, merge_knot, verdict = candidate
    vehicles = [
        Trajectory(name, times_s, points_m)
        for name, points_m in zip(task.vehicle_names, fleet_m, strict=True)
    ]
    prefix_m, weights_s = fleet_m[:, :merge_knot], np.diff(times_s[: merge_knot + 1])

    def compute_mean(prefix_values: FloatArray, integrals_s: FloatArray) -> float:
        suffix_s = np.interp(phases_s[merge_knot], reference.sample_phases_s, integrals_s)
        return float((prefix_values @ weights_s + suffix_s) / times_s[-1])

    errors = measure_formation_errors(task.scene, prefix_m)
    coverage = measure_safety_coverage(
        task.context, task.dynamic_obstacles, prefix_m, state.time_s + times_s[:merge_knot]
    )
    minima_m = (m if m < math.inf else None for m in (verdict.clearance_m, verdict.separation_m))
    report = build_plan_report(
        task.scene,
        vehicles[0],
        Verdict([], *minima_m),
        compute_mean(errors, reference.formation_error_integrals_s),
        min(compute_mean(coverage, reference.coverage_integrals_s), 1.0),
        (*reference.stages, "rejoin"),
        policy_id,
    )
    report["recoveries"] = [recovery._asdict() for recovery in verdict.recoveries]
    return Plan(vehicles, report)
