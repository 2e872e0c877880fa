import math
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import flight_model
from tests.missions import builders as b
from wingline.errors import InputError
from wingline.geo.points import GeoPoint
from wingline.missions.checking.ground import GroundModel
from wingline.missions.checking.separation import measure_separation
from wingline.missions.checking.tracks import build_tracks
from wingline.missions.interpreter import (
    execute_mission,
    list_executed_steps,
    list_initial_commands,
)
from wingline.missions.settings import SafetyRules

TAKEOFF, RETURN = b.make_wpl_row(22, 0, 0, 20), b.make_wpl_row(20)
OUTBOUND = b.make_wpl_row(16, 300, 0, 20)


def build_mission(*rows, **fields):
    return replace(b.make_wpl_file("m", [TAKEOFF, *rows]).routes[0], **fields)


def build_track(mission, **settings):
    rules = SafetyRules(**settings)
    return build_tracks([mission], GroundModel.from_maps(mission.home, [], rules), rules, [])[0]


def build_speed_row(speed_type, speed_mps):
    return b.make_wpl_row(178, params=(speed_type, speed_mps, -1, 0))


def test_a_mission_that_names_no_autopilot_is_predicted_for_each():
    mission = build_mission(OUTBOUND, autopilot=None)
    px4, ardupilot = build_track(mission).candidates
    assert (px4.autopilot_model, ardupilot.autopilot_model) == ("px4", "ardupilot")
    assert px4.duration_s > ardupilot.duration_s + 25
    assert [
        track.autopilot_model for track in build_track(mission, autopilot="px4").candidates
    ] == ["px4"]


@pytest.mark.parametrize(
    ("model", "row", "expected_mps"),
    [
        ("ardupilot", build_speed_row(2, 1), (7, 1, None)),
        ("ardupilot", build_speed_row(3, 1), (7, None, 1)),
        ("ardupilot", build_speed_row(1, -2), (7, None, None)),
        ("px4", build_speed_row(2, 1), (1, None, None)),
        ("px4", build_speed_row(1, -1), (None, None, None)),
        (None, build_speed_row(1, -1), (7, None, None)),
    ],
)
def test_speed_items_are_interpreted_per_autopilot(model, row, expected_mps):
    step = execute_mission(build_mission(build_speed_row(1, 7), row, OUTBOUND), model).steps[-1]
    assert (step.speed_mps, step.climb_rate_mps, step.descent_rate_mps) == expected_mps


def test_only_ardupilot_restarts_an_inner_loop():
    loops = b.make_wpl_row(177, params=(2, 1, 0, 0)), b.make_wpl_row(177, params=(2, 1, 0, 0))
    mission = build_mission(OUTBOUND, *loops)
    assert [len(execute_mission(mission, model).steps) for model in ("ardupilot", "px4")] == [5, 4]


def test_payload_items_stay_with_the_step_before_them():
    gimbal, trigger = b.make_wpl_row(205), b.make_wpl_row(206, params=(25, 0, 0, 0))
    mission = b.make_wpl_file(
        "m", [gimbal, TAKEOFF, OUTBOUND, build_speed_row(1, 5), trigger]
    ).routes[0]
    assert [item.command for item in list_initial_commands(mission)] == [205]
    assert [
        [item.command for item in step.payload_commands] for step in list_executed_steps(mission)
    ] == [
        [],
        [206],
    ]


@pytest.mark.parametrize(
    ("autopilot", "settings", "expected_m"),
    [("px4", {}, 30), ("ardupilot", {}, 20), ("ardupilot", {"return_altitude_m": 60}, 60)],
)
def test_a_return_climbs_to_the_return_altitude(autopilot, settings, expected_m):
    track = build_track(build_mission(OUTBOUND, RETURN, autopilot=autopilot), **settings)
    assert track.positions_m[:, 2].max() == 100 + expected_m and not track.unknowns
    assert track.positions_m[-1] == pytest.approx((0, 0, 100), abs=1e-3)


