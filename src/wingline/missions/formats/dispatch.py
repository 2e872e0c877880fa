"""Select the reader for a file's content, and for each member of an archive."""

import csv
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from wingline.errors import InputError
from wingline.files import decode_text
from wingline.missions.formats import geojson, kml, litchi, poly, qgc, timed_csv, wpl, wpml
from wingline.missions.formats.mission_spec import is_mission_spec, parse_yaml, read_mission_spec
from wingline.missions.formats.parsing import (
    MAX_DOCUMENT_MB,
    SHAPEFILE_MAGIC,
    TIFF_MAGICS,
    check_size_limit,
    extract_zip_members,
    format_name_counts,
)
from wingline.missions.formats.xml_tree import parse_xml
from wingline.missions.model import FileContents, UnknownFact
from wingline.missions.sidecars import SIDECAR_SUFFIXES, group_sidecars
from wingline.planning.json_io import parse_json

_UNSUPPORTED_FORMAT_MESSAGE = (
    "the file is not a QGroundControl plan, WPL 110, KML, KMZ, DJI WPML, GPX, Litchi or timed CSV, "
    ".poly, GeoJSON, Shapefile, GeoPackage, ED-269, ED-318, GeoTIFF, SRTM .hgt, ASCII grid or a "
    "Wingline scene in WGS84"
)
_HEAD_CHARACTERS = 4096
_MAX_DATASETS = 200
_ASCII_GRID_HEADER = re.compile(r"n(cols|rows)\s+\d", re.IGNORECASE)
_RASTER_SUFFIXES = (".hgt", ".tif", ".tiff", ".asc")
_VECTOR_SUFFIXES = (".kml", ".shp", ".gpkg", ".gpx", ".geojson", ".geojsonl", ".poly")
_UNREAD_SUFFIXES = (".gml", ".dxf", ".tab", ".mif", ".fgb", ".gdbtable", ".osm", ".kmz", ".zip")
_SIDECAR_SUFFIXES = tuple(suffix for group in SIDECAR_SUFFIXES.values() for suffix in group)


def dispatch_content(name: str, content: bytes, is_map: bool) -> FileContents:
    if content.startswith(b"PK\3\4"):
        return _read_archive(name, content, is_map)
    return _read_dataset(name, content, {}, is_map)


def _read_dataset(
    name: str, content: bytes, sidecars: Mapping[str, bytes], is_map: bool
) -> FileContents:
    """Read anything but an archive. GDAL is slow to load, so its readers are imported lazily."""
    if not content:
        raise InputError("the file is empty")
    suffix = PurePath(name).suffix.lower()
    head = decode_text(content[:_HEAD_CHARACTERS]).lstrip(" \t\r\n")
    if content.startswith(TIFF_MAGICS) or suffix == ".hgt" or _ASCII_GRID_HEADER.match(head):
        from wingline.missions.formats.rasters import read_terrain

        return read_terrain(name, content, sidecars)
    if suffix in _SIDECAR_SUFFIXES:
        raise InputError("this is a sidecar file: give the .shp, .asc or .tif that it belongs to")
    if content.startswith(SHAPEFILE_MAGIC):
        from wingline.missions.formats.vectors import read_shapefile

        return read_shapefile(name, content, sidecars, is_map)
    if content.startswith(b"SQLite format 3\0"):
        from wingline.missions.formats.vectors import read_geopackage

        return read_geopackage(name, content, is_map)
    if head.startswith("<"):
        return _read_xml(name, content, is_map)
    return _read_text(name, content, is_map)


def _read_text(name: str, content: bytes, is_map: bool) -> FileContents:
    text = decode_text(content)
    stripped, suffix = text.lstrip(" \t\r\n"), PurePath(name).suffix.lower()
    if not stripped:
        raise InputError("the file is empty")
    if suffix in (".yaml", ".yml"):
        return _read_document(name, parse_yaml(text), is_map)
    if geojson.is_geojson_sequence(stripped):
        return geojson.read_geojson(name, geojson.parse_geojson_sequence(text), is_map=is_map)
    if stripped.startswith(("{", "[")) or suffix in (".json", ".geojson"):
        return _read_document(name, parse_json(content, "the file"), is_map)
    check_size_limit(len(content), MAX_DOCUMENT_MB)
    head = stripped[:_HEAD_CHARACTERS]
    lines = head.splitlines()
    if any(line.lstrip('" \t').startswith("QGC") for line in lines):
        return wpl.read_wpl(name, text)
    try:
        if any(map(timed_csv.is_timed_csv_header, lines)):
            return timed_csv.read_timed_csv(name, text)
        if any(map(litchi.is_litchi_header, lines)):
            return litchi.read_litchi(name, text)
    except csv.Error as error:
        raise InputError(f"the file is not valid CSV: {error}") from error
    if poly.is_polygon_file(name, head):
        return poly.read_polygon_file(name, text)
    raise InputError(_UNSUPPORTED_FORMAT_MESSAGE)


