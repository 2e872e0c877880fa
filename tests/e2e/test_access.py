"""`wingline up` on a non-loopback address: every port requires credentials or a pairing."""

import hashlib
import http.client
import os
import re
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from importlib import import_module
from types import SimpleNamespace

import grpc
import psutil
import pytest
from google.protobuf import descriptor_pool

from tests.services.roi_streamer.harness import open_decoded_stream
from tests.services.roi_streamer.test_players import (
    build_ffmpeg_command,
    build_gstreamer_command,
    run_player,
)
from tests.streaming.rtsp_client import RtspClient
from tests.support import (
    WINGLINE_COMMAND,
    allocate_tcp_port,
    require_program,
    run_wingline,
    wait_until,
)
from wingline.client.pairing import pair_with_host
from wingline.client.streamer import StreamerClient
from wingline.client.video import playable_url
from wingline.errors import AccessError
from wingline.link.packets import ProbePacket, ProbePacketType
from wingline.registry import PORTS
from wingline.transport.credentials import ensure_local_credentials

SERVICES = ("planner", "detector", "streamer", "probe", "fleet", "flight", "trainer")
URL_PASSWORD = "url-password"
HEALTH_CHECK_METHOD = "/grpc.health.v1.Health/Check"
ROUTES = [
    ("GET", "/"),
    ("GET", "/main.js"),
    ("GET", "/api/streams"),
    ("GET", "/api/status"),
    ("PATCH", "/api/settings"),
    ("PATCH", "/api/classes"),
    ("POST", "/whep/roi"),
    ("POST", "/frames/roi"),
    ("GET", "/sessions/x"),
    ("GET", "/metrics"),
]

pytestmark = pytest.mark.slow


@contextmanager
def run_until_ready(command, log_path, ready_text, **options):
    with (
        log_path.open("w") as output,
        psutil.Popen(command, stdout=output, stderr=output, **options) as process,
    ):
        try:
            wait_until(
                lambda: ready_text in log_path.read_text() or process.poll() is not None, 240
            )
            assert ready_text in log_path.read_text(), log_path.read_text()
            yield process
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def drone(tmp_path_factory):
    directory = tmp_path_factory.mktemp("drone")
    redis_port, log_path = allocate_tcp_port(), directory / "log"
    mavlink_port = allocate_tcp_port()
    redis = [require_program("redis-server"), "--bind", "127.0.0.1", "--port", str(redis_port)]
    redis += ["--save", "", "--requirepass", URL_PASSWORD]
    up = [*WINGLINE_COMMAND, "up", "--host=0.0.0.0", "--model=motion"]
    up += [f"--redis-url=redis://:{URL_PASSWORD}@127.0.0.1:{redis_port}"]
    up += [f"--{name.replace('_', '-')}=0" for name in [*PORTS, "metrics_port"]]
    up += ["--flight-control", f"--mavlink=udpin:127.0.0.1:{mavlink_port}"]
    variables = {
        "XDG_DATA_HOME": str(directory),
        "WINGLINE_DEBUG": "1",
        "WINGLINE_PLANNER_WORKERS": "1",
    }
    with (
        run_until_ready(redis, directory / "redis", "Ready to accept", cwd=directory),
        run_until_ready(up, log_path, "Wingline is ready", env=os.environ | variables) as process,
    ):
        port_patterns = {name: rf"{re.escape(port.label)} +\S+:" for name, port in PORTS.items()}
        port_patterns["metrics_port"] = "metrics on port "
        output = log_path.read_text()
        ports = {
            name: int(re.search(rf"{pattern}(\d+)", output)[1])
            for name, pattern in port_patterns.items()
        }
        credentials = ensure_local_credentials(directory / "wingline" / "credentials")
        yield SimpleNamespace(
            ports=ports,
            mavlink_port=mavlink_port,
            process=process,
            log_path=log_path,
            credentials=credentials,
            rtsp_url=f"rtsps://127.0.0.1:{ports['rtsp_port']}/roi",
            get_address=lambda service: f"127.0.0.1:{ports[f'{service}_port']}",
        )


def iter_grpc_methods():
    for name in (*SERVICES, "missions"):
        descriptor = import_module(f"wingline.v1.{name}_pb2").DESCRIPTOR
        for service in descriptor.services_by_name.values():
            yield from (f"/{service.full_name}/{method.name}" for method in service.methods)
    health = descriptor_pool.Default().FindServiceByName("grpc.health.v1.Health")
    yield from (f"/{health.full_name}/{method.name}" for method in health.methods)


def open_tls_channel(drone, service):
    """Open a TLS channel without Wingline's client, as a third-party program would."""
    tls = grpc.ssl_channel_credentials(drone.credentials.certificate.encode())
    options = [("grpc.ssl_target_name_override", "wingline"), ("grpc.enable_http_proxy", 0)]
    return grpc.secure_channel(drone.get_address(service), tls, options)


