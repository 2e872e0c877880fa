"""A policy's observation: one row of features for each of the most obstructive primitives.

Directions are in the goal frame (forward, left, up) and lengths are in units of `length_scale_m`,
so an observation is invariant to the scene's translation, rotation and scale. Changing a row
requires a new `POLICY_FORMAT_VERSION`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wingline.planning.collision_world import PRIMITIVE_INDEX, CollisionWorld
from wingline.planning.distance_primitives import compute_primitive_distance
from wingline.planning.geometry import (
    BVH_ROOT,
    compute_point_clearance,
    compute_segment_clearance,
    find_next_leaf_near_segment,
)
from wingline.planning.jit import kernel, leaf_kernel
from wingline.planning.vector3 import Vector, add, clamp, cross, dot, norm, normalize, scale, sub

Float32Array = NDArray[np.float32]
GoalFrame = tuple[Vector, Vector, Vector]

OBSERVED_OBSTACLE_COUNT = 4  # sorted by increasing influence; an unused slot has influence 0
ACTION_DIM = 2  # steering to the left and upwards
# A row holds the features of the obstacle, of five bypasses around it, and of the vehicle.
INFLUENCE_COLUMN, MISS_DISTANCE_COLUMN, MISS_NORMAL_COLUMN = 0, 1, 2
BYPASS_COLUMN, EGO_STATE_COLUMN, FEATURE_COUNT = 16, 41, 53
STALL_TIMEOUT_STEPS = 24  # a rollout has stalled after this many steps without progress

_VIEW_LENGTH, _VIEW_RADIUS = 7.0, 2.5  # in length scales
_PASSING_GAP = 0.15  # in length scales


class RolloutState(NamedTuple):
    """One vehicle's state in the potential field."""

    position_m: Vector
    heading: Vector  # a unit vector, or zero at rest
    goal_m: Vector
    clearance_m: float
    length_scale_m: float  # the mean size of the primitives near the straight line
    obstacle_gap_m: float  # to the nearest primitive, beyond the clearance
    min_goal_distance_m: float  # the minimum so far
    steps_without_progress: float  # since min_goal_distance_m last decreased


@leaf_kernel
def compute_goal_frame(state: RolloutState) -> GoalFrame:
    """Return unit vectors towards the goal, horizontally to its left, and normal to both."""
    forward = normalize(sub(state.goal_m, state.position_m))
    horizontal = (-forward[1], forward[0], 0.0)
    left = normalize(horizontal) if norm(horizontal) > 1e-9 else (0.0, 1.0, 0.0)
    return forward, left, cross(forward, left)


@leaf_kernel
def get_node_box(world: CollisionWorld, node: int) -> tuple[Vector, Vector]:
    """Return the centre and half extents of a BVH node's box."""
    low = world.bvh[node, 0], world.bvh[node, 1], world.bvh[node, 2]
    high = world.bvh[node, 3], world.bvh[node, 4], world.bvh[node, 5]
    return scale(add(low, high), 0.5), scale(sub(high, low), 0.5)


@leaf_kernel
def _to_goal_frame(frame: GoalFrame, vector: Vector) -> Vector:
    return dot(frame[0], vector), dot(frame[1], vector), dot(frame[2], vector)


@leaf_kernel
def _apply_softsign(value: float) -> float:
    return value / (1 + abs(value))


@leaf_kernel
def _compute_bounds_distance_m(world: CollisionWorld, point: Vector, direction: Vector) -> float:
    """Return the distance to the bounds along `direction`; negative if `point` is past them."""
    min_distance_m = 1e30
    for axis in range(3):
        if abs(direction[axis]) > 1e-6:
            side_m = world.max_m[axis] if direction[axis] > 0 else world.min_m[axis]
            min_distance_m = min(min_distance_m, (side_m - point[axis]) / direction[axis])
    return min_distance_m


