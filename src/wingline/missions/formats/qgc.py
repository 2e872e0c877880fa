"""Read and write QGroundControl's `.plan`."""

import json
import math
from collections.abc import Iterator
from typing import Any

from pydantic import AliasPath, Field

from wingline.errors import InputError
from wingline.geo.geodesy import build_polygon_shape, validate_geo_point
from wingline.geo.points import Altitude, AltitudeFrame, Circle, GeoPoint
from wingline.mavlink.autopilots import Autopilot
from wingline.missions.formats import mavlink
from wingline.missions.formats.mavlink import ItemRow
from wingline.missions.formats.parsing import ThirdPartyModel, parse_number, parse_number_or_nan
from wingline.missions.interpreter import ACTIONS_BY_COMMAND
from wingline.missions.model import (
    ASSUMED_SPEED_MPS,
    Fence,
    FileContents,
    Mission,
    build_circular_fence,
)
from wingline.settings import convert_validation_errors

FORMAT_NAME = "QGroundControl plan"
_FIRMWARE_TYPES: dict[Autopilot, int] = {"ardupilot": 3, "px4": 12}
_AUTOPILOTS_BY_FIRMWARE: dict[int | None, Autopilot] = {v: k for k, v in _FIRMWARE_TYPES.items()}
_ALTITUDE_MODES = {AltitudeFrame.HOME: 1, AltitudeFrame.SEA_LEVEL: 2, AltitudeFrame.TERRAIN: 4}
_MIXED_ALTITUDE_MODE = 0
_QUADROTOR_TYPE = 2
_WINGED_VEHICLE_TYPES = {1, *range(19, 26)}


class _PlanItem(ThirdPartyModel):
    command: Any = None
    frame: Any = None
    params: list[Any] = Field(default_factory=list)
    coordinate: list[Any] | None = None
    do_jump_id: float = -1
    auto_continue: bool = True
    complex_item_type: str = "item without a command"
    transect_items: list[_PlanItem] = Field(
        default_factory=list, validation_alias=AliasPath("TransectStyleComplexItem", "Items")
    )


class _PlanMission(ThirdPartyModel):
    """hoverSpeed and cruiseSpeed only feed QGroundControl's time estimate, so they are not read."""

    items: list[_PlanItem]
    firmware_type: int | None = None
    vehicle_type: int | None = None
    planned_home_position: list[Any] | None = None


class _FencePolygon(ThirdPartyModel):
    polygon: list[list[Any]]
    inclusion: bool = True


class _FenceCircle(ThirdPartyModel):
    center: list[Any] = Field(validation_alias=AliasPath("circle", "center"))
    radius_m: Any = Field(validation_alias=AliasPath("circle", "radius"))
    inclusion: bool = True


class _GeoFence(ThirdPartyModel):
    polygon: list[list[Any]] | None = None  # Version 1 has one keep-in polygon.
    polygons: list[_FencePolygon] | None = None
    circles: list[_FenceCircle] | None = None


class _RallyPoints(ThirdPartyModel):
    points: list[list[Any]] | None = None


class _PlanFile(ThirdPartyModel):
    mission: _PlanMission
    geo_fence: _GeoFence | None = None
    rally_points: _RallyPoints | None = None


def read_qgc_plan(name: str, document: dict[str, Any]) -> FileContents:
    with convert_validation_errors("the plan"):
        plan = _PlanFile.model_validate(document)
    body = plan.mission
    mission = Mission(name, autopilot=_AUTOPILOTS_BY_FIRMWARE.get(body.firmware_type))
    if (home := body.planned_home_position) and any(home[:2]):
        mission.home = _parse_position(home, AltitudeFrame.SEA_LEVEL)
    rows = [(item.do_jump_id, _parse_row(item)) for item in _flatten_items(body.items, mission)]
    contents = FileContents(name, FORMAT_NAME, [mission])
    contents.unknowns = mavlink.add_item_rows(mission, rows)
    if plan.geo_fence:
        mission.fences += _parse_fences(plan.geo_fence)
    if plan.rally_points:
        mission.rally_points += map(_parse_position, plan.rally_points.points or [])
    if body.vehicle_type in _WINGED_VEHICLE_TYPES and mission.items:
        description = "the plan is for a winged vehicle, whose wide turns are not modelled"
        contents.add_execution_unknown(description)
    return contents


