"""The benchmark's judge must detect each violation, or a clean result would mean nothing."""

import math

import numpy as np
import pytest
import shapely

from benchmarks.simulators import metrics


def create_track(start_m, end_m, duration_s=20):
    row_count = round(duration_s / metrics.STEP_S) + 1
    return np.linspace([0, *start_m], [duration_s, *end_m], row_count)


class LevelSite:
    """Ground at 10 m, with one building that is 20 m high."""

    footprints = shapely.STRtree([shapely.box(90, 3, 110, 30)])
    heights_m = np.array([20.0])

    def get_elevations(self, points_m):
        return np.full(len(points_m), 10.0)


@pytest.mark.parametrize(
    ("max_offset_s", "expected_m"),
    [(0, 50 / math.sqrt(2)), (3, 20 / math.sqrt(2)), (5, 0), (math.inf, 0)],
)
def test_separation_covers_a_late_start_of_either_vehicle(max_offset_s, expected_m):
    eastbound = create_track((-50, 0, 30), (150, 0, 30))
    northbound = create_track((0, -100, 30), (0, 100, 30))
    for tracks in ([eastbound, northbound], [northbound, eastbound]):
        separation_m = metrics.compute_min_separation(tracks, max_offset_s)
        assert separation_m == pytest.approx(expected_m, abs=0.01)


def test_a_landed_vehicle_still_counts_for_separation():
    landed = create_track((0, 0, 5), (0, 0, 0), duration_s=2)
    passing = create_track((-100, 0, 4), (100, 0, 4))
    assert metrics.compute_min_separation([landed, passing], 0) == pytest.approx(4)


@pytest.mark.parametrize(("altitude_m", "expected_m"), [(34, 5), (25, 3), (12, 2)])
def test_clearance_is_from_the_roof_edge_the_wall_or_the_ground(altitude_m, expected_m):
    track = create_track((0, 0, altitude_m), (200, 0, altitude_m))
    assert metrics.compute_min_clearance(track, LevelSite(), math.inf) == pytest.approx(expected_m)


def test_a_building_of_unknown_height_blocks_every_altitude():
    site = LevelSite()
    site.heights_m = np.array([math.inf])
    track = create_track((0, 0, 100), (200, 0, 100))
    assert metrics.compute_min_clearance(track, site, math.inf) == pytest.approx(3)


def test_fence_margin_is_negative_on_the_forbidden_side():
    track = create_track((0, 0, 30), (200, 0, 30))
    assert metrics.compute_fence_margin(track, shapely.box(90, -4, 110, 50), keep_in=False) == -4
    assert metrics.compute_fence_margin(track, shapely.box(-9, -9, 193, 9), keep_in=True) == -7
    assert metrics.compute_fence_margin(track, shapely.box(-9, -9, 209, 9), keep_in=True) == 9
