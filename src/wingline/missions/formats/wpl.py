"""Read and write Mission Planner's text format, QGC WPL 110."""

from wingline.errors import InputError
from wingline.geo.points import AltitudeFrame
from wingline.missions.formats import mavlink, parsing
from wingline.missions.formats.mavlink import ItemRow
from wingline.missions.formats.parsing import MAX_ITEMS, parse_number, parse_number_or_nan
from wingline.missions.model import FileContents, Mission, MissionCommand

HEADER = "QGC WPL 110"
_COLUMN_COUNT = 12


def read_wpl(name: str, text: str) -> FileContents:
    stripped = (line.partition("#")[0].strip() for line in text.splitlines())
    lines = [(number, line) for number, line in enumerate(stripped, 1) if line.strip(",; \t")]
    (_, header), *body = lines
    if header.strip('",;').split() != HEADER.split():
        raise InputError(f"the header is {header!r:.40}, but only {HEADER} is supported")
    parsing.check_count_limit(len(body), MAX_ITEMS, "items")
    rows = [_parse_row(line, f"line {number}") for number, line in body]
    mission = Mission(name, autopilot="ardupilot")
    contents = FileContents(name, HEADER, [mission])
    if rows and _is_home(*rows[0]):
        home = rows.pop(0)[1]
        if any(home.values[4:6]):
            is_absolute = mavlink.FRAMES_BY_CODE.get(home.frame) == AltitudeFrame.SEA_LEVEL
            mission.home = home.geo_point if is_absolute else home.geo_point._replace(altitude=None)
    contents.unknowns += mavlink.add_item_rows(mission, rows)
    return contents


def _is_home(index: float, row: ItemRow) -> bool:
    """Return whether a row is home: row 0, unless it is a fence corner or is above the ground."""
    is_relative = mavlink.FRAMES_BY_CODE.get(row.frame) != AltitudeFrame.SEA_LEVEL
    is_airborne = is_relative and row.values[6] > 0
    return index == 0 and row.command in (0, MissionCommand.WAYPOINT) and not is_airborne


def _parse_row(line: str, location: str) -> tuple[float, ItemRow]:
    cells = line.replace(";", " ").split()
    if len(cells) == _COLUMN_COUNT:  # There is another separator, so a comma is a decimal mark.
        cells = [cell.rstrip(",").replace(",", ".") for cell in cells]
    else:
        cells = [cell.strip() for cell in line.split(",")] if "," in line else cells
    if len(cells) != _COLUMN_COUNT:
        raise InputError(f"{location} has {len(cells)} columns, not {_COLUMN_COUNT}")
    index, _, frame, command, autocontinue = (
        parse_number(cell, f"a column of {location}") for cell in [*cells[:4], cells[11]]
    )
    values = tuple(parse_number_or_nan(cell, f"a parameter in {location}") for cell in cells[4:11])
    return index, ItemRow(int(command), int(frame), values, bool(autocontinue))


def write_wpl(mission: Mission) -> bytes:
    """Serialize for ArduPilot: home is row 0, and no parameter is NaN."""
    rows = mavlink.build_item_rows(mission, "ardupilot", first_item_number=1)
    lines = [HEADER]
    for index, row in enumerate([mavlink.build_home_row(mission), *rows]):
        values = [f"{value:.8f}" for value in row.values]
        prefix = index, int(index == 0), row.frame, int(row.command)
        lines.append("\t".join(map(str, [*prefix, *values, int(row.autocontinue)])))
    return "\n".join([*lines, ""]).encode()
