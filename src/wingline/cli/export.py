"""`wingline export`: ultralytics weights to the ONNX file that every back end runs."""

import logging
import re
from pathlib import Path

import click

from wingline.errors import InputError, require_extra
from wingline.vision.export import export_model


@click.command()
@click.argument("weights")
@click.option("-o", "--output", type=Path, required=True, help="The ONNX file to write.")
@click.option("--size", default="384x640", show_default=True, help="The input's HEIGHTxWIDTH.")
@click.option("--int8", metavar="SRC", help="Quantize, calibrating on this video or directory.")
def command(weights: str, output: Path, size: str, int8: str | None) -> None:
    """Export YOLOv10 weights to ONNX.

    WEIGHTS is a name from yolov10n to yolov10x, which is downloaded, or a .pt or .safetensors file.
    A .pt file is a pickle, and loading one runs its code: give only those that you trust. With
    --int8, WEIGHTS may be an ONNX file too.
    """
    match = re.fullmatch(r"(\d{2,4})x(\d{2,4})", size)
    height, width = map(int, match.groups()) if match else (0, 0)
    if not (height and width) or height % 32 or width % 32:
        raise InputError(f"--size is HEIGHTxWIDTH in multiples of 32, such as 384x640, not {size}")
    logging.getLogger().setLevel(logging.ERROR)  # The quantizer's warnings are for developers.
    with require_extra("export"):
        export_model(weights, output, (height, width), int8)
    click.echo(f"wrote {output}", err=True)
