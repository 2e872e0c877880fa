import numpy as np
import pytest
import shapely

from wingline.avoidance.range_scan import scan_shapes
from wingline.avoidance.state import SECTOR_COUNT, SECTOR_WIDTH_RAD


def create_wedge(sector):
    angles_rad = (sector + np.array([-0.5, 0.5])) * SECTOR_WIDTH_RAD
    return shapely.Polygon(
        [(0, 0), *zip(200 * np.cos(angles_rad), 200 * np.sin(angles_rad), strict=True)]
    )


@pytest.mark.parametrize("seed", range(10))
def test_each_range_is_the_distance_to_the_shapes_within_its_sector(seed):
    rng = np.random.default_rng(seed)
    circles, segments = (
        rng.uniform([-30, 4, 0.2], [30, 30, 3], (4, 3)),
        rng.uniform(-40, 40, (3, 4)),
    )
    discs = shapely.buffer(shapely.points(circles[:, :2]), circles[:, 2], quad_segs=128)
    shapes = shapely.geometrycollections([*discs, *shapely.linestrings(segments.reshape(-1, 2, 2))])
    ranges_m = np.full(SECTOR_COUNT, np.inf)
    scan_shapes(ranges_m, 0.0, 0.0, circles, segments, 100.0)
    visible = [shapes.intersection(create_wedge(sector)) for sector in range(SECTOR_COUNT)]
    expected_m = np.nan_to_num(shapely.distance(visible, shapely.Point(0, 0)), nan=np.inf)
    assert ranges_m == pytest.approx(expected_m, abs=0.02)


def test_unknown_sectors_stay_unknown():
    ranges_m = np.full(SECTOR_COUNT, np.nan)
    scan_shapes(ranges_m, 0.0, 0.0, np.array([[9.0, 0, 2]]), np.array([[-5.0, -5, -5, 5]]), 30.0)
    assert np.isnan(ranges_m).all()
