"""Compiled kernels for the distances between segments, and for altitude profiles."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wingline.planning.jit import FloatArray, IntArray, leaf_kernel

_MAX_SLOPE_SEGMENTS = 60
# The fraction of a stop that passing a waypoint saves. DJI's aircraft stop at every waypoint.
_PASSING_GAIN, _CORNER_GAIN = 0.8, 0.4
_SLOPE_BEAM_S = 30.0  # A slope starts only from a level this close to the cheapest at its station.


@leaf_kernel
def _measure_gap_squared(x: float, y: float, move_x: float, move_y: float) -> float:
    """Return the squared distance of a point from a segment that starts at the origin."""
    fraction = min(max((x * move_x + y * move_y) / (move_x**2 + move_y**2 + 1e-12), 0.0), 1.0)
    return (x - fraction * move_x) ** 2 + (y - fraction * move_y) ** 2


@leaf_kernel
def _mark_near_pairs(
    first: FloatArray, second: FloatArray, radius_m: float, is_near: NDArray[np.bool_]
) -> None:
    for row in range(len(first)):
        x, y = first[row, 0], first[row, 1]
        ux, uy = first[row, 2] - x, first[row, 3] - y
        for column in range(len(second)):
            ax, ay = second[column, 0] - x, second[column, 1] - y
            bx, by = second[column, 2] - x, second[column, 3] - y
            if (
                min(ax, bx) > max(ux, 0.0) + radius_m
                or max(ax, bx) < min(ux, 0.0) - radius_m
                or min(ay, by) > max(uy, 0.0) + radius_m
                or max(ay, by) < min(uy, 0.0) - radius_m
            ):
                continue
            vx, vy = bx - ax, by - ay
            straddles = (ux * ay - uy * ax) * (ux * by - uy * bx) < 0
            crosses = straddles and (vy * ax - vx * ay) * (vx * (uy - ay) - vy * (ux - ax)) < 0
            gap_m2 = min(
                min(_measure_gap_squared(ax, ay, ux, uy), _measure_gap_squared(bx, by, ux, uy)),
                _measure_gap_squared(-ax, -ay, vx, vy),
            )
            gap_m2 = min(gap_m2, _measure_gap_squared(ux - ax, uy - ay, vx, vy))
            is_near[row, column] = crosses or gap_m2 < radius_m**2


def find_near_pairs(first: FloatArray, second: FloatArray, radius_m: float) -> NDArray[np.bool_]:
    """Return which pairs of segments are within `radius_m`. A row is a start and an end in 2D."""
    is_near = np.zeros((len(first), len(second)), bool)
    _mark_near_pairs(np.ascontiguousarray(first), np.ascontiguousarray(second), radius_m, is_near)
    return is_near


class ProfileProblem(NamedTuple):
    """A path of stations and segments. Altitudes are in levels, and costs in seconds."""

    times_s: FloatArray  # Of each station, at the cruise speed.
    is_corner: NDArray[np.bool_]
    bands: FloatArray  # At each station: the minimum and maximum level of a sloped leg.
    level_costs: FloatArray  # By segment and level; infinite where the level is blocked.
    free_ranges: IntArray  # By segment and level: the levels that a slope from there may span.
    can_pass: NDArray[np.bool_]  # By station and level: whether a level leg may start in motion.
    vertical_s: tuple[float, float]  # To climb and to descend one level.
    stop_s: float


class ProfileTables(NamedTuple):
    """The minimum costs of arriving at rest, and the parents, by station and level."""

    arrival_costs: FloatArray
    arrival_parents: IntArray  # The station and the level at which the leg started.
    departure_levels: IntArray  # The level of arrival from which each level is left.
    departure_costs: FloatArray  # At the present station.
    cruise_costs: FloatArray  # Of reaching the present station on a level leg.
    cruise_starts: IntArray


@leaf_kernel
def _relax_slopes(problem: ProfileProblem, tables: ProfileTables, start: int, level: int) -> None:
    """Relax each sloped leg from `level` at station `start` that stays in its band."""
    min_slope, max_slope, bottom, top = -math.inf, math.inf, -math.inf, math.inf
    for end in range(start + 1, min(start + _MAX_SLOPE_SEGMENTS, len(problem.times_s))):
        span_s = problem.times_s[end] - problem.times_s[start]
        min_slope = max(min_slope, (problem.bands[end, 0] - level) / span_s)
        max_slope = min(max_slope, (problem.bands[end, 1] - level) / span_s)
        bottom = max(bottom, problem.free_ranges[end - 1, level, 0])
        top = min(top, problem.free_ranges[end - 1, level, 1])
        if not (span_s > 0 and min_slope <= max_slope and bottom <= level <= top):
            return
        first = math.ceil(max(level + min_slope * span_s, bottom))
        for target in range(first, math.floor(min(level + max_slope * span_s, top)) + 1):
            rise_s = abs(target - level) * problem.vertical_s[int(target < level)]
            # The level costs at both ends stand for those along the leg.
            ends_s = problem.level_costs[start, level] + problem.level_costs[end - 1, target]
            cost = tables.departure_costs[level] + problem.stop_s + max(rise_s - span_s, 0.0)
            cost += ends_s * (end - start) / 2
            if cost < tables.arrival_costs[end, target]:
                tables.arrival_costs[end, target] = cost
                tables.arrival_parents[end, target, 0] = start
                tables.arrival_parents[end, target, 1] = level
        if problem.is_corner[end]:
            return


@leaf_kernel
def solve_profile(problem: ProfileProblem, tables: ProfileTables) -> None:
    """Fill `tables` by dynamic programming over level, sloped and vertical legs between stops."""
    segment_count, level_count = problem.level_costs.shape
    for station in range(segment_count + 1):
        best = math.inf
        for level in range(level_count):
            cost = tables.cruise_costs[level] + problem.stop_s
            if cost <= tables.arrival_costs[station, level]:
                tables.arrival_costs[station, level] = cost
                tables.arrival_parents[station, level, 0] = tables.cruise_starts[level]
                tables.arrival_parents[station, level, 1] = level
            tables.departure_costs[level] = tables.arrival_costs[station, level]
            tables.departure_levels[station, level] = level
            best = min(best, tables.arrival_costs[station, level])
        if station == segment_count:
            return
        for direction in range(2 if station else 0):  # Vertical legs up, and then down.
            cost, source = math.inf, 0
            for step in range(level_count):
                level = level_count - 1 - step if direction else step
                cost += problem.vertical_s[direction]
                sides = problem.level_costs[station - 1, level], problem.level_costs[station, level]
                if min(sides[0], sides[1]) == math.inf:
                    cost = math.inf
                if cost < tables.departure_costs[level]:
                    tables.departure_costs[level] = cost
                    tables.departure_levels[station, level] = source
                if tables.arrival_costs[station, level] + problem.stop_s < cost:
                    cost, source = tables.arrival_costs[station, level] + problem.stop_s, level
        for level in range(level_count):
            cost = tables.departure_costs[level]
            is_passing = (
                problem.can_pass[station, level]
                and tables.departure_levels[station, level] == level
            )
            gain = _CORNER_GAIN if problem.is_corner[station] else _PASSING_GAIN
            level_cost = cost - is_passing * gain * problem.stop_s
            if problem.is_corner[station] or level_cost < tables.cruise_costs[level]:
                tables.cruise_costs[level] = level_cost
                tables.cruise_starts[level] = station
            tables.cruise_costs[level] += problem.level_costs[station, level]
            is_in_band = problem.bands[station, 0] <= level <= problem.bands[station, 1]
            if is_in_band and cost < best + _SLOPE_BEAM_S:
                _relax_slopes(problem, tables, station, level)
