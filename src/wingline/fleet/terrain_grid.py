"""A compact terrain grid in degrees, which a drone reads without GDAL."""

import math
import struct
import zlib
from collections.abc import Sequence

import numpy as np
import pyproj
import shapely
from affine import Affine

from wingline.errors import InputError
from wingline.geo.elevation import ElevationModel
from wingline.geo.geodesy import LocalFrame, merge_polygons
from wingline.geo.points import GeoPoint
from wingline.geo.terrain import Terrain

GRID_RADIUS_M = 6000.0

_MAGIC = b"WLGRID01"  # The digits are the format version.
_HEADER = struct.Struct("<8s4d2H")  # magic, west, north, cell width and height, rows, columns
_MAX_SIDE_CELLS = 400
_METERS_PER_DEG = 111_200
_CENTER_DECIMALS = 2  # So that the grid does not change with every movement of the drone.
_STEPS_PER_M = 10
_VOID_STEPS = -(10**6)


def encode_terrain_grid(terrains: Sequence[Terrain], center: GeoPoint) -> bytes | None:
    """Resample the terrain within 6 km of `center`. Return None if there is none."""
    latitude_deg, longitude_deg = (round(value, _CENTER_DECIMALS) for value in center[:2])
    scale_m = _METERS_PER_DEG * np.array([max(math.cos(math.radians(latitude_deg)), 0.1), 1])
    center_deg, radii_deg = np.array([longitude_deg, latitude_deg]), GRID_RADIUS_M / scale_m
    window = shapely.box(*(center_deg - radii_deg), *(center_deg + radii_deg))
    # Merging with the window's centre puts each extent on its side of the antimeridian.
    marker = shapely.Point(center_deg).buffer(1e-9)
    covered = window & merge_polygons([marker, *(terrain.extent for terrain in terrains)])
    lower_deg, upper_deg = np.reshape(covered.bounds, (2, 2))
    size_m = (upper_deg - lower_deg) * scale_m
    cell_m = min((terrain.cell_size_m for terrain in terrains), default=1)
    counts = np.ceil(size_m / cell_m).clip(1, _MAX_SIDE_CELLS).astype(int)
    steps_deg = (upper_deg - lower_deg) / counts
    points_deg = np.meshgrid(
        lower_deg[0] + (np.arange(counts[0]) + 0.5) * steps_deg[0],
        upper_deg[1] - (np.arange(counts[1]) + 0.5) * steps_deg[1],
    )
    ground = ElevationModel(
        frame := LocalFrame(GeoPoint(latitude_deg, longitude_deg)), tuple(terrains)
    )
    elevations_m = ground.sample_elevations_m(frame.to_meters(np.stack(points_deg, axis=-1)))
    if not (is_known := np.isfinite(elevations_m)).any():
        return None
    steps = np.where(is_known, elevations_m * _STEPS_PER_M, _VOID_STEPS).round().astype("<i4")
    differences = np.diff(steps.ravel(), prepend=0).astype("<i4")
    header = _HEADER.pack(_MAGIC, lower_deg[0], upper_deg[1], *steps_deg, *steps.shape)
    return header + zlib.compress(differences.tobytes())


def parse_terrain_grid(data: bytes) -> Terrain:
    try:
        magic, west_deg, north_deg, width_deg, height_deg, *shape = _HEADER.unpack_from(data)
        is_valid = abs(west_deg) <= 360 and abs(north_deg) <= 91 and min(shape) > 0
        is_valid = is_valid and 1e-9 < width_deg < 1 and 1e-9 < height_deg < 1
        if magic != _MAGIC or not is_valid or max(shape) > _MAX_SIDE_CELLS:
            raise ValueError("the header is invalid")
        content = zlib.decompressobj().decompress(data[_HEADER.size :], 4 * math.prod(shape))
        steps = np.frombuffer(content, "<i4").cumsum().reshape(shape)
    except (struct.error, zlib.error, ValueError) as error:
        raise InputError(f"cannot read the terrain grid: {error}") from error
    elevations_m = np.where(steps == _VOID_STEPS, np.nan, steps / _STEPS_PER_M).astype(np.float32)
    transform = Affine(width_deg, 0, west_deg, 0, -height_deg, north_deg)
    return Terrain(elevations_m, transform, pyproj.Transformer.from_pipeline("+proj=noop"))
