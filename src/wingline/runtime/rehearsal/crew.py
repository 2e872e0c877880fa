"""The simulated people of a rehearsal: the pilots, and the operator who starts the flight."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from wingline.client.fleet import FleetClient
from wingline.client.flight_monitor import DroneSnapshot
from wingline.client.flight_recording import (
    PLOT_FILE_NAME,
    download_logs,
    export_tracks,
    follow_flight,
)
from wingline.client.formation import Formation
from wingline.errors import RefusalError, WinglineError
from wingline.execution.flight_log import FlightEvent, LogDirectory
from wingline.execution.flight_plan import FlightPlan
from wingline.execution.status import Phase
from wingline.runtime.rehearsal.missions import RehearsalMission
from wingline.simulation.autopilot import VirtualAutopilot

type Notify = Callable[[str], object]

_POLL_INTERVAL_S = 0.5
_ARMING_TIMEOUT_S = 30.0
_TURNAROUND_S = 5.0


class _RehearsalEndedError(Exception):
    """Interrupts `follow_flight`."""


def run_pilots(
    drones: Sequence[VirtualAutopilot], addresses: Sequence[str], finished: threading.Event
) -> None:
    """Fit a full battery to each drone that has a flight loaded, and arm it."""
    with ExitStack() as stack:
        clients = [stack.enter_context(FleetClient(address)) for address in addresses]
        while not finished.wait(_POLL_INTERVAL_S):
            for drone, client in zip(drones, clients, strict=True):
                with suppress(WinglineError):
                    if not drone.is_armed and client.status().flight.execution.phase == Phase.READY:
                        drone.set_battery(1.0)
                        drone.arm()


def start_flight(formation: Formation, plan: FlightPlan) -> None:
    formation.load_plan(plan)
    formation.wait_until_armed(_ARMING_TIMEOUT_S)
    if failures := formation.audit_vehicles():
        raise RefusalError("\n".join(["the virtual drones fail the audit:", *failures]))
    formation.start_flight(plan.hash_hex)


def run_operator(
    formation: Formation,
    mission: RehearsalMission,
    log_directory: Path | None,
    notify: Notify,
    finished: threading.Event,
) -> None:
    """Follow the started flight. Repeat the built-in one while every drone completes it."""

    def report_events(_: list[DroneSnapshot], events: list[tuple[str, FlightEvent]]) -> None:
        if finished.is_set():
            raise _RehearsalEndedError
        for name, event in events:
            notify(f"{name}: {event.name}: {event.message}")

    try:
        while True:
            directory = LogDirectory(log_directory / formation.flight_id) if log_directory else None
            snapshots = follow_flight(formation, directory, report_events)
            notify("The flight has ended.")
            if directory:
                download_logs(formation, directory)
                export_tracks(directory)
                notify(f"The tracks are in {directory.path / PLOT_FILE_NAME}")
            is_repeatable = mission.is_built_in and all(
                drone.execution.is_complete and not drone.execution.plan_revision
                for drone in snapshots
            )
            if not is_repeatable or finished.wait(_TURNAROUND_S):
                return
            start_flight(formation, mission.plan)
    except _RehearsalEndedError:
        pass
    except WinglineError as error:
        if not finished.is_set():
            notify(f"The flight cannot be followed or repeated: {error}")
