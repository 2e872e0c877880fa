"""The verifier: checks every rule exactly, between knots too."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from wingline.errors import InputError
from wingline.planning.collision_world import (
    CollisionWorld,
    build_collision_world,
    describe_primitive,
)
from wingline.planning.formation import compute_slot_errors_m, compute_slot_offsets
from wingline.planning.geometry import compute_path_clearance
from wingline.planning.jit import FloatArray, leaf_kernel
from wingline.planning.obstacles import describe_obstacle
from wingline.planning.plans import Plan, Trajectory, Verdict, Violation
from wingline.planning.polylines import interpolate_points
from wingline.planning.scene import Scene
from wingline.planning.trajectory_metrics import (
    MAX_CORNER_CUT_M,
    KinematicPeaks,
    compute_closest_approach,
    compute_fleet_separations,
    measure_trajectory_peaks,
)
from wingline.planning.vector3 import (
    Vector,
    as_vector,
    compute_nearest_fraction,
    get_row,
    lerp,
    norm,
    sub,
)

ARRIVAL_TOLERANCE_M = 0.5
VERIFIER_TOLERANCE = 1e-3  # relative, on every limit
MOVING_CLEARANCE_RULE = "moving clearance"
POSITION_RULES = frozenset({"start", "goal", "formation at the goal", "waypoint"})


class DynamicObstacle(NamedTuple):
    index_in_scene: int
    radius_m: float
    times_s: FloatArray
    positions_m: FloatArray

    def interpolate_positions(self, times_s: FloatArray) -> FloatArray:
        return interpolate_points(times_s, self.times_s, self.positions_m)


class _ClosestApproach(NamedTuple):
    distance_m: float
    label: str
    time_s: float


def extract_dynamic_obstacles(scene: Scene) -> list[DynamicObstacle]:
    return [
        DynamicObstacle(index, o.radius_m, np.array(o.track.times_s), np.array(o.track.positions_m))
        for index, o in enumerate(scene.obstacles)
        if o.type == "sphere" and o.track
    ]


def verify(scene: Scene, plan: Plan) -> Verdict:
    """Check a plan from any source against `scene`."""
    if len(plan.vehicles) != scene.vehicle_count:
        counts = f"{len(plan.vehicles)} vehicles, and the scene {scene.vehicle_count}"
        raise InputError(f"the plan has {counts}")
    world, dynamic_obstacles = build_collision_world(scene), extract_dynamic_obstacles(scene)
    return verify_trajectories(world, dynamic_obstacles, scene, plan.vehicles, VERIFIER_TOLERANCE)


def verify_trajectories(
    world: CollisionWorld,
    dynamic_obstacles: list[DynamicObstacle],
    scene: Scene,
    vehicles: list[Trajectory],
    tolerance: float,
) -> Verdict:
    limits = scene.limits
    violations = list(_find_position_violations(scene, vehicles))
    violations += _find_kinematic_violations(scene, vehicles, tolerance)
    static = _find_closest_static(world, scene, vehicles)
    approaches = (_find_closest_dynamic(item, scene, vehicles) for item in dynamic_obstacles)
    dynamic = min(approaches, default=None)
    pair = _find_closest_pair(vehicles, 1.0)
    scale = limits.vertical_scale
    downwash = _find_closest_pair(vehicles, scale) if limits.vertical_separation_m else None
    for rule, nearest, limit_m in (
        ("clearance", static, limits.clearance_m),
        (MOVING_CLEARANCE_RULE, dynamic, limits.clearance_m),
        ("separation", pair, limits.separation_m),
        ("downwash", downwash, limits.separation_m),
    ):
        if nearest and nearest.distance_m < max(limit_m * (1 - tolerance), 1e-9):
            detail = f"{max(nearest.distance_m, 0):.4g} m apart, under the limit of {limit_m:g} m,"
            if rule == "downwash":
                detail = "in each other's downwash"
            message = f"{nearest.label} are {detail} near {nearest.time_s:.1f} s"
            violations.append(Violation(rule, message))
    clearance_m = min((float(item.distance_m) for item in (static, dynamic) if item), default=None)
    return Verdict(violations, clearance_m, pair.distance_m if pair else None)


def _find_position_violations(scene: Scene, vehicles: list[Trajectory]) -> Iterator[Violation]:
    starts_m = np.array([vehicle.positions_m[0] for vehicle in vehicles])
    ends_m = np.array([vehicle.positions_m[-1] for vehicle in vehicles])
    offsets_m = compute_slot_offsets(scene.final_formation)
    slot_errors_m = compute_slot_errors_m(ends_m[:, None], offsets_m)
    for rule, errors_m, target in (
        ("start", np.linalg.norm(starts_m - scene.get_start_positions_m(), axis=1), "its start"),
        ("goal", np.linalg.norm(ends_m[:1] - scene.goal_m, axis=1), "the goal"),
        ("formation at the goal", slot_errors_m[:, 0], "its slot at the goal"),
    ):
        if errors_m.max() > ARRIVAL_TOLERANCE_M:
            name = vehicles[errors_m.argmax()].name
            yield Violation(rule, f"{name} is {errors_m.max():.4g} m from {target}")
    leg = 0
    for index, waypoint in enumerate(scene.waypoints):
        leg = find_leg_near_point(vehicles[0].positions_m, waypoint.position_m, leg)
        if leg < 0:
            yield Violation("waypoint", f"{vehicles[0].name} misses waypoint {index} in sequence")
            break
    for vehicle in vehicles:
        if not _is_within_bounds(vehicle.positions_m, scene.bounds.min_m, scene.bounds.max_m):
            yield Violation("bounds", f"{vehicle.name} leaves the bounds")
            break


@leaf_kernel
def find_leg_near_point(points_m: FloatArray, position_m: Vector, first_leg: int) -> int:
    for leg in range(first_leg, len(points_m) - 1):
        a, b = sub(get_row(points_m, leg), position_m), sub(get_row(points_m, leg + 1), position_m)
        if norm(lerp(a, b, compute_nearest_fraction(a, b))) <= ARRIVAL_TOLERANCE_M:
            return leg
    return -1


@leaf_kernel
def _is_within_bounds(points_m: FloatArray, min_m: Vector, max_m: Vector) -> bool:
    for knot in range(len(points_m)):
        for axis in range(3):
            if not min_m[axis] - 1e-3 <= points_m[knot, axis] <= max_m[axis] + 1e-3:
                return False
    return True


def _find_kinematic_violations(
    scene: Scene, vehicles: list[Trajectory], tolerance: float
) -> Iterator[Violation]:
    peaks = [
        measure_trajectory_peaks(
            v.times_s, v.positions_m, as_vector(initial), scene.limits.acceleration_mps2
        )
        for v, initial in zip(vehicles, scene.get_start_velocities_mps(), strict=True)
    ]
    for name, values in zip(KinematicPeaks._fields, zip(*peaks, strict=True), strict=True):
        limit = MAX_CORNER_CUT_M if name == "corner_cut_m" else getattr(scene.limits, name)
        if limit and not max(values) <= limit * (1 + tolerance):
            label = vehicles[values.index(max(values))].name
            rule = name.rpartition("_")[0].replace("_", " ")
            message = f"{label} has {name} {max(values):.4g}, over the limit of {limit:g}"
            yield Violation(rule, message)


def _find_closest_static(
    world: CollisionWorld, scene: Scene, vehicles: list[Trajectory]
) -> _ClosestApproach | None:
    min_distance_m, nearest = np.inf, None
    for vehicle in vehicles:
        min_distance_m, primitive, leg = compute_path_clearance(
            world, vehicle.positions_m, min_distance_m
        )
        if primitive >= 0:
            nearest = vehicle, primitive, leg
    if nearest is None:
        return None
    vehicle, primitive, leg = nearest
    label = f"{vehicle.name} and {describe_primitive(scene, primitive)}"
    return _ClosestApproach(min_distance_m, label, vehicle.times_s[leg])


def _find_closest_dynamic(
    obstacle: DynamicObstacle, scene: Scene, vehicles: list[Trajectory]
) -> _ClosestApproach:
    track = obstacle.times_s, obstacle.positions_m
    distance_m, time_s, name = min(
        (*compute_closest_approach(v.times_s, v.positions_m, *track, np.inf), v.name)
        for v in vehicles
    )
    label = f"{name} and {describe_obstacle(scene.obstacles, obstacle.index_in_scene)}"
    return _ClosestApproach(distance_m - obstacle.radius_m, label, time_s)


def _find_closest_pair(
    vehicles: list[Trajectory], vertical_scale: float
) -> _ClosestApproach | None:
    if len(vehicles) < 2:
        return None
    times_s = vehicles[0].times_s
    points_m = [vehicle.positions_m for vehicle in vehicles]
    if vertical_scale < 1:
        points_m = [path_m * (1, 1, vertical_scale) for path_m in points_m]
    if all(v.times_s is times_s or np.array_equal(v.times_s, times_s) for v in vehicles):
        fleet_m = np.array(points_m)
        at_start_m = np.linalg.norm(fleet_m[1:, 0] - fleet_m[0, 0], axis=1).min()
        gaps_m, pairs = compute_fleet_separations(fleet_m, at_start_m + 1e-6)
        leg = gaps_m.argmin()
        distance_m, time_s, (first, second) = gaps_m[leg], times_s[leg], pairs[leg]
    else:
        tracks = [(v.times_s, path_m) for v, path_m in zip(vehicles, points_m, strict=True)]
        distance_m, time_s, first, second = min(
            (*compute_closest_approach(*tracks[a], *tracks[b], np.inf), a, b)
            for a, b in combinations(range(len(vehicles)), 2)
        )
    label = f"{vehicles[first].name} and {vehicles[second].name}"
    return _ClosestApproach(float(distance_m), label, time_s)
