"""Read polygon text files: Mission Planner's `.poly` and `.fen`, and Osmosis's `.poly`."""

import re
from pathlib import PurePath

import shapely
from shapely.geometry.base import BaseGeometry

from wingline.errors import InputError
from wingline.geo.geodesy import build_polygon_shape, merge_polygons
from wingline.geo.points import GeoPoint
from wingline.missions.formats.parsing import parse_number
from wingline.missions.model import DrawnArea, Fence, FileContents, Mission

_HEADER_PATTERN = re.compile(r"#\s*saved by (Mission|APM) Planner", re.IGNORECASE)

_NumberedLine = tuple[int, str]


def is_polygon_file(name: str, head: str) -> bool:
    return name.lower().endswith((".poly", ".fen")) or bool(_HEADER_PATTERN.match(head))


def read_polygon_file(name: str, text: str) -> FileContents:
    stripped = (line.partition("#")[0].strip(" \t,;") for line in text.splitlines())
    lines = [(line_number, line) for line_number, line in enumerate(stripped, 1) if line]
    label = PurePath(name).stem
    if lines and lines[-1][1].upper() == "END":
        contents, shape = FileContents(name, "Osmosis polygon"), _read_osmosis_sections(lines[1:])
    else:
        contents = FileContents(name, "Mission Planner polygon")
        corners = [GeoPoint(*_parse_pair(line)) for line in lines]
        # A fence file has its return point, and then a closed outline.
        if len(corners) > 4 and corners[0] != corners[1] == corners[-1]:
            fence = Fence(label, build_polygon_shape(corners[1:]), keep_in=True)
            contents.missions.append(Mission(name, fences=[fence], rally_points=corners[:1]))
            return contents
        if name.lower().endswith(".fen"):
            raise InputError("a .fen file needs a return point, and then a closed outline")
        shape = build_polygon_shape(corners)
    contents.areas.append(DrawnArea(label, shape))
    return contents


def _read_osmosis_sections(lines: list[_NumberedLine]) -> BaseGeometry:
    """Merge sections of a name, longitude and latitude rows, and END. `!name` is a hole."""
    shells: list[BaseGeometry] = []
    holes: list[BaseGeometry] = []
    remaining = iter(lines[:-1])
    for _, section_name in remaining:
        corners = []
        for line in remaining:
            if line[1].upper() == "END":
                break
            longitude_deg, latitude_deg = _parse_pair(line)
            corners.append(GeoPoint(latitude_deg, longitude_deg))
        (holes if section_name.startswith("!") else shells).append(build_polygon_shape(corners))
    if not shells:
        raise InputError("the file has no outline")
    shape = merge_polygons(shapely.get_parts(shells)) - shapely.union_all(holes)
    if shape.is_empty:
        raise InputError("the holes cover the entire outline")
    return shape


def _parse_pair(line: _NumberedLine) -> tuple[float, float]:
    """Parse two numbers. If they have another separator, a comma is a European decimal mark."""
    line_number, text = line
    cells = [cell.strip(",") for cell in text.replace(";", " ").split() if cell != ","]
    cells = text.split(",") if len(cells) == 1 else [cell.replace(",", ".") for cell in cells]
    if len(cells) != 2:
        raise InputError(f"line {line_number} has {len(cells)} columns, not 2")
    first, second = (parse_number(cell, f"a coordinate in line {line_number}") for cell in cells)
    return first, second