def _flatten_items(items: list[_PlanItem], mission: Mission) -> Iterator[_PlanItem]:
    for item_number, item in enumerate(items, 1):
        if item.command is not None:
            yield item
        elif item.transect_items:
            yield from item.transect_items
        else:
            reason = f"item {item_number}, a {item.complex_item_type:.40}, stores no waypoints"
            mission.unknown_path_reasons.append(reason)


def _parse_row(item: _PlanItem) -> ItemRow:
    command = int(parse_number(item.command, "a command"))
    frame = int(parse_number(item.frame, "a frame"))
    values = [parse_number_or_nan(value, "a parameter") for value in item.params]
    # Older plans, and some written by scripts, store the position only in `coordinate`.
    if item.coordinate is not None and not any(abs(value) > 0 for value in values[4:6]):
        values[4:] = [parse_number_or_nan(value, "a coordinate") for value in item.coordinate]
    if len(values) != 7:
        raise InputError(f"command {command} has {len(values)} parameters, not 7")
    return ItemRow(command, frame, tuple(values), item.auto_continue)


def _parse_position(values: list[Any], frame: AltitudeFrame = AltitudeFrame.HOME) -> GeoPoint:
    if len(values) < 2:
        raise InputError(f"the position {values!r:.40} lacks a latitude or a longitude")
    altitude_m = parse_number_or_nan(values[2], "an altitude") if len(values) > 2 else math.nan
    altitude = None if math.isnan(altitude_m) else Altitude(altitude_m, frame)
    degrees = parse_number(values[0], "a latitude"), parse_number(values[1], "a longitude")
    return validate_geo_point(GeoPoint(*degrees, altitude))


def _parse_fences(section: _GeoFence) -> Iterator[Fence]:
    v1_polygons = [_FencePolygon(polygon=section.polygon)] if section.polygon else []
    for index, polygon in enumerate(v1_polygons + (section.polygons or []), 1):
        shape = build_polygon_shape([_parse_position(corner) for corner in polygon.polygon])
        yield Fence(f"fence polygon {index}", shape, polygon.inclusion)
    for index, entry in enumerate(section.circles or [], 1):
        circle = Circle(_parse_position(entry.center), parse_number(entry.radius_m, "a radius"))
        yield build_circular_fence(f"fence circle {index}", circle, entry.inclusion)


def write_qgc_plan(mission: Mission, autopilot: Autopilot = "px4") -> bytes:
    rows = mavlink.build_item_rows(mission, autopilot, first_item_number=1)
    home = mission.home or GeoPoint(0, 0)
    speed_mps = mission.speed_mps or ASSUMED_SPEED_MPS
    circles: list[dict[str, Any]] = []
    polygons: list[dict[str, Any]] = []
    for fence in mission.fences:
        common_fields = {"inclusion": fence.keep_in, "version": 1}
        if fence.circle:
            circle = {"center": fence.circle.center[:2], "radius": fence.circle.radius_m}
            circles.append({"circle": circle, **common_fields})
        else:
            rings = mavlink.list_fence_rings(fence)
            polygons += [{"polygon": ring, **common_fields} for ring in rings]
    rally_points = [row.values[4:] for row in mavlink.build_rally_rows(mission.rally_points)]
    plan = {
        "fileType": "Plan",
        "version": 1,
        "groundStation": "Wingline",
        "mission": {
            "version": 2,
            "firmwareType": _FIRMWARE_TYPES[autopilot],
            "vehicleType": _QUADROTOR_TYPE,
            "cruiseSpeed": speed_mps,
            "hoverSpeed": speed_mps,
            "globalPlanAltitudeMode": _MIXED_ALTITUDE_MODE,
            "plannedHomePosition": [*home[:2], mavlink.get_home_elevation_m(mission)],
            "items": [_build_simple_item(row, jump_id) for jump_id, row in enumerate(rows, 1)],
        },
        "geoFence": {"version": 2, "circles": circles, "polygons": polygons},
        "rallyPoints": {"version": 2, "points": rally_points},
    }
    return json.dumps(plan, allow_nan=False).encode()


def _build_simple_item(row: ItemRow, jump_id: int) -> dict[str, Any]:
    params = [None if math.isnan(value) else value for value in row.values]
    item = {
        "type": "SimpleItem",
        "doJumpId": jump_id,
        "command": row.command,
        "frame": row.frame,
        "params": params,
        "autoContinue": row.autocontinue,
    }
    if row.command in ACTIONS_BY_COMMAND:
        mode = _ALTITUDE_MODES[mavlink.FRAMES_BY_CODE[row.frame]]
        item |= {"Altitude": params[6], "AltitudeMode": mode, "AMSLAltAboveTerrain": None}
    return item
