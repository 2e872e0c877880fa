"""`wingline verify`."""

import click

from wingline.errors import RefusalError
from wingline.planning.plans import load_plan
from wingline.planning.scene import load_scene
from wingline.planning.verifier import verify


@click.command()
@click.argument("scene_path", metavar="SCENE")
@click.argument("plan_path", metavar="PLAN")
def command(scene_path: str, plan_path: str) -> None:
    """Check PLAN, from any source, against SCENE. The exit status is 3 if it violates a rule."""
    verdict = verify(load_scene(scene_path), load_plan(plan_path))
    if verdict.faults:
        details = "".join(f"\n  {item.rule}: {item.message}" for item in verdict.faults)
        raise RefusalError(f"{plan_path} violates these rules:{details}")
    click.echo(f"{plan_path} violates no rule.")