def _read_xml(name: str, content: bytes, is_map: bool) -> FileContents:
    root = parse_xml(content)
    if root.tag == "gpx":
        from wingline.missions.formats.gpx import read_gpx

        return read_gpx(name, root, is_map)
    if wpml.is_wpml(root):
        is_template = root.find("Document/Folder/templateType") is not None
        return wpml.read_wpml(name, *((None, root) if is_template else (root, None)))
    if root.tag not in ("kml", "Document", "Folder") and next(root.iter("Placemark"), None) is None:
        raise InputError(f"the XML root is <{root.tag:.40}>, so the file is not KML, GPX or WPML")
    return kml.read_kml(name, root, is_map)


def _read_document(name: str, document: Any, is_map: bool) -> FileContents:
    if isinstance(document, list):
        document = {"features": document}
    if not isinstance(document, dict):
        raise InputError(_UNSUPPORTED_FORMAT_MESSAGE)
    if "mission" in document or document.get("fileType") == "Plan":
        return qgc.read_qgc_plan(name, document)
    features = geojson.find_features(document)
    if "bounds" in document or (features and "footprint_m" in features[0]):
        raise InputError("the file is in local metres, not WGS84: use it with `wingline plan`")
    if "spatialReference" in document or "elements" in document or "arcs" in document:
        raise InputError("the file is Esri JSON, Overpass JSON or TopoJSON: export it as GeoJSON")
    if features is None:
        if is_mission_spec(document):
            return read_mission_spec(name, document)
        raise InputError(_UNSUPPORTED_FORMAT_MESSAGE)
    contents = geojson.read_geojson(name, features, document.get("crs"), is_map)
    properties = document.get("properties")
    for container in (document, properties if isinstance(properties, dict) else {}):
        if container.get("exceededTransferLimit") is True:
            contents.unknowns.append(UnknownFact("the ArcGIS server truncated it: export the rest"))
    return contents


def _read_archive(name: str, content: bytes, is_map: bool) -> FileContents:
    data_suffixes = (*_VECTOR_SUFFIXES, *_RASTER_SUFFIXES)
    known_suffixes = (".wpml", *data_suffixes, *_SIDECAR_SUFFIXES, *_UNREAD_SUFFIXES)
    members = extract_zip_members(content, known_suffixes)
    by_name = {PurePath(member).name.lower(): data for member, data in members.items()}
    waylines, template = (
        parse_xml(by_name[part]) if part in by_name else None
        for part in ("waylines.wpml", "template.kml")
    )
    if waylines is not None or (template is not None and wpml.is_wpml(template)):
        return wpml.read_wpml(name, waylines, template)

    parts = []
    kml_names = [member for member in members if member.lower().endswith(".kml")]
    if kml_names:
        root, *others = (parse_xml(members[member]) for member in kml_names)
        root.extend(others)
        parts.append(kml.read_kml(name, root, is_map, kml_names))
    # The rasters of a KMZ are its overlay images.
    suffixes = _VECTOR_SUFFIXES if kml_names else data_suffixes
    datasets = [
        (member, {PurePath(sidecar).suffix.lower(): members[sidecar] for sidecar in sidecars})
        for member, sidecars in group_sidecars(list(members))
        if member.lower().endswith(suffixes) and member not in kml_names
    ]
    dataset_names = [member for member, _ in datasets]
    raster_count = sum(member.lower().endswith(_RASTER_SUFFIXES) for member in dataset_names)
    if raster_count > 1 or len(datasets) > _MAX_DATASETS:
        raise InputError(f"the archive contains {format_name_counts(dataset_names)}: unpack it")
    for member, sidecars in datasets:
        try:
            parts.append(_read_dataset(member, members[member], sidecars, is_map))
        except InputError as error:
            is_main_member = PurePath(name).name == member
            raise InputError(str(error) if is_main_member else f"{member}: {error}") from error
    unread = format_name_counts(m for m in members if m.lower().endswith(_UNREAD_SUFFIXES))
    if not parts:
        hint = f": unpack or convert {unread}" if unread else ""
        raise InputError(f"the archive has no KML, Shapefile, GeoPackage, GeoJSON or terrain{hint}")
    contents = _merge_contents(name, parts)
    if unread:
        contents.unknowns.append(UnknownFact(f"these members are not read: {unread}"))
    return contents


def _merge_contents(name: str, parts: list[FileContents]) -> FileContents:
    merged = FileContents(name, ", ".join(dict.fromkeys(part.format_name for part in parts)))
    for part in parts:
        merged.missions += part.missions
        merged.buildings += part.buildings
        merged.zones += part.zones
        merged.areas += part.areas
        merged.warnings += part.warnings
        merged.unknowns += part.unknowns
        merged.terrain = merged.terrain or part.terrain
    return merged
