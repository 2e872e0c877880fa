import math

import pyproj
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wingline.geo.geoid import compute_geoid_offset_m
from wingline.geo.grid import find_grid_crs, format_mgrs, format_utm
from wingline.geo.points import GeoPoint


@pytest.mark.parametrize(
    ("point", "mgrs", "utm"),
    [
        (GeoPoint(60, 4), "32V KM 21288 61953", "32V 221288 6661953"),  # Norway's wider zone.
        (GeoPoint(0, 180), "01N AA 66021 00000", "01N 166021 0"),
        (GeoPoint(85, 10), "Z AB 96454 52981", ""),
    ],
)
def test_references_in_irregular_zones(point, mgrs, utm):
    assert (format_mgrs(point), format_utm(point)) == (mgrs, utm)


@given(st.floats(-79.9, 83.9), st.floats(-180, 180))
def test_utm_agrees_with_proj(latitude_deg, longitude_deg):
    point = GeoPoint(round(latitude_deg, 7), round(longitude_deg, 7))
    expected_m = pyproj.Proj(find_grid_crs(point))(point.longitude_deg, point.latitude_deg)
    corner_m = [int(value) for value in format_utm(point).split()[1:]]
    assert math.dist(expected_m, [value + 0.5 for value in corner_m]) < 0.72


def test_the_geoid_has_its_known_extremes():
    assert compute_geoid_offset_m(GeoPoint(4.7, 78.8)) == pytest.approx(-107, abs=0.5)
    assert compute_geoid_offset_m(GeoPoint(-8.25, 147.25)) == pytest.approx(85.4, abs=0.5)
