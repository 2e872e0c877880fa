"""`wingline evaluate`: score an avoidance policy on seeded scenes."""

import sys
from collections.abc import Sequence

import click
import numpy as np

from wingline.avoidance.avoider import Method
from wingline.avoidance.policy import load_avoidance_policy
from wingline.learning.avoidance.evaluation import evaluate_avoidance
from wingline.learning.avoidance.scenes import SCENE_FAMILIES


@click.command(context_settings={"show_default": True})
@click.argument("families", nargs=-1, type=click.Choice(list(SCENE_FAMILIES)))
@click.option(
    "--policy",
    metavar="SOURCE",
    help="A policy file, a training run, or MODULE:FUNCTION.  [default: the shipped policy]",
)
@click.option(
    "--method",
    type=click.Choice(["auto", "policy"]),
    default="auto",
    help="With the local map and search, or the policy and safety filter alone.",
)
@click.option("--count", type=click.IntRange(1, 100_000), default=20, help="Scenes per family.")
@click.option("--seed", type=click.IntRange(0), default=1000, help="The scenes' random seed.")
def command(
    families: Sequence[str], policy: str | None, method: Method, count: int, seed: int
) -> None:
    """Fly an obstacle avoidance policy through random scenes of each family, or of all."""
    sys.path.append("")  # MODULE may be in the working directory.
    function = load_avoidance_policy(policy)
    click.echo("family     successes  collisions  median time ratio")
    for family in families or SCENE_FAMILIES:
        result = evaluate_avoidance(function, family, count, seed, method)
        ratio = f"{np.nanmedian(result.time_ratios):.2f}" if result.success_count else "-"
        successes = f"{result.success_count}/{count}"
        click.echo(f"{family:<9}{successes:>11}{result.collision_count:>12}{ratio:>19}")
