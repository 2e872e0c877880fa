"""An occupancy grid round the vehicle, and an A* search that finds a sub-goal out of dead ends."""

import cmath
import heapq
import math

import numpy as np
from numpy.typing import NDArray

from wingline.avoidance.perception import MARGIN_M, find_sector, set_target
from wingline.avoidance.state import SECTOR_COSINES, SECTOR_COUNT, SECTOR_SINES, VehicleState
from wingline.planning.jit import FloatArray, kernel, leaf_kernel

GRID_SIZE = 256
_CENTER = GRID_SIZE // 2
_SEARCH_PERIOD_S = 0.25
_MAX_EXPANSION_COUNT = 16_000
_HEURISTIC_WEIGHT = 1.2
_MAX_EVIDENCE, _HIT_EVIDENCE = 6, 2
_CLEARANCE_CELLS = 1.5  # The safety filter's clearance, which sets the cell size.
_BLOCKED_CELLS, _ESCAPE_CELLS, _PREFERRED_CELLS = 1.45, 0.75, 3.0
_MIN_LOOKAHEAD_CELLS, _MAX_LOOKAHEAD_CELLS = 4, 30
_OVERSHOOT_CELLS, _TIGHT_TURN_COSINE, _DETOUR_COSINE = 8.0, 0.75, 0.9
_PROXIMITY_COST = 0.35
_STALL_TIMEOUT_S, _BLOCKAGE_LIFETIME_S, _BLOCKAGE_CELLS, _MAX_BLOCKAGE_COUNT = 1.5, 25.0, 2.0, 12

_CELL_DTYPE = np.dtype([("x", "f4"), ("y", "f4"), ("evidence", "i4")])
"""The mean position of a cell's returns, in cells from the map's origin. Indices wrap round."""

GridFrame = tuple[float, float, float]
"""The origin's east and north in m, and the cell size in m."""
SubGoal = tuple[float, float, float, bool]
"""East and north in m, the path's length beyond in m, and whether it turns tightly there."""
_NO_SUB_GOAL: SubGoal = math.nan, math.nan, math.nan, False


class LocalMap:
    """Remembers the returns within `GRID_SIZE / 2` cells, and steers the target round them."""

    def __init__(self, radius_m: float) -> None:
        self._cell_m = (radius_m + MARGIN_M) / _CLEARANCE_CELLS
        self._cells = np.zeros((GRID_SIZE, GRID_SIZE), _CELL_DTYPE)
        self._previous_ranges_m = np.zeros(SECTOR_COUNT)
        self._search_grids = np.zeros((2, GRID_SIZE * GRID_SIZE), np.float32)
        self._parents = np.zeros(GRID_SIZE * GRID_SIZE, np.int32)
        self._origin_m = (math.nan, math.nan)
        self._search_time_s = -math.inf
        self._sub_goal = _NO_SUB_GOAL
        self._moved_s = math.inf
        self._blockages = np.full((_MAX_BLOCKAGE_COUNT, 3), -math.inf)  # East, north and expiry.

    def update_target(self, state: VehicleState, ranges_m: FloatArray) -> None:
        """Add the scan, and aim `state` at the sub-goal. Call it after `update_perception`."""
        if math.isnan(self._origin_m[0]):
            self._origin_m = float(state["position_m"][0]), float(state["position_m"][1])
        frame = (*self._origin_m, self._cell_m)
        _insert_scan(self._cells, frame, state, ranges_m, self._previous_ranges_m)
        if abs(state["time_s"] - self._search_time_s) >= _SEARCH_PERIOD_S:
            self._search_time_s = state["time_s"]
            self._sub_goal = _find_sub_goal(
                self._cells, self._blockages, frame, state, self._search_grids, self._parents
            )
        _aim_at_sub_goal(state, self._sub_goal)
        self._detect_stall(state)

    def _detect_stall(self, state: VehicleState) -> None:
        """Close the way ahead for a while if the vehicle stalls, as at a gap that is too narrow."""
        time_s, velocity_mps = state["time_s"], state["velocity_mps"]
        is_moving = math.hypot(velocity_mps[0], velocity_mps[1]) > 0.08 * state["speed_mps"]
        if is_moving or state["target_distance_m"] < _MIN_LOOKAHEAD_CELLS * self._cell_m:
            self._moved_s = time_s
        elif not 0 <= time_s - self._moved_s < _STALL_TIMEOUT_S:
            if time_s > self._moved_s:
                offset_m = cmath.rect(_BLOCKAGE_CELLS * self._cell_m, state["target_bearing_rad"])
                point_m = complex(*state["position_m"][:2]) + offset_m
                row = self._blockages[:, 2].argmin()
                self._blockages[row] = point_m.real, point_m.imag, time_s + _BLOCKAGE_LIFETIME_S
            self._moved_s = time_s


