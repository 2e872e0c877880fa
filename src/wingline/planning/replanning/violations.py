"""Exact search for the limits that a replanned trajectory violates, and what its start excuses."""

import math

import numpy as np

from wingline.planning.context import PLANNER_TOLERANCE
from wingline.planning.distance_primitives import (
    compute_primitive_distance,
    compute_segment_primitive_distance,
)
from wingline.planning.geometry import compute_segment_clearance, find_nearby_primitives
from wingline.planning.jit import ZERO, FloatArray, IntArray, kernel, leaf_kernel
from wingline.planning.replanning.constraints import (
    BOUNDS,
    CLEARANCE,
    CLIMB_ANGLE,
    CLIMB_RATE,
    MOVING_CLEARANCE,
    SEPARATION,
    SPEED,
    ReplanConstraints,
    get_distance_limit_m,
    get_obstacle_track,
    measure_constraint_distance,
    subtract_obstacle_position,
)
from wingline.planning.trajectory_metrics import (
    MAX_CORNER_CUT_M,
    MAX_HOVER_SPEED_MPS,
    compute_closest_approach,
    measure_window_peaks,
)
from wingline.planning.vector3 import (
    Vector,
    add,
    compute_nearest_fraction,
    get_row,
    lerp,
    norm,
    scale,
    sub,
)

# The columns of a violation. OTHER indexes the obstacle, vehicle or axis that the rule refers to.
RULE, VEHICLE, OTHER, WORST, UNTIL = range(5)
BOUNDS_TOLERANCE_M = 1e-3
_MAX_VIOLATIONS_PER_VEHICLE = 32
_DEPTH_SAMPLES = 16
_ESCAPE_STEP_S = 0.01


@leaf_kernel
def _add_row(
    violations: FloatArray, count: int, rule: int, vehicle: int, other: int,
    value: float, until_s: float,
) -> int:  # fmt: skip
    """Merge one leg's violation into the table, and return the new row count."""
    for index in range(count - 1, -1, -1):
        row = violations[index]
        if row[RULE] == rule and row[VEHICLE] == vehicle and row[OTHER] == other:
            row[WORST] = min(row[WORST], value) if rule <= BOUNDS else max(row[WORST], value)
            row[UNTIL] = until_s
            return count
    # A full table is rejected by the caller, so its last row may be overwritten.
    row = violations[min(count, len(violations) - 1)]
    row[RULE], row[VEHICLE], row[OTHER] = rule, vehicle, other
    row[WORST], row[UNTIL] = value, until_s
    return min(count + 1, len(violations))


@leaf_kernel
def measure_velocity(velocity_mps: Vector) -> Vector:
    """Return the values that `SPEED`, `CLIMB_RATE` and `CLIMB_ANGLE` limit."""
    speed_mps, climb_mps = norm(velocity_mps), abs(velocity_mps[2])
    sine = climb_mps / speed_mps if speed_mps > MAX_HOVER_SPEED_MPS else 0.0
    return speed_mps, climb_mps, math.degrees(math.asin(sine))


@leaf_kernel
def _check_leg(
    constraints: ReplanConstraints, vehicle: int, a: Vector, b: Vector, start_s: float,
    end_s: float, cutoff_m: float, primitives: IntArray, violations: FloatArray, count: int,
) -> tuple[int, float]:  # fmt: skip
    """Check speeds, bounds and obstacles; return the row count and clearance, up to `cutoff_m`."""
    values = measure_velocity(scale(sub(b, a), 1 / (end_s - start_s)))
    limits = constraints.speed_mps, constraints.climb_rate_mps, constraints.climb_angle_deg
    for rule in (SPEED, CLIMB_RATE, CLIMB_ANGLE):
        if not values[rule - SPEED] <= limits[rule - SPEED] * (1 + PLANNER_TOLERANCE):
            count = _add_row(violations, count, rule, vehicle, ZERO, values[rule - SPEED], end_s)
    world = constraints.world
    for axis in range(3):
        distance_m = min(
            min(a[axis], b[axis]) - world.min_m[axis], world.max_m[axis] - max(a[axis], b[axis])
        )
        if distance_m < -BOUNDS_TOLERANCE_M:
            count = _add_row(violations, count, BOUNDS, vehicle, axis, distance_m, end_s)
    limit_m = constraints.clearance_m * (1 - PLANNER_TOLERANCE)
    clearance_m = compute_segment_clearance(world, a, b, max(cutoff_m, limit_m))[0]
    if clearance_m < limit_m:
        for primitive in primitives[: find_nearby_primitives(world, a, b, limit_m, primitives)]:
            distance_m = compute_segment_primitive_distance(world, primitive, a, b, limit_m)
            if distance_m <= 0:  # Inside a primitive, only the sign is exact.
                for sample in range(_DEPTH_SAMPLES + 1):
                    point_m = lerp(a, b, sample / _DEPTH_SAMPLES)
                    depth_m = compute_primitive_distance(world, primitive, point_m)[0]
                    distance_m = min(distance_m, depth_m)
            if distance_m < limit_m:
                count = _add_row(
                    violations, count, CLEARANCE, vehicle, primitive, distance_m, end_s
                )
    return count, min(clearance_m, cutoff_m)


