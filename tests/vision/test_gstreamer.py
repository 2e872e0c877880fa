"""A GStreamer pipeline shuts down gracefully on any exit of its reader, as a CSI camera needs."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import require_program, wait_until
from wingline.vision.sources import LiveSource

pytestmark = pytest.mark.slow

ENTRYPOINT = Path(__file__).parents[2] / "services/roi-streamer/entrypoint.sh"
READER_SCRIPT = """
import os, signal, sys, time
from wingline.vision.sources import LiveSource
source = LiveSource(sys.argv[1])
assert source.read(60)
{exit_statement}
time.sleep(60)
"""


@pytest.fixture
def recording(tmp_path):
    require_program("gst-launch-1.0")
    return tmp_path / "session.mov"


def format_source(recording, output_branch="queue"):
    """Return a source that also writes `recording`, which has an index only after a clean EOS."""
    return (
        "gst:videotestsrc is-live=true ! video/x-raw,width=320,height=240 ! tee name=t ! queue "
        f"! jpegenc ! qtmux ! filesink location={recording} buffer-mode=unbuffered "
        f"t. ! {output_branch}"
    )


def is_finalized(recording):
    return b"moov" in recording.read_bytes()


def list_processes(recording):
    processes = psutil.process_iter(["cmdline"])
    return [each for each in processes if f"location={recording}" in (each.info["cmdline"] or ())]


@pytest.mark.parametrize("output_branch", ["queue", "queue ! identity drop-probability=1"])
def test_close_returns_after_the_pipeline_has_ended_even_if_it_outputs_nothing(
    recording, output_branch
):
    with LiveSource(format_source(recording, output_branch)) as source:
        wait_until(lambda: recording.exists() and recording.stat().st_size > 20_000)
    assert is_finalized(recording) and not list_processes(recording)
    assert source.error_message is None


@pytest.mark.parametrize("exit_statement", ["os.killpg(0, 9)", "os.execlp('sleep', 'sleep', '60')"])
def test_the_pipeline_ends_gracefully_when_its_reader_is_killed_or_replaced(
    recording, exit_statement
):
    command = [
        sys.executable,
        "-c",
        READER_SCRIPT.format(exit_statement=exit_statement),
        format_source(recording),
    ]
    with subprocess.Popen(command, start_new_session=True) as reader:
        try:
            wait_until(lambda: recording.exists() and not list_processes(recording))
        finally:
            reader.kill()
    assert is_finalized(recording)


def test_a_pipeline_that_does_not_stop_is_killed(recording):
    script = "import wingline.vision.gstreamer_guard as g"
    command = [sys.executable, "-c", f"{script}; g.main(0.1, 0.1)"]
    read_socket, write_socket = socket.socketpair()
    descriptors = (read_socket.fileno(), write_socket.fileno())
    pipeline = f"{format_source(recording).removeprefix('gst:')} ! fakesink".split()
    with (
        read_socket,
        write_socket,
        subprocess.Popen(
            [*command, *map(str, descriptors), *pipeline],
            stdin=subprocess.PIPE,
            pass_fds=descriptors,
        ) as guard,
    ):
        wait_until(recording.exists)
        psutil.Process(guard.pid).children()[0].suspend()
    assert not list_processes(recording)


@pytest.mark.parametrize(
    ("exit_statement", "expected_status"),
    [("os.kill(os.getpid(), 9)", 137), ("os.kill(os.getppid(), 15)", 128 + signal.SIGTERM)],
)
def test_the_container_exits_only_after_the_pipeline(recording, exit_statement, expected_status):
    """Run in a PID namespace, whose processes are killed when the first one exits."""
    container = [require_program("unshare"), "--mount-proc", "--pid", "--kill-child"]
    if os.geteuid() or subprocess.run([*container, "true"]).returncode:
        pytest.skip("only root can create a PID namespace")
    require_program("pgrep")
    reader = [
        sys.executable,
        "-c",
        READER_SCRIPT.format(exit_statement=exit_statement),
        format_source(recording),
    ]
    assert subprocess.run([*container, "bash", ENTRYPOINT, *reader]).returncode == expected_status
    assert is_finalized(recording)
