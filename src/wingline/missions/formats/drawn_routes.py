"""Convert a line drawn on a map to a mission."""

import math
from collections.abc import Sequence
from itertools import groupby

import shapely
from numpy.typing import ArrayLike

from wingline.errors import InputError
from wingline.geo.geodesy import wrap_longitude
from wingline.geo.points import Altitude, AltitudeFrame, GeoPoint
from wingline.missions.formats.parsing import parse_number
from wingline.missions.formats.timed_csv import build_timed_mission
from wingline.missions.model import CanonicalItem, Mission, MissionCommand

_MAX_GROUND_HEIGHT_M = 0.5
_ABSOLUTE_FRAMES = (AltitudeFrame.SEA_LEVEL, AltitudeFrame.ELLIPSOID)


def build_geo_points(shapes: ArrayLike, frame: AltitudeFrame | None) -> list[GeoPoint]:
    """Convert the vertices of shapely geometries. Their z is an altitude in `frame`, or NaN."""
    geo_points = []
    for longitude_deg, latitude_deg, z in shapely.get_coordinates(shapes, include_z=True).tolist():
        altitude = None
        if frame and not math.isnan(z):
            altitude = Altitude(parse_number(z, "an altitude"), frame)
        geo_points.append(GeoPoint(latitude_deg, wrap_longitude(longitude_deg), altitude))
    return geo_points


def build_route(
    name: str, positions: Sequence[GeoPoint], times_s: Sequence[float] | None = None
) -> Mission:
    """Build a mission. A line that starts with a vertical climb from the ground has a pad."""
    if times_s:
        if len(times_s) != len(positions):
            raise InputError(f"{name} has {len(times_s)} times_s for {len(positions)} positions")
        return build_timed_mission(name, positions, times_s)
    start, *remaining = (position for position, _ in groupby(positions))
    if remaining and _is_directly_above(remaining[0], start) and start.altitude:
        is_absolute = start.altitude.frame in _ABSOLUTE_FRAMES
        if is_absolute or start.altitude.meters <= _MAX_GROUND_HEIGHT_M:
            return build_route_from_pad(name, positions)
    return Mission(name, [CanonicalItem.from_geo_point(position) for position in positions])


def build_route_from_pad(name: str, positions: Sequence[GeoPoint], lands: bool = False) -> Mission:
    """Build a mission from the first position. A final descent to its level is a landing."""
    pad, *remaining = (position for position, _ in groupby(positions))
    items = [CanonicalItem.from_geo_point(position) for position in remaining]
    if remaining and _is_directly_above(remaining[0], pad):
        items[0] = CanonicalItem.from_geo_point(remaining[0], MissionCommand.TAKEOFF)
    if len(remaining) > 1 and pad.altitude and (end := remaining[-1].altitude):
        is_low = end.meters <= pad.altitude.meters + _MAX_GROUND_HEIGHT_M
        if lands or (is_low and _is_directly_above(remaining[-2], remaining[-1])):
            items[-1] = CanonicalItem.from_geo_point(remaining[-1], MissionCommand.LAND)
    has_elevation = pad.altitude and pad.altitude.frame in _ABSOLUTE_FRAMES
    return Mission(name, items, home=pad if has_elevation else GeoPoint(*pad[:2]))


def _is_directly_above(upper: GeoPoint, lower: GeoPoint) -> bool:
    if upper[:2] != lower[:2] or not upper.altitude or not lower.altitude:
        return False
    return upper.altitude.meters > lower.altitude.meters
