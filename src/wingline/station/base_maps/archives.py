"""Read Web Mercator tiles from MBTiles and PMTiles files. Rows count from the north."""

import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from pmtiles.reader import Reader
from pmtiles.tile import Compression, SpecVersionUnsupported, TileType

from wingline.errors import InputError
from wingline.geo.arrays import Floats

MAX_TILE_BYTES = 16 * 2**20
MAX_ZOOM = 24

_MAX_LATITUDE_DEG = 85.05
_VECTOR_FORMATS = ("pbf", "mvt")
_PMTILES_TYPES = (TileType.MVT, TileType.PNG, TileType.JPEG, TileType.WEBP)


def convert_degrees_to_mercator(lon_lat_deg: Floats) -> Floats:
    """Return x and y, which run from 0 to 1 across the world from its north-west corner."""
    latitudes_rad = np.radians(np.clip(lon_lat_deg[:, 1], -_MAX_LATITUDE_DEG, _MAX_LATITUDE_DEG))
    northings = np.arcsinh(np.tan(latitudes_rad))
    return np.column_stack([lon_lat_deg[:, 0] / 360 + 0.5, 0.5 - northings / (2 * np.pi)])


def convert_mercator_to_degrees(points: Floats) -> Floats:
    latitudes_rad = np.arctan(np.sinh(2 * np.pi * (0.5 - points[:, 1])))
    return np.column_stack([360 * (points[:, 0] - 0.5), np.degrees(latitudes_rad)])


class MbtilesArchive:
    format_name = "MBTiles"

    def __init__(self, path: Path) -> None:
        self._uri = f"{path.resolve().as_uri()}?mode=ro"
        metadata = dict(self._fetch_rows("SELECT name, value FROM metadata"))
        # Each aggregate is its own query, so that SQLite takes it from the index.
        [(self.min_zoom, self.max_zoom)] = self._fetch_rows(
            "SELECT (SELECT min(zoom_level) FROM tiles), (SELECT max(zoom_level) FROM tiles)"
        )
        if not all(zoom in range(MAX_ZOOM + 1) for zoom in (self.min_zoom, self.max_zoom)):
            raise InputError(f"it has no tiles, or a zoom level outside 0 to {MAX_ZOOM}")
        self.is_vector = metadata.get("format") in _VECTOR_FORMATS
        self.attribution = str(metadata.get("attribution") or "")
        try:
            west, south, east, north = map(float, str(metadata["bounds"]).split(","))
        except KeyError, ValueError:  # The row is optional.
            west, south, east, north = self._compute_bounds_deg()
        self.bounds_deg: tuple[float, ...] = west, south, east, north

    def read_tile(self, zoom: int, column: int, row: int) -> bytes | None:
        rows = self._fetch_rows(
            "SELECT CAST(tile_data AS BLOB) FROM tiles "
            "WHERE zoom_level = ? AND tile_column = ? AND tile_row = ? LIMIT 1",
            *(zoom, column, 2**zoom - 1 - row),
        )
        return rows[0][0] if rows else None

    def _compute_bounds_deg(self) -> list[float]:
        [(west, south, east, north)] = self._fetch_rows(
            "SELECT min(tile_column), min(tile_row), max(tile_column) + 1, max(tile_row) + 1 "
            "FROM tiles WHERE zoom_level = ?",
            self.max_zoom,
        )
        corners = np.array([[west, -south], [east, -north]]) / 2**self.max_zoom + (0, 1)
        return convert_mercator_to_degrees(corners).ravel().tolist()

    def _fetch_rows(self, sql: str, *parameters: int) -> list[Any]:
        """Use a connection of its own, since each map renders on another thread."""
        try:
            with closing(sqlite3.connect(self._uri, uri=True)) as connection:
                connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_TILE_BYTES)
                return connection.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise InputError(f"it cannot be read as MBTiles: {error}") from error


class PmtilesArchive:
    format_name = "PMTiles"

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open_reader() as reader:
            header = reader.header()
            compressions = header["internal_compression"], header["tile_compression"]
            if {Compression.BROTLI, Compression.ZSTD} & set(compressions):
                raise InputError("its compression must be gzip or none")
            self.attribution = str(reader.metadata().get("attribution") or "")
        if header["tile_type"] not in _PMTILES_TYPES:
            raise InputError(
                f"its tiles are {header['tile_type'].name}, not PNG, JPEG, WebP or MVT"
            )
        self.is_vector = header["tile_type"] == TileType.MVT
        self.min_zoom, self.max_zoom = header["min_zoom"], min(header["max_zoom"], MAX_ZOOM)
        keys = "min_lon_e7", "min_lat_e7", "max_lon_e7", "max_lat_e7"
        self.bounds_deg = tuple(header[key] / 1e7 for key in keys)

    def read_tile(self, zoom: int, column: int, row: int) -> bytes | None:
        with self._open_reader() as reader:
            return reader.get(zoom, column, row)

    @contextmanager
    def _open_reader(self) -> Iterator[Reader]:
        """Read without a memory map, with which a removed drive would crash the process."""

        def read_range(offset: int, length: int) -> bytes:
            if length > MAX_TILE_BYTES or offset + length > os.fstat(file.fileno()).st_size:
                raise EOFError("it is truncated or damaged")
            file.seek(offset)
            return file.read(length)

        try:
            with self._path.open("rb") as file:
                yield Reader(read_range)
        except InputError:
            raise
        except SpecVersionUnsupported as error:
            raise InputError("only PMTiles version 3 is supported") from error
        except (OSError, EOFError, ValueError, AttributeError, zlib.error) as error:
            raise InputError(f"it cannot be read as PMTiles: {error}") from error
