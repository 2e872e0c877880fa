"""`wingline status`."""

import json
import os
import sys
from dataclasses import asdict
from datetime import timedelta

import click

from wingline.cli.terminal import sanitize_text
from wingline.client.health import ServiceStatus, get_service_status, list_service_statuses
from wingline.errors import InputError, WinglineError
from wingline.registry import SERVICES
from wingline.transport.addresses import split_address

_WILDCARD_TO_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_STATE_COLORS = {"up": "green", "absent": None}


@click.command()
@click.argument("address", metavar="[HOST[:PORT]]", required=False)
@click.option(
    "--service",
    type=click.Choice(list(SERVICES)),
    help="Check only this one, as a container's health check does.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(address: str | None, service: str | None, as_json: bool) -> None:
    """Show the status of the services on HOST. The exit status is 1 if one is down or failing.

    PORT is that of --service, or else of the fleet service, which reports the drone's other
    ports. With no HOST, it reads WINGLINE_HOST and the ports' variables, as the services do.
    """
    host, port = split_address(address or os.environ.get("WINGLINE_HOST") or "127.0.0.1", 0)
    host = _WILDCARD_TO_LOOPBACK.get(host, host)
    ports = {} if address else _read_port_variables()
    setting = SERVICES[service or "fleet"].port_setting
    ports[setting] = port or ports.get(setting, 0)
    if service:
        statuses = [get_service_status(service, host, ports[setting], include_details=False)]
    else:
        statuses = list_service_statuses(host, ports)
    states = {status.state for status in statuses} - {"absent"}
    if as_json:
        click.echo(json.dumps([asdict(status) for status in statuses], indent=1))
    elif states:
        for status in statuses:
            _print_status(status)
    if not states:
        raise WinglineError(f"no service responds on {host}: start them with `wingline up`")
    sys.exit(0 if states == {"up"} else 1)


def _read_port_variables() -> dict[str, int]:
    ports = {}
    for spec in SERVICES.values():
        variable = f"WINGLINE_{spec.port_setting.upper()}"
        text = os.environ.get(variable, "").strip() or "0"
        if not (text.isdecimal() and int(text) <= 65535):
            raise InputError(f"{variable} must be a port, not {text[:40]!r}")
        ports[spec.port_setting] = int(text)
    return ports


def _print_status(status: ServiceStatus) -> None:
    details = [status.summary] if status.summary else []
    if status.uptime_s is not None:
        details.append(f"up for {timedelta(seconds=round(status.uptime_s))}")
    if status.restarts:
        details.append(f"restarts: {status.restarts}")
    state = click.style(f"{status.state:<8}", fg=_STATE_COLORS.get(status.state, "red"))
    click.echo(f"{status.service:<16}{state}{sanitize_text('; '.join(details))}".rstrip())
    for warning in status.warnings:
        click.secho(f"{'':<24}! {sanitize_text(warning)}", fg="yellow")
