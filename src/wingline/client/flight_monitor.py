"""The last known state of each drone of a formation, and the polling that keeps it current."""

import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from wingline.client.flight import FlightClient
from wingline.errors import WinglineError
from wingline.execution.flight_log import FlightEvent
from wingline.execution.status import Phase
from wingline.transport import flight_messages
from wingline.v1.flight_pb2 import ExecutionStatus, FlightStatus

POLL_INTERVAL_S = 0.5
_STALE_AGE_S = 6.0  # Longer than a call's timeout.


@dataclass(frozen=True)
class DroneSnapshot:
    """A drone's last status, which is kept while the drone is unreachable."""

    address: str
    status: FlightStatus = field(default_factory=FlightStatus)
    requested_s: float = -math.inf  # On the monotonic clock. `status` is no older than this.
    events: tuple[FlightEvent, ...] = ()  # Of its loaded flight, oldest first.
    error: WinglineError | None = None  # Of the last call.

    @property
    def execution(self) -> ExecutionStatus:
        return self.status.execution

    @property
    def name(self) -> str:
        return self.execution.vehicle_name or self.address

    @property
    def age_s(self) -> float:
        return time.monotonic() - self.requested_s

    @property
    def has_telemetry(self) -> bool:
        """Whether both the drone and its autopilot have reported within the last seconds."""
        return self.age_s < _STALE_AGE_S and self.status.HasField("telemetry")

    @property
    def has_finished(self) -> bool:
        """Whether it was last known to be on the ground, with no flight loaded or in progress."""
        phase = self.execution.phase
        is_waiting_or_flying = phase == Phase.READY or phase in flight_messages.CONTROLLED_PHASES
        return phase == Phase.LANDED or (
            self.status.telemetry.is_landed and not is_waiting_or_flying
        )


class FormationMonitor:
    """Polls each drone on its own thread, which also tells it that the ground link works."""

    def __init__(self, drones: Sequence[FlightClient]) -> None:
        self._snapshots = [DroneSnapshot(drone.address) for drone in drones]
        self._stop = threading.Event()
        for index, drone in enumerate(drones):
            threading.Thread(target=self._poll_drone, args=(index, drone), daemon=True).start()

    def get_snapshots(self) -> list[DroneSnapshot]:
        return self._snapshots.copy()

    def close(self) -> None:
        self._stop.set()

    def _poll_drone(self, index: int, drone: FlightClient) -> None:
        while not self._stop.is_set():
            previous, requested_s = self._snapshots[index], time.monotonic()
            try:
                status, events = drone.get_status(len(previous.events)), previous.events
                if events and status.execution.flight_id != previous.execution.flight_id:
                    status, events = drone.get_status(), ()
                events += tuple(map(flight_messages.parse_event_message, status.events))
                self._snapshots[index] = DroneSnapshot(drone.address, status, requested_s, events)
            except WinglineError as error:
                self._snapshots[index] = replace(previous, error=error)
            self._stop.wait(POLL_INTERVAL_S)
