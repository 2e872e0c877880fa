"""`wingline incident`: the incident store, without the station."""

import json
from collections.abc import Callable
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from wingline.cli.export_options import require_distinct_output
from wingline.cli.incident_dataset import export_dataset
from wingline.cli.incident_exports import export_sightings, feed_sightings
from wingline.cli.incident_options import (
    CommandFunction,
    add_filter_options,
    apply_decorators,
    incident_option,
    parse_time_s,
    read_terrains,
)
from wingline.cli.interrupts import create_stop_event
from wingline.client.incident_sync import IncidentSync
from wingline.client.onboard import OnboardClient, resolve_streamer_address
from wingline.client.record_feed import RecordFeedClient
from wingline.errors import InputError, WinglineError
from wingline.files import write_atomically
from wingline.fleet.incident import (
    DEFAULT_MAX_GSD_M,
    Incident,
    SightingFilter,
)
from wingline.fleet.sighting_types import MAX_NAME_CHARACTERS, SIGHTING_STATUSES, Sighting
from wingline.registry import INCIDENT_PORT
from wingline.runtime.log_format import configure_logging
from wingline.transport.addresses import join_address, split_address

_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _add_source_options(function: CommandFunction) -> CommandFunction:
    return apply_decorators(
        function,
        incident_option,
        click.option(
            "--drone",
            "drones",
            multiple=True,
            metavar="[NAME=]HOST[:PORT]",
            help="A drone's fleet service; repeatable.",
        ),
        click.option(
            "--peer", "peers", multiple=True, metavar="HOST[:PORT]", help="Another station."
        ),
        click.option(
            "--since",
            "since_s",
            type=parse_time_s,
            metavar="TIME",
            help="The incident's start. By default, 12 hours before it first reaches a drone.",
        ),
    )


@click.group()
def command() -> None:
    """Collect, list, mark and export sightings, and fetch a drone's files."""


command.add_command(export_sightings)
command.add_command(export_dataset)
command.add_command(feed_sightings)


@command.command("serve")
@_add_source_options
@click.option("--listen", default="127.0.0.1", metavar="HOST[:PORT]", show_default=True)
@click.option(
    "--terrain",
    "terrain_paths",
    multiple=True,
    type=Path,
    metavar="FILE",
    help="A terrain map to send to the drones.",
)
def serve_incident(
    path: Path,
    drones: tuple[str, ...],
    peers: tuple[str, ...],
    since_s: float | None,
    listen: str,
    terrain_paths: tuple[Path, ...],
) -> None:
    """Collect from drones and other stations, and serve gRPC, until Ctrl-C."""
    from wingline.services.incident import run_incident_server

    configure_logging("incident")
    terrains, stop = read_terrains(terrain_paths), create_stop_event()
    sources, (host, port) = _list_sources(drones, peers), split_address(listen, INCIDENT_PORT)
    with ExitStack() as stack:
        incident = stack.enter_context(_open_for_collection(path, since_s))
        port = stack.enter_context(run_incident_server(incident, host, port))
        for name, get_address in sources:
            stack.enter_context(
                closing(IncidentSync(incident, get_address, name, lambda: terrains))
            )
        click.echo(f"Serving {path} on {join_address(host, port)}. Ctrl-C stops it.")
        stop.wait()


@command.command("sync")
@_add_source_options
def sync_incident(
    path: Path, drones: tuple[str, ...], peers: tuple[str, ...], since_s: float | None
) -> None:
    """Collect from drones and exchange with other stations, once."""
    if not (sources := _list_sources(drones, peers)):
        raise InputError("give at least one --drone or --peer")
    errors = []
    with _open_for_collection(path, since_s) as incident:
        for name, get_address in sources:
            try:
                with RecordFeedClient(get_address(), incident) as feed:
                    feed.open_feed(name)
                    while feed.pull_batch() or (not feed.source and feed.push_batch()):
                        pass
            except WinglineError as error:  # One that is out of range must not block the others.
                errors.append(str(error))
        click.echo(f"{path} has {incident.count_sightings()} sightings")
    if errors:
        raise WinglineError("\n".join(errors))


@command.command("merge")
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@incident_option
def merge_files(files: tuple[Path, ...], path: Path) -> None:
    """Add other incidents' files, or a drone's records.sqlite."""
    with Incident(path, create=True) as incident:
        for file in files:
            click.echo(f"{file}: {incident.merge_file(file)} new records")


@command.command("list")
@incident_option
@add_filter_options
@_json_option
def list_sightings(path: Path, sighting_filter: SightingFilter, as_json: bool) -> None:
    """Print the sightings, oldest first."""
    with Incident(path) as incident:
        sightings = incident.list_sightings(sighting_filter, with_crops=False)
    if as_json:
        click.echo(json.dumps([_convert_to_json(sighting) for sighting in sightings]))
    else:
        click.echo("\n".join(map(_format_sighting, sightings)) or "No sightings.")


@command.command("mark")
@click.argument("number")
@incident_option
@click.option("--status", type=click.Choice(SIGHTING_STATUSES))
@click.option("--name")
@click.option("--note", help="Added to the earlier notes.")
@click.option("--same-as", metavar="NUMBER", help="Merge it into this sighting.")
@click.option("--split", is_flag=True, help="Separate the reports that were merged into it.")
def mark_sighting(number: str, path: Path, same_as: str | None, split: bool, **fields: Any) -> None:
    """Confirm, reject, name, annotate, merge or split a sighting."""
    with Incident(path) as incident:
        if not (same_as or split) or any(value is not None for value in fields.values()):
            incident.mark_sighting(number, **fields)
        parts = incident.split_sighting(number) if split else []
        if same_as:
            incident.merge_sightings(same_as, number)
        for sighting in parts or [incident.get_sighting(number)]:
            click.echo(_format_sighting(sighting))


