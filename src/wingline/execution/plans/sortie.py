"""A flight plan from the output directory of `wingline mission`."""

import hashlib
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from wingline.array_files import MAX_FILE_MB
from wingline.errors import InputError, RefusalError
from wingline.execution.flight_plan import STEP_S, FlightPlan, PayloadCommand, create_flight_plan
from wingline.execution.plan_limits import FlightLimits, cap_speed_mps
from wingline.execution.plan_verification import find_close_pairs
from wingline.execution.plans.formation import FormationBuilder
from wingline.execution.plans.keyframes import Keyframes
from wingline.execution.plans.lanes import align_on_lanes
from wingline.execution.plans.ramps import insert_ramps
from wingline.execution.plans.slots import find_cruise_intervals_s, measure_cruise_fraction
from wingline.execution.plans.smoothing import smooth_keyframes
from wingline.files import StrPath, read_bytes
from wingline.geo.arrays import Indices
from wingline.geo.points import GeoPoint
from wingline.missions.bundle import REPORT_FILE_NAME, FlightBundle
from wingline.missions.sortie_file import SORTIE_FILE_NAME, Sortie, SortieFormation, parse_sortie
from wingline.planning.polylines import interpolate_points
from wingline.settings import convert_validation_errors

_MAX_MISSION_FILE_MB = 256
_FORMATION_SPACING_M = 4.0  # Between keyframes. A turning formation is rigid only at them.
_LANE_SPACING_M = 14.0
_RATE_FRACTION = 0.9  # Of a stated climb or descent rate.
_TAKEOFF_KEYFRAME_COUNT = 2
_MIN_CRUISE_FRACTION = 0.7


class _Report(BaseModel):
    sha256: dict[str, str] = {}
    sorties: list[Any] = []


class _SortieKeyframes(NamedTuple):
    groups: list[Keyframes]
    indices: list[Indices]  # By group, the new index of each of the sortie's keyframes.
    are_paths_apart: bool


def load_sortie_plan(directory: StrPath) -> FlightPlan:
    """Build and verify the plan of the sortie that `wingline mission` wrote to `directory`.

    Raises `InputError` if there is no sortie or it is corrupt, and `RefusalError` if its files have
    changed or it cannot be verified.
    """
    directory = Path(directory)
    report_path, sortie_path = directory / REPORT_FILE_NAME, directory / SORTIE_FILE_NAME
    if not report_path.is_file():
        raise InputError(f"{directory} has no {REPORT_FILE_NAME}: write it with `wingline mission`")
    with convert_validation_errors(report_path):
        report = _Report.model_validate_json(read_bytes(report_path, MAX_FILE_MB))
    digests = report.sha256
    if report.sorties and SORTIE_FILE_NAME not in digests:
        raise InputError(
            f"{directory} holds {len(report.sorties)} sorties: give one, such as "
            f"{directory / 'sortie-1'}"
        )
    if SORTIE_FILE_NAME not in digests:
        raise RefusalError(
            f"{directory} has no {SORTIE_FILE_NAME} in its report, so its map is unknown and the "
            "flight cannot be verified. An earlier Wingline wrote it, or the map was over a limit: "
            "run `wingline mission` again"
        )
    FlightBundle(dict.fromkeys(digests, b""))  # Rejects the name of any other file.
    content = read_bytes(sortie_path, MAX_FILE_MB)
    for name, digest in digests.items():
        path = directory / name
        if path.exists():
            actual = content if path == sortie_path else read_bytes(path, _MAX_MISSION_FILE_MB)
            if hashlib.sha256(actual).hexdigest() != digest:
                raise RefusalError(
                    f"{path} has changed since `wingline mission` verified it, and the change "
                    "would not be flown: edit the route, and run `wingline mission` again"
                )
    return build_sortie_plan(parse_sortie(content))