@leaf_kernel
def _check_dynamic_obstacle(
    constraints: ReplanConstraints, vehicle: int, obstacle: int, times_s: FloatArray,
    points_m: FloatArray, violations: FloatArray, count: int,
) -> tuple[int, float]:  # fmt: skip
    """Check all legs and the final hover; `times_s` are on the flight's clock."""
    track_s, track_m = get_obstacle_track(constraints, obstacle)
    radius_m = constraints.track_radii_m[obstacle]
    limit_m = constraints.clearance_m * (1 - PLANNER_TOLERANCE)
    approach = compute_closest_approach(times_s, points_m, track_s, track_m, np.inf)
    clearance_m = approach[0] - radius_m
    for leg in range(len(times_s) if clearance_m < limit_m else 0):
        end_s = times_s[leg + 1] if leg + 1 < len(times_s) else np.inf
        approach = compute_closest_approach(times_s[leg:], points_m[leg:], track_s, track_m, end_s)
        gap_m, until_s = approach[0] - radius_m, end_s - times_s[0]
        if gap_m < limit_m:
            count = _add_row(violations, count, MOVING_CLEARANCE, vehicle, obstacle, gap_m, until_s)
    return count, clearance_m


@leaf_kernel
def _is_out_of_range(start_m: float, end_m: float, range_m: float) -> bool:
    return min(start_m, end_m) > range_m or max(start_m, end_m) < -range_m


@leaf_kernel
def _measure_gap_m(a: Vector, b: Vector, z_scale: float) -> float:
    start_m, end_m = (a[0], a[1], a[2] * z_scale), (b[0], b[1], b[2] * z_scale)
    return norm(lerp(start_m, end_m, compute_nearest_fraction(start_m, end_m)))


@leaf_kernel
def _check_pairs(
    constraints: ReplanConstraints, times_s: FloatArray, fleet_m: FloatArray, leg: int,
    separation_m: float, violations: FloatArray, count: int,
) -> tuple[int, float]:  # fmt: skip
    """Check one leg of all pairs; return the row count and the lowered `separation_m`."""
    limit_m = max(constraints.separation_m * (1 - PLANNER_TOLERANCE), 1e-9)
    z_scale = constraints.vertical_scale
    for first in range(len(fleet_m)):
        for second in range(first):
            a = sub(get_row(fleet_m[first], leg), get_row(fleet_m[second], leg))
            b = sub(get_row(fleet_m[first], leg + 1), get_row(fleet_m[second], leg + 1))
            range_m = max(separation_m, limit_m)
            if _is_out_of_range(a[0], b[0], range_m) or _is_out_of_range(a[1], b[1], range_m):
                continue
            separation_m = min(separation_m, _measure_gap_m(a, b, 1.0))
            distance_m, end_s = _measure_gap_m(a, b, z_scale), times_s[leg + 1]
            if distance_m < limit_m:
                count = _add_row(violations, count, SEPARATION, first, second, distance_m, end_s)
    return count, separation_m


