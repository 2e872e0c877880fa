"""What remains to be flown, and how an update changes it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import TypeAdapter

from wingline.errors import InputError
from wingline.planning.cancellation import CancellationToken
from wingline.planning.collision_world import build_collision_world, get_static_obstacle_indices
from wingline.planning.context import PlanningContext
from wingline.planning.formation import Slot, compute_slot_offsets, get_vehicle_name
from wingline.planning.jit import FloatArray
from wingline.planning.obstacles import Obstacle, Point, Sphere
from wingline.planning.polylines import parse_dropped_vehicles, parse_points
from wingline.planning.replanning.constraints import ReplanConstraints, build_replan_constraints
from wingline.planning.scene import Scene
from wingline.planning.verifier import DynamicObstacle, extract_dynamic_obstacles
from wingline.settings import convert_validation_errors

_OBSTACLES = TypeAdapter(dict[str, list[Obstacle]])
_CAPTURE_S, _MIN_CAPTURE_RADIUS_M = 0.5, 2.5
_MIN_RADIUS_M = 1e-3


class FleetState(NamedTuple):
    """One row for each vehicle, at `time_s` on the flight's clock."""

    time_s: float
    positions_m: FloatArray
    velocities_mps: FloatArray


@dataclass(frozen=True, eq=False)
class ReplanTask:
    """The current goal, obstacles, waypoints and vehicles. Tracks are on the flight's clock.

    The scene's start is not used. Its last obstacles are the keep-out spheres of the dropped
    vehicles whose position is known.
    """

    scene: Scene
    context: PlanningContext
    dynamic_obstacles: list[DynamicObstacle]
    vehicle_names: list[str]
    dropped_vehicles: dict[str, Sphere | None] = field(default_factory=dict)
    passed_waypoint_count: int = 0

    @cached_property
    def constraints(self) -> ReplanConstraints:
        return build_replan_constraints(self.context, self.dynamic_obstacles)

    @cached_property
    def static_obstacle_indices(self) -> list[int]:
        return get_static_obstacle_indices(self.scene.obstacles)

    @cached_property
    def waypoints_m(self) -> FloatArray:
        return np.array([point.position_m for point in self.scene.waypoints], float).reshape(-1, 3)

    @cached_property
    def user_obstacles(self) -> list[Obstacle]:
        sphere_count = sum(sphere is not None for sphere in self.dropped_vehicles.values())
        return self.scene.obstacles[: len(self.scene.obstacles) - sphere_count]

    def get_keep_out_sphere(self, primitive: int) -> Sphere | None:
        """Return the obstacle at index `primitive` if it is a dropped vehicle's sphere."""
        index = self.static_obstacle_indices[primitive] - len(self.user_obstacles)
        return [*filter(None, self.dropped_vehicles.values())][index] if index >= 0 else None

    @property
    def capture_radius_m(self) -> float:
        """The radius within which a waypoint that is about to be missed counts as passed."""
        return max(_CAPTURE_S * self.scene.limits.speed_mps, _MIN_CAPTURE_RADIUS_M)


def create_replan_task(scene: Scene, cancellation: CancellationToken) -> ReplanTask:
    world, dynamic_obstacles = build_collision_world(scene), extract_dynamic_obstacles(scene)
    context = PlanningContext(world, scene.limits, scene.weights, cancellation)
    names = list(map(get_vehicle_name, range(scene.vehicle_count)))
    return ReplanTask(scene, context, dynamic_obstacles, names)


