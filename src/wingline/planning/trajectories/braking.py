"""Planning for vehicles that start in motion.

A braking motion leads to rest, and the continuation starts there. Superposing the two, so that one
accelerates while the other decelerates, gives a motion with no stop and continuous velocity.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from wingline.planning.context import PlanningContext
from wingline.planning.jit import FloatArray
from wingline.planning.plans import Plan
from wingline.planning.trajectories.splines import apply_moving_average
from wingline.planning.trajectories.time_parameterization import (
    ACCELERATION_FRACTION,
    check_position_count,
    compute_jerk_filter_radius,
)

_SWERVE_ANGLES_DEG = (25, -25, 50, -50, 70, -70, 80, -80)
_ON_PLAN_FRACTIONS = (0.7, 0.4, 0.15)  # of the acceleration limit; the plan's turns need the rest
_ON_PLAN_DELAYS_S = (0, 1, 2, 4, 8, 16)  # to pass a turn that uses all the acceleration
_ERROR_DECAY_S = 1.5


class ActivePlan(NamedTuple):
    """The plan being flown, and the current time on its clock."""

    plan: Plan
    time_s: float


def generate_braking_profiles(
    context: PlanningContext,
    starts_m: FloatArray,
    velocities_mps: FloatArray,
    active_plan: ActivePlan | None,
) -> Iterator[FloatArray]:
    """Yield motions that end at rest: straight ahead, along `active_plan`, then swerving."""
    if not velocities_mps.any():
        yield starts_m[:, None]
        return
    yield _brake_with_swerve(context, starts_m, velocities_mps, 0.0)
    if active_plan:
        for delay_s, fraction in product(_ON_PLAN_DELAYS_S, _ON_PLAN_FRACTIONS):
            yield _brake_along_plan(
                context, starts_m, velocities_mps, active_plan, fraction, delay_s
            )
    for swerve_deg in _SWERVE_ANGLES_DEG:
        yield _brake_with_swerve(context, starts_m, velocities_mps, math.radians(swerve_deg))


def _compute_speed_ratios(
    context: PlanningContext, velocities_mps: FloatArray, fraction: float
) -> FloatArray:
    """Return each leg's speed over the initial speed, braking at `fraction` of the limit."""
    limits, tick_s = context.limits, context.tick_s
    stop_s = np.linalg.norm(velocities_mps, axis=1).max() / (fraction * limits.acceleration_mps2)
    radius = compute_jerk_filter_radius(limits, tick_s) + bool(limits.jerk_mps3)
    check_position_count(len(velocities_mps), stop_s / tick_s + 2 * radius, tick_s)
    legs = np.arange(-radius, math.ceil(stop_s / tick_s) + radius)
    return np.clip(1 - (legs + 0.5) * tick_s / stop_s, 1e-12, 1)


def _integrate_ratios_s(context: PlanningContext, *ratios: FloatArray) -> FloatArray:
    """Integrate each row of speed ratios, giving displacement over initial speed at each tick."""
    radius = compute_jerk_filter_radius(context.limits, context.tick_s)
    smoothed = apply_moving_average(np.array(ratios), radius)
    return np.pad(smoothed.cumsum(axis=1) * context.tick_s, ((0, 0), (1, 0)))


def _brake_with_swerve(
    context: PlanningContext, starts_m: FloatArray, velocities_mps: FloatArray, swerve_rad: float
) -> FloatArray:
    """Return a braking motion whose acceleration is `swerve_rad` away from straight back."""
    fraction = ACCELERATION_FRACTION * math.cos(swerve_rad)
    ratios = _compute_speed_ratios(context, velocities_mps, fraction)
    turn_rad = np.clip(-math.tan(swerve_rad) * np.log(ratios), -math.pi / 2, math.pi / 2)
    components = ratios * np.cos(turn_rad), ratios * np.sin(turn_rad), ratios
    ahead_s, lateral_s, up_s = _integrate_ratios_s(context, *components)
    east, north, up = velocities_mps.T[:, :, None]
    moves_m = [east * ahead_s - north * lateral_s, north * ahead_s + east * lateral_s, up * up_s]
    return starts_m[:, None] + np.stack(moves_m, axis=-1)


def _brake_along_plan(
    context: PlanningContext,
    starts_m: FloatArray,
    velocities_mps: FloatArray,
    active_plan: ActivePlan,
    fraction: float,
    delay_s: float,
) -> FloatArray:
    """Follow `active_plan` for `delay_s`, then slow its clock to a stop. Velocity errors decay."""
    steady = np.ones(round(delay_s / context.tick_s))
    ratios = np.append(steady, _compute_speed_ratios(context, velocities_mps, fraction))
    (ahead_s,) = _integrate_ratios_s(context, ratios)
    vehicles, time_s = active_plan.plan.vehicles, active_plan.time_s
    planned_m = np.array([vehicle.position_at(time_s + ahead_s) for vehicle in vehicles])
    errors_mps = velocities_mps - [vehicle.interpolate_velocity(time_s) for vehicle in vehicles]
    drift_m = errors_mps[:, None] * (ahead_s * np.exp(-ahead_s / _ERROR_DECAY_S))[:, None]
    return starts_m[:, None] + planned_m - planned_m[:, :1] + drift_m


def generate_blended_motions(
    braking_m: FloatArray, continuation_m: FloatArray
) -> Iterator[FloatArray]:
    """Yield the superposed motions, with `continuation_m` delayed by up to the braking time."""
    last = braking_m.shape[1] - 1
    if last == 0:
        yield continuation_m
        return
    for delay in sorted({math.ceil(last * fraction) for fraction in (0, 0.1, 0.25, 0.5, 0.75, 1)}):
        extra = max(last + 1 - delay - continuation_m.shape[1], 0)
        motion_m = np.pad(continuation_m, ((0, 0), (delay, extra), (0, 0)), "edge")
        motion_m[:, : last + 1] += braking_m - braking_m[:, -1:]
        yield motion_m
