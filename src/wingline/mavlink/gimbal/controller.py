"""Gimbal setpoints and control ownership, within a rate limit and the gimbal's range."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pymavlink.dialects.v20 import common as mav

from wingline.errors import RefusalError
from wingline.geo import pinhole
from wingline.geo.pinhole import wrap_angle_deg
from wingline.mavlink.gimbal.takeover import (
    DeviationMonitor,
    StickMonitor,
    is_any_switch_high,
    is_foreign_steering,
)
from wingline.mavlink.mounts import YAW_LOCK
from wingline.mavlink.telemetry import GIMBAL_ATTITUDE_MESSAGE, Telemetry

log = logging.getLogger(__name__)

AimFunction = Callable[[float], tuple[float, float]]
"""Maps a time to the target's yaw from north and pitch. Its `RefusalError` releases control."""

_SETPOINT_INTERVAL_S = 0.1
# A setpoint overwrites another sender's command, so allow time to detect that in the attitude.
_SHARED_SETPOINT_INTERVAL_S = 0.25
_DEADBAND_DEG = 0.5
_CONFIGURE_INTERVAL_S = 0.5
_CONFIGURE_TIMEOUT_S = 3.0
# The manager's reports from before it granted control may still be in transit.
_STATUS_LATENCY_S = 1.0
# At the nadir, a manager cannot distinguish yaw from roll in a quaternion.
_MIN_PITCH_DEG = -89.5
_UNCHANGED, _RELEASE = -1, -3
_TAKEOVER_REASON = "another controller took control"


