"""`wingline detect`: the live pipeline's tracked boxes for every frame."""

from functools import partial
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from wingline.cli.interrupts import create_stop_event
from wingline.settings import convert_validation_errors
from wingline.vision.backends import BACKEND_NAMES
from wingline.vision.batch import detect_to_files
from wingline.vision.classes import split_class_names
from wingline.vision.pipeline import DEFAULT_INFERENCE_BUDGET, DetectionFilter


@click.command(context_settings={"show_default": True})
@click.argument("source", metavar="SRC")
@click.option("-o", "--output", type=Path, required=True, help="The boxes, as MOT text.")
@click.option(
    "--model",
    help="An ONNX or engine file, OWNER/NAME on the hub, `motion` or `anomaly`.  "
    "[default: YOLOv10n]",
)
@click.option(
    "--classes", help="Such as person,car,motion; or all.  [default: people, vehicles and motion]"
)
@click.option("--confidence", default=DetectionFilter().confidence, help="Confirms a track.")
@click.option("--min-size", default=0.0, metavar="PX", help="Minimum of a box's longer side.")
@click.option("--max-size", default=0.0, metavar="PX", help="Maximum; 0 is no limit.")
@click.option("--annotate", type=Path, help="Draw the boxes into this .mp4, .mkv or directory.")
@click.option("--sequence", is_flag=True, help="Track through a directory of a video's frames.")
@click.option("--backend", type=click.Choice(BACKEND_NAMES), default="auto")
@click.option(
    "--budget",
    type=click.FloatRange(0, min_open=True),
    help="Seconds of inference per second of video.  "
    f"[default: {DEFAULT_INFERENCE_BUDGET}; inf with --sequence]",
)
@click.option("--threads", type=click.IntRange(1), default=1, help="For inference on the CPU.")
def command(
    source: str,
    output: Path,
    classes: str | None,
    confidence: float,
    min_size: float,
    max_size: float,
    annotate: Path | None,
    **pipeline_options: Any,
) -> None:
    """Write the tracked boxes of every frame of SRC.

    SRC is a video, an image, an image directory, a camera index, csi://0, gst:PIPELINE, or an
    rtsp:// or udp:// URL. Ctrl-C ends a camera or stream, and keeps the boxes so far. Each
    photo in a directory is searched alone.
    """
    with convert_validation_errors("options"):
        detection_filter = DetectionFilter(
            classes=split_class_names(classes or ""),
            confidence=confidence,
            min_size_px=min_size,
            max_size_px=max_size,
        )
    progress = partial(tqdm, unit=" frames", disable=None)
    summary = detect_to_files(
        source, output, annotate, detection_filter, progress, create_stop_event, **pipeline_options
    )
    totals = f"{summary.track_count} tracks in {summary.frame_count} frames"
    click.echo(
        f"{totals}, in {summary.duration_s:.1f} s on {summary.backend_label}: {output}", err=True
    )
