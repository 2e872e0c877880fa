"""Adjust the tracker's accelerations so that predicted paths keep every distance limit.

Each predicted point near a limit gives a half-space for the acceleration. Cyclic projection onto
those and onto the vehicle's limits gives the result, which the verifier still has to pass.
"""

import math
from typing import NamedTuple

import numpy as np

from wingline.planning.geometry import find_nearby_primitives
from wingline.planning.jit import ZERO, FloatArray, IntArray, kernel, leaf_kernel
from wingline.planning.replanning.constraints import (
    BOUNDS,
    CLEARANCE,
    MOVING_CLEARANCE,
    SEPARATION,
    ReplanConstraints,
    get_distance_limit_m,
    measure_constraint_distance,
    subtract_obstacle_position,
)
from wingline.planning.trajectory_metrics import MAX_HOVER_SPEED_MPS
from wingline.planning.vector3 import (
    Vector,
    add,
    clamp,
    compute_nearest_fraction,
    cross,
    dot,
    get_row,
    lerp,
    norm,
    normalize,
    scale,
    set_row,
    sub,
)

PREDICTION_POINT_COUNT = 7
# The columns of a half-space: normal . (a[VEHICLE] - a[OTHER]) >= MINIMUM. OTHER may be -1.
# Each later minimum is weaker, and overrides the earlier ones in a conflict: MINIMUM recovers from
# a violation, HOLD_MINIMUM keeps it from deepening, and FLOOR_MINIMUM does so with no more than
# _FLOOR_FRACTION of the acceleration limit. LEG is the prediction's leg.
MINIMUM, HOLD_MINIMUM, FLOOR_MINIMUM, VEHICLE, OTHER, LEG = range(3, 9)
_FLOOR_FRACTION = 0.35
_ACTIVE_RANGE_M = 0.5
# Leaving a violation demands its depth over _RECOVERY_S2, up to this fraction of the acceleration.
_RECOVERY_FRACTION, _RECOVERY_S2 = 0.3, 2.0
_SLOW_MPS = 0.3
_RECOVERY_JERK_S = 0.1
_MAX_JERK_LAG_S = 0.7
_SWEEPS = 4
_BISECTIONS = 8


class SafetyFilterWorkspace(NamedTuple):
    """The filter's inputs for one step, and its buffers."""

    offsets_s: FloatArray  # of the predicted points, from 0
    predicted_m: FloatArray  # by vehicle and offset, if each applies its feedforward
    feedforward_mps2: FloatArray
    margins_m: FloatArray  # by rule, kept beyond the limit
    relative_m: FloatArray
    ranges_m: FloatArray
    half_spaces: FloatArray
    primitive_indices: IntArray


@kernel
def allocate_workspace(
    constraints: ReplanConstraints, vehicle_count: int, margins_m: FloatArray
) -> SafetyFilterWorkspace:
    return SafetyFilterWorkspace(
        np.zeros(PREDICTION_POINT_COUNT),
        np.empty((vehicle_count, PREDICTION_POINT_COUNT, 3)),
        np.empty((vehicle_count, 3)),
        margins_m,
        np.empty((PREDICTION_POINT_COUNT, 3)),
        np.empty(vehicle_count),
        np.empty((128 * vehicle_count, 9)),
        np.empty(len(constraints.world.primitives), np.int64),
    )


@leaf_kernel
def clamp_norm(vector: Vector, maximum: float) -> Vector:
    length = norm(vector)
    return scale(vector, maximum / length) if length > maximum else vector


@leaf_kernel
def compute_jerk_lag(constraints: ReplanConstraints) -> float:
    """Return the time allowed for a change of acceleration; 0 without a jerk limit."""
    return min(constraints.acceleration_mps2 / constraints.jerk_mps3, _MAX_JERK_LAG_S)


