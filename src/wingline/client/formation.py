"""Flight control of a whole formation. Each call goes to every drone in parallel."""

import math
import secrets
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

from wingline.client.flight import FlightClient
from wingline.client.flight_monitor import DroneSnapshot, FormationMonitor
from wingline.errors import AccessError, InputError, RefusalError, WinglineError
from wingline.execution.detour.report import AvoidanceState, ReportedObstacle
from wingline.execution.status import Command, Phase
from wingline.mavlink.control.state import Vector
from wingline.transport.avoidance_messages import parse_avoidance_message
from wingline.transport.flight_messages import CONTROLLED_PHASES, parse_position_message
from wingline.transport.peer_radio import generate_flight_key
from wingline.v1.flight_pb2 import FlightStatus

if TYPE_CHECKING:
    from wingline.execution.flight_plan import FlightPlan

_ATTEMPT_COUNT = 3
_RETRY_INTERVAL_S = 0.3
_WAIT_INTERVAL_S = 0.1
_AUDIT_TIMEOUT_S = 10.0
_LOADING_TIMEOUT_S = 180.0  # For an obstacle avoider that is being compiled.
_STOP_TIMEOUT_S = 30.0
_ACKNOWLEDGEMENT_TIMEOUT_S = 25.0  # Longer than the drones wait for each other.


class HeldFlight(NamedTuple):
    plan: FlightPlan
    progress_s: list[float]  # By vehicle index.
    dropped_vehicles: dict[int, Vector | None]  # With a position if one hovers out of control.


