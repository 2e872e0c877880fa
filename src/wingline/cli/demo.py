"""`wingline demo`: the real services on a built-in scene and a simulated camera."""

import os
import shlex
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from wingline.cli.fly_options import FiniteRange, GeoValues, add_scene_options, load_flight_plan
from wingline.cli.terminal import sanitize_text
from wingline.cli.up import print_addresses
from wingline.errors import InputError, require_extra
from wingline.geo.points import GeoPoint
from wingline.runtime.demo import DEMO_HOST, run_demo, run_rehearsal_demo
from wingline.runtime.log_format import configure_logging

_FAULT_NAMES = ("weak-link", "link-cut", "lost-drone", "low-battery", "stale-sensor")
_MAX_CAMERA_COUNT = 4


@click.command()
@click.argument("files", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--keep", is_flag=True, help="Keep running until Ctrl-C, to watch the video.")
@click.option("--station", is_flag=True, help="Fly virtual drones, and open the ground station.")
@click.option(
    "--manual", is_flag=True, help="Leave virtual drones on their pads, for `wingline fly`."
)
@click.option("--drones", type=click.IntRange(1, 16), help="[default: the mission's, or 3]")
@add_scene_options
@click.option(
    "--fault", "faults", type=click.Choice(_FAULT_NAMES), multiple=True, help="Repeatable."
)
@click.option(
    "--fault-after",
    "fault_after_s",
    type=FiniteRange(0, 86_400),
    metavar="S",
    help="From the lift-off to the faults.  [default: 60]",
)
@click.option(
    "--unmapped",
    "unmapped_count",
    type=click.IntRange(0, 100),
    help="Put this many masts that the map does not show on the drones' paths.",
)
@click.option(
    "--unmapped-at",
    "unmapped_circles",
    type=GeoValues("LAT,LON,RADIUS", 1, 1),
    multiple=True,
    callback=lambda _, __, circles: tuple((*point[:2], *radii_m) for point, radii_m in circles),
    help="Put one here, with RADIUS in metres; repeatable.",
)
@click.option(
    "--intruder",
    "has_intruder",
    flag_value=True,
    default=None,
    help="Fly an aircraft with ADS-B head-on at the leader, from --fault-after on.",
)
@click.option("--wind", "wind_mps", type=FiniteRange(0, 30), metavar="M/S", help="A steady wind.")
@click.option(
    "--wind-from", "wind_from_deg", type=FiniteRange(0, 360), metavar="DEG", help="[default: 270]"
)
@click.option("--autopilot", type=click.Choice(["px4", "ardupilot"]), help="[default: px4]")
@click.option(
    "--cameras",
    "camera_count",
    type=click.IntRange(0, 16),
    help=f"How many drones have video.  [default: {_MAX_CAMERA_COUNT} with --station, else 0]",
)
@click.option(
    "--incident",
    "incident_path",
    type=Path,
    metavar="FILE",
    help="The station's incident, to create or continue.  [default: a new one in DIRECTORY]",
)
@click.option(
    "-o",
    "--output",
    type=Path,
    default="wingline-demo",
    metavar="DIRECTORY",
    show_default=True,
    help="The directory for the plan, the images and the flown tracks.",
)
def command(
    keep: bool, station: bool, manual: bool, drones: int | None, output: Path, **rehearsal: Any
) -> None:
    """Plan a built-in scene and stream a simulated camera, with no download.

    With --station or --manual, rehearse a flight on virtual drones. FILES are a route and its
    maps, as for `wingline mission`, or what `wingline fly` takes; by default, a built-in mission.
    """
    configure_logging("demo")
    settings = {name: value for name, value in rehearsal.items() if value not in (None, ())}
    if "incident_path" in settings and not station:
        raise InputError("--incident needs --station")
    if station or manual:
        with require_extra("station" if station else "services,missions"):
            return _rehearse_flight(station, manual, drones, output, **settings)
    if settings:
        raise InputError("FILES and the options of a rehearsal need --station or --manual")
    with require_extra("services"):
        run_demo(output, keep, click.echo, partial(print_addresses, DEMO_HOST), _show_plot)
    if not keep:
        # `make demo` runs a program that is not on the PATH.
        program = f"{sys.executable} -m wingline" if sys.argv[0].endswith(".py") else sys.argv[0]
        click.echo(f"To keep it running and watch in a browser: {program} demo --keep")


def _rehearse_flight(
    has_station: bool,
    is_manual: bool,
    drone_count: int | None,
    output_directory: Path,
    files: Sequence[Path] = (),
    scene_path: Path | None = None,
    origin: tuple[GeoPoint, object] | None = None,
    position_error_m: float | None = None,
    incident_path: Path | None = None,
    **settings: Any,
) -> None:
    from wingline.fleet.incident import create_incident_path
    from wingline.runtime.rehearsal import (
        Rehearsal,
        RehearsalMission,
        RehearsalOptions,
        prepare_mission,
    )

    is_scene_plan = scene_path or origin or position_error_m
    if is_scene_plan and (len(files) != 1 or drone_count):
        raise InputError(
            "--scene, --origin and --position-error take one file of `wingline plan`, and no "
            "--drones"
        )

    if has_station:  # Virtual finds must not enter the user's own incident.
        incident_path = incident_path or create_incident_path(output_directory)

    def load_mission(temp_directory: Path) -> RehearsalMission:
        if is_scene_plan:
            return RehearsalMission(
                load_flight_plan(files[0], scene_path, origin, position_error_m)
            )
        return prepare_mission(files, drone_count, temp_directory)

    def print_instructions(rehearsal: Rehearsal) -> None:
        drones = " ".join(f"--drone {address}" for address in rehearsal.addresses.values())
        ending = f"{"Close the station's window" if has_station else 'Press Ctrl-C'} to end"
        if incident_path:
            click.echo(f"The finds are saved in {incident_path}")
        if not is_manual:
            click.echo(f"To command them: wingline fly hold {drones}")
            click.echo(f"The drones are flying. {ending} the rehearsal.")
            return
        source = [str(rehearsal.flight_directory or files[0])]
        if origin:
            source += [f"--scene={scene_path}", "--origin={},{}".format(*origin[0][:2])]
        if position_error_m:
            source.append(f"--position-error={position_error_m:g}")
        click.echo(f"In another terminal: wingline fly {shlex.join(source)} {drones}")
        click.echo(f"The drones are on their pads. {ending} the rehearsal.")

    settings.setdefault("camera_count", _MAX_CAMERA_COUNT if has_station else 0)
    options = RehearsalOptions(
        is_manual=is_manual, log_directory=output_directory, ready_height_m=0.2, **settings
    )
    run_rehearsal_demo(load_mission, options, incident_path, _print_event, print_instructions)


def _print_event(text: str) -> None:
    click.echo(sanitize_text(text))


def _show_plot(path: Path) -> None:
    has_display = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if has_display and sys.stdout.isatty():
        click.launch(str(path))
    click.echo(f"The images are in {path.parent.resolve()}")
