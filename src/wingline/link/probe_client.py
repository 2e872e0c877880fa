"""The client side of the probe's data port."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median
from typing import Any

from wingline.errors import WinglineError
from wingline.link import packet_trains, packets, transfers
from wingline.link.packets import ProbePacket, ProbePacketType, ReceivedPacket
from wingline.link.transfers import (
    PEER_TIMEOUT_S,
    PING_COUNT,
    POLL_INTERVAL_S,
    LinkTest,
    TransferProgress,
    TransferStats,
    UdpMeter,
)

_RETRANSMIT_INTERVAL_S = 0.25
_TRAIN_IDLE_TIMEOUT_S = 0.5


@dataclass(frozen=True)
class ProbeEndpoint:
    host: str
    port: int
    session_token: bytes


@dataclass(frozen=True)
class LinkReport:
    """A test's result. Rates are of payload. TCP hides loss and jitter, so there they are None."""

    udp: bool
    uplink: bool
    received_bps: float
    round_trip_ms: float  # Measured just before the test.
    sent_bps: float | None = None
    loss_fraction: float | None = None
    jitter_ms: float | None = None

    @classmethod
    def from_transfer_stats(
        cls, test: LinkTest, sent: TransferStats, received: TransferStats, rtt_s: float
    ) -> LinkReport:
        common = (test.udp, test.uplink, received.rate_bps, 1e3 * rtt_s)
        if not test.udp:
            return cls(*common)
        loss_fraction = 1 - received.packets / max(sent.packets, 1)
        return cls(*common, sent.rate_bps, loss_fraction, received.jitter_ms)


def run_link_test(
    endpoint: ProbeEndpoint, test: LinkTest, progress: TransferProgress
) -> tuple[TransferStats, float]:
    """Run the client side of `test`. Return its stats and the round-trip time in seconds."""
    with _convert_socket_errors(endpoint, "UDP" if test.udp else "TCP"):
        return (_run_udp_test if test.udp else _run_tcp_test)(endpoint, test, progress)


def iter_capacity_estimates(endpoint: ProbeEndpoint) -> Iterator[packet_trains.CapacityEstimate]:
    """Yield a downlink estimate about every two seconds, indefinitely."""
    scheduler = packet_trains.PacketTrainScheduler()
    with _convert_socket_errors(endpoint, "UDP"), _open_udp_path(endpoint) as path:
        while True:
            length = scheduler.select_train_length(path.send_request(ProbePacketType.PING))
            if estimate := scheduler.estimate_capacity(path.request_train(length)):
                yield estimate
            time.sleep(scheduler.interval_s)


