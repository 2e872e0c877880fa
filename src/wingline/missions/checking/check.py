"""Check missions against each other and against maps."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np

from wingline.errors import InputError, UnverifiedError
from wingline.geo.geodesy import Floats, compute_geodesic_distance_m
from wingline.geo.points import AltitudeFrame
from wingline.mavlink.autopilots import DynamicsModel
from wingline.missions.checking.constraints import BuildingIndex, FlightConstraints
from wingline.missions.checking.geofences import build_zone_keep_outs
from wingline.missions.checking.ground import GroundModel
from wingline.missions.checking.homes import assign_pads, move_homes_to_ground
from wingline.missions.checking.report import CheckReport
from wingline.missions.checking.separation import Encounter, measure_separation
from wingline.missions.checking.swept_volume import SweptVolume
from wingline.missions.checking.tracks import (
    MAX_RANGE_KM,
    PredictedTrack,
    build_tracks,
    get_start_point,
)
from wingline.missions.checking.unknowns import (
    create_frame_unknown,
    create_unknown_violation,
    find_home_unknown,
    find_unknowns,
    list_uncovered_rules,
)
from wingline.missions.checking.violations import MissionViolation
from wingline.missions.model import Fence, FileContents, Mission, UnknownFact
from wingline.missions.settings import SafetyRules
from wingline.planning.formation import MAX_VEHICLES
from wingline.settings import convert_validation_errors

_MAX_RUN_GAP_M = 25
_MODEL_NAMES = {None: "", "px4": "PX4", "ardupilot": "ArduPilot", "dji": "DJI"}


def check_missions(files: Sequence[FileContents], /, **settings: Any) -> CheckReport:
    """Check the routes in `files`, each one vehicle, all starting together. The rest are maps.

    `settings` are fields of `SafetyRules`.
    """
    with convert_validation_errors("settings"):
        rules = SafetyRules.model_validate(settings)
    missions = [mission for contents in files for mission in contents.routes]
    if not 0 < len(missions) <= MAX_VEHICLES:
        raise InputError(f"give 1 to {MAX_VEHICLES} missions; these files hold {len(missions)}")
    return verify_missions(assign_pads(missions, files, rules), files, rules)


def verify_missions(
    missions: Sequence[Mission],
    maps: Sequence[FileContents],
    rules: SafetyRules,
    *,
    building_index: BuildingIndex | None = None,
    models: Sequence[DynamicsModel] | None = None,
) -> CheckReport:
    """Return the verdict on `missions`. The routes in `maps` and `rules.pads` are ignored.

    `building_index` is an index of `maps` to reuse; the tracks are then in its frame. `models`
    replaces the autopilots that may fly each mission.
    """
    missions = _make_names_unique(missions)
    report = CheckReport.create_empty(rules, list_file_warnings(maps))
    for neighbours in _group_by_region(missions):
        origin = get_start_point(neighbours[0])
        origin = building_index.local_frame.origin if building_index else origin
        ground = GroundModel.from_maps(origin, maps, rules)
        index = building_index or BuildingIndex(maps, ground.local_frame)
        first_new = len(report.conflicts)
        _verify_region(report, neighbours, maps, ground, index, models)
        grounded, disagreement = move_homes_to_ground(neighbours, ground, rules)
        if disagreement:
            alternative = CheckReport.create_empty(rules, [])
            _verify_region(alternative, grounded, maps, ground, index, models)
            _merge_alternative(report, first_new, alternative, disagreement)
    order = {mission.name: number for number, mission in enumerate(missions)}
    report.tracks.sort(key=lambda track: order[track.name])
    report.durations_s = dict.fromkeys(order) | {
        track.name: round(track.duration_s, 1) for track in report.tracks if not track.is_endless
    }
    has_fences = any(mission.fences for mission in missions) or bool(list_map_fences(maps))
    report.not_covered = list_uncovered_rules(maps, rules, has_fences)
    report.conflicts.sort(key=lambda entry: (entry.unknown is not None, entry.time_s))
    report.warnings = list(dict.fromkeys(report.warnings))
    return report


def _verify_region(
    report: CheckReport,
    missions: Sequence[Mission],
    maps: Sequence[FileContents],
    ground: GroundModel,
    buildings: BuildingIndex,
    models: Sequence[DynamicsModel] | None,
) -> None:
    rules = report.rules
    zones = build_zone_keep_outs(maps, ground.local_frame, rules, report.warnings)
    missions, tracks = _build_known_tracks(report, missions, ground, models)
    if not tracks:
        return
    limits = rules.track_separation_m, rules.max_delay_s, report.delay_searched_s
    separation = measure_separation(tracks, *limits)
    report.tracks += tracks
    _add_margins(report, separation.min_distance_m, separation.tolerable_delay_s)
    report.conflicts += [_build_separation_violation(e, tracks) for e in separation.encounters]
    for mission, track in zip(missions, tracks, strict=True):
        fences, start_m = [*mission.fences, *list_map_fences(maps)], track.positions_m[0]
        constraints = FlightConstraints(track.ground, rules, buildings, zones, fences, start_m)
        violations = list(_find_track_violations(track, constraints))
        if home_unknown := find_home_unknown(mission, track, tracks, constraints):
            report.conflicts.append(create_unknown_violation(home_unknown, track))
            if ground.terrains and any(item.frame == AltitudeFrame.HOME for item in mission.items):
                for index, entry in enumerate(violations):
                    if entry.rule in ("ground", "ceiling") and not entry.unknown:
                        violations[index] = replace(entry, unknown=home_unknown)
        if ground.is_known and track.ground.datum != ground.datum:
            text = f"the height of {track.name} over the ground is unknown"
            unknown = create_frame_unknown(text, track)
            report.conflicts.append(create_unknown_violation(unknown, track))
        report.conflicts += violations
    report.conflicts += find_unknowns(tracks, maps, buildings, rules, report.warnings)


def _build_known_tracks(
    report: CheckReport,
    missions: Sequence[Mission],
    ground: GroundModel,
    models: Sequence[DynamicsModel] | None,
) -> tuple[Sequence[Mission], list[PredictedTrack]]:
    """Report each mission whose track cannot be built as an unknown, and return the others."""
    try:
        return missions, build_tracks(missions, ground, report.rules, report.warnings, models)
    except UnverifiedError:
        known = []
    for mission in missions:
        try:
            build_tracks([mission], ground, report.rules, [], models)
            known.append(mission)
        except UnverifiedError as error:
            text = str(error) if mission.name in str(error) else f"{mission.name}: {error}"
            start, unknown = get_start_point(mission), UnknownFact(text)
            violation = MissionViolation("unknown", text, (mission.name,), start, unknown=unknown)
            report.conflicts.append(replace(violation, message_settings=error.settings))
    return known, build_tracks(known, ground, report.rules, report.warnings, models)


def _merge_alternative(
    report: CheckReport, first_new: int, grounded: CheckReport, disagreement: str
) -> None:
    """Require a pass both with the stated homes and with the homes on the mapped ground.

    `report.conflicts[first_new:]` are for the stated homes. A violation among them alone is an
    unknown, since `pads` can replace a wrong home.
    """
    report.warnings.append(f"{disagreement}, so both elevations are checked")
    stated = report.conflicts[first_new:]
    stated_keys, grounded_keys = (
        {(entry.rule, entry.vehicles, bool(entry.unknown)) for entry in violations}
        for violations in (stated, grounded.conflicts)
    )
    unknown = UnknownFact(disagreement, "pads")
    for index, entry in enumerate(stated, first_new):
        if not entry.unknown and (entry.rule, entry.vehicles, False) not in grounded_keys:
            report.conflicts[index] = replace(entry, unknown=unknown)
    report.conflicts += [
        replace(entry, message=f"with home on the mapped ground, {entry.message}")
        for entry in grounded.conflicts
        if (entry.rule, entry.vehicles, bool(entry.unknown)) not in stated_keys
    ]
    _add_margins(report, grounded.least_separation_m, grounded.tolerable_delay_s)


def list_file_warnings(files: Sequence[FileContents]) -> list[str]:
    return [f"{file.source_name}: {warning}" for file in files for warning in file.warnings]


def list_map_fences(files: Sequence[FileContents]) -> list[Fence]:
    """Return the fences of files without a route, which apply to every mission."""
    map_missions = [mission for file in files if not file.routes for mission in file.missions]
    return [fence for mission in map_missions for fence in mission.fences]


def _make_names_unique(missions: Sequence[Mission]) -> list[Mission]:
    counts = Counter(mission.name for mission in missions)
    return [
        replace(mission, name=f"{mission.name} ({number})") if counts[mission.name] > 1 else mission
        for number, mission in enumerate(missions, 1)
    ]


def _group_by_region(missions: list[Mission]) -> list[list[Mission]]:
    """Group the missions that are within range of each other, one group for each local frame."""
    starts = [get_start_point(mission) for mission in missions]
    range_m = 2100 * MAX_RANGE_KM  # Twice the maximum range, plus 5%.
    regions: list[list[int]] = []
    for index, start in enumerate(starts):
        near = {i for i in range(index) if compute_geodesic_distance_m(start, starts[i]) < range_m}
        overlapping = [region for region in regions if near.intersection(region)]
        regions = [region for region in regions if region not in overlapping]
        regions.append(sorted([index, *(other for region in overlapping for other in region)]))
    return [[missions[index] for index in region] for region in regions]


def _add_margins(report: CheckReport, separation_m: float, delay_s: float | None) -> None:
    report.least_separation_m = min(report.least_separation_m, separation_m)
    delays_s = report.tolerable_delay_s, delay_s
    report.tolerable_delay_s = None if None in delays_s else min(delay or 0 for delay in delays_s)


def _build_separation_violation(
    encounter: Encounter, tracks: Sequence[PredictedTrack]
) -> MissionViolation:
    first, second = tracks[encounter.first_track_index], tracks[encounter.second_track_index]
    text = f"{first.name} and {second.name} come within {encounter.distance_m:.1f} m"
    unknown = None
    if first.altitude_reference != second.altitude_reference:
        text += " on the map"
        unknown = create_frame_unknown("their heights cannot be compared", first, second)
    times_s = encounter.first_time_s, encounter.second_time_s
    on_time_m = np.linalg.norm(first.position_at(max(times_s)) - second.position_at(max(times_s)))
    if abs(times_s[0] - times_s[1]) >= 0.05 and on_time_m > encounter.distance_m + 0.05:
        late = first if times_s[0] < times_s[1] else second
        text += f" if {late.name} is {abs(times_s[0] - times_s[1]):.1f} s late"
    position = first.to_geo_point(first.position_at(times_s[0]))
    names = first.name, second.name
    return MissionViolation(
        "separation", text, names, position, max(times_s), encounter.distance_m, unknown
    )


def _find_track_violations(
    track: PredictedTrack, constraints: FlightConstraints
) -> Iterator[MissionViolation]:
    """Yield the violations of the predicted path, then those that only the envelope has."""
    by_candidate = [
        (
            f"{track.name}, deviating as {_MODEL_NAMES[each.autopilot_model]} may,",
            list(_find_worst_violations(each, SweptVolume.from_track(each), constraints)),
        )
        for each in track.candidates
    ]
    if not any(violations for _, violations in by_candidate):
        return
    path = SweptVolume.from_path(track.positions_m)
    predicted = list(_find_worst_violations(track, path, constraints))
    reported: set[tuple[str, bool]] = set()
    for label, violations in [(track.name, predicted), *by_candidate]:
        for violation in violations:
            if (violation.constraint_name, bool(violation.unknown)) not in reported:
                message = f"{label} {violation.message}"
                yield replace(violation, message=message, vehicles=(track.name,))
        reported |= {(each.constraint_name, bool(each.unknown)) for each in violations}


def _find_worst_violations(
    track: PredictedTrack, volume: SweptVolume, constraints: FlightConstraints
) -> Iterator[MissionViolation]:
    """Yield the worst violation of each continuous run, with its position and time."""

    def interpolate(values: Floats, violation: MissionViolation) -> Floats:
        start, end = values[violation.leg_index : violation.leg_index + 2]
        return start + violation.leg_fraction * (end - start)

    def is_continuation(previous: MissionViolation, violation: MissionViolation) -> bool:
        start_m, end_m = (interpolate(track.positions_m, v)[:2] for v in (previous, violation))
        return bool(np.linalg.norm(end_m - start_m) < _MAX_RUN_GAP_M) or (
            violation.rule == "obstacle" and violation.leg_index == previous.leg_index + 1
        )

    violations = constraints.find_violations(track.positions_m, track.find_legs_over_pads(), volume)
    violations.sort(key=attrgetter("constraint_name", "leg_index", "leg_fraction"))
    for _, group in groupby(violations, attrgetter("constraint_name")):
        runs: list[list[MissionViolation]] = []
        for violation in group:
            if not runs or not is_continuation(runs[-1][-1], violation):
                runs.append([])
            runs[-1].append(violation)
        for run in runs:
            worst = min(run, key=lambda each: (each.unknown is not None, each.distance_m))
            position = track.to_geo_point(interpolate(track.positions_m, worst))
            time_s = float(interpolate(track.times_s, worst))
            yield replace(worst, geo_point=position, time_s=time_s)
