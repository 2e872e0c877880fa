"""A planned flight as a sortie file, which `wingline fly` reads."""

import math
from collections.abc import Sequence

import numpy as np

from wingline.errors import InputError
from wingline.geo.geodesy import Floats
from wingline.mavlink.camera_commands import ROI_COMMANDS
from wingline.missions.flight.airspace_export import build_airspace_map
from wingline.missions.flight.altitude_bands import AltitudeBand
from wingline.missions.flight.altitude_layers import AltitudeProfiles
from wingline.missions.flight.request import FlightRequest
from wingline.missions.interpreter import list_steps_in_file_order
from wingline.missions.model import ASSUMED_SPEED_MPS, CanonicalItem, Mission
from wingline.missions.settings import FlightSettings, SafetyRules
from wingline.missions.sortie_file import (
    SORTIE_FILE_NAME,
    Sortie,
    SortieCommand,
    SortieDescription,
    SortieFormation,
    SortieGroup,
)


def export_formation_sortie(
    request: FlightRequest, profiles: AltitudeProfiles, retraces: bool, warnings: list[str]
) -> dict[str, bytes]:
    """Return the sortie file of a formation by its name; nothing, with a warning, if too large."""
    paths, formation = profiles.paths, request.formation
    segment_count = paths.route_segment_slice.stop if retraces else len(paths.centerline_m) - 1
    # Each sample gives two keyframes: the vehicles' arrival, and their departure.
    samples = np.arange(segment_count + 1).repeat(2)
    positions_m = paths.positions_m[:, samples]
    heights_m = profiles.altitudes_m[:, :segment_count].reshape(len(positions_m), -1)
    positions_m[..., 2] = np.pad(heights_m, [(0, 0), (1, 1)], mode="edge")
    legs = np.maximum(paths.vertex_segment_indices.searchsorted(samples - 1), 1)
    speeds_mps = np.array([vertex.speed_mps for vertex in paths.vertices])[legs]
    holds_s, is_waypoint = np.zeros(len(samples)), np.zeros(len(samples), bool)
    commands, route = [], paths.route_vertex_slice
    keyframes = (2 * paths.vertex_segment_indices[route] + 1).tolist()
    for vertex, keyframe in zip(paths.vertices[route], keyframes, strict=True):
        holds_s[keyframe], is_waypoint[keyframe] = vertex.hold_s, vertex.is_waypoint
        commands += [
            _convert_command(item, vehicle, keyframe)
            for vehicle in range(len(positions_m))
            for item in vertex.camera_commands
        ]
    centerline_m = paths.centerline_m[samples]
    if retraces:
        positions_m = np.concatenate([positions_m, positions_m[:, -2::-1]], axis=1)
        centerline_m = np.concatenate([centerline_m, centerline_m[-2::-1]])
        speeds_mps = np.append(speeds_mps, speeds_mps[:0:-1])
        holds_s, is_waypoint = (np.pad(a, (0, len(a) - 1)) for a in (holds_s, is_waypoint))
    slots_m = np.column_stack([-formation.behind_m, formation.left_m, formation.up_m])
    return _export_sortie(
        request.altitude_band,
        request.settings,
        request.vehicle_names,
        request.pads_m,
        [SortieGroup(positions_m, speeds_mps, holds_s)],
        commands,
        warnings,
        SortieFormation(slots_m, centerline_m, is_waypoint),
        is_sweep=any(vertex.is_coverage_leg for vertex in request.route),
    )


def export_independent_sortie(
    band: AltitudeBand, settings: FlightSettings, missions: Sequence[Mission], warnings: list[str]
) -> dict[str, bytes]:
    """Return the sortie file of verified missions whose entire paths are separated.

    Each mission has a home, and waypoints above it from over its pad and back.
    """
    frame, groups, commands, pads_m = band.ground.local_frame, [], [], []
    for vehicle, mission in enumerate(missions):
        assert mission.home
        elevation_m = mission.home.altitude.meters if mission.home.altitude else 0.0
        pads_m.append(np.append(frame.to_local_point(mission.home), elevation_m))
        steps = [step for step in list_steps_in_file_order(mission) if step.action != "land"]
        rows = np.array([(s.item.longitude_deg, s.item.latitude_deg) for s in steps])
        heights_m = [step.item.altitude_m + elevation_m for step in steps]
        speeds_mps = [step.speed_mps or mission.speed_mps or ASSUMED_SPEED_MPS for step in steps]
        groups.append(
            SortieGroup(
                np.column_stack([frame.to_meters(rows), heights_m])[None],
                np.array(speeds_mps, float),
                np.zeros(len(steps)),  # The holds only make an autopilot stop at a corner.
            )
        )
        commands += [
            _convert_command(item, vehicle, keyframe)
            for keyframe, step in enumerate(steps)
            for item in step.payload_commands
        ]
    names = [mission.name for mission in missions]
    return _export_sortie(band, settings, names, np.array(pads_m), groups, commands, warnings)


def _export_sortie(
    band: AltitudeBand,
    settings: FlightSettings,
    names: list[str],
    pads_m: Floats,
    groups: list[SortieGroup],
    commands: list[SortieCommand],
    warnings: list[str],
    formation: SortieFormation | None = None,
    is_sweep: bool = True,
) -> dict[str, bytes]:
    ground = band.ground
    rules = SafetyRules(**settings.model_dump(include=set(SafetyRules.model_fields) - {"pads"}))
    assumption = (
        "the ground is assumed to be level with the first pad, also for a return or landing"
    )
    description = SortieDescription(
        vehicle_names=names,
        origin_deg=ground.local_frame.origin[:2],
        altitude_frame=ground.datum,
        rules=rules,
        endurance_min=settings.endurance_min,
        reserve=settings.reserve,
        is_sweep=is_sweep,
        commands=commands,
        warnings=[assumption] * ground.is_assumed,
    )
    points_m = np.concatenate([group.positions_m.reshape(-1, 3) for group in groups])
    try:
        airspace = build_airspace_map(band, rules, points_m)
        sortie = Sortie(description, pads_m, airspace, groups, formation)
        return {SORTIE_FILE_NAME: sortie.to_bytes()}
    except InputError as error:
        warnings.append(f"the missions can be uploaded, but not flown by `wingline fly`: {error}")
        return {}


def _convert_command(item: CanonicalItem, vehicle: int, keyframe: int) -> SortieCommand:
    params = *item.params, item.latitude_deg, item.longitude_deg, item.altitude_m
    # Ground stations give every item a frame, though only a ROI's last params are a position.
    has_position = item.command in ROI_COMMANDS and abs(params[4]) + abs(params[5]) > 0
    return SortieCommand(
        vehicle_index=vehicle,
        keyframe_index=keyframe,
        command=item.command,
        params=[value if math.isfinite(value) else None for value in params],
        frame=item.frame if has_position else None,
    )