class Formation:
    """The drones of one flight, by the addresses of their fleet services, in any order.

    Without `flight_id`, commands apply to whichever flight each drone has loaded.
    """

    def __init__(self, addresses: Iterable[str], flight_id: str = "") -> None:
        self.drones = [FlightClient(address) for address in addresses]
        self.flight_id = flight_id
        unique_addresses = {drone.address for drone in self.drones}
        if not 0 < len(unique_addresses) == len(self.drones):
            raise InputError("give at least one drone, and each drone once")

    def close(self) -> None:
        if "_monitor" in vars(self):
            self._monitor.close()
        for drone in self.drones:
            drone.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def fetch_snapshots(self) -> list[DroneSnapshot]:
        """Request every drone's status now. A drone that does not respond has an `error`."""
        return _request_statuses(self.drones, FlightClient.get_status)

    def get_snapshots(self) -> list[DroneSnapshot]:
        """Return the last known statuses at once. The first call starts polling, until `close`."""
        return self._monitor.get_snapshots()

    def fetch_reported_obstacles(self) -> list[ReportedObstacle]:
        """Return the unmapped obstacles that the drones which respond have met in this flight."""
        statuses = (drone.execution.avoidance for drone in self.fetch_snapshots())
        return [each for status in statuses for each in parse_avoidance_message(status).obstacles]

    def load_plan(self, plan: FlightPlan) -> None:
        """Give `plan` and a new key to every drone, as the vehicle on whose pad it stands."""
        if len(self.drones) != plan.vehicle_count:
            raise InputError(
                f"give one drone for each of the plan's {plan.vehicle_count} vehicles, not "
                f"{len(self.drones)}"
            )
        snapshots = self._wait_for_positions()
        indices = _assign_pads(plan, snapshots)
        self.drones = [self.drones[indices.index(index)] for index in range(len(indices))]
        peers = _require_results(self.drones, FlightClient.resolve_radio_address)
        flight_id = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
        key = generate_flight_key()
        _require_results(
            self.drones,
            lambda drone: drone.load_flight(flight_id, plan, self.drones.index(drone), key, peers),
            attempt_count=1,
        )
        self.flight_id = flight_id

    def audit_vehicles(self) -> list[str]:
        """Return the failed preflight checks, each with its drone. Arming is checked at start."""
        start_s, timeout_s = time.monotonic(), _AUDIT_TIMEOUT_S
        while True:
            snapshots = self.fetch_snapshots()
            audits = _require_results(self.drones, lambda d: d.audit_flight(self.flight_id))
            if any(s.execution.avoidance.state == AvoidanceState.LOADING for s in snapshots):
                timeout_s = min(time.monotonic() - start_s + _AUDIT_TIMEOUT_S, _LOADING_TIMEOUT_S)
            is_pending = any(audit.is_pending for audit in audits)
            if not is_pending or time.monotonic() > start_s + timeout_s:
                break
            time.sleep(_RETRY_INTERVAL_S)
        return [
            f"{_describe_drone(snapshot)}: {failure}"
            for snapshot, audit in zip(snapshots, audits, strict=True)
            for failure in audit.failures
        ]

    def wait_until_armed(self, timeout_s: float) -> None:
        """Wait for the pilots to arm every vehicle, or raise `RefusalError`."""
        self._wait_for_all(
            lambda drone: drone.has_telemetry and drone.status.telemetry.is_armed,
            timeout_s,
            "not armed",
        )

    def start_flight(self, confirmed_plan_hash: str) -> None:
        """Start every drone, or none. `confirmed_plan_hash` is the loaded plan's `hash_hex`.

        If a drone refuses, the flight is cancelled on all of them, and must be loaded again.
        """
        raise_drone_errors(snapshots := self.fetch_snapshots())
        if unready := [drone for drone in snapshots if drone.execution.phase != Phase.READY]:
            raise RefusalError(f"no flight is waiting to start on {_list_drones(unready)}")
        try:
            _require_results(
                self.drones, lambda drone: drone.start_flight(confirmed_plan_hash, self.flight_id)
            )
        except BaseException:
            with suppress(WinglineError):  # A start whose response was lost must not lift off.
                self.land_all()
            raise

    def hold_all(self) -> list[DroneSnapshot]:
        return self.send_command(Command.HOLD)

    def resume_all(self) -> list[DroneSnapshot]:
        return self.send_command(Command.RESUME)

    def return_all(self) -> list[DroneSnapshot]:
        return self.send_command(Command.RETURN_ALL)

    def land_all(self) -> list[DroneSnapshot]:
        return self.send_command(Command.LAND_ALL)

    def return_vehicle(self, name: str) -> DroneSnapshot:
        return self.send_command(Command.RETURN, [self.find_drone(name)])[0]

    def land_vehicle(self, name: str) -> DroneSnapshot:
        return self.send_command(Command.LAND, [self.find_drone(name)])[0]

    def send_command(
        self, command: Command, drones: Sequence[FlightClient] | None = None
    ) -> list[DroneSnapshot]:
        """Return each drone's status, or its `error`. Raise only if no drone accepts `command`."""
        results = _request_statuses(
            drones or self.drones,
            lambda drone: drone.send_command(command, self.flight_id),
            _ATTEMPT_COUNT,
        )
        if all(result.error for result in results):
            raise_drone_errors(results)
        return results

    def find_drone(self, name: str) -> FlightClient:
        """Return the drone with this address, or that flies the plan's vehicle of this name."""
        by_address = {drone.address: drone for drone in self.drones}
        while name not in by_address:  # An unreachable drone must not delay the others' commands.
            snapshots = self.get_snapshots()
            if match := next((drone for drone in snapshots if drone.name == name), None):
                return by_address[match.address]
            if all(drone.error or math.isfinite(drone.age_s) for drone in snapshots):
                names = ", ".join(drone.name for drone in snapshots)
                raise InputError(f"no drone responds as {name!r:.80}: the drones are {names}")
            time.sleep(_WAIT_INTERVAL_S)
        return by_address[name]

    def hold_on_plan(self) -> list[DroneSnapshot]:
        """Hold all but the drones that are known to be returning or landing."""
        leaving = {drone.address for drone in self.get_snapshots() if _has_left_plan(drone)}
        drones = [drone for drone in self.drones if drone.address not in leaving]
        return self.send_command(Command.HOLD, drones) if drones else []

    def hold_for_replanning(self) -> HeldFlight:
        """Hold, and return the arguments of `replan_flight` once the drones are at rest."""
        self._wait_for_all(lambda drone: True, _STOP_TIMEOUT_S, "no status", skip_errors=True)
        self.hold_on_plan()
        snapshots = self._wait_for_all(_is_at_rest, _STOP_TIMEOUT_S, "moving", skip_errors=True)
        if not (holding := [drone for drone in snapshots if _is_holding_on_plan(drone)]):
            raise RefusalError("no drone is flying the plan")
        plan = self.find_drone(holding[0].address).fetch_plan(self.flight_id)
        held = HeldFlight(plan, [0.0] * plan.vehicle_count, dict.fromkeys(plan.active_indices))
        for drone in snapshots:
            execution = drone.execution
            if _is_holding_on_plan(drone):
                held.progress_s[execution.vehicle_index] = execution.progress_s
                held.dropped_vehicles.pop(execution.vehicle_index, None)
            elif execution.phase == Phase.RELEASED and execution.HasField("position"):
                position_m = parse_position_message(execution.position)
                held.dropped_vehicles[execution.vehicle_index] = position_m
        return held

    def replace_plan(self, successor: FlightPlan) -> None:
        """Give `successor` to every drone, and wait until it is active. The drones still hold.

        Unless every drone that flies it acknowledges it, they all revert to the previous plan.
        """
        results = _request_statuses(
            self.drones, lambda drone: drone.replace_plan(successor, self.flight_id)
        )
        accepted = {result.execution.vehicle_index for result in results if not result.error}
        if not accepted >= set(successor.active_indices):
            raise_drone_errors(results)
            raise InputError(f"the new plan needs all {len(successor.active_indices)} drones")
        snapshots = self._wait_for_all(
            lambda drone: not drone.execution.is_plan_pending,
            _ACKNOWLEDGEMENT_TIMEOUT_S,
            "the new plan is pending",
            skip_errors=True,
        )
        active = {
            drone.execution.vehicle_index
            for drone in snapshots
            if drone.execution.plan_hash == successor.hash_hex and not drone.error
        }
        if missing := set(successor.active_indices) - active:
            names = ", ".join(successor.vehicle_names[index] for index in sorted(missing))
            raise RefusalError(f"the new plan is not active on {names}: a peer did not respond")

    @cached_property
    def _monitor(self) -> FormationMonitor:
        return FormationMonitor(self.drones)

    def _wait_for_positions(self) -> list[DroneSnapshot]:
        """Return the statuses once every autopilot reports. Refuse if a vehicle is in flight."""
        deadline_s = time.monotonic() + _AUDIT_TIMEOUT_S
        while True:
            raise_drone_errors(snapshots := self.fetch_snapshots())
            unlocated = [s for s in snapshots if not s.status.telemetry.HasField("latitude_deg")]
            if not unlocated:
                break
            if time.monotonic() > deadline_s:
                raise RefusalError(f"no position from the autopilot: {_list_drones(unlocated)}")
            time.sleep(_RETRY_INTERVAL_S)
        if flying := [
            drone
            for drone in snapshots
            if drone.execution.phase in CONTROLLED_PHASES or not drone.status.telemetry.is_landed
        ]:
            raise RefusalError(f"already in flight: {_list_drones(flying)}")
        return snapshots

    def _wait_for_all(
        self,
        condition: Callable[[DroneSnapshot], bool],
        timeout_s: float,
        description: str,
        skip_errors: bool = False,
    ) -> list[DroneSnapshot]:
        """Wait until a new status of each drone satisfies `condition`."""
        start_s = time.monotonic()
        while True:
            snapshots = self.get_snapshots()
            pending = [s for s in snapshots if s.requested_s < start_s or not condition(s)]
            if all(drone.error and skip_errors for drone in pending):
                return snapshots
            if time.monotonic() > start_s + max(timeout_s, 1):
                raise_drone_errors(pending)
                raise RefusalError(f"{description} after {timeout_s:g} s: {_list_drones(pending)}")
            time.sleep(_WAIT_INTERVAL_S)


