"""Read GPX routes, tracks and waypoints. Elevations are above sea level."""

import math
from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import gpxpy
import numpy as np
import shapely
from gpxpy.geo import Location
from gpxpy.gpx import GPXException

from wingline.errors import InputError
from wingline.geo.points import AltitudeFrame
from wingline.missions.formats.features import MapFeature, add_features, convert_to_degrees
from wingline.missions.model import FileContents

_SUPPORTED_TAGS = {"wpt", "rte", "rtept", "trk", "trkseg", "trkpt", "name", "ele", "sym", "type"}
_MAX_DEPTH = 4


def read_gpx(name: str, root: Element, is_map: bool) -> FileContents:
    try:
        document = gpxpy.parse(ElementTree.tostring(_copy_supported_elements(root), "unicode"))
    except GPXException as error:
        raise InputError(f"the file is not valid GPX: {error!s:.200}") from error
    paths: list[tuple[str, Sequence[Location]]] = [
        (route.name or f"route {index}", route.points)
        for index, route in enumerate(document.routes, 1)
    ]
    paths += [
        (track.name or f"track {index}", [p for segment in track.segments for p in segment.points])
        for index, track in enumerate(document.tracks, 1)
    ]
    features = [_build_feature(label, points) for label, points in paths if points]
    for index, waypoint in enumerate(document.waypoints, 1):
        features.append(_build_feature(waypoint.name or f"waypoint {index}", [waypoint]))
        features[-1].tags = {"type": waypoint.type, "class": waypoint.symbol}
    if not features:
        raise InputError("the file contains no GPX route, track or waypoint")
    contents = FileContents(name, "GPX")
    add_features(contents, features, is_map)
    return contents


def _copy_supported_elements(element: Element, depth: int = 0) -> Element:
    """Copy the tree without extensions and times, whose prefixes and formats vary."""
    copy = Element(element.tag, {k: v for k, v in element.items() if k in ("lat", "lon")})
    copy.text = (element.text or "").strip()
    if depth < _MAX_DEPTH:
        children = (child for child in element if child.tag in _SUPPORTED_TAGS)
        copy.extend([_copy_supported_elements(child, depth + 1) for child in children])
    return copy


def _build_feature(name: str, points: Sequence[Location]) -> MapFeature:
    degrees = convert_to_degrees(np.array([(p.longitude, p.latitude) for p in points], float), None)
    elevations_m = [math.nan if p.elevation is None else p.elevation for p in points]
    coordinates = np.column_stack([degrees, elevations_m])
    shape = shapely.linestrings(coordinates) if len(points) > 1 else shapely.Point(coordinates[0])
    # Programs that have no elevations write 0 for each.
    has_elevations = any(point.elevation for point in points)
    return MapFeature(name, shape, frame=AltitudeFrame.SEA_LEVEL if has_elevations else None)
