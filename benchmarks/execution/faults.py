"""Faults and operator commands for a `Simulation`. Each takes its parameters from `rng`."""

import math
import random
from collections.abc import Callable
from contextlib import suppress

from benchmarks.execution.plans import generate_successor
from benchmarks.execution.simulation import Drone, Simulation
from wingline.errors import RefusalError
from wingline.execution.status import Command
from wingline.mavlink.control.state import FlightAction, Setpoint

type Fault = Callable[[Simulation, random.Random, Drone], None]
_PILOT_MARGIN_M = 3.0
_MIN_HEIGHT_M = 3.0  # Below it, the pilot only lands.
_FOREVER_S = 1e6


class CautiousPilot:
    """Brakes, flies to a random point at up to 4 m/s, and lands, but never at another vehicle."""

    def __init__(self, simulation: Simulation, rng: random.Random, drone: Drone) -> None:
        self._simulation, self._rng, self._drone = simulation, rng, drone
        self._resume_s = simulation.time_s + rng.uniform(5, 12)
        self._target_m: tuple | None = None

    def _select_target(self) -> None:
        x, y, z = self._drone.body.position_m
        # With no executor, its peers cannot see it move, so it stays put while any of them flies.
        is_alone = sum(not drone.body.is_landed for drone in self._simulation.drones) == 1
        range_m = 25 if (self._drone.executor or is_alone) and z > _MIN_HEIGHT_M else 0
        east_m, north_m = (self._rng.uniform(-range_m, range_m) for _ in "xy")
        self._target_m = x + east_m, y + north_m, z
        self._speed_mps = self._rng.uniform(1.5, 4)

    def __call__(self) -> Setpoint | FlightAction | None:
        body, time_s = self._drone.body, self._simulation.time_s
        if time_s < self._resume_s or body.is_landed:
            return None
        if self._target_m is None:
            self._select_target()
        position_m = body.position_m
        east_m, north_m = self._target_m[0] - position_m[0], self._target_m[1] - position_m[1]
        distance_m = math.hypot(east_m, north_m)
        scale = min(self._speed_mps / max(distance_m, 1e-6), 0.7)
        is_landing = distance_m < 2.5
        velocity_mps = (0, 0, -1.5) if is_landing else (east_m * scale, north_m * scale, 0)
        if self._is_closing(velocity_mps):
            self._resume_s = time_s + 2
            self._target_m = None
            return None
        return FlightAction.LAND if is_landing else Setpoint(position_m, velocity_mps)

    def _is_closing(self, velocity_mps: tuple) -> bool:
        """Whether the next 2.5 s would take the vehicle nearer to one that is close."""
        position_m = self._drone.body.position_m
        ahead_m = [x + 2.5 * v for x, v in zip(position_m, velocity_mps, strict=True)]
        limit_m = self._simulation.plan.limits.separation_m + _PILOT_MARGIN_M
        for other in self._simulation.drones:
            other_m = other.body.position_m
            if other is self._drone or (other.body.is_landed and position_m[2] <= _MIN_HEIGHT_M):
                continue
            if math.dist(ahead_m, other_m) < limit_m + 10:
                body = other.body
                future_m = [x + 2.5 * v for x, v in zip(other_m, body.velocity_mps, strict=True)]
                offset_m = [b - a for a, b in zip(position_m, other_m, strict=True)]
                is_near = min(math.dist(ahead_m, other_m), math.dist(ahead_m, future_m)) < limit_m
                if is_near and math.sumprod(offset_m, velocity_mps) > 0:
                    return True
        return False


def stall_vehicle(simulation: Simulation, rng: random.Random, drone: Drone) -> None:
    drone.body.is_stalled = True
    simulation.schedule(rng.uniform(3, 50), lambda: setattr(drone.body, "is_stalled", False))


def _cut_links(
    simulation: Simulation, rng: random.Random, group: list[int], duration_s: float
) -> None:
    others = [drone.index for drone in simulation.drones if drone.index not in group]
    sides = (group, others) if rng.random() < 0.5 else (others, group)
    simulation.cut_links_between(*sides, duration_s, is_one_way=rng.random() < 0.3)


