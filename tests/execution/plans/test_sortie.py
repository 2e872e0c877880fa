import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks.flight_plans import check_as_timed_tracks
from tests.execution.plans.plan_checks import (
    assert_flight_plan_valid,
    compute_speeds_mps,
    measure_miss_m,
)
from wingline.errors import InputError, RefusalError
from wingline.execution.plan_verification import find_path_conflicts
from wingline.execution.plans.sortie import build_sortie_plan, load_sortie_plan
from wingline.geo.points import Altitude, AltitudeFrame, GeoPoint
from wingline.missions.flight.planner import plan_flight
from wingline.missions.flight.request import build_flight_request, resolve_flight_site
from wingline.missions.flight.sortie_export import export_independent_sortie
from wingline.missions.formats import parse_file, read_file, read_files
from wingline.missions.model import CanonicalItem, FileContents, Mission
from wingline.missions.sortie_file import SORTIE_FILE_NAME, parse_sortie
from wingline.planning.formation import compute_slot_errors_m

pytestmark = pytest.mark.slow


def build_plan(files, **settings):
    flight = plan_flight(files, formats=["wpl"], **settings)
    plan = build_sortie_plan(parse_sortie(flight.files[SORTIE_FILE_NAME]))
    assert_flight_plan_valid(plan)
    return plan


def create_route(home, offsets_deg, altitude, commands=()):
    """Return a route through offsets from `home`, with `commands` after its first waypoint."""
    first, *others = (
        CanonicalItem.from_geo_point(GeoPoint(home[0] + north_deg, home[1] + east_deg, altitude))
        for north_deg, east_deg in offsets_deg
    )
    mission = Mission("route", [first, *commands, *others], GeoPoint(*home))
    return FileContents("route", "generated", [mission])


def test_harbour_is_flown_from_pad_to_pad_in_its_slots(harbour, examples):
    assert_flight_plan_valid(harbour)
    assert harbour.duration_s < 0.75 * 699
    assert 7.9 < compute_speeds_mps(harbour).max() <= 8
    assert np.array_equal(harbour.positions_m[:, -1], harbour.pads_m)
    waypoints = (
        (54.001, 10.001, 57),
        (54.006, 10.001, 57),
        (54.006, 10.013, 72),
        (54.0015, 10.013, 57),
    )
    knots = []
    for latitude_deg, longitude_deg, up_m in waypoints:
        point_m = np.append(harbour.local_frame.to_meters([longitude_deg, latitude_deg]), up_m)
        assert measure_miss_m(harbour.positions_m[0], point_m) <= 2.05
        knots.append(np.linalg.norm(harbour.positions_m[0] - point_m, axis=1).argmin())
    assert (compute_speeds_mps(harbour)[:, knots[2] :][:, :40] < 0.01).all()  # The hold of 10 s.
    route_m = harbour.positions_m[:, knots[0] : knots[-1]]
    assert compute_slot_errors_m(route_m, harbour.slots_m).max() < 0.5
    site = read_file(examples / "missions/harbour.yaml")
    site.missions[0].items.clear()  # Its fences and obstacles remain.
    report = check_as_timed_tracks(harbour, [site], ground_elevation_m=12)
    assert report.is_safe and {"fences", "obstacles"} <= set(report.to_dict()["covered"])


def test_city_route_passes_the_check_against_the_original_map(shared):
    route = shared / "data/flights/ardupilot-helsinki-11/route.yaml"
    files = read_files([route], [shared / "data/buildings/helsinki_osm.geojson"])
    plan = build_plan(files)
    assert plan.duration_s < 0.75 * 669
    assert check_as_timed_tracks(plan, files[1:], ground_elevation_m=10).is_safe
    assert any("keeps its slots for only" in warning for warning in plan.warnings)


def test_stored_terrain_matches_the_original_map(shared):
    site = read_file(shared / "data/terrain/rome_srtm30.tif")
    route = create_route(
        (41.92, 12.445), [(0.002, 0), (0.004, 0.003)], Altitude(25, AltitudeFrame.TERRAIN)
    )
    plan = build_plan([route, site], drones=3, speed_mps=8)
    expected_m = site.terrain.sample_elevations_m(plan.local_frame.to_degrees(plan.positions_m))
    assert np.abs(plan.airspace.sample_ground_m(plan.positions_m) - expected_m).max() < 0.01
    assert check_as_timed_tracks(plan, [site]).is_safe


