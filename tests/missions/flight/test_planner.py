import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
import shapely

from tests.missions import builders as b
from tests.missions.builders import make_pad
from wingline.errors import InputError, NoPlanError, RefusalError, UnverifiedError
from wingline.missions.checking.check import check_missions
from wingline.missions.checking.separation import measure_separation
from wingline.missions.flight.planner import plan_flight
from wingline.missions.formats import read_file

DOGLEG = b.make_flight_file("route", (0, 0, 40), (600, 0, 40), (600, 500, 50))
STRAIGHT = b.make_flight_file("route", (0, 0, 40), (1000, 0, 40))
OVERHEAD_ZONE = b.make_zone_file((-2000, -2000, 2000, 2000), lower=(50, "AGL"))


def plan_and_check(files, **settings):
    """Return the planned flight and its tracks, after checking a mix of its file formats."""
    flight = plan_flight(files, **settings)
    by_format = [
        b.read_exported_files(flight, suffix) for suffix in (".plan", ".waypoints", ".kmz", ".csv")
    ]
    mixed = [by_format[index % 4][index] for index in range(len(by_format[0]))]
    report = check_missions([*mixed, *files[1:]], ceiling_m=120)
    assert report.conflicts == []
    assert measure_separation(report.tracks, 10, math.inf, 0).encounters == []
    return flight, report.tracks


def find_position_at(track, east_m):
    times_s = np.arange(0, track.times_s[-1], 0.05)
    return track.position_at(times_s[np.argmax(track.position_at(times_s)[:, 0] >= east_m)])


def sample_formation_at(tracks, east_m):
    times_s = np.arange(0, tracks[0].times_s[-1], 0.05)
    time_s = times_s[np.argmax(tracks[0].position_at(times_s)[:, 0] >= east_m)]
    return np.array([track.position_at(time_s) for track in tracks])


@pytest.fixture(scope="module")
def dogleg_flight():
    return plan_and_check([DOGLEG], drones=5)


def test_each_vehicle_lands_on_its_pad(dogleg_flight):
    for track in dogleg_flight[1]:
        np.testing.assert_allclose(track.positions_m[-1], track.positions_m[0], atol=0.02)


def test_the_leader_passes_each_waypoint(dogleg_flight):
    _, tracks = dogleg_flight
    for waypoint_m in [(600, 0, 140), (600, 500, 150)]:
        assert np.linalg.norm(tracks[0].positions_m - waypoint_m, axis=1).min() < 0.05


def test_trajectories_match_the_exported_missions(dogleg_flight):
    flight, _ = dogleg_flight
    tracks = check_missions(b.read_exported_files(flight, ".plan")).tracks
    assert flight.altitude_frame == "sea_level"
    assert flight.local_frame.origin[:2] == pytest.approx((54, 10))
    for trajectory, track in zip(flight.trajectories, tracks, strict=True):
        expected_m = track.position_at(trajectory.times_s)
        np.testing.assert_allclose(trajectory.positions_m, expected_m, atol=0.1)


def test_followers_fly_in_their_slots(dogleg_flight):
    flight, _ = dogleg_flight
    vee_m = np.array([[0, 0, 0], [-1, 1, 0], [-1, -1, 0], [-2, 2, 0], [-2, -2, 0]]) * 20 / 2**0.5
    # The holds are timed for one autopilot, and `tracks` mixes three.
    flown_m = sample_formation_at(
        check_missions(b.read_exported_files(flight, ".plan")).tracks, 300
    )
    np.testing.assert_allclose(flown_m - flown_m[0], vee_m, atol=6)


