"""The web page, in Chromium."""

import re
import socket
import time
from functools import partial

import numpy as np
import pytest
import redis
from playwright.sync_api import expect, sync_playwright

from tests.services.roi_streamer.harness import CLIP_WIDTH_PX, run_fake_detector, run_streamer
from tests.support import allocate_tcp_port, require_program, wait_until
from wingline.transport import http_auth
from wingline.transport.credentials import ensure_local_credentials
from wingline.transport.document_server import run_document_server
from wingline.transport.grpc_server import run_grpc_server
from wingline.v1 import detector_pb2, detector_pb2_grpc, streamer_pb2
from wingline.video import annexb, sei
from wingline.video.frame_metadata import EncodingMode, FrameInfo
from wingline.vision.detections import Detections

MARKUP = "<img src=x id=injected>"
REBOUND_HOST = "rebound.invalid"  # A foreign host name that the browser resolves to loopback.
# Returns, for each displayed frame, the x of the square in the video and of its box on the canvas.
SQUARE_AND_BOX_SCRIPT = """async (count) => {
  const [video, overlay] = ["video", "overlay"].map((id) => document.getElementById(id));
  const scale = Math.min(overlay.width / video.videoWidth, overlay.height / video.videoHeight);
  const copy = new OffscreenCanvas(video.videoWidth, video.videoHeight).getContext("2d");
  const first = (context, y, channel) => context.getImageData(0, y, context.canvas.width, 1).data
    .findIndex((value, at) => at % 4 === channel && value > 180) >> 2;
  const pairs = [];
  while (pairs.length < count) {
    await new Promise((done) => video.requestVideoFrameCallback(done));
    copy.drawImage(video, 0, 0);
    const margin = (overlay.width - scale * video.videoWidth) / 2;
    const box = first(overlay.getContext("2d"), overlay.height / 2, 3);
    if (box >= 0) pairs.push([first(copy, 90, 0), (box - margin) / scale]);
  }
  return pairs;
}"""

expect.set_options(timeout=30_000)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        options = [f"--host-resolver-rules=MAP {REBOUND_HOST} 127.0.0.1", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=require_program("chromium"), args=options)


@pytest.fixture
def page(browser):
    page, failures = browser.new_page(), []
    page.on("pageerror", lambda error: failures.append(error))
    yield page
    page.close()
    assert not failures


class FakeDetector(detector_pb2_grpc.DetectorServicer):
    def __init__(self):
        self.status = detector_pb2.DetectorStatus(class_names=["person", "car", "bus", MARKUP])

    def GetStatus(self, request, context):
        return self.status

    def UpdateSettings(self, request, context):
        self.status.settings.CopyFrom(request)
        return self.status


def test_video_plays_with_no_stun_server_or_dns_query(page, streamer, monkeypatch):
    resolved_hosts, requested = [], []

    def resolve_host(real, host, *rest, **options):
        if host != "127.0.0.1":
            resolved_hosts.append(host)
            raise socket.gaierror
        return real(host, *rest, **options)

    for name in ("getaddrinfo", "gethostbyname"):
        monkeypatch.setattr(socket, name, partial(resolve_host, getattr(socket, name)))
    page.on("request", lambda request: requested.append(request.url))
    page.add_init_script("""window.RTCPeerConnection = class extends RTCPeerConnection {
      constructor(...options) { super(...options); window.peer = this; } }""")
    page.goto(streamer.http)
    expect(page.locator("#received")).to_contain_text(f"{CLIP_WIDTH_PX}×180")  # noqa: RUF001
    expect(page.locator("#notice")).to_contain_text("sending the full frame")
    assert page.evaluate("peer.getConfiguration().iceServers") == []
    assert not resolved_hosts
    assert all(url.startswith(streamer.http) for url in requested)
    status = streamer.client.status()
    assert [viewer.protocol for viewer in status.viewers] == ["WebRTC"]
    assert not status.refreshing
    page.goto("about:blank")
    wait_until(lambda: not streamer.client.status().viewers)


