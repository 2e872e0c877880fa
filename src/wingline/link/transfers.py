"""Send and measure test traffic. The client and the server share this code."""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import Field

from wingline.link.packets import ProbePacket, ProbePacketType, ReceivedPacket
from wingline.settings import StrictModel

POLL_INTERVAL_S = 0.1
PING_COUNT = 5
PEER_TIMEOUT_S = 5.0
"""How long either side waits for its peer, in addition to the test's duration."""
MAX_DURATION_S = 60
CONTROL_KEEPALIVE_TIMEOUT_S = MAX_DURATION_S + 2 * PEER_TIMEOUT_S
"""A test that overloads the link can starve its own gRPC call for as long as it lasts."""

_DEFAULT_UDP_BPS = 1e6
_UDP_PACKET_BYTES = 1200  # Fits every common tunnel's MTU.
_TCP_WRITE_BYTES = 2**18
_MIN_IDLE_S = 0.3


class LinkTest(StrictModel):
    """The settings of one test. The downlink is from the drone to the client, like the video."""

    udp: bool = False
    uplink: bool = False
    duration_s: float = Field(5.0, ge=0.1, le=MAX_DURATION_S)
    bitrate_bps: float | None = Field(None, ge=1e3, le=1e9)
    packet_bytes: int | None = Field(None, ge=64, le=65_000)

    @property
    def pacing_rate_bps(self) -> float | None:
        return self.bitrate_bps or (_DEFAULT_UDP_BPS if self.udp else None)

    @property
    def write_size_bytes(self) -> int:
        default_bytes = _UDP_PACKET_BYTES if self.pacing_rate_bps else _TCP_WRITE_BYTES
        return self.packet_bytes or default_bytes


@dataclass(frozen=True)
class TransferStats:
    """The amount that one side sent or received."""

    payload_bytes: int
    duration_s: float
    packets: int = 0
    jitter_ms: float = 0.0

    @property
    def rate_bps(self) -> float:
        return 8 * self.payload_bytes / self.duration_s


@dataclass
class TransferProgress:
    """Lets another thread monitor and cancel one side of a test."""

    cancelled: threading.Event = field(default_factory=threading.Event)
    payload_bytes: int = 0  # Sent or received so far.


def send_tcp(tcp: socket.socket, test: LinkTest, progress: TransferProgress) -> TransferStats:
    payload = os.urandom(test.write_size_bytes)  # Incompressible, in case the modem compresses.
    tcp.settimeout(POLL_INTERVAL_S)
    # The receiver closes the connection when its duration ends.
    with suppress(ConnectionError):
        for _ in _iter_write_times(test, progress.cancelled):
            with suppress(TimeoutError):
                progress.payload_bytes += tcp.send(payload)
    with suppress(OSError):  # ENOTCONN, if it has already reset the connection.
        tcp.shutdown(socket.SHUT_WR)
    return TransferStats(progress.payload_bytes, test.duration_s)


def receive_tcp(tcp: socket.socket, test: LinkTest, progress: TransferProgress) -> TransferStats:
    """Count received bytes for the test's duration. Bytes still queued after it are ignored."""
    buffer = bytearray(_TCP_WRITE_BYTES)
    start_s = read_s = time.monotonic()
    tcp.settimeout(POLL_INTERVAL_S)
    while not progress.cancelled.is_set() and time.monotonic() < start_s + test.duration_s:
        with suppress(TimeoutError):
            if not (size_bytes := tcp.recv_into(buffer)):
                break
            progress.payload_bytes += size_bytes
            read_s = time.monotonic()
    return TransferStats(progress.payload_bytes, max(test.duration_s, read_s - start_s))


def send_udp(
    udp: socket.socket, peer: Any, template: ProbePacket, test: LinkTest, progress: TransferProgress
) -> TransferStats:
    padding = os.urandom(test.write_size_bytes - len(template.pack()))
    token, cookie, packet_count = template.token, template.cookie, 0
    for _ in _iter_write_times(test, progress.cancelled):
        packet = ProbePacket(token, cookie, ProbePacketType.DATA, packet_count, time.monotonic_ns())
        with suppress(TimeoutError):  # The local send queue is full.
            udp.sendto(packet.pack() + padding, peer)
            packet_count += 1
            progress.payload_bytes += test.write_size_bytes
    return TransferStats(progress.payload_bytes, test.duration_s, packet_count)


def _iter_write_times(test: LinkTest, cancelled: threading.Event) -> Iterator[None]:
    """Yield whenever a write is due, for the test's duration."""
    period_s = 8 * test.write_size_bytes / test.pacing_rate_bps if test.pacing_rate_bps else 0.0
    due_s = time.monotonic()
    end_s = due_s + test.duration_s
    while max(due_s, now_s := time.monotonic()) < end_s and not cancelled.is_set():
        if due_s > now_s and cancelled.wait(due_s - now_s):
            return
        yield
        due_s += period_s


class UdpMeter:
    """Counts each datagram of a test once, in any arrival order."""

    def __init__(self, test: LinkTest) -> None:
        self._test = test
        max_count = test.duration_s * (test.pacing_rate_bps or 0) / 8 / test.write_size_bytes + 2
        self._received_bitmap = bytearray(int(max_count) // 8 + 1)
        self._packet_count = self.payload_bytes = 0
        self._first_ns = self._last_ns = self._transit_ns = self._variation_ns = 0
        self.restart_clock()

    def restart_clock(self) -> None:
        self._start_s = self._last_arrival_s = time.monotonic()

    def add_packet(self, arrival: ReceivedPacket) -> None:
        index, bit = divmod(arrival.packet.number, 8)
        if index >= len(self._received_bitmap) or self._received_bitmap[index] >> bit & 1:
            return
        self._received_bitmap[index] |= 1 << bit
        # The clock offset is unknown, so only changes in the transit time are used.
        transit_ns = arrival.receive_time_ns - arrival.packet.time_ns
        if self._packet_count:
            self._variation_ns += abs(transit_ns - self._transit_ns)
        else:
            self._first_ns = arrival.receive_time_ns
            self.restart_clock()
        self._transit_ns, self._last_ns = transit_ns, arrival.receive_time_ns
        self._packet_count += 1
        self.payload_bytes += arrival.size_bytes
        self._last_arrival_s = time.monotonic()

    @property
    def is_finished(self) -> bool:
        """Whether the test's duration has elapsed and the link's queue is empty."""
        now_s, end_s = time.monotonic(), self._start_s + self._test.duration_s
        mean_gap_s = self._test.duration_s / max(self._packet_count, 1)
        idle_s = min(_MIN_IDLE_S + 3 * mean_gap_s, 2.0)
        return now_s > end_s + PEER_TIMEOUT_S or now_s > max(end_s, self._last_arrival_s + idle_s)

    def get_stats(self) -> TransferStats:
        duration_s = max(self._test.duration_s, (self._last_ns - self._first_ns) / 1e9)
        jitter_ms = self._variation_ns / max(self._packet_count - 1, 1) / 1e6
        return TransferStats(self.payload_bytes, duration_s, self._packet_count, jitter_ms)