class GimbalController:
    """Sends setpoints from `acquire_control` until a release or another controller's takeover."""

    def __init__(self, protocol: Any, telemetry: Telemetry, rate_dps: float) -> None:
        self.aim_function: AimFunction | None = None
        self.release_reason = ""
        self._protocol, self._telemetry, self._rate_dps = protocol, telemetry, rate_dps
        self._flags = 0
        self._setpoint_deg = 0.0, 0.0  # Yaw is from north with YAW_LOCK, else from the heading.
        self._is_at_target = self._is_control_confirmed = False
        self._requested_s = self._stepped_s = 0.0
        self._granted_s: float | None = None
        self._sticks, self._deviation = StickMonitor([]), DeviationMonitor()

    def get_angles_deg(self, now_s: float) -> tuple[float, float]:
        """Return the camera's yaw from north and its pitch."""
        if not self._telemetry.gimbal_manager_info:
            raise RefusalError("no gimbal manager responds on the MAVLink link")
        return pinhole.compute_pan_tilt_deg(self._telemetry.compute_camera_rotation(now_s))

    def acquire_control(
        self, aim_function: AimFunction, now_s: float, follows_heading: bool = False
    ) -> None:
        """Track `aim_function`. With `follows_heading`, the gimbal yaws with the vehicle."""
        telemetry, mount = self._telemetry, self._telemetry.mount
        yaw_deg, pitch_deg = self.get_angles_deg(now_s)
        aim_function(now_s)
        rc_message = telemetry.get_latest_message("RC_CHANNELS", now_s)
        if is_any_switch_high(rc_message, mount.list_retract_channels()):
            raise RefusalError("the pilot's switch retracts the gimbal")
        flags = mount.get_lock_flags(telemetry.gimbal_manager_info)
        if follows_heading:
            flags &= ~YAW_LOCK
        if self.aim_function is None or flags != self._flags:
            self._flags, self._deviation = flags, DeviationMonitor()
            self._setpoint_deg = yaw_deg - self._get_yaw_origin_deg(now_s), pitch_deg
        if self.aim_function is None:
            self._requested_s, self._stepped_s, self._granted_s = now_s, -math.inf, None
            self._is_control_confirmed = False
            self._sticks = StickMonitor(mount.list_stick_channels())
            self._sticks.detect_movement(rc_message)
        self.aim_function, self.release_reason, self._is_at_target = aim_function, "", False

    def release_control(self, reason: str = "") -> None:
        if self.aim_function:
            self._configure_control(_RELEASE, _RELEASE)
        self._stop_control(reason)

    def handle_message(self, message: Any, now_s: float) -> None:
        """Handle any message on the link, after `Telemetry` has stored it."""
        if self.aim_function is None:
            return
        telemetry, protocol = self._telemetry, self._protocol
        own_address = protocol.srcSystem, protocol.srcComponent
        if message is telemetry.get_latest_message("GIMBAL_MANAGER_STATUS"):
            is_grant_old = now_s - (self._granted_s or now_s) > _STATUS_LATENCY_S
            if (message.primary_control_sysid, message.primary_control_compid) == own_address:
                self._granted_s, self._is_control_confirmed = self._granted_s or now_s, True
            elif self._is_control_confirmed or is_grant_old:
                # Send no release: PX4 compares only the system id, which RC input shares.
                self._stop_control(_TAKEOVER_REASON)
        elif message is telemetry.get_latest_message("RC_CHANNELS"):
            self._check_pilot_input(message)
        elif message is telemetry.get_latest_message(GIMBAL_ATTITUDE_MESSAGE):
            with suppress(RefusalError):
                camera = telemetry.compute_camera_rotation(now_s)
                attitude = telemetry.get_latest_message("ATTITUDE")
                if self._deviation.detect_deviation(camera, message.flags, attitude, now_s):
                    self.release_control(_TAKEOVER_REASON)
                elif not telemetry.mount.is_exclusive:
                    self._update_setpoint(now_s, _SHARED_SETPOINT_INTERVAL_S)
        elif is_foreign_steering(message, own_address):
            self.release_control(_TAKEOVER_REASON)
        elif (
            message.get_type() == "COMMAND_ACK"
            and message.command == mav.MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE
            and message.get_srcSystem() == own_address[0]
            and message.target_component in (0, own_address[1])
        ):
            if message.result == mav.MAV_RESULT_ACCEPTED:
                self._granted_s = self._granted_s or now_s
            elif message.result != mav.MAV_RESULT_IN_PROGRESS:
                self.release_control("the gimbal manager refused control")

    def step(self, now_s: float) -> None:
        if self.aim_function is None:
            return
        if self._granted_s:
            try:
                self.get_angles_deg(now_s)  # Takeover detection needs the attitude.
            except RefusalError as error:
                self.release_control(str(error))
                return
            if self._telemetry.mount.is_exclusive:
                self._update_setpoint(now_s, _SETPOINT_INTERVAL_S)
        elif now_s - self._requested_s >= _CONFIGURE_TIMEOUT_S:
            self.release_control(f"no gimbal manager response within {_CONFIGURE_TIMEOUT_S:g} s")
        elif now_s - self._stepped_s >= _CONFIGURE_INTERVAL_S:
            self._stepped_s = now_s
            self._configure_control(self._protocol.srcSystem, self._protocol.srcComponent)

    def _stop_control(self, reason: str) -> None:
        if reason:
            log.warning("released the gimbal: %s", reason)
        self.aim_function, self.release_reason = None, reason

    def _check_pilot_input(self, rc_message: Any) -> None:
        """Release control on RC input, and restore its mode, which a setpoint may have reset."""
        if is_any_switch_high(rc_message, self._telemetry.mount.list_retract_channels()):
            mode = mav.MAV_MOUNT_MODE_RETRACT
        elif self._sticks.detect_movement(rc_message):
            mode = mav.MAV_MOUNT_MODE_RC_TARGETING
        else:
            return
        self.release_control("the pilot took control")
        self._send_command(mav.MAV_CMD_DO_MOUNT_CONTROL, 0, 0, 0, 0, 0, 0, mode)

    def _get_yaw_origin_deg(self, now_s: float) -> float:
        return 0 if self._flags & YAW_LOCK else self._telemetry.get_heading_deg(now_s)

    def _update_setpoint(self, now_s: float, interval_s: float) -> None:
        """Move the setpoint towards the target, unless it is already within the deadband."""
        elapsed_s = now_s - self._stepped_s
        if not (self.aim_function and self._granted_s) or elapsed_s < interval_s:
            return
        self._stepped_s = now_s
        try:
            right_deg, up_deg = self._compute_error_deg(self.aim_function(now_s), now_s)
        except RefusalError as error:
            self.release_control(str(error))
            return
        error_deg = math.hypot(right_deg, up_deg)
        if self._is_at_target and error_deg < _DEADBAND_DEG:
            return
        max_step_deg = self._rate_dps * min(elapsed_s, 2 * interval_s)
        fraction = max_step_deg / max(error_deg, max_step_deg)
        yaw_deg = wrap_angle_deg(self._setpoint_deg[0] + fraction * right_deg)
        pitch_deg = self._setpoint_deg[1] + fraction * up_deg
        self._setpoint_deg, self._is_at_target = (yaw_deg, pitch_deg), fraction == 1
        self._deviation.record_setpoint(yaw_deg, pitch_deg, self._flags, now_s)
        manager = self._telemetry.gimbal_manager_info
        # PX4 and ArduPilot both accept this message; PX4 ignores GIMBAL_MANAGER_SET_PITCHYAW.
        self._protocol.gimbal_manager_set_attitude_send(
            manager.get_srcSystem(),
            manager.get_srcComponent(),
            self._flags,
            manager.gimbal_device_id,
            pinhole.compute_quaternion(yaw_deg, pitch_deg),
            *[math.nan] * 3,
        )

    def _compute_error_deg(
        self, target_deg: tuple[float, float], now_s: float
    ) -> tuple[float, float]:
        """Return the yaw and pitch from the setpoint to the nearest direction within limits."""
        limits = self._telemetry.mount.get_limits(self._telemetry.gimbal_manager_info)
        heading_deg = self._telemetry.get_heading_deg(now_s)
        origin_deg = self._get_yaw_origin_deg(now_s)
        yaw_deg = wrap_angle_deg(self._setpoint_deg[0] + origin_deg - heading_deg)
        right_deg = _clamp(wrap_angle_deg(target_deg[0] - heading_deg), *limits.yaw_deg) - yaw_deg
        if not limits.yaw_deg[1] - limits.yaw_deg[0] < 359:  # It has no end stops.
            right_deg = wrap_angle_deg(right_deg)
        pitch_deg = max(_clamp(target_deg[1], *limits.pitch_deg), _MIN_PITCH_DEG)
        return right_deg, pitch_deg - self._setpoint_deg[1]

    def _configure_control(self, system_id: int, component_id: int) -> None:
        device_id = self._telemetry.gimbal_manager_info.gimbal_device_id
        parameters = system_id, component_id, _UNCHANGED, _UNCHANGED, 0, 0, device_id
        self._send_command(mav.MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE, *parameters)

    def _send_command(self, command: int, *parameters: float) -> None:
        manager = self._telemetry.gimbal_manager_info
        target = manager.get_srcSystem(), manager.get_srcComponent()
        self._protocol.command_long_send(*target, command, 0, *parameters)


def _clamp(value: float, minimum: float, maximum: float) -> float:
    """Clamp `value`, ignoring a limit that is NaN."""
    return min(max(value, minimum), maximum)
