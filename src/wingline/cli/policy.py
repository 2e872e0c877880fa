"""`wingline policy`."""

from pathlib import Path

import click

from wingline.client.planner import PlannerClient, PolicyStatus
from wingline.registry import DEFAULT_PORTS

_server_option = click.option(
    "--server",
    metavar="HOST:PORT",
    default=f"127.0.0.1:{DEFAULT_PORTS['planner_port']}",
    show_default=True,
    help="The planner.",
)


@click.group()
def command() -> None:
    """Show, replace or roll back a running planner's policy. No request is dropped."""


@command.command("show")
@_server_option
def show_policy(server: str) -> None:
    """Print the active policy."""
    with PlannerClient(server) as planner:
        _print_status(planner.policy())


@command.command()
@click.argument("path", metavar="RUN", type=Path)
@_server_option
def deploy(path: Path, server: str) -> None:
    """Deploy the policy of RUN, a training run's directory or a policy file.

    The planner first evaluates it on unseen scenes. If it fails, the exit status is 3.
    """
    from wingline.planning.policy import load_policy

    with PlannerClient(server) as planner:
        _print_status(planner.deploy(load_policy(path)))


@command.command("rollback")
@_server_option
def roll_back(server: str) -> None:
    """Undo the last deployment."""
    with PlannerClient(server) as planner:
        _print_status(planner.roll_back())


def _print_status(status: PolicyStatus) -> None:
    click.echo(
        f"Policy {status.policy_id} is in service. "
        f"It arrives in {status.arrival_rate:.2%} of unseen scenes."
    )
    if status.previous_id:
        click.echo(f"`wingline policy rollback` goes back to {status.previous_id}.")
