"""Maps in local metres, read without Wingline's code so that they can judge its missions."""

import json
import math
import os
from functools import cache
from pathlib import Path

import numpy as np
import pyproj
import rasterio
import shapely
from scipy.ndimage import map_coordinates

DATA = Path(os.environ.get("WINGLINE_TEST_DATA", Path(__file__).parents[3] / "shared")) / "data"
CITY_ELEVATION_M = 10
# Each map's path, centre, and the half width in metres of the square that pads are drawn from.
MAPS = {
    "helsinki": ("buildings/helsinki_osm.geojson", (60.1715, 24.944), 450),
    "suzhou": ("buildings/suzhou.geojson", (31.30, 120.607), 700),
    "utrecht": ("buildings/utrecht_overture.geojson", (52.108, 5.125), 500),
    "rome": ("terrain/rome_srtm30.tif", (41.93, 12.445), 1200),
}


class Site:
    """Buildings on level ground, or terrain. Points are arrays of (east, north) in metres."""

    def __init__(self, path, center_deg, half_width_m):
        self.path = DATA / path
        self.half_width_m = half_width_m
        self.has_terrain = self.path.suffix == ".tif"
        self._projection = pyproj.Proj(proj="aeqd", lat_0=center_deg[0], lon_0=center_deg[1])
        features = []
        if self.has_terrain:
            with rasterio.open(self.path) as raster:
                self._elevations_m = raster.read(1, masked=True).astype(float).filled(np.nan)
                self._to_pixels = ~raster.transform
        else:
            features = json.loads(self.path.read_text())["features"]
        outlines = [shapely.geometry.shape(feature["geometry"]) for feature in features]
        self.footprints = shapely.STRtree(
            shapely.transform(outlines, lambda points: self.project(points[:, 1], points[:, 0]))
        )
        self.heights_m = np.array([_parse_height(feature["properties"]) for feature in features])

    def project(self, latitudes_deg, longitudes_deg):
        return np.column_stack(self._projection(longitudes_deg, latitudes_deg))

    def unproject(self, point_m):
        longitude_deg, latitude_deg = self._projection(*point_m, inverse=True)
        return {"latitude_deg": round(latitude_deg, 7), "longitude_deg": round(longitude_deg, 7)}

    def get_elevations(self, points_m):
        """Return the elevation above sea level, interpolated bilinearly between cell centres."""
        if not self.has_terrain:
            return np.full(len(points_m), float(CITY_ELEVATION_M))
        columns, rows = self._to_pixels * self._projection(*np.transpose(points_m), inverse=True)
        return map_coordinates(self._elevations_m, [rows - 0.5, columns - 0.5], order=1)


@cache
def load_site(name):
    return Site(*MAPS[name])


def _parse_height(properties):
    """Return the height as docs/formats.md defines it, or infinity if the map has none."""
    if height := properties.get("height"):
        return float(str(height).removesuffix("m"))
    if levels := float(properties.get("building:levels") or 0):
        return 4 * levels + 3
    return math.inf
