"""Ground elevation in a local frame, from terrain maps or a constant."""

import math
from dataclasses import dataclass

import numpy as np

from wingline.geo.geodesy import Floats, LocalFrame
from wingline.geo.terrain import Terrain


@dataclass(frozen=True)
class ElevationModel:
    """`terrains` are in order of priority. Without any, the ground is at `flat_elevation_m`."""

    local_frame: LocalFrame
    terrains: tuple[Terrain, ...] = ()
    flat_elevation_m: float = math.nan

    def sample_elevations_m(self, points_m: Floats) -> Floats:
        """Return the elevation at each (east, north) point, or NaN where it is unknown."""
        if not self.terrains:
            return np.full(points_m.shape[:-1], self.flat_elevation_m, float)
        return self._sample_terrain_m(self.local_frame.to_degrees(points_m))

    def _sample_terrain_m(self, lon_lat_deg: Floats) -> Floats:
        elevations_m = self.terrains[0].sample_elevations_m(lon_lat_deg)
        for terrain in self.terrains[1:]:
            if (is_unknown := np.isnan(elevations_m)).any():
                fallback_m = terrain.sample_elevations_m(lon_lat_deg)
                elevations_m = np.where(is_unknown, fallback_m, elevations_m)
        return elevations_m
