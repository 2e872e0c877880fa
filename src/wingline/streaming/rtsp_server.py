"""A play-only RTSP server (RFC 2326). Beyond loopback it requires TLS and a password.

Players get RTP on the same connection or, on loopback only, over UDP. Wingline's own receiver gets
the keys of an SRTP session.
"""

import asyncio
import secrets
import socket
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from typing import NamedTuple, cast

from wingline.errors import WinglineError
from wingline.streaming import rtp
from wingline.streaming.rtp_udp import UdpViewer
from wingline.streaming.rtp_viewer import RtpViewer
from wingline.streaming.rtsp_digest import TEMPORARY_PASSWORD_TTL_S, DigestAuthenticator
from wingline.streaming.rtsp_messages import (
    SERVER_NAME,
    InterleavedPacket,
    RtspError,
    RtspMessageParser,
    RtspRequest,
    build_response,
    choose_transport,
    pack_interleaved_packet,
)
from wingline.streaming.send_queue import get_transport_queue_size
from wingline.streaming.srtp_format import TRANSPORT_NAME
from wingline.streaming.srtp_port import SrtpSessions, SrtpViewer, serve_srtp_port
from wingline.streaming.streams import MAX_VIEWERS, EncodedStream, StreamFullError
from wingline.streaming.video_sockets import configure_video_socket
from wingline.streaming.viewer import Viewer
from wingline.transport.addresses import bind_socket
from wingline.transport.auth import create_authenticator
from wingline.transport.connection_limiter import ConnectionLimiter

MAX_MESSAGES_PER_S = 200
SESSION_TIMEOUT_S = 60
_MAX_WRITE_BUFFER_BYTES = 16 * 2**20
_METHODS = ("OPTIONS", "DESCRIBE", "SETUP", "PLAY", "PAUSE", "TEARDOWN", "GET_PARAMETER")
_TRACK = "video"
_BIND_ATTEMPTS = 10
_MIN_PACKET_BYTES = 500


class RtspSockets(NamedTuple):
    listener: socket.socket
    udp: socket.socket


@contextmanager
def bind_rtsp_sockets(host: str, port: int) -> Iterator[RtspSockets]:
    """Bind TCP and UDP at `port`. Port 0 selects a number that is unused for both."""
    with ExitStack() as stack:
        for remaining_attempts in reversed(range(1 if port else _BIND_ATTEMPTS)):
            listener = stack.enter_context(bind_socket(host, port))
            try:
                udp = bind_socket(host, listener.getsockname()[1], socket.SOCK_DGRAM)
                break
            except WinglineError:
                if not remaining_attempts:
                    raise
        sockets = RtspSockets(listener, stack.enter_context(udp))
        for video_socket in sockets:
            configure_video_socket(video_socket)
        yield sockets


@asynccontextmanager
async def run_rtsp_server(
    sockets: RtspSockets,
    streams: Mapping[str, EncodedStream],
    handshake_timeout_s: float = 10,
    temporary_password_ttl_s: float = TEMPORARY_PASSWORD_TTL_S,
) -> AsyncIterator[None]:
    """Serve each stream at the path `/NAME`, and as MPEG-TS at `/NAME.ts`."""
    authenticator = create_authenticator(sockets.listener)
    tls = authenticator.tls_context if authenticator else None
    limiter = ConnectionLimiter(sockets.listener, tls)
    digest = DigestAuthenticator(authenticator, temporary_password_ttl_s) if authenticator else None
    with serve_srtp_port(sockets.udp) as sessions:
        async with limiter.accept_connections(
            lambda: _RtspConnection(streams, sessions, limiter, digest, handshake_timeout_s),
            _TlsRedirect,
        ):
            yield


