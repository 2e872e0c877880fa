"""The autopilot parameters that a streamed flight depends on."""

import math
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from wingline.mavlink.autopilots import Autopilot
from wingline.mavlink.control.state import FAILSAFE_HOLD_S
from wingline.mavlink.control.watchdog import get_watchdog_system_id
from wingline.mavlink.parameters import CENTIMETER_M

FAILSAFE_BATTERY_RANGE = 0.05, 0.15
"""The charge at which the autopilot lands by itself: below the executor's own reserve."""
MIN_DISARM_DELAY_S = 120

_FLOAT32_TOLERANCE = 1e-6
_ARDUPILOT_UNSTABILIZED_BITS = 0b110000  # In GUID_OPTIONS: no position or velocity control.
_ARDUPILOT_PILOT_CONTROL_BIT = 0b10000  # In FS_OPTIONS: the GCS failsafe spares a pilot's mode.
_MAX_FAILSAFE_HOLD_S = 120


class FlightEnvelope(NamedTuple):
    """The extremes of one vehicle's flight. Distance and height are from its pad."""

    speed_mps: float = 0
    climb_rate_mps: float = 0
    descent_rate_mps: float = 0
    distance_m: float = 0
    height_m: float = 0


class Requirement(NamedTuple):
    """The parameter must be from `minimum` to `maximum`, or equal to `disabled_value`."""

    name: str
    minimum: float
    maximum: float
    reason: str
    legacy_name: str = ""  # Before ArduCopter 4.7.
    disabled_value: float | None = None
    suggested_value: float | None = None  # By default `minimum`.
    legacy_scale: float = CENTIMETER_M  # From the unit of `legacy_name` to that of `name`.

    @property
    def aliases(self) -> tuple[str, ...]:
        return (self.name, self.legacy_name) if self.legacy_name else (self.name,)

    @property
    def value(self) -> float:
        return self.minimum if self.suggested_value is None else self.suggested_value

    def find_mismatch(self, values: Mapping[str, float]) -> str | None:
        """Return what to set, or None if `values`, by parameter name, meet the requirement."""
        name = next((name for name in self.aliases if name in values), None)
        if name is None:
            return f"the autopilot does not report {self.name} ({self.reason})"
        scale = 1 if name == self.name else self.legacy_scale
        value, tolerance = values[name] * scale, abs(values[name] * scale) * _FLOAT32_TOLERANCE
        is_in_range = self.minimum - tolerance <= value <= self.maximum + tolerance
        if is_in_range or value == self.disabled_value:
            return None
        expected = f"{'at least ' if math.isinf(self.maximum) else ''}{self.value / scale:g}"
        return f"{name} is {values[name]:g}: set it to {expected} ({self.reason})"


def list_requirements(
    autopilot: Autopilot, system_id: int, envelope: FlightEnvelope, values: Mapping[str, float]
) -> list[Requirement]:
    """List the requirements of a flight. Some depend on the vehicle's other parameter `values`."""
    envelope = FlightEnvelope(*(math.ceil(10 * extent - 1e-3) / 10 for extent in envelope))
    if autopilot == "px4":
        return _list_px4_requirements(envelope, values)
    watchdog_requirements = _list_watchdog_requirements(get_watchdog_system_id(system_id), values)
    return _list_ardupilot_requirements(envelope, values) + watchdog_requirements


@cache
def list_parameter_aliases(autopilot: Autopilot) -> list[tuple[str, ...]]:
    """List every parameter that `list_requirements` reads or checks."""
    inputs = {
        "px4": {"GF_ACTION": 2, "COM_DISARM_PRFLT": 1},
        "ardupilot": {
            "BATT_CAPACITY": 1,
            "FENCE_ENABLE": 1,
            "FENCE_AUTOENABLE": 0,
            "FENCE_TYPE": 3,
            "MAV_GCS_SYSID_HI": 0,
        },
    }[autopilot]
    requirements = list_requirements(autopilot, 1, FlightEnvelope(), inputs)
    return list(dict.fromkeys([*(r.aliases for r in requirements), *((name,) for name in inputs)]))


def _require_value(name: str, value: float, reason: str) -> Requirement:
    return Requirement(name, value, value, reason)


def _require_minimum(name: str, minimum: float, reason: str, legacy_name: str = "") -> Requirement:
    return Requirement(name, minimum, math.inf, reason, legacy_name)


_TIMEOUT_REASON = "the setpoint timeout, which bounds how far the vehicle continues"
_BRAKING_REASON = "braking when the setpoints stop"
_HOLD_REASON = "hold when the setpoints stop, until the peers have left the space below"
_LANDING_REASON = "land when the setpoints have stopped"
_BATTERY_ACTION_REASON = "land at low battery, because a return would cross other paths"
_BATTERY_LEVEL_REASON = "the low-battery failsafe, at 5 to 15% of the capacity"
_DISARM_REASON = "the vehicle must stay armed while it waits on its pad"


