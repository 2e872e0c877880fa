"""Decode and draw a Mapbox vector tile, in one plain style.

The layer names are those of the OpenMapTiles, Protomaps and Shortbread schemas. The shapes of any
other layer are drawn as outlines.
"""

import zlib
from collections import defaultdict
from typing import Any, NamedTuple

import mapbox_vector_tile
import numpy as np
from google.protobuf.message import DecodeError
from PyQt5.QtCore import QRectF
from PyQt5.QtGui import QPainter, QPainterPath

from wingline.errors import InputError
from wingline.station.base_maps.archives import MAX_TILE_BYTES
from wingline.station.widgets import theme
from wingline.station.widgets.painting import create_pen, create_polygon
from wingline.station.widgets.qt import Qt


class _Style(NamedTuple):
    z_order: int
    color: str
    line_width_px: float = 0  # 0 fills the shape.


_VEGETATION = _Style(0, "map-vegetation")
_WATER, _STREAM = _Style(1, "map-water"), _Style(2, "map-water", 2)
_BUILDING, _OTHER = _Style(3, "map-building"), _Style(4, "map-other", 1)
_PATH, _ROAD, _MAIN_ROAD = (
    _Style(5, "map-path", 1),
    _Style(6, "map-road", 1),
    _Style(7, "map-road", 2),
)

_LAND_LAYERS = {"earth", "land", "landcover", "landuse", "natural", "park", "sites"}
_WATER_LAYERS = {"ocean", "water", "water_lines", "water_polygons", "waterway"}
_ROAD_LAYERS = {"roads", "streets", "transportation"}
_LABEL_LAYERS = {"mountain_peak", "place", "place_labels", "places"}
_VEGETATION_CLASSES = {"forest", "grass", "meadow", "park", "scrub", "wetland", "wood"}
_PATH_CLASSES = {"bridleway", "cycleway", "footway", "path", "steps", "track"}
_MAIN_ROAD_CLASSES = {"highway", "major_road", "motorway", "primary", "secondary", "trunk"}
_MAX_PATH_ELEMENTS = 500  # Qt holds the GIL while it draws a path.
_MAX_LABEL_CHARACTERS = 40
_GZIP_MAGIC = b"\x1f\x8b"


class VectorTile:
    """Coordinates run from 0 to 1, from the tile's north-west corner."""

    def __init__(self, content: bytes) -> None:
        self.labels: list[tuple[tuple[float, float], str]] = []
        self._paths: dict[_Style, list[QPainterPath]] = defaultdict(list)
        try:
            if content.startswith(_GZIP_MAGIC):
                content = zlib.decompressobj(wbits=31).decompress(content, MAX_TILE_BYTES)
            layers = mapbox_vector_tile.decode(content, default_options={"y_coord_down": True})
        except (zlib.error, DecodeError, ValueError, IndexError, AssertionError) as error:
            raise InputError(f"a vector tile is damaged: {error}") from error
        for name, layer in layers.items():
            for feature in layer["features"]:
                self._add_feature(name, feature, layer["extent"] or 1)

    def draw(self, painter: QPainter) -> None:
        painter.setRenderHint(QPainter.Antialiasing, False)  # It would leave seams.
        painter.setClipRect(QRectF(0, 0, 1, 1))
        painter.fillRect(QRectF(0, 0, 1, 1), theme.get_color("map-land"))
        painter.setRenderHint(QPainter.Antialiasing)
        for style in sorted(self._paths):
            pen = create_pen(style.color, style.line_width_px)
            pen.setCosmetic(True)
            painter.setPen(pen if style.line_width_px else Qt.NoPen)
            painter.setBrush(Qt.NoBrush if style.line_width_px else theme.get_color(style.color))
            for path in self._paths[style]:
                painter.drawPath(path)

    def _add_feature(self, layer_name: str, feature: dict[str, Any], extent: int) -> None:
        geometry_type, parts = feature["geometry"]["type"], feature["geometry"]["coordinates"]
        properties = feature["properties"]
        if geometry_type.endswith("Point"):
            name = properties.get("name") or properties.get("name:latin")
            if name and layer_name in _LABEL_LAYERS and geometry_type == "Point":
                x, y = (value / extent for value in parts)
                if 0 <= x < 1 and 0 <= y < 1:  # Adjacent tiles repeat it in their buffers.
                    self.labels.append(((x, y), str(name)[:_MAX_LABEL_CHARACTERS]))
            return
        feature_class = properties.get("class") or properties.get("kind")
        if not (style := _select_style(layer_name, feature_class, "Polygon" in geometry_type)):
            return
        if geometry_type == "LineString":
            parts = [parts]
        elif geometry_type == "MultiPolygon":
            parts = [ring for polygon in parts for ring in polygon]
        paths = self._paths[style]
        if not paths or paths[-1].elementCount() > _MAX_PATH_ELEMENTS:
            paths.append(QPainterPath())
            paths[-1].setFillRule(Qt.WindingFill)
        for part in parts:
            paths[-1].addPolygon(create_polygon(np.divide(part, extent)))


def _select_style(layer_name: str, feature_class: object, is_polygon: bool) -> _Style | None:
    if layer_name in _LAND_LAYERS:
        return _VEGETATION if is_polygon and feature_class in _VEGETATION_CLASSES else None
    if layer_name in _WATER_LAYERS:
        return _WATER if is_polygon else _STREAM
    if layer_name in ("building", "buildings") and is_polygon:
        return _BUILDING
    if layer_name in _ROAD_LAYERS:
        if feature_class in _PATH_CLASSES:
            return _PATH
        return _MAIN_ROAD if feature_class in _MAIN_ROAD_CLASSES else _ROAD
    return None if layer_name.endswith(("_name", "_labels")) else _OTHER
