"""Helpers for tests that use real programs and sockets."""

import gc
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import chdir, contextmanager, suppress
from unittest import mock

import pytest
from click.testing import CliRunner

from wingline.cli import main

WINGLINE_COMMAND = [sys.executable, "-m", "wingline"]

# Below Linux's ephemeral range, with a block for each of pytest's processes.
_FIRST_PORT = 20_000 + 3000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 4)
_PORTS = iter(range(_FIRST_PORT, _FIRST_PORT + 3000))


def skip_or_fail(reason):
    """Skip the test, or fail it if `WINGLINE_NO_SKIPS` is set."""
    if os.environ.get("WINGLINE_NO_SKIPS"):
        pytest.fail(reason)
    pytest.skip(reason)


def require_program(name):
    """Return the path of a system program, or skip the test if it is not installed."""
    return shutil.which(name) or skip_or_fail(f"{name} is not installed")


def run_wingline(*arguments, timeout_s=240, **options):
    """Run `wingline` in a subprocess, and capture its output as text."""
    command = [*WINGLINE_COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout_s, **options)


def invoke_wingline(*arguments, cwd="."):
    """Like `run_wingline`, but in this process, which saves the imports.

    Use it only for commands that configure neither signal handlers nor logging.
    """
    import scipy  # noqa: F401  # `main` would otherwise block this import for later tests.

    command = ["wingline", *map(str, arguments)]
    with (
        chdir(cwd),
        mock.patch.object(sys, "argv", command),
        mock.patch.dict(os.environ),
        CliRunner().isolation() as streams,
    ):
        with pytest.raises(SystemExit) as exit_info:
            main()
        stdout, stderr = (stream.getvalue().decode() for stream in streams[:2])
    gc.unfreeze()
    return subprocess.CompletedProcess(command, exit_info.value.code, stdout, stderr)


@contextmanager
def mount_small_disk(directory, size_mb):
    """Mount a tmpfs on `directory`, and yield a function that fills all but `leave_bytes`."""

    def fill_disk(leave_bytes=0):
        with suppress(OSError), (directory / "filler").open("ab", 0) as filler:
            while True:
                filler.write(bytes(4096))
        os.truncate(directory / "filler", (directory / "filler").stat().st_size - leave_bytes)

    directory.mkdir(parents=True, exist_ok=True)
    mount_command = [
        require_program("mount"),
        "-t",
        "tmpfs",
        "-o",
        f"size={size_mb}m",
        "none",
        directory,
    ]
    if subprocess.run(mount_command, capture_output=True).returncode:
        pytest.skip("only root can mount a small disk")
    try:
        yield fill_disk
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def allocate_tcp_port():
    """Return an unused TCP port outside the ephemeral range, a different one on each call."""
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise RuntimeError(f"all 3000 test ports from {_FIRST_PORT} are in use")


def wait_until(condition, timeout_s=30):
    """Poll `condition()` and return its first truthy value. Fail after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition not met within timeout_s={timeout_s}"
        time.sleep(0.02)
    return value