@leaf_kernel
def _insert_scan(
    cells: NDArray[np.void],
    frame: GridFrame,
    state: VehicleState,
    ranges_m: FloatArray,
    previous_ranges_m: FloatArray,
) -> None:
    origin_x = (state.scan_origin_m[0] - frame[0]) / frame[2]
    origin_y = (state.scan_origin_m[1] - frame[1]) / frame[2]
    for sector in range(SECTOR_COUNT):
        # One missing return may be a dropout, so free space needs two scans and both neighbors.
        free_m = state.sensor_range_m
        for neighbor in range(sector - 1, sector + 2):
            for range_m in ranges_m[neighbor % SECTOR_COUNT], previous_ranges_m[sector]:
                free_m = 0.0 if math.isnan(range_m) else min(free_m, range_m)
        for step in range(int(free_m / frame[2] - 1)):
            column = math.floor(origin_x + step * SECTOR_COSINES[sector]) % GRID_SIZE
            cell = cells[column, math.floor(origin_y + step * SECTOR_SINES[sector]) % GRID_SIZE]
            # A ray that grazes a wall crosses cells whose returns lie outside its sector.
            if cell.evidence and find_sector(cell.x - origin_x, cell.y - origin_y) == sector:
                cell.evidence -= 1
    for sector in range(SECTOR_COUNT):
        previous_ranges_m[sector] = ranges_m[sector]
        if ranges_m[sector] < _CENTER * frame[2]:
            x = origin_x + ranges_m[sector] / frame[2] * SECTOR_COSINES[sector]
            y = origin_y + ranges_m[sector] / frame[2] * SECTOR_SINES[sector]
            cell = cells[math.floor(x) % GRID_SIZE, math.floor(y) % GRID_SIZE]
            if abs(cell.x - x) + abs(cell.y - y) > 2:
                cell.evidence = 0
            gain = 0.3 if cell.evidence else 1.0
            cell.x += gain * (x - cell.x)
            cell.y += gain * (y - cell.y)
            cell.evidence = min(cell.evidence + _HIT_EVIDENCE, _MAX_EVIDENCE)


@leaf_kernel
def _add_obstacle(clearances: NDArray[np.float32], x: float, y: float) -> None:
    extent = int(_PREFERRED_CELLS)
    if extent <= x < GRID_SIZE - extent and extent <= y < GRID_SIZE - extent:
        for column in range(int(x) - extent, int(x) + extent + 1):
            for row in range(int(y) - extent, int(y) + extent + 1):
                distance = math.sqrt((column + 0.5 - x) ** 2 + (row + 0.5 - y) ** 2)
                index = column * GRID_SIZE + row
                clearances[index] = min(clearances[index], distance)


@leaf_kernel
def _compute_clearances(
    cells: NDArray[np.void], corner_x: int, corner_y: int, clearances: NDArray[np.float32]
) -> None:
    """Write each cell center's distance to the nearest return, up to `_PREFERRED_CELLS`."""
    for index in range(len(clearances)):
        clearances[index] = _PREFERRED_CELLS
    for column in range(GRID_SIZE):
        for row in range(GRID_SIZE):
            cell = cells[column, row]
            if cell.evidence:
                _add_obstacle(clearances, cell.x - corner_x, cell.y - corner_y)


