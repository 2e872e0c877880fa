import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wingline.mavlink.autopilots import get_dynamics
from wingline.mavlink.dynamics.legs import LocalWaypoint
from wingline.mavlink.dynamics.motion import predict_motion
from wingline.mavlink.parameters import list_assumed_parameters

MODELS = ["px4", "ardupilot", "dji"]
START_M = (0, 0, 50)


def predict(model, *waypoints, **overrides):
    return predict_motion(START_M, waypoints, get_dynamics(model, **overrides))


def get_duration_s(model, *waypoints, **overrides):
    return predict(model, *waypoints, **overrides).times_s[-1]


def build_waypoint(east_m, north_m, up_m=50, speed_mps=8, hold_s=0, **options):
    return LocalWaypoint((east_m, north_m, up_m), speed_mps, hold_s, **options)


def generate_waypoints(random):
    """A coarse grid gives repeated points, reversals, and level and vertical legs."""
    scale_m = random.choice([0.3, 5, 100])
    actions = ["fly"] * 6 + ["spline", "spline", "orbit", "wait", "terrain", "takeoff", "land"]
    return [
        LocalWaypoint(
            tuple((random.integers(-1, 2, 3) * [scale_m, scale_m, 7.0] + START_M).tolist()),
            float(random.choice([0.5, 5, 20])),
            float(random.choice([0, 0, 0.5, 4])),
            str(random.choice(actions)),
            orbit_radius_m=float(random.choice([0, 20])),
            orbit_turns=float(random.choice([-1, 0.5])),
        )
        for _ in range(random.integers(1, 9))
    ]


@given(st.integers(0, 2**32), st.sampled_from(MODELS), st.sampled_from([0, 6, 20]))
def test_the_envelope_contains_the_predicted_flight(seed, model, wind_mps):
    waypoints = generate_waypoints(np.random.default_rng(seed))
    motion = predict(model, *waypoints, wind_mps=wind_mps)
    envelope, times_s = motion.envelope, motion.times_s
    altitudes_m = np.column_stack([motion.positions_m[:-1, 2], motion.positions_m[1:, 2]])
    assert np.isfinite(motion.positions_m).all() and (np.diff(times_s) > 0).all()
    assert (envelope.earliest_s <= times_s).all() and (times_s <= envelope.latest_s).all()
    assert (np.diff([envelope.earliest_s, envelope.latest_s]) >= -1e-9).all()
    assert (envelope.min_altitudes_m <= altitudes_m).all() and (
        altitudes_m <= envelope.max_altitudes_m
    ).all()
    assert (envelope.radii_m >= 0).all() and (np.diff(motion.arrival_times_s) >= 0).all()
    for waypoint in waypoints:
        if waypoint.action != "wait":
            assert np.linalg.norm(motion.positions_m - waypoint.position_m, axis=1).min() < 0.01


@pytest.mark.parametrize(("model", "expected_mps"), [("px4", 5), ("ardupilot", 10)])
def test_the_default_speed_is_the_autopilots(model, expected_mps):
    short_s, long_s = (
        get_duration_s(model, LocalWaypoint((east_m, 0, 50))) for east_m in (500, 1500)
    )
    assert 1000 / (long_s - short_s) == pytest.approx(expected_mps, rel=0.04)


def test_px4_caps_the_commanded_speed():
    waypoint = build_waypoint(6000, 0, speed_mps=20)
    assert get_duration_s("px4", waypoint, max_airspeed_mps=25) == pytest.approx(500, rel=0.02)
    assert get_duration_s("ardupilot", waypoint, max_airspeed_mps=25) < 320


def test_without_max_airspeed_the_time_window_covers_both_speeds():
    envelope = predict("ardupilot", build_waypoint(6000, 0, speed_mps=20)).envelope
    assert envelope.earliest_s[-1] < 310 and envelope.latest_s[-1] > 610


@pytest.mark.parametrize("model", ["px4", "ardupilot"])
def test_a_sharper_corner_takes_longer_and_a_stop_longest(model):
    def get_corner_s(turn_deg, **options):
        turn_rad = math.radians(turn_deg)
        end = build_waypoint(200 + 200 * math.cos(turn_rad), 200 * math.sin(turn_rad))
        return get_duration_s(model, build_waypoint(200, 0, **options), end)

    durations_s = [
        get_corner_s(0),
        get_corner_s(45),
        get_corner_s(135),
        get_corner_s(0, requires_stop=True),
    ]
    assert durations_s == sorted(set(durations_s))
    assert durations_s[0] == pytest.approx(get_duration_s(model, build_waypoint(400, 0)), abs=1)


def test_the_time_window_grows_through_the_flight():
    near, far = (predict("ardupilot", build_waypoint(east_m, 0)) for east_m in (400, 4000))
    near_s, far_s = (m.envelope.latest_s[-1] - m.envelope.earliest_s[-1] for m in (near, far))
    assert far_s > near_s + 0.05 * (far.times_s[-1] - near.times_s[-1])


