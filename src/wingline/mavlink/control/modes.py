"""Each autopilot's flight modes, as the `custom_mode` of a HEARTBEAT."""

from typing import NamedTuple

from pymavlink import mavutil

from wingline.mavlink.autopilots import Autopilot


class ControlModes(NamedTuple):
    setpoint: str  # Follows streamed setpoints, and holds its position when they stop.
    land: str


CONTROL_MODES: dict[Autopilot, ControlModes] = {
    "ardupilot": ControlModes("GUIDED", "LAND"),
    "px4": ControlModes("OFFBOARD", "LAND"),
}

# The main mode and the sub-mode.
_PX4_MODES = {
    "MANUAL": (1, 0),
    "ALTCTL": (2, 0),
    "POSCTL": (3, 0),
    "ORBIT": (3, 1),
    "POSCTL_SLOW": (3, 2),
    "TAKEOFF": (4, 2),
    "HOLD": (4, 3),
    "MISSION": (4, 4),
    "RTL": (4, 5),
    "LAND": (4, 6),
    "FOLLOW_TARGET": (4, 8),
    "PRECLAND": (4, 9),
    "ACRO": (5, 0),
    "OFFBOARD": (6, 0),
    "STABILIZED": (7, 0),
    "TERMINATION": (10, 0),
}
CUSTOM_MODES: dict[Autopilot, dict[str, int]] = {
    "ardupilot": {name: number for number, name in mavutil.mode_mapping_acm.items()},
    "px4": {name: main << 16 | sub << 24 for name, (main, sub) in _PX4_MODES.items()},
}
_MODE_NAMES = {
    autopilot: {number: name for name, number in modes.items()}
    for autopilot, modes in CUSTOM_MODES.items()
}


def get_mode_name(autopilot: Autopilot, custom_mode: int) -> str:
    return _MODE_NAMES[autopilot].get(custom_mode, f"MODE_{custom_mode}")


def get_mode_parameters(autopilot: Autopilot, mode_name: str) -> tuple[int, int]:
    """Return `param2` and `param3` of MAV_CMD_DO_SET_MODE."""
    return _PX4_MODES[mode_name] if autopilot == "px4" else (CUSTOM_MODES[autopilot][mode_name], 0)
