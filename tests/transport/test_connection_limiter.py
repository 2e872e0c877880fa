"""The connection limits that HTTP and RTSP ports share, tested through the document server."""

from contextlib import ExitStack

import pytest

from tests.transport.http_client import connect, send_get, serve_document


def test_idle_unauthenticated_connections_are_evicted_oldest_first():
    with serve_document(max_connections=4, auth_timeout_s=300) as port, ExitStack() as stack:
        idle_connections = [stack.enter_context(connect(port)) for _ in range(10)]
        assert send_get(port)[0] == 200
        assert idle_connections[0].recv(1) == b""


@pytest.mark.parametrize("data", [b"", b"GET /metr", b"\x16\x03\x01"])
def test_stalled_connection_is_closed_after_the_auth_timeout(data):
    with serve_document("0.0.0.0", auth_timeout_s=0.2) as port, connect(port) as connection:
        connection.sendall(data)
        assert connection.recv(1) == b""


def test_connection_over_the_rate_limit_is_closed():
    with serve_document(max_connections_per_s=0) as port, pytest.raises(ConnectionError):
        send_get(port)
