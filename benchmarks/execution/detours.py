"""Fly seeded formations past unmapped obstacles and intruders, and with a sensor that fails.

python -m benchmarks.execution.detours --first-seed 2000 --count 36
"""

import argparse
import math
import random
import time
from functools import cache

import numpy as np
from pymavlink.dialects.v20 import common as mav

from benchmarks.execution.simulation import Link, Simulation
from wingline.avoidance.policy import load_avoidance_policy
from wingline.execution.plans.waypoints import create_plan_from_waypoints
from wingline.execution.prepared_plan import prepare_vehicles
from wingline.execution.status import Command
from wingline.mavlink.control.monitor import VehicleMonitor
from wingline.mavlink.proximity import ProximityMonitor
from wingline.simulation.proximity import (
    SCAN_INTERVAL_S,
    Mast,
    SensedWorld,
    VirtualSensors,
    aim_intruder,
)

ALTITUDE_M, ROUTE_LENGTH_M = 12, 240
FORMATION_SLOTS_M = {
    "single": [(0, 0)],
    "vee": [(0, 0), (-14, 14), (-14, -14)],
    "abreast": [(0, 0), (0, 14), (0, -14)],
    "file": [(0, 0), (-22, 0), (-44, 0)],
}
FAMILIES = ("mast", "grove", "wall", "head-on", "crossing", "stale")
TIME_LIMIT_S = 600


@cache
def prepare_formation(name, airspace=None):
    """Return the prepared plans of a straight flight to the east."""
    corners_m = np.array([(0, 0, 0), (0, 0, 1), (1, 0, 1), (1, 0, 0)])
    corners_m = corners_m * (ROUTE_LENGTH_M, 0, ALTITUDE_M)
    paths_m = [corners_m + np.append(slot_m, 0) for slot_m in FORMATION_SLOTS_M[name]]
    plan = create_plan_from_waypoints(paths_m, airspace=airspace)
    return prepare_vehicles(plan, list(range(plan.vehicle_count)))


class SensedFlight:
    """A started simulation whose executors read MAVLink sensor messages that are one step old."""

    def __init__(self, prepared_plans, masts=(), policy=None, seed=0, **options):
        self.simulation = Simulation(prepared_plans, step_s=SCAN_INTERVAL_S, seed=seed, **options)
        self.drones, plan = self.simulation.drones, self.simulation.plan
        self.world = SensedWorld(plan.local_frame, plan.airspace, masts)
        self.sensors = [VirtualSensors(self.world, (seed, drone.index)) for drone in self.drones]
        self.min_clearance_m = self.min_intruder_distance_m = math.inf
        self.tracks_m = [[] for _ in self.drones]
        self._monitors = [VehicleMonitor() for _ in self.drones]
        self._proximities = [ProximityMonitor(monitor) for monitor in self._monitors]
        self._messages = [[] for _ in self.drones]
        for drone, monitor in zip(self.drones, self._monitors, strict=True):
            monitor.set_plan_origin(plan.origin, 0.0)
            drone.executor.enable_avoidance(policy or load_avoidance_policy())
        self.simulation.send_command(Command.START)

    def run(self, duration_s=TIME_LIMIT_S):
        self.simulation.run(duration_s, self._observe)
        if self.simulation.has_ended:  # The last executor has yet to see its landing.
            self.simulation.step()
            self.simulation.collect_events()

    def list_event_names(self, index=None):
        drones = self.drones if index is None else [self.drones[index]]
        return [event.name for drone in drones for event in drone.events]

    def send_intruder(self, angle_rad, index=0):
        body = self.drones[index].body
        time_s = self.simulation.time_s
        self.world.intruders.append(
            aim_intruder(time_s, body.position_m, body.velocity_mps, angle_rad)
        )

    def _observe(self):
        time_s, heading_deg = self.simulation.time_s, 70
        attitude = mav.MAVLink_attitude_message(0, 0, 0, math.radians(heading_deg), 0, 0, 0)
        for index, drone in enumerate(self.drones):
            position_m, proximity = drone.body.position_m, self._proximities[index]
            self._monitors[index].handle_message(attitude, time_s)
            for message in self._messages[index]:
                proximity.handle_message(message, time_s)
            peers_m = [other.body.position_m for other in self.drones if other is not drone]
            self._messages[index] = self.sensors[index].create_messages(
                time_s, position_m, heading_deg, peers_m
            )
            drone.executor.avoidance.surroundings = proximity.get_surroundings(time_s)
            self.tracks_m[index].append(position_m)
            for east_m, north_m, radius_m in self.world.masts:
                gap_m = math.dist(position_m[:2], (east_m, north_m)) - radius_m
                self.min_clearance_m = min(self.min_clearance_m, gap_m)
            for intruder in self.world.intruders:
                distance_m = math.dist(position_m, intruder.get_position_m(time_s))
                self.min_intruder_distance_m = min(self.min_intruder_distance_m, distance_m)


