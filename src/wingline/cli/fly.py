"""`wingline fly`: start a flight, follow it and command it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from google.protobuf.json_format import MessageToDict
from pydantic_core import to_json

from wingline.cli import fly_commands
from wingline.cli import fly_output as output
from wingline.cli.fly_options import (
    FiniteRange,
    add_scene_options,
    build_drone_option,
    confirm_action,
    load_flight_plan,
    open_formation,
    yes_option,
)
from wingline.cli.terminal import sanitize_text
from wingline.client import flight_recording as recording
from wingline.client.flight_monitor import DroneSnapshot
from wingline.client.formation import Formation, raise_drone_errors
from wingline.client.last_flight import LastFlight, get_flights_directory, save_last_flight
from wingline.errors import InputError, RefusalError, WinglineError
from wingline.execution.flight_log import LogDirectory

if TYPE_CHECKING:
    from wingline.execution.flight_plan import FlightPlan

_PATH = click.Path(path_type=Path, readable=False)


_plan_argument = click.argument("path", metavar="DIR|PLAN", type=_PATH)
_output_option = click.option(
    "-o",
    "--output",
    "output_directory",
    type=_PATH,
    metavar="DIR",
    help="For the log and its plot.  [default: ~/.local/share/wingline/flights/FLIGHT]",
)
_lost_timeout_option = click.option(
    "--lost-timeout",
    "lost_timeout_s",
    type=FiniteRange(5, 86_400),
    default=recording.LOST_TIMEOUT_S,
    show_default=True,
    metavar="S",
    help="Stop waiting for a drone that has been silent for this long.",
)


class _FlyGroup(click.Group):
    """Runs `start` unless an argument names a command, which may follow the options."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.commands, *ctx.help_option_names):
            first_index = 0
            while args[first_index:] and args[first_index].startswith("--drone"):
                first_index += 1 if "=" in args[first_index] else 2
            has_name = args[first_index:] and args[first_index] in self.commands
            args = args.copy()
            args.insert(0, args.pop(first_index) if has_name else "start")
        return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_FlyGroup, subcommand_metavar="DIR --drone HOST[:PORT]... [--yes] | COMMAND")
def command() -> None:
    """Fly a verified plan in formation, on vehicles that their pilots arm.

    `wingline fly DIR` is `wingline fly start DIR`. The other commands work from any terminal.
    """


@command.command("start")
@_plan_argument
@build_drone_option(required=True)
@add_scene_options
@yes_option
@click.option(
    "--arm-timeout",
    "arm_timeout_s",
    type=FiniteRange(0, 3600),
    default=30,
    show_default=True,
    metavar="S",
    help="How long to wait, after the confirmation, for the pilots to arm.",
)
@_lost_timeout_option
@_output_option
def start_flight(
    addresses: Sequence[str],
    yes: bool,
    arm_timeout_s: float,
    lost_timeout_s: float,
    output_directory: Path | None,
    **source: Any,
) -> None:
    """Audit, load and start a flight, and follow it until all have landed.

    DIR is a sortie of `wingline mission`. PLAN is a file of `wingline plan`, and needs --scene and
    --origin. Each drone flies as the vehicle on whose pad it stands. Ctrl-C holds the formation.
    """
    plan = load_flight_plan(**source)
    with Formation(addresses) as formation:
        try:
            _load_and_audit(formation, plan)
            directory = _select_log_directory(output_directory, formation.flight_id)
            confirm_action("Take off as soon as every drone is armed?", yes)
            directory.save_plan(plan)
            if not all(drone.status.telemetry.is_armed for drone in formation.fetch_snapshots()):
                click.echo(f"Waiting up to {arm_timeout_s:g} s for the pilots to arm.")
            formation.wait_until_armed(arm_timeout_s)
            save_last_flight(LastFlight(flight_id=formation.flight_id, addresses=list(addresses)))
            formation.start_flight(plan.hash_hex)
        except KeyboardInterrupt:
            raise WinglineError("interrupted: the start is cancelled") from None
        with _hold_on_interrupt(formation):
            click.echo(f"Started flight {formation.flight_id}. Ctrl-C holds the formation.")
            snapshots = _follow_flight(formation, directory, lost_timeout_s)
        _finish_flight(formation, directory, snapshots)


@command.command("audit")
@_plan_argument
@build_drone_option(required=True)
@add_scene_options
def audit_flight(addresses: Sequence[str], **source: Any) -> None:
    """Load a plan and run the preflight audit, with no start."""
    plan = load_flight_plan(**source)
    with Formation(addresses) as formation:
        _load_and_audit(formation, plan)


@command.command("status")
@build_drone_option()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def print_status(addresses: Sequence[str], as_json: bool) -> None:
    """Print each drone's telemetry once."""
    with open_formation(addresses) as formation:
        snapshots = formation.fetch_snapshots()
    if as_json:
        statuses = {
            drone.address: None if drone.error else MessageToDict(drone.status, True, True)
            for drone in snapshots
        }
        click.echo(to_json(statuses, indent=1))
    else:
        output.print_lines(output.format_status_table(snapshots))
        output.print_avoidance_states(snapshots)
    raise_drone_errors(snapshots)


