"""The base class of the gRPC clients."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import grpc

from wingline.client import trust_store
from wingline.client.channel import AuthenticatedChannel
from wingline.registry import DEFAULT_GRPC_PORTS
from wingline.transport import grpc_status
from wingline.transport.addresses import join_address, split_address
from wingline.transport.credentials import Credentials, compute_machine_id


class GrpcClient:
    """A client that connects on its first call, and reconnects after a failure."""

    def __init__(
        self,
        address: str,
        default_port: int,
        get_credentials: Callable[[str], Credentials] | None = None,
        keepalive_timeout_s: float = 10,
    ) -> None:
        """Calls fail once a keepalive ping is unanswered for `keepalive_timeout_s`."""
        self.host, port = split_address(address, default_port)
        self.address = join_address(self.host, port)
        # `wingline pair HOST` tries only the default ports.
        self._pairing_address = self.host if port in DEFAULT_GRPC_PORTS else self.address
        self.channel: Any = AuthenticatedChannel(
            self.host, port, get_credentials or self._load_credentials, keepalive_timeout_s
        )

    @contextmanager
    def convert_rpc_errors(self) -> Iterator[None]:
        """Convert gRPC errors from calls and response streams to `WinglineError`."""
        try:
            yield
        except grpc.RpcError as error:
            if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNAUTHENTICATED):
                self.channel.invalidate_peer()
            raise grpc_status.convert_rpc_error(error, self.address) from error

    def call_rpc[Response](
        self, method: Callable[..., Response], request: object, timeout_s: float
    ) -> Response:
        """Call a stub's unary `method`, and convert its errors."""
        with self.convert_rpc_errors():
            return method(request, timeout=timeout_s)

    def iter_responses(self, call: Any) -> Iterator[Any]:
        """Yield a streaming call's responses, and cancel it when the iterator is closed."""
        try:
            with self.convert_rpc_errors():
                yield from call
        finally:
            call.cancel()

    def _load_credentials(self, certificate: str) -> Credentials:
        machine_id = compute_machine_id(certificate)
        return trust_store.load_peer_credentials(machine_id, self._pairing_address)

    def close(self) -> None:
        self.channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
