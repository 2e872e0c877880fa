"""When a trajectory passes each waypoint."""

import numpy as np

from wingline.planning.jit import ZERO, FloatArray, kernel
from wingline.planning.vector3 import compute_nearest_fraction, get_row, lerp, norm, sub
from wingline.planning.verifier import ARRIVAL_TOLERANCE_M


@kernel
def find_waypoint_passages(
    times_s: FloatArray,
    points_m: FloatArray,
    waypoints_m: FloatArray,
    capture_m: float,
    until_s: float,
) -> FloatArray:
    """Return the time and miss distance of each waypoint's passage, in order; else infinity.

    A passage is the first approach within the arrival tolerance, or within `capture_m` if it is
    before `until_s`.
    """
    passages, first_leg = np.full((len(waypoints_m), 2), np.inf), ZERO
    for index in range(len(waypoints_m)):
        waypoint_m, passage = get_row(waypoints_m, index), passages[index]
        for leg in range(first_leg, len(times_s) - 1):
            start_m = sub(get_row(points_m, leg), waypoint_m)
            end_m = sub(get_row(points_m, leg + 1), waypoint_m)
            fraction = compute_nearest_fraction(start_m, end_m)
            miss_m = norm(lerp(start_m, end_m, fraction))
            time_s = times_s[leg] + fraction * (times_s[leg + 1] - times_s[leg])
            radius_m = capture_m if time_s <= until_s else ARRIVAL_TOLERANCE_M
            if miss_m < passage[1] and miss_m <= radius_m:
                passage[0], passage[1], first_leg = time_s, miss_m, leg
            if passage[1] <= ARRIVAL_TOLERANCE_M or (passage[1] < np.inf and miss_m > capture_m):
                break
        if passage[1] == np.inf:
            break
    return passages
