"""The bandwidth-probe service: it runs link tests, and publishes capacity estimates."""

import socket
import time
from collections.abc import Iterator

import grpc

from wingline.link.probe_server import ProbeServer
from wingline.link.transfers import CONTROL_KEEPALIVE_TIMEOUT_S
from wingline.registry import DEFAULT_PORTS
from wingline.runtime.service import OnboardSettings, Port, ServiceLifetime
from wingline.transport import probe_messages
from wingline.transport.addresses import bind_socket
from wingline.transport.bus import LINK_ESTIMATE_TOPIC, MessageBus
from wingline.transport.grpc_server import run_grpc_server
from wingline.v1 import bus_pb2, probe_pb2, probe_pb2_grpc


class Settings(OnboardSettings):
    probe_port: Port = DEFAULT_PORTS["probe_port"]
    probe_data_port: Port = DEFAULT_PORTS["probe_data_port"]


class _ProbeServicer(probe_pb2_grpc.ProbeServicer):
    def __init__(self, server: ProbeServer, data_port: int, bus: MessageBus) -> None:
        self._server, self._data_port, self._bus = server, data_port, bus

    def Test(
        self, request: probe_pb2.LinkTestRequest, context: grpc.ServicerContext
    ) -> Iterator[probe_pb2.LinkTestEvent]:
        test = probe_messages.parse_test_request(request)
        with self._server.open_session(test) as session:
            context.add_callback(session.cancelled.set)
            yield probe_pb2.LinkTestEvent(ticket=self._build_ticket(session.token))
            stats = self._server.run_link_test(session, test)
        yield probe_pb2.LinkTestEvent(tally=probe_messages.build_stats_message(stats))

    def Watch(
        self, request_iterator: Iterator[bus_pb2.LinkEstimate], context: grpc.ServicerContext
    ) -> Iterator[probe_pb2.LinkTicket]:
        with self._server.open_session(None) as session:
            yield self._build_ticket(session.token)
            for estimate in request_iterator:
                probe_messages.validate_estimate_message(estimate)
                estimate.time_ns = time.time_ns()  # The ground's clock may differ from the drone's.
                self._bus.publish(LINK_ESTIMATE_TOPIC, estimate)

    def _build_ticket(self, token: bytes) -> probe_pb2.LinkTicket:
        return probe_pb2.LinkTicket(token=token, data_port=self._data_port)


def run(settings: Settings, lifetime: ServiceLifetime) -> None:
    with (
        bind_socket(settings.host, settings.probe_data_port) as listener,
        bind_socket(settings.host, listener.getsockname()[1], socket.SOCK_DGRAM) as udp,
        MessageBus(settings.redis_url, "bandwidth-probe") as bus,
    ):
        server, data_port = ProbeServer(listener, udp), listener.getsockname()[1]
        with run_grpc_server(
            probe_pb2_grpc.add_ProbeServicer_to_server,
            _ProbeServicer(server, data_port, bus),
            probe_pb2.DESCRIPTOR,
            settings.host,
            settings.probe_port,
            keepalive_timeout_s=CONTROL_KEEPALIVE_TIMEOUT_S,
            get_stall_s=lifetime.get_stall_s,
        ) as port:
            lifetime.ready(probe_port=port, probe_data_port=data_port)
            server.serve_until(lifetime.stop, lifetime.report_progress)
