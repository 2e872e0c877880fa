"""The global search: any-angle A* over cells that are subdivided only where necessary.

One priority queue holds every pair of a reached cell and an unreached neighbour. A pair is removed
when a collision-free segment connects the two, when a primitive provably blocks their shared face,
or when either is split. An empty queue therefore proves that no route exists.
"""

import heapq
from typing import NamedTuple

import numpy as np

from wingline.planning.collision_world import CollisionWorld
from wingline.planning.geometry import clamp_to_box, is_segment_clear
from wingline.planning.jit import FloatArray, IntArray, kernel, leaf_kernel
from wingline.planning.routes.spatial_subdivision import (
    CellTree,
    find_covering_primitive,
    find_free_point,
    find_neighbor_cells,
    get_cell_bounds,
    is_height_invariant,
    split_cell,
)
from wingline.planning.vector3 import Vector, clamp, get_row, lerp, norm, set_row, sub

_UNSEEN, _HAS_POINT, _NO_POINT, _COVERED, _REACHED = range(5)
_CELLS_PER_ROUTE = 24  # a route's length over the maximum cell width
_HEURISTIC_WEIGHT = 1.15  # of the remaining distance
_SMALL_CELL_COST = 0.002  # so that detours are explored before narrow gaps
_MIN_CELL_M = 1e-4


class _SearchState(NamedTuple):
    cells: CellTree
    state: IntArray
    width_m: FloatArray  # the longest side that is useful to split
    axis: IntArray  # that side's axis
    points_m: FloatArray  # a collision-free point in each cell
    predecessor: IntArray
    path_length_m: FloatArray


@leaf_kernel
def _contains_point(cells: CellTree, cell: int, point: Vector) -> bool:
    low, high = get_cell_bounds(cells, cell)
    return norm(sub(clamp_to_box(point, low, high), point)) == 0


@leaf_kernel
def _select_split_axis(
    search: _SearchState, world: CollisionWorld, cell: int, clearance_m: float
) -> None:
    low, high = get_cell_bounds(search.cells, cell)
    sides = sub(high, low)
    axis = 0 if sides[0] >= sides[1] else 1
    if sides[2] > sides[axis] and not is_height_invariant(world, low, high, clearance_m):
        axis = 2
    search.axis[cell], search.width_m[cell] = axis, sides[axis]


@leaf_kernel
def _split(
    search: _SearchState, world: CollisionWorld, cell: int, first_child: int, clearance_m: float
) -> None:
    split_cell(search.cells, cell, search.axis[cell], first_child)
    has_inherited = search.state[cell] != _REACHED
    for child in range(first_child, first_child + 2):
        _select_split_axis(search, world, child, clearance_m)
        point = get_row(search.points_m, cell)
        if not has_inherited and _contains_point(search.cells, child, point):
            has_inherited, search.state[child] = True, _REACHED
            set_row(search.points_m, child, point)
            search.predecessor[child] = search.predecessor[cell]
            search.path_length_m[child] = search.path_length_m[cell]


@leaf_kernel
def _sample_cell(
    search: _SearchState,
    world: CollisionWorld,
    cell: int,
    z_m: float,
    goal: Vector,
    clearance_m: float,
) -> None:
    """Select the cell's point; in a height-invariant cell, as near to `z_m` as possible."""
    low, high = get_cell_bounds(search.cells, cell)
    if _contains_point(search.cells, cell, goal):
        is_free, point = True, goal
    else:
        if is_height_invariant(world, low, high, clearance_m):
            height_m = clamp(z_m, low[2], high[2])
            low, high = (low[0], low[1], height_m), (high[0], high[1], height_m)
        is_free, point = find_free_point(world, low, high, clearance_m)
    set_row(search.points_m, cell, point)
    search.state[cell] = _HAS_POINT if is_free else _NO_POINT


@leaf_kernel
def _connect_cells(
    search: _SearchState, world: CollisionWorld, source: int, target: int, clearance_m: float
) -> bool:
    """Try to connect `target` to the predecessor of `source`, and then to `source` itself."""
    point = get_row(search.points_m, target)
    for origin in (search.predecessor[source], source):
        if origin >= 0 and is_segment_clear(
            world, get_row(search.points_m, origin), point, clearance_m
        ):
            leg_m = norm(sub(point, get_row(search.points_m, origin)))
            search.state[target], search.predecessor[target] = _REACHED, origin
            search.path_length_m[target] = search.path_length_m[origin] + leg_m
            return True
    return False


@leaf_kernel
def _estimate_length_m(search: _SearchState, source: int, target: int, goal: Vector) -> float:
    """Estimate the length of a route that enters `target` from `source`."""
    low, high = get_cell_bounds(search.cells, target)
    source_m = get_row(search.points_m, source)
    center = lerp(low, high, 0.5)
    via = clamp_to_box((center[0], center[1], source_m[2]), low, high)
    if search.width_m[target] > 2 * search.width_m[source]:
        via = clamp_to_box(source_m, low, high)
    origin = max(search.predecessor[source], 0) or source
    cost_m = search.path_length_m[origin] + norm(sub(via, get_row(search.points_m, origin)))
    return cost_m + _HEURISTIC_WEIGHT * norm(sub(goal, via))


@leaf_kernel
def _compute_priority(estimate_m: float, width_m: float) -> float:
    return estimate_m * (1 + _SMALL_CELL_COST * estimate_m / _CELLS_PER_ROUTE / width_m)


