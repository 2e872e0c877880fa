"""A virtual drone that speaks MAVLink as PX4 or ArduCopter does, with a pilot and faults."""

import math
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from pymavlink.dialects.v20 import common as mav

from wingline.geo.arrays import Floats
from wingline.geo.geodesy import LocalFrame
from wingline.geo.pinhole import wrap_angle_deg
from wingline.geo.points import GeoPoint
from wingline.mavlink.autopilots import Autopilot
from wingline.mavlink.control.disturbance import GRAVITY_MPS2
from wingline.mavlink.control.frames import EkfFrame
from wingline.mavlink.control.modes import CONTROL_MODES, CUSTOM_MODES, get_mode_name
from wingline.mavlink.control.state import ZERO_VECTOR, Setpoint, Vector
from wingline.simulation.dynamics import Airframe, PointMass
from wingline.simulation.gimbal import VirtualGimbal, rotate_towards
from wingline.simulation.parameter_server import ParameterServer
from wingline.simulation.sensors import SensorErrorModel

_YAW_RATE_DPS = 25.0
_MAX_STEP_S = 0.25  # The rest of a longer pause is skipped.
_STATUS_INTERVAL_S = 0.2
_HEARTBEAT_INTERVAL_S = 1.0
_DISARM_DELAY_S = 1.0
_RETURN_SPEED_MPS = 4.0
_EKF_ORIGIN_OFFSET_M = (25.0, -40.0)  # The vehicle was powered on away from its pad.
_POSITION_ERROR_SCALE = np.array([0.2, 0.2, 0.1])  # Of `SensorErrorModel`: a good GNSS fix.
_INITIAL_MODES = {"px4": "HOLD", "ardupilot": "LOITER"}
_FIRMWARE = {"px4": mav.MAV_AUTOPILOT_PX4, "ardupilot": mav.MAV_AUTOPILOT_ARDUPILOTMEGA}