def test_boxes_are_synchronized_with_their_frame_and_names_are_escaped(page, streamer):
    with run_fake_detector(streamer, MARKUP):
        page.goto(streamer.http)
        expect(page.locator("#targets")).to_contain_text(MARKUP)
        square_px, box_px = np.transpose(page.evaluate(SQUARE_AND_BOX_SCRIPT, 30))
    # The square moves 4 px a frame, and the outline lies just outside the box.
    assert np.percentile(np.abs(square_px - box_px - 1), 25) < 3
    assert not page.locator("#injected").count()


def test_the_page_falls_back_to_http_when_webrtc_cannot_connect(page, streamer):
    # With no network at all, a browser gathers no candidates, just as under this policy.
    page.add_init_script("""window.RTCPeerConnection = class extends RTCPeerConnection {
      constructor() { super({iceTransportPolicy: "relay"}); } }""")
    with run_fake_detector(streamer):
        page.goto(streamer.http)
        expect(page.locator("#received")).to_contain_text("over HTTP")
        expect(page.locator("#targets")).to_contain_text("square")
    brightest = """Math.max(...document.getElementById("decoded-frame").getContext("2d")
      .getImageData(0, 90, 320, 1).data.filter((_, at) => at % 4 === 0))"""
    assert page.evaluate(brightest) > 200
    page.goto("about:blank")
    wait_until(lambda: not streamer.client.status().viewers)


def test_a_browser_without_h264_for_webrtc_plays_the_unfused_stream_over_http(page, streamer):
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.add_init_script("RTCRtpReceiver.getCapabilities = () => ({codecs: []})")
    page.goto(streamer.http)
    expect(page.locator("#received")).to_contain_text("over HTTP")
    assert not [url for url in requested_urls if "whep" in url or "fused" in url]


def test_the_mode_control_switches_the_mode(page, streamer):
    with run_fake_detector(streamer):
        page.goto(streamer.http)
        page.get_by_role("radio", name="Fusion").click()
        expect(page.locator("#targets")).to_contain_text(re.compile(r"background [\d.]+ s old"))
        assert streamer.client.status().settings.mode == streamer_pb2.VIDEO_MODE_FUSION


def test_late_boxes_are_drawn(page, streamer):
    page.add_init_script("""window.Worker = class extends Worker {
      set onmessage(handler) { super.onmessage = (event) => setTimeout(handler, 120, event); } }""")
    with run_fake_detector(streamer):
        page.goto(streamer.http)
        expect(page.locator("#received")).to_contain_text("over WebRTC")
        expect(page.locator("#targets")).to_contain_text("square")


