"""Optimize one vehicle's next legs, where the safety filter violates a distance limit.

The filter assumes a constant acceleration, so it cannot accelerate and then brake, as entering the
gap between a roof and the upper bound requires. Here each knot has its own acceleration. Newton's
method minimizes the squared violations of the limits; the verifier still has to pass the result.
"""

from typing import NamedTuple

import numpy as np

from wingline.planning.geometry import find_nearby_primitives
from wingline.planning.jit import FloatArray, IntArray, kernel
from wingline.planning.replanning.constraints import (
    BOUNDS,
    CLEARANCE,
    MOVING_CLEARANCE,
    SEPARATION,
    ReplanConstraints,
    get_distance_limit_m,
    measure_constraint_distance,
)
from wingline.planning.replanning.recovery import AT_RISK_MARGIN_M, ESCAPE_ACCELERATION_FRACTION
from wingline.planning.replanning.task import FleetState, ReplanTask
from wingline.planning.replanning.violations import measure_escape
from wingline.planning.vector3 import get_row, set_row

_SAMPLES_PER_LEG = 8
_SEARCH_RANGE_M = 10.0  # obstacles and vehicles further beyond their limit are ignored
_LIMIT_FRACTION = 0.99  # of each limit on motion, since a penalty leaves a small excess
# Weights of the squared violations. A distance that is at risk may fall to its floor.
_MOTION_WEIGHT, _FLOOR_WEIGHT, _LIMIT_WEIGHT, _AT_RISK_WEIGHT = 300.0, 1000.0, 30.0, 1.0
_DEVIATION_WEIGHT = 1e-3
_MAX_ITERATIONS = 60
_MIN_COST_REDUCTION = 1e-4  # relative
_STEP_FRACTIONS = 0.4 ** np.arange(12)


class _AffineMap(NamedTuple):
    """One vector for each row of `gains`, as a function of the accelerations at the knots."""

    gains: FloatArray
    offsets: FloatArray

    def evaluate(self, accelerations_mps2: FloatArray) -> FloatArray:
        return self.gains @ accelerations_mps2 + self.offsets


class _Penalty(NamedTuple):
    """A cost, and its derivatives with respect to each vector of the map with these `gains`."""

    cost: float
    gains: FloatArray
    gradients: FloatArray
    hessians: FloatArray


class _NormLimit(NamedTuple):
    vectors: _AffineMap
    maxima: FloatArray
    axis_mask: FloatArray

    def compute_penalty(self, accelerations_mps2: FloatArray) -> _Penalty:
        vectors = self.vectors.evaluate(accelerations_mps2) * self.axis_mask
        norms = np.linalg.norm(vectors, axis=1)
        is_active = norms > self.maxima
        norms, excesses = norms[is_active, None], (norms - self.maxima)[is_active, None]
        normals, curvatures = vectors[is_active] / norms, (excesses / norms)[:, None]
        hessians = (1 - curvatures) * normals[:, None] * normals[..., None]
        return _Penalty(
            _MOTION_WEIGHT * float((excesses**2).sum()) / 2,
            self.vectors.gains[is_active],
            _MOTION_WEIGHT * excesses * normals,
            _MOTION_WEIGHT * (hessians + curvatures * np.diag(self.axis_mask)),
        )


class _DistanceLimit(NamedTuple):
    constraints: ReplanConstraints
    rule: int
    other: int
    points_m: _AffineMap  # relative to `other`, if that moves
    minima_m: FloatArray  # by sample: the limit and the floor
    weights: FloatArray  # of the limit and the floor

    def compute_penalty(self, accelerations_mps2: FloatArray) -> _Penalty:
        distances_m, normals = measure_constraint_distances(
            self.constraints, self.rule, self.other, self.points_m.evaluate(accelerations_mps2)
        )
        is_active = distances_m < self.minima_m[:, 0]
        depths_m = np.maximum(self.minima_m[is_active] - distances_m[is_active, None], 0)
        normals = normals[is_active]
        return _Penalty(
            float((depths_m**2 @ self.weights).sum()) / 2,
            self.points_m.gains[is_active],
            -(depths_m @ self.weights)[:, None] * normals,
            ((depths_m > 0) @ self.weights)[:, None, None] * normals[:, None] * normals[..., None],
        )


