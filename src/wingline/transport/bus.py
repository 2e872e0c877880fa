"""The on-board message bus: protobuf over Redis. Only `load_settings` blocks on Redis."""

import logging
import queue
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any

import redis
from google.protobuf.message import DecodeError, Message
from prometheus_client import Gauge
from redis.backoff import NoBackoff
from redis.retry import Retry

from wingline.errors import InputError
from wingline.v1 import bus_pb2

log = logging.getLogger(__name__)

_SOCKET_TIMEOUT_S = 2.0
_RETRY_INTERVAL_S = 0.25
_HEARTBEAT_INTERVAL_S = 1.0
# A subscription sends nothing, so it needs a ping to detect that the server was replaced.
_HEALTH_CHECK_INTERVAL_S = 2
_SAVE_TIMEOUT_S = 1.0
_SEND_QUEUE_SIZE = 256
_SETTINGS_VERSION = 1
_CONNECTED_GAUGE = Gauge("wingline_bus_connected", "1 while this service is connected to Redis.")


@dataclass(frozen=True)
class Topic[M: Message]:
    channel: str
    message_type: type[M]


DETECTIONS_TOPIC = Topic("wingline.v1.detections", bus_pb2.Detections)
LINK_ESTIMATE_TOPIC = Topic("wingline.v1.link", bus_pb2.LinkEstimate)
POSE_TOPIC = Topic("wingline.v1.pose", bus_pb2.Pose)
HEARTBEATS_TOPIC = Topic("wingline.v1.heartbeats", bus_pb2.Heartbeat)


