"""Exact metrics of piecewise-linear trajectories, for the verifier and the planner."""

import math
from typing import NamedTuple

import numpy as np

from wingline.planning.jit import ZERO, FloatArray, kernel, leaf_kernel
from wingline.planning.vector3 import (
    Vector,
    clamp,
    compute_nearest_fraction,
    get_row,
    lerp,
    norm,
    scale,
    sub,
)

MAX_CORNER_CUT_M = 0.25  # how far a real vehicle may cut the corner at a knot
# Below this speed a rotorcraft is hovering, and its heading and climb angle are not limited.
MAX_HOVER_SPEED_MPS = 1.0
_LEGS_PER_BOX = 16


class KinematicPeaks(NamedTuple):
    """A trajectory's maxima. The field names match those of `SceneLimits`."""

    speed_mps: float
    climb_rate_mps: float
    acceleration_mps2: float
    jerk_mps3: float
    turn_rate_dps: float
    climb_angle_deg: float
    corner_cut_m: float


@leaf_kernel
def measure_trajectory_peaks(
    times_s: FloatArray, points_m: FloatArray, initial_mps: Vector, limit_mps2: float
) -> KinematicPeaks:
    """Return the peaks from `initial_mps` to rest. `limit_mps2` determines the corner cut."""
    return measure_window_peaks(times_s, points_m, initial_mps, limit_mps2, len(times_s), ZERO)


@leaf_kernel
def measure_window_peaks(
    times_s: FloatArray, points_m: FloatArray, initial_mps: Vector, limit_mps2: float,
    knot_count: int, first_jerk_knot: int,
) -> KinematicPeaks:  # fmt: skip
    """Measure the first `knot_count` knots and the legs that follow them.

    `first_jerk_knot` is 0 if the initial acceleration is zero, and 1 if it is unknown.
    """
    speed = climb = acceleration = jerk = turn_rate = climb_sine = velocity_step = 0.0
    earlier = before = initial_mps
    earlier_s, before_s, change_before = 0.0, 0.0, (0.0, 0.0, 0.0)
    for knot in range(knot_count):
        after, after_s = (0.0, 0.0, 0.0), 0.0
        if knot + 1 < len(times_s):
            after_s = times_s[knot + 1] - times_s[knot]
            after = scale(sub(get_row(points_m, knot + 1), get_row(points_m, knot)), 1 / after_s)
        mean_s = (before_s + after_s) / 2
        change = scale(sub(after, before), 1 / mean_s)
        speed, climb = max(speed, norm(after)), max(climb, abs(after[2]))
        acceleration = max(acceleration, norm(change))
        if knot >= first_jerk_knot:
            span_s = earlier_s + before_s + after_s
            jerk = max(jerk, 3 * norm(sub(change, change_before)) / span_s)
        across_leg = norm(sub(after, earlier)) - limit_mps2 * before_s
        velocity_step = max(velocity_step, norm(change) * mean_s, across_leg)
        if norm(after) > MAX_HOVER_SPEED_MPS:
            climb_sine = max(climb_sine, abs(after[2]) / norm(after))
        ground_speed = min(norm((after[0], after[1], 0.0)), norm((before[0], before[1], 0.0)))
        if ground_speed > MAX_HOVER_SPEED_MPS:
            cross_product = before[0] * after[1] - before[1] * after[0]
            turn = math.atan2(abs(cross_product), before[0] * after[0] + before[1] * after[1])
            turn_rate = max(turn_rate, turn / mean_s)
        earlier, before, change_before = before, after, change
        earlier_s, before_s = before_s, after_s
    if knot_count == len(times_s):
        jerk = max(jerk, 3 * norm(change_before) / earlier_s)
    return KinematicPeaks(
        speed,
        climb,
        acceleration,
        jerk,
        math.degrees(turn_rate),
        math.degrees(math.asin(min(climb_sine, 1.0))),
        velocity_step**2 / (8 * limit_mps2),
    )


@leaf_kernel
def _interpolate_before_knot(
    times_s: FloatArray, points_m: FloatArray, next_knot: int, time_s: float
) -> Vector:
    if next_knot == 0 or next_knot == len(times_s):
        return get_row(points_m, max(next_knot - 1, 0))
    fraction = (time_s - times_s[next_knot - 1]) / (times_s[next_knot] - times_s[next_knot - 1])
    a, b = get_row(points_m, next_knot - 1), get_row(points_m, next_knot)
    return lerp(a, b, clamp(fraction, 0.0, 1.0))


@leaf_kernel
def find_next_knot(times_s: FloatArray, time_s: float) -> int:
    """Return the index of the first time after `time_s`, or `len(times_s)`."""
    low, high = ZERO, len(times_s)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if times_s[middle] <= time_s else (low, middle)
    return low


@leaf_kernel
def interpolate_position(times_s: FloatArray, points_m: FloatArray, time_s: float) -> Vector:
    """Return a track's position at `time_s`; its first and last positions hold outside it."""
    return _interpolate_before_knot(times_s, points_m, find_next_knot(times_s, time_s), time_s)


