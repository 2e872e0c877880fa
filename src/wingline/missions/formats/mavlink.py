"""Convert between missions and MAVLink item rows, as in .plan files, WPL files and uploads."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import shapely

from wingline.errors import InputError, RefusalError
from wingline.geo.geodesy import build_polygon_shape, validate_geo_point, wrap_longitude
from wingline.geo.points import Altitude, AltitudeFrame, Circle, GeoPoint
from wingline.mavlink.autopilots import Autopilot
from wingline.missions.interpreter import ACTIONS_BY_COMMAND, list_steps_in_file_order
from wingline.missions.model import (
    CanonicalItem,
    Fence,
    Mission,
    MissionCommand,
    UnknownFact,
    build_circular_fence,
)

# The capacity of each autopilot on its smaller boards.
MAX_ITEMS_BY_AUTOPILOT: dict[Autopilot, int] = {"px4": 500, "ardupilot": 650}

MAV_FRAME_MISSION = 2
FRAME_CODES = {AltitudeFrame.SEA_LEVEL: 0, AltitudeFrame.HOME: 3, AltitudeFrame.TERRAIN: 10}
FRAMES_BY_CODE = {code: frame for frame, code in FRAME_CODES.items()}
# The MAV_FRAME_*_INT variants differ only in that their coordinates are integers.
FRAMES_BY_CODE |= {5: AltitudeFrame.SEA_LEVEL, 6: AltitudeFrame.HOME, 11: AltitudeFrame.TERRAIN}
FENCE_RETURN, RALLY_POINT = 5000, 5100
POLYGON_INCLUSION, POLYGON_EXCLUSION, CIRCLE_INCLUSION, CIRCLE_EXCLUSION = range(5001, 5005)


class ItemRow(NamedTuple):
    """`values` are the seven parameters; the last three are latitude, longitude and altitude."""

    command: int
    frame: int
    values: tuple[float, ...]
    autocontinue: bool = True

    @property
    def geo_point(self) -> GeoPoint:
        frame, altitude_m = FRAMES_BY_CODE.get(self.frame), self.values[6]
        altitude = Altitude(altitude_m, frame) if frame and not math.isnan(altitude_m) else None
        return validate_geo_point(GeoPoint(self.values[4], self.values[5], altitude))


def add_item_rows(mission: Mission, rows: Sequence[tuple[float, ItemRow]]) -> list[UnknownFact]:
    """Add (jump id, row) pairs as items, fences and rally points. Return the incomplete fences."""
    fence_rows = [row for _, row in rows if FENCE_RETURN < row.command <= CIRCLE_EXCLUSION]
    unknowns = _add_fences(mission, fence_rows)
    rally_rows = [row for _, row in rows if row.command in (FENCE_RETURN, RALLY_POINT)]
    mission.rally_points += [row.geo_point for row in rally_rows]
    route_rows = [pair for pair in rows if not FENCE_RETURN <= pair[1].command <= RALLY_POINT]
    indices_by_jump_id = {jump_id: index for index, (jump_id, _) in enumerate(route_rows)}
    for item_number, (_, row) in enumerate(route_rows, 1):
        param1, param2, param3, param4, x, y, z = row.values
        frame = FRAMES_BY_CODE.get(row.frame)
        if row.command == MissionCommand.JUMP:
            param1 = indices_by_jump_id.get(param1, -1)
        if row.command in ACTIONS_BY_COMMAND and frame is None:
            reason = f"item {item_number} is in MAVLink frame {row.frame}, not a global one"
            mission.unknown_path_reasons.append(reason)
            x = y = z = 0
        params = param1, param2, param3, param4
        mission.items.append(CanonicalItem(row.command, params, x, y, z, frame, row.autocontinue))
    return unknowns


def _add_fences(mission: Mission, rows: Sequence[ItemRow]) -> list[UnknownFact]:
    unknowns = []
    groups: list[list[ItemRow]] = []
    for row in rows:
        group, size = groups[-1] if groups else [], row.values[0]
        is_same_fence = group and (group[0].command, group[0].values[0]) == (row.command, size)
        if is_same_fence and row.command < CIRCLE_INCLUSION and len(group) < size:
            group.append(row)
        else:
            groups.append([row])
    for group in groups:
        name = f"fence {len(mission.fences) + 1}"
        command, size = group[0].command, group[0].values[0]  # A radius, or a corner count.
        keep_in = command in (CIRCLE_INCLUSION, POLYGON_INCLUSION)
        if command >= CIRCLE_INCLUSION:
            fence = build_circular_fence(name, Circle(group[0].geo_point, size), keep_in)
        else:
            fence = Fence(name, build_polygon_shape([row.geo_point for row in group]), keep_in)
            if len(group) != size:
                description = f"{name} declares {size:g} corners and has {len(group)}"
                unknowns.append(UnknownFact(description))
        mission.fences.append(fence)
    return unknowns


def build_item_rows(
    mission: Mission, autopilot: Autopilot, first_item_number: int
) -> list[ItemRow]:
    """Encode the items for `autopilot`, numbering jump targets from `first_item_number`."""
    if reasons := mission.unknown_path_reasons:
        raise InputError(f"{mission.name} was not read completely: {reasons[0]}")
    if any(item.arrival_s is not None for item in mission.items):
        raise InputError(f"{mission.name} is a timed track, which no autopilot flies")
    # Only ArduPilot reads 0 as the current position, so other autopilots get explicit positions.
    is_converted = mission.autopilot == "ardupilot" and autopilot != "ardupilot"
    steps = list_steps_in_file_order(mission) if is_converted else []
    explicit_positions = {step.item_number: step.geo_point for step in steps}
    rows = []
    for number, item in enumerate(mission.items, 1):
        if position := explicit_positions.get(number):
            explicit_item = CanonicalItem.from_geo_point(position, item.command)
            item = replace(explicit_item, params=item.params, autocontinue=item.autocontinue)
        if item.command in ACTIONS_BY_COMMAND and item.frame not in FRAME_CODES:
            raise InputError(
                f"item {number} of {mission.name} needs an altitude above sea level, home or "
                "terrain: MAVLink has no other frame"
            )
        values = [*item.params, item.latitude_deg, item.longitude_deg, item.altitude_m]
        if item.command == MissionCommand.JUMP:
            values[0] += first_item_number
        if autopilot == "ardupilot":  # It rejects NaN in all but a few parameters.
            values = [0 if math.isnan(value) else value for value in values]
        code = FRAME_CODES.get(item.frame, MAV_FRAME_MISSION) if item.frame else MAV_FRAME_MISSION
        rows.append(ItemRow(item.command, code, tuple(values), item.autocontinue))
    return rows


def build_home_row(mission: Mission) -> ItemRow:
    """Build ArduPilot's item 0, which the vehicle overwrites with its position when it arms."""
    home = mission.home or GeoPoint(0, 0)
    values = 0, 0, 0, 0, *home[:2], get_home_elevation_m(mission) or 0
    return ItemRow(MissionCommand.WAYPOINT, FRAME_CODES[AltitudeFrame.SEA_LEVEL], values)


