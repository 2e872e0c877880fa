"""A radio network between drones on one machine, which loses datagrams on request."""

import random
import selectors
import socket
import threading
import time
from contextlib import suppress

_POLL_INTERVAL_S = 0.1
_MAX_DATAGRAM_BYTES = 2048


class SimulatedRadioNetwork:
    """Relays what is sent to `relay_ports[i]` to `receiver_ports[i]`, on loopback."""

    def __init__(self, drone_count: int, seed: int = 0) -> None:
        self.loss_fraction = 0.0
        self.isolated_ports: set[int] = set()  # These radios and the others are partitioned.
        self.receiver_ports: dict[int, int] = {}
        self.relay_ports: list[int] = []
        self._outage_end_s, self._random = 0.0, random.Random(seed)
        self._selector, self._closed = selectors.DefaultSelector(), threading.Event()
        self._sockets = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(drone_count)]
        for index, relay_socket in enumerate(self._sockets):
            relay_socket.bind(("127.0.0.1", 0))
            self.relay_ports.append(relay_socket.getsockname()[1])
            self._selector.register(relay_socket, selectors.EVENT_READ, index)
        self._thread = threading.Thread(target=self._relay_datagrams, daemon=True)
        self._thread.start()

    def start_outage(self, duration_s: float) -> None:
        self._outage_end_s = time.monotonic() + duration_s

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._selector.close()
        for relay_socket in self._sockets:
            relay_socket.close()

    def _relay_datagrams(self) -> None:
        while not self._closed.is_set():
            for key, _ in self._selector.select(_POLL_INTERVAL_S):
                relay_socket = self._sockets[key.data]
                with suppress(OSError):
                    datagram, (_, sender_port) = relay_socket.recvfrom(_MAX_DATAGRAM_BYTES)
                    is_lost = self._random.random() < self.loss_fraction
                    port = self.receiver_ports.get(key.data)
                    is_lost |= len({port, sender_port} & self.isolated_ports) == 1
                    if port and not is_lost and time.monotonic() >= self._outage_end_s:
                        relay_socket.sendto(datagram, ("127.0.0.1", port))
