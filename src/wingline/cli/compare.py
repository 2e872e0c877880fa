"""`wingline compare`."""

from collections.abc import Sequence
from pathlib import Path

import click
from tqdm import tqdm

from wingline.errors import InputError
from wingline.learning.algorithm_specs import ALGORITHMS
from wingline.learning.comparison.experiments import list_experiments, run_experiments_in_pool


@click.command(context_settings={"show_default": True})
@click.option("-o", "--output", type=Path, metavar="DIRECTORY", help="For the runs and the report.")
@click.option("--steps", type=int, default=200_000, help="Environment steps per run.")
@click.option("--seeds", type=click.IntRange(1, 100), default=3, help="Seeds per algorithm.")
@click.option("--scenes", type=click.IntRange(1, 100_000), default=2000, help="Unseen test scenes.")
@click.option(
    "--algorithm",
    "algorithms",
    type=click.Choice(list(ALGORITHMS)),
    multiple=True,
    metavar="NAME",
    help=f"Only this algorithm; may be repeated. One of {', '.join(ALGORITHMS)}.",
)
@click.option(
    "--workers", type=click.IntRange(1, 1024), help="Concurrent runs.  [default: one per core]"
)
@click.option(
    "--index",
    type=click.IntRange(0),
    envvar="JOB_COMPLETION_INDEX",
    help="Train only this run, counted from 0, as a pod of a Kubernetes Indexed Job does.",
)
@click.option("--count", is_flag=True, help="Print the number of runs and exit.")
def command(
    output: Path | None,
    steps: int,
    seeds: int,
    scenes: int,
    algorithms: Sequence[str],
    workers: int | None,
    index: int | None,
    count: bool,
) -> None:
    """Train every algorithm of the papers with the same budget, and score them on unseen scenes.

    The same command resumes. A process that finds every run finished writes the table and curves.
    """
    experiments = list_experiments(output or Path(), steps, seeds, scenes, algorithms)
    if count:
        click.echo(len(experiments))
        return
    if output is None:
        raise click.UsageError("Missing option '-o' / '--output'.")
    from wingline.learning.charts import CURVES_FILE_NAME
    from wingline.learning.comparison.report import TABLE_FILE_NAME, write_comparison_report

    total = len(experiments)
    if index is None:
        pending = [experiment for experiment in experiments if not experiment.load_score()]
        completions = run_experiments_in_pool(pending, workers)
        for _ in tqdm(completions, "runs", total, initial=total - len(pending), smoothing=0):
            pass
    elif index < total:
        experiments[index].train_and_score()
        click.echo(f"{experiments[index].directory} is done", err=True)
    else:
        raise InputError(f"--index {index} is out of range: the runs are 0 to {total - 1}")
    if all(experiment.load_score() for experiment in experiments):
        click.echo(write_comparison_report(output, experiments))
        click.echo(f"Wrote {output / TABLE_FILE_NAME} and {output / CURVES_FILE_NAME}", err=True)
