"""Mission items as they are transmitted, and which of them each autopilot accepts.

The tables follow the sources of ArduCopter 4.7 and of PX4 1.17 and 1.18.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pymavlink.dialects.v20 import ardupilotmega
from pymavlink.dialects.v20 import common as mav

from wingline.mavlink.autopilots import Autopilot


class MissionItem(NamedTuple):
    """`params` has seven values; the last three are latitude, longitude and altitude."""

    command: int
    frame: int
    params: tuple[float, ...]
    autocontinue: bool = True


def _parse_commands(names: str) -> frozenset[int]:
    return frozenset(getattr(ardupilotmega, f"MAV_CMD_{name}") for name in names.split())


# Each global frame, with its equivalent that is not deprecated.
GLOBAL_FRAMES = {0: 0, 5: 0, 3: 3, 6: 3, 10: 10, 11: 10}
POSITION_COMMANDS = _parse_commands(
    "NAV_WAYPOINT NAV_LOITER_UNLIM NAV_LOITER_TURNS NAV_LOITER_TIME NAV_LAND NAV_TAKEOFF "
    "NAV_LOITER_TO_ALT NAV_SPLINE_WAYPOINT NAV_VTOL_TAKEOFF NAV_VTOL_LAND"
)
_POLYGON_COMMANDS = _parse_commands(
    "NAV_FENCE_POLYGON_VERTEX_INCLUSION NAV_FENCE_POLYGON_VERTEX_EXCLUSION"
)
FENCE_COMMANDS = _POLYGON_COMMANDS | _parse_commands(
    "NAV_FENCE_CIRCLE_INCLUSION NAV_FENCE_CIRCLE_EXCLUSION"
)

# ArduCopter's limits are for a board with 16 kB of storage, in slots of 8 bytes.
MAX_FENCE_POINTS: dict[Autopilot, int] = {"px4": 64, "ardupilot": 70}
MAX_RALLY_POINTS: dict[Autopilot, int] = {"px4": 32, "ardupilot": 46}

_COMMON_COMMANDS = _parse_commands(
    "NAV_RETURN_TO_LAUNCH NAV_DELAY DO_JUMP DO_CHANGE_SPEED DO_SET_HOME "
    "DO_LAND_START DO_SET_ROI DO_SET_ROI_LOCATION DO_SET_ROI_NONE DO_DIGICAM_CONTROL "
    "DO_MOUNT_CONTROL DO_SET_CAM_TRIGG_DIST DO_GRIPPER DO_WINCH DO_GIMBAL_MANAGER_PITCHYAW "
    "IMAGE_START_CAPTURE IMAGE_STOP_CAPTURE VIDEO_START_CAPTURE VIDEO_STOP_CAPTURE "
    "SET_CAMERA_FOCUS SET_CAMERA_SOURCE"
)
# PX4 also stores COMPONENT_ARM_DISARM, which Wingline never sends, and CONDITION_DELAY, which 1.17
# refuses to fly and 1.18 turns into a stop.
SUPPORTED_COMMANDS: dict[Autopilot, frozenset[int]] = {
    "px4": _COMMON_COMMANDS
    | POSITION_COMMANDS - _parse_commands("NAV_LOITER_TURNS NAV_SPLINE_WAYPOINT")
    | _parse_commands(
        "NAV_ROI CONDITION_GATE DO_TRIGGER_CONTROL DO_MOUNT_CONFIGURE DO_CONTROL_VIDEO "
        "DO_GIMBAL_MANAGER_CONFIGURE OBLIQUE_SURVEY DO_SET_CAM_TRIGG_INTERVAL SET_CAMERA_MODE "
        "DO_VTOL_TRANSITION DO_SET_ROI_WPNEXT_OFFSET DO_SET_ACTUATOR"
    ),
    "ardupilot": _COMMON_COMMANDS
    | POSITION_COMMANDS
    | _parse_commands(
        "NAV_ARC_WAYPOINT NAV_GUIDED_ENABLE NAV_PAYLOAD_PLACE NAV_ATTITUDE_TIME CONDITION_DELAY "
        "CONDITION_DISTANCE CONDITION_YAW JUMP_TAG DO_JUMP_TAG DO_SET_RELAY DO_REPEAT_RELAY "
        "DO_SET_SERVO DO_REPEAT_SERVO DO_RETURN_PATH_START DO_GO_AROUND DO_DIGICAM_CONFIGURE "
        "DO_FENCE_ENABLE DO_AUX_FUNCTION DO_PARACHUTE DO_GUIDED_LIMITS DO_AUTOTUNE_ENABLE "
        "DO_ENGINE_CONTROL DO_SET_RESUME_REPEAT_DIST DO_SPRAYER DO_SEND_SCRIPT_MESSAGE "
        "DO_PAUSE_CONTINUE SET_CAMERA_ZOOM"
    ),
}
# PX4 requires a global frame for these, and MAV_FRAME_MISSION for every other command.
_PX4_GLOBAL_COMMANDS = POSITION_COMMANDS | _parse_commands("DO_SET_ROI_LOCATION CONDITION_GATE")
# Parameter numbers that PX4 ignores up to 1.17, and from 1.18 rejects unless they are 0 or NaN.
_PX4_UNUSED_PARAMETERS = {
    command: numbers
    for numbers, names in {
        (3,): "NAV_WAYPOINT NAV_LAND NAV_LOITER_TO_ALT",
        (1, 2): "NAV_LOITER_UNLIM NAV_VTOL_LAND",
        (2, 3): "NAV_TAKEOFF",
        (1, 2, 3): "NAV_VTOL_TAKEOFF",
        (1, 2, 3, 4): "DO_SET_ROI_LOCATION DO_LAND_START",
        (1, 2, 3, 4, 5, 6, 7): "NAV_RETURN_TO_LAUNCH",
        (2, 3, 4, 5, 6, 7): "DO_SET_ROI_NONE IMAGE_STOP_CAPTURE",
        (3, 4, 5, 6, 7): "DO_JUMP DO_GRIPPER SET_CAMERA_MODE VIDEO_STOP_CAPTURE DO_VTOL_TRANSITION",
        (4, 5, 6, 7): "DO_CHANGE_SPEED DO_SET_ROI DO_SET_CAM_TRIGG_INTERVAL VIDEO_START_CAPTURE "
        "SET_CAMERA_FOCUS SET_CAMERA_SOURCE",
        (5, 6, 7): "NAV_DELAY DO_SET_CAM_TRIGG_DIST IMAGE_START_CAPTURE DO_TRIGGER_CONTROL "
        "DO_WINCH",
        (2, 3, 4): "DO_SET_ROI_WPNEXT_OFFSET",
        (3, 4): "CONDITION_GATE",
    }.items()
    for command in _parse_commands(names)
}
_HOLD_COMMANDS = _parse_commands("NAV_WAYPOINT NAV_SPLINE_WAYPOINT NAV_LOITER_TIME")
_TAKEOFF_COMMANDS = _parse_commands("NAV_TAKEOFF NAV_VTOL_TAKEOFF")
_ARDUPILOT_MAX_HOLD_S = 2**16 - 1


def get_command_name(command: int) -> str:
    entry = ardupilotmega.enums["MAV_CMD"].get(command)
    return entry.name if entry else f"command {command}"


def normalize_for_px4(item: MissionItem) -> MissionItem:
    """Return the equivalent item in the only encoding that every PX4 version accepts."""
    has_position = item.frame in GLOBAL_FRAMES and any(abs(v) > 0 for v in item.params[4:6])
    if item.command in (mav.MAV_CMD_DO_SET_ROI, mav.MAV_CMD_NAV_ROI) and has_position:
        item = item._replace(command=mav.MAV_CMD_DO_SET_ROI_LOCATION)
    elif item.command == mav.MAV_CMD_NAV_ROI:
        item = item._replace(command=mav.MAV_CMD_DO_SET_ROI)
    unused = _PX4_UNUSED_PARAMETERS.get(item.command, ())
    params = tuple(0 if n in unused else value for n, value in enumerate(item.params, 1))
    frame = item.frame if item.command in _PX4_GLOBAL_COMMANDS else mav.MAV_FRAME_MISSION
    return item._replace(frame=frame, params=params)


def find_item_errors(autopilot: Autopilot, items: Sequence[MissionItem]) -> list[str]:
    """Return the reasons why `autopilot` would reject, alter or not start this mission."""
    errors = []
    has_navigated = False
    for number, item in enumerate(items, 1):
        if reason := _find_item_error(autopilot, item, has_navigated):
            errors.append(f"item {number} ({get_command_name(item.command)}): {reason}")
        has_navigated |= item.command in POSITION_COMMANDS
    return errors


def _find_item_error(autopilot: Autopilot, item: MissionItem, has_navigated: bool) -> str | None:
    if item.command == mav.MAV_CMD_COMPONENT_ARM_DISARM:
        return "Wingline never uploads a command that arms or disarms"
    if item.command not in SUPPORTED_COMMANDS[autopilot]:
        return f"{autopilot} does not support this command"
    if autopilot == "ardupilot":
        hold_s = item.params[0] if item.command in _HOLD_COMMANDS else 0
        if not 0 <= hold_s <= _ARDUPILOT_MAX_HOLD_S or hold_s % 1 > 0.01:
            return (
                f"ardupilot stores a hold as 0 to {_ARDUPILOT_MAX_HOLD_S} whole seconds, "
                f"not {hold_s:g}"
            )
    elif item.command in _PX4_GLOBAL_COMMANDS and not is_frame_supported(autopilot, item.frame):
        return f"px4 needs an altitude above sea level or home, not MAVLink frame {item.frame}"
    elif item.command in _TAKEOFF_COMMANDS and has_navigated:
        return "px4 does not start a mission whose take-off follows a waypoint"
    return None


def is_frame_supported(autopilot: Autopilot, frame: int) -> bool:
    is_terrain = GLOBAL_FRAMES.get(frame) == mav.MAV_FRAME_GLOBAL_TERRAIN_ALT
    return frame in GLOBAL_FRAMES and not (autopilot == "px4" and is_terrain)


def count_fence_points(autopilot: Autopilot, items: Sequence[MissionItem]) -> int:
    """Return the storage size of a fence, in the unit of `MAX_FENCE_POINTS`."""
    if autopilot == "px4" or not items:
        return len(items)
    # A header and an end marker; 8 bytes a vertex and 2 a polygon; 13 bytes a circle.
    size_bytes = 5 + sum(
        8 + 2 / item.params[0] if item.command in _POLYGON_COMMANDS else 13 for item in items
    )
    return math.ceil(round(size_bytes) / 8)
