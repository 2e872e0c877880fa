"""A flight plan from plain polylines."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wingline.execution.flight_plan import FlightLimits, FlightPlan, create_flight_plan
from wingline.execution.plan_verification import find_path_conflicts
from wingline.execution.plans.keyframes import Keyframes
from wingline.execution.plans.smoothing import smooth_keyframes
from wingline.geo.airspace import AirspaceMap, create_open_airspace


def create_plan_from_waypoints(
    waypoints_m: Sequence[ArrayLike],
    limits: FlightLimits | None = None,
    airspace: AirspaceMap | None = None,
    parent: FlightPlan | None = None,
    **fields: Any,
) -> FlightPlan:
    """Return a smooth, verified plan along each vehicle's polyline from the ground to the ground.

    If the polylines have equal numbers of points, the vehicles reach each point together.
    The other arguments are those of `create_flight_plan`.
    """
    limits = parent.limits if parent else limits or FlightLimits()
    airspace = airspace or (parent.airspace if parent else None)
    airspace = airspace or create_open_airspace(limits.clearance_m, limits.position_error_m)
    paths_m = [np.asarray(path_m, float) for path_m in waypoints_m]
    is_synchronised = len({len(path_m) for path_m in paths_m}) == 1
    groups_m = [paths_m] if is_synchronised else [[path_m] for path_m in paths_m]
    groups = [Keyframes.from_positions(group_m, limits.speed_mps) for group_m in groups_m]
    are_paths_apart = not any(map(np.any, find_path_conflicts(paths_m, limits.track_separation_m)))
    positions_m = smooth_keyframes(groups, limits, airspace, are_paths_apart).positions_m
    return create_flight_plan(
        positions_m, limits=limits, airspace=airspace, parent=parent, **fields
    )