def raise_drone_errors(snapshots: Iterable[DroneSnapshot]) -> None:
    """Raise one error with every drone's message, and with their type if they share one."""
    _raise_errors([(drone.address, drone.error) for drone in snapshots if drone.error])


def _raise_errors(errors: Sequence[tuple[str, WinglineError]]) -> None:
    if errors:
        error_types = {type(error) for _, error in errors}
        error_type = error_types.pop() if len(error_types) == 1 else WinglineError
        lines = [
            str(error) if address in str(error) else f"{address}: {error}"
            for address, error in errors
        ]
        raise error_type("\n".join(lines))


def _call_drones[R](
    drones: Sequence[FlightClient], call: Callable[[FlightClient], R], attempt_count: int
) -> list[R | WinglineError]:
    def call_with_retries(drone: FlightClient) -> R | WinglineError:
        remaining_count = attempt_count
        while True:
            try:
                return call(drone)
            except WinglineError as error:
                remaining_count -= 1
                if not remaining_count or isinstance(
                    error, RefusalError | InputError | AccessError
                ):
                    return error
            time.sleep(_RETRY_INTERVAL_S)

    with ThreadPoolExecutor(len(drones)) as pool:
        return list(pool.map(call_with_retries, drones))


def _require_results[R](
    drones: Sequence[FlightClient],
    call: Callable[[FlightClient], R],
    attempt_count: int = _ATTEMPT_COUNT,
) -> list[R]:
    results = _call_drones(drones, call, attempt_count)
    pairs = zip(drones, results, strict=True)
    _raise_errors([(d.address, result) for d, result in pairs if isinstance(result, WinglineError)])
    return [result for result in results if not isinstance(result, WinglineError)]


