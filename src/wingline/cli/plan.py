"""`wingline plan`."""

from pathlib import Path

import click

from wingline.errors import InputError, require_extra
from wingline.planning.plans import Plan
from wingline.planning.scene import Scene, load_scene

_PATH = click.Path(path_type=Path, readable=False)


@click.command()
@click.argument("scene_path", metavar="SCENE", type=_PATH)
@click.option(
    "-o", "--output", metavar="PLAN", type=_PATH, required=True, help="The plan file to write."
)
@click.option("--server", metavar="HOST:PORT", help="Plan on this gRPC server.")
@click.option("--policy", metavar="RUN", type=_PATH, help="A training run or a policy file.")
@click.option("--plot", metavar="PNG", type=_PATH, help="Also plot the plan.")
@click.option(
    "--method",
    type=click.Choice(["auto", "policy", "search"]),
    default="auto",
    help="Select the route with only the policy, or only the search.",
)
def command(
    scene_path: Path,
    output: Path,
    server: str | None,
    policy: Path | None,
    plot: Path | None,
    method: str,
) -> None:
    """Plan a formation's flight through SCENE, a JSON file.

    The plan is verified. If there is none, the exit status is 3 and the reason is printed.
    """
    if server and policy:
        raise InputError("a server uses its own policy: give --policy to `wingline up` instead")
    paths = [path.resolve() for path in (scene_path, output, plot) if path]
    if len(set(paths)) < len(paths):
        raise InputError("the scene, the plan and the plot must be different files")
    scene = load_scene(scene_path)
    if plot:
        with require_extra("planner"):
            from wingline.planning.plot import save_plot
    plan = _plan_remotely(scene, method, server) if server else _plan_locally(scene, method, policy)
    plan.save(output)
    if plot:
        save_plot(scene, plan, plot)
    click.echo(f"Wrote {output}: {plan.summary()}.", err=not output.is_file())


# The imports are deferred, so that a local plan loads no gRPC and a remote one no numba.
def _plan_locally(scene: Scene, method: str, policy: Path | None) -> Plan:
    from wingline.planning.planner import plan
    from wingline.planning.policy import load_policy

    return plan(scene, method=method, policy=load_policy(policy))  # type: ignore[arg-type]


def _plan_remotely(scene: Scene, method: str, server: str) -> Plan:
    from wingline.client.planner import PlannerClient

    with PlannerClient(server) as planner:
        return planner.plan(scene, method=method)