def _list_px4_requirements(
    envelope: FlightEnvelope, values: Mapping[str, float]
) -> list[Requirement]:
    requirements = [
        # Until the timeout PX4 keeps the last setpoint, and so stops at its velocity over the gain.
        Requirement("COM_OF_LOSS_T", FAILSAFE_HOLD_S, _MAX_FAILSAFE_HOLD_S, _HOLD_REASON),
        _require_value("COM_OBL_RC_ACT", 4, _LANDING_REASON),
        _require_value("MAV_FWDEXTSP", 1, "accept setpoints"),
        _require_value("COM_LOW_BAT_ACT", 2, _BATTERY_ACTION_REASON),
        Requirement(
            "BAT_CRIT_THR", *FAILSAFE_BATTERY_RANGE, _BATTERY_LEVEL_REASON, suggested_value=0.1
        ),
        _require_minimum("MPC_XY_VEL_MAX", envelope.speed_mps, "the plan's speed"),
        _require_minimum("MPC_Z_VEL_MAX_UP", envelope.climb_rate_mps, "the plan's climb rate"),
        _require_minimum("MPC_Z_VEL_MAX_DN", envelope.descent_rate_mps, "the plan's descent rate"),
        _require_minimum("MPC_TILTMAX_LND", 35, "the tilt that resists wind at lift-off"),
        _require_minimum("MPC_XY_P", 0.8, _BRAKING_REASON),
        _require_minimum("MPC_Z_P", 0.8, _BRAKING_REASON),
        _require_minimum("MPC_TILTMAX_AIR", 30, _BRAKING_REASON),
    ]
    if values.get("COM_DISARM_PRFLT", 1) > 0:
        requirements.append(
            _require_minimum("COM_DISARM_PRFLT", MIN_DISARM_DELAY_S, _DISARM_REASON)
        )
    if values.get("GF_ACTION", 0) >= 2:  # Lower values only warn.
        requirements += [
            Requirement(name, extent_m, math.inf, "the fence must contain the plan", "", 0)
            for name, extent_m in (
                ("GF_MAX_HOR_DIST", envelope.distance_m),
                ("GF_MAX_VER_DIST", envelope.height_m),
            )
        ]
    return requirements


def _list_ardupilot_requirements(
    envelope: FlightEnvelope, values: Mapping[str, float]
) -> list[Requirement]:
    capacity_mah = values.get("BATT_CAPACITY", 0)
    low_mah, high_mah = (fraction * capacity_mah for fraction in FAILSAFE_BATTERY_RANGE)
    options = int(values.get("GUID_OPTIONS", 0)) & ~_ARDUPILOT_UNSTABILIZED_BITS
    requirements = [
        Requirement("GUID_TIMEOUT", 0.2, 0.5, _TIMEOUT_REASON, suggested_value=0.5),
        _require_value("GUID_OPTIONS", options, "position control in GUIDED"),
        _require_minimum("BATT_CAPACITY", 1, "the battery's capacity in mAh"),
        _require_value("BATT_FS_LOW_ACT", 1, _BATTERY_ACTION_REASON),
        Requirement("BATT_FS_CRT_ACT", 0, 1, _BATTERY_ACTION_REASON, suggested_value=1),
        Requirement(
            "BATT_LOW_MAH",
            low_mah,
            high_mah,
            _BATTERY_LEVEL_REASON,
            suggested_value=round((low_mah + high_mah) / 2),
        ),
        Requirement("DISARM_DELAY", MIN_DISARM_DELAY_S, math.inf, _DISARM_REASON, "", 0),
        _require_minimum("WP_SPD", envelope.speed_mps, "the plan's speed", "WPNAV_SPEED"),
        _require_minimum(
            "WP_SPD_UP", envelope.climb_rate_mps, "the plan's climb rate", "WPNAV_SPEED_UP"
        ),
        _require_minimum(
            "WP_SPD_DN", envelope.descent_rate_mps, "the plan's descent rate", "WPNAV_SPEED_DN"
        ),
        _require_minimum("WP_ACC", 2.5, _BRAKING_REASON, "WPNAV_ACCEL"),
        _require_minimum("WP_ACC_Z", 1, _BRAKING_REASON, "WPNAV_ACCEL_Z"),
    ]
    if values.get("FENCE_ENABLE") or values.get("FENCE_AUTOENABLE"):
        requirements += [
            _require_minimum(name, extent_m, "the fence must contain the plan")
            for type_bit, name, extent_m in (
                (1, "FENCE_ALT_MAX", envelope.height_m),
                (2, "FENCE_RADIUS", envelope.distance_m),
            )
            if int(values.get("FENCE_TYPE", 0)) & type_bit
        ]
    return requirements


def _list_watchdog_requirements(watchdog_id: int, values: Mapping[str, float]) -> list[Requirement]:
    options = int(values.get("FS_OPTIONS", 0)) | _ARDUPILOT_PILOT_CONTROL_BIT
    id_reason = "the GCS failsafe must monitor the executor alone"
    requirements = [
        _require_value("FS_GCS_ENABLE", 5, _LANDING_REASON),
        Requirement("FS_GCS_TIMEOUT", FAILSAFE_HOLD_S, _MAX_FAILSAFE_HOLD_S, _HOLD_REASON),
        _require_value("FS_OPTIONS", options, "the GCS failsafe must not override the pilot"),
        Requirement(
            "MAV_GCS_SYSID", watchdog_id, watchdog_id, id_reason, "SYSID_MYGCS", legacy_scale=1
        ),
    ]
    if "MAV_GCS_SYSID_HI" in values:  # From ArduCopter 4.7.
        requirements.append(Requirement("MAV_GCS_SYSID_HI", 0, watchdog_id, id_reason))
    return requirements
