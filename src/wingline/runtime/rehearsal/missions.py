"""What a rehearsal flies: the user's mission, or the built-in one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from wingline.errors import InputError, WinglineError
from wingline.execution.flight_plan import FlightPlan
from wingline.execution.plans.sortie import load_sortie_plan
from wingline.geo.geodesy import LocalFrame
from wingline.geo.points import GeoPoint
from wingline.missions.flight.planner import plan_flight
from wingline.missions.formats import read_files
from wingline.missions.sortie_file import SORTIE_FILE_NAME, parse_sortie

TOWN_FRAME = LocalFrame(GeoPoint(54.0, 10.0))
GROUND_ELEVATION_M = 12.0
DEFAULT_DRONE_COUNT = 3

_PAD_M = (0, -40)
_ROUTE_M = [(30, 0), (750, 0), (750, 144), (30, 144)]
_MAST_M = (400, 150)
_ALTITUDE_M = 45


@dataclass(frozen=True)
class RehearsalMission:
    plan: FlightPlan
    files: tuple[Path, ...] = ()  # The route and maps, for the station to show.
    flight_directory: Path | None = None
    endurance_min: float | None = None
    town_frame: LocalFrame | None = None  # Of the simulated town; by default, the plan's frame.

    @property
    def is_built_in(self) -> bool:
        return self.town_frame is TOWN_FRAME


def prepare_mission(
    files: Sequence[Path], drone_count: int | None, output_directory: Path
) -> RehearsalMission:
    """Plan `files` as `wingline mission` does, or load a directory that it wrote.

    Files after a directory are only for the station to show. With no files, plan the built-in
    mission. A new flight is written under `output_directory`.
    """
    town_frame, flight_directory = None, output_directory / "flight"
    if not files:
        town_frame, files = TOWN_FRAME, [output_directory / "rehearsal.yaml"]
        scene = _build_scene(drone_count or DEFAULT_DRONE_COUNT)
        files[0].write_text(yaml.safe_dump(scene, sort_keys=False))
    if files[0].is_dir():
        if drone_count:
            raise InputError(f"{files[0]} is already planned, so its drone count is fixed")
        flight_directory, files = files[0], files[1:]
    else:
        settings = {"drones": drone_count} if drone_count else {}
        try:
            plan_flight(read_files(files[:1], files[1:]), **settings).save(flight_directory)
        except WinglineError as error:
            if error.settings:
                hint = "for such settings, run `wingline mission` and rehearse its directory"
                error.args = f"{error.args[0]} ({hint})", *error.args[1:]
            raise
        if (first_sortie := flight_directory / "sortie-1").is_dir():
            flight_directory = first_sortie
    plan = load_sortie_plan(flight_directory)
    sortie = parse_sortie((flight_directory / SORTIE_FILE_NAME).read_bytes())
    endurance_min = sortie.description.endurance_min
    return RehearsalMission(plan, tuple(files), flight_directory, endurance_min, town_frame)


def _build_scene(drone_count: int) -> dict[str, object]:
    def to_geo_position(point_m: tuple[float, float]) -> dict[str, float]:
        longitude_deg, latitude_deg = TOWN_FRAME.to_geo_point(point_m).coordinates
        return {"latitude_deg": latitude_deg, "longitude_deg": longitude_deg}

    altitude = {"altitude_m": _ALTITUDE_M, "altitude_frame": "home"}
    return {
        "drones": drone_count,
        "formation": "vee",
        "spacing_m": 20,
        "speed_mps": 5,
        "ground_elevation_m": GROUND_ELEVATION_M,
        "pads": [{**to_geo_position(_PAD_M), "elevation_m": GROUND_ELEVATION_M}],
        "route": [{**to_geo_position(point_m), **altitude} for point_m in _ROUTE_M],
        "obstacles": [{"name": "radio mast", "center": to_geo_position(_MAST_M), "radius_m": 15}],
    }
