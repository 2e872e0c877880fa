"""The links between pads and lanes, steered around the other vehicles' paths where that pays."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wingline.geo.arrays import Mask
from wingline.geo.geodesy import Floats
from wingline.missions.flight.search.free_space import FreeSpace
from wingline.missions.flight.search.kernels import find_near_pairs
from wingline.missions.flight.search.timing import FlightTimeModel

# The time that passing near another vehicle's path is taken to cost. A row is a lane, link or pad.
LANE, LINK, PAD = range(3)
_CONFLICT_COSTS_S = np.array([2.0, 30.0, 100.0])
_CLIMB_COST_S = 40.0  # For the first lane that is crossed.
_MAX_EDITS = 4
_MAX_TESTED = 24
# The candidate positions of a vertex, in separation radii.
_OFFSETS = np.outer([1.25, 2.5, 4, 6.5, 10, 18, 32], np.exp(1j * np.arange(16) * np.pi / 8))
_OFFSETS = _OFFSETS.view(float).reshape(-1, 2)


def list_segments(points_m: Floats, segment_type: int) -> Floats:
    """Return a row for each leg of a polyline: its start, its end and `segment_type`."""
    return np.column_stack([points_m[:-1], points_m[1:], np.full(len(points_m) - 1, segment_type)])


@dataclass(frozen=True)
class LinkSteering:
    """`traffic` has the rows of `list_segments` for all other vehicles."""

    space: FreeSpace
    time_model: FlightTimeModel
    radius_m: float
    traffic: Floats

    def steer_link(self, points_m: Floats) -> Floats:
        """Return the link with vertices added or moved, one at a time, while that saves time."""
        for _ in range(_MAX_EDITS):
            is_near = self._find_conflicts(points_m[:-1], points_m[1:])
            edits = list(self._generate_edits(points_m, is_near))
            if not edits:
                break
            points_m = min(edits, key=lambda edit: edit[0])[1]
        return points_m

    def _generate_edits(self, points_m: Floats, is_near: Mask) -> Iterator[tuple[float, Floats]]:
        """Yield the best insertion into each leg and move of each vertex, with its cost change."""
        model, offsets_m = self.time_model, _OFFSETS * self.radius_m
        present_s = self._compute_conflict_cost_s(is_near.any(axis=0))
        for leg_count in (1, 2):  # The legs that the edit replaces.
            for start in range(len(points_m) - leg_count):
                stop = start + leg_count
                if not is_near[start:stop].any():
                    continue
                first_m, last_m = points_m[start], points_m[stop]
                centers_m = points_m[[start, stop] if leg_count == 1 else [start + 1]]
                vertices_m = (centers_m[:, None] + offsets_m).reshape(-1, 2)
                conflicts = np.delete(is_near, slice(start, stop), axis=0).any(axis=0)
                for end_m in (first_m, last_m):
                    conflicts = conflicts | self._find_conflicts(end_m, vertices_m)
                added_m = np.hypot(*(vertices_m - first_m).T) + np.hypot(*(vertices_m - last_m).T)
                added_m -= np.hypot(*np.diff(points_m[start : stop + 1], axis=0).T).sum()
                changes_s = self._compute_conflict_cost_s(conflicts) - present_s
                changes_s += added_m * model.pace_s_per_m + model.stop_s * (leg_count == 1)
                best = changes_s.argsort(kind="stable")[:_MAX_TESTED]
                best = best[changes_s[best] < -1]
                ends_m = points_m[[start, stop], None]
                is_clear = self.space.find_clear_segments(ends_m, vertices_m[best]).all(axis=0)
                for row in best[is_clear][:1]:
                    edited_m = np.vstack([points_m[: start + 1], vertices_m[row], points_m[stop:]])
                    yield float(changes_s[row]), edited_m

    def _find_conflicts(self, starts_m: Floats, ends_m: Floats) -> Mask:
        segments_m = np.hstack(np.broadcast_arrays(starts_m, ends_m))
        return find_near_pairs(segments_m, self.traffic[:, :4], self.radius_m)

    def _compute_conflict_cost_s(self, conflicts: Mask) -> Floats:
        types = self.traffic[:, 4].astype(int)
        crosses_lane = (conflicts & (types == LANE)).any(axis=-1)
        return np.asarray(conflicts @ _CONFLICT_COSTS_S[types] + _CLIMB_COST_S * crosses_lane)
