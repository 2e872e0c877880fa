import os
import signal
import socket
import sys

import psutil
import pytest

from tests.support import wait_until
from wingline.errors import InputError
from wingline.runtime.service_process import ServiceProcess

pytestmark = pytest.mark.slow


@pytest.fixture
def start_probe(tmp_path):
    """Start the probe, which starts fastest, with extra variables."""
    children = []

    def start_probe(max_restarts=5, **variables):
        ports = {"WINGLINE_PROBE_PORT": "0", "WINGLINE_PROBE_DATA_PORT": "0"}
        environment = {**os.environ, **ports, "WINGLINE_REDIS_URL": f"unix://{tmp_path}/none"}
        children.append(
            ServiceProcess("bandwidth-probe", environment | variables, max_restarts=max_restarts)
        )
        return children[-1]

    yield start_probe
    for child in children:
        child.request_stop()
        child.join()


def find_listening_process(port):
    for process in psutil.Process().children():
        try:
            if any(connection.laddr.port == port for connection in process.net_connections()):
                return process
        except psutil.NoSuchProcess:
            continue
    return None


def test_service_restarts_on_the_same_ports_up_to_max_restarts(start_probe):
    child = start_probe(max_restarts=1)
    port = wait_until(lambda: child.ports)["probe_port"]
    for _ in range(2):
        assert child.fatal_error is None
        process = wait_until(lambda: find_listening_process(port))
        process.send_signal(signal.SIGKILL)
        wait_until(lambda process=process: not process.is_running())
    assert "killed by signal 9" in str(wait_until(lambda: child.fatal_error))


def test_stopped_service_restarts_on_the_same_ports(start_probe):
    child = start_probe(WINGLINE_HANG_TIMEOUT_S="1")
    port = wait_until(lambda: child.ports)["probe_port"]
    stopped = find_listening_process(port)
    stopped.suspend()
    wait_until(lambda: not stopped.is_running() and find_listening_process(port))
    assert (child.restart_count, child.fatal_error) == (1, None)


def test_hung_work_loop_is_restarted(start_probe, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import threading\n"
        "from wingline.link.probe_server import ProbeServer\n"
        "ProbeServer._handle_packet = lambda *arguments: threading.Event().wait()\n"
    )
    python_path = os.pathsep.join([str(tmp_path), *sys.path])
    child = start_probe(WINGLINE_HANG_TIMEOUT_S="1", PYTHONPATH=python_path, max_restarts=0)
    port = wait_until(lambda: child.ports)["probe_data_port"]
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        wait_until(lambda: udp.sendto(bytes(100), ("127.0.0.1", port)) and child.fatal_error)
    assert str(child.fatal_error) == "bandwidth-probe hung for 1 s"


def test_start_up_failure_is_fatal_and_preserves_the_error_type(start_probe):
    child = start_probe(WINGLINE_REDIS_URL="localhost")
    failure = wait_until(lambda: child.fatal_error)
    assert isinstance(failure, InputError)
    assert str(failure).startswith("bad Redis URL")
