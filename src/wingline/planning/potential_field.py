"""The potential field: the goal attracts, surfaces and bounds repel, and a policy steers.

Each obstacle's action is a vector perpendicular to the line to the goal. Their sum, weighted by
influence, rotates the attraction: its direction selects the side, and its length the angle.
"""

import math
from collections import deque
from typing import Any

import numpy as np

from wingline.planning.collision_world import PRIMITIVE_INDEX, CollisionWorld
from wingline.planning.distance_primitives import compute_primitive_distance
from wingline.planning.geometry import (
    BVH_ROOT,
    clamp_to_bounds,
    compute_point_clearance,
    find_next_leaf_near_segment,
    is_segment_clear,
)
from wingline.planning.jit import FloatArray, kernel, leaf_kernel
from wingline.planning.observation import (
    ACTION_DIM,
    FEATURE_COUNT,
    INFLUENCE_COLUMN,
    OBSERVED_OBSTACLE_COUNT,
    STALL_TIMEOUT_STEPS,
    Float32Array,
    RolloutState,
    compute_goal_frame,
    get_node_box,
    write_observation,
)
from wingline.planning.policy import ConstantGainPolicy, Policy, PolicyParameters, compute_actions
from wingline.planning.vector3 import (
    Vector,
    add,
    as_vector,
    clamp,
    dot,
    norm,
    normalize,
    scale,
    set_row,
    sub,
)

MAX_ROLLOUT_STEPS = 500
MAX_TURN_RAD = math.radians(70)  # of heading, in one step
MAX_PITCH_CHANGE_RAD = math.radians(50)  # of climb angle, in one step
MAX_CLIMB_ANGLE_RAD = math.radians(60)  # unless the goal itself lies steeper

_MAX_STEERING_RAD = math.radians(160)
_STANDOFF = 0.02  # in length scales beyond the clearance, where repulsion balances attraction
_SMOOTHING_STEPS = 5


@leaf_kernel
def create_rollout_state(
    world: CollisionWorld, start_m: Vector, goal_m: Vector, clearance_m: float
) -> RolloutState:
    """Return a state at rest, scaled by the mean size of the primitives near the straight line."""
    clearance_m = max(clearance_m, 1e-6)  # The exact check needs a positive one.
    distance_m = max(norm(sub(goal_m, start_m)), 1e-6)
    total_m, count = 0.0, 0
    radius_m = clearance_m + distance_m / 10
    node = find_next_leaf_near_segment(world, BVH_ROOT, start_m, goal_m, radius_m)
    while node < len(world.bvh):
        half = get_node_box(world, node)[1]
        total_m, count = total_m + (half[0] + half[1]) / 2 + clearance_m, count + 1
        node = find_next_leaf_near_segment(world, node + 1, start_m, goal_m, radius_m)
    unit_m = clamp(total_m / count if count else distance_m, distance_m / 120, distance_m / 3)
    gap_m = compute_point_clearance(world, start_m, clearance_m + 3 * unit_m)[0] - clearance_m
    return RolloutState(
        start_m, (0.0, 0.0, 0.0), goal_m, clearance_m, unit_m, gap_m, distance_m, 0.0
    )


@leaf_kernel
def compute_step_length_m(state: RolloutState) -> float:
    """Return a step length that is shorter near an obstacle or the goal."""
    remaining_m = norm(sub(state.goal_m, state.position_m))
    return min(0.35 * state.length_scale_m + 0.45 * state.obstacle_gap_m, remaining_m)


