"""Builders of small vector and raster files, in meters east and north of the test origin."""

import json

import numpy as np
import rasterio

from tests.missions import builders
from wingline.missions.formats import parse_file


def build_position(east_m, north_m):
    return list(builders.to_lat_lon(east_m, north_m)[::-1])


def build_point(east_m=0, north_m=0):
    return {"type": "Point", "coordinates": build_position(east_m, north_m)}


def build_line(*points_m):
    points_m = points_m or [(-200, 0), (200, 0)]
    return {"type": "LineString", "coordinates": [build_position(*point) for point in points_m]}


def build_box(size_m=20, east_m=0):
    return {
        "type": "Polygon",
        "coordinates": [builders.make_rectangle_ring(east_m, 0, east_m + size_m, size_m)],
    }


def read_features(*entries, name="map.geojson", is_map=True):
    """Parse a GeoJSON file with a feature for each (geometry, properties) pair in `entries`."""
    features = [{"type": "Feature", "geometry": g, "properties": p} for g, p in entries]
    return parse_file(name, json.dumps({"features": features}).encode(), is_map)


def format_coordinates(points_m):
    tuples = ([*build_position(*point[:2]), *point[2:]] for point in points_m)
    return f"<coordinates>{' '.join(','.join(map(str, t)) for t in tuples)}</coordinates>"


def build_placemark(name, *points_m, mode="clampToGround", extra=""):
    tag = "LineString" if len(points_m) > 1 else "Point"
    geometry = f"<{tag}><altitudeMode>{mode}</altitudeMode>{format_coordinates(points_m)}</{tag}>"
    return f"<Placemark><name>{name}</name>{extra}{geometry}</Placemark>"


def build_kml_polygon(east_m=0, size_m=100):
    corners_m = [(east_m, 0), (east_m + size_m, 0), (east_m + size_m, size_m), (east_m, size_m)]
    ring = f"<LinearRing>{format_coordinates(corners_m)}</LinearRing>"
    return f"<Polygon><outerBoundaryIs>{ring}</outerBoundaryIs></Polygon>"


def read_kml(*elements, is_map=False):
    document = f"<kml><Document>{''.join(elements)}</Document></kml>"
    return parse_file("site.kml", document.encode(), is_map)


def build_geotiff(elevations, crs, transform, units=None):
    elevations = np.asarray(elevations)
    layout = {
        "height": elevations.shape[0],
        "width": elevations.shape[1],
        "dtype": elevations.dtype,
    }
    with rasterio.MemoryFile() as file:
        with file.open("GTiff", count=1, crs=crs, transform=transform, **layout) as raster:
            raster.write(elevations, 1)
            if units:
                raster.units = [units]
        return file.read()
