"""The segments at which different vehicles' paths are horizontally close."""

from itertools import pairwise

import numpy as np
import shapely

from wingline.errors import InputError
from wingline.missions.checking.swept_volume import build_segment_geometries
from wingline.missions.flight.offset_paths import OffsetPaths

MAX_CORNER_CUT_M = 2.05  # The maximum deviation at a waypoint without a hold.
MAX_SEGMENT_PAIRS = 3_000_000
_BATCH_SIZE = 500


class SegmentProximity:
    """The pairs of segments within `radius_m` of each other, which need different altitudes.

    `pairs` holds their vehicle indices and their segment indices, with a column for each pair in
    both orders. `max_deviation_m` is how far adjacent vehicles may all deviate on each segment.
    """

    def __init__(self, paths: OffsetPaths, radius_m: float, separation_m: float) -> None:
        self.radius_m = radius_m
        self.shape = paths.altitude_limits.floors_m.shape
        positions_m = paths.positions_m
        starts_m, ends_m = positions_m[:, :-1].reshape(-1, 3), positions_m[:, 1:].reshape(-1, 3)
        lines = build_segment_geometries(starts_m, ends_m)
        self.segment_tree = shapely.STRtree(lines)
        query_radius_m = max(separation_m + 2 * MAX_CORNER_CUT_M, radius_m)
        batches, pair_count = [np.empty((2, 0), np.intp)], 0
        for first in range(self.shape[1], len(lines), self.shape[1]):
            earlier = shapely.STRtree(lines[:first])
            for start, end in pairwise(
                [*range(first, first + self.shape[1], _BATCH_SIZE), first + self.shape[1]]
            ):
                batches.append(earlier.query(lines[start:end], "dwithin", query_radius_m))
                batches[-1][0] += start
                if (pair_count := pair_count + batches[-1].shape[1]) > MAX_SEGMENT_PAIRS:
                    raise InputError(
                        f"the paths overlap in over the limit of {MAX_SEGMENT_PAIRS:,} pairs of "
                        "segments: plan fewer laps or fewer drones"
                    )
        pairs = np.hstack(batches)
        gaps_m = shapely.distance(*lines[pairs])
        slack_m = np.full(len(lines), MAX_CORNER_CUT_M)
        for side in pairs:
            np.minimum.at(slack_m, side, (np.maximum(gaps_m, radius_m) - separation_m) / 2)
        self.max_deviation_m = slack_m.reshape(self.shape)
        pairs = pairs[:, gaps_m <= radius_m]
        self.pairs = np.divmod(np.hstack([pairs, pairs[::-1]]), self.shape[1])
        self.is_near_other_path = np.zeros(self.shape, bool)
        self.is_near_other_path.flat[pairs] = True

    def list_stages(self, paths: OffsetPaths) -> list[slice]:
        """Split the flight at vertices, so that the lanes of one stage do not cross each other.

        All vehicles can then cross an earlier stage at one height, instead of one height each.
        """
        own, other = self.pairs[1]
        is_open = ~np.isin(paths.vertex_segment_indices, own[own == other])
        is_open[:2] = is_open[-2:] = False
        is_open[paths.route_vertex_slice.stop - 1] = True
        ends = [*(paths.vertex_segment_indices[is_open] + 1).tolist(), self.shape[1]]
        earlier, later = np.searchsorted(ends, self.pairs[1], "right")
        last_crossed = np.full(len(ends), -1)
        np.maximum.at(last_crossed, later[earlier < later], earlier[earlier < later])
        starts, first_section = [0], 0
        for section, start in enumerate(ends[:-1], 1):
            if last_crossed[section] >= first_section or start == paths.route_segment_slice.stop:
                starts.append(start)
                first_section = section
        return [slice(*span) for span in pairwise([*starts, self.shape[1]])]
