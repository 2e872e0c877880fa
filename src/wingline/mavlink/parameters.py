"""The autopilot parameters that the flight model depends on, for auditing a vehicle."""

import math
from typing import NamedTuple

from wingline.mavlink.autopilots import Autopilot, Dynamics, get_dynamics

CENTIMETER_M = 0.01
_RELATIVE_TOLERANCE = 0.02  # Well inside `Dynamics.cruise_error`.


class AssumedParameter(NamedTuple):
    """The model holds while the parameter, converted to SI, is from `minimum` to `maximum`."""

    description: str
    names: tuple[tuple[str, float], ...]  # (name, SI units per unit), newest firmware first.
    minimum: float
    maximum: float
    value: float  # The value to set, in SI units.


def list_assumed_parameters(
    autopilot: Autopilot, dynamics: Dynamics | None = None
) -> list[AssumedParameter]:
    """List the parameters that `dynamics` assumes; None selects the autopilot's defaults."""
    dynamics = dynamics or get_dynamics(autopilot)
    return (_list_px4_parameters if autopilot == "px4" else _list_ardupilot_parameters)(dynamics)


def _require_value(description: str, value: float, *names: tuple[str, float]) -> AssumedParameter:
    tolerance = value * _RELATIVE_TOLERANCE
    return AssumedParameter(description, names, value - tolerance, value + tolerance, value)


def _list_px4_parameters(dynamics: Dynamics) -> list[AssumedParameter]:
    exact = [
        ("default speed", dynamics.cruise_speed_mps, "MPC_XY_CRUISE"),
        ("speed cap", dynamics.max_speed_mps, "MPC_XY_VEL_MAX"),
        ("climb rate", dynamics.climb_rate_mps, "MPC_Z_V_AUTO_UP"),
        ("descent rate", dynamics.descent_rate_mps, "MPC_Z_V_AUTO_DN"),
        ("acceleration", dynamics.acceleration_mps2, "MPC_ACC_HOR"),
        ("upward acceleration", 4.0, "MPC_ACC_UP_MAX"),
        ("downward acceleration", dynamics.vertical_acceleration_mps2, "MPC_ACC_DOWN_MAX"),
        ("jerk", dynamics.jerk_mps3, "MPC_JERK_AUTO"),
        ("corner gain", 0.5, "MPC_XY_TRAJ_P"),
        ("take-off rate", dynamics.takeoff_rate_mps, "MPC_TKO_SPEED"),
        ("landing rate", dynamics.landing_rate_mps, "MPC_LAND_SPEED"),
        ("landing descent rate", dynamics.descent_rate_mps, "MPC_Z_VEL_MAX_DN"),
        ("height where landing slows", dynamics.slowdown_height_m, "MPC_LAND_ALT1"),
        ("height of the landing rate", dynamics.slowdown_height_m / 2, "MPC_LAND_ALT2"),
        ("return altitude", dynamics.return_altitude_m, "RTL_RETURN_ALT"),
    ]
    climb_mps, radius_m = dynamics.climb_rate_mps, dynamics.acceptance_radius_m
    return [
        *(_require_value(description, value, (name, 1)) for description, value, name in exact),
        AssumedParameter("climb cap", (("MPC_Z_VEL_MAX_UP", 1),), climb_mps, math.inf, climb_mps),
        AssumedParameter("acceptance radius", (("NAV_ACC_RAD", 1),), 1, radius_m, 2),
        AssumedParameter("altitude acceptance", (("NAV_MC_ALT_RAD", 1),), 0.3, 0.81, 0.8),
    ]


def _list_ardupilot_parameters(dynamics: Dynamics) -> list[AssumedParameter]:
    slowdown_m = dynamics.slowdown_height_m
    # ArduCopter 4.7 renamed these and changed their unit from centimetres to metres.
    renamed = [
        ("default speed", dynamics.cruise_speed_mps, "WP_SPD", "WPNAV_SPEED"),
        ("climb rate", dynamics.climb_rate_mps, "WP_SPD_UP", "WPNAV_SPEED_UP"),
        ("descent rate", dynamics.descent_rate_mps, "WP_SPD_DN", "WPNAV_SPEED_DN"),
        ("acceleration", dynamics.acceleration_mps2, "WP_ACC", "WPNAV_ACCEL"),
        ("vertical acceleration", dynamics.vertical_acceleration_mps2, "WP_ACC_Z", "WPNAV_ACCEL_Z"),
        ("acceptance radius", dynamics.acceptance_radius_m, "WP_RADIUS_M", "WPNAV_RADIUS"),
        ("landing rate", dynamics.landing_rate_mps, "LAND_SPD_MS", "LAND_SPEED"),
        ("landing descent rate", 0.0, "LAND_SPD_HIGH_MS", "LAND_SPEED_HIGH"),
        ("height of the landing rate", slowdown_m, "LAND_ALT_LOW_M", "LAND_ALT_LOW"),
        ("return altitude", dynamics.return_altitude_m, "RTL_ALT_M", "RTL_ALT"),
        ("return speed", 0.0, "RTL_SPEED_MS", "RTL_SPEED"),
        ("minimum return climb", 0.0, "RTL_CLIMB_MIN_M", "RTL_CLIMB_MIN"),
    ]
    return [
        *(
            _require_value(description, value, (name, 1), (old_name, CENTIMETER_M))
            for description, value, name, old_name in renamed
        ),
        _require_value("jerk", dynamics.jerk_mps3, ("WP_JERK", 1), ("WPNAV_JERK", 1)),
    ]