class _TlsRedirect(asyncio.Protocol):
    """Answers a plaintext request on a TLS port, before a player sends its password."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, self._parser = cast(asyncio.Transport, transport), RtspMessageParser()

    def data_received(self, data: bytes) -> None:
        with suppress(RtspError):
            if (request := next(self._parser.parse_data(data), None)) is None:
                return
            if isinstance(request, RtspRequest):
                headers = {"CSeq": request.headers["cseq"], "Server": SERVER_NAME}
                if location := request.url.partition("://")[2]:
                    headers["Location"] = f"rtsps://{location}"
                self._transport.write(build_response(302 if location else 400, headers))
        self._transport.close()


class _TcpViewer(RtpViewer):
    protocol = "RTSP/TCP"
    is_reliable = True

    def __init__(
        self, stream: EncodedStream, host: str, tcp: asyncio.Transport, channels: tuple[int, int]
    ) -> None:
        super().__init__(stream, host)
        self.channels, self._transport = channels, tcp

    def _send_packets(self, packets: list[bytes], is_rtcp: bool = False) -> None:
        channel = self.channels[is_rtcp]
        framed = (pack_interleaved_packet(channel, packet) for packet in packets)
        if not self._transport.is_closing():
            self._transport.write(b"".join(framed))
            # Accepting video counts as activity: not every player sends keepalives.
            self.last_activity_s = time.monotonic()

    def _get_queue_size(self) -> int:
        return 0 if self._transport.is_closing() else get_transport_queue_size(self._transport)


class _RtspConnection(asyncio.Protocol):
    """One client, with at most one session, which ends with the connection."""

    def __init__(
        self,
        streams: Mapping[str, EncodedStream],
        srtp_sessions: SrtpSessions,
        limiter: ConnectionLimiter,
        digest: DigestAuthenticator | None,
        handshake_timeout_s: float,
    ) -> None:
        self._handshake_timeout_s = handshake_timeout_s
        self._streams, self._srtp_sessions, self._limiter = streams, srtp_sessions, limiter
        self._is_tls = digest is not None
        self._digest = digest
        """None once the client has authenticated, or if authentication is off."""
        self._nonce = digest.generate_nonce() if digest else ""
        self._parser = RtspMessageParser()
        self._session_id = secrets.token_hex(8)
        self._viewer: Viewer | None = None
        self._last_request_s = time.monotonic()
        self._message_count = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._timer = asyncio.get_running_loop().call_later(1, self._check_limits)
        self._peer = transport.get_extra_info("peername")

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._end_session()

    def data_received(self, data: bytes) -> None:
        try:
            for message in self._parser.parse_data(data):
                self._message_count += 1
                if self._message_count > MAX_MESSAGES_PER_S:
                    raise RtspError(503)
                if isinstance(message, InterleavedPacket):
                    if isinstance(self._viewer, _TcpViewer):
                        self._viewer.handle_rtcp(message.data)
                    elif isinstance(self._viewer, SrtpViewer):
                        self._viewer.receive_datagram(message.data, self._send_interleaved_packet)
                elif not self._transport.is_closing():
                    self._last_request_s = time.monotonic()
                    self._transport.write(self._handle_request(message))
        except RtspError as error:
            self._end_session()
            self._transport.write(build_response(error.status, {}))
            self._transport.close()

    def _send_interleaved_packet(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(pack_interleaved_packet(0, data))

    def _check_limits(self) -> None:
        self._message_count = 0
        self._timer = asyncio.get_running_loop().call_later(1, self._check_limits)
        if self._viewer:
            deadline_s = max(self._last_request_s, self._viewer.last_activity_s) + SESSION_TIMEOUT_S
        else:
            deadline_s = self._last_request_s + self._handshake_timeout_s
        buffered_bytes = self._transport.get_write_buffer_size()
        if time.monotonic() > deadline_s or buffered_bytes > _MAX_WRITE_BUFFER_BYTES:
            self._transport.abort()

    def _end_session(self) -> None:
        if self._viewer:
            self._viewer.close()
            self._viewer = None

    def _handle_request(self, request: RtspRequest) -> bytes:
        headers = {"CSeq": request.headers["cseq"], "Server": SERVER_NAME}
        try:
            body = self._dispatch_request(request, headers)
        except RtspError as error:
            return build_response(error.status, headers)
        except StreamFullError:
            return build_response(453, headers)
        except WinglineError:
            return build_response(503, headers)
        if self._viewer:
            headers["Session"] = f"{self._session_id};timeout={SESSION_TIMEOUT_S}"
        return build_response(200, headers, body)

    def _dispatch_request(self, request: RtspRequest, headers: dict[str, str]) -> str:
        """Execute `request`, add to the response's `headers`, and return the response body."""
        if request.version != "1.0":
            raise RtspError(505)
        if "require" in request.headers:
            raise RtspError(551)
        self._authenticate_request(request, headers)
        match request.method:
            case "OPTIONS":
                headers["Public"] = ", ".join(_METHODS)
            case "DESCRIBE":
                stream, is_mpeg_ts = self._resolve_stream(request)
                headers["Content-Type"] = "application/sdp"
                headers["Content-Base"] = request.url.partition("?")[0].rstrip("/") + "/"
                sdp = rtp.build_sdp(stream.codec, stream.parameter_sets)
                return f"{rtp.build_mpeg_ts_sdp() if is_mpeg_ts else sdp}a=control:{_TRACK}\r\n"
            case "SETUP":
                headers["Transport"] = self._handle_setup(request)
            case "PLAY":
                self._get_session_viewer(request).play()
                headers["Range"] = "npt=0-"
            case "PAUSE":
                self._get_session_viewer(request).pause()
            case "TEARDOWN":
                self._get_session_viewer(request)
                self._end_session()
            case "GET_PARAMETER" | "SET_PARAMETER":
                pass  # Players use both as keep-alives.
            case _:
                headers["Allow"] = ", ".join(_METHODS)
                raise RtspError(405)
        return ""

    def _authenticate_request(self, request: RtspRequest, headers: dict[str, str]) -> None:
        if self._digest and not self._digest.verify_request(self._nonce, request, self._peer[0]):
            headers["WWW-Authenticate"] = self._digest.build_challenge(self._nonce)
            raise RtspError(401)
        self._digest = None
        self._limiter.mark_authenticated(self._peer)

    def _resolve_stream(self, request: RtspRequest) -> tuple[EncodedStream, bool]:
        """Return the requested stream, and whether it is requested as MPEG-TS."""
        path = request.path.strip("/").removesuffix(f"/{_TRACK}")
        name = path.removesuffix(".ts")
        if name not in self._streams:
            raise RtspError(404)
        return self._streams[name], name != path

    def _get_session_viewer(self, request: RtspRequest) -> Viewer:
        if not self._viewer:
            raise RtspError(455)
        if request.headers.get("session", "").partition(";")[0].strip() != self._session_id:
            raise RtspError(454)
        return self._viewer

    def _handle_setup(self, request: RtspRequest) -> str:
        stream, is_mpeg_ts = self._resolve_stream(request)
        if request.headers.get("transport") == TRANSPORT_NAME:
            return self._create_srtp_session(stream)
        transport = choose_transport(request.headers.get("transport", ""), not self._is_tls)
        self._end_session()
        host, numbers = self._peer[0], transport.channels_or_ports
        pair = "{}-{}".format(*numbers)
        viewer: RtpViewer
        if transport.is_interleaved:
            self._viewer = viewer = _TcpViewer(stream, host, self._transport, numbers)
            header = f"RTP/AVP/TCP;unicast;interleaved={pair}"
        else:
            local_host = self._transport.get_extra_info("sockname")[0]
            self._viewer = viewer = UdpViewer(stream, "RTSP/UDP", local_host, host, numbers)
            port = viewer.local_port
            header = f"RTP/AVP;unicast;client_port={pair};server_port={port}-{port + 1}"
        if is_mpeg_ts:
            viewer.enable_mpeg_ts()
        return f"{header};ssrc={viewer.ssrc:08X}"

    def _create_srtp_session(self, stream: EncodedStream) -> str:
        self._end_session()
        if len(stream.viewers) >= MAX_VIEWERS:
            raise StreamFullError
        # A datagram of TCP's segment size also fits the path, as through a VPN.
        tcp = self._transport.get_extra_info("socket")
        packet_bytes = max(tcp.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG), _MIN_PACKET_BYTES)
        self._viewer = viewer = SrtpViewer(stream, self._peer[0], packet_bytes, self._srtp_sessions)
        media = f"codec={stream.codec};framerate={stream.rate_fps:g}"
        return f"{TRANSPORT_NAME};{viewer.keys.format_options()};{media}"
