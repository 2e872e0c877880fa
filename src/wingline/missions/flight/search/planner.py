"""Plan a search: lay out lanes, route them, and keep the quickest of several candidates."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from shapely.geometry.base import BaseGeometry

from wingline.errors import InputError, NoPlanError, RefusalError, UnverifiedError
from wingline.geo.geodesy import Floats
from wingline.missions.bundle import FlightBundle
from wingline.missions.flight.altitude_profile import BlockedSegmentError
from wingline.missions.flight.request import FlightSite
from wingline.missions.flight.search.cells import Layout, list_cells, outline_parts
from wingline.missions.flight.search.grouping import estimate_crossing_delays_s, group_routes
from wingline.missions.flight.search.missions import build_search_bundle, verify_sorties
from wingline.missions.flight.search.request import SearchRequest, build_search_request
from wingline.missions.flight.search.routing import (
    LaneSection,
    RoutingLimits,
    TaskRouter,
    cut_lanes,
)
from wingline.missions.flight.search.sorties import SearchFlight, SortiePlanner
from wingline.missions.flight.search.task_graph import AnnealingSchedule, Route, compute_cost_s
from wingline.planning.cancellation import CancellationToken
from wingline.planning.polylines import compute_path_length_m

MAX_TASKS = 2000
_TASKS_PER_FLIGHT = 20
_TARGET_TASKS = 500
# More attempts are worth their time for a longer search, until each takes too long.
_LANE_M_PER_ATTEMPT = 6000.0
_MAX_ATTEMPTED_LANE_M = 450_000.0
_LAYOUTS = (
    Layout(wedge_ratio=0.7),
    Layout(),
    Layout(heading_rank=1),
    Layout(wedge_ratio=0.55),
    Layout(3),
    Layout(wedge_ratio=0.85),
    Layout(2, wedge_ratio=0.7),
    Layout(wedge_ratio=0.4),
    Layout(heading_rank=1, wedge_ratio=0.7),
    Layout(5),
)
_REBALANCING = [
    AnnealingSchedule(temperature_s, 1.0, weight, 800, 100_000)
    for temperature_s in (5.0, 9.0, 14.0)
    for weight in (100.0, 300.0)
]
_SCREENING_SPREAD_WEIGHT = 0.3
_CAPACITY_FRACTION = 0.96  # Of the usable time. The rest is for crossing the other paths.
_LANE_FRACTION = 0.65  # Of the usable time, in a typical flight.
_TURN_SPACINGS = 2.5


@dataclass(frozen=True)
class _Candidate:
    planner: SortiePlanner
    routes: list[Route]
    sorties: list[list[SearchFlight]]


def _get_cost_s(candidate: _Candidate) -> float:
    durations_s = [[flight.duration_s for flight in sortie] for sortie in candidate.sorties]
    return compute_cost_s(durations_s, len(candidate.planner.router.pads_m))


def plan_search(
    site: FlightSite, area_m: BaseGeometry, cancellation: CancellationToken
) -> FlightBundle:
    """Split `area_m` among the vehicles and into sorties. Raise as `plan_flight` does."""
    request = build_search_request(site, area_m)
    lane_m = max(request.target_m.area / request.lanes.spacing_m, 1)
    attempt_count = int(min(2 + lane_m / _LANE_M_PER_ATTEMPT, _MAX_ATTEMPTED_LANE_M / lane_m))
    candidates = _generate_candidates(request, _LAYOUTS[: max(attempt_count, 1)], cancellation)
    best = min(islice(candidates, 2 + attempt_count // 2), key=_get_cost_s)
    has_several_vehicles = len(request.context.pads_m) > 1
    for seed in range(attempt_count - 1 if has_several_vehicles else 0):
        best = min(best, _rebalance_candidate(best, seed), key=_get_cost_s)
    planner, sorties = best.planner, best.sorties
    try:
        verified, overrun_s = verify_sorties(request, sorties, cancellation)
    except RefusalError, UnverifiedError:  # A cut corner can be too near a cliff beside the path.
        planner = replace(planner, stops_at_corners=True)
        sorties = planner.plan_sorties(best.routes)
        verified, overrun_s = verify_sorties(request, sorties, cancellation)
    for _ in range(3):  # The estimate of a flight's time can be short of the flight model's.
        if overrun_s <= 0:
            break
        planner = replace(planner, max_duration_s=planner.max_duration_s - 2 * overrun_s - 1)
        sorties = planner.plan_sorties(best.routes)
        verified, overrun_s = verify_sorties(request, sorties, cancellation)
    return build_search_bundle(request, verified)


def _rebalance_candidate(candidate: _Candidate, seed: int) -> _Candidate:
    """Plan again, knowing what the terrain and the crossings have cost each flight."""
    planner, router = candidate.planner, candidate.planner.router
    routes: list[Route] = []
    durations_s: list[float] = []
    for flights in candidate.sorties:
        flights = sorted(flights, key=lambda flight: flight.route[0] != router.graph.first_entry)
        idle_count = len(router.pads_m) - len(flights)
        routes += [flight.route for flight in flights] + [[]] * idle_count
        durations_s += [flight.duration_s for flight in flights] + [0] * idle_count
    graph = router.graph.calibrate_tasks(routes, np.array(durations_s))
    annealed = [graph.improve_routes(routes, each, seed, is_grouped=True) for each in _REBALANCING]
    # The annealing takes the crossings to stay as they are. The selection counts them again.
    uncrossed_s = durations_s - estimate_crossing_delays_s(router, routes)
    graph = router.graph.calibrate_tasks(routes, uncrossed_s)
    for _, balanced in sorted(group_routes(router, graph, each) for each in (routes, *annealed)):
        if _list_task_sets(balanced) != _list_task_sets(routes):
            with suppress(RefusalError):
                return _Candidate(planner, balanced, planner.plan_sorties(balanced))
    return candidate


def _list_task_sets(routes: list[Route]) -> list[set[int]]:
    return [{entry >> 1 for entry in route} for route in routes]


def _generate_candidates(
    request: SearchRequest, layouts: Sequence[Layout], cancellation: CancellationToken
) -> Iterator[_Candidate]:
    """Yield a plan for each of `layouts` that has one, the most promising first.

    Raise the first error if none has.
    """
    errors, routed = [], []
    for seed, lanes in enumerate(_generate_lanes(request, layouts)):
        cancellation.raise_if_cancelled()
        try:
            router = _build_router(request, lanes)
        except RefusalError as error:
            errors.append(error)
            continue
        routes = router.plan_routes(seed)
        grouped = group_routes(router, router.graph, routes, _SCREENING_SPREAD_WEIGHT)
        routed.append((grouped, router))
    for (_, routes), router in sorted(routed, key=lambda each: each[0]):
        planner = SortiePlanner(router, request, request.usable_s, cancellation)
        try:
            yield _Candidate(planner, routes, planner.plan_sorties(routes))
        except RefusalError as error:
            errors.append(error)
    if len(errors) == len(layouts):
        raise errors[0]


def _generate_lanes(request: SearchRequest, layouts: Sequence[Layout]) -> Iterator[list[Floats]]:
    spacing_m, pads_m = request.lanes.spacing_m, request.context.pads_m[:, :2]
    outlines = outline_parts(request.target_m, spacing_m)
    if len(outlines) > MAX_TASKS or request.target_m.area / spacing_m > 1e7:
        raise _create_size_error()
    lane_s = request.target_m.area / spacing_m * request.profiles.time_model.pace_s_per_m
    sortie_count = max(math.ceil(lane_s / (_LANE_FRACTION * request.usable_s * len(pads_m))), 1)
    for layout in layouts:
        lanes = []
        for outline in outlines:
            area_fraction = min(outline.area / request.target_m.area, 1)
            flight_count = area_fraction * sortie_count * len(pads_m)
            cells = list_cells(outline, spacing_m, layout, pads_m.mean(axis=0), flight_count)
            lanes += request.lanes.plan_lanes(request.target_m & outline, cells)
        yield lanes


def _build_router(request: SearchRequest, lanes: list[Floats]) -> TaskRouter:
    """Raise `RefusalError` if no lane is connected to the pads, or one is out of range."""
    model, spacing_m = request.profiles.time_model, request.lanes.spacing_m
    pads_m, total_m = request.context.pads_m, sum(map(compute_path_length_m, lanes))
    flight_m = min(total_m / len(pads_m), request.usable_s / model.pace_s_per_m)
    task_m = max(flight_m / _TASKS_PER_FLIGHT, min(total_m / _TARGET_TASKS, flight_m / 6))
    gap_m = request.profiles.radius_m * 1.05
    cuts = cut_lanes(lanes, max(task_m, 4 * gap_m), gap_m, request.start_m)
    if len(sections := list(islice(cuts, MAX_TASKS + 1))) > MAX_TASKS:
        raise _create_size_error()
    if sections:
        capacity_s = min(_CAPACITY_FRACTION * request.usable_s, 1e9)
        terrain_s = _measure_terrain_s(request, lanes, sections)
        limits = RoutingLimits(capacity_s, terrain_s, _TURN_SPACINGS * spacing_m)
        router = TaskRouter(sections, pads_m, request.space, model, limits, request.start_m)
        if router.connected_tasks.size:
            _require_range(request, router)
            return router
    raise NoPlanError("no lane fits between the keep-outs, or none can be reached from the pads")


def _measure_terrain_s(
    request: SearchRequest, lanes: list[Floats], sections: list[LaneSection]
) -> Floats:
    """Return the time of the stops for changes of height that each of `sections` needs."""
    profiles, counts = request.profiles, np.zeros(len(sections))
    if not request.context.ground.terrains:
        return counts
    stops_m = [np.empty(0)] * len(lanes)
    for index, lane_m in enumerate(lanes):
        path = profiles.sample_path(lane_m, np.ones(len(lane_m) - 1, bool))
        with suppress(BlockedSegmentError):
            stations = profiles.plan_profile(path, np.empty((0, 6)), None).stations
            stops_m[index] = path.along_m[stations[~path.is_corner[stations]]]
    for row, (_, index, start_m, end_m) in enumerate(sections):
        counts[row] = np.diff(stops_m[index].searchsorted([start_m, end_m]))[0]
    return counts * profiles.time_model.stop_s


def _require_range(request: SearchRequest, router: TaskRouter) -> None:
    """Raise `RefusalError` if a task is too far for a flight to it and back."""
    tasks = router.connected_tasks
    times_s, lengths_m = router.estimate_round_trips_s()[tasks], router.lengths_m[tasks]
    if times_s.max() > request.usable_s:
        farthest_m = router.tasks[tasks[times_s.argmax()]][0]
        fraction = lengths_m[times_s > request.usable_s].sum() / lengths_m.sum()
        raise RefusalError(
            f"{max(fraction, 0.01):.0%} of the area is out of range: the lane at "
            f"{request.context.ground.format_position(farthest_m)} needs a flight of "
            f"{times_s.max() / 60:.1f} min, and the endurance leaves {request.usable_s / 60:.1f} "
            "min after the `reserve`: move `pads` nearer, or raise `speed_mps` or `endurance_min`",
            settings=["reserve", "pads", "speed_mps", "endurance_min"],
        )


def _create_size_error() -> InputError:
    return InputError(
        f"the search is over the limit of {MAX_TASKS:,} lane sections: divide the area"
    )
