"""The pilot of a real-time flight: arms, records the true track, and injects vehicle faults."""

import fcntl
import math
import queue
import socket
import struct
import threading
import time

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from tests.simulators.namespace import require_namespace
from tests.simulators.process import get_ports
from wingline.mavlink.control.modes import get_mode_name, get_mode_parameters
from wingline.mavlink.parameter_protocol import AutopilotParameter, encode_parameter_value

_SIOCGSTAMP = 0x8906  # The kernel's receive time, which a busy reader does not delay.
_TRUTH_INTERVAL_US = 100_000
_TRUTH_MESSAGE_IDS = {
    "ardupilot": mavlink.MAVLINK_MSG_ID_SIM_STATE,
    "px4": mavlink.MAVLINK_MSG_ID_HIL_STATE_QUATERNION,
}
_SETUP_INTERVAL_S = 3


class RealTimePilot:
    """`samples` has true (unix_time_s, latitude_deg, longitude_deg, altitude_m) rows."""

    def __init__(self, autopilot, instance):
        require_namespace()
        self.autopilot = autopilot
        self.samples, self.events = [], []  # Events are (unix_time_s, text).
        self.is_armed, self.mode = False, ""
        self.heading_deg = 0.0  # The true one.
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", get_ports(instance)[0]))
        self._socket.settimeout(0.1)
        self._peer, self._requests = None, queue.SimpleQueue()
        self._protocol = mavlink.MAVLink(self, 255, mavlink.MAV_COMP_ID_MISSIONPLANNER)
        self._protocol.robust_parsing = True
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self):
        self._stop.set()
        self._thread.join()
        self._socket.close()

    def write(self, packet):
        if self._peer:
            self._socket.sendto(packet, self._peer)

    def send_command(self, command, *parameters):
        parameters += (0,) * (7 - len(parameters))
        self._requests.put(("command_long", 1, 1, command, 0, *parameters))

    def set_mode(self, mode):
        flag = mavlink.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED
        self.send_command(
            mavlink.MAV_CMD_DO_SET_MODE, flag, *get_mode_parameters(self.autopilot, mode)
        )

    def set_parameter(self, name, value):
        value_type = mavlink.MAV_PARAM_TYPE_REAL32
        encoded = encode_parameter_value(self.autopilot, AutopilotParameter(name, value))
        self._requests.put(("param_set", 1, 1, name.encode(), encoded, value_type))

    def request_arming(self):
        """Arm in a mode that needs a position, so that it fails until the estimator settles."""
        self.set_mode("LOITER" if self.autopilot == "ardupilot" else "HOLD")
        self.send_command(mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 1)

    def _run(self):
        setup_time_s = 0
        while not self._stop.is_set():
            # ArduCopter discards message intervals that are set while it boots.
            if not self.is_armed and time.time() - setup_time_s > _SETUP_INTERVAL_S:
                setup_time_s, message_id = time.time(), _TRUTH_MESSAGE_IDS[self.autopilot]
                command = mavlink.MAV_CMD_SET_MESSAGE_INTERVAL
                self.send_command(command, message_id, _TRUTH_INTERVAL_US)
            while not self._requests.empty():
                name, *fields = self._requests.get()
                getattr(self._protocol, f"{name}_send")(*fields)
            try:
                data, self._peer = self._socket.recvfrom(4096)
            except TimeoutError:
                continue
            seconds, microseconds = struct.unpack(
                "ll", fcntl.ioctl(self._socket, _SIOCGSTAMP, bytes(16))
            )
            for message in self._protocol.parse_buffer(data) or ():
                self._handle_message(message, seconds + microseconds / 1e6)

    def _handle_message(self, message, time_s):
        match message.get_type():
            case "SIM_STATE":
                self.heading_deg = math.degrees(message.yaw)
                self.samples.append(
                    (time_s, message.lat_int / 1e7, message.lon_int / 1e7, message.alt)
                )
            case "HIL_STATE_QUATERNION":
                w, x, y, z = message.attitude_quaternion
                yaw = math.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
                self.heading_deg = math.degrees(yaw)
                self.samples.append(
                    (time_s, message.lat / 1e7, message.lon / 1e7, message.alt / 1e3)
                )
            case "HEARTBEAT" if message.autopilot != mavlink.MAV_AUTOPILOT_INVALID:
                is_armed = bool(message.base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED)
                mode = get_mode_name(self.autopilot, message.custom_mode)
                if (is_armed, mode) != (self.is_armed, self.mode):
                    self.events.append((time_s, f"{'armed' if is_armed else 'disarmed'} {mode}"))
                self.is_armed, self.mode = is_armed, mode
                self._protocol.heartbeat_send(
                    mavlink.MAV_TYPE_GCS, mavlink.MAV_AUTOPILOT_INVALID, 0, 0, 0
                )
            case "STATUSTEXT":
                self.events.append((time_s, message.text))
