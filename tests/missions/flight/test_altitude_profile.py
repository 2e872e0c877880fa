import itertools

import numpy as np
import pytest

from wingline.missions.flight.altitude_profile import BlockedSegmentError, select_altitude_levels


def compute_total(costs, change_costs, levels):
    total = costs[range(len(levels)), levels].sum()
    for index, (first, second) in enumerate(itertools.pairwise(levels)):
        if first != second:
            passed = costs[index : index + 2, min(first, second) : max(first, second) + 1]
            total += np.inf if np.isinf(passed).all(axis=0).any() else change_costs[index]
    return total


@pytest.mark.parametrize("seed", range(25))
def test_the_cost_equals_that_of_an_exhaustive_search(seed):
    random = np.random.default_rng(seed)
    costs, change_costs = random.uniform(0, 5, (4, 5)), random.uniform(0, 3, 3)
    costs[random.random(costs.shape) < 0.45] = np.inf
    profiles = itertools.product(range(5), repeat=4)
    expected = min(compute_total(costs, change_costs, levels) for levels in profiles)
    if np.isinf(expected):
        with pytest.raises(BlockedSegmentError):
            select_altitude_levels(costs, change_costs)
    else:
        levels = select_altitude_levels(costs, change_costs)
        assert compute_total(costs, change_costs, levels) == pytest.approx(expected)