@leaf_kernel
def compute_field_direction(
    world: CollisionWorld,
    state: RolloutState,
    rows: Float32Array,
    actions: Float32Array,
    step_m: float,
) -> Vector:
    """Return the unit direction of the field's total force."""
    forward, left, up = compute_goal_frame(state)
    lateral = (0.0, 0.0, 0.0)
    for slot in range(OBSERVED_OBSTACLE_COUNT):
        steering = add(scale(left, float(actions[slot, 0])), scale(up, float(actions[slot, 1])))
        influence = float(rows[len(rows) - OBSERVED_OBSTACLE_COUNT + slot, INFLUENCE_COLUMN])
        lateral = add(lateral, scale(steering, influence))
    angle_rad = min(norm(lateral) * (1 + norm(lateral)) * math.pi / 4, _MAX_STEERING_RAD)
    force = add(scale(forward, math.cos(angle_rad)), scale(normalize(lateral), math.sin(angle_rad)))

    # Each surface repels just enough for this step to end outside its standoff. One repulsion can
    # cancel another, so they are iterated. The standoff grows while the rollout makes no progress,
    # which moves it out of a concave corner.
    standoff_m = _STANDOFF * (1 + state.steps_without_progress) * state.length_scale_m
    position, required_m = state.position_m, state.clearance_m + standoff_m
    for _ in range(6):
        previous_force = force
        node = find_next_leaf_near_segment(world, BVH_ROOT, position, position, required_m + step_m)
        while node < len(world.bvh):
            primitive = int(world.bvh[node, PRIMITIVE_INDEX])
            distance_m, normal = compute_primitive_distance(world, primitive, position)
            repulsion = min((required_m - distance_m) / step_m, 0.5) - dot(force, normal)
            force = add(force, scale(normal, max(repulsion, 0.0)))
            node = find_next_leaf_near_segment(
                world, node + 1, position, position, required_m + step_m
            )
        target = clamp_to_bounds(world, add(position, scale(force, step_m)))
        force = normalize(sub(target, position))
        force = _clamp_direction(state, (0.0, 0.0, 0.0), force)
        if dot(force, previous_force) > 1 - 1e-9:
            break
    return force


@leaf_kernel
def compute_turn_angles(heading: Vector, direction: Vector) -> tuple[float, float]:
    """Return the changes of heading and climb angle in radians; zero when starting from rest."""
    if norm(heading) == 0:
        return 0.0, 0.0
    sine = heading[0] * direction[1] - heading[1] * direction[0]
    cosine = heading[0] * direction[0] + heading[1] * direction[1]
    pitch_rad = _compute_climb_angle_rad(direction) - _compute_climb_angle_rad(heading)
    return math.atan2(sine, cosine + 1e-12), pitch_rad


@leaf_kernel
def _compute_climb_angle_rad(direction: Vector) -> float:
    return math.asin(clamp(direction[2], -1.0, 1.0))


@leaf_kernel
def _clamp_direction(state: RolloutState, heading: Vector, direction: Vector) -> Vector:
    """Clamp `direction` to the climb angle limit, and to the turn limits from `heading`."""
    turn_rad, pitch_rad = compute_turn_angles(heading, direction)
    heading_rad = math.atan2(direction[1], direction[0])
    heading_rad += clamp(turn_rad, -MAX_TURN_RAD, MAX_TURN_RAD) - turn_rad
    allowed_pitch_rad = clamp(pitch_rad, -MAX_PITCH_CHANGE_RAD, MAX_PITCH_CHANGE_RAD)
    climb_rad = _compute_climb_angle_rad(direction) + allowed_pitch_rad - pitch_rad
    goal_climb_rad = _compute_climb_angle_rad(compute_goal_frame(state)[0])
    max_climb_rad = max(MAX_CLIMB_ANGLE_RAD, abs(goal_climb_rad))
    climb_rad = clamp(climb_rad, -max_climb_rad, max_climb_rad)
    horizontal = math.cos(climb_rad)
    east, north = horizontal * math.cos(heading_rad), horizontal * math.sin(heading_rad)
    return east, north, math.sin(climb_rad)


@leaf_kernel
def advance_rollout_state(
    world: CollisionWorld, state: RolloutState, direction: Vector, step_m: float
) -> RolloutState:
    """Take one step within the kinematic limits. If it is blocked, shorten it or only turn."""
    heading, position = _clamp_direction(state, state.heading, direction), state.position_m
    for _ in range(5):
        target = clamp_to_bounds(world, add(position, scale(heading, step_m)))
        # Overflowing weights give NaN, which would pass the collision check.
        is_finite = math.isfinite(norm(heading))
        if is_finite and is_segment_clear(world, position, target, state.clearance_m):
            position = target
            break
        step_m /= 2
    clearance_m, unit_m = state.clearance_m, state.length_scale_m
    gap_m = compute_point_clearance(world, position, clearance_m + 3 * unit_m)[0] - clearance_m
    closest_m, stalled_steps = norm(sub(state.goal_m, position)), 0.0
    if closest_m > state.min_goal_distance_m - 0.05 * unit_m:
        closest_m, stalled_steps = state.min_goal_distance_m, state.steps_without_progress + 1
    return RolloutState(
        position, heading, state.goal_m, clearance_m, unit_m, gap_m, closest_m, stalled_steps
    )


