"""Raw frames from the system's GStreamer, which pip's OpenCV and PyAV lack."""

import shlex
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from wingline.vision import gstreamer_guard

STOP_TIMEOUT_S = gstreamer_guard.EOS_TIMEOUT_S + gstreamer_guard.EXIT_TIMEOUT_S

_POLL_INTERVAL_S = 0.1
# y4menc writes any padding of the rows as image data.
_UNPADDED_CAPS = "video/x-raw,format=I420,width=[8,8192,8],height=[2,8192,2]"
# Each is the elements that serialize the frames, and the name of FFmpeg's demuxer for them.
_COLOR_OUTPUT = f"videoscale ! {_UNPADDED_CAPS} ! y4menc", "yuv4mpegpipe"
_GRAY16_OUTPUT = "video/x-raw,format=GRAY16_BE ! pngenc compression-level=0", "png_pipe"


@dataclass
class GStreamerReader:
    """A pipeline's serialized frames. They end early once `cancel_event` is set."""

    connection: socket.socket
    format_name: str
    timeout_s: float
    cancel_event: threading.Event | None

    def read(self, size: int) -> bytes:
        deadline_s = time.monotonic() + self.timeout_s
        while not (self.cancel_event and self.cancel_event.is_set()):
            with suppress(TimeoutError):
                return self.connection.recv(size)
            if time.monotonic() > deadline_s:
                raise TimeoutError(f"no data within timeout_s={self.timeout_s:g}")
        return b""


def start_gstreamer_pipeline(
    pipeline: str, stack: ExitStack, timeout_s: float, cancel_event: threading.Event | None
) -> GStreamerReader:
    """Start `pipeline`. Closing `stack` stops it, and waits until it releases the camera."""
    # y4menc has 8 bits, and a thermal camera's counts would keep only their top byte.
    encoder, format_name = _GRAY16_OUTPUT if "gray16" in pipeline.lower() else _COLOR_OUTPUT
    # The frames use a socket, because camera drivers print to stdout.
    read_socket, write_socket = socket.socketpair()
    with read_socket, write_socket:
        descriptors = (read_socket.fileno(), write_socket.fileno())
        # With async=true, a pipeline that has output no frame can deadlock at its shutdown.
        sink = f"fdsink async=false fd={write_socket.fileno()}"
        elements = f"{pipeline} ! videoconvert ! {encoder} ! {sink}"
        arguments = [*map(str, descriptors), *shlex.split(elements)]
        guard = subprocess.Popen(
            [sys.executable, "-I", "-S", gstreamer_guard.__file__, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=descriptors,
            start_new_session=True,  # Signals to this process's group must not reach the pipeline.
        )
        stack.enter_context(guard)
        connection = stack.enter_context(read_socket.dup())
    connection.settimeout(_POLL_INTERVAL_S)
    return GStreamerReader(connection, format_name, timeout_s, cancel_event)
