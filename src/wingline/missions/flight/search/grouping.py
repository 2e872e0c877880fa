"""The division of routes into sorties whose flights seldom cross, and take similar times."""

from typing import NamedTuple

import numpy as np
import shapely

from wingline.geo.arrays import Indices
from wingline.geo.geodesy import Floats
from wingline.missions.flight.search.kernels import find_near_pairs
from wingline.missions.flight.search.routing import TaskRouter
from wingline.missions.flight.search.task_graph import Route, TaskGraph, compute_cost_s

_CROSSING_COST_S = 20.0
_MAX_CROSSING_COUNT = 3
_CROSSING_RADIUS_M = 0.01  # Paths that are merely close can be steered apart.
_PAD_RADIUS_M = 10.0  # All routes meet at the pads, which is no crossing.
_OVERLOAD_WEIGHT = 5.0


class GroupedRoutes(NamedTuple):
    """Each `len(router.pads_m)` consecutive routes, some of which may be empty, are a sortie."""

    cost_s: float  # An estimate of `compute_cost_s`, which includes the crossings.
    routes: list[Route]


def group_routes(
    router: TaskRouter, graph: TaskGraph, routes: list[Route], spread_weight: float = 1
) -> GroupedRoutes:
    """Group `routes`, whose durations `graph` estimates. A last known position fixes the order.

    `spread_weight` scales the differences between a sortie's durations, which rebalancing reduces.
    """
    pad_count = graph.pad_count
    if router.start_m is not None and routes[0][:1] != [graph.first_entry]:
        routes = sorted(filter(None, routes), key=router.measure_start_distance_m)
    routes = routes + [[]] * (-len(routes) % pad_count)
    durations_s, crossings_s = graph.estimate_durations_s(routes), _cost_crossings_s(router, routes)
    orders = [np.arange(len(routes))]
    if router.start_m is None and 1 < pad_count < len(routes):
        spreads_s = spread_weight * np.abs(durations_s[:, None] - durations_s) / pad_count
        orders.append(_partition_routes(spreads_s + crossings_s + crossings_s.T, pad_count))
    results = []
    for order in orders:
        delays_s = _sum_sortie_delays_s(crossings_s[np.ix_(order, order)], pad_count)
        sorties_s = (durations_s[order] + delays_s).reshape(-1, pad_count)
        sorties_s += (1 - spread_weight) * (sorties_s.mean(axis=1, keepdims=True) - sorties_s)
        overload_s = float(np.maximum(durations_s - graph.capacity_s, 0).sum())
        cost_s = compute_cost_s(sorties_s.tolist(), pad_count) + _OVERLOAD_WEIGHT * overload_s
        results.append(GroupedRoutes(cost_s, [routes[index] for index in order]))
    return min(results)


def estimate_crossing_delays_s(router: TaskRouter, routes: list[Route]) -> Floats:
    """Return the time that each of the grouped `routes` loses to the others of its sortie."""
    return _sum_sortie_delays_s(_cost_crossings_s(router, routes), len(router.pads_m))


def _sum_sortie_delays_s(crossings_s: Floats, pad_count: int) -> Floats:
    sorties = np.arange(len(crossings_s)) // pad_count
    delays_s = (crossings_s * (sorties[:, None] == sorties)).sum(axis=1)
    return np.minimum(delays_s, _MAX_CROSSING_COUNT * _CROSSING_COST_S)


def _partition_routes(pair_costs_s: Floats, pad_count: int) -> Indices:
    """Swap routes between sorties while that lowers the sum of the costs within each."""
    sorties = np.arange(len(pair_costs_s)) // pad_count
    totals_s = np.add.reduceat(pair_costs_s, np.arange(0, len(sorties), pad_count), axis=1)
    while True:
        by_route_s = totals_s[:, sorties]
        moves_s = by_route_s - by_route_s.diagonal()[:, None] - pair_costs_s
        changes_s = np.where(sorties[:, None] == sorties, 0, moves_s + moves_s.T)
        if changes_s.min() > -1e-3:
            return sorties.argsort(kind="stable")
        first, second = divmod(int(changes_s.argmin()), len(sorties))
        difference_s = pair_costs_s[:, second] - pair_costs_s[:, first]
        totals_s[:, sorties[first]] += difference_s
        totals_s[:, sorties[second]] -= difference_s
        sorties[[first, second]] = sorties[[second, first]]


def _cost_crossings_s(router: TaskRouter, routes: list[Route]) -> Floats:
    """Return the time that each route's transits would lose by crossing each other route."""
    counts = np.zeros((len(routes), len(routes)))
    if len(router.pads_m) == 1:
        return counts
    rows = np.flatnonzero(list(map(bool, routes)))
    pad_m = router.pads_m.mean(axis=0)
    outlines_m = [_trace_route_m(router, routes[row], pad_m) for row in rows]
    paths = [np.hstack([points_m[:-1], points_m[1:]]) for points_m in outlines_m]
    segments_m, starts = np.vstack(paths), np.cumsum([0, *map(len, paths[:-1])])
    ends_m = np.array([points_m[[0, -1]] for points_m in outlines_m])
    for row, points_m, path_m in zip(rows, outlines_m, paths, strict=True):
        is_transit = np.hypot(*(path_m[:, 2:] - path_m[:, :2]).T) > router.limits.max_turn_m
        is_transit[[0, -1]], is_transit[1::2] = True, False
        is_near = find_near_pairs(path_m[is_transit], segments_m, _CROSSING_RADIUS_M)
        counts[row, rows] += np.logical_or.reduceat(is_near, starts, axis=1).sum(axis=0)
        # A route that leaves the pads between this one's first and last legs must cross one.
        is_enclosed = shapely.contains_xy(shapely.Polygon([pad_m, *points_m]), ends_m)
        counts[rows, row] += is_enclosed.sum(axis=1)
    np.fill_diagonal(counts, 0)
    return _CROSSING_COST_S * np.minimum(counts, _MAX_CROSSING_COUNT)


def _trace_route_m(router: TaskRouter, route: Route, pad_m: Floats) -> Floats:
    """Return the tasks' endpoints, between two points beside the pad. Links and tasks alternate."""
    points_m = router.points_m[np.column_stack([route, np.array(route) ^ 1]).ravel()]
    offsets_m = points_m[[0, -1]] - pad_m
    fractions = _PAD_RADIUS_M / np.maximum(np.hypot(*offsets_m.T), _PAD_RADIUS_M)
    first_m, last_m = pad_m + offsets_m * fractions[:, None]
    return np.vstack([first_m, points_m, last_m])
