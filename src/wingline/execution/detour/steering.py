"""Setpoints off the path: the avoider's velocity, checked against the peers and the map."""

import math
from collections.abc import Sequence

import numpy as np

from wingline.avoidance.avoider import ObstacleAvoider
from wingline.avoidance.policy import PolicyFunction, load_avoidance_policy
from wingline.avoidance.range_scan import scan_shapes
from wingline.avoidance.state import SECTOR_COUNT
from wingline.execution.detour.lookahead import compute_clearance_m
from wingline.execution.detour.returns import compute_horizontal_distances_m
from wingline.execution.flight_plan import FlightPlan
from wingline.execution.gate import Gate
from wingline.execution.reports import PeerState
from wingline.geo.arrays import Floats
from wingline.mavlink.control.state import Setpoint, Vector, VehicleState, compute_coast_distance_m
from wingline.mavlink.proximity import RangeScan

MAX_SPEED_MPS = 3.0

_AVOIDER_RADIUS_M, _AVOIDER_CLEARANCE_M = 1.0, 1.5
_SCAN_RANGE_M = 30.0
_ACCELERATION_FRACTION, _BRAKING_FRACTION = 0.85, 0.5
_VELOCITY_TIME_CONSTANT_S = 0.3
_DIRECT_RANGE_M = 3.0  # Nearer to the target, the vehicle flies straight to it.
_POSITION_GAIN_PER_S = 1.2
_SPEED_SCALES = (1.0, 0.7, 0.45, 0.2)
_TRAFFIC_RAY_S = 4.0  # The peers keep clear of a vehicle's velocity for this long.
_REPORT_LATENCY_S, _SILENT_REACH_S = 1.0, 5.0
_PEER_SAMPLE_SPACING_M = 2.0
_PEER_RANGE_M = 100.0


def load_avoider(policy_source: str | None = None) -> PolicyFunction:
    """Return the policy once what a detour calls is compiled. Raise if it gives no valid action."""
    policy = load_avoidance_policy(policy_source)
    ranges_m = np.full(SECTOR_COUNT, np.inf)
    scan_shapes(ranges_m, 0.0, 0.0, np.empty((0, 3)), np.empty((0, 4)), _SCAN_RANGE_M)
    ObstacleAvoider(policy=policy).compute_velocity(
        0.0, (0, 0, 0), (0, 0, 0), (10, 0, 0), ranges_m, (), 0.0
    )
    return policy


def list_peer_points_m(gate: Gate, now_s: float, position_m: Vector, radius_m: float) -> Floats:
    """Return where the nearby peers may be before they have heard this vehicle and stopped.

    A peer counts at any altitude, unless it is already directly above or below.
    """
    groups_m = [np.empty((0, 3))]
    for peer in gate.peers:
        if not (report := peer.report):
            continue
        age_s, is_silent = now_s - peer.received_s, gate.is_silent(peer, now_s)
        duration_s = _TRAFFIC_RAY_S if is_silent else age_s + _REPORT_LATENCY_S
        length_m = duration_s * math.hypot(*report.velocity_mps)
        times_s = np.linspace(0, duration_s, 1 + round(length_m / _PEER_SAMPLE_SPACING_M))
        groups_m.append(report.position_m + times_s[:, None] * report.velocity_mps)
        if peer.track and (peer.state is PeerState.ON_ROUTE or (is_silent and peer.has_claim)):
            # A silent peer may have flown on at its full rate.
            reach_s = age_s + _SILENT_REACH_S if is_silent else report.rate * duration_s
            first, last = peer.track.get_index_range(peer.progress_s, peer.reserved_s + reach_s)
            groups_m.append(peer.track.points_m[last : first - 1 if first else None : -3])
    points_m = np.vstack(groups_m)
    offsets_m = points_m - position_m
    ranges_m = np.hypot(*offsets_m.T[:2])
    is_stacked = (ranges_m < radius_m) & (abs(offsets_m[:, 2]) > radius_m)
    return points_m[(ranges_m < _PEER_RANGE_M) & ~is_stacked]


