"""Read and write DJI's WPML: `waylines.wpml` is flown, and DJI Pilot 2 edits `template.kml`."""

import io
import zipfile
from dataclasses import replace
from typing import NamedTuple
from xml.etree.ElementTree import Element

from wingline.errors import InputError, RefusalError
from wingline.geo.geodesy import validate_geo_point
from wingline.geo.points import Altitude, AltitudeFrame, GeoPoint
from wingline.missions.formats.kml import KML_NAMESPACE, parse_geo_points
from wingline.missions.formats.mavlink import get_home_elevation_m
from wingline.missions.formats.parsing import MAX_ITEMS, format_name_counts, parse_number
from wingline.missions.formats.wpml_actions import (
    ActionEncoder,
    WaypointActions,
    add_action_group,
    add_wpml_elements,
    add_wpml_group,
    decode_actions,
    parse_waypoint_index,
)
from wingline.missions.formats.xml_tree import add_element, find_number, get_text, serialize_xml
from wingline.missions.interpreter import MissionStep, list_executed_steps, list_initial_commands
from wingline.missions.model import (
    ASSUMED_SPEED_MPS,
    CanonicalItem,
    FileContents,
    Mission,
    MissionCommand,
)

_WPML_NAMESPACE = "http://www.dji.com/wpmz/1.0.2"
MAX_SPEED_MPS = 15
# Each aircraft's droneEnumValue and droneSubEnumValue, and its default payloadEnumValue.
DJI_MODELS = {
    "m30": (67, 0, 52),
    "m30t": (67, 1, 53),
    "m3e": (77, 0, 66),
    "m3t": (77, 1, 67),
    "m300": (60, 0, 43),
    "m350": (89, 0, 83),
}
# The interchangeable payloads of the M300 and M350. Every payloadSubEnumValue is 0.
DJI_PAYLOADS = {"h20": 42, "h20t": 43, "h20n": 61, "h30": 82, "h30t": 83}
_FRAMES_BY_MODE = {
    "WGS84": AltitudeFrame.ELLIPSOID,
    "EGM96": AltitudeFrame.SEA_LEVEL,
    "relativeToStartPoint": AltitudeFrame.HOME,
    "aboveGroundLevel": AltitudeFrame.TERRAIN,
    "realTimeFollowSurface": AltitudeFrame.TERRAIN,
}
_STOP_AT_POINT = "toPointAndStopWithDiscontinuityCurvature"
_STOP_ON_CURVE = "toPointAndStopWithContinuityCurvature"
_ROUNDING_MODES = ("coordinateTurn", "toPointAndPassWithContinuityCurvature")
_NEGLIGIBLE_DAMPING_M = 1.0  # Such a turn passes within 0.5 m of its legs.
_REROUTING_TAGS = (
    "missionAutoRerouteMode",
    "transitionalAutoRerouteMode",
    "waylineAvoidLimitAreaMode",
)
# WPML's own take-off point is above the ellipsoid. A pad's elevation is above sea level, so it is
# stored as KML ExtendedData under this name.
_PAD_DATA_NAME = "winglinePad"


def is_wpml(root: Element) -> bool:
    return root.find("Document/missionConfig") is not None


