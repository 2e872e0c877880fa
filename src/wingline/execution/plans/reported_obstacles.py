"""The obstacles that vehicles have reported in flight, as obstacles for `replan_flight`."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from wingline.execution.detour.report import ReportedObstacle
from wingline.execution.flight_plan import FlightPlan

_HEIGHT_M = 20_000.0  # A level scan does not show an obstacle's top, so it blocks every altitude.
_MIN_RADIUS_M = 0.1
_NAME = "a reported obstacle"


def convert_reported_obstacles(
    active: FlightPlan, held_progress_s: Sequence[float], reported: Iterable[ReportedObstacle]
) -> tuple[list[dict[str, Any]], int]:
    """Return the planner's cylinders for `reported`, and how many had to be reduced or left out.

    A plan cannot start within its clearance of an obstacle, so no cylinder comes nearer than that
    to a held vehicle. Circles that `active` already avoids are skipped.
    """
    held_m = [active.get_position_m(v, held_progress_s[v]) for v in active.active_indices]
    covered = [
        ((frustum.east_m, frustum.north_m), frustum.base_radius_m)
        for frustum in active.airspace.frustums
        if frustum.name == _NAME
    ]
    cylinders, reduced_count = [], 0
    for center_m, radius_m in sorted(reported, key=lambda obstacle: -obstacle.radius_m):
        point_m = center_m[:2]
        if any(math.dist(point_m, c) + radius_m <= r + _MIN_RADIUS_M for c, r in covered):
            continue
        gap_m = min(math.dist(point_m, position_m[:2]) for position_m in held_m)
        max_radius_m = gap_m - active.limits.track_clearance_m - _MIN_RADIUS_M
        reduced_count += radius_m > max_radius_m
        if (radius_m := min(radius_m, max_radius_m)) >= _MIN_RADIUS_M:
            covered.append((point_m, radius_m))
            base_m = [*point_m, -_HEIGHT_M / 2]
            size_m = {"radius_m": radius_m, "height_m": _HEIGHT_M}
            cylinders.append({"type": "cylinder", "name": _NAME, "center_m": base_m, **size_m})
    return cylinders, reduced_count
