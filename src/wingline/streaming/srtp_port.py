"""The sockets and timers of Wingline's own transport. All sessions share one UDP port.

The receiver sends first, so NAT and firewalls need only that port.
"""

import asyncio
import math
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from wingline.streaming.rtp import RtpFrame
from wingline.streaming.srtp_format import MAX_PACKET_BYTES
from wingline.streaming.srtp_sender import SendDatagram, SrtpSender
from wingline.streaming.streams import EncodedStream, StreamFullError

_RTCP_SSRC_BYTES = slice(4, 8)


class SrtpViewer(SrtpSender):
    """A sender on the running event loop, which `sessions` lists by SSRC until it closes."""

    def __init__(
        self, stream: EncodedStream, host: str, max_packet_bytes: int, sessions: SrtpSessions
    ) -> None:
        super().__init__(stream, host, max_packet_bytes)
        self._timer: asyncio.TimerHandle | None = None
        self._sessions = sessions
        sessions[self.keys.ssrc] = self

    def send_frame(self, frame: RtpFrame, now_s: float) -> None:
        super().send_frame(frame, now_s)
        self._run_sender()

    def receive_datagram(self, datagram: bytes, send_reply: SendDatagram) -> None:
        with suppress(StreamFullError):  # The next feedback tries again.
            self.handle_datagram(datagram, send_reply, time.monotonic())
        self._run_sender()

    def close(self) -> None:
        super().close()
        self._sessions.pop(self.keys.ssrc, None)
        self._run_sender()

    def _run_sender(self) -> None:
        if self._timer:
            self._timer.cancel()
        due_s = self.send_due_packets(time.monotonic())
        if math.isfinite(due_s):
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(due_s - time.monotonic(), self._run_sender)


type SrtpSessions = dict[int, SrtpViewer]


@contextmanager
def serve_srtp_port(udp: socket.socket) -> Iterator[SrtpSessions]:
    """Pass each datagram to its session, if it comes from the host that set that session up."""
    sessions: SrtpSessions = {}

    def send_datagram(address: Any, datagram: bytes) -> None:
        with suppress(OSError):  # A full queue or a link outage counts as packet loss.
            udp.sendto(datagram, address)

    def read_datagram() -> None:
        with suppress(OSError):
            datagram, address = udp.recvfrom(MAX_PACKET_BYTES)
            viewer = sessions.get(int.from_bytes(datagram[_RTCP_SSRC_BYTES]))
            if viewer and viewer.host == address[0]:
                viewer.receive_datagram(datagram, partial(send_datagram, address))

    loop = asyncio.get_running_loop()
    udp.setblocking(False)
    loop.add_reader(udp, read_datagram)
    try:
        yield sessions
    finally:
        loop.remove_reader(udp)
