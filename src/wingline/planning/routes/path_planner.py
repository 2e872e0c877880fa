"""The leader's route around static obstacles: from the policy, with the search as fallback."""

import math
from itertools import pairwise

import numpy as np

from wingline.errors import NoPlanError
from wingline.planning.collision_world import CollisionWorld
from wingline.planning.context import PlanningContext, RouteRequest
from wingline.planning.geometry import compute_point_clearance, is_segment_clear
from wingline.planning.jit import FloatArray
from wingline.planning.policy import ConstantGainPolicy, Policy
from wingline.planning.polylines import compute_leg_lengths_m, compute_path_length_m
from wingline.planning.potential_field import run_policy_rollout
from wingline.planning.routes.path_optimization import simplify_path
from wingline.planning.routes.search import search_route
from wingline.planning.vector3 import Vector

_MAX_CELLS = 1_500_000
# A policy route this much longer than the straight line is compared with the search's route.
_MAX_UNCHECKED_STRETCH = 1.03
_MIN_IMPROVEMENT_FACTOR = 1.04


class GoalUnreachableError(NoPlanError):
    """The search proved that `blocking_primitives` separate the start from the goal."""

    def __init__(self, blocking_primitives: list[int]) -> None:
        super().__init__("obstacles block every path", impossible=True)
        self.blocking_primitives = blocking_primitives


def find_route(
    context: PlanningContext,
    start_m: Vector,
    goal_m: Vector,
    policy: Policy | ConstantGainPolicy | None,
    is_search_enabled: bool = True,
) -> tuple[FloatArray, str]:
    """Return a collision-free polyline and its stage name, or raise `NoPlanError`."""
    world, clearance_m = context.world, context.clearance_m
    if is_segment_clear(world, start_m, goal_m, clearance_m):
        return np.array([start_m, goal_m]), "straight"
    if policy:
        points_m, has_arrived = run_policy_rollout(world, start_m, goal_m, clearance_m, policy)
        if has_arrived:
            points_m = simplify_path(world, points_m, clearance_m)
            cost_m = _compute_cost_m(context, points_m)
            if is_search_enabled and cost_m > _MAX_UNCHECKED_STRETCH * math.dist(start_m, goal_m):
                other_m = _run_quick_search(context, start_m, goal_m, clearance_m)
                other_cost_m = math.inf if other_m is None else _compute_cost_m(context, other_m)
                if other_m is not None and other_cost_m * _MIN_IMPROVEMENT_FACTOR < cost_m:
                    return other_m, "search"
            return points_m, "policy"
        if not is_search_enabled:
            raise NoPlanError(f"the policy stalled at {points_m[-1].round().tolist()}")
    return _run_full_search(context, start_m, goal_m), "search"


def _compute_cost_m(context: PlanningContext, points_m: FloatArray) -> float:
    """Return the length, plus the distance equivalent to the time lost at corners."""
    lengths_m = np.maximum(compute_leg_lengths_m(points_m), 1e-9)
    directions = np.diff(points_m, axis=0) / lengths_m[:, None]
    corners_m = context.turn_radius_m / 2 * compute_path_length_m(directions)
    return compute_path_length_m(points_m) + corners_m


def _get_quick_cell_limit(world: CollisionWorld) -> int:
    return 20_000 + 20 * len(world.primitives)


def _run_quick_search(
    context: PlanningContext, start_m: Vector, goal_m: Vector, clearance_m: float
) -> FloatArray | None:
    """Return the route found within a small cell limit, or None."""
    world, flag = context.world, context.cancellation.flag
    max_cells = _get_quick_cell_limit(world)
    route_m, _ = search_route(world, start_m, goal_m, clearance_m, max_cells, flag)
    return None if route_m is None else simplify_path(world, route_m, clearance_m)


def _run_full_search(context: PlanningContext, start_m: Vector, goal_m: Vector) -> FloatArray:
    """Search from each end in turn: an enclosed endpoint is quick to prove only from inside."""
    world, clearance_m = context.world, context.clearance_m
    quick = _get_quick_cell_limit(world)
    for order, max_cells in ((1, quick), (-1, quick), (1, max(_MAX_CELLS, quick))):
        first_m, last_m = (start_m, goal_m)[::order]
        route_m, blocking_primitives = search_route(
            world, first_m, last_m, clearance_m, max_cells, context.cancellation.flag
        )
        context.cancellation.raise_if_cancelled()
        if route_m is not None:
            return simplify_path(world, np.ascontiguousarray(route_m[::order]), clearance_m)
        if blocking_primitives is not None:
            raise GoalUnreachableError(blocking_primitives)
    raise NoPlanError(f"the search was inconclusive at its limit of {max_cells:,} cells")


def find_wide_routes(context: PlanningContext, request: RouteRequest) -> list[FloatArray] | None:
    """Return a path between consecutive route points, with clearance for the formation's width.

    The clearance is reduced to that of a path's endpoints. Returns None if a search fails.
    """
    half_width_m = max(abs(offsets[:, 1]).max() for offsets in request.unique_slot_offsets_m)
    wide_m = context.clearance_m + 1.05 * half_width_m
    paths_m = []
    for ends_m in pairwise(request.route_points_m):
        available_m = min(compute_point_clearance(context.world, end, wide_m)[0] for end in ends_m)
        path_m = _run_quick_search(context, *ends_m, max(0.999 * available_m, context.clearance_m))
        if path_m is None:
            return None
        paths_m.append(path_m)
    return paths_m
