"""Convert between MAVLink's camera and gimbal commands and the action groups of DJI waypoints."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple
from xml.etree.ElementTree import Element

from wingline.geo.geodesy import compute_geodesic_distance_m
from wingline.geo.points import AltitudeFrame, GeoPoint
from wingline.missions.formats.parsing import MAX_ITEMS, check_count_limit, parse_number
from wingline.missions.formats.xml_tree import add_element, find_number, get_text
from wingline.missions.model import CanonicalItem


class PayloadMavCmd(IntEnum):
    ROI_LOCATION = 195
    ROI_NONE = 197
    ROI = 201
    DIGICAM_CONTROL = 203
    MOUNT_CONFIGURE = 204
    MOUNT_CONTROL = 205
    TRIGGER_DISTANCE = 206
    TRIGGER_INTERVAL = 214
    CAMERA_MODE = 530
    GIMBAL_PITCH_YAW = 1000
    GIMBAL_CONFIGURE = 1001
    START_IMAGES = 2000
    STOP_IMAGES = 2001
    TRIGGER_CONTROL = 2003
    START_VIDEO = 2500
    STOP_VIDEO = 2501


_YAW_LOCK = 16  # Of GIMBAL_MANAGER_FLAGS.
MAVLINK_TARGETING = 2  # Of MAV_MOUNT_MODE.
_ARRIVAL_TRIGGER = "reachPoint"
_TIME_TRIGGER = "multipleTiming"
_DISTANCE_TRIGGER = "multipleDistance"
# The flight model's time window at a stop covers up to `_MAX_BRIEF_ACTIONS` of these actions.
_BRIEF_ACTIONS = {"takePhoto", "startRecord", "stopRecord", "gimbalRotate", "zoom", "customDirName"}
_MAX_BRIEF_ACTIONS = 3
# DJI needs no mode or control to be set before an action, so these commands need no equivalent.
_SETUP_COMMANDS = {
    PayloadMavCmd.CAMERA_MODE,
    PayloadMavCmd.MOUNT_CONFIGURE,
    PayloadMavCmd.GIMBAL_CONFIGURE,
}


class WpmlAction(NamedTuple):
    function: str
    parameters: dict[str, object]


@dataclass
class ActionGroup:
    """`interval` is in seconds or meters, depending on `trigger`."""

    start_index: int
    end_index: int
    actions: list[WpmlAction]
    trigger: str = _ARRIVAL_TRIGGER
    interval: float | None = None


def add_wpml_elements(parent: Element, **children: object) -> None:
    for tag, text in children.items():
        add_element(parent, f"wpml:{tag}", text)


def add_wpml_group(parent: Element, tag: str, **children: object) -> Element:
    """Append and return the element `wpml:TAG`, with a child for each keyword."""
    element = add_element(parent, f"wpml:{tag}")
    add_wpml_elements(element, **children)
    return element


def add_action_group(placemark: Element, group_id: int, group: ActionGroup) -> None:
    element = add_wpml_group(
        placemark,
        "actionGroup",
        actionGroupId=group_id,
        actionGroupStartIndex=group.start_index,
        actionGroupEndIndex=group.end_index,
        actionGroupMode="sequence",
    )
    trigger = add_wpml_group(element, "actionTrigger", actionTriggerType=group.trigger)
    if group.interval:
        add_wpml_elements(trigger, actionTriggerParam=group.interval)
    for action_id, (function, parameters) in enumerate(group.actions):
        action = add_wpml_group(element, "action", actionId=action_id, actionActuatorFunc=function)
        add_wpml_group(action, "actionActuatorFuncParam", **parameters)


def _create_capture_action(function: str) -> WpmlAction:
    return WpmlAction(function, {"payloadPositionIndex": 0, "useGlobalPayloadLensIndex": 1})


def _create_gimbal_action(pitch_deg: float, yaw_deg: float | None = None) -> WpmlAction:
    """Create a gimbalRotate action. `yaw_deg` is from north; None leaves the yaw unchanged."""
    parameters = {
        "gimbalHeadingYawBase": "north",
        "gimbalRotateMode": "absoluteAngle",
        "gimbalPitchRotateEnable": 1,
        "gimbalPitchRotateAngle": round(pitch_deg, 2),
        "gimbalRollRotateEnable": 0,
        "gimbalRollRotateAngle": 0,
        "gimbalYawRotateEnable": int(yaw_deg is not None),
        "gimbalYawRotateAngle": round(math.remainder(yaw_deg or 0, 360), 2),
        "gimbalRotateTimeEnable": 0,
        "gimbalRotateTime": 0,
        "payloadPositionIndex": 0,
    }
    return WpmlAction("gimbalRotate", parameters)


class ActionEncoder:
    """Encodes waypoints in flight order. `omitted_commands` have no equivalent in WPML."""

    def __init__(self) -> None:
        self.omitted_commands: list[int] = []
        self.point_of_interest: CanonicalItem | None = None
        self._index = -1
        self._actions: list[WpmlAction] = []
        self._interval_group: ActionGroup | None = None

    def encode_waypoint(
        self, geo_point: GeoPoint, hold_s: float, commands: Sequence[CanonicalItem]
    ) -> list[ActionGroup]:
        """Return the groups that start here. Later calls extend an interval group's `end_index`."""
        self._index += 1
        if earlier_group := self._interval_group:
            earlier_group.end_index = self._index
        self._actions = [WpmlAction("hover", {"hoverTime": hold_s})] if hold_s else []
        self._set_point_of_interest_pitch(geo_point)
        for item in commands:
            if not self._encode_command(item, geo_point):
                self.omitted_commands.append(item.command)
        groups = [ActionGroup(self._index, self._index, self._actions)] if self._actions else []
        if self._interval_group and self._interval_group is not earlier_group:
            groups.append(self._interval_group)
        return groups

    def _encode_command(self, item: CanonicalItem, geo_point: GeoPoint) -> bool:
        """Encode `item` at the current waypoint, and return whether WPML expresses it in full."""
        param1, param2, param3, _ = item.params
        # A command without a position stores its parameters 5 and 7 in these fields.
        param5, param7 = item.latitude_deg, item.altitude_m
        match item.command:
            case PayloadMavCmd.DIGICAM_CONTROL if param5 == 1:
                self._actions.append(_create_capture_action("takePhoto"))
            case PayloadMavCmd.START_IMAGES if param3 == 1 or not param2 > 0:
                self._actions.append(_create_capture_action("takePhoto"))
            case PayloadMavCmd.START_IMAGES if not param3 > 0:
                self._set_interval(_TIME_TRIGGER, param2)
            case PayloadMavCmd.TRIGGER_INTERVAL:
                self._set_interval(_TIME_TRIGGER, param1 / 1000)
            case PayloadMavCmd.TRIGGER_DISTANCE:
                self._set_interval(_DISTANCE_TRIGGER, param1)
                if param3 == 1 and not param1 > 0:
                    self._actions.append(_create_capture_action("takePhoto"))
            case PayloadMavCmd.STOP_IMAGES:
                self._interval_group = None
            case PayloadMavCmd.TRIGGER_CONTROL if param1 == 0:
                self._interval_group = None
            case PayloadMavCmd.START_VIDEO:
                self._actions.append(_create_capture_action("startRecord"))
            case PayloadMavCmd.STOP_VIDEO:
                self._actions.append(WpmlAction("stopRecord", {"payloadPositionIndex": 0}))
            case PayloadMavCmd.MOUNT_CONTROL if param7 == MAVLINK_TARGETING:
                return self._rotate_gimbal(param1, param3, is_yaw_locked=False)
            case PayloadMavCmd.GIMBAL_PITCH_YAW:
                is_yaw_locked = param5 > 0 and bool(int(param5) & _YAW_LOCK)
                return self._rotate_gimbal(param1, param2, is_yaw_locked)
            case PayloadMavCmd.ROI_LOCATION | PayloadMavCmd.ROI | PayloadMavCmd.ROI_NONE:
                has_position = item.command != PayloadMavCmd.ROI_NONE and abs(param5) > 0
                self.point_of_interest = item if has_position else None
                self._set_point_of_interest_pitch(geo_point)
                return not has_position or item.frame == AltitudeFrame.HOME
            case _:
                return item.command in _SETUP_COMMANDS
        return True

    def _set_interval(self, trigger: str, interval: float) -> None:
        actions = [_create_capture_action("takePhoto")]
        group = ActionGroup(self._index, self._index, actions, trigger, interval)
        self._interval_group = group if interval > 0 else None

    def _rotate_gimbal(self, pitch_deg: float, yaw_deg: float, is_yaw_locked: bool) -> bool:
        """Return whether the rotation is exact: WPML has no relative yaw and no angular rates."""
        if math.isnan(pitch_deg):
            return False
        has_yaw = is_yaw_locked and not math.isnan(yaw_deg)
        if self._actions and self._actions[-1].function == "gimbalRotate":
            self._actions.pop()
        self._actions.append(_create_gimbal_action(pitch_deg, yaw_deg if has_yaw else None))
        return has_yaw or not abs(yaw_deg) > 0

    def _set_point_of_interest_pitch(self, geo_point: GeoPoint) -> None:
        """Set the gimbal's pitch, since DJI's point of interest only turns the aircraft."""
        target = self.point_of_interest
        if target and target.frame == AltitudeFrame.HOME and geo_point.altitude:
            target_position = GeoPoint(target.latitude_deg, target.longitude_deg)
            range_m = compute_geodesic_distance_m(geo_point, target_position)
            height_m = target.altitude_m - geo_point.altitude.meters
            pitch_deg = math.degrees(math.atan2(height_m, range_m))
            self._rotate_gimbal(pitch_deg, 0, is_yaw_locked=False)


