"""The subcommands of `wingline fly` that command a flight in progress."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

import click

from wingline.cli import fly_output as output
from wingline.cli.fly_options import (
    GeoValues,
    build_drone_option,
    confirm_action,
    open_formation,
    yes_option,
)
from wingline.client.formation import HeldFlight
from wingline.errors import InputError, RefusalError
from wingline.execution.status import Command
from wingline.geo.points import GeoPoint

if TYPE_CHECKING:
    from wingline.execution.flight_plan import FlightPlan
    from wingline.planning.scene import Scene

_AVOIDED_HEIGHT_M = 20_000.0  # An avoided circle blocks every altitude.


@click.command("hold")
@build_drone_option()
def hold_flight(addresses: Sequence[str]) -> None:
    """Stop every drone on its path."""
    with open_formation(addresses) as formation:
        output.report_command(formation.hold_all())
    click.echo(output.HOLD_ADVICE)


@click.command("resume")
@build_drone_option()
def resume_flight(addresses: Sequence[str]) -> None:
    """Continue after a hold."""
    with open_formation(addresses) as formation:
        output.report_command(formation.resume_all())


@click.command("return")
@click.argument("name", required=False)
@build_drone_option()
def return_drones(name: str | None, addresses: Sequence[str]) -> None:
    """Return every drone to its pad, or only the vehicle NAME."""
    _send_to_one_or_all(addresses, name, Command.RETURN, Command.RETURN_ALL)


@click.command("land")
@click.argument("name", required=False)
@build_drone_option()
def land_drones(name: str | None, addresses: Sequence[str]) -> None:
    """Land every drone nearby, or only the vehicle NAME."""
    _send_to_one_or_all(addresses, name, Command.LAND, Command.LAND_ALL)


@click.command("replace-plan")
@click.option(
    "--goal",
    type=GeoValues("LAT,LON[,HEIGHT]", max_count=1),
    help="Fly here instead, at HEIGHT metres above the ground.  [default: the current altitude]",
)
@click.option(
    "--avoid",
    "circles",
    type=GeoValues("LAT,LON,RADIUS", 1, 1),
    multiple=True,
    help="Keep out of this circle, with RADIUS in metres; repeatable.",
)
@click.option(
    "--ignore-reported", is_flag=True, help="Omit the obstacles that the drones have met."
)
@click.option("--server", metavar="HOST[:PORT]", help="Replan on this planner service.")
@build_drone_option()
@yes_option
def replace_plan(
    goal: tuple[GeoPoint, list[float]] | None,
    circles: Sequence[tuple[GeoPoint, list[float]]],
    ignore_reported: bool,
    server: str | None,
    addresses: Sequence[str],
    yes: bool,
) -> None:
    """Hold, plan again from there, and resume on the new plan.

    The new plan also avoids the unmapped obstacles that the drones have reported.
    """
    from wingline.client.planner import PlannerClient, RemoteReplanner
    from wingline.execution.plans.reported_obstacles import convert_reported_obstacles
    from wingline.execution.plans.successor import replan_flight

    with open_formation(addresses) as formation, ExitStack() as stack:
        if not (goal or circles) and (ignore_reported or not formation.fetch_reported_obstacles()):
            raise InputError("give --goal or --avoid: there is no reported obstacle to avoid")

        def create_remote_replanner(scene: Scene) -> RemoteReplanner:
            planner = stack.enter_context(PlannerClient(server or ""))
            return stack.enter_context(closing(planner.replanner(scene)))

        click.echo("Holding, and planning from there...")
        held = formation.hold_for_replanning()
        try:
            reported = [] if ignore_reported else formation.fetch_reported_obstacles()
            cylinders, reduced_count = convert_reported_obstacles(
                held.plan, held.progress_s, reported
            )
            if reported:
                click.echo(f"Adding {len(cylinders)} circles round the reported obstacles.")
            if reduced_count:
                click.echo(
                    f"warning: {reduced_count} circles were reduced or omitted, as a drone holds "
                    "within clearance_m of them; only the drones' sensors cover the rest",
                    err=True,
                )
            successor = replan_flight(
                held.plan,
                held.progress_s,
                goal_m=goal and _convert_goal(held, *goal),
                obstacles=[_convert_circle(held.plan, *circle) for circle in circles] + cylinders,
                dropped_vehicles=held.dropped_vehicles,
                create_replanner=create_remote_replanner if server else None,
            )
            output.print_plan(successor)
            confirm_action("Fly the new plan?", yes)
            formation.replace_plan(successor)
        except BaseException:
            click.echo(f"The drones are holding. {output.HOLD_ADVICE}", err=True)
            raise
        output.report_command(formation.resume_all())


SUBCOMMANDS = hold_flight, resume_flight, return_drones, land_drones, replace_plan


def _send_to_one_or_all(
    addresses: Sequence[str], name: str | None, one_command: Command, all_command: Command
) -> None:
    with open_formation(addresses) as formation:
        if name is None:
            output.report_command(formation.send_command(all_command))
        else:
            output.report_command(formation.send_command(one_command, [formation.find_drone(name)]))


def _convert_goal(held: HeldFlight, point: GeoPoint, heights_m: list[float]) -> list[float]:
    plan = held.plan
    leader = next(index for index in plan.active_indices if index not in held.dropped_vehicles)
    goal_m = plan.get_position_m(leader, held.progress_s[leader])
    goal_m[:2] = plan.local_frame.to_local_point(point)
    if heights_m:
        goal_m[2] = plan.airspace.sample_ground_m(goal_m) + heights_m[0]
    if not math.isfinite(goal_m[2]):
        raise RefusalError("the goal is outside the map that the drones hold")
    return goal_m.tolist()


def _convert_circle(plan: FlightPlan, center: GeoPoint, radii_m: list[float]) -> dict[str, Any]:
    center_m = [*plan.local_frame.to_local_point(center).tolist(), -_AVOIDED_HEIGHT_M / 2]
    size_m = {"radius_m": radii_m[0], "height_m": _AVOIDED_HEIGHT_M}
    return {"type": "cylinder", "name": "the avoided circle", "center_m": center_m, **size_m}
