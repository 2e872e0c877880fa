"""Densely sampled paths, and the conflicts between them."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from wingline.execution.flight_plan import FlightLimits
from wingline.geo.arrays import Floats, Indices

SAMPLES_PER_SEPARATION = 20
_CHUNK_SIZE = 32


def compute_conflict_distance_m(limits: FlightLimits) -> float:
    """Return the distance below which two samples conflict.

    It is 0.3% under `track_separation_m`, so that lanes at exactly that distance do not conflict.
    """
    return 0.997 * limits.track_separation_m


def interpolate_value(x: float, xs: Sequence[float], ys: Sequence[float]) -> float:
    """Return `numpy.interp` of one value, at a fraction of its cost."""
    index = bisect_right(xs, x)
    if index == 0:
        return ys[0]
    if index == len(xs):
        return ys[-1]
    x0, y0 = xs[index - 1], ys[index - 1]
    return y0 + (ys[index] - y0) * (x - x0) / (xs[index] - x0)


def compute_squared_distances(
    points_m: Floats, others_m: Floats, includes_columns: bool = False
) -> Floats:
    """Return the (point, other) matrix. A column is the vertical half-line below an other."""
    east, north, up = (points_m[:, axis, None] - others_m[:, axis] for axis in range(3))
    if includes_columns:
        np.maximum(up, 0, out=up)
    return east * east + north * north + up * up


class PointSequence:
    """Points with a bounding sphere for each chunk of consecutive ones."""

    def __init__(self, points_m: Floats) -> None:
        self.points_m = points_m
        self.last_index = len(points_m) - 1
        starts = np.arange(0, len(points_m), _CHUNK_SIZE)
        low_m, high_m = np.minimum.reduceat(points_m, starts), np.maximum.reduceat(points_m, starts)
        self._centres_m = (low_m + high_m) / 2
        self._radii_m = np.linalg.norm(high_m - low_m, axis=1) / 2

    def find_nearby_indices(
        self, points_m: Floats, distance_m: float, includes_columns: bool = False
    ) -> Indices:
        """Return a superset of the indices within `distance_m` of a compact set of points."""
        low_m, high_m = points_m.min(axis=0), points_m.max(axis=0)
        centre_m = (low_m + high_m)[None] / 2
        ranges_m = self._radii_m + (distance_m + np.linalg.norm(high_m - low_m) / 2)
        squared = compute_squared_distances(centre_m, self._centres_m, includes_columns)[0]
        chunks = np.flatnonzero(squared < ranges_m * ranges_m)
        indices = (chunks[:, None] * _CHUNK_SIZE + np.arange(_CHUNK_SIZE)).ravel()
        return indices[indices <= self.last_index]

    def has_conflict(
        self, first_index: int, other: PointSequence, other_range: tuple[int, int],
        distance_m: float, includes_columns: bool = False,
    ) -> bool:  # fmt: skip
        """Whether a point from `first_index` on is near `other` in the inclusive `other_range`."""
        other_first, other_last = other_range
        own_chunks = slice(first_index // _CHUNK_SIZE, None)
        other_chunks = slice(other_first // _CHUNK_SIZE, other_last // _CHUNK_SIZE + 1)
        squared = compute_squared_distances(
            self._centres_m[own_chunks], other._centres_m[other_chunks], includes_columns
        )
        ranges_m = self._radii_m[own_chunks, None] + other._radii_m[other_chunks] + distance_m
        is_near = squared < ranges_m * ranges_m
        for row in np.flatnonzero(is_near.any(axis=1)):
            start = (own_chunks.start + row) * _CHUNK_SIZE
            points_m = self.points_m[max(start, first_index) : start + _CHUNK_SIZE]
            chunks = other_chunks.start + np.flatnonzero(is_near[row])
            indices = (chunks[:, None] * _CHUNK_SIZE + np.arange(_CHUNK_SIZE)).ravel()
            others_m = other.points_m[indices.clip(other_first, other_last)]
            squared = compute_squared_distances(points_m, others_m, includes_columns)
            if squared.min() < distance_m * distance_m:
                return True
        return False


def compute_sample_progress(knots_m: Floats, step_s: float, limits: FlightLimits) -> Floats:
    """Subdivide the legs of (vehicle, knot, 3) so that no vehicle's samples are far apart.

    Every knot is a sample, so a path is straight between two samples.
    """
    lengths_m = np.linalg.norm(np.diff(knots_m, axis=1), axis=2).max(axis=0)
    spacing_m = limits.track_separation_m / SAMPLES_PER_SEPARATION
    counts = np.maximum(np.ceil(lengths_m / spacing_m), 1)
    knot_samples = np.concatenate([[0], np.cumsum(counts)])
    knot_progress_s = np.arange(len(knot_samples)) * step_s
    return np.interp(np.arange(knot_samples[-1] + 1), knot_samples, knot_progress_s)


class Track(PointSequence):
    """A route's geometry: knots at multiples of `step_s`, sampled at `sample_progress_s`."""

    def __init__(self, knots_m: Floats, step_s: float, sample_progress_s: list[float]) -> None:
        self.knots_m = knots_m
        self.step_s = step_s
        self.sample_progress_s = sample_progress_s
        self.duration_s = sample_progress_s[-1]
        samples_s, knots_s = np.array(sample_progress_s), np.arange(len(knots_m)) * step_s
        super().__init__(np.column_stack([np.interp(samples_s, knots_s, x) for x in knots_m.T]))

    @cached_property
    def distances_m(self) -> list[float]:
        """The path length up to each sample."""
        lengths_m = np.linalg.norm(np.diff(self.points_m, axis=0), axis=1)
        return [0.0, *np.cumsum(lengths_m).tolist()]

    def get_index(self, progress_s: float) -> int:
        """Return the last sample at or before `progress_s`."""
        return bisect_right(self.sample_progress_s, progress_s, 1) - 1

    def get_index_range(self, first_s: float, last_s: float) -> tuple[int, int]:
        """Return the first and last of the samples that enclose an interval of progress."""
        return self.get_index(first_s), min(self.get_index(last_s) + 1, self.last_index)

    def get_distance_m(self, progress_s: float) -> float:
        return interpolate_value(progress_s, self.sample_progress_s, self.distances_m)

    def get_progress_s(self, distance_m: float) -> float:
        """Return the last progress at which the path length is at most `distance_m`."""
        return interpolate_value(distance_m, self.distances_m, self.sample_progress_s)

    def reverse(self) -> Track:
        progress_s = [self.duration_s - each for each in reversed(self.sample_progress_s)]
        return Track(self.knots_m[::-1], self.step_s, progress_s)


