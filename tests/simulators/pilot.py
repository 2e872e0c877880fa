"""A scripted pilot that arms, starts the mission and records it. Wingline never arms a vehicle."""

import time

from pymavlink import mavutil
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from tests.simulators.namespace import require_namespace
from tests.simulators.process import MAVLINK_ADDRESS

RECEIVE_TIMEOUT_S = 60  # Wall-clock time. Every other time here is simulated.
COMMAND_TIMEOUT_S = 120
COMMAND_RETRY_S = 3
FLIGHT_TIMEOUT_S = 3600
# Neither ground truth message has a timestamp, so it takes that of the latest position estimate.
_CLOCK_INTERVAL_US = 100_000
_TRUTH_INTERVAL_US = 200_000
_BOOT_TIME_S = 8
_SPOOL_UP_TIME_S = 4
_ARDUCOPTER_GUIDED = 4
_PX4_AUTO_MISSION = 4, 4


class Pilot:
    """`position_samples` has true (time_s, latitude_deg, longitude_deg, altitude_m) rows."""

    def __init__(self, autopilot):
        require_namespace()
        self.autopilot = autopilot
        self.time_s = 0.0
        self.is_armed = False
        self.has_position = False
        self.position_samples = []
        self.status_texts = []
        self.payload_messages = []
        self._port = mavutil.mavudp(MAVLINK_ADDRESS.removeprefix("udpin:"))
        self._protocol = mavlink.MAVLink(self._port, 255, mavlink.MAV_COMP_ID_MISSIONPLANNER)
        self._protocol.robust_parsing = True
        self._heartbeat_count = 0  # One a second, before there is a position estimate too.

    def close(self):
        self._port.close()

    def wait_until_ready(self):
        """Wait until the vehicle has a position estimate."""
        # ArduCopter discards message intervals that are set while it boots.
        self._wait_for_heartbeats(_BOOT_TIME_S)
        self._set_interval(mavlink.MAVLINK_MSG_ID_GLOBAL_POSITION_INT, _CLOCK_INTERVAL_US)
        self._wait_until(lambda: self.has_position, COMMAND_TIMEOUT_S, "position")

    def fly_mission(self, message_ids=()):
        """Fly until the vehicle disarms, and return the time of the start command."""
        self._receive_messages()
        for message_id in message_ids:
            self._set_interval(message_id, _TRUTH_INTERVAL_US)
        self._set_interval(mavlink.MAVLINK_MSG_ID_GLOBAL_POSITION_INT, _CLOCK_INTERVAL_US)
        if self.autopilot == "ardupilot":  # ArduCopter does not arm in AUTO.
            self._set_interval(mavlink.MAVLINK_MSG_ID_SIM_STATE, _TRUTH_INTERVAL_US)
            self._set_mode(_ARDUCOPTER_GUIDED)
            self._send_command(mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 1)
            self._wait_for_heartbeats(_SPOOL_UP_TIME_S)
            self._send_command(mavlink.MAV_CMD_MISSION_START)
        else:
            self._set_interval(mavlink.MAVLINK_MSG_ID_HIL_STATE_QUATERNION, _TRUTH_INTERVAL_US)
            self._set_mode(*_PX4_AUTO_MISSION)
            self._send_command(mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 1)
        start_time_s = self.time_s
        self._wait_until(lambda: self.is_armed, COMMAND_TIMEOUT_S, "arming")
        self._wait_until(lambda: not self.is_armed, FLIGHT_TIMEOUT_S, "disarming")
        return start_time_s

    def _set_mode(self, *custom_mode):
        flag = mavlink.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED
        self._send_command(mavlink.MAV_CMD_DO_SET_MODE, flag, *custom_mode)

    def _set_interval(self, message_id, interval_us):
        self._send_command(mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, message_id, interval_us)

    def _send_command(self, command, *parameters):
        """Repeat `command` until it is accepted: arming fails until the estimator settles."""
        parameters += (0,) * (7 - len(parameters))
        for _ in range(COMMAND_TIMEOUT_S // COMMAND_RETRY_S):
            self._protocol.command_long_send(1, 1, command, 0, *parameters)
            retry_count = self._heartbeat_count + COMMAND_RETRY_S
            while self._heartbeat_count < retry_count:
                if any(_is_acceptance(message, command) for message in self._receive_messages()):
                    return
        name = mavlink.enums["MAV_CMD"][command].name
        raise TimeoutError(f"{name} was not accepted; status texts: {self.status_texts[-5:]}")

    def _wait_for_heartbeats(self, count):
        expected_count = self._heartbeat_count + count
        while self._heartbeat_count < expected_count:
            self._receive_messages()

    def _wait_until(self, condition, timeout_s, description):
        deadline_count = self._heartbeat_count + timeout_s
        while not condition():
            if self._heartbeat_count > deadline_count:
                raise TimeoutError(
                    f"no {description} within timeout_s={timeout_s}; "
                    f"status texts: {self.status_texts[-5:]}"
                )
            self._receive_messages()

    def _receive_messages(self):
        deadline_s = time.monotonic() + RECEIVE_TIMEOUT_S
        while not (data := self._port.recv()):
            if time.monotonic() > deadline_s:
                raise TimeoutError(f"no MAVLink message within timeout_s={RECEIVE_TIMEOUT_S}")
            self._port.select(1)
        messages = self._protocol.parse_buffer(data) or []
        for message in messages:
            self._handle_message(message)
        return messages

    def _handle_message(self, message):
        match message.get_type():
            case "GLOBAL_POSITION_INT":
                self.time_s = message.time_boot_ms / 1e3
                self.has_position = bool(message.lat or message.lon)
            case "SIM_STATE":
                position = message.lat_int / 1e7, message.lon_int / 1e7, message.alt
                self.position_samples.append((self.time_s, *position))
            case "HIL_STATE_QUATERNION":
                position = message.lat / 1e7, message.lon / 1e7, message.alt / 1e3
                self.position_samples.append((self.time_s, *position))
            case "HEARTBEAT":
                self.is_armed = bool(message.base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED)
                self._heartbeat_count += 1
                self._protocol.heartbeat_send(
                    mavlink.MAV_TYPE_GCS, mavlink.MAV_AUTOPILOT_INVALID, 0, 0, 0
                )
            case "ATTITUDE" | "CAMERA_FEEDBACK" | "COMMAND_LONG" | "GIMBAL_DEVICE_ATTITUDE_STATUS":
                self.payload_messages.append((self.time_s, message.to_dict()))
            case "STATUSTEXT":
                self.status_texts.append((self.time_s, message.text))


def _is_acceptance(message, command):
    return (
        message.get_type() == "COMMAND_ACK"
        and message.command == command
        and message.result == mavlink.MAV_RESULT_ACCEPTED
    )
