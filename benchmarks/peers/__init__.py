"""Peers that run on their own interpreter, because they have no wheel for Wingline's."""

import json
import subprocess
import sys
from pathlib import Path

PYTHON = Path(__file__).parents[2] / ".venv-peers" / "bin" / "python"


def run_peer(script_name, request):
    """Run a script of this directory with `request` as JSON on stdin, and parse its stdout."""
    if not PYTHON.exists():
        sys.exit(f"{PYTHON} does not exist: run `make .venv-peers/.ready`")
    command = [PYTHON, "-I", Path(__file__).with_name(script_name)]
    return json.loads(subprocess.check_output(command, input=json.dumps(request), text=True))
