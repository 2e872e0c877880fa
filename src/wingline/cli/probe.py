"""`wingline probe HOST`: measure the link to a drone."""

import json
import re
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict

import click

from wingline.client.probe import ProbeClient
from wingline.errors import InputError, WinglineError
from wingline.link.packet_trains import CapacityEstimate
from wingline.link.probe_client import LinkReport
from wingline.link.transfers import LinkTest
from wingline.settings import convert_validation_errors

_UPLINK_FLAGS = {"down": [False], "up": [True], "both": [False, True]}
_SI_PREFIXES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}


@click.command()
@click.argument("host")
@click.option("--udp/--tcp", help="The protocol; only UDP shows loss and jitter.  [default: tcp]")
@click.option(
    "--direction",
    type=click.Choice(list(_UPLINK_FLAGS)),
    default="both",
    show_default=True,
    help="Down is from HOST to this machine, like the video.",
)
@click.option(
    "--duration",
    "duration_s",
    default=5.0,
    metavar="S",
    show_default=True,
    help="Seconds in each direction.",
)
@click.option(
    "--bitrate",
    metavar="RATE",
    help="Such as 400k or 4M.  [default: 1M over UDP, no limit over TCP]",
)
@click.option(
    "--packet-size",
    "packet_bytes",
    type=int,
    metavar="BYTES",
    help="Of each datagram or write.  [default: 1200 over UDP]",
)
@click.option(
    "--watch",
    is_flag=True,
    help="Instead of a test, estimate the downlink until Ctrl-C. The video's bitrate adapts.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per line.")
def command(
    host: str,
    udp: bool,
    direction: str,
    duration_s: float,
    bitrate: str | None,
    packet_bytes: int | None,
    watch: bool,
    as_json: bool,
) -> None:
    """Measure the link to HOST[:PORT], where `wingline up` or the bandwidth-probe runs."""
    bitrate_bps = None if bitrate is None else _parse_bitrate_bps(bitrate)
    with convert_validation_errors("link test"):
        test = LinkTest(
            udp=udp, duration_s=duration_s, bitrate_bps=bitrate_bps, packet_bytes=packet_bytes
        )
    signal.signal(signal.SIGINT, _handle_first_interrupt)
    with ProbeClient(host) as client:
        if watch:
            with suppress(KeyboardInterrupt):
                for estimate in _watch_with_retries(client):
                    line = json.dumps(asdict(estimate)) if as_json else _describe_estimate(estimate)
                    click.echo(line)
        else:
            for is_uplink in _UPLINK_FLAGS[direction]:
                report = client.test(test.model_copy(update={"uplink": is_uplink}))
                click.echo(json.dumps(asdict(report)) if as_json else _describe_report(report))


def _handle_first_interrupt(*signal_details: object) -> None:
    # A second interrupt, while gRPC closes its channel, would hang the process.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt


def _watch_with_retries(client: ProbeClient) -> Iterator[CapacityEstimate]:
    has_connected = is_connected = False
    while True:
        try:
            for estimate in client.watch():
                has_connected = is_connected = True
                yield estimate
        except WinglineError as error:
            if not has_connected:
                raise
            if is_connected:
                click.echo(f"wingline: {error}; trying again", err=True)
            is_connected = False
            time.sleep(1)


def _parse_bitrate_bps(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*(?:e\d+)?|\.\d+) ?([kmg]?)(?:bit/s|bit|bps)?", text.lower())
    if not match:
        raise InputError(f"{text!r} is not a bit rate, such as 400k or 4M")
    return float(match[1]) * _SI_PREFIXES[match[2]]


def _describe_report(report: LinkReport) -> str:
    label = f"{'UDP' if report.udp else 'TCP'} {'up  ' if report.uplink else 'down'}"
    line = f"{label}  {report.received_bps / 1e6:.3f} Mbit/s received"
    if report.sent_bps is not None:
        line += f" of {report.sent_bps / 1e6:.3f} sent, {_describe_quality(report)}"
    return f"{line}, round trip {report.round_trip_ms:.2f} ms"


def _describe_estimate(estimate: CapacityEstimate) -> str:
    capacity = f"{estimate.capacity_bps / 1e6:.2f} Mbit/s" if estimate.capacity_bps else "unknown"
    rtt = f"round trip {estimate.round_trip_ms:.2f} ms"
    return f"capacity {capacity}, {_describe_quality(estimate)}, {rtt}"


def _describe_quality(result: LinkReport | CapacityEstimate) -> str:
    return f"loss {result.loss_fraction:.1%}, jitter {result.jitter_ms:.2f} ms"
