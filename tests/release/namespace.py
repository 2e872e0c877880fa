"""A private network namespace, in which the manual's own addresses and ports can be used."""

import os
import re
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support import require_program, skip_or_fail, wait_until

DRONE_ADDRESS = "192.168.1.20"
_ADDRESSES = (DRONE_ADDRESS, "10.0.0.11", "10.0.0.12")
_TIMEOUT_S = 240


class ScriptProcess:
    """A bash script in a process group of its own, with stdout and stderr in one file."""

    def __init__(self, popen, output_file):
        self._popen, self._output_file = popen, output_file
        self.pid = popen.pid

    def read_output(self):
        return Path(self._output_file.name).read_text(errors="replace")

    def wait(self):
        return self._popen.wait(_TIMEOUT_S)

    def wait_for_condition(self, condition):
        """Fail with the output if the process exits before `condition(self)` is true."""
        wait_until(lambda: self._popen.poll() is not None or condition(self), _TIMEOUT_S)
        assert self._popen.poll() is None, f"{self._popen.args[-1]}\n{self.read_output()}"

    def wait_for_output(self, pattern):
        self.wait_for_condition(lambda process: re.search(pattern, process.read_output()))

    def send_signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)


class NetworkNamespace:
    def __init__(self, holder_pid):
        self._holder_pid = holder_pid
        self._id = Path(f"/proc/{holder_pid}/ns/net").readlink()
        if self._id == Path("/proc/self/ns/net").readlink():
            raise RuntimeError(f"process {holder_pid} is in the host's network namespace")

    @contextmanager
    def start_script(self, script, directory, environment):
        """Yield the running script. It exits at once unless it is inside this namespace."""
        guard = f"[ \"$(readlink /proc/self/ns/net)\" = '{self._id}' ] || exit 99"
        enter = [require_program("nsenter"), f"--target={self._holder_pid}", "--user", "--net"]
        exit_with_parent = [require_program("setpriv"), "--pdeathsig", "TERM"]
        shell = ["bash", "-o", "pipefail", "-c"]
        command = [*enter, "--preserve-credentials", *exit_with_parent, *shell]
        with (
            tempfile.NamedTemporaryFile() as output_file,
            subprocess.Popen(
                [*command, f"{guard}\n{script}"],
                cwd=directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output_file,
                stderr=subprocess.STDOUT,
                process_group=0,
            ) as popen,
        ):
            process = ScriptProcess(popen, output_file)
            try:
                yield process
            finally:
                process.send_signal(signal.SIGTERM)
                with suppress(subprocess.TimeoutExpired):
                    popen.wait(30)
                process.send_signal(signal.SIGKILL)


@contextmanager
def create_namespace():
    """Yield a namespace with only a loopback interface, which has the manual's addresses too."""
    ip = require_program("ip")
    setup = [
        f"{ip} link set lo up",
        *(f"{ip} address add {address} dev lo" for address in _ADDRESSES),
    ]
    script = " && ".join([*setup, "echo ready", "exec cat"])
    command = [require_program("unshare"), "--user", "--map-root-user", "--net", "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            skip_or_fail("this user cannot create a network namespace")
        yield NetworkNamespace(holder.pid)
