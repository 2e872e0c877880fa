"""The RTSP server and its viewers, on real sockets, with frames published one at a time."""

import asyncio
import errno
import random
import socket
import time
from contextlib import ExitStack, suppress

import pytest
from aiortc import rtp as rtcp

from tests.streaming.rtsp_client import RtspClient
from tests.streaming.test_rtsp_messages import FUZZ_TOKENS, SAMPLE_MESSAGE_BYTES
from tests.support import wait_until
from wingline.streaming import rtsp_server, streams
from wingline.streaming.video_sockets import LOW_PRIORITY_TOS
from wingline.transport import connection_limiter
from wingline.transport.event_loop import run_event_loop_thread
from wingline.video.annexb import join_nal_units


class ServerHarness:
    def __init__(self, loop, sockets):
        self.loop = loop
        self.stream = streams.EncodedStream("h264")
        self.port = sockets.listener.getsockname()[1]
        self.frames = 0

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def publish_frame(self, size_bytes=100):
        """Publish one frame, as a keyframe if one was requested."""

        async def publish():
            is_keyframe = self.stream.consume_keyframe_request()
            headers = [b"\x67\x64\x00\x1f", b"\x68\xee"] if is_keyframe else []
            data = join_nal_units(
                [*headers, (b"\x65" if is_keyframe else b"\x41") + b"x" * size_bytes]
            )
            self.stream.publish(data, self.frames / 30, is_keyframe)
            self.frames += 1

        self.run(publish())


@pytest.fixture
def server(request):
    with run_event_loop_thread() as loop, rtsp_server.bind_rtsp_sockets("127.0.0.1", 0) as sockets:
        failures = []
        loop.set_exception_handler(lambda loop, details: failures.append(details))
        server = ServerHarness(loop, sockets)
        context = rtsp_server.run_rtsp_server(
            sockets, {"roi": server.stream}, **getattr(request, "param", {})
        )
        server.run(context.__aenter__())
        yield server
        server.run(context.__aexit__(None, None, None))
    assert not failures
    assert not server.stream.viewers


@pytest.mark.parametrize("udp", [False, True])
def test_a_viewer_starts_at_a_keyframe_and_gets_every_packet(server, udp):
    server.publish_frame()
    with RtspClient(server.port) as client:
        assert "H264/90000" in client.send_request("DESCRIBE").body
        client.play(udp)
        assert server.stream.needs_refresh == udp
        server.publish_frame(3000)
        server.publish_frame(3000)
        first, second = client.read_frame(), client.read_frame()
        assert first[0].starts_keyframe
        assert second[0].timestamp - first[0].timestamp == 3000
        assert [packet.sequence_number - first[0].sequence_number for packet in first + second] == [
            *range(7)
        ]
        assert client.send_request("TEARDOWN").status == 200
        assert not server.stream.viewers


def test_video_is_marked_as_low_priority(server):
    with RtspClient(server.port).play(udp=True) as udp, RtspClient(server.port).play():
        udp.udp_sockets[0].setsockopt(socket.IPPROTO_IP, socket.IP_RECVTOS, 1)
        server.publish_frame()
        _, [(_, _, tos)], _, _ = udp.udp_sockets[0].recvmsg(2048, socket.CMSG_SPACE(1))
        tcp = server.stream.viewers[1]._transport.get_extra_info("socket")
        assert tos[0] == tcp.getsockopt(socket.IPPROTO_IP, socket.IP_TOS) == LOW_PRIORITY_TOS


def test_video_resumes_at_a_keyframe_after_a_pause(server):
    with RtspClient(server.port).play() as client:
        server.publish_frame()
        client.send_request("PAUSE")
        server.publish_frame()
        client.send_request("PLAY")
        server.publish_frame()
        assert client.read_frame()[0].starts_keyframe


def test_invalid_requests_get_an_error_status_and_keep_the_connection(server):
    with RtspClient(server.port, "other") as client:
        assert client.send_request("DESCRIBE").status == 404
    with RtspClient(server.port) as client:
        assert client.send_request("PLAY").status == 455
        assert client.send_request("ANNOUNCE").status == 405
        assert client.send_request("SETUP", Transport="RTP/AVP;multicast").status == 461
        assert client.send_request("SETUP", Transport="RTP/AVP/TCP").status == 200
        assert client.send_request("PLAY", Session="guess").status == 454


def test_the_transport_destination_is_ignored(server):
    with RtspClient(server.port).play(
        udp=True, transport_options=";destination=127.0.0.2"
    ) as client:
        server.publish_frame()
        assert client.read_frame()[0].starts_keyframe


def test_nack_and_pli_are_served_and_disable_periodic_keyframes(server):
    with RtspClient(server.port).play(udp=True) as client:
        server.publish_frame(3000)
        lost = client.read_frame()[1]
        client.send_rtcp(
            rtcp.RtcpRtpfbPacket(rtcp.RTCP_RTPFB_NACK, 1, lost.ssrc, [lost.sequence_number])
        )
        assert client.read_packet().data == lost.data
        client.send_rtcp(rtcp.RtcpPsfbPacket(rtcp.RTCP_PSFB_PLI, 1, lost.ssrc))
        wait_until(lambda: not server.stream.needs_refresh)
        wait_until(lambda: server.publish_frame() or client.read_frame()[0].starts_keyframe)


