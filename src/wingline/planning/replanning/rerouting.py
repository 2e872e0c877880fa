"""New reference motions, for when the current one is blocked, obsolete or out of range."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from wingline.errors import NoPlanError
from wingline.planning.candidates import CandidateEvaluator
from wingline.planning.geometry import compute_path_clearance, compute_point_clearance
from wingline.planning.jit import FloatArray
from wingline.planning.planner import (
    RoutingOptions,
    find_candidate_with_entry_velocity,
    find_verified_candidate,
)
from wingline.planning.plans import Plan, Trajectory
from wingline.planning.replanning.reference import ReplanReference, create_reference
from wingline.planning.replanning.rejoining import (
    ReplanCandidate,
    rejoin_reference,
    select_best_candidate,
)
from wingline.planning.replanning.task import FleetState, ReplanTask, remove_passed_waypoints
from wingline.planning.replanning.tracking import estimate_phases
from wingline.planning.trajectories.braking import ActivePlan
from wingline.planning.trajectories.formation_motion import NEIGHBOR_OFFSETS, FleetMotion
from wingline.planning.trajectories.time_parameterization import estimate_entry_velocities
from wingline.planning.vector3 import as_vector

_OFFSETS = NEIGHBOR_OFFSETS[NEIGHBOR_OFFSETS.any(axis=1)]
_DIRECTIONS = _OFFSETS / np.linalg.norm(_OFFSETS, axis=1, keepdims=True)
_SEARCH_RADII_M = 0.05 * 1.4 ** np.arange(40)
_ACCEPTED_DELAY_S = 1.0


@dataclass
class Rerouter:
    """One update's search. `previous_reference` is being flown, at `previous_phase_s`."""

    task: ReplanTask
    state: FleetState
    options: RoutingOptions
    active_plan: ActivePlan
    previous_reference: ReplanReference
    previous_phase_s: float

    def find_candidate(self) -> ReplanCandidate:
        """Return the best verified candidate, or raise `NoPlanError`."""
        candidates: list[ReplanCandidate] = []
        errors: list[NoPlanError] = []
        for build_reference in self._generate_strategies(candidates):
            try:
                reference = build_reference()
                phase_s = self.state.time_s - reference.start_s
                phases_s = estimate_phases(
                    self.task.constraints, reference.motion, self.state.positions_m, phase_s
                )
                candidates.append(rejoin_reference(self.task, self.state, reference, phases_s))
            except NoPlanError as error:
                # Only the first strategy starts where the vehicles are, so only its proof holds.
                if error.impossible and not (errors or candidates):
                    raise
                errors.append(error)
            if candidates and self._is_acceptable(candidates[-1]):
                break
        if not candidates:
            raise errors[0]
        return select_best_candidate(candidates)

    def _generate_strategies(
        self, candidates: list[ReplanCandidate]
    ) -> Iterator[Callable[[], ReplanReference]]:
        """Yield the strategies in order; the later ones depend on the `candidates` so far."""
        acceleration_mps2 = self.task.scene.limits.acceleration_mps2
        velocities_mps = self.state.velocities_mps
        stop_s = float(np.linalg.norm(velocities_mps, axis=1).max()) / acceleration_mps2
        yield partial(self._plan_with_entry_velocity, 0.0)
        turn_s = stop_s / 2
        if candidates:
            ticks_m = candidates[0].reference.motion.tick_positions_m
            entry_mps = estimate_entry_velocities(ticks_m, self.task.context.tick_s)[0]
            turn_s = math.dist(entry_mps, velocities_mps[0]) / acceleration_mps2
        yield partial(self._plan_with_entry_velocity, min(turn_s, stop_s) / 2)
        yield self._plan_with_braking
        clear_s = self._measure_clear_time()
        for prefix_s in (min(stop_s, 0.2 * clear_s), 0.4 * clear_s, 0.75 * clear_s):
            yield partial(self._plan_branch, prefix_s)
        if not any(candidate.is_near_optimal for candidate in candidates):
            yield partial(self._plan_from_rest, stop_s / 2)

    def _is_acceptable(self, candidate: ReplanCandidate) -> bool:
        """Return whether `candidate` arrives about as early as the previous route allows."""
        motion, scene = self.previous_reference.motion, self.task.scene
        expected_s = motion.knot_times_s[-1] - self.previous_phase_s
        expected_s -= math.dist(motion.knots_m[0, -1], scene.goal_m) / scene.limits.speed_mps
        return candidate.is_near_optimal and candidate.times_s[-1] <= expected_s + _ACCEPTED_DELAY_S

    def _plan_with_entry_velocity(self, lead_in_s: float) -> ReplanReference:
        """Route from where the vehicles would coast to in `lead_in_s`, which is a turn's vertex."""
        time_s, positions_m, velocities_mps = self.state
        start_s = time_s + lead_in_s
        vertices_m = positions_m + velocities_mps * lead_in_s
        entry_mps = as_vector(velocities_mps[0])
        evaluator = _create_evaluator(self.task, start_s, vertices_m, 0 * velocities_mps)
        candidate = find_candidate_with_entry_velocity(evaluator, self.options, entry_mps)
        return create_reference(self.task, candidate, start_s, lead_in_s + self.task.context.tick_s)

    def _plan_with_braking(self) -> ReplanReference:
        """Superpose a braking motion and a flight from rest; only this strategy can wait."""
        limits, (time_s, positions_m, velocities_mps) = self.task.scene.limits, self.state
        overspeed = np.maximum(
            np.linalg.norm(velocities_mps, axis=1) / limits.speed_mps,
            abs(velocities_mps[:, 2]) / limits.climb_rate_mps,
        )
        velocities_mps = velocities_mps / np.maximum(overspeed, 1)[:, None]
        evaluator = _create_evaluator(self.task, time_s, positions_m, velocities_mps)
        candidate = find_verified_candidate(evaluator, self.options, self.active_plan)
        return create_reference(self.task, candidate, time_s, self.task.context.tick_s)

    def _plan_from_rest(self, coast_s: float) -> ReplanReference:
        """Start near the stopping point, and leave the escape to the safety filter."""
        time_s, positions_m, velocities_mps = self.state
        start_s, stops_m = time_s + 2 * coast_s, positions_m + velocities_mps * coast_s
        evaluator = _create_evaluator(self.task, start_s, stops_m, 0 * velocities_mps)
        candidate = find_verified_candidate(evaluator, self.options)
        return create_reference(self.task, candidate, start_s)

    def _plan_branch(self, prefix_s: float) -> ReplanReference:
        """Reuse the next `prefix_s` of the previous motion, and plan from the end of that."""
        task, previous = self.task, self.previous_reference
        tick_s, ticks_m = task.context.tick_s, previous.motion.tick_positions_m
        first = min(max(math.floor(self.previous_phase_s / tick_s), 0), ticks_m.shape[1] - 1)
        ticks_m, count = ticks_m[:, first:], round(prefix_s / tick_s)
        start_s = self.state.time_s - self.previous_phase_s + first * tick_s
        if not 1 <= count < ticks_m.shape[1] - 1:
            raise NoPlanError("too little of the previous route is clear")
        waypoint_phases_s = previous.waypoint_phases_s
        pending_s = waypoint_phases_s[len(waypoint_phases_s) - len(task.waypoints_m) :]
        branch_task = remove_passed_waypoints(task, int(sum(pending_s < (first + count) * tick_s)))
        times_s, branch_s = task.context.compute_tick_times_s(ticks_m), count * tick_s
        vehicles = [Trajectory("", times_s, points_m) for points_m in ticks_m]
        active_plan = ActivePlan(Plan(vehicles), branch_s)
        entry_mps = (ticks_m[:, count + 1] - ticks_m[:, count - 1]) / (2 * tick_s)
        evaluator = _create_evaluator(branch_task, start_s + branch_s, ticks_m[:, count], entry_mps)
        suffix = find_verified_candidate(evaluator, self.options, active_plan).motion
        motion_m = np.concatenate([ticks_m[:, :count], suffix.positions_m], axis=1)
        evaluator = _create_evaluator(task, start_s, ticks_m[:, 0], 0 * ticks_m[:, 0])
        evaluator.is_entry_velocity_free = True
        candidate = evaluator.evaluate_motion(
            FleetMotion(motion_m, previous.stages + suffix.stages)
        )
        if not candidate.verdict.passed:
            raise NoPlanError(evaluator.first_violation_message)
        return create_reference(task, candidate, start_s, tick_s)

    def _measure_clear_time(self) -> float:
        """Return for how much longer the previous motion is clear of static obstacles."""
        context, phase_s = self.task.context, self.previous_phase_s
        ticks_m = self.previous_reference.motion.tick_positions_m
        times_s = context.compute_tick_times_s(ticks_m)
        for tick in range(max(math.ceil(phase_s / context.tick_s), 0), len(times_s) - 1):
            for leg_m in ticks_m[:, tick : tick + 2]:
                if compute_path_clearance(context.world, leg_m, context.clearance_m)[1] >= 0:
                    return max(float(times_s[tick]) - phase_s, 0.0)
        return max(float(times_s[-1]) - phase_s, 0.0)


