"""Convert a route or a drawn area from any file format into an editable mission specification."""

from collections.abc import Iterator
from typing import Any

import shapely
from shapely.geometry.base import BaseGeometry

from wingline.geo.geodesy import wrap_longitude
from wingline.geo.points import AltitudeFrame, GeoPoint
from wingline.missions.flight.route import is_low_takeoff
from wingline.missions.formats.mission_spec import normalize_mission_spec
from wingline.missions.interpreter import MissionStep, list_executed_steps
from wingline.missions.model import Building, DrawnArea, Fence, FileContents, Mission
from wingline.missions.settings import MAX_HEIGHT_M, FlightSettings

JsonObject = dict[str, Any]

DEFAULT_ALTITUDE = {"altitude_m": 50.0, "altitude_frame": "home"}


def to_json_point(point: GeoPoint) -> JsonObject:
    longitude_deg, latitude_deg = point.coordinates[:2]
    return {"latitude_deg": latitude_deg, "longitude_deg": longitude_deg}


def convert_to_mission_spec(
    source: FileContents, selected: Mission | DrawnArea, warnings: list[str]
) -> JsonObject:
    """Convert `selected`, a route or area of `source`, and append what is lost to `warnings`."""
    fences = [fence for m in source.missions if m is selected or not m.items for fence in m.fences]
    if isinstance(selected, DrawnArea):
        [area] = _convert_outlines(selected.name, selected.shape)
        if holes := selected.shape.interiors:
            area["holes"] = [{"corners": _convert_ring(hole)} for hole in holes]
        document: JsonObject = {"area": area, "sweep": True}
        home = next((mission.home for mission in source.missions), None)
    else:
        document, home = _convert_route(selected, warnings), selected.home
    fences += [
        Fence(area.name, area.shape, keep_in=False)
        for area in source.areas
        if isinstance(selected, Mission) or area.name != selected.name
    ]
    if source.zones:
        warnings.append("its zones become keep-out fences, which apply at every height")
    fences += [
        Fence(zone.name, volume.shape, keep_in=False)
        for zone in source.zones
        for volume in zone.volumes
    ]
    if home:
        altitude, elevation_m = home.altitude, None
        if altitude and altitude.frame == AltitudeFrame.SEA_LEVEL:
            elevation_m = altitude.meters
        document["pads"] = [to_json_point(home) | {"elevation_m": elevation_m}]
    document["fences"] = [entry for fence in fences for entry in _convert_fence(fence)]
    document["obstacles"] = [
        outline | {"height_m": _get_obstacle_height_m(building)}
        for building in source.buildings
        for outline in _convert_outlines(building.name, building.shape)
    ]
    return normalize_mission_spec(document)


def _get_obstacle_height_m(building: Building) -> float | None:
    """Give a mast a height, since a specification would apply `building_height_m` to it."""
    return building.height_m or (None if building.category == "building" else MAX_HEIGHT_M)


def _convert_route(mission: Mission, warnings: list[str]) -> JsonObject:
    route: list[JsonObject] = []
    speeds_mps = set()
    for step in list_executed_steps(mission):
        if (
            step.geo_point
            and step.action != "land"
            and not _is_low_takeoff_step(step, mission.home)
        ):
            route.append(to_json_point(step.geo_point) | DEFAULT_ALTITUDE)
            if altitude := step.geo_point.altitude:
                route[-1] |= {"altitude_m": altitude.meters, "altitude_frame": altitude.frame}
            elif (warning := "the route has no altitudes, so it is set at 50 m") not in warnings:
                warnings.append(warning)
            speeds_mps |= {step.speed_mps} if step.speed_mps else set()
        if route and step.hold_s:
            route[-1]["hold_s"] = route[-1].get("hold_s", 0) + step.hold_s
    if len(speeds_mps) > 1:
        warnings.append("the route has several speeds, and all of it is set to the lowest")
    warnings.append(
        "only waypoints, holds, home and fences are kept: the formation has its own take-off and "
        "landing, and no camera commands or rally points"
    )
    speed_mps = min(speeds_mps, default=None)
    return {"route": route, "speed_mps": speed_mps, "geoid_offset_m": mission.geoid_offset_m}


def _is_low_takeoff_step(step: MissionStep, home: GeoPoint | None) -> bool:
    if step.action != "takeoff" or not step.geo_point or not step.geo_point.altitude:
        return False
    height_m, frame = step.geo_point.altitude
    if home and home.altitude and home.altitude.frame == frame:
        height_m -= home.altitude.meters
    return is_low_takeoff(height_m, FlightSettings())


def _convert_ring(ring: BaseGeometry) -> list[JsonObject]:
    corners = shapely.get_coordinates(ring)[:-1].tolist()
    return [to_json_point(GeoPoint(lat, wrap_longitude(lon))) for lon, lat in corners]


def _convert_outlines(name: str, shape: BaseGeometry) -> list[JsonObject]:
    parts = shapely.get_parts(shape)
    return [{"name": name, "corners": _convert_ring(part.exterior)} for part in parts]


def _convert_fence(fence: Fence) -> Iterator[JsonObject]:
    """Yield the fence's entries. Fences have no holes, so a keep-in's holes become keep-outs."""
    if fence.circle:
        center, radius_m = to_json_point(fence.circle.center), fence.circle.radius_m
        yield {"name": fence.name, "center": center, "radius_m": radius_m, "keep_in": fence.keep_in}
        return
    for outline in _convert_outlines(fence.name, fence.shape):
        yield outline | {"keep_in": fence.keep_in}
    for part in shapely.get_parts(fence.shape) if fence.keep_in else ():
        for hole in part.interiors:
            yield {
                "name": f"hole in {fence.name}",
                "corners": _convert_ring(hole),
                "keep_in": False,
            }
