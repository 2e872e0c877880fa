"""A document server and its clients, for the HTTP tests."""

import http.client
import socket

from wingline.transport.connection_limiter import ServerLimits
from wingline.transport.document_server import run_document_server


def serve_document(host="127.0.0.1", **limits):
    return run_document_server(
        host, 0, "/metrics", "text/plain", lambda: b"up 1", ServerLimits(**limits)
    )


def connect(port):
    return socket.create_connection(("127.0.0.1", port), 30)


def send_get(port, path="/metrics", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("GET", path, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read()
