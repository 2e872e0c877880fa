"""A gRPC channel that identifies the server by its certificate before it sends a token."""

import socket
import ssl
import threading
from collections.abc import Callable
from functools import partial, partialmethod
from typing import Any

import grpc

from wingline.errors import AccessError, WinglineError
from wingline.transport import grpc_status
from wingline.transport.addresses import is_loopback, join_address
from wingline.transport.credentials import TLS_SERVER_NAME, Credentials

CONNECT_TIMEOUT_S = 4.0

_OPTIONS = [
    *grpc_status.MESSAGE_SIZE_OPTIONS,
    # Despite its name, this is the timeout of a connection attempt, by default 20 s.
    ("grpc.min_reconnect_backoff_ms", 4000),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2000),
    # A new client must not inherit another client's reconnect backoff.
    ("grpc.use_local_subchannel_pool", 1),
    # Drones are reached directly, even if the environment sets an HTTP proxy.
    ("grpc.enable_http_proxy", 0),
]


def fetch_server_certificate(host: str, port: int, timeout_s: float) -> tuple[str, str | None]:
    """Return the resolved address and its PEM certificate, or None for plaintext on loopback."""
    address = join_address(host, port)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Nothing is sent on this connection. The gRPC connection verifies the certificate.
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    try:
        with socket.create_connection((host, port), timeout_s) as tcp_socket:
            peer, is_local = tcp_socket.getpeername(), is_loopback(tcp_socket)
            numeric_host, _ = socket.getnameinfo(peer, socket.NI_NUMERICHOST)
            resolved_address = join_address(numeric_host, port)
            try:
                with context.wrap_socket(tcp_socket) as tls_socket:
                    certificate = tls_socket.getpeercert(binary_form=True) or b""
                    return resolved_address, ssl.DER_cert_to_PEM_cert(certificate)
            except TimeoutError as error:  # The kernel accepts connections for a stopped process.
                message = f"cannot reach {address}: it accepts connections, but does not respond"
                raise grpc_status.UnresponsiveError(message) from error
            except (ssl.SSLError, ConnectionError) as error:
                if is_local:
                    return resolved_address, None
                if isinstance(error, ssl.SSLEOFError | ConnectionError):
                    raise
                raise AccessError(f"{address} is not a Wingline service: no TLS") from None
    except (OSError, UnicodeError) as error:
        raise grpc_status.build_unreachable_error(address) from error


class AuthenticatedChannel:
    """A proxy for a `grpc.Channel`, which it opens on the first call."""

    def __init__(
        self,
        host: str,
        port: int,
        get_credentials: Callable[[str], Credentials],
        keepalive_timeout_s: float,
    ) -> None:
        """`get_credentials` maps a server's certificate to credentials, or raises if unknown."""
        self._host, self._port, self._get_credentials = host, port, get_credentials
        self._options = [*_OPTIONS, *grpc_status.build_keepalive_options(keepalive_timeout_s)]
        self._server: tuple[str, Credentials | None] | None = None
        self._channel: grpc.Channel | None = None
        self._is_peer_stale, self._closed = True, False
        self._lock = threading.Lock()

    def invalidate_peer(self) -> None:
        """Fetch the certificate again on the next call: another server may have the address."""
        self._is_peer_stale = True

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._channel:
                self._channel.close()

    def _create_method(self, call_type: str, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        def call_method(
            variant: str, request: Any, timeout: float | None = None, **options: Any
        ) -> Any:
            connect_timeout_s = min(timeout or CONNECT_TIMEOUT_S, CONNECT_TIMEOUT_S)
            channel, credentials = self._ensure_channel(connect_timeout_s)
            if credentials:
                bearer = ("authorization", f"Bearer {credentials.token}")
                options["metadata"] = (*(options.get("metadata") or ()), bearer)
            method = getattr(channel, call_type)(*args, **kwargs)
            return getattr(method, variant)(request, timeout, **options)

        proxy: Any = partial(call_method, "__call__")
        proxy.with_call = partial(call_method, "with_call")
        return proxy

    unary_unary = partialmethod(_create_method, "unary_unary")
    unary_stream = partialmethod(_create_method, "unary_stream")
    stream_unary = partialmethod(_create_method, "stream_unary")
    stream_stream = partialmethod(_create_method, "stream_stream")

    def _ensure_channel(self, timeout_s: float) -> tuple[grpc.Channel, Credentials | None]:
        server = None
        if self._is_peer_stale and not self._closed:
            resolved_address, certificate = fetch_server_certificate(
                self._host, self._port, timeout_s
            )
            server = resolved_address, self._get_credentials(certificate) if certificate else None
        with self._lock:
            if self._closed:
                raise WinglineError("the connection is closed")
            if server:
                if server != self._server:
                    if self._channel:
                        self._channel.close()
                    self._server, self._channel = server, self._create_channel(*server)
                self._is_peer_stale = False
            assert self._channel and self._server
            return self._channel, self._server[1]

    def _create_channel(self, address: str, credentials: Credentials | None) -> grpc.Channel:
        if not credentials:
            return grpc.insecure_channel(f"dns:///{address}", self._options)
        tls = grpc.ssl_channel_credentials(credentials.certificate.encode())
        options = [*self._options, ("grpc.ssl_target_name_override", TLS_SERVER_NAME)]
        return grpc.secure_channel(f"dns:///{address}", tls, options)