def update_replan_task(
    task: ReplanTask,
    goal_m: Point | None,
    obstacles: Sequence[Obstacle | dict[str, Any]] | None,
    dropped_vehicles: Mapping[str, ArrayLike | None] | None,
) -> ReplanTask:
    """Return the task with these changes, or the same object if they change nothing."""
    scene, names, dropped = task.scene, task.vehicle_names, task.dropped_vehicles
    changes: dict[str, Any] = {}
    if goal_m is not None:
        goal_m = tuple(parse_points([goal_m], "goal_m")[0])  # type: ignore[assignment]
        if goal_m != scene.goal_m:
            changes["goal_m"] = goal_m
    user_obstacles = task.user_obstacles
    if obstacles is not None:
        with convert_validation_errors("the update"):
            user_obstacles = _OBSTACLES.validate_python({"obstacles": obstacles})["obstacles"]
    if dropped_vehicles:
        dropped = dropped | _build_keep_out_spheres(task, dropped_vehicles)
        names = [name for name in names if name not in dropped]
        if not names:
            raise InputError("dropped_vehicles must leave at least one vehicle")
    if dropped != task.dropped_vehicles or (
        user_obstacles is not task.user_obstacles and user_obstacles != task.user_obstacles
    ):
        changes["obstacles"] = [*user_obstacles, *filter(None, dropped.values())]
    if names != task.vehicle_names:
        changes |= _remove_slots(scene, list(map(task.vehicle_names.index, names)))
    if not changes:
        return task

    with convert_validation_errors("the update"):
        changes |= {"starts_m": None, "velocities_mps": None}
        scene = Scene.model_validate(dict(scene) | changes)
    context, dynamic_obstacles = task.context, extract_dynamic_obstacles(scene)
    static = [scene.obstacles[index] for index in get_static_obstacle_indices(scene.obstacles)]
    if static != [task.scene.obstacles[index] for index in task.static_obstacle_indices]:
        context = replace(context, world=build_collision_world(scene))
    return ReplanTask(scene, context, dynamic_obstacles, names, dropped, task.passed_waypoint_count)


def has_removed_obstacles(previous: ReplanTask, task: ReplanTask) -> bool:
    """Return whether an obstacle was removed or changed, which may allow a shorter route."""
    remaining = iter(task.scene.obstacles)
    return not all(obstacle in remaining for obstacle in previous.scene.obstacles)


def remove_passed_waypoints(task: ReplanTask, count: int) -> ReplanTask:
    """Drop the first `count` waypoints, and adopt the last formation that they set."""
    formation = task.scene.formation
    for waypoint in task.scene.waypoints[:count]:
        formation = waypoint.formation or formation
    scene = task.scene.model_copy(
        update={"waypoints": task.scene.waypoints[count:], "formation": formation}
    )
    return replace(task, scene=scene, passed_waypoint_count=task.passed_waypoint_count + count)


def _build_keep_out_spheres(
    task: ReplanTask, dropped_vehicles: Mapping[str, ArrayLike | None]
) -> dict[str, Sphere | None]:
    """Size each sphere so that keeping the clearance from it keeps the separation."""
    limits = task.scene.limits
    radius_m = max(limits.separation_m / limits.vertical_scale - limits.clearance_m, _MIN_RADIUS_M)
    spheres: dict[str, Sphere | None] = {}
    for name, position_m in parse_dropped_vehicles(dropped_vehicles).items():
        if name not in task.vehicle_names and name not in task.dropped_vehicles:
            raise InputError(f"dropped_vehicles: no vehicle is named {name[:80]!r}")
        spheres[name] = None
        if position_m is not None:
            with convert_validation_errors(f"dropped_vehicles[{name!r}]"):
                spheres[name] = Sphere.model_validate(
                    {"name": name, "center_m": position_m, "radius_m": radius_m}
                )
    return spheres


def _remove_slots(scene: Scene, indices: list[int]) -> dict[str, Any]:
    """Retain the vehicles at `indices`, with their relative positions; the first is the leader."""

    def rebase_slots(formation: list[Slot]) -> list[Slot]:
        offsets_m = compute_slot_offsets(formation)[indices]
        return [
            Slot(angle_deg=math.degrees(math.atan2(y, x)), distance_m=math.hypot(x, y), up_m=z)
            for x, y, z in (offsets_m[1:] - offsets_m[0]).tolist()
        ]

    waypoints = [
        point.model_copy(update={"formation": rebase_slots(point.formation)})
        if point.formation
        else point
        for point in scene.waypoints
    ]
    return {"formation": rebase_slots(scene.formation), "waypoints": waypoints}
