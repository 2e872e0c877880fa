import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely
from click.testing import CliRunner

from tests.missions import builders as b
from tests.missions import search_cases as cases
from wingline.cli.mission import command
from wingline.errors import InputError, NoPlanError, RefusalError, UnverifiedError
from wingline.execution.plans.sortie import load_sortie_plan
from wingline.fleet.incident import Incident
from wingline.missions.checking.check import check_missions
from wingline.missions.flight.planner import plan_flight
from wingline.missions.formats import read_files
from wingline.missions.uploading.requests import read_upload_requests

pytestmark = pytest.mark.slow

SETTINGS = {"drones": 3, "altitude_m": 60, "speed_mps": 8, "pads": [b.make_pad(300, -60)]}
FIELD = cases.SearchCase(shapely.box(0, 0, 600, 400), SETTINGS | {"ground_elevation_m": 200})


def plan_case(case, *maps, **settings):
    return plan_flight([*case.files, *maps], **case.settings | settings)


def list_pads(flight):
    return [vehicle["pad"] for vehicle in flight.report["vehicles"]]


def measure_heights_m(case, tracks):
    """Return the heights above the ground of the samples that are over the area."""
    samples_m = np.vstack([cases.sample_track(track, 10) for track in tracks])
    samples_m = samples_m[shapely.contains_xy(case.area_m, samples_m[:, :2])]
    degrees = np.column_stack(b.to_lat_lon(*samples_m[:, :2].T)[::-1])
    return samples_m[:, 2] - case.terrain.terrain.sample_elevations_m(degrees)


@pytest.fixture(scope="module")
def several_sorties():
    return plan_case(FIELD, endurance_min=6.5)


@pytest.fixture(scope="module", params=range(5))
def random_search(request):
    case = cases.generate_case(request.param, 380)
    flight = plan_case(case)
    return case, flight, cases.measure_search(case, flight)


def test_a_random_area_is_covered(random_search):
    assert random_search[2]["coverage"] > 0.99


def test_no_path_enters_a_hole_or_a_keep_out(random_search):
    assert random_search[2]["closed_m"] == 0


def test_entire_paths_are_separated(random_search):
    assert random_search[2]["path_gap_m"] >= 10


def test_each_sortie_keeps_the_reserve(random_search):
    case, _, metrics = random_search
    assert max(metrics["durations_min"]) <= 0.8 * case.settings["endurance_min"]


def test_each_sortie_passes_the_check(random_search):
    case, flight, _ = random_search
    rules = {"ground_elevation_m": case.settings.get("ground_elevation_m")}
    for sortie in flight.sorties:
        files = b.read_exported_files(sortie, ".waypoints")
        assert check_missions([*files, *case.files[1:]], **rules).is_safe


def test_pads_and_return_altitudes_are_the_same_in_each_sortie(several_sorties):
    first, *others = (
        [(vehicle["pad"], vehicle["return_altitude_m"]) for vehicle in sortie.report["vehicles"]]
        for sortie in several_sorties.sorties
    )
    assert others
    assert all(other == first[: len(other)] for other in others)


def test_each_sortie_is_saved_as_a_flight_that_can_be_flown(several_sorties, tmp_path):
    several_sorties.save(tmp_path)
    assert len(read_upload_requests([tmp_path / "sortie-1"], [])) == 3
    assert load_sortie_plan(tmp_path / "sortie-2")
    assert not list(tmp_path.glob("drone-*"))


def test_an_upload_of_several_sorties_asks_for_one(several_sorties, tmp_path):
    several_sorties.save(tmp_path)
    with pytest.raises(InputError, match="sortie-1"):
        read_upload_requests([tmp_path], [])


@pytest.mark.parametrize("pattern", ["split", "abreast"])
def test_missions_point_the_gimbal_and_trigger_the_camera(pattern):
    flight = plan_case(FIELD, drones=1, search_pattern=pattern)
    for suffix in (".plan", ".waypoints"):
        items = b.read_exported_files(flight, suffix)[0].routes[0].items
        commands = [(item.command, item.params[0]) for item in items if item.command > 200]
        assert commands == [(205, -90), (206, pytest.approx(31.2, abs=0.1)), (206, 0), (205, 0)]


def test_the_last_known_position_is_searched_first():
    latitude_deg, longitude_deg = b.to_lat_lon(80, 330)
    position = {"latitude_deg": latitude_deg, "longitude_deg": longitude_deg}
    flight = plan_case(FIELD, endurance_min=6.5, last_known_position=position)
    times_s = np.arange(0, 110)  # The climb, and 450 m at 8 m/s.
    gaps_m = [
        np.hypot(*(np.interp(times_s, t[:, 0], t[:, i]) - m for i, m in ((1, 80), (2, 330)))).min()
        for t in cases.read_tracks(flight.sorties[0])
    ]
    assert min(gaps_m) < 34


@pytest.mark.parametrize(("overlap", "max_radius_m"), [(0.2, 10), (0, 2)])
def test_corners_are_cut_by_no_more_than_the_overlap(overlap, max_radius_m):
    flight = plan_case(FIELD, drones=1, overlap=overlap, formats=["plan"])
    items = b.read_exported_files(flight, ".plan")[0].routes[0].items
    holds_s, radii_m = np.array([item.params[:2] for item in items if item.command == 16]).T
    assert (holds_s.min(), radii_m.max()) == (0, max_radius_m)
    assert radii_m[[0, -1]].tolist() == [2, 2]  # Over the pad.


