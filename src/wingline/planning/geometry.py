"""Exact queries on a collision world, shared by training, planning and verification."""

from wingline.planning.collision_world import PRIMITIVE_INDEX, SKIP_INDEX, CollisionWorld
from wingline.planning.distance_primitives import (
    compute_primitive_distance,
    compute_segment_primitive_distance,
)
from wingline.planning.jit import ZERO, FloatArray, IntArray, leaf_kernel
from wingline.planning.vector3 import Vector, clamp, get_row, sub

BVH_ROOT = ZERO


@leaf_kernel
def find_next_leaf_near_box(
    world: CollisionWorld, node: int, low: Vector, high: Vector, radius_m: float
) -> int:
    """Return the first leaf from `node` within `radius_m` of the box, or `len(world.bvh)`."""
    bvh = world.bvh
    while node < len(bvh):
        gap_squared = 0.0
        for axis in range(3):
            gap_m = max(bvh[node, axis] - high[axis], low[axis] - bvh[node, 3 + axis], 0.0)
            gap_squared += gap_m * gap_m
        if gap_squared > max(radius_m, 0.0) ** 2:
            node = int(bvh[node, SKIP_INDEX])
        elif bvh[node, PRIMITIVE_INDEX] >= 0:
            break
        else:
            node += 1
    return node


@leaf_kernel
def find_next_leaf_near_segment(
    world: CollisionWorld, node: int, a: Vector, b: Vector, radius_m: float
) -> int:
    """Return the first leaf from `node` whose box, padded by `radius_m`, the segment intersects."""
    bvh, step = world.bvh, sub(b, a)
    inverse = (1 / (step[0] or 1e-30), 1 / (step[1] or 1e-30), 1 / (step[2] or 1e-30))
    padding_m = max(radius_m, 0.0) + 1e-9
    while node < len(bvh):
        enter, leave = 0.0, 1.0
        for axis in range(3):
            near = (bvh[node, axis] - padding_m - a[axis]) * inverse[axis]
            far = (bvh[node, 3 + axis] + padding_m - a[axis]) * inverse[axis]
            enter, leave = max(enter, min(near, far)), min(leave, max(near, far))
        if enter > leave:
            node = int(bvh[node, SKIP_INDEX])
        elif bvh[node, PRIMITIVE_INDEX] >= 0:
            break
        else:
            node += 1
    return node


@leaf_kernel
def find_nearby_primitives(
    world: CollisionWorld, a: Vector, b: Vector, radius_m: float, indices: IntArray
) -> int:
    """Fill `indices` with the primitives that may be within `radius_m`, and return their count.

    `indices` must have capacity for all primitives. For a point, pass it as both `a` and `b`.
    """
    count = 0
    node = find_next_leaf_near_segment(world, BVH_ROOT, a, b, radius_m)
    while node < len(world.bvh):
        indices[count] = int(world.bvh[node, PRIMITIVE_INDEX])
        count += 1
        node = find_next_leaf_near_segment(world, node + 1, a, b, radius_m)
    return count


@leaf_kernel
def compute_point_clearance(
    world: CollisionWorld, point: Vector, cutoff_m: float
) -> tuple[float, int]:
    """Return the signed distance to the nearest primitive and its index, or `(cutoff_m, -1)`."""
    min_m, nearest = cutoff_m, -1
    node = find_next_leaf_near_box(world, BVH_ROOT, point, point, min_m)
    while node < len(world.bvh):
        primitive = int(world.bvh[node, PRIMITIVE_INDEX])
        distance_m = compute_primitive_distance(world, primitive, point)[0]
        if distance_m < min_m:
            min_m, nearest = distance_m, primitive
        node = find_next_leaf_near_box(world, node + 1, point, point, min_m)
    return min_m, nearest


@leaf_kernel
def compute_segment_clearance(
    world: CollisionWorld, a: Vector, b: Vector, cutoff_m: float
) -> tuple[float, int]:
    """Return the distance to the nearest primitive and its index, or `(cutoff_m, -1)`."""
    min_m, nearest = cutoff_m, -1
    node = find_next_leaf_near_segment(world, BVH_ROOT, a, b, min_m)
    while node < len(world.bvh):
        primitive = int(world.bvh[node, PRIMITIVE_INDEX])
        distance_m = compute_segment_primitive_distance(world, primitive, a, b, min_m)
        if distance_m < min_m:
            min_m, nearest = distance_m, primitive
            if min_m <= 0:
                break
        node = find_next_leaf_near_segment(world, node + 1, a, b, min_m)
    return min_m, nearest


@leaf_kernel
def is_segment_clear(world: CollisionWorld, a: Vector, b: Vector, clearance_m: float) -> bool:
    """Return whether the segment keeps `clearance_m` (> 0); exit at the first violation."""
    node = find_next_leaf_near_segment(world, BVH_ROOT, a, b, clearance_m)
    while node < len(world.bvh):
        primitive = int(world.bvh[node, PRIMITIVE_INDEX])
        if compute_segment_primitive_distance(world, primitive, a, b, clearance_m) < clearance_m:
            return False
        node = find_next_leaf_near_segment(world, node + 1, a, b, clearance_m)
    return True


@leaf_kernel
def compute_path_clearance(
    world: CollisionWorld, points: FloatArray, cutoff_m: float
) -> tuple[float, int, int]:
    """Return a polyline's minimum distance, its primitive and its leg, or `(cutoff_m, -1, 0)`."""
    min_m, nearest, nearest_leg = cutoff_m, -1, 0
    for leg in range(max(len(points) - 1, 1)):
        end = get_row(points, min(leg + 1, len(points) - 1))
        distance_m, primitive = compute_segment_clearance(world, get_row(points, leg), end, min_m)
        if primitive >= 0:
            min_m, nearest, nearest_leg = distance_m, primitive, leg
    return min_m, nearest, nearest_leg


@leaf_kernel
def clamp_to_bounds(world: CollisionWorld, point: Vector) -> Vector:
    return clamp_to_box(point, world.min_m, world.max_m)


@leaf_kernel
def clamp_to_box(point: Vector, low: Vector, high: Vector) -> Vector:
    return (
        clamp(point[0], low[0], high[0]),
        clamp(point[1], low[1], high[1]),
        clamp(point[2], low[2], high[2]),
    )
