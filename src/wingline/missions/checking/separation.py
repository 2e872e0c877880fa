"""The minimum distance between vehicles over their envelopes and time windows, in closed form.

Two vehicles, each starting up to D late, can be at two points together whenever the time windows
of those points are at most D apart. For a pair of legs, the squared distance is convex in the
fractions flown, over a polygon: its minimum lies at the free minimum or on one of six edges.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from wingline.errors import InputError
from wingline.geo.geodesy import Floats
from wingline.missions.checking.tracks import PredictedTrack

MAX_LEG_PAIRS = 5_000_000  # For one pair of vehicles.
_DELAY_STEP_S = 0.1
_MAX_ENCOUNTER_GAP_S = 10
_ROUNDING_M = 1e-3
_BATCH_SIZE = 50_000
_UNBOUNDED_S = 1e9
_BRANCHING = 4

# The columns of a table of legs. Each time is a pair: at the leg's start and at its end.
_START, _MOVE = slice(0, 3), slice(3, 6)
_TIMES, _EARLIEST, _LATEST = slice(6, 8), slice(8, 10), slice(10, 12)
_RADIUS, _FLOOR, _TOP = 12, 13, 14
_DEVIATION = 15  # The greatest distance of the envelope from the leg, in any direction.
# A bounding box is the minima of east, north, up and time, and then their negated maxima.
_UP, _TIME = 2, 3


class Encounter(NamedTuple):
    """The closest approach of two tracks, with the predicted time on each one's own clock."""

    first_track_index: int
    second_track_index: int
    distance_m: float
    first_time_s: float
    second_time_s: float


@dataclass(frozen=True)
class SeparationResult:
    """`tolerable_delay_s` is None for a violation at zero delay, and at most the searched delay."""

    min_distance_m: float
    encounters: list[Encounter]
    tolerable_delay_s: float | None


def measure_separation(
    tracks: Sequence[PredictedTrack], required_m: float, delay_s: float, searched_s: float
) -> SeparationResult:
    """Measure every pair of vehicles, on every autopilot that may fly each.

    With a `delay_s` of infinity, the result holds whatever the timing.
    """
    delay_s = min(delay_s, 4 * _UNBOUNDED_S)
    indices = [_LegIndex(track) for track in tracks]
    limit_m, min_m = required_m - _ROUNDING_M, np.inf
    tolerable_s: float | None = searched_s
    encounters = []
    for first_index, second_index in combinations(range(len(tracks)), 2):
        first, second = tracks[first_index], tracks[second_index]
        # With different references, the vehicles may be at the same altitude.
        is_3d = first.altitude_reference == second.altitude_reference
        min_m = min(min_m, _sample_distance_m(first, second, is_3d))
        pair = indices[first_index], indices[second_index]
        radius_m = max(limit_m, min_m - _ROUNDING_M)
        window_s = max(delay_s, (tolerable_s or 0) + _DELAY_STEP_S)
        legs = _find_leg_pairs(*pair, radius_m, window_s, is_3d)
        approaches = _compute_approaches(*legs, delay_s, is_3d)
        min_m = min(min_m, approaches[:, 0].min(initial=np.inf))
        too_close = approaches[approaches[:, 0] < limit_m]
        encounters += _group_encounters(first_index, second_index, too_close)
        if tolerable_s is not None:
            near = _bound_distances_m(*legs, is_3d) < limit_m
            near_legs = legs[0][near], legs[1][near]
            tolerable_s = _find_tolerable_delay_s(*near_legs, limit_m, tolerable_s, is_3d)
    return SeparationResult(float(min_m), encounters, tolerable_s)


