"""Real executors and the real avoider, on point masses with simulated sensor messages."""

import math
from dataclasses import replace

import numpy as np
import pytest
import shapely

from benchmarks.execution.detours import ALTITUDE_M, SensedFlight, prepare_formation
from tests.mavlink.test_proximity import CLEAR_CM, create_scan, read_scan
from wingline.execution.detour.report import MAX_OBSTACLE_COUNT, ReportedObstacle, merge_returns
from wingline.execution.detour.returns import UnmappedReturns
from wingline.execution.plans.reported_obstacles import convert_reported_obstacles
from wingline.execution.plans.successor import replan_flight
from wingline.execution.prepared_plan import prepare_vehicles
from wingline.execution.status import Command
from wingline.geo.airspace import create_open_airspace
from wingline.geo.airspace.obstacles import MapPrism
from wingline.mavlink.control.state import VehicleState
from wingline.simulation.proximity import Mast

pytestmark = pytest.mark.slow

MAST = Mast(110, 0.5, 2)
MIN_CLEARANCE_M = 3


def create_airspace(*prisms):
    return replace(create_open_airspace(), prisms=prisms)


def get_status(flight, index=0):
    return flight.drones[index].executor.get_status(flight.simulation.time_s)


def run_until(flight, condition, timeout_s=120):
    for _ in range(2 * timeout_s):
        if condition():
            return
        flight.run(0.5)
    pytest.fail(f"the condition is false after timeout_s={timeout_s}: {flight.list_event_names()}")


def assert_complete(flight):
    assert {get_status(flight, drone.index).reason for drone in flight.drones} == {
        "the plan is complete"
    }
    assert flight.simulation.min_separation_m >= flight.simulation.plan.limits.separation_m
    assert flight.min_clearance_m > MIN_CLEARANCE_M


def test_peers_mapped_walls_and_an_obstacle_beside_the_path_cause_no_stop():
    building = MapPrism("building", shapely.box(60, 21.1, 180, 40), 7, 0, 30)
    beside_pad, beside_path = Mast(0, -3.5, 0.3), Mast(120, -7, 0.3)
    flight = SensedFlight(
        prepare_formation("abreast", create_airspace(building)), [beside_pad, beside_path]
    )
    flight.run()
    assert_complete(flight)
    assert set(flight.list_event_names()) == {"started", "landing", "landed"}


def test_vehicle_passes_a_mast_on_the_side_that_the_fence_leaves_open_and_reports_it():
    zone = MapPrism("zone", shapely.box(40, 2.1, 200, 60), 2)
    flight = SensedFlight(prepare_formation("single", create_airspace(zone)), [Mast(110, -1.5, 2)])
    flight.run()
    assert_complete(flight)
    assert flight.list_event_names()[1:4] == ["obstacle", "detour", "rejoined"]
    assert max(north_m for _, north_m, _ in flight.tracks_m[0]) < 2.1
    obstacles = flight.drones[0].executor.avoidance.get_status().obstacles
    assert obstacles
    assert all(math.dist(center_m[:2], (110, -1.5)) < 4 for center_m, _ in obstacles)


def test_single_file_passes_a_mast_in_turn_and_peers_treat_a_detour_as_traffic():
    flight = SensedFlight(prepare_formation("file"), [MAST])
    run_until(flight, lambda: get_status(flight, 1).peers[0].is_traffic)
    assert get_status(flight).is_off_path
    flight.run()
    assert_complete(flight)
    assert all("rejoined" in flight.list_event_names(index) for index in range(3))


def test_new_plan_routes_a_follower_round_the_reported_obstacle():
    flight = SensedFlight(prepare_formation("vee"), [MAST])
    run_until(flight, lambda: "detour" in flight.list_event_names())
    flight.run(10)
    flight.simulation.send_command(Command.HOLD)
    run_until(flight, lambda: get_status(flight).is_stopped)
    assert not get_status(flight).is_off_path
    plan, progress_s = flight.simulation.plan, [get_status(flight, i).progress_s for i in range(3)]
    reported = [
        *flight.drones[0].executor.avoidance.get_status().obstacles,
        ReportedObstacle((160, 14, ALTITUDE_M), 2),
    ]
    cylinders, _ = convert_reported_obstacles(plan, progress_s, reported)
    successor = replan_flight(plan, progress_s, obstacles=cylinders)
    for center_m in (160, 14), MAST[:2]:
        assert np.linalg.norm(successor.positions_m[..., :2] - center_m, axis=2).min() > 7
    assert convert_reported_obstacles(successor, [0] * 3, reported[-1:]) == ([], 0)
    assert len(prepare_vehicles(successor, [0])) == 1