@leaf_kernel
def has_line_of_sight(world: CollisionWorld, state: RolloutState) -> bool:
    return is_segment_clear(world, state.position_m, state.goal_m, state.clearance_m)


@kernel
def _run_rollout(
    world: CollisionWorld,
    start_m: Vector,
    goal_m: Vector,
    clearance_m: float,
    parameters: PolicyParameters,
    rows: Float32Array,
    actions: Float32Array,
    points: FloatArray,
) -> tuple[int, bool]:
    state = create_rollout_state(world, start_m, goal_m, clearance_m)
    set_row(points, BVH_ROOT, start_m)
    count = BVH_ROOT + 1
    for _ in range(MAX_ROLLOUT_STEPS):
        if has_line_of_sight(world, state):
            set_row(points, count, goal_m)
            return count + 1, True
        if state.steps_without_progress >= STALL_TIMEOUT_STEPS or state.obstacle_gap_m < 0:
            break
        write_observation(world, state, rows)
        compute_actions(parameters, rows, actions)
        step_m, previous_m = compute_step_length_m(state), state.position_m
        direction = compute_field_direction(world, state, rows, actions, step_m)
        state = advance_rollout_state(world, state, direction, step_m)
        if norm(sub(state.position_m, previous_m)) > 0:
            set_row(points, count, state.position_m)
            count += 1
    return count, False


def _allocate_buffers(parameters: PolicyParameters) -> tuple[Float32Array, Float32Array]:
    row_count = parameters.history_length * OBSERVED_OBSTACLE_COUNT
    rows = np.zeros((row_count, FEATURE_COUNT), np.float32)
    return rows, np.zeros((OBSERVED_OBSTACLE_COUNT, ACTION_DIM), np.float32)


def run_policy_rollout(
    world: CollisionWorld,
    start_m: Any,
    goal_m: Any,
    clearance_m: float,
    policy: Policy | ConstantGainPolicy,
) -> tuple[FloatArray, bool]:
    """Return the policy's route between two points in bounds, and whether it reached the goal.

    Every leg keeps the clearance and the bounds. With line of sight to the goal, the last leg goes
    straight to it. A stalled rollout ends at its last position.
    """
    points = np.empty((MAX_ROLLOUT_STEPS + 1, 3))
    parameters = policy.kernel_parameters
    scenario = world, as_vector(start_m), as_vector(goal_m), float(clearance_m)
    count, has_arrived = _run_rollout(*scenario, parameters, *_allocate_buffers(parameters), points)
    return points[:count], has_arrived


def smooth_direction(direction: Vector, mean_direction: Vector) -> Vector:
    """Halve a turn of more than 45° from `mean_direction`, as the papers do."""
    if dot(direction, normalize(mean_direction)) >= math.cos(math.pi / 4):
        return direction
    blend = add(direction, normalize(mean_direction))
    return normalize(blend) if norm(blend) > 1e-9 else direction


def follow_targets(
    world: CollisionWorld,
    start_m: Any,
    targets_m: FloatArray,
    step_m: float,
    clearance_m: float,
    policy: Policy | ConstantGainPolicy,
    smooth: bool = True,
) -> FloatArray:
    """Simulate the papers' follower: from `start_m`, one field step towards each target."""
    goal_m = as_vector(targets_m[-1])
    state = create_rollout_state(world, as_vector(start_m), goal_m, float(clearance_m))
    rows, actions = _allocate_buffers(policy.kernel_parameters)
    points, headings = [state.position_m], deque([state.heading], _SMOOTHING_STEPS)
    for target_m in targets_m:
        remaining_m = math.dist(target_m, state.position_m)
        state = state._replace(
            goal_m=as_vector(target_m), min_goal_distance_m=remaining_m, steps_without_progress=0.0
        )
        if remaining_m > 0:
            write_observation(world, state, rows)
            compute_actions(policy.kernel_parameters, rows, actions)
            actions *= not has_line_of_sight(world, state)
            direction = compute_field_direction(world, state, rows, actions, float(step_m))
            if smooth:
                direction = smooth_direction(direction, as_vector(np.mean(headings, axis=0)))
            state = advance_rollout_state(world, state, direction, float(step_m))
            headings.append(state.heading)
        points.append(state.position_m)
    return np.array(points)
