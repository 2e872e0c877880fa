"""Fly round an unmapped mast in each autopilot's simulator, through the real fleet service.

A simulated lidar scans from the simulator's true position, and sends to the autopilot, which
forwards its OBSTACLE_DISTANCE to the on-board link.
"""

import math
import threading

import numpy as np
import pytest
from pymavlink.dialects.v20 import common as mav

from tests.simulators.fleet import run_simulated_fleet
from tests.simulators.namespace import run_in_namespace
from tests.simulators.process import EXECUTABLE_PATH_VARIABLES, NO_WIND, get_executable
from tests.support import wait_until
from wingline.client.formation import Formation
from wingline.execution.detour.steering import load_avoider
from wingline.execution.plans.waypoints import create_plan_from_waypoints
from wingline.geo.points import GeoPoint
from wingline.simulation.proximity import SCAN_INTERVAL_S, Mast, SensedWorld, VirtualSensors

MAST = Mast(55, 0.5, 2)
PATH_M = [(0, 0, 0), (0, 0, 10), (85, 0, 10), (85, 0, 0)]
FLIGHT_TIMEOUT_S = 240


def convert_samples_m(plan, samples):
    samples = np.array(samples)
    return np.column_stack([plan.local_frame.to_meters(samples[:, [2, 1]]), samples[:, 3]])


def send_scans(plan, pilot, finished):
    sensors = VirtualSensors(SensedWorld(plan.local_frame, plan.airspace, [MAST]), seed=0)
    protocol = mav.MAVLink(pilot, 1, mav.MAV_COMP_ID_OBSTACLE_AVOIDANCE)
    while not finished.wait(SCAN_INTERVAL_S):
        if pilot.samples:
            (position_m,) = convert_samples_m(plan, pilot.samples[-1:])
            for message in sensors.create_messages(0, position_m, pilot.heading_deg, []):
                protocol.send(message)


def fly_past_mast(autopilot, directory):
    load_avoider()
    plan = create_plan_from_waypoints([PATH_M], origin=GeoPoint(60.2, 24.9))
    finished = threading.Event()
    with (
        run_simulated_fleet(autopilot, plan, NO_WIND, directory) as fleet,
        Formation(fleet.addresses) as formation,
    ):
        (pilot,) = fleet.pilots
        lidar = threading.Thread(target=send_scans, args=(plan, pilot, finished))
        lidar.start()
        try:
            fleet.arm_vehicles()
            formation.load_plan(plan)
            assert formation.audit_vehicles() == []
            assert formation.fetch_snapshots()[0].execution.avoidance.state == "monitoring"
            formation.start_flight(plan.hash_hex)
            wait_until(
                lambda: formation.get_snapshots()[0].execution.phase in ("landed", "released"),
                FLIGHT_TIMEOUT_S,
            )
            (drone,) = formation.get_snapshots()
            obstacles = formation.fetch_reported_obstacles()
        finally:
            finished.set()
            lidar.join()
    events = [(event.name, event.message) for event in drone.events]
    return convert_samples_m(plan, pilot.samples), events, obstacles, drone.execution.is_complete


@pytest.mark.slow
@pytest.mark.simulator
@pytest.mark.timeout(600)
@pytest.mark.parametrize("autopilot", EXECUTABLE_PATH_VARIABLES)
def test_vehicle_flies_round_an_unmapped_mast_and_reports_it(autopilot, tmp_path):
    try:
        get_executable(autopilot)
    except FileNotFoundError as error:
        pytest.skip(str(error))
    track_m, events, obstacles, is_complete = run_in_namespace(fly_past_mast, autopilot, tmp_path)
    clearance_m = np.linalg.norm(track_m[:, :2] - MAST[:2], axis=1).min() - MAST.radius_m
    print(f"clearance_m={clearance_m:.2f}, events={events}, obstacles={obstacles}")
    assert clearance_m > 3
    assert is_complete
    assert {"obstacle", "detour", "rejoined"} <= {name for name, _ in events}
    assert obstacles
    assert all(math.dist(center_m[:2], MAST[:2]) < 5 for center_m, _ in obstacles)
