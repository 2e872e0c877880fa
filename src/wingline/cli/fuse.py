"""`wingline fuse URL`: the ground relay of the fused stream."""

import click

from wingline.cli.interrupts import create_stop_event
from wingline.cli.up import CREDENTIALS_HINT, get_tls_suffix
from wingline.client.relay import run_relay
from wingline.runtime.log_format import configure_logging
from wingline.streaming.servers import VideoPorts
from wingline.transport.addresses import is_loopback_host, join_address

_PORT = click.IntRange(0, 65535)


@click.command(context_settings={"show_default": True})
@click.argument("url")
@click.option("--host", default="127.0.0.1", help="A non-loopback host enables TLS and login.")
@click.option("--rtsp-port", type=_PORT, metavar="PORT", default=8555, help="RTSP.")
@click.option("--http-port", type=_PORT, metavar="PORT", default=8081, help="Web page and WHEP.")
def command(url: str, host: str, rtsp_port: int, http_port: int) -> None:
    """Fuse the stream at URL, such as rtsps://DRONE:8554/roi, and serve it until Ctrl-C.

    The radio carries one copy for any number of players. A paired drone needs no password.
    """

    def print_addresses(ports: VideoPorts) -> None:
        suffix = get_tls_suffix(host)
        click.echo("Relaying the fused stream. Ctrl-C stops it.")
        click.echo(f"  Web page  http{suffix}://{join_address(host, ports.http)}")
        click.echo(f"  RTSP      rtsp{suffix}://{join_address(host, ports.rtsp)}/fused")
        if not is_loopback_host(host):
            click.echo(CREDENTIALS_HINT)

    configure_logging("fuse")
    run_relay(url, host, VideoPorts(rtsp_port, http_port), print_addresses, create_stop_event())