class TestClassFilter:
    @pytest.fixture(scope="class")
    @classmethod
    def services(cls, tmp_path_factory, square_clip):
        detector, add = FakeDetector(), detector_pb2_grpc.add_DetectorServicer_to_server
        directory = tmp_path_factory.mktemp("classes")
        settings = {"source": square_clip, "redis_url": f"unix://{directory}/absent"}
        with (
            run_grpc_server(add, detector, detector_pb2.DESCRIPTOR, "127.0.0.1", 0) as port,
            run_streamer(directory, detector_port=port, **settings) as streamer,
        ):
            yield detector, streamer

    @pytest.fixture
    def get_names(self, page, services):
        """Open the page with three classes, and return a function that reads the detector's."""
        detector, streamer = services
        detector.status.settings.classes.names[:] = ["person", "car", "bus"]
        page.goto(streamer.http)
        expect(page.locator("#classes button")).to_have_count(3)
        return lambda: detector.status.settings.classes.names

    def test_a_choice_takes_effect_only_when_confirmed(self, page, get_names):
        page.get_by_label("Look for a class").focus()
        for _ in range(2):
            page.keyboard.press("ArrowDown")
        expect(page.get_by_label("Look for a class")).to_have_value(MARKUP)
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator("#classes button")).to_have_text(["person", "car", "bus", MARKUP])
        assert get_names() == ["person", "car", "bus", MARKUP]
        assert not page.locator("#injected").count()

    def test_removals_on_a_slow_link_are_shown_and_all_applied(self, page, get_names):
        routes = []
        page.route("**/api/classes", lambda route: routes.append(route))
        for name in ("person", "car"):
            page.get_by_role("button", name=name).click()
        chips = page.locator("#classes button")
        expect(chips).to_have_text(["person (removing…)", "car (removing…)", "bus"])
        page.unroute("**/api/classes")
        expect(chips).to_have_text(["bus"])
        assert get_names() == ["bus"]
        expect(chips).to_be_disabled()

    def test_a_stale_page_neither_restores_a_class_nor_removes_the_last(self, page, get_names):
        page.route(
            "**/api/classes",
            lambda route: route.fallback() if route.request.method == "PATCH" else None,
        )
        get_names().remove("person")
        page.get_by_role("button", name="car").evaluate("(chip) => chip.click()")
        expect(page.locator("#classes button")).to_have_text(["bus"])
        response = page.request.patch(
            f"{page.url}api/classes", data={"action": "remove", "name": "bus"}
        )
        assert "bus is the last class" in response.json()["detail"]
        assert get_names() == ["bus"]

    def test_a_narrow_screen_shows_everything_at_a_touchable_size(self, page, get_names):
        page.set_viewport_size({"width": 390, "height": 700})
        page.route("**/api/settings", lambda route: route.fulfill(status=400, json={"detail": "x"}))
        page.get_by_role("button", name="Record").click()
        expect(page.locator("#error")).to_be_in_viewport(ratio=1)
        # In one call, since the page may replace a control between two.
        boxes = page.locator(":is(button, select, label):visible").evaluate_all(
            "(controls) => controls.map((control) => control.getBoundingClientRect().toJSON())"
        )
        assert len(boxes) > 5
        for box in boxes:
            assert min(box["width"], box["height"]) >= 44 and box["right"] <= 390
        counts = page.locator("#targets").evaluate("""(counts) => {
          counts.textContent = "motorcycle: 12, ".repeat(8);
          return {
            overflow_px: counts.scrollWidth - counts.clientWidth,
            right_px: counts.getBoundingClientRect().right,
          };
        }""")
        assert counts["overflow_px"] <= 0 and counts["right_px"] <= 390


def test_the_state_is_unknown_during_an_outage_and_true_after_it(page, streamer):
    page.goto(streamer.http)
    page.get_by_role("button", name="Record").click()
    expect(page.locator("#record-hint")).to_contain_text("Writing")
    page.route("**/api/*", lambda route: route.abort())
    page.get_by_role("radio", name="Fusion").click()
    expect(page.locator("#error")).to_contain_text("did not confirm")
    expect(page.locator("#record-hint")).to_contain_text("Unknown")
    expect(page.get_by_role("radio", checked=True)).to_have_count(0)
    page.unroute("**/api/*")
    expect(page.get_by_role("radio", checked=True)).to_have_text("Live")
    expect(page.locator("#record-hint")).to_contain_text("Writing")
    expect(page.locator("#error")).to_be_hidden()


def test_the_badge_reports_a_lost_camera_to_each_role(page, tmp_path, bus_url):
    source = f"udp://127.0.0.1:{allocate_tcp_port()}"
    with run_streamer(tmp_path, source=source, redis_url=bus_url) as streamer:
        page.goto(streamer.http)
        expect(page.locator("#state:not(.live)")).to_have_text("No camera")
        page.route(
            "**/api/streams",
            lambda route: route.fulfill(json=route.fetch().json() | {"controls": False}),
        )
        page.reload()
        expect(page.locator("#state:not(.live)")).to_have_text("No camera")
        expect(page.locator("#controls")).to_be_hidden()
        page.unroute_all(behavior="ignoreErrors")


