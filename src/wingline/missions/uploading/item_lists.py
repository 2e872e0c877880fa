"""Convert a mission to the three item lists that an autopilot stores, within its limits."""

import math

from pymavlink.dialects.v20 import common as mav

from wingline.errors import RefusalError
from wingline.mavlink import items
from wingline.mavlink.autopilots import Autopilot
from wingline.mavlink.items import MissionItem
from wingline.missions.formats import mavlink
from wingline.missions.model import Mission

_MAX_ERRORS_LISTED = 3


def build_item_lists(
    mission: Mission, autopilot: Autopilot, max_items: int | None, max_fence_points: int | None
) -> dict[int, list[MissionItem]]:
    """Return the non-empty lists by MAV_MISSION_TYPE, in upload order.

    Raise `RefusalError` if `autopilot` would not store them unchanged.
    """
    mavlink.require_item_capacity(mission, autopilot, max_items)
    home = [MissionItem(*mavlink.build_home_row(mission))] if autopilot == "ardupilot" else []
    route = [MissionItem(*row) for row in mavlink.build_item_rows(mission, autopilot, len(home))]
    fence = [MissionItem(*row) for row in mavlink.build_fence_rows(mission.fences)]
    rally = [MissionItem(*row) for row in mavlink.build_rally_rows(mission.rally_points)]
    if autopilot == "px4":
        route = [items.normalize_for_px4(item) for item in route]
        if mission.autopilot == "ardupilot":
            route = [_clear_zero_yaw(item) for item in route]

    errors = items.find_item_errors(autopilot, route)
    if len(errors) > _MAX_ERRORS_LISTED:
        errors[_MAX_ERRORS_LISTED:] = [f"and {len(errors) - _MAX_ERRORS_LISTED} more items"]
    fence_count = items.count_fence_points(autopilot, fence)
    if fence_count > (limit := max_fence_points or items.MAX_FENCE_POINTS[autopilot]):
        errors.append(
            f"its fences need {fence_count} points, and {autopilot} stores {limit}: simplify them, "
            "or raise `max_fence_points` if your board stores more"
        )
    if len(rally) > (limit := items.MAX_RALLY_POINTS[autopilot]):
        errors.append(f"it has {len(rally)} rally points, and {autopilot} stores {limit}")
    if not all(items.is_frame_supported(autopilot, item.frame) for item in rally):
        errors.append(f"{autopilot} does not support rally points above terrain")
    if errors:
        message = f"{mission.name} does not fit {autopilot}: {'; '.join(errors)}"
        raise RefusalError(message, settings=["max_fence_points"])
    lists = {
        mav.MAV_MISSION_TYPE_FENCE: fence,
        mav.MAV_MISSION_TYPE_RALLY: rally,
        mav.MAV_MISSION_TYPE_MISSION: home + route,
    }
    return {list_type: each for list_type, each in lists.items() if each}


def _clear_zero_yaw(item: MissionItem) -> MissionItem:
    """Replace a yaw of 0, which is "unset" in ArduPilot's files and north to PX4, with NaN."""
    if item.command not in items.POSITION_COMMANDS or item.params[3] != 0:
        return item
    return item._replace(params=(*item.params[:3], math.nan, *item.params[4:]))
