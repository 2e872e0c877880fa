"""Read Litchi's waypoint CSV, for DJI aircraft."""

from collections.abc import Iterator

import shapely

from wingline.errors import InputError
from wingline.geo.geodesy import build_buffered_shape, validate_geo_point
from wingline.geo.points import Altitude, AltitudeFrame, GeoPoint
from wingline.missions.formats import parsing
from wingline.missions.formats.parsing import MAX_ITEMS, parse_number
from wingline.missions.formats.tags import METERS_PER_FOOT
from wingline.missions.formats.wpml_actions import PayloadMavCmd
from wingline.missions.model import CanonicalItem, FileContents, Mission, MissionCommand

_SCALES_BY_UNIT = {"": 1.0, "m": 1.0, "m/s": 1.0, "km/h": 1 / 3.6}
_SCALES_BY_UNIT |= dict.fromkeys(["ft", "feet"], METERS_PER_FOOT)
_COLUMNS_WITH_UNITS = ("altitude", "curvesize", "speed", "photo_distinterval")
_UNITLESS_PREFIXES = ("latitude", "longitude", "altitudemode", "action", "photo")
_ACTION_STAY, _ACTION_PHOTO, _ACTION_START_VIDEO, _ACTION_STOP_VIDEO = range(4)
_MAX_ACTIONS = 15
_MIN_CURVE_M = 1  # Litchi writes 0.2 m for a sharp corner.
_CAMERA_ITEMS = {
    _ACTION_PHOTO: CanonicalItem(PayloadMavCmd.START_IMAGES, (0, 0, 1, 0)),
    _ACTION_START_VIDEO: CanonicalItem(PayloadMavCmd.START_VIDEO),
    _ACTION_STOP_VIDEO: CanonicalItem(PayloadMavCmd.STOP_VIDEO),
}
_DEFAULT_SPEED = -2  # MAV_CMD_DO_CHANGE_SPEED's value for the default speed.


def is_litchi_header(line: str) -> bool:
    text = line.lower().replace(" ", "").replace("_", "")
    return all(column in text for column in ("latitude", "longitude", "altitude", "curvesize"))


def read_litchi(name: str, text: str) -> FileContents:
    items: list[CanonicalItem] = []
    contents = FileContents(name, "Litchi CSV", [Mission(name, items, is_dji=True)])
    rows = list(_parse_rows(text))
    if not rows:
        raise InputError("the file has a header and no rows")
    speed_mps = trigger_distance_m = trigger_interval_s = 0.0
    for index, row in enumerate(rows, 1):
        frame = AltitudeFrame.TERRAIN if row.get("altitudemode") == 1 else AltitudeFrame.HOME
        altitude = Altitude(row["altitude"], frame)
        position = validate_geo_point(GeoPoint(row["latitude"], row["longitude"], altitude))
        actions = [
            (row.get(f"actiontype{n}", -1), row.get(f"actionparam{n}", 0))
            for n in ("", *range(1, _MAX_ACTIONS + 1))
        ]
        hold_ms = sum(max(parameter, 0) for action, parameter in actions if action == _ACTION_STAY)
        items.append(CanonicalItem.from_geo_point(position, hold_s=hold_ms / 1000))
        items += [_CAMERA_ITEMS[int(action)] for action, _ in actions if action in _CAMERA_ITEMS]
        # Each applies from this waypoint to the next. A speed of 0 is the cruising speed.
        if (next_speed_mps := max(row.get("speed", 0), 0)) != speed_mps:
            speed_mps = next_speed_mps
            items.append(CanonicalItem.create_speed_change(speed_mps or _DEFAULT_SPEED))
        if (distance_m := max(row.get("photo_distinterval", 0), 0)) != trigger_distance_m:
            trigger_distance_m = distance_m
            items.append(CanonicalItem(PayloadMavCmd.TRIGGER_DISTANCE, (distance_m, 0, 0, 0)))
        if (interval_s := max(row.get("photo_timeinterval", 0), 0)) != trigger_interval_s:
            trigger_interval_s = interval_s
            command = PayloadMavCmd.START_IMAGES if interval_s else PayloadMavCmd.STOP_IMAGES
            items.append(CanonicalItem(command, (0, interval_s, 0, 0)))
        if 1 < index < len(rows) and (radius_m := row.get("curvesize", 0)) >= _MIN_CURVE_M:
            description = f"waypoint {index} has a curve of {radius_m:g} m, which is not modelled"
            extent = build_buffered_shape(shapely.Point(position.coordinates[:2]), radius_m)
            contents.add_execution_unknown(description, shape=extent)
    if any(row.get("altitudemode") == 1 for row in rows):
        contents.add_execution_unknown(
            "Litchi flies heights above the ground only if the pad is level with waypoint 1"
        )
    # The aircraft may hover instead, but checking a return covers the longer path.
    items.append(CanonicalItem(MissionCommand.RETURN_TO_LAUNCH))
    description = "a Litchi CSV omits the finish action, so a return is assumed"
    contents.add_execution_unknown(description, "timing")
    return contents


def _parse_rows(text: str) -> Iterator[dict[str, float]]:
    """Yield each row's non-empty cells of the supported columns, in meters and seconds."""
    lines = text.splitlines(keepends=True)
    header_index, reader = parsing.create_csv_reader(lines, is_litchi_header)
    parsing.check_count_limit(len(lines) - header_index, MAX_ITEMS, "rows")
    header, *rows = reader
    columns = [_parse_header_cell(cell) for cell in header]
    for line_number, cells in enumerate(rows, header_index + 2):
        if not any(cell.strip() for cell in cells):
            continue
        if any(cell.strip() for cell in cells[len(columns) :]):
            raise InputError(f"line {line_number} has {len(cells)} columns, not {len(columns)}")
        row = {
            column: scale * parse_number(cell.replace(",", "."), f"{column} in line {line_number}")
            for (column, scale), cell in zip(columns, cells, strict=False)
            if scale and cell.strip()
        }
        if missing := [key for key in ("latitude", "longitude", "altitude") if key not in row]:
            raise InputError(f"line {line_number} has no {missing[0]}")
        yield row


def _parse_header_cell(cell: str) -> tuple[str, float]:
    """Return a column's name and the scale of its unit, which is 0 for an ignored column."""
    column, _, unit = "".join(cell.lower().split()).removesuffix(")").partition("(")
    if column in _COLUMNS_WITH_UNITS:
        if unit not in _SCALES_BY_UNIT:
            raise InputError(f"the unit of column {cell!r:.40} is not m, ft, m/s or km/h")
        return column, _SCALES_BY_UNIT[unit]
    return column, float(column.startswith(_UNITLESS_PREFIXES))
