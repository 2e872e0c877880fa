from contextlib import suppress

import pytest

from tests.transport.http_client import connect, send_get, serve_document
from wingline.transport.http_auth import MAX_HEADER_BYTES


@pytest.fixture(scope="module")
def port():
    with serve_document() as port:
        yield port


def send_raw_request(port, request):
    """Return the response's bytes, which are empty if the server only closes the connection."""
    with connect(port) as connection, connection.makefile("rb") as file, suppress(ConnectionError):
        connection.sendall(request)
        return file.read()
    return b""


@pytest.mark.parametrize("path", ["/metrics", "/metrics?name=up"])
def test_loopback_needs_no_credentials(port, path):
    assert send_get(port, path) == (200, b"up 1")


def test_other_path_is_not_found(port):
    assert send_get(port, "/other")[0] == 404


@pytest.mark.parametrize("headers", [{"Host": "rebound.invalid"}, {"Origin": "http://127.0.0.1:1"}])
def test_cross_site_request_is_forbidden(port, headers):
    assert send_get(port, **headers)[0] == 403


def test_head_response_has_no_body(port):
    response = send_raw_request(port, b"HEAD /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert response.startswith(b"HTTP/1.1 404 Not Found\r\n") and response.endswith(b"\r\n\r\n")


@pytest.mark.parametrize(
    "data", [b"GET\r\n\r\n", b"\xff\x00\r\n\r\n", b"GET / HTTP/1.1\r\nx\r\n\r\n"]
)
def test_malformed_request_closes_the_connection(port, data, caplog):
    assert send_raw_request(port, data) == b""
    assert send_get(port)[0] == 200
    assert not caplog.records


@pytest.mark.parametrize("size_bytes", [MAX_HEADER_BYTES, 10 * MAX_HEADER_BYTES])
def test_oversized_header_is_rejected(port, size_bytes):
    request = b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nX: %s\r\n\r\n" % (b"x" * size_bytes)
    assert send_raw_request(port, request)[:12] in (b"", b"HTTP/1.1 431")


def test_request_over_the_rate_limit_is_rejected():
    with serve_document(max_http_requests_per_s=0) as port:
        assert send_get(port)[0] == 429