@kernel
def find_violations(
    constraints: ReplanConstraints, start_s: float, times_s: FloatArray, fleet_m: FloatArray,
    initial_mps: FloatArray, leg_count: int, clearance_m: float, separation_m: float,
) -> tuple[FloatArray, bool, float, float]:  # fmt: skip
    """Check the first `leg_count` legs against every limit, and all legs against moving obstacles.

    Return one row for each violated rule and vehicle, whether the limits that no state excuses
    (acceleration, jerk, turn rate, corners) hold, and `clearance_m` and `separation_m` lowered to
    the minima found. `start_s` is the plan's start on the flight's clock.
    """
    violations = np.empty((_MAX_VIOLATIONS_PER_VEHICLE * len(fleet_m), 5))
    primitives, count = np.empty(len(constraints.world.primitives), np.int64), ZERO
    flight_times_s, is_feasible = np.empty(len(times_s)), True
    for knot in range(len(times_s)):
        flight_times_s[knot] = start_s + times_s[knot]
    for vehicle in range(len(fleet_m)):
        points_m = fleet_m[vehicle]
        is_feasible &= check_dynamics(
            constraints, times_s, points_m, get_row(initial_mps, vehicle), leg_count + 1
        )
        for leg in range(leg_count):
            count, clearance_m = _check_leg(
                constraints, vehicle, get_row(points_m, leg), get_row(points_m, leg + 1),
                times_s[leg], times_s[leg + 1], clearance_m, primitives, violations, count,
            )  # fmt: skip
        for obstacle in range(len(constraints.track_radii_m)):
            count, distance_m = _check_dynamic_obstacle(
                constraints, vehicle, obstacle, flight_times_s, points_m, violations, count
            )
            clearance_m = min(clearance_m, distance_m)
    for leg in range(leg_count):
        count, separation_m = _check_pairs(
            constraints, times_s, fleet_m, leg, separation_m, violations, count
        )
    return violations[:count], is_feasible and count < len(violations), clearance_m, separation_m


@leaf_kernel
def check_dynamics(
    constraints: ReplanConstraints,
    times_s: FloatArray,
    points_m: FloatArray,
    initial_mps: Vector,
    knot_count: int,
) -> bool:
    """Return whether `knot_count` knots meet the acceleration, jerk, turn and corner limits."""
    peaks = measure_window_peaks(
        times_s, points_m, initial_mps, constraints.acceleration_mps2, knot_count, ZERO + 1
    )
    return (
        peaks.acceleration_mps2 <= constraints.acceleration_mps2 * (1 + PLANNER_TOLERANCE)
        and peaks.jerk_mps3 <= constraints.jerk_mps3 * (1 + PLANNER_TOLERANCE)
        and peaks.turn_rate_dps <= constraints.turn_rate_dps * (1 + PLANNER_TOLERANCE)
        and peaks.corner_cut_m <= MAX_CORNER_CUT_M * (1 + PLANNER_TOLERANCE)
    )


@leaf_kernel
def measure_escape(
    constraints: ReplanConstraints, rule: int, vehicle: int, other: int, start_s: float,
    positions_m: FloatArray, velocities_mps: FloatArray, fraction: float,
) -> tuple[float, float, float, float]:  # fmt: skip
    """Evaluate `d(p + v t) + a t^2 / 2` over t >= 0, where `d` is the distance that `rule` limits.

    With `a` at the acceleration limit, its minimum is an upper bound on the minimum distance of
    any trajectory from this state. Return `d(p)`, that bound, and the minimum and its time with
    `a` at `fraction` of the limit.
    """
    position_m, velocity_mps = get_row(positions_m, vehicle), get_row(velocities_mps, vehicle)
    acceleration_mps2 = constraints.acceleration_mps2
    if rule == SEPARATION:
        position_m = sub(position_m, get_row(positions_m, other))
        velocity_mps = sub(velocity_mps, get_row(velocities_mps, other))
        acceleration_mps2 *= 2
    initial_m = bound_m = reduced_m = np.inf
    time_s = reduced_s = 0.0
    # Beyond this time the escape is faster than any approach at the speed limit.
    horizon_s = (norm(velocity_mps) + constraints.speed_mps) / (fraction * acceleration_mps2)
    while time_s <= horizon_s:
        point_m = add(position_m, scale(velocity_mps, time_s))
        if rule == MOVING_CLEARANCE:
            point_m = subtract_obstacle_position(constraints, other, point_m, start_s + time_s)
        distance_m = measure_constraint_distance(constraints, rule, other, point_m)[0]
        gain_m = acceleration_mps2 * time_s**2 / 2
        if time_s == 0:
            initial_m = distance_m
        bound_m = min(bound_m, distance_m + gain_m)
        if distance_m + fraction * gain_m < reduced_m:
            reduced_m, reduced_s = distance_m + fraction * gain_m, time_s
        # Take longer steps where the sum is too far above the limit to reach it.
        excess_m = distance_m + fraction * gain_m - get_distance_limit_m(constraints, rule)
        closing_mps = norm(velocity_mps) + constraints.speed_mps * (rule == MOVING_CLEARANCE)
        time_s += max(_ESCAPE_STEP_S, horizon_s / 5000, excess_m / max(closing_mps, 1.0) / 2)
    return initial_m, bound_m, reduced_m, reduced_s
