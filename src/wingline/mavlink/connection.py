"""A MAVLink 2 connection, the vehicles on it, and requests with retransmission."""

import re
import socket
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pymavlink import mavutil
from pymavlink.dialects.v20 import common as mav

from wingline.errors import InputError, RefusalError, WinglineError
from wingline.mavlink.autopilots import Autopilot

RESPONSE_TIMEOUT_S = 0.75
MAX_ATTEMPTS = 10  # By default they exceed PX4's 5 s timeout of an unfinished transfer.

_GROUND_STATION_IDS = 255, mav.MAV_COMP_ID_MISSIONPLANNER
_ONBOARD_IDS = 253, mav.MAV_COMP_ID_ONBOARD_COMPUTER  # The vehicle's system id replaces 253.
_NETWORK_PATTERN = re.compile(r"(udpin|udpout|tcp):(?://)?([\w.-]+):(\d{1,5})")
_SERIAL_PATTERN = re.compile(r"(?:serial://)?(.+?)(?:[,:](\d+))?")
_DEFAULT_BAUD = 57600
_POLL_INTERVAL_S = 0.05
_MAX_SENDER_COUNT = 256
REBIND_TIMEOUT_S = 3.0  # After a restart, an autopilot or a router may send from another port.
_CONNECT_TIMEOUT_S = 3.0

type _Sender = tuple[str, int] | None  # The source of a UDP datagram.


class ResponseTimeoutError(WinglineError):
    """No attempt of a request got a response."""


@dataclass
class Vehicle:
    """The last state received from one autopilot."""

    connection: MavlinkConnection
    system_id: int
    component_id: int
    autopilot: Autopilot = "px4"  # Every firmware except ArduPilot is treated as PX4.
    is_armed: bool = False
    position_deg: tuple[float, float] | None = None  # Latitude, longitude.
    altitude_m: float = 0  # Above sea level.
    heartbeat_time_s: float = 0
    sender: _Sender = None

    def __str__(self) -> str:
        return f"system {self.system_id} on {self.connection.address}"

    @property
    def target_ids(self) -> tuple[int, int]:
        return self.system_id, self.component_id

    def is_sender(self, message: Any) -> bool:
        return (message.get_srcSystem(), message.get_srcComponent()) == self.target_ids

    def send_command(self, command: int, *parameters: float) -> None:
        """Send a COMMAND_LONG once. Omitted parameters are 0."""
        parameters += (0,) * (7 - len(parameters))
        self.connection.protocol.command_long_send(*self.target_ids, command, 0, *parameters)

    def send_request(
        self, description: str, send: Callable[[], None], is_response: Callable[[Any], bool]
    ) -> Any:
        """Call `send` until `is_response` accepts a message from this autopilot, and return that.

        Raises `RefusalError` if the vehicle is armed. `description` names the request in errors.
        """
        timeout_s = self.connection.response_timeout_s
        for _ in range(MAX_ATTEMPTS):
            send()
            deadline_s = time.monotonic() + timeout_s
            while (remaining_s := deadline_s - time.monotonic()) > 0:
                message = self.connection.receive_message(remaining_s)
                if self.is_armed:
                    raise RefusalError(f"{self} was armed during the upload")
                if message and self.is_sender(message) and is_response(message):
                    return message
        raise ResponseTimeoutError(
            f"{self} did not confirm {description} within {MAX_ATTEMPTS * timeout_s:g} s"
        )


