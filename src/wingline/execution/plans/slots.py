"""The slots of a rigid formation along a centerline, from the pads and back."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wingline.execution.flight_plan import STEP_S
from wingline.execution.plan_limits import FlightLimits
from wingline.execution.plan_verification import find_close_pairs, find_column_legs
from wingline.execution.plans.keyframes import compute_distances_m, list_runs
from wingline.execution.plans.smoothing import compute_moving_average
from wingline.geo.arrays import Floats
from wingline.planning.formation import compute_slot_errors_m, rotate_offsets

_SLOT_TOLERANCE_M = 0.5
_MIN_CRUISE_S = 2.0
_MIN_LEG_M = 0.01
_MIN_TURN_RADIUS_M = 10.0
_TURN_RADIUS_FACTOR = 0.75  # Of the formation's radius.
_HEADING_COUNT = 72
_MIN_GATHER_M = 20.0
_GATHER_SEPARATION_FACTORS = 1.25, 1.1, 1.03  # More slack lets gating run faster.


def compute_track_headings_rad(centerline_m: Floats) -> Floats:
    """Return the unwrapped direction of the leg to each point, anticlockwise from east."""
    moves_m = np.diff(centerline_m, axis=0) @ [1, 1j, 0]
    legs = np.flatnonzero(np.abs(moves_m) > _MIN_LEG_M)
    if not legs.size:
        return np.zeros(len(centerline_m))
    indices = np.minimum(legs.searchsorted(np.arange(len(centerline_m)) - 1), len(legs) - 1)
    return np.unwrap(np.angle(moves_m[legs]))[indices]


def compute_smooth_step(fractions: Floats) -> Floats:
    """Return a curve from 0 to 1 with no slope at either end; constant outside them."""
    fractions = np.clip(fractions, 0, 1)
    return fractions**2 * (3 - 2 * fractions)


class SlotLayout(NamedTuple):
    """A formation along its centerline. Offsets are east + north * 1j, by vehicle and keyframe."""

    slot_offsets_m: NDArray[np.complex128]
    pad_offsets_m: NDArray[np.complex128]
    left_directions: NDArray[np.complex128]
    weights: Floats  # 0 over the pads, and 1 in the slots.

    def compute_offsets_m(self, shifts_m: Floats | float, scales: Floats | float = 1.0) -> Floats:
        """Return the offsets as east, north and 0, with the slots shifted left and then scaled."""
        formed_m = (self.slot_offsets_m + shifts_m * self.left_directions) * scales
        offsets_m = self.pad_offsets_m + self.weights * (formed_m - self.pad_offsets_m)
        return np.stack([offsets_m.real, offsets_m.imag, np.zeros(offsets_m.shape)], axis=-1)


def build_slot_layout(
    centerline_m: Floats, slots_m: Floats, pads_m: Floats, limits: FlightLimits, turn_factor: float
) -> SlotLayout:
    """Turn the slots with the centerline. `turn_factor` scales the distance that a turn takes."""
    distances_m, headings_rad = (
        compute_distances_m(centerline_m),
        compute_track_headings_rad(centerline_m),
    )
    radius_m = float(np.hypot(*slots_m[:, :2].T).max())
    # The formation turns when its centroid, and not its leader, reaches a corner.
    headings_rad = np.interp(distances_m + slots_m[:, 0].mean(), distances_m, headings_rad)
    turn_radius_m = turn_factor * max(_TURN_RADIUS_FACTOR * radius_m, _MIN_TURN_RADIUS_M)
    for _ in range(2):
        headings_rad = compute_average_along(headings_rad, distances_m, turn_radius_m)

    # Next to the pads, the vehicles move between two layouts while both turn as one. That is done
    # in a short distance, because a formation that faces off its track has to fly slowly.
    pad_offsets_m = (pads_m - centerline_m[0]) * [1, 1, 0]
    gather_m = np.clip(distances_m[-1] / 2, _MIN_LEG_M, max(radius_m, _MIN_GATHER_M))
    is_outbound = distances_m <= distances_m[-1] / 2
    weights = compute_smooth_step(np.minimum(distances_m, distances_m[-1] - distances_m) / gather_m)
    turns_rad = [
        _select_pad_turn_rad(slots_m, pad_offsets_m, rad, limits) for rad in headings_rad[[0, -1]]
    ]
    pad_headings_rad = np.where(is_outbound, *(headings_rad[[0, -1]] + turns_rad))
    forwards = np.exp(1j * (headings_rad + np.where(is_outbound, *turns_rad) * (1 - weights)))
    return SlotLayout(
        np.asarray(np.outer(slots_m @ [1, 1j, 0], forwards), complex),
        np.outer(pad_offsets_m @ [1, 1j, 0], forwards * np.exp(-1j * pad_headings_rad)),
        1j * forwards,
        weights,
    )


def find_cruise_intervals_s(
    positions_m: Floats, slots_m: Floats | None
) -> tuple[tuple[float, float], ...]:
    """Return the intervals of progress in which every vehicle of a trajectory is in its slot."""
    if slots_m is None:
        return ()
    is_formed = compute_slot_errors_m(positions_m, slots_m).max(axis=0) < _SLOT_TOLERANCE_M
    is_formed &= ~np.append(find_column_legs(positions_m, has_takeoff=True).any(axis=0), True)
    intervals_s = [(first * STEP_S, (last - 1) * STEP_S) for first, last in list_runs(is_formed)]
    return tuple((start, end) for start, end in intervals_s if end - start >= _MIN_CRUISE_S)


def measure_cruise_fraction(
    positions_m: Floats, intervals_s: tuple[tuple[float, float], ...]
) -> float:
    """Return the fraction of the leader's distance on the map that is within `intervals_s`."""
    distances_m = compute_distances_m(positions_m[0])
    knots = np.round(np.reshape(intervals_s, (-1, 2)) / STEP_S).astype(np.intp)
    return float(np.diff(distances_m[knots]).sum() / max(distances_m[-1], _MIN_LEG_M))


def _select_pad_turn_rad(
    slots_m: Floats, pad_offsets_m: Floats, track_rad: float, limits: FlightLimits
) -> float:
    """Return the smallest turn from `track_rad` after which each slot is reached from its pad."""
    starts_m = pad_offsets_m + slots_m * [0, 0, 1]
    min_separation_m = limits.keyframe_separation_m
    turns_rad = np.linspace(-math.pi, math.pi, _HEADING_COUNT, endpoint=False).tolist()
    for factor in _GATHER_SEPARATION_FACTORS:
        for turn_rad in sorted(turns_rad, key=abs):
            moves_m = np.stack([starts_m, rotate_offsets(slots_m, track_rad + turn_rad)], axis=1)
            if not any(find_close_pairs(moves_m, factor * min_separation_m)):
                return turn_rad
    return 0.0


def compute_average_along(values: Floats, distances_m: Floats, radius_m: float) -> Floats:
    """Return the moving average of `values`, which are constant beyond their ends."""
    knots_m, indices = np.unique(distances_m.round(6), return_index=True)
    knots_m = np.concatenate([[-2 * radius_m], knots_m, [knots_m[-1] + 2 * radius_m]])
    points = np.pad(values[indices], 1, mode="edge")[None, :, None]
    radii_m = np.full(len(distances_m), radius_m)
    return compute_moving_average(distances_m, radii_m, knots_m, points)[0, :, 0]