@leaf_kernel
def compute_closest_approach(
    a_times_s: FloatArray,
    a_points_m: FloatArray,
    b_times_s: FloatArray,
    b_points_m: FloatArray,
    until_s: float,
) -> tuple[float, float]:
    """Return two tracks' minimum distance and its time, from `a_times_s[0]` to `until_s`."""
    min_distance_m, min_time_s, next_a, next_b = np.inf, 0.0, ZERO, ZERO
    time_s = earlier_s = a_times_s[0]
    earlier = (0.0, 0.0, 0.0)
    while time_s < np.inf:
        while next_a < len(a_times_s) and a_times_s[next_a] <= time_s:
            next_a += 1
        while next_b < len(b_times_s) and b_times_s[next_b] <= time_s:
            next_b += 1
        gap = sub(
            _interpolate_before_knot(a_times_s, a_points_m, next_a, time_s),
            _interpolate_before_knot(b_times_s, b_points_m, next_b, time_s),
        )
        fraction = compute_nearest_fraction(earlier, gap) if time_s > earlier_s else 1.0
        distance_m = norm(lerp(earlier, gap, fraction))
        if distance_m < min_distance_m:
            min_distance_m, min_time_s = distance_m, earlier_s + fraction * (time_s - earlier_s)
        if time_s >= until_s:
            break
        earlier, earlier_s, time_s = gap, time_s, until_s
        if next_a < len(a_times_s):
            time_s = min(time_s, a_times_s[next_a])
        if next_b < len(b_times_s):
            time_s = min(time_s, b_times_s[next_b])
    return min_distance_m, min_time_s


@leaf_kernel
def compute_leg_separation_m(a: FloatArray, b: FloatArray, leg: int, lead: int) -> float:
    """Return the minimum distance over `leg` of `a`, with `b` advanced by `lead` knots.

    Knot indices are clamped to each path's ends.
    """
    last_a, last_b = len(a) - 1, len(b) - 1
    near = sub(get_row(a, min(max(leg, 0), last_a)), get_row(b, min(max(leg + lead, 0), last_b)))
    far = sub(
        get_row(a, min(max(leg + 1, 0), last_a)), get_row(b, min(max(leg + lead + 1, 0), last_b))
    )
    return norm(lerp(near, far, compute_nearest_fraction(near, far)))


@kernel
def compute_fleet_separations(
    fleet_m: FloatArray, cutoff_m: float
) -> tuple[FloatArray, np.ndarray]:
    """Return each shared leg's minimum separation, capped at `cutoff_m`, and its vehicle pair."""
    vehicle_count, leg_count = len(fleet_m), fleet_m.shape[1] - 1
    gaps_m, pairs = np.full(leg_count, cutoff_m), np.zeros((leg_count, 2), np.int64)
    boxes_m = np.empty((vehicle_count, 6))
    for start in range(0, leg_count, _LEGS_PER_BOX):
        end = min(start + _LEGS_PER_BOX, leg_count)
        _fill_boxes(fleet_m, start, end, boxes_m)
        _update_min_gaps(fleet_m, start, end, boxes_m, cutoff_m, gaps_m, pairs)
    return gaps_m, pairs


@leaf_kernel
def _fill_boxes(fleet_m: FloatArray, start: int, end: int, boxes_m: FloatArray) -> None:
    """Bound each vehicle's legs relative to the middle vehicle, which keeps the boxes small."""
    for vehicle in range(len(fleet_m)):
        for axis in range(3):
            low_m, high_m = np.inf, -np.inf
            for knot in range(start, end + 1):
                relative_m = fleet_m[vehicle, knot, axis] - fleet_m[len(fleet_m) // 2, knot, axis]
                low_m, high_m = min(low_m, relative_m), max(high_m, relative_m)
            boxes_m[vehicle, axis], boxes_m[vehicle, 3 + axis] = low_m, high_m


@leaf_kernel
def _update_min_gaps(
    fleet_m: FloatArray, start: int, end: int, boxes_m: FloatArray,
    cutoff_m: float, gaps_m: FloatArray, pairs: np.ndarray,
) -> None:  # fmt: skip
    for first in range(len(fleet_m)):
        for second in range(first):
            gap_squared = 0.0
            for axis in range(3):
                above_m = boxes_m[first, axis] - boxes_m[second, 3 + axis]
                below_m = boxes_m[second, axis] - boxes_m[first, 3 + axis]
                gap_squared += max(above_m, below_m, 0.0) ** 2
            if gap_squared >= cutoff_m**2:
                continue
            for leg in range(start, end):
                gap_m = compute_leg_separation_m(fleet_m[first], fleet_m[second], leg, ZERO)
                if gap_m < gaps_m[leg]:
                    gaps_m[leg], pairs[leg, 0], pairs[leg, 1] = gap_m, second, first
