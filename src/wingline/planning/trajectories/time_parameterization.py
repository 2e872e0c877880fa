"""Time-optimal parameterization of splines, with all vehicles at the same progress.

A motion is an array of positions by vehicle and tick, at a uniform time step.
"""

import math

import numpy as np

from wingline.errors import InputError
from wingline.planning.collision_world import CollisionWorld
from wingline.planning.context import PlanningContext
from wingline.planning.geometry import clamp_to_bounds
from wingline.planning.jit import FloatArray, kernel, leaf_kernel
from wingline.planning.scene import SceneLimits
from wingline.planning.trajectories.splines import (
    CubicSplines,
    apply_moving_average,
    evaluate_splines,
)
from wingline.planning.trajectory_metrics import (
    MAX_HOVER_SPEED_MPS,
    KinematicPeaks,
    measure_trajectory_peaks,
)
from wingline.planning.vector3 import Vector, add, dot, get_row, norm, scale, set_row, sub

MAX_POSITIONS = 20_000_000
_MAX_SLOWDOWNS = 8
ACCELERATION_FRACTION = 0.97  # the remainder is a margin for peaks between knots


def check_position_count(vehicle_count: int, tick_count: float, tick_s: float) -> None:
    if vehicle_count * tick_count > MAX_POSITIONS:
        hours = tick_count * tick_s / 3600
        raise InputError(
            f"the flight would take {hours:.3g} hours, and need over the limit of "
            f"{MAX_POSITIONS:,} positions: check the limits and their units, or split the flight"
        )


@leaf_kernel
def _accumulate_constraints(
    knots: FloatArray, derivatives: FloatArray, maxima: FloatArray, caps: FloatArray,
    speed_mps: float, climb_mps: float, turn_rate: float, jerk_mps3: float,
) -> None:  # fmt: skip
    """Update each leg's `maxima`, and `caps` on its squared progress rate, for one vehicle.

    `maxima` holds metres per knot, the tangential second derivative, and the squared normal one.
    """
    for leg in range(len(caps)):
        chord = sub(get_row(knots, leg + 1), get_row(knots, leg))
        third_derivative = sub(get_row(derivatives, leg + 1), get_row(derivatives, leg))
        rate = (jerk_mps3 / 2 / norm(third_derivative)) ** (1 / 3) if jerk_mps3 < np.inf else np.inf
        for end in range(2):
            derivative = get_row(derivatives, leg + end)
            tangent = add(chord, sub(scale(derivative, end - 0.5), scale(third_derivative, 1 / 6)))
            tangent_m = max(norm(tangent), 1e-9)
            along = abs(dot(derivative, tangent)) / tangent_m
            maxima[leg, 0] = max(maxima[leg, 0], tangent_m)
            maxima[leg, 1] = max(maxima[leg, 1], along)
            maxima[leg, 2] = max(maxima[leg, 2], dot(derivative, derivative) - along * along)
            rate = min(rate, speed_mps / tangent_m, climb_mps / max(abs(tangent[2]), abs(chord[2])))
            if turn_rate < np.inf:
                horizontal_m = max(math.hypot(tangent[0], tangent[1]), 1e-9)
                cross_product = tangent[0] * derivative[1] - tangent[1] * derivative[0]
                turn = abs(cross_product) / horizontal_m**2
                hover_rate = 0.9 * MAX_HOVER_SPEED_MPS / max(horizontal_m, norm(chord))
                rate = min(rate, max(turn_rate / turn, hover_rate))
        caps[leg] = min(caps[leg], min(rate, speed_mps / norm(chord)) ** 2)


@leaf_kernel
def _compute_max_squared_rate(
    maxima: FloatArray, leg: int, before: float, acceleration: float
) -> float:
    """Return the maximum squared rate at one end of `leg`, given `before` at its other end."""
    half_tangent, across_squared = maxima[leg, 0] / 2, maxima[leg, 2]
    along, carried = half_tangent + maxima[leg, 1], half_tangent * before
    norm_squared = along * along + across_squared
    root = math.sqrt(max(norm_squared * acceleration**2 - across_squared * carried**2, 0.0))
    return (along * carried + root) / norm_squared


