"""`wingline pair HOST`: authorise this machine's clients to use another machine's services."""

import sys

import click

from wingline.client import trust_store
from wingline.client.pairing import pair_with_host
from wingline.errors import InputError
from wingline.transport.credentials import TOKEN_PREFIX

_MAX_CODE_BYTES = 4096


@click.command()
@click.argument("host", required=False)
@click.argument("code", required=False)
@click.option("--list", "show_list", is_flag=True, help="List the pairings and their directories.")
@click.option("--forget", is_flag=True, help="Remove the pairing with HOST.")
def command(host: str | None, code: str | None, show_list: bool, forget: bool) -> None:
    """Pair with HOST[:PORT], whose services must be running.

    CODE is what `wingline credentials` prints there. Without it, it is read from standard input:

    \b
      ssh DRONE wingline credentials | wingline pair DRONE
    """
    if show_list:
        for directory, address in trust_store.list_pairings().items():
            click.echo(f"{address:<24} {directory}")
    elif not host or host.lower().startswith(f"{TOKEN_PREFIX}-"):
        raise InputError("HOST is missing: wingline pair HOST [CODE]")
    elif forget:
        trust_store.remove_pairing(host)
        click.echo(f"Removed the pairing with {host}.")
    else:
        pair_with_host(host, code or _read_code())
        click.echo(f"Paired with {host}.")


def _read_code() -> str:
    if sys.stdin.isatty():
        return click.prompt("Pairing code", hide_input=True)
    return sys.stdin.buffer.read(_MAX_CODE_BYTES).decode(errors="replace")