@contextmanager
def _convert_socket_errors(endpoint: ProbeEndpoint, protocol: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        address = f"{protocol} port {endpoint.port} of {endpoint.host}"
        raise WinglineError(
            f"cannot measure through {address}: {error.strerror or error}"
        ) from error


def _run_tcp_test(
    endpoint: ProbeEndpoint, test: LinkTest, progress: TransferProgress
) -> tuple[TransferStats, float]:
    with socket.create_connection((endpoint.host, endpoint.port), PEER_TIMEOUT_S) as tcp:
        tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        rtts_s = []
        for message in [endpoint.session_token] + [b"\0"] * PING_COUNT:
            sent_s = time.monotonic()
            tcp.sendall(message)
            if not tcp.recv(1):
                raise ConnectionError("the probe closed the connection")
            rtts_s.append(time.monotonic() - sent_s)
        tcp.sendall(b"\0")
        transfer = transfers.send_tcp if test.uplink else transfers.receive_tcp
        return transfer(tcp, test, progress), median(rtts_s[1:])


def _run_udp_test(
    endpoint: ProbeEndpoint, test: LinkTest, progress: TransferProgress
) -> tuple[TransferStats, float]:
    with _open_udp_path(endpoint) as path:
        rtt_s = median(path.send_request(ProbePacketType.PING) for _ in range(PING_COUNT))
        if test.uplink:
            path.send_request(ProbePacketType.START)
            destination = path.udp_socket, path.peer_address, path.packet_template
            return transfers.send_udp(*destination, test, progress), rtt_s
        path.meter = meter = UdpMeter(test)
        path.send_request(ProbePacketType.START)
        while not progress.cancelled.is_set() and (path.receive_packet() or not meter.is_finished):
            progress.payload_bytes = meter.payload_bytes
        return meter.get_stats(), rtt_s


@contextmanager
def _open_udp_path(endpoint: ProbeEndpoint) -> Iterator[_UdpPath]:
    """Open a path to the first of the host's addresses that responds, trying IPv4 first."""
    addresses = sorted(socket.getaddrinfo(endpoint.host, endpoint.port, type=socket.SOCK_DGRAM))
    for attempt, (family, socket_type, _, _, peer) in enumerate(addresses, 1):
        with socket.socket(family, socket_type) as udp:
            path = _UdpPath(udp, peer, endpoint.session_token)
            try:
                path.send_request(ProbePacketType.PING)
            except OSError:
                if attempt < len(addresses):
                    continue
                raise
            yield path
            return


class _UdpPath:
    def __init__(self, udp: socket.socket, peer: Any, token: bytes) -> None:
        self.udp_socket, self.peer_address = udp, peer
        self.packet_template = ProbePacket(token, bytes(packets.COOKIE_BYTES), ProbePacketType.PING)
        self.meter: UdpMeter | None = None
        udp.settimeout(POLL_INTERVAL_S)
        packets.enable_receive_timestamps(udp)

    def receive_packet(self) -> ReceivedPacket | None:
        arrival = packets.receive_packet(self.udp_socket)
        if arrival is None or arrival.packet.token != self.packet_template.token:
            return None
        if arrival.packet.packet_type == ProbePacketType.DATA and self.meter:
            self.meter.add_packet(arrival)
        return arrival

    def send_request(self, packet_type: ProbePacketType) -> float:
        """Retransmit a request until its response arrives; return the round trip in seconds."""
        request_ns = time.monotonic_ns()
        resend_s = time.monotonic()
        deadline_s = resend_s + PEER_TIMEOUT_S
        while (now_s := time.monotonic()) < deadline_s:
            if now_s >= resend_s:
                resend_s = now_s + _RETRANSMIT_INTERVAL_S
                self._send_packet(packet_type)
            if arrival := self.receive_packet():
                response = arrival.packet
                if response.packet_type == ProbePacketType.DATA:
                    return 0.0  # The test has started, so the request was received.
                if response.packet_type == packet_type and response.time_ns >= request_ns:
                    self.packet_template = response
                    return (arrival.receive_time_ns - response.time_ns) / 1e9
        raise TimeoutError(f"no response within {PEER_TIMEOUT_S:g} s; check the firewall")

    def request_train(self, length: int) -> list[float]:
        """Request `length` packets, and return their arrival times in seconds from the request."""
        request_ns = self._send_packet(ProbePacketType.TRAIN, length)
        arrivals_s: dict[int, float] = {}
        deadline_s = time.monotonic() + PEER_TIMEOUT_S / 2
        while len(arrivals_s) < length and time.monotonic() < deadline_s:
            if (arrival := self.receive_packet()) and arrival.packet.time_ns == request_ns:
                delay_s = (arrival.receive_time_ns - request_ns) / 1e9
                arrivals_s.setdefault(arrival.packet.number, delay_s)
                deadline_s = time.monotonic() + _TRAIN_IDLE_TIMEOUT_S
        return sorted(arrivals_s.values())

    def _send_packet(self, packet_type: ProbePacketType, number: int = 0) -> int:
        """Send a request, and return its timestamp in nanoseconds."""
        token, cookie, *_ = self.packet_template
        request = ProbePacket(token, cookie, packet_type, number, time.monotonic_ns())
        self.udp_socket.sendto(request.pack(), self.peer_address)
        return request.time_ns
