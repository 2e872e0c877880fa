import socket
import subprocess

import pytest
import redis

from tests.support import allocate_tcp_port, require_program, wait_until
from wingline.errors import InputError
from wingline.transport.bus import (
    DETECTIONS_TOPIC,
    HEARTBEATS_TOPIC,
    LINK_ESTIMATE_TOPIC,
    MessageBus,
)
from wingline.transport.embedded_bus import run_embedded_bus
from wingline.v1.bus_pb2 import Detection, Detections, LinkEstimate, Pose

POSE_KEY = "settings:wingline.v1.Pose"


class RedisServer:
    def __init__(self, socket_file=None):
        self.port = 0 if socket_file else allocate_tcp_port()
        self.url = f"unix://{socket_file}" if socket_file else f"redis://127.0.0.1:{self.port}"
        self._socket_options = ["--unixsocket", str(socket_file)] if socket_file else []
        self.start()

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        options += self._socket_options
        self.process = subprocess.Popen(
            [require_program("redis-server"), *options], stdout=subprocess.PIPE
        )
        assert any(b"ready to accept" in line.lower() for line in self.process.stdout)

    def kill(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def server():
    server = RedisServer()
    yield server
    server.kill()


@pytest.fixture(params=["redis", "unix", "embedded"])
def url(request, tmp_path_factory):
    if request.param == "redis":
        yield request.getfixturevalue("server").url
    elif request.param == "unix":
        server = RedisServer(tmp_path_factory.mktemp("bus") / "socket")
        yield server.url
        server.kill()
    else:
        with run_embedded_bus() as url:
            yield url


def publish_until_received(bus, topic, message, received):
    wait_until(lambda: bus.publish(topic, message) or message in received)


def test_messages_arrive_intact_and_in_order(url):
    # The class name contains the bytes that delimit Redis's protocol.
    boxes = [Detection(track_id=number, class_name="é\r\n$") for number in range(300)]
    received = []
    with MessageBus(url, "detector") as sender, MessageBus(url, "roi-streamer") as receiver:
        receiver.subscribe(DETECTIONS_TOPIC, received.append)
        publish_until_received(sender, DETECTIONS_TOPIC, Detections(), received)
        sent = [Detections(frame_sequence=number, detections=boxes) for number in range(1, 31)]
        for message in sent:
            sender.publish(DETECTIONS_TOPIC, message)
        wait_until(lambda: received[-30:] == sent)


def test_settings_persist_across_connections(url):
    with MessageBus(url, "detector") as bus, redis.Redis.from_url(url) as client:
        assert bus.load_settings(Pose) is None
        bus.save_settings(Pose(yaw_deg=12))
        wait_until(lambda: client.exists(POSE_KEY))
    with MessageBus(url, "detector") as bus:
        assert bus.load_settings(Pose) == Pose(yaw_deg=12)


def test_bus_recovers_after_redis_restarts(server):
    received, heartbeats = [], []
    with MessageBus(server.url, "detector") as bus, redis.Redis.from_url(server.url) as client:
        bus.subscribe(LINK_ESTIMATE_TOPIC, received.append)
        bus.subscribe(HEARTBEATS_TOPIC, heartbeats.append)
        bus.save_settings(Pose(yaw_deg=12))
        publish_until_received(bus, LINK_ESTIMATE_TOPIC, LinkEstimate(capacity_bps=1), received)
        server.kill()
        wait_until(lambda: bus.publish(LINK_ESTIMATE_TOPIC, LinkEstimate()) or not bus.is_connected)
        heartbeats.clear()
        server.start()
        publish_until_received(bus, LINK_ESTIMATE_TOPIC, LinkEstimate(capacity_bps=2), received)
        wait_until(lambda: client.exists(POSE_KEY))
        assert wait_until(lambda: heartbeats)[0].service == "detector"


@pytest.mark.timeout(60)
def test_unresponsive_redis_does_not_block_publish():
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        url = f"redis://127.0.0.1:{unresponsive_server.getsockname()[1]}"
        with MessageBus(url, "detector") as bus:
            for _ in range(10_000):
                bus.publish(DETECTIONS_TOPIC, Detections())
            assert not bus.is_connected


def test_corrupt_message_is_dropped(server):
    received = []
    with MessageBus(server.url, "detector") as bus, redis.Redis.from_url(server.url) as client:
        bus.subscribe(LINK_ESTIMATE_TOPIC, received.append)
        wait_until(lambda: client.publish(LINK_ESTIMATE_TOPIC.channel, b"\xff\xff"))
        publish_until_received(bus, LINK_ESTIMATE_TOPIC, LinkEstimate(capacity_bps=1), received)


def test_corrupt_settings_are_ignored(server):
    with MessageBus(server.url, "detector") as bus, redis.Redis.from_url(server.url) as client:
        client.set(POSE_KEY, b"\xff\xff")
        assert bus.load_settings(Pose) is None


def test_malformed_url_is_rejected():
    with pytest.raises(InputError, match="Redis URL"):
        MessageBus("localhost:6379", "detector")
