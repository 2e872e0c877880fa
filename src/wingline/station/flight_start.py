"""The steps of starting a flight, as `wingline fly` takes them. Each one blocks."""

import math
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from wingline.client.formation import Formation
from wingline.client.last_flight import LastFlight, save_last_flight
from wingline.errors import RefusalError
from wingline.missions.bundle import FlightBundle
from wingline.runtime.heap import freeze_imports
from wingline.station.drone import RemoteDrone

if TYPE_CHECKING:
    from wingline.execution.flight_plan import FlightPlan

ARM_TIMEOUT_S = 60.0
_POLL_INTERVAL_S = 0.1


class FlightStart:
    """Call `load_and_audit`, get the operator's confirmation, call `start_when_armed`, `close`."""

    def __init__(self, sortie: FlightBundle, drones: Sequence[RemoteDrone]) -> None:
        self.cancelled = threading.Event()
        self.drones = list(drones)
        """After `load_and_audit`, those that fly, in the order of the plan's vehicles."""
        self._sortie, self._stack = sortie, ExitStack()

    def load_and_audit(self) -> FlightPlan:
        with freeze_imports():  # It is slow to load, and would lengthen every garbage collection.
            from wingline.execution.plans.sortie import load_sortie_plan

        with TemporaryDirectory() as directory:
            self._sortie.save(directory)
            self._plan = plan = load_sortie_plan(directory)
        self.drones = _select_drones(plan, self.drones)
        self._addresses = [drone.config.address for drone in self.drones]
        self._formation = self._stack.enter_context(Formation(self._addresses))
        self._raise_if_cancelled()
        self._formation.load_plan(plan)
        if failures := self._formation.audit_vehicles():
            raise RefusalError("\n".join(["the preflight check failed:", *failures]))
        self._raise_if_cancelled()
        return plan

    def start_when_armed(self) -> None:
        formation, deadline_s = self._formation, time.monotonic() + ARM_TIMEOUT_S
        while names := [
            d.name for d in self.drones if not (d.is_connected and d.telemetry.is_armed)
        ]:
            if time.monotonic() > deadline_s:
                raise RefusalError(f"not armed after {ARM_TIMEOUT_S:g} s: {', '.join(names)}")
            self._raise_if_cancelled()
            time.sleep(_POLL_INTERVAL_S)
        self._raise_if_cancelled()
        save_last_flight(LastFlight(flight_id=formation.flight_id, addresses=self._addresses))
        formation.start_flight(self._plan.hash_hex)
        if self.cancelled.is_set():  # The cancellation came while the start was being sent.
            formation.land_all()
            raise RefusalError("the start is cancelled, and the drones were told to land")

    def close(self) -> None:
        self._stack.close()

    def _raise_if_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise RefusalError("the start is cancelled")


def _select_drones(plan: FlightPlan, drones: Sequence[RemoteDrone]) -> list[RemoteDrone]:
    """Return the connected drone nearest to each pad. The audit checks the distances."""
    positions_m = {
        drone: plan.local_frame.to_local_point(drone.last_position.geo_point)
        for drone in drones
        if drone.is_connected and drone.last_position
    }
    if len(positions_m) < plan.vehicle_count:
        raise RefusalError(
            f"the plan has {plan.vehicle_count} drones, and {len(positions_m)} are connected and "
            "report a position: connect the others, or change “Drones” and plan again"
        )
    selected = []
    for pad_m in plan.pads_m[:, :2]:
        distances_m = {drone: math.dist(point_m, pad_m) for drone, point_m in positions_m.items()}
        selected.append(min(distances_m, key=distances_m.__getitem__))
        del positions_m[selected[-1]]
    return selected
