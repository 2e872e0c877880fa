"""Convert between WGS84 and local meters, and build shapes in longitude and latitude."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyproj
import shapely
import shapely.affinity
from numpy.typing import ArrayLike
from shapely.geometry.base import BaseGeometry

from wingline.errors import InputError
from wingline.geo.arrays import Floats as Floats
from wingline.geo.points import Circle, GeoPoint

_WGS84 = pyproj.Geod(ellps="WGS84")
_CIRCLE_ERROR_M = 0.25
_MAX_CROSSING_SPAN_DEG = 90  # A larger outline is a world mask, drawn from -180 to 180.


class LocalFrame:
    """Meters east and north of `origin`. The scale error is under 0.01% within 100 km."""

    def __init__(self, origin: GeoPoint) -> None:
        self.origin = origin
        self._projection = pyproj.Transformer.from_pipeline(
            f"+proj=stere +ellps=WGS84 +lat_0={origin.latitude_deg} +lon_0={origin.longitude_deg}"
        )

    def to_meters(self, lon_lat_deg: ArrayLike) -> Floats:
        return self._project(lon_lat_deg, "FORWARD")

    def to_degrees(self, points_m: ArrayLike) -> Floats:
        """Return longitude and latitude along the last axis."""
        return self._project(points_m, "INVERSE")

    def to_local_point(self, point: GeoPoint) -> Floats:
        return self.to_meters([point.longitude_deg, point.latitude_deg])

    def to_geo_point(self, point_m: ArrayLike) -> GeoPoint:
        longitude_deg, latitude_deg = self.to_degrees(point_m).tolist()
        return GeoPoint(latitude_deg, longitude_deg)

    def convert_shapes_to_meters(self, shapes: Any) -> Any:
        """Project one shapely geometry, or an array of them."""
        return shapely.transform(shapes, self.to_meters)

    def _project(self, points: ArrayLike, direction: str) -> Floats:
        array = np.asarray(points, float)
        pair = self._projection.transform(array[..., 0], array[..., 1], direction=direction)
        return np.stack(pair, axis=-1)


def build_point_grid(box_m: Floats, side_count: int) -> Floats:
    """Return evenly spaced points between the corners of `box_m`, shaped (row, column, xy)."""
    return np.stack(np.meshgrid(*np.linspace(box_m[0, :2], box_m[1, :2], side_count).T), axis=-1)


def compute_geodesic_distance_m(first: GeoPoint, second: GeoPoint) -> float:
    return _WGS84.inv(*first[1::-1], *second[1::-1])[2]  # It takes longitude first.


def compute_geodesic_length_m(points_deg: Floats) -> float:
    """Return the length of a line whose rows start with a longitude and a latitude."""
    return _WGS84.line_length(*points_deg[:, :2].T)


def compute_geodesic_area_m2(area_deg: BaseGeometry) -> float:
    area_deg = shapely.orient_polygons(area_deg)
    return 0.0 if area_deg.is_empty else abs(_WGS84.geometry_area_perimeter(area_deg)[0])


def format_geo_point(point: GeoPoint) -> str:
    return f"{point.latitude_deg:.6f}, {point.longitude_deg:.6f}"


def validate_geo_point(point: GeoPoint) -> GeoPoint:
    """Return `point`. Raise `InputError` if its latitude or longitude is out of range."""
    if not (abs(point.latitude_deg) <= 90 and abs(point.longitude_deg) <= 180):
        raise InputError(
            f"latitude {point.latitude_deg} and longitude {point.longitude_deg} are not a position "
            "in WGS84 degrees"
        )
    return point


def build_circle_shape(circle: Circle, is_inscribed: bool = False) -> BaseGeometry:
    """Build a polygon that circumscribes `circle` or, if `is_inscribed`, is inscribed in it."""
    center, radius_m = validate_geo_point(circle.center), circle.radius_m
    if not 0 < radius_m <= 1e6:
        raise InputError(f"a circle's radius of {radius_m} m is not between 0 and 1,000 km")
    side_count = max(32, math.ceil(math.pi / math.acos(radius_m / (radius_m + _CIRCLE_ERROR_M))))
    vertex_radius_m = radius_m if is_inscribed else radius_m / math.cos(math.pi / side_count)
    longitudes, latitudes, _ = _WGS84.fwd(
        np.full(side_count, center.longitude_deg),
        np.full(side_count, center.latitude_deg),
        np.linspace(360, 0, side_count, endpoint=False),
        np.full(side_count, vertex_radius_m),
    )
    # Across the antimeridian, longitudes continue past 180 so that the outline is continuous.
    longitudes += 360 * np.round((center.longitude_deg - longitudes) / 360)
    return shapely.polygons(np.column_stack([longitudes, latitudes]))


def build_polygon_shape(
    outline: Sequence[GeoPoint], holes: Sequence[Sequence[GeoPoint]] = ()
) -> BaseGeometry:
    """Build a valid polygon from open or closed rings."""
    rings = [
        [(validate_geo_point(corner).longitude_deg, corner.latitude_deg) for corner in ring]
        for ring in (outline, *holes)
    ]
    if min(len(set(ring)) for ring in rings) < 3:
        raise InputError("a polygon has fewer than three corners")
    return repair_shape(unwrap_shape(shapely.Polygon(rings[0], rings[1:])))


def wrap_longitude(longitude_deg: float) -> float:
    """Return the equivalent longitude between -180 and 180."""
    return math.remainder(longitude_deg, 360)


def unwrap_shape(shape: BaseGeometry) -> BaseGeometry:
    """Shift longitudes so that edges take the shorter direction across the antimeridian."""
    points_deg = shapely.get_coordinates(shape)
    points_deg[:, 0] += 360 * np.round((points_deg[0, 0] - points_deg[:, 0]) / 360)
    spans_deg = np.ptp(points_deg, axis=0)
    if spans_deg[0] == 0 or spans_deg.max() > _MAX_CROSSING_SPAN_DEG:
        return shape
    return shapely.transform(shape, lambda _: points_deg)


def merge_polygons(polygons: Sequence[BaseGeometry]) -> BaseGeometry:
    """Return a valid union, which rejoins parts that were split at the antimeridian."""
    parts = [repair_shape(unwrap_shape(polygon)) for polygon in polygons]
    for index, part in enumerate(parts):
        turn_count = round((parts[0].bounds[0] - part.bounds[0]) / 360)
        if turn_count and part.bounds[2] - part.bounds[0] <= _MAX_CROSSING_SPAN_DEG:
            parts[index] = shapely.affinity.translate(part, 360 * turn_count)
    return parts[0] if len(parts) == 1 else shapely.union_all(parts)


def split_at_antimeridian(shape: BaseGeometry) -> BaseGeometry:
    """Split an area as RFC 7946 requires, so that every longitude is between -180 and 180."""
    parts = [
        shapely.affinity.translate(shape & shapely.box(west, -90, west + 360, 90), -180 - west)
        for west in (-540, -180, 180)
    ]
    return shapely.multipolygons([part for part in shapely.get_parts(parts) if part.area])


def build_buffered_shape(shape: BaseGeometry, radius_m: float) -> BaseGeometry:
    """Build an area that covers all within `radius_m` of a point, or of a line a few km long."""
    west_deg, south_deg, _, north_deg = shape.bounds
    # Use the minimum length of a degree within the bounds, so that the buffer is conservative.
    latitude_deg = min(max(abs(south_deg), abs(north_deg)), 89)
    scale = np.array([111_319 * math.cos(math.radians(latitude_deg)), 110_574])
    origin_deg = np.array([west_deg, south_deg])
    shape_m = shapely.transform(shape, lambda points: (points - origin_deg) * scale)
    area_m = shape_m.buffer(radius_m / math.cos(math.pi / 16), quad_segs=4)
    return shapely.transform(area_m, lambda points: points / scale + origin_deg)


def repair_shape(shape: BaseGeometry) -> BaseGeometry:
    """Return a valid area that covers `shape`, even if it self-intersects or has no width."""
    if shape.is_valid:
        return shape
    return shapely.make_valid(shape).buffer(1e-8, quad_segs=1)
