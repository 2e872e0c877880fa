"""An airspace map as part of an array file."""

from typing import Annotated

import numpy as np
import shapely
from pydantic import Field

from wingline.array_files import Arrays, get_array
from wingline.errors import InputError
from wingline.geo.airspace.airspace_map import AirspaceMap
from wingline.geo.airspace.ground import POLYNOMIAL_TERM_COUNT, Ground, GroundGrid
from wingline.geo.airspace.obstacles import MapFrustum, MapPrism
from wingline.settings import StrictModel

MAX_OBSTACLES = 200_000

_Distance = Annotated[float, Field(ge=0)]
_Names = Annotated[list[str], Field(max_length=MAX_OBSTACLES)]


class AirspaceHeader(StrictModel):
    min_height_m: _Distance
    ceiling_m: _Distance
    position_error_m: _Distance
    preferred_height_m: _Distance
    flat_elevation_m: float
    cell_sizes_m: list[Annotated[float, Field(gt=0)]]
    prism_names: _Names
    frustum_names: _Names


def encode_airspace(airspace: AirspaceMap) -> tuple[AirspaceHeader, Arrays]:
    prisms, frustums, ground = airspace.prisms, airspace.frustums, airspace.ground
    if max(len(prisms), len(frustums)) > MAX_OBSTACLES:
        raise InputError(f"the map is over the limit of {MAX_OBSTACLES:,} obstacles")
    shapes = shapely.GeometryCollection([airspace.region_m, *(prism.shape for prism in prisms)])
    arrays: Arrays = {
        "shapes": np.frombuffer(shapely.to_wkb(shapes), np.uint8),
        "prisms": np.array([prism[2:] for prism in prisms], float).reshape(-1, 5),
        "frustums": np.array([frustum[1:] for frustum in frustums], float).reshape(-1, 8),
    }
    for index, grid in enumerate(ground.grids):
        arrays[f"elevations_{index}"] = grid.elevations_m
        arrays[f"coefficients_{index}"] = grid.coefficients
    header = AirspaceHeader(
        min_height_m=airspace.min_height_m,
        ceiling_m=airspace.ceiling_m,
        position_error_m=airspace.position_error_m,
        preferred_height_m=airspace.preferred_height_m,
        flat_elevation_m=ground.flat_elevation_m,
        cell_sizes_m=[grid.cell_size_m for grid in ground.grids],
        prism_names=[prism.name for prism in prisms],
        frustum_names=[frustum.name for frustum in frustums],
    )
    return header, arrays


def decode_airspace(header: AirspaceHeader, arrays: Arrays) -> AirspaceMap:
    """Return the stored map. Raise `InputError` if it is malformed."""
    prism_rows = get_array(arrays, "prisms", float, len(header.prism_names), 5)
    frustum_rows = get_array(arrays, "frustums", float, len(header.frustum_names), 8)
    wkb = get_array(arrays, "shapes", np.uint8, None).tobytes()
    collection = shapely.from_wkb(wkb, on_invalid="ignore")
    shapes = shapely.get_parts(collection).tolist()
    grids = tuple(
        GroundGrid(
            get_array(arrays, f"elevations_{index}", np.float32, None, None),
            get_array(arrays, f"coefficients_{index}", float, POLYNOMIAL_TERM_COUNT, 2),
            cell_size_m,
        )
        for index, cell_size_m in enumerate(header.cell_sizes_m)
    )
    numbers = prism_rows, frustum_rows, shapely.get_coordinates(collection)
    if (
        len(shapes) != len(prism_rows) + 1
        or not all(np.isfinite(values).all() for values in numbers)
        or not all(grid.elevations_m.size for grid in grids)
    ):
        raise InputError("the stored map has a missing shape, or a number that is not finite")
    prisms = (
        MapPrism(name, shape, row[0], row[1], row[2], bool(row[3]), bool(row[4]))
        for name, shape, row in zip(
            header.prism_names, shapes[1:], prism_rows.tolist(), strict=True
        )
    )
    frustums = (
        MapFrustum(name, *row)
        for name, row in zip(header.frustum_names, frustum_rows.tolist(), strict=True)
    )
    return AirspaceMap(
        shapes[0],
        Ground(header.flat_elevation_m, grids),
        header.min_height_m,
        header.ceiling_m,
        header.position_error_m,
        tuple(prisms),
        tuple(frustums),
        header.preferred_height_m,
    )