@leaf_kernel
def _project_onto_goal_line(state: RolloutState, center: Vector) -> Vector:
    """Return the point nearest to `center` on the segment from the vehicle to the goal."""
    line = sub(state.goal_m, state.position_m)
    fraction = dot(sub(center, state.position_m), line) / max(dot(line, line), 1e-300)
    return add(state.position_m, scale(line, clamp(fraction, 0.0, 1.0)))


@leaf_kernel
def _compute_remoteness(world: CollisionWorld, state: RolloutState, node: int) -> float:
    """Return a score that is low for a primitive near the vehicle or the line to the goal."""
    primitive = int(world.bvh[node, PRIMITIVE_INDEX])
    gap_m = compute_primitive_distance(world, primitive, state.position_m)[0] - state.clearance_m
    projected = _project_onto_goal_line(state, get_node_box(world, node)[0])
    miss_m = compute_primitive_distance(world, primitive, projected)[0] - state.clearance_m
    miss_m = min(miss_m, gap_m)
    return (max(gap_m, 0.0) / 2 + max(miss_m, 0.0)) / state.length_scale_m


@leaf_kernel
def _write_obstacle_features(
    world: CollisionWorld, state: RolloutState, frame: GoalFrame, node: int, row: Float32Array
) -> None:
    primitive, unit_m = int(world.bvh[node, PRIMITIVE_INDEX]), state.length_scale_m
    center, half = get_node_box(world, node)
    projected = _project_onto_goal_line(state, center)
    distance_m, normal = compute_primitive_distance(world, primitive, state.position_m)
    miss_m, miss_normal = compute_primitive_distance(world, primitive, projected)
    miss_normal, normal = _to_goal_frame(frame, miss_normal), _to_goal_frame(frame, normal)
    offset = _to_goal_frame(frame, scale(sub(center, state.position_m), 1 / unit_m))
    gap = (distance_m - state.clearance_m) / unit_m
    values = (
        _apply_softsign(2 * (miss_m - state.clearance_m) / unit_m),
        miss_normal[1],
        miss_normal[2],
        normal[0],
        normal[1],
        normal[2],
        _apply_softsign(gap / 2),
        1 - _apply_softsign(6 * gap),
        _apply_softsign(offset[0] / 2),
        _apply_softsign(offset[1]),
        _apply_softsign(offset[2]),
        _apply_softsign(max(half[0], half[1]) / unit_m),
        _apply_softsign(half[2] / unit_m),
        _apply_softsign(norm(sub(state.goal_m, projected)) / (2 * unit_m)),
        1.0,
    )
    for index, value in enumerate(values):
        row[MISS_DISTANCE_COLUMN + index] = value


@leaf_kernel
def _write_bypass_features(
    world: CollisionWorld, state: RolloutState, frame: GoalFrame, node: int, row: Float32Array
) -> None:
    """Write bearing, detour and clearance for left, right, over, under and the nearest side."""
    primitive, unit_m, left = int(world.bvh[node, PRIMITIVE_INDEX]), state.length_scale_m, frame[1]
    center, half = get_node_box(world, node)
    projected = _project_onto_goal_line(state, center)
    standoff_m = state.clearance_m + _PASSING_GAP * unit_m
    half_width_m = abs(left[0]) * half[0] + abs(left[1]) * half[1]
    for bypass in range(5):
        side, beyond = 1.0 if bypass % 2 == 0 else -1.0, projected
        if bypass < 2:
            lateral = scale(left, side * (half_width_m + standoff_m))
            beyond = add((center[0], center[1], projected[2]), lateral)
        elif bypass < 4:
            beyond = (projected[0], projected[1], center[2] + side * (half[2] + standoff_m))
        distance_m, normal = compute_primitive_distance(world, primitive, beyond)
        passing = add(beyond, scale(normal, standoff_m - distance_m))
        before, after = sub(passing, state.position_m), sub(state.goal_m, passing)
        detour_m = norm(before) + norm(after) - norm(add(before, after))
        gap_m = compute_point_clearance(world, passing, standoff_m)[0] - state.clearance_m
        to_bounds_m = _compute_bounds_distance_m(world, passing, normal)
        gap_m = min(gap_m, to_bounds_m + _PASSING_GAP * unit_m)
        # Another primitive can block the bypass shortly before or after the passing point.
        along = scale(sub(frame[0], scale(normal, dot(frame[0], normal))), unit_m)
        a, b = sub(passing, along), add(passing, along)
        lane_m = compute_segment_clearance(world, a, b, standoff_m)[0]
        column, bearing = BYPASS_COLUMN + 5 * bypass, normalize(before)
        row[column], row[column + 1] = dot(bearing, left), dot(bearing, frame[2])
        row[column + 2] = _apply_softsign(2 * detour_m / unit_m)
        row[column + 3] = _apply_softsign(5 * gap_m / unit_m)
        row[column + 4] = _apply_softsign(5 * (lane_m - state.clearance_m) / unit_m)