class _LegIndex:
    """The legs of all of a track's candidates, under a hierarchy of bounding boxes."""

    def __init__(self, track: PredictedTrack) -> None:
        tables = [_tabulate_legs(candidate) for candidate in track.candidates]
        # Order the legs by distance flown, so that the candidates share their boxes.
        flown_m = [np.linalg.norm(table[:, _MOVE], axis=1).cumsum() for table in tables]
        self.legs = legs = np.concatenate(tables)[np.concatenate(flown_m).argsort(kind="stable")]
        ends_m, radii_m = (legs[:, :2], legs[:, :2] + legs[:, _MOVE][:, :2]), legs[:, [_RADIUS]]
        lower = [np.minimum(*ends_m) - radii_m, legs[:, _FLOOR], legs[:, _EARLIEST][:, 0]]
        upper = [np.maximum(*ends_m) + radii_m, legs[:, _TOP], legs[:, _LATEST][:, 1]]
        self.levels = [np.hstack([np.column_stack(lower), -np.column_stack(upper)])]
        while len(self.levels[-1]) > 1:
            # An infinite box is empty.
            padding = np.full((-len(self.levels[-1]) % _BRANCHING, 8), np.inf)
            self.levels[-1] = np.concatenate([self.levels[-1], padding])
            self.levels.append(self.levels[-1].reshape(-1, _BRANCHING, 8).min(axis=1))


def _tabulate_legs(track: PredictedTrack) -> Floats:
    """Return the table of legs, with one added for the wait at each end of the track."""
    envelope, knots = track.envelope, np.r_[0, : len(track.times_s), -1]
    points_m = track.positions_m[knots]
    times_s, earliest_s, latest_s = (
        np.column_stack([values[knots][:-1], values[knots][1:]]).astype(float)
        for values in (track.times_s, envelope.earliest_s, envelope.latest_s)
    )
    earliest_s[0] = -_UNBOUNDED_S
    latest_s[-1] = _UNBOUNDED_S
    latest_s[latest_s[:, 1] > _UNBOUNDED_S] = _UNBOUNDED_S
    earliest_s = np.minimum(earliest_s, _UNBOUNDED_S)
    altitudes_m = np.column_stack([points_m[:-1, 2], points_m[1:, 2]])
    floors_m, tops_m = (
        np.concatenate([altitudes_m[:1], values, altitudes_m[-1:]])
        for values in (envelope.min_altitudes_m, envelope.max_altitudes_m)
    )
    radii_m = np.pad(envelope.radii_m, 1)
    vertical_m = np.maximum(tops_m - altitudes_m, altitudes_m - floors_m).max(axis=1)
    geometry = points_m[:-1], np.diff(points_m, axis=0)
    bounds_m = radii_m, floors_m.min(axis=1), tops_m.max(axis=1), np.hypot(radii_m, vertical_m)
    return np.column_stack([*geometry, times_s, earliest_s, latest_s, *bounds_m])


def _sample_distance_m(first: PredictedTrack, second: PredictedTrack, is_3d: bool) -> float:
    """Return an attained distance, which is an upper bound for the search."""
    offsets_m = (first.positions_m - second.position_at(first.times_s))[:, : 2 + is_3d]
    return float(np.sqrt(_dot(offsets_m, offsets_m).min()))


def _find_leg_pairs(
    first: _LegIndex, second: _LegIndex, radius_m: float, delay_s: float, is_3d: bool
) -> tuple[Floats, Floats]:
    """Return the pairs of legs whose bounding boxes are within `radius_m` and `delay_s`."""
    sides = first, second
    levels = [len(side.levels) - 1 for side in sides]
    nodes = np.zeros((2, 1), np.intp)
    while any(levels) and nodes.size:
        side = int(levels[1] > levels[0])
        levels[side] -= 1
        if nodes.shape[1] * _BRANCHING > MAX_LEG_PAIRS:
            raise InputError(f"the tracks are over the limit of {MAX_LEG_PAIRS:,} pairs of legs")
        nodes = np.repeat(nodes, _BRANCHING, axis=1)
        nodes[side] = nodes[side] * _BRANCHING + np.arange(nodes.shape[1]) % _BRANCHING
        own, other = (sides[i].levels[levels[i]].take(nodes[i], axis=0) for i in (0, 1))
        gaps = np.maximum(np.maximum(own[:, :4] + other[:, 4:], own[:, 4:] + other[:, :4]), 0)
        gaps_m = gaps[:, : _UP + is_3d]
        nodes = nodes[:, (_dot(gaps_m, gaps_m) < radius_m**2) & (gaps[:, _TIME] <= delay_s)]
    first_legs, second_legs = first.legs[nodes[0]], second.legs[nodes[1]]
    near = _bound_distances_m(first_legs, second_legs, is_3d) < radius_m
    return first_legs[near], second_legs[near]


