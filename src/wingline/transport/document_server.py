"""An authenticated HTTP server for a single document, with no web framework."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from wingline.transport.addresses import bind_socket
from wingline.transport.connection_limiter import DEFAULT_LIMITS, ServerLimits
from wingline.transport.event_loop import enter_async_context, run_event_loop_thread
from wingline.transport.http_auth import (
    HttpAccessControl,
    HttpError,
    HttpRequestHead,
    create_single_request_protocol,
)


@contextmanager
def run_document_server(
    host: str,
    port: int,
    path: str,
    media_type: str,
    render: Callable[[], bytes],
    limits: ServerLimits = DEFAULT_LIMITS,
) -> Iterator[int]:
    """Serve `render()` at `path` to operators and viewers, and yield the bound port."""
    with bind_socket(host, port) as listener, run_event_loop_thread("document") as loop:
        access_control = HttpAccessControl(listener, limits)

        async def handle_request(head: HttpRequestHead) -> tuple[str, bytes]:
            access_control.authenticate_request(head.peer, head.headers)
            if (head.method, head.path) != ("GET", path):
                raise HttpError(404, f"this port serves only GET {path}")
            return media_type, await asyncio.to_thread(render)

        protocol = create_single_request_protocol(handle_request)
        with enter_async_context(loop, access_control.accept_connections(protocol)):
            yield listener.getsockname()[1]
