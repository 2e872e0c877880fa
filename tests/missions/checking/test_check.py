import numpy as np
import pytest

from tests.missions import builders as b
from wingline.geo.points import Altitude, AltitudeFrame, GeoPoint
from wingline.missions.checking.check import check_missions
from wingline.missions.formats import read_file
from wingline.missions.model import CanonicalItem, FileContents, Mission

EASTBOUND = b.make_flight_file("east", (0, 0, 50), (1000, 0, 50))
BOX_ON_THE_LEG = (400, -50, 450, 50)


def list_violated_rules(*files, **rules):
    return [violation.rule for violation in check_missions(files, **rules).conflicts]


def make_northbound(height_m=50, **options):
    """Return a flight that crosses `EASTBOUND` at 90% of both legs."""
    return b.make_flight_file("north", (900, -900, height_m), (900, 100, height_m), **options)


def make_path_file(name, frame, height_m, *points_m):
    positions = [
        GeoPoint(*b.to_lat_lon(*point_m), Altitude(height_m, frame)) for point_m in points_m
    ]
    items, home = (
        [CanonicalItem.from_geo_point(position) for position in positions],
        GeoPoint(*positions[0][:2]),
    )
    return FileContents(name, "test", [Mission(name, items, home, speed_mps=10)])


def test_a_crossing_between_knots_is_found():
    [violation] = check_missions([EASTBOUND, make_northbound()], max_delay_s=0).conflicts
    assert violation.vehicles == ("east", "north")
    assert violation.geo_point[:2] == pytest.approx(b.to_lat_lon(900, 0), abs=1e-6)
    assert (violation.time_s, violation.distance_m) == (
        pytest.approx(119, abs=3),
        pytest.approx(0, abs=0.01),
    )


def test_the_tolerable_delay_is_reported():
    files = [EASTBOUND, make_northbound(wait_s=35)]
    report = check_missions(files, max_delay_s=0)
    # The time windows of both vehicles take up part of the 35 s between them.
    assert report.conflicts == [] and 3 < report.tolerable_delay_s < 20
    assert "if east is" in str(check_missions(files, max_delay_s=20).conflicts[0])


def test_a_goal_where_another_hovers_names_both():
    hovering = b.make_flight_file("hover", (1000, 200, 50), (1000, 0, 50))
    [violation] = check_missions([EASTBOUND, hovering]).conflicts
    assert violation.vehicles == ("east", "hover")


def test_pads_at_different_elevations_are_compared_in_one_frame():
    assert list_violated_rules(EASTBOUND, make_northbound(50, elevation_m=130)) == []
    assert list_violated_rules(EASTBOUND, make_northbound(20, elevation_m=130, wait_s=12)) == [
        "separation"
    ]


def test_a_placeholder_home_at_zero_provides_no_separation():
    high = b.make_flight_file("high", (0, 0, 50), (1000, 0, 50), elevation_m=480)
    assert list_violated_rules(
        high, b.make_flight_file("zero", (0, 30, 50), (1000, -3, 50), elevation_m=0)
    ) == [
        "separation",
        "unknown",
    ]


def test_an_unknown_geoid_offset_is_never_guessed():
    sea, ellipsoid = (
        make_path_file(f.value, f, 150, (0, 0), (900, 0)) for f in list(AltitudeFrame)[:2]
    )
    assert "cannot be compared" in str(check_missions([sea, ellipsoid]).conflicts[0])
    assert check_missions([sea, ellipsoid], geoid_offset_m=40).unknowns  # Both pads are unknown.
    [unknown] = check_missions([ellipsoid, b.make_terrain_file(lambda east, north: 100)]).unknowns
    assert str(unknown).endswith("give `geoid_offset_m`")


def test_heights_above_terrain_need_the_terrain():
    mixed = b.make_wpl_file(
        "m", [b.make_wpl_row(22, 0, 0, 30), b.make_wpl_row(16, 900, 0, 30, b.FRAME_TERRAIN)]
    )
    assert "terrain map" in str(check_missions([mixed]).unknowns[0])
    ridge = b.make_terrain_file(lambda east, _: 100 + 60 * np.exp(-(((east - 450) / 100) ** 2)))
    assert list_violated_rules(mixed, ridge) == []
    assert list_violated_rules(EASTBOUND, ridge) == ["ground"]


def test_a_terrain_void_is_unknown():
    with_void = b.make_terrain_file(lambda east, _: np.where(abs(east - 500) < 30, np.nan, 100))
    assert list_violated_rules(EASTBOUND, with_void) == ["unknown terrain"]


def test_the_ceiling_is_above_the_ground():
    valley = b.make_terrain_file(lambda east, _: np.where(abs(east - 500) < 100, 20, 100))
    assert list_violated_rules(EASTBOUND, valley) == ["ceiling"]
    assert list_violated_rules(EASTBOUND, valley, ceiling_m=135) == []


def test_an_unknown_building_height_blocks_unless_one_is_given():
    unknown = b.make_buildings_file((BOX_ON_THE_LEG, {}))
    assert list_violated_rules(EASTBOUND, unknown) == ["obstacle"]
    assert list_violated_rules(EASTBOUND, unknown, building_height_m=25) == []
    [violation] = check_missions(
        [EASTBOUND, b.make_buildings_file((BOX_ON_THE_LEG, {"height": 46}))]
    ).conflicts
    assert violation.distance_m == pytest.approx(4)


@pytest.mark.parametrize(
    ("details", "expected"),
    [
        ({}, ["zone"]),
        ({"lower": (60, "AGL")}, []),
        ({"lower": (51, "AGL")}, ["zone"]),
        ({"upper": (140, "AMSL")}, []),
        ({"upper": (140, "WGS84")}, ["zone"]),
        ({"restriction": "NO_RESTRICTION"}, []),
        ({"applicability": [{"endDateTime": "2020-01-01T00:00:00Z"}]}, []),
        ({"applicability": [{"endDateTime": "2999-01-01T00:00:00Z"}]}, ["zone"]),
    ],
)
def test_a_zone_applies_by_its_limits_restriction_and_dates(details, expected):
    zone = b.make_zone_file(BOX_ON_THE_LEG, **details)
    assert list_violated_rules(EASTBOUND, zone) == expected
    assert list_violated_rules(EASTBOUND, zone, authorised_zones=["Z1"]) == []


def test_a_zone_above_sea_level_blocks_a_flight_of_unknown_elevation():
    relative = make_path_file("m", AltitudeFrame.HOME, 50, (0, 0), (900, 0))
    assert list_violated_rules(relative, b.make_zone_file(BOX_ON_THE_LEG, lower=(200, "AMSL"))) == [
        "zone"
    ]


@pytest.mark.parametrize(("command", "radius_m", "expected"), [(5003, 900, 1), (5003, 1100, 0)])
def test_a_fence_file_applies_to_every_mission(command, radius_m, expected):
    fence = b.make_wpl_file("fence", [b.make_wpl_row(command, 0, 0, params=(radius_m, 0, 0, 0))])
    assert list_violated_rules(EASTBOUND, fence) == ["fence"] * expected


def test_a_public_mission_crosses_its_own_fence(shared):
    assert "fence" in list_violated_rules(
        read_file(shared / "data/missions/px4_geofence_avoid.plan")
    )


def test_missions_on_other_continents_are_each_checked(shared):
    far = read_file(shared / "data/missions/ardupilot_jump_zero_coords.txt")
    assert list_violated_rules(far, EASTBOUND, make_northbound()) == ["separation"]
