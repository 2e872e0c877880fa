"""HTTP access control: cross-site checks and, on a non-loopback address, TLS and passwords."""

import asyncio
import ipaddress
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, closing, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import h11

from wingline.transport.addresses import split_address
from wingline.transport.auth import Role, create_authenticator
from wingline.transport.connection_limiter import (
    DEFAULT_LIMITS,
    ConnectionLimiter,
    ProtocolFactory,
    ServerLimits,
)
from wingline.transport.rate_limit import RateLimiter

MAX_HEADER_BYTES = 16 * 1024

_READ_BYTES = 4096
_LOGIN_HINT = "sign in with a password that `wingline credentials --show` prints on that machine"


@dataclass
class HttpError(Exception):
    status: int
    reason: str
    headers: dict[str, str] = field(default_factory=dict)


class HttpAccessControl:
    def __init__(self, listener: socket.socket, limits: ServerLimits = DEFAULT_LIMITS) -> None:
        self._authenticator = create_authenticator(listener)
        tls = self._authenticator.tls_context if self._authenticator else None
        self._limiter = ConnectionLimiter(listener, tls, limits)
        self._rate_limiter = RateLimiter(limits.max_http_requests_per_s)

    def accept_connections(self, protocol: ProtocolFactory) -> AbstractAsyncContextManager[None]:
        redirect = create_single_request_protocol(_redirect_to_tls)
        return self._limiter.accept_connections(protocol, redirect)

    def authenticate_request(
        self, peer: Any, headers: Mapping[str, str], allow_cross_site: bool = False
    ) -> Role:
        """Return the role, or raise `HttpError`. `allow_cross_site` permits links to the page."""
        if not self._rate_limiter.try_acquire(peer[0]):
            raise HttpError(429, f"send at most {self._rate_limiter.max_count} requests a second")
        if sum(len(name) + len(value) for name, value in headers.items()) > MAX_HEADER_BYTES:
            raise HttpError(431, f"send at most {MAX_HEADER_BYTES} bytes of headers")
        # Browsers scope a password to its host name, so authentication also stops DNS rebinding.
        if not self._authenticator and not _is_local_name(headers.get("host", "")):
            raise HttpError(403, "open this page by the machine's address, its name or localhost")
        if not allow_cross_site and _is_cross_site(headers):
            raise HttpError(403, "cross-site requests are refused")
        role: Role | None = "operator"
        if self._authenticator:
            role = self._authenticator.authenticate_header(
                authorization := headers.get("authorization", "")
            )
            if not role and authorization:  # A browser's first request has no header.
                self._authenticator.log_auth_failure("HTTPS", peer[0])
        if not role:
            raise HttpError(401, _LOGIN_HINT, {"WWW-Authenticate": 'Basic realm="Wingline"'})
        self._limiter.mark_authenticated(peer)
        return role


@dataclass(frozen=True)
class HttpRequestHead:
    peer: Any
    method: str
    path: str
    headers: dict[str, str]  # Names are in lower case.


def create_single_request_protocol(
    handler: Callable[[HttpRequestHead], Awaitable[tuple[str, bytes]]],
) -> ProtocolFactory:
    """Serve one request per connection. `handler` returns the media type and the content."""

    async def serve_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEADER_BYTES)
        with closing(writer), suppress(OSError, h11.ProtocolError):
            while (request := connection.next_event()) is h11.NEED_DATA:
                connection.receive_data(await reader.read(_READ_BYTES))
            if not isinstance(request, h11.Request):
                return
            fields = {name.decode(): value.decode("latin-1") for name, value in request.headers}
            peer, path = writer.get_extra_info("peername"), request.target.decode().split("?")[0]
            head = HttpRequestHead(peer, request.method.decode(), path, fields)
            try:
                media_type, content = await handler(head)
                status, headers = HTTPStatus.OK, {"Content-Type": media_type}
            except HttpError as error:
                status, content = HTTPStatus(error.status), f"{error.reason}\n".encode()
                headers = {"Content-Type": "text/plain", **error.headers}
            headers |= {"Content-Length": str(len(content)), "Connection": "close"}
            response = h11.Response(
                status_code=status, headers=[*headers.items()], reason=status.phrase
            )
            body = h11.Data(b"" if head.method == "HEAD" else content)
            writer.write(connection.send(response) + connection.send(body))

    return lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), serve_connection)


async def _redirect_to_tls(head: HttpRequestHead) -> tuple[str, bytes]:
    """Redirect temporarily, because a plaintext server may later use the same address."""
    location = head.headers.get("host", "") + head.path
    if not (location.isascii() and location.isprintable()):
        raise HttpError(400, "this port requires HTTPS")
    raise HttpError(307, "this port requires HTTPS", {"Location": f"https://{location}"})


def _is_cross_site(headers: Mapping[str, str]) -> bool:
    origin = headers.get("origin")
    is_cross_origin = origin is not None and origin.partition("://")[2] != headers.get("host")
    return is_cross_origin or headers.get("sec-fetch-site", "none") not in ("none", "same-origin")


def _is_local_name(host: str) -> bool:
    """Accept an IP address, localhost or the host name. Other names allow DNS rebinding."""
    try:
        name, _ = split_address(host, 80)
        host_name = socket.gethostname().lower()
        return name in ("localhost", host_name) or bool(ipaddress.ip_address(name))
    except ValueError:
        return False
