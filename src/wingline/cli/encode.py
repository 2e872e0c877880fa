"""`wingline encode`: a clip through the live streamer's encoder."""

from functools import partial
from pathlib import Path
from typing import get_args

import click
from tqdm import tqdm

from wingline.errors import InputError
from wingline.video.annexb import Codec
from wingline.video.batch import encode_clip
from wingline.video.encoder import RoiEncoder
from wingline.video.frame_metadata import EncodingMode
from wingline.vision.classes import split_class_names


@click.command(context_settings={"show_default": True})
@click.argument("clip")
@click.option("-o", "--output", type=Path, required=True, help="An .mkv or .mp4 file.")
@click.option("--boxes", type=Path, help="The targets, as MOT text.  [default: detect them]")
@click.option("--model", help="An ONNX file, a TensorRT engine, or `motion`.  [default: YOLOv10n]")
@click.option("--classes", help="Such as person,car.  [default: people, vehicles and motion]")
@click.option("--mode", type=click.Choice([mode.value for mode in EncodingMode]), default="live")
@click.option("--codec", type=click.Choice(get_args(Codec)), default="h264")
@click.option("--refresh", is_flag=True, help="A keyframe every second, as UDP viewers get.")
@click.option(
    "--max-kbps", type=click.IntRange(10, 10**7), help="Limit the bitrate; may drop frames."
)
@click.option(
    "--max-effort",
    is_flag=True,
    help="Keep the highest effort even if this machine could not encode it in real time.",
)
def command(
    clip: str,
    output: Path,
    boxes: Path | None,
    model: str | None,
    classes: str | None,
    mode: str,
    codec: Codec,
    refresh: bool,
    max_kbps: int | None,
    max_effort: bool,
) -> None:
    """Encode CLIP, a video or a directory of images, as the live streamer would."""
    if boxes and (model or classes):
        raise InputError("--boxes replaces the detector, so it takes neither --model nor --classes")

    def create_encoder(rate_fps: float) -> RoiEncoder:
        encoder = RoiEncoder(rate_fps, codec)
        encoder.mode, encoder.is_refresh_enabled = EncodingMode(mode), refresh
        encoder.target_bps = 1000 * max_kbps if max_kbps else None
        encoder.fixed_effort_index = 0 if max_effort else None
        return encoder

    names, progress = split_class_names(classes or ""), partial(tqdm, unit=" frames", disable=None)
    summary = encode_clip(clip, output, boxes, model, names, create_encoder, progress)
    if not summary.box_count and mode != EncodingMode.FULL:
        click.echo("warning: no frame contains a box, so all of the video is background", err=True)
    if (last_number := summary.last_mot_frame_number) > summary.frame_count:
        click.echo(f"warning: {boxes} runs to frame {last_number}, past the clip", err=True)
    kbps = summary.size_bytes / 125 / summary.duration_s
    frames = f"{summary.encoded_count} of {summary.frame_count} frames"
    click.echo(f"{frames}, {kbps:.0f} kbit/s: {output}", err=True)
