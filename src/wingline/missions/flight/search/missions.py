"""The verified missions of a search's sorties, and their files."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely

from wingline.missions.bundle import FlightBundle, FlightReport
from wingline.missions.checking.report import CheckReport
from wingline.missions.flight.camera import create_gimbal_command, create_trigger_commands
from wingline.missions.flight.coverage import compute_seen_ground
from wingline.missions.flight.export import export_overview
from wingline.missions.flight.finishing import (
    compute_digests,
    create_bundle,
    finish_sortie,
    select_return_heights_m,
    verify_flight,
)
from wingline.missions.flight.schedule import WaypointSchedule, build_mission
from wingline.missions.flight.search.request import SearchRequest
from wingline.missions.flight.search.sorties import SearchFlight
from wingline.missions.flight.sortie_export import export_independent_sortie
from wingline.missions.model import CanonicalItem, Mission
from wingline.planning.cancellation import CancellationToken

_MIN_COVERAGE = 0.99  # Less gets a warning.


class VerifiedSortie(NamedTuple):
    flights: list[SearchFlight]
    missions: list[Mission]
    report: CheckReport


def verify_sorties(
    request: SearchRequest, sorties: list[list[SearchFlight]], cancellation: CancellationToken
) -> tuple[list[VerifiedSortie], float]:
    """Check each sortie. Also return how far the longest flight exceeds the usable time."""
    verified = []
    for flights in sorties:
        cancellation.raise_if_cancelled()
        missions = [_build_mission(request, flight) for flight in flights]
        verified.append(VerifiedSortie(flights, missions, verify_flight(missions, request.context)))
    tracks = (track for sortie in verified for track in sortie.report.tracks)
    longest_s = max(each.duration_in_wind_s for track in tracks for each in track.candidates)
    return verified, longest_s - request.usable_s


def _build_mission(request: SearchRequest, flight: SearchFlight) -> Mission:
    """Look down for the whole flight, and take photos from the first lane to the last."""
    assert flight.profile
    context, (waypoints_m, stations, _, radii_m, _) = request.context, flight.profile
    speeds_mps = np.full(len(stations), request.speed_mps)
    holds_s = flight.profile.compute_holds_s(request.speed_mps)
    commands: dict[int, list[CanonicalItem]] = {}
    schedule = WaypointSchedule(stations, waypoints_m, speeds_mps, holds_s, commands)
    start, stop = create_trigger_commands(request.profiles.time_model.altitude_m, context.settings)
    first, last = np.flatnonzero(flight.path.is_search)[[0, -1]].tolist()
    for index, items in (
        (0, [create_gimbal_command(-90)]),
        (schedule.find_waypoint_index(first), start),
        (min(int(stations.searchsorted(last + 1)), len(stations) - 1), stop),
        (len(stations) - 1, [create_gimbal_command(0)]),
    ):
        commands.setdefault(index, []).extend(items)
    pad = flight.pad_index
    name = context.vehicle_names[pad]
    return build_mission(name, schedule, context.pads_m[pad], context, radii_m)


def build_search_bundle(request: SearchRequest, sorties: list[VerifiedSortie]) -> FlightBundle:
    """Return the files of one sortie, or a directory for each of several and a joint report."""
    context, area_m = request.context, request.area_m
    paths = [flight.path for sortie in sorties for flight in sortie.flights]
    # One return altitude for all sorties, since it is a parameter of the vehicle.
    floor_m = max(path.limits.floors_m.max() for path in paths)
    ceiling_m = min(path.limits.ceilings_m.min() for path in paths)
    cruise_m, pad_count = max(path.targets_m.max() for path in paths), len(context.pads_m)
    heights_m = select_return_heights_m(context, (floor_m, ceiling_m), cruise_m, range(pad_count))
    seen_m = [area_m & compute_seen_ground(s.report.tracks, context.settings) for s in sorties]
    coverage = shapely.union_all(seen_m).area / area_m.area
    if coverage < _MIN_COVERAGE:
        context.warnings.append(
            f"{1 - coverage:.1%} of the area stays unsearched: it is in or behind keep-outs and "
            "obstacles, or the lanes over it are too low"
        )
    bundles = []
    for number, ((_, missions, report), own_m) in enumerate(zip(sorties, seen_m, strict=True), 1):
        if len(missions) < pad_count:
            context.warnings.append(
                f"sortie {number} uses only the first {len(missions)} of {pad_count} drones"
            )
        report.warnings += context.warnings
        missions = [
            replace(m, return_height_m=h) for m, h in zip(missions, heights_m, strict=False)
        ]
        band, settings = context.altitude_band, context.settings
        files = export_independent_sortie(band, settings, missions, report.warnings)
        bundles.append(
            finish_sortie(missions, report, settings, files, 0, own_m.area / area_m.area)
        )
    return bundles[0] if len(bundles) == 1 else _merge_sorties(bundles, sorties, coverage)


def _merge_sorties(
    bundles: list[FlightBundle], sorties: list[VerifiedSortie], coverage: float
) -> FlightBundle:
    files: dict[str, bytes] = {}
    tracks, vehicles, summaries = [], [], []
    for number, (bundle, sortie) in enumerate(zip(bundles, sorties, strict=True), 1):
        directory, own = f"sortie-{number}", bundle.report["vehicles"]
        files |= {f"{directory}/{name}": content for name, content in bundle.files.items()}
        tracks += [replace(t, name=f"{directory}/{t.name}") for t in sortie.report.tracks]
        vehicles += [v | {"name": f"{directory}/{v['name']}", "sortie": number} for v in own]
        summaries.append(
            {
                "directory": directory,
                "duration_s": max(vehicle["duration_s"] for vehicle in own),
                "coverage": bundle.report["coverage"],
            }
        )
    files |= export_overview(tracks)
    reports = [bundle.report for bundle in bundles]
    separations_m = filter(None, (report["least_separation_m"] for report in reports))
    joint: FlightReport = {
        **reports[0],
        "files": list(files),
        "sha256": compute_digests(files),
        "coverage": round(coverage, 4),
        "vehicles": vehicles,
        "least_separation_m": min(separations_m, default=None),
        "warnings": list(dict.fromkeys(text for each in reports for text in each["warnings"])),
        "sorties": summaries,
    }
    return create_bundle(files, joint)
