"""Sightings as GPX 1.1 waypoints, with the drones' tracks."""

import math
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from wingline.fleet.exports import text
from wingline.fleet.exports.shapes import NO_COVERAGE, SearchCoverage
from wingline.fleet.exports.text import add_element
from wingline.fleet.sighting_types import Sighting


def to_gpx(sightings: Sequence[Sighting], coverage: SearchCoverage = NO_COVERAGE) -> bytes:
    """Return the located sightings and the tracks. GPX has no areas."""
    root = Element("gpx", xmlns="http://www.topografix.com/GPX/1/1", version="1.1")
    root.set("creator", "Wingline")
    for sighting in sightings:
        if position := sighting.position:
            coordinates = *text.get_geo_point(position).coordinates, position.altitude_m
            waypoint = _add_point(root, "wpt", coordinates, position.time_s or sighting.last_seen_s)
            add_element(waypoint, "name", text.format_title(sighting))
            add_element(waypoint, "desc", text.format_description(sighting))
            add_element(waypoint, "type", sighting.class_name)
    for track in coverage.iter_track_segments():
        element = add_element(root, "trk")
        add_element(element, "name", track.drone)
        segment = add_element(element, "trkseg")
        for coordinates, time_s in zip(track.positions, track.times_s, strict=True):
            _add_point(segment, "trkpt", coordinates, time_s)
    return text.serialize_xml(root)


def _add_point(parent: Element, tag: str, coordinates: Sequence[float], time_s: float) -> Element:
    longitude_deg, latitude_deg, elevation_m = coordinates
    longitude_deg = (round(longitude_deg, 7) + 180) % 360 - 180  # The schema excludes +180.
    point = add_element(parent, tag, lat=f"{latitude_deg:.7f}", lon=f"{longitude_deg:.7f}")
    if math.isfinite(elevation_m):
        add_element(point, "ele", f"{elevation_m:.1f}")
    add_element(point, "time", text.format_timestamp(time_s))
    return point
