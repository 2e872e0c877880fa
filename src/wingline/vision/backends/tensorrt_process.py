"""Starting, calling and terminating the TensorRT worker process."""

import ctypes
import json
import os
import signal
import socket
import subprocess
import sys
import weakref
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from wingline.errors import WinglineError
from wingline.vision.backends import tensorrt_worker
from wingline.vision.backends.tensorrt_worker import WorkerMessage

INTERPRETER_VARIABLE = "WINGLINE_TENSORRT_PYTHON"
START_TIMEOUT_S = 60.0

_JETPACK_INTERPRETER = "/usr/bin/python3"
_EXIT_TIMEOUT_S = 2.0
_STDERR_FD = 2
_MFD_CLOEXEC = 1


class TensorRtProcess:
    """One worker and its shared memory, which initially holds `content`.

    The memory is anonymous, so the kernel frees it however the two processes end.
    """

    def __init__(self, content: bytes = b"") -> None:
        interpreter = get_interpreter()
        # This process's PYTHONPATH and PYTHONHOME would break another version of Python.
        options = [] if interpreter == sys.executable else ["-E"]
        with ExitStack() as stack:
            self.memory_fd = _create_memory_file()
            stack.callback(os.close, self.memory_fd)
            tensorrt_worker.write_shared_memory(self.memory_fd, content)
            self._socket, worker_socket = map(stack.enter_context, socket.socketpair())
            self._reader = stack.enter_context(self._socket.makefile("rb"))
            descriptors = (worker_socket.fileno(), self.memory_fd)
            try:
                self._process = subprocess.Popen(
                    [interpreter, *options, tensorrt_worker.__file__, *map(str, descriptors)],
                    stdin=subprocess.PIPE,  # The worker dies when this pipe closes.
                    stdout=_STDERR_FD,  # TensorRT's log must not mix with a command's output.
                    pass_fds=descriptors,
                    process_group=0,  # Ctrl-C is for this process to handle.
                )
            except OSError as error:
                raise WinglineError(
                    f"cannot start the TensorRT worker with {interpreter} ({error.strerror}): "
                    f"set {INTERPRETER_VARIABLE} to the Python that has TensorRT"
                ) from error
            worker_socket.close()
            stack.callback(_kill_process, self._process)
            self._finalizer = weakref.finalize(self, stack.pop_all().close)

    @property
    def is_closed(self) -> bool:
        return not self._finalizer.alive

    def close(self) -> None:
        self._finalizer()

    def call(self, method: str, timeout_s: float, **arguments: object) -> WorkerMessage:
        """Return the response. Any failure closes the worker, so no late response is misread."""
        try:
            response = self._send_request({"method": method, **arguments}, timeout_s)
            if "error" in response:
                raise WinglineError(response["error"])
        except BaseException:
            self.close()
            raise
        return response

    def _send_request(self, request: WorkerMessage, timeout_s: float) -> WorkerMessage:
        self._socket.settimeout(timeout_s)
        try:
            with suppress(ConnectionError):
                self._socket.sendall(json.dumps(request).encode() + b"\n")
                if (line := self._reader.readline()).endswith(b"\n"):
                    return json.loads(line)
            status = self._process.wait(_EXIT_TIMEOUT_S)
        except TimeoutError, subprocess.TimeoutExpired:
            cause = f"sent no response within timeout_s={timeout_s:g}"
        else:
            cause = f"exited with status {status}"
            if status < 0:
                cause = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        raise WinglineError(f"the TensorRT worker {cause} in {request['method']}")


def get_interpreter(jetpack_release_file: Path = Path("/etc/nv_tegra_release")) -> str:
    """Return the worker's Python: by default JetPack's on a Jetson, and this one elsewhere."""
    default = _JETPACK_INTERPRETER if jetpack_release_file.exists() else sys.executable
    return os.environ.get(INTERPRETER_VARIABLE) or default


def find_worker_import_error() -> str | None:
    """Return why the worker's interpreter cannot run it, or None."""
    try:
        with closing(TensorRtProcess()) as worker:
            names = worker.call("find_missing_packages", START_TIMEOUT_S)["names"]
    except WinglineError as error:
        return str(error)
    return f"{' and '.join(names)} must be installed for {get_interpreter()}" if names else None


def _create_memory_file() -> int:
    """Call libc, since conda-forge's Python lacks os.memfd_create. Docker's /dev/shm is 64 MB."""
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"wingline-tensorrt", _MFD_CLOEXEC)
    if descriptor < 0:
        raise WinglineError(f"memfd_create failed: {os.strerror(ctypes.get_errno())}")
    return descriptor


def _kill_process(process: subprocess.Popen[bytes]) -> None:
    """Kill and reap with a timeout: a process blocked in the GPU driver may survive SIGKILL.

    In a forked child, which cannot wait for the worker, `kill` does nothing.
    """
    process.kill()
    with suppress(subprocess.TimeoutExpired):
        process.communicate(timeout=_EXIT_TIMEOUT_S)