@dataclass
class WaypointActions:
    """The decoded actions of one waypoint."""

    hold_s: float = 0
    payload_commands: list[CanonicalItem] = field(default_factory=list)
    untimed_functions: list[str] = field(default_factory=list)  # Stops of unstated duration.
    omitted_functions: list[str] = field(default_factory=list)  # Without a MAVLink equivalent.

    @property
    def has_unknown_duration(self) -> bool:
        functions = self.untimed_functions
        return len(functions) > _MAX_BRIEF_ACTIONS or not _BRIEF_ACTIONS.issuperset(functions)


def parse_waypoint_index(placemark: Element) -> float:
    return parse_number(get_text(placemark, "index"), "an index")


def decode_actions(wayline: Element, placemarks: Sequence[Element]) -> list[WaypointActions]:
    """Decode the actions of `wayline` for each of its `placemarks`, which are in flight order."""
    waypoints = [WaypointActions() for _ in placemarks]
    positions = {parse_waypoint_index(placemark): i for i, placemark in enumerate(placemarks)}
    action_count = 0
    for position, placemark in enumerate(placemarks):
        groups = placemark.findall("actionGroup")
        for group in [*wayline.findall("startActionGroup"), *groups] if position == 0 else groups:
            start, end = (
                positions.get(find_number(group, tag, math.nan), position)
                for tag in ("actionGroupStartIndex", "actionGroupEndIndex")
            )
            actions = group.findall("action")
            trigger = get_text(group, "actionTrigger/actionTriggerType") or _ARRIVAL_TRIGGER
            if trigger != _ARRIVAL_TRIGGER:
                _decode_moving_actions(group, trigger, waypoints[start], waypoints[end])
                continue
            for waypoint in waypoints[start : max(start, end) + 1] if actions else ():
                action_count += len(actions)
                check_count_limit(action_count, 4 * MAX_ITEMS, "waypoint actions")
                for action in actions:
                    _decode_stationary_action(action, waypoint)
    return waypoints


