"""The bandwidth-probe's client, which measures the link to a drone."""

import queue
from collections.abc import Generator

from wingline.client.base import GrpcClient
from wingline.errors import WinglineError
from wingline.link import probe_client
from wingline.link.packet_trains import CapacityEstimate
from wingline.link.probe_client import LinkReport, ProbeEndpoint
from wingline.link.transfers import (
    CONTROL_KEEPALIVE_TIMEOUT_S,
    PEER_TIMEOUT_S,
    LinkTest,
    TransferProgress,
)
from wingline.registry import DEFAULT_PORTS
from wingline.transport import probe_messages
from wingline.v1 import bus_pb2, probe_pb2, probe_pb2_grpc


class ProbeClient(GrpcClient):
    def __init__(self, address: str = "127.0.0.1") -> None:
        port = DEFAULT_PORTS["probe_port"]
        super().__init__(address, port)
        self._stub = probe_pb2_grpc.ProbeStub(self.channel)
        self._test_client = GrpcClient(
            address, port, keepalive_timeout_s=CONTROL_KEEPALIVE_TIMEOUT_S
        )

    def close(self) -> None:
        super().close()
        self._test_client.close()

    def test(self, test: LinkTest, progress: TransferProgress | None = None) -> LinkReport:
        """Run `test`, which competes with the video. `progress` can monitor and cancel it."""
        progress = progress or TransferProgress()
        request = probe_messages.build_test_request(test)
        stub = probe_pb2_grpc.ProbeStub(self._test_client.channel)
        events = stub.Test(request, timeout=test.duration_s + 5 * PEER_TIMEOUT_S)
        try:
            with self._test_client.convert_rpc_errors():
                endpoint = self._parse_ticket(next(events).ticket)
                local, rtt_s = probe_client.run_link_test(endpoint, test, progress)
                if progress.cancelled.is_set():
                    raise WinglineError("the test was stopped")
                remote = probe_messages.parse_stats_message(next(events).tally)
        finally:
            events.cancel()
        sent, received = (local, remote) if test.uplink else (remote, local)
        return LinkReport.from_transfer_stats(test, sent, received, rtt_s)

    def watch(self) -> Generator[CapacityEstimate]:
        """Yield an estimate about every two seconds, and report it to the drone's rate control."""
        reports: queue.SimpleQueue[bus_pb2.LinkEstimate | None] = queue.SimpleQueue()
        tickets = self._stub.Watch(iter(reports.get, None))
        try:
            with self.convert_rpc_errors():
                endpoint = self._parse_ticket(next(tickets))
                for estimate in probe_client.iter_capacity_estimates(endpoint):
                    reports.put(probe_messages.build_estimate_message(estimate))
                    yield estimate
        finally:
            reports.put(None)
            tickets.cancel()

    def _parse_ticket(self, ticket: probe_pb2.LinkTicket) -> ProbeEndpoint:
        return ProbeEndpoint(self.host, ticket.data_port, ticket.token)
