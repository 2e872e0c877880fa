"""The server side of the probe's data port.

It sends traffic only to a verified address. A session token binds to the first address that pings
with it, and the echo carries a cookie that every other request must include. A sender that spoofs
its address never receives the cookie, and causes at most `MAX_UNVERIFIED_ECHOES` echoes, each no
larger than its ping.
"""

import logging
import math
import os
import secrets
import selectors
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from wingline.errors import RefusalError, WinglineError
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

log = logging.getLogger(__name__)

MAX_UNVERIFIED_ECHOES = 30
MAX_UNAUTHENTICATED_CONNECTIONS = 64
_CLIENT_TIMEOUT_S = 2 * PEER_TIMEOUT_S


@dataclass
class ProbeSession:
    """The state of one session token. `test` is None in a session for packet trains."""

    test: LinkTest | None
    meter: UdpMeter | None
    token: bytes = field(default_factory=lambda: secrets.token_bytes(packets.TOKEN_BYTES))
    cookie: bytes = field(default_factory=lambda: secrets.token_bytes(packets.COOKIE_BYTES))
    peer_address: Any = None
    unverified_echo_count: int = 0
    last_train_time_s: float = -math.inf
    tcp_connection: socket.socket | None = None  # Set before `started`.
    started: threading.Event = field(default_factory=threading.Event)
    cancelled: threading.Event = field(default_factory=threading.Event)