def read_wpml(name: str, waylines: Element | None, template: Element | None) -> FileContents:
    """Read `waylines` or, if it is None, the waypoints of `template`."""
    root = waylines if waylines is not None else template
    assert root is not None
    config = root.find("Document/missionConfig")
    if config is None:
        raise InputError("the waylines have no missionConfig")
    mission = Mission(name, is_dji=True)
    mission.speed_mps = find_number(config, "globalTransitionalSpeed", None)
    mission.takeoff_height_m = find_number(config, "takeOffSecurityHeight", None)
    mission.return_height_m = find_number(config, "globalRTHHeight", None)
    if template is not None:
        mission.home, mission.geoid_offset_m = _read_home(template), _read_geoid_offset_m(template)
    sections = root.findall("Document/Folder")
    actions: list[WaypointActions] = []
    curved_count = 0
    for wayline in sections:
        if (template_type := get_text(wayline, "templateType")) not in ("", "waypoint"):
            reason = f"its {template_type:.40} template has no waylines: export it from Pilot 2"
            mission.unknown_path_reasons.append(reason)
            continue
        placemarks = sorted(wayline.findall("Placemark"), key=parse_waypoint_index)
        actions += (wayline_actions := decode_actions(wayline, placemarks))
        mission.items += _read_wayline(wayline, placemarks, wayline_actions)
        curved_count += _count_curved_turns(wayline, placemarks)
    if not mission.items and not mission.unknown_path_reasons:
        raise InputError("the file has no waypoints")
    _add_finish_action(mission, get_text(config, "finishAction"))
    if get_text(config, "flyToWaylineMode") == "pointToPoint":
        height = Altitude(mission.takeoff_height_m or 0, AltitudeFrame.HOME)
        pad = mission.home or GeoPoint(0, 0)  # Zero coordinates mean the current position.
        takeoff = CanonicalItem.from_geo_point(GeoPoint(*pad[:2], height), MissionCommand.TAKEOFF)
        mission.items.insert(0, takeoff)
    contents = FileContents(name, "DJI WPML", [mission])
    if omitted := format_name_counts(f for each in actions for f in each.omitted_functions):
        contents.warnings.append(f"these actions have no MAVLink equivalent: {omitted}")
    if len(sections) > 1:
        contents.add_execution_unknown(
            f"the order of its {len(sections)} waylines and the path between them are unstated"
        )
    if curved_count:
        contents.add_execution_unknown(
            f"{curved_count} of its turns are curved, and DJI does not specify the curve: set "
            "them to fly straight and stop at the waypoint"
        )
    if tags := [tag for tag in _REROUTING_TAGS if get_text(config, f".//{tag}") == "1"]:
        contents.add_execution_unknown(f"{tags[0]} lets the aircraft choose another path")
    untimed = [f for each in actions if each.has_unknown_duration for f in each.untimed_functions]
    if untimed:
        description = "these actions stop the aircraft for an unstated time"
        contents.add_execution_unknown(f"{description}: {format_name_counts(untimed)}", "timing")
    return contents


def _read_home(template: Element) -> GeoPoint | None:
    pad = get_text(template, f"Document/ExtendedData/Data[@name='{_PAD_DATA_NAME}']/value")
    text = pad or get_text(template, "Document/missionConfig/takeOffRefPoint")
    if not text:
        return None
    values = [parse_number(value, "the take-off point") for value in text.split(",")]
    if len(values) < 2:
        raise InputError(f"the take-off point {text!r:.60} is not latitude,longitude[,altitude]")
    frame = AltitudeFrame.SEA_LEVEL if pad else AltitudeFrame.ELLIPSOID
    altitude = Altitude(values[2], frame) if len(values) > 2 else None
    return validate_geo_point(GeoPoint(values[0], values[1], altitude)) if any(values[:2]) else None


def _read_geoid_offset_m(template: Element) -> float | None:
    """Return ellipsoidHeight - height of an EGM96 template. Equal values were only copied."""
    for wayline in template.findall("Document/Folder"):
        if get_text(wayline, "waylineCoordinateSysParam/heightMode") == "EGM96":
            ellipsoid_m = find_number(wayline, "Placemark/ellipsoidHeight", None)
            sea_level_m = find_number(wayline, "Placemark/height", None)
            if ellipsoid_m and sea_level_m and 0 < abs(ellipsoid_m - sea_level_m) < 110:
                return ellipsoid_m - sea_level_m
    return None


