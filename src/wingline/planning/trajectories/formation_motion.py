"""Motions of the entire formation along one route."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from wingline.planning.context import PlanningContext, RouteRequest
from wingline.planning.jit import FloatArray
from wingline.planning.polylines import compute_leg_lengths_m, compute_path_length_m
from wingline.planning.routes.climbing import insert_spirals
from wingline.planning.routes.path_optimization import PinnedRoute, join_paths, optimize_route
from wingline.planning.routes.penalty_terms import RouteConstraints
from wingline.planning.trajectories.follower_paths import (
    compute_formation_paths,
    compute_formation_radius_m,
)
from wingline.planning.trajectories.single_file import (
    apply_single_file_lags,
    compute_feasible_separation_m,
    compute_target_separation_m,
)
from wingline.planning.trajectories.splines import apply_smoothstep, fit_splines
from wingline.planning.trajectories.time_parameterization import parameterize_by_time

_MIN_LEG_M = 0.25
_DEFAULT_MAX_LEGS = 3000
_MAX_KNOTS = 1_500_000  # of all vehicles together
# A follower leaves its slot well before an obstructed segment, and returns well after it.
_CONTRACTION_COST = 1.5
NEIGHBOR_OFFSETS = np.array(list(product((-1.0, 0.0, 1.0), repeat=3)))


class FleetMotion(NamedTuple):
    """An unverified motion from rest to rest, and the stages that produced it."""

    positions_m: FloatArray
    stages: tuple[str, ...]  # for the report only
    keeps_formation: bool = False  # whether its last part is flown in formation, without queueing


class _Tuning(NamedTuple):
    resolution: int  # the route's knot density, relative to the default
    slope_fraction: float  # of the maximum slope; followers inside a turn climb more steeply
    queue_padding: float  # in separations: the queue's extent on each side of a bottleneck
    follows_route: bool  # whether the formation faces along the route


_TUNINGS = (
    _Tuning(1, 0.96, 2, True),
    _Tuning(2, 0.85, 6, True),
    _Tuning(5, 0.7, 1e6, True),
    _Tuning(2, 0.85, 6, False),
)


def generate_formation_motions(
    context: PlanningContext, request: RouteRequest, paths_m: list[FloatArray]
) -> Iterator[FleetMotion]:
    """Yield increasingly conservative motions along `paths_m`, which join the route points."""
    is_alone = len(request.starts_m) == 1
    for tuning in _TUNINGS[:-1] if is_alone else _TUNINGS:
        context.cancellation.raise_if_cancelled()
        route, leg_m = _smooth_route(context, request, paths_m, tuning)
        if is_alone:
            splines = fit_splines(route.points_m[None])
            motion_m = parameterize_by_time(context, splines, request.entry_velocity_mps)
            yield FleetMotion(motion_m, ("tighten",))
        elif motion := _build_fleet_motion(context, request, route, leg_m, tuning):
            yield motion


def _build_fleet_motion(
    context: PlanningContext,
    request: RouteRequest,
    route: PinnedRoute,
    leg_m: float,
    tuning: _Tuning,
) -> FleetMotion | None:
    target_m, knot_count = compute_target_separation_m(context), len(route.points_m)
    configurations_m = request.starts_m, *request.unique_slot_offsets_m
    feasible_m = compute_feasible_separation_m(context, *configurations_m)
    scale_factors = np.ones(1)
    if tuning is not _TUNINGS[0] and target_m / 2 < feasible_m < target_m:
        # Slots at exactly the separation leave no margin, so the formation expands in flight.
        from_ends = np.minimum(np.arange(knot_count), np.arange(knot_count)[::-1])
        ramp = apply_smoothstep(from_ends * leg_m / max(context.turn_radius_m / 2, 4 * leg_m))
        scale_factors = 1 + (target_m / feasible_m - 1) * ramp
    paths_m = compute_formation_paths(
        context, request, route, leg_m, tuning.follows_route, scale_factors
    )
    gaps_m = feasible_m * np.broadcast_to(scale_factors, knot_count)
    offsets_m = request.slot_offsets_m[0].round(6)
    front_first = np.lexsort((abs(offsets_m[:, 1]), -offsets_m[:, 0]))
    padding = math.ceil(tuning.queue_padding * max(target_m, leg_m) / leg_m)
    separations_m = np.minimum(gaps_m[:-1], gaps_m[1:])
    is_moving = bool(request.entry_velocity_mps)
    knots_m = apply_single_file_lags(
        context, paths_m, front_first, separations_m, leg_m, padding, is_moving
    )
    if knots_m is None:
        return None
    motion_m = parameterize_by_time(context, fit_splines(knots_m), request.entry_velocity_mps)
    if knots_m is paths_m:
        return FleetMotion(motion_m, ("tighten", "formation"), keeps_formation=True)
    return FleetMotion(motion_m, ("tighten", "formation", "queue"))


def _smooth_route(
    context: PlanningContext, request: RouteRequest, paths_m: list[FloatArray], tuning: _Tuning
) -> tuple[PinnedRoute, float]:
    limits, weights = context.limits, context.weights
    max_slope = np.inf
    if limits.climb_angle_deg:
        max_slope = math.tan(math.radians(limits.climb_angle_deg)) * tuning.slope_fraction
        if tuning is not _TUNINGS[0]:
            paths_m = [insert_spirals(context, path_m, max_slope) for path_m in paths_m]
    route = join_paths(paths_m)
    length_m = compute_path_length_m(route.points_m)
    turn_m = context.turn_radius_m
    # A vehicle reaches full speed in half its turn radius; a longer leg would cost time.
    leg_m = max(0.75 * limits.clearance_m, turn_m / 40, _MIN_LEG_M)
    leg_m = min(leg_m, max(turn_m / 2, length_m / 500))
    leg_m = min(leg_m, length_m / 16) / tuning.resolution
    max_legs = min(_DEFAULT_MAX_LEGS * tuning.resolution**2, _MAX_KNOTS / len(request.starts_m))
    leg_m = max(leg_m, length_m / max_legs)
    slots_m = np.vstack(request.unique_slot_offsets_m)
    formation_radius_m = compute_formation_radius_m(slots_m)
    contraction_cost = _CONTRACTION_COST * weights.formation_error / weights.length
    constraints = RouteConstraints(
        context.clearance_m,
        context.margin_m,
        slots_m[sorted(set((slots_m @ NEIGHBOR_OFFSETS.T).argmax(axis=0).tolist()))],
        formation_radius_m,
        contraction_cost / formation_radius_m if formation_radius_m else 0.0,
        weights.collision_risk / weights.length,
        max_slope,
    )
    bend_m = max(min(turn_m / 4, length_m / 10) / tuning.resolution**0.5, leg_m / 4)
    route = optimize_route(
        context.world, route, constraints, leg_m, bend_m, context.cancellation.flag
    )
    return route, float(compute_leg_lengths_m(route.points_m).mean())


def generate_corner_motions(
    context: PlanningContext, request: RouteRequest, paths_m: list[FloatArray]
) -> Iterator[FleetMotion]:
    """Yield the motion that stops at each vertex, which follows `paths_m` exactly."""
    points_m = join_paths(paths_m).points_m
    shifts_m = (request.starts_m - request.starts_m[0])[:, None]
    motions_m = [request.starts_m[:, None]]
    for leg in np.nonzero(compute_leg_lengths_m(points_m) > 1e-9)[0]:
        line = fit_splines(np.linspace(points_m[leg], points_m[leg + 1], 33) + shifts_m)
        motions_m.append(parameterize_by_time(context, line))
    yield FleetMotion(np.concatenate(motions_m, axis=1), ("corners",))
