"""Base maps are drawn at the right position. PROJ places each test pattern."""

import gzip
import sqlite3
from contextlib import closing
from itertools import product

import cv2
import mapbox_vector_tile
import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from pmtiles import tile as pmtiles_tile
from pmtiles import writer as pmtiles_writer
from PyQt5.QtCore import QSize

from wingline.errors import InputError
from wingline.geo.geodesy import LocalFrame
from wingline.geo.points import GeoPoint
from wingline.station.base_maps import is_base_map, open_base_map
from wingline.station.viewport import Viewport
from wingline.station.views.canvas import render_image
from wingline.station.widgets import theme

pytestmark = pytest.mark.usefixtures("qapp")

ZOOM, WORLD_M = 15, 2 * 20_037_508.342789
TILE_M = WORLD_M / 2**ZOOM
CORNER = GeoPoint(46.5, 11.9)  # The pattern fills the quadrant to its north-east.


def project_corner(epsg, corner=CORNER):
    return pyproj.Transformer.from_crs(4326, epsg, always_xy=True).transform(*corner[1::-1])


def build_tiles(is_vector, corner=CORNER):
    """Return the nine tiles around `corner`, by zoom, column and row from the north."""
    (x_m, y_m), tiles = project_corner(3857, corner), {}
    x, y = (x_m + WORLD_M / 2) / TILE_M, (WORLD_M / 2 - y_m) / TILE_M
    for column, row in product(*(range(int(value) - 1, int(value) + 2) for value in (x, y))):
        left, bottom = np.clip([x - column, y - row], 0, 1)
        if is_vector:
            box = shapely.box(4096 * left, 4096 * (1 - bottom), 4096, 4096)
            features = [{"geometry": box, "properties": {}}] if box.area else []
            content = gzip.compress(
                mapbox_vector_tile.encode({"name": "water", "features": features})
            )
        else:
            bgr = np.zeros((256, 256, 3), np.uint8)
            bgr[: round(256 * bottom), round(256 * left) :] = get_pattern_rgb()[::-1]
            content = cv2.imencode(".png", bgr)[1].tobytes()
        tiles[ZOOM, column % 2**ZOOM, row] = content
    return tiles


def get_pattern_rgb():
    return theme.get_color("map-water").getRgb()[:3]


def write_mbtiles(path, tiles, **metadata):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE metadata (name, value)")
        database.execute("CREATE TABLE tiles (zoom_level, tile_column, tile_row, tile_data)")
        database.executemany("INSERT INTO metadata VALUES (?, ?)", metadata.items())
        rows = [(z, x, 2**z - 1 - y, content) for (z, x, y), content in tiles.items()]
        database.executemany("INSERT INTO tiles VALUES (?, ?, ?, ?)", rows)
    return path


def write_pmtiles(path, tiles, tile_type):
    with pmtiles_writer.write(path) as writer:
        for tile_id, content in sorted(
            (pmtiles_tile.zxy_to_tileid(*k), c) for k, c in tiles.items()
        ):
            writer.write_tile(tile_id, content)
        header = {"tile_type": tile_type, "tile_compression": pmtiles_tile.Compression.UNKNOWN}
        writer.finalize(header, {})
    return path


def write_geotiff(path, band_count=3, crs=32632):
    """Zone 32's grid is rotated by 2° at `CORNER`."""
    (x_m, y_m), bands = project_corner(32632), np.zeros((band_count, 400, 400), np.uint8)
    grid = rasterio.Affine(2, 0, x_m - 400, 0, -2, y_m + 400)
    columns, rows = np.meshgrid(np.arange(400) + 0.5, np.arange(400) + 0.5)
    to_degrees = pyproj.Transformer.from_crs(32632, 4326, always_xy=True).transform
    longitudes, latitudes = to_degrees(*grid @ (columns, rows))
    is_inside = (longitudes > CORNER.longitude_deg) & (latitudes > CORNER.latitude_deg)
    bands[:, is_inside] = np.reshape(get_pattern_rgb()[:band_count], (-1, 1))
    with rasterio.open(path, "w", "GTiff", 400, 400, band_count, crs, grid, "uint8") as raster:
        raster.write(bands)
    return path


