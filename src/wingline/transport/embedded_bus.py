"""An in-process server for the Redis protocol, for machines with no Redis installed."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fakeredis import TcpFakeServer


@contextmanager
def run_embedded_bus() -> Iterator[str]:
    """Serve on an unused loopback port, and yield the Redis URL."""
    with TcpFakeServer(("127.0.0.1", 0)) as server:
        server.daemon_threads = True
        # Connections inherit this. Without it, delayed ACKs hold messages for up to 40 ms.
        server.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield f"redis://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