@pytest.mark.parametrize(("angle_rad", "has_detour"), [(math.pi, True), (math.pi / 2, False)])
def test_vehicle_leaves_its_path_for_an_intruder_only_if_it_cannot_wait(angle_rad, has_detour):
    flight = SensedFlight(prepare_formation("single"))
    flight.run(15)
    flight.send_intruder(angle_rad)
    flight.run()
    assert_complete(flight)
    assert ("detour" in flight.list_event_names()) == has_detour
    assert flight.min_intruder_distance_m > 15
    (encounter,) = flight.drones[0].executor.avoidance.get_status().intruders
    assert encounter.min_distance_m == pytest.approx(flight.min_intruder_distance_m, abs=2)


@pytest.mark.parametrize("is_in_detour", [False, True])
def test_stale_sensor_stops_and_then_lands_the_vehicle(is_in_detour):
    flight = SensedFlight(prepare_formation("single"), [MAST])
    flight.run(16)
    if is_in_detour:
        run_until(flight, lambda: "detour" in flight.list_event_names())
        flight.run(5)
    flight.sensors[0].is_lidar_working = False
    flight.run(8)
    body = flight.drones[0].body
    stop_m = body.position_m
    assert math.hypot(*body.velocity_mps) < 0.3
    assert flight.drones[0].executor.avoidance.get_status().state == "stale"
    flight.run(80)
    assert body.is_landed
    assert math.dist(body.position_m[:2], stop_m[:2]) < 1
    assert get_status(flight).reason == "no range scan for 30 s"


def test_vehicle_with_no_way_round_returns_to_its_pad():
    zones = [MapPrism("zone", shapely.box(40, y, 200, y + 100), 2) for y in (6, -106)]
    flight = SensedFlight(prepare_formation("single", create_airspace(*zones)), [Mast(90, 0, 5)])
    flight.run()
    assert {"detour_failed", "return"} <= set(flight.list_event_names())
    assert math.hypot(*flight.drones[0].body.position_m) < 1
    assert flight.min_clearance_m > MIN_CLEARANCE_M
    track = shapely.LineString(flight.tracks_m[0])
    assert not any(track.intersects(zone.shape) for zone in zones)
    assert max(abs(north_m) for _, north_m, _ in flight.tracks_m[0]) < 50


def test_ground_seen_by_a_tilted_sensor_and_a_single_return_are_not_obstacles():
    plan, returns = prepare_formation("single")[0].plan, UnmappedReturns()
    vehicle = VehicleState((50, 0, ALTITUDE_M))
    for time_s, mast_cm in (0, CLEAR_CM), (0.1, 1000), (0.2, 1000):
        assert not len(returns.points_m)
        scan = read_scan(create_scan({0: 200 * ALTITUDE_M, 18: mast_cm}), pitch_deg=-30)
        returns.add_scan(time_s, scan._replace(measured_s=time_s), vehicle, plan, [])
    assert returns.points_m == pytest.approx(np.array([[50, -10, ALTITUDE_M]]))


def test_policy_that_raises_lands_the_vehicle_clear_of_the_obstacle():
    flight = SensedFlight(prepare_formation("single"), [MAST], policy=lambda _: 1 / 0)
    flight.run()
    assert flight.drones[0].body.is_landed
    assert "ZeroDivisionError" in get_status(flight).reason
    assert flight.min_clearance_m > MIN_CLEARANCE_M


def test_reported_circles_cover_their_returns_and_are_bounded():
    rng, obstacles = np.random.default_rng(0), []
    points_m = rng.uniform(0, 12, (200, 3))
    merge_returns(obstacles, points_m)
    assert all(
        any(math.dist(point_m[:2], c[:2]) <= radius_m + 1e-9 for c, radius_m in obstacles)
        for point_m in points_m
    )
    assert max(radius_m for _, radius_m in obstacles) <= 3
    merge_returns(obstacles, rng.uniform(0, 1000, (200, 3)))
    assert len(obstacles) == MAX_OBSTACLE_COUNT
