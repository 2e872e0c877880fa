"""Offline base maps: MBTiles, PMTiles and GeoTIFF imagery. They are displayed, never planned on."""

from pathlib import Path

from wingline.errors import InputError
from wingline.missions.formats.parsing import TIFF_MAGICS
from wingline.station.base_maps.archives import MbtilesArchive, PmtilesArchive
from wingline.station.base_maps.imagery import ImageryMap, is_color_image
from wingline.station.base_maps.tiles import TileMap

type BaseMap = TileMap | ImageryMap

_PMTILES_MAGIC, _SQLITE_MAGIC = b"PMTiles", b"SQLite format 3\0"


def is_base_map(path: Path) -> bool:
    """Return False for any other map, such as a GeoTIFF of elevations or a GeoPackage."""
    if path.suffix.lower() in (".mbtiles", ".pmtiles"):
        return True
    return path.is_file() and _read_magic(path).startswith(TIFF_MAGICS) and is_color_image(path)


def open_base_map(path: Path) -> BaseMap:
    """Open `path`, which is then read on demand and so may be of any size."""
    magic = _read_magic(path)
    try:
        if magic.startswith(TIFF_MAGICS):
            return ImageryMap(path)
        if magic.startswith(_PMTILES_MAGIC):
            return TileMap(path, PmtilesArchive(path))
        if magic.startswith(_SQLITE_MAGIC):
            return TileMap(path, MbtilesArchive(path))
        raise InputError("a base map must be MBTiles, PMTiles or a GeoTIFF")
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _read_magic(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"no such file: {path}")
    try:
        with path.open("rb") as file:
            return file.read(len(_SQLITE_MAGIC))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
