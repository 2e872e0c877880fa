import csv
import io
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.missions import builders as b
from wingline.errors import InputError
from wingline.geo.geodesy import compute_geodesic_distance_m
from wingline.geo.points import Altitude, AltitudeFrame, GeoPoint
from wingline.missions.checking.check import check_missions
from wingline.missions.formats import geojson, kml, parse_file, qgc, timed_csv, wpl, wpml
from wingline.missions.interpreter import list_executed_steps, list_steps_in_file_order
from wingline.missions.model import CanonicalItem, Mission


def build_mission(points):
    return Mission(
        "m",
        [CanonicalItem.from_geo_point(point) for point in points],
        points[0]._replace(altitude=None),
    )


WRITERS = {
    "plan": lambda points: qgc.write_qgc_plan(build_mission(points)),
    "wpl": lambda points: wpl.write_wpl(build_mission(points)),
    "wpml": lambda points: wpml.write_wpml(build_mission(points)),
    "csv": lambda points: timed_csv.write_timed_csv("m", [0, 1], points, AltitudeFrame.HOME),
    "kml": lambda points: kml.write_kml({"m": points}, AltitudeFrame.TERRAIN),
    "geojson": lambda points: geojson.write_geojson(
        {"m": points}, AltitudeFrame.HOME, {"m": [0, 1]}
    ),
}


@pytest.mark.parametrize("format_name", WRITERS)
@given(st.floats(-89, 89).filter(lambda x: abs(x) > 0.01), st.floats(-180, 180), st.floats(1, 500))
def test_positions_round_trip_within_one_centimeter(
    format_name, latitude_deg, longitude_deg, height_m
):
    altitude = Altitude(
        height_m, AltitudeFrame.TERRAIN if format_name == "kml" else AltitudeFrame.HOME
    )
    points = [GeoPoint(latitude_deg + north, longitude_deg, altitude) for north in (0, 0.001)]
    steps = list_steps_in_file_order(parse_file("m", WRITERS[format_name](points)).routes[0])
    for point, step in zip(points, steps, strict=True):
        assert (
            math.hypot(
                compute_geodesic_distance_m(point, step.geo_point),
                step.geo_point.altitude[0] - height_m,
            )
            < 0.01
        )
        assert step.geo_point.altitude.frame == altitude.frame


@pytest.mark.parametrize("write", [qgc.write_qgc_plan, wpl.write_wpl])
def test_height_above_terrain_round_trips(write):
    original = b.make_flight_file(
        "m", (0, 0, 75), (500, 0, 75), elevation_m=150, frame=b.FRAME_TERRAIN
    )
    loaded = parse_file("m", write(original.routes[0]))
    assert list_steps_in_file_order(loaded.routes[0])[-1].geo_point.altitude == (
        75,
        AltitudeFrame.TERRAIN,
    )
    [track] = check_missions([loaded, b.make_terrain_file(lambda east, north: 150)]).tracks
    assert track.positions_m[-1, 2] == pytest.approx(225)


def test_null_parameters_become_zero_for_ardupilot_only():
    mission = build_mission([GeoPoint(54, 10, Altitude(30, AltitudeFrame.HOME))])
    mission.items.append(
        CanonicalItem(530, (0, 2, math.nan, math.nan), math.nan, math.nan, math.nan)
    )
    assert b"nan" not in wpl.write_wpl(mission)
    for autopilot, param4 in (("ardupilot", 0), ("px4", None)):
        items = json.loads(qgc.write_qgc_plan(mission, autopilot))["mission"]["items"]
        assert [item["params"][3] for item in items] == [param4, param4]


def test_zero_coordinates_become_explicit_for_px4():
    mission = b.make_wpl_file(
        "m", [b.make_wpl_row(22, 0, 0, 20), b.make_wpl_row(16, 0, 90, 0), b.make_wpl_row(16)]
    ).routes[0]
    last = json.loads(qgc.write_qgc_plan(mission, "px4"))["mission"]["items"][-1]
    assert last["params"][4:] == [*b.to_lat_lon(0, 90), 20]


@pytest.mark.parametrize("write", [qgc.write_qgc_plan, wpl.write_wpl])
def test_jumps_keep_their_target(write):
    rows = [
        b.make_wpl_row(22, 0, 0, 20),
        b.make_wpl_row(16, 0, 90, 20),
        b.make_wpl_row(16, 9, 0, 20),
    ]
    mission = b.make_wpl_file("m", [*rows, b.make_wpl_row(177, params=(2, 1, 0, 0))]).routes[0]
    steps = list_executed_steps(parse_file("m", write(mission)).routes[0])
    assert [step.item_number for step in steps] == [1, 2, 3, 2, 3]


@pytest.mark.parametrize("write", [qgc.write_qgc_plan, wpl.write_wpl, wpml.write_wpml])
def test_unsupported_altitude_frame_is_rejected(write):
    points = [GeoPoint(54, east, Altitude(80, AltitudeFrame.ELLIPSOID)) for east in (10, 10.01)]
    with pytest.raises(InputError, match="above"):
        write(build_mission(points))


@pytest.mark.parametrize("name", ['=HYPERLINK("x")', "+1", "@a", "<b>&]]>", 'a,"b"', "'x"])
def test_names_are_escaped_and_round_trip(name):
    points = [GeoPoint(54, east, Altitude(30, AltitudeFrame.SEA_LEVEL)) for east in (10, 10.01)]
    table = timed_csv.write_timed_csv(name, [0, 1], points, AltitudeFrame.SEA_LEVEL)
    assert list(csv.reader(io.StringIO(table.decode())))[1][-1][0] not in "=+-@"
    for content in (table, kml.write_kml({name: points}, AltitudeFrame.SEA_LEVEL)):
        assert parse_file("m", content).routes[0].name == name
