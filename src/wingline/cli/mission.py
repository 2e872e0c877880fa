"""`wingline mission ROUTE -o DIRECTORY`: one verified mission for each drone of a formation."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import shapely
from shapely.geometry.base import BaseGeometry

from wingline.cli import mission_options as shared
from wingline.cli.mission_options import build_setting_option
from wingline.errors import InputError
from wingline.missions.bundle import FlightReport, describe_flight
from wingline.missions.checking.report import format_check_report
from wingline.missions.formats import read_file, read_files
from wingline.missions.settings import DjiPayload, Position

if TYPE_CHECKING:
    from wingline.planning.policy import Policy


@click.command()
@click.argument("route")
@click.option("-o", "--output", "directory", required=True, metavar="DIR", help="Output directory.")
@shared.map_option
@build_setting_option(
    "--drones", "drones", "N", "Vehicle count.  [default: one for each pad, or 3]", type=int
)
@shared.build_choice_option("--formation", "formation", "Formation shape.")
@build_setting_option("--spacing", "spacing_m", "M", "Distance between neighbours.")
@shared.build_pad_option(
    "A pad and its elevation, the leader's first. One starts a row.  [default: home]"
)
@build_setting_option(
    "--path", "path_name", "NAME", "Which path or area, if ROUTE holds several.", type=str
)
@build_setting_option(
    "--altitude", "altitude_m", "M", "Height above the ground; replaces the route's altitudes."
)
@build_setting_option("--speed", "speed_mps", "M/S", "Ground speed.  [default: the route's, or 5]")
@click.option("--sweep", is_flag=True, default=None, help="Search ROUTE's polygon.")
@shared.build_choice_option(
    "--pattern", "search_pattern", "Split the area among the drones, or fly in line abreast."
)
@build_setting_option(
    "--last-known", "last_known_position", "LAT,LON", "Search from here first.", type=str
)
@build_setting_option(
    "--searched",
    "searched_area",
    "FILE",
    "Leave out the ground that an incident records as searched, or a map's polygons; repeatable.",
    type=str,
    multiple=True,
)
@build_setting_option(
    "--terrain-tolerance",
    "terrain_tolerance_m",
    "M",
    "A lane's deviation from --altitude.  [default: a quarter of it]",
)
@build_setting_option(
    "--trigger-distance",
    "trigger_distance_m",
    "M",
    "Between a search's photos; 0 takes none.  [default: for the overlap]",
)
@build_setting_option("--camera-fov", "camera_fov_deg", "DEG", "Cross-track field of view.")
@build_setting_option("--overlap", "overlap", "FRACTION", "Footprint overlap in a sweep.")
@build_setting_option(
    "--endurance", "endurance_min", "MIN", "The battery's flight time; a search takes sorties."
)
@build_setting_option("--reserve", "reserve", "FRACTION", "Endurance left at touchdown.")
@build_setting_option(
    "--separation", "separation_m", "M", "Between vehicles, after position error and delay."
)
@shared.add_rule_options
@build_setting_option(
    "--formats", "formats", "LIST", "File formats.  [default: plan,wpl,wpml,csv]", type=str
)
@shared.build_choice_option("--autopilot", "autopilot", "Target of the .plan files.")
@shared.build_choice_option("--dji-model", "dji_model", "Target of the .kmz files.")
@shared.build_choice_option("--dji-payload", "dji_payload", "M300 or M350 camera.", DjiPayload)
@build_setting_option(
    "--max-items", "max_items", "N", "Mission item capacity.  [default: 500 or 650]", type=int
)
@click.option(
    "--policy",
    metavar="RUN",
    type=click.Path(path_type=Path),
    help="A training run or a policy file, to steer the detours.",
)
@shared.server_option
@shared.plot_option
@shared.json_option
@shared.use_flag_names
def command(
    route: str,
    directory: str,
    maps: tuple[str, ...],
    policy: Path | None,
    server: str | None,
    plot: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Plan a formation's flight along ROUTE, or a search of its area, and write the missions.

    ROUTE is a QGroundControl plan, WPL 110, KML, KMZ, DJI WPML, GeoJSON or a Wingline scene.
    Options override a scene's settings. Nothing is written unless the missions pass verification.
    """
    if server and policy:
        raise InputError("a server uses its own policy: give --policy to `wingline up` instead")
    settings = shared.filter_specified_options(options)
    if text := settings.get("last_known_position"):
        settings["last_known_position"] = shared.parse_fields("--last-known", text, Position)
    if paths := settings.get("searched_area"):
        settings["searched_area"] = _read_searched_area(paths)
    if "formats" in settings:
        settings["formats"] = settings["formats"].replace(",", " ").split()
    files = read_files([route], maps) if plot or not server else []
    if server:
        from wingline.client.missions import MissionsClient

        with MissionsClient(server) as client:
            flight = client.plan_flight([route, *maps], **settings)
    else:
        from wingline.missions.flight.planner import plan_flight  # Slow to load for `--help`.

        flight = plan_flight(files, None, _load_policy(policy) if policy else None, **settings)
    report = flight.report
    shared.print_warnings(report["warnings"])
    if plot:
        shared.save_mission_plot(files, plot, flight)
    flight.save(directory)
    click.echo(json.dumps(report) if as_json else _format_report(report, directory))


def _read_searched_area(paths: list[str]) -> BaseGeometry:
    """Return the union of the incidents' searched ground and the other files' polygons."""
    shapes = []
    for path in paths:
        if _is_sqlite(path) and not path.lower().endswith(".gpkg"):
            from wingline.fleet.incident import Incident

            with Incident(path, create=False) as incident:
                shapes.append(incident.compute_searched_area())
        elif areas := read_file(path).areas:
            shapes += [area.shape for area in areas]
        else:
            raise InputError(f"--searched {path} is not an incident, and holds no area")
    return shapely.union_all(shapes)


def _is_sqlite(path: str) -> bool:
    with suppress(OSError), Path(path).open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"
    return False


def _load_policy(path: Path) -> Policy:
    from wingline.planning.policy import load_policy  # Loads numba, which only a detour needs.

    return load_policy(path)


def _format_report(report: FlightReport, directory: str) -> str:
    width = max(12, *(len(vehicle["name"]) for vehicle in report["vehicles"]))
    columns = f"{'pad':25} {'return alt.':>11} {'flight':>9} {'length':>8} {'items':>5}"
    lines = [f"{'vehicle':{width}} {columns}"]
    for vehicle in report["vehicles"]:
        pad = f"{vehicle['pad']['latitude_deg']:.7f}, {vehicle['pad']['longitude_deg']:.7f}"
        lines.append(
            f"{vehicle['name']:{width}} {pad:25} {vehicle['return_altitude_m']:9.1f} m "
            f"{vehicle['duration_s'] / 60:5.1f} min {vehicle['length_m']:6.0f} m "
            f"{vehicle['items']:5}"
        )
    lines += describe_flight(report)
    lines.append(shared.format_for_terminal(format_check_report(report)))
    return "\n".join([*lines, f"Wrote {len(report['files']) + 1} files to {directory}."])
