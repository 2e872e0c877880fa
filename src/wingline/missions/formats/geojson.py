"""Read and write GeoJSON, and read its line-delimited form."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, chain, pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import pyproj
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from wingline.errors import InputError
from wingline.geo.arrays import Floats
from wingline.geo.points import AltitudeFrame, GeoPoint
from wingline.missions.formats import geozones
from wingline.missions.formats.crs import WGS84, build_transformer, parse_crs
from wingline.missions.formats.features import (
    MapFeature,
    add_features,
    convert_to_degrees,
    get_feature_name,
    repair_areas,
    report_missing_geometry,
)
from wingline.missions.formats.parsing import parse_number, require_type
from wingline.missions.formats.tags import normalize_tags
from wingline.missions.model import FileContents
from wingline.planning.json_io import parse_json

_PART_TYPES = {"MultiPoint": "Point", "MultiLineString": "LineString"}
_CALTOPO_CONTAINERS = ("Folder", "OperationalPeriod", "ConfiguredLayer")
_SEQUENCE_START = re.compile(r"\x1e|\{[^\n]*\}[ \t\r]*+\n\s*+\{")


def is_geojson_sequence(text: str) -> bool:
    """Return whether `text` starts with RFC 8142's separator, or with two one-line objects."""
    return bool(_SEQUENCE_START.match(text))


def parse_geojson_sequence(text: str) -> list[Any]:
    """Return the features of line-delimited GeoJSON, whose records may be collections."""
    features = []
    for index, record in enumerate(text.split("\x1e" if "\x1e" in text else "\n"), 1):
        if record.strip():
            subject = f"record {index}"
            document = require_type(parse_json(record.encode(), subject), dict, subject)
            features += find_features(document) or []
            if "type" not in document and "geometry" not in document:
                raise InputError(f"{subject} is not a GeoJSON feature")
    return features


