"""When the verdict is unknown, what it covers, and the volume that it checks."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from tests.missions import builders as b
from tests.missions.builders import make_pad
from wingline.cli import check
from wingline.errors import InputError, RefusalError, UnverifiedError
from wingline.geo.points import GeoPoint
from wingline.missions.checking.check import check_missions
from wingline.missions.checking.constraints import BuildingIndex, FlightConstraints
from wingline.missions.checking.ground import GroundModel
from wingline.missions.checking.report import format_check_report
from wingline.missions.checking.swept_volume import SweptVolume
from wingline.missions.formats import read_files
from wingline.missions.model import Building, DrawnArea, Fence, FileContents, UnknownFact
from wingline.missions.settings import SafetyRules
from wingline.services.planner.missions import MissionsServicer
from wingline.v1 import missions_pb2

CASES = Path(__file__).parents[1] / "cases"
EASTBOUND = b.make_flight_file("east", (0, 0, 50), (1000, 0, 50))
LEVEL_TERRAIN = b.make_terrain_file(lambda east, north: 100)
ON_THE_LEG = (400, -50, 450, 50)


def get_verdict(*files, **rules):
    """Return the verdict, or for "unknown" the settings that it names."""
    report = check_missions(files, **rules)
    if report.verdict == "unknown":
        return {entry.unknown.setting for entry in report.unknowns}
    return report.verdict


def make_box(*box_m):
    return shapely.Polygon(b.make_rectangle_ring(*box_m))


def make_map(**fields):
    return FileContents("map", "test", **fields)


def make_flight_without_home(name, *points):
    rows = [
        b.make_wpl_row(178, params=(1, 10, -1, 0)),
        *(b.make_wpl_row(16, *point) for point in points),
    ]
    contents = b.make_wpl_file(name, rows)
    return replace(contents, missions=[replace(contents.missions[0], home=None)])


def test_an_unknown_is_never_safe_in_any_form_of_the_report():
    report = check_missions([EASTBOUND, make_map(unknowns=[UnknownFact("a link is not read")])])
    assert report.conflicts == report.unknowns != []
    assert (report.is_safe, report.violations) == (False, [])
    fields = json.loads(json.dumps(report.to_dict()))
    assert (fields["safe"], fields["verdict"], fields["conflicts"]) == (False, "unknown", [])
    assert "No conflicts" not in format_check_report(fields)
    with pytest.raises(UnverifiedError, match="map: a link is not read"):
        report.raise_for_status()


def test_the_service_reports_an_unknown_and_takes_maps_as_maps():
    def load_file(name):
        return missions_pb2.MissionFile(name=name, content=(CASES / name).read_bytes())

    def request_verdict(mission_name, map_name):
        files, maps = [load_file(mission_name)], [load_file(map_name)]
        response = MissionsServicer().Check(
            missions_pb2.MissionsRequest(files=files, maps=maps), None
        )
        return response.safe, json.loads(response.report_json)["verdict"]

    assert request_verdict("dji-fly-no-home/dji_fly.kmz", "dji-fly-no-home/terrain.tif") == (
        False,
        "unknown",
    )
    assert request_verdict(
        "kml-map-with-path/clear.plan", "kml-map-with-path/road_and_zone.kml"
    ) == (True, "safe")


def test_a_violation_takes_precedence_over_an_unknown():
    site = make_map(
        unknowns=[UnknownFact("a link")], areas=[DrawnArea("field", make_box(*ON_THE_LEG))]
    )
    with pytest.raises(RefusalError, match="enters area field"):
        check_missions([EASTBOUND, site]).raise_for_status()


def test_check_has_a_flag_for_every_setting():
    names = {parameter.name for parameter in check.command.params}
    assert SafetyRules.model_fields.keys() - names == {"track_distance_m"}  # A lone --separation.


def test_an_unknown_names_its_setting_and_the_cli_names_the_flag():
    paths = [str(CASES / "dji-fly-no-home" / name) for name in ("dji_fly.kmz", "terrain.tif")]
    with pytest.raises(UnverifiedError, match="give `pads`") as raised:
        check_missions(read_files(paths)).raise_for_status()
    assert raised.value.settings == ("pads",)
    result = CliRunner().invoke(check.command, paths)
    assert "give --pad" in result.stdout
    assert "give --pad" in str(result.exception)


def test_the_verdict_names_the_rules_that_it_covers():
    bare = check_missions([EASTBOUND]).to_dict()
    assert (bare["safe"], bare["covered"]) == (True, ["separation"])
    assert "ground: it is assumed to be level" in format_check_report(bare)
    files = [EASTBOUND, LEVEL_TERRAIN, b.make_buildings_file(((0, 90, 9, 99), {"height": 9}))]
    assert list(check_missions(files).not_covered) == ["fences", "zones"]


def test_durations_are_in_the_order_of_the_files():
    short = b.make_flight_file("short", (0, 100, 50), (200, 100, 50))
    far = b.make_flight_file("far", (900_000, 0, 50), (900_500, 0, 50))
    vehicles = check_missions([short, far, EASTBOUND]).to_dict()["vehicles"]
    assert [vehicle["name"] for vehicle in vehicles] == ["short", "far", "east"]
    durations_s = [vehicle["duration_s"] for vehicle in vehicles]
    assert durations_s == sorted(durations_s)


@pytest.mark.parametrize(
    ("waypoint", "expected"),
    [
        ((1000, 0, 110), "safe"),
        ((1000, 0, 150), {"ground_elevation_m"}),  # The ground may rise by 30 m in 1 km.
        ((1000, 0, -20), {"ground_elevation_m"}),
        ((1000, 0, 400), "conflict"),
        ((1000, 0, -300), "conflict"),
        ((20, 0, 130), "conflict"),
        ((0, 0, -10), "conflict"),
    ],
)
def test_heights_without_a_terrain_map(waypoint, expected):
    flight = b.make_flight_file("m", (0, 0, 50), waypoint)
    assert get_verdict(flight) == expected
    resolved = "safe" if expected == "safe" else "conflict"
    assert get_verdict(flight, ground_elevation_m=100) == resolved


@pytest.mark.parametrize(
    ("home_m", "height_m", "expected"),
    [
        (104, 115, "safe"),
        (125, 50, "safe"),  # A roof.
        (125, 5, "conflict"),  # Too low if the pad is on the ground.
        (125, 110, {"pads"}),  # Over the ceiling if the file is right.
        (75, 28, {"pads"}),
        (75, 125, "conflict"),
        (0, 50, "safe"),  # A placeholder.
    ],
)
def test_a_home_that_disagrees_with_the_ground_must_pass_at_both(home_m, height_m, expected):
    flight = b.make_flight_file("m", (0, 0, height_m), (500, 0, height_m), elevation_m=home_m)
    assert get_verdict(flight, LEVEL_TERRAIN) == expected
    assert get_verdict(flight, ground_elevation_m=100) == expected
    if expected == {"pads"}:
        assert get_verdict(flight, LEVEL_TERRAIN, pads=[make_pad(0, 0)]) == "safe"


def test_a_wrong_home_provides_no_separation():
    high = b.make_flight_file("high", (0, 30, 50), (1000, 0, 50), elevation_m=125)
    assert get_verdict(EASTBOUND, high, LEVEL_TERRAIN) == "conflict"


def test_a_missing_home_is_unknown_only_where_it_matters():
    flight = make_flight_without_home("m", (0, 100, 50), (900, 100, 50))
    assert get_verdict(flight, ground_elevation_m=100) == "safe"
    assert get_verdict(flight, b.make_flight_file("far", (0, 3000, 50), (900, 3000, 50))) == "safe"
    for other in (LEVEL_TERRAIN, EASTBOUND, b.make_zone_file((0, 300, 50, 350))):
        assert get_verdict(other, flight) == {"pads"}
        assert get_verdict(other, flight, pads=[make_pad(0, 100, 100)]) == "safe"
    assert (
        get_verdict(flight, b.make_zone_file((0, 300, 50, 350)), pads=[make_pad(20, 400)])
        == "conflict"
    )


def test_a_ground_conflict_from_an_assumed_pad_is_unknown():
    flight = make_flight_without_home("m", (0, 0, 30), (900, 0, 30))
    slope = b.make_terrain_file(lambda east, north: 100 + east / 20)
    assert get_verdict(flight, slope) == {"pads"}
    assert get_verdict(flight, slope, pads=[make_pad(900, 0)]) == "safe"


def test_pads_must_match_the_missions():
    with pytest.raises(InputError, match=r"number of pads \(2\)"):
        check_missions([EASTBOUND], pads=[make_pad(0, 0), make_pad(0, 50)])


def test_a_pad_without_an_elevation_keeps_the_stated_one():
    flight = b.make_flight_file(
        "m", (0, 0, 40), (200, 0, 40), elevation_m=400, frame=b.FRAME_SEA_LEVEL
    )
    assert get_verdict(flight, pads=[make_pad(5, 0)]) == "conflict"


@pytest.mark.parametrize("frame", [b.FRAME_HOME, b.FRAME_TERRAIN])
def test_a_flight_beyond_the_terrain_map_is_unknown_and_hides_no_conflict(frame):
    flight = b.make_flight_file("m", (0, 500, 50), (2500, 500, 50), frame=frame)
    assert get_verdict(flight, LEVEL_TERRAIN) == {None}
    assert get_verdict(flight, EASTBOUND, LEVEL_TERRAIN, b.make_zone_file(ON_THE_LEG)) == "conflict"


def test_an_obstacle_map_of_another_site_is_unknown():
    assert (
        get_verdict(EASTBOUND, b.make_buildings_file(((0, 2000, 9, 2009), {"height": 9}))) == "safe"
    )
    assert get_verdict(
        EASTBOUND, b.make_buildings_file(((0, 90_000, 9, 90_009), {"height": 9}))
    ) == {None}


def test_a_map_with_swapped_axes_is_unknown_beside_a_good_one():
    good = b.make_buildings_file(((0, 90, 9, 99), {"height": 9}))
    swapped = shapely.transform(make_box(*ON_THE_LEG), lambda points: points[:, ::-1])
    assert get_verdict(EASTBOUND, good, make_map(areas=[DrawnArea("a", swapped)])) == {None}
    assert (
        get_verdict(EASTBOUND, good, make_map(areas=[DrawnArea("a", shapely.box(0, 0, 1, 1))]))
        == "safe"
    )


def test_a_low_flight_beyond_a_city_extract_is_unknown():
    def make_city(width_m, height_m):
        boxes = [(east, 50, east + 1, 60) for east in np.linspace(0, width_m, 100)]
        return make_map(buildings=[Building("house", make_box(*box), height_m) for box in boxes])

    assert get_verdict(EASTBOUND, make_city(300, 60)) == {"building_height_m"}
    assert get_verdict(EASTBOUND, make_city(300, 60), building_height_m=20) == "safe"
    assert get_verdict(EASTBOUND, make_city(300, 20)) == "safe"
    assert get_verdict(EASTBOUND, make_city(900, 60)) == "safe"


@pytest.mark.parametrize(("north_m", "expected"), [(20, {None}), (200, "safe")])
def test_an_unread_feature_matters_only_near_a_track(north_m, expected):
    pin = UnknownFact("a pin is not read", shape=shapely.Point(b.to_lat_lon(500, north_m)[::-1]))
    assert get_verdict(EASTBOUND, make_map(unknowns=[pin])) == expected


def test_an_unknown_matters_only_to_vehicles_that_depend_on_it():
    later = b.make_flight_file("later", (500, -200, 50), (500, 200, 50), wait_s=300)
    above = b.make_flight_file("above", (500, -380, 80), (500, 200, 80))
    beside = b.make_flight_file("beside", (0, 100, 50), (1000, 100, 50))
    for affects, dependent in [("timing", later), ("height", above)]:
        site = make_map(unknowns=[UnknownFact("unstated", "speed_mps", affects=affects)])
        for other in (later, above, beside):
            expected = {"speed_mps"} if other is dependent else "safe"
            assert get_verdict(EASTBOUND, other, site) == expected


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"upper": (140, "WGS84")}, {"geoid_offset_m"}),
        ({"upper": (20, "WGS84")}, "safe"),  # Under the flight at any geoid offset.
        ({"upper": (500, "WGS84")}, "conflict"),
        ({"lower": (300, "WGS84")}, "safe"),
    ],
)
def test_a_zone_in_another_frame(limits, expected):
    assert get_verdict(EASTBOUND, b.make_zone_file(ON_THE_LEG, **limits)) == expected


def test_a_polygon_beside_a_path_is_obeyed_unless_authorised():
    flight = replace(EASTBOUND, areas=[DrawnArea("field", make_box(*ON_THE_LEG))])
    assert get_verdict(flight) == "conflict"
    assert get_verdict(flight, authorised_zones=["field"]) == "safe"


def test_one_keep_in_does_not_cancel_another():
    fences = [
        Fence("around", make_box(-99, -99, 1100, 99), keep_in=True),
        Fence("elsewhere", make_box(0, 500, 99, 599), keep_in=True),
    ]
    for fence_count, expected in [(1, "safe"), (2, "conflict")]:
        mission = replace(EASTBOUND.missions[0], fences=fences[:fence_count])
        assert get_verdict(replace(EASTBOUND, missions=[mission])) == expected


def test_the_building_height_does_not_shorten_a_mast():
    mast = Building("m", make_box(*ON_THE_LEG), None, "mast")
    assert get_verdict(EASTBOUND, make_map(buildings=[mast]), building_height_m=5) == "conflict"


def test_separation_without_position_error_is_the_distance_between_tracks(tmp_path):
    (path := tmp_path / "m.waypoints").write_text(b.format_wpl([b.make_wpl_row(22, 0, 0, 30)]))
    required_m = []
    for separation_m in (1, 6, 7, 10, 30):
        arguments = [str(path), "--json", f"--separation={separation_m}"]
        report = json.loads(CliRunner().invoke(check.command, arguments).stdout)
        required_m.append(report["required_separation_m"])
    assert required_m == [1, 6, 7, 10, 30]


def find_violations(files, path_m, radius_m=0, below_m=0, above_m=0):
    rules = SafetyRules(ground_elevation_m=100)
    ground = GroundModel.from_maps(GeoPoint(54, 10), files, rules)
    fences = [fence for file in files for mission in file.missions for fence in mission.fences]
    constraints = FlightConstraints(
        ground, rules, BuildingIndex(files, ground.local_frame), [], fences, path_m[0]
    )
    line = SweptVolume.from_path(path_m)
    volume = SweptVolume(
        line.points_m, line.radii_m + radius_m, line.floors_m - below_m, line.tops_m + above_m
    )
    return constraints.find_violations(path_m, volume=volume)


@pytest.mark.parametrize(
    ("envelope", "expected"),
    [
        ({}, set()),
        ({"below_m": 45}, {"ground"}),
        ({"above_m": 75}, {"ceiling"}),
        ({"radius_m": 25}, {"obstacle"}),
        ({"radius_m": 45}, {"obstacle", "fence"}),
        ({"radius_m": 150}, {"obstacle", "fence", "ground"}),
    ],
)
def test_constraints_apply_to_the_entire_swept_volume(envelope, expected):
    peak = b.make_terrain_file(
        lambda east, north: 100 + 80 * (np.hypot(east - 110, north - 110) < 15)
    )
    site = make_map(
        buildings=[Building("tower", make_box(50, 30, 60, 40), 90)],
        missions=[
            replace(EASTBOUND.missions[0], fences=[Fence("f", make_box(0, -90, 9, -45), False)])
        ],
    )
    path_m = np.array([[0, 0, 150.0], [200, 0, 150]])
    assert {
        violation.rule for violation in find_violations([peak, site], path_m, **envelope)
    } == expected


@pytest.mark.parametrize(("north_m", "expected"), [(-1, {"ground"}), (-3, set())])
def test_a_cliff_within_the_position_error_is_a_conflict(north_m, expected):
    cliff = b.make_terrain_file(
        lambda east, north: np.where(north > 10, 400, 100)
    )  # It rises from y=10.
    path_m = np.array([[0, 10 + north_m, 108.0], [200, 10 + north_m, 108]])
    assert {violation.rule for violation in find_violations([cliff], path_m)} == expected


@given(st.integers(0, 2**32))
def test_the_distance_to_a_building_agrees_with_dense_sampling(seed):
    random = np.random.default_rng(seed)
    path_m = random.uniform([-25, -25, 115], [25, 25, 150], (2, 3))
    radius_m = random.choice([0, 4])
    samples_m = np.linspace(*path_m, 4000)
    horizontal_m = np.linalg.norm(np.maximum(np.abs(samples_m[:, :2]) - 10, 0), axis=1)
    sampled_m = np.hypot(
        np.maximum(horizontal_m - radius_m, 0), np.maximum(samples_m[:, 2] - 130, 0)
    ).min()
    site = make_map(buildings=[Building("box", make_box(-10, -10, 10, 10), 30)])
    distances_m = [violation.distance_m for violation in find_violations([site], path_m, radius_m)]
    assert min(sampled_m, 7) - 0.12 <= min([*distances_m, 7]) <= min(sampled_m, 7) + 0.03
