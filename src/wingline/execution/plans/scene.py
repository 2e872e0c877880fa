"""A flight plan from the output of `wingline plan`, its scene and a geographic origin."""

from typing import Any

import numpy as np
import shapely

from wingline.errors import NoPlanError, RefusalError
from wingline.execution.flight_plan import FlightPlan, create_flight_plan
from wingline.execution.plan_limits import FlightLimits, cap_speed_mps
from wingline.execution.plan_verification import describe_unsafe_keyframes
from wingline.execution.plans.ground_legs import append_ground_legs, find_ground_columns
from wingline.execution.plans.keyframes import Keyframes
from wingline.execution.plans.planner_calls import (
    ReplannerFactory,
    convert_to_keyframes,
    request_keyframes,
)
from wingline.execution.plans.scene_maps import add_obstacles, replace_tracks
from wingline.execution.plans.slots import find_cruise_intervals_s
from wingline.execution.plans.smoothing import smooth_keyframes
from wingline.geo.airspace import AirspaceMap
from wingline.geo.airspace.ground import Ground
from wingline.geo.geodesy import validate_geo_point
from wingline.geo.points import GeoPoint
from wingline.planning.formation import compute_slot_offsets
from wingline.planning.plans import Plan
from wingline.planning.scene import Scene
from wingline.settings import convert_validation_errors

_ROUNDING_M = 0.05


def build_scene_plan(
    scene: Scene,
    plan: Plan,
    origin: GeoPoint,
    position_error_m: float = 2.0,
    max_airspeed_mps: float | None = None,
    create_replanner: ReplannerFactory | None = None,
) -> FlightPlan:
    """Return `plan`, retimed for the airframe, with a take-off before it and a landing after it.

    The scene's (0, 0) is at `origin`, and the flight plan keeps its coordinates. The planner allows
    for no position error, so if `plan` lacks that margin, the scene is planned again with it, and a
    warning says so. Raises `RefusalError` if `plan` does not satisfy `scene`.
    """
    from wingline.planning.verifier import verify  # It loads numba.

    validate_geo_point(origin)
    for violation in verify(scene, plan).faults:
        raise RefusalError(f"the plan does not satisfy the scene: {violation.message}")
    if scene.get_start_velocities_mps().any():
        raise RefusalError("the scene starts in motion, and a flight must start at rest")
    limits = _resolve_limits(scene, position_error_m, max_airspeed_mps)
    airspace, names = _build_airspace(scene, limits), [vehicle.name for vehicle in plan.vehicles]
    keyframes, warnings = convert_to_keyframes(plan, limits), []
    if reason := describe_unsafe_keyframes(keyframes.positions_m, names, limits, airspace):
        summary = f"with position_error_m={position_error_m:g}, {reason}"
        try:
            keyframes = request_keyframes(_narrow_scene(scene, airspace), limits, create_replanner)
        except NoPlanError as error:
            message = (
                f"{summary}. The scene cannot be planned with that margin: {error.reason}. Lower "
                "position_error_m, or the scene's limits, only as far as is safe"
            )
            raise NoPlanError(message, error.impossible) from error
        warnings.append(
            f"the scene was planned again, so the paths differ from the file: {summary}"
        )
    tops_m, pads_m = find_ground_columns(keyframes.positions_m[:, 0], limits, airspace)
    departure = Keyframes.from_positions(tops_m[:, None], limits.speed_mps).prepend_takeoff(pads_m)
    keyframes = append_ground_legs(departure.concatenate(keyframes), limits, airspace)
    positions_m = smooth_keyframes([keyframes], limits, airspace).positions_m
    slots_m = compute_slot_offsets(scene.final_formation)
    return create_flight_plan(
        positions_m,
        limits=limits,
        airspace=airspace,
        origin=origin,
        vehicle_names=names,
        slots_m=slots_m,
        cruise_intervals_s=find_cruise_intervals_s(positions_m, slots_m),
        warnings=tuple(warnings),
    )


def _resolve_limits(
    scene: Scene, position_error_m: float, max_airspeed_mps: float | None
) -> FlightLimits:
    stated, stock = scene.limits, FlightLimits()
    with convert_validation_errors("the flight's limits"):
        return FlightLimits(
            separation_m=stated.vertical_separation_m or stated.separation_m,
            clearance_m=stated.clearance_m,
            position_error_m=position_error_m,
            speed_mps=cap_speed_mps(stated.speed_mps, max_airspeed_mps),
            climb_rate_mps=min(stated.climb_rate_mps, stock.climb_rate_mps),
            descent_rate_mps=min(stated.climb_rate_mps, stock.descent_rate_mps),
            acceleration_mps2=min(stated.acceleration_mps2, stock.acceleration_mps2),
            vertical_acceleration_mps2=min(
                stated.acceleration_mps2 / 2, stock.vertical_acceleration_mps2
            ),
        )


def _build_airspace(scene: Scene, limits: FlightLimits) -> AirspaceMap:
    """The ground is at z = 0, or at the bottom of the bounds if that is lower."""
    (west_m, south_m, bottom_m), (east_m, north_m, top_m) = scene.bounds.min_m, scene.bounds.max_m
    region_m = shapely.box(west_m, south_m, east_m, north_m).buffer(-limits.position_error_m)
    ground_m = min(bottom_m, 0.0)
    min_height_m = max(limits.track_clearance_m, bottom_m - ground_m)
    if region_m.is_empty or top_m - ground_m < min_height_m:
        raise RefusalError(
            f"the scene's bounds leave no space for position_error_m={limits.position_error_m:g} "
            f"at {min_height_m:g} m above the ground"
        )
    airspace = AirspaceMap(
        region_m, Ground(ground_m), min_height_m, top_m - ground_m, limits.position_error_m
    )
    return add_obstacles(airspace, scene.obstacles, limits)


def _narrow_scene(scene: Scene, airspace: AirspaceMap) -> dict[str, Any]:
    """Return the scene's fields, with the map's bounds and obstacles, and ends above the ground."""
    west_m, south_m, east_m, north_m = airspace.region_m.bounds
    floor_m = airspace.ground.flat_elevation_m + airspace.min_height_m
    top_m = scene.bounds.max_m[2]
    fields = scene.model_dump(exclude={"obstacles"})
    fields["obstacles"] = replace_tracks(scene.obstacles)
    fields["bounds"] = {
        "min_m": (west_m + _ROUNDING_M, south_m + _ROUNDING_M, floor_m),
        "max_m": (east_m - _ROUNDING_M, north_m - _ROUNDING_M, top_m),
    }
    starts_m = scene.get_start_positions_m()
    starts_m[:, 2] += max(floor_m + _ROUNDING_M - starts_m[:, 2].min(), 0)
    fields["start_m"], fields["starts_m"] = starts_m[0].tolist(), starts_m.tolist()
    min_goal_m = floor_m + _ROUNDING_M - compute_slot_offsets(scene.final_formation)[:, 2].min()
    fields["goal_m"] = np.maximum(scene.goal_m, [-np.inf, -np.inf, min_goal_m]).tolist()
    return fields
