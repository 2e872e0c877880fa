"""Read and write timed tracks as CSV. The vehicle moves straight from each row to the next."""

import csv
import io
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from wingline.errors import InputError
from wingline.geo.geodesy import validate_geo_point
from wingline.geo.points import Altitude, AltitudeFrame, GeoPoint
from wingline.missions.formats import parsing
from wingline.missions.formats.parsing import MAX_ITEMS, parse_number
from wingline.missions.model import CanonicalItem, FileContents, Mission

COLUMNS = ["time_s", "latitude_deg", "longitude_deg", "altitude_m", "altitude_frame", "vehicle"]
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n", "'")


def is_timed_csv_header(line: str) -> bool:
    return all(column in line.lower().replace(" ", "_") for column in COLUMNS[:2])


def read_timed_csv(name: str, text: str) -> FileContents:
    lines = text.splitlines(keepends=True)
    header_index, reader = parsing.create_csv_reader(lines, is_timed_csv_header)
    header = ["_".join(cell.lower().split()) for cell in next(reader)]
    if missing := [column for column in COLUMNS[:5] if header.count(column) != 1]:
        raise InputError(f"the header needs exactly one column each of {', '.join(missing)}")
    tracks: dict[str, tuple[list[GeoPoint], list[float]]] = {}
    for cells in reader:
        if not any(cell.strip() for cell in cells):
            continue
        location = f"line {header_index + reader.line_num}"
        parsing.check_count_limit(reader.line_num, MAX_ITEMS, "rows")
        row = dict(zip(header, (cell.strip() for cell in cells), strict=False))
        vehicle = row.get("vehicle", "").removeprefix("'") or name
        points, times_s = tracks.setdefault(vehicle, ([], []))
        points.append(_parse_position(row, location))
        times_s.append(_parse_cell(row, "time_s", location))
    if not tracks:
        raise InputError("the file has a header and no rows")
    missions = [build_timed_mission(vehicle, *track) for vehicle, track in tracks.items()]
    contents = FileContents(name, "timed CSV", missions)
    if others := [column for column in header if column and column not in COLUMNS]:
        contents.warnings.append(f"these columns are not read: {', '.join(others)}")
    return contents


def build_timed_mission(name: str, points: Sequence[GeoPoint], times_s: Sequence[float]) -> Mission:
    """Build a timed track. If it starts with a vertical climb, its first point is home."""
    if len(points) < 2 or times_s[0] < 0 or any(a >= b for a, b in pairwise(times_s)):
        raise InputError(f"{name} needs two or more times, which increase from 0 or later")
    items = [
        replace(CanonicalItem.from_geo_point(point), arrival_s=time_s)
        for point, time_s in zip(points, times_s, strict=True)
    ]
    start = points[0]
    next_point = next((point for point in points if point != start), start)
    is_climb = next_point[:2] == start[:2] and next_point.coordinates > start.coordinates
    return Mission(name, items, home=start if is_climb else None)


def _parse_cell(row: dict[str, str], column: str, location: str) -> float:
    cell = row.get(column, "")
    integer_part, _, fraction = cell.partition(",")
    if len(fraction) == 3 and integer_part != "0" and not column.endswith("_deg"):
        raise InputError(f"{column} in {location}, {cell}, may have a decimal or a thousands comma")
    return parse_number(cell.replace(",", "."), f"{column} in {location}")


def _parse_position(row: dict[str, str], location: str) -> GeoPoint:
    numbers = (_parse_cell(row, column, location) for column in COLUMNS[1:4])
    latitude_deg, longitude_deg, altitude_m = numbers
    if (frame := row.get("altitude_frame", "").lower()) not in AltitudeFrame:
        raise InputError(f"altitude_frame in {location} is not one of {', '.join(AltitudeFrame)}")
    altitude = Altitude(altitude_m, AltitudeFrame(frame))
    return validate_geo_point(GeoPoint(latitude_deg, longitude_deg, altitude))


def write_timed_csv(
    name: str, times_s: Sequence[float], points: Sequence[GeoPoint], frame: AltitudeFrame
) -> bytes:
    # A spreadsheet would evaluate a name such as =HYPERLINK(...); an apostrophe makes it text.
    text = f"'{name}" if name.lstrip(" ").startswith(_FORMULA_PREFIXES) else name
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(COLUMNS)
    for time_s, point in zip(times_s, points, strict=True):
        longitude_deg, latitude_deg, altitude_m = point.coordinates
        degrees = f"{latitude_deg:.8f}", f"{longitude_deg:.8f}"
        writer.writerow([f"{time_s:.4f}", *degrees, f"{altitude_m:.2f}", frame.value, text])
    return buffer.getvalue().encode()
