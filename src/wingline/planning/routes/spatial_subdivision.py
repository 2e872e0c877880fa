"""Binary subdivision of space into cells, and exact predicates on a cell."""

from typing import NamedTuple

import numpy as np

from wingline.planning.collision_world import (
    CYLINDER,
    PRIMITIVE_INDEX,
    PRIMITIVE_TYPE,
    PRISM,
    CollisionWorld,
)
from wingline.planning.distance_primitives import (
    ENTIRE_PRIMITIVE,
    compute_convex_part_distance,
    compute_footprint_distance,
    find_next_nearby_wall,
    get_height_range,
    get_wall_range,
)
from wingline.planning.geometry import BVH_ROOT, compute_point_clearance, find_next_leaf_near_box
from wingline.planning.jit import FloatArray, IntArray, leaf_kernel
from wingline.planning.vector3 import Vector, lerp, norm, sub


class CellTree(NamedTuple):
    """A binary tree of boxes. A cell's children are at `first_child` and the next index."""

    boxes: FloatArray  # low x, y, z, high x, y, z
    first_child: IntArray  # 0 in a leaf
    stack: IntArray  # working memory of `find_neighbor_cells`


@leaf_kernel
def get_cell_bounds(cells: CellTree, cell: int) -> tuple[Vector, Vector]:
    box = cells.boxes
    return (box[cell, 0], box[cell, 1], box[cell, 2]), (box[cell, 3], box[cell, 4], box[cell, 5])


@leaf_kernel
def _get_corner(low: Vector, high: Vector, index: int) -> Vector:
    return (
        high[0] if index & 1 else low[0],
        high[1] if index & 2 else low[1],
        high[2] if index & 4 else low[2],
    )


@leaf_kernel
def split_cell(cells: CellTree, cell: int, axis: int, first_child: int) -> None:
    for column in range(6):
        cells.boxes[first_child, column] = cells.boxes[cell, column]
        cells.boxes[first_child + 1, column] = cells.boxes[cell, column]
    middle = (cells.boxes[cell, axis] + cells.boxes[cell, 3 + axis]) / 2
    cells.boxes[first_child, 3 + axis] = cells.boxes[first_child + 1, axis] = middle
    cells.first_child[cell] = first_child


@leaf_kernel
def find_neighbor_cells(cells: CellTree, cell: int, neighbors: IntArray) -> int:
    """Fill `neighbors` with the leaves that share a face with `cell`, and return their count."""
    boxes, count, depth = cells.boxes, 0, 1
    cells.stack[0] = 0
    while depth:
        depth -= 1
        other, touching = cells.stack[depth], 0
        for axis in range(3):
            low, high = boxes[cell, axis], boxes[cell, 3 + axis]
            overlap = min(high, boxes[other, 3 + axis]) - max(low, boxes[other, axis])
            touching += 2 if overlap < 0 else int(overlap == 0 and low < high)
        if touching > 1:
            continue
        if cells.first_child[other]:
            cells.stack[depth] = cells.first_child[other]
            cells.stack[depth + 1] = cells.first_child[other] + 1
            depth += 2
        elif touching:
            neighbors[count] = other
            count += 1
    return count


@leaf_kernel
def is_height_invariant(
    world: CollisionWorld, low: Vector, high: Vector, clearance_m: float
) -> bool:
    """Return whether every primitive near the box is a prism or cylinder spanning its height."""
    node = find_next_leaf_near_box(world, BVH_ROOT, low, high, clearance_m)
    while node < len(world.bvh):
        primitive = int(world.bvh[node, PRIMITIVE_INDEX])
        base_m, top_m = get_height_range(world, primitive)
        primitive_type = world.primitives[primitive, PRIMITIVE_TYPE]
        is_extruded = primitive_type in (PRISM, CYLINDER)
        if not is_extruded or base_m > low[2] or top_m < high[2]:
            return False
        node = find_next_leaf_near_box(world, node + 1, low, high, clearance_m)
    return True


@leaf_kernel
def find_free_point(
    world: CollisionWorld, low: Vector, high: Vector, clearance_m: float
) -> tuple[bool, Vector]:
    """Return whether a free point was found, and the box's centre or else its clearest corner."""
    best = lerp(low, high, 0.5)
    best_m = compute_point_clearance(world, best, clearance_m)[0]
    if best_m < clearance_m:
        cutoff_m = clearance_m + norm(sub(high, low)) / 4
        for index in range(4 if low[2] == high[2] else 8):
            corner = _get_corner(low, high, index)
            distance_m = compute_point_clearance(world, corner, cutoff_m)[0]
            if distance_m > best_m:
                best, best_m = corner, distance_m
    return best_m >= clearance_m, best


@leaf_kernel
def _is_covered_by_part(
    world: CollisionWorld, primitive: int, wall: int, low: Vector, high: Vector, clearance_m: float
) -> bool:
    for index in range(8):
        corner = _get_corner(low, high, index)
        if compute_convex_part_distance(world, primitive, wall, corner)[0] >= clearance_m:
            return False
    return True


@leaf_kernel
def find_covering_primitive(
    world: CollisionWorld, low: Vector, high: Vector, clearance_m: float
) -> int:
    """Return a primitive that is provably within `clearance_m` of the entire box, or -1."""
    center = lerp(low, high, 0.5)
    node = find_next_leaf_near_box(world, BVH_ROOT, center, center, clearance_m)
    while node < len(world.bvh):
        primitive = int(world.bvh[node, PRIMITIVE_INDEX])
        if world.primitives[primitive, PRIMITIVE_TYPE] != PRISM:
            if _is_covered_by_part(world, primitive, ENTIRE_PRIMITIVE, low, high, clearance_m):
                return primitive
        else:
            base_m, top_m = get_height_range(world, primitive)
            half_diagonal_m = np.hypot(high[0] - low[0], high[1] - low[1]) / 2
            center_distance_m = compute_footprint_distance(world, primitive, center)[0]
            horizontal_m = max(center_distance_m + half_diagonal_m, 0.0)
            if np.hypot(horizontal_m, max(base_m - low[2], high[2] - top_m, 0.0)) < clearance_m:
                return primitive
            first, end = get_wall_range(world, primitive)
            wall = find_next_nearby_wall(world, first, end, center, center, clearance_m)
            while wall < end:
                if _is_covered_by_part(world, primitive, wall, low, high, clearance_m):
                    return primitive
                wall = find_next_nearby_wall(world, wall + 1, end, center, center, clearance_m)
        node = find_next_leaf_near_box(world, node + 1, center, center, clearance_m)
    return -1
