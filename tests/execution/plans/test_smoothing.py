from dataclasses import replace

import numpy as np
import pytest
import shapely

from tests.execution.plans.plan_checks import assert_flight_plan_valid, measure_miss_m
from wingline.errors import RefusalError
from wingline.execution.flight_plan import STEP_S, FlightLimits
from wingline.execution.plan_verification import describe_violations, find_path_conflicts
from wingline.execution.plans.keyframes import Keyframes
from wingline.execution.plans.smoothing import smooth_keyframes
from wingline.execution.plans.waypoints import create_plan_from_waypoints
from wingline.geo.airspace import create_open_airspace
from wingline.geo.airspace.obstacles import MapPrism

CORNER_M = np.array([(0, 0, 30), (100, 0, 30), (100, 100, 30)], float)


def build_trajectory(points_m, limits, airspace):
    """Return one vehicle's smoothed positions. Raises `RefusalError` if they violate a rule."""
    keyframes = Keyframes.from_positions(np.asarray(points_m, float)[None], limits.speed_mps)
    positions_m = smooth_keyframes([keyframes], limits, airspace).positions_m
    for message in describe_violations(positions_m, STEP_S, ["the path"], limits, airspace, True):
        raise RefusalError(message)
    return positions_m[0]


@pytest.mark.parametrize("seed", range(12))
def test_random_polyline_is_flown_within_its_limits_and_close_to_each_corner(seed):
    random = np.random.default_rng(seed)
    moves_m = random.normal(size=(6, 3)) * random.choice([0, 0.01, 1, 40], (6, 1)) * [1, 1, 0.1]
    points_m = moves_m.cumsum(axis=0) + np.array([0, 0, 40])
    points_m = np.vstack([points_m[0] * [1, 1, 0], points_m, points_m[-1] * [1, 1, 0]])
    plan = create_plan_from_waypoints([points_m], FlightLimits(speed_mps=random.uniform(2, 15)))
    assert_flight_plan_valid(plan)
    assert max(measure_miss_m(plan.positions_m[0], point_m) for point_m in points_m) <= 2.05


def test_corner_is_cut_only_as_far_as_the_map_allows():
    limits, airspace = FlightLimits(), create_open_airspace()
    open_m = build_trajectory(CORNER_M, limits, airspace)
    fence = MapPrism("the fence", shapely.box(50, 2, 98, 50), 2)
    tight_m = build_trajectory(CORNER_M, limits, replace(airspace, prisms=(fence,)))
    assert measure_miss_m(open_m, CORNER_M[1]) > 1.5
    assert len(open_m) < len(tight_m)
    assert shapely.LineString(tight_m).distance(fence.shape) > 1.96
    with pytest.raises(RefusalError, match="within 3 m of the fence"):
        build_trajectory(CORNER_M, limits, replace(airspace, prisms=(fence._replace(margin_m=3),)))


def test_separate_paths_stay_separate():
    outer_m = np.vstack([(0, 0, 0), CORNER_M, (100, 100, 0)])
    inner_m = [(0, 10, 0), (0, 10, 30), (45, 10, 30), (90, 10, 30), (90, 100, 30), (90, 100, 0)]
    plan = create_plan_from_waypoints([outer_m, inner_m])
    assert not np.any(find_path_conflicts(list(plan.positions_m), 10))


def test_each_leg_keeps_its_own_speed_limit_and_hold():
    points_m = np.array([[(east_m, 0, 30) for east_m in range(0, 500, 100)]], float)
    keyframes = Keyframes(points_m, np.array([8, 8, 2, 8, 8.0]), np.array([0, 0, 0, 5, 0.0]))
    flight = smooth_keyframes([keyframes], FlightLimits(), create_open_airspace())
    east_m = flight.positions_m[0, :, 0]
    speeds_mps = np.diff(east_m) / STEP_S
    assert 1.99 < speeds_mps[(east_m[:-1] >= 100) & (east_m[1:] <= 200)].max() <= 2
    assert 7.9 < speeds_mps.max() <= 8
    held_knots = np.flatnonzero(np.isclose(east_m, 300, rtol=0, atol=1e-9))
    assert np.ptp(held_knots) * STEP_S >= 5
    assert flight.departures_s[0][3] == pytest.approx(held_knots[-1] * STEP_S, abs=0.3)
