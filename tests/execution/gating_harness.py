"""Small plans for the executor's tests, flown in the fault simulation."""

from functools import cache

import numpy as np

from benchmarks.execution.plans import prepare_fleet
from benchmarks.execution.simulation import Simulation
from wingline.execution.plans.waypoints import create_plan_from_waypoints
from wingline.execution.status import Command

_OUT_AND_BACK_M = [(0, 0, 0), (0, 0, 10), (150, 0, 10), (150, 0, 24), (0, 0, 24), (0, 0, 0)]
_ONE_WAY_M = [(0, 0, 0), (0, 0, 10), (150, 0, 10), (150, 0, 0)]
WAYPOINTS_M = {
    "lanes": [np.add(_OUT_AND_BACK_M, (0, 15 * index, 0)) for index in range(3)],
    "column": [np.add(_ONE_WAY_M, (-25 * index, 0, 0)) for index in range(3)],
    # Vehicle 1 crosses where vehicle 0 has been.
    "crossing": [
        [(0, 0, 0), (0, 0, 10), (120, 0, 10), (120, 0, 0)],
        [(50, -90, 0), (50, -90, 10), (50, 30, 10), (50, 30, 0)],
    ],
    # Vehicle 1 follows the ground track of vehicle 0, one layer below it.
    "layers": [
        [(0, 20, 0), (0, 20, 22), (20, 0, 22), (170, 0, 22), (190, 20, 22), (190, 20, 0)],
        [(-70, 0, 0), (-70, 0, 10), (-50, 0, 10), (100, 0, 10), (120, -20, 10), (120, -20, 0)],
    ],
    # Vehicle 1 flies right above vehicle 0.
    "stack": [
        [(0, 0, 0), (0, 0, 10), (20, 0, 10), (150, 0, 10), (170, 0, 10), (170, 0, 0)],
        [(0, 20, 0), (0, 20, 22), (20, 0, 22), (150, 0, 22), (170, 20, 22), (170, 20, 0)],
    ],
}


@cache
def get_prepared_plans(name):
    return prepare_fleet(create_plan_from_waypoints(WAYPOINTS_M[name]))


def start_flight(name, duration_s=0, **options):
    simulation = Simulation(get_prepared_plans(name), **options)
    simulation.send_command(Command.START)
    simulation.run(duration_s)
    return simulation


def finish_flight(simulation, observe=None):
    """Fly until all have landed, and require that the separation was kept."""
    simulation.run(500, observe)
    assert simulation.has_ended
    assert simulation.min_separation_m >= simulation.plan.limits.separation_m
    simulation.step()
    simulation.collect_events()


def get_status(simulation, index):
    return simulation.drones[index].executor.get_status(simulation.time_s)


def list_event_names(simulation, index):
    return [event.name for event in simulation.drones[index].events]


def is_at(drone, position_m):
    return np.linalg.norm(np.subtract(drone.body.position_m, position_m)) < 0.5


def list_at_pads(simulation):
    return list(map(is_at, simulation.drones, simulation.plan.pads_m, strict=True))


def list_at_plan_ends(simulation):
    return list(map(is_at, simulation.drones, simulation.plan.positions_m[:, -1], strict=True))
