"""Encrypted and authenticated UDP datagrams between the drones of one flight.

A datagram is the sender's index (1 byte), its restart count (1) and a counter (4), then the
payload under AES-GCM-SIV with that header as its nonce, then a tag (16). A receiver accepts only a
datagram that is newer than the last one from its sender, so no clock is shared.
"""

import hmac
import secrets
import socket
import struct
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV

from wingline.errors import InputError

KEY_BYTES = 32
MAX_RESTART_COUNT = 255
MAX_SENDER_COUNT = 256
MAX_DATAGRAM_BYTES = 1400

_HEADER = struct.Struct(">BBI")
_NONCE_BYTES = 12
_KEY_CONTEXT = b"wingline peer radio 2:"
_IP_AND_UDP_HEADER_BYTES = {socket.AF_INET: 28, socket.AF_INET6: 48}
# Bounds the time of one `receive_payloads` call during a flood.
_MAX_DATAGRAMS_PER_CALL = 256


@dataclass
class RadioStats:
    sent_bytes: int = 0
    """With IP and UDP headers."""
    accepted_count: int = 0
    unauthenticated_count: int = 0


def generate_flight_key() -> bytes:
    return secrets.token_bytes(KEY_BYTES)


class PeerRadio:
    """Sends to `destinations` and receives on `udp_socket`, and never blocks.

    `restart_count` must be greater than in any earlier instance with the same key, `flight_id` and
    `own_index`: peers would otherwise drop this instance's datagrams as replays.
    """

    def __init__(
        self,
        udp_socket: socket.socket,
        key: bytes,
        flight_id: str,
        own_index: int,
        destinations: Iterable[tuple[str, int]],
        restart_count: int = 0,
    ) -> None:
        if len(key) != KEY_BYTES:
            raise InputError(f"the flight key has {len(key)} bytes, expected {KEY_BYTES}")
        udp_socket.setblocking(False)
        self._socket, self._destinations = udp_socket, set(destinations)
        self._cipher = AESGCMSIV(hmac.digest(key, _KEY_CONTEXT + flight_id.encode(), "sha256"))
        self._own_index, self._restart_count, self._counter = own_index, restart_count, 0
        self._last_sequences: dict[int, tuple[int, int]] = {}
        self.stats = RadioStats()

    def send_payload(self, payload: bytes) -> None:
        """Send one datagram to each destination. A failed send counts as packet loss."""
        self._counter += 1
        header = _HEADER.pack(self._own_index, self._restart_count, self._counter)
        datagram = header + self._cipher.encrypt(header.ljust(_NONCE_BYTES), payload, None)
        header_bytes = _IP_AND_UDP_HEADER_BYTES[self._socket.family]
        for destination in self._destinations:
            with suppress(OSError):
                self.stats.sent_bytes += header_bytes + self._socket.sendto(datagram, destination)

    def receive_payloads(self) -> list[tuple[int, bytes]]:
        """Return the sender's index and the payload of each new, authentic datagram."""
        payloads = []
        with suppress(OSError):
            for _ in range(_MAX_DATAGRAMS_PER_CALL):
                if accepted := self._accept_datagram(self._socket.recv(MAX_DATAGRAM_BYTES)):
                    payloads.append(accepted)
        return payloads

    def _accept_datagram(self, datagram: bytes) -> tuple[int, bytes] | None:
        header, ciphertext = datagram[: _HEADER.size], datagram[_HEADER.size :]
        try:
            payload = self._cipher.decrypt(header.ljust(_NONCE_BYTES), ciphertext, None)
        except InvalidTag:
            self.stats.unauthenticated_count += 1
            return None
        sender_index, restart_count, counter = _HEADER.unpack(header)
        if sender_index == self._own_index:  # A broadcast also reaches its sender.
            return None
        if (restart_count, counter) <= self._last_sequences.get(sender_index, (0, 0)):
            return None  # Replayed, duplicated or reordered.
        self._last_sequences[sender_index] = restart_count, counter
        self.stats.accepted_count += 1
        return sender_index, payload
