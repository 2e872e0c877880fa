"""The options that the commands on incidents and sightings share."""

from collections.abc import Callable
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import Any

import click

from wingline.errors import InputError, require_extra
from wingline.fleet.incident import SightingFilter, get_default_incident_path
from wingline.fleet.sighting_types import SIGHTING_STATUSES
from wingline.geo.terrain import Terrain

type CommandFunction = Callable[..., None]

_FILTER_FIELDS = (
    "numbers",
    "statuses",
    "class_names",
    "drone",
    "text",
    "min_confidence",
    "max_radius_m",
    "limit",
    "since_s",
    "until_s",
)
incident_option = click.option(
    "-i",
    "--incident",
    "path",
    type=Path,
    default=get_default_incident_path,
    metavar="FILE",
    help="The incident; by default, the station's.",
)


def parse_time_s(text: str) -> float:
    """Convert any ISO 8601 time, which is local unless it states its zone."""
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except ValueError, OverflowError:
        raise ValueError(f"{text!r} is not an ISO 8601 time, such as 2026-05-01T14:30") from None


def apply_decorators(
    function: CommandFunction, *decorators: Callable[[Any], Any]
) -> CommandFunction:
    for decorator in reversed(decorators):
        function = decorator(function)
    return function


def add_filter_options(function: CommandFunction) -> CommandFunction:
    """Add the filter's options to a command, which receives them as `sighting_filter`."""

    @wraps(function)
    def call_with_filter(**options: Any) -> None:
        fields = {name: options.pop(name) for name in _FILTER_FIELDS}
        function(sighting_filter=SightingFilter(**fields), **options)

    return apply_decorators(
        call_with_filter,
        click.option("--number", "numbers", multiple=True, help="Such as 2-17; repeatable."),
        click.option("--status", "statuses", multiple=True, type=click.Choice(SIGHTING_STATUSES)),
        click.option("--class", "class_names", multiple=True, metavar="NAME"),
        click.option("--drone", metavar="NAME", help="Seen by this drone."),
        click.option("--text", help="Part of the number, name, class or note."),
        click.option(
            "--since",
            "since_s",
            type=parse_time_s,
            metavar="TIME",
            help="ISO 8601; local by default.",
        ),
        click.option("--until", "until_s", type=parse_time_s, metavar="TIME"),
        click.option("--min-confidence", type=click.FloatRange(0, 1)),
        click.option("--max-radius", "max_radius_m", type=click.FloatRange(0), metavar="M"),
        click.option("--limit", type=click.IntRange(0), metavar="N", help="Only the newest N."),
    )


def read_terrains(paths: tuple[Path, ...]) -> list[Terrain]:
    if not paths:
        return []
    with require_extra("missions"):
        from wingline.missions.formats import read_files
    terrains = [file.terrain for file in read_files(paths) if file.terrain]
    if len(terrains) < len(paths):
        raise InputError(f"expected only terrain maps: {', '.join(map(str, paths))}")
    return terrains