@leaf_kernel
def _is_blocked(clearances: NDArray[np.float32], column: int, row: int) -> bool:
    """Cells beside the vehicle need less clearance, so that it can leave a tight spot."""
    is_beside = max(abs(column - _CENTER), abs(row - _CENTER)) <= 1
    return clearances[column * GRID_SIZE + row] < (_ESCAPE_CELLS if is_beside else _BLOCKED_CELLS)


@kernel
def _search_grid(
    grids: NDArray[np.float32],
    parents: NDArray[np.int32],
    goal: tuple[float, float],
    momentum: tuple[float, float],
) -> int:
    """Return the cell at which A* reaches `goal` or the grid's edge, or else the nearest to it.

    Near the start, a step against `momentum` costs more, which stops the route from oscillating.
    """
    clearances, costs = grids[0], grids[1]
    costs[:] = np.inf
    start = _CENTER * GRID_SIZE + _CENTER
    costs[start] = 0
    frontier, nearest, min_distance = [(0.0, start)], start, np.inf
    expansion_count = 0
    while frontier and expansion_count < _MAX_EXPANSION_COUNT:
        index = heapq.heappop(frontier)[1]
        cost = costs[index]
        if cost < 0:
            continue
        costs[index] = -1
        expansion_count += 1
        column, row = divmod(index, GRID_SIZE)
        distance = math.sqrt((goal[0] - column - 0.5) ** 2 + (goal[1] - row - 0.5) ** 2)
        if distance < 1.5 or min(column, row) <= 3 or max(column, row) >= GRID_SIZE - 4:
            return index
        if distance < min_distance:
            nearest, min_distance = index, distance
        is_near_start = max(abs(column - _CENTER), abs(row - _CENTER)) < _MIN_LOOKAHEAD_CELLS
        for dx in range(-1, 2):
            for dy in range(-1, 2):
                neighbor = index + dx * GRID_SIZE + dy
                if costs[neighbor] < 0 or _is_blocked(clearances, column + dx, row + dy):
                    continue
                length = math.sqrt(dx * dx + dy * dy)
                total = cost + length
                total += length * _PROXIMITY_COST * (_PREFERRED_CELLS - clearances[neighbor])
                if is_near_start:
                    strength = math.sqrt(momentum[0] ** 2 + momentum[1] ** 2)
                    total += strength * length - momentum[0] * dx - momentum[1] * dy
                if total < costs[neighbor]:
                    costs[neighbor], parents[neighbor] = total, index
                    east, north = goal[0] - column - dx - 0.5, goal[1] - row - dy - 0.5
                    estimate = total + _HEURISTIC_WEIGHT * math.sqrt(east**2 + north**2)
                    heapq.heappush(frontier, (estimate, neighbor))
    return nearest


@leaf_kernel
def _has_line_of_sight(clearances: NDArray[np.float32], start: complex, end: complex) -> bool:
    """Return whether a line is free. Its ends are offsets from the vehicle's cell."""
    step_count = int(2 * abs(end - start)) + 1
    for step in range(1, step_count + 1):
        point = start + (end - start) * step / step_count + (_CENTER + 0.5) * (1 + 1j)
        if _is_blocked(clearances, math.floor(point.real), math.floor(point.imag)):
            return False
    return True


