"""Low batteries, lost links, dead executors and takeovers."""

import math
from dataclasses import replace

import pytest

from benchmarks.execution.plans import prepare_fleet
from benchmarks.execution.simulation import Simulation
from tests.execution.gating_harness import (
    finish_flight,
    get_status,
    list_at_pads,
    list_at_plan_ends,
    list_event_names,
    start_flight,
)
from wingline.errors import RefusalError
from wingline.execution.battery import BatteryEstimator
from wingline.execution.plans.waypoints import create_plan_from_waypoints
from wingline.execution.status import Command, Phase, WaitReason
from wingline.mavlink.control.state import ControlState, FlightAction, VehicleState
from wingline.simulation.dynamics import Airframe


def test_low_battery_returns_in_time_and_the_others_finish():
    simulation = start_flight("lanes", airframes=[Airframe(endurance_s=1200)] * 3)
    simulation.drones[0].body.battery_fraction = 0.24
    finish_flight(simulation)
    assert get_status(simulation, 0).reason.startswith("low battery")
    assert simulation.drones[0].body.battery_fraction > 0.18
    assert all(list_at_pads(simulation))
    assert get_status(simulation, 1).reason == "the plan is complete"


def test_battery_that_cannot_reach_the_pad_lands_nearby_and_refuses_a_hold():
    simulation = start_flight("lanes", 32)
    simulation.drones[1].body.battery_fraction = 0.178
    simulation.run(2)
    with pytest.raises(RefusalError, match="low battery"):
        simulation.drones[1].executor.submit_command(simulation.time_s, Command.HOLD)
    finish_flight(simulation)
    assert list_at_pads(simulation) == [True, False, True]
    assert "forced_landing" not in list_event_names(simulation, 1)


def test_drain_estimate_ignores_a_jump_and_bridges_missing_readings():
    estimator = BatteryEstimator()
    assert estimator.estimate_time_s(0.2) == float("inf")
    for time_s in range(400):
        estimator.record_reading(round(1 - time_s / 1000 - 0.2 * (time_s > 200), 2), 1)
    assert estimator.estimate_time_s(0.2) == pytest.approx(200, rel=0.05)
    estimator.record_reading(None, 100)
    assert estimator.estimate_time_s(0.2) == pytest.approx(100, rel=0.1)


@pytest.mark.parametrize(
    ("has_ground_link", "reason"), [(False, "no ground link"), (True, "hold_timeout_s=300")]
)
def test_hold_ends_in_a_return(has_ground_link, reason):
    simulation = start_flight("crossing", 16)
    simulation.send_command(Command.HOLD)

    def observe():
        for drone in simulation.drones * has_ground_link:
            drone.executor.record_ground_contact(simulation.time_s)

    finish_flight(simulation, observe)
    assert reason in get_status(simulation, 0).reason
    assert all(list_at_pads(simulation))


@pytest.mark.parametrize("index", range(3))
def test_every_vehicle_of_a_column_lands_after_a_radio_fails(index):
    simulation = start_flight("column", 20)
    simulation.cut_links_between([index], [i for i in range(3) if i != index], 1000)
    finish_flight(simulation)
    assert (
        simulation.time_s < simulation.plan.duration_s + 2.5 * simulation.settings.blocked_timeout_s
    )
    for each in range(3):
        assert not {"forced_landing", "last_resort"} & set(list_event_names(simulation, each))


def test_total_partition_returns_disjoint_vehicles_along_their_own_paths():
    simulation = start_flight("lanes", 18)
    simulation.cut_links_between([0, 1, 2], [0, 1, 2], 1000)
    simulation.run(3)
    simulation.send_command(Command.RETURN)
    finish_flight(simulation)
    assert all(list_at_pads(simulation))
    for drone in simulation.drones:
        assert "retracing its path to the pad" in [event.message for event in drone.events]


@pytest.mark.parametrize("name", ["column", "layers"])
def test_peers_keep_clear_of_a_dead_executor_and_of_its_descent(name):
    simulation = start_flight(name, 25 if name == "layers" else 22)
    dead = simulation.drones[0]
    simulation.kill_executor(dead)
    simulation.run(20)
    assert get_status(simulation, 1).wait_reason is WaitReason.SILENT_PEER
    dead.body.battery_fraction = 0.14
    finish_flight(simulation)
    assert "unable to advance (silent peer)" in get_status(simulation, 1).reason


@pytest.mark.parametrize("index", range(2))
def test_a_blocked_vehicle_leaves_the_space_below_a_dead_executor_before_its_descent(index):
    lower_m = [(0, 0, 0), (0, 0, 10), (30, 0, 10), (60, 0, 10), (66, 0, 22), (100, 0, 22)]
    upper_m = [(0, 20, 0), (0, 20, 22), (30, 0, 22), (60, 0, 22), (66, 0, 34), (100, 20, 34)]
    paths_m = [[*path_m, (*path_m[-1][:2], 0)] for path_m in (upper_m, lower_m)]
    plan = create_plan_from_waypoints(paths_m[::-1] if index else paths_m)
    simulation = Simulation(prepare_fleet(plan))
    simulation.send_command(Command.START)
    upper, lower = simulation.drones[index], simulation.drones[1 - index]
    while upper.body.position_m[0] < 59:
        simulation.step()
    simulation.kill_executor(upper)
    simulation.run(20)
    assert math.dist(upper.body.position_m[:2], lower.body.position_m[:2]) < 6
    finish_flight(simulation)
    assert math.dist(upper.body.position_m, lower.body.position_m) > 6


