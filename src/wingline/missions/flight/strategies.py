"""The strategies that separate paths, in the order in which they are tried.

1. Open: the formation's own heights, with a vertical leg wherever paths cross.
2. Layered: a height for each vehicle throughout. This comes first where lanes are mostly blocked.
3. Layered, leaving and reaching the pads in parallel, which suits pads that are not in a row.
4. Any of these as far as the route's end, and then back along each vehicle's own path.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import shapely

from wingline.errors import NoPlanError, UnverifiedError, WinglineError
from wingline.missions.flight.altitude_layers import AltitudeProfiles
from wingline.missions.flight.detours import DetourPlanner
from wingline.missions.flight.offset_paths import OffsetPaths, build_offset_paths
from wingline.missions.flight.pads import select_pad_positions
from wingline.missions.flight.request import FlightRequest
from wingline.missions.flight.route import RouteVertex
from wingline.missions.flight.transit import plan_circuit, plan_parallel_circuit, plan_transit

_MIN_OPEN_FRACTION = 0.5
_ACCEPTABLE_COST = 0.5  # An open flight that costs more is compared with the layered one.
_VERTICAL_MPS = 2.0
_VERTICAL_STOPS_S = 10.0
_MIN_ROUTE_S = 120.0


def plan_separated_paths(
    request: FlightRequest, detours: DetourPlanner
) -> tuple[FlightRequest, AltitudeProfiles, bool]:
    """Return the request with its final pads, the profiles, and whether vehicles retrace them."""
    request.require_return_altitudes()
    errors: list[WinglineError] = []
    retraced, best, best_cost = None, None, math.inf
    for candidate, paths in _generate_candidates(request, detours, errors):
        detours.cancellation.raise_if_cancelled()
        profiles = AltitudeProfiles(paths, candidate)
        try:
            for stage in profiles.proximity.list_stages(paths):
                if stage.start == paths.route_segment_slice.stop:
                    retraced = retraced or (candidate, profiles, True)
                for vehicle in paths.altitude_order:
                    profiles.plan_stage(vehicle, stage)
        except (NoPlanError, UnverifiedError) as error:
            errors.append(error)
        else:
            if (cost := _compute_cost(profiles)) < best_cost:
                best, best_cost = (candidate, profiles, False), cost
        if best and (best_cost < _ACCEPTABLE_COST or paths.is_layered):
            break
    if result := best or retraced:
        return result
    raise errors[0]


def _compute_cost(profiles: AltitudeProfiles) -> float:
    """Return the cost of vertical legs and altitude errors, relative to the route's duration."""
    paths, route = profiles.paths, profiles.paths.route_segment_slice
    heights_m = profiles.altitudes_m[:, route]
    jumps_m = np.abs(heights_m[:, 1:, 0] - heights_m[:, :-1, 1])
    vertical_s = (jumps_m / _VERTICAL_MPS + _VERTICAL_STOPS_S * (jumps_m > 0)).sum(axis=1).max()
    segments = paths.vertex_segment_indices[paths.route_vertex_slice]
    vertices = paths.vertices[paths.route_vertex_slice]
    errors_m = np.abs(profiles.altitudes_m[0, segments, 0] - paths.centerline_m[segments, 2])
    level_s = (np.diff(paths.arc_lengths_m[segments]) / [c.speed_mps for c in vertices[1:]]).sum()
    miss_fraction = np.mean(errors_m > profiles.layer_spacing_m / 2)
    return float(vertical_s / (level_s + _MIN_ROUTE_S) + miss_fraction / 2)


def _generate_candidates(
    request: FlightRequest, detours: DetourPlanner, errors: list[WinglineError]
) -> Iterator[tuple[FlightRequest, OffsetPaths]]:
    """Yield each strategy's paths, and append to `errors` for each strategy that fails."""
    transits = [plan_transit(request, request.route[end], detours) for end in (0, -1)]
    half_width_m = request.formation.half_width_m
    route = detours.insert_detours(request.route, 0, half_width_m)
    deferred = []
    try:
        paths = build_offset_paths(plan_circuit(request, route, transits, detours), request)
        if paths.in_formation_fraction < _MIN_OPEN_FRACTION:
            deferred.append((request, paths))
        else:
            yield request, paths
    except NoPlanError as error:
        errors.append(error)
    try:
        if detours.find_blocked_legs(route, request.stack_height_m):
            route = detours.insert_detours(request.route, request.stack_height_m, half_width_m)
        request = _rotate_pad_row(request, [*transits[0], *route, *transits[1][::-1]])
        # Outer vehicles pass over the inner pads when they gather, so they take the higher layers.
        ranges_m = np.hypot(*(request.pads_m - request.pads_m[0])[:, :2].T).round(2)
        circuit = plan_circuit(request, route, transits, detours)
        layer_order = ranges_m.argsort(kind="stable").tolist()
        yield request, build_offset_paths(circuit, request, layer_order)
    except NoPlanError as error:
        errors.append(error)
    yield from deferred
    try:
        if parallel := plan_parallel_circuit(request, route, detours):
            yield request, build_offset_paths(parallel[0], request, parallel[1])
    except NoPlanError as error:
        errors.append(error)


def _rotate_pad_row(request: FlightRequest, vertices: list[RouteVertex]) -> FlightRequest:
    """Rotate a row of pads that lies under the path along which the vehicles merge."""
    line_m = np.array([vertex.point_m for vertex in vertices])
    avoided_m = shapely.linestrings(line_m[:, :2]).buffer(request.proximity_radius_m * 1.01)
    if not shapely.contains_xy(avoided_m, request.pads_m[1:, :2]).any():
        return request
    constraints, first_m = request.constraints, request.pads_m[0]
    pads_m = select_pad_positions(
        constraints, request.formation, first_m, line_m[1:], request.settings, [], avoided_m
    )
    return replace(request, pads_m=pads_m)
