import numpy as np
import pytest

from tests.fleet.scenes import GROUND_M, ORIGIN, build_terrain, to_lon_lat
from wingline.errors import InputError
from wingline.fleet.terrain_grid import encode_terrain_grid, parse_terrain_grid
from wingline.geo.points import GeoPoint

TERRAIN = build_terrain(lambda north_m: np.where(north_m > 900, np.nan, 0.2 * north_m))


@pytest.mark.parametrize("longitude_deg", [ORIGIN[0], -179.99])
def test_slopes_and_voids_survive_resampling(longitude_deg):
    terrain = parse_terrain_grid(encode_terrain_grid([TERRAIN], GeoPoint(ORIGIN[1], longitude_deg)))
    points_deg = np.array([to_lon_lat(0, north_m) for north_m in (0, 500, 1200)])
    expected_m = [GROUND_M, GROUND_M + 100, np.nan]
    assert terrain.sample_elevations_m(points_deg) == pytest.approx(
        expected_m, abs=0.1, nan_ok=True
    )


def test_a_distant_drone_gets_no_grid():
    assert encode_terrain_grid([TERRAIN], GeoPoint(10, 10)) is None


@pytest.mark.parametrize("length", [0, 20, 60])
def test_a_truncated_grid_is_rejected(length):
    with pytest.raises(InputError, match="terrain grid"):
        parse_terrain_grid(encode_terrain_grid([TERRAIN], GeoPoint(*ORIGIN[::-1]))[:length])
