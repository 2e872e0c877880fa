"""The conditions of a rehearsal."""

from enum import StrEnum
from pathlib import Path

from pydantic import Field

from wingline.mavlink.autopilots import Autopilot
from wingline.settings import StrictModel


class Fault(StrEnum):
    WEAK_LINK = "weak-link"
    LINK_CUT = "link-cut"
    LOST_DRONE = "lost-drone"
    LOW_BATTERY = "low-battery"
    STALE_SENSOR = "stale-sensor"


class RehearsalOptions(StrictModel):
    faults: tuple[Fault, ...] = ()
    fault_after_s: float = Field(60, ge=0)  # From the first lift-off.
    unmapped_count: int = Field(0, ge=0, le=100)  # Masts on the paths, which the map omits.
    unmapped_circles: tuple[tuple[float, float, float], ...] = ()  # Latitude, longitude, radius.
    has_intruder: bool = False  # It appears after `fault_after_s`.
    wind_mps: float = Field(0, ge=0, le=30)
    wind_from_deg: float = 270  # Clockwise from north.
    autopilot: Autopilot = "px4"
    camera_count: int = Field(4, ge=0)  # The other drones run only the fleet service.
    ready_height_m: float = Field(20, gt=0)  # The leader's height when the rehearsal is ready.
    is_manual: bool = False  # The drones wait on their pads for the user's `wingline fly`.
    log_directory: Path | None = None  # For the tracks of a flight that is not manual.
