"""The sockets and thread that receive a stream over Wingline's own transport."""

import math
import selectors
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from wingline.errors import WinglineError
from wingline.link.packets import enable_receive_timestamps, receive_datagram
from wingline.streaming.rtsp_messages import (
    InterleavedPacket,
    RtspError,
    RtspMessageParser,
    pack_interleaved_packet,
)
from wingline.streaming.srtp_receiver import FEEDBACK_POLL_S, ReceivedAccessUnit, SrtpReceiver
from wingline.vision.capture import SOURCE_READ_TIMEOUT_S

UDP_TIMEOUT_S = 1.0

_PATH_TEST_PERIOD_S = 1.0
_FRAME_TIMEOUT_S = 10.0
_MAX_DECODER_LAG_S = 1.0
_MAX_READS_PER_POLL = 256
_READ_BYTES = 2**16


class SrtpSession:
    """Receives on its own thread, so that decoding delays no request for a retransmission.

    The packets go over UDP if `is_udp_allowed`, and over `tcp` while UDP has had no reply.
    """

    def __init__(
        self, tcp: socket.socket, address: str, receiver: SrtpReceiver, is_udp_allowed: bool
    ) -> None:
        self._tcp, self._address, self._receiver = tcp, address, receiver
        self._server_address = tcp.getpeername()
        self._udp = socket.socket(tcp.family, socket.SOCK_DGRAM)
        local_host, _, *scope = tcp.getsockname()
        self._udp.bind((local_host, 0, *scope))
        enable_receive_timestamps(self._udp)
        self._parser = RtspMessageParser()
        self._is_udp_allowed, self._is_udp_confirmed = is_udp_allowed, False
        self._start_s, self._path_test_s = time.monotonic(), -math.inf
        self._frames: deque[tuple[float, ReceivedAccessUnit]] = deque()
        self._changed = threading.Condition()
        self._error_message = ""
        self._thread = threading.Thread(target=self._run, name="video receiver", daemon=True)
        self._thread.start()

    def iter_access_units(self) -> Iterator[ReceivedAccessUnit]:
        """Yield each frame, and raise `WinglineError` when the session ends."""
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._frames or self._error_message, _FRAME_TIMEOUT_S
                )
                if not self._frames:
                    reason = self._error_message or f"no frame for {_FRAME_TIMEOUT_S:g} s"
                    raise WinglineError(f"no video from {self._address}: {reason}")
                _, frame = self._frames.popleft()
            yield frame

    def close(self) -> None:
        self._end_session("the session is closed")
        self._thread.join()
        self._udp.close()

    def _end_session(self, error_message: str) -> None:
        with self._changed:
            self._error_message = self._error_message or error_message
            self._changed.notify_all()

    def _run(self) -> None:
        try:
            with selectors.DefaultSelector() as selector:
                for connection, read in ((self._udp, self._read_udp), (self._tcp, self._read_tcp)):
                    connection.setblocking(False)
                    selector.register(connection, selectors.EVENT_READ, read)
                while not self._error_message:
                    self._send_feedback()
                    polled_s = time.monotonic()
                    for key, _ in selector.select(FEEDBACK_POLL_S):
                        key.data()
                    last_arrival_s = max(self._receiver.last_arrival_s, self._start_s)
                    if polled_s - last_arrival_s > SOURCE_READ_TIMEOUT_S:
                        self._end_session("the connection timed out")
        except (OSError, RtspError) as error:
            self._end_session(getattr(error, "strerror", None) or str(error))
        finally:
            self._end_session("the receiver failed")

    def _send_feedback(self) -> None:
        now_s = time.monotonic()
        is_late = now_s - self._start_s > UDP_TIMEOUT_S
        is_testing = self._is_udp_allowed and not self._is_udp_confirmed
        if is_testing and is_late and now_s - self._path_test_s > _PATH_TEST_PERIOD_S:
            self._path_test_s = now_s
            self._send_udp(self._receiver.build_path_test())
        if not (feedback := self._receiver.build_feedback(now_s)):
            return
        if self._is_udp_confirmed or (is_testing and not is_late):
            self._send_udp(feedback)
        else:
            self._tcp.sendall(pack_interleaved_packet(0, feedback))

    def _send_udp(self, datagram: bytes) -> None:
        with suppress(OSError):  # A link outage counts as packet loss.
            self._udp.sendto(datagram, self._server_address)

    def _read_udp(self) -> None:
        with suppress(BlockingIOError):
            for _ in range(_MAX_READS_PER_POLL):
                datagram, arrival_ns, _ = receive_datagram(self._udp)
                self._handle_datagram(datagram, arrival_s := arrival_ns / 1e9)
                self._is_udp_confirmed |= self._receiver.last_arrival_s == arrival_s

    def _read_tcp(self) -> None:
        with suppress(BlockingIOError, ssl.SSLWantReadError):
            for _ in range(_MAX_READS_PER_POLL):
                if not (data := self._tcp.recv(_READ_BYTES)):
                    raise ConnectionError("the stream has ended")
                for message in self._parser.parse_data(data):
                    if isinstance(message, InterleavedPacket):
                        self._handle_datagram(message.data, time.monotonic())

    def _handle_datagram(self, datagram: bytes, arrival_s: float) -> None:
        if frames := self._receiver.handle_datagram(datagram, arrival_s):
            now_s = time.monotonic()
            with self._changed:
                self._frames.extend((now_s, frame) for frame in frames)
                if now_s - self._frames[0][0] > _MAX_DECODER_LAG_S:
                    self._frames.clear()
                    self._receiver.request_keyframe()
                self._changed.notify_all()
