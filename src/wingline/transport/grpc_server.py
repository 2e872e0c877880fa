"""The gRPC server of every service: authentication, health checks, limits and error statuses."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NoReturn
from urllib.parse import unquote

import grpc
from google.protobuf.descriptor import FileDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from wingline.errors import WinglineError
from wingline.transport import grpc_status, metrics
from wingline.transport.addresses import bind_socket, join_address
from wingline.transport.auth import Authenticator, create_authenticator
from wingline.transport.connection_limiter import AUTH_TIMEOUT_S
from wingline.transport.idle_connections import ConnectionEvictor
from wingline.transport.rate_limit import RateLimiter

STALL_THRESHOLD_S = 2.0

_SHUTDOWN_GRACE_S = 1.0
# Threads beyond the service's own calls, so that a busy server responds to health checks.
_SPARE_THREAD_COUNT = 4
_OPTIONS = [
    *grpc_status.MESSAGE_SIZE_OPTIONS,
    # By default, a second server would silently share the port and take half of the calls.
    ("grpc.so_reuseport", 0),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 2000),
]


@contextmanager
def run_grpc_server(
    add_servicer: Callable[[Any, grpc.Server], None],
    servicer: object,
    protos: FileDescriptor | Sequence[FileDescriptor],
    host: str,
    port: int,
    max_concurrent_calls: int = 16,
    keepalive_timeout_s: float = 30,
    max_concurrent_streams: int = 64,
    max_connections: int = 4096,
    max_calls_per_s: int = 5000,
    always_authenticate: bool = False,
    handshake_timeout_s: float = AUTH_TIMEOUT_S,
    get_stall_s: Callable[[], float] = lambda: 0.0,
) -> Iterator[int]:
    """Serve inside the block, and yield the bound port.

    `add_servicer` must add every service in `protos`. Its methods may raise any `WinglineError`.
    `max_concurrent_calls` is for each unary method and `max_concurrent_streams` for each streaming
    one, so that no method's calls can block another's. `max_calls_per_s` is per client address.
    The server closes a connection whose keepalive ping is unanswered for `keepalive_timeout_s`.

    It requires TLS and a token on a non-loopback `host`, and with `always_authenticate` on
    loopback too. Health checks fail while `get_stall_s()`, the time since the service's work loop
    last iterated, is over `STALL_THRESHOLD_S`.
    """
    # gRPC does not report why a bind failed, so bind a plain socket first.
    with bind_socket(host, port) as listener:
        host = listener.getsockname()[0]
        authenticator = Authenticator() if always_authenticate else create_authenticator(listener)
    files = protos if isinstance(protos, Sequence) else [protos]
    services = [service for file in files for service in file.services_by_name.values()]
    call_limits = {
        f"/{service.full_name}/{method.name}": (
            max_concurrent_streams if method.server_streaming else max_concurrent_calls
        )
        for service in services
        for method in service.methods
    }
    thread_count = sum(call_limits.values()) + _SPARE_THREAD_COUNT  # They start when needed.
    evictor = ConnectionEvictor()
    options = [
        *_OPTIONS,
        ("grpc.max_allowed_incoming_connections", max_connections),
        ("grpc.server_handshake_timeout_ms", round(1000 * handshake_timeout_s)),
    ]
    server = grpc.server(
        ThreadPoolExecutor(thread_count, thread_name_prefix="grpc"),
        interceptors=[_CallInterceptor(authenticator, evictor, call_limits, max_calls_per_s)],
        options=[*options, *grpc_status.build_keepalive_options(keepalive_timeout_s)],
        maximum_concurrent_rpcs=4 * thread_count,
    )
    add_servicer(servicer, server)
    names = [service.full_name for service in services]
    health_servicer = _HealthServicer(get_stall_s)
    for name in names:
        health_servicer.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(health_servicer, server)
    address = join_address(host, port)
    try:
        if authenticator:
            identity = (authenticator.private_key, authenticator.credentials.certificate.encode())
            port = server.add_secure_port(address, grpc.ssl_server_credentials([identity]))
        else:
            names += [health.SERVICE_NAME, reflection.SERVICE_NAME]
            reflection.enable_server_reflection(names, server)
            port = server.add_insecure_port(address)
    except RuntimeError as error:
        raise WinglineError(f"cannot listen on {address}") from error
    server.start()
    try:
        with evictor.protect_port(port):
            yield port
    finally:
        health_servicer.enter_graceful_shutdown()
        server.stop(_SHUTDOWN_GRACE_S).wait()


class _HealthServicer(health.HealthServicer):  # type: ignore[misc]
    def __init__(self, get_stall_s: Callable[[], float]) -> None:
        super().__init__()
        self._get_stall_s = get_stall_s

    def Check(self, request: Any, context: grpc.ServicerContext) -> Any:
        response = super().Check(request, context)
        if (stall_s := self._get_stall_s()) > STALL_THRESHOLD_S:
            context.set_trailing_metadata(((grpc_status.STALL_TRAILER, f"{stall_s:.0f}"),))
            response.status = response.NOT_SERVING
        return response


class _CallInterceptor(grpc.ServerInterceptor):
    """Authenticates, limits and records each call, and converts its errors to statuses."""

    def __init__(
        self,
        authenticator: Authenticator | None,
        evictor: ConnectionEvictor,
        call_limits: Mapping[str, int],
        max_calls_per_s: int,
    ) -> None:
        self._authenticator, self._evictor = authenticator, evictor
        self._call_slots = {name: threading.Semaphore(limit) for name, limit in call_limits.items()}
        self._rate_limiter = RateLimiter(max_calls_per_s)

    def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        handler, name = continuation(handler_call_details), handler_call_details.method
        authorization = dict(handler_call_details.invocation_metadata).get("authorization", "")
        authenticator = self._authenticator
        if authenticator and authenticator.authenticate_header(authorization) != "operator":
            return _build_rejection_handler(authenticator, name if handler else "unknown")
        if handler is None or name.startswith("/grpc."):
            return handler
        streaming_flags = (handler.request_streaming, handler.response_streaming)
        call_type = "_".join("stream" if streaming else "unary" for streaming in streaming_flags)
        method = getattr(handler, call_type)

        def handle_unary(request: Any, context: grpc.ServicerContext) -> Any:
            with _record_call(name, context), self._limit_call(name, context):
                return method(request, context)

        def handle_stream(request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
            with _record_call(name, context), self._limit_call(name, context):
                yield from method(request, context)

        wrapper = handle_stream if handler.response_streaming else handle_unary
        create_handler = getattr(grpc, f"{call_type}_rpc_method_handler")
        return create_handler(wrapper, handler.request_deserializer, handler.response_serializer)

    @contextmanager
    def _limit_call(self, name: str, context: grpc.ServicerContext) -> Iterator[None]:
        host, port = _get_peer(context)
        self._evictor.mark_authenticated(host, port)
        if not self._rate_limiter.try_acquire(host):
            details = f"send at most {self._rate_limiter.max_count} calls a second"
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, details)
        if not self._call_slots[name].acquire(blocking=False):
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "the server is busy: try again")
        try:
            yield
        except WinglineError as error:
            grpc_status.abort_with_error(context, error)
        finally:
            self._call_slots[name].release()


def _build_rejection_handler(authenticator: Authenticator, name: str) -> Any:
    """Build a streaming handler, so that an unauthenticated request is never read or parsed."""

    def reject_call(requests: object, context: grpc.ServicerContext) -> NoReturn:
        authenticator.log_auth_failure("gRPC", _get_peer(context)[0])
        with _record_call(name, context):
            details = "send this machine's token as `authorization: Bearer TOKEN`"
            context.abort(grpc.StatusCode.UNAUTHENTICATED, details)

    return grpc.stream_stream_rpc_method_handler(reject_call)


@contextmanager
def _record_call(name: str, context: Any) -> Iterator[None]:
    start_s, code = time.monotonic(), grpc.StatusCode.UNKNOWN
    try:
        yield
        code = grpc.StatusCode.OK
    finally:
        code = context.code() or (code if context.is_active() else grpc.StatusCode.CANCELLED)
        metrics.record_rpc(name, code.name, time.monotonic() - start_s)


def _get_peer(context: grpc.ServicerContext) -> tuple[str, int]:
    """Return the host and port of a peer string such as `ipv6:[fe80::2]:41000`."""
    host, _, port = unquote(context.peer()).partition(":")[2].rpartition(":")
    return host.strip("[]"), int(port or 0)
