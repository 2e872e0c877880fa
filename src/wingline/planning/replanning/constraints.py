"""A scene's obstacles and limits in the form that the replanning kernels take."""

import math
from typing import NamedTuple

import numpy as np

from wingline.planning.collision_world import CollisionWorld
from wingline.planning.context import PlanningContext
from wingline.planning.distance_primitives import compute_primitive_distance
from wingline.planning.jit import ZERO, FloatArray, IntArray, leaf_kernel
from wingline.planning.trajectory_metrics import interpolate_position
from wingline.planning.vector3 import Vector, norm, scale, sub
from wingline.planning.verifier import DynamicObstacle

# The rules that an initial state can violate. The first four limit a distance from below.
# They are numpy integers, since numba would compile a callee again for each literal.
CLEARANCE, MOVING_CLEARANCE, SEPARATION, BOUNDS, SPEED, CLIMB_RATE, CLIMB_ANGLE = (
    ZERO + index for index in range(7)
)


class ReplanConstraints(NamedTuple):
    """An unset optional limit is infinite, or for `climb_angle_deg` 90."""

    world: CollisionWorld
    # All moving obstacles' tracks, concatenated, on the flight's clock.
    track_times_s: FloatArray
    track_positions_m: FloatArray
    track_offsets: IntArray  # each track's first index, then the total length
    track_radii_m: FloatArray
    speed_mps: float
    climb_rate_mps: float
    acceleration_mps2: float
    jerk_mps3: float
    turn_rate_dps: float
    climb_angle_deg: float
    clearance_m: float
    separation_m: float
    vertical_scale: float
    tick_s: float


def build_replan_constraints(
    context: PlanningContext, obstacles: list[DynamicObstacle]
) -> ReplanConstraints:
    limits = context.limits
    return ReplanConstraints(
        context.world,
        np.concatenate([np.empty(0), *(obstacle.times_s for obstacle in obstacles)]),
        np.concatenate([np.empty((0, 3)), *(obstacle.positions_m for obstacle in obstacles)]),
        np.cumsum([0, *(len(obstacle.times_s) for obstacle in obstacles)]),
        np.array([obstacle.radius_m for obstacle in obstacles], float),
        float(limits.speed_mps),
        float(limits.climb_rate_mps),
        float(limits.acceleration_mps2),
        float(limits.jerk_mps3 or math.inf),
        float(limits.turn_rate_dps or math.inf),
        float(limits.climb_angle_deg or 90),
        float(context.clearance_m),
        float(limits.separation_m),
        float(limits.vertical_scale),
        context.tick_s,
    )


@leaf_kernel
def get_distance_limit_m(constraints: ReplanConstraints, rule: int) -> float:
    if rule == BOUNDS:
        return 0.0
    return constraints.separation_m if rule == SEPARATION else constraints.clearance_m


@leaf_kernel
def get_obstacle_track(constraints: ReplanConstraints, index: int) -> tuple[FloatArray, FloatArray]:
    first, end = constraints.track_offsets[index], constraints.track_offsets[index + 1]
    return constraints.track_times_s[first:end], constraints.track_positions_m[first:end]


@leaf_kernel
def subtract_obstacle_position(
    constraints: ReplanConstraints, index: int, point_m: Vector, time_s: float
) -> Vector:
    times_s, positions_m = get_obstacle_track(constraints, index)
    return sub(point_m, interpolate_position(times_s, positions_m, time_s))


@leaf_kernel
def measure_constraint_distance(
    constraints: ReplanConstraints, rule: int, index: int, point_m: Vector
) -> tuple[float, Vector]:
    """Return the signed distance that `rule` limits, and its gradient.

    `index` is a primitive, a track or an axis (`BOUNDS`). For `MOVING_CLEARANCE` and `SEPARATION`,
    `point_m` is relative to the obstacle or the other vehicle.
    """
    world = constraints.world
    if rule == CLEARANCE:
        return compute_primitive_distance(world, index, point_m)
    if rule == BOUNDS:
        above_m, below_m = point_m[index] - world.min_m[index], world.max_m[index] - point_m[index]
        sign = 1.0 if above_m < below_m else -1.0
        inward = sign * (index == 0), sign * (index == 1), sign * (index == 2)
        return min(above_m, below_m), inward
    z_scale = constraints.vertical_scale if rule == SEPARATION else 1.0
    distance_m = norm((point_m[0], point_m[1], point_m[2] * z_scale))
    gradient = (0.0, 1.0, 0.0)
    if distance_m > 1e-9:
        gradient = scale((point_m[0], point_m[1], point_m[2] * z_scale**2), 1 / distance_m)
    if rule == MOVING_CLEARANCE:
        distance_m -= constraints.track_radii_m[index]
    return distance_m, gradient
