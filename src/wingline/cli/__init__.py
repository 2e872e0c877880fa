"""The `wingline` command. Each subcommand is a module with a `command`, loaded only when run."""

import atexit
import os
import re
import sys
from importlib import import_module

import click

from wingline.cli.terminal import sanitize_lines
from wingline.errors import WinglineError, require_extra
from wingline.runtime.heap import freeze_imports, prepare_heap_for_exit

# name: (the extra that it needs, its line in `wingline --help`)
COMMANDS = {
    "demo": ("services", "Run the full system on a built-in scene and a simulated camera."),
    "up": ("services", "Run the services on this machine."),
    "serve": ("services", "Run one service."),
    "status": ("services", "Show the status of the running services."),
    "credentials": ("services", "Print this machine's pairing code and passwords."),
    "pair": ("services", "Pair with a drone, or any machine that runs services."),
    "plan": ("planner", "Plan a formation's flight."),
    "verify": ("planner", "Check any trajectories against a scene."),
    "train": ("trainer", "Train a policy."),
    "compare": ("trainer", "Train and evaluate every algorithm of the SPER-TD3 papers."),
    "evaluate": ("planner", "Score an obstacle avoidance policy."),
    "policy": ("planner", "Show, replace or roll back a running planner's policy."),
    "inspect": ("missions", "Print what was read from a mission, map or zone file."),
    "mission": ("missions", "Turn a route and maps into one mission per drone."),
    "check": ("missions", "Check whether missions can fly together."),
    "upload": ("missions", "Upload missions over MAVLink and read them back."),
    "fly": ("missions", "Fly a verified plan in formation, and command the flight."),
    "detect": ("detector", "Write the tracked boxes of every frame."),
    "locate": ("locate", "Find and geolocate targets in a recording or in photos."),
    "finetune": ("export", "Adapt the detector to a labelled data set."),
    "export": ("export", "Export YOLOv10 weights to ONNX."),
    "selfcheck": ("detector", "Build, compare and time the detector's back ends."),
    "encode": ("streamer", "Encode a clip as the live streamer would."),
    "fuse": ("streamer", "Fuse a drone's stream on the ground, and serve it to any player."),
    "station": ("station", "Open the ground station."),
    "incident": ("missions", "Collect, mark and export sightings, and fetch a drone's files."),
    "probe": ("probe", "Measure the link."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        atexit.register(prepare_heap_for_exit)
        with freeze_imports(), require_extra(COMMANDS[cmd_name][0]):
            return import_module(f"wingline.cli.{cmd_name}").command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="wingline")
def wingline() -> None:
    """Plan a drone formation's flight, and stream its detections over a weak radio link."""


def _hide_secret_arguments() -> None:
    """Remove passwords and pairing codes from the process title, which every user can read."""
    if any(re.search(r"(?i)://.*[@?]|^wl\d+-", argument) for argument in sys.argv):
        from setproctitle import setproctitle

        setproctitle(" ".join(["wingline", *(name for name in sys.argv[1:2] if name in COMMANDS)]))


def main() -> None:
    """Run a command; any error becomes a short message and the documented exit status."""
    # gRPC would log a line for every failed TLS handshake.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    # pydantic would search every installed package for plug-ins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # numba would spend 0.1 s importing scipy, which is optional and which the planner does not use.
    if sys.argv[1:2] in (["plan"], ["verify"]):
        sys.modules.setdefault("scipy", None)  # type: ignore[arg-type]
    try:
        _hide_secret_arguments()
        wingline(prog_name="wingline")
    except WinglineError as error:
        click.echo(sanitize_lines(f"wingline: {error}"), err=True)
        sys.exit(error.exit_status)
    except Exception as error:
        if os.environ.get("WINGLINE_DEBUG"):
            raise
        hint = "set WINGLINE_DEBUG=1 for the traceback"
        click.echo(sanitize_lines(f"wingline: {type(error).__name__}: {error} ({hint})"), err=True)
        sys.exit(1)
