"""The probe's datagrams: a header, then padding to the requested size."""

import socket
import struct
import sys
import time
from contextlib import suppress
from enum import IntEnum
from typing import Any, NamedTuple

from wingline import clock

TOKEN_BYTES = 16
COOKIE_BYTES = 8

_HEADER = struct.Struct(f"!{TOKEN_BYTES}s{COOKIE_BYTES}sBIq")
_TIMESPEC = struct.Struct("@ll")
_SO_TIMESTAMPNS = 35  # Linux's; the socket module lacks it.
_RECEIVE_BUFFER_BYTES = 4 * 2**20


class ProbePacketType(IntEnum):
    PING = 0  # Echoed with the cookie, which the other requests must include.
    START = 1
    TRAIN = 2  # Requests `number` back-to-back packets, which echo its `time_ns`.
    DATA = 3


class ProbePacket(NamedTuple):
    token: bytes
    cookie: bytes
    packet_type: int
    number: int = 0
    time_ns: int = 0

    def pack(self, size_bytes: int = 0) -> bytes:
        return _HEADER.pack(*self).ljust(size_bytes, b"\0")


class ReceivedPacket(NamedTuple):
    packet: ProbePacket
    size_bytes: int
    receive_time_ns: int
    sender_address: Any


def enable_receive_timestamps(udp: socket.socket) -> None:
    """Enable a large buffer and kernel timestamps, so that CPU load does not skew arrival times."""
    with suppress(OSError):
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
    if sys.platform == "linux":
        udp.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)


def receive_datagram(udp: socket.socket) -> tuple[bytes, int, Any]:
    """Return the next datagram, its monotonic arrival time in ns, and its sender's address."""
    content, timestamps, _, sender = udp.recvmsg(65535, socket.CMSG_SPACE(_TIMESPEC.size))
    if not timestamps:
        return content, time.monotonic_ns(), sender
    seconds, nanoseconds = _TIMESPEC.unpack(timestamps[0][2])
    return content, clock.to_monotonic_ns(seconds * 10**9 + nanoseconds), sender


def receive_packet(udp: socket.socket) -> ReceivedPacket | None:
    """Return the next packet; None on a timeout or for a datagram shorter than the header."""
    try:
        content, receive_time_ns, sender = receive_datagram(udp)
    except TimeoutError:
        return None
    if len(content) < _HEADER.size:
        return None
    packet = ProbePacket(*_HEADER.unpack_from(content))
    return ReceivedPacket(packet, len(content), receive_time_ns, sender)