@leaf_kernel
def _compute_max_climb(constraints: ReplanConstraints, horizontal_mps: float) -> float:
    if constraints.climb_angle_deg >= 90:
        return constraints.climb_rate_mps
    sloped_mps = 0.99 * horizontal_mps * math.tan(math.radians(constraints.climb_angle_deg))
    return min(
        constraints.climb_rate_mps, max(sloped_mps, 0.7 * (MAX_HOVER_SPEED_MPS - horizontal_mps))
    )


@leaf_kernel
def limit_acceleration(
    constraints: ReplanConstraints, velocity: Vector, acceleration: Vector, step_s: float
) -> Vector:
    """Return a nearby acceleration that keeps the limits on motion, or reduces an excess."""
    max_change = 0.9999 * constraints.acceleration_mps2 * step_s
    target = add(velocity, clamp_norm(scale(acceleration, step_s), max_change))
    xy_mps, old_xy_mps = math.hypot(target[0], target[1]), math.hypot(velocity[0], velocity[1])
    if constraints.turn_rate_dps < np.inf and max(xy_mps, old_xy_mps) > 0.3 * MAX_HOVER_SPEED_MPS:
        # The limit applies above MAX_HOVER_SPEED_MPS, and fades in below it to avoid a jerk.
        fade = max(MAX_HOVER_SPEED_MPS / max(xy_mps, old_xy_mps), 1.0) ** 3
        max_turn = 0.97 * math.radians(constraints.turn_rate_dps) * step_s * fade
        dot_product = velocity[0] * target[0] + velocity[1] * target[1]
        turn = math.atan2(cross(velocity, target)[2], dot_product)
        if abs(turn) > max_turn and old_xy_mps > 0.05:
            heading = math.atan2(velocity[1], velocity[0]) + math.copysign(max_turn, turn)
            xy_mps = max(xy_mps * math.cos(abs(turn) - max_turn), 0.0)
            target = xy_mps * math.cos(heading), xy_mps * math.sin(heading), target[2]
    # An excess shrinks by at least this much in a step, which must be gentle under a jerk limit.
    recovery = min(max_change / 2, _RECOVERY_JERK_S * constraints.jerk_mps3 * step_s)
    # Likewise, the remaining climb rate is used up gradually.
    slack = _compute_max_climb(constraints, old_xy_mps) - abs(velocity[2])
    lag_s = compute_jerk_lag(constraints)
    slack = slack * lag_s / (lag_s + step_s) if slack > 0 else min(slack + recovery, 0.0)
    max_climb = max(_compute_max_climb(constraints, xy_mps) - slack, 0.0)
    target = target[0], target[1], clamp(target[2], -max_climb, max_climb)
    target = clamp_norm(target, max(constraints.speed_mps, norm(velocity) - recovery))
    return scale(clamp_norm(sub(target, velocity), max_change), 1 / step_s)


