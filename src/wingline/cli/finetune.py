"""`wingline finetune`: from a labelled data set to a detection model."""

import logging
import time
from math import isnan
from pathlib import Path
from typing import Any

import click

from wingline.cli.interrupts import create_stop_event
from wingline.cli.progress import create_training_progress_bar
from wingline.errors import InputError, WinglineError, require_extra

_DEFAULT_MINUTES = 20.0
_LOSS_SMOOTHING = 0.05


@click.command()
@click.argument("dataset_paths", metavar="DATASET.yaml...", type=Path, nargs=-1, required=True)
@click.option("-o", "--output", "output_path", type=Path, required=True, help="The ONNX file.")
@click.option(
    "--base",
    metavar="MODEL",
    help="YOLOv10 as an .onnx, .safetensors or .pt file, or a name.  [default: YOLOv10n]",
)
@click.option(
    "--minutes",
    type=click.FloatRange(0, 10**5, min_open=True),
    help=f"Wall time, start-up included.  [default without --steps: {_DEFAULT_MINUTES:g}]",
)
@click.option("--steps", type=click.IntRange(1), help="Batches; reproducible without --minutes.")
@click.option(
    "--scale",
    type=click.FloatRange(0.01, 4),
    help="Input pixels per image pixel.  [default: from the labels' sizes]",
)
@click.option("--threads", type=click.IntRange(1), help="On the CPU.  [default: all cores]")
def command(**options: Any) -> None:
    """Fine-tune the detector on one or more data sets in YOLO form.

    After an interruption, the same command resumes. A .pt file is a pickle, and loading one runs
    its code: give only those that you trust.
    """
    start_s = time.monotonic()  # Before the imports, which count towards --minutes.
    for name in ("minutes", "scale"):
        if isnan(options[name] or 0):
            raise InputError(f"--{name} must be a number")
    if not options["steps"]:
        options["minutes"] = options["minutes"] or _DEFAULT_MINUTES
    logging.basicConfig(format="%(message)s")
    logging.getLogger("wingline").setLevel(logging.INFO)
    with require_extra("export"):
        from wingline.vision.finetuning.run import FinetuningRun, FinetuningSettings

        run = FinetuningRun(FinetuningSettings(**options), start_s)
    progress_bar = create_training_progress_bar(run.device_name, run.record.progress)
    mean_loss = 0.0

    def report_step(loss: float) -> None:
        nonlocal mean_loss
        mean_loss += (loss - mean_loss) * (_LOSS_SMOOTHING if mean_loss else 1)
        progress_bar.set_postfix_str(f"step {run.record.step_count}, loss {mean_loss:.2f}", False)
        progress_bar.update(run.record.progress - progress_bar.n)

    with progress_bar:
        run.train(report_step, create_stop_event())
    if run.record.progress < 1:
        raise WinglineError(f"interrupted: the same command resumes from {run.checkpoint_path}")
    after, record = run.write_model(), run.record
    click.echo(f"Scores on {record.validation_image_count} validation images:")
    click.echo(f"{'':8}recall  precision     F1  class accuracy")
    for name, scores in (("before", record.scores_before), ("after", after)):
        values = f"{scores.recall:6.3f} {scores.precision:10.3f} {scores.f1:6.3f}"
        click.echo(f"{name:8}{values} {scores.class_accuracy:15.3f}")
    click.echo(
        f"wrote {options['output_path']} after {record.step_count} steps, in "
        f"{record.elapsed_s / 60:.1f} min ({record.cpu_time_s / 60:.1f} min of CPU time)"
    )
    if after.f1 < record.scores_before.f1:
        click.echo("warning: F1 is below the base's: add images, or allow more time", err=True)
