"""Separation, formation keeping and the setpoint, under faults of the link and the airframe."""

import math
import pickle
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.execution.flights import run_flight
from benchmarks.execution.plans import prepare_fleet
from benchmarks.execution.simulation import Link, Simulation
from tests.execution.gating_harness import (
    WAYPOINTS_M,
    finish_flight,
    get_prepared_plans,
    get_status,
    list_at_plan_ends,
    start_flight,
)
from wingline.errors import InputError, RefusalError
from wingline.execution.flight_plan import FlightLimits, create_flight_plan
from wingline.execution.gate import Gate, Limit
from wingline.execution.plans.waypoints import create_plan_from_waypoints
from wingline.execution.prepared_plan import prepare_plan
from wingline.execution.status import Command, ExecutorSettings, WaitReason
from wingline.mavlink.control.state import Setpoint
from wingline.simulation.dynamics import Airframe


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", range(0, 100, 20))
def test_random_faults_keep_separation_and_every_vehicle_lands(first_seed):
    for seed in range(first_seed, first_seed + 16):
        result = run_flight(seed)
        assert not result["has_lost_separation"], result
        assert not result["is_deadlocked"], result
        assert result["max_error_m"] < 2, result
        assert result["max_acceleration_fraction"] < 1.001, result
        assert (result["min_clearance_m"] or math.inf) >= 5, result


def fly_stall_in_partition():
    """Vehicle 0 stops on the crossing just after its last report."""
    simulation = start_flight("crossing", 9)
    simulation.cut_links_between([0], [1], 30)
    body = simulation.drones[0].body
    while body.position_m[0] < 37:
        simulation.step()
    body.is_stalled = True
    simulation.schedule(20, lambda: setattr(body, "is_stalled", False))
    simulation.run(18)
    return simulation


def test_vehicle_waits_for_a_silent_peer_that_must_cross_first():
    simulation = fly_stall_in_partition()
    status = get_status(simulation, 1)
    assert (status.wait_reason, status.blocking_index) == (WaitReason.SILENT_PEER, 0)
    finish_flight(simulation)
    assert all(list_at_plan_ends(simulation))


def test_same_fault_loses_separation_without_the_gate(monkeypatch):
    monkeypatch.setattr(Gate, "compute_limit", lambda *arguments: Limit())
    assert fly_stall_in_partition().min_separation_m < 6


def test_vehicles_with_disjoint_paths_do_not_wait_in_a_partition():
    expected = start_flight("lanes", 500)
    simulation = start_flight("lanes", 12)
    simulation.cut_links_between([0], [1, 2], 1000)
    finish_flight(simulation)
    assert simulation.time_s < expected.time_s + 3


@pytest.mark.parametrize("name", WAYPOINTS_M)
def test_late_lost_and_duplicated_reports_only_slow_the_flight(name):
    simulation = start_flight(name, link=Link(0.5, 0.4, 1.0, 0.3))
    finish_flight(simulation)
    assert all(list_at_plan_ends(simulation))


def test_formation_waits_for_a_stalled_vehicle():
    simulation = start_flight("column", 20)
    simulation.drones[0].body.is_stalled = True
    simulation.run(30)
    statuses = [get_status(simulation, index) for index in range(3)]
    assert all(status.rate < 0.01 for status in statuses)
    assert statuses[0].wait_reason is WaitReason.TRACKING
    assert statuses[0].tracking_error_m < 2
    simulation.drones[0].body.is_stalled = False
    finish_flight(simulation)
    assert all(list_at_plan_ends(simulation))


def test_slow_airframe_in_a_headwind_slows_the_formation_and_keeps_it():
    airframes = [Airframe(), Airframe(max_airspeed_mps=8.5), Airframe(max_airspeed_mps=15)]
    simulation = start_flight("lanes", wind_mps=(-5, 0, 0), airframes=airframes, step_s=0.1)
    squared_errors, tracking_errors_m = [], []

    def observe():
        offsets_m = [drone.body.position_m for drone in simulation.drones] - simulation.plan.pads_m
        if offsets_m[0, 0] > 10:
            squared_errors.append(offsets_m.var(axis=0).sum())
            tracking_errors_m.extend(get_status(simulation, i).tracking_error_m for i in range(3))

    finish_flight(simulation, observe)
    assert simulation.time_s > simulation.plan.duration_s + 20
    assert math.sqrt(np.mean(squared_errors)) < 1
    assert max(tracking_errors_m) < simulation.plan.limits.position_error_m


