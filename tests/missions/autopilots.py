"""Fake vehicles on loopback: MAVSDK's mission server, and a scripted ArduPilot with packet loss."""

import math
import socket
import threading
from contextlib import contextmanager

from mavsdk import Configuration, Mavsdk
from mavsdk.plugins.action_server import ActionServer
from mavsdk.plugins.mission_raw_server import MissionRawServer
from mavsdk.plugins.param_server import ParamServer
from mavsdk.plugins.telemetry_server import Heading, Position, TelemetryServer, VelocityNed
from pymavlink.dialects.v20 import common as mav

from wingline.mavlink.parameters import list_assumed_parameters
from wingline.missions.checking.tracks import resolve_dynamics
from wingline.missions.settings import SafetyRules

# Default values. ArduCopter's fence types are the ceiling, the circle and the polygons.
PX4_FENCE_PARAMETERS = {"GF_ACTION": 2, "GF_MAX_HOR_DIST": 0.0, "GF_MAX_VER_DIST": 0.0}
ARDUPILOT_FENCE_PARAMETERS = {
    "FENCE_ENABLE": 0,
    "FENCE_AUTOENABLE": 0,
    "FENCE_TYPE": 7,
    "FENCE_ACTION": 1,
    "FENCE_RADIUS": 300.0,
    "FENCE_ALT_MAX": 100.0,
    "FENCE_ALT_MAX_TP": 1,
}


def get_assumed_parameters(autopilot, name_index=0):
    """Return the assumed values. `name_index` is 0 for the newest firmware, -1 for the oldest."""
    return {
        name: float(assumed.value / scale)
        for assumed in list_assumed_parameters(
            autopilot, resolve_dynamics(autopilot, SafetyRules())
        )
        for name, scale in [assumed.names[name_index]]
    }


def find_free_udp_port():
    with socket.socket(type=socket.SOCK_DGRAM) as udp_socket:
        udp_socket.bind(("127.0.0.1", 0))
        return udp_socket.getsockname()[1]


@contextmanager
def run_periodically(action, interval_s):
    stop_event = threading.Event()

    def run_loop():
        while not stop_event.wait(interval_s):
            action()

    thread = threading.Thread(target=run_loop)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


@contextmanager
def run_mavsdk_vehicle(port, geo_point, system_id=1, armed=False, scheme="udpout", parameters=None):
    """Run a PX4-like vehicle, and yield its received item lists. `parameters` override defaults."""
    received = []
    with Mavsdk(Configuration.create_manual(system_id, 1, True)) as sdk:
        component = sdk.server_component()
        missions, telemetry = MissionRawServer(component), TelemetryServer(component)
        missions.subscribe_incoming_mission(lambda _, plan, __: received.append(plan.mission_items))
        server = ParamServer(component)
        server.set_protocol(False)
        values = get_assumed_parameters("px4") | PX4_FENCE_PARAMETERS | (parameters or {})
        for name, value in values.items():
            provide = server.provide_param_int if type(value) is int else server.provide_param_float
            provide(name, value)
        actions = ActionServer(component)
        actions.set_armed_state(armed)
        sdk.add_any_connection(f"{scheme}://127.0.0.1:{port}")
        state = Position(*geo_point[:2], 0, 0), VelocityNed(), Heading(0)
        with run_periodically(lambda: telemetry.publish_position(*state), 0.1):
            yield received


