"""`wingline locate`: sightings from a recording with its telemetry, or from geotagged photos."""

import logging
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from wingline.cli.export_options import (
    check_output_paths,
    coverage_option,
    output_option,
    write_outputs,
)
from wingline.cli.incident_options import read_terrains
from wingline.cli.terminal import sanitize_text
from wingline.errors import WinglineError, rename_settings
from wingline.fleet.incident import Incident
from wingline.fleet.locate import CameraSettings, LocateOptions, locate_sightings
from wingline.geo.geodesy import validate_geo_point
from wingline.geo.points import GeoPoint
from wingline.settings import convert_validation_errors
from wingline.vision.backends import BACKEND_NAMES
from wingline.vision.classes import split_class_names
from wingline.vision.pipeline import DetectionFilter

_DEFAULTS = LocateOptions()


def _parse_pad(context: click.Context, _: click.Parameter, text: str | None) -> GeoPoint | None:
    if text is None:
        return None
    try:
        latitude_deg, longitude_deg = map(float, text.split(","))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not LAT,LON") from None
    return validate_geo_point(GeoPoint(latitude_deg, longitude_deg))


@click.command(context_settings={"show_default": True})
@click.argument("source", metavar="SRC", type=Path)
@output_option
@coverage_option
@click.option("--incident", "incident_path", type=Path, help="Also add the results to this one.")
@click.option("--model", help="An ONNX file, a TensorRT engine, or `motion`.  [default: YOLOv10n]")
@click.option("--classes", default="", help="Such as person,car.  [default: people and vehicles]")
@click.option("--confidence", default=DetectionFilter().confidence, help="Confirms a target.")
@click.option("--detect-again", is_flag=True, help="Ignore the boxes in a Wingline recording.")
@click.option("--telemetry", "telemetry_path", type=Path, help="An SRT or KLV file for the video.")
@click.option(
    "--map", "map_paths", type=Path, multiple=True, metavar="FILE", help="Terrain; repeatable."
)
@click.option(
    "--pad", "takeoff_point", metavar="LAT,LON", callback=_parse_pad, help="The take-off point."
)
@click.option(
    "--ground-elevation",
    "ground_elevation_m",
    type=float,
    metavar="M",
    help="Of the take-off point, above sea level.",
)
@click.option("--fov", "fov_deg", type=float, metavar="DEG", help="Horizontal field of view.")
@click.option("--pitch", "pitch_deg", type=float, metavar="DEG", help="-90 is straight down.")
@click.option("--yaw", "yaw_deg", metavar="DEG|course", help="From north, or along the flight.")
@click.option("--height", "height_m", type=float, metavar="M", help="Above the ground.")
@click.option(
    "--altitude-frame",
    type=click.Choice(["home", "sea_level", "ellipsoid"]),
    help="The reference of an SRT file's plain altitude.",
)
@click.option("--timezone", metavar="ZONE", help="Of the camera's clock.  [default: local]")
@click.option(
    "--budget",
    type=click.FloatRange(0, min_open=True),
    default=_DEFAULTS.budget,
    help="Seconds of inference per second of video.",
)
@click.option("--backend", type=click.Choice(BACKEND_NAMES), default=_DEFAULTS.backend)
@click.option("--threads", type=click.IntRange(1), default=_DEFAULTS.threads)
def command(
    source: Path,
    output_paths: tuple[Path, ...],
    with_coverage: bool,
    incident_path: Path | None,
    classes: str,
    confidence: float,
    map_paths: tuple[Path, ...],
    **values: Any,
) -> None:
    """Find targets in SRC, and write their positions.

    SRC is a DJI video with its SRT file, MPEG-TS with MISB KLV, a Wingline recording, or a
    directory of geotagged photos. The camera's options supply what SRC does not record.
    """
    flags = {str(option.name): option.opts[-1] for option in command.params}
    handler = logging.StreamHandler()
    handler.addFilter(partial(_format_log_record, flags))
    logging.basicConfig(format="warning: %(message)s", handlers=[handler])
    check_output_paths(output_paths, source, incident_path, values["telemetry_path"], *map_paths)
    with convert_validation_errors("options"):
        camera = CameraSettings(**{name: values.pop(name) for name in CameraSettings.model_fields})
        limits = DetectionFilter(classes=split_class_names(classes), confidence=confidence)
    options = LocateOptions(
        camera=camera,
        detection_filter=limits,
        terrains=read_terrains(map_paths),
        track_progress=partial(tqdm, unit=" frames", disable=None),
        **values,
    )
    try:
        with Incident(incident_path, create=True) if incident_path else nullcontext() as incident:
            results = locate_sightings(source, options, incident)
    except WinglineError as error:
        error.rename_settings(flags)
        raise
    write_outputs(results, output_paths, with_coverage)


def _format_log_record(flags: dict[str, str], record: logging.LogRecord) -> bool:
    record.msg, record.args = sanitize_text(rename_settings(record.getMessage(), flags)), ()
    return True
