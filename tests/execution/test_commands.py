"""The operator's commands, and the seam for an obstacle avoider."""

from dataclasses import replace

import numpy as np
import pytest
import shapely

from benchmarks.execution.plans import prepare_fleet
from benchmarks.execution.simulation import Simulation
from tests.execution.gating_harness import (
    finish_flight,
    get_prepared_plans,
    get_status,
    is_at,
    list_at_pads,
    list_at_plan_ends,
    list_event_names,
    start_flight,
)
from wingline.errors import RefusalError
from wingline.execution.executor import Executor
from wingline.execution.flight_plan import PayloadCommand
from wingline.execution.plans.waypoints import create_plan_from_waypoints
from wingline.execution.status import Command, Phase, WaitReason
from wingline.geo.airspace.obstacles import MapPrism
from wingline.mavlink.control.state import ControlState, VehicleState


@pytest.mark.parametrize(
    ("vehicle", "message"),
    [
        (VehicleState((0, 0, 0)), "must be armed"),
        (VehicleState(is_armed=True), "positioned"),
        (VehicleState((float("nan"), 0, 0), is_armed=True), "positioned"),
        (VehicleState((0, 15, 0), is_armed=True), "15.0 m from its pad"),
        (VehicleState((0, 0, 5), is_armed=True, is_landed=False), "took off before the start"),
    ],
)
def test_start_is_refused_and_nothing_is_commanded(vehicle, message):
    executor = Executor(get_prepared_plans("lanes")[0])
    assert executor.step(0, vehicle)[0] is None
    with pytest.raises(RefusalError, match=message):
        executor.submit_command(0, Command.START)
    assert executor.step(1, vehicle)[0] is None


def test_no_vehicle_takes_off_unless_all_start():
    simulation = Simulation(get_prepared_plans("lanes"))
    simulation.send_command(Command.START, simulation.drones[:2])
    heights_m = []
    simulation.run(35, lambda: heights_m.extend(d.body.position_m[2] for d in simulation.drones))
    assert max(heights_m) == 0
    assert simulation.drones[0].control is ControlState.RELEASED
    assert "drone-3 did not start" in get_status(simulation, 0).reason


def test_no_vehicle_takes_off_with_a_peer_on_another_plan():
    first, second = get_prepared_plans("crossing")
    simulation = Simulation([first, prepare_fleet(replace(second.plan, created_at_s=1))[1]])
    simulation.send_command(Command.START)
    simulation.run(10)
    status = get_status(simulation, 0)
    assert (status.phase, status.wait_reason) == (Phase.STARTING, WaitReason.START)
    assert not status.peers[0].has_same_plan


def test_hold_that_reaches_one_vehicle_stops_all_until_it_resumes():
    simulation = start_flight("lanes", 20)
    simulation.send_command(Command.HOLD, simulation.drones[:1])
    simulation.run(12)
    statuses = [get_status(simulation, index) for index in range(3)]
    assert statuses[0].phase is Phase.HOLDING
    assert statuses[0].is_stopped
    assert all(status.rate < 0.01 for status in statuses)
    for _ in range(2):
        simulation.send_command(Command.START)
        simulation.send_command(Command.RESUME)
    finish_flight(simulation)
    assert get_status(simulation, 0).reason == "the plan is complete"


@pytest.mark.parametrize("name", ["lanes", "column", "crossing", "layers"])
def test_return_all_is_relayed_and_brings_every_vehicle_to_its_pad(name):
    simulation = start_flight(name, 25 if name == "layers" else 20)
    simulation.send_command(Command.RETURN_ALL, simulation.drones[:1])
    finish_flight(simulation)
    assert all(list_at_pads(simulation))
    assert "route_changed" in list_event_names(simulation, 1)


def test_leader_returns_over_its_column_which_flies_on():
    simulation = start_flight("column", 22)
    simulation.send_command(Command.RETURN, simulation.drones[:1])
    finish_flight(simulation)
    assert list_at_pads(simulation)[0]
    assert all(list_at_plan_ends(simulation)[1:])