def test_loiter_to_altitude_flies_level_before_it_climbs():
    points_m = build_track(build_mission(b.make_wpl_row(31, 300, 0, 80))).positions_m
    assert points_m[points_m[:, 0] < 299, 2].max() == 120


def test_an_endless_patrol_occupies_its_loop_at_any_later_time():
    loop = OUTBOUND, b.make_wpl_row(16, 300, 200, 20), b.make_wpl_row(16, 100, 200, 20)
    mission = build_mission(*loop, b.make_wpl_row(177, params=(2, -1, 0, 0)))
    assert build_track(mission).duration_s == math.inf
    with pytest.raises(InputError, match="repeats for ever"):
        list_executed_steps(mission)

    def count_encounters(east_m, north_m):
        late = b.make_flight_file("late", (east_m, -500, 20), (east_m, north_m, 20), wait_s=20_000)
        tracks = build_tracks(
            [mission, *late.routes],
            GroundModel.from_maps(mission.home, [], SafetyRules()),
            SafetyRules(),
            [],
        )
        return len(measure_separation(tracks, 10, 3, 0).encounters)

    # The first is on the leg that closes the loop, and the second on the leg that leads to it.
    assert count_encounters(200, 100) and not count_encounters(150, 0)


@pytest.mark.parametrize(
    "rows",
    [
        [b.make_wpl_row(93, params=(-1, 12, 0, 0))],
        [b.make_wpl_row(93, params=(0, 0, 0, 0))],
        [b.make_wpl_row(21, 300, 0), b.make_wpl_row(22, 300, 0, 20)],
    ],
)
def test_a_wait_of_unknown_length_leaves_no_latest_time(rows):
    track = build_track(build_mission(OUTBOUND, *rows, b.make_wpl_row(16, 600, 0, 20)))
    east_m, latest_s = track.positions_m[:, 0], track.envelope.latest_s
    assert np.isfinite(latest_s[east_m < 299]).all() and np.isinf(latest_s[east_m > 301]).all()


@pytest.mark.parametrize(
    ("rows", "fields", "settings", "expected"),
    [
        ([b.make_wpl_row(176)], {}, {}, ("command 176", None, "path")),
        (
            [b.make_wpl_row(112), build_speed_row(1, 2)],
            {},
            {},
            ("after a condition", None, "timing"),
        ),
        (
            [RETURN],
            {"rally_points": [GeoPoint(*b.to_lat_lon(300, 90))]},
            {},
            ("rally", None, "path"),
        ),
        ([RETURN], {"is_dji": True}, {}, ("remote controller", "return_altitude_m", "path")),
        ([], {}, {"wind_mps": 12}, ("cannot hold", "max_airspeed_mps", "path")),
    ],
)
def test_unmodelled_behaviour_is_unknown(rows, fields, settings, expected):
    [unknown] = build_track(build_mission(OUTBOUND, *rows, **fields), **settings).unknowns
    assert expected[0] in unknown.description and (unknown.setting, unknown.affects) == expected[1:]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "wind_mps"),
    [
        ("ardupilot-helsinki-11", 0),
        ("ardupilot-harbour-wind", flight_model.RECORDED_WIND_MPS),
        ("px4-harbour-1.17-low-drag", 0),
        ("px4-harbour-1.18", 0),
    ],
)
def test_recorded_flights_stay_within_their_envelopes(shared, name, wind_mps):
    rules = SafetyRules(wind_mps=wind_mps)
    recording = flight_model.load_recordings(shared / "data" / "flights" / name, rules)[2]
    assert flight_model.measure_excursions_m(recording).max() < rules.position_error_m
    if not wind_mps:
        flown_s = flight_model.find_touchdown_s(recording)
        assert recording.track.duration_s == pytest.approx(flown_s, rel=0.04)