class VirtualAutopilot:
    """Reports to the last sender on its loopback UDP `port`. Call `step` at about 20 Hz.

    Positions are metres east and north of `origin`, and up from `base_elevation_m` above sea
    level. It starts disarmed on `pad_m`.
    """

    def __init__(
        self,
        system_id: int,
        origin: GeoPoint,
        pad_m: Vector,
        autopilot: Autopilot = "px4",
        wind_mps: Vector = ZERO_VECTOR,
        airframe: Airframe | None = None,
        base_elevation_m: float = 0,
        seed: int = 0,
        get_ground_m: Callable[[float, float], float] | None = None,
    ) -> None:
        self.autopilot, self.mode, self.is_armed = autopilot, _INITIAL_MODES[autopilot], False
        self._pad_m: Vector = (float(pad_m[0]), float(pad_m[1]), float(pad_m[2]))
        self.body = PointMass(self._pad_m, airframe, wind_mps, get_ground_m)
        self._frame, self._base_elevation_m = LocalFrame(origin), base_elevation_m
        ekf_origin = self._frame.to_geo_point(np.add(pad_m[:2], _EKF_ORIGIN_OFFSET_M))
        self._ekf_frame = EkfFrame(
            autopilot,
            round(ekf_origin.latitude_deg, 7),
            round(ekf_origin.longitude_deg, 7),
            round(base_elevation_m + pad_m[2] - 1, 3),
        )
        self._errors = SensorErrorModel(1000 * seed + system_id)
        self._position_error_m = np.zeros(3)
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        self._socket.setblocking(False)
        self.port: int = self._socket.getsockname()[1]
        self._peer: Any = None
        self._mav = mav.MAVLink(self, system_id, mav.MAV_COMP_ID_AUTOPILOT1)
        self._mav.robust_parsing = True
        self.parameters = ParameterServer(autopilot, self._mav)
        self._gimbal = VirtualGimbal(self, system_id)
        self._start_time_s: float | None = None
        self._time_s = self._heading_deg = self._landed_s = self._stall_end_s = 0.0
        self._heartbeat_time_s = self._status_time_s = self._setpoint_time_s = -math.inf
        self._setpoint: Setpoint | None = None
        self._takeoff_setpoint: Setpoint | None = None
        self._reported_mode = self.mode
        self._has_battery_failsafe = False
        self._gcs_deadline_s = math.inf  # Of ArduCopter's GCS failsafe.

    @property
    def position_m(self) -> Floats:
        """The true position."""
        return np.array(self.body.position_m)

    @property
    def system_id(self) -> int:
        return int(self._mav.srcSystem)

    @property
    def heading_deg(self) -> float:
        """The true heading."""
        return self._heading_deg

    @property
    def camera_rotation(self) -> Floats:
        return self._gimbal.camera_rotation

    def arm(self) -> None:
        """Arm, as the pilot."""
        if self.mode in ("LAND", "RTL"):
            self.mode = _INITIAL_MODES[self.autopilot]
        self.is_armed, self._landed_s = True, 0

    def take_over(self, mode: str | None = None) -> None:
        """Change the mode, as the pilot. It lands in LAND, flies home in RTL, and else hovers."""
        mode = mode or {"px4": "POSCTL", "ardupilot": "LOITER"}[self.autopilot]
        if mode not in CUSTOM_MODES[self.autopilot]:
            raise ValueError(f"{mode!r} is not a mode of {self.autopilot}")
        self.mode = mode

    def set_battery(self, fraction: float) -> None:
        self.body.battery_fraction = fraction

    def stall(self, duration_s: float) -> None:
        """Brake and hover for `duration_s`, with no change of mode."""
        self._stall_end_s = self._time_s + duration_s

    def close(self) -> None:
        self._socket.close()

    def write(self, packet: bytes) -> None:
        if self._peer:
            self._socket.sendto(packet, self._peer)

    def step(self, time_s: float) -> None:
        """Advance to `time_s` on any clock, handle the received messages, and send telemetry."""
        self._start_time_s = time_s if self._start_time_s is None else self._start_time_s
        step_s = min(time_s - self._start_time_s - self._time_s, _MAX_STEP_S)
        self._time_s = time_s - self._start_time_s
        with suppress(BlockingIOError):
            while True:
                packet, self._peer = self._socket.recvfrom(4096)
                for message in self._mav.parse_buffer(packet) or ():
                    self.handle_message(message)
        if self.is_armed and step_s > 0:
            self._check_failsafes()
            self._fly(step_s)
        errors = self._errors.sample_errors(self._time_s)
        self._position_error_m = errors[:3] * _POSITION_ERROR_SCALE
        self._send_status()
        self._send_pose(self._heading_deg + errors[3])
        self._gimbal.step(self._time_s, step_s, self._heading_deg, errors[3:])

    def handle_message(self, message: Any) -> None:
        if self._gimbal.handle_message(message):
            return
        match message.get_type():
            case "COMMAND_LONG" if message.target_component in (0, self._mav.srcComponent):
                result = self._execute_command(message)
                sender = message.get_srcSystem(), message.get_srcComponent()
                self._mav.command_ack_send(message.command, result, 0, 0, *sender)
            case "PARAM_REQUEST_LIST" | "PARAM_REQUEST_READ" | "PARAM_SET":
                self.parameters.handle_request(message)
            case "SET_POSITION_TARGET_LOCAL_NED":
                self._store_setpoint(message)
            case "HEARTBEAT" if message.get_srcSystem() == self.parameters.values.get(
                "MAV_GCS_SYSID"
            ):
                self._gcs_deadline_s = self._time_s + self.parameters.values["FS_GCS_TIMEOUT"]

    def _store_setpoint(self, message: Any) -> None:
        east_m, north_m = self._frame.to_meters(self._ekf_frame.to_degrees(message.x, message.y))
        up_m = self._ekf_frame.altitude_m - message.z - self._base_elevation_m
        x, y, z = ((east_m, north_m, up_m) - self._position_error_m).tolist()
        self._setpoint = Setpoint(
            (x, y, z),
            (message.vy, message.vx, -message.vz),
            (message.afy, message.afx, -message.afz),
        )
        self._setpoint_time_s, self._takeoff_setpoint = self._time_s, None

    def _has_setpoints(self) -> bool:
        name = "COM_OF_LOSS_T" if self.autopilot == "px4" else "GUID_TIMEOUT"
        return self._time_s - self._setpoint_time_s < self.parameters.values[name]

    def _check_failsafes(self) -> None:
        values = self.parameters.values
        if self.autopilot == "px4":
            low_fraction = values["BAT_CRIT_THR"]
            if self.mode == "OFFBOARD" and not self._has_setpoints():
                self.mode = "LAND"
        else:
            low_fraction = values["BATT_LOW_MAH"] / values["BATT_CAPACITY"]
            if self.mode == "GUIDED" and self._time_s > self._gcs_deadline_s:
                self.mode, self._gcs_deadline_s = "LAND", math.inf
        is_low = self.body.battery_fraction < low_fraction
        if is_low and not self._has_battery_failsafe:
            self.mode = "LAND"
        self._has_battery_failsafe = is_low

    def _fly(self, step_s: float) -> None:
        body = self.body
        setpoint, is_landing = None, self.mode == "LAND"
        if self.mode == CONTROL_MODES[self.autopilot].setpoint:
            # ArduCopter leaves the ground only by its take-off command.
            is_grounded = self.autopilot == "ardupilot" and body.is_landed
            has_setpoint = self._has_setpoints() and not is_grounded
            setpoint = self._takeoff_setpoint or (self._setpoint if has_setpoint else None)
        elif self.mode == "RTL":
            setpoint = self._compute_return_setpoint()
            is_landing = setpoint is None
        body.is_stalled = self._time_s < self._stall_end_s
        body.step(setpoint, step_s, is_landing)
        self._landed_s = self._landed_s + step_s if is_landing and body.is_landed else 0
        if self._landed_s > _DISARM_DELAY_S:
            self.is_armed = False
        if math.hypot(*body.velocity_mps[:2]) > 1.5:
            course_deg = math.degrees(math.atan2(*body.velocity_mps[:2]))
            self._heading_deg = rotate_towards(
                self._heading_deg, course_deg, _YAW_RATE_DPS * step_s
            )

    def _compute_return_setpoint(self) -> Setpoint | None:
        """Fly level to the pad; None once above it."""
        x, y, z = self.body.position_m
        east_m, north_m = self._pad_m[0] - x, self._pad_m[1] - y
        if (distance_m := math.hypot(east_m, north_m)) < 1 or self.body.is_landed:
            return None
        scale = min(_RETURN_SPEED_MPS / distance_m, 0.5)
        return Setpoint((x, y, z), (east_m * scale, north_m * scale, 0))

    def _execute_command(self, message: Any) -> int:
        match message.command:
            case mav.MAV_CMD_REQUEST_MESSAGE if message.param1 == mav.MAVLINK_MSG_ID_HEARTBEAT:
                self._heartbeat_time_s = -math.inf
            case mav.MAV_CMD_SET_MESSAGE_INTERVAL:
                pass  # Every message is sent at a fixed rate.
            case mav.MAV_CMD_DO_SET_MODE:
                custom_mode = int(message.param2)
                if self.autopilot == "px4":
                    custom_mode = custom_mode << 16 | int(message.param3) << 24
                mode = get_mode_name(self.autopilot, custom_mode)
                is_known = mode in CUSTOM_MODES[self.autopilot]
                if not is_known or (mode == "OFFBOARD" and not self._has_setpoints()):
                    return int(mav.MAV_RESULT_TEMPORARILY_REJECTED)
                self.mode = mode
            case mav.MAV_CMD_NAV_TAKEOFF if self.autopilot == "ardupilot":
                if not (self.is_armed and self.mode == "GUIDED" and self.body.is_landed):
                    return int(mav.MAV_RESULT_FAILED)
                up_m = self._pad_m[2] + message.param7
                self._takeoff_setpoint = Setpoint((*self.body.position_m[:2], up_m))
            case _:
                return int(mav.MAV_RESULT_UNSUPPORTED)
        return int(mav.MAV_RESULT_ACCEPTED)

    def _send_status(self) -> None:
        send = self._mav
        is_new_mode = self.autopilot == "ardupilot" and self.mode != self._reported_mode
        if is_new_mode or self._time_s - self._heartbeat_time_s >= _HEARTBEAT_INTERVAL_S:
            self._heartbeat_time_s, self._reported_mode = self._time_s, self.mode
            armed_flag = mav.MAV_MODE_FLAG_SAFETY_ARMED if self.is_armed else 0
            send.heartbeat_send(
                mav.MAV_TYPE_QUADROTOR,
                _FIRMWARE[self.autopilot],
                mav.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED | armed_flag,
                CUSTOM_MODES[self.autopilot][self._reported_mode],
                mav.MAV_STATE_ACTIVE if self.is_armed else mav.MAV_STATE_STANDBY,
            )
        if self._time_s - self._status_time_s < _STATUS_INTERVAL_S:
            return
        self._status_time_s = self._time_s
        charge = self.body.battery_fraction
        voltage_mv = round(14_000 + 2800 * charge)
        send.sys_status_send(0, 0, 0, 0, voltage_mv, -1, round(100 * charge), *[0] * 6)
        is_landed = self.body.is_landed
        landed_state = mav.MAV_LANDED_STATE_ON_GROUND if is_landed else mav.MAV_LANDED_STATE_IN_AIR
        send.extended_sys_state_send(mav.MAV_VTOL_STATE_UNDEFINED, landed_state)
        send.gps_raw_int_send(0, mav.GPS_FIX_TYPE_3D_FIX, 0, 0, 0, 70, 110, 0, 0, 16, 0, 450, 600)
        _, latitude_deg, longitude_deg, altitude_m = self._ekf_frame
        send.gps_global_origin_send(
            round(latitude_deg * 1e7), round(longitude_deg * 1e7), round(altitude_m * 1e3)
        )

    def _send_pose(self, heading_deg: float) -> None:
        send, boot_ms = self._mav, round(1000 * self._time_s)
        estimate_m = self.position_m + self._position_error_m
        longitude_deg, latitude_deg = self._frame.to_degrees(estimate_m).tolist()
        altitude_m = estimate_m[2] + self._base_elevation_m
        east_mps, north_mps, up_mps = self.body.velocity_mps
        velocity_mps = north_mps, east_mps, -up_mps
        send.global_position_int_send(
            boot_ms,
            *(round(1e7 * degrees) for degrees in (latitude_deg, longitude_deg)),
            *(round(1000 * up_m) for up_m in (altitude_m, estimate_m[2] - self._pad_m[2])),
            *(round(100 * value) for value in velocity_mps),
            round(100 * heading_deg) % 36000,
        )
        yaw = math.radians(wrap_angle_deg(heading_deg))
        east_mps2, north_mps2, up_mps2 = self.body.thrust_mps2
        forward_mps2 = north_mps2 * math.cos(yaw) + east_mps2 * math.sin(yaw)
        right_mps2 = east_mps2 * math.cos(yaw) - north_mps2 * math.sin(yaw)
        pitch = math.atan2(-forward_mps2, GRAVITY_MPS2 + up_mps2)
        roll = math.atan2(right_mps2, math.hypot(forward_mps2, GRAVITY_MPS2 + up_mps2))
        send.attitude_send(boot_ms, roll, pitch, yaw, 0, 0, 0)
        north_m, east_m = self._ekf_frame.to_meters(longitude_deg, latitude_deg)
        down_m = self._ekf_frame.altitude_m - altitude_m
        send.local_position_ned_send(boot_ms, north_m, east_m, down_m, *velocity_mps)
