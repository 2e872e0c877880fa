"""`wingline credentials`: print or renew this machine's credentials."""

import click

from wingline.streaming.rtsp_digest import VIEWER_USERNAME
from wingline.transport.credentials import ensure_local_credentials, get_credentials_directory


@click.command()
@click.option("--show", is_flag=True, help="Print the passwords for browsers and players too.")
@click.option("--renew", is_flag=True, help="Generate new credentials, revoking all pairings.")
def command(show: bool, renew: bool) -> None:
    """Print this machine's pairing code, for `wingline pair` or the station. Keep it secret."""
    credentials = ensure_local_credentials(renew=renew)
    if renew:
        click.echo("Restart the services: until then they accept the old credentials.", err=True)
    if not show:
        click.echo(credentials.pairing_code)
        return
    fields = {
        "Pairing code": credentials.pairing_code,
        "To control": f"user operator, password {credentials.token}",
        "To watch": f"user {VIEWER_USERNAME}, password {credentials.viewer_password}",
        "Certificate": f"SHA-256 {credentials.fingerprint}",
        "Directory": get_credentials_directory(),
    }
    for name, value in fields.items():
        click.echo(f"{name:<14}{value}")
