"""`wingline up`: every service on this machine, without Docker."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import click

from wingline.errors import require_extra
from wingline.registry import PORTS
from wingline.runtime.log_format import configure_logging
from wingline.runtime.system import run_system
from wingline.transport.addresses import is_loopback_host, join_address

_PORT = click.IntRange(0, 65535)
CREDENTIALS_HINT = (
    "Every port needs credentials. `wingline credentials --show` prints the passwords, and the "
    "code for `wingline pair`."
)


def _add_port_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for name, spec in reversed(PORTS.items()):
        flag = f"--{name.replace('_', '-')}"
        function = click.option(flag, type=_PORT, metavar="PORT", help=f"{spec.label}.")(function)
    return function


@click.command()
@click.option(
    "--source",
    envvar="WINGLINE_SOURCE",
    metavar="SRC",
    help="A file, directory, camera or stream URL; by default, a simulated camera.",
)
@click.option(
    "--model",
    envvar="WINGLINE_MODEL",
    metavar="FILE",
    help="YOLOv10 weights, or 'motion' for none; by default, downloaded once.",
)
@click.option("--classes", metavar="NAMES", help="The classes to detect, such as person,car.")
@click.option("--policy", metavar="RUN", help="The planner's policy; by default, the shipped one.")
@click.option(
    "--mavlink",
    metavar="ADDRESS",
    help="The autopilot, for pose and gimbal: udpin:HOST:PORT, tcp:HOST:PORT or DEVICE[,BAUD].",
)
@click.option(
    "--flight-control",
    is_flag=True,
    default=None,
    help="Let `wingline fly` control the vehicle on --mavlink.",
)
@click.option(
    "--camera-fov-deg", type=float, metavar="DEG", help="Horizontal field of view, for geolocation."
)
@click.option(
    "--redis-url", metavar="URL", help="A Redis server for the bus; by default, an embedded one."
)
@click.option(
    "--host",
    default="127.0.0.1",
    envvar="WINGLINE_HOST",
    show_default=True,
    help="The address to listen on. Any but loopback turns on TLS and credentials.",
)
@_add_port_options
@click.option("--metrics-port", type=_PORT, metavar="PORT", help="Prometheus' /metrics.")
def command(**settings: Any) -> None:
    """Run the services until Ctrl-C.

    Each option is also a variable: --rtsp-port is WINGLINE_RTSP_PORT. Port 0 takes any free port.
    """
    configure_logging("up")
    host = settings["host"]

    def print_ready() -> None:
        if not is_loopback_host(host):
            click.echo(CREDENTIALS_HINT)
        click.echo("Wingline is ready. Ctrl-C stops it.")

    with require_extra("services"):
        run_system(settings, partial(print_addresses, host), print_ready)


def print_addresses(host: str, ports: Mapping[str, int]) -> None:
    for name, spec in PORTS.items():
        if name in ports:
            address, suffix = join_address(host, ports[name]), get_tls_suffix(host)
            url = spec.address_format.format(address=address, tls_suffix=suffix)
            click.echo(f"  {spec.label:<17}{url}")


def get_tls_suffix(host: str) -> str:
    """Return the suffix of a URL's scheme, for a server that listens on `host`."""
    return "" if is_loopback_host(host) else "s"