def test_formation_keeps_pace_with_a_lagging_vehicle_and_not_with_its_setpoint():
    airframes = [Airframe(max_airspeed_mps=speed_mps) for speed_mps in (15, 8.5, 15)]
    simulation = start_flight("lanes", 40, wind_mps=(-5, 0, 0), airframes=airframes)
    fast, slow = simulation.drones[:2]
    assert get_status(simulation, 1).tracking_error_m > 0.4
    assert fast.body.position_m[0] - slow.body.position_m[0] < 0.5


def test_setpoint_is_consistent_and_within_limits_while_the_rate_changes():
    step_s = 0.05
    simulation = start_flight("crossing", step_s=step_s)
    for time_s, command in (
        (5, "hold"),
        (8, "resume"),
        (19, "hold"),
        (21, "resume"),
        (26, "return"),
    ):
        simulation.schedule(
            time_s, lambda command=command: simulation.send_command(Command(command))
        )
    commands = []
    finish_flight(simulation, lambda: commands.append(simulation.drones[0].command))
    positions_m, velocities_mps, accelerations_mps2 = np.array(
        [
            (c.position_m, c.velocity_mps, c.acceleration_mps2)
            for c in commands
            if type(c) is Setpoint
        ]
    ).transpose(1, 0, 2)
    mean_velocities_mps = (velocities_mps[1:] + velocities_mps[:-1]) / 2
    assert np.abs(np.diff(positions_m, axis=0) / step_s - mean_velocities_mps).max() < 0.05
    differences_mps2 = np.diff(velocities_mps, axis=0) / step_s
    assert np.abs(differences_mps2 - accelerations_mps2[:-1]).mean() < 0.01
    limits = simulation.plan.limits
    for values_mps2, slack in ((accelerations_mps2, 1.001), (differences_mps2, 1.1)):
        assert np.hypot(*values_mps2.T[:2]).max() <= slack * limits.acceleration_mps2
        assert np.abs(values_mps2[:, 2]).max() <= slack * limits.vertical_acceleration_mps2
    assert np.hypot(*velocities_mps.T[:2]).max() <= 1.001 * limits.speed_mps
    assert velocities_mps[:, 2].max() <= 1.001 * limits.climb_rate_mps
    assert -velocities_mps[:, 2].min() <= 1.001 * limits.descent_rate_mps


def test_single_file_with_the_minimum_slack_does_not_deadlock():
    path_m = np.array([(0, 0, 0), (0, 0, 8), (25, 0, 8), (25, 0, 0)])
    spacing_m = FlightLimits().gating_separation_m + 0.01
    plan = create_plan_from_waypoints([path_m - (spacing_m * index, 0, 0) for index in range(3)])
    simulation = Simulation(prepare_fleet(plan), Link(0.3))
    simulation.send_command(Command.START)
    finish_flight(simulation)
    assert all(list_at_plan_ends(simulation))


def test_plan_without_room_for_tracking_is_refused():
    plan = get_prepared_plans("lanes")[0].plan
    with pytest.raises(InputError, match="vehicle_index=3"):
        prepare_plan(plan, 3)
    exact = create_flight_plan(plan.positions_m, limits=FlightLimits(position_error_m=0))
    with pytest.raises(RefusalError, match="position_error_m=0"):
        prepare_plan(exact, 0)


def test_prepared_plan_flies_after_pickling():
    simulation = Simulation(pickle.loads(pickle.dumps(get_prepared_plans("crossing"))))
    simulation.send_command(Command.START)
    finish_flight(simulation)
    assert all(list_at_plan_ends(simulation))


def test_reports_keep_the_traffic_budget_with_unicast():
    settings = replace(ExecutorSettings(), report_copy_count=4)
    simulation = start_flight("column", 20, settings=settings)
    simulation.send_command(Command.RETURN_ALL)
    finish_flight(simulation)
    for drone in simulation.drones:
        assert 4 * 8 * drone.sent_bytes / simulation.time_s < 10_000
