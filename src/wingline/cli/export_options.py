"""What the commands that write sightings to files share."""

from collections.abc import Sequence
from pathlib import Path

import click

from wingline.errors import InputError
from wingline.files import StrPath
from wingline.fleet.exports import SearchResults, find_export_format, write_results

output_option = click.option(
    "-o",
    "--output",
    "output_paths",
    type=Path,
    multiple=True,
    required=True,
    help="A .geojson, .json (CalTopo), .gpx, .kml, .csv, .zip (TAK) or .html file; repeatable.",
)
coverage_option = click.option(
    "--coverage", "with_coverage", is_flag=True, help="Add the tracks and the searched ground."
)


def check_output_paths(output_paths: Sequence[Path], *input_paths: StrPath | None) -> None:
    """Raise `InputError` for an unknown format or for an input's path, before any work is done."""
    for path in output_paths:
        find_export_format(path)
        require_distinct_output(path, *input_paths)


def require_distinct_output(path: Path, *input_paths: StrPath | None) -> None:
    if path.resolve() in {Path(each).resolve() for each in input_paths if each}:
        raise InputError(f"the output {path} would overwrite an input")


def write_outputs(results: SearchResults, paths: Sequence[Path], with_coverage: bool) -> None:
    for path in paths:
        written_count = len(write_results(results, path, with_coverage))
        omitted_count = len(results.sightings) - written_count
        omitted = f" ({omitted_count} with no position are omitted)" if omitted_count else ""
        click.echo(f"{written_count} sightings{omitted}: {path}", err=True)