type _Limit = _NormLimit | _DistanceLimit


@kernel
def measure_constraint_distances(
    constraints: ReplanConstraints, rule: int, other: int, points_m: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return `measure_constraint_distance` for each row of `points_m`."""
    distances_m, normals = np.empty(len(points_m)), np.empty((len(points_m), 3))
    for index in range(len(points_m)):
        distances_m[index], normal = measure_constraint_distance(
            constraints, rule, other, get_row(points_m, index)
        )
        set_row(normals, index, normal)
    return distances_m, normals


@kernel
def count_nearby_legs(constraints: ReplanConstraints, points_m: FloatArray) -> IntArray:
    """Count, for each primitive, the legs of `points_m` that may be within its search range."""
    world, range_m = constraints.world, constraints.clearance_m + _SEARCH_RANGE_M
    nearby = np.empty(len(world.primitives), np.int64)
    counts = np.zeros(len(world.primitives), np.int64)
    for leg in range(len(points_m) - 1):
        start_m, end_m = get_row(points_m, leg), get_row(points_m, leg + 1)
        for index in range(find_nearby_primitives(world, start_m, end_m, range_m, nearby)):
            counts[nearby[index]] += 1
    return counts


def optimize_trajectory(
    task: ReplanTask, state: FleetState, margins_m: FloatArray,
    times_s: FloatArray, fleet_m: FloatArray, vehicle: int, limit_weight_scale: float,
) -> FloatArray:  # fmt: skip
    """Return new knots near `fleet_m[vehicle]`. The last is free; the other vehicles are fixed.

    `limit_weight_scale` scales the penalty for a distance between its floor and its limit.
    """
    constraints, legs_s, initial_mps = task.constraints, np.diff(times_s), state.velocities_mps
    spans_s, count = np.convolve(legs_s, [0.5, 0.5])[:-1], len(legs_s)
    velocities = _AffineMap(np.tri(count) * spans_s, initial_mps[vehicle])
    knots = _AffineMap(
        np.tri(count + 1, count, -1) * legs_s @ velocities.gains,
        state.positions_m[vehicle] + np.outer(times_s, initial_mps[vehicle]),
    )
    max_mps2 = _LIMIT_FRACTION * constraints.acceleration_mps2
    maxima_mps2 = max_mps2 * np.minimum(constraints.tick_s / spans_s, 1)
    accelerations = _AffineMap(np.eye(count), np.zeros(3))
    limits: list[_Limit] = [_NormLimit(accelerations, maxima_mps2, np.ones(3))]
    reductions_mps = constraints.acceleration_mps2 / 2 * spans_s.cumsum()
    for limit_mps, axis_mask in (
        (constraints.speed_mps, np.ones(3)),
        (constraints.climb_rate_mps, np.array([0.0, 0.0, 1.0])),
    ):
        recovering_mps = np.linalg.norm(initial_mps[vehicle] * axis_mask) - reductions_mps
        maxima_mps = np.maximum(_LIMIT_FRACTION * limit_mps, recovering_mps)
        limits.append(_NormLimit(velocities, maxima_mps, axis_mask))
    limits += _build_distance_limits(
        task, state, margins_m, times_s, fleet_m, vehicle, knots, limit_weight_scale
    )
    initial_mps2 = np.linalg.solve(knots.gains[1:], (fleet_m[vehicle] - knots.offsets)[1:])
    deviation_weights = _DEVIATION_WEIGHT * (np.eye(count) + knots.gains.T @ knots.gains / count)
    return knots.evaluate(_minimize_cost(limits, initial_mps2, deviation_weights))


def _build_distance_limits(
    task: ReplanTask, state: FleetState, margins_m: FloatArray, times_s: FloatArray,
    fleet_m: FloatArray, vehicle: int, knots: _AffineMap, limit_weight_scale: float,
) -> list[_DistanceLimit]:  # fmt: skip
    constraints, knot_indices = task.constraints, np.arange(len(times_s))
    fractions = np.arange(1, _SAMPLES_PER_LEG * (len(times_s) - 1) + 1) / _SAMPLES_PER_LEG
    interpolation = np.maximum(1 - abs(fractions[:, None] - knot_indices), 0)
    samples_s, samples_m = interpolation @ times_s, interpolation @ fleet_m
    primitives = np.flatnonzero(count_nearby_legs(constraints, fleet_m[vehicle]))
    origins_m: dict[tuple[int, int], FloatArray | float] = {(BOUNDS, i): 0.0 for i in range(3)}
    origins_m |= {(CLEARANCE, primitive): 0.0 for primitive in primitives.tolist()}
    flight_times_s = state.time_s + samples_s
    for other, obstacle in enumerate(task.dynamic_obstacles):
        origins_m[MOVING_CLEARANCE, other] = obstacle.interpolate_positions(flight_times_s)
    for other in range(len(fleet_m)):
        if other != vehicle:
            origins_m[SEPARATION, other] = samples_m[other]

    limits = []
    for (rule, other), origin_m in origins_m.items():
        limit_m = get_distance_limit_m(constraints, rule)
        distances_m, _ = measure_constraint_distances(
            constraints, rule, other, samples_m[vehicle] - origin_m
        )
        if distances_m.min() > limit_m + _SEARCH_RANGE_M:
            continue
        _, bound_m, floor_m, _ = measure_escape(
            constraints, rule, vehicle, other, *state, ESCAPE_ACCELERATION_FRACTION
        )
        points_m = _AffineMap(interpolation @ knots.gains, interpolation @ knots.offsets - origin_m)
        # The margin starts at 0, because the first samples can hardly move.
        minima_m = np.add.outer(
            margins_m[rule] * np.minimum(2 * samples_s, 1), [limit_m, min(floor_m, limit_m)]
        )
        limit_weight = _AT_RISK_WEIGHT if bound_m <= limit_m + AT_RISK_MARGIN_M else _LIMIT_WEIGHT
        weights = np.array([limit_weight_scale * limit_weight, _FLOOR_WEIGHT])
        limits.append(_DistanceLimit(constraints, rule, other, points_m, minima_m, weights))
    return limits


def _minimize_cost(
    limits: list[_Limit], initial_mps2: FloatArray, deviation_weights: FloatArray
) -> FloatArray:
    """Minimize the penalties plus the deviation from `initial_mps2`, with a line search."""

    def compute_cost(deviations_mps2: FloatArray) -> tuple[float, list[_Penalty]]:
        penalties = [limit.compute_penalty(initial_mps2 + deviations_mps2) for limit in limits]
        cost = float(np.vdot(deviations_mps2, deviation_weights @ deviations_mps2)) / 2
        return cost + sum(penalty.cost for penalty in penalties), penalties

    deviations_mps2 = np.zeros_like(initial_mps2)
    cost, penalties = compute_cost(deviations_mps2)
    for _ in range(_MAX_ITERATIONS):
        gains = np.concatenate([penalty.gains for penalty in penalties])
        gradient = gains.T @ np.concatenate([penalty.gradients for penalty in penalties])
        gradient += deviation_weights @ deviations_mps2
        hessians = np.concatenate([penalty.hessians for penalty in penalties])
        hessian = np.einsum("ri,rj,rab->iajb", gains, gains, hessians, optimize=True)
        hessian = hessian.reshape(gradient.size, -1) + np.kron(deviation_weights, np.eye(3))
        step_mps2 = np.linalg.solve(hessian, -gradient.ravel()).reshape(-1, 3)
        for fraction in _STEP_FRACTIONS:
            new_cost, penalties = compute_cost(deviations_mps2 + fraction * step_mps2)
            if new_cost < cost:
                deviations_mps2 += fraction * step_mps2
                break
        if new_cost >= (1 - _MIN_COST_REDUCTION) * cost:
            break
        cost = new_cost
    return initial_mps2 + deviations_mps2
