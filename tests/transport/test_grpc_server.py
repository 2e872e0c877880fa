"""`run_grpc_server` and `GrpcClient`, tested against each other."""

import socket
import threading
from contextlib import ExitStack, contextmanager

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from tests.support import allocate_tcp_port, wait_until
from wingline.client.base import GrpcClient
from wingline.errors import InputError, NoPlanError, RefusalError, UnverifiedError, WinglineError
from wingline.transport import grpc_server
from wingline.transport.addresses import split_address
from wingline.transport.idle_connections import MAX_UNAUTHENTICATED_CONNECTIONS
from wingline.v1 import bus_pb2, probe_pb2, probe_pb2_grpc

TCP_ESTABLISHED = b"\x01"


class Servicer(probe_pb2_grpc.ProbeServicer):
    """Sends one response, then raises `error` or waits for the call to be cancelled."""

    def __init__(self, error):
        self.error = error

    def Test(self, request, context):
        cancelled = threading.Event()
        context.add_callback(cancelled.set)
        yield probe_pb2.LinkTestEvent()
        if self.error:
            raise self.error
        cancelled.wait()

    def Watch(self, requests, context):
        yield probe_pb2.LinkTicket(data_port=1)


@contextmanager
def connect_to_server(error=None, port=0, host="127.0.0.1", **limits):
    protos = [bus_pb2.DESCRIPTOR, probe_pb2.DESCRIPTOR]
    add_servicer = probe_pb2_grpc.add_ProbeServicer_to_server
    with (
        grpc_server.run_grpc_server(
            add_servicer, Servicer(error), protos, host, port, **limits
        ) as port,
        GrpcClient("127.0.0.1", port) as client,
    ):
        yield client


def start_call(client):
    return probe_pb2_grpc.ProbeStub(client.channel).Test(probe_pb2.LinkTestRequest())


@pytest.mark.parametrize(
    "error",
    [
        InputError("Zürich: unknown key"),
        RefusalError("they conflict"),
        NoPlanError("the goal is walled in", impossible=True),
        NoPlanError("no route"),
        WinglineError("the disk is full"),
        InputError("drones=3 does not match pads", settings=["drones", "pads"]),
        NoPlanError("clearance_m=9 blocks the goal", settings=["clearance_m"]),
        UnverifiedError("ground_elevation_m is unknown", settings=["ground_elevation_m"]),
    ],
)
def test_errors_round_trip(error):
    with (
        connect_to_server(error) as client,
        pytest.raises(WinglineError) as caught,
        client.convert_rpc_errors(),
    ):
        list(start_call(client))
    assert (type(caught.value), str(caught.value)) == (type(error), str(error))
    assert caught.value.settings == error.settings


def test_long_error_message_is_truncated():
    error = InputError("é" * 100_000)
    with (
        connect_to_server(error) as client,
        pytest.raises(InputError, match="éé"),
        client.convert_rpc_errors(),
    ):
        list(start_call(client))


def call_other_method(client):
    return next(probe_pb2_grpc.ProbeStub(client.channel).Watch(iter([]))).data_port


def test_method_at_its_limit_rejects_calls_but_blocks_no_other_method():
    with connect_to_server(max_concurrent_streams=2) as client, ExitStack() as stack:
        for _ in range(2):
            open_call = start_call(client)
            stack.callback(open_call.cancel)
            next(open_call)
        with pytest.raises(WinglineError, match="busy"), client.convert_rpc_errors():
            next(start_call(client))
        request = health_pb2.HealthCheckRequest(service="wingline.v1.Probe")
        response = health_pb2_grpc.HealthStub(client.channel).Check(request)
        assert response.status == response.SERVING
        assert call_other_method(client)


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
def test_idle_connections_are_evicted_and_lock_no_client_out(host):
    with connect_to_server(host=host, handshake_timeout_s=600) as client, ExitStack() as stack:
        open_call = start_call(client)
        stack.callback(open_call.cancel)
        next(open_call)
        address = split_address(client.address, 0)
        other_host = stack.enter_context(socket.create_connection(address, 30, ("127.0.0.2", 0)))
        idle = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(520)]
        with GrpcClient("127.0.0.1", address[1]) as new_client:
            assert call_other_method(new_client)
        wait_until(lambda: sum(map(is_open, idle)) < MAX_UNAUTHENTICATED_CONNECTIONS)
        assert is_open(other_host) and open_call.is_active()


def is_open(connection):
    return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) == TCP_ESTABLISHED


def test_call_over_the_rate_limit_is_rejected():
    with (
        connect_to_server(max_calls_per_s=0) as client,
        pytest.raises(WinglineError, match="calls a second"),
        client.convert_rpc_errors(),
    ):
        next(start_call(client))


def test_connection_over_the_limit_is_closed():
    with connect_to_server(max_connections=4) as client, ExitStack() as stack:
        address = split_address(client.address, 0)
        connections = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(8)]
        assert b"" in [connection.recv(1) for connection in connections]


def test_reflection_is_for_loopback_only():
    with connect_to_server() as client:
        assert (
            "wingline.v1.Probe" in ProtoReflectionDescriptorDatabase(client.channel).get_services()
        )
    with (
        connect_to_server(host="0.0.0.0") as client,
        pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"),
    ):
        ProtoReflectionDescriptorDatabase(client.channel).get_services()


def test_two_servers_cannot_share_a_port():
    port = allocate_tcp_port()
    with (
        connect_to_server(port=port),
        pytest.raises(WinglineError, match="in use"),
        connect_to_server(port=port),
    ):
        pass


def test_unreachable_error_names_the_address():
    port = allocate_tcp_port()
    with (
        GrpcClient("127.0.0.1", port) as client,
        pytest.raises(WinglineError) as caught,
        client.convert_rpc_errors(),
    ):
        next(start_call(client))
    assert str(caught.value).startswith(f"cannot reach 127.0.0.1:{port}")
