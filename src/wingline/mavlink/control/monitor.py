"""A vehicle's state in the plan's frame, from its autopilot's messages."""

import math
from collections import deque
from typing import Any

from pymavlink.dialects.v20 import common as mav

from wingline.geo.geodesy import LocalFrame
from wingline.geo.points import GeoPoint
from wingline.mavlink.autopilots import Autopilot
from wingline.mavlink.control.frames import EkfFrame
from wingline.mavlink.control.modes import get_mode_name
from wingline.mavlink.control.state import ZERO_VECTOR, GnssStatus, Vector, VehicleState

STATUS_RATES_HZ = {"SYS_STATUS": 1, "EXTENDED_SYS_STATE": 1}
"""The messages that the operator's telemetry needs, in addition to those of the camera's pose."""
FLIGHT_RATES_HZ = {"LOCAL_POSITION_NED": 20, "EXTENDED_SYS_STATE": 5, "GPS_GLOBAL_ORIGIN": 1}

POSITION_TIMEOUT_S = 1.0
STATUS_TIMEOUT_S = 3.0

_STORED_MESSAGES = {
    *STATUS_RATES_HZ,
    *FLIGHT_RATES_HZ,
    *("HEARTBEAT", "GLOBAL_POSITION_INT", "GPS_RAW_INT", "ATTITUDE"),
}
_FIRMWARES = mav.MAV_AUTOPILOT_PX4, mav.MAV_AUTOPILOT_ARDUPILOTMEGA
_MULTIROTOR_TYPES = {
    getattr(mav, f"MAV_TYPE_{name}")
    for name in ("TRICOPTER", "QUADROTOR", "HEXAROTOR", "OCTOROTOR", "DECAROTOR", "DODECAROTOR")
}
_CLOCK_SAMPLE_COUNT = 20
# The calibration averages about 20 s of samples, and restarts at one that is this far off.
_CALIBRATION_WEIGHT, _CALIBRATION_TOLERANCE_M = 1 / 400, 0.5
_UNKNOWN_UINT8, _UNKNOWN_UINT16 = 0xFF, 0xFFFF