def test_wind_delays_only_what_needs_more_than_the_top_airspeed():
    out_and_back = build_waypoint(1000, 0, hold_s=1), build_waypoint(0, 0)
    assert predict("px4", *out_and_back, wind_mps=1.5).wind_delay_s == 0
    assert predict("px4", *out_and_back, wind_mps=5, max_airspeed_mps=15).wind_delay_s == 0
    # One leg is flown at 10 - 5 m/s in place of 8 m/s.
    windy = predict("px4", *out_and_back, wind_mps=5, max_airspeed_mps=10)
    assert windy.wind_delay_s == pytest.approx(1000 / 5 - 1000 / 8, rel=0.05)
    assert windy.envelope.latest_s[-1] > windy.times_s[-1] + windy.wind_delay_s


def test_ardupilot_flies_a_short_leg_at_the_speed_before_the_change():
    def get_slow_leg_s(hold_s):
        waypoints = build_waypoint(200, 0, hold_s=hold_s), build_waypoint(225, 0, speed_mps=1)
        return np.diff(predict("ardupilot", *waypoints).arrival_times_s)[0] - hold_s

    assert get_slow_leg_s(0) < 10 and get_slow_leg_s(1) > 25


@pytest.mark.parametrize("model", MODELS)
def test_level_and_vertical_legs_between_holds_are_flown_as_drawn(model):
    points_m = [(100, 0, 50), (100, 0, 70), (100, 80, 70), (100, 80, 40)]
    waypoints = [LocalWaypoint(point_m, 5, 1, acceptance_radius_m=2) for point_m in points_m]
    motion = predict(model, *waypoints)
    assert not motion.envelope.radii_m.any()
    np.testing.assert_array_equal(motion.envelope.min_altitudes_m, motion.envelope.max_altitudes_m)


def test_px4_cuts_a_corner_by_its_acceptance_radius():
    def get_radius_m(**options):
        waypoints = build_waypoint(200, 0, **options), build_waypoint(200, 200)
        return predict("px4", *waypoints).envelope.radii_m.max()

    assert (get_radius_m(), get_radius_m(acceptance_radius_m=2)) == pytest.approx((10, 2))


def test_px4_may_change_altitude_first_on_a_sloped_leg():
    px4, ardupilot = (predict(model, build_waypoint(300, 0, 80)).envelope for model in MODELS[:2])
    assert px4.max_altitudes_m[0, 0] == 80 and ardupilot.max_altitudes_m[0, 0] == 50


def test_px4_oscillates_before_a_change_of_altitude_unless_it_holds():
    def get_range_m(hold_s):
        motion = predict("px4", build_waypoint(300, 0, hold_s=hold_s), build_waypoint(300, 0, 60))
        return motion.envelope.max_altitudes_m[0, 0] - motion.envelope.min_altitudes_m[0, 0]

    assert get_range_m(0) >= 8 and get_range_m(1) == 0


def test_a_spline_follows_the_hermite_curve():
    waypoints = build_waypoint(0, 200), build_waypoint(200, 200, action="spline")
    motion = predict("ardupilot", *waypoints, build_waypoint(200, 0))
    # At its midpoint, the curve is an eighth of the tangents' difference off its chord.
    assert motion.positions_m[:, 1].max() == pytest.approx(200 + 400 / 8, abs=0.2)


def test_an_orbit_occupies_its_disc_for_its_turns():
    orbit = build_waypoint(200, 0, speed_mps=5, action="orbit", orbit_radius_m=50, orbit_turns=2.5)
    motion = predict("ardupilot", orbit)
    index = motion.envelope.radii_m.argmax()
    assert 50 <= motion.envelope.radii_m[index] < 53
    assert np.diff(motion.times_s)[index] == pytest.approx(2.5 * math.tau * 50 / 5)
    assert motion.positions_m[-1] == pytest.approx((250, 0, 50))


def test_an_orbit_entered_from_its_center_has_an_unknown_exit_point():
    orbit = build_waypoint(0, 0, action="orbit", orbit_radius_m=20, orbit_turns=1)
    assert predict("ardupilot", orbit, build_waypoint(0, 300)).envelope.radii_m[-1] >= 40


def test_a_return_from_an_orbit_may_start_anywhere_on_its_circle():
    orbit = build_waypoint(200, 0, action="orbit", orbit_radius_m=30, orbit_turns=1.25)
    climb, home = (build_waypoint(east_m, 0, 70, action="return") for east_m in (200, 0))
    assert predict("ardupilot", orbit, climb, home).envelope.radii_m[-1] >= 30


def test_ardupilot_overshoots_a_reversing_spline():
    waypoints = [build_waypoint(east_m, 0, action="spline") for east_m in (100, -50, 100)]
    assert predict("ardupilot", *waypoints).envelope.radii_m.max() > 6


def test_px4_drifts_in_wind_and_most_after_lift_off():
    climb = build_waypoint(0, 0, 90, action="takeoff")
    calm_m, windy_m = (predict("px4", climb, wind_mps=wind).envelope.radii_m for wind in (0, 5))
    assert not calm_m.any() and windy_m[1] > 3 > windy_m[-1] > 1


def test_the_assumed_parameters_follow_the_dynamics():
    parameters = list_assumed_parameters("ardupilot", get_dynamics("ardupilot", climb_rate_mps=4))
    [climb] = [parameter for parameter in parameters if parameter.description == "climb rate"]
    assert climb.names == (("WP_SPD_UP", 1), ("WPNAV_SPEED_UP", 0.01)) and climb.value == 4
    for parameter in [*parameters, *list_assumed_parameters("px4")]:
        assert parameter.minimum <= parameter.value <= parameter.maximum
