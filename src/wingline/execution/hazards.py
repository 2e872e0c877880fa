"""The space to keep clear of round a peer that may not follow the gating protocol."""

import math

import numpy as np

from wingline.execution.flight_plan import FlightLimits
from wingline.execution.reports import PeerReport, PeerState
from wingline.execution.tracks import Track, compute_squared_distances
from wingline.geo.arrays import Floats, Mask
from wingline.mavlink.control.state import Vector, compute_coast_distance_m

_PREDICTION_S = 4.0
_SPACING_M = 1.5
_PASSING_TOLERANCE_M = 0.5
# Multiples of `position_error_m`, added to `separation_m`.
_CORE_MARGIN = 1.0
_INNER_MARGIN = 0.75
_OUTER_MARGIN = 1.4
_STACK_MARGIN = 0.5
_DESCENT_THRESHOLD_MPS = 0.3
# Multiples of `separation_m`. A vehicle that can stop this far from the column of a descending peer
# does not cross it, because turning away is quicker. A new route can start in any direction, so it
# crosses only from much nearer.
_CROSSING_RADIUS, _NEW_ROUTE_CROSSING_RADIUS = 0.75, 0.25


class Hazard:
    """A core that is never approached, and a zone that is not entered but may be left.

    The zone includes the column below its points, since a failsafe descends vertically.
    """

    def __init__(
        self,
        report: PeerReport,
        core_m: Floats,
        zone_m: Floats | None,
        limits: FlightLimits,
    ) -> None:
        self.report = report
        self._core_m, self._zone_m = core_m, zone_m
        self._separation_m = limits.separation_m
        self._is_descending = (
            report.state is PeerState.TRAFFIC and report.velocity_mps[2] < -_DESCENT_THRESHOLD_MPS
        )
        self._core_radius_m, self._inner_radius_m, self._outer_radius_m = (
            limits.separation_m + margin * limits.position_error_m
            for margin in (_CORE_MARGIN, _INNER_MARGIN, _OUTER_MARGIN)
        )
        # The distance from the core at which a vehicle that leaves the zone may pass it.
        self._passing_m = limits.separation_m if self._is_descending else self._inner_radius_m
        offsets_m = (core_m if zone_m is None else zone_m) - report.position_m
        # The horizontal distance from the reported position beyond which nothing is affected.
        self.range_m = float(np.hypot(*offsets_m.T[:2]).max()) + self._outer_radius_m

    def find_first_conflict(
        self, points_m: Floats, stop_offset: int, crossing_radius: float = _CROSSING_RADIUS
    ) -> tuple[int | None, int]:
        """Return the first of `points_m` not to enter, and the first after the zone is left.

        The vehicle is at the first point, and cannot stop before `stop_offset`. If that puts it in
        the zone, it continues through, unless it can stop beside a descending peer's column.
        Otherwise the second result is 0.
        """
        core_distances_m = np.sqrt(compute_squared_distances(points_m, self._core_m).min(axis=1))
        is_conflict = _find_approaches(core_distances_m, self._core_radius_m)
        exit_offset = 0
        if self._zone_m is not None:
            squared = compute_squared_distances(points_m, self._zone_m, includes_columns=True)
            distances_m = np.sqrt(squared.min(axis=1))
            is_inside = distances_m < self._inner_radius_m
            if is_inside[: stop_offset + 1].any():
                entry_offset = int(is_inside.argmax())
                exit_offset = entry_offset + int(
                    np.append(is_inside[entry_offset:], False).argmin()
                )
                passing_m = min(core_distances_m[0] - _PASSING_TOLERANCE_M, self._passing_m)
                stop_distance_m = distances_m[: stop_offset + 1].min()
                if (
                    self._is_descending
                    and stop_distance_m > crossing_radius * self._separation_m
                    and distances_m[:exit_offset].min() < stop_distance_m - _PASSING_TOLERANCE_M
                ):
                    is_conflict |= _find_approaches(distances_m, self._outer_radius_m)
                elif core_distances_m[:exit_offset].min() > passing_m:
                    is_conflict[:exit_offset] = False  # A stop right below the core is far worse.
            is_conflict[exit_offset:] |= _find_approaches(distances_m, self._outer_radius_m)[
                exit_offset:
            ]
        return (int(is_conflict.argmax()) if is_conflict.any() else None), exit_offset

    def blocks_path(self, points_m: Floats) -> bool:
        """Whether a vehicle at rest at the first of `points_m` would stop or end in the zone."""
        is_near = np.hypot(*(points_m - self.report.position_m).T[:2]) < self.range_m
        is_near[:-1] |= is_near[1:]
        is_near[0] = True
        conflict_offset, exit_offset = self.find_first_conflict(
            points_m[is_near], 0, _NEW_ROUTE_CROSSING_RADIUS
        )
        return conflict_offset is not None or (is_near[-1] and exit_offset == is_near.sum())


def is_stacked(upper_m: Vector, lower_m: Vector, limits: FlightLimits) -> bool:
    """Whether a failsafe's vertical descent from `upper_m` would pass too near `lower_m`."""
    radius_m = limits.separation_m + _STACK_MARGIN * limits.position_error_m
    return upper_m[2] > lower_m[2] and math.dist(upper_m[:2], lower_m[:2]) < radius_m


def _find_approaches(distances_m: Floats, radius_m: float) -> Mask:
    """Return the mask of points within `radius_m` that are nearer than the point before."""
    is_approach = distances_m < radius_m
    is_approach[0] = False
    is_approach[1:] &= distances_m[1:] < distances_m[:-1] - 1e-4
    return is_approach


def _sample_ray(report: PeerReport, duration_s: float) -> Floats:
    """Sample the line along a peer's velocity, for its coast or `duration_s` if that is longer."""
    speed_mps = math.hypot(*report.velocity_mps)
    length_m = max(compute_coast_distance_m(speed_mps), speed_mps * duration_s)
    count = math.ceil(length_m / _SPACING_M)
    times_s = np.arange(count + 1) * (length_m / speed_mps / count if count else 0.0)
    return report.position_m + times_s[:, None] * report.velocity_mps


def create_landed_hazard(report: PeerReport, limits: FlightLimits) -> Hazard:
    return Hazard(report, np.array([report.position_m]), None, limits)


def create_traffic_hazard(report: PeerReport, limits: FlightLimits) -> Hazard:
    ray_m = _sample_ray(report, _PREDICTION_S)
    return Hazard(report, ray_m[:1], ray_m, limits)


def create_silent_hazard(report: PeerReport, track: Track | None, limits: FlightLimits) -> Hazard:
    """Return where a peer stops if its executor died just after `report`, on `track` if known."""
    points_m = _sample_ray(report, 0.0)
    if track:
        first, last = track.get_index_range(report.progress_s, report.reserved_s)
        reserved_m = track.points_m[first : last + 1]
        points_m = np.concatenate([points_m, reserved_m[::3], reserved_m[-1:]])
    return Hazard(report, points_m, points_m, limits)
