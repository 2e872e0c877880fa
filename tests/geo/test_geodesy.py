"""Shapes in longitude and latitude."""

import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from wingline.geo.geodesy import LocalFrame, build_buffered_shape, compute_geodesic_distance_m
from wingline.geo.points import GeoPoint


@settings(max_examples=30, derandomize=True)
@given(st.floats(-80, 80), st.floats(-180, 180), st.floats(1, 500))
def test_buffer_covers_its_radius_at_any_position(latitude_deg, longitude_deg, radius_m):
    shape = build_buffered_shape(shapely.Point(longitude_deg, latitude_deg), radius_m)
    shape_m = LocalFrame(GeoPoint(latitude_deg, longitude_deg)).convert_shapes_to_meters(shape)
    assert 0.999 <= shape_m.exterior.distance(shapely.Point(0, 0)) / radius_m < 1.05


@settings(max_examples=30, derandomize=True)
@given(st.floats(-80, 80), st.floats(-180, 180), st.floats(-50_000, 50_000))
def test_local_distance_matches_the_geodesic_distance(latitude_deg, longitude_deg, east_m):
    frame = LocalFrame(GeoPoint(latitude_deg, longitude_deg))
    distance_m = compute_geodesic_distance_m(frame.origin, frame.to_geo_point([east_m, 0]))
    assert distance_m == pytest.approx(abs(east_m), rel=1e-4, abs=1e-3)
