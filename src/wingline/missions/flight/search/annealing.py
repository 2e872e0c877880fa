"""Simulated annealing of the routes that fly a set of tasks, as compiled kernels.

Task t has the endpoints 2t and 2t + 1. A route lists the endpoint at which it enters each task, so
`entry ^ 1` is the exit. Every move rebuilds one or two routes from slices of the present ones, and
prefix sums give its cost in constant time.
"""

import math
from typing import NamedTuple

import numpy as np

from wingline.planning.jit import ZERO, FloatArray, IntArray, leaf_kernel

_OVERLOAD_WEIGHT = 10.0
_COOLING_STEPS = 100
_MAX_SLICE_TASKS = 12


class RoutingProblem(NamedTuple):
    """Times in seconds. The routes from `priority_route_count` on pay their tasks' `penalty_s`."""

    link_s: FloatArray  # Between any two endpoints or pads. It is symmetric.
    task_s: FloatArray
    penalty_s: FloatArray
    neighbors: IntArray  # The endpoints nearest to each endpoint.
    terminals: IntArray  # The start and the end of each route.
    fixed_s: FloatArray  # Of each route: if it is empty, and its addition if it is not.
    priority_route_count: int
    capacity_s: float
    balance_weight: float  # Of the squared excess over the mean duration of a group.
    group_size: int  # Of consecutive routes. It divides their number.


class RoutingState(NamedTuple):
    """The routes, and what is derived from them. A task in no route has the location -1."""

    entries: IntArray  # By route and position.
    counts: IntArray
    sums_s: FloatArray  # By route and position: the time of entry, and the earlier penalties.
    totals_s: FloatArray  # Each route's duration and penalty, and its group's mean duration.
    locations: IntArray  # Each task's route and position.
    slices: IntArray  # Of both routes of a move: source route, start, stop and whether reversed.
    scratch: IntArray


@leaf_kernel
def _index_route(problem: RoutingProblem, state: RoutingState, route: int) -> None:
    point, time_s, penalty_s = problem.terminals[route, 0], 0.0, 0.0
    for position in range(state.counts[route]):
        entry = state.entries[route, position]
        time_s += problem.link_s[point, entry]
        state.sums_s[route, position, 0] = time_s
        state.sums_s[route, position, 1] = penalty_s
        time_s += problem.task_s[entry >> 1]
        penalty_s += problem.penalty_s[entry >> 1]
        state.locations[entry >> 1, 0] = route
        state.locations[entry >> 1, 1] = position
        point = entry ^ 1
    time_s += problem.link_s[point, problem.terminals[route, 1]]
    state.totals_s[route, 0] = time_s + problem.fixed_s[route, min(state.counts[route], 1)]
    state.totals_s[route, 1] = penalty_s


@leaf_kernel
def _compute_cost_change(
    problem: RoutingProblem,
    state: RoutingState,
    route: int,
    side: int,
    stiffness: float,
) -> float:
    """Return the change of cost if `route` is replaced by the slices of `side`.

    `stiffness` scales the penalties for overload and imbalance, which would freeze hot routes.
    """
    point, time_s, penalty_s, is_used = problem.terminals[route, 0], 0.0, 0.0, 0
    for row in range(side * 5, side * 5 + 5):
        source, start, last = state.slices[row, 0], state.slices[row, 1], state.slices[row, 2] - 1
        if last >= start:
            head, tail = state.entries[source, start], state.entries[source, last] ^ 1
            time_s += state.sums_s[source, last, 0] - state.sums_s[source, start, 0]
            time_s += problem.task_s[tail >> 1]
            penalty_s += state.sums_s[source, last, 1] - state.sums_s[source, start, 1]
            penalty_s += problem.penalty_s[tail >> 1]
            time_s += problem.link_s[point, tail if state.slices[row, 3] else head]
            point, is_used = head if state.slices[row, 3] else tail, 1
    time_s += problem.link_s[point, problem.terminals[route, 1]] + problem.fixed_s[route, is_used]
    old_s, mean_s, capacity_s = (
        state.totals_s[route, 0],
        state.totals_s[route, 2],
        problem.capacity_s,
    )
    overload_s = max(time_s - capacity_s, 0.0) - max(old_s - capacity_s, 0.0)
    excess = max(time_s - mean_s, 0.0) ** 2 - max(old_s - mean_s, 0.0) ** 2
    excess_s = _OVERLOAD_WEIGHT * overload_s + problem.balance_weight * excess / mean_s
    change = time_s - old_s + stiffness * excess_s
    if route >= problem.priority_route_count:
        change += penalty_s - state.totals_s[route, 1]
    return change


@leaf_kernel
def _draw_length(max_count: int) -> int:
    fraction = np.random.random()
    if fraction > 0.8:
        return max_count
    return min(1 + int(fraction * fraction * 1.5 * _MAX_SLICE_TASKS), max_count)


