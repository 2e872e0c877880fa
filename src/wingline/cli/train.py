"""`wingline train`."""

import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

from wingline.cli.progress import create_training_progress_bar
from wingline.errors import InputError, WinglineError, require_extra
from wingline.settings import convert_validation_errors

_DEFAULT_MINUTES = 10.0


@click.command()
@click.option(
    "-o", "--output", required=True, type=Path, metavar="RUN", help="A new directory for the run."
)
@click.option(
    "--minutes",
    type=float,
    help=f"Wall time, start-up included.  [default without --steps: {_DEFAULT_MINUTES:g}]",
)
@click.option("--steps", type=int, help="Environment steps; reproducible without --minutes.")
@click.option("--seed", type=int, help="The random seed.  [default: 0]")
@click.option(
    "--task", metavar="NAME", help="planning, or avoidance for on board.  [default: planning]"
)
@click.option(
    "--algorithm", metavar="NAME", help="Any that `wingline compare` lists.  [default: sper-td3]"
)
@click.option(
    "--environment",
    metavar="NAME",
    help="The random scenes: the papers' large or small, or of every type.  [default: mixed]",
)
@click.option(
    "--scenes",
    "scene_paths",
    type=Path,
    multiple=True,
    metavar="PATH",
    help="A scene file, or a directory of them, to train on as well. May be repeated.",
)
@click.option("--resume", is_flag=True, help="Resume RUN from its checkpoint.")
def command(output: Path, scene_paths: Sequence[Path], resume: bool, **options: object) -> None:
    """Train a policy on random scenes, for `wingline plan --policy RUN` or `ObstacleAvoider`.

    RUN always holds the best policy so far, a checkpoint, learning curves and TensorBoard logs.
    """
    started_s = time.monotonic()  # before the imports, which count towards --minutes
    from wingline.learning.runs import Run
    from wingline.learning.scenarios import load_scenes
    from wingline.learning.settings import TrainingSettings

    overrides = {name: value for name, value in options.items() if value is not None}
    if resume:
        if scene_paths or overrides:
            raise InputError("a resumed run keeps its settings and scenes: give only -o RUN")
        run = Run(output)
    else:
        if "steps" not in overrides:
            overrides.setdefault("minutes", _DEFAULT_MINUTES)
        with convert_validation_errors("train"):
            settings = TrainingSettings.model_validate(overrides)
        scenes = [scene for path in scene_paths for scene in load_scenes(path)]
    with require_extra("trainer"):
        import torch

        from wingline.learning.learner import select_device
        from wingline.learning.training import train

    # The layers are too small to parallelise, and one thread makes the sums deterministic.
    torch.set_num_threads(1)
    if not resume:
        run = Run.create(output, settings, scenes)
    progress_bar = create_training_progress_bar(str(select_device()), run.record.share)
    with suppress(KeyboardInterrupt), progress_bar:
        for record in train(run, started_s=started_s):
            status = f"best arrives in {record.best.arrival_rate if record.best else 0:.1%}"
            progress_bar.set_postfix_str(f"{record.steps:,} steps, {status}", refresh=False)
            progress_bar.update(record.share - progress_bar.n)
    if run.record.share < 1:
        click.echo(f"To resume: wingline train --resume -o {shlex.quote(str(output))}", err=True)
    if (best := run.record.best) is None:
        raise WinglineError("interrupted before the first policy was saved")
    status = f"after {best.steps:,} steps" if best.steps else "UNTRAINED: allow more time"
    click.echo(
        f"{output}: policy {best.policy_id} ({status}) arrives in "
        f"{best.arrival_rate:.1%} of unseen training scenes"
    )
