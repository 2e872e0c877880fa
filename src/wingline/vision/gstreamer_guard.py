"""The parent of a `gst-launch-1.0`: `python gstreamer_guard.py READ_FD WRITE_FD PIPELINE...`.

Killing a CSI camera's client can lock the camera until the board's daemon restarts. This process
stops the pipeline gracefully when its stdin closes, which the kernel does however the reader
ends: by exit, `exec`, crash or SIGKILL. It imports only the standard library.
"""

import select
import signal
import socket
import subprocess
import sys
import time

EOS_TIMEOUT_S = 2.0
EXIT_TIMEOUT_S = 8.0


def _discard_frames(frames: socket.socket, eos_timeout_s: float) -> None:
    """Drain the socket, because the end-of-stream event is queued behind the pending frames."""
    deadline_s = time.monotonic() + eos_timeout_s
    while (timeout_s := deadline_s - time.monotonic()) > 0:
        if select.select([frames], [], [], timeout_s)[0] and not frames.recv(2**20):
            return


def main(eos_timeout_s: float = EOS_TIMEOUT_S, exit_timeout_s: float = EXIT_TIMEOUT_S) -> None:
    read_fd, write_fd = map(int, sys.argv[1:3])
    # The pipeline inherits these. gst-launch handles SIGINT once it runs, and without SIGPIPE a
    # closed socket is an error, after which it also shuts down gracefully.
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE):
        signal.signal(signal_number, signal.SIG_IGN)
    with socket.socket(fileno=write_fd):
        pipeline = subprocess.Popen(
            ["gst-launch-1.0", "--quiet", "--eos-on-shutdown", *sys.argv[3:]],
            stdin=subprocess.DEVNULL,
            pass_fds=[write_fd],
            restore_signals=False,
        )
    sys.stdin.buffer.read()
    pipeline.send_signal(signal.SIGINT)  # Only once: a second one would kill it.
    with socket.socket(fileno=read_fd) as frames:
        _discard_frames(frames, eos_timeout_s)
    try:
        pipeline.wait(exit_timeout_s)
    except subprocess.TimeoutExpired:
        pipeline.kill()
        pipeline.wait()


if __name__ == "__main__":
    main()