class MavlinkConnection:
    """A connection to udpin:HOST:PORT, udpout:HOST:PORT, tcp:HOST:PORT or DEVICE[,BAUD].

    With `is_onboard` it identifies as an on-board computer: a ground station's heartbeats would
    mask the loss of the real ground station from the autopilot's failsafe.

    Over UDP, a vehicle is bound to the sender of its first heartbeat, and messages that carry its
    system id from any other sender are dropped.
    """

    def __init__(
        self, address: str, is_onboard: bool = False, response_timeout_s: float = RESPONSE_TIMEOUT_S
    ) -> None:
        self.address, self.response_timeout_s = address, response_timeout_s
        self.vehicles: dict[int, Vehicle] = {}
        try:
            self._port = _open_port(address)
        except OSError as error:
            raise WinglineError(f"cannot open {address}: {error.strerror or error}") from error
        source_ids = _ONBOARD_IDS if is_onboard else _GROUND_STATION_IDS
        self.protocol = mav.MAVLink(self._port, *source_ids)
        self._mav_type = mav.MAV_TYPE_ONBOARD_CONTROLLER if is_onboard else mav.MAV_TYPE_GCS
        self._parsers: dict[_Sender, Any] = {}  # A message may span datagrams.
        self._pending_messages: deque[Any] = deque()
        self._sender: _Sender = None  # Of `_pending_messages`.
        self._heartbeat_time_s = -1.0

    def close(self) -> None:
        self._port.close()

    def receive_message(self, timeout_s: float) -> Any:
        """Return the next message, or None after `timeout_s`. Send a heartbeat every second."""
        deadline_s = time.monotonic() + timeout_s
        while True:
            while self._pending_messages:
                if self._accept_message(message := self._pending_messages.popleft()):
                    return message
            now_s = time.monotonic()
            if now_s - self._heartbeat_time_s >= 1:
                self._heartbeat_time_s = now_s
                self.protocol.heartbeat_send(self._mav_type, mav.MAV_AUTOPILOT_INVALID, 0, 0, 0)
            if data := self._port.recv(4096):
                self._parse_data(data)
            elif now_s < deadline_s:
                self._port.select(min(deadline_s - now_s, _POLL_INTERVAL_S))
            # Data that yields no message must not extend the timeout indefinitely.
            if now_s >= deadline_s + (_POLL_INTERVAL_S if data else 0):
                return None

    def has_queued_data(self) -> bool:
        return bool(self._pending_messages or self._port.select(0))

    def request_positions(self) -> None:
        for vehicle in self.vehicles.values():
            if vehicle.position_deg is None:
                vehicle.send_command(
                    mav.MAV_CMD_REQUEST_MESSAGE, mav.MAVLINK_MSG_ID_GLOBAL_POSITION_INT
                )

    def _parse_data(self, data: bytes) -> None:
        self._sender = getattr(self._port, "sender", None)
        if not (parser := self._parsers.pop(self._sender, None)):
            parser = mav.MAVLink(None)
            parser.robust_parsing = True
        self._parsers[self._sender] = parser
        if len(self._parsers) > _MAX_SENDER_COUNT:
            del self._parsers[next(iter(self._parsers))]  # The least recently used.
        self._pending_messages.extend(parser.parse_buffer(data) or ())

    def _accept_message(self, message: Any) -> bool:
        """Update the message's vehicle. Return False if another sender uses its system id."""
        system, component = message.get_srcSystem(), message.get_srcComponent()
        is_heartbeat = message.get_type() == "HEARTBEAT"
        if is_heartbeat and message.autopilot != mav.MAV_AUTOPILOT_INVALID:
            self.vehicles.setdefault(system, Vehicle(self, system, component, sender=self._sender))
        if not (vehicle := self.vehicles.get(system)):
            return True
        if self._sender != vehicle.sender:
            if not (is_heartbeat and vehicle.is_sender(message) and self._can_rebind(vehicle)):
                return False
            vehicle.sender = self._sender
        if vehicle.is_sender(message):
            self._update_vehicle(vehicle, message)
        return True

    def _can_rebind(self, vehicle: Vehicle) -> bool:
        """Allow a new sender once the old one is silent, and while armed only on the same host."""
        is_silent = time.monotonic() - vehicle.heartbeat_time_s > REBIND_TIMEOUT_S
        hosts = {sender[0] for sender in (self._sender, vehicle.sender) if sender}
        return is_silent and (len(hosts) == 1 or not vehicle.is_armed)

    @staticmethod
    def _update_vehicle(vehicle: Vehicle, message: Any) -> None:
        message_type = message.get_type()
        if message_type == "HEARTBEAT":
            is_ardupilot = message.autopilot == mav.MAV_AUTOPILOT_ARDUPILOTMEGA
            vehicle.autopilot = "ardupilot" if is_ardupilot else "px4"
            vehicle.is_armed = bool(message.base_mode & mav.MAV_MODE_FLAG_SAFETY_ARMED)
            vehicle.heartbeat_time_s = time.monotonic()
        elif message_type == "GLOBAL_POSITION_INT":
            has_fix = message.lat or message.lon
            vehicle.position_deg = (message.lat / 1e7, message.lon / 1e7) if has_fix else None
            vehicle.altitude_m = message.alt / 1000


def _open_port(address: str) -> Any:
    """Open `address` without pymavlink's parser, which also runs programs and replays logs."""
    if (network := _NETWORK_PATTERN.fullmatch(address)) and int(network[3]) < 2**16:
        endpoint = f"{network[2]}:{network[3]}"
        if network[1] == "tcp":
            return _TcpPort(endpoint, retries=0)
        return _UdpPort(endpoint, input=network[1] == "udpin")
    serial = _SERIAL_PATTERN.fullmatch(address)
    if serial and (re.fullmatch(r"COM\d+", serial[1]) or Path(serial[1]).is_char_device()):
        return mavutil.mavserial(serial[1], baud=int(serial[2] or _DEFAULT_BAUD))
    raise InputError(
        f"{address!r} is not udpin:HOST:PORT, udpout:HOST:PORT, tcp:HOST:PORT or a serial "
        "DEVICE[,BAUD]"
    )


class _UdpPort(mavutil.mavudp):  # type: ignore[misc]
    """Records the `sender` of the last datagram, which pymavlink discards."""

    sender: _Sender = None

    def recv(self, size: int) -> bytes:
        try:
            data, self.sender = self.port.recvfrom(mavutil.UDP_MAX_PACKET_LEN)
        except BlockingIOError, ConnectionError:
            return b""
        if self.udp_server and len(self.clients) < _MAX_SENDER_COUNT:
            self.clients.add(self.sender)
        return data


class _TcpPort(mavutil.mavtcp):  # type: ignore[misc]
    def do_connect(self) -> None:
        """Connect with a timeout: the kernel's own would block the caller for minutes."""
        self.port = socket.create_connection(self.destination_addr, _CONNECT_TIMEOUT_S)
        self.port.setblocking(False)
        self.port.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def handle_eof(self) -> None:
        raise WinglineError("the peer closed the TCP link")

    handle_disconnect = handle_eof
