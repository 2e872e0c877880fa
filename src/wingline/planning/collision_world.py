"""A scene's static obstacles as flat arrays under a bounding volume hierarchy (BVH)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wingline.planning.jit import FloatArray, IntArray, kernel
from wingline.planning.obstacles import Obstacle, describe_obstacle, flatten_rings
from wingline.planning.scene import Bounds, Scene
from wingline.planning.vector3 import Vector, as_vector

SPHERE, CYLINDER, CONE, PRISM = range(4)
# Columns of `primitives`. X, Y, Z is the centre of a sphere, or of another primitive's base.
PRIMITIVE_TYPE, X, Y, Z, RADIUS, HEIGHT, FIRST_WALL, END_WALL = range(8)
# Columns of `bvh` that follow a node's box (min x, y, z, max x, y, z).
PRIMITIVE_INDEX, SKIP_INDEX = 6, 7
WALLS_PER_GROUP = 8  # walls per bounding box, so that queries skip most of a long outline


class CollisionWorld(NamedTuple):
    primitives: FloatArray  # one row per primitive
    # x0, y0, x1, y1 of each prism edge, then its box (the group's box, in a group's first row).
    walls: FloatArray
    # Depth-first order. PRIMITIVE_INDEX is -1 in inner nodes; SKIP_INDEX follows the subtree.
    bvh: FloatArray
    min_m: Vector
    max_m: Vector


def get_static_obstacle_indices(obstacles: Sequence[Obstacle]) -> list[int]:
    """Return the index in `obstacles` of each primitive of their collision world."""
    return [i for i, o in enumerate(obstacles) if o.type != "sphere" or not o.track]


def describe_primitive(scene: Scene, primitive: int) -> str:
    index = get_static_obstacle_indices(scene.obstacles)[primitive]
    return describe_obstacle(scene.obstacles, index)


def build_collision_world(scene: Scene) -> CollisionWorld:
    return build_world_from_obstacles(scene.obstacles, scene.bounds)


def build_world_from_obstacles(obstacles: Sequence[Obstacle], bounds: Bounds) -> CollisionWorld:
    """Build the world of the static obstacles; those with a track are omitted."""
    primitives: list[tuple[float, ...]] = []
    rings: list[list[tuple[float, float]]] = []
    wall_count = 0
    for index in get_static_obstacle_indices(obstacles):
        obstacle = obstacles[index]
        if obstacle.type == "prism":
            first_wall = wall_count
            rings += (obstacle.footprint_m, *obstacle.holes_m)
            wall_count += len(obstacle.footprint_m) + sum(map(len, obstacle.holes_m))
            base_m, height_m = obstacle.base_m, obstacle.height_m
            primitives.append((PRISM, 0, 0, base_m, 0, height_m, first_wall, wall_count))
        elif obstacle.type == "sphere":
            primitives.append((SPHERE, *(obstacle.center_m or ()), obstacle.radius_m, 0, 0, 0))
        else:
            shape = CYLINDER if obstacle.type == "cylinder" else CONE
            size_m = obstacle.radius_m, obstacle.height_m
            primitives.append((shape, *obstacle.center_m, *size_m, 0, 0))
    corners, sizes = flatten_rings(rings)
    next_corners = np.arange(1, wall_count + 1)
    next_corners[sizes.cumsum() - 1] -= sizes
    rows, walls = np.array(primitives, float), np.hstack([corners, corners[next_corners]])
    min_m, max_m = as_vector(bounds.min_m), as_vector(bounds.max_m)
    return build_world_from_primitives(rows.reshape(-1, 8), walls, min_m, max_m)


def extend_with_spheres(
    world: CollisionWorld, centers_m: FloatArray, radii_m: FloatArray | float
) -> CollisionWorld:
    """Return `world` with spheres added. A negative radius reduces the required clearance."""
    spheres = np.zeros((len(centers_m), 8))
    spheres[:, X:RADIUS], spheres[:, RADIUS] = centers_m, radii_m
    primitives = np.vstack([world.primitives, spheres])
    return build_world_from_primitives(primitives, world.walls, world.min_m, world.max_m)


@kernel
def build_world_from_primitives(
    primitives: FloatArray, walls: FloatArray, min_m: Vector, max_m: Vector
) -> CollisionWorld:
    """Build the BVH by median split along the longest axis of each node's box."""
    boxes = _compute_bounding_boxes(primitives, walls)
    bvh = np.empty((max(2 * len(primitives) - 1, 0), 8))
    order = np.arange(len(primitives))
    spans = np.zeros((len(bvh) + 1, 2), np.int64)
    spans[0, 1] = len(primitives)
    for node in range(len(bvh)):
        first, end = spans[node, 0], spans[node, 1]
        longest_axis = 0
        for axis in range(3):
            low, high = np.inf, -np.inf
            for primitive in order[first:end]:
                low, high = min(low, boxes[primitive, axis]), max(high, boxes[primitive, 3 + axis])
            bvh[node, axis], bvh[node, 3 + axis] = low, high
            if high - low > bvh[node, 3 + longest_axis] - bvh[node, longest_axis]:
                longest_axis = axis
        bvh[node, PRIMITIVE_INDEX] = order[first] if end - first == 1 else -1
        bvh[node, SKIP_INDEX] = node + 2 * (end - first) - 1
        if end - first > 1:
            middle = (first + end) // 2
            _partition(order, first, end - 1, middle, boxes, longest_axis)
            second = node + 2 * (middle - first)
            spans[node + 1, 0], spans[node + 1, 1] = first, middle
            spans[second, 0], spans[second, 1] = middle, end
    return CollisionWorld(primitives, _append_wall_boxes(walls), bvh, min_m, max_m)


