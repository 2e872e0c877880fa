"""Sightings as KML 2.2 placemarks, with the tracks and the searched area."""

import html
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

from wingline.fleet.exports import text
from wingline.fleet.exports.shapes import NO_COVERAGE, SearchCoverage
from wingline.fleet.exports.text import add_element
from wingline.fleet.sighting_types import Sighting


def to_kml(sightings: Sequence[Sighting], coverage: SearchCoverage = NO_COVERAGE) -> bytes:
    """Return the located sightings and `coverage`, clamped to the ground."""
    root = Element("kml", xmlns="http://www.opengis.net/kml/2.2")
    document = add_element(root, "Document")
    _add_styles(document)
    for sighting in sightings:
        if not sighting.position:
            continue
        title = text.format_title(sighting)
        placemark = _add_placemark(
            document, title, sighting.status, f"{title}\n{text.format_description(sighting)}"
        )
        data = add_element(placemark, "ExtendedData")
        properties = text.build_properties(sighting)
        for key in ("number", "class", "status", "radius_m", "mgrs", "last_seen"):
            add_element(add_element(data, "Data", name=key), "value", properties[key])
        point = text.get_geo_point(sighting.position)
        _add_coordinates(add_element(placemark, "Point"), [point.coordinates])
    for track in coverage.iter_track_segments():
        line = add_element(_add_placemark(document, track.drone, "track"), "LineString")
        add_element(line, "tessellate", 1)
        _add_coordinates(line, track.positions[:, :2])
    for polygon in coverage.iter_searched_polygons():
        element = _add_placemark(document, "Searched", "searched")
        for tag in ("Polygon", "outerBoundaryIs", "LinearRing"):
            element = add_element(element, tag)
        _add_coordinates(element, polygon.exterior.coords)
    return text.serialize_xml(root)


def _add_styles(document: Element) -> None:
    colors = {**text.STATUS_COLORS, "track": text.TRACK_COLOR, "searched": text.SEARCHED_COLOR}
    for name, color in colors.items():
        style, bgr = add_element(document, "Style", id=name), color[5:] + color[3:5] + color[1:3]
        for tag, alpha in (("IconStyle", "FF"), ("LineStyle", "FF"), ("PolyStyle", "40")):
            add_element(add_element(style, tag), "color", alpha + bgr)
        # The default balloon would insert the name into its HTML unescaped.
        add_element(add_element(style, "BalloonStyle"), "text", "$[description]")


def _add_placemark(document: Element, name: str, style: str, description: str = "") -> Element:
    placemark = add_element(document, "Placemark")
    add_element(placemark, "name", name)
    # Viewers render a description as HTML.
    markup = html.escape(description or name, quote=False).replace("\n", "<br/>\n")
    add_element(placemark, "description", markup)
    add_element(placemark, "styleUrl", f"#{style}")
    return placemark


def _add_coordinates(geometry: Element, points_deg: Iterable[Sequence[float]]) -> None:
    add_element(geometry, "coordinates", " ".join(f"{x:.7f},{y:.7f}" for x, y in points_deg))
