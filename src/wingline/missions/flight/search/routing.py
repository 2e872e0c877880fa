"""The division of lanes into tasks, and of tasks into routes that each fit one battery."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import shapely
from shapely.ops import substring

from wingline.geo.geodesy import Floats
from wingline.missions.flight.search.free_space import FreeSpace, Roadmap
from wingline.missions.flight.search.profiles import STRAIGHT_RAD
from wingline.missions.flight.search.task_graph import (
    AnnealingSchedule,
    Route,
    TaskGraph,
    expand_chains,
    resize_routes,
)
from wingline.missions.flight.search.timing import FlightTimeModel

# Routes are found for chains of tasks, which are mostly whole lanes, and refined for the tasks.
_PACKING = AnnealingSchedule(40.0, 3.0, 0.0, 1500, 200_000)
_COARSE = AnnealingSchedule(70.0, 3.0, 60.0, 8000, 600_000)
_FINE = AnnealingSchedule(10.0, 1.0, 120.0, 2500, 600_000)
_REPAIR = _FINE._replace(max_moves=200_000)
_CHAINS_PER_FLIGHT = 3.2
_PACKING_GAIN = 0.02  # The most by which the refinement is expected to shorten the routes.
_UNREACHABLE_S = 1e6
_PRIORITY_FRACTION = 0.5  # Of one sortie's lanes: those nearest the last known position.
_PRIORITY_WEIGHT = 3.0
_TRANSIT_TERRAIN_FRACTION = 0.4  # A transit follows the terrain less closely than a lane.


class LaneSection(NamedTuple):
    points_m: Floats
    lane_index: int
    start_m: float  # Along the lane.
    end_m: float


def cut_lanes(
    lanes: list[Floats], max_length_m: float, gap_m: float, start_m: Floats | None
) -> Iterator[LaneSection]:
    """Yield tasks of at most `max_length_m`, `gap_m` apart. One of them ends beside `start_m`."""
    lines = [shapely.LineString(lane) for lane in lanes]
    start = None if start_m is None else shapely.Point(start_m)
    nearest = None if start is None or not lines else shapely.distance(lines, start).argmin()
    for index, line in enumerate(lines):
        ends_m = [-gap_m / 2, line.length + gap_m / 2]
        if index == nearest and 2 * gap_m < line.project(start) < line.length - 2 * gap_m:
            ends_m.insert(1, line.project(start))
        for first_m, last_m in pairwise(ends_m):
            count = math.ceil((last_m - first_m) / max_length_m)
            for from_m, to_m in pairwise(np.linspace(first_m, last_m, count + 1).tolist()):
                part = substring(line, max(from_m + gap_m / 2, 0), to_m - gap_m / 2)
                yield LaneSection(shapely.get_coordinates(part), index, from_m, to_m)


@dataclass(frozen=True)
class RoutingLimits:
    """`terrain_s` is the time that following the terrain adds to each task."""

    capacity_s: float
    terrain_s: Floats
    max_turn_m: float  # A longer link is a transit.


class TaskRouter:
    """Routes tasks from the pads. Route r is taken to use pad r modulo the number of pads."""

    def __init__(
        self,
        sections: list[LaneSection],
        pads_m: Floats,
        space: FreeSpace,
        model: FlightTimeModel,
        limits: RoutingLimits,
        start_m: Floats | None,
    ) -> None:
        """`start_m` is the last known position, at which the first route starts."""
        self._lane_indices = [section.lane_index for section in sections]
        tasks = [section.points_m for section in sections]
        self.tasks, self.pads_m, self.limits, self.start_m = tasks, pads_m[:, :2], limits, start_m
        self.pad_index = 2 * len(tasks)  # Of the first pad, among `points_m`.
        self.points_m = np.vstack([*(task[[0, -1]] for task in tasks), self.pads_m])
        self.roadmap = Roadmap(space, self.points_m, len(pads_m))
        lengths_m = np.array([np.hypot(*np.diff(task, axis=0).T).sum() for task in tasks])
        corner_counts = np.array([len(task) - 2 for task in tasks])
        self.lengths_m = lengths_m
        task_s = lengths_m * model.pace_s_per_m + limits.terrain_s + model.stop_s * corner_counts
        link_s = self._compute_link_times_s(model)
        graph = TaskGraph(link_s, task_s, 0 * task_s, model.fixed_s, limits.capacity_s)
        from_pads_m = self.roadmap.distances_m[self.pad_index :, : self.pad_index]
        self.connected_tasks = np.flatnonzero(np.isfinite(from_pads_m).all(0).reshape(-1, 2).all(1))
        """Those to which every pad has a path. No other is routed."""
        self.graph = graph
        if start_m is not None and self.connected_tasks.size:
            self.graph = self._prioritize_tasks(start_m)

    def _compute_link_times_s(self, model: FlightTimeModel) -> Floats:
        """Return the time between any two points, with a stop wherever the heading changes."""
        distances_m, limits = self.roadmap.distances_m, self.limits
        outward_m = np.vstack([task[[0, -1]] - task[[1, -2]] for task in self.tasks]) @ [1, 1j]
        outward = np.append(outward_m / abs(outward_m), np.zeros(len(self.pads_m)))
        points_m = self.points_m @ [1, 1j]
        moves_m = (points_m - points_m[:, None]) * outward.conj()[:, None]
        needs_stop = np.abs(moves_m.imag) > STRAIGHT_RAD * moves_m.real
        terrain_s_per_m = limits.terrain_s.sum() / self.lengths_m.sum()
        pace_s_per_m = model.pace_s_per_m + _TRANSIT_TERRAIN_FRACTION * terrain_s_per_m
        link_s = distances_m * pace_s_per_m + model.stop_s * needs_stop
        link_s += model.stop_s * needs_stop.T + model.stop_s * (distances_m > limits.max_turn_m)
        return np.asarray(np.minimum(link_s, _UNREACHABLE_S))

    def _prioritize_tasks(self, start_m: Floats) -> TaskGraph:
        """Return a graph whose first sortie starts at `start_m` and covers the tasks around it."""
        graph, tasks = self.graph, self.connected_tasks
        entries = np.array([2 * task + end for task in tasks.tolist() for end in (0, 1)])
        ranges_m = np.hypot(*(self.points_m[entries] - start_m).T)
        order = tasks[ranges_m.reshape(-1, 2).mean(axis=1).argsort()]
        work_s = graph.capacity_s - self.estimate_round_trips_s()[order[0]]
        near = order[graph.task_s[order].cumsum() < _PRIORITY_FRACTION * graph.pad_count * work_s]
        penalty_s = graph.penalty_s.copy()
        penalty_s[near] = _PRIORITY_WEIGHT * graph.task_s[near]
        return replace(graph, penalty_s=penalty_s, first_entry=int(entries[ranges_m.argmin()]))

    def estimate_round_trips_s(self) -> Floats:
        """Return the time to fly each task alone, from its best pad."""
        from_pads_s = self.graph.link_s[self.pad_index :, : self.pad_index]
        both_ways_s = (from_pads_s[:, ::2] + from_pads_s[:, 1::2]).min(axis=0)
        return np.asarray(self.graph.fixed_s + both_ways_s + self.graph.task_s)

    def plan_routes(self, seed: int) -> list[Route]:
        """Return balanced routes, for the fewest sorties that are found to fit."""
        chains = self._build_chains()
        coarse = self.graph.contract_chains(chains)
        packed = coarse.build_greedy_routes()
        if len(packed) > coarse.pad_count:
            packed = coarse.improve_routes([*packed, []], _PACKING, seed)

        def balance_routes(route_count: int) -> list[Route]:
            routes = coarse.improve_routes(resize_routes(packed, route_count), _COARSE, seed)
            routes = [expand_chains(route, chains) for route in routes]
            return self.graph.improve_routes(routes, _FINE, seed)

        return self._minimize_sorties(coarse.estimate_durations_s(packed), balance_routes)

    def repair_routes(self, routes: list[Route]) -> list[Route]:
        """Return `routes` with few changes, so that each fits the battery again."""
        return self._minimize_sorties(
            self.graph.estimate_durations_s(routes),
            lambda count: self.graph.improve_routes(resize_routes(routes, count), _REPAIR, 0),
        )

    def measure_start_distance_m(self, route: Route) -> float:
        """Return the distance from the last known position to the middle of `route`."""
        assert self.start_m is not None
        return math.dist(self.points_m[route].mean(axis=0), self.start_m)

    def _build_chains(self) -> list[Route]:
        """Join the consecutive tasks of each lane, while several chains still fit one flight."""
        graph, trips_s = self.graph, self.estimate_round_trips_s()
        per_vehicle_s = graph.task_s[self.connected_tasks].sum() / graph.pad_count
        limits_s = np.minimum(graph.capacity_s - trips_s + graph.task_s, per_vehicle_s)
        chains: list[Route] = []
        chain_s, first_task = 0.0, -2 if graph.first_entry is None else graph.first_entry >> 1
        for task in self.connected_tasks.tolist():
            chain_s += graph.task_s[task]
            if (
                not chains
                or chains[-1][-1] >> 1 != task - 1
                or self._lane_indices[task] != self._lane_indices[task - 1]
                or first_task in (task, task - 1)
                or chain_s > limits_s[task] / _CHAINS_PER_FLIGHT
            ):
                chains.append([])
                chain_s = graph.task_s[task]
            chains[-1].append(2 * task)
        return chains

    def _minimize_sorties(
        self, durations_s: Floats, balance_routes: Callable[[int], list[Route]]
    ) -> list[Route]:
        """Balance over the fewest sorties that fit. `durations_s` are of routes that do fit."""
        graph, route_count = self.graph, np.count_nonzero(durations_s)
        work_s = (1 - _PACKING_GAIN) * durations_s.sum() - graph.fixed_s * route_count
        sortie_s = graph.pad_count * max(graph.capacity_s - graph.fixed_s, 1)
        max_count = math.ceil(route_count / graph.pad_count)
        min_count = min(max(math.ceil(work_s / sortie_s), 1), max_count)
        for sortie_count in sorted({min_count, (min_count + max_count + 1) // 2, max_count}):
            routes = balance_routes(sortie_count * graph.pad_count)
            if graph.estimate_durations_s(routes).max() <= graph.capacity_s:
                break
        return routes

    def get_task_path(self, entry: int) -> Floats:
        return self.tasks[entry >> 1][:: -1 if entry & 1 else 1]