@leaf_kernel
def _add_half_spaces(
    constraints: ReplanConstraints, workspace: SafetyFilterWorkspace, count: int,
    rule: int, vehicle: int, index: int, path_m: FloatArray,
) -> int:  # fmt: skip
    """Add half-spaces for the knots of `path_m` and the minima between them."""
    offsets_s, half_spaces = workspace.offsets_s, workspace.half_spaces
    limit_m = get_distance_limit_m(constraints, rule) + workspace.margins_m[rule]
    other = index if rule == SEPARATION else -1
    available_mps2 = constraints.acceleration_mps2 * (1 + (other >= 0))
    max_recovery_mps2 = _RECOVERY_FRACTION * constraints.acceleration_mps2
    feedforward_mps2 = get_row(workspace.feedforward_mps2, vehicle)
    if other >= 0:
        feedforward_mps2 = sub(feedforward_mps2, get_row(workspace.feedforward_mps2, other))
    initial_m = measure_constraint_distance(constraints, rule, index, get_row(path_m, ZERO))[0]
    end_m, end_normal = measure_constraint_distance(
        constraints, rule, index, get_row(path_m, len(path_m) - 1)
    )
    for leg in range(len(path_m) - 2, -1, -1):
        a, b = get_row(path_m, leg), get_row(path_m, leg + 1)
        chord = sub(b, a)
        start_m, start_normal = measure_constraint_distance(constraints, rule, index, a)
        has_minimum = (
            dot(start_normal, chord) < 0 < dot(end_normal, chord)
            and start_m + end_m - norm(chord) < 2 * (limit_m + _ACTIVE_RANGE_M)
            and rule != BOUNDS
        )
        for is_minimum in range(1 + has_minimum):
            distance_m, normal, fraction = end_m, end_normal, 1.0
            if is_minimum:
                low, high = 0.0, 1.0
                for _ in range(_BISECTIONS):
                    fraction = (low + high) / 2
                    point_m = lerp(a, b, fraction)
                    distance_m, normal = measure_constraint_distance(
                        constraints, rule, index, point_m
                    )
                    low, high = (fraction, high) if dot(normal, chord) < 0 else (low, fraction)
                normal = sub(normal, scale(chord, dot(normal, chord) / dot(chord, chord)))
                # A path through the centre has no preferred side, so it passes left.
                left = -chord[1], chord[0] + 1e-9, 0.0
                normal = normalize(normal if norm(normal) > 1e-6 else left)
            # The displacement of this point for each m/s^2 of constant acceleration.
            start_s, end_s = offsets_s[leg], offsets_s[leg + 1]
            gain_s2 = ((1 - fraction) * start_s**2 + fraction * end_s**2) / 2
            if distance_m < limit_m + _ACTIVE_RANGE_M and count < len(half_spaces):
                # Noise makes half of all violations deepen slowly; those need less acceleration.
                is_slow = limit_m > initial_m > distance_m > initial_m - _SLOW_MPS * end_s
                max_mps2 = available_mps2 * (_FLOOR_FRACTION if is_slow else 1.0)
                minimum = (min(limit_m, initial_m) - distance_m) / gain_s2
                minimum += dot(normal, feedforward_mps2)
                depth_m = max(limit_m - initial_m, 0.0)
                recovery_mps2 = min(depth_m / max(gain_s2, _RECOVERY_S2), max_recovery_mps2)
                set_row(half_spaces, count, normal)
                half_spaces[count, VEHICLE], half_spaces[count, OTHER] = vehicle, other
                half_spaces[count, MINIMUM] = min(minimum + recovery_mps2, max_mps2)
                half_spaces[count, HOLD_MINIMUM] = min(minimum, max_mps2)
                half_spaces[count, FLOOR_MINIMUM] = min(minimum, _FLOOR_FRACTION * available_mps2)
                half_spaces[count, LEG] = leg
                count += 1
        end_m, end_normal = start_m, start_normal
    return count


@leaf_kernel
def _collect_separation(
    constraints: ReplanConstraints, workspace: SafetyFilterWorkspace, count: int
) -> int:
    predicted_m, ranges_m = workspace.predicted_m, workspace.ranges_m
    relative_m, leader_m = workspace.relative_m, predicted_m[0]
    base_range_m = (constraints.separation_m / constraints.vertical_scale + _ACTIVE_RANGE_M) / 2
    # A pair is skipped unless its predicted drift relative to the leader can close the gap.
    for vehicle in range(len(predicted_m)):
        path_m, drift_m = predicted_m[vehicle], 0.0
        initial_m = sub(get_row(path_m, ZERO), get_row(leader_m, ZERO))
        for point in range(1, PREDICTION_POINT_COUNT):
            offset_m = sub(get_row(path_m, point), get_row(leader_m, point))
            drift_m = max(drift_m, norm(sub(offset_m, initial_m)))
        ranges_m[vehicle] = drift_m + base_range_m
        for other in range(vehicle):
            offset_m = sub(get_row(path_m, ZERO), get_row(predicted_m[other], ZERO))
            if dot(offset_m, offset_m) < (ranges_m[vehicle] + ranges_m[other]) ** 2:
                for point in range(PREDICTION_POINT_COUNT):
                    offset_m = sub(get_row(path_m, point), get_row(predicted_m[other], point))
                    set_row(relative_m, point, offset_m)
                count = _add_half_spaces(
                    constraints, workspace, count, SEPARATION, vehicle, other, relative_m
                )
    return count


