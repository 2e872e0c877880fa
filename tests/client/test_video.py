"""The clients of the RTSP port, against a real server that requires TLS."""

import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import count, islice

import av
import numpy as np
import pytest

from tests.support import require_program
from wingline.client.video import build_stream_url, playable_url
from wingline.client.video_receiver import open_video
from wingline.errors import AccessError, WinglineError
from wingline.geo.pose import CameraPose
from wingline.streaming.publisher import StreamPublisher
from wingline.streaming.rtsp_server import bind_rtsp_sockets, run_rtsp_server
from wingline.streaming.streams import EncodedStream
from wingline.transport.addresses import bind_socket
from wingline.transport.credentials import ensure_local_credentials
from wingline.transport.event_loop import enter_async_context, run_event_loop_thread
from wingline.video.frame_metadata import EncodingMode, FrameInfo
from wingline.vision.detections import Detections

POSE = CameraPose(54, 10, 100, 0, -90, 0)
SEI_UUID_PREFIX = b"wingline\x9c\x3e"


@contextmanager
def run_server(host="0.0.0.0", codec="h264", **options):
    """Stream a small image at 100 fps, and yield the port."""
    stream, stop_event = EncodedStream(codec), threading.Event()
    image = av.VideoFrame.from_ndarray(np.full((64, 64), 99, np.uint8), format="gray")
    info = FrameInfo(0, EncodingMode.FULL, Detections.create_empty(), pose=POSE)

    def publish_frames(publisher):
        for index in count():
            publisher.publish_frame(image, index / 25, info)
            if stop_event.wait(0.01):
                return

    with (
        bind_rtsp_sockets(host, 0) as sockets,
        run_event_loop_thread() as loop,
        enter_async_context(loop, run_rtsp_server(sockets, {"roi": stream}, **options)),
        ThreadPoolExecutor(1) as pool,
    ):
        future = pool.submit(publish_frames, StreamPublisher(stream, loop, 25))
        try:
            yield sockets.listener.getsockname()[1]
        finally:
            stop_event.set()
            future.result()


@contextmanager
def run_recording_proxy(port, forwards_udp):
    """Forward a port on loopback. Yield it, and all bytes that pass, by socket type."""
    traffic = {socket.SOCK_STREAM: bytearray(), socket.SOCK_DGRAM: bytearray()}

    def copy_stream(source, sink):
        while data := source.recv(2**16):
            traffic[socket.SOCK_STREAM] += data
            sink.sendall(data)

    def accept_connections(listener):
        while client := stack.enter_context(listener.accept()[0]):
            server = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            start_thread(copy_stream, client, server)
            start_thread(copy_stream, server, client)

    def copy_datagrams(udp):
        client_address = None
        while forwards_udp and (received := udp.recvfrom(2**16))[0]:
            data, sender = received
            traffic[socket.SOCK_DGRAM] += data
            client_address = client_address if sender[1] == port else sender
            udp.sendto(data, client_address if sender[1] == port else ("127.0.0.1", port))

    def start_thread(function, source, *arguments):
        def run_until_closed():
            with suppress(OSError):
                function(source, *arguments)

        def interrupt_read():
            with suppress(OSError):
                source.shutdown(socket.SHUT_RDWR)

        stack.callback(interrupt_read)
        threading.Thread(target=run_until_closed, daemon=True).start()

    with ExitStack() as stack:
        sockets = stack.enter_context(bind_rtsp_sockets("127.0.0.1", 0))
        start_thread(accept_connections, sockets.listener)
        start_thread(copy_datagrams, sockets.udp)
        yield sockets.listener.getsockname()[1], traffic


def read_poses(url, transport="udp"):
    with open_video(url, transport, timeout_s=30) as video:
        assert video.rate_fps == 25
        return {frame.info.pose for frame in islice(video.iter_frames(), 5)}