def _bound_distances_m(first: Floats, second: Floats, is_3d: bool) -> Floats:
    """Return a quick lower bound on each pair's distance: the gap along each leg and across it."""
    gaps_m = np.zeros(len(first))
    for own, other in ((first, second), (second, first)):
        # As complex numbers, in a frame whose real axis is along the leg.
        move = own[:, 3] + 1j * own[:, 4]
        rotation = np.exp(-1j * np.angle(move))
        start = (other[:, 0] - own[:, 0] + 1j * (other[:, 1] - own[:, 1])) * rotation
        end = start + (other[:, 3] + 1j * other[:, 4]) * rotation
        across_m = np.maximum(np.minimum(start.imag, end.imag), -np.maximum(start.imag, end.imag))
        along_m = np.maximum(
            np.minimum(start.real, end.real) - np.abs(move), -np.maximum(start.real, end.real)
        )
        gaps_m = np.maximum(gaps_m, np.hypot(across_m.clip(0), along_m.clip(0)))
    return _add_envelopes_m(gaps_m, first, second, is_3d)


def _add_envelopes_m(horizontal_m: Floats, first: Floats, second: Floats, is_3d: bool) -> Floats:
    """Convert horizontal distances between legs into distances between their upright prisms."""
    horizontal_m = np.maximum(horizontal_m - first[:, _RADIUS] - second[:, _RADIUS], 0)
    gaps_m = np.maximum(first[:, _FLOOR] - second[:, _TOP], second[:, _FLOOR] - first[:, _TOP])
    return np.hypot(horizontal_m, gaps_m.clip(0)) if is_3d else horizontal_m


def _dot(first: Floats, second: Floats) -> Floats:
    return np.einsum("...i,...i->...", first, second)


def _compute_approaches(first: Floats, second: Floats, delay_s: float, is_3d: bool) -> Floats:
    """For each pair of legs, return a lower bound on the distance, and the time on each leg.

    The bound is the greater of two. One treats the envelopes as upright prisms, and is exact for
    level legs. The other treats them as tubes, and is exact for legs that are flown as drawn.
    """
    if not len(first):
        return np.empty((0, 3))
    if len(first) > _BATCH_SIZE:
        batches = (slice(start, start + _BATCH_SIZE) for start in range(0, len(first), _BATCH_SIZE))
        return np.concatenate(
            [_compute_approaches(first[i], second[i], delay_s, is_3d) for i in batches]
        )
    result = _minimize_distance(first, second, delay_s, axis_count=2)
    result[:, 0] = _add_envelopes_m(result[:, 0], first, second, is_3d)
    if is_3d:
        rows = np.flatnonzero((first[:, _MOVE][:, _UP] != 0) | (second[:, _MOVE][:, _UP] != 0))
        tubes = _minimize_distance(first[rows], second[rows], delay_s, axis_count=3)
        tubes[:, 0] -= first[rows, _DEVIATION] + second[rows, _DEVIATION]
        is_greater = tubes[:, 0] >= result[rows, 0] - 1e-9
        result[rows[is_greater]] = np.maximum(tubes[is_greater], 0)
    for column, legs in ((1, first), (2, second)):
        start_s, end_s = legs[:, _TIMES].T
        result[:, column] = start_s + result[:, column] * (end_s - start_s)
    for column, legs in ((1, first), (2, second)):
        # A stationary vehicle is equally close at any time: take the one nearest to the other's.
        rows = np.flatnonzero(~legs[:, _MOVE].any(axis=1))
        result[rows, column] = result[rows, 3 - column].clip(*legs[rows, _TIMES].T)
    return result


