"""The timeouts and battery thresholds that end a flight early."""

import math
from typing import NamedTuple

from wingline.execution.battery import BatteryEstimator
from wingline.execution.navigator import Navigator
from wingline.execution.reports import Goal, PeerState
from wingline.execution.status import ExecutorSettings, WaitReason
from wingline.mavlink.control.state import VehicleState

_POSITION_TIMEOUT_S = 5.0
_ENCLOSED_TIMEOUT_S = 1.0
_OFF_ROUTE_PEER_TIMEOUT_S = 10.0  # Such a peer does not descend, and usually rejoins its route.
_LOST_PEER_TIMEOUT_S = 5.0
# Multiples of `blocked_timeout_s`. A live peer that blocks the vehicle times out first.
_LIVE_PEER_TIMEOUT_FACTOR = 1.5
_FORCED_LANDING_TIMEOUT_FACTOR = 4.0
_RETURN_TIME_FACTOR = 1.15
_LANDING_MARGIN_S = 25.0
_MIN_ADVANCE_S = 0.2
_MAX_DESCENT_S = 300.0
_UNBLOCKED_REASONS = frozenset(
    {WaitReason.NONE, WaitReason.HOLD, WaitReason.FORMATION, WaitReason.DETOUR}
)


class Contingency(NamedTuple):
    goal: Goal
    reason: str
    is_forced: bool = False  # Land at once in the autopilot's land mode, as traffic.


class ContingencyMonitor:
    def __init__(self, settings: ExecutorSettings) -> None:
        self.blocked_s = 0.0  # Since the last advance, without holds and waits for the formation.
        self.flight_time_s = math.inf  # Until the battery is critical.
        self.is_battery_low = False
        self.ground_contact_s = -math.inf
        self._settings = settings
        self._battery = BatteryEstimator()
        self._stationary_s = self._unlocated_s = 0.0
        self._mark = 0, 0.0  # The route id and progress of the last advance.

    def reset_timers(self) -> None:
        self.blocked_s = self._stationary_s = 0.0

    def detect_contingency(
        self,
        now_s: float,
        elapsed_s: float,
        vehicle: VehicleState,
        navigator: Navigator,
        wait_reason: WaitReason,
    ) -> Contingency | None:
        """Advance the timers by `elapsed_s`, and return the most severe contingency."""
        gate, settings = navigator.gate, self._settings
        route_id, progress_s = mark = gate.route.route_id, gate.reference.reached_s
        if route_id != self._mark[0]:
            self._mark = mark
        if progress_s >= self._mark[1] + _MIN_ADVANCE_S:
            self._mark = mark
            self.reset_timers()
        else:
            self._stationary_s += elapsed_s
            self.blocked_s += 0 if wait_reason in _UNBLOCKED_REASONS else elapsed_s
        self._unlocated_s = 0.0 if vehicle.position_m else self._unlocated_s + elapsed_s
        self._battery.record_reading(vehicle.battery_fraction, elapsed_s)
        self.flight_time_s = self._battery.estimate_time_s(settings.critical_battery_fraction)

        if self._unlocated_s > _POSITION_TIMEOUT_S:
            return Contingency(Goal.LAND, f"no position for {_POSITION_TIMEOUT_S:g} s", True)
        forced_timeout_s = _FORCED_LANDING_TIMEOUT_FACTOR * settings.blocked_timeout_s
        if self.blocked_s > forced_timeout_s:
            return Contingency(Goal.LAND, f"unable to advance for {forced_timeout_s:g} s", True)
        return self._check_battery(navigator) or self._check_timeouts(now_s, navigator, wait_reason)

    def _check_battery(self, navigator: Navigator) -> Contingency | None:
        reserve_s = self._battery.estimate_time_s(self._settings.reserve_battery_fraction)
        if self.flight_time_s <= 0:
            goal, is_forced = Goal.LAND, True
        elif (
            self.flight_time_s < _MAX_DESCENT_S
            and self.flight_time_s < navigator.estimate_descent_s() + _LANDING_MARGIN_S
        ):
            goal, is_forced = Goal.LAND, False
        elif reserve_s < _RETURN_TIME_FACTOR * navigator.estimate_return_s():
            goal, is_forced = Goal.RETURN, False
        else:
            return None
        self.is_battery_low = True
        return Contingency(goal, f"low battery: {self._battery.fraction:.0%}", is_forced)

    def _check_timeouts(
        self, now_s: float, navigator: Navigator, wait_reason: WaitReason
    ) -> Contingency | None:
        settings = self._settings
        timeout_s = settings.blocked_timeout_s
        is_blocked = wait_reason not in _UNBLOCKED_REASONS
        if wait_reason is WaitReason.PEER:
            timeout_s *= _LIVE_PEER_TIMEOUT_FACTOR
        elif (
            (peer := navigator.gate.limit.peer)
            and wait_reason is navigator.gate.limit.reason
            and now_s - peer.controlled_s > timeout_s
            and self.blocked_s > _LOST_PEER_TIMEOUT_S
        ):
            # The peer was lost a whole timeout ago, so those that queue behind it do not each wait.
            self.blocked_s = max(self.blocked_s, timeout_s)
        enclosed_timeout_s = _ENCLOSED_TIMEOUT_S if navigator.gate.is_in_traffic else math.inf
        enclosing = navigator.gate.enclosing_peer
        if enclosing and enclosing.state is PeerState.OFF_ROUTE:
            # A peer on a detour keeps clear by itself.
            is_detour = wait_reason is WaitReason.DETOUR
            enclosed_timeout_s = math.inf if is_detour else _OFF_ROUTE_PEER_TIMEOUT_S
        if is_blocked and self.blocked_s >= timeout_s:
            reason = f"unable to advance ({wait_reason.replace('_', ' ')})"
        elif self.blocked_s >= enclosed_timeout_s:
            reason = "stopped in the path of traffic"
        elif self._stationary_s > settings.hold_timeout_s:
            reason = f"stationary for hold_timeout_s={settings.hold_timeout_s:g}"
        elif (
            wait_reason is WaitReason.HOLD
            and now_s - self.ground_contact_s > settings.ground_link_timeout_s
        ):
            reason = f"holding with no ground link for {settings.ground_link_timeout_s:g} s"
        else:
            return None
        return Contingency(Goal.RETURN, reason)