def generate_masts(family, rng, north_m):
    east_m = rng.uniform(80, 140)
    if family == "grove":
        return [
            Mast(east_m + rng.uniform(-20, 20), rng.uniform(-20, 20), rng.uniform(0.3, 2))
            for _ in range(6)
        ]
    if family == "wall":
        angle_rad, count = rng.uniform(-0.6, 0.6), rng.randint(6, 12)
        step_m = 1.5 * math.sin(angle_rad), 1.5 * math.cos(angle_rad)
        return [
            Mast(east_m + k * step_m[0], north_m + k * step_m[1], 1) for k in range(-count, count)
        ]
    has_mast = family == "mast" or (family == "stale" and rng.random() < 0.5)
    return [Mast(east_m, north_m + rng.uniform(-2, 2), rng.uniform(0.3, 8))] * has_mast


def run_flight(seed):
    rng, started_s = random.Random(f"detour {seed}"), time.process_time()
    family, formation = FAMILIES[seed % len(FAMILIES)], rng.choice(list(FORMATION_SLOTS_M))
    index = rng.randrange(len(FORMATION_SLOTS_M[formation]))
    wind_mps, wind_rad = rng.uniform(0, 5), rng.uniform(0, math.tau)
    flight = SensedFlight(
        prepare_formation(formation),
        generate_masts(family, rng, FORMATION_SLOTS_M[formation][index][1]),
        seed=seed,
        link=Link(rng.choice([0, 0.1, 0.3]), rng.choice([0, 0.2]), rng.choice([0, 0.3])),
        wind_mps=(wind_mps * math.cos(wind_rad), wind_mps * math.sin(wind_rad), 0.0),
    )
    if family == "stale":
        flight.run(rng.uniform(15, 38))
        flight.sensors[index].is_lidar_working = False
    elif family in ("head-on", "crossing"):
        flight.run(rng.uniform(13, 16))
        flight.send_intruder(math.pi if family == "head-on" else rng.uniform(0.6, 2.5), index)
    flight.run()
    names = flight.list_event_names()
    reasons = [
        drone.executor.get_status(flight.simulation.time_s).reason for drone in flight.drones
    ]
    return {
        "seed": seed,
        "family": family,
        "formation": formation,
        "vehicle_count": len(reasons),
        "completed_count": reasons.count("the plan is complete"),
        "has_landed": flight.simulation.has_ended,
        "detour_count": names.count("detour"),
        "duration_s": flight.simulation.time_s,
        "min_clearance_m": flight.min_clearance_m,
        "min_separation_m": flight.simulation.min_separation_m,
        "min_intruder_distance_m": flight.min_intruder_distance_m,
        "cpu_s": time.process_time() - started_s,
        "reasons": sorted(set(reasons) - {"the plan is complete"}),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--count", type=int, default=36)
    arguments = parser.parse_args()
    results = []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
        results.append(result := run_flight(seed))
        print(*(f"{v:.1f}" if isinstance(v, float) else v for v in result.values()), flush=True)
    for family in FAMILIES:
        if rows := [result for result in results if result["family"] == family]:
            sums = ("has_landed", "completed_count", "vehicle_count", "detour_count")
            minima = (key for key in rows[0] if key.startswith("min_"))
            print(
                f"{family}: flights={len(rows)}",
                *(f"{key}={sum(row[key] for row in rows)}" for key in sums),
                *(f"{key}={min(row[key] for row in rows):.1f}" for key in minima),
                f"median_duration_s={np.median([row['duration_s'] for row in rows]):.0f}",
            )


if __name__ == "__main__":
    main()
