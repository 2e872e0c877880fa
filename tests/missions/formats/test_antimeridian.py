import json

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.missions.formats import maps
from wingline.geo.geodesy import LocalFrame, build_polygon_shape
from wingline.geo.points import GeoPoint
from wingline.missions.formats import mavlink
from wingline.missions.formats.summary import serialize_geojson_summary
from wingline.missions.model import Fence

LOCAL_FRAME = LocalFrame(GeoPoint(-17, 180))


def build_ring(west_deg, east_deg, south_deg=-17.01, north_deg=-16.99):
    corners = [(west_deg, south_deg), (east_deg, south_deg), (east_deg, north_deg)]
    return [*corners, (west_deg, north_deg), corners[0]]


def measure_area_km2(shape):
    return LOCAL_FRAME.convert_shapes_to_meters(shape).area / 1e6


@settings(max_examples=30, derandomize=True)
@given(st.floats(0.001, 0.1), st.floats(0.001, 0.1), st.integers(0, 3))
def test_fence_keeps_its_size_and_is_written_within_range(west_deg, east_deg, start):
    corners = build_ring(180 - west_deg, east_deg - 180)[:4]
    shape = build_polygon_shape(
        [GeoPoint(lat, lon) for lon, lat in corners[start:] + corners[:start]]
    )
    assert shape.area == pytest.approx(0.02 * (west_deg + east_deg))
    [outline] = mavlink.list_fence_rings(Fence("a", shape, keep_in=True))
    np.testing.assert_allclose(sorted(outline), sorted((lat, lon) for lon, lat in corners))


@pytest.mark.parametrize(
    "polygons",
    [
        [[build_ring(179.99, -179.99)]],
        [[build_ring(179.99, 180.01)]],
        [[build_ring(179.99, 180)], [build_ring(-180, -179.99)]],
    ],
)
def test_every_encoding_of_a_crossing_yields_one_polygon(polygons):
    contents = maps.read_features(({"type": "MultiPolygon", "coordinates": polygons}, {}))
    [area] = contents.areas
    assert area.shape.geom_type == "Polygon"
    assert measure_area_km2(area.shape) == pytest.approx(4.71, abs=0.01)
    summary = serialize_geojson_summary(contents)
    summary_shape = shapely.geometry.shape(json.loads(summary)["features"][0]["geometry"])
    assert (summary_shape.bounds[0], summary_shape.bounds[2]) == (-180, 180)
    assert summary_shape.area == pytest.approx(area.shape.area)


def test_hole_beyond_the_antimeridian_stays_a_hole():
    rings = [build_ring(179.99, -179.99), build_ring(-179.999, -179.995, -17.001, -16.999)]
    [area] = maps.read_features(({"type": "Polygon", "coordinates": rings}, {})).areas
    assert len(area.shape.interiors) == 1


def test_world_mask_is_not_a_crossing():
    rings = [build_ring(-180, 180, -90, 90), build_ring(21, 28, 57, 60)]
    [area] = maps.read_features(({"type": "Polygon", "coordinates": rings}, {})).areas
    assert area.shape.area == 360 * 180 - 21


def test_cable_crosses_the_antimeridian_in_the_shorter_direction():
    line = {"type": "LineString", "coordinates": [[179.999, -17], [-179.999, -17]]}
    [cable] = maps.read_features((line, {"power": "line"})).buildings
    assert cable.shape.bounds[2] - cable.shape.bounds[0] < 0.01
    assert LOCAL_FRAME.convert_shapes_to_meters(cable.shape).covers(shapely.Point(0, 0))