@kernel
def _compute_rates(
    splines: CubicSplines,
    speed_mps: float,
    climb_mps: float,
    acceleration: float,
    turn_rate: float,
    jerk_mps3: float,
    entry_rate: float,
) -> FloatArray:
    """Return knots per second at each knot, from at most `entry_rate` to rest, in two passes."""
    legs = splines.knots_m.shape[1] - 1
    maxima, caps = np.zeros((legs, 3)), np.full(legs, np.inf)
    for vehicle in range(len(splines.knots_m)):
        knots, derivatives = splines.knots_m[vehicle], splines.second_derivatives_m[vehicle]
        _accumulate_constraints(
            knots, derivatives, maxima, caps, speed_mps, climb_mps, turn_rate, jerk_mps3
        )
    for leg in range(legs):
        caps[leg] = min(caps[leg], acceleration / math.sqrt(maxima[leg, 1] ** 2 + maxima[leg, 2]))
    squares = np.zeros(legs + 1)
    squares[0] = min(entry_rate**2, caps[0])
    for knot in range(1, legs):
        reachable = _compute_max_squared_rate(maxima, knot - 1, squares[knot - 1], acceleration)
        squares[knot] = min(caps[knot - 1], caps[knot], reachable)
    for knot in range(legs - 1, -1, -1):
        reachable = _compute_max_squared_rate(maxima, knot, squares[knot + 1], acceleration)
        squares[knot] = min(squares[knot], reachable)
    for knot in range(legs):
        squares[knot] = math.sqrt(squares[knot])
    return squares


def _integrate_rates(rates: FloatArray, tick_s: float, vehicle_count: int) -> FloatArray:
    """Return the progress at each tick. The rate changes linearly within a leg."""
    legs_s = 2 / (rates[:-1] + rates[1:])
    ends_s = legs_s.cumsum()
    check_position_count(vehicle_count, ends_s[-1] / tick_s, tick_s)
    times_s = np.arange(math.ceil(ends_s[-1] / tick_s) + 1) * tick_s
    legs = np.minimum(ends_s.searchsorted(times_s), len(legs_s) - 1)
    elapsed_s = legs_s[legs] - np.maximum(ends_s[legs] - times_s, 0)
    gain = (rates[legs + 1] - rates[legs]) / legs_s[legs]
    progress = legs + elapsed_s * (rates[legs] + gain * elapsed_s / 2)
    progress[0], progress[-1] = 0, len(legs_s)
    return progress[None]


def compute_jerk_filter_radius(limits: SceneLimits, tick_s: float) -> int:
    """Return half the ticks over which a reversal of the full acceleration must be spread."""
    return math.ceil(1.2 * limits.acceleration_mps2 / (limits.jerk_mps3 or np.inf) / tick_s)


def measure_fleet_peaks(
    times_s: FloatArray, fleet_m: FloatArray, initial_mps: FloatArray, limits: SceneLimits
) -> KinematicPeaks:
    peaks = _compute_peak_array(times_s, fleet_m, initial_mps, limits.acceleration_mps2)
    return KinematicPeaks(*peaks.tolist())


@kernel
def _compute_peak_array(
    times_s: FloatArray, fleet_m: FloatArray, initial_mps: FloatArray, limit_mps2: float
) -> FloatArray:
    maxima = np.zeros(7)
    for vehicle in range(len(fleet_m)):
        velocity_mps = get_row(initial_mps, vehicle)
        peaks = measure_trajectory_peaks(times_s, fleet_m[vehicle], velocity_mps, limit_mps2)
        for index in range(7):
            maxima[index] = max(maxima[index], peaks[index])
    return maxima


@leaf_kernel
def _clamp_points(world: CollisionWorld, points_m: FloatArray) -> None:
    for index in range(len(points_m)):
        set_row(points_m, index, clamp_to_bounds(world, get_row(points_m, index)))