class ScriptedArduPilot:
    """Implements ArduCopter's mission and parameter protocols.

    One message of each of `dropped_message_types` is dropped, in either direction, and so is any
    message for which `is_dropped` returns true.
    """

    def __init__(
        self,
        port,
        geo_point,
        dropped_message_types=(),
        altitude_error_m=0,
        parameters=None,
        system_id=7,
        is_dropped=lambda: False,
    ):
        self.socket = socket.socket(type=socket.SOCK_DGRAM)
        self.socket.bind(("127.0.0.1", 0))
        self.socket.settimeout(0.1)
        self.station_address, self.geo_point = ("127.0.0.1", port), geo_point
        self.dropped_message_types = list(dropped_message_types)
        self.altitude_error_m = altitude_error_m
        self._is_dropped = is_dropped
        self.protocol = mav.MAVLink(self, system_id, 1)
        self.parameters = get_assumed_parameters("ardupilot") | ARDUPILOT_FENCE_PARAMETERS
        self.parameters |= parameters or {}
        self.read_only_names = set()
        self.item_lists = {list_type: [] for list_type in range(3)}
        self.current_index = 0
        self.received_messages = []
        self._expected_count = self._list_type = None  # None outside an upload.

    @property
    def mission_items(self):
        return self.item_lists[mav.MAV_MISSION_TYPE_MISSION]

    @property
    def write_requests(self):
        """The received messages that change the vehicle."""
        types = "MISSION_COUNT", "MISSION_SET_CURRENT", "PARAM_SET"
        return [message for message in self.received_messages if message.get_type() in types]

    def write(self, packet):
        if not self._should_drop(mav.MAVLink(None).decode(bytearray(packet))):
            self.socket.sendto(packet, self.station_address)

    @contextmanager
    def run_in_background(self):
        with self.socket, run_periodically(self._process_messages, 0):
            yield self

    def _should_drop(self, message):
        if message.get_type() not in self.dropped_message_types:
            return self._is_dropped()
        self.dropped_message_types.remove(message.get_type())
        return True

    def _process_messages(self):
        try:
            messages = self.protocol.parse_buffer(self.socket.recv(4096)) or []
        except TimeoutError:
            messages = []
            self.protocol.heartbeat_send(2, mav.MAV_AUTOPILOT_ARDUPILOTMEGA, 0, 0, 0)
            self.protocol.mission_current_send(self.current_index)
            if self._expected_count is not None:
                self._request_next_item()
        for message in messages:
            self.received_messages.append(message)
            if not self._should_drop(message):
                self._respond(message)

    def _respond(self, message):
        list_type = getattr(message, "mission_type", None)
        match message.get_type():
            case "COMMAND_LONG" if message.command == mav.MAV_CMD_REQUEST_MESSAGE:
                degrees = [round(value * 1e7) for value in self.geo_point[:2]]
                self.protocol.global_position_int_send(0, *degrees, *[0] * 6)
            case "COMMAND_LONG":
                self.protocol.command_ack_send(message.command, mav.MAV_RESULT_ACCEPTED)
            case "MISSION_REQUEST_LIST":
                self.protocol.mission_count_send(
                    255, 190, len(self.item_lists[list_type]), list_type
                )
            case "MISSION_REQUEST_INT":
                item = self.item_lists[list_type][message.seq]
                item.target_system = 255
                self.protocol.send(item)
            case "MISSION_COUNT":
                self.item_lists[list_type], self._expected_count = [], message.count
                self._list_type = list_type
                self._request_next_item()
            case "MISSION_ITEM_INT":
                if (result := self._store_item(message, self.item_lists[list_type])) is not None:
                    self.protocol.mission_ack_send(255, 190, result, list_type)
            case "MISSION_SET_CURRENT":
                self.current_index = max(message.seq, 1)
                self.protocol.mission_current_send(message.seq)
            case "PARAM_REQUEST_READ" | "PARAM_SET" if message.param_id in self.parameters:
                self._respond_to_parameter(message, message.param_id)

    def _request_next_item(self):
        self.protocol.mission_request_send(
            255, 190, len(self.item_lists[self._list_type]), self._list_type
        )

    def _respond_to_parameter(self, message, name):
        value_type = type(self.parameters[name])
        if message.get_type() == "PARAM_SET" and name not in self.read_only_names:
            self.parameters[name] = value_type(message.param_value)
        code = mav.MAV_PARAM_TYPE_INT32 if value_type is int else mav.MAV_PARAM_TYPE_REAL32
        self.protocol.param_value_send(name.encode(), self.parameters[name], code, 1000, 65535)

    def _store_item(self, item, items):
        """Store `item`, and return the result to acknowledge, if any."""
        if self._expected_count is None:
            return mav.MAV_MISSION_ERROR
        if any(map(math.isnan, (item.param1, item.param2, item.param3, item.param4))):
            return mav.MAV_MISSION_INVALID_PARAM4
        if item.seq != len(items):
            return mav.MAV_MISSION_INVALID_SEQUENCE
        if items is self.mission_items:
            item.z = 584 if item.seq == 0 else item.z + self.altitude_error_m
        items.append(item)
        if len(items) < self._expected_count:
            self._request_next_item()
            return None
        self._expected_count = None
        return mav.MAV_MISSION_ACCEPTED
