"""Keyframes: the polyline of a group of vehicles that reach each of its vertices together."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wingline.execution.plan_limits import FlightLimits
from wingline.geo.arrays import Floats
from wingline.planning.polylines import compute_arc_lengths_m

_SLOW_HEIGHT_M = 3.0
_TAKEOFF_RATE_MPS = 1.5
_LANDING_RATE_MPS = 0.7


@dataclass(frozen=True, eq=False)
class Keyframes:
    positions_m: Floats  # By vehicle, keyframe and axis.
    speeds_mps: Floats  # The speed limit of the leg to each keyframe.
    holds_s: Floats  # The time spent at rest at each keyframe.

    @classmethod
    def from_positions(cls, positions_m: ArrayLike, speed_mps: float) -> Keyframes:
        positions = np.asarray(positions_m, float)
        return cls(positions, np.full(positions.shape[1], speed_mps), np.zeros(positions.shape[1]))

    def __len__(self) -> int:
        return len(self.holds_s)

    def select(self, first: int, last: int) -> Keyframes:
        """Return the keyframes from `first` up to, but excluding, `last`."""
        span = slice(first, last)
        return Keyframes(self.positions_m[:, span], self.speeds_mps[span], self.holds_s[span])

    def concatenate(self, other: Keyframes) -> Keyframes:
        return Keyframes(
            np.concatenate([self.positions_m, other.positions_m], axis=1),
            np.append(self.speeds_mps, other.speeds_mps),
            np.append(self.holds_s, other.holds_s),
        )

    def resample(self, indices: Floats) -> Keyframes:
        """Return the keyframes at increasing fractional `indices`, which include every integer."""
        following = np.ceil(indices).astype(np.intp)
        return Keyframes(
            interpolate_fleet(indices, np.arange(len(self), dtype=float), self.positions_m),
            self.speeds_mps[following],
            self.holds_s[following] * (following == indices),
        )

    def list_subdivisions(self, max_length_m: float) -> Floats:
        """Return the indices that split each leg into parts under `max_length_m` on the map."""
        lengths_m = np.linalg.norm(np.diff(self.positions_m[..., :2], axis=1), axis=2).max(axis=0)
        counts = (lengths_m // max_length_m).astype(np.intp) + 1
        totals = np.append(0, counts.cumsum())
        return np.interp(np.arange(totals[-1] + 1), totals, np.arange(len(self)))

    def prepend_takeoff(self, pads_m: Floats) -> Keyframes:
        """Add two keyframes: the pads, which are under the first keyframe, and the slow climb."""
        slow_m = _raise_towards(pads_m, self.positions_m[:, 0])
        takeoff = Keyframes.from_positions(np.stack([pads_m, slow_m], axis=1), _TAKEOFF_RATE_MPS)
        return takeoff.concatenate(self)

    def append_landing(self, pads_m: Floats) -> Keyframes:
        """Add two keyframes: the slow descent, and the pads under the last keyframe."""
        positions_m = np.stack([_raise_towards(pads_m, self.positions_m[:, -1]), pads_m], axis=1)
        speeds_mps = np.array([self.speeds_mps.max(), _LANDING_RATE_MPS])
        return self.concatenate(Keyframes(positions_m, speeds_mps, np.zeros(2)))


def compute_leg_durations_s(moves_m: Floats, limits: FlightLimits) -> Floats:
    """Return the time of each leg at full speed. `moves_m` is by vehicle, leg and axis."""
    return np.maximum.reduce(
        [
            np.linalg.norm(moves_m, axis=2) / limits.speed_mps,
            moves_m[..., 2] / limits.climb_rate_mps,
            -moves_m[..., 2] / limits.descent_rate_mps,
        ]
    ).max(axis=0)


def interpolate_fleet(coordinates: Floats, knots: Floats, positions_m: Floats) -> Floats:
    """Interpolate every vehicle's positions, given at increasing `knots`; clamp at the ends."""
    indices = np.interp(coordinates, knots, np.arange(len(knots)))
    first = np.minimum(indices.astype(np.intp), len(knots) - 2)
    moves_m = positions_m[:, first + 1] - positions_m[:, first]
    return positions_m[:, first] + (indices - first)[:, None] * moves_m


def compute_distances_m(points_m: Floats) -> Floats:
    """Return the distance along a polyline to each of its points, on the map."""
    return compute_arc_lengths_m(points_m[:, :2])


def compute_upper_envelope(values_m: Floats, rises_m: Floats, falls_m: Floats) -> Floats:
    """Return the lowest profile over `values_m` that climbs and descends within two budgets.

    `rises_m` and `falls_m` are the cumulative climb and descent that are allowed up to each point.
    """
    late_m = np.maximum.accumulate(values_m + falls_m) - falls_m
    return np.maximum(late_m, np.maximum.accumulate((values_m - rises_m)[::-1])[::-1] + rises_m)


def list_runs(mask: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """Return the start and the exclusive end of each run of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return [(first, last) for first, last in edges.reshape(-1, 2).tolist()]


def _raise_towards(pads_m: Floats, positions_m: Floats) -> Floats:
    heights_m = np.clip(positions_m[:, 2] - pads_m[:, 2], 0, _SLOW_HEIGHT_M)
    return pads_m + np.outer(heights_m, [0, 0, 1])
