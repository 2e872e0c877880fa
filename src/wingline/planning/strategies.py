"""The planner's strategies. `STRATEGIES`, at the end of this module, is their fallback order."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np

from wingline.errors import NoPlanError
from wingline.planning.candidates import CandidateEvaluator, PlanCandidate
from wingline.planning.collision_world import extend_with_spheres
from wingline.planning.context import PlanningContext, RouteRequest
from wingline.planning.formation import compute_slot_offsets, fit_headings_rad, rotate_offsets
from wingline.planning.jit import FloatArray
from wingline.planning.policy import ConstantGainPolicy, Policy
from wingline.planning.polylines import compute_arc_lengths_m, interpolate_points
from wingline.planning.report import compute_objective
from wingline.planning.routes.path_planner import find_route, find_wide_routes
from wingline.planning.trajectories.braking import generate_blended_motions
from wingline.planning.trajectories.dynamic_obstacles import (
    build_final_spheres,
    build_swept_spheres,
    generate_holding_positions,
)
from wingline.planning.trajectories.follower_paths import compute_formation_radius_m
from wingline.planning.trajectories.formation_motion import (
    FleetMotion,
    generate_corner_motions,
    generate_formation_motions,
)
from wingline.planning.trajectories.headings import fit_formation_heading
from wingline.planning.trajectories.holds import HoldScheduler
from wingline.planning.trajectories.prioritized_planning import plan_prioritized_motion
from wingline.planning.vector3 import Vector, as_vector

_MAX_DETOUR_ITERATIONS = 10
_MAX_HOLDING_POSITIONS = 4


class _RoutedTask(NamedTuple):
    context: PlanningContext
    request: RouteRequest
    paths_m: list[FloatArray]  # the leader's collision-free polylines between the route points
    evaluator: CandidateEvaluator


class _StaticSolution(NamedTuple):
    """A motion that violates no rule, except possibly the clearance from dynamic obstacles."""

    request: RouteRequest
    motion: FleetMotion  # from rest, at the end of the braking
    candidate: PlanCandidate  # the same motion, blended with the braking


class StaticStrategy(NamedTuple):
    """Generates motions along a route, ignoring dynamic obstacles."""

    generate: Callable[[_RoutedTask], Iterator[FleetMotion]]


class DynamicStrategy(NamedTuple):
    """Generates variants of a static solution that may avoid the dynamic obstacles."""

    generate: Callable[[PlanAttempt, _StaticSolution], Iterator[PlanCandidate]]


@dataclass
class PlanAttempt:
    """Runs the strategies after `braking_m`, which is a single position for vehicles at rest."""

    evaluator: CandidateEvaluator
    policy: Policy | ConstantGainPolicy | None
    is_search_enabled: bool
    braking_m: FloatArray
    entry_mps: Vector | None = None

    def generate_candidates(self) -> Iterator[PlanCandidate]:
        if solution := self.solve_static(self.evaluator.context, self._build_request()):
            yield solution.candidate
            for strategy in STRATEGIES:
                if isinstance(strategy, DynamicStrategy):
                    yield from strategy.generate(self, solution)

    def solve_static(
        self, context: PlanningContext, request: RouteRequest, *stages: str
    ) -> _StaticSolution | None:
        """Solve the direct route. If that breaks the formation, compare it with a wider route."""
        routes = [
            find_route(context, a, b, self.policy, self.is_search_enabled)
            for a, b in pairwise(request.route_points_m)
        ]
        task = _RoutedTask(context, request, [path_m for path_m, _ in routes], self.evaluator)
        direct = self._solve_route(task, *(stage for _, stage in routes), *stages)
        scene, keeps_formation = self.evaluator.scene, direct and direct.motion.keeps_formation
        if keeps_formation or not (scene.formation and self.is_search_enabled):
            return direct
        if not (wide_paths_m := find_wide_routes(context, request)):
            return direct
        wide = self._solve_route(task._replace(paths_m=wide_paths_m), "search", *stages)
        return min(
            filter(None, (direct, wide)),
            key=lambda item: compute_objective(scene, context.world, item.motion.positions_m),
            default=None,
        )

    def _solve_route(self, task: _RoutedTask, *stages: str) -> _StaticSolution | None:
        for motion in _generate_static_motions(task):
            motion = motion._replace(stages=stages + motion.stages)
            for blended_m in generate_blended_motions(self.braking_m, motion.positions_m):
                candidate = self.evaluator.evaluate_motion(motion._replace(positions_m=blended_m))
                if candidate.is_statically_valid:
                    return _StaticSolution(task.request, motion, candidate)
        return None

    def _build_request(self) -> RouteRequest:
        scene, starts_m = self.evaluator.scene, np.ascontiguousarray(self.braking_m[:, -1])
        points_m, offsets_m = [as_vector(starts_m[0])], [compute_slot_offsets(scene.formation)]
        heading_rad = scene.start_heading_rad
        if scene.starts_m or scene.velocities_mps:
            heading_rad = float(fit_headings_rad(starts_m[:, None], offsets_m[0])[0])
        waypoints = [(point.position_m, point.formation) for point in scene.waypoints]
        for position_m, formation in [*waypoints, (scene.goal_m, None)]:
            if math.dist(position_m, points_m[-1]) > 1e-6:
                points_m.append(position_m)
                offsets_m.append(offsets_m[-1])
            if formation is not None:
                offsets_m[-1] = compute_slot_offsets(formation)
        return RouteRequest(starts_m, heading_rad, points_m, offsets_m, self.entry_mps)


def _generate_static_motions(task: _RoutedTask) -> Iterator[FleetMotion]:
    for strategy in STRATEGIES:
        if isinstance(strategy, StaticStrategy):
            yield from strategy.generate(task)


def _fly_in_formation(task: _RoutedTask) -> Iterator[FleetMotion]:
    """Fly a smoothed route, in single file where necessary, or hover if there is no route."""
    if task.paths_m:
        yield from generate_formation_motions(task.context, task.request, task.paths_m)
    else:
        yield FleetMotion(np.repeat(task.request.starts_m[:, None], 2, axis=1), ("hover",))


def _stop_at_corners(task: _RoutedTask) -> Iterator[FleetMotion]:
    if task.paths_m:
        yield from generate_corner_motions(task.context, task.request, task.paths_m)


def _stop_at_formation_change(task: _RoutedTask) -> Iterator[FleetMotion]:
    """Stop at the first waypoint that changes the formation, and plan each part separately."""
    if (index := _find_formation_change(task)) is None:
        return
    points_m, offsets_m = task.request.route_points_m, task.request.slot_offsets_m
    head = task.request._replace(
        route_points_m=points_m[: index + 1], slot_offsets_m=[offsets_m[0]] * (index + 1)
    )
    motions = _generate_static_motions(task._replace(request=head, paths_m=task.paths_m[:index]))
    if first := next(filter(task.evaluator.is_valid_partial_motion, motions), None):
        ends_m = first.positions_m[:, -1:]
        heading_rad = float(fit_headings_rad(ends_m, offsets_m[0])[0])
        tail = RouteRequest(ends_m[:, 0], heading_rad, points_m[index:], offsets_m[index:])
        task = task._replace(request=tail, paths_m=task.paths_m[index:])
        for second in _generate_static_motions(task):
            yield _join_motions(first, second)


def _fly_to_rally_point(task: _RoutedTask) -> Iterator[FleetMotion]:
    """Fly separately to a point on the first path where the slots fit, and then in formation."""
    context, request, paths_m, evaluator = task
    if len(request.starts_m) == 1 or not paths_m or _find_formation_change(task):
        return
    path_m, offsets_m, limits = paths_m[0], request.slot_offsets_m[0], context.limits
    arc_lengths_m = compute_arc_lengths_m(path_m)
    radius_m = compute_formation_radius_m(offsets_m) + limits.separation_m / limits.vertical_scale
    for distance_m in (0, 2 * radius_m, 4 * radius_m, 8 * radius_m):
        ahead_m = path_m[arc_lengths_m > distance_m + 1e-6]
        if not len(ahead_m):
            return
        rally_m = as_vector(interpolate_points(distance_m, arc_lengths_m, path_m))
        heading_rad = math.atan2(ahead_m[0, 1] - rally_m[1], ahead_m[0, 0] - rally_m[0])
        slots = _fit_slots(context, rally_m, offsets_m, heading_rad)
        motion_m = slots and plan_prioritized_motion(context, request.starts_m, [], slots[0])
        if slots and motion_m is not None:
            points_m = [rally_m, *request.route_points_m[1:]]
            tail = RouteRequest(*slots, points_m, request.slot_offsets_m)
            tail_paths_m = [np.vstack([rally_m, ahead_m]), *paths_m[1:]]
            task = _RoutedTask(context, tail, tail_paths_m, evaluator)
            for second in chain(_fly_in_formation(task), _stop_at_corners(task)):
                yield _join_motions(FleetMotion(motion_m, ("rally",)), second)
            return


def _fly_separately(task: _RoutedTask) -> Iterator[FleetMotion]:
    """Fly each vehicle on its own route to its slot at the goal."""
    starts_m, heading_rad, points_m, offsets_m, _ = task.request
    if len(starts_m) == 1:
        return
    if slots := _fit_slots(task.context, points_m[-1], offsets_m[-1], heading_rad):
        motion_m = plan_prioritized_motion(task.context, starts_m, points_m[1:-1], slots[0])
        if motion_m is not None:
            yield FleetMotion(motion_m, ("apart",))


def _plan_detours(attempt: PlanAttempt, solution: _StaticSolution) -> Iterator[PlanCandidate]:
    """Add the swept volume of each conflict as a static obstacle, and plan again."""
    context, obstacles = attempt.evaluator.context, attempt.evaluator.dynamic_obstacles
    request, candidate = solution.request, solution.candidate
    fixed_m = np.vstack([request.starts_m, request.route_points_m])
    with suppress(NoPlanError):
        for _ in range(_MAX_DETOUR_ITERATIONS):
            spheres = build_swept_spheres(context, obstacles, candidate.motion.positions_m, fixed_m)
            if not len(spheres):
                return
            world = extend_with_spheres(context.world, spheres[:, :3], spheres[:, 3])
            context = replace(context, world=world)
            if not (detour := attempt.solve_static(context, request, "detour")):
                return
            candidate = detour.candidate
            yield candidate


def _hold_on_route(
    attempt: PlanAttempt, solution: _StaticSolution, position_m: Vector | None = None
) -> Iterator[PlanCandidate]:
    """Stop along the route, or at `position_m` on it, until the dynamic obstacles have passed."""
    if attempt.entry_mps:  # A hold starts from rest.
        return
    evaluator, braking_m, motion = attempt.evaluator, attempt.braking_m, solution.motion
    context, obstacles = evaluator.context, evaluator.dynamic_obstacles
    scheduler = HoldScheduler(context, obstacles, motion.positions_m, position_m)
    if (held_m := scheduler.insert_holds(braking_m.shape[1] - 1)) is not None:
        motion_m = np.concatenate([braking_m[:, :-1], held_m], axis=1)
        yield evaluator.evaluate_motion(FleetMotion(motion_m, (*motion.stages, "wait")))


def _hold_off_route(
    attempt: PlanAttempt, solution: _StaticSolution, context: PlanningContext | None = None
) -> Iterator[PlanCandidate]:
    """Hold at a position near the start that no dynamic obstacle approaches."""
    if attempt.entry_mps:
        return
    context, obstacles = context or attempt.evaluator.context, attempt.evaluator.dynamic_obstacles
    start_m, *targets_m = solution.request.route_points_m
    offsets_m = solution.request.slot_offsets_m
    radius_m = compute_formation_radius_m(offsets_m[0])
    positions_m = generate_holding_positions(context, obstacles, start_m, radius_m)
    for position_m in islice(positions_m, _MAX_HOLDING_POSITIONS):
        points_m = [start_m, position_m, *(targets_m or [start_m])]
        slots_m = [offsets_m[0], *offsets_m, offsets_m[-1]][: len(points_m)]
        request = solution.request._replace(route_points_m=points_m, slot_offsets_m=slots_m)
        with suppress(NoPlanError):
            if detour := attempt.solve_static(context, request, "detour"):
                yield from _hold_on_route(attempt, detour, position_m)


def _hold_on_detour(attempt: PlanAttempt, solution: _StaticSolution) -> Iterator[PlanCandidate]:
    """Hold on a route around the tracks' ends, since an obstacle that stops there never passes."""
    if attempt.entry_mps:
        return
    context, request = attempt.evaluator.context, solution.request
    fixed_m = np.vstack([request.starts_m, request.route_points_m])
    spheres = build_final_spheres(context, attempt.evaluator.dynamic_obstacles, fixed_m)
    world = extend_with_spheres(context.world, spheres[:, :3], spheres[:, 3])
    context = replace(context, world=world)
    with suppress(NoPlanError):
        if detour := attempt.solve_static(context, request, "detour"):
            yield from _hold_on_route(attempt, detour)
            yield from _hold_off_route(attempt, detour, context)