@leaf_kernel
def _write_ego_features(
    world: CollisionWorld, state: RolloutState, frame: GoalFrame, row: Float32Array
) -> None:
    position, unit_m, left = state.position_m, state.length_scale_m, frame[1]
    remaining_m = norm(sub(state.goal_m, position))
    heading = _to_goal_frame(frame, state.heading)
    values = (
        heading[0],
        heading[1],
        heading[2],
        frame[0][2],
        _apply_softsign(remaining_m / (4 * unit_m)),
        _apply_softsign((remaining_m - state.min_goal_distance_m) / unit_m),
        state.steps_without_progress / STALL_TIMEOUT_STEPS,
        _apply_softsign(state.obstacle_gap_m / unit_m),
        _apply_softsign(_compute_bounds_distance_m(world, position, left) / unit_m),
        _apply_softsign(_compute_bounds_distance_m(world, position, scale(left, -1.0)) / unit_m),
        _apply_softsign((world.max_m[2] - position[2]) / unit_m),
        _apply_softsign((position[2] - world.min_m[2]) / unit_m),
    )
    for index, value in enumerate(values):
        row[EGO_STATE_COLUMN + index] = value


@kernel
def write_observation(world: CollisionWorld, state: RolloutState, rows: Float32Array) -> None:
    """Write the last `OBSERVED_OBSTACLE_COUNT` rows, and shift earlier steps towards row 0."""
    frame = compute_goal_frame(state)
    view_m = min(_VIEW_LENGTH * state.length_scale_m, norm(sub(state.goal_m, state.position_m)))
    ahead = add(state.position_m, scale(frame[0], view_m))
    view_radius_m = _VIEW_RADIUS * state.length_scale_m
    nodes = np.empty(OBSERVED_OBSTACLE_COUNT, np.int64)
    influences = np.empty(OBSERVED_OBSTACLE_COUNT)
    for slot in range(OBSERVED_OBSTACLE_COUNT):
        influences[slot] = 0.0
    node = find_next_leaf_near_segment(world, BVH_ROOT, state.position_m, ahead, view_radius_m)
    while node < len(world.bvh):
        influence = 1 / (1 + _compute_remoteness(world, state, node))
        for slot in range(OBSERVED_OBSTACLE_COUNT):
            if influence > influences[slot]:
                if slot > 0:
                    nodes[slot - 1], influences[slot - 1] = nodes[slot], influences[slot]
                nodes[slot], influences[slot] = node, influence
        node = find_next_leaf_near_segment(world, node + 1, state.position_m, ahead, view_radius_m)

    first_row = len(rows) - OBSERVED_OBSTACLE_COUNT
    for index in range(len(rows)):
        for column in range(FEATURE_COUNT):
            source = index + OBSERVED_OBSTACLE_COUNT
            rows[index, column] = rows[source, column] if index < first_row else 0.0
    for slot in range(OBSERVED_OBSTACLE_COUNT):
        _write_ego_features(world, state, frame, rows[first_row + slot])
        if influences[slot] > 0:
            rows[first_row + slot, INFLUENCE_COLUMN] = influences[slot]
            _write_obstacle_features(world, state, frame, nodes[slot], rows[first_row + slot])
            _write_bypass_features(world, state, frame, nodes[slot], rows[first_row + slot])
