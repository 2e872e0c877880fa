"""Virtual drones fly a verified plan through the real on-board services."""

from wingline.runtime.rehearsal.missions import TOWN_FRAME, RehearsalMission, prepare_mission
from wingline.runtime.rehearsal.options import Fault, RehearsalOptions
from wingline.runtime.rehearsal.session import Rehearsal, rehearsing

__all__ = [
    "TOWN_FRAME",
    "Fault",
    "Rehearsal",
    "RehearsalMission",
    "RehearsalOptions",
    "prepare_mission",
    "rehearsing",
]