@leaf_kernel
def _get_offset(index: int) -> complex:
    return complex(index // GRID_SIZE - _CENTER, index % GRID_SIZE - _CENTER)


@leaf_kernel
def _is_tight_turn(clearances: NDArray[np.float32], corner: complex, successor: complex) -> bool:
    """Return whether overshooting `corner` would miss the way to `successor`, as at a door."""
    if abs(successor - corner) < 2:
        return False
    approach, departure = corner / abs(corner), (successor - corner) / abs(successor - corner)
    for overshoot in (0.5, 1.0):
        start = corner + overshoot * _OVERSHOOT_CELLS * (approach - departure * 0.5)
        if not _has_line_of_sight(clearances, start, start + departure * 2 * _OVERSHOOT_CELLS):
            return (departure / approach).real < _TIGHT_TURN_COSINE
    return False


@kernel
def _find_sub_goal(
    cells: NDArray[np.void],
    blockages: FloatArray,
    frame: GridFrame,
    state: VehicleState,
    grids: NDArray[np.float32],
    parents: NDArray[np.int32],
) -> SubGoal:
    cell_m, clearances = frame[2], grids[0]
    corner_x = math.floor((state.position_m[0] - frame[0]) / cell_m) - _CENTER
    corner_y = math.floor((state.position_m[1] - frame[1]) / cell_m) - _CENTER
    goal_x = (state.goal_m[0] - frame[0]) / cell_m - corner_x
    goal_y = (state.goal_m[1] - frame[1]) / cell_m - corner_y
    _compute_clearances(cells, corner_x, corner_y, clearances)
    for east_m, north_m, expiry_s in blockages:
        if state.time_s < expiry_s:
            x, y = (east_m - frame[0]) / cell_m, (north_m - frame[1]) / cell_m
            _add_obstacle(clearances, x - corner_x, y - corner_y)
    goal = complex(goal_x - _CENTER - 0.5, goal_y - _CENTER - 0.5)
    if _has_line_of_sight(clearances, 0j, goal * min((_CENTER - 4) / (abs(goal) + 1e-9), 1.0)):
        return _NO_SUB_GOAL

    vx, vy = state.velocity_mps[0], state.velocity_mps[1]
    gain = (math.hypot(vx, vy) / (4 * state.acceleration_mps2) + 0.3) / cell_m
    gain /= _MIN_LOOKAHEAD_CELLS
    index = _search_grid(grids, parents, (goal_x, goal_y), (gain * vx, gain * vy))
    # Walk back from the end to the farthest cell that the vehicle can fly straight to.
    offset, remaining = _get_offset(index), abs(goal - _get_offset(index))
    successor, successor_remaining = index, remaining
    while abs(offset) > _MIN_LOOKAHEAD_CELLS and not (
        abs(offset) <= _MAX_LOOKAHEAD_CELLS and _has_line_of_sight(clearances, 0j, offset)
    ):
        index = parents[index]
        remaining += abs(_get_offset(index) - offset)
        offset = _get_offset(index)
        if remaining - successor_remaining > _OVERSHOOT_CELLS:
            successor_remaining += abs(_get_offset(parents[successor]) - _get_offset(successor))
            successor = parents[successor]
    if abs(offset) < 2:
        return _NO_SUB_GOAL
    east_m = frame[0] + (corner_x + _CENTER + offset.real + 0.5) * cell_m
    north_m = frame[1] + (corner_y + _CENTER + offset.imag + 0.5) * cell_m
    is_tight = _is_tight_turn(clearances, offset, _get_offset(successor))
    return east_m, north_m, remaining * cell_m, is_tight


@leaf_kernel
def _aim_at_sub_goal(state: VehicleState, sub_goal: SubGoal) -> None:
    east_m, north_m, remaining_m, is_tight = sub_goal
    if not math.isnan(east_m):
        offset_m = complex(east_m - state.position_m[0], north_m - state.position_m[1])
        set_target(state, cmath.phase(offset_m), abs(offset_m) + remaining_m)
        state.last_progress_s = state.time_s
        goal_m = complex(
            state.goal_m[0] - state.position_m[0], state.goal_m[1] - state.position_m[1]
        )
        # The policy has learned to pass small obstacles, and would cut a long detour short.
        if (offset_m / goal_m).real < _DETOUR_COSINE * abs(offset_m / goal_m):
            state.corner_speed_mps = state.speed_mps
        if is_tight:
            state.corner_speed_mps = math.sqrt(state.acceleration_mps2 * (abs(offset_m) + 1))
