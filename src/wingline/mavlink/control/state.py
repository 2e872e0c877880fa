"""What the executor reads from a vehicle and sends to it. This module does no I/O."""

import math
from dataclasses import dataclass
from enum import StrEnum

type Vector = tuple[float, float, float]
"""East, north and up, in the plan's frame."""

ZERO_VECTOR: Vector = (0.0, 0.0, 0.0)

FAILSAFE_HOLD_S = 60
"""How long an audited autopilot holds without setpoints, before it lands where it is."""

# These bound the straight run of a vehicle whose setpoints stop, on audited parameters.
_COAST_TIME_S = 1.4
_BRAKING_MPS2 = 2.5


class ControlState(StrEnum):
    """Who flies the vehicle. `RELEASED` and `OVERRIDDEN` are final for a flight."""

    IDLE = "idle"  # Nothing was requested.
    ACQUIRING = "acquiring"  # GUIDED or OFFBOARD was requested, and is not yet confirmed.
    ACTIVE = "active"  # The autopilot follows setpoints.
    LANDING = "landing"  # Descending to the ground, and finally in the autopilot's land mode.
    RELEASED = "released"  # The vehicle has landed, or Wingline gave up control.
    OVERRIDDEN = "overridden"  # The pilot or a failsafe changed the mode, or disarmed.


class FlightAction(StrEnum):
    LAND = "land"  # Descend vertically to the ground, where the autopilot disarms.
    RELEASE = "release"  # Send nothing more. The autopilot holds, and lands later.


@dataclass(frozen=True, slots=True)
class Setpoint:
    """The first one takes control. On the ground, one with an upward velocity takes off."""

    position_m: Vector
    velocity_mps: Vector = ZERO_VECTOR
    acceleration_mps2: Vector = ZERO_VECTOR


type VehicleCommand = Setpoint | FlightAction | None
"""None sends nothing."""


@dataclass(frozen=True, slots=True)
class GnssStatus:
    fix_type: int  # MAVLink's GPS_FIX_TYPE: 3 is a 3D fix, and 6 is RTK fixed.
    satellite_count: int | None = None
    horizontal_accuracy_m: float | None = None
    hdop: float | None = None


@dataclass(frozen=True, slots=True)
class VehicleState:
    """A snapshot. None is unknown or stale, and ages are on the monotonic clock."""

    position_m: Vector | None = None  # Extrapolated to the time of the snapshot.
    velocity_mps: Vector = ZERO_VECTOR
    position_age_s: float = math.inf
    is_armed: bool = False
    is_landed: bool = True
    control: ControlState = ControlState.IDLE
    control_reason: str = ""  # Why control ended.
    flight_mode: str = ""  # The autopilot's own name, such as GUIDED or POSCTL.
    battery_fraction: float | None = None
    battery_voltage_v: float | None = None
    gnss: GnssStatus | None = None
    heartbeat_age_s: float = math.inf
    # Latitude and longitude in degrees, and metres above sea level. It needs no plan.
    global_position: tuple[float, float, float] | None = None
    height_above_home_m: float | None = None


def compute_coast_distance_m(speed_mps: float) -> float:
    """Bound how far a vehicle continues along its velocity after its last setpoint."""
    return speed_mps * _COAST_TIME_S + speed_mps**2 / (2 * _BRAKING_MPS2)