def assert_pattern_is_drawn(base_map, corner=CORNER):
    """Sample 6 m to each side of the quadrant's edges, in views finer and coarser than the map."""
    for px_per_m in (0.45, 1.5):
        view = Viewport(LocalFrame(corner), (60, 40), px_per_m, (700, 700))
        image = render_image(QSize(700, 700), 1, lambda painter, v=view: base_map.draw(painter, v))
        for point_m in product((-6, 6, 250), repeat=2):
            color = image.pixelColor(*view.to_pixels(point_m).astype(int)).getRgb()[:3]
            assert (color == get_pattern_rgb()) == (min(point_m) > 0), (px_per_m, point_m)
    assert not base_map.error_message


@pytest.mark.parametrize("is_vector", [False, True])
def test_tiles_are_drawn_at_their_position(tmp_path, is_vector):
    tiles, attribution = build_tiles(is_vector), '<a href="x">&copy; Survey</a>'
    metadata = {"format": "pbf" if is_vector else "png", "attribution": attribution}
    base_map = open_base_map(write_mbtiles(tmp_path / "a b?.mbtiles", tiles, **metadata))
    assert_pattern_is_drawn(base_map)
    west, south, east, north = base_map.bounds_deg
    assert west < 11.9 < east < west + 0.04 and south < 46.5 < north < south + 0.04
    assert base_map.attribution == "© Survey"
    tile_type = pmtiles_tile.TileType.MVT if is_vector else pmtiles_tile.TileType.PNG
    assert_pattern_is_drawn(open_base_map(write_pmtiles(tmp_path / "a.pmtiles", tiles, tile_type)))


def test_tiles_continue_across_the_antimeridian_and_replace_missing_finer_ones(tmp_path):
    corner = GeoPoint(-16.8, 179.999)
    tiles = build_tiles(False, corner) | {(ZOOM + 2, 0, 0): b""}
    assert_pattern_is_drawn(open_base_map(write_mbtiles(tmp_path / "a.mbtiles", tiles)), corner)


def test_imagery_is_drawn_at_its_position_and_elevations_are_not_imagery(tmp_path):
    path = write_geotiff(tmp_path / "photo.tif")
    assert is_base_map(path)
    assert_pattern_is_drawn(open_base_map(path))
    assert not is_base_map(write_geotiff(tmp_path / "terrain.tif", band_count=1))


def test_a_damaged_file_or_tile_is_reported(tmp_path):
    (tmp_path / "text.mbtiles").write_text("hello")
    (tmp_path / "cut.pmtiles").write_bytes(b"PMTiles\3")
    write_mbtiles(tmp_path / "empty.mbtiles", {})
    write_geotiff(tmp_path / "unplaced.tif", crs=None)
    for path in (*tmp_path.iterdir(), tmp_path / "absent.mbtiles"):
        with pytest.raises(InputError, match=path.name):
            open_base_map(path)
    view = Viewport(LocalFrame(CORNER), (0, 0), 1, (50, 50))
    for tile_format in ("png", "pbf"):
        tiles = dict.fromkeys(build_tiles(False), b"\xff damaged")
        base_map = open_base_map(write_mbtiles(tmp_path / tile_format, tiles, format=tile_format))
        render_image(QSize(50, 50), 1, lambda painter, each=base_map: each.draw(painter, view))
        assert "tile" in base_map.error_message


@pytest.mark.slow
def test_an_opened_base_map_is_displayed_stored_and_removed(open_station, tmp_path):
    path, gui = write_geotiff(tmp_path / "photo.tif"), open_station()
    with gui.respond_to_dialogs(path):
        gui.press_keys("Ctrl+O")
    tab, preferences = gui.window.mission_tab, gui.window.app_state.preferences

    def is_pattern_displayed():
        image = tab.map_view.grab().toImage()
        color = image.pixelColor(image.width() // 2 + 30, image.height() // 2 - 30)
        return color.blue() - color.red() > 40

    gui.wait_until(is_pattern_displayed)
    assert preferences.current.base_maps == (str(path),) and not tab.files.maps
    gui.select_tab("Maps", tab.sidebar_tabs.tabBar())
    tab.files.maps_table.selectRow(0)
    gui.click_button("Remove")
    gui.wait_until(lambda: not is_pattern_displayed())
    assert not preferences.current.base_maps