@command.command("timeline")
@incident_option
@click.option("--add", "text", metavar="TEXT", help="First add this event.")
def print_timeline(path: Path, text: str | None) -> None:
    """Print the events and the marks."""
    with Incident(path) as incident:
        if text:
            incident.add_event("note", text)
        rows = [(e.time_s, e.source, f"{e.type}: {e.text}") for e in incident.list_events()]
        for mark in incident.list_marks():
            values = {"status": mark.status, "name": mark.name, "note": mark.note}
            changes = ", ".join(f"{key} {v!r}" for key, v in values.items() if v is not None)
            rows.append((mark.time_s, mark.author, f"{mark.number}: {changes}"))
    for time_s, source, description in sorted(rows):
        click.echo(_escape_text(f"{_format_time(time_s)}  {source}  {description}"))


@command.command("coverage")
@incident_option
@click.option(
    "--max-gsd",
    "max_gsd_m",
    default=DEFAULT_MAX_GSD_M,
    show_default=True,
    metavar="M",
    help="The coarsest ground resolution that counts, in metres per pixel.",
)
@click.option("-o", "--output", type=Path, metavar="FILE", help="Write the area as GeoJSON.")
def print_coverage(path: Path, max_gsd_m: float, output: Path | None) -> None:
    """Print how much ground the detectors have seen."""
    if output:
        require_distinct_output(output, path)
    with Incident(path) as incident:
        area_m2 = incident.compute_searched_area_m2(max_gsd_m)
        if output:
            with write_atomically(output) as temp_path:
                temp_path.write_text(incident.format_searched_geojson(max_gsd_m))
    click.echo(f"{area_m2 / 1e4:.2f} ha searched at {max_gsd_m:g} m per pixel or finer")


@command.command("fetch")
@click.argument("drone", metavar="HOST[:PORT]")
@click.argument("names", nargs=-1)
@incident_option
@click.option(
    "--sighting",
    "numbers",
    multiple=True,
    metavar="NUMBER",
    help="Fetch its full-resolution frame.",
)
@click.option("--frames", is_flag=True, help="List the frames instead of the recordings.")
@click.option("-o", "--output", type=Path, default=".", metavar="DIRECTORY")
def fetch_files(
    drone: str,
    names: tuple[str, ...],
    path: Path,
    numbers: tuple[str, ...],
    frames: bool,
    output: Path,
) -> None:
    """List a drone's recordings, or download those in NAMES. A repeated command resumes."""
    address = resolve_streamer_address(drone)
    if numbers:
        with Incident(path) as incident, RecordFeedClient(address, incident) as feed:
            feed.open_feed()
            source_name = feed.source.name if feed.source else ""
            for number in numbers:
                crops = [crop for crop in incident.list_crops(number) if crop.frame_name]
                if not (own := [crop.frame_name for crop in crops if crop.drone == source_name]):
                    others = ", ".join(sorted({crop.drone for crop in crops})) or "no drone"
                    raise InputError(f"{source_name} has no frame of {number}; {others} stored one")
                names += tuple(own)
    with OnboardClient(address) as client:
        for file in () if names else client.list_files(frames):
            click.echo(f"{file.name}  {file.size_bytes / 1e6:.1f} MB")
        for name in dict.fromkeys(names):
            with tqdm(desc=name, unit="B", unit_scale=True, leave=False, disable=None) as progress:
                file_path = client.fetch_file(name, output, partial(_update_progress, progress))
            click.echo(file_path)


def _update_progress(progress: Any, received_bytes: int, size_bytes: int) -> None:
    progress.total = size_bytes
    progress.update(received_bytes - progress.n)


def _open_for_collection(path: Path, since_s: float | None) -> Incident:
    incident = Incident(path, create=True)
    if since_s is not None:
        incident.set_start_time_s(max(since_s, 1))
    return incident


def _list_sources(
    drones: tuple[str, ...], peers: tuple[str, ...]
) -> list[tuple[str | None, Callable[[], str]]]:
    pairs = [text.rpartition("=") for text in drones]
    for address in (*(pair[2] for pair in pairs), *peers):
        split_address(address, INCIDENT_PORT)  # `serve` would retry a malformed one forever.
    for name, _, _ in pairs:
        if len(name) > MAX_NAME_CHARACTERS:
            raise InputError(f"a drone's name is over {MAX_NAME_CHARACTERS} characters")
    return [
        *((name or None, partial(resolve_streamer_address, address)) for name, _, address in pairs),
        *((None, partial(str, peer)) for peer in peers),
    ]


def _convert_to_json(sighting: Sighting) -> dict[str, Any]:
    values = {"number": sighting.number, **vars(sighting)}
    del values["thumbnail_jpeg"]
    values["position"] = sighting.position and vars(sighting.position)
    return values


def _format_sighting(sighting: Sighting) -> str:
    position_text = f"no position: {sighting.missing_position_reason}"
    if position := sighting.position:
        degrees_text = f"{position.latitude_deg:.6f}, {position.longitude_deg:.6f}"
        position_text = f"{degrees_text} ± {position.radius_m:.0f} m"
    return _escape_text(
        f"{sighting.number:<8} {_format_time(sighting.last_seen_s)}  {sighting.status:<10}  "
        f"{position_text:<32}  {sighting.name}  {sighting.note}".rstrip()
    )


def _format_time(time_s: float) -> str:
    return f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _escape_text(text: str) -> str:
    """Keep the control characters of a name or note from reaching the terminal."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    )
