"""Serialize a file's parsed contents as a GeoJSON FeatureCollection."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wingline.geo.geodesy import split_at_antimeridian
from wingline.geo.points import Altitude, GeoPoint
from wingline.geo.terrain import Terrain
from wingline.missions.interpreter import list_steps_in_file_order
from wingline.missions.model import AirspaceZone, FileContents, Mission
from wingline.planning.json_io import pause_garbage_collection

JsonObject = dict[str, Any]
_Feature = tuple[JsonObject, BaseGeometry]

_encode_json = json.JSONEncoder(allow_nan=False).encode


@pause_garbage_collection()
def serialize_geojson_summary(contents: FileContents) -> str:
    """Return the GeoJSON text. Altitudes are properties, since each needs its frame."""
    features = list(_generate_features(contents))
    shapes = np.array([shape for _, shape in features], object)
    for index in np.flatnonzero((np.abs(shapely.bounds(shapes)) > 180).any(axis=1)):
        shapes[index] = split_at_antimeridian(shapes[index])
    # GEOS serializes all the shapes in one call, and its text is inserted without parsing.
    body = ", ".join(
        f'{{"type": "Feature", "properties": {_encode_json(properties)}, "geometry": {geometry}}}'
        for (properties, _), geometry in zip(features, shapely.to_geojson(shapes), strict=True)
    )
    head = f'"type": "FeatureCollection", "format": {_encode_json(contents.format_name)}'
    terrain = contents.terrain
    tail = f', "terrain": {_encode_json(_describe_terrain(terrain))}' if terrain else ""
    return f'{{{head}, "features": [{body}]{tail}}}'


def _generate_features(contents: FileContents) -> Iterator[_Feature]:
    for mission in contents.missions:
        yield from _generate_mission_features(mission)
    for obstacle in contents.buildings:
        properties = {"kind": "obstacle", "name": obstacle.name, "height_m": obstacle.height_m}
        yield properties | {"category": obstacle.category}, obstacle.shape
    for zone in contents.zones:
        yield _describe_zone(zone), shapely.union_all([volume.shape for volume in zone.volumes])
    for area in contents.areas:
        yield {"kind": "zone", "name": area.name, "restriction": None}, area.shape


def _generate_mission_features(mission: Mission) -> Iterator[_Feature]:
    def build_point(feature_type: str, point: GeoPoint, **properties: Any) -> _Feature:
        properties = {"kind": feature_type, "mission": mission.name, **properties}
        properties |= _describe_altitude("altitude", point.altitude)
        return properties, shapely.Point(point.longitude_deg, point.latitude_deg)

    if mission.home:
        yield build_point("home", mission.home)
    for step in list_steps_in_file_order(mission):
        if point := step.geo_point:
            timing = {"speed_mps": step.speed_mps, "hold_s": step.hold_s, "time_s": step.arrival_s}
            timing = {key: value for key, value in timing.items() if value is not None}
            properties = {"item": step.item_number, "action": step.action, **timing}
            yield build_point("waypoint", point, **properties)
    yield from (build_point("rally", point) for point in mission.rally_points)
    for fence in mission.fences:
        radius = {"radius_m": fence.circle.radius_m} if fence.circle else {}
        yield {"kind": "fence", "name": fence.name, "keep_in": fence.keep_in, **radius}, fence.shape


def _describe_altitude(key: str, altitude: Altitude | None) -> JsonObject:
    meters, frame = altitude or (None, None)
    return {f"{key}_m": meters, f"{key}_frame": frame}


def _describe_zone(zone: AirspaceZone) -> JsonObject:
    return {
        "kind": "zone",
        "name": zone.name,
        "identifier": zone.identifier,
        "restriction": zone.restriction,
        "expires": zone.expires_at.isoformat() if zone.expires_at else None,
        "volumes": [
            _describe_altitude("floor", v.floor) | _describe_altitude("ceiling", v.ceiling)
            for v in zone.volumes
        ],
    }


def _describe_terrain(terrain: Terrain) -> JsonObject:
    grid_m = terrain.elevation_grid_m
    return {
        "corners": [corner.coordinates for corner in terrain.corners],
        "rows": grid_m.shape[0],
        "columns": grid_m.shape[1],
        "cell_m": round(terrain.cell_size_m, 2),
        "lowest_m": round(float(np.nanmin(grid_m)), 2),
        "highest_m": round(float(np.nanmax(grid_m)), 2),
        "voids": int(np.isnan(grid_m).sum()),
        "altitude_frame": "sea_level",
    }