@leaf_kernel
def _find_blocking_primitive(
    search: _SearchState, world: CollisionWorld, source: int, target: int, clearance_m: float
) -> int:
    """Return a primitive that covers `target` or the face it shares with `source`, or -1."""
    low, high = get_cell_bounds(search.cells, target)
    if search.state[target] == _NO_POINT:
        primitive = find_covering_primitive(world, low, high, clearance_m)
        if primitive >= 0:
            search.state[target] = _COVERED
            return primitive
    source_low, source_high = get_cell_bounds(search.cells, source)
    face_low, face_high = clamp_to_box(source_low, low, high), clamp_to_box(source_high, low, high)
    return find_covering_primitive(world, face_low, face_high, clearance_m)


@kernel
def _run_search(
    search: _SearchState,
    world: CollisionWorld,
    start: Vector,
    goal: Vector,
    clearance_m: float,
    first_contacts: IntArray,
    cancel_flag: IntArray,
) -> tuple[int, bool]:
    """Return the goal's cell or -1, and whether the search proved that no route exists."""
    cells, state = search.cells, search.state
    neighbors = np.empty(len(state), np.int64)
    new_cell, count, is_proof = 0, 1, True
    _select_split_axis(search, world, new_cell, clearance_m)
    set_row(search.points_m, new_cell, start)
    state[0], search.predecessor[0] = _REACHED, -1
    while _contains_point(cells, new_cell, goal):
        if count + 2 > len(state):
            return -1, False
        _split(search, world, new_cell, count, clearance_m)
        new_cell, count = count + (state[count] != _REACHED), count + 2
    new_end = new_cell + 1
    queue = [(0.0, 0, 0, False) for _ in range(0)]
    while True:
        for cell in range(new_cell, new_end):
            for other in neighbors[: find_neighbor_cells(cells, cell, neighbors)]:
                source, target = (cell, other) if state[cell] == _REACHED else (other, cell)
                if state[source] == _REACHED and state[target] < _COVERED:
                    width_m = min(search.width_m[source], search.width_m[target])
                    estimate_m = _estimate_length_m(search, source, target, goal)
                    priority = _compute_priority(estimate_m, width_m)
                    heapq.heappush(queue, (priority, source, target, False))
        new_end = new_cell
        if not queue:
            return -1, is_proof
        if cancel_flag[0] or count + 2 > len(state):
            return -1, False
        _, source, target, has_failed = heapq.heappop(queue)
        if cells.first_child[source] or cells.first_child[target] or state[target] >= _COVERED:
            continue
        estimate_m = _estimate_length_m(search, source, target, goal)
        cell_to_split = target
        if has_failed:
            if state[target] == _HAS_POINT and search.width_m[source] > search.width_m[target]:
                cell_to_split = source
        elif search.width_m[target] <= estimate_m / _CELLS_PER_ROUTE:
            if state[target] == _UNSEEN:
                _sample_cell(search, world, target, search.points_m[source, 2], goal, clearance_m)
            has_point = state[target] == _HAS_POINT
            if has_point and _connect_cells(search, world, source, target, clearance_m):
                if _contains_point(cells, target, goal):
                    return target, False
                new_cell, new_end = target, target + 1
            else:
                primitive = _find_blocking_primitive(search, world, source, target, clearance_m)
                if primitive >= 0:
                    first_contacts[primitive] = min(first_contacts[primitive], count)
                else:  # Defer the split: another neighbour may reach the target first.
                    width_m = min(search.width_m[source], search.width_m[target]) / 2
                    priority = _compute_priority(estimate_m, width_m)
                    heapq.heappush(queue, (priority, source, target, True))
            continue
        if search.width_m[cell_to_split] < _MIN_CELL_M:
            is_proof = False
        else:
            _split(search, world, cell_to_split, count, clearance_m)
            new_cell, new_end, count = count, count + 2, count + 2


class RouteSearchResult(NamedTuple):
    route_m: FloatArray | None
    # If no route exists: the primitives that enclose the start, in order of first contact.
    blocking_primitives: list[int] | None


def search_route(
    world: CollisionWorld,
    start_m: Vector,
    goal_m: Vector,
    clearance_m: float,
    max_cells: int,
    cancel_flag: IntArray,
) -> RouteSearchResult:
    """Search for a path between two distinct, collision-free points until `cancel_flag` is set."""
    indices, lengths = np.zeros((4, max_cells), np.int64), np.zeros((2, max_cells))
    cells = CellTree(np.empty((max_cells, 6)), indices[0], np.empty(1024, np.int64))
    cells.boxes[0] = (*world.min_m, *world.max_m)
    points_m = np.empty((max_cells, 3))
    search = _SearchState(
        cells, indices[1], lengths[0], indices[2], points_m, indices[3], lengths[1]
    )
    first_contacts = np.full(len(world.primitives), max_cells)
    cell, is_proof = _run_search(
        search, world, start_m, goal_m, clearance_m, first_contacts, cancel_flag
    )
    if cell < 0:
        contact_count = np.count_nonzero(first_contacts < max_cells)
        blocking = np.argsort(first_contacts, kind="stable")[:contact_count]
        return RouteSearchResult(None, blocking.tolist() if is_proof else None)
    chain = [cell]
    while (cell := search.predecessor[cell]) >= 0:
        chain.append(cell)
    return RouteSearchResult(points_m[chain[::-1]], None)
