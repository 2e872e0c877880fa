"""Plan a flight from route and map files, and verify its missions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from wingline.errors import NoPlanError, UnverifiedError
from wingline.missions.bundle import FlightBundle
from wingline.missions.checking.tracks import resolve_dynamics
from wingline.missions.flight.altitude_layers import AltitudeProfiles
from wingline.missions.flight.coverage import compute_seen_ground
from wingline.missions.flight.detours import DetourPlanner
from wingline.missions.flight.export import list_autopilot_models
from wingline.missions.flight.finishing import finish_sortie, select_return_heights_m, verify_flight
from wingline.missions.flight.offset_paths import OffsetPaths
from wingline.missions.flight.request import (
    FlightRequest,
    FlightSite,
    build_flight_request,
    resolve_flight_site,
)
from wingline.missions.flight.schedule import build_missions
from wingline.missions.flight.sortie_export import export_formation_sortie
from wingline.missions.flight.strategies import plan_separated_paths
from wingline.missions.model import FileContents, Mission
from wingline.planning.cancellation import CancellationToken

if TYPE_CHECKING:
    from wingline.planning.policy import Policy

_HEIGHT_TOLERANCE_M = 0.5


def plan_flight(
    files: Sequence[FileContents],
    cancellation: CancellationToken | None = None,
    policy: Policy | None = None,
    /,
    **settings: Any,
) -> FlightBundle:
    """Plan a flight. The first of `files` holds the route or the area to sweep; the rest are maps.

    `settings` are fields of `FlightSettings`, and override a scene's. `policy` steers the detours,
    and defaults to the shipped one. Raise `InputError`, `UnverifiedError` or `RefusalError`
    (`NoPlanError` if no path is found) with the reason.
    """
    site, cancellation = resolve_flight_site(files, settings), cancellation or CancellationToken()
    if site.area_m and site.settings.search_pattern == "split":
        from wingline.missions.flight.search.planner import plan_search  # It loads numba.

        return plan_search(site, site.area_m, cancellation)
    return _plan_formation(site, policy, cancellation)


def _plan_formation(
    site: FlightSite, policy: Policy | None, cancellation: CancellationToken
) -> FlightBundle:
    request, settings = build_flight_request(site), site.settings
    detours = DetourPlanner(request.altitude_band, policy, cancellation)
    try:
        request, profiles, retraces = plan_separated_paths(request, detours)
    except NoPlanError, UnverifiedError:
        if not request.formation.has_shared_lane(settings.track_separation_m):
            raise
        request = build_flight_request(site, use_separate_lanes=True)
        detours = replace(detours, altitude_band=request.altitude_band)
        request, profiles, retraces = plan_separated_paths(request, detours)
    dynamics = resolve_dynamics(list_autopilot_models(settings)[0], settings)
    missions = build_missions(request, profiles, dynamics, retraces)
    missions = _assign_return_altitudes(missions, request, profiles.paths)
    report = verify_flight(missions, request)
    report.warnings += [*request.warnings, *_describe_changes(request, profiles, retraces)]
    coverage = None
    if site.area_m:
        seen_m = site.area_m & compute_seen_ground(report.tracks, settings)
        coverage = seen_m.area / site.area_m.area
    files = export_formation_sortie(request, profiles, retraces, report.warnings)
    fraction = profiles.paths.in_formation_fraction
    return finish_sortie(missions, report, settings, files, fraction, coverage)


def _assign_return_altitudes(
    missions: list[Mission], request: FlightRequest, paths: OffsetPaths
) -> list[Mission]:
    home, limits = slice(paths.route_segment_slice.stop, None), paths.altitude_limits
    heights_m = select_return_heights_m(
        request,
        (limits.floors_m[:, home].max(), limits.ceilings_m[:, home].min()),
        paths.centerline_m[home, 2].max(),
        np.argsort(paths.altitude_order).tolist(),
    )
    return [replace(m, return_height_m=h) for m, h in zip(missions, heights_m, strict=True)]


def _describe_changes(
    request: FlightRequest, profiles: AltitudeProfiles, retraces: bool
) -> Iterator[str]:
    """Yield a warning for each difference between the flight and the route."""
    paths = profiles.paths
    tolerance_m = max(request.altitude_band.altitude_tolerance_m, _HEIGHT_TOLERANCE_M)
    if detour_count := sum(not vertex.label for vertex in paths.vertices):
        yield f"the route was blocked, and {detour_count} corners were added as detours"
    if retraces:
        yield "each vehicle returns along its own path, since no direct return keeps them apart"
    for vertex, segment in zip(paths.vertices, paths.vertex_segment_indices, strict=True):
        error_m = abs(profiles.altitudes_m[0, segment, 0] - vertex.point_m[2])
        if vertex.is_waypoint and error_m > tolerance_m:
            yield (
                f"the leader passes {error_m:.0f} m above or below {vertex.label}, to fit the "
                "formation between the ground and the ceiling"
            )