def find_features(document: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Return the features of a collection, feature, bare geometry or ED-269 file, else None."""
    if "geometry" in document:
        return [document]
    if "coordinates" in document or "geometries" in document:
        return [{"geometry": document}]
    features = document.get("features", document.get("UASZoneList"))
    if features is None:
        return None
    return [require_type(f, dict, "a feature") for f in require_type(features, list, "features")]


def read_geojson(
    name: str, entries: list[dict[str, Any]], crs: Any = None, is_map: bool = False
) -> FileContents:
    contents = FileContents(name, "GeoJSON")
    to_wgs84 = _parse_crs_member(crs)
    features: list[MapFeature] = []
    outlines: list[tuple[str, dict[str, Any], list[Any]]] = []
    empty_names = []
    for index, entry in enumerate(entries, 1):
        if geozones.is_standard_zone(entry):
            geozones.add_standard_zone(contents, entry, index)
            continue
        tags = normalize_tags(require_type(entry.get("properties") or {}, dict, "properties"))
        if tags.get("class") in _CALTOPO_CONTAINERS and not entry.get("geometry"):
            continue
        label = get_feature_name(tags, entry.get("id") or f"feature {index}")
        for geometry_type, coordinates in _flatten_geometry(entry.get("geometry")):
            if not coordinates or (geometry_type == "MultiPolygon" and not all(coordinates)):
                empty_names.append(label)
            elif geometry_type == "MultiPolygon":
                outlines.append((label, tags, coordinates))
            else:
                positions = [coordinates] if geometry_type == "Point" else coordinates
                features.append(_build_point_or_line(label, tags, positions, to_wgs84))
    shapes = _build_areas([polygons for _, _, polygons in outlines], to_wgs84)
    features += [
        MapFeature(label, shape, tags)
        for (label, tags, _), shape in zip(outlines, shapes, strict=True)
    ]
    add_features(contents, features, is_map)
    report_missing_geometry(contents, empty_names, is_map)
    return contents


def _flatten_geometry(geometry: Any) -> Iterator[tuple[str, list[Any]]]:
    """Yield (type, coordinates) for each part, as a Point, LineString or MultiPolygon."""
    if not geometry:
        yield "Point", []
        return
    geometry_type = str(require_type(geometry, dict, "a geometry").get("type"))
    if geometry_type == "GeometryCollection":
        polygons = []
        for part in require_type(geometry.get("geometries"), list, "geometries"):
            for part_type, coordinates in _flatten_geometry(part):
                if part_type == "MultiPolygon":
                    polygons += coordinates
                else:
                    yield part_type, coordinates
        if polygons:
            yield "MultiPolygon", polygons
        return
    if geometry_type not in ("Polygon", "MultiPolygon", "Point", "LineString", *_PART_TYPES):
        raise InputError(f"the geometry type {geometry_type!r:.40} is not one of GeoJSON's")
    coordinates = require_type(geometry.get("coordinates"), list, "coordinates")
    if geometry_type == "Polygon":
        yield "MultiPolygon", [coordinates]
    elif geometry_type in _PART_TYPES:
        for part in coordinates:
            yield _PART_TYPES[geometry_type], require_type(part, list, "coordinates")
    else:
        yield geometry_type, coordinates


def _parse_crs_member(crs: Any) -> pyproj.Transformer | None:
    """Return a transformer to WGS84 for the 2008 `crs` member, which GIS programs still write."""
    if not crs:
        return None
    properties = require_type(require_type(crs, dict, "crs").get("properties"), dict, "crs")
    crs_name = str(properties.get("name") or f"EPSG:{properties.get('code')}")[:80]
    code = re.search(r"CRS84$|EPSG[:/].*?(\d+)$", crs_name, re.IGNORECASE)
    if not code:
        raise InputError(f"its coordinate system, {crs_name!r}, is not known")
    return build_transformer(parse_crs(f"EPSG:{code[1] or 4326}"), WGS84)


def _parse_positions(positions: list[Any], to_wgs84: pyproj.Transformer | None) -> Floats:
    if set(map(type, positions)) != {list}:
        invalid = next(position for position in positions if not isinstance(position, list))
        raise InputError(f"a position is {invalid!r:.40}, not an array of numbers")
    try:
        points = np.fromiter(chain.from_iterable(map(itemgetter(0, 1), positions)), float)
    except (IndexError, TypeError, ValueError, OverflowError) as error:  # Of the values alone.
        raise InputError("a position does not start with two numbers") from error
    return convert_to_degrees(points.reshape(-1, 2), to_wgs84)


def _build_areas(
    outlines: list[list[Any]], to_wgs84: pyproj.Transformer | None
) -> list[BaseGeometry]:
    """Build all the multipolygons in one batch, which is several times faster than singly."""
    if not outlines:
        return []
    polygons = [require_type(part, list, "a polygon") for outline in outlines for part in outline]
    rings = [require_type(ring, list, "a ring") for polygon in polygons for ring in polygon]
    if min(map(len, rings)) < 3:
        raise InputError("a polygon has fewer than three corners")

    def build_group_indices(groups: list[Any]) -> NDArray[np.intp]:
        return np.repeat(np.arange(len(groups)), list(map(len, groups)))

    points = _parse_positions([*chain.from_iterable(rings)], to_wgs84)
    closed_rings = shapely.linearrings(points, indices=build_group_indices(rings))
    parts = shapely.polygons(closed_rings, indices=build_group_indices(polygons))
    ends = accumulate(map(len, outlines), initial=0)
    shapes = (
        parts[a] if b == a + 1 else shapely.multipolygons(parts[a:b]) for a, b in pairwise(ends)
    )
    return repair_areas(np.fromiter(shapes, object))


def _build_point_or_line(
    name: str, tags: dict[str, Any], positions: list[Any], to_wgs84: pyproj.Transformer | None
) -> MapFeature:
    """Build a point or a line. z needs `altitude_frame`: few files use the standard's ellipsoid."""
    points = _parse_positions(positions, to_wgs84)
    if len(points) == 1:
        return MapFeature(name, shapely.Point(points[0]), tags)
    frame_name = tags.get("altitude_frame")
    if not frame_name:
        return MapFeature(name, shapely.linestrings(points), tags)
    if frame_name not in list(AltitudeFrame):
        frame_names = ", ".join(AltitudeFrame)
        raise InputError(f"altitude_frame is {frame_name!r:.40}, not one of {frame_names}")
    if min(map(len, positions)) < 3:
        raise InputError(f"{name} has an altitude_frame, and a position with no altitude")
    altitudes_m = [parse_number(position[2], "an altitude") for position in positions]
    raw_times = require_type(tags.get("times_s") or [], list, "times_s")
    times_s = [parse_number(value, "a time") for value in raw_times]
    line = shapely.linestrings(np.column_stack([points, altitudes_m]))
    return MapFeature(name, line, tags, frame=AltitudeFrame(frame_name), times_s=times_s)


def write_geojson(
    paths: Mapping[str, Sequence[GeoPoint]],
    frame: AltitudeFrame,
    times_s: Mapping[str, Sequence[float]],
) -> bytes:
    """Serialize one LineString for each vehicle, with the time at each of its points."""
    features = [
        {
            "type": "Feature",
            "properties": {"name": name, "altitude_frame": frame.value, "times_s": times_s[name]},
            "geometry": {"type": "LineString", "coordinates": [p.coordinates for p in path]},
        }
        for name, path in paths.items()
    ]
    return json.dumps({"type": "FeatureCollection", "features": features}).encode()