def _find_formation_change(task: _RoutedTask) -> int | None:
    """Return the index of the first intermediate route point that changes the formation."""
    offsets_m = task.request.slot_offsets_m
    indices = range(1, len(task.paths_m)) if len(task.request.starts_m) > 1 else ()
    return next((i for i in indices if offsets_m[i] is not offsets_m[i - 1]), None)


def _fit_slots(
    context: PlanningContext, leader_m: Vector, offsets_m: FloatArray, heading_rad: float
) -> tuple[FloatArray, float] | None:
    """Return the slot positions and the heading nearest `heading_rad` at which they fit."""
    deficit_m, heading_rad, _, _ = fit_formation_heading(
        context.world, leader_m, offsets_m, heading_rad, context.clearance_m
    )
    return None if deficit_m else (rotate_offsets(offsets_m, heading_rad) + leader_m, heading_rad)


def _join_motions(first: FleetMotion, second: FleetMotion) -> FleetMotion:
    positions_m = np.concatenate([first.positions_m, second.positions_m], axis=1)
    return FleetMotion(positions_m, first.stages + second.stages, second.keeps_formation)


# The static strategies run until a motion is valid among the static obstacles. If that motion
# conflicts with a dynamic obstacle, the dynamic strategies run until a candidate is verified.
STRATEGIES = (
    StaticStrategy(_fly_in_formation),
    StaticStrategy(_stop_at_corners),
    StaticStrategy(_stop_at_formation_change),
    StaticStrategy(_fly_to_rally_point),
    StaticStrategy(_fly_separately),
    DynamicStrategy(_plan_detours),
    DynamicStrategy(_hold_on_route),
    DynamicStrategy(_hold_off_route),
    DynamicStrategy(_hold_on_detour),
)
