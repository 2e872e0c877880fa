"""Optimization of a collision-free route for length, collision risk and formation error."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from wingline.planning.collision_world import CollisionWorld
from wingline.planning.geometry import clamp_to_bounds, compute_path_clearance, is_segment_clear
from wingline.planning.jit import ZERO, FloatArray, IntArray, kernel
from wingline.planning.polylines import (
    compute_arc_lengths_m,
    compute_leg_lengths_m,
    interpolate_points,
)
from wingline.planning.routes.elastic_band import SPRING_COLUMN_COUNT, solve_equilibrium
from wingline.planning.routes.penalty_terms import RouteConstraints, collect_springs
from wingline.planning.vector3 import add, cross, get_row, norm, normalize, scale, set_row, sub

_COARSE_ITERATIONS, _FINE_ITERATIONS = 20, 8
_COARSE_LEG_FACTOR = 5  # in fine legs


class PinnedRoute(NamedTuple):
    points_m: FloatArray
    pinned_indices: IntArray  # of the start, the waypoints and the goal


def join_paths(paths_m: list[FloatArray]) -> PinnedRoute:
    """Concatenate `paths_m` into one route that is pinned at their endpoints."""
    points_m = np.vstack([paths_m[0][:1], *(path[1:] for path in paths_m)])
    return PinnedRoute(points_m, np.cumsum([0, *(len(path) - 1 for path in paths_m)]))


def simplify_path(world: CollisionWorld, points_m: FloatArray, clearance_m: float) -> FloatArray:
    """Shortcut a collision-free polyline from alternating ends, so that routes are comparable."""
    for parts in (1, 6, 6, 6):
        indices = np.arange((len(points_m) - 1) * parts, -1, -1) / parts
        points_m = interpolate_points(indices, np.arange(len(points_m)), points_m)
        points_m = points_m[_select_required_points(world, points_m, clearance_m)]
    return points_m


@kernel
def _select_required_points(
    world: CollisionWorld, points_m: FloatArray, clearance_m: float
) -> np.ndarray:
    is_required, last_required = np.ones(len(points_m), np.bool_), ZERO
    for index in range(1, len(points_m) - 1):
        a, b = get_row(points_m, last_required), get_row(points_m, index + 1)
        is_required[index] = not is_segment_clear(world, a, b, clearance_m)
        if is_required[index]:
            last_required = index
    return is_required


def _subdivide_route(route: PinnedRoute, leg_m: float) -> PinnedRoute:
    """Subdivide legs to `leg_m`, keeping all vertices: resampling could cross a thin obstacle."""
    parts = np.maximum(np.ceil(compute_leg_lengths_m(route.points_m) / leg_m), 1).astype(np.int64)
    corners = np.concatenate([[0], parts.cumsum()])
    points_m = interpolate_points(np.arange(corners[-1] + 1), corners, route.points_m)
    return PinnedRoute(points_m, corners[route.pinned_indices])


def _resample_route(route: PinnedRoute, leg_m: float) -> PinnedRoute:
    arc_lengths_m = compute_arc_lengths_m(route.points_m)
    paths_m = []
    for first, last in pairwise(route.pinned_indices):
        leg_count = max(round((arc_lengths_m[last] - arc_lengths_m[first]) / leg_m), 1)
        samples_m = np.linspace(arc_lengths_m[first], arc_lengths_m[last], leg_count + 1)
        paths_m.append(interpolate_points(samples_m, arc_lengths_m, route.points_m))
    return join_paths(paths_m)


@kernel
def _optimize_nodes(
    nodes: FloatArray, pins: IntArray, world: CollisionWorld, constraints: RouteConstraints,
    leg_m: float, is_uniform: bool, bend_m: float, iterations: int, cancel_flag: IntArray,
) -> None:  # fmt: skip
    """Move `nodes` in place, collecting the springs again after each iteration."""
    count = len(nodes)
    springs = np.empty((8 * count, SPRING_COLUMN_COUNT))
    nearby = np.empty(len(world.primitives), np.int64)
    max_moves_m, legs_m = np.full(count, leg_m / 2), np.full(count - 1, leg_m)
    moved, target_m = nodes.copy(), constraints.clearance_m + 0.8 * constraints.margin_m
    for _ in range(iterations):
        spring_count = collect_springs(springs, nodes, max_moves_m, world, constraints, nearby)
        if spring_count > len(springs):
            springs = np.empty((2 * spring_count, SPRING_COLUMN_COUNT))
            collect_springs(springs, nodes, max_moves_m, world, constraints, nearby)
        for leg in range(0 if is_uniform else count - 1):
            legs_m[leg] = max(norm(sub(get_row(nodes, leg + 1), get_row(nodes, leg))), leg_m / 8)
        moves = solve_equilibrium(nodes, legs_m, pins, bend_m, springs[:spring_count], leg_m / 10)
        for pin in pins:
            set_row(moves, pin, (0.0, 0.0, 0.0))
        # Half the clearance is enough for the springs' normals to point outwards.
        fraction, min_m = 2.0, 0.0
        while fraction > 0.01 and min_m < constraints.clearance_m / 2:
            fraction /= 2
            for node in range(count):
                position = add(get_row(nodes, node), scale(get_row(moves, node), fraction))
                set_row(moved, node, clamp_to_bounds(world, position))
            min_m = compute_path_clearance(world, moved, target_m)[0]
        lateral_m = 0.0
        for node in range(count):
            following, previous = min(node + 1, count - 1), max(node - 1, 0)
            tangent = normalize(sub(get_row(moved, following), get_row(moved, previous)))
            lateral_m = max(lateral_m, norm(cross(get_row(moves, node), tangent)))
            max_moves_m[node] = leg_m / 4 + 1.2 * norm(get_row(moves, node))
            if min_m >= constraints.clearance_m / 2:
                set_row(nodes, node, get_row(moved, node))
        is_clear = min_m >= target_m or not is_uniform
        has_converged = fraction == 1 and lateral_m < leg_m / 4 and is_clear
        if has_converged or cancel_flag[0]:
            break


def optimize_route(
    world: CollisionWorld,
    route: PinnedRoute,
    constraints: RouteConstraints,
    leg_m: float,
    bend_m: float,
    cancel_flag: IntArray,
) -> PinnedRoute:
    """Return a short, smooth, unverified route near `route`, with legs of about `leg_m`."""
    coarse_leg_m = _COARSE_LEG_FACTOR * leg_m
    coarse = _subdivide_route(route, coarse_leg_m)
    _optimize_nodes(
        *coarse, world, constraints, coarse_leg_m, False, bend_m, _COARSE_ITERATIONS, cancel_flag
    )
    fine = _resample_route(coarse, leg_m)
    _optimize_nodes(*fine, world, constraints, leg_m, True, bend_m, _FINE_ITERATIONS, cancel_flag)
    return fine
