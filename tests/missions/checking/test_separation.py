import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wingline.geo.points import AltitudeFrame
from wingline.mavlink.dynamics.motion import MotionEnvelope
from wingline.missions.checking.separation import measure_separation
from wingline.missions.checking.tracks import PredictedTrack


def build_track(times_s, points_m, drift=0, radius_m=0, below_m=0):
    times_s, points_m = np.array(times_s, float), np.array(points_m, float)
    exact = MotionEnvelope.from_path(times_s, points_m)
    envelope = MotionEnvelope(
        exact.radii_m + radius_m,
        exact.min_altitudes_m - below_m,
        exact.max_altitudes_m,
        times_s * (1 - drift),
        times_s * (1 + drift),
    )
    return PredictedTrack("track", times_s, points_m, None, (AltitudeFrame.HOME, 0), None, envelope)


def build_crossing(time_s, wait_s, **options):
    """Two tracks at 10 m/s. The second reaches the crossing `wait_s` after `time_s`."""
    return [
        build_track([0, 2 * t], np.outer([-10 * t, 10 * t], direction), **options)
        for t, direction in ((time_s, (1, 0, 0)), (time_s + wait_s, (0, 1, 0)))
    ]


def sample_distance_m(tracks, delay_s):
    """Compare every pair of sampled points whose time windows are at most `delay_s` apart."""
    samples = []
    for track in tracks:
        envelope, times_s = track.envelope, np.linspace(0, track.times_s[-1], 250)
        earliest_s, latest_s = (
            np.interp(times_s, track.times_s, bounds_s)
            for bounds_s in (envelope.earliest_s, envelope.latest_s)
        )
        earliest_s[0], latest_s[-1] = -math.inf, math.inf
        samples.append((track.position_at(times_s), earliest_s, latest_s))
    (first_m, first_earliest_s, first_latest_s), (second_m, earliest_s, latest_s) = samples
    coincide = (first_earliest_s[:, None] <= latest_s + delay_s) & (
        earliest_s <= first_latest_s[:, None] + delay_s
    )
    return np.linalg.norm(first_m[:, None] - second_m, axis=2)[coincide].min()


@given(st.integers(0, 2**32), st.sampled_from([0.1, 3, math.inf]), st.sampled_from([0, 0.2]))
def test_min_distance_agrees_with_dense_sampling(seed, delay_s, drift):
    random = np.random.default_rng(seed)
    tracks = [
        build_track(
            np.append(0, random.uniform(2, 5, 4).cumsum()),
            random.integers(-2, 3, (5, 3)) * [10.0, 10, 3],  # Often stationary, or parallel.
            drift,
        )
        for _ in range(2)
    ]
    sampled_m = sample_distance_m(tracks, delay_s)
    assert (
        sampled_m - 2
        <= measure_separation(tracks, 5, delay_s, 0).min_distance_m
        <= sampled_m + 2e-3
    )


def test_the_tolerable_delay_is_exact_for_timed_tracks():
    # At right angles and 10 m/s, 10 m of separation takes up 1.41 s of the 4.
    assert measure_separation(build_crossing(90, 4), 10, 0, 60).tolerable_delay_s == 2.5


def test_a_time_gap_that_suffices_early_in_a_flight_does_not_late():
    early, late = (build_crossing(time_s, 20, drift=0.05) for time_s in (30, 600))
    assert not measure_separation(early, 10, 3, 60).encounters
    result = measure_separation(late, 10, 3, 60)
    assert result.tolerable_delay_s is None
    assert result.encounters[0][2:] == pytest.approx((0, 600, 620), abs=0.01)


def test_a_horizontal_deviation_does_not_reduce_a_vertical_gap():
    def measure_m(**options):
        lower = build_track([0, 60], [(0, 0, 40), (600, 0, 40)], **options)
        upper = build_track([0, 60], [(0, 30, 52), (600, -30, 52)], **options)
        return measure_separation([lower, upper], 10, math.inf, 0).min_distance_m

    assert (measure_m(radius_m=10), measure_m(below_m=5)) == pytest.approx((12, 7))


def test_every_candidate_autopilot_is_measured():
    first, second, alternative = (
        build_track([0, 60], [(0, north_m, 40), (600, north_m, 40)]) for north_m in (0, 50, 4)
    )
    tracks = [first, replace(second, alternatives=(alternative,))]
    assert measure_separation(tracks, 10, 0, 0).min_distance_m == pytest.approx(4)


def test_long_tracks_that_are_apart_in_space_stay_under_the_pair_limit():
    times_s = np.arange(20_000.0)
    points_m = np.column_stack([5 * times_s, 30 * np.sin(times_s / 9), np.zeros_like(times_s)])
    tracks = [build_track(times_s, np.add(points_m, [0, 0, up_m]), drift=0.1) for up_m in (40, 52)]
    result = measure_separation(tracks, 10, math.inf, 60)
    assert (result.min_distance_m, result.tolerable_delay_s) == (pytest.approx(12), 60)
