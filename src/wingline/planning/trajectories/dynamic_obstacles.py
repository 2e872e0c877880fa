"""Detours from dynamic obstacles: their swept volume, and positions that they never reach."""

from collections.abc import Iterator

import numpy as np

from wingline.planning.context import PlanningContext
from wingline.planning.geometry import clamp_to_bounds, compute_point_clearance
from wingline.planning.jit import FloatArray
from wingline.planning.trajectories.formation_motion import NEIGHBOR_OFFSETS
from wingline.planning.trajectory_metrics import compute_closest_approach
from wingline.planning.vector3 import Vector, as_vector
from wingline.planning.verifier import DynamicObstacle

_CONFLICT_MARGIN_S = 1.5  # before and after a conflict, since a detour shifts its time


def _find_conflict_time_s(
    obstacle: DynamicObstacle, times_s: FloatArray, fleet_m: FloatArray, required_m: float
) -> float | None:
    """Return a time at which a vehicle is within `required_m` of the obstacle's centre, or None."""
    track = obstacle.times_s, obstacle.positions_m
    for points_m in fleet_m:
        distance_m, time_s = compute_closest_approach(times_s, points_m, *track, np.inf)
        if distance_m < required_m:
            return time_s
    return None


def _is_ever_within(obstacle: DynamicObstacle, point_m: FloatArray, gap_m: float) -> bool:
    """Return whether the obstacle's surface comes within `gap_m` of `point_m`, of shape (1, 3)."""
    track = obstacle.times_s, obstacle.positions_m
    distance_m = compute_closest_approach(np.zeros(1), point_m, *track, np.inf)[0]
    return distance_m <= obstacle.radius_m + gap_m


def build_swept_spheres(
    context: PlanningContext,
    dynamic_obstacles: list[DynamicObstacle],
    motion_m: FloatArray,
    fixed_points_m: FloatArray,
) -> FloatArray:
    """Return static spheres (centre, radius) that cover the obstacles where `motion_m` conflicts.

    No sphere covers one of `fixed_points_m`, which cannot be avoided.
    """
    times_s = context.compute_tick_times_s(motion_m)
    spheres = [np.empty((0, 4))]
    for obstacle in dynamic_obstacles:
        required_m = obstacle.radius_m + context.clearance_m
        if (conflict_s := _find_conflict_time_s(obstacle, times_s, motion_m, required_m)) is None:
            continue
        offsets_m = motion_m - obstacle.interpolate_positions(times_s)
        gaps_m = np.linalg.norm(offsets_m, axis=2).min(axis=0)
        near_s = np.append(times_s[gaps_m < 1.3 * required_m], conflict_s)
        samples_s = near_s[:, None] + np.linspace(-_CONFLICT_MARGIN_S, _CONFLICT_MARGIN_S, 31)
        path_m = obstacle.interpolate_positions(samples_s.ravel())
        grid_cells = np.floor(path_m / (required_m / 2))
        _, unique_indices = np.unique(grid_cells, axis=0, return_index=True)
        centers_m, radius_m = path_m[unique_indices], obstacle.radius_m + 0.1 * required_m
        spheres.append(np.column_stack([centers_m, np.full(len(centers_m), radius_m)]))
    return _remove_covering_spheres(context, np.vstack(spheres), fixed_points_m)


def build_final_spheres(
    context: PlanningContext, dynamic_obstacles: list[DynamicObstacle], fixed_points_m: FloatArray
) -> FloatArray:
    """Return the obstacles as static spheres at their tracks' ends, clear of `fixed_points_m`."""
    spheres = np.array([[*item.positions_m[-1], item.radius_m] for item in dynamic_obstacles])
    return _remove_covering_spheres(context, spheres.reshape(-1, 4), fixed_points_m)


def _remove_covering_spheres(
    context: PlanningContext, spheres: FloatArray, points_m: FloatArray
) -> FloatArray:
    distances_m = np.linalg.norm(spheres[:, None, :3] - points_m, axis=2).min(axis=1)
    return spheres[distances_m > spheres[:, 3] + context.clearance_m + context.margin_m]


def generate_holding_positions(
    context: PlanningContext,
    dynamic_obstacles: list[DynamicObstacle],
    start_m: Vector,
    formation_radius_m: float,
) -> Iterator[Vector]:
    """Yield positions near `start_m`, nearest first, that are clear of every obstacle's track."""
    required_m = context.clearance_m + context.margin_m + formation_radius_m
    step_m = required_m + max(obstacle.radius_m for obstacle in dynamic_obstacles)
    for step_count in (1.1, 2, 4):
        for direction in NEIGHBOR_OFFSETS[np.abs(NEIGHBOR_OFFSETS).sum(axis=1) > 0]:
            offset_m = direction * step_count * step_m
            position_m = clamp_to_bounds(context.world, as_vector(start_m + offset_m))
            if compute_point_clearance(context.world, position_m, required_m)[1] < 0 and all(
                not _is_ever_within(item, np.array([position_m]), required_m)
                for item in dynamic_obstacles
            ):
                yield position_m
