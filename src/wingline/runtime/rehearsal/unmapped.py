"""The obstacles and the intruder of a rehearsal that the plan's map does not show."""

import math
import threading
import time
from collections.abc import Callable

import numpy as np
from pymavlink.dialects.v20 import common as mav

from wingline.errors import InputError
from wingline.execution.detour.steering import load_avoider
from wingline.execution.flight_plan import FlightPlan
from wingline.runtime.rehearsal.options import Fault, RehearsalOptions
from wingline.simulation.autopilot import VirtualAutopilot
from wingline.simulation.proximity import (
    SCAN_INTERVAL_S,
    Mast,
    SensedWorld,
    VirtualSensors,
    aim_intruder,
)

_MAST_RADIUS_M = 2.0
_MIN_PAD_DISTANCE_M = 40.0


def create_sensed_world(plan: FlightPlan, options: RehearsalOptions) -> SensedWorld | None:
    """Return None if the drones need no sensors. Otherwise compile the avoider for all of them."""
    masts = locate_masts(plan, options.unmapped_count)
    for latitude_deg, longitude_deg, radius_m in options.unmapped_circles:
        east_m, north_m = plan.local_frame.to_meters([longitude_deg, latitude_deg]).tolist()
        masts.append(Mast(east_m, north_m, radius_m))
    if not (masts or options.has_intruder or Fault.STALE_SENSOR in options.faults):
        return None
    load_avoider()
    return SensedWorld(plan.local_frame, plan.airspace, masts)


def locate_masts(plan: FlightPlan, count: int) -> list[Mast]:
    """Return masts at even intervals along the flight, on each vehicle's path in turn."""
    ends_m, masts = np.vstack([plan.pads_m, plan.positions_m[:, -1]])[:, :2], []
    for number in range(count):
        path_m = plan.positions_m[number % plan.vehicle_count, :, :2]
        gaps_m = np.linalg.norm(path_m[:, None] - ends_m, axis=2).min(axis=1)
        if not len(path_m := path_m[gaps_m > _MIN_PAD_DISTANCE_M]):
            raise InputError(
                f"unmapped_count={count} needs a path over {_MIN_PAD_DISTANCE_M:g} m from the pads"
            )
        east_m, north_m = path_m[int(len(path_m) * (number + 0.2) / count)].tolist()
        masts.append(Mast(east_m, north_m, _MAST_RADIUS_M))
    return masts


def run_sensors(
    world: SensedWorld,
    options: RehearsalOptions,
    drones: dict[str, VirtualAutopilot],
    seed: int,
    notify: Callable[[str], object],
    finished: threading.Event,
) -> None:
    """Send each drone's sensor messages, with the intruder and the fault after `fault_after_s`."""
    vehicles, start_s, fault_s = list(drones.values()), time.monotonic(), None
    sensors = [VirtualSensors(world, (seed, index)) for index in range(len(vehicles))]
    protocols = [
        mav.MAVLink(drone, drone.system_id, mav.MAV_COMP_ID_OBSTACLE_AVOIDANCE)
        for drone in vehicles
    ]
    while not finished.wait(SCAN_INTERVAL_S - time.monotonic() % SCAN_INTERVAL_S):
        time_s, leader = time.monotonic() - start_s, vehicles[0].body
        if fault_s is None and not leader.is_landed:
            fault_s = time_s + options.fault_after_s
        if fault_s is not None and time_s >= fault_s:
            fault_s = math.inf
            if options.has_intruder:
                notify(f"An intruder flies head-on at {next(iter(drones))}.")
                world.intruders.append(aim_intruder(time_s, leader.position_m, leader.velocity_mps))
            if Fault.STALE_SENSOR in options.faults:
                notify(f"Fault: the range sensor of {list(drones)[-1]} stops.")
                sensors[-1].is_lidar_working = False
        for drone, sensor, protocol in zip(vehicles, sensors, protocols, strict=True):
            peers_m = [other.body.position_m for other in vehicles if other is not drone]
            position_m = drone.body.position_m
            for message in sensor.create_messages(time_s, position_m, drone.heading_deg, peers_m):
                protocol.send(message)
