"""A collision-free polyline between two points, with no timing and no formation."""

import math
from collections.abc import Sequence

from numpy.typing import ArrayLike

from wingline.errors import InputError, NoPlanError
from wingline.planning.cancellation import CancellationToken
from wingline.planning.collision_world import (
    build_world_from_obstacles,
    get_static_obstacle_indices,
)
from wingline.planning.context import PlanningContext
from wingline.planning.geometry import compute_path_clearance, compute_point_clearance
from wingline.planning.jit import FloatArray
from wingline.planning.obstacles import Obstacle, describe_obstacle
from wingline.planning.policy import Policy, load_policy
from wingline.planning.polylines import parse_points
from wingline.planning.routes.path_optimization import simplify_path
from wingline.planning.routes.path_planner import GoalUnreachableError, find_route
from wingline.planning.routes.search import search_route
from wingline.planning.scene import Bounds, ObjectiveWeights, SceneLimits
from wingline.planning.vector3 import as_vector
from wingline.settings import convert_validation_errors

_MAX_NAMED_OBSTACLES = 8
_SHORTCUT_MARGIN_M = 0.05
_MIN_CELLS = 100


def find_path(
    start_m: ArrayLike,
    goal_m: ArrayLike,
    obstacles: Sequence[Obstacle],
    bounds_m: ArrayLike,
    clearance_m: float,
    *,
    margin_m: float = 0.5,
    policy: Policy | None = None,
    max_cells: int | None = None,
    cancellation: CancellationToken | None = None,
) -> FloatArray:
    """Return the vertices of a polyline that keeps `clearance_m` from every static obstacle.

    `bounds_m` holds the minimum and maximum corners of the permitted box. The path is routed with
    `margin_m` of extra clearance (less if an endpoint has less), which is then spent on removing
    vertices. `policy` defaults to the shipped one. With `max_cells`, only a search of that many
    cells runs, which bounds the cost of an optional attempt. Raises `NoPlanError` with the reason.
    """
    start, goal = map(as_vector, parse_points([start_m, goal_m], "start_m and goal_m"))
    corners_m = parse_points(bounds_m, "bounds_m")
    if len(corners_m) != 2:
        raise InputError(f"bounds_m needs 2 corners, not {len(corners_m)}")
    with convert_validation_errors("bounds_m"):
        bounds = Bounds.model_validate({"min_m": corners_m[0], "max_m": corners_m[1]})
    if not (0 < clearance_m < math.inf and 0 <= margin_m < math.inf):
        raise InputError(f"clearance_m={clearance_m:g} must be > 0 and margin_m={margin_m:g} >= 0")
    if max_cells is not None and max_cells < _MIN_CELLS:
        raise InputError(f"max_cells={max_cells} must be at least {_MIN_CELLS}")
    if len(get_static_obstacle_indices(obstacles)) != len(obstacles):
        raise InputError("find_path has no timing, so no obstacle may have a track")

    world = build_world_from_obstacles(obstacles, bounds)
    cancellation = cancellation or CancellationToken()
    routing_clearance_m = clearance_m + margin_m
    for name, point_m in (("start", start), ("goal", goal)):
        if not bounds.contains_point(point_m):
            raise InputError(f"{name}_m {list(point_m)} is outside bounds_m")
        routing_clearance_m, index = compute_point_clearance(world, point_m, routing_clearance_m)
        if routing_clearance_m < clearance_m:
            reason = f"the {name} is within {clearance_m:g} m of {_get_name(obstacles, index)}"
            raise NoPlanError(reason, impossible=True)
    routing_clearance_m = max(routing_clearance_m - 1e-3, clearance_m)

    if max_cells is None or start == goal:
        # Unit dynamics give a 1 m turn radius, so that candidate routes are ranked by length.
        dynamics = dict.fromkeys(("speed_mps", "climb_rate_mps", "acceleration_mps2"), 1.0)
        limits = SceneLimits(**dynamics, clearance_m=routing_clearance_m, separation_m=0)
        context = PlanningContext(world, limits, ObjectiveWeights(), cancellation)
        try:
            points_m, _ = find_route(context, start, goal, policy or load_policy())
        except GoalUnreachableError as error:
            reason = f"every path is blocked by {_join_names(obstacles, error.blocking_primitives)}"
            raise NoPlanError(reason, impossible=routing_clearance_m == clearance_m) from None
    else:
        flag = cancellation.flag
        route_m, _ = search_route(world, start, goal, routing_clearance_m, max_cells, flag)
        cancellation.raise_if_cancelled()
        if route_m is None:
            raise NoPlanError(f"the search found no path in max_cells={max_cells:,}")
        points_m = route_m
    shortcut_clearance_m = min(clearance_m + _SHORTCUT_MARGIN_M, routing_clearance_m)
    points_m = simplify_path(world, points_m, shortcut_clearance_m)
    if (index := compute_path_clearance(world, points_m, clearance_m * (1 - 1e-5))[1]) >= 0:
        raise NoPlanError(f"the path is within {clearance_m:g} m of {_get_name(obstacles, index)}")
    return points_m


def _get_name(obstacles: Sequence[Obstacle], index: int) -> str:
    return obstacles[index].name or describe_obstacle(obstacles, index)


def _join_names(obstacles: Sequence[Obstacle], indices: list[int]) -> str:
    names = list(dict.fromkeys(_get_name(obstacles, index) for index in indices))
    omitted_count = len(names) - _MAX_NAMED_OBSTACLES
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(names[:_MAX_NAMED_OBSTACLES]) + suffix
