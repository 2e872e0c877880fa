"""Conversion between Wingline's errors and gRPC statuses, and shared channel options."""

from typing import Any, NoReturn

import grpc

from wingline.errors import (
    AccessError,
    InputError,
    NoPlanError,
    RefusalError,
    UnverifiedError,
    WinglineError,
)

MAX_MESSAGE_MB = 64
MESSAGE_SIZE_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_MB * 2**20),
    ("grpc.max_send_message_length", MAX_MESSAGE_MB * 2**20),
]

STALL_TRAILER = "wingline-stalled-s"
"""On a health check's NOT_SERVING: the seconds since the service's work loop last iterated."""

# A trailer that marks a `NoPlanError`, with the value "impossible" or "budget".
_NO_PLAN_TRAILER = "wingline-no-plan"
# A trailer that marks a FAILED_PRECONDITION as an unknown verdict, not a refusal.
_UNVERIFIED_TRAILER = "wingline-unverified"
# A trailer for each name in `WinglineError.settings`.
_SETTING_TRAILER = "wingline-setting"
# Details are sent in a header. An oversized header would fail the call with a different error.
_MAX_DETAILS_BYTES = 2000
_STATUS_CODES = {
    InputError: grpc.StatusCode.INVALID_ARGUMENT,
    RefusalError: grpc.StatusCode.FAILED_PRECONDITION,
    UnverifiedError: grpc.StatusCode.FAILED_PRECONDITION,
    WinglineError: grpc.StatusCode.INTERNAL,
}


def build_keepalive_options(timeout_s: float) -> list[tuple[str, int]]:
    """Return options that close a connection whose ping is unanswered for `timeout_s`."""
    timeout_ms = round(1000 * timeout_s)
    return [
        ("grpc.keepalive_time_ms", timeout_ms // 2),
        ("grpc.keepalive_timeout_ms", timeout_ms),
        ("grpc.http2.ping_timeout_ms", timeout_ms),
        ("grpc.http2.max_pings_without_data", 0),
    ]


def abort_with_error(context: grpc.ServicerContext, error: WinglineError) -> NoReturn:
    details = str(error)
    trailers = [(_SETTING_TRAILER, name) for name in error.settings]
    if isinstance(error, NoPlanError):
        details = error.reason
        trailers.append((_NO_PLAN_TRAILER, "impossible" if error.impossible else "budget"))
    elif isinstance(error, UnverifiedError):
        trailers.append((_UNVERIFIED_TRAILER, "true"))
    context.set_trailing_metadata(tuple(trailers))
    code = next(code for error_type, code in _STATUS_CODES.items() if isinstance(error, error_type))
    context.abort(code, details.encode()[:_MAX_DETAILS_BYTES].decode(errors="ignore"))


class UnresponsiveError(WinglineError):
    """A server has the port, but did not respond in time."""


def build_unreachable_error(address: str) -> WinglineError:
    return WinglineError(f"cannot reach {address}: is the service running there?")


def convert_rpc_error(rpc_error: grpc.RpcError, address: str) -> WinglineError:
    code, details = rpc_error.code(), rpc_error.details() or ""
    metadata: Any = rpc_error.trailing_metadata() or ()
    settings = [value for key, value in metadata if key == _SETTING_TRAILER]
    trailers = dict(metadata)
    if _NO_PLAN_TRAILER in trailers:
        return NoPlanError(details, trailers[_NO_PLAN_TRAILER] == "impossible", settings=settings)
    if _UNVERIFIED_TRAILER in trailers:
        return UnverifiedError(details, settings=settings)
    for error_type, error_code in _STATUS_CODES.items():
        if code == error_code:
            return error_type(details, settings=settings)
    if code == grpc.StatusCode.UNAVAILABLE:
        return build_unreachable_error(address)
    if code == grpc.StatusCode.UNAUTHENTICATED:
        return AccessError(f"{address} refuses this machine's token: `wingline pair` with it again")
    if code == grpc.StatusCode.DEADLINE_EXCEEDED:
        return UnresponsiveError(f"{address} did not respond before the deadline")
    if code == grpc.StatusCode.UNIMPLEMENTED:
        return WinglineError(f"{address} is another service, or another version of this one")
    if code == grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in details:
        return InputError(f"the message is over the limit of {MAX_MESSAGE_MB} MB")
    return WinglineError(f"{address}: {details or code.name.lower()}")
