"""One loaded flight on the control loop: its executor, peer radio and preflight checks."""

import logging
import math
import socket
import time
from dataclasses import replace
from ipaddress import IPv4Address

from wingline.errors import InputError, RefusalError
from wingline.execution.audit import audit_vehicle
from wingline.execution.detour.report import AvoidanceState, AvoidanceStatus
from wingline.execution.executor import Executor
from wingline.execution.flight_log import FlightEvent
from wingline.execution.prepared_plan import PreparedPlan
from wingline.execution.reports import parse_peer_report
from wingline.execution.status import Command, ExecutorSettings, Phase
from wingline.mavlink.control.controller import FlightController
from wingline.mavlink.control.state import VehicleState
from wingline.services.fleet.avoidance import AvoidanceSetup
from wingline.services.fleet.flight_store import FlightAssignment
from wingline.transport import flight_messages
from wingline.transport.addresses import join_address
from wingline.transport.avoidance_messages import build_avoidance_message
from wingline.transport.peer_radio import PeerRadio
from wingline.v1.flight_pb2 import ExecutionStatus, FlightAudit

log = logging.getLogger(__name__)

_DISARMED_REPORTING_S = 3600.0  # After this long disarmed, the radio is silent.


class FlightSession:
    """With a `restart_count` in `assignment`, it only reports the vehicle to its peers."""

    def __init__(
        self,
        assignment: FlightAssignment,
        prepared: PreparedPlan,
        peer_socket: socket.socket,
        broadcast_address: IPv4Address | None,
        avoidance: AvoidanceSetup,
    ) -> None:
        self._avoidance = avoidance
        self.assignment, self._prepared = assignment, prepared
        self._index = assignment.vehicle_index
        destinations = {
            (str(broadcast_address or host), port)
            for index, (host, port) in enumerate(assignment.peers)
            if index != self._index
        }
        key, restart_count = bytes.fromhex(assignment.key_hex), assignment.restart_count
        self._radio = PeerRadio(
            peer_socket, key, assignment.flight_id, self._index, destinations, restart_count
        )
        self._settings = ExecutorSettings(report_copy_count=max(len(destinations), 1))
        self._executor = Executor(prepared, self._settings, is_released=restart_count > 0)
        self._loaded_s = self._armed_s = time.monotonic()
        self._unix_offset_s = time.time() - self._loaded_s
        self._events: list[FlightEvent] = []
        self._release_reason = ""
        self._has_vehicle_state = False  # A released executor with no state would be "landed".
        if restart_count:
            self._record_release("the fleet service restarted")
        else:
            self._record_event("loaded", f"plan {prepared.plan.hash_hex[:12]}")

    @property
    def is_in_progress(self) -> bool:
        return self._phase in flight_messages.CONTROLLED_PHASES

    @property
    def _phase(self) -> Phase:
        return self._executor.get_status(time.monotonic()).phase

    def attach_controller(self, controller: FlightController) -> None:
        plan = self._prepared.plan
        east_m, north_m, up_m = plan.pads_m[self._index].tolist()
        controller.prepare_flight(plan.origin, (east_m, north_m, up_m), self.assignment.up_offset_m)

    def step(self, controller: FlightController, now_s: float) -> None:
        executor = self._executor
        for sender_index, payload in self._radio.receive_payloads():
            try:
                executor.receive_report(now_s, parse_peer_report(payload, sender_index))
            except InputError as error:
                log.warning("dropped a report from vehicle_index=%d: %s", sender_index, error)
        state = controller.get_state(now_s)
        if math.isinf(state.heartbeat_age_s):
            return  # The defaults would be reported as a landed vehicle.
        proximity = self._avoidance.proximity
        if executor.avoidance and proximity and executor.avoidance.is_update_due(now_s):
            executor.avoidance.surroundings = proximity.get_surroundings(now_s)
        command, report = executor.step(now_s, state)
        self._has_vehicle_state = True
        controller.send_command(command, now_s)
        for payload_command in executor.pop_payload_commands():
            controller.send_payload_command(
                payload_command.command, payload_command.params, payload_command.frame
            )
        self._armed_s = now_s if state.is_armed else self._armed_s
        if report and now_s - self._armed_s < _DISARMED_REPORTING_S:
            self._radio.send_payload(report.to_bytes())

    def audit_vehicle(self, controller: FlightController, now_s: float) -> FlightAudit:
        status, plan = self._executor.get_status(now_s), self._prepared.plan
        if status.phase is not Phase.READY:
            raise RefusalError(f"the flight has started: its phase is {status.phase}")
        state = controller.get_state(now_s)
        has_telemetry = state.flight_mode and state.position_m and state.gnss
        audit = FlightAudit(
            failures=audit_vehicle(controller, plan, self._index, now_s),
            is_pending=controller.has_pending_parameters or not has_telemetry,
        )
        avoidance = self._avoidance.get_status(now_s)
        if avoidance.state not in (AvoidanceState.OFF, AvoidanceState.MONITORING):
            audit.failures.append(avoidance.reason)
            audit.is_pending |= avoidance.state is not AvoidanceState.FAILED
        for peer in status.peers:
            name = plan.vehicle_names[peer.vehicle_index]
            if peer.report_age_s is None or peer.is_silent:
                address = join_address(*self.assignment.peers[peer.vehicle_index])
                audit.failures.append(
                    f"no report arrives from {name} at {address}: the drones must reach each "
                    "other over UDP (see WINGLINE_PEER_ADDRESS)"
                )
                audit.is_pending = True
            elif not peer.has_same_plan:
                audit.failures.append(f"{name} has another plan: load the flight again")
        return audit

    def authorize_start(
        self, controller: FlightController, confirmed_plan_hash: str, now_s: float
    ) -> FlightAssignment | None:
        """Raise `RefusalError` unless the flight may start. Return None if it is in progress."""
        plan = self._prepared.plan
        if confirmed_plan_hash.lower() != self.assignment.plan_hash:
            raise RefusalError(
                f"confirmed_plan_hash={confirmed_plan_hash[:64]!r} is not the loaded plan's hash"
            )
        if self.is_in_progress:
            return None
        failures = list(self.audit_vehicle(controller, now_s).failures)
        plan.require_fresh(self.to_unix_s(now_s))
        if not controller.get_state(now_s).is_armed:
            failures.append("the vehicle is not armed, and only its pilot arms it")
        if failures:
            raise RefusalError("; ".join(failures))
        if policy := self._avoidance.get_policy():
            self._executor.enable_avoidance(policy)
        up_offset_m = controller.monitor.up_offset_m
        self.assignment = self.assignment.model_copy(update={"up_offset_m": up_offset_m})
        return self.assignment

    def submit_command(self, controller: FlightController, command: Command, now_s: float) -> None:
        self._executor.record_ground_contact(now_s)
        is_released = self._phase is Phase.RELEASED
        if not (is_released and command is Command.LAND):
            self._executor.submit_command(now_s, command)
        if is_released and command in (Command.LAND, Command.LAND_ALL):
            self._land_released_vehicle(controller, now_s)

    def replace_plan(self, prepared: PreparedPlan, now_s: float) -> None:
        self._executor.replace_plan(now_s, prepared)

    def record_ground_contact(self, now_s: float) -> None:
        self._executor.record_ground_contact(now_s)

    def release_control(self, reason: str) -> None:
        """End a started flight permanently, and continue to report the vehicle as traffic."""
        if self.is_in_progress:
            self._events = self.pop_events()
            self._executor = Executor(self._prepared, self._settings, is_released=True)
            self._record_release(reason)

    def build_status(self, state: VehicleState, now_s: float) -> ExecutionStatus:
        status = self._executor.get_status(now_s)
        if self._release_reason and not self._has_vehicle_state:
            status = replace(status, phase=Phase.RELEASED)
        message = flight_messages.build_execution_message(
            status, self._executor.plan, self._index, state.position_m
        )
        avoidance = AvoidanceStatus(AvoidanceState.OFF, "it was off at the start, or control ended")
        if self._executor.avoidance:
            avoidance = self._executor.avoidance.get_status()
        elif status.phase is Phase.READY:
            avoidance = self._avoidance.get_status(now_s)
        message.avoidance.CopyFrom(build_avoidance_message(avoidance))
        message.flight_id = self.assignment.flight_id
        message.reason = self._release_reason or message.reason
        message.radio_rate_bps = 8 * self._radio.stats.sent_bytes / max(now_s - self._loaded_s, 1)
        message.rejected_datagram_count = self._radio.stats.unauthenticated_count
        return message

    def to_unix_s(self, monotonic_s: float) -> float:
        """Convert by the system clock as it was at loading, so that a step changes no interval."""
        return monotonic_s + self._unix_offset_s

    def pop_events(self) -> list[FlightEvent]:
        events, self._events = self._events, []
        return events + [
            FlightEvent(time_s=self.to_unix_s(event.time_s), name=event.name, message=event.message)
            for event in self._executor.pop_events()
        ]

    def _land_released_vehicle(self, controller: FlightController, now_s: float) -> None:
        if not controller.has_control:
            self._executor.require_clear_descent()
            controller.request_landing(now_s)
            self._record_event("land", "commanded, where the vehicle holds")

    def _record_release(self, reason: str) -> None:
        self._release_reason, self._has_vehicle_state = reason, False
        self._record_event("released", f"{reason}, and control does not resume")

    def _record_event(self, name: str, message: str) -> None:
        time_s = self.to_unix_s(time.monotonic())
        self._events.append(FlightEvent(time_s=time_s, name=name, message=message))