def get_status_code(channel, method, secret=None):
    metadata = [("authorization", f"Bearer {secret}")] if secret else []
    call = channel.unary_stream(method)(b"", timeout=30, metadata=metadata)
    try:
        list(call)
    except grpc.RpcError as error:
        return error.code()
    return call.code()


def create_tls_context(drone):
    return ssl.create_default_context(cadata=drone.credentials.certificate)


def send_https_request(drone, port, method, path, secret=None):
    tls = create_tls_context(drone)
    headers = {"Authorization": f"Bearer {secret}"} if secret else {}
    with closing(http.client.HTTPSConnection("127.0.0.1", port, context=tls)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()


def build_digest_header(client, challenge, password, user="viewer"):
    def compute_md5(*parts):
        return hashlib.md5(":".join(parts).encode()).hexdigest()

    realm, nonce = re.findall(r'"(.*?)"', challenge.headers["WWW-Authenticate"])
    response = compute_md5(
        compute_md5(user, realm, password), nonce, compute_md5("DESCRIBE", client.url)
    )
    return f'Digest username="{user}", nonce="{nonce}", uri="{client.url}", response="{response}"'


def test_only_the_expected_ports_are_open(drone):
    sockets = [
        item
        for process in [drone.process, *drone.process.children(recursive=True)]
        for item in process.net_connections()
        if item.status == "LISTEN" or item.type == socket.SOCK_DGRAM
    ]
    assert {item.laddr.port for item in sockets} == {*drone.ports.values(), drone.mavlink_port}


@pytest.mark.parametrize("service", SERVICES)
def test_grpc_refuses_every_method_without_the_token(drone, service):
    with open_tls_channel(drone, service) as channel:
        invalid = (None, ensure_local_credentials().token, drone.credentials.viewer_password)
        codes = {
            get_status_code(channel, method, secret)
            for method in iter_grpc_methods()
            for secret in invalid
        }
        assert codes == {grpc.StatusCode.UNAUTHENTICATED}


@pytest.mark.parametrize("service", SERVICES)
def test_grpc_token_grants_health_checks_but_not_reflection(drone, service):
    with open_tls_channel(drone, service) as channel:
        assert (
            get_status_code(channel, HEALTH_CHECK_METHOD, drone.credentials.token)
            == grpc.StatusCode.OK
        )
        reflection_method = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
        assert (
            get_status_code(channel, reflection_method, drone.credentials.token)
            == grpc.StatusCode.UNIMPLEMENTED
        )


@pytest.mark.parametrize("service", SERVICES)
def test_grpc_rejects_plaintext(drone, service):
    with grpc.insecure_channel(
        drone.get_address(service), [("grpc.enable_http_proxy", 0)]
    ) as plaintext:
        assert (
            get_status_code(plaintext, HEALTH_CHECK_METHOD, drone.credentials.token)
            == grpc.StatusCode.UNAVAILABLE
        )


@pytest.mark.parametrize("name", ["http_port", "metrics_port"])
def test_http_rejects_every_route_without_a_password(drone, name):
    port = drone.ports[name]
    for secret in (None, ensure_local_credentials().token):
        assert {send_https_request(drone, port, *route, secret)[0] for route in ROUTES} == {401}


@pytest.mark.parametrize("name", ["http_port", "metrics_port"])
def test_plaintext_http_redirects_to_https(drone, name):
    port = drone.ports[name]
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as plaintext:
        plaintext.request(
            "GET", "/", headers={"Authorization": f"Bearer {drone.credentials.token}"}
        )
        response = plaintext.getresponse()
    assert (response.status, response.headers["Location"]) == (307, f"https://127.0.0.1:{port}/")


def test_viewer_password_is_read_only(drone):
    password, ports = drone.credentials.viewer_password, drone.ports
    assert (
        b"wingline_"
        in send_https_request(drone, ports["metrics_port"], "GET", "/metrics", password)[1]
    )
    controls = [route for route in ROUTES if re.match("/api/(?!streams)", route[1])]
    assert {
        send_https_request(drone, ports["http_port"], *route, password)[0] for route in controls
    } == {403}


def test_web_server_calls_the_detector_with_the_local_credentials(drone):
    port, token = drone.ports["http_port"], drone.credentials.token
    assert send_https_request(drone, port, "GET", "/api/classes", token)[0] == 200


def test_rtsp_accepts_only_a_digest_for_the_same_connection(drone):
    password = drone.credentials.viewer_password
    port, tls = drone.ports["rtsp_port"], create_tls_context(drone)
    with RtspClient(port, tls=tls) as first, RtspClient(port, tls=tls) as second:
        for method in ("OPTIONS", "DESCRIBE", "SETUP", "PLAY"):
            challenge = first.send_request(method, Transport="RTP/AVP/TCP")
            assert challenge.status == 401
        for invalid in (
            build_digest_header(first, challenge, "wrong"),
            f"Basic viewer:{password}",
            "Digest é",
            "Bearer wrong",
        ):
            assert first.send_request("DESCRIBE", Authorization=invalid).status == 401
        valid = build_digest_header(first, challenge, password)
        assert first.send_request("DESCRIBE", Authorization=valid).status == 200
        assert second.send_request("DESCRIBE", Authorization=valid).status == 401
        unencrypted = "RTP/AVP;unicast;client_port=5000-5001"
        assert first.send_request("SETUP", Transport=unencrypted).status == 461


def test_plaintext_rtsp_redirects_to_tls_whatever_its_credentials(drone):
    authorization = f"Bearer {drone.credentials.token}"
    for method in ("DESCRIBE", "SETUP", "PLAY"):
        with RtspClient(drone.ports["rtsp_port"]) as client:
            response = client.send_request(
                method, Authorization=authorization, Transport="RTP/AVP/TCP"
            )
            assert (response.status, response.body, client.reader.read()) == (302, "", b"")
            assert response.headers["Location"] == drone.rtsp_url


def test_standard_players_play_with_the_password_and_not_without(drone):
    url = drone.rtsp_url.replace("://", f"://viewer:{drone.credentials.viewer_password}@")
    commands = [build_ffmpeg_command(url), build_ffmpeg_command(url.replace("rtsps:", "rtsp:"))]
    commands += [build_gstreamer_command(url, "tcp+udp", "h264", "tls-validation-flags=0")]
    commands += [build_ffmpeg_command(drone.rtsp_url)]
    commands += [build_ffmpeg_command(drone.rtsp_url.replace("://", "://viewer:wrong@"))]
    with ThreadPoolExecutor(len(commands)) as pool:
        results = list(pool.map(run_player, commands))
    assert [bool(result.stdout) for result in results] == [True, True, True, False, False]
    assert all(b"401" in result.stderr for result in results[3:])


def test_probe_data_port_requires_a_session_token_and_ignores_idle_clients(drone):
    data_port = ("127.0.0.1", drone.ports["probe_data_port"])
    with ExitStack() as stack:
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        for packet_type in ProbePacketType:
            udp.sendto(ProbePacket(bytes(16), bytes(8), packet_type, 64).pack(), data_port)
        invalid_client, *_ = (
            stack.enter_context(socket.create_connection(data_port, 30)) for _ in range(10)
        )
        invalid_client.sendall(bytes(16))
        assert invalid_client.recv(1) == b""

        probe = ["probe", drone.get_address("probe"), "--duration=0.1", "--bitrate=1M"]
        refused = run_wingline(*probe)
        assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
        assert "wingline pair" in refused.stderr
        pair_with_host(drone.get_address("fleet"), drone.credentials.pairing_code)
        assert run_wingline(*probe).stdout.count("Mbit/s received") == 2
        with pytest.raises(BlockingIOError):
            udp.recv(100, socket.MSG_DONTWAIT)


def test_paired_relay_needs_no_password_and_authenticates_its_own_clients(drone, tmp_path):
    with pytest.raises(AccessError, match="wingline pair"):
        playable_url(drone.rtsp_url)
    pair_with_host(drone.get_address("planner"), drone.credentials.pairing_code)
    assert drone.credentials.viewer_password not in playable_url(drone.rtsp_url)
    rtsp_port, http_port = allocate_tcp_port(), allocate_tcp_port()
    fuse = [*WINGLINE_COMMAND, "fuse", drone.rtsp_url, "--host=0.0.0.0"]
    fuse += [f"--rtsp-port={rtsp_port}", f"--http-port={http_port}"]
    with run_until_ready(fuse, tmp_path / "log", "Every port needs credentials"):
        ground = SimpleNamespace(credentials=ensure_local_credentials())
        assert (
            send_https_request(ground, http_port, "POST", "/whep/fused", drone.credentials.token)[0]
            == 401
        )
        with RtspClient(rtsp_port, "fused", tls=create_tls_context(ground)) as client:
            assert client.send_request("DESCRIBE").status == 401
        with open_decoded_stream(playable_url(f"rtsp://127.0.0.1:{rtsp_port}/fused")) as frames:
            assert next(frames)


def test_secrets_are_absent_from_logs_responses_and_the_process_list(drone):
    pair_with_host(drone.get_address("streamer"), drone.credentials.pairing_code)
    with StreamerClient(drone.get_address("streamer")) as streamer:
        streamer.configure(
            camera=f"rtsp://admin:{URL_PASSWORD}@127.0.0.1:{allocate_tcp_port()}/live"
        )
        wait_until(lambda: "refused" in streamer.status().camera_problem)
        outputs = [str(streamer.status()), drone.log_path.read_text()]
        streamer.configure(camera="")
    outputs += [str(item.cmdline()) for item in [drone.process, *drone.process.children(True)]]
    credentials = drone.credentials
    for secret in (URL_PASSWORD, credentials.token[4:], credentials.viewer_password):
        assert secret not in "".join(outputs)
