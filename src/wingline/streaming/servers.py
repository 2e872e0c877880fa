"""The RTSP and HTTP servers, on an event loop that runs in another thread."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import uvicorn
from fastapi import FastAPI

from wingline.streaming.rtp_udp import start_plain_rtp
from wingline.streaming.rtsp_server import bind_rtsp_sockets, run_rtsp_server
from wingline.streaming.streams import EncodedStream
from wingline.transport.addresses import bind_socket
from wingline.transport.event_loop import enter_async_context
from wingline.transport.http_auth import MAX_HEADER_BYTES, HttpAccessControl


@dataclass(frozen=True)
class VideoPorts:
    rtsp: int
    http: int


@contextmanager
def run_video_servers(
    loop: asyncio.AbstractEventLoop,
    streams: Mapping[str, EncodedStream],
    app: FastAPI,
    host: str,
    ports: VideoPorts,
    rtp_to: tuple[str, int] | None = None,
) -> Iterator[VideoPorts]:
    """Run the servers and yield the bound ports. Send `roi` as plain RTP to `rtp_to`, if set."""

    @asynccontextmanager
    async def run_servers() -> AsyncIterator[None]:
        async with run_rtsp_server(rtsp, streams), _run_http_server(http, app):
            with closing(start_plain_rtp(streams["roi"], *rtp_to)) if rtp_to else nullcontext():
                yield

    with (
        bind_rtsp_sockets(host, ports.rtsp) as rtsp,
        bind_socket(host, ports.http) as http,
        enter_async_context(loop, run_servers()),
    ):
        yield VideoPorts(rtsp.listener.getsockname()[1], http.getsockname()[1])


@asynccontextmanager
async def _run_http_server(listener: socket.socket, app: FastAPI) -> AsyncIterator[None]:
    """Serve `app` on the connections that `HttpAccessControl` accepts; uvicorn binds no socket."""
    access_control = app.state.access_control = HttpAccessControl(listener)
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        http="h11",
        ws="none",
        h11_max_incomplete_event_size=MAX_HEADER_BYTES,
        timeout_graceful_shutdown=1,
    )
    config.load()
    server = uvicorn.Server(config)
    protocol_class: Any = config.http_protocol_class
    create_protocol = partial(protocol_class, config, server.server_state, app_state={})
    server_task = asyncio.create_task(server.serve(sockets=[]))
    try:
        async with access_control.accept_connections(create_protocol):
            yield
    finally:
        server.should_exit = True
        await server_task
