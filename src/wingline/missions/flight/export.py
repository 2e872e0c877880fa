"""A flight's files. Each mission is read back and compared with the one that was verified."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wingline.errors import WinglineError
from wingline.geo.geodesy import Floats
from wingline.geo.points import Altitude, AltitudeFrame, GeoPoint
from wingline.mavlink.autopilots import DynamicsModel
from wingline.mavlink.items import SUPPORTED_COMMANDS
from wingline.missions.checking.tracks import PredictedTrack
from wingline.missions.formats import geojson, kml, mavlink, parse_file, qgc, timed_csv, wpl, wpml
from wingline.missions.interpreter import list_steps_in_file_order
from wingline.missions.model import Mission
from wingline.missions.settings import FlightSettings, MissionFormat

FORMAT_SUFFIXES: dict[MissionFormat, str] = {
    "plan": ".plan",
    "wpl": ".waypoints",
    "wpml": ".kmz",
    "csv": ".csv",
}
# Latitude, longitude, altitude, hold and speed.
_READ_BACK_TOLERANCES = np.array([1e-7, 1e-7, 0.01, 0.01, 0.01])


def list_autopilot_models(settings: FlightSettings) -> list[DynamicsModel]:
    """Return the autopilots that the files target. The report predicts the first one's flight."""
    return list(dict.fromkeys(_get_models(settings).values())) or [settings.autopilot]


def get_autopilots_by_suffix(settings: FlightSettings) -> dict[str, list[DynamicsModel]]:
    """Return the autopilots that each MAVLink file suffix is verified for."""
    models = _get_models(settings)
    return {FORMAT_SUFFIXES[name]: [model] for name, model in models.items() if model != "dji"}


def _get_models(settings: FlightSettings) -> dict[MissionFormat, DynamicsModel]:
    models: dict[MissionFormat, DynamicsModel]
    models = {"plan": settings.autopilot, "wpl": "ardupilot", "wpml": "dji"}
    return {name: model for name, model in models.items() if name in settings.formats}


def export_flight(
    missions: Sequence[Mission],
    tracks: Sequence[PredictedTrack],
    settings: FlightSettings,
    warnings: list[str],
) -> dict[str, bytes]:
    """Return each file's content by its name."""
    files, datum = {}, tracks[0].ground.datum
    paths = {track.name: _list_positions(track) for track in tracks}
    for number, (mission, track) in enumerate(zip(missions, tracks, strict=True), 1):
        waypoints = _tabulate_waypoints(mission)
        for file_format in dict.fromkeys(settings.formats):
            name = f"drone-{number}{FORMAT_SUFFIXES[file_format]}"
            if file_format == "csv":
                times_s = track.times_s.tolist()
                files[name] = timed_csv.write_timed_csv(
                    track.name, times_s, paths[track.name], datum
                )
            else:
                files[name] = _write_mission(file_format, mission, settings, warnings)
                _require_same_waypoints(name, files[name], waypoints)
    return files | _write_overview(tracks, paths)


def export_overview(tracks: Sequence[PredictedTrack]) -> dict[str, bytes]:
    """Return the files that show all of `tracks`."""
    return _write_overview(tracks, {track.name: _list_positions(track) for track in tracks})


def _write_overview(
    tracks: Sequence[PredictedTrack], paths: dict[str, list[GeoPoint]]
) -> dict[str, bytes]:
    datum = tracks[0].ground.datum
    # KML has no frame for "above home". With no elevation known, the ground was taken as level.
    kml_frame = AltitudeFrame.TERRAIN if datum == AltitudeFrame.HOME else datum
    times_by_name_s = {track.name: track.times_s.round(3).tolist() for track in tracks}
    return {
        "flight.kml": kml.write_kml(paths, kml_frame),
        "flight.geojson": geojson.write_geojson(paths, datum, times_by_name_s),
    }


def _list_positions(track: PredictedTrack) -> list[GeoPoint]:
    degrees = track.ground.local_frame.to_degrees(track.positions_m).tolist()
    altitudes = (Altitude(up_m, track.ground.datum) for up_m in track.positions_m[:, 2].tolist())
    return [GeoPoint(lat, lon, up) for (lon, lat), up in zip(degrees, altitudes, strict=True)]


def _write_mission(
    file_format: MissionFormat, mission: Mission, settings: FlightSettings, warnings: list[str]
) -> bytes:
    autopilot = _get_models(settings)[file_format]
    if autopilot == "dji":
        return wpml.write_wpml(mission, settings.dji_model, settings.dji_payload, warnings)
    if unsupported := {item.command for item in mission.items} - {*SUPPORTED_COMMANDS[autopilot]}:
        commands = ", ".join(map(str, sorted(unsupported)))
        warnings.append(
            f"the files for {autopilot} omit MAVLink commands that it lacks: {commands}"
        )
        mission = replace(mission, items=[i for i in mission.items if i.command not in unsupported])
    mavlink.require_item_capacity(mission, autopilot, settings.max_items)
    return (
        qgc.write_qgc_plan(mission, autopilot) if file_format == "plan" else wpl.write_wpl(mission)
    )


def _tabulate_waypoints(mission: Mission) -> Floats:
    """Return a row for home and each waypoint. The first has no speed: the climb ignores it."""
    rows = np.array(
        [
            (*step.geo_point[:2], step.geo_point.altitude.meters, step.hold_s, step.speed_mps or 0)
            for step in list_steps_in_file_order(mission)
            if step.action == "fly" and step.geo_point and step.geo_point.altitude
        ]
    )
    rows[0, -1] = 0
    return np.vstack([(*mavlink.build_home_row(mission).values[4:], 0, 0), rows])


def _require_same_waypoints(name: str, content: bytes, expected: Floats) -> None:
    actual = _tabulate_waypoints(parse_file(name, content).routes[0])
    if actual.shape != expected.shape or (np.abs(actual - expected) > _READ_BACK_TOLERANCES).any():
        raise WinglineError(
            f"{name} reads back with other waypoints than were verified, so nothing is written"
        )
