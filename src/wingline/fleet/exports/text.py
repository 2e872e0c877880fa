"""The text that describes a sighting in every format, and its encoding as XML."""

import math
import re
from datetime import UTC, datetime
from xml.etree import ElementTree

from wingline.fleet.sighting_types import Sighting, SightingPosition
from wingline.geo.geodesy import wrap_longitude
from wingline.geo.grid import format_mgrs, format_utm
from wingline.geo.points import GeoPoint

STATUS_COLORS = {"confirmed": "#D1242F", "unreviewed": "#E08600", "false": "#808891"}
SEARCHED_COLOR, TRACK_COLOR = "#2DA44E", "#0969DA"

_INVALID_XML_PATTERN = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def replace_invalid_characters(text: str) -> str:
    """Replace the characters that XML 1.0 or UTF-8 cannot represent with U+FFFD."""
    return _INVALID_XML_PATTERN.sub("\ufffd", text)


def format_timestamp(time_s: float) -> str:
    timestamp = datetime.fromtimestamp(time_s, UTC)
    return timestamp.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def format_clock_time(time_s: float) -> str:
    return f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%d %H:%M:%S}"


def format_title(sighting: Sighting) -> str:
    """Return the map label. Many viewers ignore colours, so it states a false sighting's status."""
    return f"{sighting.name} (false)" if sighting.status == "false" else sighting.name


def get_geo_point(position: SightingPosition) -> GeoPoint:
    longitude_deg = wrap_longitude(position.longitude_deg)
    return GeoPoint(round(position.latitude_deg, 7), round(longitude_deg, 7))


def get_elevation_m(position: SightingPosition) -> float | None:
    """Return the height above sea level, or None if it is unknown."""
    return round(position.altitude_m, 1) if math.isfinite(position.altitude_m) else None


def format_description(sighting: Sighting) -> str:
    """Return plain text, for viewers that display only a name and a description."""
    lines = [
        f"Sighting {sighting.number}: {sighting.class_name}, {sighting.status}, "
        f"score {sighting.confidence:.2f}",
        f"Seen by {', '.join(sighting.drones)}, "
        f"last at {format_clock_time(sighting.last_seen_s)} UTC",
    ]
    if position := sighting.position:
        point = get_geo_point(position)
        lines.append(f"Within {math.ceil(position.radius_m)} m of MGRS {format_mgrs(point)}")
        lines += [f"UTM {utm}"] if (utm := format_utm(point)) else []
    else:
        lines.append(f"No position: {sighting.missing_position_reason}")
    return "\n".join([*lines, sighting.note] if sighting.note else lines)


def build_properties(sighting: Sighting) -> dict[str, object]:
    """Return the machine-readable fields. An unknown value is None."""
    position = sighting.position
    point = position and get_geo_point(position)
    return {
        "number": sighting.number,
        "name": sighting.name,
        "class": sighting.class_name,
        "status": sighting.status,
        "note": sighting.note,
        "confidence": round(sighting.confidence, 2),
        "radius_m": position and round(position.radius_m, 1),
        "elevation_m": position and get_elevation_m(position),
        "mgrs": point and format_mgrs(point),
        "utm": point and (format_utm(point) or None),
        "speed_mps": position and round(sighting.speed_mps, 1),
        "problem": sighting.missing_position_reason or None,
        "first_seen": format_timestamp(sighting.first_seen_s),
        "last_seen": format_timestamp(sighting.last_seen_s),
        "drones": sighting.drones,
    }


def add_element(
    parent: ElementTree.Element, tag: str, text: object = None, /, **attributes: str
) -> ElementTree.Element:
    child = ElementTree.SubElement(parent, tag, attributes)
    child.text = None if text is None else str(text)
    return child


def serialize_xml(root: ElementTree.Element, indent: bool = True) -> bytes:
    if indent:
        ElementTree.indent(root)
    text = replace_invalid_characters(ElementTree.tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}'.encode()
