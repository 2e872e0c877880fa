"""`wingline serve NAME`: one service, as `up` and the containers run it."""

import click

from wingline.registry import SERVICES
from wingline.runtime.child_process import is_child_process
from wingline.runtime.heap import freeze_imports
from wingline.runtime.log_format import configure_logging
from wingline.runtime.service_process import supervise_service


@click.command()
@click.argument("name", type=click.Choice(list(SERVICES)))
def command(name: str) -> None:
    """Run one service, with settings from WINGLINE_* variables, until Ctrl-C or SIGTERM.

    The service runs in a child process, which is restarted if it crashes or hangs.
    """
    configure_logging(name)
    if not is_child_process():
        return supervise_service(name)
    with freeze_imports():  # The supervisor needs none of these imports.
        from wingline.runtime.service_runner import ServiceRunner
    ServiceRunner(name).run()
