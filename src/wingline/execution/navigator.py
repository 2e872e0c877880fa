"""Which route a vehicle flies: the plan, its replacement, a return or a landing."""

import math
from collections.abc import Callable

from wingline.errors import RefusalError
from wingline.execution.gate import Authority, Gate, Limit
from wingline.execution.prepared_plan import PAD_LANDING_HEIGHT_M, PreparedPlan
from wingline.execution.rate_profile import build_rate_profile
from wingline.execution.reference import Reference
from wingline.execution.reports import MAX_ROUTE_ID, Goal, Route, RouteType
from wingline.execution.routes import (
    Candidate,
    build_direct_track,
    estimate_duration_s,
    is_landing_in_place,
    list_direct_candidates,
)
from wingline.execution.status import ExecutorSettings, WaitReason
from wingline.execution.tracks import compute_conflict_distance_m
from wingline.mavlink.control.state import Vector

# Away from a pad, the map's ground is less certain, so the autopilot lands from higher up.
_FIELD_LANDING_HEIGHT_M = 5.0
_START_TOLERANCE_M = 0.05
_CANDIDATES_PER_STEP = 6
_RETRY_INTERVAL_S = 4.0
_HAZARD_RETRY_INTERVAL_S = 10.0
# With no better route after the first, the vehicle flies its current one for the second.
_SEARCH_TIMEOUT_S, _CONTINUE_DURATION_S = 10.0, 30.0
_ROUTE_CHANGE_COST_S = 10.0
_STACK_COST_S = 15.0  # Of landing in place below a peer.
# Vehicles that cannot hear each other take their last resort at different times.
_LAST_RESORT_DELAY_S, _LAST_RESORT_STAGGER_S, _LAST_RESORT_SLOT_COUNT = 15.0, 10.0, 8