def test_the_page_retries_lost_requests_at_load(page, streamer):
    for path in ("player.js", "api/streams", "api/streams"):
        page.route(f"**/{path}", lambda route: route.abort(), times=1)
    page.goto(streamer.http)
    expect(page.locator("#state")).to_have_text("Live")


def test_the_record_button_starts_and_stops_a_recording(page, streamer):
    page.goto(streamer.http)
    page.get_by_role("button", name="Record").click()
    expect(page.locator("#record-hint")).to_contain_text(".mkv")
    page.get_by_role("button", name="Stop recording").click()
    expect(page.locator("#record")).to_have_text("Record")
    assert not streamer.client.status().settings.recording


def test_the_checkboxes_start_the_comparison_and_the_fused_stream(page, streamer):
    page.goto(streamer.http)
    page.get_by_label("Measure full frame").check()
    expect(page.locator("#saving")).to_contain_text("%")
    page.get_by_label("Fused view").check()
    wait_until(lambda: [viewer.stream for viewer in streamer.client.status().viewers] == ["fused"])


def test_the_page_marks_frozen_video_and_reconnects_to_an_h265_stream(
    page, tmp_path, square_clip, bus_url
):
    settings = {"source": square_clip, "redis_url": bus_url, "http_port": allocate_tcp_port()}
    with run_streamer(tmp_path, **settings) as streamer:
        page.goto(streamer.http)
        expect(page.locator("#state")).to_have_text("Live")
    expect(page.locator("#notice")).to_contain_text(re.compile(r"No video for \d+ s"))
    with run_streamer(tmp_path, codec="h265", **settings):
        expect(page.locator("#state")).to_have_text("Live")


def open_other_site(page):
    with run_document_server("127.0.0.1", 0, "/", "text/html", lambda: b"<p>other") as port:
        page.goto(f"http://127.0.0.1:{port}")


@pytest.fixture
def rejection_statuses(monkeypatch):
    """The statuses of the server's rejections, to distinguish them from the browser's."""
    statuses, authenticate = [], http_auth.HttpAccessControl.authenticate_request

    def record_rejection(*request):
        try:
            return authenticate(*request)
        except http_auth.HttpError as error:
            statuses.append(error.status)
            raise

    monkeypatch.setattr(http_auth.HttpAccessControl, "authenticate_request", record_rejection)
    return statuses


def send_control_requests(page, service):
    """Send control requests from `page` to `service`, and return the readable statuses."""
    return page.evaluate(
        """async (service) => {
          const body = '{"recording": true}', headers = {"Content-Type": "application/json"};
          const credentials = "include", blind = {credentials, mode: "no-cors"};
          const results = await Promise.allSettled([
            fetch(`${service}/api/settings`, {method: "PATCH", credentials, headers, body}),
            fetch(`${service}/api/settings`, {method: "POST", body, ...blind}),
            fetch(`${service}/api/status?compare=true`, blind),
            fetch(`${service}/frames/roi`, {method: "POST", ...blind}),
          ]);
          return results.map(({value}) => value?.status).filter(Boolean);
        }""",
        service,
    )


def assert_unchanged(streamer):
    time.sleep(0.2)
    status = streamer.client.status(compare=True)
    assert not (status.settings.recording or status.viewers or status.HasField("comparison"))


def test_cross_origin_requests_are_rejected(page, streamer, rejection_statuses):
    open_other_site(page)
    assert not send_control_requests(page, streamer.http)
    assert rejection_statuses.count(403) >= 4
    assert_unchanged(streamer)


def test_dns_rebinding_requests_are_rejected(page, streamer):
    rebound = f"http://{REBOUND_HOST}:{streamer.http_port}"
    assert page.goto(rebound).status == 403
    assert send_control_requests(page, rebound) == [403] * 4
    assert_unchanged(streamer)


