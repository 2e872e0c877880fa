"""Requests to the planner, with its limits widened by the position error."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from wingline.errors import NoPlanError
from wingline.execution.plan_limits import FlightLimits
from wingline.execution.plan_verification import find_close_pairs
from wingline.execution.plans.keyframes import Keyframes
from wingline.planning.formation import compute_slot_offsets
from wingline.planning.plans import Plan
from wingline.planning.scene import Scene
from wingline.settings import convert_validation_errors

_EXTRA_CLEARANCE_M = 0.75  # Leaves space to round corners.
_TIGHT_CLEARANCE_M = -0.02  # Within the map's tolerance, for a start that has no more.
_ROOMY_SEPARATION_FACTOR = 1.6  # Vehicles in single file fly faster with more slack.


class PlanHolder(Protocol):
    """A `wingline.Replanner`, or a `RemoteReplanner`."""

    plan: Plan


type ReplannerFactory = Callable[[Scene], PlanHolder]


def convert_to_keyframes(plan: Plan, limits: FlightLimits) -> Keyframes:
    """Return the plan's paths, with the positions that the vehicles reach together."""
    times_s = np.unique(np.concatenate([vehicle.times_s for vehicle in plan.vehicles]))
    positions_m = [vehicle.position_at(times_s) for vehicle in plan.vehicles]
    return Keyframes.from_positions(positions_m, limits.speed_mps)


def request_keyframes(
    fields: dict[str, Any], limits: FlightLimits, create_replanner: ReplannerFactory | None
) -> Keyframes:
    """Plan the scene of `fields` within `limits`. Raise `NoPlanError` with the reason.

    `create_replanner` defaults to the planner in this process.
    """
    scene_limits = {
        **fields.get("limits", {}),
        "speed_mps": limits.speed_mps,
        "climb_rate_mps": min(limits.climb_rate_mps, limits.speed_mps),
        "acceleration_mps2": limits.acceleration_mps2,
        "clearance_m": 0.0,
        "separation_m": 0.0,
        "vertical_separation_m": None,
    }
    with convert_validation_errors("the scene"):
        scene = Scene.model_validate({**fields, "limits": scene_limits})
    min_separation_m = limits.keyframe_separation_m
    gap_m = _compute_min_gap_m(scene, _ROOMY_SEPARATION_FACTOR * limits.track_separation_m)
    if gap_m < min_separation_m:
        raise NoPlanError(
            f"two vehicles start or are to fly {gap_m:.1f} m apart, and separation_m="
            f"{limits.separation_m:g} with position_error_m={limits.position_error_m:g} needs "
            f"{min_separation_m:.1f} m: widen the formation",
            impossible=True,
        )

    def request(extra_clearance_m: float, separation_m: float) -> Keyframes:
        clearance_m = max(limits.track_clearance_m + extra_clearance_m, 0)
        update = {"clearance_m": clearance_m, "separation_m": separation_m}
        widened = scene.model_copy(update={"limits": scene.limits.model_copy(update=update)})
        return convert_to_keyframes(_request_plan(widened, create_replanner), limits)

    try:
        return request(_EXTRA_CLEARANCE_M, max(0.95 * gap_m, min_separation_m))
    except NoPlanError:
        return request(_TIGHT_CLEARANCE_M, min_separation_m)


def _compute_min_gap_m(scene: Scene, max_gap_m: float) -> float:
    """Return the minimum distance between two starts or two slots, capped at `max_gap_m`."""
    formations = [scene.formation, *filter(None, (point.formation for point in scene.waypoints))]
    layouts_m = [scene.get_start_positions_m(), *map(compute_slot_offsets, formations)]
    pairs = (find_close_pairs(np.stack([m, m], axis=1), max_gap_m) for m in layouts_m)
    return min((float(pair[3]) for rows in pairs for pair in rows), default=max_gap_m)


def _request_plan(scene: Scene, create_replanner: ReplannerFactory | None) -> Plan:
    if create_replanner is None:
        from wingline.planning.replanning.replanner import Replanner  # It loads numba.

        create_replanner = Replanner
    replanner = create_replanner(scene)
    if close := getattr(replanner, "close", None):  # A remote one holds a stream open.
        close()
    return replanner.plan
