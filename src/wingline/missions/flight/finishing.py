"""The last steps of every sortie: return altitudes, verification, endurance, files and report."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from wingline.errors import NoPlanError, RefusalError
from wingline.missions.bundle import REPORT_FILE_NAME, FlightBundle, FlightReport
from wingline.missions.checking.check import verify_missions
from wingline.missions.checking.report import CheckReport
from wingline.missions.checking.tracks import PredictedTrack
from wingline.missions.flight.export import (
    export_flight,
    get_autopilots_by_suffix,
    list_autopilot_models,
)
from wingline.missions.flight.request import FlightContext
from wingline.missions.model import Mission
from wingline.missions.settings import FlightSettings, SafetyRules
from wingline.planning.polylines import compute_path_length_m

_UNLIMITED_DELAY_S = 1e8
_LONG_FLIGHT_MIN = 15.0


def select_return_heights_m(
    context: FlightContext, limits_m: tuple[float, float], cruise_m: float, ranks: Sequence[int]
) -> list[float]:
    """Return each vehicle's failsafe altitude above its pad, one layer for each of its `ranks`.

    `limits_m` are the floor and the ceiling of the return path, which is flown at `cruise_m`.
    """
    floor_m, ceiling_m = limits_m
    base_m = max(floor_m, min(cruise_m, ceiling_m - context.stack_height_m))
    if base_m + context.stack_height_m > ceiling_m + 0.01:
        context.warnings.append(
            "the return altitudes clear the ground and roofs on the return path, but a failsafe "
            "return at the highest would be over the ceiling or in a zone"
        )
    heights_m = (
        round(float(base_m + rank * context.layer_spacing_m - pad_m[2]), 2)
        for rank, pad_m in zip(ranks, context.pads_m, strict=True)
    )
    return [max(height_m, context.settings.track_clearance_m) for height_m in heights_m]


def verify_flight(missions: list[Mission], context: FlightContext) -> CheckReport:
    """Raise unless the missions pass the check on every autopilot written for, at any delay."""
    settings, buildings = context.settings, context.constraints.building_index
    rules = settings.model_copy(update={"max_delay_s": _UNLIMITED_DELAY_S})
    models = list_autopilot_models(settings)
    report = verify_missions(missions, context.maps, rules, building_index=buildings, models=models)
    for violation in report.violations:
        raise NoPlanError(str(violation), settings=violation.settings)
    report.raise_for_status()
    # The report states the delays that `check` would, given the same settings.
    searched_s = CheckReport.create_empty(settings, []).delay_searched_s
    return replace(
        report, rules=settings, tolerable_delay_s=searched_s, delay_searched_s=searched_s
    )


def _check_endurance(report: CheckReport, settings: FlightSettings) -> None:
    """Raise `RefusalError` unless the slowest target autopilot lands with its reserve left."""
    candidates = [candidate for track in report.tracks for candidate in track.candidates]
    longest = max(candidates, key=lambda track: track.duration_in_wind_s)
    flight_min = (longest.duration_in_wind_s + settings.max_delay_s) / 60
    length_m = compute_path_length_m(longest.positions_m)
    text = f"{longest.name} flies {length_m:.0f} m in {flight_min:.1f} min"
    if longest.autopilot_model != report.tracks[0].autopilot_model:
        text += f" with the file for {longest.autopilot_model} (`formats`)"
    if settings.endurance_min is None:
        if flight_min > _LONG_FLIGHT_MIN:
            report.warnings.append(f"{text}, and no battery was checked: give `endurance_min`")
    elif flight_min > (usable_min := settings.endurance_min * (1 - settings.reserve)):
        raise RefusalError(
            f"{text}, and the endurance is {settings.endurance_min:g} min, or {usable_min:.1f} min "
            f"with a `reserve` of {settings.reserve:g}",
            settings=["formats", "reserve"],
        )


def finish_sortie(
    missions: list[Mission],
    report: CheckReport,
    settings: FlightSettings,
    extra_files: dict[str, bytes],
    formation_fraction: float,
    coverage: float | None,
) -> FlightBundle:
    """Return the files of verified `missions`, or raise `RefusalError` if they are too long."""
    _check_endurance(report, settings)
    exported = export_flight(missions, report.tracks, settings, report.warnings) | extra_files
    report.warnings = list(dict.fromkeys(report.warnings))
    summary: FlightReport = {
        "format_version": 1,
        "files": list(exported),
        "sha256": compute_digests(exported),
        "rules": settings.model_dump(mode="json", include=set(SafetyRules.model_fields) - {"pads"}),
        "autopilots": get_autopilots_by_suffix(settings),
        "formation_share": round(formation_fraction, 3),
        "coverage": coverage and round(coverage, 4),
        **report.to_dict(),  # type: ignore[typeddict-item]  # It lacks the optional `sorties`.
        "vehicles": list(map(_summarise_vehicle, missions, report.tracks, strict=True)),
    }
    return create_bundle(exported, summary)


def create_bundle(files: Mapping[str, bytes], report: FlightReport) -> FlightBundle:
    return FlightBundle({**files, REPORT_FILE_NAME: json.dumps(report, indent=2).encode()})


def compute_digests(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def _summarise_vehicle(mission: Mission, track: PredictedTrack) -> dict[str, Any]:
    assert mission.home
    latitude_deg, longitude_deg, elevation = mission.home
    return {
        "name": mission.name,
        "pad": {
            "latitude_deg": latitude_deg,
            "longitude_deg": longitude_deg,
            "elevation_m": elevation.meters if elevation else None,
        },
        "return_altitude_m": mission.return_height_m,
        "duration_s": round(track.duration_s, 1),
        "length_m": round(compute_path_length_m(track.positions_m), 1),
        "items": len(mission.items),
    }
