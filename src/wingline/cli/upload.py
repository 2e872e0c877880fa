"""`wingline upload FILE... --to LINK`: send missions over MAVLink, and read them back."""

from typing import Any, get_args

import click

from wingline.cli.mission_options import (
    build_setting_option,
    filter_specified_options,
    print_warnings,
    use_flag_names,
)
from wingline.cli.terminal import sanitize_text
from wingline.mavlink.autopilots import Autopilot
from wingline.missions.settings import SafetyRules
from wingline.missions.uploading.requests import read_upload_requests
from wingline.missions.uploading.upload import DISCOVERY_TIMEOUT_S, PAD_TOLERANCE_M, upload_missions

_POSITIVE_FLOAT = click.FloatRange(0, 3600, min_open=True)
_CAPACITY = click.IntRange(1, 65_535)


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--to",
    "addresses",
    multiple=True,
    required=True,
    metavar="LINK",
    help="udpin:HOST:PORT, udpout:HOST:PORT, tcp:HOST:PORT or DEVICE[,BAUD]; repeatable.",
)
@click.option(
    "--set-parameters", is_flag=True, help="Set the parameters that differ from the expected ones."
)
@click.option(
    "--ignore-parameter",
    "ignored_parameters",
    multiple=True,
    metavar="NAME",
    help="Neither check nor set this parameter; takes wildcards, and is repeatable.",
)
@click.option(
    "--pad-tolerance",
    "pad_tolerance_m",
    type=_POSITIVE_FLOAT,
    default=PAD_TOLERANCE_M,
    metavar="M",
    help=f"Maximum distance of a vehicle from its pad.  [default: {PAD_TOLERANCE_M:g}]",
)
@click.option(
    "--wait",
    "wait_s",
    type=_POSITIVE_FLOAT,
    default=DISCOVERY_TIMEOUT_S,
    metavar="S",
    help=f"Timeout for discovering the vehicles.  [default: {DISCOVERY_TIMEOUT_S:g}]",
)
@click.option("--max-items", type=_CAPACITY, help="Item capacity.  [default: 500 or 650]")
@click.option("--max-fence-points", type=_CAPACITY, help="Fence capacity.  [default: 64 or 70]")
@build_setting_option(
    "--autopilot", "autopilot", None, "As given to `check`.", type=click.Choice(get_args(Autopilot))
)
@build_setting_option("--return-altitude", "return_altitude_m", "M", "As given to `check`.")
@build_setting_option("--speed", "speed_mps", "M/S", "As given to `check`.")
@build_setting_option("--climb-rate", "climb_rate_mps", "M/S", "As given to `check`.")
@build_setting_option("--descent-rate", "descent_rate_mps", "M/S", "As given to `check`.")
@use_flag_names
def command(files: tuple[str, ...], addresses: tuple[str, ...], **options: Any) -> None:
    """Upload each mission in FILES to the disarmed vehicle on its pad, on any of the links.

    FILES are .plan and WPL files, or a directory that `wingline mission` wrote. Nothing is sent
    unless every vehicle has the parameters that the verdict assumes. This never arms a vehicle
    or starts a flight.
    """
    rules = {name: options.pop(name) for name in SafetyRules.model_fields if name in options}
    warnings: list[str] = []
    requests = read_upload_requests(files, warnings, **filter_specified_options(rules))
    print_warnings(warnings)
    upload_missions(
        requests, addresses, on_stored=lambda text: click.echo(sanitize_text(text)), **options
    )