@leaf_kernel
def _collect_obstacles(
    constraints: ReplanConstraints,
    workspace: SafetyFilterWorkspace,
    count: int,
    vehicle: int,
    time_s: float,
) -> int:
    world, path_m = constraints.world, workspace.predicted_m[vehicle]
    relative_m, indices = workspace.relative_m, workspace.primitive_indices
    for axis in range(3):
        distance_m = np.inf
        for value_m in path_m[:, axis]:
            distance_m = min(distance_m, value_m - world.min_m[axis], world.max_m[axis] - value_m)
        if distance_m < _ACTIVE_RANGE_M:
            count = _add_half_spaces(constraints, workspace, count, BOUNDS, vehicle, axis, path_m)
    for obstacle in range(len(constraints.track_radii_m)):
        for point in range(PREDICTION_POINT_COUNT):
            point_m, point_s = get_row(path_m, point), time_s + workspace.offsets_s[point]
            offset_m = subtract_obstacle_position(constraints, obstacle, point_m, point_s)
            set_row(relative_m, point, offset_m)
        count = _add_half_spaces(
            constraints, workspace, count, MOVING_CLEARANCE, vehicle, obstacle, relative_m
        )
    a, b, bulge_m = get_row(path_m, ZERO), get_row(path_m, PREDICTION_POINT_COUNT - 1), 0.0
    for point in range(1, PREDICTION_POINT_COUNT - 1):
        from_a, from_b = sub(a, get_row(path_m, point)), sub(b, get_row(path_m, point))
        bulge_m = max(bulge_m, norm(lerp(from_a, from_b, compute_nearest_fraction(from_a, from_b))))
    range_m = constraints.clearance_m + _ACTIVE_RANGE_M + bulge_m
    for index in indices[: find_nearby_primitives(world, a, b, range_m, indices)]:
        count = _add_half_spaces(constraints, workspace, count, CLEARANCE, vehicle, index, path_m)
    return count


@leaf_kernel
def _increase_component(
    constraints: ReplanConstraints,
    acceleration_mps2: Vector,
    direction: Vector,
    increase_mps2: float,
) -> Vector:
    """Increase the component along `direction`, at the expense of the others if at the limit."""
    limit_mps2, along_mps2 = constraints.acceleration_mps2, dot(acceleration_mps2, direction)
    across_mps2 = sub(acceleration_mps2, scale(direction, along_mps2))
    along_mps2 = clamp(along_mps2 + increase_mps2, -limit_mps2, limit_mps2)
    across_mps2 = clamp_norm(across_mps2, math.sqrt(limit_mps2**2 - along_mps2**2))
    return add(across_mps2, scale(direction, along_mps2))


@leaf_kernel
def _project_half_space(
    constraints: ReplanConstraints, workspace: SafetyFilterWorkspace, index: int, column: int,
    velocities_mps: FloatArray, accelerations_mps2: FloatArray,
) -> bool:  # fmt: skip
    """Move the accelerations towards one half-space, and return whether they were outside it."""
    half_space, normal = workspace.half_spaces[index], get_row(workspace.half_spaces, index)
    vehicle, other = int(half_space[VEHICLE]), int(half_space[OTHER])
    # A pair splits the deficit; whatever the second cannot apply returns to the first.
    for iteration in range(3 if other >= 0 else 1):
        deficit = half_space[column] - dot(normal, get_row(accelerations_mps2, vehicle))
        if other >= 0:
            deficit += dot(normal, get_row(accelerations_mps2, other))
        if deficit < 1e-4:
            return iteration > 0
        target = other if iteration == 1 else vehicle
        direction = normalize(scale(normal, -1.0 if iteration == 1 else 1.0))
        increase_mps2 = deficit / norm(normal) / (2 if other >= 0 and iteration == 0 else 1)
        acceleration_mps2 = _increase_component(
            constraints, get_row(accelerations_mps2, target), direction, increase_mps2
        )
        acceleration_mps2 = limit_acceleration(
            constraints, get_row(velocities_mps, target), acceleration_mps2, workspace.offsets_s[1]
        )
        set_row(accelerations_mps2, target, acceleration_mps2)
    return True