class ConflictTable:
    """For each sample of a track, the last sample of another track that conflicts with it.

    With `is_ordered`, both tracks share one progress axis, and a conflict counts only where the
    other vehicle is due first. Chunks are computed on demand, so no call takes long.
    """

    def __init__(self, track: Track, other: Track, distance_m: float, is_ordered: bool) -> None:
        self.is_ordered = is_ordered
        self._track, self._other, self._distance_m = track, other, distance_m
        self._chunks: dict[int, list[int]] = {}

    def find_first_conflict(self, first_index: int, last_index: int, other_index: int) -> int:
        """Return the first sample that the other vehicle, now at `other_index`, has yet to clear.

        The result is over `last_index` if there is none in the inclusive range.
        """
        index = first_index
        while index <= last_index:
            chunk, offset = divmod(index, _CHUNK_SIZE)
            if (last_conflicts := self._chunks.get(chunk)) is None:
                last_conflicts = self._chunks[chunk] = self._compute_chunk(chunk)
            for last_conflict in last_conflicts[offset:]:
                if last_conflict >= other_index:
                    return index
                index += 1
            index = (chunk + 1) * _CHUNK_SIZE
        return index

    def _compute_chunk(self, chunk: int) -> list[int]:
        start = chunk * _CHUNK_SIZE
        points_m = self._track.points_m[start : start + _CHUNK_SIZE]
        indices = self._other.find_nearby_indices(points_m, self._distance_m)
        if not len(indices):
            return []
        squared = compute_squared_distances(points_m, self._other.points_m[indices])
        is_conflict = squared < self._distance_m**2
        if self.is_ordered:  # One more sample, for two vehicles between the same two samples.
            is_conflict &= indices <= np.arange(start + 1, start + 1 + len(points_m))[:, None]
        if not is_conflict.any():
            return []
        return np.where(is_conflict, indices, -1).max(axis=1).tolist()
