import json
import random
import select
import socket
import threading
from contextlib import closing, contextmanager

import pytest

from tests.support import allocate_tcp_port, run_wingline, wait_until
from wingline.client.probe import ProbeClient
from wingline.errors import InputError, RefusalError
from wingline.link import packets
from wingline.link.packets import ProbePacket, ProbePacketType
from wingline.link.probe_server import MAX_UNVERIFIED_ECHOES
from wingline.link.transfers import LinkTest
from wingline.runtime.service import ServiceLifetime
from wingline.services import bandwidth_probe
from wingline.transport.addresses import bind_socket
from wingline.transport.bus import HEARTBEATS_TOPIC, LINK_ESTIMATE_TOPIC, MessageBus
from wingline.transport.embedded_bus import run_embedded_bus
from wingline.v1 import probe_pb2, probe_pb2_grpc

NO_COOKIE = bytes(packets.COOKIE_BYTES)
RELAY_HOST = "127.0.0.2"


@pytest.fixture(scope="module")
def redis_url():
    with run_embedded_bus() as url:
        yield url


@pytest.fixture(scope="module")
def ports(redis_url):
    ports = {}
    settings = bandwidth_probe.Settings(redis_url=redis_url, probe_port=0, probe_data_port=0)
    lifetime = ServiceLifetime(ports.update)
    thread = threading.Thread(target=bandwidth_probe.run, args=(settings, lifetime), daemon=True)
    thread.start()
    yield wait_until(lambda: ports)
    lifetime.stop.set()
    thread.join()


@pytest.fixture(scope="module")
def client(ports):
    with ProbeClient(f"127.0.0.1:{ports['probe_port']}") as client:
        yield client


def open_udp_socket():
    udp = bind_socket("127.0.0.1", 0, socket.SOCK_DGRAM)
    udp.settimeout(0.2)
    return udp


def receive_all_packets(udp):
    return list(iter(lambda: packets.receive_packet(udp), None))


@contextmanager
def request_ticket(client, **request):
    events = probe_pb2_grpc.ProbeStub(client.channel).Test(probe_pb2.LinkTestRequest(**request))
    try:
        with client.convert_rpc_errors():
            yield next(events).ticket
    finally:
        events.cancel()


