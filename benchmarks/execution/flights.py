"""Fly seeded flights with random faults, and count losses of separation and deadlocks.

    python -m benchmarks.execution.flights --first-seed 0 --count 10000 --results flights.jsonl

A run resumes from the flights that are already in the results file.
"""

import argparse
import json
import math
import random
import time
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.execution.faults import FAULTS
from benchmarks.execution.plans import generate_plan
from benchmarks.execution.simulation import Link, Simulation
from wingline.execution.status import Command
from wingline.mavlink.control.state import Setpoint
from wingline.simulation.dynamics import Airframe

FLIGHTS_PER_PLAN = 20
TIME_LIMIT_S = 600.0


def create_flight(seed: int) -> tuple[Simulation, str, list[tuple[str, int, float]]]:
    """Return a started simulation, its plan's family, and each fault's name, vehicle and time."""
    rng = random.Random(f"flight {seed}")
    family, prepared_plans = generate_plan(seed // FLIGHTS_PER_PLAN)
    link = Link(
        loss_probability=rng.choice([0, 0.1, 0.3, 0.5]),
        latency_s=rng.choice([0, 0, 0.2]),
        jitter_s=rng.choice([0, 0.3, 0.6]),
        echo_probability=rng.choice([0, 0.1]),
    )
    wind_mps, heading_rad = rng.uniform(0, 5), rng.uniform(0, math.tau)
    airframes = [Airframe(max_airspeed_mps=rng.uniform(8.5, 15)) for _ in prepared_plans]
    wind = wind_mps * math.cos(heading_rad), wind_mps * math.sin(heading_rad), 0.0
    simulation = Simulation(prepared_plans, link, wind, airframes, seed=seed)
    for drone in simulation.drones:
        drone.clock_offset_s, drone.clock_rate = rng.uniform(1, 1e5), rng.uniform(0.99, 1.01)
        simulation.schedule(
            rng.random(), lambda d=drone: simulation.send_command(Command.START, [d])
        )
    faults = []
    for name in rng.sample(list(FAULTS), rng.choice([1, 1, 2, 3])):
        drone = rng.choice(simulation.drones)
        onset_s = rng.uniform(0, simulation.plan.duration_s)
        simulation.schedule(onset_s, lambda n=name, d=drone: FAULTS[n](simulation, rng, d))
        faults.append((name, drone.index, round(onset_s, 1)))
    return simulation, family, faults


class FlightMonitor:
    """Records the worst values of the vehicles that follow setpoints."""

    def __init__(self, simulation: Simulation) -> None:
        self.max_error_m = self.max_acceleration_fraction = 0.0
        self._simulation = simulation
        self._stalled_indices: set[int] = set()
        self._positions_m: list[tuple] = []

    def observe(self) -> None:
        limits = self._simulation.plan.limits
        for drone in self._simulation.drones:
            if drone.body.is_stalled:
                self._stalled_indices.add(drone.index)
            if type(setpoint := drone.command) is Setpoint:
                ax, ay, az = setpoint.acceleration_mps2
                self.max_acceleration_fraction = max(
                    self.max_acceleration_fraction,
                    math.hypot(ax, ay) / limits.acceleration_mps2,
                    abs(az) / limits.vertical_acceleration_mps2,
                )
                if drone.index not in self._stalled_indices:
                    error_m = math.dist(setpoint.position_m, drone.previous_position_m)
                    self.max_error_m = max(self.max_error_m, error_m)
                    self._positions_m.append(drone.previous_position_m)

    def compute_min_clearance_m(self) -> float | None:
        prisms = self._simulation.plan.airspace.prisms
        if not (prisms and self._positions_m):
            return None
        points_m = np.array(self._positions_m)[:, None]
        boxes_m = np.array([(*p.shape.bounds[:2], 0, *p.shape.bounds[2:], p.top_m) for p in prisms])
        gaps_m = points_m - points_m.clip(boxes_m[:, :3], boxes_m[:, 3:])
        return float(np.linalg.norm(gaps_m, axis=2).min())


def run_flight(seed: int) -> dict:
    started_s = time.process_time()
    simulation, family, faults = create_flight(seed)
    monitor = FlightMonitor(simulation)
    simulation.run(TIME_LIMIT_S, monitor.observe)
    events = [event for drone in simulation.drones for event in drone.events]
    forced = [event.message for event in events if event.name == "forced_landing"]
    return {
        "seed": seed,
        "family": family,
        "vehicle_count": len(simulation.drones),
        "faults": faults,
        "duration_s": simulation.time_s,
        "min_separation_m": min(simulation.min_separation_m, 99),
        "has_lost_separation": simulation.min_separation_m < simulation.plan.limits.separation_m,
        # The executor's last timeout, which lands a blocked vehicle unverified, counts too.
        "is_deadlocked": not simulation.has_ended or any("advance" in text for text in forced),
        "min_clearance_m": monitor.compute_min_clearance_m(),
        "min_battery_fraction": min(drone.body.battery_fraction for drone in simulation.drones),
        "max_error_m": monitor.max_error_m,
        "max_acceleration_fraction": monitor.max_acceleration_fraction,
        "events": sorted({event.name for event in events}),
        "cpu_s": time.process_time() - started_s,
    }


def print_summary(results: list[dict]) -> None:
    print(f"{len(results):,} flights, {sum(r['cpu_s'] for r in results):.0f} s of CPU")
    for key in ("has_lost_separation", "is_deadlocked"):
        seeds = [result["seed"] for result in results if result[key]]
        print(f"{key}: {len(seeds)} {seeds[:30]}")
    for key in (
        "min_separation_m",
        "min_clearance_m",
        "min_battery_fraction",
        "max_error_m",
        "max_acceleration_fraction",
        "duration_s",
    ):
        values = [(result[key], result["seed"]) for result in results if result[key] is not None]
        value, seed = (min if key.startswith("min") else max)(values, default=(math.nan, None))
        print(f"{key}: {value:.3f} (seed {seed})")
    print("flights by fault:", dict(Counter(f[0] for r in results for f in r["faults"])))
    print("flights by event:", dict(Counter(name for r in results for name in r["events"])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--results", type=Path, help="a JSON Lines file, with one row a flight")
    arguments = parser.parse_args()
    path, results = arguments.results, {}
    if path and path.exists():
        results = {row["seed"]: row for row in map(json.loads, path.read_text().splitlines())}
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.count)
    for seed in seeds:
        if seed not in results:
            results[seed] = run_flight(seed)
            if path:
                with path.open("a") as file:
                    file.write(json.dumps(results[seed]) + "\n")
    print_summary([results[seed] for seed in seeds])


if __name__ == "__main__":
    main()
