"""The limits of a flight plan."""

from typing import Annotated, get_args

from pydantic import Field

from wingline.mavlink.autopilots import Autopilot, get_dynamics
from wingline.settings import StrictModel

KEYFRAME_SEPARATION_FACTOR = 1.02  # Leaves space to round corners.
_GATING_FACTOR = 1.1
_AIRSPEED_FRACTION = 0.95

_Distance = Annotated[float, Field(ge=0, le=1000)]
_Rate = Annotated[float, Field(ge=0.01, le=100)]


class FlightLimits(StrictModel):
    """What every vehicle keeps at every progress.

    The default rates are within both PX4's and ArduCopter's stock limits, with a margin in which
    the position controller can correct an error.
    """

    separation_m: _Distance = 6.0
    clearance_m: _Distance = 5.0
    position_error_m: _Distance = 2.0
    speed_mps: _Rate = 8.0
    climb_rate_mps: _Rate = 2.25
    descent_rate_mps: _Rate = 1.35
    acceleration_mps2: _Rate = 2.0  # Horizontal.
    vertical_acceleration_mps2: _Rate = 1.0

    @property
    def track_separation_m(self) -> float:
        """The minimum distance between two planned positions at equal progress."""
        return self.separation_m + 2 * self.position_error_m

    @property
    def gating_separation_m(self) -> float:
        """The same for vehicles whose paths meet, and so need slack to wait for each other."""
        return _GATING_FACTOR * self.track_separation_m

    @property
    def keyframe_separation_m(self) -> float:
        """The same before the corners are rounded."""
        return KEYFRAME_SEPARATION_FACTOR * self.gating_separation_m

    @property
    def track_clearance_m(self) -> float:
        return self.clearance_m + self.position_error_m


def cap_speed_mps(speed_mps: float, max_airspeed_mps: float | None) -> float:
    """Return `speed_mps`, or less if the airframe cannot track it. None is a stock airframe."""
    stock_mps = min(get_dynamics(model).airspeed_mps for model in get_args(Autopilot))
    return min(speed_mps, _AIRSPEED_FRACTION * (max_airspeed_mps or stock_mps))
