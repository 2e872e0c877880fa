"""Penalty springs on a route, for obstacles, bounds, formation width and climb angle."""

import math
from typing import NamedTuple

import numpy as np

from wingline.planning.collision_world import CollisionWorld
from wingline.planning.distance_primitives import (
    ENTIRE_PRIMITIVE,
    compute_convex_part_distance,
    compute_segment_convex_part_distance,
    find_next_nearby_wall,
    get_height_range,
    get_wall_range,
)
from wingline.planning.geometry import find_nearby_primitives
from wingline.planning.jit import ZERO, FloatArray, IntArray, leaf_kernel
from wingline.planning.routes.elastic_band import add_spring
from wingline.planning.vector3 import Vector, dot, get_row, lerp, norm, normalize, scale, sub

_STIFFNESS = 300.0  # of a contact, per metre, at a tension of 1: deflects by millimetres
RISK_RANGE_FACTOR = 4  # in clearances; past it the risk is under 5% of that at the clearance


class RouteConstraints(NamedTuple):
    """The hard constraints and the cost weights of a route."""

    clearance_m: float
    margin_m: float  # extra clearance, where available, for smoothing and sampling
    formation_outline_m: FloatArray  # the outermost slots, as forward, left, up
    formation_radius_m: float  # of the farthest slot
    formation_force: float  # per metre of route on which the formation lacks clearance
    risk_weight: float
    max_slope: float


@leaf_kernel
def _compute_formation_extent_m(
    constraints: RouteConstraints, tangent: Vector, direction: Vector
) -> float:
    """Return the extent, opposite to `direction`, of the formation facing along `tangent`."""
    forward = normalize((tangent[0], tangent[1], 0.0))
    left = direction[1] * forward[0] - direction[0] * forward[1]
    local = (dot(direction, forward), left, direction[2])
    range_m = 0.0
    for slot in range(len(constraints.formation_outline_m)):
        range_m = max(range_m, -dot(get_row(constraints.formation_outline_m, slot), local))
    return range_m


@leaf_kernel
def _add_point_spring(
    springs: FloatArray, count: int, nodes: FloatArray, leg: int, fraction: float,
    direction: Vector, overlap_m: float, stiffness: float,
) -> int:  # fmt: skip
    """Add a spring at `fraction` of `leg` that is inactive after a displacement of `overlap_m`."""
    point = lerp(get_row(nodes, leg), get_row(nodes, leg + 1), fraction)
    target = dot(direction, point) + overlap_m
    weights_a, weights_b = scale(direction, 1 - fraction), scale(direction, fraction)
    return add_spring(springs, count, leg, weights_a, weights_b, target, stiffness)


@leaf_kernel
def _add_formation_spring(
    springs: FloatArray, count: int, nodes: FloatArray, leg: int, fraction: float,
    normal: Vector, gap_m: float, move_m: float, constraints: RouteConstraints,
) -> int:  # fmt: skip
    """Add a spring with a capped force that gains clearance for the followers."""
    if constraints.formation_force == 0:
        return count
    step = sub(get_row(nodes, leg + 1), get_row(nodes, leg))
    tangent = normalize(step)
    lateral = sub(normal, scale(tangent, dot(normal, tangent)))
    extent_m = 1.05 * _compute_formation_extent_m(constraints, tangent, lateral)
    overlap_m = extent_m + constraints.margin_m - gap_m
    if extent_m < 1e-6 or overlap_m < -move_m:
        return count
    force = constraints.formation_force * norm(step)
    stiffness = force / max(overlap_m, 0.02 * constraints.formation_radius_m)
    return _add_point_spring(springs, count, nodes, leg, fraction, lateral, overlap_m, stiffness)


@leaf_kernel
def _add_contact(
    springs: FloatArray, count: int, nodes: FloatArray, leg: int, fraction: float,
    normal: Vector, gap_m: float, move_m: float, constraints: RouteConstraints,
) -> int:  # fmt: skip
    """Add the springs for a surface whose gap at `fraction` of `leg` is `gap_m`."""
    if gap_m < move_m and fraction > 0:  # A leg's first node is the last of the one before.
        count = _add_point_spring(springs, count, nodes, leg, fraction, normal, -gap_m, _STIFFNESS)
    return _add_formation_spring(
        springs, count, nodes, leg, fraction, normal, gap_m, move_m, constraints
    )


