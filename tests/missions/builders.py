"""Builders of small missions and maps, in metres east and north of one fictitious site."""

import json
from pathlib import Path

import numpy as np
import pyproj
import rasterio

from wingline.missions.formats import parse_file

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples" / "missions"
FRAME_SEA_LEVEL, FRAME_HOME, FRAME_TERRAIN = 0, 3, 10
_SITE_CRS = "+proj=aeqd +lat_0=54 +lon_0=10 +ellps=WGS84"
LOCAL_PROJECTION = pyproj.Proj(_SITE_CRS)


def to_lat_lon(east_m, north_m):
    return LOCAL_PROJECTION(east_m, north_m, inverse=True)[::-1]


def make_pad(east_m, north_m, elevation_m=None):
    lat, lon = to_lat_lon(east_m, north_m)
    return {"latitude_deg": lat, "longitude_deg": lon, "elevation_m": elevation_m}


def make_wpl_row(
    command, east_m=None, north_m=None, altitude_m=0, frame=FRAME_HOME, params=(0, 0, 0, 0)
):
    lat_lon = (0, 0) if east_m is None else to_lat_lon(east_m, north_m)
    return [frame, command, *params, *lat_lon, altitude_m]


def format_wpl(rows, home=(0, 0, 100)):
    rows = [make_wpl_row(16, *home, frame=FRAME_SEA_LEVEL), *rows]
    lines = ["\t".join(map(str, [number, 0, *cells, 1])) for number, cells in enumerate(rows)]
    return "\n".join(["QGC WPL 110", *lines])


def make_wpl_file(name, rows, home=(0, 0, 100)):
    return parse_file(name, format_wpl(rows, home).encode())


def make_flight_file(name, *points, elevation_m=100, speed_mps=10, wait_s=0, frame=FRAME_HOME):
    """Return a mission that takes off under the first point and hovers at the last."""
    # A delay of 0 would wait for a time of day.
    rows = [make_wpl_row(93, params=(wait_s, 0, 0, 0))] if wait_s else []
    rows.append(make_wpl_row(22, *points[0], frame))
    rows.append(make_wpl_row(178, params=(1, speed_mps, -1, 0)))
    rows += [make_wpl_row(16, *point, frame) for point in points[1:]]
    return make_wpl_file(name, rows, (*points[0][:2], elevation_m))


def make_rectangle_ring(west_m, south_m, east_m, north_m):
    corners = [(west_m, south_m), (east_m, south_m), (east_m, north_m), (west_m, north_m)]
    return [list(to_lat_lon(*corner)[::-1]) for corner in [*corners, corners[0]]]


def make_json_file(name, document):
    return parse_file(name, json.dumps(document).encode())


def make_buildings_file(*entries):
    """Return a GeoJSON map of `entries`, each a box and its properties."""
    features = [
        {
            "properties": properties,
            "geometry": {"type": "Polygon", "coordinates": [make_rectangle_ring(*box)]},
        }
        for box, properties in entries
    ]
    return make_json_file("buildings.geojson", {"type": "FeatureCollection", "features": features})


def make_zone_file(box, lower=(0, "AGL"), upper=(500, "AGL"), **properties):
    volume = {
        "uomDimensions": "M",
        "lowerLimit": lower[0],
        "lowerVerticalReference": lower[1],
        "upperLimit": upper[0],
        "upperVerticalReference": upper[1],
        "horizontalProjection": {"type": "Polygon", "coordinates": [make_rectangle_ring(*box)]},
    }
    feature = {"identifier": "Z1", "restriction": "PROHIBITED", "geometry": [volume], **properties}
    return make_json_file("zones.json", {"features": [feature]})


def make_terrain_file(height_at, half_size_m=2000, crs=_SITE_CRS, **tags):
    """Return a square GeoTIFF of 20 m cells. `height_at` takes east and north."""
    centres_m = np.arange(10 - half_size_m, half_size_m, 20)
    size = len(centres_m)
    heights_m = np.broadcast_to(height_at(*np.meshgrid(centres_m, centres_m[::-1])), (size, size))
    layout = {"width": size, "height": size, "count": 1, "dtype": "float32", "crs": crs}
    with rasterio.MemoryFile() as file:
        transform = rasterio.Affine(20, 0, -half_size_m, 0, -20, half_size_m)
        with file.open(driver="GTiff", transform=transform, **layout) as raster:
            raster.write(heights_m.astype("float32"), 1)
            for key, value in tags.items():
                setattr(raster, key, value)
        return parse_file("terrain.tif", file.read())


def read_exported_files(flight, suffix):
    return [parse_file(*file) for file in flight.files.items() if file[0].endswith(suffix)]
