"""Spirals for legs that are steeper than the climb angle allows."""

import math
from itertools import pairwise

import numpy as np

from wingline.planning.context import PlanningContext
from wingline.planning.geometry import compute_path_clearance
from wingline.planning.jit import FloatArray

_POINTS_PER_TURN = 24


def insert_spirals(context: PlanningContext, points_m: FloatArray, max_slope: float) -> FloatArray:
    """Replace each leg steeper than `max_slope` with a spiral, where one is collision-free."""
    legs_m = (_build_spiral(context, a, b, max_slope)[1:] for a, b in pairwise(points_m))
    return np.vstack([points_m[:1], *legs_m])


def _build_spiral(
    context: PlanningContext, a: FloatArray, b: FloatArray, max_slope: float
) -> FloatArray:
    run_m, min_run_m = math.dist(a[:2], b[:2]), abs(b[2] - a[2]) / max_slope
    world, clearance_m = context.world, context.clearance_m
    for turn_count in (1, 2, 4, 8, 16, 32) if run_m < min_run_m else ():
        fraction = np.linspace(0, 1, turn_count * _POINTS_PER_TURN + 1)
        angle_rad = 2 * np.pi * turn_count
        circle_m = (np.exp(1j * angle_rad * fraction) - 1) * 1.1 * min_run_m / angle_rad
        for side in range(8):
            offsets_m = circle_m * 1j ** (side / 2)
            points_m = a + np.outer(fraction, b - a)
            points_m[:-1, :2] += np.column_stack([offsets_m.real, offsets_m.imag])[:-1]
            is_inside = (points_m >= world.min_m).all() and (points_m <= world.max_m).all()
            if is_inside and compute_path_clearance(world, points_m, clearance_m)[1] < 0:
                return points_m
    return np.array([a, b])