@leaf_kernel
def _add_convex_part(
    springs: FloatArray, count: int, nodes: FloatArray, leg: int,
    world: CollisionWorld, primitive: int, wall: int, move_m: float, constraints: RouteConstraints,
) -> int:  # fmt: skip
    a, b = get_row(nodes, leg), get_row(nodes, leg + 1)
    required_m = constraints.clearance_m + constraints.margin_m
    range_m = _compute_range_m(constraints, move_m)
    distance_m, fraction = compute_segment_convex_part_distance(
        world, primitive, wall, a, b, range_m
    )
    if distance_m >= range_m:
        return count
    normal = compute_convex_part_distance(world, primitive, wall, lerp(a, b, fraction))[1]
    gap_m = distance_m - required_m
    count = _add_contact(springs, count, nodes, leg, fraction, normal, gap_m, move_m, constraints)
    if fraction < 1 and (gap_m < move_m or constraints.risk_weight):
        distance_m, normal = compute_convex_part_distance(world, primitive, wall, b)
        overlap_m = required_m - distance_m
        count = _add_point_spring(springs, count, nodes, leg, 1.0, normal, overlap_m, _STIFFNESS)
    if constraints.risk_weight:
        # Newton's model of the risk, exp(1 - distance / clearance), is itself a spring.
        decay_m = constraints.clearance_m
        risk = constraints.risk_weight * norm(sub(b, a)) * math.exp(1 - distance_m / decay_m)
        stiffness = risk / decay_m**2 + 1e-12
        count = _add_point_spring(springs, count, nodes, leg, 1.0, normal, decay_m, stiffness)
    return count


@leaf_kernel
def _compute_range_m(constraints: RouteConstraints, move_m: float) -> float:
    """Return the maximum distance from a leg at which a surface can exert a force."""
    risk_range_m = RISK_RANGE_FACTOR * constraints.clearance_m if constraints.risk_weight else 0.0
    soft_m = max(1.05 * constraints.formation_radius_m, risk_range_m)
    return constraints.clearance_m + 2 * constraints.margin_m + soft_m + move_m


@leaf_kernel
def _add_primitive(
    springs: FloatArray, count: int, nodes: FloatArray, leg: int,
    world: CollisionWorld, primitive: int, move_m: float, constraints: RouteConstraints,
) -> int:  # fmt: skip
    first, end = get_wall_range(world, primitive)
    if first == end:
        return _add_convex_part(
            springs, count, nodes, leg, world, primitive, ENTIRE_PRIMITIVE, move_m, constraints
        )
    a, b = get_row(nodes, leg), get_row(nodes, leg + 1)
    range_m = _compute_range_m(constraints, move_m)
    wall = find_next_nearby_wall(world, first, end, a, b, range_m)
    while wall < end:
        count = _add_convex_part(
            springs, count, nodes, leg, world, primitive, wall, move_m, constraints
        )
        wall = find_next_nearby_wall(world, wall + 1, end, a, b, range_m)
    base_m, top_m = get_height_range(world, primitive)
    if not base_m < b[2] < top_m:
        distance_m, normal = compute_convex_part_distance(world, primitive, ENTIRE_PRIMITIVE, b)
        if abs(normal[2]) == 1:  # over the roof, or under the floor
            gap_m = distance_m - constraints.clearance_m - constraints.margin_m
            count = _add_contact(
                springs, count, nodes, leg, 1.0, normal, gap_m, move_m, constraints
            )
    return count


@leaf_kernel
def collect_springs(
    springs: FloatArray,
    nodes: FloatArray,
    max_moves_m: FloatArray,
    world: CollisionWorld,
    constraints: RouteConstraints,
    nearby: IntArray,
) -> int:
    """Fill `springs` with all that can act within `max_moves_m`, and return their count."""
    count = ZERO
    for leg in range(len(nodes) - 1):
        a, b = get_row(nodes, leg), get_row(nodes, leg + 1)
        move_m = max(max_moves_m[leg], max_moves_m[leg + 1])
        range_m = _compute_range_m(constraints, move_m)
        for primitive in nearby[: find_nearby_primitives(world, a, b, range_m, nearby)]:
            count = _add_primitive(
                springs, count, nodes, leg, world, primitive, move_m, constraints
            )
        for axis in range(3):
            for sign, face_m in ((1.0, world.min_m[axis]), (-1.0, world.max_m[axis])):
                normal = (sign * (axis == 0), sign * (axis == 1), sign * (axis == 2))
                gap_m = sign * (b[axis] - face_m)
                if gap_m < 1.05 * constraints.formation_radius_m + move_m:
                    count = _add_contact(
                        springs, count, nodes, leg, 1.0, normal, gap_m, move_m, constraints
                    )
        if constraints.max_slope < np.inf:
            run = scale(normalize((b[0] - a[0], b[1] - a[1], 0.0)), constraints.max_slope)
            stiffness = 30 * _STIFFNESS / max(norm(sub(b, a)), 1e-3)  # It acts on an angle.
            for up in (-1.0, 1.0):
                weights_b = normalize((run[0], run[1], up))
                weights_a = scale(weights_b, -1.0)
                count = add_spring(springs, count, leg, weights_a, weights_b, 0.0, stiffness)
    return count
