"""The on-board executor: a state machine with no I/O and no clock of its own."""

import math
from dataclasses import replace
from enum import IntEnum
from typing import TYPE_CHECKING

from wingline.errors import RefusalError
from wingline.execution.contingencies import ContingencyMonitor
from wingline.execution.flight_plan import FlightPlan, PayloadCommand
from wingline.execution.follower import RouteFollower
from wingline.execution.navigator import Navigator
from wingline.execution.peers import Peer
from wingline.execution.prepared_plan import PreparedPlan
from wingline.execution.reports import Goal, PeerReport, PeerState
from wingline.execution.status import (
    Command,
    ExecutorEvent,
    ExecutorSettings,
    ExecutorStatus,
    PeerStatus,
    Phase,
    WaitReason,
)
from wingline.mavlink.control.state import (
    ControlState,
    FlightAction,
    Setpoint,
    VehicleCommand,
    VehicleState,
)

if TYPE_CHECKING:
    from wingline.avoidance.policy import PolicyFunction
    from wingline.execution.detour.controller import DetourController

_MAX_STEP_S = 0.5  # The reference does not jump after a longer pause between steps.
_CONTINGENCY_INTERVAL_S = 0.5
_LANDED_REPORT_INTERVAL_S = 0.8
_MAX_REPORT_INTERVAL_S = 1.0
_GOALS = {
    Command.RETURN: Goal.RETURN,
    Command.RETURN_ALL: Goal.RETURN,
    Command.LAND: Goal.LAND,
    Command.LAND_ALL: Goal.LAND,
}


class _Stage(IntEnum):
    """It only increases, so control is never retaken."""

    READY = 0
    STARTING = 1
    FLYING = 2
    LANDING = 3  # In the autopilot's land mode.
    ENDED = 4


