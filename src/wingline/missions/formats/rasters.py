"""Read terrain from GeoTIFF, SRTM tiles and Esri ASCII grids."""

import math
import re
import struct
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from mmap import mmap
from pathlib import PurePath
from typing import NamedTuple
from uuid import uuid4

import numpy as np
import pyproj
import rasterio
from rasterio.enums import ColorInterp

from wingline.errors import InputError
from wingline.files import decode_text
from wingline.geo.terrain import Terrain
from wingline.missions.formats.crs import WGS84, build_transformer, reject_file_references
from wingline.missions.formats.parsing import MAX_TERRAIN_CELLS, TIFF_MAGICS
from wingline.missions.model import FileContents, UnknownFact

_VALID_RANGE_M = (-500, 9000)  # Values outside it are undeclared no-data marks, such as -9999.
_COARSE_CELL_M = 100
_MAX_GEOGRAPHIC_CELL_DEG = 0.01
_GEO_ASCII_PARAMS_TAG, _TIFF_ASCII_TYPE = 34737, 2
_METERS_PER_UNIT = {
    **dict.fromkeys(["m", "metre", "metres", "meter", "meters"], 1.0),
    **dict.fromkeys(["ft", "foot", "feet", "international foot"], 0.3048),
    **dict.fromkeys(["us survey foot", "us survey feet", "us-ft", "ftus", "foot_us"], 1200 / 3937),
}
_ASCII_HEADER = re.compile(rb"(?:\s*(?!nan\s)[a-z_]+[ \t]+\S+){1,10}", re.IGNORECASE)
_Z_UNITS = re.compile(r"^\s*zunits\s+(?!no\b)(\w+)", re.IGNORECASE | re.MULTILINE)
_ESRI_VERTICAL_UNIT = re.compile(r'\],\s*VERTCS\[.*UNIT\["([^"]+)"', re.DOTALL)


class _RasterFormat(NamedTuple):
    """An explicit `driver` keeps GDAL from opening formats that refer to other files or URLs."""

    name: str
    driver: str
    expected: str


_GEOTIFF = _RasterFormat("GeoTIFF", "GTiff", "a complete GeoTIFF")
_SRTM = _RasterFormat("SRTM tile", "SRTMHGT", "an SRTM tile named like N41E012.hgt")
_ASCII_GRID = _RasterFormat("ASCII grid", "AAIGrid", "a complete Esri ASCII grid")


def read_terrain(name: str, content: bytes, sidecars: Mapping[str, bytes]) -> FileContents:
    """Read an elevation grid. `sidecars` maps a lower-case suffix to that file's content."""
    if content.startswith(TIFF_MAGICS):
        raster_format, filename = _GEOTIFF, "terrain.tif"
    elif name.lower().endswith(".hgt"):  # Only the file name gives the tile's position.
        raster_format, filename = _SRTM, PurePath(name).name
    else:
        raster_format, filename = _ASCII_GRID, "terrain.asc"
        content = decode_text(content).lstrip().encode()
    prj_text = decode_text(sidecars.get(".prj", b"")).strip()
    prj_text = re.sub(r"/\*.*", "", prj_text)  # ArcInfo's older form has comments.
    reject_file_references(prj_text)
    contents = FileContents(name, raster_format.name)
    try:
        if raster_format is _GEOTIFF:
            reject_tiff_file_references(content)
        with warnings.catch_warnings(), ExitStack() as stack:
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            directory = uuid4().hex
            if world_file := sidecars.get(".tfw"):
                stack.enter_context(rasterio.MemoryFile(world_file, directory, "terrain.tfw"))
            file = stack.enter_context(rasterio.MemoryFile(content, directory, filename))
            raster = stack.enter_context(file.open(driver=raster_format.driver))
            if raster_format is _ASCII_GRID:
                _validate_ascii_values(content, raster.width * raster.height)
            contents.terrain = _read_grid(raster, prj_text, contents)
            _validate_terrain(contents.terrain, contents)
    except pyproj.exceptions.ProjError as error:
        raise InputError("its coordinate system cannot be converted to WGS84") from error
    except (rasterio.errors.RasterioError, struct.error, UnicodeError) as error:
        raise InputError(f"the file is not {raster_format.expected}") from error
    return contents


def _validate_ascii_values(content: bytes, cell_count: int) -> None:
    """Reject values that GDAL misreads: a word or a missing value as 0, and surplus values."""
    header = _ASCII_HEADER.match(content)
    body = content[header.end() if header else 0 :].lower().replace(b"nan", b"0")
    if invalid := body.translate(None, b"0123456789+-.,e \t\r\n"):
        characters = invalid[:10].decode("latin-1")
        raise InputError(f"a value that includes {characters!r} is not a number")
    is_space = np.frombuffer(b" " + body, np.uint8) <= ord(" ")
    value_count = np.count_nonzero(is_space[:-1] > is_space[1:])
    if value_count != cell_count:
        raise InputError(f"the grid has {value_count:,} values, not ncols * nrows = {cell_count:,}")


def _validate_terrain(terrain: Terrain, contents: FileContents) -> None:
    void_count = int(np.isnan(terrain.elevation_grid_m).sum())
    if void_count == terrain.elevation_grid_m.size:
        raise InputError("every cell is a void")
    if void_count:
        contents.warnings.append(f"{void_count} cells are voids: flight over them is unverifiable")
    extent, cell_size_m = terrain.extent, terrain.cell_size_m
    if not cell_size_m > 0:
        raise InputError("its cells have no size on Earth: check its coordinate system")
    if cell_size_m > _COARSE_CELL_M:
        description = f"its cells are {cell_size_m:.0f} m wide, and can hide hills: use a finer map"
        contents.unknowns.append(UnknownFact(description, shape=extent))


