"""The recent range returns that neither the map nor another aircraft explains."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from wingline.avoidance.state import SECTOR_COSINES, SECTOR_SINES
from wingline.execution.flight_plan import FlightPlan
from wingline.geo.arrays import Floats
from wingline.mavlink.control.state import Vector, VehicleState
from wingline.mavlink.proximity import RangeScan

LIFETIME_S = 1.0
MAX_RANGE_M = 100.0

_GROUND_TOLERANCE_M = 2.0
_AIRCRAFT_RADIUS_M, _RADIUS_PER_RANGE = 1.5, 0.08  # Beyond the position error.
_REPORT_LATENCY_S = 0.8
_SAME_SURFACE_M, _SAME_SURFACE_PER_RANGE = 1.0, 0.09


class UnmappedReturns:
    """`points_m` has the returns of the last `LIFETIME_S` that a second scan confirmed."""

    def __init__(self) -> None:
        self.points_m: Floats = np.empty((0, 3))
        self._scans: deque[tuple[float, Floats, Floats]] = deque()  # With the confirmed points.

    def add_scan(
        self,
        now_s: float,
        scan: RangeScan,
        vehicle: VehicleState,
        plan: FlightPlan,
        aircraft: Sequence[tuple[Vector, Vector]],
    ) -> None:
        """`aircraft` has the present position and the velocity of each peer and intruder."""
        scans = self._scans
        if vehicle.position_m is None or (scans and scan.measured_s <= scans[-1][0]):
            return
        while scans and scan.measured_s - scans[0][0] > LIFETIME_S:
            scans.popleft()
        origin_m = vehicle.position_m - np.multiply(vehicle.velocity_mps, now_s - scan.measured_s)
        points_m = confirmed_m = _find_unexplained_points_m(scan, origin_m, plan, aircraft)
        if len(points_m):
            recent_m = np.vstack([np.empty((0, 3)), *(row[1] for row in list(scans)[-3:])])
            gaps_m = compute_horizontal_distances_m(points_m, recent_m).min(axis=1, initial=np.inf)
            ranges_m = np.hypot(*(points_m - origin_m).T[:2])
            confirmed_m = points_m[gaps_m < _SAME_SURFACE_M + _SAME_SURFACE_PER_RANGE * ranges_m]
        scans.append((scan.measured_s, points_m, confirmed_m))
        self.points_m = np.vstack([row[2] for row in scans])


def compute_horizontal_distances_m(points_m: Floats, others_m: Floats) -> Floats:
    """Return the (point, other) matrix."""
    east_m, north_m = (points_m[:, axis, None] - others_m[:, axis] for axis in range(2))
    return np.sqrt(east_m * east_m + north_m * north_m)


def _find_unexplained_points_m(
    scan: RangeScan, origin_m: Floats, plan: FlightPlan, aircraft: Sequence[tuple[Vector, Vector]]
) -> Floats:
    """A sensor may be levelled or tilt with the airframe, so each return is tested both ways."""
    sectors = np.flatnonzero(scan.ranges_m < MAX_RANGE_M)
    if not len(sectors):
        return np.empty((0, 3))
    ranges_m, slopes = np.tile(scan.ranges_m[sectors], 2), np.tile(scan.slopes[sectors], 2)
    slopes[: len(sectors)] = 0
    level_m, both = ranges_m * np.sqrt(1 - slopes**2), np.tile(sectors, 2)
    points_m = origin_m + np.column_stack(
        [level_m * SECTOR_COSINES[both], level_m * SECTOR_SINES[both], ranges_m * slopes]
    )
    airspace, limits = plan.airspace, plan.limits
    is_explained = abs(points_m[:, 2] - airspace.sample_ground_m(points_m)) < _GROUND_TOLERANCE_M
    is_explained |= airspace.find_obstacle_contacts(points_m, -limits.clearance_m)
    radii_m = limits.position_error_m + _AIRCRAFT_RADIUS_M + _RADIUS_PER_RANGE * ranges_m
    for position_m, velocity_mps in aircraft:
        offsets_m, speed_mps = points_m - position_m, math.hypot(*velocity_mps)
        leads_s = (offsets_m @ velocity_mps / (speed_mps**2 + 1e-9)).clip(0, _REPORT_LATENCY_S)
        gaps_m = np.linalg.norm(offsets_m - leads_s[:, None] * velocity_mps, axis=1)
        is_explained |= gaps_m < radii_m
    explained_ids = scan.beam_ids[both[is_explained]]
    return points_m[: len(sectors)][~np.isin(scan.beam_ids[sectors], explained_ids)]
