"""The exact departure times at which a motion keeps its clearance from dynamic obstacles."""

import math

import numpy as np

from wingline.planning.jit import FloatArray, leaf_kernel
from wingline.planning.vector3 import Vector, add, dot, get_row, norm, normalize, scale, sub
from wingline.planning.verifier import DynamicObstacle

_END_OF_TIME = 1e15  # in ticks; finite, so that a stationary leg has zero velocity
_MIN_INTERVAL_TICKS = 1e-6  # a shorter gap is rounding error between two adjacent conflicts
_TICKS_PER_BOX = 16
# Columns of an obstacle leg that follow its two endpoints.
_START_TICK, _END_TICK, _RADIUS = 6, 7, 8

Interval = tuple[float, float]
"""Empty if its start is not before its end."""


def build_obstacle_legs(
    obstacles: list[DynamicObstacle], tick_s: float, clearance_m: float
) -> FloatArray:
    """Return a row for each linear leg of each track, and for the rest before and after it."""
    rows = [np.empty((0, 9))]
    for _, radius_m, times_s, positions_m in obstacles:
        ticks = np.hstack([min(times_s[0] / tick_s, 0) - 1, times_s / tick_s, _END_OF_TIME])
        points_m = np.vstack([positions_m[0], positions_m, positions_m[-1]])
        radii_m = np.full(len(ticks) - 1, radius_m + clearance_m)
        rows.append(np.column_stack([points_m[:-1], points_m[1:], ticks[:-1], ticks[1:], radii_m]))
    return np.vstack(rows)


def compute_safe_intervals(motion_m: FloatArray, legs: FloatArray) -> FloatArray:
    """Return the first and last tick of each interval in which `motion_m` may depart, in order.

    A motion of one tick is a hold, which is safe throughout each interval but not between two.
    The last tick is infinite if no obstacle ends its track in the way.
    """
    motion_m, conflicts = np.ascontiguousarray(motion_m), np.empty((1024, 2))
    while (count := _find_conflicts(motion_m, legs, conflicts)) > len(conflicts):
        conflicts = np.empty((count, 2))
    starts, ends = conflicts[conflicts[:count, 0].argsort()].T
    firsts, lasts = np.maximum.accumulate(np.append(0, ends)), np.append(starts, np.inf)
    is_safe = (lasts - firsts > _MIN_INTERVAL_TICKS) & (firsts < _END_OF_TIME / 2)
    intervals = np.column_stack([np.ceil(firsts), np.floor(lasts)])[is_safe]
    return intervals[intervals[:, 0] <= intervals[:, 1]]


@leaf_kernel
def _find_conflicts(motion_m: FloatArray, legs: FloatArray, conflicts: FloatArray) -> int:
    """Write the intervals of unsafe departures that fit in `conflicts`, and count them all."""
    last_tick, count = motion_m.shape[1] - 1, 0
    duration = min(float(last_tick), 1.0)
    merged_start, merged_end = np.inf, -np.inf
    for first in range(0, max(last_tick, 1), _TICKS_PER_BOX):
        last = min(first + _TICKS_PER_BOX, last_tick)
        center, extent_m = _compute_bounding_sphere(motion_m, first, last)
        for leg in range(len(legs)):
            origin, radius_m = get_row(legs, leg), legs[leg, _RADIUS]
            leg_start = legs[leg, _START_TICK]
            leg_ticks = legs[leg, _END_TICK] - leg_start
            velocity = scale(sub((legs[leg, 3], legs[leg, 4], legs[leg, 5]), origin), 1 / leg_ticks)
            near = _clip_to_sphere(sub(origin, center), velocity, radius_m + extent_m, leg_ticks)
            if near[0] >= near[1]:
                continue
            for vehicle in range(len(motion_m)):
                for tick in range(first, max(last, first + 1)):
                    point = get_row(motion_m[vehicle], tick)
                    step = sub(get_row(motion_m[vehicle], min(tick + 1, last_tick)), point)
                    start, end = _compute_unsafe_delays(
                        sub(point, origin), step, duration, velocity, leg_ticks, radius_m
                    )
                    if start >= end:
                        continue
                    start, end = start + leg_start - tick, end + leg_start - tick
                    if start > merged_end or end < merged_start:
                        count, merged_start, merged_end = count + 1, start, end
                    merged_start, merged_end = min(merged_start, start), max(merged_end, end)
                    if count <= len(conflicts):
                        conflicts[count - 1, 0], conflicts[count - 1, 1] = merged_start, merged_end
    return count


@leaf_kernel
def _compute_bounding_sphere(motion_m: FloatArray, first: int, last: int) -> tuple[Vector, float]:
    center, extent_m = get_row(motion_m[0], (first + last) // 2), 0.0
    for vehicle in range(len(motion_m)):
        for tick in range(first, last + 1):
            extent_m = max(extent_m, norm(sub(get_row(motion_m[vehicle], tick), center)))
    return center, extent_m


@leaf_kernel
def _compute_unsafe_delays(
    gap: Vector, step: Vector, duration: float, velocity: Vector, leg_ticks: float, radius_m: float
) -> Interval:
    """Return the range of t - u over which |gap + u * step - t * velocity| < radius_m.

    The vehicle's time u is from 0 to `duration`, and the obstacle's time t from 0 to `leg_ticks`.
    That region is an ellipse clipped to a rectangle, so t - u is extreme on an edge of the
    rectangle or at a tangent of the ellipse.
    """
    start, end, backward = np.inf, -np.inf, scale(velocity, -1.0)
    for u in (0.0, duration):
        low, high = _clip_to_sphere(add(gap, scale(step, u)), backward, radius_m, leg_ticks)
        if low < high:
            start, end = min(start, low - u), max(end, high - u)
    for t in (0.0, leg_ticks):
        low, high = _clip_to_sphere(add(gap, scale(backward, t)), step, radius_m, duration)
        if low < high:
            start, end = min(start, t - high), max(end, t - low)
    relative = sub(step, velocity)
    axis = normalize(relative)
    across_gap = sub(gap, scale(axis, dot(gap, axis)))
    across_velocity = sub(backward, scale(axis, dot(backward, axis)))
    low, high = _intersect_sphere(across_gap, across_velocity, radius_m)
    for delay in (low, high):
        u = -dot(add(gap, scale(backward, delay)), axis) / norm(relative)
        if 0 <= u <= duration and 0 <= delay + u <= leg_ticks:  # False for NaN.
            start, end = min(start, delay), max(end, delay)
    return start, end


@leaf_kernel
def _clip_to_sphere(point: Vector, direction: Vector, radius_m: float, length: float) -> Interval:
    low, high = _intersect_sphere(point, direction, radius_m)
    return max(low, 0.0), min(high, length)


@leaf_kernel
def _intersect_sphere(point: Vector, direction: Vector, radius_m: float) -> Interval:
    """Return the range of s over which |point + s * direction| < radius_m."""
    speed_squared = max(dot(direction, direction), 1e-200)
    nearest = -dot(point, direction) / speed_squared
    miss = add(point, scale(direction, nearest))
    slack = radius_m * radius_m - dot(miss, miss)
    if slack <= 0:
        return np.inf, -np.inf
    half_width = math.sqrt(slack / speed_squared)
    return nearest - half_width, nearest + half_width