class VehicleMonitor:
    """The caller passes only the messages of one autopilot."""

    def __init__(self) -> None:
        self.autopilot: Autopilot = "px4"
        self.is_supported = False  # Other firmware and vehicle types number their modes otherwise.
        self.ekf_frame: EkfFrame | None = None
        self.plan_frame: LocalFrame | None = None
        self._messages: dict[str, tuple[float, Any]] = {}
        self._clock_offsets_s: deque[float] = deque(maxlen=_CLOCK_SAMPLE_COUNT)
        self._disarmed_altitude_m: float | None = None  # The last estimate without vibration.
        self.up_offset_m: float | None = None  # The plan's up minus the estimated altitude.

    def handle_message(self, message: Any, now_s: float) -> None:
        if (name := message.get_type()) not in _STORED_MESSAGES:
            return
        if name == "HEARTBEAT":
            is_ardupilot = message.autopilot == mav.MAV_AUTOPILOT_ARDUPILOTMEGA
            self.autopilot = "ardupilot" if is_ardupilot else "px4"
            self.is_supported = (
                message.autopilot in _FIRMWARES and message.type in _MULTIROTOR_TYPES
            )
        elif name == "GPS_GLOBAL_ORIGIN":
            self.ekf_frame = EkfFrame(
                self.autopilot,
                message.latitude / 1e7,
                message.longitude / 1e7,
                message.altitude / 1e3,
            )
        elif name == "GLOBAL_POSITION_INT" and not self._is_armed(now_s):
            self._disarmed_altitude_m = message.alt / 1e3
        elif name == "LOCAL_POSITION_NED":
            if not math.isfinite(message.x + message.y + message.z + sum(_get_velocity(message))):
                return
            now_s = self._estimate_sample_time_s(message.time_boot_ms / 1e3, now_s)
        self._messages[name] = now_s, message

    def get_message(self, name: str, now_s: float, timeout_s: float = STATUS_TIMEOUT_S) -> Any:
        """Return the latest message of a type, or None if it is older than `timeout_s`."""
        return self._messages[name][1] if self.get_age_s(name, now_s) < timeout_s else None

    def get_age_s(self, name: str, now_s: float) -> float:
        return now_s - self._messages[name][0] if name in self._messages else math.inf

    def set_plan_origin(self, origin: GeoPoint, up_offset_m: float | None) -> None:
        """Select the plan's frame. With no offset, `calibrate_altitude` must follow."""
        self.plan_frame, self.up_offset_m = LocalFrame(origin), up_offset_m

    def calibrate_altitude(self, up_m: float, now_s: float) -> None:
        """Declare the vehicle's current height in the plan's frame.

        An autopilot's altitude above sea level has an error of metres, which differs by vehicle.
        Its noise would remain as an error of the whole flight, so repeated calls are averaged,
        starting from the last estimate before the vehicle was armed.
        """
        local = self.get_message("LOCAL_POSITION_NED", now_s, POSITION_TIMEOUT_S)
        if local and self.ekf_frame:
            offset_m = up_m - (self.ekf_frame.altitude_m - local.z)
            if self.up_offset_m is None and self._disarmed_altitude_m is not None:
                self.up_offset_m = up_m - self._disarmed_altitude_m
            excess_m = 0 if self.up_offset_m is None else self.up_offset_m - offset_m
            if abs(excess_m) > _CALIBRATION_TOLERANCE_M:  # The vehicle or its estimate has moved.
                excess_m = 0
            self.up_offset_m = offset_m + (1 - _CALIBRATION_WEIGHT) * excess_m

    def is_on_ground(self, now_s: float, timeout_s: float = STATUS_TIMEOUT_S) -> bool:
        """Return whether the autopilot's last report, within `timeout_s`, is on the ground."""
        status = self.get_message("EXTENDED_SYS_STATE", now_s, timeout_s)
        return bool(status) and status.landed_state == mav.MAV_LANDED_STATE_ON_GROUND

    def convert_to_ekf_frame(self, position_m: Vector) -> Vector | None:
        """Return north, east and down for a point in the plan's frame; None if not calibrated."""
        if not (self.ekf_frame and self.plan_frame) or self.up_offset_m is None:
            return None
        north_m, east_m = self.ekf_frame.to_meters(*self.plan_frame.to_degrees(position_m).tolist())
        return north_m, east_m, self.ekf_frame.altitude_m + self.up_offset_m - position_m[2]

    def get_state(self, now_s: float) -> VehicleState:
        """Return every field but those of control."""
        heartbeat = self.get_message("HEARTBEAT", now_s, math.inf)
        is_armed = self._is_armed(now_s)
        has_mode = heartbeat and self.get_message("HEARTBEAT", now_s)
        local = self.get_message("LOCAL_POSITION_NED", now_s, POSITION_TIMEOUT_S)
        fix = self.get_message("GLOBAL_POSITION_INT", now_s, POSITION_TIMEOUT_S)
        fix = fix if fix and (fix.lat or fix.lon) else None
        velocity_mps = ZERO_VECTOR
        if local or fix:
            velocity_mps = _get_velocity(local) if local else _get_velocity(fix, scale=0.01)
        age_s = self.get_age_s("LOCAL_POSITION_NED", now_s)
        system = self.get_message("SYS_STATUS", now_s)
        has_charge = system and 0 <= system.battery_remaining <= 100
        has_voltage = system and 0 < system.voltage_battery < _UNKNOWN_UINT16
        return VehicleState(
            # PX4 keeps sending the local position after its global estimate has become invalid.
            position_m=self._compute_position_m(local, age_s) if local and fix else None,
            velocity_mps=velocity_mps,
            position_age_s=age_s,
            is_armed=is_armed,
            # A gap in the telemetry must not read as a take-off.
            is_landed=not is_armed or self.is_on_ground(now_s, math.inf),
            flight_mode=get_mode_name(self.autopilot, heartbeat.custom_mode) if has_mode else "",
            battery_fraction=system.battery_remaining / 100 if has_charge else None,
            battery_voltage_v=system.voltage_battery / 1e3 if has_voltage else None,
            gnss=_parse_gnss_status(self.get_message("GPS_RAW_INT", now_s)),
            heartbeat_age_s=self.get_age_s("HEARTBEAT", now_s),
            global_position=(fix.lat / 1e7, fix.lon / 1e7, fix.alt / 1e3) if fix else None,
            height_above_home_m=fix.relative_alt / 1e3 if fix else None,
        )

    def _is_armed(self, now_s: float) -> bool:
        heartbeat = self.get_message("HEARTBEAT", now_s, math.inf)
        return bool(heartbeat and heartbeat.base_mode & mav.MAV_MODE_FLAG_SAFETY_ARMED)

    def _compute_position_m(self, local: Any, age_s: float) -> Vector | None:
        if not (self.ekf_frame and self.plan_frame) or self.up_offset_m is None:
            return None
        degrees = self.ekf_frame.to_degrees(local.x + local.vx * age_s, local.y + local.vy * age_s)
        east_m, north_m = self.plan_frame.to_meters(degrees).tolist()
        altitude_m = self.ekf_frame.altitude_m - local.z - local.vz * age_s
        return east_m, north_m, altitude_m + self.up_offset_m

    def _estimate_sample_time_s(self, boot_time_s: float, now_s: float) -> float:
        """Remove the time that a message was queued, by the minimum recent delay."""
        previous = self.get_message("LOCAL_POSITION_NED", now_s, math.inf)
        if previous and boot_time_s < previous.time_boot_ms / 1e3 - POSITION_TIMEOUT_S:
            self._clock_offsets_s.clear()  # The autopilot has rebooted, with a new origin.
            self.ekf_frame = self.up_offset_m = None
        self._clock_offsets_s.append(now_s - boot_time_s)
        return boot_time_s + min(self._clock_offsets_s)


def _get_velocity(message: Any, scale: float = 1) -> Vector:
    """Return east, north and up. Within 20 km, the plan's axes are rotated by under 0.5 degrees."""
    return message.vy * scale, message.vx * scale, -message.vz * scale


def _parse_gnss_status(message: Any) -> GnssStatus | None:
    if not message:
        return None
    return GnssStatus(
        message.fix_type,
        None if message.satellites_visible == _UNKNOWN_UINT8 else message.satellites_visible,
        message.h_acc / 1e3 if message.h_acc else None,
        message.eph / 100 if 0 < message.eph < _UNKNOWN_UINT16 else None,
    )
