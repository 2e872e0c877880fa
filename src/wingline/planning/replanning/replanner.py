"""One flight's sequence of plans."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wingline.errors import InputError, NoPlanError
from wingline.planning.cancellation import CancellationToken
from wingline.planning.candidates import CandidateEvaluator
from wingline.planning.jit import FloatArray
from wingline.planning.obstacles import Obstacle, Point
from wingline.planning.planner import (
    RoutingMethod,
    find_verified_candidate,
    resolve_routing_options,
)
from wingline.planning.plans import Plan, Trajectory
from wingline.planning.policy import ConstantGainPolicy, Policy
from wingline.planning.polylines import parse_points
from wingline.planning.replanning.kernel_loading import load_kernels
from wingline.planning.replanning.recovery import RECOVERY_TIMEOUT_S
from wingline.planning.replanning.reference import (
    ReplanReference,
    adapt_reference,
    create_reference,
)
from wingline.planning.replanning.rejoining import (
    ReplanCandidate,
    build_plan_from_candidate,
    rejoin_reference,
    rejoin_with_optimizer,
    select_best_candidate,
)
from wingline.planning.replanning.rerouting import Rerouter
from wingline.planning.replanning.sampling import sample_fleet_state
from wingline.planning.replanning.task import (
    FleetState,
    ReplanTask,
    create_replan_task,
    has_removed_obstacles,
    remove_passed_waypoints,
    update_replan_task,
)
from wingline.planning.replanning.tracking import estimate_phases, sample_reference_motion
from wingline.planning.replanning.waypoints import find_waypoint_passages
from wingline.planning.report import build_candidate_report
from wingline.planning.scene import Scene
from wingline.planning.trajectories.braking import ActivePlan

_MAX_COORDINATE_M = 1e7
_MAX_OVERSPEED_FACTOR = 10
# A new route replaces a valid one only if it saves this fraction of the remaining time.
_MIN_SAVING = 0.02
_ACCEPTED_DELAY_S = 1.0


class Replanner:
    """One flight's plans, on a clock that starts with the first.

    `plan` is the latest, and its own times count from `plan_start_s`. The options are those of
    `wingline.plan`.
    """

    def __init__(
        self,
        scene: Scene,
        *,
        method: RoutingMethod = "auto",
        policy: Policy | ConstantGainPolicy | None = None,
        cancellation: CancellationToken | None = None,
    ) -> None:
        load_kernels()  # Compiling during a replan would delay it.
        self._options = resolve_routing_options(method, policy)
        task = create_replan_task(scene, cancellation or CancellationToken())
        evaluator = CandidateEvaluator(scene, task.context, task.dynamic_obstacles)
        candidate = find_verified_candidate(evaluator, self._options)
        report = build_candidate_report(evaluator, candidate, self._options.policy_id)
        self.plan = Plan(candidate.vehicles, report)
        self.plan_start_s = 0.0
        self._task = self._planned_task = task  # They differ after a `NoPlanError`.
        is_moving = scene.get_start_velocities_mps().any()
        self._reference = create_reference(task, candidate, 0.0, task.context.tick_s * is_moving)
        self._knot_phases_s = candidate.vehicles[0].times_s

    def replan(
        self,
        time_s: float,
        *,
        goal_m: Point | None = None,
        obstacles: Sequence[Obstacle | dict[str, Any]] | None = None,
        positions_m: ArrayLike | None = None,
        velocities_mps: ArrayLike | None = None,
        dropped_vehicles: Mapping[str, ArrayLike | None] | None = None,
    ) -> Plan:
        """Return a plan from the vehicles' state at `time_s`, which by default is as last planned.

        `obstacles` replace all the earlier ones, with tracks on the flight's clock.
        `dropped_vehicles` maps the names of vehicles that leave the formation to the position that
        the others must avoid, or to None. The state has rows for the remaining vehicles only.
        After a `NoPlanError` the changes persist, so the next call need not repeat them.
        """
        if not self.plan_start_s <= time_s < math.inf:
            raise InputError(
                f"time_s must be {self.plan_start_s:g}, when the latest plan began, or later"
            )
        task = update_replan_task(self._task, goal_m, obstacles, dropped_vehicles)
        state = self._resolve_state(task, float(time_s), positions_m, velocities_mps)
        self._task, is_changed = task, task is not self._planned_task

        elapsed_s, reference = time_s - self.plan_start_s, self._reference
        motion = reference.motion
        if is_changed:
            indices = list(map(self._planned_task.vehicle_names.index, task.vehicle_names))
            motion = motion._replace(
                tick_positions_m=motion.tick_positions_m[indices], knots_m=motion.knots_m[indices]
            )
        expected_s = np.interp(elapsed_s, self.plan.vehicles[0].times_s, self._knot_phases_s)
        phases_s = estimate_phases(task.constraints, motion, state.positions_m, expected_s)
        if passed_count := self._count_passed_waypoints(task, elapsed_s, phases_s[0]):
            task = remove_passed_waypoints(task, passed_count)

        if is_changed:
            reference = adapt_reference(reference, task, motion)
        candidate, is_temporary = self._find_candidate(task, state, reference, phases_s, is_changed)
        self.plan = build_plan_from_candidate(task, state, candidate, self._options.policy_id)
        self.plan_start_s, self._task, self._planned_task = time_s, task, task
        self._reference, self._knot_phases_s = candidate.reference, candidate.phases_s
        if is_temporary:
            self._reference, self._knot_phases_s = reference, phases_s[0] + candidate.times_s
        return self.plan

    def _find_candidate(
        self,
        task: ReplanTask,
        state: FleetState,
        reference: ReplanReference,
        phases_s: FloatArray,
        is_changed: bool,
    ) -> tuple[ReplanCandidate, bool]:
        """Rejoin `reference` if it remains valid; otherwise compare that with new routes.

        Also return whether the next replan should try `reference` again, whichever was selected.
        """
        previous = self._planned_task
        is_same_route = (
            task.scene.goal_m == previous.scene.goal_m
            and task.vehicle_names[0] == previous.vehicle_names[0]
        )
        is_clear = is_same_route and reference.clear_phase_s <= max(phases_s.min(), 0)
        target_m, _ = sample_reference_motion(reference.motion, 0, phases_s[0], task.context.tick_s)
        is_near = math.dist(target_m, state.positions_m[0]) <= 2 * task.capture_radius_m
        errors: list[NoPlanError] = []

        def try_find(find: Callable[[], ReplanCandidate]) -> ReplanCandidate | None:
            try:
                return find()
            except NoPlanError as error:
                errors.append(error)
                return None

        rejoin = partial(rejoin_reference, task, state, reference, phases_s)
        rejoined = try_find(rejoin) if is_clear else None
        if rejoined and is_near and not (is_changed and self._is_obsolete(task, rejoined)):
            return rejoined, False
        vehicles, phase_s = self._get_remaining_vehicles(task), float(phases_s.min())
        active_plan = ActivePlan(Plan(vehicles), state.time_s - self.plan_start_s)
        rerouter = Rerouter(task, state, self._options, active_plan, reference, phase_s)
        rerouted = try_find(rerouter.find_candidate)
        if is_same_route and not is_clear and not (rerouted and rerouted.is_near_optimal):
            # The safety filter may avoid an obstacle that is too near for rerouting.
            rejoined = try_find(rejoin)
        if rejoined and rejoined.is_near_optimal and rerouted:
            is_faster = rerouted.rank[1] < (1 - _MIN_SAVING) * rejoined.rank[1]
            return rerouted if is_faster and rerouted.is_near_optimal else rejoined, False
        if is_clear and not (rejoined or rerouted):
            rejoined = rejoin_with_optimizer(task, state, reference, phases_s)
        if not (rejoined or rerouted):
            raise next((error for error in errors if error.impossible), errors[0])
        # A state from which a valid reference cannot be rejoined is usually a brief disturbance.
        is_disturbed = is_clear and is_near and not is_changed and not task.dynamic_obstacles
        return select_best_candidate(filter(None, (rejoined, rerouted))), is_disturbed

    def _is_obsolete(self, task: ReplanTask, candidate: ReplanCandidate) -> bool:
        """Return whether a new route may be better than `candidate` after a scene change."""
        remaining_s = candidate.reference.motion.knot_times_s[-1] - candidate.phases_s[0]
        return (
            not candidate.is_near_optimal
            or candidate.times_s[-1] > remaining_s + _ACCEPTED_DELAY_S
            or has_removed_obstacles(self._planned_task, task)
        )

    def _count_passed_waypoints(self, task: ReplanTask, elapsed_s: float, phase_s: float) -> int:
        """Count the waypoints passed both by the latest plan's clock and by the leader's phase."""
        if not (count := len(task.scene.waypoints)):
            return 0
        leader = self.plan.vehicles[0]
        capture = task.capture_radius_m, RECOVERY_TIMEOUT_S
        passages = find_waypoint_passages(
            leader.times_s, leader.positions_m, task.waypoints_m, *capture
        )
        is_behind_leader = self._reference.waypoint_phases_s[-count:] <= phase_s
        return int((is_behind_leader & (passages[:, 0] <= elapsed_s)).sum())

    def _get_remaining_vehicles(self, task: ReplanTask) -> list[Trajectory]:
        return [vehicle for vehicle in self.plan.vehicles if vehicle.name in task.vehicle_names]

    def _resolve_state(
        self,
        task: ReplanTask,
        time_s: float,
        positions_m: ArrayLike | None,
        velocities_mps: ArrayLike | None,
    ) -> FleetState:
        if (positions_m is None) != (velocities_mps is None):
            raise InputError("give both the positions and the velocities, or neither")
        if positions_m is None or velocities_mps is None:
            vehicles, elapsed_s = self._get_remaining_vehicles(task), time_s - self.plan_start_s
            return FleetState(time_s, *sample_fleet_state(vehicles, elapsed_s))
        max_speed_mps = _MAX_OVERSPEED_FACTOR * task.scene.limits.speed_mps
        return FleetState(
            time_s,
            _parse_rows(task, positions_m, "positions_m", _MAX_COORDINATE_M),
            _parse_rows(task, velocities_mps, "velocities_mps", max_speed_mps),
        )


def _parse_rows(task: ReplanTask, values: ArrayLike, name: str, max_magnitude: float) -> FloatArray:
    rows = np.array(parse_points(values, name))
    if len(rows) != len(task.vehicle_names):
        raise InputError(
            f"{name} needs {len(task.vehicle_names)} entries, one for each remaining vehicle"
        )
    if not abs(rows).max() <= max_magnitude:
        raise InputError(f"{name} must be finite, and at most {max_magnitude:g} in magnitude")
    return rows
