"""The formation's heading along the leader's route and at its end."""

import math

import numpy as np

from wingline.planning.collision_world import CollisionWorld
from wingline.planning.geometry import clamp_to_bounds, compute_point_clearance
from wingline.planning.jit import FloatArray, kernel, leaf_kernel
from wingline.planning.trajectories.splines import apply_triangular_filter
from wingline.planning.vector3 import Vector, add, get_row, norm, sub

HEADING_STEP_RAD = math.radians(1)
_HEADING_OFFSETS_RAD = np.array(sorted(range(-179, 181), key=abs)) * HEADING_STEP_RAD


@leaf_kernel
def compute_slot_position(leader_m: Vector, offset_m: Vector, cos: float, sin: float) -> Vector:
    """Return the position of the virtual leader that a follower tracks."""
    forward_m, left_m, up_m = offset_m
    return add(leader_m, (forward_m * cos - left_m * sin, forward_m * sin + left_m * cos, up_m))


@kernel
def _find_best_heading(
    world: CollisionWorld,
    leader_m: Vector,
    offsets_m: FloatArray,
    headings_rad: FloatArray,
    clearance_m: float,
) -> tuple[float, float, int, int]:
    best = (np.inf, 0.0, 0, 0)
    for heading_rad in headings_rad:
        cos, sin = math.cos(heading_rad), math.sin(heading_rad)
        worst = (0.0, heading_rad, 0, -1)
        for vehicle in range(1, len(offsets_m)):
            slot_m = compute_slot_position(leader_m, get_row(offsets_m, vehicle), cos, sin)
            distance_m, primitive = compute_point_clearance(world, slot_m, clearance_m)
            outside_m = norm(sub(slot_m, clamp_to_bounds(world, slot_m))) - 1e-9
            deficit_m = max(outside_m, clearance_m - distance_m)
            if deficit_m > worst[0]:
                blocking_primitive = primitive if clearance_m - distance_m > outside_m else -1
                worst = (deficit_m, heading_rad, vehicle, blocking_primitive)
        if worst[0] < best[0]:
            best = worst
        if best[0] == 0:
            break
    return best


def fit_formation_heading(
    world: CollisionWorld,
    leader_m: Vector,
    offsets_m: FloatArray,
    heading_rad: float,
    clearance_m: float,
) -> tuple[float, float, int, int]:
    """Find the heading nearest `heading_rad` at which the slots fit, or have the least deficit.

    Returns the clearance deficit in metres, the heading, the worst vehicle, and the primitive that
    obstructs it (-1 for the bounds).
    """
    headings_rad = heading_rad + _HEADING_OFFSETS_RAD
    return _find_best_heading(world, leader_m, offsets_m, headings_rad, clearance_m)


def compute_route_headings(points_m: FloatArray, radius: int) -> FloatArray | None:
    """Return the direction of flight, smoothed over `radius` knots, ignoring steep legs."""
    steps_m = np.diff(points_m, axis=0)
    runs_m = np.hypot(steps_m[:, 0], steps_m[:, 1])
    (level_legs,) = np.nonzero(runs_m > 0.3 * abs(steps_m[:, 2]) + 1e-9)
    if not len(level_legs):
        return None
    angles_rad = np.arctan2(steps_m[level_legs, 1], steps_m[level_legs, 0])
    angles_rad[1:] -= math.tau * np.rint(np.diff(angles_rad) / math.tau).cumsum()
    headings_rad = np.interp(np.arange(len(points_m)), level_legs + 0.5, angles_rad)
    return apply_triangular_filter(headings_rad[None], radius)[0]