def test_a_page_cannot_send_commands_to_the_bus(page, streamer):
    open_other_site(page)
    page.evaluate(
        """([url, body]) => fetch(url, {
          method: "POST", mode: "no-cors", body, signal: AbortSignal.timeout(2000),
        }).catch(() => {})""",
        [
            streamer.redis_url.replace("redis:", "http:"),
            "*3\r\n$3\r\nSET\r\n$1\r\nx\r\n$1\r\n1\r\n",
        ],
    )
    with redis.Redis.from_url(streamer.redis_url) as bus:
        assert not bus.exists("x")


class TestNonLoopbackHost:
    @pytest.fixture
    def streamer(self, tmp_path, square_clip, bus_url):
        settings = {"source": square_clip, "redis_url": bus_url, "host": "0.0.0.0"}
        with run_streamer(tmp_path, **settings) as streamer:
            streamer.https = streamer.http.replace("http:", "https:")
            yield streamer

    @staticmethod
    def open_page(browser, password):
        user = {"username": "anyone", "password": password}
        return browser.new_page(ignore_https_errors=True, http_credentials=user)

    def test_the_page_redirects_to_tls_and_rejects_a_wrong_password(self, browser, streamer):
        with self.open_page(browser, "wrong") as page:
            response = page.goto(streamer.http)
            assert (response.status, response.url) == (401, f"{streamer.https}/")

    def test_the_viewer_role_gets_video_and_no_controls(self, browser, streamer):
        with self.open_page(browser, ensure_local_credentials().viewer_password) as page:
            page.goto(streamer.http)
            expect(page.locator("#state")).to_have_text("Live")
            expect(page.locator("#controls")).to_be_hidden()

    def test_the_operator_role_has_control_only_from_the_same_origin(
        self, browser, streamer, rejection_statuses
    ):
        with self.open_page(browser, ensure_local_credentials().token) as page:
            page.goto(streamer.http)
            expect(page.locator("#received")).to_contain_text("over WebRTC")
            page.get_by_role("radio", name="Full frame").click()
            wait_until(
                lambda: streamer.client.status().settings.mode == streamer_pb2.VIDEO_MODE_FULL
            )
            page.goto("about:blank")
            wait_until(lambda: not streamer.client.status().viewers)
            # The browser now caches the password, and attaches it to other sites' requests.
            open_other_site(page)
            assert not send_control_requests(page, streamer.https)
            assert rejection_statuses.count(403) >= 4
            assert_unchanged(streamer)


def test_the_page_reads_the_same_sei_as_python(page, streamer):
    page.goto(f"{streamer.http}/icon.svg")
    rng = np.random.default_rng(0)
    for count in (0, 1, 5, 300):
        corners = rng.integers(0, 2000, (count, 2)) * rng.integers(0, 2, (count, 2))
        detections = Detections.from_arrays(
            np.hstack([corners, corners + rng.integers(1, 300, (count, 2))]),
            class_ids=rng.integers(-1, 80, count),
            track_ids=rng.integers(-1, 2**31 - 1, count),
            still=rng.random(count) < 0.5,
        )
        names = {-1: "motion", 3: "vélo"}
        payload = sei.pack_frame_info(
            FrameInfo(0, EncodingMode.FUSION, detections, names, background_age_s=1.5)
        )
        frame = list(
            annexb.insert_user_data_sei(annexb.join_nal_units([b"\x41slice"]), payload, "h264")
        )
        parse_script = (
            "async (frame) => (await import('./sei.js')).parseFrameInfo(new Uint8Array(frame))"
        )
        info, expected = (
            page.evaluate(parse_script, frame),
            sei.unpack_frame_info(payload).detections,
        )
        assert (dict(info["names"]), info["backgroundAgeMs"]) == (names, 1500)
        columns = ("left", "top", "classId", "trackId", "isStationary")
        assert [[box[key] for key in columns] for box in info["boxes"]] == np.column_stack(
            [expected.boxes[:, :2], expected.class_ids, expected.track_ids, expected.still]
        ).tolist()
        assert page.evaluate(parse_script, frame[:30]) is None
