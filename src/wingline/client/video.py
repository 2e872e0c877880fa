"""URLs of a paired drone's RTSP stream."""

import asyncio
import ipaddress
import socket
import ssl
import threading
from contextlib import closing, suppress

from wingline.client.rtsp_connection import RtspConnection
from wingline.streaming.rtsp_digest import TEMPORARY_PASSWORD_TTL_S, derive_temporary_password
from wingline.transport.addresses import bind_socket, split_address
from wingline.transport.credentials import TLS_SERVER_NAME

_READ_BYTES = 2**16


def build_stream_url(address: str) -> str:
    """Return the URL of the streamer at `HOST:PORT`, which requires TLS unless it is local."""
    host, _ = split_address(address, 0)
    try:
        is_local = ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_local = host in ("localhost", socket.gethostname().lower())
    return f"{'rtsp' if is_local else 'rtsps'}://{address}/roi"


def playable_url(url: str, timeout_s: float = 3.0) -> str:
    """Return a URL that any player on this machine can open within 30 s, while this process runs.

    If the server at `url` requires TLS and a password, that is the URL of a tunnel on loopback,
    which verifies the paired certificate, with a temporary password. Otherwise it is `url`.

    >>> av.open(playable_url("rtsps://10.0.0.11:8554/roi"))  # doctest: +SKIP
    """
    if not url.startswith(("rtsp://", "rtsps://")) or "@" in url:
        return url
    with closing(RtspConnection(url, timeout_s)) as connection:
        response = connection.connect()
        if not response or response.status != 401:
            return url
        credentials, nonce = connection.load_credentials(response)
    tls = ssl.create_default_context(cadata=credentials.certificate)
    listener = bind_socket("127.0.0.1", 0)
    address = f"127.0.0.1:{listener.getsockname()[1]}"
    tunnel = _run_tls_tunnel(listener, connection.host, connection.port, tls)
    threading.Thread(target=asyncio.run, args=[tunnel], name="RTSP tunnel", daemon=True).start()
    password = derive_temporary_password(credentials, nonce)
    return f"rtsp://{nonce}:{password}@{address}{connection.path}"


async def _run_tls_tunnel(
    listener: socket.socket, host: str, port: int, tls: ssl.SSLContext
) -> None:
    """Accept connections for the password's lifetime, and forward each until it closes."""

    async def forward_connection(
        reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with closing(writer), suppress(OSError):
            server_reader, server_writer = await asyncio.open_connection(
                host, port, ssl=tls, server_hostname=TLS_SERVER_NAME
            )
            await asyncio.gather(
                _copy_stream(reader, server_writer), _copy_stream(server_reader, writer)
            )

    # Leaving the block waits for the open connections.
    async with await asyncio.start_server(forward_connection, sock=listener):
        await asyncio.sleep(TEMPORARY_PASSWORD_TTL_S)


async def _copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(_READ_BYTES):
            writer.write(data)
            await writer.drain()
