"""A Python child process, and the private connection between it and its parent."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import IO

POLL_INTERVAL_S = 0.05
SHUTDOWN_TIMEOUT_S = 4.0
_PARENT_FD_VARIABLE = "SUPERVISOR_CONNECTION_FD"


class ChildProcess(subprocess.Popen[bytes]):
    """Runs `python -m ARGUMENTS` in a new session, so that Ctrl-C reaches only the parent.

    `connection` is an unnamed socket pair that no other process can open. The child reads EOF
    from it however the parent exits, even by SIGKILL, and must then exit too.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        environment: Mapping[str, str] = os.environ,
        pass_fds: Sequence[int] = (),
        output: IO[bytes] | None = None,
    ) -> None:
        self.connection, child_connection = Pipe()
        with child_connection:
            child_fd = child_connection.fileno()
            super().__init__(
                [sys.executable, "-m", *arguments],
                # Without PYTHONSAFEPATH, `python -m` imports modules from the working directory.
                env={**environment, "PYTHONSAFEPATH": "1", _PARENT_FD_VARIABLE: str(child_fd)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=(child_fd, *pass_fds),
                start_new_session=True,
            )

    def stop(self, timeout_s: float = SHUTDOWN_TIMEOUT_S) -> int:
        """Disconnect, kill the process group at exit or `timeout_s`, and return the status."""
        self.connection.close()
        with suppress(subprocess.TimeoutExpired):
            self.wait(timeout_s)
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        return self.wait()

    def describe_exit(self) -> str:
        status = self.wait()
        return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


def is_child_command(command_line: Sequence[str]) -> bool:
    """Return whether `command_line` is that of a `ChildProcess`."""
    return list(command_line[:2]) == [sys.executable, "-m"]


def is_child_process() -> bool:
    return _PARENT_FD_VARIABLE in os.environ


def connect_to_parent() -> Connection:
    """Return the child's end of `ChildProcess.connection`. Call it once."""
    return Connection(int(os.environ[_PARENT_FD_VARIABLE]))
