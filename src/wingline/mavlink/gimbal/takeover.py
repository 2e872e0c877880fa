"""Detect another controller of the gimbal where its manager does not report one.

ArduPilot accepts any sender and the pilot's stick, and PX4 any region of interest, with no change
of the primary controller.
"""

import math
from collections import deque
from typing import Any

from pymavlink.dialects.v20 import common as mav

from wingline.geo import pinhole
from wingline.geo.arrays import Floats
from wingline.mavlink.mounts import YAW_LOCK

_MAX_DEVIATION_DEG = 4.0
_MAX_LAG_S = 1.0  # From a setpoint to the report of its attitude.
_MAX_SKEW_S = 0.1  # Between the vehicle's and the gimbal's attitude reports.
_STICK_DEAD_ZONE_US = 20
_VALID_PULSE_US = range(800, 2201)
_SWITCH_HIGH_US = 1800
_MODE_FLAGS = YAW_LOCK | mav.GIMBAL_DEVICE_FLAGS_RETRACT | mav.GIMBAL_DEVICE_FLAGS_NEUTRAL
_STEERING_MESSAGES = {
    "GIMBAL_MANAGER_SET_ATTITUDE",
    "GIMBAL_MANAGER_SET_PITCHYAW",
    "GIMBAL_MANAGER_SET_MANUAL_CONTROL",
}
_STEERING_COMMANDS = {
    mav.MAV_CMD_DO_GIMBAL_MANAGER_PITCHYAW,
    mav.MAV_CMD_DO_MOUNT_CONFIGURE,
    mav.MAV_CMD_DO_MOUNT_CONTROL,
    mav.MAV_CMD_DO_SET_ROI,
    mav.MAV_CMD_DO_SET_ROI_LOCATION,
    mav.MAV_CMD_DO_SET_ROI_NONE,
    mav.MAV_CMD_DO_SET_ROI_SYSID,
    mav.MAV_CMD_DO_SET_ROI_WPNEXT_OFFSET,
}


def is_foreign_steering(message: Any, own_address: tuple[int, int]) -> bool:
    """Return whether `message` is another sender's command to this gimbal, or its acknowledgement.

    These arrive only on a link that is shared with that sender, as through a router.
    """
    message_type, system_id = message.get_type(), own_address[0]
    sender = message.get_srcSystem(), message.get_srcComponent()
    if message_type == "COMMAND_ACK":
        recipient = message.target_system, message.target_component
        is_foreign = sender[0] == system_id and recipient not in (own_address, (0, 0))
        return is_foreign and message.command in _STEERING_COMMANDS
    if message_type in ("COMMAND_LONG", "COMMAND_INT"):
        is_steering = message.command in _STEERING_COMMANDS
    else:
        is_steering = message_type in _STEERING_MESSAGES
    # The autopilot relays this controller's setpoints to some gimbals as its own commands.
    is_foreign = sender not in (own_address, (system_id, mav.MAV_COMP_ID_AUTOPILOT1))
    return is_steering and is_foreign and message.target_system in (0, system_id)


def is_any_switch_high(rc_message: Any, channels: list[int]) -> bool:
    return max(_get_pulses_us(rc_message, channels).values(), default=0) > _SWITCH_HIGH_US


def _get_pulses_us(rc_message: Any, channels: list[int]) -> dict[int, int]:
    pulses_us = {channel: getattr(rc_message, f"chan{channel}_raw", 0) for channel in channels}
    return {channel: pulse for channel, pulse in pulses_us.items() if pulse in _VALID_PULSE_US}


class StickMonitor:
    """Compares RC channels with their first reported values."""

    def __init__(self, channels: list[int]) -> None:
        self._channels = channels
        self._initial_pulses_us: dict[int, int] = {}

    def detect_movement(self, rc_message: Any) -> bool:
        return any(
            abs(pulse_us - self._initial_pulses_us.setdefault(channel, pulse_us))
            > _STICK_DEAD_ZONE_US
            for channel, pulse_us in _get_pulses_us(rc_message, self._channels).items()
        )


class DeviationMonitor:
    """Detects a gimbal that moves away from its setpoint, or changes its mode.

    A gimbal that is slow, stuck or at a limit has a large error too. But that error grows only as
    far as the setpoint moves or the vehicle turns.
    """

    def __init__(self) -> None:
        self._setpoints: deque[tuple[float, Floats]] = deque()  # Time and rotation.
        self._flags = 0
        self._is_mode_confirmed = False
        self._allowed_error_deg = math.inf
        self._attitude: Floats | None = None

    def record_setpoint(self, yaw_deg: float, pitch_deg: float, flags: int, now_s: float) -> None:
        """Record a setpoint. `yaw_deg` is from north with YAW_LOCK, else from the heading."""
        setpoint = pinhole.compute_rotation_matrix(yaw_deg, pitch_deg)
        if self._setpoints:
            self._allowed_error_deg += _measure_angle_deg(self._setpoints[-1][1], setpoint)
        self._setpoints.append((now_s, setpoint))
        self._flags = flags

    def detect_deviation(self, camera: Floats, flags: int, attitude: Any, now_s: float) -> bool:
        """Check a gimbal report's `camera` rotation and `flags`, given the latest ATTITUDE."""
        if not self._setpoints:
            return False
        has_commanded_mode = flags & _MODE_FLAGS == self._flags & _MODE_FLAGS
        if self._is_mode_confirmed and not has_commanded_mode:
            return True
        self._is_mode_confirmed = has_commanded_mode
        while len(self._setpoints) > 1 and now_s - self._setpoints[1][0] > _MAX_LAG_S:
            self._setpoints.popleft()
        angles_deg = [math.degrees(rad) for rad in (attitude.yaw, attitude.pitch, attitude.roll)]
        vehicle = pinhole.compute_rotation_matrix(*angles_deg)
        if self._attitude is not None:
            self._allowed_error_deg += _measure_angle_deg(self._attitude, vehicle)
        self._attitude = vehicle
        base = pinhole.compute_rotation_matrix(0 if self._flags & YAW_LOCK else angles_deg[0])
        errors_deg = [_measure_angle_deg(camera, base @ target) for _, target in self._setpoints]
        rate_rps = math.hypot(attitude.rollspeed, attitude.pitchspeed, attitude.yawspeed)
        tolerance_deg = _MAX_DEVIATION_DEG + math.degrees(rate_rps) * _MAX_SKEW_S
        if min(errors_deg) > self._allowed_error_deg + tolerance_deg:
            return True
        self._allowed_error_deg = min(self._allowed_error_deg, errors_deg[-1])
        return False


def _measure_angle_deg(first: Floats, second: Floats) -> float:
    """Return the angle of the rotation between two orientations."""
    cosine = (float((first * second).sum()) - 1) / 2
    return math.degrees(math.acos(min(max(cosine, -1), 1)))
