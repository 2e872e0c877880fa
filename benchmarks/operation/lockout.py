"""Time a new client's command on each gRPC port, beside idle connections and status watchers.

python -m benchmarks.operation.lockout
"""

import os
import resource
import socket
import ssl
import tempfile
import time
from contextlib import ExitStack, suppress

import click
import grpc

from benchmarks.operation.hangs import run_customized_wingline
from tests.support import allocate_tcp_port
from wingline.client.base import GrpcClient

WATCHER_COUNT = 16
HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
# Each port's command, and its streaming method that an empty request keeps open.
METHODS = {
    "planner": ("Planner/RollBackPolicy", None),
    "streamer": ("Streamer/Configure", "Streamer/WatchStatus"),
    "detector": ("Detector/UpdateSettings", "Detector/WatchDetections"),
    "probe": ("Probe/Test", None),
    "fleet": ("Fleet/AimGimbal", "Fleet/WatchStatus"),
    "flight": ("Flight/SendFlightCommand", None),
    "trainer": ("Trainer/CancelRun", None),
}
# The service's own answers to an empty request. Any other status is a lockout.
ANSWER_CODES = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.FAILED_PRECONDITION)


def open_idle_connections(port, count, has_handshake, stack):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    for _ in range(count):
        connection = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        if has_handshake:
            with suppress(OSError):
                stack.enter_context(context.wrap_socket(connection)).sendall(HTTP2_PREFACE)
    time.sleep(count / 1000)  # They are idle once the server has accepted them all.


def open_watchers(port, method, stack):
    for _ in range(WATCHER_COUNT):
        channel = stack.enter_context(GrpcClient("127.0.0.1", port)).channel
        call = channel.unary_stream(f"/wingline.v1.{method}")(b"")
        stack.callback(call.cancel)
        next(call)


def measure_command_s(port, method):
    start_s = time.monotonic()
    with GrpcClient("127.0.0.1", port) as client:
        try:
            next(client.channel.unary_stream(f"/wingline.v1.{method}")(b"", 10))
        except grpc.RpcError as error:
            if error.code() not in ANSWER_CODES:
                raise
        return time.monotonic() - start_s


@click.command()
@click.option("--connections", "count", default=520)
@click.option("--port", "names", multiple=True, type=click.Choice(list(METHODS)))
def main(count, names):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    loads = {
        "Nothing": lambda *_: None,
        "Watchers": lambda port, method, stack: method and open_watchers(port, method, stack),
        "Idle TLS": lambda port, _, stack: open_idle_connections(port, count, True, stack),
        "Idle TCP": lambda port, _, stack: open_idle_connections(port, count, False, stack),
    }
    with tempfile.TemporaryDirectory() as directory:
        os.environ["WINGLINE_CREDENTIALS"] = directory
        settings = {"mavlink": f"udpin:127.0.0.1:{allocate_tcp_port()}", "flight_control": 1}
        with run_customized_wingline("", "up", host="0.0.0.0", planner_workers=1, **settings) as up:
            print(f"{'Milliseconds':<12}", *(f"{name:>9}" for name in loads))
            for name in names or METHODS:
                command, stream = METHODS[name]
                port, times_s = up.ports[f"{name}_port"], []
                for open_load in loads.values():
                    with ExitStack() as stack:
                        open_load(port, stream, stack)
                        times_s.append(measure_command_s(port, command))
                print(f"{name:<12}", *(f"{1000 * each:9.0f}" for each in times_s), flush=True)


if __name__ == "__main__":
    main()
