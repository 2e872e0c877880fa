"""The gating protocol: how far a vehicle may advance, given its peers' last reports.

docs/gating.md states each rule, and why it keeps the separation.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from wingline.execution.hazards import is_stacked
from wingline.execution.peers import Peer
from wingline.execution.prepared_plan import PreparedPlan
from wingline.execution.reference import Reference
from wingline.execution.reports import Acknowledgement, PeerReport, PeerState, Route, RouteType
from wingline.execution.routes import build_direct_track, is_landing_in_place
from wingline.execution.status import WaitReason
from wingline.execution.tracks import (
    ConflictTable,
    PointSequence,
    Track,
    compute_conflict_distance_m,
)
from wingline.mavlink.control.state import FAILSAFE_HOLD_S, Vector

# A vehicle stops this far before a conflict, so that the peer has room for a new route.
_STOP_BUFFER_M = 1.5
_LIVENESS_SAMPLE_COUNT = 3
# Bounds the distance between a stopped vehicle and where its peers have it on its route.
_ROUTE_MISMATCH_M = 0.08
_HAZARD_WINDOW_SAMPLE_COUNT = 64
_SLOW_RATE = 0.3
# A silent peer may have lost its executor, and then descends after `FAILSAFE_HOLD_S`. These
# silences leave the time to get out from below it, and to do so as a last resort.
_EVACUATION_SILENCE_S, _LAST_RESORT_SILENCE_S = FAILSAFE_HOLD_S - 35, FAILSAFE_HOLD_S - 22


class Authority(IntEnum):
    """Which routes a vehicle may fly without a silent peer's acknowledgement."""

    OWN = 0  # Retrace a disjoint path, or land in place.
    MAJORITY = 1  # Also any route clear of where the peer may fly or land.
    LAST_RESORT = 2  # Also any route clear of where the peer may fly.


class Limit(NamedTuple):
    progress_s: float = math.inf
    reason: WaitReason = WaitReason.NONE
    peer: Peer | None = None


_NO_LIMIT = Limit()


