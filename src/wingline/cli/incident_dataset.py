"""`wingline incident dataset`."""

from pathlib import Path

import click

from wingline.cli.incident_options import incident_option
from wingline.errors import require_extra
from wingline.fleet.incident import Incident


@click.command("dataset")
@incident_option
@click.option("-o", "--output", type=Path, required=True, metavar="DIR", help="A new directory.")
@click.option(
    "--unclassified",
    metavar="CLASS",
    help="The class of confirmed motion and anomaly sightings.  [default: omit them]",
)
def export_dataset(path: Path, output: Path, unclassified: str | None) -> None:
    """Write the confirmed and false sightings as a data set for `wingline finetune`."""
    with require_extra("locate"):
        from wingline.fleet.exports.dataset import DATASET_FILE_NAME, write_dataset
    with Incident(path) as incident:
        counts = write_dataset(incident, output, unclassified)
    if count := counts["unclassified"]:
        click.echo(f"warning: omitted {count} crops without a class: set --unclassified", err=True)
    if count := counts["missing"]:
        click.echo(f"warning: omitted {count} crops that have not arrived or lack a box", err=True)
    totals = f"{counts['confirmed']} confirmed and {counts['false']} false crops"
    click.echo(f"{totals}: {output / DATASET_FILE_NAME}", err=True)
