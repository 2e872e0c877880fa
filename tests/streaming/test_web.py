import asyncio
import http.client
import json
import re
import socket
from functools import partial

import pytest
from aiortc import RTCConfiguration, RTCPeerConnection, RTCSessionDescription

from tests.services.roi_streamer.harness import CLIP_WIDTH_PX, run_streamer
from tests.support import wait_until
from wingline.services.roi_streamer import service
from wingline.streaming import web, webrtc
from wingline.streaming.streams import MAX_VIEWERS

SDP = {"Content-Type": "application/sdp"}
JSON = {"Content-Type": "application/json"}
OFFER = """v=0
o=- 1 1 IN IP4 127.0.0.1
s=-
t=0 0
m=video 9 UDP/TLS/RTP/SAVPF 96
c=IN IP4 0.0.0.0
a=mid:0
a=recvonly
a=rtcp-mux
a=ice-ufrag:abcd
a=ice-pwd:abcdefghijklmnopqrstuvwx
a=fingerprint:sha-256 00:11
a=setup:actpass
a=rtpmap:96 H264/90000
a=fmtp:96 packetization-mode=1
"""


def send_request(streamer, method, path, body=None, headers=None):
    connection = http.client.HTTPConnection("127.0.0.1", streamer.http_port, timeout=30)
    connection.request(method, path, body, headers or {})
    response = connection.getresponse()
    response.text = response.read().decode()
    connection.close()
    return response


@pytest.fixture
def streamer(request, monkeypatch, tmp_path, square_clip, bus_url):
    """A streamer whose web app has the timeouts in the test's indirect parameter."""
    timeouts = getattr(request, "param", {})
    monkeypatch.setattr(service, "create_web_app", partial(web.create_web_app, **timeouts))
    with run_streamer(tmp_path, source=square_clip, redis_url=bus_url) as streamer:
        yield streamer


@pytest.mark.slow
@pytest.mark.parametrize("streamer", [{"outage_threshold_s": 2}], indirect=True)
def test_a_whep_session_survives_an_outage_until_it_is_deleted(streamer, monkeypatch):
    monkeypatch.setattr(webrtc.WebRtcViewer, "is_local", False)

    async def play_stream():
        peer = RTCPeerConnection(RTCConfiguration(iceServers=[]))
        peer.addTransceiver("audio", "recvonly")
        video = peer.addTransceiver("video", "recvonly")
        await peer.setLocalDescription(await peer.createOffer())
        answer = send_request(streamer, "POST", "/whep/roi", peer.localDescription.sdp, SDP)
        assert answer.status == 201
        candidates = set(re.findall(r"a=candidate:\S+ 1 udp \d+ (\S+) \d+ typ (\w+)", answer.text))
        assert candidates == {("127.0.0.1", "host")}
        await peer.setRemoteDescription(RTCSessionDescription(answer.text, "answer"))
        try:
            for _ in range(3):  # By then the player has responded to a STUN request.
                frame = await asyncio.wait_for(video.receiver.track.recv(), 30)
            assert frame.width == CLIP_WIDTH_PX
            assert not streamer.client.status().refreshing
            # Waiting here blocks the player's loop, so it stops responding to STUN requests.
            wait_until(lambda: streamer.client.status().viewers[0].frames_skipped)
            wait_until(lambda: not streamer.client.status().viewers)
            await asyncio.to_thread(wait_until, lambda: streamer.client.status().viewers)
            assert send_request(streamer, "DELETE", answer.headers["Location"]).status == 200
            wait_until(
                lambda: send_request(streamer, "PATCH", answer.headers["Location"]).status == 404
            )
        finally:
            await peer.close()

    asyncio.run(play_stream())


@pytest.mark.parametrize("streamer", [{"connect_timeout_s": 0.3}], indirect=True)
def test_an_unused_offer_expires_with_no_packet_sent_to_its_candidates(streamer):
    with socket.socket(type=socket.SOCK_DGRAM) as other_socket:
        other_socket.bind(("127.0.0.1", 0))
        other_socket.setblocking(False)
        candidate = f"a=candidate:1 1 udp 1 127.0.0.1 {other_socket.getsockname()[1]} typ host\n"
        location = send_request(streamer, "POST", "/whep/roi", OFFER + candidate, SDP).headers[
            "Location"
        ]
        wait_until(lambda: send_request(streamer, "PATCH", location).status == 404)
        with pytest.raises(BlockingIOError):
            other_socket.recv(2048)


def test_invalid_requests_get_an_error_status_and_message(streamer):
    for method, path, body, headers, status in [
        ("POST", "/whep/other", OFFER, SDP, 404),
        ("POST", "/whep/roi", OFFER, JSON, 415),
        ("POST", "/whep/roi", "m=video\n", SDP, 400),
        ("POST", "/whep/roi", OFFER.replace("recvonly", "sendonly"), SDP, 400),
        ("POST", "/whep/roi", OFFER.replace("H264", "VP8"), SDP, 406),
        ("POST", "/whep/roi", "", {**SDP, "Content-Length": "65537"}, 413),
        ("PATCH", "/api/settings", '{"mode": "best"}', JSON, 400),
        ("PATCH", "/api/settings", '{"mode": 9}', JSON, 400),
        ("PATCH", "/api/settings", '{"path": "/"}', JSON, 400),
        ("PATCH", "/api/settings", "[" * 60_000, JSON, 400),
        ("PATCH", "/api/settings", "7", JSON, 400),
        ("GET", "/", None, {"Cookie": "x" * 20_000}, 431),
        ("GET", "/sessions/guess", None, {}, 404),
        ("GET", "/api/classes", None, {}, 503),
        ("PATCH", "/api/classes", '{"action": "clear", "name": "car"}', JSON, 400),
        ("GET", "/../web.py", None, {}, 404),
    ]:
        response = send_request(streamer, method, path, body, headers)
        assert (path, body, response.status) == (path, body, status)
        assert json.loads(response.text)["detail"]


@pytest.mark.slow
def test_an_offer_that_lacks_any_line_is_answered_or_refused(streamer):
    lines = OFFER.splitlines()
    for index, line in enumerate(lines):
        for replacement in ([], [line[: len(line) // 2]], [line.partition(":")[0]]):
            offer = "\n".join([*lines[:index], *replacement, *lines[index + 1 :]])
            status = send_request(streamer, "POST", "/whep/roi", offer, SDP).status
            assert status in (201, 400, 406), offer


@pytest.mark.parametrize("streamer", [{"polling_timeout_s": 300}], indirect=True)
def test_web_viewers_over_the_limit_are_rejected(streamer):
    statuses = [send_request(streamer, "POST", "/frames/roi").status for _ in range(MAX_VIEWERS)]
    assert set(statuses) == {201}
    response = send_request(streamer, "POST", "/whep/roi", OFFER, SDP)
    assert (response.status, "limit of 64" in response.text) == (503, True)


def test_cross_site_requests_are_rejected(streamer):
    body = '{"recording": true}'
    for headers in [
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.invalid", "Origin": "http://rebound.invalid"},
    ]:
        assert send_request(streamer, "PATCH", "/api/settings", body, JSON | headers).status == 403
        assert send_request(streamer, "POST", "/whep/roi", OFFER, SDP | headers).status == 403
        assert send_request(streamer, "GET", "/api/status?compare=1", None, headers).status == 403
    assert not streamer.client.status().settings.recording
    page = send_request(streamer, "GET", "/", None, {"Sec-Fetch-Site": "cross-site"})
    assert page.status == 200
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