class MessageBus(AbstractContextManager["MessageBus"]):
    """A Redis connection that reconnects automatically.

    Messages published while Redis is unreachable are dropped, not delivered late.
    With `service=None`, it sends no heartbeats and does not log connection changes.
    """

    def __init__(self, url: str, service: str | None) -> None:
        try:
            self._redis = _create_client(url)
            self._redis.connection_pool.make_connection()  # Validates the URL's options.
        except ValueError, TypeError:  # The message may contain part of a password.
            raise InputError("bad Redis URL: expected redis://HOST:PORT or unix://PATH") from None
        self.is_connected = False
        self._url, self._service = url, service
        if service:
            _CONNECTED_GAUGE.set_function(lambda: self.is_connected)
        self._start_time_ns = time.time_ns()
        self._send_queue: queue.Queue[tuple[str, bytes]] = queue.Queue(_SEND_QUEUE_SIZE)
        self._saved_settings: dict[str, bytes] = {}
        self._synced_settings: dict[str, bytes] = {}
        self._settings_synced = threading.Condition()
        self._closed = threading.Event()
        self._sender = threading.Thread(target=self._run_sender, name="bus", daemon=True)
        self._sender.start()

    def publish[M: Message](self, topic: Topic[M], message: M) -> None:
        with suppress(queue.Full):
            self._send_queue.put_nowait((topic.channel, message.SerializeToString()))

    def subscribe[M: Message](self, topic: Topic[M], callback: Callable[[M], object]) -> None:
        """Call `callback` with each later message on `topic`, on a dedicated thread."""
        threading.Thread(
            target=self._run_subscription, args=(topic, callback), name=topic.channel, daemon=True
        ).start()

    def save_settings(self, settings: Message) -> None:
        """Store live settings in Redis, and store them again if Redis restarts.

        While connected, wait briefly for the write, so that a confirmed setting survives a crash.
        """
        stored = bus_pb2.StoredSettings(
            format_version=_SETTINGS_VERSION, settings=settings.SerializeToString()
        )
        key, content = _get_settings_key(type(settings)), stored.SerializeToString()
        self._saved_settings[key] = content
        self._wake_sender()
        with self._settings_synced:
            self._settings_synced.wait_for(
                lambda: not self.is_connected or self._synced_settings.get(key) == content,
                _SAVE_TIMEOUT_S,
            )

    def load_settings[M: Message](self, settings_type: type[M]) -> M | None:
        """Return the last saved settings of `settings_type`, or None. Call once, at startup."""
        key = _get_settings_key(settings_type)
        try:
            content: Any = self._redis.get(key)
            if content is None:
                return None
            stored = bus_pb2.StoredSettings.FromString(content)
            if stored.format_version != _SETTINGS_VERSION:
                raise DecodeError(f"unsupported format_version={stored.format_version}")
            settings = settings_type.FromString(stored.settings)
        except (redis.RedisError, DecodeError) as error:
            log.warning("cannot load the live settings from Redis: %s", error)
            return None
        self._saved_settings.setdefault(key, content)
        return settings

    def close(self) -> None:
        self._closed.set()
        self._wake_sender()
        self._sender.join(_RETRY_INTERVAL_S)

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _wake_sender(self) -> None:
        self.publish(HEARTBEATS_TOPIC, self._build_heartbeat())

    def _send(self, channel: str, content: bytes) -> None:
        if self._service or channel != HEARTBEATS_TOPIC.channel:
            self._redis.publish(channel, content)

    def _build_heartbeat(self) -> bus_pb2.Heartbeat:
        return bus_pb2.Heartbeat(
            service=self._service, time_ns=time.time_ns(), start_time_ns=self._start_time_ns
        )

    def _run_sender(self) -> None:
        has_warned = False
        while True:
            try:
                self._redis.ping()
                if self._service and has_warned:
                    log.info("reconnected to the bus")
                self.is_connected, has_warned = True, False
                self._send_until_closed()
                break
            except redis.RedisError as error:
                if self._closed.is_set():
                    break
                if self._service and not has_warned:
                    log.warning("the bus is unreachable, retrying: %s", error)
                self.is_connected, has_warned = False, True
            self._closed.wait(_RETRY_INTERVAL_S)
            while not self._send_queue.empty():
                self._send_queue.get_nowait()
        self._redis.close()

    def _send_until_closed(self) -> None:
        next_heartbeat_s = 0.0
        while not (self._closed.is_set() and self._send_queue.empty()):
            if time.monotonic() >= next_heartbeat_s:
                next_heartbeat_s = time.monotonic() + _HEARTBEAT_INTERVAL_S
                self._send(HEARTBEATS_TOPIC.channel, self._build_heartbeat().SerializeToString())
                # The client reconnects silently to a Redis that restarted empty between calls.
                self._synced_settings.clear()
            with suppress(queue.Empty):
                wait_s = max(0.0, next_heartbeat_s - time.monotonic())
                self._send(*self._send_queue.get(timeout=wait_s))
            for key, content in self._saved_settings.copy().items():
                if self._synced_settings.get(key) != content:
                    self._redis.set(key, content)
                    with self._settings_synced:
                        self._synced_settings[key] = content
                        self._settings_synced.notify_all()

    def _run_subscription(self, topic: Topic[Any], callback: Callable[[Any], object]) -> None:
        # Closing a client closes all of its sockets, so this thread must not use the sender's.
        while not self._closed.is_set():
            try:
                with (
                    _create_client(self._url) as client,
                    client.pubsub(ignore_subscribe_messages=True) as subscription,
                ):
                    subscription.subscribe(topic.channel)
                    while not self._closed.is_set():
                        if item := subscription.get_message(timeout=_RETRY_INTERVAL_S):
                            _dispatch_message(topic, item["data"], callback)
            except redis.RedisError:
                self._closed.wait(_RETRY_INTERVAL_S)


def _create_client(url: str) -> redis.Redis:
    return redis.Redis.from_url(
        url,
        protocol=2,
        health_check_interval=_HEALTH_CHECK_INTERVAL_S,
        socket_timeout=_SOCKET_TIMEOUT_S,
        socket_connect_timeout=_SOCKET_TIMEOUT_S,
        retry=Retry(NoBackoff(), 0),
    )


def _get_settings_key(settings_type: type[Message]) -> str:
    return f"settings:{settings_type.DESCRIPTOR.full_name}"


def _dispatch_message(topic: Topic[Any], content: bytes, callback: Callable[[Any], object]) -> None:
    try:
        callback(topic.message_type.FromString(content))
    except Exception as error:  # An invalid message must not end the subscription.
        log.warning("dropped a message on %s: %r", topic.channel, error)