def estimate_entry_velocities(motion_m: FloatArray, tick_s: float) -> FloatArray:
    """Return each vehicle's velocity on the first leg of a motion."""
    return (motion_m[:, 1] - motion_m[:, 0]) / tick_s


def parameterize_by_time(
    context: PlanningContext, splines: CubicSplines, entry_mps: Vector | None = None
) -> FloatArray:
    """Return the motion along `splines`, which need three or more knots, ending at rest.

    It starts at rest, or at up to the component of `entry_mps` along the first spline.
    """
    chord_m = splines.knots_m[0, 1] - splines.knots_m[0, 0]
    entry_rate = max(chord_m @ entry_mps, 0) / max(chord_m @ chord_m, 1e-12) if entry_mps else 0
    limits, tick_s, world = context.limits, context.tick_s, context.world
    turn_rate_dps, jerk_mps3 = limits.turn_rate_dps or np.inf, limits.jerk_mps3 or np.inf
    rates = _compute_rates(
        splines,
        0.999 * limits.speed_mps,
        0.995 * limits.climb_rate_mps,
        ACCELERATION_FRACTION * limits.acceleration_mps2,
        0.95 * math.radians(turn_rate_dps),
        jerk_mps3,
        float(entry_rate),
    )
    vehicle_count = len(splines.knots_m)
    for _ in range(_MAX_SLOWDOWNS):
        progress = _integrate_rates(rates, tick_s, vehicle_count)
        if radius := compute_jerk_filter_radius(limits, tick_s):
            check_position_count(vehicle_count, radius, tick_s)
            progress = np.pad(progress, ((0, 0), (radius + 1, radius + 1)), "edge")
            progress[0, : radius + 1] = np.arange(-radius - 1, 0) * rates[0] * tick_s
            progress = apply_moving_average(progress, radius)[:, radius + 1 if rates[0] else 0 :]
        motion_m = evaluate_splines(splines, progress)
        # A spline that touches the bounds overshoots them a little.
        _clamp_points(world, motion_m.reshape(-1, 3))
        times_s = context.compute_tick_times_s(motion_m)
        at_rest = np.zeros((vehicle_count, 3))
        initial_mps = estimate_entry_velocities(motion_m, tick_s) if rates[0] else at_rest
        peaks = measure_fleet_peaks(times_s, motion_m, initial_mps, limits)
        excess = max(
            peaks.speed_mps / limits.speed_mps,
            peaks.climb_rate_mps / limits.climb_rate_mps,
            peaks.turn_rate_dps / turn_rate_dps,
            (peaks.acceleration_mps2 / limits.acceleration_mps2) ** (1 / 2),
            (peaks.jerk_mps3 / jerk_mps3) ** (1 / 2),
        )
        if excess <= 1:
            break
        rates /= 1.005 * excess
    return motion_m


@kernel
def select_knot_ticks(
    motion_m: FloatArray, tick_s: float, max_error_m: float, max_change_mps: float
) -> np.ndarray:
    """Return a mask of the ticks to keep as knots for a chord error within `max_error_m`."""
    tick_count = motion_m.shape[1]
    changes_mps, is_knot = np.zeros(tick_count), np.ones(tick_count, np.bool_)
    for points in motion_m:
        for tick in range(1, tick_count - 1):
            position = get_row(points, tick)
            previous, following = get_row(points, tick - 1), get_row(points, tick + 1)
            change = sub(sub(following, position), sub(position, previous))
            changes_mps[tick] = max(changes_mps[tick], norm(change) / tick_s)
    last_knot, total_mps = 1, 0.0
    for tick in range(2, tick_count - 2):
        total_mps += changes_mps[tick]
        with_ends_mps = changes_mps[last_knot] + total_mps + changes_mps[tick + 1]
        exceeds_error = total_mps * (tick + 1 - last_knot) * tick_s / 4 > max_error_m
        is_knot[tick] = exceeds_error or with_ends_mps > max_change_mps / 2
        if is_knot[tick]:
            last_knot, total_mps = tick, 0.0
    return is_knot
