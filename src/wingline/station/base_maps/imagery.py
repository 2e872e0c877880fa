"""Draw a GeoTIFF image, such as an orthophoto or a scanned map, in a viewport."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import rasterio
from PyQt5.QtCore import QRectF
from PyQt5.QtGui import QImage, QPainter
from rasterio.enums import ColorInterp, Resampling
from rasterio.windows import Window

from wingline.errors import InputError
from wingline.geo.arrays import Floats
from wingline.geo.geodesy import build_point_grid
from wingline.missions.formats.crs import WGS84, build_transformer
from wingline.missions.formats.rasters import reject_tiff_file_references
from wingline.station.viewport import Viewport
from wingline.station.widgets.painting import to_qimage

_MAX_PIXELS_WITHOUT_OVERVIEWS = 400_000_000
_STRETCH_SAMPLE_PX = 256
_STRETCH_PERCENTILES = 1, 99
_BGR_BANDS = ColorInterp.blue, ColorInterp.green, ColorInterp.red


@contextmanager
def _open_raster(path: Path) -> Iterator[Any]:
    """Open only `path`: another driver, or a sidecar file, could refer to a URL."""
    try:
        with path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as content:
            reject_tiff_file_references(content)
        with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"):
            with warnings.catch_warnings(action="ignore"):
                raster = rasterio.open(path, driver="GTiff")
            with raster:
                yield raster
    except (rasterio.errors.RasterioError, OSError, struct.error, OverflowError) as error:
        raise InputError("it cannot be read as a complete GeoTIFF") from error


def is_color_image(path: Path) -> bool:
    try:
        with _open_raster(path) as raster:
            return raster.count > 2 or raster.colorinterp[0] == ColorInterp.palette
    except InputError:
        return False


class ImageryMap:
    """`draw` is thread-safe. If the file cannot be read, it sets `error_message`."""

    format_name, attribution = "GeoTIFF imagery", ""

    def __init__(self, path: Path) -> None:
        self.path, self.error_message = path, ""
        with _open_raster(path) as raster:
            if not raster.crs or raster.transform.is_identity or raster.transform.is_degenerate:
                raise InputError("the image has no coordinate system")
            self._size_px = np.array([raster.width, raster.height])
            if self._size_px.prod() > _MAX_PIXELS_WITHOUT_OVERVIEWS and not raster.overviews(1):
                raise InputError(
                    f"an image of over {_MAX_PIXELS_WITHOUT_OVERVIEWS:,} pixels needs internal "
                    "overviews: run `rio overview --build auto FILE`"
                )
            self._grid = raster.transform
            self._transformer = build_transformer(WGS84, pyproj.CRS.from_wkt(raster.crs.to_wkt()))
            self._bands = _select_bgr_bands(raster)
            self._palette_bgra = _read_palette_bgra(raster)
            self._value_range = _measure_value_range(raster, self._bands)
        corners_deg = self._to_degrees(_list_corners(np.array([(0, 0), self._size_px])))
        if not np.isfinite(corners_deg).all():
            raise InputError("the image's corners are not on Earth: check its coordinate system")
        self.bounds_deg: tuple[float, ...] = *corners_deg.min(axis=0), *corners_deg.max(axis=0)

    def draw(self, painter: QPainter, view: Viewport) -> None:
        self.error_message = ""
        points_deg = view.sample_lon_lat_deg()
        points_deg[:, 0] += 360 * round((self.bounds_deg[0] - points_deg[0, 0]) / 360)
        points_px = np.column_stack(~self._grid @ self._transformer.transform(*points_deg.T))
        if not np.isfinite(points_px).all():
            return
        box_px = np.array([np.floor(points_px.min(axis=0)), np.ceil(points_px.max(axis=0))])
        box_px = np.clip(box_px, 0, self._size_px)
        if not (extent_px := box_px[1] - box_px[0]).all():
            return
        corners_px = _list_corners(box_px)
        transform = view.fit_transform(corners_px, self._to_degrees(corners_px))
        device = painter.device()
        scale = abs(transform.determinant()) ** 0.5 * (device.devicePixelRatioF() if device else 1)
        width_px, height_px = np.ceil(extent_px * min(scale, 1)).astype(int).tolist()
        try:
            bgra = self._read_bgra(Window(*box_px[0], *extent_px), (height_px, width_px))
        except InputError as error:
            self.error_message = str(error)
            return
        painter.save()
        painter.setTransform(transform)
        painter.drawImage(QRectF(*box_px[0], *extent_px), to_qimage(bgra, QImage.Format_ARGB32))
        painter.restore()

    def _to_degrees(self, points_px: Floats) -> Floats:
        x, y = self._grid @ tuple(points_px.T)
        return np.column_stack(self._transformer.transform(x, y, direction="INVERSE"))

    def _read_bgra(self, window: Window, shape: tuple[int, int]) -> Any:
        resampling = Resampling.average if self._palette_bgra is None else Resampling.nearest
        with _open_raster(self.path) as raster:
            values = raster.read(
                self._bands, window=window, out_shape=(3, *shape), resampling=resampling
            )
            is_valid = raster.dataset_mask(window=window, out_shape=shape) > 0
        if self._palette_bgra is not None:
            bgra = self._palette_bgra[values[0]]
        else:
            if self._value_range:
                values = np.interp(np.nan_to_num(values), self._value_range, (0, 255))
            bgra = np.full((*shape, 4), 255, np.uint8)
            bgra[..., :3] = np.moveaxis(values, 0, -1)
        bgra[..., 3] *= is_valid
        return bgra


def _list_corners(box: Floats) -> Floats:
    return build_point_grid(box, 2).reshape(-1, 2)


def _select_bgr_bands(raster: Any) -> list[int]:
    if set(_BGR_BANDS) <= set(raster.colorinterp):
        return [raster.colorinterp.index(color) + 1 for color in _BGR_BANDS]
    return [3, 2, 1] if raster.count > 2 else [1, 1, 1]


def _read_palette_bgra(raster: Any) -> Any:
    if raster.colorinterp[0] != ColorInterp.palette:
        return None
    return np.array(list(raster.colormap(1).values()), np.uint8).take([2, 1, 0, 3], axis=1)


def _measure_value_range(raster: Any, bands: list[int]) -> tuple[float, float] | None:
    """Return the values that are displayed as black and white, or None for 8-bit pixels."""
    if raster.dtypes[0] == "uint8":
        return None
    sample = raster.read(bands, out_shape=(3, *[_STRETCH_SAMPLE_PX] * 2), masked=True)
    if not len(values := np.ma.masked_invalid(sample).compressed()):
        raise InputError("the image has no valid pixel")
    low, high = np.percentile(values, _STRETCH_PERCENTILES).tolist()
    return low, high