def _read_wayline(
    wayline: Element, placemarks: list[Element], actions: list[WaypointActions]
) -> list[CanonicalItem]:
    mode = get_text(wayline, "executeHeightMode") or get_text(wayline, "*/heightMode")
    if mode not in _FRAMES_BY_MODE:
        raise InputError(f"height mode {mode!r:.40} is not one of {', '.join(_FRAMES_BY_MODE)}")
    global_height = get_text(wayline, "globalHeight")
    global_speed = get_text(wayline, "autoFlightSpeed")
    items = []
    for point, point_actions in zip(placemarks, actions, strict=True):
        if not (height := get_text(point, "executeHeight")):
            is_global = get_text(point, "useGlobalHeight") == "1"
            height = global_height if is_global else get_text(point, "height")
        altitude = Altitude(parse_number(height, "a waypoint's height"), _FRAMES_BY_MODE[mode])
        if not (positions := parse_geo_points(point.find("Point"))):
            raise InputError("a waypoint has no coordinates")
        position = positions[0]._replace(altitude=altitude)
        items.append(CanonicalItem.from_geo_point(position, hold_s=point_actions.hold_s))
        items += point_actions.payload_commands
        speed = "" if get_text(point, "useGlobalSpeed") == "1" else get_text(point, "waypointSpeed")
        if speed := speed or global_speed:  # It applies from this waypoint to the next.
            items.append(CanonicalItem.create_speed_change(parse_number(speed, "a speed")))
    return items


def _add_finish_action(mission: Mission, action: str) -> None:
    waypoints = [item for item in mission.items if item.command == MissionCommand.WAYPOINT]
    if action == "goHome":
        mission.items.append(CanonicalItem(MissionCommand.RETURN_TO_LAUNCH))
    elif action == "autoLand":
        mission.items.append(CanonicalItem(MissionCommand.LAND, frame=AltitudeFrame.HOME))
    elif action == "gotoFirstWaypoint" and waypoints:
        mission.items.append(replace(waypoints[0], params=(0, 0, 0, 0)))
    elif action != "noAction":
        mission.unknown_path_reasons.append(f"its finish action, {action!r:.40}, is not supported")


def _count_curved_turns(wayline: Element, placemarks: list[Element]) -> int:
    """Count the waypoints at which the aircraft leaves the straight legs."""
    global_mode = get_text(wayline, "globalWaypointTurnMode")
    global_straight = get_text(wayline, "globalUseStraightLine")
    curved_count = 0
    for index, point in enumerate(placemarks if len(placemarks) > 2 else []):
        mode = get_text(point, "waypointTurnParam/waypointTurnMode")
        if not mode or get_text(point, "useGlobalTurnParam") == "1":
            mode = global_mode
        is_straight = (get_text(point, "useStraightLine") or global_straight) == "1"
        if mode == _STOP_AT_POINT or (is_straight and mode == _STOP_ON_CURVE):
            continue
        if mode == "coordinateTurn" or (is_straight and mode in _ROUNDING_MODES):
            damping_m = find_number(point, "waypointTurnParam/waypointTurnDampingDist", None)
            is_corner = 0 < index < len(placemarks) - 1
            curved_count += is_corner and (damping_m is None or damping_m > _NEGLIGIBLE_DAMPING_M)
        else:
            curved_count += 1
    return curved_count


def get_payload_code(model: str, payload: str | None) -> int:
    """Return the payloadEnumValue. A `payload` of None selects the model's default."""
    default_code = DJI_MODELS[model][2]
    if payload and default_code not in DJI_PAYLOADS.values():
        raise InputError(
            f"dji_model={model} has a built-in camera, so dji_payload={payload} does not apply"
        )
    return DJI_PAYLOADS[payload] if payload else default_code


