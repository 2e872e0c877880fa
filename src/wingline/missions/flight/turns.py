"""The offsets of parallel lanes at the vertices of a flight.

At a vertex, lanes either keep their sides and stay nested (a mitre), or swap sides (a fold). A fold
keeps a sharp turn compact, and its lanes cross at different altitudes.
"""

import numpy as np

from wingline.geo.arrays import Mask
from wingline.geo.geodesy import Floats
from wingline.missions.flight.formation import FormationOffsets

_FOLD_COSINE = -0.55  # Past about 125 degrees, the outer lanes of a mitre swing too wide.
_MAX_FREE_COSINE = 0.75  # A turn of about 40 to 140 degrees can be a mitre or a fold.
_STATIONARY_M = 0.5


def compute_pad_row_axis(pad_offsets_m: Floats, formation: FormationOffsets) -> Floats:
    """Return the unit vector along the row of pads that points towards the left lanes' pads."""
    lengths_m = np.hypot(*pad_offsets_m.T)
    if not lengths_m.any():
        return np.array([1.0, 0.0])
    axis = pad_offsets_m[lengths_m.argmax()] / lengths_m.max()
    order = (pad_offsets_m @ axis) @ (formation.left_m - formation.left_m.mean())
    return axis if order >= 0 else -axis


def compute_lane_offsets(
    line_m: Floats,
    route: slice,
    is_swept: Mask,
    formation: FormationOffsets,
    pad_offsets_m: Floats,
) -> tuple[Floats, bool]:
    """Return each vehicle's horizontal offset from `line_m`, indexed by vehicle, vertex and axis.

    `line_m` starts and ends with two vertices over the first pad, and `route` selects the route's.
    `is_swept` marks the legs whose lanes must be flown from end to end. Also returns whether the
    lanes reach the pads in reverse order, and so cross over on the last leg.
    """
    axis = compute_pad_row_axis(pad_offsets_m, formation)
    row_m = pad_offsets_m @ axis
    moves_m = np.diff(line_m[:, :2], axis=0)
    lengths_m = np.hypot(*moves_m.T)
    is_moving = lengths_m > _STATIONARY_M
    for transit in (slice(route.start), slice(route.stop - 1, None)):
        if lengths_m[transit].sum() < np.abs(row_m).max():  # Too short to have a direction.
            is_moving[transit] = False
    legs = np.flatnonzero(is_moving)
    offsets_m = np.repeat(pad_offsets_m[:, None], len(line_m), axis=1)
    if not legs.size:
        return offsets_m, False
    forwards = moves_m[legs] / lengths_m[legs, None]
    route_legs = slice(*legs.searchsorted([route.start, route.stop - 1]))
    normals = _orient_normals(forwards[:, ::-1] * [-1, 1], route_legs, axis)

    vertices = np.arange(len(line_m))
    following = legs.searchsorted(vertices)
    before, after = np.maximum(following - 1, 0), np.minimum(following, len(legs) - 1)
    cosines = (normals[before] * normals[after]).sum(axis=1, keepdims=True)
    directions = (normals[before] + normals[after]) / (1 + cosines)
    offsets_m[:, 2:-2] = row_m[:, None, None] * directions[2:-2]
    offsets_m[:, route] = formation.left_m[:, None, None] * directions[route]
    for vertex in np.flatnonzero(np.diff(is_swept[1:-1])) + 2:
        outwards = -forwards[after[vertex]] if is_swept[vertex] else forwards[before[vertex]]
        offsets_m[:, vertex] -= (offsets_m[:, vertex] @ outwards).min() * outwards
    return offsets_m, bool(row_m.any() and formation.half_width_m and normals[-1] @ axis < 0)


def _orient_normals(normals: Floats, route: slice, axis: Floats) -> Floats:
    """Return each leg's unit vector towards the left lanes, which each fold reverses."""
    cosines = (normals[:-1] * normals[1:]).sum(axis=1)
    turns = np.where(cosines < 0, -1, 1)
    within = slice(route.start, max(route.stop - 1, route.start))
    turns[within] = np.where(cosines[within] < _FOLD_COSINE, -1, 1)
    first = min(route.start, len(normals) - 1)

    def get_sides() -> Floats:
        sides = np.append(1.0, turns.cumprod())
        return sides if normals[0] @ axis >= 0 else -sides

    def reverse_turn(span: slice) -> None:
        if np.abs(cosines[span]).min(initial=1) < _MAX_FREE_COSINE:
            turns[span][np.abs(cosines[span]).argmin()] *= -1

    # Lanes leave the pads in their order. They should start the route on their own sides, and
    # return to the pads in order.
    if get_sides()[first] < 0:
        reverse_turn(slice(first))
    if get_sides()[-1] * normals[-1] @ axis < 0:
        reverse_turn(slice(max(route.stop - 1, first), None))
    return normals * get_sides()[:, None]