@command.command("follow")
@build_drone_option()
@_lost_timeout_option
@_output_option
def follow_flight(
    addresses: Sequence[str], lost_timeout_s: float, output_directory: Path | None
) -> None:
    """Follow a flight until all have landed. Ctrl-C leaves it flying."""
    with open_formation(addresses) as formation:
        directory = _select_log_directory(output_directory, _identify_flight(formation))
        try:
            snapshots = _follow_flight(formation, directory, lost_timeout_s)
        except KeyboardInterrupt:
            raise WinglineError("no longer following: the drones were sent no command") from None
        _finish_flight(formation, directory, snapshots)


for subcommand in fly_commands.SUBCOMMANDS:
    command.add_command(subcommand)


@command.command("log")
@build_drone_option()
@click.option("--flight", "flight_id", metavar="ID", help="An earlier flight that they store.")
@_output_option
def download_log(
    addresses: Sequence[str], flight_id: str | None, output_directory: Path | None
) -> None:
    """Download the on-board logs, and plot them against the plan."""
    with open_formation(addresses) as formation:
        formation.flight_id = flight_id or formation.flight_id or _identify_flight(formation)
        directory = _select_log_directory(output_directory, formation.flight_id)
        if not _save_results(formation, directory):
            raise WinglineError("not every drone's log was downloaded")


def _load_and_audit(formation: Formation, plan: FlightPlan) -> None:
    output.print_plan(plan)
    formation.load_plan(plan)
    failures = formation.audit_vehicles()
    output.print_lines(output.format_status_table(snapshots := formation.fetch_snapshots()))
    output.print_avoidance_states(snapshots)
    if failures:
        raise RefusalError("\n  ".join(["the audit failed:", *map(sanitize_text, failures)]))
    click.echo("Every drone passes the audit.")


def _identify_flight(formation: Formation) -> str:
    """Set and return the id of the flight that the drones have loaded."""
    snapshots = formation.fetch_snapshots()
    flight_ids = {drone.execution.flight_id for drone in snapshots} - {""}
    if formation.flight_id and (not flight_ids or formation.flight_id in flight_ids):
        return formation.flight_id
    if not flight_ids:
        raise_drone_errors(snapshots)
        raise RefusalError("the drones have no flight loaded")
    if formation.flight_id or len(flight_ids) > 1:
        raise RefusalError(f"the drones have loaded other flights: {', '.join(sorted(flight_ids))}")
    formation.flight_id = flight_ids.pop()
    return formation.flight_id


def _select_log_directory(path: Path | None, flight_id: str) -> LogDirectory:
    directory = LogDirectory(path or get_flights_directory() / Path(flight_id).name)
    if other_ids := {log.header.flight_id for log in directory.load_logs()} - {flight_id}:
        raise InputError(f"{directory.path} has the log of flight {min(other_ids)}: give another")
    return directory


@contextmanager
def _hold_on_interrupt(formation: Formation) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        click.echo("\nInterrupted: holding the formation.")
        try:
            output.report_command(results := formation.hold_on_plan())
        except WinglineError as error:
            raise WinglineError(f"{error}\nA drone that is not holding flies on") from None
        state = f"the drones are holding. {output.HOLD_ADVICE}"
        raise WinglineError(state if results else "the drones continue to land") from None


def _follow_flight(
    formation: Formation, directory: LogDirectory, lost_timeout_s: float
) -> list[DroneSnapshot]:
    display = output.LiveDisplay()
    return recording.follow_flight(formation, directory, display.print_update, lost_timeout_s)


def _finish_flight(
    formation: Formation, directory: LogDirectory, snapshots: Sequence[DroneSnapshot]
) -> None:
    """Save the results, and raise unless every drone has landed at the end of its plan."""
    _save_results(formation, directory)
    if lost := [drone for drone in snapshots if not drone.has_finished]:
        lines = (output.describe_last_position(drone) for drone in lost)
        raise WinglineError("\n  ".join(["these drones are not known to have landed:", *lines]))
    if incomplete := [drone for drone in snapshots if not drone.execution.is_complete]:
        lines = (sanitize_text(f"{d.name}: {d.execution.reason}") for d in incomplete)
        raise RefusalError("\n  ".join(["all have landed, but these did not finish:", *lines]))
    click.echo("All have landed, and the plan is complete.")


def _save_results(formation: Formation, directory: LogDirectory) -> bool:
    """Return whether every drone's log was downloaded."""
    errors = recording.download_logs(formation, directory)
    for error in errors:
        click.echo(f"warning: no on-board log from {sanitize_text(error)}", err=True)
    if directory.load_logs():
        output.print_summary(recording.export_tracks(directory))
        click.echo(f"The log and {recording.PLOT_FILE_NAME} are in {directory.path}")
    return not errors