@contextmanager
def run_lossy_relay(data_port, should_drop):
    """Relay UDP between `data_port` on RELAY_HOST and the probe, dropping selected packets."""
    probe_address, stop = ("127.0.0.1", data_port), threading.Event()

    def forward_packets():
        client_address = None
        while not stop.is_set():
            if select.select([udp], [], [], 0.05)[0]:
                content, sender = udp.recvfrom(65535)
                if sender != probe_address:
                    client_address = sender
                if not should_drop(content):
                    udp.sendto(
                        content, client_address if sender == probe_address else probe_address
                    )

    with bind_socket(RELAY_HOST, data_port, socket.SOCK_DGRAM) as udp:
        thread = threading.Thread(target=forward_packets, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


@pytest.mark.parametrize("uplink", [False, True])
def test_tcp_respects_the_bitrate_and_reports_no_loss(client, uplink):
    report = client.test(LinkTest(uplink=uplink, duration_s=0.2, bitrate_bps=1e6))
    assert 0 < report.received_bps < 1.1e6
    assert report.round_trip_ms > 0
    assert report.loss_fraction is None


@pytest.mark.slow
@pytest.mark.parametrize("uplink", [False, True])
def test_udp_with_35_percent_loss_reports_the_received_rate(client, ports, monkeypatch, uplink):
    drop_flags = []

    def should_drop(content):
        if len(content) != 500:
            return False
        drop_flags.append(len(drop_flags) % 20 >= 13)
        return drop_flags[-1]

    test = LinkTest(udp=True, uplink=uplink, duration_s=0.4, bitrate_bps=1e6, packet_bytes=500)
    monkeypatch.setattr(client, "host", RELAY_HOST)  # The open gRPC channels are unaffected.
    with run_lossy_relay(ports["probe_data_port"], should_drop):
        report = client.test(test)
    assert report.loss_fraction == pytest.approx(sum(drop_flags) / len(drop_flags))
    assert report.loss_fraction == pytest.approx(0.35, abs=0.1)
    assert report.received_bps <= 1.001 * report.sent_bps * (1 - report.loss_fraction)


def test_an_unverified_address_gets_only_limited_echoes(client):
    with (
        request_ticket(client, udp=True) as ticket,
        open_udp_socket() as caller,
        open_udp_socket() as other,
    ):
        probe = ("127.0.0.1", ticket.data_port)
        for packet_type in [ProbePacketType.START, ProbePacketType.TRAIN] + [
            ProbePacketType.PING
        ] * 100:
            caller.sendto(ProbePacket(ticket.token, NO_COOKIE, packet_type, 64).pack(), probe)
        echoes = wait_until(lambda: receive_all_packets(caller))
        assert len(echoes) <= MAX_UNVERIFIED_ECHOES
        assert {(echo.packet.packet_type, echo.size_bytes) for echo in echoes} == {
            (ProbePacketType.PING, len(echoes[0].packet.pack()))
        }
        # The cookie is valid only from the address that it was sent to.
        other.sendto(echoes[0].packet._replace(packet_type=ProbePacketType.START).pack(), probe)
        assert not receive_all_packets(other)


def test_traffic_stops_when_the_call_ends(client):
    with open_udp_socket() as caller:
        with request_ticket(client, udp=True, duration_s=60) as ticket:
            probe = ("127.0.0.1", ticket.data_port)
            caller.sendto(ProbePacket(ticket.token, NO_COOKIE, ProbePacketType.PING).pack(), probe)
            echo = wait_until(lambda: packets.receive_packet(caller)).packet
            caller.sendto(echo._replace(packet_type=ProbePacketType.START).pack(), probe)
            wait_until(
                lambda: (
                    (arrival := packets.receive_packet(caller))
                    and arrival.packet.packet_type == ProbePacketType.DATA
                )
            )
        assert len(receive_all_packets(caller)) < 1000


@pytest.mark.slow
def test_invalid_datagrams_are_ignored(client):
    rng = random.Random(0)
    with request_ticket(client, udp=True) as ticket, open_udp_socket() as sender:
        for size in range(100):
            sender.sendto(rng.randbytes(size), ("127.0.0.1", ticket.data_port))
        assert not receive_all_packets(sender)
    assert client.test(LinkTest(udp=True, duration_s=0.1)).received_bps > 0


def test_one_test_runs_at_a_time(client):
    with request_ticket(client, udp=True), pytest.raises(RefusalError, match="another test"):
        client.test(LinkTest())


@pytest.mark.parametrize(
    "field", [{"duration_s": 61}, {"bitrate_bps": float("nan")}, {"packet_bytes": 1}]
)
def test_the_server_rejects_requests_outside_its_limits(client, field):
    with pytest.raises(InputError, match=next(iter(field))), request_ticket(client, **field):
        pass


@pytest.mark.slow
def test_a_watchers_estimates_reach_the_bus(client, redis_url):
    received, heartbeats = [], []
    with MessageBus(redis_url, "roi-streamer") as bus, closing(client.watch()) as estimates:
        bus.subscribe(LINK_ESTIMATE_TOPIC, received.append)
        bus.subscribe(HEARTBEATS_TOPIC, heartbeats.append)
        wait_until(lambda: heartbeats)
        estimate = next(estimates)
        assert wait_until(lambda: received)[0].capacity_bps == estimate.capacity_bps > 0


@pytest.mark.slow
def test_the_command_measures_both_directions(client):
    options = ["--udp", "--bitrate", "400k", "--duration", "0.2", "--json"]
    result = run_wingline("probe", client.address, *options)
    down, up = map(json.loads, result.stdout.splitlines())
    assert (down["uplink"], up["uplink"]) == (False, True)
    assert 0 < down["received_bps"] <= down["sent_bps"] < 450_000


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [([], 1, "cannot reach"), (["--bitrate", "fast"], 2, "not a bit rate")],
)
def test_the_commands_errors_are_short(options, status, message):
    result = run_wingline("probe", f"127.0.0.1:{allocate_tcp_port()}", *options)
    assert (result.returncode, len(result.stderr.splitlines())) == (status, 1)
    assert message in result.stderr
