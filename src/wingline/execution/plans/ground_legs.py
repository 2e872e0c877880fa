"""Where a formation in the air can take off from, or land."""

import math
from collections.abc import Iterator

import numpy as np

from wingline.errors import NoPlanError
from wingline.execution.plan_limits import FlightLimits
from wingline.execution.plan_verification import find_blocked_legs, find_close_pairs
from wingline.execution.plans.keyframes import Keyframes
from wingline.geo.airspace import AirspaceMap
from wingline.geo.airspace.airspace_map import list_search_offsets_m
from wingline.geo.arrays import Floats

_SPREAD_FACTORS = 1.5, 3.0  # Of the separation, for each step in altitude.
_SPREAD_HEADING_COUNT = 8


def find_ground_columns(
    positions_m: Floats, limits: FlightLimits, airspace: AirspaceMap
) -> tuple[Floats, Floats]:
    """Return positions that the vehicles reach on level legs, and the pads under them.

    The formation moves as little as possible, and spreads out if one vehicle is above another.
    Raises `NoPlanError` if no clear columns are within 200 m.
    """
    layouts_m = list(_generate_layouts_m(positions_m, limits))
    for offset_m in np.concatenate(list_search_offsets_m()):
        for layout_m in layouts_m:
            tops_m = layout_m + offset_m
            pads_m = np.column_stack([tops_m[:, :2], airspace.sample_ground_m(tops_m)])
            legs_m = np.stack([positions_m, tops_m, pads_m], axis=1)
            if not find_blocked_legs(legs_m, airspace, np.array([False, True])).any():
                return tops_m, pads_m
    position = ", ".join(f"{value:.0f}" for value in positions_m[0])
    raise NoPlanError(f"no vertical take-off or landing is clear within 200 m of ({position})")


def append_ground_legs(
    keyframes: Keyframes, limits: FlightLimits, airspace: AirspaceMap
) -> Keyframes:
    """Return `keyframes`, followed by a landing as near to their end as possible."""
    tops_m, pads_m = find_ground_columns(keyframes.positions_m[:, -1], limits, airspace)
    approach = Keyframes.from_positions(tops_m[:, None], limits.speed_mps)
    return keyframes.concatenate(approach).append_landing(pads_m)


def _generate_layouts_m(positions_m: Floats, limits: FlightLimits) -> Iterator[Floats]:
    """Yield arrangements at the same altitudes in which no vehicle is above another."""
    separation_m = limits.keyframe_separation_m

    def is_spread(layout_m: Floats) -> bool:
        return not any(find_close_pairs(np.stack([layout_m * [1, 1, 0]] * 2, axis=1), separation_m))

    if is_spread(positions_m):
        yield positions_m
        return
    ranks = positions_m[:, 2].round(1).argsort(kind="stable").argsort()
    for factor in _SPREAD_FACTORS:
        for angle_rad in np.linspace(0, math.tau, _SPREAD_HEADING_COUNT, endpoint=False):
            step_m = factor * separation_m * np.array([math.cos(angle_rad), math.sin(angle_rad), 0])
            layout_m = positions_m + np.outer(ranks - ranks[0], step_m)
            moves_m = np.stack([positions_m, layout_m], axis=1)
            if is_spread(layout_m) and not any(
                find_close_pairs(moves_m, limits.gating_separation_m)
            ):
                yield layout_m