class Navigator:
    """Selects and announces routes. `log_event` takes an event's name and message."""

    def __init__(
        self,
        prepared: PreparedPlan,
        settings: ExecutorSettings,
        log_event: Callable[[str, str], None],
    ) -> None:
        self.prepared = prepared
        self.gate = Gate(prepared, settings.silence_timeout_s)
        self.is_searching = False
        self.is_heading_home = True
        self._settings, self._log_event = settings, log_event
        self._pad_m: Vector = tuple(prepared.plan.pads_m[prepared.vehicle_index].tolist())
        self._plan_reference = self.gate.reference
        self._replaced: tuple[PreparedPlan, Reference, float] | None = None  # With its deadline.
        self._goal = Goal.COMPLETE
        self._is_route_for_goal = False
        self._review_s = math.inf
        self._gated_since_s = math.inf
        self._search_started_s = self._next_search_s = -math.inf
        self._queue: list[Candidate] = []
        self._authority = Authority.OWN
        self._direct_candidates: tuple[Vector, list[Candidate]] | None = None

    @property
    def is_plan_pending(self) -> bool:
        return self._replaced is not None

    @property
    def is_on_plan(self) -> bool:
        return self.gate.route.route_type is RouteType.PLAN

    @property
    def plan_progress_s(self) -> float:
        return self._plan_reference.reached_s

    @property
    def remaining_s(self) -> float:
        """The nominal time to the end of the current route."""
        reference = self.gate.reference
        return max(reference.profile.end_s - reference.progress_s, 0.0)

    def estimate_return_s(self) -> float:
        """Return the nominal time of the shortest way to the ground that needs no new path."""
        if self.is_on_plan and self.prepared.retrace_profile:
            return min(self.remaining_s, self.gate.reference.progress_s)
        return self.remaining_s

    def estimate_descent_s(self) -> float:
        plan, position_m = self.prepared.plan, self.gate.reference.position_m
        ground_m = float(plan.airspace.sample_ground_m(position_m))
        return (
            0.0
            if math.isnan(ground_m)
            else (position_m[2] - ground_m) / plan.limits.descent_rate_mps
        )

    def replace_plan(self, now_s: float, successor: PreparedPlan) -> None:
        """Announce `successor`. The vehicle must be at rest on its plan."""
        plan, index = successor.plan, successor.vehicle_index
        name = plan.vehicle_names[index]
        if index in plan.dropped_indices:
            raise RefusalError(f"the new plan has no path for {name}, which is still on its plan")
        distance_m = math.dist(plan.positions_m[index, 0], self.gate.reference.position_m)
        if distance_m > _START_TOLERANCE_M:
            raise RefusalError(
                f"the new plan starts {distance_m:.2f} m from where {name} holds, and the limit is "
                f"{_START_TOLERANCE_M:g} m"
            )
        for peer in self.gate.peers:
            if peer.has_claim and self.gate.is_silent(peer, now_s):
                raise RefusalError(
                    f"cannot replace the plan: {plan.vehicle_names[peer.index]} is silent, and "
                    "cannot acknowledge it"
                )
        deadline_s = now_s + self._settings.replace_timeout_s
        self._replaced = self.prepared, self._plan_reference, deadline_s
        self.gate.plans[successor.tag] = successor
        self._follow_plan(successor, Reference(successor.profile, plan.limits))

    def _follow_plan(self, prepared: PreparedPlan, reference: Reference) -> None:
        self.prepared, self._plan_reference, self._direct_candidates = prepared, reference, None
        self.gate.change_route(Route(0, RouteType.PLAN, prepared.tag), reference)

    def update_replacement(self, now_s: float, goal: Goal) -> None:
        """Confirm a pending plan, or revert to its predecessor."""
        if self._replaced is None:
            return
        prepared, reference, deadline_s = self._replaced
        revision = self.prepared.plan.revision
        if self.gate.is_plan_confirmed():
            self._replaced = None
            self._log_event("plan_replaced", f"every peer acknowledged revision {revision}")
        elif now_s > deadline_s or goal:
            self._replaced = None
            self._follow_plan(prepared, reference)
            self._log_event("plan_reverted", f"not every peer acknowledged revision {revision}")

    def update_route(
        self, now_s: float, goal: Goal, limit: Limit, blocked_s: float, flight_time_s: float
    ) -> None:
        """Pursue a return or a landing. While `is_searching`, the vehicle must stop.

        `blocked_s` is how long it has been unable to advance, and `flight_time_s` is what the
        battery has left.
        """
        reference = self.gate.reference
        is_gated = reference.rate < 0.05 and limit.progress_s < reference.progress_s + 0.5
        self._gated_since_s = min(self._gated_since_s, now_s) if is_gated else math.inf
        if goal > self._goal:
            self._goal, self._is_route_for_goal, self._review_s = goal, False, now_s
            self._queue, self._next_search_s = [], now_s
        if not is_gated and (self.gate.is_in_traffic or self.gate.would_stop_above_peer(now_s)):
            # The current route needs no acknowledgement, so it is the quickest way out.
            if self.is_searching and not self._is_route_for_goal:
                self._review_s = now_s
            self.is_searching = False
        elif not self.is_searching:
            if is_gated and now_s - self._gated_since_s >= self._get_retry_interval_s(limit):
                self._start_search(now_s)
            elif now_s >= self._review_s:
                self._review_s = math.inf
                self._is_route_for_goal = self._is_route_short()
                if not self._is_route_for_goal:
                    self._start_search(now_s)
        elif not is_gated and self._is_route_for_goal:
            self.is_searching = False
        elif reference.rate == 0:
            self._search_route(now_s, is_gated, blocked_s, flight_time_s)

    def _get_retry_interval_s(self, limit: Limit) -> float:
        if not self._is_route_for_goal:
            return 0.0
        if limit.reason is WaitReason.ACKNOWLEDGEMENT:  # A new route would restart the wait.
            return _RETRY_INTERVAL_S
        if self.gate.is_in_traffic:
            return 0.0
        if limit.reason is WaitReason.PEER and limit.peer and limit.peer.has_right_of_way:
            return self._settings.blocked_timeout_s
        return _RETRY_INTERVAL_S if limit.reason is WaitReason.PEER else _HAZARD_RETRY_INTERVAL_S

    def _is_route_short(self) -> bool:
        """Whether no other route for the goal can be much shorter than the current one."""
        if self._goal is Goal.LAND:
            return self.remaining_s <= self.estimate_descent_s() + _ROUTE_CHANGE_COST_S
        position_m = self.gate.reference.position_m
        direct = Route(0, RouteType.DIRECT, b"", position_m, position_m[2], self._pad_m)
        direct_s = estimate_duration_s(direct, self.prepared.plan.limits)
        return self._is_ending_on_pad() and self.remaining_s <= direct_s + _ROUTE_CHANGE_COST_S

    def _is_ending_on_pad(self) -> bool:
        distance_m = math.dist(self.gate.reference.track.points_m[-1], self._pad_m)
        return distance_m <= self.prepared.plan.limits.position_error_m

    def _start_search(self, now_s: float) -> None:
        self.is_searching, self._queue, self._review_s = True, [], math.inf
        self._search_started_s = self._next_search_s = now_s

    def _search_route(
        self, now_s: float, is_gated: bool, blocked_s: float, flight_time_s: float
    ) -> None:
        """Verify a few candidates, shortest first, so that a step stays short."""
        if not self._queue:
            if (
                not is_gated
                and now_s > self._search_started_s + _SEARCH_TIMEOUT_S + _RETRY_INTERVAL_S
            ):
                self.is_searching, self._review_s = False, now_s + _CONTINUE_DURATION_S
            elif now_s >= self._next_search_s:
                self._next_search_s = now_s + _RETRY_INTERVAL_S
                self._queue = self._list_candidates(now_s, blocked_s, flight_time_s)[::-1]
            return
        for _ in range(min(_CANDIDATES_PER_STEP, len(self._queue))):
            candidate = self._queue.pop()
            # A plan that ends elsewhere replaces a return only if the battery makes that doubtful.
            is_optional = self._goal is Goal.LAND or 2 * candidate.duration_s > flight_time_s
            if (
                not is_gated
                and self.remaining_s <= candidate.duration_s
                and (is_optional or not candidate.is_home or self._is_ending_on_pad())
            ):
                self.is_searching, self._is_route_for_goal = False, True
                return
            if self._try_candidate(now_s, candidate):
                return

    def _list_candidates(
        self, now_s: float, blocked_s: float, flight_time_s: float
    ) -> list[Candidate]:
        gate, prepared, timeout_s = self.gate, self.prepared, self._settings.blocked_timeout_s
        position_m = gate.reference.position_m
        if self._direct_candidates is None or self._direct_candidates[0] != position_m:
            self._direct_candidates = (
                position_m,
                list_direct_candidates(
                    prepared.plan, prepared.tag, prepared.vehicle_index, position_m
                ),
            )
        candidates = list(self._direct_candidates[1])
        is_on_plan_path = self.is_on_plan or (
            math.dist(position_m, self._plan_reference.position_m) < 0.02
        )
        if prepared.retrace_profile and is_on_plan_path:
            limits = prepared.plan.limits
            # The climb becomes a descent, which is slower.
            climb_s = min(self.plan_progress_s, prepared.plan.takeoff_end_s[prepared.vehicle_index])
            extra_s = climb_s * max(limits.climb_rate_mps / limits.descent_rate_mps - 1, 0)
            route = Route(0, RouteType.RETRACE, prepared.tag)
            candidates.append(Candidate(self.plan_progress_s + extra_s, route, True))

        descent_s = self.estimate_descent_s()
        is_urgent = flight_time_s < descent_s + 2 * _SEARCH_TIMEOUT_S or gate.is_descent_imminent
        slot = prepared.vehicle_index % _LAST_RESORT_SLOT_COUNT
        last_resort_s = timeout_s + _LAST_RESORT_DELAY_S + slot * _LAST_RESORT_STAGGER_S
        is_last_resort = blocked_s > (_RETRY_INTERVAL_S if is_urgent else last_resort_s)
        self._authority = gate.predict_authority(now_s, is_last_resort)
        returns = [c for c in candidates if c.is_home and c.duration_s <= flight_time_s]
        landings = [c for c in candidates if not c.is_home]
        if is_last_resort:  # A silent peer may have returned to its pad since its last report.
            landings = [c for c in landings if not self._is_near_peer_pad(c.route)] or landings
        if gate.is_below_peer(now_s):  # A failsafe's descent would be faster than the landing.
            landings = [
                c._replace(duration_s=c.duration_s + _STACK_COST_S * is_landing_in_place(c.route))
                for c in landings
            ]
        if self._goal is Goal.LAND:
            candidates = sorted(returns + landings)
        elif blocked_s >= timeout_s or not returns or gate.is_in_traffic:
            candidates = sorted(returns) + sorted(landings)
        else:
            candidates = sorted(returns)
        if gate.can_leave_path(now_s, position_m, self._authority):
            return candidates
        return [
            candidate
            for candidate in candidates
            if candidate.route.route_type is RouteType.RETRACE
            or is_landing_in_place(candidate.route)
        ]

    def _is_near_peer_pad(self, route: Route) -> bool:
        plan = self.prepared.plan
        return any(
            math.dist(route.target_m[:2], plan.pads_m[peer.index, :2])
            < compute_conflict_distance_m(plan.limits)
            for peer in self.gate.peers
        )

    def _try_candidate(self, now_s: float, candidate: Candidate) -> bool:
        """Announce the candidate if the peers leave it open, and return whether they do."""
        gate, route, limits = self.gate, candidate.route, self.prepared.plan.limits
        profile = self.prepared.retrace_profile if route.route_type is RouteType.RETRACE else None
        track = profile.track if profile else build_direct_track(route, limits)
        start_s = track.duration_s - self._plan_reference.progress_s if profile else 0.0
        if gate.last_route_id >= MAX_ROUTE_ID or not gate.can_fly(
            now_s, route, track, track.get_index(start_s), self._authority
        ):
            return False
        landing_height_m = PAD_LANDING_HEIGHT_M if candidate.is_home else _FIELD_LANDING_HEIGHT_M
        if not profile:
            # Land mode is vertical, so it must not start before the final descent does.
            descent_m = route.level_altitude_m - route.target_m[2]
            profile = build_rate_profile(track, limits, min(landing_height_m, descent_m))
        is_last_resort = self._authority is Authority.LAST_RESORT and any(
            peer.has_claim and gate.is_unresponsive(peer, now_s) for peer in gate.peers
        )
        gate.change_route(route, Reference(profile, limits, start_s), is_last_resort)
        self.is_searching, self._is_route_for_goal = False, True
        self.is_heading_home, self._gated_since_s = candidate.is_home, math.inf
        if route.route_type is RouteType.RETRACE:
            message = "retracing its path to the pad"
        elif candidate.is_home:
            message = f"flying to the pad at an altitude of {route.level_altitude_m:.0f} m"
        else:
            message = f"landing {math.dist(route.start_m[:2], route.target_m[:2]):.0f} m away"
        self._log_event("last_resort" if is_last_resort else "route_changed", message)
        return True
