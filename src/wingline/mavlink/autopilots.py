"""The limits with which each autopilot flies a multirotor mission, in SI units."""

from dataclasses import dataclass, replace
from typing import Literal

Autopilot = Literal["px4", "ardupilot"]
DynamicsModel = Literal["px4", "ardupilot", "dji"]


@dataclass(frozen=True)
class Dynamics:
    """The parameters of the flight model. docs/checking.md gives their sources."""

    model: DynamicsModel
    cruise_speed_mps: float  # Applies where the mission sets no speed.
    max_speed_mps: float  # The autopilot's cap on a commanded speed.
    climb_rate_mps: float
    descent_rate_mps: float
    acceleration_mps2: float
    vertical_acceleration_mps2: float
    jerk_mps3: float
    takeoff_rate_mps: float  # Applies below `slowdown_height_m`.
    landing_rate_mps: float  # Applies below `slowdown_height_m`.
    slowdown_height_m: float
    acceptance_radius_m: float  # The maximum for a waypoint that specifies none.
    return_altitude_m: float

    # These are calibrated on flights, and are not autopilot parameters.
    takeoff_delay_s: float  # From the start command to lift-off.
    ramp_delay_s: float  # Added to the duration of each acceleration from or to rest.
    cruise_error: float  # Bounds the relative error of the time spent at constant speed.
    maneuver_error: float  # Bounds the relative error of the time lost to acceleration.
    default_airspeed_mps: float  # The top airspeed that is predicted if `max_airspeed_mps` is None.
    # Added to a horizontal leg by its ending. A hold may start before the vehicle is at rest.
    stop_delay_s: float = 0
    corner_delay_s: float = 0
    cruise_lag_fraction: float = 0  # Time lost while the speed converges on the commanded value.
    acceleration_ratio: float = 1  # Achieved over commanded horizontal acceleration.
    vertical_rate_factor: float = 1  # A vertical rate may be this many times higher or lower.

    max_airspeed_mps: float | None = None
    wind_mps: float = 0.0  # From any direction.

    @property
    def airspeed_mps(self) -> float:
        return self.max_airspeed_mps or self.default_airspeed_mps


_DEFAULT_DYNAMICS: dict[DynamicsModel, Dynamics] = {
    "px4": Dynamics(
        "px4",
        cruise_speed_mps=5.0,
        max_speed_mps=12.0,
        climb_rate_mps=3.0,
        descent_rate_mps=1.5,
        acceleration_mps2=3.0,
        vertical_acceleration_mps2=3.0,
        jerk_mps3=4.0,
        takeoff_rate_mps=1.5,
        landing_rate_mps=0.7,
        slowdown_height_m=10.0,
        acceptance_radius_m=10.0,
        return_altitude_m=30.0,
        takeoff_delay_s=3.8,
        ramp_delay_s=1.3,
        stop_delay_s=-1.6,
        corner_delay_s=1.2,
        cruise_lag_fraction=0.07,
        acceleration_ratio=0.55,
        cruise_error=0.05,
        maneuver_error=0.5,
        default_airspeed_mps=10.0,
    ),
    "ardupilot": Dynamics(
        "ardupilot",
        cruise_speed_mps=10.0,
        max_speed_mps=100.0,
        climb_rate_mps=2.5,
        descent_rate_mps=1.5,
        acceleration_mps2=2.5,
        vertical_acceleration_mps2=1.0,
        jerk_mps3=1.0,
        takeoff_rate_mps=100.0,
        landing_rate_mps=0.5,
        slowdown_height_m=10.0,
        acceptance_radius_m=2.0,
        return_altitude_m=15.0,
        takeoff_delay_s=0.2,
        ramp_delay_s=0.7,
        cruise_error=0.04,
        maneuver_error=0.3,
        default_airspeed_mps=9.8,
    ),
    # DJI publishes no flight controller source or simulator. These are estimates, so the error
    # bounds are wide enough to include passing every waypoint without braking.
    "dji": Dynamics(
        "dji",
        cruise_speed_mps=5.0,
        max_speed_mps=15.0,
        climb_rate_mps=3.0,
        descent_rate_mps=2.0,
        acceleration_mps2=2.0,
        vertical_acceleration_mps2=1.5,
        jerk_mps3=2.0,
        takeoff_rate_mps=100.0,
        landing_rate_mps=0.5,
        slowdown_height_m=5.0,
        acceptance_radius_m=0.0,
        return_altitude_m=100.0,
        takeoff_delay_s=3.0,
        ramp_delay_s=0.5,
        stop_delay_s=1.0,
        cruise_error=0.1,
        maneuver_error=1.0,
        default_airspeed_mps=15.0,
        vertical_rate_factor=2,
    ),
}


def get_dynamics(model: DynamicsModel, **overrides: float | None) -> Dynamics:
    """Return the default dynamics of `model`, with each override that is not None applied."""
    values = {name: value for name, value in overrides.items() if value is not None}
    return replace(_DEFAULT_DYNAMICS[model], **values)  # type: ignore[arg-type]
