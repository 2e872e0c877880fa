import numpy as np
import pytest

from benchmarks.simulators.executor import tracking

SLOTS_M = np.array([[0, 0, 0], [-10, 10, 0], [-10, -10, 0]], float)


def test_a_rotated_formation_has_no_error_and_a_displaced_follower_has():
    rotated_m = SLOTS_M[:, None] @ np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]]) + [50, 20, 30]
    assert tracking.compute_formation_errors(rotated_m, SLOTS_M) == pytest.approx(0, abs=1e-9)
    rotated_m[2, 0, 2] += 3
    assert tracking.compute_formation_errors(rotated_m, SLOTS_M)[:, 0] == pytest.approx([0, 3])


def test_the_path_error_ignores_timing_and_the_ground():
    path_m = np.array([[0, 0, 0], [0, 0, 10], [100, 0, 10], [100, 0, 0]], float)
    flown_m = np.array([[5, 5, 0], [0, 0, 4], [70, 1.5, 10], [30, 0, 10], [100, 9, 0]], float)
    assert tracking.compute_path_errors(flown_m, path_m) == pytest.approx([0, 1.5, 0], abs=0.03)


def test_a_path_that_returns_along_itself_is_matched_in_order():
    east_m = np.concatenate([np.arange(100), np.arange(100, -1, -1)])
    path_m = np.column_stack([east_m, np.zeros((len(east_m), 2))])
    assert tracking.match_knots(path_m[::10], path_m).tolist() == list(range(0, 201, 10))