def _create_evaluator(
    task: ReplanTask, start_s: float, positions_m: FloatArray, velocities_mps: FloatArray
) -> CandidateEvaluator:
    """Create an evaluator for a scene that starts at `start_s`, at the nearest valid positions."""
    dynamic_obstacles = [
        obstacle._replace(times_s=obstacle.times_s - start_s) for obstacle in task.dynamic_obstacles
    ]
    positions_m = _find_valid_positions(task, start_s, positions_m)
    scene = task.scene.replace_initial_state(positions_m, velocities_mps)
    return CandidateEvaluator(scene, task.context, dynamic_obstacles)


def _find_valid_positions(task: ReplanTask, time_s: float, positions_m: FloatArray) -> FloatArray:
    """Move each vehicle that violates a distance limit to a nearby position that meets them all."""
    context, limits, world = task.context, task.scene.limits, task.context.world
    centers_m = np.array(
        [obstacle.interpolate_positions(np.array(time_s)) for obstacle in task.dynamic_obstacles]
    ).reshape(-1, 3)
    radii_m = task.constraints.track_radii_m
    valid_m = np.clip(positions_m, world.min_m, world.max_m)

    def is_valid(vehicle: int, point_m: FloatArray, margin_m: float) -> bool:
        clearance_m = context.clearance_m + margin_m
        offsets_m = (valid_m[:vehicle] - point_m) * (1, 1, limits.vertical_scale)
        gaps_m = np.linalg.norm(offsets_m, axis=1)
        return bool(
            compute_point_clearance(world, as_vector(point_m), clearance_m)[1] < 0
            and (gaps_m >= limits.separation_m * (1 - 1e-6) + margin_m).all()
            and (np.linalg.norm(centers_m - point_m, axis=1) >= radii_m + clearance_m).all()
        )

    for vehicle, position_m in enumerate(valid_m):
        if not is_valid(vehicle, position_m, 0.0):
            points_m = (position_m + _SEARCH_RADII_M[:, None, None] * _DIRECTIONS).reshape(-1, 3)
            points_m = np.clip(points_m, world.min_m, world.max_m)
            is_clear_of_all = partial(is_valid, vehicle, margin_m=context.margin_m)
            valid_m[vehicle] = next(filter(is_clear_of_all, points_m), position_m)
    return valid_m
