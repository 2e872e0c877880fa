"""Keeps connections that make no authenticated call from filling a gRPC server.

gRPC accepts connections in its own C threads, and can only refuse the newest. So the server's
sockets are found among this process's descriptors, and the excess ones are shut down.
"""

import heapq
import os
import socket
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

MAX_UNAUTHENTICATED_CONNECTIONS = 256

_SCAN_INTERVAL_S = 0.1
_MIN_DESCRIPTOR_LIMIT = 16384

type Peer = tuple[str, int]


class ConnectionEvictor:
    """Evicts the oldest unauthenticated connections of the addresses that have the most."""

    def __init__(self) -> None:
        self._authenticated_peers: set[Peer] = set()
        self._connections: dict[Peer, int] = {}  # Their descriptors, oldest first.

    def mark_authenticated(self, host: str, port: int) -> None:
        if sys.platform == "linux":
            self._authenticated_peers.add((_normalize_host(host), port))

    @contextmanager
    def protect_port(self, port: int) -> Iterator[None]:
        """Evict connections to `port` during the block. It needs Linux's /proc."""
        stop = threading.Event()
        if sys.platform == "linux":
            import resource

            # Connections that arrive between two scans must not exhaust the descriptors.
            soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
            soft_limit = max(soft_limit, min(_MIN_DESCRIPTOR_LIMIT, hard_limit))
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))
            threading.Thread(target=self._scan_until, args=(port, stop), daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _scan_until(self, port: int, stop: threading.Event) -> None:
        scanned_state = None
        while not stop.wait(_SCAN_INTERVAL_S):
            authenticated = self._authenticated_peers.copy()
            with suppress(OSError):  # The listing itself needs a descriptor.
                names = [entry.name for entry in os.scandir("/proc/self/fd")]
                is_crowded = max(len(names), len(authenticated)) > MAX_UNAUTHENTICATED_CONNECTIONS
                if is_crowded and (names, authenticated) != scanned_state:
                    scanned_state = names, authenticated
                    self._update_connections(port, sorted(map(int, names)))
                    self._authenticated_peers -= authenticated - self._connections.keys()
                    self._evict_excess(port)

    def _update_connections(self, port: int, descriptors: list[int]) -> None:
        current = {}
        for descriptor in descriptors:
            with suppress(OSError), _borrow_socket(descriptor) as connection:
                if peer := _get_peer(connection, port):
                    current[peer] = descriptor
        self._connections = {peer: 0 for peer in self._connections if peer in current} | current

    def _evict_excess(self, port: int) -> None:
        # A connection's rank is the number of newer ones from its address.
        counts, ranks = Counter[str](), {}
        for index, peer in enumerate(reversed(self._connections)):
            if peer not in self._authenticated_peers:
                ranks[peer] = counts[peer[0]], index
                counts[peer[0]] += 1
        excess_count = len(ranks) - MAX_UNAUTHENTICATED_CONNECTIONS
        for peer in heapq.nlargest(excess_count, ranks, ranks.__getitem__):
            with suppress(OSError), _borrow_socket(self._connections[peer]) as connection:
                if _get_peer(connection, port) == peer:  # The descriptor may have been reused.
                    connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def _borrow_socket(descriptor: int) -> Iterator[socket.socket]:
    """Wrap `descriptor` without owning it. Closing a duplicate would release a file's locks."""
    connection = socket.socket(fileno=descriptor)
    try:
        yield connection
    finally:
        connection.detach()


def _get_peer(connection: socket.socket, local_port: int) -> Peer | None:
    """Return the peer, or None unless it is a TCP connection to `local_port`."""
    is_tcp = connection.proto == socket.IPPROTO_TCP
    if not is_tcp or connection.getsockname()[1] != local_port:
        return None
    host, port = connection.getpeername()[:2]
    return _normalize_host(host), port


def _normalize_host(host: str) -> str:
    """Remove an IPv6 scope, and the prefix that a dual-stack socket gives to an IPv4 address."""
    return host.partition("%")[0].removeprefix("::ffff:")
