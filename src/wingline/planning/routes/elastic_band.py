"""An elastic band: tension, bending stiffness and one-sided springs."""

import numpy as np

from wingline.planning.jit import FloatArray, IntArray, kernel, leaf_kernel
from wingline.planning.vector3 import Vector

# A spring acts on the six coordinates of a leg's two nodes. It is active while their dot product
# with its first six columns is less than its SPRING_TARGET.
SPRING_LEG, SPRING_TARGET, SPRING_STIFFNESS, SPRING_COLUMN_COUNT = 6, 7, 8, 9
_BANDWIDTH = 7  # the diagonal and six superdiagonals: bending couples nodes i and i + 2
_PIN_STIFFNESS = 1e12
_MAX_ITERATIONS = 25


@leaf_kernel
def add_spring(
    springs: FloatArray,
    count: int,
    leg: int,
    weights_a: Vector,
    weights_b: Vector,
    target: float,
    stiffness: float,
) -> int:
    """Append a spring and return the new count, which exceeds the capacity if `springs` is full."""
    if count < len(springs):
        for axis in range(3):
            springs[count, axis], springs[count, 3 + axis] = weights_a[axis], weights_b[axis]
        springs[count, SPRING_LEG], springs[count, SPRING_TARGET] = leg, target
        springs[count, SPRING_STIFFNESS] = stiffness
    return count + 1


@leaf_kernel
def _solve_banded(band: FloatArray, values: FloatArray) -> None:
    """Solve in place by LDL' factorization; `band[i, d]` is the entry at row i, column i + d.

    Both arrays end in `_BANDWIDTH` rows of zeros, so that the inner loops have a fixed length and
    unroll.
    """
    size = len(values) - _BANDWIDTH
    for i in range(size):
        inverse, value = 1 / band[i, 0], values[i]
        terms = (0.0, band[i, 1], band[i, 2], band[i, 3], band[i, 4], band[i, 5], band[i, 6])
        for d in range(1, _BANDWIDTH):
            band[i, d] = factor = terms[d] * inverse
            values[i + d] -= factor * value
            for e in range(d, _BANDWIDTH):
                band[i + d, e - d] -= factor * terms[e]
        values[i] = value * inverse
    for back in range(size):
        i = max(size - 1 - back, 0)
        value = values[i]
        for d in range(_BANDWIDTH - 1, 0, -1):
            value -= band[i, d] * values[i + d]
        values[i] = value


@kernel
def _assemble_band(
    coordinates: FloatArray, legs_m: FloatArray, pins: IntArray, bend_m: float
) -> tuple[FloatArray, FloatArray]:
    """Return the banded stiffness matrix and the load vector of the band without springs."""
    size = len(coordinates) + _BANDWIDTH
    matrix, load, terms = np.zeros((size, _BANDWIDTH)), np.zeros(size), np.empty(3)
    for leg in range(len(legs_m)):
        for order in range(2, 4 if leg + 1 < len(legs_m) else 3):
            if order == 2:
                terms[0], terms[1], weight = 1.0, -1.0, 1 / legs_m[leg]
            else:
                terms[0], terms[2] = 1 / legs_m[leg], 1 / legs_m[leg + 1]
                terms[1] = -terms[0] - terms[2]
                weight = 2 * bend_m**2 / (legs_m[leg] + legs_m[leg + 1])
            for first in range(3 * leg, 3 * leg + 3):
                strain = 0.0
                for i in range(order):
                    strain += terms[i] * (coordinates[first + 3 * i] - coordinates[first])
                for i in range(order):
                    load[first + 3 * i] -= weight * strain * terms[i]
                    for j in range(i + 1):
                        matrix[first + 3 * j, 3 * (i - j)] += weight * terms[i] * terms[j]
    for pin in pins:
        for axis in range(3):
            matrix[3 * pin + axis, 0] += _PIN_STIFFNESS
    return matrix, load


@leaf_kernel
def _get_first_coordinate(springs: FloatArray, index: int) -> int:
    return max(3 * int(springs[index, SPRING_LEG]), 0)  # Elides negative-index checks.


@leaf_kernel
def _compute_weighted_sum(springs: FloatArray, index: int, coordinates: FloatArray) -> float:
    first, total = _get_first_coordinate(springs, index), 0.0
    for i in range(6):
        total += springs[index, i] * coordinates[first + i]
    return total


@kernel
def solve_equilibrium(
    nodes: FloatArray,
    legs_m: FloatArray,
    pins: IntArray,
    bend_m: float,
    springs: FloatArray,
    step_scale_m: float,
) -> FloatArray:
    """Return each node's displacement to equilibrium, expected to be about `step_scale_m`.

    Tension is 1. `legs_m` sets the node spacing; corners are rounded over about `bend_m`. This is a
    primal-dual interior-point method, which drives each spring's force times its gap to zero.
    """
    coordinates, count = nodes.reshape(nodes.size), len(springs)
    matrix, load = _assemble_band(coordinates, legs_m, pins, bend_m)
    moves, state = np.zeros(len(coordinates)), np.empty((6, count))
    overlap, gap, force, rigidity, preload, new_force = (
        state[0], state[1], state[2], state[3], state[4], state[5]
    )  # fmt: skip
    product = 0.02 * step_scale_m
    for k in range(count):
        overlap[k] = springs[k, SPRING_TARGET] - _compute_weighted_sum(springs, k, coordinates)
        gap[k] = max(-overlap[k], step_scale_m)
        force[k] = product / gap[k]
    step, residual = 0.5, 1.0
    for _ in range(_MAX_ITERATIONS):
        band, solution = matrix.copy(), load.copy()
        target_product = product * max((1 - step) ** 2, 0.03)
        for k in range(count):
            rigidity[k] = 1 / (gap[k] / force[k] + 1 / springs[k, SPRING_STIFFNESS])
            preload[k] = rigidity[k] * (overlap[k] + gap[k] + target_product / force[k])
            first = _get_first_coordinate(springs, k)
            for i in range(6):
                if springs[k, i]:
                    solution[first + i] += preload[k] * springs[k, i]
                    for j in range(i + 1):
                        band[first + j, i - j] += rigidity[k] * springs[k, i] * springs[k, j]
        _solve_banded(band, solution)
        step = 1.0
        for k in range(count):
            new_force[k] = preload[k] - rigidity[k] * _compute_weighted_sum(springs, k, solution)
            decrease = max(
                1 - new_force[k] / force[k], (new_force[k] - target_product / gap[k]) / force[k]
            )
            step = min(step, 0.98 / max(decrease, 1e-9))
        product = 0.0
        for k in range(count):
            gap[k] += step * (target_product - gap[k] * new_force[k]) / force[k]
            force[k] += step * (new_force[k] - force[k])
            product += gap[k] * force[k] / count
        for i in range(len(moves)):
            moves[i] += step * (solution[i] - moves[i])
        residual *= 1 - step
        if residual < 0.01 and product < 2e-4 * step_scale_m:
            break
    return moves.reshape(nodes.shape)