class ProbeServer:
    def __init__(self, listener: socket.socket, udp: socket.socket) -> None:
        self._listener, self._udp = listener, udp
        for data_socket in (listener, udp):
            data_socket.settimeout(POLL_INTERVAL_S)
        packets.enable_receive_timestamps(udp)
        self._sessions: dict[bytes, ProbeSession] = {}
        self._test_lock = threading.Lock()

    def serve_until(
        self, stop: threading.Event, on_iteration: Callable[[], object] = lambda: None
    ) -> None:
        accept_thread = threading.Thread(target=self._accept_until, args=(stop,), daemon=True)
        accept_thread.start()
        while not stop.is_set():
            on_iteration()
            try:
                if arrival := packets.receive_packet(self._udp):
                    self._handle_packet(arrival)
            except OSError as error:  # The client measures a failed send as packet loss.
                log.debug("cannot respond on the data port: %s", error)
        accept_thread.join()

    @contextmanager
    def open_session(self, test: LinkTest | None) -> Iterator[ProbeSession]:
        # Concurrent tests would skew each other. The timeout lets a finished test release the lock.
        if test and not self._test_lock.acquire(timeout=5 * POLL_INTERVAL_S):
            raise RefusalError("another test is using the link: try again when it ends")
        session = ProbeSession(test, UdpMeter(test) if test and test.udp and test.uplink else None)
        self._sessions[session.token] = session
        try:
            yield session
        finally:
            del self._sessions[session.token]
            if test:
                self._test_lock.release()

    def run_link_test(self, session: ProbeSession, test: LinkTest) -> TransferStats:
        """Run the server side of the session's test."""
        _wait_for_client(session)
        try:
            return (self._run_udp_test if test.udp else self._run_tcp_test)(session, test)
        except OSError as error:
            raise WinglineError(f"the link test failed: {error.strerror or error}") from error

    def _run_udp_test(self, session: ProbeSession, test: LinkTest) -> TransferStats:
        if session.meter is None:
            template = ProbePacket(session.token, session.cookie, ProbePacketType.DATA)
            progress = TransferProgress(session.cancelled)
            return transfers.send_udp(self._udp, session.peer_address, template, test, progress)
        session.meter.restart_clock()
        while not session.meter.is_finished and not session.cancelled.wait(POLL_INTERVAL_S):
            pass
        return session.meter.get_stats()

    def _run_tcp_test(self, session: ProbeSession, test: LinkTest) -> TransferStats:
        if not (tcp := session.tcp_connection):
            raise ConnectionError("the client opened no TCP connection")
        with tcp:
            tcp.settimeout(PEER_TIMEOUT_S)
            tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            tcp.sendall(b"\0")
            for _ in range(PING_COUNT):
                tcp.sendall(tcp.recv(1))
            transfer = transfers.receive_tcp if test.uplink else transfers.send_tcp
            tcp.recv(1)  # The client has received the last echo and is ready.
            return transfer(tcp, test, TransferProgress(session.cancelled))

    def _accept_until(self, stop: threading.Event) -> None:
        """Accept connections, and close those with no valid token so they cannot block a test."""
        deadlines_s: dict[Any, float] = {}  # Oldest first.
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            while deadlines_s or not stop.is_set():
                ready = {key.fileobj for key, _ in selector.select(POLL_INTERVAL_S)}
                for tcp, deadline_s in list(deadlines_s.items()):
                    is_full = len(deadlines_s) > MAX_UNAUTHENTICATED_CONNECTIONS
                    if tcp in ready or is_full or stop.is_set() or time.monotonic() > deadline_s:
                        del deadlines_s[tcp]
                        selector.unregister(tcp)
                        self._authenticate_connection(tcp)
                if self._listener in ready:
                    try:
                        tcp, _ = self._listener.accept()
                    except OSError:
                        stop.wait(POLL_INTERVAL_S)
                        continue
                    tcp.setblocking(False)
                    selector.register(tcp, selectors.EVENT_READ)
                    deadlines_s[tcp] = time.monotonic() + PEER_TIMEOUT_S

    def _authenticate_connection(self, tcp: socket.socket) -> None:
        with suppress(OSError):
            session = self._sessions.get(tcp.recv(packets.TOKEN_BYTES))
            if session and session.test and not (session.test.udp or session.started.is_set()):
                session.tcp_connection = tcp
                session.started.set()
                return
        tcp.close()

    def _handle_packet(self, arrival: ReceivedPacket) -> None:
        packet, packet_type = arrival.packet, arrival.packet.packet_type
        session = self._sessions.get(packet.token)
        if session is None or session.peer_address not in (None, arrival.sender_address):
            return
        session.peer_address = arrival.sender_address
        if not secrets.compare_digest(packet.cookie, session.cookie):
            session.unverified_echo_count += 1
            is_over_limit = session.unverified_echo_count > MAX_UNVERIFIED_ECHOES
            if packet_type != ProbePacketType.PING or is_over_limit:
                return
        if packet_type == ProbePacketType.DATA and session.meter:
            session.meter.add_packet(arrival)
        elif packet_type == ProbePacketType.TRAIN and session.test is None:
            self._send_train(session, packet)
        elif packet_type in (ProbePacketType.PING, ProbePacketType.START):
            self._udp.sendto(packet._replace(cookie=session.cookie).pack(), session.peer_address)
            if packet_type == ProbePacketType.START:
                session.started.set()

    def _send_train(self, session: ProbeSession, request: ProbePacket) -> None:
        if time.monotonic() - session.last_train_time_s < packet_trains.MIN_TRAIN_INTERVAL_S:
            return
        session.last_train_time_s = time.monotonic()
        size_bytes = packet_trains.TRAIN_PACKET_BYTES - len(request.pack())
        train = [
            request._replace(number=number).pack() + os.urandom(size_bytes)
            for number in range(min(request.number, packet_trains.MAX_TRAIN_PACKETS))
        ]
        for content in train:
            self._udp.sendto(content, session.peer_address)


def _wait_for_client(session: ProbeSession) -> None:
    deadline_s = time.monotonic() + _CLIENT_TIMEOUT_S
    while time.monotonic() < deadline_s and not session.cancelled.is_set():
        if session.started.wait(POLL_INTERVAL_S):
            return
    raise WinglineError(f"the client did not reach the data port within {_CLIENT_TIMEOUT_S:g} s")
