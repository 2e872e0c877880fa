"""Follow a formation until it has landed, and keep the flight's log on the ground."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from wingline.client.flight import FlightClient
from wingline.client.flight_monitor import POLL_INTERVAL_S, DroneSnapshot
from wingline.client.formation import Formation
from wingline.errors import WinglineError, require_extra
from wingline.execution.flight_log import (
    FlightEvent,
    LogDirectory,
    LogRecord,
    VehicleLog,
    save_tracks_geojson,
)
from wingline.execution.status import Phase
from wingline.transport import flight_messages

log = logging.getLogger(__name__)

LOST_TIMEOUT_S = 60.0
PLOT_FILE_NAME, GEOJSON_FILE_NAME = "tracks.png", "tracks.geojson"

type UpdateCallback = Callable[[list[DroneSnapshot], list[tuple[str, FlightEvent]]], object]
"""Takes every drone's snapshot, and the new events with their vehicles' names."""


def follow_flight(
    formation: Formation,
    directory: LogDirectory | None = None,
    on_update: UpdateCallback = lambda snapshots, events: None,
    lost_timeout_s: float = LOST_TIMEOUT_S,
) -> list[DroneSnapshot]:
    """Return the last snapshots, once each drone has finished or is lost.

    A drone is lost after `lost_timeout_s` with no telemetry. While none of the drones responds,
    the timeout is extended by twice the rest of the plan, since they fly on without the ground.
    What is received is appended to `directory` at once, so that it outlives a lost drone.
    """
    start_s = time.monotonic()
    logged: dict[str, DroneSnapshot] = {}
    telemetry_times_s: dict[str, float] = {}
    while True:
        snapshots, new_events, now_s = formation.get_snapshots(), [], time.monotonic()
        for drone in snapshots:
            previous = logged.get(drone.address, DroneSnapshot(drone.address))
            if drone.has_telemetry:
                telemetry_times_s[drone.address] = drone.requested_s
            is_this_flight = formation.flight_id in ("", drone.execution.flight_id)
            if drone.requested_s > previous.requested_s and is_this_flight:
                logged[drone.address] = drone
                events = drone.events[len(previous.events) :]
                new_events += [(drone.name, event) for event in events]
                if directory and not _append_records(directory, drone, previous, events):
                    directory = None
        on_update(snapshots, new_events)
        timeout_s = lost_timeout_s
        if not any(drone.has_telemetry for drone in snapshots):
            timeout_s += 2 * max(s.execution.duration_s - s.execution.progress_s for s in snapshots)
        if all(
            (drone.has_finished and drone.requested_s > start_s)
            or now_s - telemetry_times_s.get(drone.address, start_s) > timeout_s
            for drone in snapshots
        ):
            return snapshots
        time.sleep(POLL_INTERVAL_S)


def _append_records(
    directory: LogDirectory,
    drone: DroneSnapshot,
    previous: DroneSnapshot,
    events: Sequence[FlightEvent],
) -> bool:
    """Return False if the log cannot be written, which must not end the operator's display."""
    records: list[LogRecord] = [*events]
    if drone.execution.phase not in ("", Phase.READY) and not previous.has_finished:
        records.append(flight_messages.extract_track_sample(drone.status))
    try:
        if records:
            directory.append_records(flight_messages.extract_log_header(drone.execution), records)
    except WinglineError as error:
        log.warning("the ground's log ends here: %s", error)
        return False
    return True


def download_logs(formation: Formation, directory: LogDirectory) -> list[str]:
    """Replace the ground's logs with the on-board ones, which have no gaps. Return the errors."""
    from wingline.execution.flight_plan import parse_flight_plan

    def fetch_log(drone: FlightClient) -> VehicleLog | str:
        try:
            return drone.fetch_log(formation.flight_id)[0]
        except WinglineError as error:
            return f"{drone.address}: {error}"

    with ThreadPoolExecutor(len(formation.drones)) as pool:
        results = dict(zip(formation.drones, pool.map(fetch_log, formation.drones), strict=True))
    logs = {drone: result for drone, result in results.items() if isinstance(result, VehicleLog)}
    for vehicle_log in logs.values():
        directory.save_log(vehicle_log)
    if logs:
        revisions = {
            drone: max((sample.plan_revision for sample in vehicle_log.samples), default=0)
            for drone, vehicle_log in logs.items()
        }
        source = max(revisions, key=revisions.__getitem__)
        if revisions[source] or not directory.read_plan_contents():
            for content in source.fetch_log(formation.flight_id, include_plans=True)[1]:
                directory.save_plan(parse_flight_plan(content))
    return [result for result in results.values() if isinstance(result, str)]


def export_tracks(directory: LogDirectory) -> list[VehicleLog]:
    """Write the tracks as GeoJSON and as a plot against the plans, and return the logs."""
    from wingline.execution.flight_plan import parse_flight_plan

    logs = directory.load_logs()
    save_tracks_geojson(logs, directory.path / GEOJSON_FILE_NAME)
    with require_extra("planner"):
        from wingline.execution.plot import save_tracks_plot
    plans = sorted(map(parse_flight_plan, directory.read_plan_contents()), key=lambda p: p.revision)
    save_tracks_plot(plans, logs, directory.path / PLOT_FILE_NAME)
    return logs