@pytest.mark.parametrize(
    "settings",
    [
        {"drones": 1},
        {"drones": 3, "formation": "column"},
        {"drones": 5, "formation": "ring"},
        {"drones": 3, "formation": "line", "spacing_m": 10.3},  # Too close for paths to cross.
    ],
    ids=str,
)
def test_camera_command_is_keyed_to_its_waypoint(settings):
    trigger = CanonicalItem(206, (25, 0, 1, 0), frame=AltitudeFrame.HOME)  # As in a WPL file.
    route = create_route(
        (54, 10), [(0.001, 0), (0.001, 0.002)], Altitude(40, AltitudeFrame.HOME), [trigger]
    )
    plan = build_plan([route], speed_mps=8, **settings)
    assert [c.vehicle_index for c in plan.commands] == list(range(settings["drones"]))
    assert {(c.command, c.params[:4]) for c in plan.commands} == {(206, (25, 0, 1, 0))}
    assert {command.frame for command in plan.commands} == {None}
    position_m = plan.get_position_m(0, plan.commands[0].progress_s)
    assert np.linalg.norm(position_m[:2] - plan.local_frame.to_meters([10, 54.001])) < 2.5


def test_search_keeps_entire_paths_apart(examples):
    pads = [{"latitude_deg": 54, "longitude_deg": 10}]
    files = read_files([examples / "missions/search_area.kml"])
    plan = build_plan(files, pads=pads, ground_elevation_m=12, drones=3, altitude_m=90, speed_mps=9)
    assert not np.any(find_path_conflicts(list(plan.positions_m), 10))


@pytest.fixture
def directory(harbour_directory, tmp_path):
    return Path(shutil.copytree(harbour_directory, tmp_path / "flight"))


@pytest.mark.parametrize("name", ["drone-2.plan", "drone-5.waypoints", SORTIE_FILE_NAME])
def test_edited_file_is_refused_by_name(directory, name):
    (directory / name).write_bytes((directory / name).read_bytes() + b" ")
    with pytest.raises(RefusalError, match=f"{name} has changed"):
        load_sortie_plan(directory)


def test_directory_of_the_release_is_refused_with_the_remedy():
    with pytest.raises(RefusalError, match=r"map is unknown.*run `wingline mission` again"):
        load_sortie_plan(Path(__file__).parents[2] / "release/v1/flight")


def test_directory_without_one_sortie_is_refused(directory):
    (directory / SORTIE_FILE_NAME).unlink()
    with pytest.raises(InputError, match=f"cannot read .*{SORTIE_FILE_NAME}"):
        load_sortie_plan(directory)
    (directory / "report.json").write_text(json.dumps({"sorties": [{}, {}]}))
    with pytest.raises(InputError, match=r"holds 2 sorties.*sortie-1"):
        load_sortie_plan(directory)
    with pytest.raises(InputError, match=r"has no report\.json"):
        load_sortie_plan(directory / "missing")


def test_missions_with_paths_of_their_own_are_timed_independently():
    trigger = CanonicalItem(206, (25, 0, 1, 0))
    altitude = Altitude(40, AltitudeFrame.HOME)
    files = [create_route((54, 10), [(0.001, 0), (0.001, 0.002)], altitude, [trigger])]
    settings = {"drones": 2, "speed_mps": 8, "ground_elevation_m": 12, "formats": ["wpl"]}
    flight = plan_flight(files, **settings)
    request = build_flight_request(resolve_flight_site(files, settings))
    names = "drone-1.waypoints", "drone-2.waypoints"
    missions = [parse_file(name, flight.files[name]).routes[0] for name in names]
    exported = export_independent_sortie(request.altitude_band, request.settings, missions, [])
    plan = build_sortie_plan(parse_sortie(exported[SORTIE_FILE_NAME]))
    assert_flight_plan_valid(plan)
    assert not np.any(find_path_conflicts(list(plan.positions_m), 10))
    assert plan.slots_m is None and plan.pads_m[:, 2].tolist() == [12, 12]
    assert plan.touchdown_s[0] != plan.touchdown_s[1]
    (command,) = plan.list_commands(0, 0, plan.duration_s)
    waypoint_m = np.append(plan.local_frame.to_meters([10, 54.001]), 52)
    assert np.linalg.norm(plan.get_position_m(0, command.progress_s) - waypoint_m) < 2.5
