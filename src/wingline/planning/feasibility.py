"""Checks, made before planning, that prove that no plan can exist."""

import math
from collections.abc import Iterator

import numpy as np

from wingline.planning.collision_world import describe_primitive
from wingline.planning.context import PLANNER_TOLERANCE, PlanningContext
from wingline.planning.formation import (
    compute_slot_offsets,
    describe_separation_violation,
    get_vehicle_name,
)
from wingline.planning.geometry import clamp_to_bounds, compute_point_clearance
from wingline.planning.obstacles import describe_obstacle
from wingline.planning.scene import Scene
from wingline.planning.trajectories.follower_paths import compute_formation_radius_m
from wingline.planning.trajectories.headings import HEADING_STEP_RAD, fit_formation_heading
from wingline.planning.vector3 import as_vector
from wingline.planning.verifier import VERIFIER_TOLERANCE, DynamicObstacle

_MAX_NAMED_OBSTACLES = 3


def find_infeasibility_reasons(
    context: PlanningContext, dynamic_obstacles: list[DynamicObstacle], scene: Scene
) -> Iterator[str]:
    limits = scene.limits
    starts_m = scene.get_start_positions_m()
    starts = {f"the start of {get_vehicle_name(i)}": as_vector(p) for i, p in enumerate(starts_m)}
    waypoints = {f"waypoint {i}": point.position_m for i, point in enumerate(scene.waypoints)}
    for name, position_m in ({"the goal": scene.goal_m} | starts | waypoints).items():
        if abs(np.subtract(clamp_to_bounds(context.world, position_m), position_m)).max() > 1e-6:
            yield f"{name} is outside the bounds"
        distance_m, primitive = compute_point_clearance(
            context.world, position_m, context.clearance_m
        )
        if primitive >= 0:
            label = describe_primitive(scene, primitive)
            yield f"{name} is {_describe_proximity(scene, distance_m, label)}"
    for obstacle in dynamic_obstacles:
        initial_m = obstacle.interpolate_positions(np.zeros(1))
        gaps_m = np.linalg.norm(starts_m - initial_m, axis=1) - obstacle.radius_m
        goal_gap_m = math.dist(obstacle.positions_m[-1], scene.goal_m) - obstacle.radius_m
        label = describe_obstacle(scene.obstacles, obstacle.index_in_scene)
        if gaps_m.min() < context.clearance_m:
            name = list(starts)[gaps_m.argmin()]
            yield f"{name} is {_describe_proximity(scene, gaps_m.min(), label)}"
        if goal_gap_m < context.clearance_m:
            yield f"the goal is {_describe_proximity(scene, goal_gap_m, label)}, at its track's end"
    separation_m = limits.separation_m * (1 - PLANNER_TOLERANCE)
    if scene.starts_m and (
        pair := describe_separation_violation(starts_m, separation_m, limits.vertical_scale)
    ):
        yield f"at the start, {pair}"
    for index, velocity_mps in enumerate(scene.velocities_mps or ()):
        speed_ratio = math.hypot(*velocity_mps) / limits.speed_mps
        if max(speed_ratio, abs(velocity_mps[2]) / limits.climb_rate_mps) > 1 + VERIFIER_TOLERANCE:
            yield f"{get_vehicle_name(index)} starts faster than speed_mps or climb_rate_mps"
    yield from _check_formation_at_goal(context, scene)


def _describe_proximity(scene: Scene, distance_m: float, label: str) -> str:
    if distance_m <= 0:
        return f"inside {label}"
    clearance_m = scene.limits.clearance_m
    return f"{distance_m:.4g} m from {label}, within the clearance of {clearance_m:g} m"


def _check_formation_at_goal(context: PlanningContext, scene: Scene) -> Iterator[str]:
    offsets_m = compute_slot_offsets(scene.final_formation)
    deficit_m, _, vehicle, primitive = fit_formation_heading(
        context.world, scene.goal_m, offsets_m, 0.0, context.clearance_m
    )
    # Between two sampled headings, no slot gains more clearance than this.
    if deficit_m > compute_formation_radius_m(offsets_m) * HEADING_STEP_RAD / 2:
        reason = "outside the bounds"
        if primitive >= 0:
            reason = f"too near {describe_primitive(scene, primitive)}"
        name = get_vehicle_name(vehicle)
        yield f"the formation does not fit at the goal at any heading: at best, {name} is {reason}"


def describe_blocking_obstacles(scene: Scene, primitives: list[int]) -> str:
    names = [describe_primitive(scene, index) for index in primitives[:_MAX_NAMED_OBSTACLES]]
    if len(primitives) > len(names):
        names.append(f"{len(primitives) - len(names)} more")
    clearance_m = scene.limits.clearance_m
    return f"with a clearance of {clearance_m:g} m, every path is closed by {', '.join(names)}"
