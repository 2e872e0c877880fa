import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from wingline.geo import pinhole

ANGLES_DEG = st.floats(-180, 180)


@given(ANGLES_DEG, st.floats(-90, 90), ANGLES_DEG)
@example(40, -90, 15)
def test_rotation_matches_scipy_and_round_trips_through_euler_angles(yaw, pitch, roll):
    rotation = pinhole.compute_rotation_matrix(yaw, pitch, roll)
    expected = Rotation.from_euler("ZYX", [yaw, pitch, roll], degrees=True).as_matrix()
    assert rotation == pytest.approx(expected, abs=1e-9)
    assert pinhole.compute_rotation_matrix(
        *pinhole.compute_euler_angles_deg(rotation)
    ) == pytest.approx(rotation, abs=1e-4)


def test_nadir_camera_heading_east_has_east_at_the_top_and_south_on_the_right():
    pixel_to_ray = pinhole.compute_pixel_to_ray_matrix(
        pinhole.compute_rotation_matrix(90, -90), 90, 200, 200
    )
    expected = np.array([[0, 1, 1], [-1, 0, 1]]) / np.sqrt(2)
    assert pinhole.compute_ray_directions(pixel_to_ray, [[100, 0], [200, 100]]) == pytest.approx(
        expected
    )
