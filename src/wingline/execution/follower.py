"""One control step on the current route: the gate's limit, the formation and the tracking error."""

import math

from wingline.execution.contingencies import ContingencyMonitor
from wingline.execution.gate import Limit
from wingline.execution.navigator import Navigator
from wingline.execution.peers import compute_formation_rate
from wingline.execution.reports import Goal
from wingline.execution.status import ExecutorSettings, WaitReason
from wingline.mavlink.control.state import Setpoint, VehicleState

_MIN_PERIOD_S, _MAX_PERIOD_S = 0.05, 0.25
_STOP_RATE = -0.15  # A target below 0 stops the reference in finite time.
_LIFT_OFF_DISTANCE_M = 0.4  # The setpoint waits here while the motors spool up.
_FINAL_APPROACH_S = 4.0  # A vehicle this near its landing does not slow the formation.


class RouteFollower:
    def __init__(self, navigator: Navigator, settings: ExecutorSettings) -> None:
        self.wait_reason = WaitReason.NONE
        self.blocking_index: int | None = None
        self.lead_s = 0.0
        self.is_in_formation = True
        self.is_setting_pace = False
        self.has_lifted_off = False
        # A `DetourController` sets these three.
        self.is_detached = self.is_requesting_room = False
        self.obstacle_limit = Limit()
        self._has_deviated = False
        self._navigator, self._gate = navigator, navigator.gate
        self._silence_timeout_s = settings.silence_timeout_s
        self._position_error_m = navigator.prepared.plan.limits.position_error_m
        lift_off_s = self._gate.reference.track.get_progress_s(_LIFT_OFF_DISTANCE_M)
        self._lift_off_limit = Limit(lift_off_s, WaitReason.TRACKING)

    @property
    def is_off_path(self) -> bool:
        return self.is_detached or self._has_deviated

    def compute_setpoint(
        self,
        now_s: float,
        elapsed_s: float,
        vehicle: VehicleState,
        is_holding: bool,
        goal: Goal,
        monitor: ContingencyMonitor,
    ) -> Setpoint | None:
        """Advance the reference and return its setpoint, or None once it is time to land."""
        navigator, gate = self._navigator, self._gate
        gate.reference.advance(elapsed_s)
        navigator.update_replacement(now_s, goal)
        reference = gate.reference
        tracking_rate = self._measure_tracking(vehicle)
        limit = gate.compute_limit(now_s, reference.profile.horizon_indices[reference.cell])
        if self.obstacle_limit.progress_s < limit.progress_s:
            limit = self.obstacle_limit
        if reference.profile.end_s < limit.progress_s < math.inf:  # The touchdown is blocked.
            limit = limit._replace(progress_s=reference.profile.end_s)
        if goal and not is_holding and not self.is_off_path:
            navigator.update_route(now_s, goal, limit, monitor.blocked_s, monitor.flight_time_s)
            if gate.reference is not reference:
                reference, limit = gate.reference, Limit(-1.0, WaitReason.ACKNOWLEDGEMENT)
        if navigator.is_plan_pending:
            limit = Limit(-1.0, WaitReason.ACKNOWLEDGEMENT, limit.peer)
        if not vehicle.is_landed:
            self.has_lifted_off = True
        elif self._lift_off_limit.progress_s < limit.progress_s:
            limit = self._lift_off_limit
        if limit.progress_s == math.inf and not is_holding and reference.is_at_end:
            return None

        target_rate, reason, blocking_index = math.inf, WaitReason.NONE, None
        self.is_in_formation = not goal and navigator.remaining_s > _FINAL_APPROACH_S
        if self.is_in_formation:
            target_rate, self.lead_s, blocking_index = compute_formation_rate(
                gate.peers, now_s, reference.reached_s - reference.lag_s, self._silence_timeout_s
            )
            reason = WaitReason.FORMATION
            if target_rate < 1 and gate.would_stop_above_peer(now_s):
                target_rate = math.inf
        if navigator.is_searching:
            target_rate, reason, blocking_index = _STOP_RATE, WaitReason.NO_ROUTE, None
        elif gate.enclosing_peer:  # Leaving a hazard comes before a hold.
            target_rate = math.inf
        elif is_holding:
            target_rate, reason, blocking_index = _STOP_RATE, WaitReason.HOLD, None

        rate = reference.rate
        self.is_setting_pace = is_holding or vehicle.is_landed or tracking_rate < rate + 0.04
        if rate > 0.9:
            reason = WaitReason.NONE
        elif target_rate > rate + 0.05:
            if limit.progress_s < reference.progress_s + 4 * rate + 0.5:
                reason, blocking_index = limit.reason, limit.peer.index if limit.peer else None
            elif tracking_rate < rate + 0.05:
                reason, blocking_index = WaitReason.TRACKING, None
            else:
                reason = WaitReason.NONE
        self.wait_reason, self.blocking_index = reason, blocking_index
        period_s = min(max(elapsed_s, _MIN_PERIOD_S), _MAX_PERIOD_S)
        return reference.compute_setpoint(period_s, target_rate, tracking_rate, limit.progress_s)

    def _measure_tracking(self, vehicle: VehicleState) -> float:
        """Return the rate that the vehicle can follow, and detect whether it has left the path."""
        reference, position_m = self._gate.reference, vehicle.position_m
        if position_m is None or self.is_detached:
            return -math.inf
        rate = reference.compute_tracking_rate(position_m, vehicle.velocity_mps)
        if reference.reached_s == reference.progress_s:
            # Also true of a reference that has stayed at rest while the vehicle was displaced.
            self._has_deviated = reference.error_m > self._position_error_m
            return rate
        progress_s, distance_m = reference.project_position(position_m, reference.progress_s)
        self._has_deviated = distance_m > self._position_error_m
        if reference.rate == 0 and progress_s < reference.progress_s:
            reference.move_to(progress_s)  # The vehicle has stalled, so the setpoint returns to it.
        return min(rate, reference.rate - 0.1)
