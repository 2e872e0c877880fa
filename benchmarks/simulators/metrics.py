"""Measure flown tracks. This shares no code with Wingline's checker.

A track has rows of time_s, east_m, north_m and altitude_m above sea level.
"""

import itertools

import numpy as np
import shapely
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

STEP_S = 0.1
# Ground clearance does not apply this near the vehicle's own pad: wind moves it as it lifts off.
PAD_RADIUS_M = 10
_AIRBORNE_HEIGHT_M = 0.1
_BUILDING_SEARCH_RADIUS_M = 50


def load_track(path, site):
    """Read a flown or predicted CSV, with a row every `STEP_S`."""
    rows = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(4))
    columns = [*site.project(rows[:, 1], rows[:, 2]).T, rows[:, 3]]
    times_s = np.arange(0, rows[-1, 0] + STEP_S, STEP_S)
    return np.column_stack([times_s, *(np.interp(times_s, rows[:, 0], c) for c in columns)])


def find_touchdown_time(track):
    return track[track[:, 3] > track[-1, 3] + _AIRBORNE_HEIGHT_M, 0].max()


def compute_min_separation(tracks, max_offset_s):
    """Return the minimum distance between two vehicles at start offsets up to `max_offset_s`.

    A vehicle stands at its first position before it starts, and at its last after it lands.
    """
    row_count = max(map(len, tracks))
    padded = [
        np.pad(track[:, 1:], ((0, row_count - len(track)), (0, 0)), "edge") for track in tracks
    ]
    offset_rows = np.ceil(max_offset_s / STEP_S)
    in_window = ~np.tri(row_count, k=-int(min(offset_rows, row_count)) - 1, dtype=bool)
    in_window &= in_window.T
    return min(cdist(*pair)[in_window].min() for pair in itertools.combinations(padded, 2))


def compute_heights(track, site):
    return track[:, 3] - site.get_elevations(track[:, 1:3])


def compute_min_clearance(track, site, unknown_height_m):
    """Return the minimum distance from a building, or height above the ground away from the pad."""
    heights_m = compute_heights(track, site)
    off_pad = np.linalg.norm(track[:, 1:3] - track[0, 1:3], axis=1) > PAD_RADIUS_M
    points = shapely.points(track[:, 1:3])
    rows, buildings = site.footprints.query(points, "dwithin", _BUILDING_SEARCH_RADIUS_M)
    roofs_m = np.nan_to_num(site.heights_m[buildings], posinf=unknown_height_m)
    horizontal_m = shapely.distance(points[rows], site.footprints.geometries[buildings])
    distances_m = np.hypot(horizontal_m, np.maximum(heights_m[rows] - roofs_m, 0))
    return np.concatenate([heights_m[off_pad], distances_m]).min()


def compute_fence_margin(track, polygon, keep_in):
    """Return the minimum distance from the fence, negative on its forbidden side."""
    points = shapely.points(track[:, 1:3])
    signs = np.where(shapely.contains(polygon, points) == keep_in, 1, -1)
    return (signs * shapely.distance(polygon.exterior, points)).min()


def compute_max_deviation(track, predicted_track):
    """Return the maximum distance from the predicted path, whatever the timing."""
    points_m = predicted_track[:, 1:]
    subdivided_m = np.linspace(points_m[:-1], points_m[1:], 10).reshape(-1, 3)
    return KDTree(np.unique(subdivided_m, axis=0)).query(track[:, 1:])[0].max()