def _decode_moving_actions(
    group: Element, trigger: str, start: WaypointActions, end: WaypointActions
) -> None:
    """Decode a group that runs in flight between the waypoints `start` and `end`."""
    interval = find_number(group, "actionTrigger/actionTriggerParam", math.nan)
    for action in group.findall("action"):
        function = get_text(action, "actionActuatorFunc")
        if function == "takePhoto" and trigger == _TIME_TRIGGER and interval > 0:
            start_item = CanonicalItem(PayloadMavCmd.START_IMAGES, (0, interval, 0, 0))
            start.payload_commands.append(start_item)
            end.payload_commands.append(CanonicalItem(PayloadMavCmd.STOP_IMAGES))
        elif function == "takePhoto" and trigger == _DISTANCE_TRIGGER and interval > 0:
            start_item = CanonicalItem(PayloadMavCmd.TRIGGER_DISTANCE, (interval, 0, 1, 0))
            start.payload_commands.append(start_item)
            end.payload_commands.append(CanonicalItem(PayloadMavCmd.TRIGGER_DISTANCE))
        elif function == "hover":
            start.untimed_functions.append(function)
        else:
            start.omitted_functions.append(function)


def _decode_stationary_action(action: Element, waypoint: WaypointActions) -> None:
    function = get_text(action, "actionActuatorFunc")

    def read_parameter(name: str) -> float:
        return find_number(action, f"actionActuatorFuncParam/{name}", math.nan)

    if function == "hover":
        waypoint.hold_s += parse_number(get_text(action, "*/hoverTime"), "a hover time")
        return
    if read_parameter("gimbalRotateTimeEnable") == 1 and read_parameter("gimbalRotateTime") > 0:
        waypoint.hold_s += read_parameter("gimbalRotateTime")
    else:
        waypoint.untimed_functions.append(function)
    pitch_deg, yaw_deg = map(read_parameter, ("gimbalPitchRotateAngle", "gimbalYawRotateAngle"))
    has_yaw = read_parameter("gimbalYawRotateEnable") != 0 and not math.isnan(yaw_deg)
    has_pitch = read_parameter("gimbalPitchRotateEnable") != 0 and not math.isnan(pitch_deg)
    angles_deg = pitch_deg if has_pitch else None, yaw_deg if has_yaw else None
    commands = list(_generate_commands(function, *angles_deg))
    waypoint.payload_commands += commands
    if not commands:
        waypoint.omitted_functions.append(function)


def _generate_commands(
    function: str, pitch_deg: float | None, yaw_deg: float | None
) -> Iterator[CanonicalItem]:
    is_aimed_photo = function in ("orientedShoot", "accurateShoot")
    if (is_aimed_photo or function == "gimbalRotate") and pitch_deg is not None:
        params = pitch_deg, yaw_deg or 0, math.nan, math.nan
        flags = 0 if yaw_deg is None else _YAW_LOCK
        yield CanonicalItem(PayloadMavCmd.GIMBAL_PITCH_YAW, params, flags)
    if is_aimed_photo or function == "takePhoto":
        yield CanonicalItem(PayloadMavCmd.START_IMAGES, (0, 0, 1, 0))
    elif function == "startRecord":
        yield CanonicalItem(PayloadMavCmd.START_VIDEO)
    elif function == "stopRecord":
        yield CanonicalItem(PayloadMavCmd.STOP_VIDEO)