def build_sortie_plan(sortie: Sortie) -> FlightPlan:
    """Return the verified plan of a sortie, from take-off to landing."""
    description, limits = sortie.description, _resolve_limits(sortie)
    keyframes = _build_formation_keyframes(sortie, limits) or _build_lane_keyframes(sortie, limits)
    sizes = [len(group.positions_m) for group in keyframes.groups]
    groups = [
        group.prepend_takeoff(pads_m).append_landing(pads_m)
        for group, pads_m in zip(
            keyframes.groups, np.split(sortie.pads_m, np.cumsum(sizes)[:-1]), strict=True
        )
    ]
    flight = smooth_keyframes(groups, limits, sortie.airspace, keyframes.are_paths_apart)
    group_indices, commands = np.arange(len(sizes)).repeat(sizes), []
    for command in description.commands:
        group = group_indices[command.vehicle_index]
        keyframe = keyframes.indices[group][command.keyframe_index] + _TAKEOFF_KEYFRAME_COUNT
        params = tuple(math.nan if value is None else value for value in command.params)
        progress_s = float(flight.departures_s[group][keyframe])
        commands.append(
            PayloadCommand(
                command.vehicle_index, progress_s, command.command, params, command.frame
            )
        )
    slots_m = sortie.formation and sortie.formation.slots_m - sortie.formation.slots_m[0]
    _check_endurance((flight.positions_m.shape[1] - 1) * STEP_S / 60, sortie)
    intervals_s = find_cruise_intervals_s(flight.positions_m, slots_m)
    warnings = list(description.warnings)
    fraction = measure_cruise_fraction(flight.positions_m, intervals_s)
    if not description.is_sweep and len(sortie.pads_m) > 1 and fraction < _MIN_CRUISE_FRACTION:
        warnings.append(
            f"the formation keeps its slots for only {fraction:.0%} of the distance: elsewhere the "
            "vehicles form up, or pass obstacles at different altitudes"
        )
    return create_flight_plan(
        flight.positions_m,
        limits=limits,
        airspace=sortie.airspace,
        origin=GeoPoint(*description.origin_deg),
        vehicle_names=description.vehicle_names,
        altitude_frame=description.altitude_frame,
        commands=tuple(commands),
        slots_m=slots_m,
        cruise_intervals_s=intervals_s,
        warnings=tuple(warnings),
    )


def _resolve_limits(sortie: Sortie) -> FlightLimits:
    rules = sortie.description.rules
    speed_mps = max(float(group.speeds_mps.max()) for group in sortie.groups)
    rates_mps = {
        name: _RATE_FRACTION * rate_mps
        for name in ("climb_rate_mps", "descent_rate_mps")
        if (rate_mps := getattr(rules, name))
    }
    with convert_validation_errors("the sortie's limits"):
        return FlightLimits(
            separation_m=rules.track_separation_m - 2 * rules.position_error_m,
            clearance_m=rules.clearance_m,
            position_error_m=rules.position_error_m,
            speed_mps=cap_speed_mps(speed_mps, rules.max_airspeed_mps),
            **rates_mps,
        )


def _build_formation_keyframes(sortie: Sortie, limits: FlightLimits) -> _SortieKeyframes | None:
    """Return keyframes in the slots, or None if the vehicles must keep to their own lanes."""
    if not sortie.formation or sortie.description.is_sweep:
        return None
    lanes = Keyframes(*sortie.groups[0])
    coordinates, originals = lanes.list_subdivisions(_FORMATION_SPACING_M), np.arange(len(lanes))
    indices = coordinates.searchsorted(originals)
    formation = SortieFormation(
        sortie.formation.slots_m,
        interpolate_points(coordinates, originals, sortie.formation.centerline_m),
        np.isin(coordinates, originals[sortie.formation.is_waypoint]),
    )
    lanes = lanes.resample(coordinates)
    (lanes,) = insert_ramps([lanes], limits, sortie.airspace, False, formation.is_waypoint)
    builder = FormationBuilder(lanes, formation, sortie.pads_m, limits, sortie.airspace)
    keyframes = builder.build_keyframes()
    flight = keyframes.prepend_takeoff(sortie.pads_m).append_landing(sortie.pads_m)
    if any(find_close_pairs(flight.positions_m, 1.005 * limits.gating_separation_m)):
        return None  # Lanes or pads this close leave no slack for paths that cross.
    return _SortieKeyframes([keyframes], [indices], are_paths_apart=False)


def _build_lane_keyframes(sortie: Sortie, limits: FlightLimits) -> _SortieKeyframes:
    """Return keyframes along the missions' own paths, which stay apart in their entirety."""
    groups = [Keyframes(*group) for group in sortie.groups]
    if formation := sortie.formation:
        groups = insert_ramps(groups, limits, sortie.airspace, True, formation.is_waypoint)
        is_fixed = formation.is_waypoint | (groups[0].holds_s > 0)
        is_fixed[[command.keyframe_index for command in sortie.description.commands]] = True
        lanes, indices = align_on_lanes(groups[0], formation, is_fixed)
        return _SortieKeyframes([lanes], [indices], are_paths_apart=True)
    coordinates = [group.list_subdivisions(_LANE_SPACING_M) for group in groups]
    group_indices = [
        own.searchsorted(np.arange(len(group)))
        for own, group in zip(coordinates, groups, strict=True)
    ]
    groups = list(map(Keyframes.resample, groups, coordinates, strict=True))
    groups = insert_ramps(groups, limits, sortie.airspace, are_paths_apart=True)
    return _SortieKeyframes(groups, group_indices, are_paths_apart=True)


def _check_endurance(flight_min: float, sortie: Sortie) -> None:
    """Raise `RefusalError` unless the flight ends with the battery's reserve left."""
    endurance_min, reserve = sortie.description.endurance_min, sortie.description.reserve
    if endurance_min and flight_min > (usable_min := endurance_min * (1 - reserve)):
        raise RefusalError(
            f"the flight takes {flight_min:.1f} min, and the endurance is {endurance_min:g} min, "
            f"or {usable_min:.1f} min with a reserve of {reserve:g}"
        )
