"""Read and write KML."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from xml.etree.ElementTree import Element

import shapely
from shapely.geometry.base import BaseGeometry

from wingline.errors import InputError
from wingline.geo import geodesy
from wingline.geo.points import Altitude, AltitudeFrame, GeoPoint
from wingline.missions.formats.drawn_routes import build_route_from_pad
from wingline.missions.formats.features import MapFeature, add_features
from wingline.missions.formats.parsing import format_name_counts, parse_number
from wingline.missions.formats.tags import normalize_tags
from wingline.missions.formats.xml_tree import add_element, get_text, serialize_xml
from wingline.missions.model import FileContents, Mission, UnknownFact

KML_NAMESPACE = "http://www.opengis.net/kml/2.2"
_MODES_BY_FRAME = {AltitudeFrame.SEA_LEVEL: "absolute", AltitudeFrame.TERRAIN: "relativeToGround"}
_FRAMES_BY_MODE = {mode: frame for frame, mode in _MODES_BY_FRAME.items()}
_FRAMES_BY_MODE["relativeToSeaFloor"] = AltitudeFrame.TERRAIN
_COLORS = ["ffb4771f", "ff0e7fff", "ff2ca02c", "ff2827d6", "ffbd6794", "ff4b568c"]  # aabbggrr
_MODEL_RADIUS_M = 200  # A 3D model's size is in a file that is not read.
_QGC_PATH_STYLE, _QGC_SURVEY_STYLE = "#MissionLineStyle", "#SurveyPolygonStyle"


def read_kml(
    name: str, root: Element, is_map: bool = False, member_names: Collection[str] = ()
) -> FileContents:
    """Read a KML tree. For a KMZ, `root` includes all the documents in `member_names`."""
    contents = FileContents(name, "KML")
    placemarks = list(_find_placemarks(root))
    is_qgc_export = any(get_text(p, "styleUrl") == _QGC_PATH_STYLE for p, _ in placemarks)
    features: list[MapFeature] = []
    for index, (placemark, layer) in enumerate(placemarks, 1):
        label = get_text(placemark, "name") or f"placemark {index}"
        if placemark.find(".//Placemark") is not None:
            raise InputError(f"{label} contains another placemark")
        style = get_text(placemark, "styleUrl")
        if style == _QGC_PATH_STYLE and not is_map:
            contents.missions.append(_read_qgc_path(label, placemark, root))
        elif not (is_qgc_export and (style == _QGC_SURVEY_STYLE or layer == "Items")):
            features += _read_placemark(label, placemark, layer)
        if placemark.find(".//Track/when") is not None and not is_map:
            contents.add_execution_unknown(f"the times of track {label} are not read", "timing")
    add_features(contents, features, is_map)
    contents.unknowns += _find_unread_content(root, member_names, is_map)
    if is_qgc_export and not is_map:
        description = "QGroundControl's KML omits speeds, holds and a return to launch"
        contents.add_execution_unknown(description, "timing")
    ignored_tags = ("GroundOverlay", "PhotoOverlay", "Tour")[is_map:]
    if ignored := [tag for tag in ignored_tags for _ in root.iter(tag)]:
        contents.warnings.append(f"these are not read: {format_name_counts(ignored)}")
    if not features and not contents.missions:
        reasons = "".join(f"; {message}" for message in contents.messages[:3])
        raise InputError(f"the file contains no KML path, pin or polygon{reasons}")
    return contents


def _find_placemarks(root: Element) -> Iterator[tuple[Element, str]]:
    """Yield each placemark in document order, with the name of its <Folder> as its layer."""
    layers = {
        placemark: layer
        for container in root.iter("Folder")
        if (layer := get_text(container, "name"))
        for placemark in container.findall("Placemark")
    }
    return ((placemark, layers.get(placemark, "")) for placemark in root.iter("Placemark"))


def _read_placemark(name: str, placemark: Element, layer: str) -> Iterator[MapFeature]:
    tags = normalize_tags(
        {data.get("name", ""): get_text(data, "value") for data in placemark.iter("Data")}
        | {data.get("name", ""): get_text(data, ".") for data in placemark.iter("SimpleData")}
    )
    lines = [*placemark.iter("LineString"), *placemark.findall("LinearRing")]
    paths = [parse_geo_points(geometry) for geometry in (*lines, *placemark.iter("Point"))]
    for track in placemark.iter("Track"):
        tuples = [",".join(get_text(coord, ".").split()) for coord in track.iter("coord")]
        paths.append(_parse_tuples(list(filter(None, tuples)), track))
    for positions in paths:
        if not positions:
            raise InputError(f"{name} has no coordinates")
        frame = next((position.altitude.frame for position in positions if position.altitude), None)
        points = [
            (p.longitude_deg, p.latitude_deg, p.altitude.meters if p.altitude else math.nan)
            for p in positions
        ]
        shape = shapely.linestrings(points) if len(points) > 1 else shapely.Point(points[0])
        yield MapFeature(name, shape, tags, layer, frame)
    if polygons := [_read_polygon(polygon) for polygon in placemark.iter("Polygon")]:
        yield MapFeature(name, geodesy.merge_polygons(shapely.get_parts(polygons)), tags, layer)


def _read_polygon(polygon: Element) -> BaseGeometry:
    outline = parse_geo_points(polygon.find("outerBoundaryIs/LinearRing"))
    holes = [parse_geo_points(ring) for ring in polygon.findall("innerBoundaryIs/LinearRing")]
    return geodesy.build_polygon_shape(outline, holes)


def _read_qgc_path(name: str, placemark: Element, root: Element) -> Mission:
    """Read QGroundControl's path, which starts at home. Each item's pin names its command."""
    positions = parse_geo_points(placemark.find("LineString"))
    if not positions:
        raise InputError(f"{name} has no coordinates")
    lands = any(
        "land" in get_text(pin, "name").lower() and parse_geo_points(point) == positions[-1:]
        for pin in root.iterfind(".//Folder/Placemark")
        for point in pin.iterfind("Point")
    )
    return build_route_from_pad(name, positions, lands)


def _find_unread_content(
    root: Element, member_names: Collection[str], is_map: bool
) -> Iterator[UnknownFact]:
    base_names = {PurePosixPath(member).name for member in member_names}
    for link in root.iter("NetworkLink"):
        url = get_text(link, "*/href")
        if "://" in url or PurePosixPath(url).name not in base_names:
            yield UnknownFact(f"the NetworkLink to {url!r:.80} is not followed: save its contents")
    for location in root.iterfind(".//Model/Location"):
        lat, lon = (parse_number(get_text(location, key), key) for key in ("latitude", "longitude"))
        point = shapely.Point(geodesy.validate_geo_point(GeoPoint(lat, lon)).coordinates)
        description = "a 3D model is not read: draw its outline as a polygon"
        yield UnknownFact(description, shape=geodesy.build_buffered_shape(point, _MODEL_RADIUS_M))
    for overlay in root.iter("GroundOverlay") if is_map else ():
        extent = None
        if (box := overlay.find("LatLonBox")) is not None:
            sides = "west", "south", "east", "north"
            west, south, east, north = (parse_number(get_text(box, side), side) for side in sides)
            extent = shapely.box(west, south, east + 360 * (east < west), north)
        label = get_text(overlay, "name")
        description = f"the image {label} is not read: draw its zones as polygons"
        yield UnknownFact(description, shape=extent)


def parse_geo_points(geometry: Element | None) -> list[GeoPoint]:
    if geometry is None:
        raise InputError("a placemark lacks its geometry")
    text = " ".join(get_text(geometry, "coordinates").split())
    return _parse_tuples(re.sub(" ?, ?", ",", text).split(), geometry)


def _parse_tuples(tuples: Sequence[str], geometry: Element) -> list[GeoPoint]:
    frame = _FRAMES_BY_MODE.get(
        get_text(geometry, "altitudeMode")
    )  # The default clamps to the ground.
    offset_m = parse_number(get_text(geometry, "altitudeOffset") or 0, "altitudeOffset")
    positions = []
    for text in tuples:
        values = [parse_number(value, "a coordinate") for value in text.split(",")]
        if len(values) not in (2, 3):
            raise InputError(f"the coordinates {text!r:.60} are not longitude,latitude[,altitude]")
        altitude = Altitude(values[2] + offset_m, frame) if frame and len(values) == 3 else None
        longitude_deg = geodesy.wrap_longitude(values[0]) if abs(values[0]) <= 360 else values[0]
        positions.append(geodesy.validate_geo_point(GeoPoint(values[1], longitude_deg, altitude)))
    return positions


def write_kml(paths: Mapping[str, Sequence[GeoPoint]], frame: AltitudeFrame) -> bytes:
    """Serialize one colored line for each vehicle. `frame` is sea level or terrain."""
    root = Element("kml", xmlns=KML_NAMESPACE)
    document = add_element(root, "Document")
    add_element(document, "name", "Wingline flight")
    for index, (name, positions) in enumerate(paths.items()):
        placemark = add_element(document, "Placemark")
        add_element(placemark, "name", name)
        style = add_element(placemark, "Style")
        # Without this, Google Earth shows the name as HTML in the placemark's balloon.
        add_element(add_element(style, "BalloonStyle"), "displayMode", "hide")
        line_style = add_element(style, "LineStyle")
        add_element(line_style, "color", _COLORS[index % len(_COLORS)])
        add_element(line_style, "width", 3)
        line = add_element(placemark, "LineString")
        add_element(line, "altitudeMode", _MODES_BY_FRAME[frame])
        tuples = (",".join(map(str, position.coordinates)) for position in positions)
        add_element(line, "coordinates", " ".join(tuples))
    return serialize_xml(root)
