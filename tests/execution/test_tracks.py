import numpy as np
import pytest

from wingline.execution.flight_plan import FlightLimits
from wingline.execution.tracks import ConflictTable, Track, compute_sample_progress

DISTANCE_M = 10.0


def generate_tracks(seed):
    knots_m = np.random.default_rng(seed).normal(0, 3, (2, 40, 3)).cumsum(axis=1)
    knots_m[1] += 10
    progress_s = compute_sample_progress(knots_m, 0.25, FlightLimits()).tolist()
    return [Track(each_m, 0.25, progress_s) for each_m in knots_m]


@pytest.mark.parametrize("seed", range(8))
def test_conflict_queries_match_brute_force(seed):
    track, other = generate_tracks(seed)
    assert np.linalg.norm(np.diff(track.points_m, axis=0), axis=1).max() <= 0.5 + 1e-9
    offsets_m = track.points_m[:, None] - other.points_m
    is_near = np.linalg.norm(offsets_m, axis=2) < DISTANCE_M
    offsets_m[..., 2] = offsets_m[..., 2].clip(min=0)
    is_near_column = np.linalg.norm(offsets_m, axis=2) < DISTANCE_M
    rng = np.random.default_rng(seed)
    tables = {flag: ConflictTable(track, other, DISTANCE_M, flag) for flag in (False, True)}
    for _ in range(20):
        first, (low, high) = rng.integers(len(is_near)), sorted(rng.integers(len(is_near), size=2))
        for includes_columns, mask in ((False, is_near), (True, is_near_column)):
            actual = track.has_conflict(first, other, (low, high), DISTANCE_M, includes_columns)
            assert actual == mask[first:, low : high + 1].any()
        for is_ordered, mask in ((False, is_near), (True, np.tril(is_near, 1))):
            expected = first + np.append(mask[first:, low:].any(axis=1), True).argmax()
            actual = tables[is_ordered].find_first_conflict(first, track.last_index, low)
            assert min(actual, track.last_index + 1) == expected
