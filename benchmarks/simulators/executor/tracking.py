"""Compare true tracks with a plan's paths and slots. This shares no code with the executor.

A track has rows of time_s, east_m, north_m and altitude_m, as in `benchmarks.simulators.metrics`.
"""

import itertools

import numpy as np
from scipy.spatial import KDTree

from benchmarks.simulators.metrics import STEP_S

_AIRBORNE_HEIGHT_M = 0.2
_PATH_RESOLUTION_M = 0.05
_MATCH_WINDOW_M = 30


def resample_tracks(tracks, start_s):
    """Return positions (vehicle, time, axis) every `STEP_S` from `start_s`, on one clock."""
    times_s = np.arange(start_s, max(track[-1, 0] for track in tracks), STEP_S)
    return np.array(
        [[np.interp(times_s, track[:, 0], column) for column in track.T[1:]] for track in tracks]
    ).transpose(0, 2, 1)


def find_airborne_slice(positions_m):
    """Return one vehicle's samples from lift-off to touchdown."""
    heights_m = positions_m[:, 2]
    first = np.argmax(heights_m > heights_m[0] + _AIRBORNE_HEIGHT_M)
    last = len(heights_m) - np.argmax(heights_m[::-1] > heights_m[-1] + _AIRBORNE_HEIGHT_M)
    return slice(first, last)


def compute_path_errors(positions_m, path_m):
    """Return one vehicle's distance from the polyline `path_m`, while it is airborne."""
    distances_m = _compute_distances_along(path_m)
    samples_m = np.arange(0, distances_m[-1], _PATH_RESOLUTION_M)
    points_m = np.column_stack([np.interp(samples_m, distances_m, axis) for axis in path_m.T])
    return KDTree(points_m).query(positions_m[find_airborne_slice(positions_m)])[0]


def compute_min_distances(positions_m):
    """Return the distance of the closest pair at each time. Vehicles on the ground count."""
    pairs = itertools.combinations(positions_m, 2)
    return np.min([np.linalg.norm(first - second, axis=1) for first, second in pairs], axis=0)


def match_knots(positions_m, path_m):
    """Return the nearest knot of `path_m` to each position, searching only forwards along it."""
    distances_m, knots, knot = _compute_distances_along(path_m), [], 0
    for position_m in positions_m:
        end = np.searchsorted(distances_m, distances_m[knot] + _MATCH_WINDOW_M, "right")
        knot += np.linalg.norm(path_m[knot:end] - position_m, axis=1).argmin()
        knots.append(knot)
    return np.array(knots)


def compute_formation_errors(positions_m, slots_m):
    """Return each follower's distance from its slot about the leader, shaped (follower, time).

    The formation's heading is the one that fits best, so that no timing or course is assumed.
    """
    offsets_m, slots_m = positions_m[1:] - positions_m[0], slots_m[1:] - slots_m[0]
    actual = offsets_m[..., 0] + 1j * offsets_m[..., 1]
    expected = (slots_m[:, 0] + 1j * slots_m[:, 1])[:, None]
    rotations = np.exp(1j * np.angle((actual * expected.conj()).sum(axis=0)))
    return np.hypot(np.abs(actual - expected * rotations), offsets_m[..., 2] - slots_m[:, 2:])


def compute_cruise_errors(positions_m, plan):
    """Return the formation errors at the times when the leader is on a cruise part of its path."""
    progress_s = match_knots(positions_m[0], plan.positions_m[0]) * plan.step_s
    is_cruising = np.zeros(len(progress_s), bool)
    for start_s, end_s in plan.cruise_intervals_s:
        is_cruising |= (start_s < progress_s) & (progress_s < end_s)
    return compute_formation_errors(positions_m[:, is_cruising], plan.slots_m)


def compute_offset_errors(positions_m, plan):
    """Return each follower's distance from its planned offset to the leader, while en route.

    Unlike the slots, the planned offsets include the deformations around obstacles.
    """
    count = len(positions_m)
    flown_m, planned_m = (np.hstack(m) / np.sqrt(count) for m in (positions_m, plan.positions_m))
    knots = match_knots(flown_m, planned_m)
    progress_s = knots * plan.step_s
    is_en_route = (progress_s > plan.takeoff_end_s.max()) & (
        progress_s < plan.landing_start_s.min()
    )
    errors_m = (positions_m - plan.positions_m[:, knots])[:, is_en_route]
    return np.linalg.norm(errors_m[1:] - errors_m[0], axis=2)


def compute_rms(values):
    return float(np.sqrt(np.mean(np.square(values)))) if np.size(values) else None


def _compute_distances_along(path_m):
    return np.append(0, np.linalg.norm(np.diff(path_m, axis=0), axis=1).cumsum())