@leaf_kernel
def _set_slice(slices: IntArray, row: int, values: tuple[int, int, int, int]) -> None:
    for column in range(4):
        slices[row, column] = values[column]


@leaf_kernel
def _draw_move(state: RoutingState, point: int, neighbor: int) -> tuple[int, int]:
    """Fill `state.slices` with a move that joins two endpoints, and return its two routes.

    A slice that starts at `point` replaces one, possibly empty, beside `neighbor`. If that is in no
    route, the slice moves to the start of a random route. Overlapping slices give a reversal.
    """
    route, index = state.locations[point >> 1, 0], state.locations[point >> 1, 1]
    count, is_entry = state.counts[route], state.entries[route, index] == point
    start, stop = index, index + 1
    if is_entry:
        stop = start + _draw_length(count - start)
    else:
        start = stop - _draw_length(stop)
    other, gap, is_exit = int(np.random.random() * len(state.counts)), 0, True
    if neighbor >= 0 and state.locations[neighbor >> 1, 0] >= 0:
        other, gap = state.locations[neighbor >> 1, 0], state.locations[neighbor >> 1, 1]
        is_exit = state.entries[other, gap] != neighbor
        gap += is_exit
    other_start = other_stop = gap
    if np.random.random() < 0.6:
        if is_exit:
            other_stop += _draw_length(state.counts[other] - gap)
        else:
            other_start -= _draw_length(gap)
    own = route, start, stop, int(is_entry != is_exit)
    swapped = other, other_start, other_stop, int(np.random.random() < 0.5)
    if route == other:
        if (other_start < stop and start < other_stop) or np.random.random() < 0.3:
            own_gap = index + (not is_entry)
            start, stop = min(own_gap, gap), max(own_gap, gap)
            own, swapped = (route, stop, stop, ZERO), (route, start, stop, ZERO + 1)
            other_start = other_stop = stop
        elif other_stop <= start:
            own, swapped = swapped, own
            start, stop, other_start, other_stop = other_start, other_stop, start, stop
    is_same = route == other
    empty = route, ZERO, ZERO, ZERO
    for row, values in enumerate(
        (
            (route, ZERO, start, ZERO),
            swapped,
            (route, stop, other_start if is_same else count, ZERO),
            own if is_same else empty,
            (route, other_stop, count, ZERO) if is_same else empty,
            (other, ZERO, other_start, ZERO),
            own,
            (other, other_stop, state.counts[other], ZERO),
        )
    ):
        _set_slice(state.slices, row, values)
    return route, other


@leaf_kernel
def _apply_move(problem: RoutingProblem, state: RoutingState, routes: tuple[int, int]) -> None:
    side_count = 1 + (routes[0] != routes[1])
    for side in range(side_count):
        count = 0
        for row in range(side * 5, side * 5 + 5):
            source, start, stop = state.slices[row, 0], state.slices[row, 1], state.slices[row, 2]
            for offset in range(stop - start):
                position = stop - 1 - offset if state.slices[row, 3] else start + offset
                state.scratch[side, count] = state.entries[source, position] ^ state.slices[row, 3]
                count += 1
        state.counts[routes[side]] = count
    for side in range(side_count):
        for position in range(state.counts[routes[side]]):
            state.entries[routes[side], position] = state.scratch[side, position]
        _index_route(problem, state, routes[side])


@leaf_kernel
def anneal_routes(
    problem: RoutingProblem,
    state: RoutingState,
    tasks: IntArray,
    temperatures_s: tuple[float, float],
    move_count: int,
    seed: int,
) -> None:
    """Improve `state`, which routes `tasks`, while cooling between the two `temperatures_s`."""
    np.random.seed(seed)
    for route in range(len(state.counts)):
        _index_route(problem, state, route)
    start_s, end_s = temperatures_s
    for step in range(_COOLING_STEPS):
        temperature_s = start_s * math.exp(math.log(end_s / start_s) * step / _COOLING_STEPS)
        stiffness = math.sqrt(end_s / temperature_s)
        for first in range(0, len(state.counts), problem.group_size):
            mean_s = 1.0
            for route in range(first, first + problem.group_size):
                mean_s += state.totals_s[route, 0] / problem.group_size
            for route in range(first, first + problem.group_size):
                state.totals_s[route, 2] = mean_s
        for _ in range(move_count // _COOLING_STEPS):
            draw = int(np.random.random() * 2 * len(tasks))
            point, neighbor = 2 * tasks[draw >> 1] + (draw & 1), -1
            fraction = np.random.random()
            if fraction < 0.97:
                neighbor = problem.neighbors[point, int(fraction**2 * problem.neighbors.shape[1])]
            route, other = _draw_move(state, point, neighbor)
            change = _compute_cost_change(problem, state, route, ZERO, stiffness)
            if other != route:
                change += _compute_cost_change(problem, state, other, ZERO + 1, stiffness)
            if change < -temperature_s * math.log(np.random.random()):
                _apply_move(problem, state, (route, other))