def _minimize_distance(first: Floats, second: Floats, delay_s: float, axis_count: int) -> Floats:
    """For each pair of legs, return the minimum distance and each leg's fraction, s and r."""
    gap = (first[:, _START] - second[:, _START])[:, :axis_count]
    v, w = first[:, _MOVE][:, :axis_count], second[:, _MOVE][:, :axis_count]
    vv, ww, vw, gv, gw = _dot(v, v), _dot(w, w), _dot(v, w), _dot(gap, v), _dot(gap, w)

    def build_line(own: Floats, other: Floats, offset_s: float) -> tuple[Floats, Floats]:
        """Return (a, b) such that own(s) + offset_s = other(r) where r = a + b s."""
        own_span_s, other_span_s = (np.maximum(t[:, 1] - t[:, 0], 1e-6) for t in (own, other))
        return (own[:, 0] + offset_s - other[:, 0]) / other_span_s, own_span_s / other_span_s

    def solve(numerator: Floats, denominator: Floats, lower: Floats, upper: Floats) -> Floats:
        optimum = numerator / np.maximum(denominator, 1e-12)
        return np.minimum(np.maximum(optimum, np.maximum(lower, 0)), np.minimum(upper, 1))

    low_a, low_b = build_line(first[:, _EARLIEST], second[:, _LATEST], -delay_s)
    high_a, high_b = build_line(first[:, _LATEST], second[:, _EARLIEST], delay_s)
    determinant = np.maximum(vv * ww - vw**2, 1e-12)
    candidates = [((vw * gw - ww * gv) / determinant, (vv * gw - vw * gv) / determinant)]
    for end in (np.zeros(len(first)), np.ones(len(first))):
        r = solve(gw + vw * end, ww, low_a + low_b * end, high_a + high_b * end)
        s = solve(vw * end - gv, vv, (end - high_a) / high_b, (end - low_a) / low_b)
        candidates += [(end, r), (s, end)]
    for a, b in ((low_a, low_b), (high_a, high_b)):
        numerator = b * gw - gv + a * (vw - b * ww)
        s = solve(numerator, vv - 2 * b * vw + b * b * ww, -a / b, (1 - a) / b)
        candidates.append((s, a + b * s))
    s, r = np.array(candidates).transpose(1, 0, 2)
    slack = np.minimum.reduce([s, 1 - s, r, 1 - r, r - low_a - low_b * s, high_a + high_b * s - r])
    offsets_m = gap + v * s[..., None] - w * r[..., None]
    distances_m = np.where(slack >= -1e-7, np.sqrt(_dot(offsets_m, offsets_m)), np.inf)
    best_index = distances_m.argmin(axis=0), np.arange(len(first))
    return np.column_stack([distances_m[best_index], s[best_index], r[best_index]])


def _find_tolerable_delay_s(
    first: Floats, second: Floats, limit_m: float, max_s: float, is_3d: bool
) -> float | None:
    """Return the greatest delay up to `max_s` without a conflict, found by bisection."""
    safe, unsafe = -1, round(max_s / _DELAY_STEP_S) + 1
    candidate = unsafe - 1
    while unsafe - safe > 1:
        approaches = _compute_approaches(first, second, candidate * _DELAY_STEP_S, is_3d)
        is_violated = approaches[:, 0] < limit_m
        if is_violated.any():
            unsafe, first, second = candidate, first[is_violated], second[is_violated]
        else:
            safe = candidate
        candidate = (safe + unsafe) // 2
    return None if safe < 0 else min(round(safe * _DELAY_STEP_S, 1), max_s)


def _group_encounters(first: int, second: int, approaches: Floats) -> list[Encounter]:
    """Return the closest moment of each run of legs that are too close."""
    approaches = np.maximum(approaches[approaches[:, 1].argsort()], 0)
    breaks = np.flatnonzero(np.diff(approaches[:, 1]) >= _MAX_ENCOUNTER_GAP_S) + 1
    runs = np.split(approaches, breaks) if len(approaches) else []
    # Of equally close moments, report the one that needs the smallest delay.
    closest = (
        run[np.lexsort((np.abs(run[:, 1] - run[:, 2]), run[:, 0].round(2)))[0]] for run in runs
    )
    return [Encounter(first, second, *row.tolist()) for row in closest]
