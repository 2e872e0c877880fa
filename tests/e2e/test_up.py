"""`wingline up`, `serve` and `demo`, as processes."""

import os
import re
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import psutil
import pytest

import wingline
from tests.support import WINGLINE_COMMAND, require_program, run_wingline, wait_until
from wingline.client.streamer import StreamerClient
from wingline.registry import PORTS, SERVICES
from wingline.runtime.service import SHARED_MEMORY_DIRECTORY

ANY_PORTS = {f"WINGLINE_{name.upper()}": "0" for name in PORTS}
ENVIRONMENT = {**os.environ, **ANY_PORTS, "WINGLINE_MODEL": "motion"}

pytestmark = pytest.mark.slow


@contextmanager
def start_wingline(*arguments, **variables):
    with psutil.Popen(
        [*WINGLINE_COMMAND, *arguments],
        env={**ENVIRONMENT, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def read_until(process, text):
    output = ""
    while text not in output:
        output += process.stdout.readline() or pytest.fail(f"ended before {text!r}:\n{output}")
    return output


def get_service_processes(supervisor):
    """Return the supervisor's live children, keyed by service name."""
    processes = {}
    for child in supervisor.children():
        with suppress(psutil.NoSuchProcess):
            processes.update({name: child for name in SERVICES if name in child.cmdline()})
    return processes


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def is_playable(url):
    options = ["-v", "error", "-rtsp_transport", "tcp", "-probesize", "32", "-i", url]
    command = [require_program("ffmpeg"), *options, "-frames:v", "5", "-f", "framecrc", "-"]
    output = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    return len(re.findall(r"^0,", output, re.MULTILINE)) == 5


class TestRunningSystem:
    """These tests share one `wingline up`, and each leaves it healthy."""

    @pytest.fixture(scope="class")
    @classmethod
    def system(cls):
        with start_wingline("up", WINGLINE_MODLE="x") as up:
            output = read_until(up, "Wingline is ready")
            yield SimpleNamespace(
                process=up,
                output=output,
                rtsp_url=re.search(r"rtsp://\S+", output)[0],
                streamer_address=re.search(r"Streamer \(gRPC\) +(\S+)", output)[1],
            )
            children = up.children(recursive=True)
            up.send_signal(signal.SIGINT)
            assert up.wait(30) == 0
            assert all(map(has_exited, children))
            assert "Traceback" not in up.stdout.read()

    def test_unknown_variable_is_reported(self, system):
        assert "no service has the setting WINGLINE_MODLE" in system.output

    def test_every_service_runs_on_loopback_without_torch(self, system):
        services = get_service_processes(system.process)
        assert services.keys() == SERVICES.keys()
        for process in [system.process, *services.values()]:
            assert not any("libtorch" in mapping.path for mapping in process.memory_maps())
            listeners = [c for c in process.net_connections() if c.status == "LISTEN"]
            assert all(listener.laddr.ip.endswith("127.0.0.1") for listener in listeners)

    def test_frame_ring_is_unlinked(self, system):
        paths = [str(link.readlink()) for link in Path(f"/proc/{system.process.pid}/fd").iterdir()]
        (ring,) = (path for path in paths if path.startswith(str(SHARED_MEMORY_DIRECTORY)))
        assert ring.endswith("(deleted)")

    def test_video_continues_while_the_detector_restarts(self, system):
        with StreamerClient(system.streamer_address) as streamer:
            wait_until(lambda: streamer.status().targets, 60)
        assert is_playable(system.rtsp_url)
        get_service_processes(system.process)["detector"].kill()
        read_until(system.process, "detector was killed by signal 9; restarting it")
        assert is_playable(system.rtsp_url)

    def test_streamer_restarts_with_its_live_settings(self, system):
        with StreamerClient(system.streamer_address) as streamer:
            settings = streamer.configure(mode="full")
        process = get_service_processes(system.process)["roi-streamer"]
        process.kill()
        wait_until(lambda: has_exited(process))
        wait_until(lambda: is_playable(system.rtsp_url), 60)
        with StreamerClient(system.streamer_address) as streamer:
            wait_until(lambda: streamer.status().targets, 60)
            assert streamer.status().settings == settings


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGKILL])
def test_signal_during_start_up_stops_every_child(stop_signal):
    with start_wingline("up") as up:
        wait_until(lambda: len(get_service_processes(up)) == len(SERVICES))
        children = up.children()
        up.send_signal(stop_signal)
        assert up.wait(30) == (0 if stop_signal == signal.SIGTERM else -stop_signal)
        wait_until(lambda: all(map(has_exited, children)))
        assert "Traceback" not in up.stdout.read()


@pytest.mark.parametrize("option", ["--source", "--model"])
def test_missing_file_is_an_input_error(option, tmp_path):
    result = run_wingline("up", option, tmp_path / "absent.onnx", env=ENVIRONMENT)
    assert result.returncode == 2
    assert re.fullmatch(r"wingline: .*absent\.onnx.*\n", result.stderr)


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        result = run_wingline("up", "--probe-port", port, env=ENVIRONMENT)
    assert result.returncode == 1
    assert result.stderr.endswith(f"cannot listen on 127.0.0.1:{port}: the port is in use\n")


def test_serve_runs_without_the_bus_and_stops_on_sigterm(tmp_path):
    with start_wingline(
        "serve", "bandwidth-probe", WINGLINE_REDIS_URL=f"unix://{tmp_path}/none"
    ) as serve:
        read_until(serve, "ready: probe_port")
        serve.terminate()
        assert serve.wait(30) == 0


def test_serve_names_a_bad_setting():
    result = run_wingline(
        "serve", "bandwidth-probe", env={**os.environ, "WINGLINE_PROBE_PORT": "x"}
    )
    assert result.returncode == 2
    assert "probe_port" in result.stderr


def test_demo_saves_a_plan_and_frames_regardless_of_user_settings(tmp_path):
    variables = {"WINGLINE_SOURCE": "absent.mp4", "WINGLINE_MODEL": "absent.onnx"}
    result = run_wingline("demo", cwd=tmp_path, env={**os.environ, **variables})
    assert result.returncode == 0, result.stderr
    output_directory = tmp_path / "wingline-demo"
    assert str(output_directory) in result.stdout
    assert "demo --keep" in result.stdout
    assert len(wingline.load_plan(output_directory / "plan.json").vehicles) > 1
    assert wingline.load_scene(output_directory / "scene.json").obstacles
    assert cv2.imread(str(output_directory / "plan.png")).std() > 10
    first, _, last = (
        cv2.imread(str(output_directory / f"video_{number}.png")) for number in (1, 2, 3)
    )
    assert first.shape == (720, 1280, 3)
    assert not np.array_equal(first, last)
