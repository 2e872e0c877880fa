"""A link between the ground and the drones on one machine, which is cut on request."""

import asyncio
import threading
import time
from contextlib import closing, suppress
from functools import partial

from wingline.transport.addresses import bind_socket

_READ_BYTES = 2**16


class SimulatedGroundLink:
    """Forwards TCP from `host` to the same port of 127.0.0.1.

    The ports are the same because a drone's status reports them. Video falls back to TCP.
    """

    host = "127.0.0.2"

    def __init__(self, ports: set[int]) -> None:
        self._listeners = [bind_socket(self.host, port) for port in ports]
        self._outage_end_s, self._closed = 0.0, threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve()], daemon=True)
        self._thread.start()

    def start_outage(self, duration_s: float) -> None:
        self._outage_end_s = time.monotonic() + duration_s

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    async def _serve(self) -> None:
        servers = [
            await asyncio.start_server(
                partial(self._forward_connection, listener.getsockname()[1]), sock=listener
            )
            for listener in self._listeners
        ]
        # Not in a thread of the executor, which the interpreter would wait for at exit.
        while not self._closed.is_set():
            await asyncio.sleep(0.1)
        for server in servers:
            server.close()
            server.abort_clients()

    async def _forward_connection(
        self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with closing(writer), suppress(OSError):
            drone_reader, drone_writer = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(
                self._copy_until_outage(reader, drone_writer),
                self._copy_until_outage(drone_reader, writer),
            )

    async def _copy_until_outage(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """A connection that loses data is silent for the rest of the outage, and is then closed."""
        with closing(writer), suppress(OSError):
            while data := await reader.read(_READ_BYTES):
                if (remaining_s := self._outage_end_s - time.monotonic()) > 0:
                    return await asyncio.sleep(remaining_s)
                writer.write(data)
                await writer.drain()
