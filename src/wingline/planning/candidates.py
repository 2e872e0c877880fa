"""Conversion of a motion to trajectories, and their verification."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wingline.planning.context import PLANNER_TOLERANCE, PlanningContext
from wingline.planning.formation import get_vehicle_name
from wingline.planning.plans import Trajectory, Verdict, Violation
from wingline.planning.scene import Scene
from wingline.planning.trajectories.formation_motion import FleetMotion
from wingline.planning.trajectories.time_parameterization import (
    estimate_entry_velocities,
    select_knot_ticks,
)
from wingline.planning.verifier import (
    MOVING_CLEARANCE_RULE,
    POSITION_RULES,
    DynamicObstacle,
    verify_trajectories,
)

# The rules that removing knots can violate.
_CHORD_RULES = frozenset({"clearance", "separation", "downwash", "turn rate", "climb angle"})


class PlanCandidate(NamedTuple):
    motion: FleetMotion
    vehicles: list[Trajectory]
    verdict: Verdict

    @property
    def violated_rules(self) -> set[str]:
        return {violation.rule for violation in self.verdict.faults}

    @property
    def is_statically_valid(self) -> bool:
        return self.violated_rules <= {MOVING_CLEARANCE_RULE}


@dataclass
class CandidateEvaluator:
    """Verifies the motions of one scene, and stores the first violation for a refusal to cite."""

    scene: Scene
    context: PlanningContext
    dynamic_obstacles: list[DynamicObstacle]
    first_violation_message: str = ""
    is_entry_velocity_free: bool = False  # allows any initial velocity within the limits

    def evaluate_motion(self, motion: FleetMotion) -> PlanCandidate:
        scene = self.scene
        if self.is_entry_velocity_free:
            entry_mps = estimate_entry_velocities(motion.positions_m, self.context.tick_s)
            scene = scene.replace_initial_state(motion.positions_m[:, 0], entry_mps)
        candidate = self._build_candidate(scene, self.dynamic_obstacles, motion)
        self._record_violation(candidate.verdict.faults)
        return candidate

    def _record_violation(self, violations: list[Violation]) -> None:
        if violations and not self.first_violation_message:
            self.first_violation_message = violations[0].message

    def is_valid_prefix(self, motion: FleetMotion) -> bool:
        """Return whether a motion is valid, ignoring its endpoints and dynamic obstacles."""
        verdict = self._build_candidate(self.scene, [], motion).verdict
        violations = [item for item in verdict.faults if item.rule not in POSITION_RULES]
        self._record_violation(violations)
        return not violations

    def is_valid_partial_motion(self, motion: FleetMotion) -> bool:
        """Return `is_valid_prefix` for a motion that starts at rest, without storing violations."""
        scene_at_rest = self.scene.model_copy(update={"velocities_mps": None})
        return self._build_candidate(scene_at_rest, [], motion).violated_rules <= POSITION_RULES

    def _build_candidate(
        self, scene: Scene, dynamic_obstacles: list[DynamicObstacle], motion: FleetMotion
    ) -> PlanCandidate:
        context, positions_m = self.context, np.ascontiguousarray(motion.positions_m)
        for max_error_m in (context.max_chord_error_m, 1e-7):
            context.cancellation.raise_if_cancelled()
            is_knot = select_knot_ticks(
                positions_m, context.tick_s, max_error_m, context.max_velocity_change_mps
            )
            times_s = context.compute_tick_times_s(positions_m)[is_knot]
            vehicles = [
                Trajectory(get_vehicle_name(index), times_s, points_m)
                for index, points_m in enumerate(positions_m.compress(is_knot, axis=1))
            ]
            verdict = verify_trajectories(
                context.world, dynamic_obstacles, scene, vehicles, PLANNER_TOLERANCE
            )
            candidate = PlanCandidate(motion, vehicles, verdict)
            # A hold ends as soon as it may, so the chord error alone can violate this rule.
            is_marginal = MOVING_CLEARANCE_RULE in candidate.violated_rules and (
                (verdict.clearance_m or 0) >= context.clearance_m - max_error_m
            )
            if not (is_marginal or candidate.violated_rules & _CHORD_RULES):
                break
        return candidate
