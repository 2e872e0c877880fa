"""When a vehicle stops on its route, leaves it and rejoins it. See docs/avoidance.md."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wingline.avoidance.policy import PolicyFunction
from wingline.execution.contingencies import Contingency
from wingline.execution.detour.intruders import Corridor, IntruderTracker
from wingline.execution.detour.lookahead import STOP_NOW_S, Lookahead, compute_clearance_m
from wingline.execution.detour.report import (
    AvoidanceState,
    AvoidanceStatus,
    ReportedObstacle,
    merge_returns,
)
from wingline.execution.detour.returns import (
    LIFETIME_S,
    UnmappedReturns,
    compute_horizontal_distances_m,
)
from wingline.execution.detour.steering import Steering, list_peer_points_m
from wingline.execution.follower import RouteFollower
from wingline.execution.gate import Limit
from wingline.execution.navigator import Navigator
from wingline.execution.reports import Goal, PeerState
from wingline.execution.status import ExecutorSettings, WaitReason
from wingline.geo.airspace.airspace_map import list_search_offsets_m
from wingline.geo.arrays import Floats
from wingline.mavlink.control.state import Setpoint, Vector, VehicleState
from wingline.mavlink.proximity import Surroundings

_UPDATE_INTERVAL_S = 0.09  # 10 Hz, on a loop whose ticks jitter.
_CONFIRMATION_S = LIFETIME_S + 0.5  # Returns that do not recur have expired by then.
_ANNOUNCEMENT_S = 1.0  # The vehicle reports that it is off its route for this long before it moves.
_ARBITRATION_S = 3.0  # Of two detours that start this close together, the lower index continues.
_DETOUR_TIMEOUT_S = 90.0
_STALE_TIMEOUT_S = 30.0
_MAX_FAILURE_COUNT = 2
_LANDING_TIMEOUT_FACTOR = 2.0  # Of `blocked_timeout_s`.
_QUEUE_RANGE_M = 80.0
_STOP_RANGE_M = 2.0  # Nearer to its limit, a vehicle brakes rather than converges on it.
_REJOIN_SPEED_MPS = 0.5
_MAX_TARGET_ADVANCE_M = 30
_MAX_DEVIATION_M = 40.0
_CORRIDOR_MARGIN_M = 4.0
_REPORT_RANGE_M = 15.0
_MAX_INTRUDER_RADIUS_M = 10.0  # For the avoider, whose horizon is a few seconds.


@dataclass
class _Detour:
    steering: Steering
    lookahead: Lookahead  # From where the vehicle left the route.
    started_s: float
    goal: Goal
    target_offset: int  # 0 is where it left.
    holding_m: Floats | None = None


class DetourController:
    """Runs inside `Executor`, before its route follower. `policy` must have been loaded."""

    def __init__(
        self,
        navigator: Navigator,
        follower: RouteFollower,
        settings: ExecutorSettings,
        policy: PolicyFunction,
        log_event: Callable[[str, str], None],
    ) -> None:
        self.surroundings = Surroundings()
        self._navigator, self._gate, self._follower = navigator, navigator.gate, follower
        self._policy, self._log_event = policy, log_event
        self._limits = navigator.prepared.plan.limits
        self._landing_timeout_s = _LANDING_TIMEOUT_FACTOR * settings.blocked_timeout_s
        self._returns, self._intruders = UnmappedReturns(), IntruderTracker()
        self._obstacles: list[ReportedObstacle] = []
        self._detour: _Detour | None = None
        self._is_blocked = self._is_obstacle_reported = self._is_stale_reported = False
        self._now_s = self._updated_s = -math.inf
        self._threatened_s = self._stale_s = math.inf  # When each began.
        self._failure_count, self._failed_route_id = 0, -1
        self._policy_error = ""

    def get_status(self) -> AvoidanceStatus:
        state = AvoidanceState.BLOCKED if self._is_blocked else AvoidanceState.MONITORING
        if self._stale_s < math.inf:
            state = AvoidanceState.STALE
        elif self._detour:
            state = AvoidanceState.DETOUR
        encounters = tuple(self._intruders.encounters.values())
        return AvoidanceStatus(state, self._policy_error, tuple(self._obstacles), encounters)

    def is_update_due(self, now_s: float) -> bool:
        """Whether the next step reads `surroundings`."""
        return now_s - self._updated_s >= _UPDATE_INTERVAL_S

    def end_flight(self) -> None:
        self._detour, self._is_blocked, self._stale_s = None, False, math.inf
        self._follower.is_requesting_room = False

    def update(self, now_s: float, vehicle: VehicleState, is_holding: bool, goal: Goal) -> None:
        """Set the follower's obstacle limit or, off the route, select the next velocity."""
        self._now_s = now_s
        if not self.is_update_due(now_s):
            return
        self._updated_s, self._follower.is_requesting_room = now_s, False
        if self._detour:
            self._detour.steering.stop_vehicle()
        if (position_m := vehicle.position_m) is None:
            return
        self._update_perception(now_s, vehicle, position_m)
        if self._detour:
            self._fly_detour(self._detour, vehicle, position_m, is_holding, goal)
        else:
            self._guard_route(vehicle, position_m, is_holding, goal)

    def override_setpoint(self, elapsed_s: float, vehicle: VehicleState) -> Setpoint | None:
        """Return the setpoint of a detour. Call it after the follower's step."""
        if not (detour := self._detour):
            return None
        is_overdue = self._now_s - detour.started_s > 1.5 * _DETOUR_TIMEOUT_S
        self._follower.wait_reason = WaitReason.OBSTACLE if is_overdue else WaitReason.DETOUR
        self._follower.blocking_index = None
        return detour.steering.compute_setpoint(elapsed_s, vehicle.position_m)

    def detect_contingency(self, vehicle: VehicleState, blocked_s: float) -> Contingency | None:
        """Return a landing if the vehicle cannot continue. Off its route, it lands in place."""
        if self._now_s - self._stale_s > _STALE_TIMEOUT_S:
            reason = f"no range scan for {_STALE_TIMEOUT_S:g} s"
        elif self._detour and self._policy_error:
            reason = self._policy_error
        elif (self._is_blocked or self._detour) and blocked_s > self._landing_timeout_s:
            reason = f"blocked by an obstacle or intruder for {self._landing_timeout_s:g} s"
        elif self._failure_count >= _MAX_FAILURE_COUNT and not self._detour:
            reason = f"{_MAX_FAILURE_COUNT} detours failed"
        else:
            return None
        airspace, position_m = self._navigator.prepared.plan.airspace, vehicle.position_m
        is_forced = bool(self._detour and position_m and airspace.can_land_at(position_m))
        return Contingency(Goal.LAND, reason, is_forced)

    def _update_perception(self, now_s: float, vehicle: VehicleState, position_m: Vector) -> None:
        scan, intruders = self.surroundings
        peers: list[tuple[Vector, Vector]] = []
        for peer in self._gate.peers:
            if report := peer.report:
                age_s = 0.0 if self._gate.is_silent(peer, now_s) else now_s - peer.received_s
                (x, y, z), (vx, vy, vz) = report.position_m, report.velocity_mps
                peers.append(((x + vx * age_s, y + vy * age_s, z + vz * age_s), (vx, vy, vz)))
        self._intruders.update_corridors(intruders, [(position_m, vehicle.velocity_mps), *peers])
        if scan:
            self._stale_s = math.inf
            plan = self._navigator.prepared.plan
            others = [corridor.intruder[2:4] for corridor in self._intruders.corridors]
            self._returns.add_scan(now_s, scan, vehicle, plan, peers + others)
        self._stale_s = math.inf if scan else min(self._stale_s, now_s)
        if (is_stale := now_s - self._stale_s > LIFETIME_S) != self._is_stale_reported:
            self._is_stale_reported = is_stale
            event = ("sensor_stale", "is silent") if is_stale else ("sensor_restored", "reports")
            self._log_event(event[0], f"the range sensor {event[1]}")

    def _guard_route(
        self, vehicle: VehicleState, position_m: Vector, is_holding: bool, goal: Goal
    ) -> None:
        now_s, reference, scan = self._now_s, self._gate.reference, self.surroundings.scan
        lookahead = Lookahead(reference, self._limits)
        if scan or goal is Goal.LAND:  # A landing that the map verifies is flown slowly.
            limits = [Limit(lookahead.compute_visible_limit_s(scan), WaitReason.SENSOR)]
        else:
            limits = [Limit(lookahead.compute_stale_limit_s(), WaitReason.SENSOR)]
        threats_m, threat_limit_s = lookahead.find_threats(self._returns.points_m)
        self._threatened_s = min(self._threatened_s, now_s) if len(threats_m) else math.inf
        limits.append(Limit(self._round_limit_s(threat_limit_s), WaitReason.OBSTACLE))
        near_s = reference.progress_s + 8 * reference.rate + 2
        for corridor in self._intruders.corridors:
            limits.append(Limit(lookahead.compute_corridor_limit_s(corridor), WaitReason.TRAFFIC))
            if limits[-1].progress_s < near_s:
                self._report_intruder(corridor, position_m)
        self._is_blocked = any(limit.progress_s < near_s for limit in limits[1:])
        self._follower.obstacle_limit = min(limits[::-1], key=lambda limit: limit.progress_s)
        is_confirmed = now_s - self._threatened_s > _CONFIRMATION_S and reference.rate < 0.3
        if is_confirmed:
            self._report_obstacle(position_m, threats_m)
        self._is_obstacle_reported &= bool(len(threats_m))

        navigator = self._navigator
        if reference.rate or vehicle.is_landed or not scan or self._policy_error:
            return
        if navigator.is_plan_pending or lookahead.is_final_descent:
            return
        if enclosing := self._intruders.find_corridor(lookahead.points_m[:1]):
            if navigator.prepared.plan.airspace.is_path_clear(reference.position_m):
                self._start_detour(lookahead, 0, goal, f"to keep clear of {enclosing.name}")
            return
        is_allowed = not (is_holding or navigator.is_searching)
        is_allowed &= self._gate.route.route_id != self._failed_route_id
        is_at_obstacle = self._follower.obstacle_limit == Limit(STOP_NOW_S, WaitReason.OBSTACLE)
        if is_allowed and is_confirmed and is_at_obstacle:
            self._request_detour(lookahead, threats_m, position_m, goal)

    def _round_limit_s(self, limit_s: float) -> float:
        reference, track = self._gate.reference, self._gate.reference.track
        gap_m = track.get_distance_m(limit_s) - track.get_distance_m(reference.progress_s)
        return STOP_NOW_S if limit_s < math.inf and gap_m < _STOP_RANGE_M else limit_s

    def _request_detour(
        self, lookahead: Lookahead, threats_m: Floats, position_m: Vector, goal: Goal
    ) -> None:
        """Start once the gate opens the route past the obstacle, and no nearby peer is off its."""
        distances_m = compute_horizontal_distances_m(lookahead.points_m, threats_m).min(axis=1)
        first_offset = int((distances_m < compute_clearance_m(self._limits)).argmax())
        offset = lookahead.find_rejoin_offset(self._returns.points_m, max(first_offset, 1))
        if offset is None:
            return
        limit = self._check_gate(lookahead, offset)
        if self._list_detouring_indices(position_m) or self._follower.is_requesting_room:
            self._follower.obstacle_limit = Limit(STOP_NOW_S, WaitReason.DETOUR)
        elif limit is None:
            self._start_detour(lookahead, offset, goal, "to fly round an unmapped obstacle")

    def _check_gate(self, lookahead: Lookahead, offset: int) -> Limit | None:
        """Return the gate's limit if it is before `offset`, and request room if a peer sets it."""
        progress_s = float(lookahead.progress_s[offset])
        index = self._gate.reference.track.get_index(progress_s) + 1
        if (limit := self._gate.compute_limit(self._now_s, index)).progress_s >= progress_s:
            return None
        self._follower.is_requesting_room = limit.reason is WaitReason.PEER
        return limit

    def _list_detouring_indices(self, position_m: Vector) -> list[int]:
        return [
            peer.index
            for peer in self._gate.peers
            if peer.state is PeerState.OFF_ROUTE
            and (report := peer.report)
            and not (report.is_requesting_room or self._gate.is_silent(peer, self._now_s))
            and math.dist(report.position_m, position_m) < _QUEUE_RANGE_M
        ]

    def _start_detour(self, lookahead: Lookahead, offset: int, goal: Goal, purpose: str) -> None:
        assert self.surroundings.scan
        plan, start_m = self._navigator.prepared.plan, self._gate.reference.position_m
        range_m = float(self.surroundings.scan.max_ranges_m.max())
        steering = Steering(plan, start_m, range_m, self._policy)
        self._detour = _Detour(steering, lookahead, self._now_s, goal, offset)
        self._follower.is_detached = True
        self._follower.obstacle_limit = Limit(STOP_NOW_S, WaitReason.DETOUR)
        self._log_event("detour", f"leaving the path {purpose}")

    def _fly_detour(
        self,
        detour: _Detour,
        vehicle: VehicleState,
        position_m: Vector,
        is_holding: bool,
        goal: Goal,
    ) -> None:
        elapsed_s, scan = self._now_s - detour.started_s, self.surroundings.scan
        own_index, returns_m = self._navigator.prepared.vehicle_index, self._returns.points_m
        if elapsed_s < _ARBITRATION_S:
            others = self._list_detouring_indices(position_m)
            if min(others, default=own_index) < own_index:
                detour.target_offset = 0
        if elapsed_s < _ANNOUNCEMENT_S or not scan or self._policy_error:
            return
        if detour.target_offset:
            self._report_obstacle(position_m, np.array([position_m]))
            self._update_target(detour, position_m, is_holding or goal > detour.goal)
        offset, steering = detour.target_offset, detour.steering
        is_open = not offset or self._check_gate(detour.lookahead, offset) is None
        peers_m = list_peer_points_m(self._gate, self._now_s, position_m, steering.peer_radius_m)
        target_m = detour.lookahead.points_m[offset]
        line_m = np.linspace(position_m, target_m, 8)
        if corridor := self._intruders.find_corridor(line_m, _CORRIDOR_MARGIN_M / 2):
            self._report_intruder(corridor, position_m)
            target_m = detour.holding_m = self._find_holding_point_m(detour, position_m, peers_m)
        elif (
            is_open
            and math.dist(position_m, target_m) < self._limits.position_error_m / 2
            and math.hypot(*vehicle.velocity_mps) < _REJOIN_SPEED_MPS
        ):
            return self._rejoin_route(detour)
        else:
            detour.holding_m = None
        traffic = [
            (*c.intruder.position_m[:2], position_m[2], *c.intruder.velocity_mps[:2], 0.0, radius_m)
            for c in self._intruders.corridors
            if not abs(c.intruder.position_m[2] - position_m[2]) > 2 * c.radius_m
            for radius_m in [min(c.radius_m, _MAX_INTRUDER_RADIUS_M)]
        ]
        try:
            steering.update_command(
                self._now_s, vehicle, target_m, scan, returns_m, peers_m, traffic
            )
        except Exception as error:  # An outside policy must not end the control loop.
            self._policy_error = f"the avoidance policy failed: {error!r:.200}"

    def _update_target(self, detour: _Detour, position_m: Vector, should_end: bool) -> None:
        """Move the target past the returns seen so far, or back to where the detour began."""
        lookahead, offset = detour.lookahead, detour.target_offset
        points_m = lookahead.points_m[: offset + _MAX_TARGET_ADVANCE_M]
        distances_m = np.linalg.norm(points_m - position_m, axis=1)
        if should_end and distances_m[0] < distances_m[offset]:
            detour.target_offset = 0
            return
        nearest = offset + int(distances_m[offset:].argmin())
        first_offset = nearest if nearest > offset + _STOP_RANGE_M else offset
        next_offset = lookahead.find_rejoin_offset(self._returns.points_m, first_offset)
        is_overdue = self._now_s - detour.started_s > _DETOUR_TIMEOUT_S
        if next_offset is None or is_overdue or distances_m.min() > _MAX_DEVIATION_M:
            self._failure_count += 1
            self._failed_route_id = self._gate.route.route_id
            self._log_event("detour_failed", "found no way round, and is flying back to the path")
            detour.target_offset = 0
        elif next_offset > offset + _STOP_RANGE_M:  # Range noise must not move the target.
            detour.target_offset = next_offset

    def _find_holding_point_m(self, detour: _Detour, position_m: Vector, peers_m: Floats) -> Floats:
        """Return a near point outside every corridor, or the present position if there is none."""
        start_m = np.array([*position_m[:2], detour.lookahead.points_m[0, 2]])
        candidates_m = start_m + np.vstack(list_search_offsets_m())
        margins_m = np.full(len(candidates_m), 2 * _CORRIDOR_MARGIN_M)
        if detour.holding_m is not None:  # It is kept while it is usable with a smaller margin.
            candidates_m = np.vstack([detour.holding_m, candidates_m])
            margins_m = np.append(_CORRIDOR_MARGIN_M, margins_m)
        is_usable = np.full(len(candidates_m), True)
        for corridor in self._intruders.corridors:
            is_usable &= np.isinf(corridor.compute_entry_times_s(candidates_m, margins_m))
        for others_m, radius_m in (
            (peers_m, detour.steering.peer_radius_m + 2),
            (self._returns.points_m, compute_clearance_m(self._limits) + 1),
        ):
            distances_m = compute_horizontal_distances_m(candidates_m, others_m)
            is_usable &= distances_m.min(axis=1, initial=np.inf) > radius_m
        airspace = self._navigator.prepared.plan.airspace
        for batch_m in np.split(candidates_m[is_usable], [1, 16]):
            starts_m = start_m[None].repeat(len(batch_m), 0)
            for holding_m in batch_m[~airspace.find_blocked_legs(starts_m, batch_m)]:
                return np.asarray(holding_m)
        return start_m

    def _rejoin_route(self, detour: _Detour) -> None:
        offset, elapsed_s = detour.target_offset, self._now_s - detour.started_s
        self._gate.reference.move_to(float(detour.lookahead.progress_s[offset]))
        self._detour, self._follower.is_detached = None, False
        self._threatened_s = math.inf
        if offset:
            self._failure_count = 0
        position = "past the obstacle" if offset else "where it left"
        self._log_event("rejoined", f"back on the path {position}, after {elapsed_s:.0f} s")

    def _report_obstacle(self, position_m: Vector, seeds_m: Floats) -> None:
        """Add the returns round `seeds_m` to the report, and log the first of an encounter."""
        returns_m = self._returns.points_m
        distances_m = compute_horizontal_distances_m(returns_m, seeds_m).min(axis=1)
        merge_returns(self._obstacles, returns_m[distances_m < _REPORT_RANGE_M])
        if not (self._is_obstacle_reported or self._detour):
            self._is_obstacle_reported = True
            point_m = seeds_m[np.linalg.norm(seeds_m - position_m, axis=1).argmin()]
            point = self._navigator.prepared.plan.local_frame.to_geo_point(point_m[:2])
            self._log_event(
                "obstacle",
                f"an unmapped obstacle blocks the path at {point.latitude_deg:.6f}, "
                f"{point.longitude_deg:.6f}",
            )

    def _report_intruder(self, corridor: Corridor, position_m: Vector) -> None:
        if self._intruders.record_encounter(corridor, position_m):
            distance_m = math.dist(corridor.intruder.position_m[:2], position_m[:2])
            self._log_event("intruder", f"giving way to {corridor.name}, {distance_m:.0f} m away")
