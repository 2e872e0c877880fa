"""Interpolation of elevation grids."""

import zipfile

import numpy as np
import pyproj
import pytest
import rasterio

from tests.missions.formats import maps
from wingline.geo.geodesy import wrap_longitude
from wingline.missions.formats import parse_file, read_file


def test_srtm_elevations_match_the_raw_samples(shared):
    path = shared / "data/terrain/N00E011.hgt.zip"
    samples = np.frombuffer(zipfile.ZipFile(path).read("N00E011.hgt"), ">i2").reshape(1201, 1201)
    positions = np.array([[11 + 700 / 1200, 1 - 300 / 1200], [11 + 700.5 / 1200, 0.75], [13, 0.5]])
    expected_m = [samples[300, 700], samples[300, 700:702].mean(), np.nan]
    np.testing.assert_allclose(
        read_file(path).terrain.sample_elevations_m(positions), expected_m, atol=1e-3
    )


def test_projected_geotiff_elevation_matches_the_raw_sample(shared):
    path = shared / "data/terrain/eudem_epsg3035.tif"
    terrain = read_file(path).terrain
    with rasterio.open(path) as raster:
        expected_m = raster.read(1)[20, 10]
    center = np.array(terrain.to_geo_point(20.5, 10.5).coordinates)
    assert terrain.sample_elevations_m(center) == pytest.approx(expected_m, abs=0.01)


@pytest.mark.parametrize(
    ("epsg", "center_deg", "cell_size"),
    [(4326, 180, 3e-4), (4326, -180, 3e-4), (3857, 180, 30), (32760, 180, 30), (32701, -180, 30)],
)
def test_terrain_is_continuous_across_the_antimeridian(epsg, center_deg, cell_size):
    x, y = pyproj.Transformer.from_crs(4326, epsg, always_xy=True).transform(center_deg, -17)
    transform = rasterio.Affine(cell_size, 0, x - 20 * cell_size, 0, -cell_size, y + 20 * cell_size)
    elevations_m = np.tile(np.arange(40, dtype="float32"), (40, 1))
    contents = parse_file("a.tif", maps.build_geotiff(elevations_m, f"EPSG:{epsg}", transform))
    points_deg = np.array([(wrap_longitude(180 + offset), -17) for offset in (-2e-3, 0, 2e-3)])
    west_m, middle_m, east_m = contents.terrain.sample_elevations_m(points_deg)
    assert middle_m == pytest.approx(19.5, abs=0.01)
    assert east_m - middle_m == pytest.approx(middle_m - west_m, abs=0.01) and east_m > 25
    assert contents.terrain.extent.area < 1e-3
