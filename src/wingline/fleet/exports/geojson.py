"""Sightings as GeoJSON (RFC 7946), and as CalTopo's dialect of it."""

import base64
import json
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from wingline.fleet.exports import text
from wingline.fleet.exports.shapes import NO_COVERAGE, SearchCoverage
from wingline.fleet.sighting_types import Sighting

type _Feature = dict[str, Any]


def to_geojson(sightings: Sequence[Sighting], coverage: SearchCoverage = NO_COVERAGE) -> bytes:
    """Return a FeatureCollection. A sighting with no position has a null geometry."""
    features = []
    for sighting in sightings:
        thumbnail = f"data:image/jpeg;base64,{base64.b64encode(sighting.thumbnail_jpeg).decode()}"
        features.append(_build_marker(sighting, {"thumbnail": thumbnail}))
    return _serialize([*features, *_iter_shapes(coverage)], format_version=1)


def to_caltopo(sightings: Sequence[Sighting], coverage: SearchCoverage = NO_COVERAGE) -> bytes:
    """Return the located sightings. CalTopo reserves the `class` property for an object's type."""
    features = [
        _build_marker(each, {"class": "Marker", "class_name": each.class_name})
        for each in sightings
        if each.position
    ]
    for shape in _iter_shapes(coverage):
        shape["properties"]["class"] = "Shape"
        features.append(shape)
    return _serialize(features)


def _serialize(features: list[_Feature], **members: object) -> bytes:
    collection = {"type": "FeatureCollection", "features": features, **members}
    return json.dumps(collection, indent=1, allow_nan=False).encode()


def _build_marker(sighting: Sighting, extra_properties: dict[str, str]) -> _Feature:
    point = sighting.position and text.get_geo_point(sighting.position)
    return {
        "type": "Feature",
        "id": sighting.uid,
        "geometry": point and {"type": "Point", "coordinates": point.coordinates},
        "properties": {
            **text.build_properties(sighting),
            "title": text.format_title(sighting),
            "description": text.format_description(sighting),
            "marker-color": text.STATUS_COLORS[sighting.status],
            **extra_properties,
        },
    }


def _iter_shapes(coverage: SearchCoverage) -> Iterator[_Feature]:
    for track in coverage.iter_track_segments():
        style = {"title": track.drone, "stroke": text.TRACK_COLOR, "stroke-width": 2}
        yield _build_shape("LineString", track.positions[:, :2], style)
    for polygon in coverage.iter_searched_polygons():
        style = {"title": "Searched", "stroke": text.SEARCHED_COLOR, "stroke-width": 1}
        style |= {"fill": text.SEARCHED_COLOR, "fill-opacity": 0.25}
        yield _build_shape("Polygon", np.array([polygon.exterior.coords]), style)


def _build_shape(geometry_type: str, points_deg: Any, properties: dict[str, object]) -> _Feature:
    geometry = {"type": geometry_type, "coordinates": points_deg.round(7).tolist()}
    uid = str(uuid.uuid5(uuid.NAMESPACE_OID, points_deg.tobytes()))
    return {"type": "Feature", "id": uid, "geometry": geometry, "properties": properties}
