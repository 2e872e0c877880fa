"""Connection limits that keep unauthenticated clients from locking out authenticated ones."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from wingline.transport.rate_limit import RateLimiter

MAX_CONNECTIONS = 128
AUTH_TIMEOUT_S = 10.0

_TLS_HANDSHAKE_RECORD_TYPE = b"\x16"
_ACCEPT_RETRY_INTERVAL_S = 0.1

ProtocolFactory = Callable[[], asyncio.BaseProtocol]


@dataclass(frozen=True)
class ServerLimits:
    """The limits of an HTTP or RTSP port. Rates are per client address."""

    max_connections: int = MAX_CONNECTIONS
    max_connections_per_s: int = 300
    max_http_requests_per_s: int = 2000
    auth_timeout_s: float = AUTH_TIMEOUT_S


DEFAULT_LIMITS = ServerLimits()


@dataclass
class _Client:
    socket: socket.socket
    auth_timer: asyncio.TimerHandle


class ConnectionLimiter:
    """Closes connections that do not authenticate within `limits.auth_timeout_s`.

    At `limits.max_connections`, it evicts the oldest unauthenticated connection.
    """

    def __init__(
        self,
        listener: socket.socket,
        tls: ssl.SSLContext | None = None,
        limits: ServerLimits = DEFAULT_LIMITS,
    ) -> None:
        self._listener, self._tls, self._limits = listener, tls, limits
        self._clients: dict[tuple[str, int], _Client] = {}
        self._rate_limiter = RateLimiter(limits.max_connections_per_s)
        self._tasks: set[asyncio.Task[None]] = set()

    def mark_authenticated(self, peer: Any) -> None:
        if client := self._clients.get((peer[0], peer[1])):
            client.auth_timer.cancel()

    @asynccontextmanager
    async def accept_connections(
        self, protocol: ProtocolFactory, plaintext: ProtocolFactory | None = None
    ) -> AsyncIterator[None]:
        """Serve `protocol` inside the block. On a TLS port, `plaintext` serves non-TLS clients."""
        self._listener.setblocking(False)
        self._tasks.add(asyncio.create_task(self._run_accept_loop(protocol, plaintext)))
        try:
            yield
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            for client in self._clients.values():
                client.auth_timer.cancel()
                _shutdown_socket(client.socket)
            with suppress(TimeoutError):
                async with asyncio.timeout(1):  # Each connection's protocol closes its socket.
                    while any(client.socket.fileno() >= 0 for client in self._clients.values()):
                        await asyncio.sleep(0.01)

    async def _run_accept_loop(
        self, protocol: ProtocolFactory, plaintext: ProtocolFactory | None
    ) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await _wait_readable(self._listener)
            try:
                connection, peer = self._listener.accept()
            except OSError:  # The client disconnected, or file descriptors are exhausted.
                await asyncio.sleep(_ACCEPT_RETRY_INTERVAL_S)
                continue
            if not (self._rate_limiter.try_acquire(peer[0]) and self._ensure_capacity()):
                connection.close()
                continue
            auth_timer = loop.call_later(self._limits.auth_timeout_s, _shutdown_socket, connection)
            self._clients[peer[:2]] = _Client(connection, auth_timer)
            task = asyncio.create_task(self._attach_protocol(connection, protocol, plaintext))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    def _ensure_capacity(self) -> bool:
        self._clients = {
            peer: client for peer, client in self._clients.items() if client.socket.fileno() >= 0
        }
        if len(self._clients) < self._limits.max_connections:
            return True
        for peer, client in self._clients.items():
            if not client.auth_timer.cancelled():
                _shutdown_socket(self._clients.pop(peer).socket)
                return True
        return False

    async def _attach_protocol(
        self,
        connection: socket.socket,
        protocol: ProtocolFactory,
        plaintext: ProtocolFactory | None,
    ) -> None:
        tls, loop = self._tls, asyncio.get_running_loop()
        try:
            connection.setblocking(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if tls and plaintext:
                await _wait_readable(connection)
                if connection.recv(1, socket.MSG_PEEK) != _TLS_HANDSHAKE_RECORD_TYPE:
                    tls, protocol = None, plaintext
        except OSError, asyncio.CancelledError:
            connection.close()
            return
        with suppress(OSError):  # A failed handshake closes the connection.
            await loop.connect_accepted_socket(protocol, connection, ssl=tls)


async def _wait_readable(connection: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(connection)


def _shutdown_socket(connection: socket.socket) -> None:
    """Shut the socket down, so that its reader receives EOF and closes it."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
