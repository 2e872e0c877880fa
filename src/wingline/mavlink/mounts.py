"""Gimbal mounts, and how those that an autopilot drives deviate from the gimbal protocol.

Only the autopilot's parameters distinguish a servo gimbal from a stabilised one. The behaviour
follows the sources of ArduCopter 4.7 and of PX4 1.17 and 1.18.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from pymavlink.dialects.v20 import common as mav

from wingline.errors import RefusalError
from wingline.geo import pinhole
from wingline.geo.arrays import Floats
from wingline.mavlink.autopilots import Autopilot
from wingline.mavlink.parameter_protocol import decode_parameter

# GIMBAL_DEVICE_FLAGS and GIMBAL_MANAGER_FLAGS share these values.
YAW_LOCK = mav.GIMBAL_MANAGER_FLAGS_YAW_LOCK
PITCH_LOCK = mav.GIMBAL_MANAGER_FLAGS_PITCH_LOCK
ROLL_LOCK = mav.GIMBAL_MANAGER_FLAGS_ROLL_LOCK

_RC_CHANNELS = range(1, 17)
_ARDUPILOT_SERVO_TYPE = 1
# The RCn_OPTION values of each mount's roll, pitch and yaw inputs, and of its retract switch.
_ARDUPILOT_STICK_OPTIONS = {1: (212, 213, 214), 2: (215, 216, 217)}
_ARDUPILOT_RETRACT_OPTIONS = {1: (27,), 2: (113,)}
_PX4_OUTPUT_AUX, _PX4_OUTPUT_MAVLINK_V2 = 0, 2
# The axes from which PX4 subtracts the vehicle's attitude, by MNT_DO_STAB.
_PX4_STABILIZED_AXES = {1: YAW_LOCK | PITCH_LOCK | ROLL_LOCK, 2: YAW_LOCK, 3: PITCH_LOCK}
_PX4_PARAMETERS = ("MNT_MODE_OUT", "MNT_DO_STAB", "MNT_RANGE_ROLL", "MNT_RANGE_YAW")
_PX4_1_18_PARAMETERS = ("MNT_MIN_PITCH", "MNT_MAX_PITCH", "MNT_TAU")  # 1.17 has MNT_RANGE_PITCH.


class GimbalLimits(NamedTuple):
    """Minimum and maximum angles in degrees. NaN is no limit."""

    yaw_deg: tuple[float, float]
    pitch_deg: tuple[float, float]


class StandardMount:
    """A gimbal that stabilises itself, and reports as the protocol specifies."""

    is_exclusive = True  # Its manager accepts commands only from the primary controller.

    def list_missing_parameters(self) -> list[str]:
        return []

    def store_parameter(self, message: Any) -> None:
        pass

    def compute_rotation(self, status: Any, attitude_deg: list[float]) -> Floats:
        """Return the camera's Earth-frame rotation, given the vehicle's yaw, pitch and roll."""
        rotation = pinhole.convert_quaternion_to_matrix(status.q)
        earth_flag = mav.GIMBAL_DEVICE_FLAGS_YAW_IN_EARTH_FRAME
        # Gimbals that predate the two frame flags use the lock flag.
        has_frame = status.flags & (earth_flag | mav.GIMBAL_DEVICE_FLAGS_YAW_IN_VEHICLE_FRAME)
        if status.flags & (earth_flag if has_frame else YAW_LOCK):
            return rotation
        return pinhole.compute_rotation_matrix(attitude_deg[0]) @ rotation

    def get_limits(self, manager: Any) -> GimbalLimits:
        return GimbalLimits(
            (math.degrees(manager.yaw_min), math.degrees(manager.yaw_max)),
            (math.degrees(manager.pitch_min), math.degrees(manager.pitch_max)),
        )

    def get_lock_flags(self, manager: Any) -> int:
        """Return the flags of the axes that the gimbal can lock to the Earth frame."""
        has_yaw_lock = manager.cap_flags & mav.GIMBAL_MANAGER_CAP_FLAGS_HAS_YAW_LOCK
        return int(ROLL_LOCK | PITCH_LOCK | (YAW_LOCK if has_yaw_lock else 0))

    def list_stick_channels(self) -> list[int]:
        """List the RC channels that move the gimbal without a report from its manager."""
        return []

    def list_retract_channels(self) -> list[int]:
        return []


class _AutopilotMount(StandardMount):
    def __init__(self, autopilot: Autopilot) -> None:
        self._autopilot = autopilot
        self._parameters: dict[str, float] = {}

    def store_parameter(self, message: Any) -> None:
        self._parameters[message.param_id] = decode_parameter(self._autopilot, message).value

    def _require_parameters(self) -> None:
        if missing := self.list_missing_parameters():
            raise RefusalError(f"the autopilot has not reported the parameter {missing[0]}")


class ArduPilotMount(_AutopilotMount):
    """Mount `instance` 1 or 2. ArduPilot applies the latest input from any sender."""

    is_exclusive = False

    def __init__(self, instance: int) -> None:
        super().__init__("ardupilot")
        self._instance, self._type_name = instance, f"MNT{instance}_TYPE"

    def list_missing_parameters(self) -> list[str]:
        names = [self._type_name, *(f"RC{channel}_OPTION" for channel in _RC_CHANNELS)]
        return [name for name in names if name not in self._parameters]

    def compute_rotation(self, status: Any, attitude_deg: list[float]) -> Floats:
        self._require_parameters()
        if self._parameters[self._type_name] != _ARDUPILOT_SERVO_TYPE:
            return super().compute_rotation(status, attitude_deg)
        # It reports the servos' angles, although it sets the roll and pitch lock flags.
        joints = pinhole.convert_quaternion_to_matrix(status.q)
        return pinhole.compute_rotation_matrix(*attitude_deg) @ joints

    def list_stick_channels(self) -> list[int]:
        return self._list_channels(_ARDUPILOT_STICK_OPTIONS[self._instance])

    def list_retract_channels(self) -> list[int]:
        return self._list_channels(_ARDUPILOT_RETRACT_OPTIONS[self._instance])

    def _list_channels(self, options: tuple[int, ...]) -> list[int]:
        self._require_parameters()
        return [n for n in _RC_CHANNELS if self._parameters[f"RC{n}_OPTION"] in options]


class Px4Mount(_AutopilotMount):
    """Unless MNT_DO_STAB stabilises the pitch, PX4 expects the gimbal to keep itself level."""

    def __init__(self) -> None:
        super().__init__("px4")
        self._joints_deg, self._joints_time_ms = np.zeros(3), -math.inf

    def list_missing_parameters(self) -> list[str]:
        names = list(_PX4_PARAMETERS)
        if "MNT_RANGE_PITCH" not in self._parameters:
            names += _PX4_1_18_PARAMETERS
            if self._parameters.keys().isdisjoint(_PX4_1_18_PARAMETERS):
                names.append("MNT_RANGE_PITCH")
        return [name for name in names if name not in self._parameters]

    def compute_rotation(self, status: Any, attitude_deg: list[float]) -> Floats:
        if self._is_mavlink_gimbal():
            return super().compute_rotation(status, attitude_deg)
        joints = pinhole.convert_quaternion_to_matrix(status.q)
        stabilized_axes = self._get_stabilized_axes()
        reports_setpoint = (
            "MNT_RANGE_PITCH" not in self._parameters
            and self._parameters["MNT_MODE_OUT"] == _PX4_OUTPUT_AUX
            and stabilized_axes != PITCH_LOCK
        )
        if reports_setpoint:
            self._estimate_joints(status, joints, attitude_deg)
            joints = pinhole.compute_rotation_matrix(*self._joints_deg)
        base_deg = attitude_deg if stabilized_axes & PITCH_LOCK else attitude_deg[:1]
        return pinhole.compute_rotation_matrix(*base_deg) @ joints

    def get_limits(self, manager: Any) -> GimbalLimits:
        """Return the limits from the parameters: PX4 1.17 reports twice the range, in degrees."""
        if self._is_mavlink_gimbal():
            return super().get_limits(manager)
        yaw_deg, pitch_deg, _ = self._get_joint_limits_deg()
        has_yaw = self._get_stabilized_axes() != PITCH_LOCK  # That mode does not report yaw.
        return GimbalLimits(yaw_deg if has_yaw else (0, 0), pitch_deg)

    def get_lock_flags(self, manager: Any) -> int:
        """Return the stabilised axes: PX4 reports every lock, but 1.18 moves no other if locked."""
        if self._is_mavlink_gimbal():
            return super().get_lock_flags(manager)
        return self._get_stabilized_axes()

    def _is_mavlink_gimbal(self) -> bool:
        self._require_parameters()
        return self._parameters["MNT_MODE_OUT"] == _PX4_OUTPUT_MAVLINK_V2

    def _get_stabilized_axes(self) -> int:
        return int(_PX4_STABILIZED_AXES.get(int(self._parameters["MNT_DO_STAB"]), 0))

    def _get_joint_limits_deg(self) -> list[tuple[float, float]]:
        """Return the minimum and maximum of yaw, pitch and roll."""
        values = self._parameters
        return [
            (-values[name] / 2, values[name] / 2)
            if name in values
            else (values["MNT_MIN_PITCH"], values["MNT_MAX_PITCH"])
            for name in ("MNT_RANGE_YAW", "MNT_RANGE_PITCH", "MNT_RANGE_ROLL")
        ]

    def _estimate_joints(self, status: Any, setpoint: Floats, attitude_deg: list[float]) -> None:
        """Apply PX4 1.18's stabilisation, limits and low-pass filter to its reported setpoint."""
        if not (elapsed_s := (status.time_boot_ms - self._joints_time_ms) / 1000):
            return
        locks = status.flags & self._get_stabilized_axes()
        is_locked = [bool(locks & flag) for flag in (YAW_LOCK, PITCH_LOCK, ROLL_LOCK)]
        setpoint_deg = pinhole.compute_euler_angles_deg(setpoint)
        target_deg = (setpoint_deg - np.multiply(attitude_deg, is_locked) + 180) % 360 - 180
        target_deg = np.clip(target_deg, *np.transpose(self._get_joint_limits_deg()))
        time_constant_s = self._parameters["MNT_TAU"]
        decay = math.exp(-abs(elapsed_s) / time_constant_s) if time_constant_s > 0 else 0
        self._joints_deg = target_deg + decay * (self._joints_deg - target_deg)
        self._joints_time_ms = status.time_boot_ms