class Executor:
    """Flies one vehicle of a plan. Call `step` at 5 Hz or more, from loading until all have landed.

    Each `now_s` is from the vehicle's own monotonic clock. With `is_released`, as after a restart,
    it only reports the vehicle's position to its peers.
    """

    def __init__(
        self,
        prepared: PreparedPlan,
        settings: ExecutorSettings | None = None,
        is_released: bool = False,
    ) -> None:
        self._settings = settings = settings or ExecutorSettings()
        self._index = prepared.vehicle_index
        self._navigator = Navigator(prepared, settings, self._log_event)
        self._gate = self._navigator.gate
        self._follower = RouteFollower(self._navigator, settings)
        self._monitor = ContingencyMonitor(settings)
        self.avoidance: DetourController | None = None
        self._is_restarted = is_released
        self._stage = _Stage.ENDED if is_released else _Stage.READY
        self._reason = "the service restarted" if is_released else ""
        self._vehicle = VehicleState()
        self._goal = self._fleet_goal = Goal.COMPLETE
        self._is_holding = self._is_forced_landing = False
        self._now_s = self._monitored_s = self._report_due_s = -math.inf
        self._start_deadline_s = math.inf
        self._sequence = 0
        self._payload_progress_s: dict[bytes, float] = {}
        self._events: list[ExecutorEvent] = []

    @property
    def plan(self) -> FlightPlan:
        return self._navigator.prepared.plan

    def receive_report(self, now_s: float, report: PeerReport) -> None:
        """Take an authenticated peer's report. It may be late, duplicated or out of order."""
        if self._gate.receive_report(now_s, report) and report.fleet_goal > self._fleet_goal:
            self._fleet_goal = report.fleet_goal
            self._raise_goal(report.fleet_goal, "commanded, and relayed by a peer")

    def record_ground_contact(self, now_s: float) -> None:
        self._monitor.ground_contact_s = now_s

    def submit_command(self, now_s: float, command: Command) -> None:
        """Apply an operator's command. Raises `RefusalError` if it cannot apply now."""
        self.record_ground_contact(now_s)
        if command in (Command.RETURN_ALL, Command.LAND_ALL):
            self._fleet_goal = max(self._fleet_goal, _GOALS[command])
        elif self._stage is _Stage.ENDED:
            raise RefusalError(f"cannot {command}: control has ended ({self._reason})")
        if command in _GOALS:
            if self._is_holding or self._goal is Goal.COMPLETE:
                self._monitor.reset_timers()
            self._raise_goal(_GOALS[command], "commanded")
        elif command is Command.START:
            self._start_flight(now_s)
        elif self._stage is _Stage.READY:
            raise RefusalError(f"cannot {command}: the flight has not started")
        elif command is Command.RESUME:
            self._is_holding = False
        elif self._stage is _Stage.LANDING or self._monitor.is_battery_low:
            raise RefusalError(f"cannot hold: {self._reason or 'the vehicle is landing'}")
        else:
            self._is_holding = True

    def _start_flight(self, now_s: float) -> None:
        if self._stage is not _Stage.READY:
            return
        vehicle, plan = self._vehicle, self.plan
        if plan.parent_hash:
            raise RefusalError("cannot start: the plan is a replacement, which starts in the air")
        if not (vehicle.is_armed and vehicle.is_landed and vehicle.position_m):
            raise RefusalError("cannot start: the vehicle must be armed, landed and positioned")
        distance_m = math.dist(vehicle.position_m, plan.pads_m[self._index])
        if distance_m > plan.limits.position_error_m:
            raise RefusalError(
                f"cannot start: the vehicle is {distance_m:.1f} m from its pad, and "
                f"position_error_m={plan.limits.position_error_m:g}"
            )
        self._stage = _Stage.STARTING
        self._start_deadline_s = now_s + self._settings.start_timeout_s

    def replace_plan(self, now_s: float, successor: PreparedPlan) -> None:
        """Switch to `successor` once every peer has. Raises `RefusalError` unless holding at rest.

        A vehicle that has left the formation only stores it, to keep clear of those that fly it.
        """
        self.record_ground_contact(now_s)
        if successor.tag == self._navigator.prepared.tag:
            return
        if successor.vehicle_index != self._index:
            raise RefusalError(
                f"the plan is prepared for vehicle_index={successor.vehicle_index}, "
                f"not {self._index}"
            )
        if self._goal or self._stage > _Stage.FLYING:
            self._gate.plans[successor.tag] = successor
            return
        successor.plan.require_successor_of(self.plan)
        if self._navigator.is_plan_pending:
            raise RefusalError("cannot replace the plan: the last replacement is still pending")
        is_stopped = self._is_holding and self._gate.reference.rate == 0
        if not is_stopped or self._vehicle.is_landed or self._follower.is_off_path:
            raise RefusalError("cannot replace the plan: the vehicle must hold at rest in the air")
        self._navigator.replace_plan(now_s, successor)

    def enable_avoidance(self, policy: PolicyFunction) -> None:
        """Avoid what the caller then stores in `avoidance.surroundings` before each step."""
        from wingline.execution.detour.controller import DetourController  # It loads numba.

        self.avoidance = self.avoidance or DetourController(
            self._navigator, self._follower, self._settings, policy, self._log_event
        )

    def step(self, now_s: float, vehicle: VehicleState) -> tuple[VehicleCommand, PeerReport | None]:
        """Return the command for the autopilot, and the report to broadcast if one is due."""
        elapsed_s = min(now_s - self._now_s, _MAX_STEP_S)
        if vehicle.position_m and not math.isfinite(sum(vehicle.position_m + vehicle.velocity_mps)):
            vehicle = replace(vehicle, position_m=None)
        self._now_s, self._vehicle = now_s, vehicle
        command: VehicleCommand = None
        if self._stage is _Stage.READY:
            if vehicle.position_m and not vehicle.is_landed:
                self._end_control("the vehicle took off before the start")
        elif self._stage is not _Stage.ENDED:
            if vehicle.control in (ControlState.RELEASED, ControlState.OVERRIDDEN):
                self._end_control(vehicle.control_reason or vehicle.control)
            elif self._stage is _Stage.STARTING:
                command = self._await_start(now_s)
            elif self._stage is _Stage.FLYING:
                command = self._fly_route(now_s, elapsed_s)
            else:
                command = FlightAction.LAND
        return command, self._create_report(now_s) if now_s >= self._report_due_s else None

    def _await_start(self, now_s: float) -> VehicleCommand:
        """Stay on the pad until every vehicle has started on the same plan."""
        follower, route = self._follower, self._gate.route
        awaited = [
            peer
            for peer in self._gate.peers
            if peer.route != route or peer.state is PeerState.READY
        ]
        awaited += [peer for peer in self._gate.peers if not peer.has_claim]
        follower.wait_reason = WaitReason.START
        follower.blocking_index = awaited[0].index if awaited else None
        if self._goal or now_s > self._start_deadline_s:
            names = ", ".join(
                self.plan.vehicle_names[i] for i in sorted({p.index for p in awaited})
            )
            cause = f"{names} did not start this plan" if names else "control was not granted"
            timeout_s = self._settings.start_timeout_s
            self._end_control(self._reason or f"{cause} within start_timeout_s={timeout_s:g}")
            return FlightAction.RELEASE
        if not awaited and self._vehicle.control is ControlState.ACTIVE:
            self._stage, self._monitored_s = _Stage.FLYING, now_s
            self._log_event("started", "every vehicle has started")
        return Setpoint(self._gate.reference.position_m)

    def _fly_route(self, now_s: float, elapsed_s: float) -> VehicleCommand:
        vehicle, follower, monitor = self._vehicle, self._follower, self._monitor
        if now_s >= self._monitored_s + _CONTINGENCY_INTERVAL_S:
            contingency = monitor.detect_contingency(
                now_s, now_s - self._monitored_s, vehicle, self._navigator, follower.wait_reason
            )
            self._monitored_s = now_s
            if self.avoidance and not (contingency and contingency.is_forced):
                landing = self.avoidance.detect_contingency(vehicle, monitor.blocked_s)
                contingency = landing or contingency
            if contingency and contingency.is_forced:
                self._raise_goal(Goal.LAND, contingency.reason)
                self._reason, self._is_forced_landing = contingency.reason, True
                return self._land_vehicle("forced_landing", contingency.reason)
            if contingency:
                self._raise_goal(contingency.goal, contingency.reason)
        if vehicle.is_landed and (self._goal or follower.has_lifted_off):
            self._is_forced_landing = True
            return self._land_vehicle("landing", "the vehicle is on the ground")
        if self.avoidance:
            self.avoidance.update(now_s, vehicle, self._is_holding, self._goal)
        setpoint = follower.compute_setpoint(
            now_s, elapsed_s, vehicle, self._is_holding, self._goal, monitor
        )
        if self.avoidance:
            setpoint = self.avoidance.override_setpoint(elapsed_s, vehicle) or setpoint
        return setpoint or self._land_vehicle("landing", "the route is complete")

    def _land_vehicle(self, event_name: str, message: str) -> FlightAction:
        self._stage, self._follower.wait_reason = _Stage.LANDING, WaitReason.NONE
        self._gate.reference.move_to(self._gate.reference.progress_s)
        self._log_event(event_name, message)
        return FlightAction.LAND

    def _raise_goal(self, goal: Goal, reason: str) -> None:
        self._is_holding = False
        if goal > self._goal and self._stage < _Stage.LANDING:
            self._goal, self._reason = goal, reason
            self._log_event(goal.name.lower(), reason)
            if self._stage is _Stage.READY:
                self._end_control(f"{goal.name.lower()} was commanded before the start")

    def _end_control(self, reason: str) -> None:
        has_landed = self._stage is _Stage.LANDING and self._vehicle.is_landed
        self._reason = (self._reason or "the plan is complete") if has_landed else reason
        self._stage, self._report_due_s = _Stage.ENDED, -math.inf
        self._follower.wait_reason = WaitReason.NONE
        self._gate.reference.move_to(self._gate.reference.progress_s)
        if self.avoidance:
            self.avoidance.end_flight()
        self._log_event("landed" if has_landed else "released", self._reason)

    def _log_event(self, name: str, message: str) -> None:
        self._events.append(ExecutorEvent(self._now_s, name, message))

    def _get_peer_state(self) -> PeerState:
        if self._stage is _Stage.ENDED or self._is_forced_landing:
            return PeerState.LANDED if self._vehicle.is_landed else PeerState.TRAFFIC
        if self._stage < _Stage.FLYING and self._vehicle.control is not ControlState.ACTIVE:
            return PeerState.READY
        return PeerState.OFF_ROUTE if self._follower.is_off_path else PeerState.ON_ROUTE

    def _create_report(self, now_s: float) -> PeerReport | None:
        gate, vehicle, settings = self._gate, self._vehicle, self._settings
        if vehicle.position_m is None:  # To its peers, it is silent at its last position.
            return None
        reference, state = gate.reference, self._get_peer_state()
        is_landing = self._stage is _Stage.LANDING
        reserved_s = reference.track.duration_s if is_landing else reference.compute_reserved_s()
        self._sequence += 1
        report = PeerReport(
            self._index,
            self._sequence,
            state,
            gate.route,
            reference.reached_s,
            reserved_s,
            reference.rate,
            self._follower.lead_s,
            vehicle.position_m,
            vehicle.velocity_mps,
            self._stage <= _Stage.FLYING and self._follower.is_in_formation,
            self._follower.is_setting_pace,
            self._fleet_goal,
            gate.list_acknowledgements(reserved_s, not self._is_restarted),
            self._stage is _Stage.FLYING and self._follower.is_requesting_room,
            reference.lag_s,
        )
        datagram_bits = 8 * (report.size_bytes + settings.report_overhead_bytes)
        interval_s = max(
            _LANDED_REPORT_INTERVAL_S if state is PeerState.LANDED else settings.report_interval_s,
            datagram_bits * settings.report_copy_count / settings.report_budget_bps,
        )
        interval_s = min(interval_s, _MAX_REPORT_INTERVAL_S)
        is_on_schedule = now_s - self._report_due_s < interval_s
        self._report_due_s = (self._report_due_s if is_on_schedule else now_s) + interval_s
        return report

    def require_clear_descent(self) -> None:
        """Raise `RefusalError` unless the map and the peers' reports allow a vertical landing."""
        position_m, plan = self._vehicle.position_m, self.plan
        if not (position_m and plan.airspace.can_land_at(position_m)):
            raise RefusalError("the descent is not verified here: only the pilot can land it")
        for peer in self._gate.peers:
            if (report := peer.report) and report.position_m[2] < position_m[2]:
                distance_m = math.dist(report.position_m[:2], position_m[:2])
                if distance_m < plan.limits.separation_m:
                    raise RefusalError(
                        f"{plan.vehicle_names[peer.index]} is below, {distance_m:.1f} m from the "
                        f"descent, and separation_m={plan.limits.separation_m:g}"
                    )

    def pop_events(self) -> list[ExecutorEvent]:
        events, self._events = self._events, []
        return events

    def pop_payload_commands(self) -> list[PayloadCommand]:
        """Return the camera and gimbal commands that progress has passed since the last call."""
        navigator = self._navigator
        if self._stage not in (_Stage.FLYING, _Stage.LANDING) or navigator.is_plan_pending:
            return []
        after_s = self._payload_progress_s.get(navigator.prepared.tag, -1.0)
        has_completed = self._stage is _Stage.LANDING and not self._goal
        until_s = math.inf if has_completed else navigator.plan_progress_s
        self._payload_progress_s[navigator.prepared.tag] = until_s
        return self.plan.list_commands(self._index, after_s, until_s)

    def get_status(self, now_s: float) -> ExecutorStatus:
        plan, reference, follower = self.plan, self._gate.reference, self._follower
        is_tracking = self._stage is _Stage.FLYING and self._vehicle.position_m is not None
        is_waiting = follower.wait_reason is not WaitReason.NONE
        return ExecutorStatus(
            phase=self._get_phase(),
            reason=self._reason,
            wait_reason=follower.wait_reason,
            blocking_index=follower.blocking_index if is_waiting else None,
            plan_hash=plan.hash,
            plan_revision=plan.revision,
            is_plan_pending=self._navigator.is_plan_pending,
            progress_s=self._navigator.plan_progress_s,
            duration_s=plan.duration_s,
            rate=reference.rate,
            is_stopped=reference.rate == 0 and not (is_tracking and follower.is_detached),
            setpoint_m=reference.position_m,
            tracking_error_m=reference.error_m if is_tracking else None,
            is_off_path=is_tracking and follower.is_off_path,
            peers=tuple(self._get_peer_status(now_s, peer) for peer in self._gate.peers),
        )

    def _get_phase(self) -> Phase:
        if self._stage is _Stage.ENDED:
            return Phase.LANDED if self._vehicle.is_landed else Phase.RELEASED
        if self._stage is not _Stage.FLYING:
            return {_Stage.READY: Phase.READY, _Stage.STARTING: Phase.STARTING}.get(
                self._stage, Phase.LANDING
            )
        if self._is_holding:
            return Phase.HOLDING
        if self._goal is Goal.LAND or not self._navigator.is_heading_home:
            return Phase.LANDING
        return Phase.RETURNING if self._goal else Phase.FLYING

    def _get_peer_status(self, now_s: float, peer: Peer) -> PeerStatus:
        report, is_silent = peer.report, self._gate.is_silent(peer, now_s)
        if report is None:
            return PeerStatus(peer.index, None, None, True, False, False)
        age_s, distance_m = now_s - peer.received_s, None
        if self._vehicle.position_m:
            elapsed_s = 0.0 if is_silent else age_s
            motion = zip(report.position_m, report.velocity_mps, strict=True)
            distance_m = math.dist(self._vehicle.position_m, [x + v * elapsed_s for x, v in motion])
        is_traffic = peer.state in (PeerState.OFF_ROUTE, PeerState.TRAFFIC)
        has_same_plan = report.route.plan_tag == self._gate.route.plan_tag
        return PeerStatus(peer.index, age_s, distance_m, is_silent, is_traffic, has_same_plan)