def test_a_vehicle_does_not_wait_above_a_stalled_peer():
    simulation = start_flight("stack", 30)
    lower, upper = simulation.drones
    lower.body.is_stalled = True
    simulation.run(15)
    assert get_status(simulation, 1).wait_reason is WaitReason.FORMATION
    upper.take_over(lambda: FlightAction.LAND)
    simulation.schedule(20, lambda: setattr(lower.body, "is_stalled", False))
    finish_flight(simulation)


@pytest.mark.parametrize("delay_s", [1, 3, 5, 7])
@pytest.mark.parametrize("command", [Command.RETURN_ALL, Command.LAND_ALL])
def test_a_failsafe_during_a_change_of_route_does_not_descend_on_a_peer(command, delay_s):
    simulation = start_flight("stack", 30)
    simulation.send_command(command)
    simulation.run(delay_s)
    simulation.drones[1].take_over(lambda: FlightAction.LAND)
    finish_flight(simulation)


def test_a_peer_that_transmits_but_does_not_receive_delays_no_landing():
    simulation = start_flight("lanes", 20)
    simulation.cut_links_between([0, 1], [2], 1000, is_one_way=True)
    simulation.send_command(Command.LAND, simulation.drones[:1])
    simulation.run(35)
    assert simulation.drones[0].body.is_landed and not simulation.drones[2].body.is_landed
    assert list_event_names(simulation, 0).count("route_changed") == 1


def test_a_peer_that_is_briefly_displaced_at_rest_is_traffic_and_ends_no_flight():
    simulation = start_flight("column", 20)
    leader, follower = (drone.body for drone in simulation.drones[:2])
    simulation.send_command(Command.HOLD)
    simulation.run(8)
    simulation.send_command(Command.RESUME)
    held_m, (x, y, z) = leader.position_m, follower.position_m
    follower.is_stalled = True
    simulation.run(6, lambda: setattr(leader, "position_m", (x, y, z + 12)))
    assert get_status(simulation, 1).peers[0].is_traffic
    leader.position_m, follower.is_stalled = held_m, False
    finish_flight(simulation)
    assert all(list_at_plan_ends(simulation))


def test_restarted_executor_only_reports_and_frees_the_airspace_that_it_had_claimed():
    simulation = start_flight("crossing", 11)
    drone = simulation.drones[0]
    simulation.kill_executor(drone)
    simulation.run(20)
    assert get_status(simulation, 1).wait_reason is WaitReason.SILENT_PEER
    simulation.restart_executor(drone)
    commands = set()
    simulation.run(40, lambda: commands.add(drone.command))
    assert commands == {None}
    assert get_status(simulation, 1).peers[0].is_traffic
    assert list_at_plan_ends(simulation)[1]


def test_control_is_never_retaken_after_a_takeover():
    simulation = start_flight("column", 22)
    drone = simulation.drones[0]
    drone.take_over(lambda: None)
    simulation.run(15)
    assert get_status(simulation, 0).phase is Phase.RELEASED
    assert get_status(simulation, 1).wait_reason is WaitReason.TRAFFIC
    vehicle = VehicleState(drone.body.position_m, is_armed=True, is_landed=False)
    for command in (Command.START, Command.RESUME, Command.LAND):
        with pytest.raises(RefusalError, match="control has ended"):
            drone.executor.submit_command(simulation.time_s, command)
    for control in ControlState:
        assert drone.executor.step(simulation.time_s, replace(vehicle, control=control))[0] is None
    drone.take_over(lambda: FlightAction.LAND)
    finish_flight(simulation)


def test_lost_position_stops_the_setpoint_and_then_lands():
    simulation = start_flight("crossing", 12)
    executor = simulation.drones[0].executor
    vehicle = VehicleState(is_armed=True, is_landed=False, control=ControlState.ACTIVE)
    commands = [executor.step(simulation.time_s + 0.1 * i, vehicle)[0] for i in range(60)]
    assert commands[40].velocity_mps == (0, 0, 0)
    assert commands[-1] is FlightAction.LAND


def test_vehicle_that_never_recovers_from_a_stall_is_landed():
    simulation = start_flight("lanes", 20)
    body = simulation.drones[0].body
    body.is_stalled = True
    simulation.run(150)
    assert list_at_pads(simulation) == [False, True, True]
    finish_flight(simulation)
    assert "forced_landing" in list_event_names(simulation, 0)


def test_blocked_touchdown_times_out_like_any_other_wait():
    simulation = start_flight("column", 20)
    drone = simulation.drones[0]
    drone.take_over(lambda: None)
    # Near enough to block only the last metre of the descent of vehicle 1.
    drone.body.position_m, drone.body.is_landed = (132.95, 0, 0), True
    drone.body.velocity_mps = (0, 0, 0)
    finish_flight(simulation)
    assert get_status(simulation, 1).reason == "unable to advance (traffic)"
