"""Measure one executor's CPU time and traffic, as the formation grows.

python -m benchmarks.execution.scaling [COUNT ...]

A grid flies for 90 s, through a turn, at 20 Hz. It is then told to return, so that all select,
announce and acknowledge new routes at once. The timed vehicle is in the middle of the grid.
"""

import gc
import math
import sys
import time

import numpy as np

from benchmarks.execution.plans import prepare_fleet
from benchmarks.execution.simulation import Simulation
from wingline.execution.executor import Executor
from wingline.execution.plans.waypoints import create_plan_from_waypoints
from wingline.execution.prepared_plan import prepare_plan
from wingline.execution.reports import parse_peer_report
from wingline.execution.status import Command, ExecutorSettings

STEP_S = 0.05
SPACING_M = 30
CRUISE_S = 90
ROUTE_M = [(0, 0, 0), (0, 0, 25), (400, 0, 25), (600, 250, 25), (1200, 250, 25), (1200, 250, 0)]


class TimedExecutor(Executor):
    """Records the CPU time of each step, with the reports that were decoded before it."""

    def __init__(self, *arguments) -> None:
        super().__init__(*arguments)
        self.step_times_s: list[float] = []
        self._receiving_s = 0.0

    def receive_report(self, now_s, report):
        data = report.to_bytes()
        started_s = time.thread_time()
        super().receive_report(now_s, parse_peer_report(data, report.vehicle_index))
        self._receiving_s += time.thread_time() - started_s

    def step(self, now_s, vehicle):
        started_s = time.thread_time()
        command, report = super().step(now_s, vehicle)
        if report:
            report.to_bytes()
        self.step_times_s.append(self._receiving_s + time.thread_time() - started_s)
        self._receiving_s = 0.0
        return command, report


def measure_formation(count: int, copy_count: int) -> str:
    rows, columns = np.divmod(np.arange(count), math.ceil(math.sqrt(2 * count)))
    offsets_m = SPACING_M * np.column_stack([-2 * rows, columns, np.zeros(count)])
    plan = create_plan_from_waypoints(np.array(ROUTE_M) + offsets_m[:, None])
    started_s = time.process_time()
    prepared = prepare_plan(plan, count // 2)
    preparation_s = time.process_time() - started_s
    settings = ExecutorSettings(report_copy_count=copy_count)
    simulation = Simulation(prepare_fleet(plan), step_s=STEP_S, settings=settings)
    drone = simulation.drones[count // 2]
    drone.executor = executor = TimedExecutor(prepared, settings)
    simulation.step()
    gc.freeze()  # A collection of every vehicle's plan would count as a step of the timed one.
    simulation.send_command(Command.START)
    cells, worst_step_s = [count, "unicast" if copy_count > 1 else "broadcast"], 0.0
    for duration_s in (CRUISE_S, 30):
        executor.step_times_s, drone.sent_bytes = [], 0
        simulation.run(duration_s)
        cells.append(f"{sum(executor.step_times_s) / duration_s:.2%}")
        cells.append(f"{drone.sent_bytes * copy_count * 8 / duration_s / 1000:.1f}")
        worst_step_s = max(worst_step_s, *executor.step_times_s)
        simulation.send_command(Command.RETURN_ALL)
    simulation.run(1200)
    at_pad_count = sum(
        math.dist(each.body.position_m, pad_m) < 1
        for each, pad_m in zip(simulation.drones, plan.pads_m, strict=True)
    )
    cells += [
        f"{1000 * max(worst_step_s, *executor.step_times_s):.0f} ms",
        f"{preparation_s:.2f} s",
        f"{at_pad_count} in {simulation.time_s - CRUISE_S:.0f} s",
        f"{simulation.min_separation_m:.1f} m",
    ]
    return "| " + " | ".join(map(str, cells)) + " |"


def main() -> None:
    print(
        "| Drones | Radio | CPU, cruise | kbit/s | CPU, return all | kbit/s | Longest step "
        "| `prepare_plan` | Back on their pads | Min separation |\n" + "|---" * 10 + "|"
    )
    for count in map(int, sys.argv[1:] or (5, 20, 50)):
        if count <= 5:
            print(measure_formation(count, count - 1), flush=True)
        print(measure_formation(count, 1), flush=True)


if __name__ == "__main__":
    main()