@pytest.mark.parametrize(
    ("codec", "transport", "forwards_udp"),
    [
        ("h264", "udp", True),
        ("h265", "tcp", True),
        pytest.param("h264", "udp", False, marks=pytest.mark.slow),
    ],
)
def test_the_receiver_plays_and_a_listener_reads_nothing(codec, transport, forwards_udp):
    with (
        run_server(codec=codec) as server_port,
        run_recording_proxy(server_port, forwards_udp) as (port, traffic),
    ):
        assert read_poses(f"rtsp://127.0.0.1:{port}/roi", transport) == {POSE}
    assert bool(traffic[socket.SOCK_DGRAM]) == (transport == "udp" and forwards_udp)
    password = ensure_local_credentials().viewer_password.encode()
    for secret in (SEI_UUID_PREFIX, b"keys=", password):
        assert secret not in b"".join(traffic.values())


@pytest.mark.parametrize(("host", "is_readable"), [("127.0.0.1", True), ("0.0.0.0", False)])
def test_a_players_stream_is_readable_only_on_loopback(host, is_readable):
    with (
        run_server(host) as server_port,
        run_recording_proxy(server_port, forwards_udp=False) as (port, traffic),
    ):
        url = playable_url(f"rtsp://127.0.0.1:{port}/roi", 30)
        options = {"rtsp_flags": "prefer_tcp", "probesize": "32", "analyzeduration": "1"}
        with av.open(url, options=options, timeout=30) as container:
            assert next(container.decode(video=0)).width == 64
    assert (SEI_UUID_PREFIX in traffic[socket.SOCK_STREAM]) == is_readable


def test_an_unpaired_receiver_needs_the_password(monkeypatch, tmp_path):
    with run_server() as port:
        password = ensure_local_credentials().viewer_password
        monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
        with pytest.raises(AccessError, match="wingline pair"):
            read_poses(f"rtsps://127.0.0.1:{port}/roi")
        with pytest.raises(AccessError, match="check the URL's password"):
            read_poses(f"rtsps://viewer:wrong@127.0.0.1:{port}/roi")
        with pytest.raises(WinglineError, match="no such stream"):
            read_poses(f"rtsps://viewer:{password}@127.0.0.1:{port}/other")
        assert read_poses(f"rtsps://viewer:{password}@127.0.0.1:{port}/roi") == {POSE}


@pytest.mark.slow
@pytest.mark.parametrize(("ttl_s", "expected"), [(30, "404 Not Found"), (-1, "401 Unauthorized")])
def test_a_temporary_password_is_accepted_only_within_its_ttl(ttl_s, expected):
    with run_server(temporary_password_ttl_s=ttl_s) as port:
        url = playable_url(f"rtsp://127.0.0.1:{port}/other", 30)
        command = [require_program("ffprobe"), "-v", "error", url]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert expected in result.stderr


@pytest.mark.parametrize("connect", [playable_url, read_poses])
def test_a_server_without_tls_receives_no_password(connect):
    credentials = ensure_local_credentials()
    challenge = f'Digest realm="Wingline {credentials.machine_id}", nonce="1"'
    response = f"RTSP/1.0 401 No\r\nServer: Wingline\r\nWWW-Authenticate: {challenge}\r\n\r\n"
    with bind_socket("127.0.0.1", 0) as listener, ThreadPoolExecutor(1) as pool:
        future = pool.submit(connect, f"rtsp://127.0.0.1:{listener.getsockname()[1]}/roi")
        with listener.accept()[0] as connection:
            connection.sendall(response.encode())
            with pytest.raises(AccessError, match="without TLS"):
                future.result()
            assert b"Authorization" not in connection.makefile("rb").read()


def test_a_remote_stream_url_requires_tls():
    addresses = "127.0.0.1:1", "[::1]:1", "localhost:1", "192.0.2.1:1", "drone.example:1"
    schemes = [build_stream_url(address).partition(":")[0] for address in addresses]
    assert schemes == ["rtsp"] * 3 + ["rtsps"] * 2
