"""`wingline station`: the ground station."""

import os
from pathlib import Path
from typing import Any

import click

from wingline.errors import InputError, require_extra

_EXISTING_PATH = click.Path(exists=True, path_type=Path)


@click.command()
@click.argument("files", nargs=-1, type=_EXISTING_PATH)
@click.option(
    "--drone",
    "drones",
    multiple=True,
    metavar="[NAME=]HOST[:PORT]",
    help="A drone's fleet service; repeatable. These replace the saved ones.",
)
@click.option("--planner", metavar="HOST[:PORT]", help="The planner service.")
@click.option("--trainer", metavar="HOST[:PORT]", help="The trainer service.")
@click.option("--upload-to", multiple=True, metavar="LINK", help="A MAVLink link; repeatable.")
@click.option(
    "--flight", type=_EXISTING_PATH, help="The directory of a flight planned from FILES, to show."
)
@click.option(
    "--incident",
    type=Path,
    metavar="FILE",
    help="The incident to open or create; by default, the newest in the data directory.",
)
@click.option("--listen", metavar="HOST[:PORT]", help="Serve the incident to other stations.")
@click.option(
    "--peer", "peers", multiple=True, metavar="HOST[:PORT]", help="A station to exchange it with."
)
@click.option(
    "--temporary",
    is_flag=True,
    help="Neither read nor write the saved preferences. The default incident is in memory.",
)
def command(
    files: tuple[Path, ...],
    drones: tuple[str, ...],
    upload_to: tuple[str, ...],
    flight: Path | None,
    incident: Path | None,
    listen: str | None,
    peers: tuple[str, ...],
    temporary: bool,
    **addresses: str | None,
) -> None:
    """Open the ground station, with the mission and maps in FILES, or else the last opened."""
    if flight and not files:
        raise InputError("--flight needs the mission that it was planned from")
    # No child of the station uses gRPC, which would otherwise log a warning at each fork.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    with require_extra("station"):
        from wingline.runtime.log_format import configure_logging
        from wingline.station.app import run_station
        from wingline.station.incident_session import IncidentOptions
        from wingline.station.preferences import PreferencesStore, get_default_preferences_path

    pairs = [text.rpartition("=") for text in drones]
    overrides: dict[str, Any] = {
        "drones": [{"name": name or address, "address": address} for name, _, address in pairs],
        "upload_to": " ".join(upload_to),
        **addresses,
    }
    preferences = PreferencesStore(None if temporary else get_default_preferences_path())
    preferences.update(**{key: value for key, value in overrides.items() if value})
    configure_logging("station")
    path = incident or (IncidentOptions.path if temporary else None)
    run_station(preferences, files, flight, IncidentOptions(path, listen, peers))
