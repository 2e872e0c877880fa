"""The minimum-cost profile of level and vertical legs through a path's free altitudes."""

import numpy as np

from wingline.geo.arrays import Indices
from wingline.geo.geodesy import Floats


class BlockedSegmentError(Exception):
    """No free altitude at `segment_index` is reachable from the start."""

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self.segment_index = index


def select_altitude_levels(costs: Floats, change_costs: Floats) -> Indices:
    """Return the level of each segment, by dynamic programming.

    `costs` is segment by level, and infinite where the level is blocked. Changing level between
    segments k and k + 1 costs `change_costs[k]`, and passes no level that is blocked in both.
    """
    is_blocked = np.isinf(costs)
    is_boundary = is_blocked[:-1] & is_blocked[1:]
    is_boundary[:, 0] = True
    intervals = is_boundary.cumsum(axis=1) - 1
    totals = costs.copy()
    for index, change_cost in enumerate(change_costs.tolist()):
        previous = totals[index]
        min_costs = np.minimum.reduceat(previous, is_boundary[index].nonzero()[0]) + change_cost
        totals[index + 1] += np.minimum(previous, min_costs[intervals[index]])
    if np.isinf(totals[-1]).all():
        raise BlockedSegmentError(int(np.isinf(totals).all(axis=1).argmax()))

    levels = np.empty(len(costs), np.intp)
    level = levels[-1] = totals[-1].argmin()
    for index in range(len(costs) - 2, -1, -1):
        previous = totals[index]
        if previous[level] + costs[index + 1, level] > totals[index + 1, level]:
            is_reachable = intervals[index] == intervals[index, level]
            level = np.where(is_reachable, previous, np.inf).argmin()
        levels[index] = level
    return levels
