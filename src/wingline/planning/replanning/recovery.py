"""The verifier's rules for a plan that starts from a measured state.

Every ordinary rule holds, except for a limit that the initial state violates or can no longer
meet. Such a violation is bounded in depth and in duration, and is listed in the report.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from wingline.planning.context import PLANNER_TOLERANCE
from wingline.planning.jit import FloatArray
from wingline.planning.obstacles import describe_obstacle
from wingline.planning.plans import Violation
from wingline.planning.replanning.constraints import (
    BOUNDS,
    CLEARANCE,
    MOVING_CLEARANCE,
    SEPARATION,
    SPEED,
    ReplanConstraints,
    get_distance_limit_m,
)
from wingline.planning.replanning.task import FleetState, ReplanTask
from wingline.planning.replanning.violations import (
    BOUNDS_TOLERANCE_M,
    find_violations,
    measure_escape,
    measure_velocity,
)
from wingline.planning.replanning.waypoints import find_waypoint_passages
from wingline.planning.vector3 import as_vector
from wingline.planning.verifier import (
    ARRIVAL_TOLERANCE_M,
    MOVING_CLEARANCE_RULE,
    VERIFIER_TOLERANCE,
)

RECOVERY_TIMEOUT_S = 5.0
# An escape may use this fraction of the acceleration limit; the rest is for other constraints.
ESCAPE_ACCELERATION_FRACTION = 0.25
# A state is at risk if no trajectory can keep some distance this far above its limit. Only then
# may a plan violate a distance limit.
AT_RISK_MARGIN_M = 0.5
_RULE_NAMES = (
    "clearance",
    MOVING_CLEARANCE_RULE,
    "separation",
    "bounds",
    "speed",
    "climb rate",
    "climb angle",
)


class Recovery(NamedTuple):
    """A violation that the initial state excuses. Values are in the unit of the limit."""

    rule: str
    vehicle: str
    other: str  # the obstacle, vehicle, axis or waypoint; empty for a limit on motion
    limit: float
    initial: float
    worst: float
    until_s: float


@dataclass
class RecoveryVerdict:
    """`excess_m` is the maximum by which a distance is worse than provably unavoidable."""

    violations: list[Violation]
    recoveries: list[Recovery]
    clearance_m: float
    separation_m: float
    excess_m: float = 0.0
    has_avoidable_violation: bool = False
    violating_vehicles: set[int] = field(default_factory=set)  # of a distance limit


class _ViolationRow(NamedTuple):
    """A row of `find_violations`, which becomes either a `Recovery` or a `Violation`."""

    rule: int
    vehicle: int
    other: int
    worst: float
    until_s: float


class _Escape(NamedTuple):
    """The distances of `measure_escape`, and their limit."""

    limit_m: float
    initial_m: float
    bound_m: float
    floor_m: float
    floor_s: float


def verify_replan(
    task: ReplanTask,
    state: FleetState,
    times_s: FloatArray,
    fleet_m: FloatArray,
    leg_count: int,
    clearance_m: float,
    separation_m: float,
) -> RecoveryVerdict:
    """Verify trajectories from `state` whose legs after the first `leg_count` are verified.

    `clearance_m` and `separation_m` are the minima of those later legs.
    """
    constraints = task.constraints
    is_suffix_clear = clearance_m >= constraints.clearance_m * (1 - PLANNER_TOLERANCE)
    table, is_feasible, clearance_m, separation_m = find_violations(
        constraints, state.time_s, times_s, fleet_m, state.velocities_mps,
        leg_count, clearance_m, separation_m,
    )  # fmt: skip
    verdict = RecoveryVerdict([], [], clearance_m, separation_m)
    if not is_suffix_clear:
        message = "the remaining route is within an obstacle's clearance"
        verdict.violations.append(Violation(_RULE_NAMES[CLEARANCE], message))
    if not is_feasible:
        message = "the acceleration, jerk or turn rate limit is exceeded"
        verdict.violations.append(Violation("acceleration", message))
    rows = [_ViolationRow(int(r), int(v), int(o), *rest) for r, v, o, *rest in table.tolist()]
    escapes = {row: _measure_escape(constraints, state, row) for row in rows if row.rule <= BOUNDS}
    is_at_risk = any(item.bound_m <= item.limit_m + AT_RISK_MARGIN_M for item in escapes.values())
    for row in rows:
        if row in escapes:
            _check_distance(verdict, task, row, escapes[row], is_at_risk)
        else:
            _check_motion(verdict, task, state, row)
    if task.scene.waypoints:
        _check_waypoints(verdict, task, state, times_s, fleet_m[0])
    return verdict


def _measure_escape(limits: ReplanConstraints, state: FleetState, row: _ViolationRow) -> _Escape:
    rule, vehicle, other, _, _ = row
    escape = measure_escape(limits, rule, vehicle, other, *state, ESCAPE_ACCELERATION_FRACTION)
    return _Escape(get_distance_limit_m(limits, rule), *escape)


def _check_distance(
    verdict: RecoveryVerdict,
    task: ReplanTask,
    row: _ViolationRow,
    escape: _Escape,
    is_at_risk: bool,
) -> None:
    rule, vehicle, other, worst_m, until_s = row
    limit_m, initial_m, bound_m, floor_m, floor_s = escape
    rule_name, name = _RULE_NAMES[rule], task.vehicle_names[vehicle]
    other_name = _get_other_name(task, rule, other)
    if rule <= MOVING_CLEARANCE:
        limit_m = task.scene.limits.clearance_m
    if rule == CLEARANCE and (sphere := task.get_keep_out_sphere(other)):
        # Distances to a dropped vehicle count from its position, not from the sphere around it.
        rule_name, other_name = _RULE_NAMES[SEPARATION], str(sphere.name)
        limit_m, initial_m, bound_m, floor_m, worst_m = (
            value_m + sphere.radius_m for value_m in (limit_m, initial_m, bound_m, floor_m, worst_m)
        )
    floor_m -= max(VERIFIER_TOLERANCE * limit_m, BOUNDS_TOLERANCE_M)
    if rule != BOUNDS and initial_m > 0:
        floor_m = max(floor_m, 1e-9)  # No state excuses a collision.
    constraints, depth_m = task.constraints, max(limit_m - floor_m, 0)
    escape_mps = min(constraints.speed_mps, constraints.climb_rate_mps)
    deadline_s = RECOVERY_TIMEOUT_S + 2 * (
        floor_s + math.sqrt(depth_m / constraints.acceleration_mps2) + depth_m / escape_mps
    )
    if is_at_risk and worst_m >= floor_m and until_s <= deadline_s:
        verdict.recoveries.append(
            Recovery(rule_name, name, other_name, limit_m, initial_m, worst_m, until_s)
        )
        verdict.excess_m = max(verdict.excess_m, min(bound_m, limit_m) - worst_m)
        verdict.has_avoidable_violation |= bound_m >= limit_m
    else:
        verdict.violating_vehicles.add(vehicle)
        message = (
            f"{name} breaks the {rule_name} limit of {limit_m:g} m to {other_name} until "
            f"{until_s:.1f} s, at a signed distance of {worst_m:.4g} m"
        )
        verdict.violations.append(Violation(rule_name, message))


def _get_other_name(task: ReplanTask, rule: int, index: int) -> str:
    if rule == SEPARATION:
        return task.vehicle_names[index]
    if rule == BOUNDS:
        return f"the bounds in {'xyz'[index]}"
    if rule == CLEARANCE:
        return describe_obstacle(task.scene.obstacles, task.static_obstacle_indices[index])
    return describe_obstacle(task.scene.obstacles, task.dynamic_obstacles[index].index_in_scene)


def _check_motion(
    verdict: RecoveryVerdict, task: ReplanTask, state: FleetState, row: _ViolationRow
) -> None:
    rule, vehicle, _, worst, until_s = row
    constraints, velocity_mps = task.constraints, as_vector(state.velocities_mps[vehicle])
    limits = constraints.speed_mps, constraints.climb_rate_mps, constraints.climb_angle_deg
    limit, values = limits[rule - SPEED], measure_velocity(velocity_mps)
    initial, name, rule_name = values[rule - SPEED], task.vehicle_names[vehicle], _RULE_NAMES[rule]
    excess_mps = max(values[0] - limits[0], values[1] - limits[1], 0)
    deadline_s = RECOVERY_TIMEOUT_S + 2 * excess_mps / constraints.acceleration_mps2
    if worst <= initial * (1 + PLANNER_TOLERANCE) and until_s <= deadline_s:
        verdict.recoveries.append(Recovery(rule_name, name, "", limit, initial, worst, until_s))
    else:
        excess = f"{worst:.4g}, over the limit of {limit:g}, until {until_s:.1f} s"
        verdict.violations.append(Violation(rule_name, f"{name} has a {rule_name} of {excess}"))


def _check_waypoints(
    verdict: RecoveryVerdict,
    task: ReplanTask,
    state: FleetState,
    times_s: FloatArray,
    leader_m: FloatArray,
) -> None:
    """Check the leader's passages. An imminent one has the larger `capture_radius_m`."""
    passages = find_waypoint_passages(
        times_s, leader_m, task.waypoints_m, task.capture_radius_m, RECOVERY_TIMEOUT_S
    )
    for index in np.flatnonzero(passages[:, 1] > ARRIVAL_TOLERANCE_M).tolist():
        (time_s, miss_m), name = passages[index].tolist(), task.vehicle_names[0]
        waypoint = f"waypoint {task.passed_waypoint_count + index}"
        if miss_m > task.capture_radius_m:
            verdict.violations.append(Violation("waypoint", f"{name} misses {waypoint}"))
            return
        offset_m = state.positions_m[0] - task.waypoints_m[index]
        coasting_m = math.hypot(*offset_m + state.velocities_mps[0] * time_s)
        bound_m = coasting_m - task.constraints.acceleration_mps2 * time_s**2 / 2
        distances_m = ARRIVAL_TOLERANCE_M, math.hypot(*offset_m), miss_m
        verdict.recoveries.append(Recovery("waypoint", name, waypoint, *distances_m, time_s))
        verdict.excess_m = max(verdict.excess_m, miss_m - max(bound_m, ARRIVAL_TOLERANCE_M))
        verdict.has_avoidable_violation |= bound_m <= ARRIVAL_TOLERANCE_M