def get_home_elevation_m(mission: Mission) -> float | None:
    altitude = mission.home.altitude if mission.home else None
    return altitude.meters if altitude and altitude.frame == AltitudeFrame.SEA_LEVEL else None


def build_fence_rows(fences: Sequence[Fence]) -> list[ItemRow]:
    rows = []
    for fence in fences:
        if circle := fence.circle:
            command = CIRCLE_INCLUSION if fence.keep_in else CIRCLE_EXCLUSION
            rows.append(ItemRow(command, 0, (circle.radius_m, 0, 0, 0, *circle.center[:2], 0)))
            continue
        command = POLYGON_INCLUSION if fence.keep_in else POLYGON_EXCLUSION
        for ring in list_fence_rings(fence):
            rows += [ItemRow(command, 0, (len(ring), 0, 0, 0, *corner, 0)) for corner in ring]
    return rows


def build_rally_rows(points: Sequence[GeoPoint]) -> list[ItemRow]:
    altitudes = [point.altitude or Altitude(0, AltitudeFrame.HOME) for point in points]
    return [
        ItemRow(RALLY_POINT, FRAME_CODES[altitude.frame], (0, 0, 0, 0, *point[:2], altitude.meters))
        for point, altitude in zip(points, altitudes, strict=True)
    ]


def list_fence_rings(fence: Fence) -> list[list[tuple[float, float]]]:
    """Return the open exterior ring of each part, as (latitude, longitude) pairs."""
    rings = (part.exterior.coords[:-1] for part in shapely.get_parts(fence.shape))
    return [[(lat, wrap_longitude(lon)) for lon, lat, *_ in ring] for ring in rings]


def require_item_capacity(
    mission: Mission, autopilot: Autopilot, max_items: int | None = None
) -> None:
    """Raise `RefusalError` if the mission exceeds `max_items`, by default the autopilot's limit."""
    item_count = len(mission.items) + (autopilot == "ardupilot")
    limit = max_items or MAX_ITEMS_BY_AUTOPILOT[autopilot]
    if item_count > limit:
        raise RefusalError(
            f"{mission.name} needs {item_count} items, and the limit for {autopilot} is {limit}: "
            "shorten the flight, or raise `max_items` if your board stores more",
            settings=["max_items"],
        )
