"""The times of a set of tasks and of the links between them, and the search for routes on them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wingline.geo.arrays import Indices
from wingline.geo.geodesy import Floats
from wingline.missions.flight.search.annealing import RoutingProblem, RoutingState, anneal_routes

type Route = list[int]  # The endpoint at which each task is entered; see `annealing`.

_NEIGHBOR_COUNT = 24
_BATTERY_SWAP_S = 180.0
_MEAN_WEIGHT = 0.3


class AnnealingSchedule(NamedTuple):
    start_temperature_s: float
    end_temperature_s: float
    balance_weight: float
    moves_per_task: int
    max_moves: int


@dataclass(frozen=True)
class TaskGraph:
    """The rows of `link_s` are the tasks' endpoints and then the pads.

    Route r uses pad r modulo `pad_count`. The first route starts with `first_entry`, and a task
    costs its `penalty_s` unless it is in the first sortie.
    """

    link_s: Floats
    task_s: Floats
    penalty_s: Floats
    fixed_s: float  # Of each flight.
    capacity_s: float
    first_entry: int | None = None

    @property
    def pad_index(self) -> int:
        return 2 * len(self.task_s)

    @property
    def pad_count(self) -> int:
        return len(self.link_s) - self.pad_index

    @cached_property
    def _neighbors(self) -> Indices:
        between_s = self.link_s[: self.pad_index, : self.pad_index]
        count = min(_NEIGHBOR_COUNT, self.pad_index - 1)
        nearest = between_s.argpartition(count, axis=1)[:, : count + 1]
        order = np.take_along_axis(between_s, nearest, axis=1).argsort(axis=1, kind="stable")
        return np.take_along_axis(nearest, order, axis=1)

    def contract_chains(self, chains: list[Route]) -> TaskGraph:
        """Return the graph that has one task for each of `chains`."""
        ends = [end for chain in chains for end in (chain[0], chain[-1] ^ 1)]
        rows = np.append(ends, np.arange(self.pad_index, len(self.link_s)))
        arrays = list(map(np.array, chains))
        task_s = [self.task_s[a >> 1].sum() + self.link_s[a[:-1] ^ 1, a[1:]].sum() for a in arrays]
        return replace(
            self,
            link_s=self.link_s[np.ix_(rows, rows)],
            task_s=np.array(task_s),
            penalty_s=np.array([self.penalty_s[array >> 1].sum() for array in arrays]),
            first_entry=None if self.first_entry is None else ends.index(self.first_entry),
        )

    def build_greedy_routes(self) -> list[Route]:
        """Start each route at the farthest task, and add the nearest until the battery is full."""
        home_s = self.link_s[self.pad_index, : self.pad_index]
        is_open = np.ones(self.pad_index, bool)
        routes: list[Route] = []
        while is_open.any():
            entry = int(np.where(is_open, home_s, -1).argmax())
            if not routes and self.first_entry is not None:
                entry = self.first_entry
            time_s = self.fixed_s + home_s[entry] + self.task_s[entry >> 1]
            routes.append([])
            while not routes[-1] or time_s + home_s[entry ^ 1] <= self.capacity_s:
                routes[-1].append(entry)
                is_open[[entry, entry ^ 1]] = False
                if not is_open.any():
                    break
                links_s = np.where(is_open, self.link_s[entry ^ 1, : self.pad_index], np.inf)
                entry = int(links_s.argmin())
                time_s += links_s[entry] + self.task_s[entry >> 1]
        return routes

    def estimate_durations_s(self, routes: list[Route]) -> Floats:
        durations_s = np.zeros(len(routes))
        for index, route in enumerate(routes):
            if route:
                pad, entries = self.pad_index + index % self.pad_count, np.array(route)
                links_s = self.link_s[np.append(pad, entries ^ 1), np.append(entries, pad)]
                durations_s[index] = self.fixed_s + links_s.sum() + self.task_s[entries >> 1].sum()
        return durations_s

    def calibrate_tasks(self, routes: list[Route], durations_s: Floats) -> TaskGraph:
        """Return a graph whose tasks are scaled, so that `routes` take `durations_s`."""
        task_s = self.task_s.copy()
        errors_s = durations_s - self.estimate_durations_s(routes)
        for route, error_s in zip(routes, errors_s, strict=True):
            if route:
                tasks = np.array(route) >> 1
                task_s[tasks] *= max(1 + error_s / task_s[tasks].sum(), 0.5)
        return replace(self, task_s=task_s)

    def improve_routes(
        self,
        routes: list[Route],
        schedule: AnnealingSchedule,
        seed: int,
        is_grouped: bool = False,
    ) -> list[Route]:
        """Return as many routes. With `is_grouped`, each sortie is balanced by itself."""
        pad_count, route_count = self.pad_count, len(routes)
        terminals = (self.pad_index + np.arange(route_count) % pad_count).repeat(2).reshape(-1, 2)
        fixed_s = np.tile([0.0, self.fixed_s], (route_count, 1))
        pinned = routes[0][:1] if routes[0][:1] == [self.first_entry] else []
        for entry in pinned:  # The first route then starts where its first task ends.
            first_s = self.link_s[self.pad_index, entry] + self.task_s[entry >> 1]
            terminals[0, 0], fixed_s[0] = entry ^ 1, self.fixed_s + first_s
            routes = [routes[0][1:], *routes[1:]]
        tasks = np.array([entry >> 1 for route in routes for entry in route], np.int64)
        problem = RoutingProblem(
            self.link_s,
            self.task_s,
            self.penalty_s * bool(pinned),
            self._neighbors,
            terminals,
            fixed_s,
            pad_count,
            self.capacity_s,
            schedule.balance_weight,
            pad_count if is_grouped else route_count,
        )
        state = RoutingState(
            np.zeros((route_count, len(tasks)), np.int64),
            np.array(list(map(len, routes)), np.int64),
            np.zeros((route_count, len(tasks), 2)),
            np.zeros((route_count, 3)),
            np.full((len(self.task_s), 2), -1),
            np.zeros((10, 4), np.int64),
            np.zeros((2, len(tasks)), np.int64),
        )
        for row, route in zip(state.entries, routes, strict=True):
            row[: len(route)] = route
        move_count = min(schedule.max_moves, schedule.moves_per_task * len(tasks))
        anneal_routes(problem, state, tasks, schedule[:2], move_count, seed)
        routes = [row[:n].tolist() for row, n in zip(state.entries, state.counts, strict=True)]
        return [pinned + routes[0], *routes[1:]]


def compute_cost_s(sorties_s: list[list[float]], vehicle_count: int) -> float:
    """Return the time to the last landing, plus a fraction of the vehicles' mean flight time."""
    mean_s = sum(map(sum, sorties_s)) / vehicle_count
    return (
        sum(map(max, sorties_s))
        + _BATTERY_SWAP_S * sum(map(any, sorties_s))
        + _MEAN_WEIGHT * mean_s
    )


def reverse_route(route: Route) -> Route:
    return [entry ^ 1 for entry in reversed(route)]


def expand_chains(route: Route, chains: list[Route]) -> Route:
    """Convert a route on the result of `contract_chains` to one on the original graph."""
    parts = (reverse_route(chains[e >> 1]) if e & 1 else chains[e >> 1] for e in route)
    return [entry for part in parts for entry in part]


def resize_routes(routes: list[Route], route_count: int) -> list[Route]:
    """Add empty routes or join the shortest. Annealing then spreads the overload."""
    routes = [list(route) for route in routes if route]
    while len(routes) > route_count:
        shortest = routes.pop(min(range(1, len(routes)), key=lambda index: len(routes[index])))
        min(routes, key=len).extend(shortest)
    return routes + [[] for _ in range(route_count - len(routes))]
