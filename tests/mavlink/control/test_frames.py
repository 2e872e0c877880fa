import numpy as np
import pyproj
import pytest

from wingline.mavlink.control.frames import EkfFrame


@pytest.mark.parametrize("autopilot", ["px4", "ardupilot"])
def test_a_point_survives_the_round_trip(autopilot):
    rng = np.random.default_rng(0)
    for longitude_deg in (179.999, -180, *rng.uniform(-180, 180, 50)):
        frame = EkfFrame(autopilot, rng.uniform(-80, 80), longitude_deg, 0)
        for point_m in ((0, 0), rng.uniform(-20_000, 20_000, 2)):
            assert frame.to_meters(*frame.to_degrees(*point_m)) == pytest.approx(point_m, abs=1e-4)


def test_px4s_frame_is_the_azimuthal_equidistant_projection_of_a_sphere():
    east_m, north_m = pyproj.Proj(proj="aeqd", R=6_371_000, lat_0=60, lon_0=25)(25.1, 59.95)
    assert EkfFrame("px4", 60, 25, 0).to_meters(25.1, 59.95) == pytest.approx((north_m, east_m))


def test_ardupilots_frame_scales_longitude_at_the_mean_latitude():
    frame = EkfFrame("ardupilot", 59.99, 25, 0)
    assert frame.to_meters(25.02, 60.01) == pytest.approx((2226.377, 1113.188), abs=1e-3)
