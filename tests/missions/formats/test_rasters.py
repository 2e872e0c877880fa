"""Terrain from GeoTIFF and ASCII grids."""

import numpy as np
import pyproj
import pytest
import rasterio
import shapely

from tests.missions.formats import maps
from wingline.errors import InputError
from wingline.missions.formats import parse_file, parse_files, read_file
from wingline.missions.sidecars import pack_archive

UTM_PRJ = pyproj.CRS(25832).to_wkt("WKT1_ESRI")
FEET_PRJ = pyproj.CRS(2927).to_wkt("WKT1_ESRI")
GRID_HEADER = (
    "ncols 2\nnrows 2\nxllcorner 565000\nyllcorner 5984000\ncellsize 20\nNODATA_value -9999\n"
)


def read_grid(text, prj):
    return parse_file("a.asc", pack_archive({"a.asc": text.encode(), "a.prj": prj.encode()}))


@pytest.mark.parametrize(
    ("prj", "unit_m"),
    [
        (UTM_PRJ, 1),
        ("Projection UTM\nZone 32\nDatum WGS84\nZunits FEET\nUnits METERS\nParameters\n", 0.3048),
        (pyproj.CRS("EPSG:25832+8228").to_wkt("WKT1_ESRI"), 0.3048),
    ],
)
def test_ascii_grid_is_scaled_to_meters_and_georeferenced(prj, unit_m):
    terrain = read_grid(GRID_HEADER + "100 200\n300.5 -9999\n", prj).terrain
    np.testing.assert_allclose(
        terrain.elevation_grid_m, np.array([[100, 200], [300.5, np.nan]]) * unit_m, 1e-6
    )
    assert terrain.to_geo_point(2, 0)[:2] == pytest.approx((54.0, 9.99), abs=0.01)


@pytest.mark.parametrize(
    ("values", "prj", "reason"),
    [
        ("1 2\n3 4\n", "", "no coordinate system"),
        ("1 2\n3 4\n", FEET_PRJ, "heights have no unit"),
        ("1 2\n3\n", UTM_PRJ, "3 values"),
        ("1 2 9\n3 4 9\n", UTM_PRJ, "6 values"),
        ("1 2\n3 n/a\n", UTM_PRJ, "not a number"),
    ],
)
def test_invalid_or_ambiguous_ascii_grid_is_rejected(values, prj, reason):
    with pytest.raises(InputError, match=reason):
        read_grid(GRID_HEADER + values, prj)


def test_heights_on_a_grid_in_feet_need_a_unit():
    layout = (
        np.full((2, 2), 1000, "float32"),
        "EPSG:2927",
        rasterio.Affine(30, 0, 1.7e6, 0, -30, 4e5),
    )
    with pytest.raises(InputError, match="heights have no unit"):
        parse_file("a.tif", maps.build_geotiff(*layout))
    for unit, expected_m in (("ft", 304.8), ("m", 1000)):
        terrain = parse_file("a.tif", maps.build_geotiff(*layout, unit)).terrain
        assert terrain.elevation_grid_m[0, 0] == pytest.approx(expected_m)


@pytest.mark.parametrize(
    ("dtype", "cell_size_m", "reason"), [("uint8", 20, "hillshade"), ("int16", 500, "hide hills")]
)
def test_coarse_or_8_bit_terrain_is_unknown_over_its_extent(dtype, cell_size_m, reason):
    transform = rasterio.Affine(cell_size_m, 0, 5e5, 0, -cell_size_m, 6e6)
    contents = parse_file(
        "a.tif", maps.build_geotiff(np.ones((2, 2), dtype), "EPSG:25832", transform)
    )
    [unknown] = contents.unknowns
    assert reason in unknown.description
    assert unknown.shape.covers(shapely.Point(contents.terrain.to_geo_point(1, 1).coordinates))


def test_finer_terrain_resolves_the_unknown_of_coarse_terrain_where_they_overlap():
    def build_grid(cell_size_m):
        transform = rasterio.Affine(cell_size_m, 0, 5e5, 0, -cell_size_m, 6e6)
        return "a.tif", maps.build_geotiff(np.ones((9, 9), "int16"), "EPSG:25832", transform)

    coarse, fine = parse_files([], [build_grid(500), build_grid(20)])
    [unknown] = coarse.unknowns
    assert not unknown.shape.covers(shapely.Point(fine.terrain.to_geo_point(4, 4).coordinates))
    assert unknown.shape.covers(shapely.Point(coarse.terrain.to_geo_point(4, 4).coordinates))


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_tiff_is_georeferenced_by_its_world_file(tmp_path):
    (path := tmp_path / "a.tif").write_bytes(
        maps.build_geotiff(np.ones((2, 2), "int16"), None, None)
    )
    path.with_suffix(".tfw").write_text("20\n0\n0\n-20\n500010\n5999990\n")
    path.with_suffix(".prj").write_text(UTM_PRJ)
    assert read_file(path).terrain.to_geo_point(0, 0)[:2] == pytest.approx((54.148, 9), abs=1e-3)
