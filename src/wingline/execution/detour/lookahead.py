"""Where on its route a vehicle must stop for returns, intruders and what it cannot see."""

import math

import numpy as np
from numpy.typing import NDArray

from wingline.avoidance.state import SECTOR_COUNT, SECTOR_WIDTH_RAD
from wingline.execution.detour.intruders import Corridor
from wingline.execution.detour.returns import MAX_RANGE_M, compute_horizontal_distances_m
from wingline.execution.flight_plan import FlightLimits
from wingline.execution.reference import Reference
from wingline.geo.arrays import Floats
from wingline.mavlink.proximity import RangeScan

STOP_NOW_S = -1.0
"""A progress limit that brakes at once."""

_SAMPLE_COUNT = 250  # One for each metre of the route.
_AIRFRAME_MARGIN_M = 2.0
_STANDOFF_MARGIN_M = 2.0
_CREEP_DISTANCE_M = 3.0  # This lookahead is about 1.5 m/s, at which an autopilot turns its nose.
_MIN_MOVE_M = 0.05
_MIN_APPROACH_M, _CONTACT_RANGE_M = 0.5, 1.5
_MIN_GAP_M = 20  # A shorter clear section between two obstacles is not rejoined.
_CORRIDOR_BUFFER_M = 5
_PASSING_MARGIN_S = 5.0


def compute_clearance_m(limits: FlightLimits) -> float:
    """Return the distance to keep between the vehicle's centre and a return."""
    return _AIRFRAME_MARGIN_M + limits.position_error_m


class Lookahead:
    """The route ahead of a reference, sampled each metre. Offsets count these samples."""

    def __init__(self, reference: Reference, limits: FlightLimits) -> None:
        track = reference.track
        first = track.get_index(reference.progress_s)
        start_m = track.get_distance_m(reference.progress_s)
        last = min(
            track.get_index(track.get_progress_s(start_m + _SAMPLE_COUNT)) + 1, len(track.points_m)
        )
        distances_m = np.array(track.distances_m[first:last])
        offsets = distances_m.searchsorted(start_m + np.arange(1, _SAMPLE_COUNT))
        indices = first + np.unique(offsets.clip(max=last - first - 1))
        self.points_m: Floats = np.vstack([reference.position_m, track.points_m[indices]])
        self.progress_s: Floats = np.maximum(
            [0.0, *map(track.sample_progress_s.__getitem__, indices.tolist())], reference.progress_s
        )
        self._reference = reference
        self._steps_m = np.diff(self.points_m, axis=0)
        self._is_lateral = np.hypot(*self._steps_m.T[:2]) > _MIN_MOVE_M
        self.is_final_descent = not (self._is_lateral | (self._steps_m[:, 2] > _MIN_MOVE_M)).any()
        self._clearance_m = compute_clearance_m(limits)
        # A new plan can start from this distance.
        self._standoff_m = max(limits.track_clearance_m, self._clearance_m) + _STANDOFF_MARGIN_M

    def get_limit_s(self, is_blocked: NDArray[np.bool_]) -> float:
        """Return the progress of the sample before the first blocked one."""
        if not is_blocked.any():
            return math.inf
        offset = int(is_blocked.argmax()) - 1
        return float(self.progress_s[offset]) if offset > 0 else STOP_NOW_S

    def compute_stale_limit_s(self) -> float:
        """With no scan, only a vertical descent continues."""
        is_moving = self._is_lateral | (self._steps_m[:, 2] > _MIN_MOVE_M)
        return self.get_limit_s(np.append(False, is_moving))

    def compute_visible_limit_s(self, scan: RangeScan | None) -> float:
        """Return where the route leaves the scanned sectors and range, or the creep distance."""
        east_m, north_m, _ = (self.points_m - self.points_m[0]).T
        visible_m = np.zeros(len(east_m))
        if scan:
            sectors = np.rint(np.arctan2(north_m, east_m) / SECTOR_WIDTH_RAD).astype(np.intp)
            neighbors = (sectors + np.array([[-1], [0], [1]])) % SECTOR_COUNT
            visible_m = scan.max_ranges_m[neighbors].max(axis=0).clip(max=MAX_RANGE_M) - 1
        return self.get_limit_s(np.hypot(east_m, north_m) > visible_m.clip(_CREEP_DISTANCE_M))

    def _measure_returns_m(self, returns_m: Floats, samples: slice) -> Floats:
        """Return the (sample, return) distances. An obstacle may reach down to the ground."""
        points_m = self.points_m[samples]
        distances_m = compute_horizontal_distances_m(points_m, returns_m)
        distances_m[points_m[:, 2, None] > returns_m[:, 2] + self._clearance_m] = np.inf
        return distances_m

    def find_threats(self, returns_m: Floats) -> tuple[Floats, float]:
        """Return the returns that the route approaches within the clearance, and where to stop."""
        if not len(returns_m):
            return returns_m, math.inf
        ranges_m = compute_horizontal_distances_m(self.points_m[:1], returns_m)[0]
        samples = slice(math.ceil(1.5 * ranges_m.max() + self._standoff_m))
        distances_m = self._measure_returns_m(returns_m, samples)
        # The samples are too far apart to show an approach to a return that is this near.
        is_ahead = (returns_m - self.points_m[0])[:, :2] @ self._steps_m[0, :2] >= 0
        is_contact = (ranges_m < _CONTACT_RANGE_M) & is_ahead & self._is_lateral[0]
        distances_m[(distances_m > ranges_m - _MIN_APPROACH_M) & ~is_contact] = np.inf
        is_threat = distances_m.min(axis=0) < self._clearance_m
        is_near = (distances_m[:, is_threat] < self._standoff_m).any(axis=1)
        return returns_m[is_threat], self.get_limit_s(is_near)

    def find_rejoin_offset(self, returns_m: Floats, first_offset: int) -> int | None:
        """Return the first sample from `first_offset` that is past the returns on the route."""
        gaps_m = self._measure_returns_m(returns_m, slice(None)).min(axis=1, initial=np.inf)
        conflicts = np.flatnonzero(gaps_m < self._clearance_m)
        last_offset = int(np.flatnonzero(self._is_lateral).max(initial=-1)) + 1
        # A route that runs beside an obstacle never reaches the standoff.
        for min_gap_m in self._standoff_m, self._clearance_m + 1:
            for offset in np.flatnonzero(gaps_m[: last_offset + 1] >= min_gap_m).tolist():
                is_followed = ((conflicts >= offset) & (conflicts < offset + _MIN_GAP_M)).any()
                if offset >= first_offset and not is_followed:
                    return int(offset)
        return None

    def compute_corridor_limit_s(self, corridor: Corridor) -> float:
        """Return where to wait for an intruder, unless the vehicle passes before it arrives."""
        entry_times_s = corridor.compute_entry_times_s(self.points_m)
        is_inside, reference = entry_times_s < np.inf, self._reference
        if self.is_final_descent or not is_inside.any():
            return math.inf
        first = int(is_inside.argmax())
        last = first + int(is_inside[first:].argmin())
        if last > first and reference.rate > 0.5:
            passing_s = (self.progress_s[first:last] - reference.progress_s) / reference.rate
            cannot_stop = self.progress_s[first] <= reference.compute_stop_s()
            if (passing_s + _PASSING_MARGIN_S < entry_times_s[first:last]).all() or (
                cannot_stop and last - first < 3 * corridor.radius_m
            ):
                return math.inf
        return self.get_limit_s(np.arange(len(is_inside)) >= first - _CORRIDOR_BUFFER_M)