def test_land_keeps_clear_of_a_mapped_zone_below():
    plan = get_prepared_plans("crossing")[0].plan
    pond = MapPrism("pond", shapely.box(15, -8, 105, 8), 2.0, top_m=1)
    plan = replace(plan, airspace=replace(plan.airspace, prisms=(pond,)))
    simulation = Simulation(prepare_fleet(plan))
    simulation.send_command(Command.START)
    simulation.run(16)
    simulation.send_command(Command.LAND_ALL, simulation.drones[:1])
    finish_flight(simulation)
    east_m, north_m, _ = simulation.drones[0].body.position_m
    assert 15 < east_m < 105
    assert abs(north_m) > 10
    assert not any(list_at_plan_ends(simulation))


def hold_and_replan(simulation):
    simulation.send_command(Command.HOLD)
    simulation.run(8)
    held_m = np.array([get_status(simulation, index).setpoint_m for index in range(3)])
    goals_m = held_m + np.array([0, 60, 0])
    waypoints_m = np.stack([held_m, goals_m, goals_m * (1, 1, 0)], axis=1)
    return prepare_fleet(create_plan_from_waypoints(waypoints_m, parent=simulation.plan))


def test_replacement_moves_no_vehicle_until_all_have_it():
    simulation = start_flight("column", 20)
    successors = hold_and_replan(simulation)
    for index in (0, 1, 1):
        simulation.drones[index].executor.replace_plan(simulation.time_s, successors[index])
    simulation.send_command(Command.RESUME, simulation.drones[:2])
    simulation.run(10)
    assert get_status(simulation, 0).is_plan_pending
    assert all(map(is_at, simulation.drones, successors[0].plan.positions_m[:, 0], strict=True))
    simulation.drones[2].executor.replace_plan(simulation.time_s, successors[2])
    simulation.send_command(Command.RESUME)
    finish_flight(simulation)
    assert all(map(is_at, simulation.drones, successors[0].plan.positions_m[:, -1], strict=True))


def test_replacement_that_one_vehicle_misses_is_reverted():
    simulation = start_flight("column", 20)
    successors = hold_and_replan(simulation)
    simulation.drones[0].executor.replace_plan(simulation.time_s, successors[0])
    simulation.send_command(Command.RESUME)
    finish_flight(simulation)
    assert "plan_reverted" in list_event_names(simulation, 0)
    assert all(list_at_plan_ends(simulation))


def test_unsuitable_replacement_is_refused():
    simulation = start_flight("column", 20)
    successors = hold_and_replan(simulation)
    executor = simulation.drones[0].executor

    def expect_refusal(successor, message):
        with pytest.raises(RefusalError, match=message):
            executor.replace_plan(simulation.time_s, successor)

    expect_refusal(successors[1], "vehicle_index=1, not 0")
    expect_refusal(get_prepared_plans("lanes")[0], "replaces no plan")
    simulation.cut_links_between([2], [0], 5)
    simulation.run(4)
    expect_refusal(successors[0], "drone-3 is silent")
    simulation.send_command(Command.RESUME)
    simulation.run(4)
    expect_refusal(successors[0], "must hold at rest")
    hold_and_replan(simulation)
    expect_refusal(successors[0], "from where drone-1 holds")


def test_payload_commands_are_returned_once_as_progress_passes_them():
    commands = tuple(PayloadCommand(0, time_s, 206, (0.0,) * 7) for time_s in (0, 15, 15.1))
    plan = replace(get_prepared_plans("crossing")[0].plan, commands=commands)
    simulation = Simulation(prepare_fleet(plan))
    executor, received = simulation.drones[0].executor, []
    assert executor.pop_payload_commands() == []

    def observe():
        for command in executor.pop_payload_commands():
            received.append(command)
            assert 0 <= get_status(simulation, 0).progress_s - command.progress_s < 0.25

    simulation.send_command(Command.START)
    finish_flight(simulation, observe)
    assert tuple(received) == commands
