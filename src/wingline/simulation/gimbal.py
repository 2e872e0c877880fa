"""A virtual stabilised gimbal that is its own MAVLink gimbal manager."""

import math
from typing import Any

import numpy as np
from pymavlink.dialects.v20 import common as mav

from wingline.geo import pinhole
from wingline.geo.arrays import Floats
from wingline.geo.pinhole import wrap_angle_deg

SEARCH_PITCH_DEG = -65.0

_RATE_DPS = 90.0
_PITCH_RANGE_DEG = (-90.0, 20.0)
_GIMBAL_ID = mav.MAV_COMP_ID_GIMBAL
_STATUS_INTERVAL_S = 0.5
_CONTROL_BY_SENDER, _RELEASE_CONTROL = -2, -3  # In MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE.
_LEVEL_FLAGS = mav.GIMBAL_DEVICE_FLAGS_ROLL_LOCK | mav.GIMBAL_DEVICE_FLAGS_PITCH_LOCK
_CAPABILITIES = mav.GIMBAL_MANAGER_CAP_FLAGS_HAS_YAW_LOCK | sum(
    getattr(mav, f"GIMBAL_MANAGER_CAP_FLAGS_HAS_{name}")
    for name in ("PITCH_AXIS", "PITCH_LOCK", "YAW_AXIS", "YAW_FOLLOW")
)


class VirtualGimbal:
    """Sends its messages through `port.write`. Uncontrolled, it looks ahead and down."""

    def __init__(self, port: Any, system_id: int) -> None:
        self._mav = mav.MAVLink(port, system_id, _GIMBAL_ID)
        self._controller = 0, 0
        self._setpoint_deg, self._has_yaw_lock = (0.0, SEARCH_PITCH_DEG), False
        self._yaw_deg, self._pitch_deg = 0.0, SEARCH_PITCH_DEG
        self._compass_error_deg = 0.0
        self._status_time_s = -math.inf

    @property
    def camera_rotation(self) -> Floats:
        return pinhole.compute_rotation_matrix(self._yaw_deg, self._pitch_deg)

    def step(self, time_s: float, step_s: float, heading_deg: float, errors_deg: Floats) -> None:
        """Move and report. `errors_deg` are those of the measured heading, pitch and roll."""
        self._compass_error_deg, pitch_error_deg, roll_error_deg = errors_deg.tolist()
        yaw_deg, pitch_deg = self._setpoint_deg
        yaw_deg += -self._compass_error_deg if self._has_yaw_lock else heading_deg
        self._yaw_deg = rotate_towards(self._yaw_deg, yaw_deg, _RATE_DPS * step_s)
        self._pitch_deg = rotate_towards(self._pitch_deg, pitch_deg, _RATE_DPS * step_s)
        boot_ms = round(1000 * time_s)
        if time_s - self._status_time_s >= _STATUS_INTERVAL_S:
            self._status_time_s = time_s
            self._mav.heartbeat_send(
                mav.MAV_TYPE_GIMBAL, mav.MAV_AUTOPILOT_INVALID, 0, 0, mav.MAV_STATE_ACTIVE
            )
            self._mav.gimbal_manager_status_send(
                boot_ms, _LEVEL_FLAGS, _GIMBAL_ID, *self._controller, 0, 0
            )
        wxyz = pinhole.compute_quaternion(
            self._yaw_deg - heading_deg, self._pitch_deg + pitch_error_deg, roll_error_deg
        )
        flags = _LEVEL_FLAGS | mav.GIMBAL_DEVICE_FLAGS_YAW_IN_VEHICLE_FRAME
        self._mav.gimbal_device_attitude_status_send(
            0, 0, boot_ms, flags, wxyz, *[math.nan] * 3, 0, math.nan, math.nan, 0
        )

    def handle_message(self, message: Any) -> bool:
        """Return whether `message` was for the gimbal."""
        sender = message.get_srcSystem(), message.get_srcComponent()
        if message.get_type() == "COMMAND_LONG" and self._execute_command(message, sender):
            self._mav.command_ack_send(message.command, mav.MAV_RESULT_ACCEPTED, 0, 0, *sender)
            return True
        if message.get_type() == "GIMBAL_MANAGER_SET_ATTITUDE" and sender == self._controller:
            rotation = pinhole.convert_quaternion_to_matrix(message.q)
            yaw_deg, pitch_deg = pinhole.compute_pan_tilt_deg(rotation)
            self._has_yaw_lock = bool(message.flags & mav.GIMBAL_MANAGER_FLAGS_YAW_LOCK)
            self._setpoint_deg = yaw_deg, float(np.clip(pitch_deg, *_PITCH_RANGE_DEG))
            return True
        return False

    def _execute_command(self, message: Any, sender: tuple[int, int]) -> bool:
        requested_id = message.param1 if message.command == mav.MAV_CMD_REQUEST_MESSAGE else None
        if requested_id == mav.MAVLINK_MSG_ID_GIMBAL_MANAGER_INFORMATION:
            limits = np.radians([0, 0, *_PITCH_RANGE_DEG, -180, 180])
            self._mav.gimbal_manager_information_send(0, _CAPABILITIES, _GIMBAL_ID, *limits)
        elif message.command != mav.MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE:
            return False
        elif message.param1 >= 0:
            self._controller = int(message.param1), int(message.param2)
        elif message.param1 == _CONTROL_BY_SENDER:
            self._controller = sender
        elif message.param1 == _RELEASE_CONTROL and sender == self._controller:
            self._controller = 0, 0
            self._setpoint_deg, self._has_yaw_lock = (0.0, SEARCH_PITCH_DEG), False
        return True


def rotate_towards(angle_deg: float, target_deg: float, max_step_deg: float) -> float:
    error_deg = wrap_angle_deg(target_deg - angle_deg)
    return wrap_angle_deg(angle_deg + min(max(error_deg, -max_step_deg), max_step_deg))