def write_wpml(
    mission: Mission,
    model: str = "m30",
    payload: str | None = None,
    warnings: list[str] | None = None,
) -> bytes:
    """Serialize a KMZ for DJI Pilot 2. The aircraft stops at each waypoint, to stay on the legs.

    A message is appended to `warnings` if a camera or gimbal command has no equivalent.
    """
    waypoints, finish_action = _list_waypoints(mission)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for filename, is_template in (("template.kml", True), ("waylines.wpml", False)):
            root = Element("kml", {"xmlns": KML_NAMESPACE, "xmlns:wpml": _WPML_NAMESPACE})
            document, encoder = add_element(root, "Document"), ActionEncoder()
            config = _add_mission_config(document, mission, waypoints, finish_action)
            _add_hardware_info(config, model, payload)
            _add_wayline(document, waypoints, encoder, is_template)
            if is_template and mission.home:
                values = [*mission.home[:2], get_home_elevation_m(mission)]
                pad = add_element(add_element(document, "ExtendedData"), "Data")
                pad.set("name", _PAD_DATA_NAME)
                add_element(pad, "value", ",".join(str(v) for v in values if v is not None))
            member = zipfile.ZipInfo(f"wpmz/{filename}")
            archive.writestr(member, serialize_xml(root), zipfile.ZIP_DEFLATED)
    omitted = format_name_counts(str(command) for command in sorted(set(encoder.omitted_commands)))
    warning = f"WPML cannot express these MAVLink commands in full: {omitted}"
    if omitted and warnings is not None and warning not in warnings:
        warnings.append(warning)
    return buffer.getvalue()


class _WpmlWaypoint(NamedTuple):
    step: MissionStep
    position: GeoPoint
    height_m: float  # Above home.
    speed_mps: float  # On the leg that ends here.


def _list_waypoints(mission: Mission) -> tuple[list[_WpmlWaypoint], str]:
    """Return the waypoints and the finishAction. Raise an error if WPML cannot express them."""
    steps: list[MissionStep] = []
    for step in list_executed_steps(mission):
        if not steps:
            commands = *list_initial_commands(mission), *step.payload_commands
            steps.append(replace(step, payload_commands=commands))
        elif step.action == "wait" or (step.action, step.geo_point) == ("fly", steps[-1].geo_point):
            # DJI rejects consecutive waypoints at the same position.
            steps[-1] = _merge_steps(steps[-1], step, step.hold_s)
        else:
            steps.append(step)
    if (count := len(steps)) > MAX_ITEMS:
        raise RefusalError(f"{mission.name} needs {count} waypoints; WPML's limit is {MAX_ITEMS}")
    finish_action, lands_elsewhere = "noAction", False
    if steps and steps[-1].action in ("land", "return"):
        final_step = steps.pop()
        finish_action = "autoLand" if final_step.action == "land" else "goHome"
        if steps:  # The finish action has no action group.
            steps[-1] = _merge_steps(steps[-1], final_step, 0)
            landing, last = final_step.geo_point, steps[-1].geo_point
            lands_elsewhere = bool(landing and last and landing[:2] != last[:2])
    waypoints = []
    for step in steps:
        point = step.geo_point if step.action != "land" else None
        if point and point.altitude and point.altitude.frame == AltitudeFrame.HOME:
            speed_mps = min(step.speed_mps or ASSUMED_SPEED_MPS, MAX_SPEED_MPS)
            waypoints.append(_WpmlWaypoint(step, point, point.altitude.meters, speed_mps))
    if len(waypoints) < max(len(steps), 2) or lands_elsewhere:
        raise InputError(
            f"{mission.name} does not fit WPML, which takes two or more waypoints above home, "
            "and lands only under the last"
        )
    return waypoints, finish_action


def _merge_steps(step: MissionStep, next_step: MissionStep, extra_hold_s: float) -> MissionStep:
    commands = step.payload_commands + next_step.payload_commands
    return replace(step, hold_s=step.hold_s + extra_hold_s, payload_commands=commands)


