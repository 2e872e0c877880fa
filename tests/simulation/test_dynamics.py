import math

import pytest

from tests.mavlink.control.harness import create_acceleration_profile
from wingline.mavlink.control.state import Setpoint, compute_coast_distance_m
from wingline.simulation.dynamics import Airframe, PointMass

HOVER = Setpoint((0, 0, 20))


def run_body(body, duration_s, command, step_s=0.05, is_landing=False):
    for index in range(round(duration_s / step_s)):
        body.step(command(index * step_s) if callable(command) else command, step_s, is_landing)


def create_hovering_body(**options):
    body = PointMass((0, 0, 0), **options)
    run_body(body, 20, HOVER)
    return body


@pytest.mark.parametrize("step_s", [0.05, 0.2])
def test_a_feasible_path_is_tracked_in_a_crosswind(step_s):
    body = create_hovering_body(wind_mps=(0, 5, 0))
    get_setpoint = create_acceleration_profile(HOVER.position_m, 6)
    run_body(body, 20, get_setpoint, step_s)
    assert math.dist(body.position_m, get_setpoint(20).position_m) < 0.2


def test_a_headwind_limits_the_ground_speed():
    body = create_hovering_body(wind_mps=(-5, 0, 0))
    run_body(body, 30, create_acceleration_profile(HOVER.position_m, 8))
    assert body.velocity_mps[0] == pytest.approx(Airframe().max_airspeed_mps - 5, abs=0.05)


@pytest.mark.parametrize("speed_mps", [2, 5, 8])
def test_without_setpoints_it_stops_within_the_coast_distance(speed_mps):
    body = create_hovering_body()
    run_body(body, 20, create_acceleration_profile(HOVER.position_m, speed_mps))
    start_m = body.position_m
    run_body(body, 15, None)
    assert math.hypot(*body.velocity_mps) < 0.05
    assert speed_mps / 2 < math.dist(body.position_m, start_m) < compute_coast_distance_m(speed_mps)


def test_it_lands_on_the_terrain_and_the_battery_drains_only_in_flight():
    body = create_hovering_body(get_ground_m=lambda east_m, north_m: 8)
    run_body(body, 20, None, is_landing=True)
    assert (body.is_landed, body.position_m[2]) == (True, 8)
    fraction = body.battery_fraction
    run_body(body, 20, None)
    assert 0.97 < body.battery_fraction == fraction < 0.99


def test_it_falls_when_the_battery_is_empty():
    body = create_hovering_body(airframe=Airframe(endurance_s=20))
    run_body(body, 6, HOVER)
    assert body.is_landed
