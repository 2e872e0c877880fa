"""Fly a planned formation in each autopilot's simulator. See docs/measurements.md."""

import pytest

from benchmarks.simulators.evaluation import run_route
from benchmarks.simulators.executor.evaluation import find_violations, measure_flight
from benchmarks.simulators.executor.flight import fly_plan
from benchmarks.simulators.routes import generate_route
from tests.simulators.namespace import run_in_namespace
from tests.simulators.process import (
    EXECUTABLE_PATH_VARIABLES,
    HomePosition,
    Wind,
    get_executable,
    start_simulator,
)
from wingline.execution.plans.waypoints import create_plan_from_waypoints
from wingline.geo.points import GeoPoint

CALM_CITY_SEED = 110
WINDY_HILLS_SEED = 102


@pytest.fixture(params=EXECUTABLE_PATH_VARIABLES)
def autopilot(request):
    try:
        get_executable(request.param)
    except FileNotFoundError as error:
        pytest.skip(str(error))
    return request.param


@pytest.mark.slow
@pytest.mark.simulator
@pytest.mark.timeout(900)
def test_a_city_flight_has_no_violation_and_its_predicted_duration(autopilot, shared, tmp_path):
    result = run_route(generate_route(CALM_CITY_SEED), autopilot, tmp_path)
    assert result["violations"] == []
    assert max(map(abs, result["time_errors"])) < 0.12


@pytest.mark.slow
@pytest.mark.simulator
@pytest.mark.timeout(900)
def test_a_flight_over_hills_in_wind_has_no_violation(autopilot, shared, tmp_path):
    route = generate_route(WINDY_HILLS_SEED)
    assert route.wind.speed_mps == 5
    assert run_route(route, autopilot, tmp_path)["violations"] == []


@pytest.mark.slow
@pytest.mark.simulator
def test_two_executors_fly_a_plan_in_wind_within_its_position_error(autopilot, tmp_path):
    corners_m = [(0, 0, 0), (0, 0, 10), (30, 0, 10), (30, 0, 0)]
    paths_m = [[(x, y + north_m, z) for x, y, z in corners_m] for north_m in (0, 15)]
    plan = create_plan_from_waypoints(paths_m, origin=GeoPoint(54, 10))
    run_in_namespace(fly_plan, autopilot, plan.to_bytes(), Wind(5, 200), (), tmp_path)
    result = measure_flight(plan, tmp_path, is_on_path=True)
    assert find_violations(result) == []
    assert result["complete_count"] == 2


def test_a_simulator_does_not_start_outside_a_private_network_namespace():
    with (
        pytest.raises(RuntimeError, match="network namespace"),
        start_simulator("px4", HomePosition(54, 10, 0)),
    ):
        pass
