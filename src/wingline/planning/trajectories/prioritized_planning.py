"""Prioritized planning: separate routes with staggered starts, where no formation fits."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from wingline.errors import NoPlanError
from wingline.planning.collision_world import extend_with_spheres
from wingline.planning.context import PlanningContext, RouteRequest
from wingline.planning.geometry import compute_path_clearance, compute_point_clearance
from wingline.planning.jit import FloatArray
from wingline.planning.routes.path_planner import find_route
from wingline.planning.trajectories.formation_motion import (
    generate_corner_motions,
    generate_formation_motions,
)
from wingline.planning.trajectories.single_file import (
    compute_feasible_separation_m,
    is_separation_maintained,
)
from wingline.planning.trajectories.time_parameterization import (
    check_position_count,
    measure_fleet_peaks,
)
from wingline.planning.vector3 import Vector, as_vector


def plan_prioritized_motion(
    context: PlanningContext, starts_m: FloatArray, via_m: list[Vector], goals_m: FloatArray
) -> FloatArray | None:
    """Return a motion from `starts_m` through `via_m` to `goals_m`, or None.

    Each vehicle avoids those that have not yet started and those that have arrived, so a long
    enough delay is always safe.
    """
    separation_m = compute_feasible_separation_m(context, starts_m, goals_m)
    direction_m = (via_m[0] if via_m else goals_m.mean(axis=0)) - starts_m.mean(axis=0)
    pending = np.argsort(-starts_m @ direction_m, kind="stable").tolist()
    stationary_m = starts_m.copy()
    scheduled: dict[int, tuple[int, FloatArray]] = {}
    deferred_count = 0
    while pending:
        vehicle = pending.pop(0)
        points_m = [as_vector(starts_m[vehicle]), *via_m, as_vector(goals_m[vehicle])]
        others_m = np.delete(stationary_m, vehicle, axis=0)
        path_m = _plan_vehicle_path(context, points_m, others_m, separation_m)
        if path_m is None:
            pending.append(vehicle)
            deferred_count += 1
            if deferred_count >= len(pending):
                return None
            continue
        scale = (1, 1, context.limits.vertical_scale)
        others = [(delay, other_m * scale) for delay, other_m in scheduled.values()]
        scheduled[vehicle] = _find_min_delay(path_m * scale, others, separation_m), path_m
        stationary_m[vehicle], deferred_count = goals_m[vehicle], 0
    tick_count = max(delay + len(path_m) for delay, path_m in scheduled.values())
    check_position_count(len(scheduled), tick_count, context.tick_s)
    return np.array([
        np.pad(path_m, ((delay, tick_count - delay - len(path_m)), (0, 0)), "edge")
        for _, (delay, path_m) in sorted(scheduled.items())
    ])  # fmt: skip


def _plan_vehicle_path(
    context: PlanningContext, points_m: list[Vector], others_m: FloatArray, separation_m: float
) -> FloatArray | None:
    """Return one vehicle's positions by tick, avoiding obstacles and the stationary `others_m`."""
    limits = context.limits
    to_ends_m = np.linalg.norm(others_m[:, None] - [points_m[0], points_m[-1]], axis=2).min(axis=1)
    radii_m = np.clip(to_ends_m * 0.99995, separation_m, separation_m / limits.vertical_scale)
    world = extend_with_spheres(context.world, others_m, radii_m - context.clearance_m)
    solo_context = replace(context, world=world)
    if any(
        compute_point_clearance(world, point, context.clearance_m)[1] >= 0 for point in points_m
    ):
        return None
    points_m[1:] = [b for a, b in pairwise(points_m) if np.ptp([a, b], axis=0).max() > 1e-6]
    if len(points_m) == 1:
        return np.array(points_m * 2)
    try:
        paths_m = [find_route(solo_context, a, b, None)[0] for a, b in pairwise(points_m)]
    except NoPlanError:
        return None
    offsets_m = [np.zeros((1, 3))] * len(points_m)
    request = RouteRequest(np.array(points_m[:1]), 0.0, points_m, offsets_m)
    for generate_motions in (generate_formation_motions, generate_corner_motions):
        for motion_m, *_ in generate_motions(solo_context, request, paths_m):
            is_clear = compute_path_clearance(world, motion_m[0], context.clearance_m - 1e-6)[1] < 0
            if is_clear and not _exceeds_climb_angle(solo_context, motion_m):
                return motion_m[0]
    return None


def _exceeds_climb_angle(context: PlanningContext, motion_m: FloatArray) -> bool:
    times_s = context.compute_tick_times_s(motion_m)
    peaks = measure_fleet_peaks(times_s, motion_m, np.zeros((1, 3)), context.limits)
    return peaks.climb_angle_deg > (context.limits.climb_angle_deg or 90)


def _find_min_delay(
    path_m: FloatArray, others: list[tuple[int, FloatArray]], separation_m: float
) -> int:
    """Return the minimum start delay, in ticks, that keeps `separation_m` from all `others`."""
    latest = max((delay + len(other_m) for delay, other_m in others), default=0)
    others, separations_m = others[::-1], np.array([separation_m])
    for delay in range(latest):
        for index, (other_delay, other_m) in enumerate(others):
            leg_count = max(len(path_m), other_delay + len(other_m) - delay)  # until both arrive
            lead = delay - other_delay
            if not is_separation_maintained(path_m, other_m, 0, leg_count, lead, separations_m):
                others.insert(0, others.pop(index))  # It is the most likely to conflict again.
                break
        else:
            return delay
    return latest
