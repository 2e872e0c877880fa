"""The timing that keeps a formation's shape while each vehicle stays on its own path."""

from itertools import pairwise

import numpy as np

from wingline.execution.plans.keyframes import Keyframes, compute_distances_m
from wingline.execution.plans.slots import compute_smooth_step, compute_track_headings_rad
from wingline.geo.arrays import Indices, Mask
from wingline.missions.sortie_file import SortieFormation
from wingline.planning.polylines import interpolate_points

_MIN_CORNER_RAD = 0.02
_TAPER_FACTOR = 1.8  # The distance in which a shift builds up, over its size.
_MIN_TAPER_M = 20.0


def align_on_lanes(
    lanes: Keyframes, formation: SortieFormation, is_fixed: Mask
) -> tuple[Keyframes, Indices]:
    """Shift each vehicle along its own path into its slot, between the corners of the centerline.

    The paths do not change, and neither do the keyframes of `is_fixed`. Also return the new index
    of each of those.
    """
    centerline_m, count = formation.centerline_m, len(lanes)
    distances_m, headings_rad = (
        compute_distances_m(centerline_m),
        compute_track_headings_rad(centerline_m),
    )
    offsets_m = (lanes.positions_m - centerline_m) @ [1, 1j, 0]
    leads_m = (offsets_m * np.exp(-1j * headings_rad)).real - formation.slots_m[:, :1]
    is_fixed = is_fixed | (np.abs(np.diff(headings_rad, append=np.inf)) > _MIN_CORNER_RAD)
    is_fixed[0] = True
    # The common axis also advances over vertical legs, so that it is strictly increasing.
    steps_m = np.abs(np.diff(lanes.positions_m[..., 2], axis=1)).max(axis=0)
    steps_m = np.where(np.diff(distances_m) > 0, np.diff(distances_m), steps_m + 1e-3)
    axis_m = np.append(0, steps_m.cumsum())
    coordinates_m = np.tile(axis_m, (len(leads_m), 1))
    for first, last in pairwise(np.flatnonzero(is_fixed).tolist()):
        span = slice(first + 1, last)
        taper_m = max(_TAPER_FACTOR * np.abs(leads_m[:, span]).max(initial=0), _MIN_TAPER_M)
        ranges_m = np.minimum(axis_m[span] - axis_m[first], axis_m[last] - axis_m[span])
        shifted_m = axis_m[span] + leads_m[:, span] * compute_smooth_step(ranges_m / taper_m)
        if (np.diff(shifted_m, prepend=axis_m[first], append=axis_m[last]) > 0).all():
            coordinates_m[:, span] = shifted_m
    knots_m = np.unique(coordinates_m)
    paths_m = [
        interpolate_points(knots_m, own_m, path_m)
        for own_m, path_m in zip(coordinates_m, lanes.positions_m, strict=True)
    ]
    indices, holds_s = knots_m.searchsorted(axis_m), np.zeros(len(knots_m))
    holds_s[indices[is_fixed]] = lanes.holds_s[is_fixed]
    speeds_mps = lanes.speeds_mps[np.minimum(axis_m.searchsorted(knots_m), count - 1)]
    return Keyframes(np.array(paths_m), speeds_mps, holds_s), indices
