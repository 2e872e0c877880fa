"""`wingline incident export` and `wingline incident feed`."""

import logging
import os
from pathlib import Path

import click

from wingline.cli.export_options import (
    check_output_paths,
    coverage_option,
    output_option,
    write_outputs,
)
from wingline.cli.incident_options import add_filter_options, incident_option
from wingline.cli.interrupts import create_stop_event
from wingline.errors import WinglineError
from wingline.fleet.exports import read_results
from wingline.fleet.incident import DEFAULT_MAX_GSD_M, Incident, SightingFilter

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("export")
@incident_option
@output_option
@coverage_option
@click.option(
    "--max-gsd",
    "max_gsd_m",
    type=click.FloatRange(0, min_open=True),
    default=DEFAULT_MAX_GSD_M,
    show_default=True,
    metavar="M",
    help="Ground counts as searched at this many metres per pixel or finer.",
)
@add_filter_options
def export_sightings(
    path: Path,
    output_paths: tuple[Path, ...],
    with_coverage: bool,
    max_gsd_m: float,
    sighting_filter: SightingFilter,
) -> None:
    """Write the sightings for other tools, or the after-action report."""
    check_output_paths(output_paths, path)
    with Incident(path) as incident:
        for number in sighting_filter.numbers:
            incident.get_sighting(number)  # A mistyped number is an error.
        results = read_results(incident, sighting_filter, max_gsd_m)
    write_outputs(results, output_paths, with_coverage)


@click.command("feed")
@click.argument("url")
@incident_option
@click.option("--certificate", type=_FILE, help="For tls://, the client's: .p12 or PEM.")
@click.option("--key", type=_FILE, help="The private key, unless it is in the certificate's file.")
@click.option("--ca", type=_FILE, help="For tls://, the server's certificate authority, as PEM.")
@click.option("--server-name", default="", help="The name in the server's certificate.")
@add_filter_options
def feed_sightings(
    url: str,
    path: Path,
    certificate: Path | None,
    key: Path | None,
    ca: Path | None,
    server_name: str,
    sighting_filter: SightingFilter,
) -> None:
    """Send the sightings to TAK as Cursor-on-Target, until Ctrl-C.

    URL is tcp://, tls://, udp:// or udp+broadcast://, with HOST:PORT. WINGLINE_TAK_PASSWORD is the
    password of the certificate's key.
    """
    from wingline.fleet.exports.feed import CotFeed, TlsCredentials

    tls = None
    if certificate and ca:
        password = os.environ.get("WINGLINE_TAK_PASSWORD", "")
        tls = TlsCredentials(certificate, ca, key, password, server_name)
    elif certificate or ca or key:
        raise click.UsageError("TLS requires both --certificate and --ca")
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    stop_event = create_stop_event()
    try:
        with Incident(path) as incident:
            CotFeed(incident, url, sighting_filter, tls).run(stop_event)
    except WinglineError as error:
        error.rename_settings({"certificate": "--certificate", "ca": "--ca"})
        raise
