"""Fly a sortie through the fleet services and the client, and record the true tracks."""

import itertools
import json
import math
import time
from contextlib import ExitStack

import numpy as np
import psutil

from benchmarks.simulators.executor.faults import FAULTS
from tests.simulators.fleet import run_simulated_fleet
from tests.support import wait_until
from wingline.client.formation import Formation
from wingline.errors import WinglineError
from wingline.execution.flight_plan import parse_flight_plan

_POLL_INTERVAL_S = 1
_EXTRA_FLIGHT_TIME_S = 400


class FaultSchedule:
    """Starts each injection at its progress, once the previous one has ended."""

    def __init__(self, fleet, injections):
        self._fleet, self._pending = fleet, list(injections)
        self._steps, self._resume_time_s = None, 0
        self.events = []

    def step(self, progress_fraction):
        if not self._steps and self._pending:
            fault, start_fraction, index = self._pending[0]
            if progress_fraction >= start_fraction:
                del self._pending[0]
                self._steps = FAULTS[fault](self._fleet, index)
                self.events.append((time.time(), f"{fault}, drone {index + 1}"))
        if self._steps and time.time() >= self._resume_time_s:
            if (delay_s := next(self._steps, None)) is None:
                self._steps = None
            self._resume_time_s = time.time() + (delay_s or 0)


def fly_plan(autopilot, plan_content, wind, injections, directory):
    """Write `tracks.npz` and then `record.json`. It must run in a network namespace."""
    plan = parse_flight_plan(plan_content)
    with ExitStack() as stack:
        fleet = stack.enter_context(run_simulated_fleet(autopilot, plan, wind, directory))
        formation = stack.enter_context(Formation(fleet.addresses))
        start_s, clients = _start_flight(fleet, formation, plan), formation.drones
        executors = [fleet.find_executor_process(index) for index in range(len(clients))]
        for executor in executors:
            executor.cpu_percent()
        schedule = FaultSchedule(fleet, injections)
        polled_clients, deadline_s = itertools.cycle(clients), start_s + 2 * plan.duration_s
        while any(pilot.is_armed for pilot in fleet.pilots):
            if time.time() > deadline_s + _EXTRA_FLIGHT_TIME_S:
                break
            # One drone a poll, which also keeps each drone's ground link alive.
            status = _get_status(next(polled_clients))
            schedule.step(status.execution.progress_s / plan.duration_s if status else 0)
            time.sleep(_POLL_INTERVAL_S)
        statuses = [_get_status(client, 0) for client in clients]
        record = {
            "start_s": start_s,
            "faults": schedule.events,
            "vehicles": [
                _describe_vehicle(*parts)
                for parts in zip(fleet.pilots, statuses, executors, strict=True)
            ],
        }
        np.savez(directory / "tracks.npz", *(np.array(pilot.samples) for pilot in fleet.pilots))
    (directory / "record.json").write_text(json.dumps(record, indent=1))


def _start_flight(fleet, formation, plan):
    fleet.arm_vehicles()
    wait_until(lambda: all(d.status.telemetry.is_landed for d in formation.fetch_snapshots()))
    formation.load_plan(plan)
    if failures := formation.audit_vehicles():
        raise RuntimeError(f"the audit failed: {failures}")
    start_s = time.time()
    formation.start_flight(plan.hash_hex)
    return start_s


def _get_status(client, known_event_count=2**31):
    """Return None while a killed service restarts."""
    try:
        return client.get_status(known_event_count)
    except WinglineError:
        return None


def _describe_vehicle(pilot, status, executor):
    try:
        cpu_percent = executor.cpu_percent()
    except psutil.NoSuchProcess:
        cpu_percent = math.nan
    events = [(event.time_s, event.message) for event in status.events] if status else []
    return {
        "is_armed": pilot.is_armed,
        "phase": status and status.execution.phase,
        "is_complete": status and status.execution.is_complete,
        "radio_rate_bps": status and status.execution.radio_rate_bps,
        "cpu_percent": cpu_percent,
        "events": sorted(pilot.events + events),
    }
