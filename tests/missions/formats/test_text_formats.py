"""GPX, Litchi CSV, polygon files and line-delimited GeoJSON."""

import json

import pytest

from tests.missions.formats import maps
from wingline.geo.points import AltitudeFrame
from wingline.missions.formats import parse_file
from wingline.missions.interpreter import list_steps_in_file_order


def build_gpx_points(tag, *elevations_m):
    return "".join(
        f'<{tag} lat="54" lon="10.00{index}"><ele>{elevation_m}</ele><time>noon</time>'
        f"<extensions><gpxx:a/></extensions></{tag}>"
        for index, elevation_m in enumerate(elevations_m)
    )


@pytest.mark.parametrize(
    ("body", "altitudes"),
    [
        (f"<rte>{build_gpx_points('rtept', 52, 60)}</rte>", [(52, "sea_level"), (60, "sea_level")]),
        (f"<trk>{f'<trkseg>{build_gpx_points("trkpt", 0, 0)}</trkseg>' * 2}</trk>", [None] * 4),
        (build_gpx_points("wpt", 52, ""), [(52, "sea_level"), None]),
    ],
)
def test_gpx_routes_tracks_and_waypoints_become_routes(body, altitudes):
    [route] = parse_file("a", f"<gpx>{body}</gpx>".encode()).routes
    geo_points = [step.geo_point for step in list_steps_in_file_order(route)]
    assert [point.altitude for point in geo_points] == altitudes
    assert geo_points[1][:2] == (54, 10.001)


LITCHI_CSV = """latitude,longitude,altitude(ft),heading(deg),curvesize(ft),actiontype1,\
actionparam1,actiontype2,actionparam2,altitudemode,speed(m/s),photo_distinterval
54.0,10.0,100,0,0.66,0,2500,1,0,0,8,-1
54.001,10.0,100,0,50,-1,0,-1,0,0,0,25
54.001,10.001,200,0,0.66,-1,0,-1,0,1,0,25
"""


@pytest.fixture(
    params=[LITCHI_CSV, LITCHI_CSV.replace(",", ";").replace(".", ",")], ids=["comma", "semicolon"]
)
def litchi_contents(request):
    return parse_file("a.csv", request.param.encode())


def test_litchi_waypoints_have_altitudes_holds_and_speeds(litchi_contents):
    [route] = litchi_contents.routes
    steps = [step for step in list_steps_in_file_order(route) if step.geo_point]
    above_home, above_terrain = (30.48, AltitudeFrame.HOME), (60.96, AltitudeFrame.TERRAIN)
    assert [step.geo_point.altitude for step in steps] == [above_home, above_home, above_terrain]
    assert [(step.hold_s, step.speed_mps) for step in steps] == [(2.5, None), (0, 8), (0, None)]


def test_litchi_camera_actions_become_commands(litchi_contents):
    items = [item for item in litchi_contents.routes[0].items if item.command in (206, 2000)]
    assert [(item.command, item.params[0]) for item in items] == [(2000, 0), (206, 25)]


def test_litchi_curves_terrain_mode_and_finish_action_are_unknowns(litchi_contents):
    curve, above_ground, finish = (unknown.description for unknown in litchi_contents.unknowns)
    assert "waypoint 2" in curve and "level with" in above_ground and "finish" in finish


@pytest.mark.parametrize(
    "text",
    [
        "#saved by Mission Planner 1.3\r\n54 10\r\n54 10.5\r\n54.5 10.5\r\n54 10\r\n",
        "54,0 10,0\n54,0 10,5\n54,5 10,5\n",
        "54,10\n54, 10.5\n54.5,10.5\n",
        "field\n1\n  1.0E+01 54\n  10.5 54\n  10.5 54.5\nEND\nEND\n",
    ],
)
def test_polygon_file_becomes_an_area(text):
    [area] = parse_file("field.poly", text.encode()).areas
    assert (area.name, area.shape.bounds) == ("field", (10, 54, 10.5, 54.5))


def test_fence_file_is_a_keep_in_without_its_return_point():
    text = "#saved by Mission Planner\n54.1 10.4\n54 10\n54 10.5\n54.5 10.5\n54 10\n"
    [fence] = parse_file("a.fen", text.encode()).missions[0].fences
    assert fence.keep_in and fence.shape.area == 0.125


@pytest.mark.parametrize(("prefix", "indent"), [("", None), ("\x1e", None), ("\x1e", 1)])
def test_line_delimited_geojson_yields_every_feature(prefix, indent):
    features = [{"properties": {"height": h}, "geometry": maps.build_box()} for h in (8, 80)]
    text = "".join(f"{prefix}{json.dumps(feature, indent=indent)}\r\n" for feature in features)
    assert [b.height_m for b in parse_file("a.json", text.encode()).buildings] == [8, 80]