def _add_mission_config(
    document: Element, mission: Mission, waypoints: list[_WpmlWaypoint], finish_action: str
) -> Element:
    return add_wpml_group(
        document,
        "missionConfig",
        flyToWaylineMode="safely",
        finishAction=finish_action,
        # The verified path is safer than a direct return across the other vehicles' paths.
        exitOnRCLost="goContinue",
        executeRCLostAction="goBack",
        takeOffSecurityHeight=min(max(waypoints[0].height_m, 2), 20),
        globalTransitionalSpeed=waypoints[0].speed_mps,
        globalRTHHeight=mission.return_height_m or max(each.height_m for each in waypoints),
    )


def _add_hardware_info(config: Element, model: str, payload: str | None) -> None:
    drone_code, subtype_code, _ = DJI_MODELS[model]
    add_wpml_group(config, "droneInfo", droneEnumValue=drone_code, droneSubEnumValue=subtype_code)
    info = add_wpml_group(config, "payloadInfo", payloadEnumValue=get_payload_code(model, payload))
    add_wpml_elements(info, payloadSubEnumValue=0, payloadPositionIndex=0)


def _add_wayline(
    document: Element, waypoints: list[_WpmlWaypoint], encoder: ActionEncoder, is_template: bool
) -> None:
    wayline = add_element(document, "Folder")
    _add_wayline_settings(wayline, waypoints[0], is_template)
    groups = []
    for index, (step, position, height_m, _) in enumerate(waypoints):
        point = add_element(wayline, "Placemark")
        coordinates = ",".join(map(str, position.coordinates[:2]))
        add_element(add_element(point, "Point"), "coordinates", coordinates)
        add_wpml_elements(point, index=index)
        if is_template:
            add_wpml_elements(point, ellipsoidHeight=height_m, height=height_m, useGlobalHeight=0)
            add_wpml_elements(
                point, useGlobalSpeed=0, useGlobalHeadingParam=0, useGlobalTurnParam=0
            )
        else:
            add_wpml_elements(point, executeHeight=height_m)
        next_waypoint = waypoints[min(index + 1, len(waypoints) - 1)]
        add_wpml_elements(point, waypointSpeed=next_waypoint.speed_mps)
        new_groups = encoder.encode_waypoint(position, step.hold_s, step.payload_commands)
        groups += [(point, group) for group in new_groups]
        _add_heading(add_wpml_group(point, "waypointHeadingParam"), encoder.point_of_interest)
        turn = add_wpml_group(point, "waypointTurnParam")
        add_wpml_elements(turn, waypointTurnMode=_STOP_AT_POINT, waypointTurnDampingDist=0)
        add_wpml_elements(point, useStraightLine=1)
    for group_id, (point, group) in enumerate(groups):
        add_action_group(point, group_id, group)


def _add_wayline_settings(wayline: Element, first: _WpmlWaypoint, is_template: bool) -> None:
    mode = "relativeToStartPoint"
    if not is_template:
        add_wpml_elements(wayline, templateId=0, executeHeightMode=mode, waylineId=0)
        add_wpml_elements(wayline, autoFlightSpeed=first.speed_mps)
        return
    add_wpml_elements(wayline, templateType="waypoint", templateId=0)
    add_wpml_group(wayline, "waylineCoordinateSysParam", coordinateMode="WGS84", heightMode=mode)
    add_wpml_elements(wayline, autoFlightSpeed=first.speed_mps, globalHeight=first.height_m)
    add_wpml_elements(wayline, gimbalPitchMode="manual")
    _add_heading(add_wpml_group(wayline, "globalWaypointHeadingParam"))
    add_wpml_elements(wayline, globalWaypointTurnMode=_STOP_AT_POINT, globalUseStraightLine=1)


def _add_heading(heading: Element, target: CanonicalItem | None = None) -> None:
    add_wpml_elements(heading, waypointHeadingMode="towardPOI" if target else "followWayline")
    if target:
        coordinates = f"{target.latitude_deg},{target.longitude_deg},0"
        add_wpml_elements(heading, waypointPoiPoint=coordinates)
    add_wpml_elements(heading, waypointHeadingPathMode="followBadArc")