def test_receiver_reports_measure_loss_and_remote_queue_delay(server):
    with RtspClient(server.port).play(udp=True) as client:
        (viewer,) = server.stream.viewers
        assert not viewer.has_end_to_end_feedback

        def send_report(packet, lost_256ths):
            block = rtcp.RtcpReceiverInfo(
                packet.ssrc, lost_256ths, 0, packet.sequence_number, 0, 0, 0
            )
            client.send_rtcp(rtcp.RtcpRrPacket(1, [block]))
            wait_until(lambda: viewer.measure_feedback().loss_fraction == lost_256ths / 256)

        time.sleep(0.1)
        server.publish_frame()
        start_s = time.monotonic()
        send_report(client.read_packet(), 64)
        rtt_s = time.monotonic() - start_s
        server.publish_frame()
        server.publish_frame()
        time.sleep(rtt_s + 0.4)
        send_report(client.read_packet(), 128)
        assert viewer.has_end_to_end_feedback
        assert viewer.measure_feedback().queue_delay_s > 0.2
        server.publish_frame()
        assert server.stream.consume_keyframe_request()  # It reports loss, and sends no PLI.


@pytest.mark.slow
def test_a_stalled_viewer_blocks_no_other_and_resumes_at_a_new_keyframe(server):
    stalled = RtspClient(server.port, receive_buffer_bytes=4096).play()
    with stalled, RtspClient(server.port).play() as healthy:
        slow, fast = server.stream.viewers
        while slow.frames_skipped < 10:
            server.publish_frame(3000)
            assert healthy.read_frame()
            time.sleep(1 / 30)
        assert fast.frames_skipped == 0
        # The kernel would have buffered megabytes: a minute of this video.
        assert slow.frames_sent < 45
        queued_frames = [stalled.read_frame() for _ in range(slow.frames_sent)]
        while slow.frames_sent == len(queued_frames):
            server.publish_frame()
            time.sleep(1 / 30)
        resumed = stalled.read_packet()
        assert resumed.starts_keyframe
        assert resumed.sequence_number == queued_frames[-1][-1].sequence_number + 1
        assert resumed.timestamp - queued_frames[0][0].timestamp == 3000 * (server.frames - 1)


def test_viewers_and_connections_past_the_limits_are_refused(server):
    with ExitStack() as stack:
        count = connection_limiter.MAX_CONNECTIONS
        clients = [stack.enter_context(RtspClient(server.port)) for _ in range(count)]
        for client in clients[: streams.MAX_VIEWERS]:
            client.play()
        clients[-1].send_request("SETUP", Transport="RTP/AVP/TCP")
        assert clients[-1].send_request("PLAY").status == 453
        for client in clients[streams.MAX_VIEWERS :]:
            client.send_request("OPTIONS")
        assert stack.enter_context(RtspClient(server.port)).reader.read() == b""


def test_a_connection_over_the_request_rate_limit_is_closed(server):
    with RtspClient(server.port) as client:
        client.socket.sendall(b"OPTIONS * RTSP/1.0\r\nCSeq: 1\r\n\r\n" * 500)
        assert client.reader.read().endswith(b"503 Service Unavailable\r\n\r\n")


@pytest.mark.slow
@pytest.mark.parametrize("server", [{"handshake_timeout_s": 0}], indirect=True)
def test_an_idle_connection_is_closed_after_the_handshake_timeout(server):
    with RtspClient(server.port) as client:
        assert client.reader.read() == b""


def test_corrupt_requests_and_reports_do_not_affect_a_viewer(server):
    rng = random.Random(0)

    def corrupt_bytes(data):
        data = bytearray(data)
        for _ in range(rng.randint(1, 4)):
            start = rng.randrange(len(data))
            data[start : start + rng.randint(0, 2)] = rng.choice([*FUZZ_TOKENS, rng.randbytes(1)])
        return bytes(data)

    with RtspClient(server.port).play(udp=True) as client:
        server.publish_frame()
        first = client.read_packet()
        block = rtcp.RtcpReceiverInfo(first.ssrc, 0, 0, first.sequence_number, 0, 0, 0)
        rtcp_data = bytes(rtcp.RtcpRrPacket(1, [block])) + bytes(rtcp.RtcpByePacket([1]))
        for _ in range(300):
            client.send_rtcp(corrupt_bytes(rtcp_data))
            address = ("127.0.0.1", server.port)
            with socket.create_connection(address, 30) as other, suppress(ConnectionError):
                other.sendall(corrupt_bytes(SAMPLE_MESSAGE_BYTES))
                try:
                    other.shutdown(socket.SHUT_WR)
                except OSError as error:
                    # The server may already have refused the request and reset the connection.
                    assert error.errno == errno.ENOTCONN
                while other.recv(4096):
                    pass
        server.publish_frame()
        assert client.read_packet().sequence_number == first.sequence_number + 1
