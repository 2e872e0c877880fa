"""The cases of `wingline status` that tests/e2e/test_faults.py does not cover."""

import json
import socket

from click.testing import CliRunner

from tests.support import allocate_tcp_port, invoke_wingline
from wingline.cli import status
from wingline.client import health
from wingline.registry import DEFAULT_PORTS, SERVICES
from wingline.transport.grpc_server import run_grpc_server
from wingline.v1 import streamer_pb2, streamer_pb2_grpc


def test_stalled_streamer_or_another_service_on_the_port_is_unhealthy():
    servicer = streamer_pb2_grpc.StreamerServicer()
    add_servicer = streamer_pb2_grpc.add_StreamerServicer_to_server
    with run_grpc_server(
        add_servicer, servicer, streamer_pb2.DESCRIPTOR, "127.0.0.1", 0, get_stall_s=lambda: 9
    ) as port:
        stalled, mismatched = (
            CliRunner().invoke(status.command, [f"127.0.0.1:{port}", "--service", name])
            for name in ("roi-streamer", "planner")
        )
    assert (stalled.exit_code, stalled.output) == (1, "roi-streamer    failing stuck for 9 s\n")
    assert mismatched.exit_code == 1
    assert "another service" in mismatched.output


def test_unresponsive_service_on_its_default_port_is_down_and_the_others_absent(monkeypatch):
    monkeypatch.setattr(health, "HEALTH_CHECK_TIMEOUT_S", 0.2)
    # The kernel accepts connections for this socket, as it does for a stopped process.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for spec in SERVICES.values():
            monkeypatch.setitem(DEFAULT_PORTS, spec.port_setting, allocate_tcp_port())
        monkeypatch.setitem(DEFAULT_PORTS, "fleet_port", listener.getsockname()[1])
        result = CliRunner().invoke(status.command, ["127.0.0.1", "--json"])
    states = {row["service"]: row["state"] for row in json.loads(result.output)}
    assert states == dict.fromkeys(SERVICES, "absent") | {"fleet": "down"}
    assert result.exit_code == 1


def test_invalid_port_variable_is_an_input_error(monkeypatch):
    monkeypatch.setenv("WINGLINE_PLANNER_PORT", f"{allocate_tcp_port()}x")
    result = invoke_wingline("status", "--service", "planner")
    assert result.returncode == 2
    assert "WINGLINE_PLANNER_PORT must be a port" in result.stderr