def reject_tiff_file_references(content: bytes | mmap) -> None:
    """Call this before GDAL opens a TIFF. A truncated one raises `struct.error`."""
    text = _read_geo_ascii_params(content).decode("latin-1").lower()
    reject_file_references(text.partition("esri pe string")[2])


def _read_geo_ascii_params(content: bytes | mmap) -> bytes:
    """Return the GeoAsciiParams tag of the first image of a TIFF or BigTIFF."""
    order = "<" if content[:2] == b"II" else ">"
    is_bigtiff = b"+" in content[2:4]
    formats = ("Q", "Q", "HHQQ") if is_bigtiff else ("I", "H", "HHII")
    offset_field, count_field, entry = (struct.Struct(order + code) for code in formats)
    (ifd_offset,) = offset_field.unpack_from(content, offset_field.size)
    (entry_count,) = count_field.unpack_from(content, ifd_offset)
    start = ifd_offset + count_field.size
    entries = entry.iter_unpack(content[start : start + entry_count * entry.size])
    matches = [fields for tag, *fields in entries if tag == _GEO_ASCII_PARAMS_TAG]
    if len(matches) > 1 or any(field_type != _TIFF_ASCII_TYPE for field_type, _, _ in matches):
        raise InputError("its coordinate system is damaged")
    return b"".join(content[offset : offset + size] for _, size, offset in matches)


def _read_grid(raster: rasterio.DatasetReader, prj_text: str, contents: FileContents) -> Terrain:
    if raster.width * raster.height > MAX_TERRAIN_CELLS:
        raise InputError(f"the grid is over the limit of {MAX_TERRAIN_CELLS:,} cells: crop it")
    if raster.count > 2 or raster.colorinterp[0] == ColorInterp.palette:
        raise InputError("the raster has colour bands or a palette: it is an image, not elevations")
    if raster.transform.is_identity or not 0 < abs(raster.transform.determinant) < math.inf:
        raise InputError("the grid has no coordinate system")
    crs = _find_crs(raster, prj_text, contents)
    grid_m = raster.read(1, masked=True, out_dtype="float32").filled(np.nan)
    with np.errstate(over="ignore", invalid="ignore"):
        grid_m *= raster.scales[0]
        grid_m += raster.offsets[0]
        grid_m *= _find_height_unit_m(raster, crs, prj_text)
    grid_m[(grid_m < _VALID_RANGE_M[0]) | (grid_m > _VALID_RANGE_M[1])] = np.nan
    terrain = Terrain(grid_m, raster.transform, build_transformer(WGS84, crs))
    if raster.dtypes[0] == "uint8" and raster.scales[0] == 1 and not raster.units[0]:
        description = "its values are 8-bit with no unit, so it may be a hillshade, not elevations"
        contents.unknowns.append(UnknownFact(description, shape=terrain.extent))
    return terrain


def _find_crs(raster: rasterio.DatasetReader, prj_text: str, contents: FileContents) -> pyproj.CRS:
    if raster.crs:
        return pyproj.CRS.from_wkt(raster.crs.to_wkt())
    if prj_text:
        return _parse_prj(prj_text)
    west, south, east, north = raster.bounds
    is_geographic = max(abs(west), abs(east)) <= 360 and max(abs(south), abs(north)) <= 90.01
    if not is_geographic or max(raster.res) > _MAX_GEOGRAPHIC_CELL_DEG:
        raise InputError("the grid has no coordinate system: keep its .prj beside it, or zip them")
    contents.warnings.append("the grid has no coordinate system: WGS84 is used")
    return WGS84


def _parse_prj(text: str) -> pyproj.CRS:
    """Parse WKT or ArcInfo's older syntax, through GDAL as the sidecar of a one-cell grid."""
    directory, grid = uuid4().hex, b"ncols 1\nnrows 1\nxllcorner 0\nyllcorner 0\ncellsize 1\n0\n"
    with (
        rasterio.MemoryFile(text.encode(), directory, "crs.prj"),
        rasterio.MemoryFile(grid, directory, "crs.asc") as file,
        file.open(driver=_ASCII_GRID.driver) as raster,
    ):
        if not raster.crs:
            raise InputError(f"the coordinate system in its .prj, {text!r:.60}, is not known")
        return pyproj.CRS.from_wkt(raster.crs.to_wkt())


def _find_height_unit_m(raster: rasterio.DatasetReader, crs: pyproj.CRS, prj_text: str) -> float:
    if len(crs.axis_info) == 3:
        if not crs.is_compound:
            raise InputError("its heights are above the ellipsoid: convert them to sea level")
        axis = crs.axis_info[2]
        return axis.unit_conversion_factor * (-1 if axis.direction == "down" else 1)
    unit_match = _Z_UNITS.search(prj_text) or _ESRI_VERTICAL_UNIT.search(prj_text)
    unit = (raster.units[0] or (unit_match[1] if unit_match else "")).lower()
    if unit and unit not in _METERS_PER_UNIT:
        raise InputError(f"its heights are in an unknown unit, {unit!r}")
    # Grids in feet are published with heights in feet and in meters, so neither is assumed.
    if not unit and crs.is_projected and crs.axis_info[0].unit_conversion_factor != 1:
        hint = "" if raster.driver == "GTiff" else "`rio convert` to a GeoTIFF, and then "
        raise InputError(
            f"its coordinates are in {crs.axis_info[0].unit_name}, and its heights have no unit: "
            f"declare ft or m with {hint}`rio edit-info FILE --bidx 1 --units ft`"
        )
    return _METERS_PER_UNIT[unit or "m"]