@leaf_kernel
def compute_braking_speed(distance_m: float, deceleration_mps2: float, step_s: float) -> float:
    """Return the speed after a step from which braking ends within `distance_m`.

    `distance_m` excludes the travel that the speed before the step contributes.
    """
    half_step_mps = deceleration_mps2 * step_s / 2
    braking_mps = math.sqrt(half_step_mps**2 + 2 * deceleration_mps2 * distance_m) - half_step_mps
    return min(distance_m / step_s, braking_mps)


@leaf_kernel
def _brake_for_bounds(
    constraints: ReplanConstraints, position_m: Vector, velocity_mps: Vector,
    acceleration_mps2: Vector, step_s: float,
) -> Vector:  # fmt: skip
    """Keep the vehicle able to stop inside the bounds, whatever the other half-spaces demand."""
    world, deceleration_mps2 = constraints.world, 0.99 * constraints.acceleration_mps2
    for axis in range(3):
        for sign in (-1.0, 1.0):
            outward = (sign * (axis == 0), sign * (axis == 1), sign * (axis == 2))
            face_m = world.max_m[axis] if sign > 0 else world.min_m[axis]
            outward_mps = dot(velocity_mps, outward)
            distance_m = max(sign * (face_m - position_m[axis]), 0.0) - outward_mps * step_s / 2
            max_mps = 2 * distance_m / step_s
            if distance_m > 0:
                max_mps = compute_braking_speed(distance_m, deceleration_mps2, step_s)
            max_mps2 = (max_mps - outward_mps) / step_s
            if sign * (position_m[axis] - face_m) > 0 and outward_mps < _SLOW_MPS:
                max_mps2 = max(max_mps2, -_FLOOR_FRACTION * constraints.acceleration_mps2)
            excess_mps2 = dot(acceleration_mps2, outward) - max_mps2
            if excess_mps2 > 0:
                acceleration_mps2 = _increase_component(
                    constraints, acceleration_mps2, scale(outward, -1.0), excess_mps2
                )
    return acceleration_mps2


@leaf_kernel
def filter_accelerations(
    constraints: ReplanConstraints, workspace: SafetyFilterWorkspace, time_s: float, leg_count: int,
    velocities_mps: FloatArray, accelerations_mps2: FloatArray,
) -> None:  # fmt: skip
    """Adjust `accelerations_mps2` in place, for the step that starts at flight time `time_s`.

    Only the first `leg_count` legs of the predictions count. The earliest has priority.
    """
    count = _collect_separation(constraints, workspace, ZERO)
    for vehicle in range(len(velocities_mps)):
        count = _collect_obstacles(constraints, workspace, count, vehicle, time_s)
    for column in (MINIMUM, HOLD_MINIMUM, FLOOR_MINIMUM):
        for _ in range(_SWEEPS * (1 + column - MINIMUM)):
            is_changed = False
            for leg in range(leg_count - 1, -1, -1):
                for index in range(count):
                    is_changed |= workspace.half_spaces[index, LEG] == leg and _project_half_space(
                        constraints, workspace, index, column, velocities_mps, accelerations_mps2
                    )
            if not is_changed:
                break
    for vehicle in range(len(velocities_mps)):
        acceleration_mps2 = _brake_for_bounds(
            constraints, get_row(workspace.predicted_m[vehicle], ZERO), get_row(velocities_mps,
            vehicle), get_row(accelerations_mps2, vehicle), workspace.offsets_s[1],
        )  # fmt: skip
        set_row(accelerations_mps2, vehicle, acceleration_mps2)