class Steering:
    """One detour's avoider, and the setpoint that follows its velocity from `start_m`."""

    def __init__(
        self, plan: FlightPlan, start_m: Vector, sensor_range_m: float, policy: PolicyFunction
    ) -> None:
        self._airspace, self._limits = plan.airspace, plan.limits
        self.peer_radius_m = plan.limits.separation_m + plan.limits.position_error_m
        self._speed_mps = min(MAX_SPEED_MPS, plan.limits.speed_mps)
        self._avoider = ObstacleAvoider(
            max(self._speed_mps, 0.5),
            climb_rate_mps=0.05,  # A level scan cannot verify a climb.
            acceleration_mps2=max(_ACCELERATION_FRACTION * plan.limits.acceleration_mps2, 0.05),
            radius_m=_AVOIDER_RADIUS_M,
            corridor_m=1.0,
            policy=policy,
            sensor_range_m=min(max(sensor_range_m, _DIRECT_RANGE_M), _SCAN_RANGE_M),
        )
        self._position_m = np.array(start_m)
        self._velocity_mps, self._command_mps = np.zeros(3), np.zeros(3)

    def stop_vehicle(self) -> None:
        self._command_mps = np.zeros(3)

    def update_command(
        self,
        now_s: float,
        vehicle: VehicleState,
        target_m: Floats,
        scan: RangeScan,
        returns_m: Floats,
        peers_m: Floats,
        traffic: Sequence[Sequence[float]],
    ) -> None:
        """Select the velocity towards `target_m`. `traffic` has rows for `compute_velocity`."""
        assert vehicle.position_m
        position_m, limits = np.array([*vehicle.position_m[:2], self._position_m[2]]), self._limits
        offset_m = target_m - self._position_m
        distance_m = math.hypot(*offset_m[:2])
        command_mps = offset_m * _POSITION_GAIN_PER_S
        if distance_m > _DIRECT_RANGE_M:
            ranges_m = self._build_ranges_m(position_m, scan, returns_m, peers_m)
            goal_m = *target_m[:2], position_m[2]
            velocity_mps = *vehicle.velocity_mps[:2], 0.0
            command_mps = self._avoider.compute_velocity(
                now_s, position_m, velocity_mps, goal_m, ranges_m, traffic, 0.0
            )
            command_mps[2] = offset_m[2] / distance_m * math.hypot(*command_mps[:2])
        braking_mps = math.sqrt(2 * _BRAKING_FRACTION * limits.acceleration_mps2 * distance_m)
        speed_mps = math.hypot(*command_mps[:2]) + 1e-9
        command_mps[:2] *= min(1.0, min(self._speed_mps, braking_mps) / speed_mps)
        command_mps[2] = min(max(command_mps[2], -limits.descent_rate_mps), limits.climb_rate_mps)
        self._command_mps = command_mps * self._find_safe_scale(position_m, command_mps, peers_m)

    def _build_ranges_m(
        self, position_m: Floats, scan: RangeScan, returns_m: Floats, peers_m: Floats
    ) -> Floats:
        """Lower the scan to the returns, the peers and the map, each grown by its own margin."""
        nearby = self._airspace.get_obstacles_near(position_m, _SCAN_RANGE_M)
        # The map's margins include a tracking error, which does not apply off the path.
        slack_m = _AVOIDER_CLEARANCE_M + self._limits.position_error_m / 4
        starts_m, ends_m = nearby.segments_m[:, :2], nearby.segments_m[:, 2:4]
        moves_m = ends_m - starts_m
        lengths_m = np.hypot(*moves_m.T)[:, None] + 1e-9
        fractions = ((position_m[:2] - starts_m) * moves_m).sum(
            axis=1, keepdims=True
        ) / lengths_m**2
        gaps_m = np.hypot(*(starts_m + fractions.clip(0, 1) * moves_m - position_m[:2]).T)
        widths_m = np.minimum(nearby.segments_m[:, 4] - slack_m, gaps_m - _AVOIDER_RADIUS_M).clip(0)
        shifts_m = np.tile(moves_m[:, ::-1] * (1, -1) / lengths_m * widths_m[:, None], 2)
        segments_m = nearby.segments_m[:, :4] + np.array([shifts_m, -shifts_m])

        centers_m = [starts_m, ends_m, nearby.circles_m[:, :2], returns_m[:, :2], peers_m[:, :2]]
        radii_m = [
            widths_m,
            widths_m,
            nearby.circles_m[:, 2] + (nearby.circles_m[:, 3] - slack_m).clip(0),
            np.full(len(returns_m), compute_clearance_m(self._limits) - _AVOIDER_CLEARANCE_M),
            np.full(len(peers_m), self.peer_radius_m + 0.5 - _AVOIDER_CLEARANCE_M),
        ]
        circles_m = np.column_stack([np.vstack(centers_m), np.concatenate(radii_m)])
        # A circle that contained the vehicle would block every sector.
        max_radii_m = np.hypot(*(circles_m[:, :2] - position_m[:2]).T) - _AVOIDER_RADIUS_M
        circles_m[:, 2] = np.minimum(circles_m[:, 2], max_radii_m).clip(0.01)
        ranges_m = scan.ranges_m.copy()
        east_m, north_m = position_m[:2].tolist()
        scan_shapes(ranges_m, east_m, north_m, circles_m, segments_m.reshape(-1, 4), _SCAN_RANGE_M)
        return ranges_m

    def _find_safe_scale(self, position_m: Floats, command_mps: Floats, peers_m: Floats) -> float:
        """Return the fraction of `command_mps` that keeps clear of the peers and of the map."""
        speed_mps = math.hypot(*command_mps) + 1e-9
        ranges_m = compute_horizontal_distances_m(position_m[None], peers_m)
        min_ranges_m = np.minimum(ranges_m - 1e-3, self.peer_radius_m)
        lengths_m = [0.0, *(compute_coast_distance_m(speed_mps * s) for s in _SPEED_SCALES)]
        ends_m = position_m + np.outer(lengths_m, command_mps / speed_mps)
        is_blocked = self._airspace.find_blocked_legs(
            position_m[None].repeat(len(ends_m), 0),
            ends_m,
            extra_m=-self._limits.position_error_m / 2,
        )
        if is_blocked[0]:  # Already inside a margin, which the avoider leaves at the lowest speed.
            is_blocked[-1] = False
        for scale, is_in_map in zip(_SPEED_SCALES, is_blocked[1:], strict=True):
            ray_m = position_m + np.outer(np.linspace(0, _TRAFFIC_RAY_S, 13), scale * command_mps)
            if not (
                is_in_map or (compute_horizontal_distances_m(ray_m, peers_m) < min_ranges_m).any()
            ):
                return scale
        return 0.0

    def compute_setpoint(self, elapsed_s: float, position_m: Vector | None) -> Setpoint:
        """Advance the setpoint within the plan's acceleration limits."""
        limits = self._limits
        change_mps2 = self._command_mps - self._velocity_mps
        change_mps2 /= max(_VELOCITY_TIME_CONSTANT_S, elapsed_s)
        change_mps2[:2] *= min(
            1.0, limits.acceleration_mps2 / (math.hypot(*change_mps2[:2]) + 1e-9)
        )
        vertical_mps2 = limits.vertical_acceleration_mps2
        change_mps2[2] = min(max(change_mps2[2], -vertical_mps2), vertical_mps2)
        self._position_m += (self._velocity_mps + change_mps2 * elapsed_s / 2) * elapsed_s
        self._velocity_mps += change_mps2 * elapsed_s
        if position_m:  # The setpoint must not run away from a vehicle that cannot follow it.
            error_m = self._position_m[:2] - position_m[:2]
            length_m = math.hypot(*error_m) + 1e-9
            self._position_m[:2] -= error_m * max(0.0, 1 - limits.position_error_m / 2 / length_m)
        position, velocity, acceleration = (
            (float(x), float(y), float(z))
            for x, y, z in (self._position_m, self._velocity_mps, change_mps2)
        )
        return Setpoint(position, velocity, acceleration)