@kernel
def _append_wall_boxes(walls: FloatArray) -> FloatArray:
    rows = np.empty((len(walls), 8))
    for wall in range(len(walls)):
        first = wall - wall % WALLS_PER_GROUP
        for axis in range(2):
            start, end = walls[wall, axis], walls[wall, 2 + axis]
            rows[wall, axis], rows[wall, 2 + axis] = start, end
            rows[wall, 4 + axis], rows[wall, 6 + axis] = min(start, end), max(start, end)
            rows[first, 4 + axis] = min(rows[first, 4 + axis], start, end)
            rows[first, 6 + axis] = max(rows[first, 6 + axis], start, end)
    return rows


@kernel
def _compute_bounding_boxes(primitives: FloatArray, walls: FloatArray) -> FloatArray:
    boxes = np.empty((len(primitives), 6))
    for index, primitive in enumerate(primitives):
        radius = max(primitive[RADIUS], 0.0)
        for axis in range(2):
            low, high = primitive[X + axis] - radius, primitive[X + axis] + radius
            if primitive[PRIMITIVE_TYPE] == PRISM:
                low, high = np.inf, -np.inf
                for wall in range(int(primitive[FIRST_WALL]), int(primitive[END_WALL])):
                    low, high = min(low, walls[wall, axis]), max(high, walls[wall, axis])
            boxes[index, axis], boxes[index, 3 + axis] = low, high
        vertical_radius_m = radius if primitive[PRIMITIVE_TYPE] == SPHERE else 0.0
        boxes[index, 2] = primitive[Z] - vertical_radius_m
        boxes[index, 5] = primitive[Z] + primitive[HEIGHT] + vertical_radius_m
    return boxes


@kernel
def _partition(
    order: IntArray, first: int, last: int, middle: int, boxes: FloatArray, axis: int
) -> None:
    """Partition `order` by box centre (Hoare's selection); numba's sorts compile slowly."""
    while first < last:
        pivot = boxes[order[middle], axis] + boxes[order[middle], 3 + axis]
        left, right = first, last
        while left <= right:
            while boxes[order[left], axis] + boxes[order[left], 3 + axis] < pivot:
                left += 1
            while boxes[order[right], axis] + boxes[order[right], 3 + axis] > pivot:
                right -= 1
            if left <= right:
                order[left], order[right] = order[right], order[left]
                left, right = left + 1, right - 1
        if right < middle:
            first = left
        if middle < left:
            last = right