def _request_statuses(
    drones: Sequence[FlightClient],
    call: Callable[[FlightClient], FlightStatus],
    attempt_count: int = 1,
) -> list[DroneSnapshot]:
    requested_s, results = time.monotonic(), _call_drones(drones, call, attempt_count)
    return [
        DroneSnapshot(drone.address, error=result)
        if isinstance(result, WinglineError)
        else DroneSnapshot(drone.address, result, requested_s)
        for drone, result in zip(drones, results, strict=True)
    ]


def _assign_pads(plan: FlightPlan, snapshots: Sequence[DroneSnapshot]) -> list[int]:
    """Return the index of each drone's nearest pad. The audit checks the distance."""
    pads_m = plan.pads_m[:, :2].tolist()
    indices: list[int] = []
    for drone in snapshots:
        telemetry = drone.status.telemetry
        point_m = plan.local_frame.to_meters([telemetry.longitude_deg, telemetry.latitude_deg])
        distances_m = [math.dist(point_m, pad_m) for pad_m in pads_m]
        if (index := distances_m.index(min(distances_m))) in indices:
            raise RefusalError(
                f"{snapshots[indices.index(index)].address} and {drone.address} are both nearest "
                f"to the pad of {plan.vehicle_names[index]}, the second {distances_m[index]:.0f} m "
                "from it: put one drone on each pad"
            )
        indices.append(index)
    return indices


def _has_left_plan(drone: DroneSnapshot) -> bool:
    return bool(drone.execution.reason) or drone.execution.phase == Phase.LANDING


def _is_holding_on_plan(drone: DroneSnapshot) -> bool:
    return drone.execution.phase == Phase.HOLDING and not (drone.error or _has_left_plan(drone))


def _is_at_rest(drone: DroneSnapshot) -> bool:
    return _has_left_plan(drone) or (_is_holding_on_plan(drone) and drone.execution.is_stopped)


def _describe_drone(drone: DroneSnapshot) -> str:
    return drone.address if drone.name == drone.address else f"{drone.name} ({drone.address})"


def _list_drones(snapshots: Iterable[DroneSnapshot]) -> str:
    return ", ".join(map(_describe_drone, snapshots))