def partition_fleet(simulation: Simulation, rng: random.Random, drone: Drone) -> None:
    count = len(simulation.drones)
    _cut_links(
        simulation, rng, rng.sample(range(count), rng.randint(1, count - 1)), rng.uniform(2, 30)
    )


def fail_radio(simulation: Simulation, rng: random.Random, drone: Drone) -> None:
    _cut_links(simulation, rng, [drone.index], _FOREVER_S)


def kill_executor(simulation: Simulation, rng: random.Random, drone: Drone) -> None:
    """The service may restart, and a pilot may take over before the autopilot's blind descent."""
    simulation.kill_executor(drone)
    if rng.random() < 0.5:
        simulation.schedule(rng.uniform(2, 10), lambda: simulation.restart_executor(drone))
    if rng.random() < 0.3:
        simulation.schedule(rng.uniform(10, 60), lambda: take_over_vehicle(simulation, rng, drone))


def take_over_vehicle(simulation: Simulation, rng: random.Random, drone: Drone) -> None:
    drone.take_over(CautiousPilot(simulation, rng, drone))


def trigger_failsafe(simulation: Simulation, rng: random.Random, drone: Drone) -> None:
    """The autopilot brakes and descends, whatever is below."""
    drone.take_over(lambda: FlightAction.LAND)


def drain_battery(simulation: Simulation, rng: random.Random, drone: Drone) -> None:
    drone.body.battery_fraction = min(drone.body.battery_fraction, rng.uniform(0.18, 0.22))


def _send_unreliably(simulation: Simulation, rng: random.Random, command: Command) -> None:
    """Each drone gets the command up to a second late, and one in ten never does."""
    for drone in simulation.drones:
        if rng.random() < 0.9:
            simulation.schedule(rng.random(), lambda d=drone: simulation.send_command(command, [d]))


def hold_and_resume(simulation: Simulation, rng: random.Random, drone: Drone) -> None:
    _send_unreliably(simulation, rng, Command.HOLD)
    simulation.schedule(
        rng.uniform(2, 12), lambda: _send_unreliably(simulation, rng, Command.RESUME)
    )


def end_one_flight(simulation: Simulation, rng: random.Random, drone: Drone) -> None:
    simulation.send_command(rng.choice([Command.RETURN, Command.LAND]), [drone])


def end_all_flights(simulation: Simulation, rng: random.Random, drone: Drone) -> None:
    _send_unreliably(simulation, rng, rng.choice([Command.RETURN_ALL, Command.LAND_ALL]))


def replace_plan(simulation: Simulation, rng: random.Random, drone: Drone) -> None:
    """Hold, replace the plan on nine in ten drones, and resume."""

    def deliver_plan(drone: Drone, prepared) -> None:
        if drone.executor:
            with suppress(RefusalError):
                drone.executor.replace_plan(drone.get_clock_s(simulation.time_s), prepared)

    def replan() -> None:
        executors = [each.executor for each in simulation.drones if each.executor]
        held_m = [executor.get_status(0).setpoint_m for executor in executors]
        if len(executors) == len(simulation.drones):
            with suppress(RefusalError):
                successors = generate_successor(rng, executors[0].plan, held_m)
                for each in zip(simulation.drones, successors, strict=True):
                    if rng.random() < 0.9:
                        simulation.schedule(2 * rng.random(), lambda each=each: deliver_plan(*each))
        simulation.schedule(rng.uniform(2, 5), lambda: simulation.send_command(Command.RESUME))

    simulation.send_command(Command.HOLD)
    simulation.schedule(7, replan)


FAULTS: dict[str, Fault] = {
    "stall": stall_vehicle,
    "partition": partition_fleet,
    "radio failure": fail_radio,
    "dead executor": kill_executor,
    "takeover": take_over_vehicle,
    "failsafe": trigger_failsafe,
    "low battery": drain_battery,
    "hold": hold_and_resume,
    "return or land one": end_one_flight,
    "return or land all": end_all_flights,
    "replace plan": replace_plan,
}