class Gate:
    """One vehicle's view of its peers. It starts on the plan of `prepared`, at progress 0."""

    def __init__(self, prepared: PreparedPlan, silence_timeout_s: float) -> None:
        self.plans = {prepared.tag: prepared}
        self.route = Route(0, RouteType.PLAN, prepared.tag)
        self.reference = Reference(prepared.profile, prepared.plan.limits)
        self.limit = _NO_LIMIT  # The last result of `compute_limit`.
        self.last_route_id = 0
        self.enclosing_peer: Peer | None = None  # The peer whose hazard the vehicle is leaving.
        self._index = prepared.vehicle_index
        self._limits = prepared.plan.limits
        self._distance_m = compute_conflict_distance_m(self._limits)
        self._silence_timeout_s = silence_timeout_s
        self._is_last_resort = False
        self._enclosing_silence_s = 0.0  # The longest of any peer whose hazard holds the vehicle.
        self._route_start_m = self.reference.position_m
        self._peers_by_index = {
            index: Peer(index) for index in range(len(prepared.tracks)) if index != self._index
        }
        self.peers = list(self._peers_by_index.values())

    def is_silent(self, peer: Peer, now_s: float) -> bool:
        return now_s - peer.received_s > self._silence_timeout_s

    def is_unresponsive(self, peer: Peer, now_s: float) -> bool:
        """Whether the peer is silent, or acknowledges nothing, as when its receiver has failed."""
        return now_s - min(peer.received_s, peer.awaited_since_s) > self._silence_timeout_s

    def receive_report(self, now_s: float, report: PeerReport) -> bool:
        """Store `report` unless a newer one is known, and return whether it was stored."""
        peer = self._peers_by_index.get(report.vehicle_index)
        if peer is None or not peer.is_superseded_by(report, self.is_silent(peer, now_s)):
            return False
        peer.store_report(now_s, report)
        if not peer.has_claim:  # It is no longer awaited, and may still vote.
            peer.awaited_since_s = math.inf
        route = report.route
        if route != peer.route:
            self._change_peer_route(peer, route)
        if route == peer.route and peer.track:
            peer.progress_s, peer.reserved_s = report.progress_s, report.reserved_s
            peer.progress_index = peer.track.get_index(report.progress_s)
        peer.is_in_formation = report.is_in_formation and route.plan_tag == self.route.plan_tag
        if self.route.route_id:
            acknowledgement = report.acknowledgements.get(self._index)
            if acknowledgement and acknowledgement.route_id == self.route.route_id:
                peer.has_acknowledged, peer.awaited_since_s = True, math.inf
                _, peer.is_yielding, peer.is_endorsing = acknowledgement
        return True

    def _change_peer_route(self, peer: Peer, route: Route) -> None:
        """Adopt a peer's route. One on an unknown plan is not acknowledged, so it is not flown."""
        self.last_route_id = max(self.last_route_id, route.route_id)
        if route.route_type is RouteType.DIRECT:
            peer.track = build_direct_track(route, self._limits)
        elif (prepared := self.plans.get(route.plan_tag)) is None:
            return
        elif route.route_type is RouteType.RETRACE:
            peer.track = prepared.get_retrace_track(peer.index)
        else:
            peer.track = prepared.tracks[peer.index]
        peer.route, peer.has_right_of_way = route, False
        self._reset_conflicts(peer)

    def _reset_conflicts(self, peer: Peer) -> None:
        peer.clear_index, peer.is_cleared, peer.checked_authority = -1, False, -1
        if peer.route is None or peer.track is None:
            return
        if self._are_disjoint(self.route, peer):
            peer.table = None
        elif (
            self.route.route_type is peer.route.route_type is RouteType.PLAN
            and self.route.plan_tag == peer.route.plan_tag
        ):
            peer.table = self.plans[self.route.plan_tag].get_order_table(peer.index)
        else:
            peer.table = ConflictTable(self.reference.track, peer.track, self._distance_m, False)

    def _are_disjoint(self, route: Route, peer: Peer) -> bool:
        """Whether both stay on their paths of one plan, and those paths never conflict."""
        return (
            peer.route is not None
            and RouteType.DIRECT not in (route.route_type, peer.route.route_type)
            and route.plan_tag == peer.route.plan_tag
            and peer.index in self.plans[route.plan_tag].disjoint_indices
        )

    def change_route(
        self, route: Route, reference: Reference, is_last_resort: bool = False
    ) -> None:
        """Announce `route`, with the next id. The vehicle must be at rest at its start."""
        self._route_start_m = reference.position_m
        self.last_route_id += 1
        self.route = route._replace(route_id=self.last_route_id)
        self.reference, self._is_last_resort = reference, is_last_resort
        for peer in self.peers:
            peer.has_acknowledged = peer.is_yielding = peer.is_endorsing = False
            peer.is_in_formation, peer.hazard_checked_index = False, -1
            self._reset_conflicts(peer)

    def is_plan_confirmed(self) -> bool:
        """Whether every peer has acknowledged the route, and none is on another plan."""
        return all(
            peer.has_acknowledged
            and peer.route is not None
            and (
                peer.route.route_type is not RouteType.PLAN
                or peer.route.plan_tag == self.route.plan_tag
            )
            for peer in self.peers
            if peer.has_claim
        )

    def compute_limit(self, now_s: float, horizon_index: int) -> Limit:
        """Return the progress that the vehicle must not pass, if it is before `horizon_index`."""
        limit = _NO_LIMIT
        self.enclosing_peer, self._enclosing_silence_s = None, 0.0
        for peer in self.peers:
            is_silent = now_s - peer.received_s > self._silence_timeout_s
            state = peer.state
            if state < PeerState.TRAFFIC and not (peer.is_yielding or peer.is_cleared):
                if not peer.has_acknowledged:
                    peer.awaited_since_s = min(peer.awaited_since_s, now_s)
                    if not (self.is_unresponsive(peer, now_s) and self._clear_route(peer)):
                        limit = Limit(-1.0, WaitReason.ACKNOWLEDGEMENT, peer)
                elif peer.table and peer.clear_index < horizon_index:
                    limit_s = self._compute_route_limit_s(peer, peer.table, horizon_index)
                    if limit_s < limit.progress_s:
                        reason = WaitReason.SILENT_PEER if is_silent else WaitReason.PEER
                        limit = Limit(limit_s, reason, peer)
            if is_silent or state > PeerState.ON_ROUTE:
                if peer.hazard is None or peer.hazard_checked_index < horizon_index:
                    self._check_hazard(peer, horizon_index)
                if peer.hazard_limit_s < limit.progress_s:
                    is_traffic = state > PeerState.ON_ROUTE
                    reason = WaitReason.TRAFFIC if is_traffic else WaitReason.SILENT_PEER
                    limit = Limit(peer.hazard_limit_s, reason, peer)
                if peer.hazard_exit_index > 0:
                    index = self.reference.track.get_index(self.reference.progress_s)
                    if index < peer.hazard_exit_index:
                        self.enclosing_peer = peer
                        silence_s = now_s - peer.received_s
                        self._enclosing_silence_s = max(self._enclosing_silence_s, silence_s)
        self.limit = limit
        return limit

    @property
    def is_in_traffic(self) -> bool:
        """Whether the vehicle is below or ahead of a peer that is off its route, or may soon be."""
        return self.enclosing_peer is not None and (
            self.enclosing_peer.state > PeerState.ON_ROUTE
            or self._enclosing_silence_s > _EVACUATION_SILENCE_S
        )

    @property
    def is_descent_imminent(self) -> bool:
        """Whether the vehicle is below a silent peer whose autopilot may be about to land it."""
        return self._enclosing_silence_s > _LAST_RESORT_SILENCE_S

    def would_stop_above_peer(self, now_s: float) -> bool:
        """Whether braking now ends above a peer that is nearly at rest, and so may not evade."""
        reports = [each for each in self._list_live_reports(now_s) if each.rate < _SLOW_RATE]
        if not reports:
            return False
        track = self.reference.track
        stop_m = track.points_m[track.get_index(self.reference.compute_stop_s())].tolist()
        return any(is_stacked(stop_m, report.position_m, self._limits) for report in reports)

    def is_below_peer(self, now_s: float) -> bool:
        return any(
            is_stacked(report.position_m, self.reference.position_m, self._limits)
            for report in self._list_live_reports(now_s)
        )

    def _list_live_reports(self, now_s: float) -> list[PeerReport]:
        return [
            peer.report
            for peer in self.peers
            if peer.report and peer.has_claim and not self.is_silent(peer, now_s)
        ]

    def _compute_route_limit_s(self, peer: Peer, table: ConflictTable, horizon_index: int) -> float:
        track = self.reference.track
        first_index = max(peer.clear_index + 1, track.get_index(self.reference.reached_s))
        index = table.find_first_conflict(first_index, horizon_index, peer.progress_index) - 1
        peer.clear_index = index
        if index >= horizon_index:
            return math.inf
        if index < 0:
            return -1.0
        limit_s = track.get_progress_s(track.distances_m[index] - _STOP_BUFFER_M)
        if table.is_ordered:  # The last vehicle must always be able to advance.
            liveness_index = min(peer.progress_index + _LIVENESS_SAMPLE_COUNT, index)
            limit_s = max(limit_s, track.sample_progress_s[liveness_index])
        return limit_s

    def _check_hazard(self, peer: Peer, horizon_index: int) -> None:
        reference, track = self.reference, self.reference.track
        hazard = peer.get_hazard(self._limits)
        first = track.get_index(reference.progress_s)
        last = min(horizon_index + _HAZARD_WINDOW_SAMPLE_COUNT, track.last_index)
        peer.hazard_checked_index, peer.hazard_limit_s, peer.hazard_exit_index = last, math.inf, -1
        if hazard is None:
            return
        window_m = track.distances_m[last] - track.distances_m[first]
        distance_m = math.dist(reference.position_m[:2], hazard.report.position_m[:2])
        if distance_m > window_m + hazard.range_m:
            return
        stop_offset = track.get_index(reference.compute_stop_s()) - first
        conflict_offset, exit_offset = hazard.find_first_conflict(
            track.points_m[first : last + 1], stop_offset
        )
        if exit_offset:
            peer.hazard_exit_index = first + exit_offset
        if conflict_offset is not None:
            peer.hazard_limit_s = track.sample_progress_s[first + conflict_offset - 1]
            peer.hazard_checked_index = track.last_index

    def list_acknowledgements(
        self, reserved_s: float, may_endorse: bool
    ) -> dict[int, Acknowledgement]:
        """Yield to each route that has priority and is clear, and return the acknowledgements."""
        if not self.last_route_id:
            return {}
        route_ids = {
            peer.index: peer.route.route_id
            for peer in self.peers
            if peer.route and peer.route.route_id and peer.has_claim
        }
        acknowledgements = {}
        for index, route_id in route_ids.items():
            peer = self._peers_by_index[index]
            peer.has_right_of_way = peer.has_right_of_way or self._can_yield(peer, reserved_s)
            known = peer.report.acknowledgements if peer.report else {}
            is_endorsing = may_endorse and all(
                other == index or (other in known and known[other].route_id >= other_id)
                for other, other_id in route_ids.items()
            )
            acknowledgements[index] = Acknowledgement(route_id, peer.has_right_of_way, is_endorsing)
        return acknowledgements

    def _can_yield(self, peer: Peer, reserved_s: float) -> bool:
        if peer.route is None or peer.route.route_type is RouteType.PLAN:
            return False
        own_priority = self.route.route_id, self._index
        is_on_plan = self.route.route_type is RouteType.PLAN
        if not is_on_plan and own_priority < (peer.route.route_id, peer.index):
            return False
        first, last = self.reference.track.get_index_range(self.reference.reached_s, reserved_s)
        return (
            not peer.table
            or peer.table.find_first_conflict(first, last, peer.progress_index) > last
        )

    def _is_majority(self, voters: list[Peer]) -> bool:
        """Whether the vehicle and `voters` are a majority. Vehicle 0 breaks a tie."""
        has_first = self._index == 0 or any(peer.index == 0 for peer in voters)
        return 2 * (len(voters) + 1) + has_first > len(self.peers) + 1

    def predict_authority(self, now_s: float, is_last_resort: bool) -> Authority:
        """Return the authority that a new route would have once the live peers endorsed it."""
        if is_last_resort:
            return Authority.LAST_RESORT
        voters = [peer for peer in self.peers if not self.is_unresponsive(peer, now_s)]
        return Authority(self._is_majority(voters))

    def _clear_route(self, peer: Peer) -> bool:
        """Return whether the current route may be flown although `peer` has not acknowledged it."""
        authority = Authority.LAST_RESORT
        if not self._is_last_resort:
            authority = Authority(self._is_majority([p for p in self.peers if p.is_endorsing]))
        if authority > peer.checked_authority and self.route.route_type is not RouteType.PLAN:
            peer.checked_authority = authority
            track = self.reference.track
            first_index = track.get_index(self.reference.reached_s)
            peer.is_cleared = self._is_clear_of_silent_peer(
                peer, self.route, track, first_index, authority, self._route_start_m
            )
        return peer.is_cleared

    def _is_clear_of_silent_peer(
        self,
        peer: Peer,
        route: Route,
        points: PointSequence,
        first_index: int,
        authority: Authority,
        start_m: Vector,
    ) -> bool:
        """Whether `route` is clear of all that `peer` may do without hearing from this vehicle."""
        if self._are_disjoint(route, peer):
            return True
        prepared = self.plans[route.plan_tag]
        is_disjoint = peer.index in prepared.disjoint_indices and not prepared.plan.parent_hash
        is_in_place = is_landing_in_place(route)
        is_own = is_in_place or (is_disjoint and route.route_type is RouteType.RETRACE)
        if not (peer.track and peer.route and (is_own or authority > Authority.OWN)):
            return False
        last_index = self._find_last_reachable_index(peer.track, peer.progress_index, start_m)
        envelope = [(peer.track, (peer.progress_index, last_index))]
        if is_disjoint and route.route_type is RouteType.DIRECT:  # The peer may retrace its path.
            path = prepared.tracks[peer.index]
            envelope.append((path, (0, path.last_index)))
        includes_columns = not is_in_place and authority < Authority.LAST_RESORT
        distance_m = self._distance_m - _ROUTE_MISMATCH_M  # A path may graze the start.
        return not any(
            points.has_conflict(first_index, track, index_range, distance_m, includes_columns)
            for track, index_range in envelope
        )

    def _find_last_reachable_index(self, track: Track, first_index: int, start_m: Vector) -> int:
        """Return where a peer on `track` stops for a vehicle that it believes is at `start_m`."""
        distances_m = np.linalg.norm(track.points_m[first_index:] - start_m, axis=1)
        blocked_offsets = np.flatnonzero(distances_m < self._distance_m - _ROUTE_MISMATCH_M)
        if not len(blocked_offsets):
            return track.last_index
        clear_offsets = np.flatnonzero(distances_m[: blocked_offsets[0]] >= self._distance_m)
        return first_index + int(clear_offsets.max(initial=0))

    def can_leave_path(self, now_s: float, position_m: Vector, authority: Authority) -> bool:
        """Whether the silent peers leave any route from `position_m`, but a landing in place."""
        route = Route(0, RouteType.DIRECT, self.route.plan_tag, target_m=(1.0, 0.0, 0.0))
        start = PointSequence(np.array([position_m]))
        return all(
            self._is_clear_of_silent_peer(peer, route, start, 0, authority, position_m)
            for peer in self.peers
            if peer.has_claim and self.is_unresponsive(peer, now_s)
        )

    def can_fly(
        self, now_s: float, route: Route, track: Track, first_index: int, authority: Authority
    ) -> bool:
        """Whether a candidate route can be expected to stay open to its end.

        This only selects routes. Safety rests on `compute_limit` alone.
        """
        for peer in self.peers:
            if (self.is_silent(peer, now_s) or peer.state > PeerState.ON_ROUTE) and (
                (hazard := peer.get_hazard(self._limits))
                and hazard.blocks_path(track.points_m[first_index:])
            ):
                return False
            if not (peer.has_claim and peer.track and peer.route):
                continue
            if self.is_unresponsive(peer, now_s):
                if not self._is_clear_of_silent_peer(
                    peer, route, track, first_index, authority, self.reference.position_m
                ):
                    return False
            elif not self._are_disjoint(route, peer):
                reserved = peer.track.get_index_range(peer.progress_s, peer.reserved_s)
                touchdown = peer.track.last_index, peer.track.last_index
                # A peer on the plan yields, so only the two landing positions must be apart.
                is_on_plan = peer.route.route_type is RouteType.PLAN
                touchdown_index = track.last_index if is_on_plan else first_index
                if track.has_conflict(
                    first_index, peer.track, reserved, self._distance_m
                ) or track.has_conflict(touchdown_index, peer.track, touchdown, self._distance_m):
                    return False
        return True
