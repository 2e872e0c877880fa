"""Draw a pyramid of raster or vector tiles in a viewport."""

import html
import math
import re
from functools import lru_cache
from itertools import product
from pathlib import Path

import numpy as np
from PyQt5.QtCore import QRectF
from PyQt5.QtGui import QImage, QPainter

from wingline.errors import InputError
from wingline.geo.arrays import Floats
from wingline.geo.geodesy import build_point_grid
from wingline.station.base_maps.archives import (
    MbtilesArchive,
    PmtilesArchive,
    convert_degrees_to_mercator,
    convert_mercator_to_degrees,
)
from wingline.station.base_maps.vector_tiles import VectorTile
from wingline.station.viewport import Viewport
from wingline.station.widgets import theme
from wingline.station.widgets.painting import MapLabel, draw_spaced_labels

_RASTER_TILE_PX, _VECTOR_TILE_PX = 256, 512
_MAX_VISIBLE_TILES = 400
_CACHED_TILE_COUNT = 160
_MAX_ATTRIBUTION_CHARACTERS = 2000

type _TileKey = tuple[int, int, int]
"""Zoom, column and row. A column past the antimeridian is not wrapped."""


class TileMap:
    """`draw` is thread-safe. It skips a tile that cannot be read, and sets `error_message`."""

    def __init__(self, path: Path, archive: MbtilesArchive | PmtilesArchive) -> None:
        self.path, self.bounds_deg, self._archive = path, archive.bounds_deg, archive
        self.format_name = archive.format_name
        markup = archive.attribution[:_MAX_ATTRIBUTION_CHARACTERS]
        self.attribution = html.unescape(re.sub(r"<[^>]*>", "", markup))
        self.error_message = ""
        self._load_cached_tile = lru_cache(_CACHED_TILE_COUNT)(self._load_tile)

    def draw(self, painter: QPainter, view: Viewport) -> None:
        self.error_message = ""
        points = convert_degrees_to_mercator(view.sample_lon_lat_deg())
        box = np.array([points.min(axis=0), points.max(axis=0)])
        device = painter.device()
        width_px = view.size_px[0] * (device.devicePixelRatioF() if device else 1)
        labels: list[MapLabel] = []
        for (zoom, *index), tile in sorted(self._find_tiles(box, width_px).items()):
            # Only the visible part is fitted, since a tile can be far larger than the view.
            corners = build_point_grid(np.clip(box * 2**zoom - index, 0, 1), 2).reshape(-1, 2)
            corners_deg = convert_mercator_to_degrees((corners + index) / 2**zoom)
            transform = view.fit_transform(corners, corners_deg)
            painter.save()
            painter.setTransform(transform)
            if isinstance(tile, QImage):
                painter.setRenderHint(QPainter.Antialiasing, False)  # It would leave seams.
                painter.drawImage(QRectF(0, 0, 1, 1), tile)
            else:
                tile.draw(painter)
                labels += [
                    MapLabel(transform.map(*at), text, theme.MUTED) for at, text in tile.labels
                ]
            painter.restore()
        draw_spaced_labels(painter, labels)

    def _find_tiles(self, box: Floats, width_px: float) -> dict[_TileKey, QImage | VectorTile]:
        """Return the tiles in `box`, with its nearest ancestor for each that is absent."""
        archive = self._archive
        tile_px = _VECTOR_TILE_PX if archive.is_vector else _RASTER_TILE_PX
        zoom = round(math.log2(width_px / tile_px / (box[1, 0] - box[0, 0])))
        if zoom < archive.min_zoom:  # Few tiles of the coarsest level may exist in a wide view.
            extent = convert_degrees_to_mercator(np.reshape(self.bounds_deg, (2, 2)))
            box = np.clip(box, extent.min(axis=0), extent.max(axis=0))
        zoom = min(max(zoom, archive.min_zoom), archive.max_zoom)
        low, high = np.floor(box * 2**zoom).astype(int).tolist()
        columns, rows = range(low[0], high[0] + 1), range(low[1], high[1] + 1)
        if len(columns) * len(rows) > _MAX_VISIBLE_TILES:
            self.error_message = "it has no tiles for this scale: zoom in"
            return {}
        tiles = {}
        for column, row in product(columns, rows):
            for level in range(zoom, archive.min_zoom - 1, -1):
                key = level, column >> (zoom - level), row >> (zoom - level)
                try:
                    tile = self._load_cached_tile(level, key[1] % 2**level, key[2])
                except InputError as error:
                    self.error_message, tile = str(error), None
                if tile is not None:
                    tiles[key] = tile
                    break
        return tiles

    def _load_tile(self, zoom: int, column: int, row: int) -> QImage | VectorTile | None:
        if not (content := self._archive.read_tile(zoom, column, row)):
            return None
        if self._archive.is_vector:
            return VectorTile(content)
        if (image := QImage.fromData(content)).isNull():
            raise InputError(f"tile {zoom}/{column}/{row} is not a PNG, JPEG or WebP image")
        return image