def test_return_altitudes_are_separated(dogleg_flight):
    vehicles = dogleg_flight[0].report["vehicles"]
    assert np.diff([vehicle["return_altitude_m"] for vehicle in vehicles]).min() >= 10


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_random_paths_are_separated_at_any_delay(seed):
    random = np.random.default_rng(seed)
    points = random.uniform([-300, -300, 15], [300, 300, 118], (random.integers(1, 6), 3))
    formation = ["vee", "line", "column", "grid", "ring"][seed % 5]
    settings = {"drones": 2 + seed // 2, "formation": formation, "speed_mps": 6 + seed}
    _, tracks = plan_and_check(
        [b.make_flight_file("r", *points)], ground_elevation_m=100, **settings
    )
    paths_m = [track.position_at(np.arange(0, track.times_s[-1], 1)) for track in tracks]
    for first_m, second_m in itertools.combinations(paths_m, 2):
        assert np.linalg.norm(first_m[:, None] - second_m, axis=2).min() >= 6 + 2 + 2


@pytest.mark.parametrize(
    "pads_m",
    [
        [(0, 0), (0, 10.2), (0, -10.2)],
        [(0, 0), (0, -15), (0, 15)],
        [(0, 0), (11, 0), (22, 0), (33, 0)],
        [(0, 0), (12, 0), (0, 12), (12, 12), (24, 0), (24, 12)],
        [(0, 0), (300, 0), (600, 300)],
    ],
    ids=["close", "mirrored", "under the route", "grid", "scattered"],
)
def test_pads_in_any_layout_are_left_and_reached_apart(pads_m):
    _, tracks = plan_and_check([DOGLEG], pads=[make_pad(*pad_m) for pad_m in pads_m], speed_mps=8)
    ends_m = [track.positions_m[-1, :2] for track in tracks]
    np.testing.assert_allclose(ends_m, pads_m, atol=0.05)


def test_a_route_that_crosses_itself_keeps_its_lanes_on_two_levels():
    corners_m = [(0, 0), (600, 0), (600, 300), (300, 300), (300, -300)]
    route = b.make_flight_file("r", *[(*corner_m, 40) for corner_m in corners_m], speed_mps=8)
    flight, tracks = plan_and_check([route], drones=10)
    assert flight.report["formation_share"] == 1
    assert max(track.positions_m[:, 2].max() for track in tracks) < 100 + 40 + 25


def test_survey_lines_closer_than_the_formation_are_flown_in_layers():
    corners_m = [(east_m, 20 * i, 40) for i in range(8) for east_m in (50, 400)[:: (-1) ** i]]
    _, tracks = plan_and_check([b.make_flight_file("r", (0, 0, 40), *corners_m, speed_mps=8)])
    for track in tracks:
        climb_m = np.maximum(np.diff(track.positions_m[:, 2]), 0).sum()
        assert climb_m == pytest.approx(np.ptp(track.positions_m[:, 2]))
    assert tracks[0].positions_m[:, 2].max() == pytest.approx(140)


@pytest.mark.slow
def test_a_column_that_does_not_fit_over_hills_gets_separate_lanes():
    hills = b.make_terrain_file(lambda east, _: 100 + 40 * np.sin(east / 100))
    flight, _ = plan_and_check([STRAIGHT, hills], drones=9, formation="column", altitude_m=50)
    assert any("beside their slots" in warning for warning in flight.report["warnings"])


def test_a_stated_wind_is_planned_for():
    wall = b.make_buildings_file(((400, -80, 500, 80), {}))
    calm, _ = plan_and_check([STRAIGHT, wall], speed_mps=8, endurance_min=10)
    windy = plan_flight([STRAIGHT, wall], speed_mps=8, wind_mps=6)
    assert check_missions([*b.read_exported_files(windy, ".plan"), wall], wind_mps=6).is_safe
    assert calm.report["rules"]["wind_mps"] == 0
    with pytest.raises(RefusalError, match="endurance"):
        plan_flight([STRAIGHT, wall], speed_mps=8, wind_mps=6, endurance_min=10)


def test_a_detour_keeps_the_extra_clearance_where_it_fits():
    _, tracks = plan_and_check(
        [STRAIGHT, b.make_buildings_file(((400, -80, 500, 80), {}))], drones=1, speed_mps=8
    )
    path = shapely.linestrings(tracks[0].positions_m[:, :2])
    assert path.distance(shapely.box(400, -80, 500, 80)) >= 5 + 2 + 3 - 0.02


def test_layers_below_the_route_need_a_known_ground():
    route = b.make_flight_file("r", (0, 0, 100), (1000, 0, 100))
    walls = b.make_buildings_file(((480, 9, 520, 900), {}), ((480, -900, 520, -9), {}))
    with pytest.raises(UnverifiedError, match=r"above the route.*`ground_elevation_m`"):
        plan_flight([route, walls], drones=5)
    plan_and_check([route, walls], drones=5, ground_elevation_m=100)


def test_a_long_flight_without_an_endurance_gets_a_warning():
    def list_warnings(**settings):
        return str(plan_flight([STRAIGHT], drones=1, **settings).report["warnings"])

    assert "`endurance_min`" in list_warnings(speed_mps=2)
    assert "`endurance_min`" not in list_warnings(speed_mps=2, endurance_min=60)
    assert "`endurance_min`" not in list_warnings(speed_mps=8)


def test_camera_commands_follow_their_waypoints_in_each_mavlink_file():
    rows = [b.make_wpl_row(2500), b.make_wpl_row(22, 0, 0, 40), b.make_wpl_row(16, 100, 0, 40)]
    rows += [
        b.make_wpl_row(195, 300, 200, 130, b.FRAME_SEA_LEVEL),
        b.make_wpl_row(530),
        b.make_wpl_row(183),
        b.make_wpl_row(16, 500, 0, 40),
    ]
    pads = [make_pad(0, 0) | {"elevation_m": 100}, make_pad(0, 20) | {"elevation_m": 103}]
    flight, _ = plan_and_check([b.make_wpl_file("r", [*rows, b.make_wpl_row(2501)])], pads=pads)
    for suffix, expected in ((".plan", [2500, 195, 530, 2501]), (".waypoints", [2500, 195, 2501])):
        for contents, roi_height_m in zip(
            b.read_exported_files(flight, suffix), (30, 27), strict=True
        ):
            items = contents.routes[0].items
            commands = [item.command for item in items]
            assert [command for command in commands if command > 178] == expected
            waypoint, roi = items[commands.index(195) - 1 :][:2]
            east_m, _ = b.LOCAL_PROJECTION(waypoint.longitude_deg, waypoint.latitude_deg)
            assert east_m == pytest.approx(100, abs=0.1)
            assert (roi.altitude_m, roi.frame) == (roi_height_m, "home")
    assert all(command in str(flight.report["warnings"]) for command in ("183", "530"))


def test_the_formation_stacks_for_a_gap_and_opens_again():
    walls = b.make_buildings_file(((480, 9, 520, 900), {}), ((480, -900, 520, -9), {}))
    _, tracks = plan_and_check([STRAIGHT, walls], drones=5)
    assert max(abs(find_position_at(track, 500)[1]) for track in tracks) < 1
    assert np.ptp(sample_formation_at(tracks, 800)[:, 1]) > 50


def test_an_open_route_is_planned_without_loading_numba():
    files = f"wingline.read_files([{str(b.EXAMPLES_DIRECTORY / 'eastbound.plan')!r}])"
    code = f"import sys, wingline; wingline.plan_flight({files}); print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_an_about_turn_is_flown():
    _, tracks = plan_and_check(
        [b.make_flight_file("r", (0, 0, 40), (500, 0, 40), (50, 0, 40))], drones=5
    )
    assert min(track.positions_m[:, 0].max() for track in tracks) > 499


@pytest.mark.parametrize(
    "obstacle",
    [
        b.make_zone_file((400, -80, 500, 80)),
        b.make_buildings_file(((400, -80, 500, 80), {})),
        b.make_wpl_file("fence", [b.make_wpl_row(5004, 450, 0, params=(80, 0, 0, 0))]),
    ],
)
def test_the_formation_keeps_its_lanes_on_a_wide_detour(obstacle):
    flight, _ = plan_and_check([STRAIGHT, obstacle], drones=3)
    assert flight.report["formation_share"] == 1


def test_layers_fit_under_a_zone():
    _, tracks = plan_and_check([STRAIGHT, OVERHEAD_ZONE], drones=3)
    assert max(track.positions_m[:, 2].max() for track in tracks) <= 148


def test_layers_that_do_not_fit_under_a_zone_are_refused():
    walls = b.make_buildings_file(((480, 9, 520, 900), {}), ((480, -900, 520, -9), {}))
    with pytest.raises(NoPlanError, match=r"no space.*`drones`"):
        plan_flight([STRAIGHT, OVERHEAD_ZONE, walls], drones=5, ground_elevation_m=100)


def test_level_legs_climb_over_a_hill_and_descend_under_the_ceiling():
    ground = b.make_terrain_file(
        lambda east, _: 100 + 90 * np.sin(np.clip(east / 800, 0, 1) * 2 * np.pi)
    )
    _, tracks = plan_and_check([STRAIGHT, ground], drones=3)
    assert tracks[0].positions_m[:, 2].max() > 197
    assert max(find_position_at(track, 600)[2] for track in tracks) < 131


def test_heights_above_terrain_are_followed():
    route = b.make_flight_file(
        "r", (0, 0, 75), (900, 0, 75), elevation_m=150, frame=b.FRAME_TERRAIN
    )
    _, tracks = plan_and_check(
        [route, b.make_terrain_file(lambda east, _: 150 + 30 * np.sin(east / 100))]
    )
    for east_m in (160, 470):
        height_m = find_position_at(tracks[0], east_m)[2] - 30 * np.sin(east_m / 100)
        assert height_m == pytest.approx(225, abs=4.1)


def test_stated_pads_keep_their_names_and_elevations():
    pads = [
        make_pad(0, north_m) | {"elevation_m": elevation_m, "name": name}
        for north_m, elevation_m, name in [(0, 100, "low"), (-40, 112, "roof")]
    ]
    flight, tracks = plan_and_check([STRAIGHT], pads=pads)
    assert [vehicle["name"] for vehicle in flight.report["vehicles"]] == ["low", "roof"]
    np.testing.assert_allclose(sample_formation_at(tracks, 500)[:, 2], 140, atol=0.02)


@pytest.mark.parametrize("pattern", [pytest.param("split", marks=pytest.mark.slow), "abreast"])
@pytest.mark.parametrize("drones", [1, 4])
def test_a_sweep_passes_a_camera_over_every_point(drones, pattern):
    area = read_file(b.EXAMPLES_DIRECTORY / "search_area.kml")
    pads = [{"latitude_deg": 54, "longitude_deg": 10}]
    flight, tracks = plan_and_check(
        [area],
        pads=pads,
        drones=drones,
        ground_elevation_m=0,
        altitude_m=40,
        camera_fov_deg=70,
        search_pattern=pattern,
    )
    samples_m = np.vstack(
        [track.position_at(np.arange(0, track.times_s[-1], 1.0)) for track in tracks]
    )
    samples_m = samples_m[samples_m[:, 2] < samples_m[:, 2].min() + 40.1]
    corners_m = np.column_stack(
        b.LOCAL_PROJECTION(*np.array(area.areas[0].shape.exterior.coords).T)
    )
    targets_m = np.random.default_rng(0).dirichlet([0.3] * len(corners_m), 300) @ corners_m
    gaps_m = np.linalg.norm(targets_m[:, None] - samples_m[:, :2], axis=2).min(axis=1)
    assert gaps_m.max() <= 40 * np.tan(np.radians(35))
    assert flight.report["coverage"] > 0.999


@pytest.mark.parametrize(
    ("files", "settings", "error", "reason"),
    [
        ([DOGLEG], {"spacing_m": 8}, InputError, "slots of leader and follower-1 are 8 m"),
        ([DOGLEG], {"endurance_min": 2}, RefusalError, r"\d+ m in \d\.\d min.*endurance is 2"),
        ([DOGLEG], {"max_items": 5}, RefusalError, r"needs \d+ items"),
        ([DOGLEG], {"drones": 12}, NoPlanError, "12 return altitudes"),
        ([DOGLEG], {"drone": 2}, InputError, "drone: unknown key"),
        (
            [b.make_flight_file("r", (0, 0, 40), (99, 0, 130))],
            {},
            NoPlanError,
            "10.0 m over the ceiling",
        ),
        (
            [STRAIGHT, b.make_zone_file((900, -50, 1100, 50))],
            {},
            NoPlanError,
            "item 3.*enters zone Z1",
        ),
        (
            [b.make_flight_file("r", (0, 0, 40), (99, 0, 40), frame=b.FRAME_TERRAIN)],
            {},
            UnverifiedError,
            "terrain map",
        ),
        (
            [
                b.make_flight_file("r", (0, 0, 40), (2500, 0, 40)),
                b.make_terrain_file(lambda *_: 100),
            ],
            {},
            UnverifiedError,
            "unknown",
        ),
    ],
)
def test_refusals_give_the_cause(files, settings, error, reason):
    with pytest.raises(error, match=reason):
        plan_flight(files, **settings)


def test_a_walled_in_waypoint_is_refused_naming_the_wall():
    rings = [b.make_rectangle_ring(900, -100, 1100, 100), b.make_rectangle_ring(950, -50, 1050, 50)]
    yard = {"properties": {"name": "yard"}, "geometry": {"type": "Polygon", "coordinates": rings}}
    with pytest.raises(NoPlanError, match="blocked by area yard"):
        plan_flight([STRAIGHT, b.make_json_file("yard.geojson", yard)])