def test_level_ground_is_searched_at_the_altitude():
    [track] = cases.read_tracks(
        plan_case(replace(FIELD, area_m=shapely.box(0, 0, 90, 90)), drones=1)
    )
    assert track[:, 3].max() == pytest.approx(260)


def test_lanes_follow_the_terrain():
    case = replace(FIELD, terrain=cases.make_hills(30, 130, 170), settings=SETTINGS | {"drones": 1})
    heights_m = measure_heights_m(case, cases.read_tracks(plan_case(case, terrain_tolerance_m=8)))
    assert heights_m.min() > 60 - 8.5
    assert np.percentile(heights_m, 80) < 60 + 8.5  # A transit may fly higher.


def test_slopes_are_passed_only_if_gentle_at_the_commanded_speed():
    case = replace(FIELD, terrain=cases.make_hills(30, 130, 170), settings=SETTINGS | {"drones": 1})
    flight = plan_case(case, speed_mps=12, max_airspeed_mps=9, formats=["plan"])
    items = [
        i for i in b.read_exported_files(flight, ".plan")[0].routes[0].items if i.command == 16
    ]
    rows = np.array(
        [(*b.LOCAL_PROJECTION(i.longitude_deg, i.latitude_deg), i.altitude_m) for i in items]
    )
    moves_m = np.diff(rows, axis=0)[[item.params[0] == 0 for item in items[1:]]]
    assert len(moves_m)
    assert (-moves_m[:, 2] * 12 < 1.5 * np.hypot(*moves_m[:, :2].T)).all()


def test_lanes_follow_the_edge_of_a_keep_out():
    case = replace(FIELD, keep_outs_m=(shapely.Point(300, 220).buffer(110),))
    metrics = cases.measure_search(case, plan_case(case))
    assert (metrics["coverage"] > 0.997, metrics["closed_m"]) == (True, 0)


def test_a_search_avoids_a_tower_and_passes_under_a_zone():
    tower = b.make_buildings_file(((280, 180, 320, 220), {}))
    zone = b.make_zone_file((0, 0, 200, 400), lower=(70, "AGL"))
    assert plan_case(FIELD, tower, zone).report["coverage"] > 0.99  # The tower is 0.7%.


def test_the_remainder_is_planned_from_the_same_pads(several_sorties):
    searched = cases.to_degrees(shapely.box(-50, -50, 450, 450))
    flight = plan_case(FIELD, drones=2, searched_area=searched)
    remainder = replace(FIELD, area_m=shapely.box(450, 0, 600, 400))
    metrics = cases.measure_search(remainder, flight)
    assert (metrics["coverage"] > 0.99, metrics["efficiency"] > 0.3) == (True, True)
    assert list_pads(flight) == list_pads(several_sorties.sorties[0])[:2]


def test_the_command_plans_the_remainder_of_an_incident(tmp_path):
    area_path = b.EXAMPLES_DIRECTORY / "search_area.kml"
    with Incident(tmp_path / "search.incident", create=True) as incident:
        incident.add_searched_area(shapely.box(9.99, 53.99, 10.009, 54.01), 0.05)
    options = "--pad 54,10.01 --ground-elevation 12 --drones 1 --altitude 60 --json --searched"
    arguments = [str(area_path), "-o", str(tmp_path), *options.split()]
    result = CliRunner().invoke(command, [*arguments, str(tmp_path / "search.incident")])
    assert json.loads(result.stdout)["coverage"] > 0.99
    [route] = read_files([tmp_path / "drone-1.csv"])[0].routes
    assert min(item.longitude_deg for item in route.items) > 10.008


@pytest.mark.parametrize(
    ("settings", "error", "reason"),
    [
        ({"endurance_min": 4}, RefusalError, r"% of the area is out of range.*`pads`"),
        ({"altitude_m": 130}, NoPlanError, "ceiling of 120 m"),
        ({"searched_area": shapely.box(9, 53, 11, 55)}, RefusalError, "nothing to plan"),
        ({"searched_area": "north field"}, InputError, "not a geometry"),
        ({"searched_area": "POINT (10 54)", "search_pattern": "abreast"}, InputError, "split"),
    ],
)
def test_a_refused_search_gives_the_cause(settings, error, reason):
    with pytest.raises(error, match=reason):
        plan_case(FIELD, **settings)


def test_an_area_over_unknown_terrain_is_not_planned():
    terrain = b.make_terrain_file(lambda east, _: np.where(east > 450, np.nan, 200))
    with pytest.raises(UnverifiedError, match="terrain"):
        plan_case(replace(FIELD, terrain=terrain, settings=SETTINGS))


def test_rome_is_searched_in_two_sorties(shared, tmp_path):
    area_path = Path(__file__).parents[1] / "cases/search-rome/area.kml"
    files = read_files([area_path], [shared / "data/terrain/rome_srtm30.tif"])
    pads = [{"latitude_deg": 41.95356, "longitude_deg": 12.425872}]
    plan_flight(files, **SETTINGS | {"drones": 4, "pads": pads}, endurance_min=25).save(tmp_path)
    judge = [sys.executable, shared / "judge/judge_search.py", area_path, tmp_path, "60"]
    score = json.loads(subprocess.check_output(judge))
    assert (score["sortie_count"], score["inside_holes_m"]) == (2, 0)
    assert score["coverage"] >= 0.99
    assert score["efficiency"] >= 0.74
    assert score["max_sortie_min"] <= 20
    assert score["airborne_min"] <= 33
