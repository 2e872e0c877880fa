"""Cubic splines through uniformly parameterized knots, and one-dimensional filters."""

from typing import NamedTuple

import numpy as np

from wingline.planning.jit import FloatArray, kernel
from wingline.planning.vector3 import clamp


class CubicSplines(NamedTuple):
    """A natural cubic spline for each vehicle. Its parameter, the progress, counts knots from 0."""

    knots_m: FloatArray  # vehicle, knot, axis
    second_derivatives_m: FloatArray  # the second derivative at each knot

    @property
    def last_knot_index(self) -> int:
        return self.knots_m.shape[1] - 1


def fit_splines(knots_m: FloatArray) -> CubicSplines:
    knots_m = np.ascontiguousarray(knots_m)
    return CubicSplines(knots_m, _compute_second_derivatives(knots_m))


@kernel
def _compute_second_derivatives(knots: FloatArray) -> FloatArray:
    derivatives, factors = np.zeros(knots.shape), np.zeros(knots.shape[1])
    for k in range(1, len(factors) - 1):
        factors[k] = 1 / (4 - factors[k - 1])
    for vehicle in range(len(knots)):
        point, derivative = knots[vehicle], derivatives[vehicle]
        for k in range(1, len(factors) - 1):
            for axis in range(3):
                second = point[k + 1, axis] - 2 * point[k, axis] + point[k - 1, axis]
                derivative[k, axis] = (6 * second - derivative[k - 1, axis]) * factors[k]
        for k in range(len(factors) - 2, 0, -1):
            for axis in range(3):
                derivative[k, axis] -= factors[k] * derivative[k + 1, axis]
    return derivatives


@kernel
def evaluate_splines(splines: CubicSplines, progress: FloatArray) -> FloatArray:
    """Evaluate each spline at its row of `progress`. A single spline or row is broadcast."""
    knots, derivatives = splines
    points = np.empty((max(len(knots), len(progress)), progress.shape[1], 3))
    for vehicle in range(len(points)):
        spline, samples = vehicle % len(knots), progress[vehicle % len(progress)]
        for index, sample in enumerate(samples):
            k = int(clamp(sample, 0.0, knots.shape[1] - 2.0))
            far = clamp(sample - k, 0.0, 1.0)
            near = 1 - far
            near_weight, far_weight = (near * near - 1) * near / 6, (far * far - 1) * far / 6
            for axis in range(3):
                points[vehicle, index, axis] = (
                    knots[spline, k, axis]
                    + far * (knots[spline, k + 1, axis] - knots[spline, k, axis])
                    + near_weight * derivatives[spline, k, axis]
                    + far_weight * derivatives[spline, k + 1, axis]
                )
    return points


@kernel
def apply_moving_average(rows: FloatArray, radius: int) -> FloatArray:
    """Replace each value with the mean within `radius` of it, repeating the edge values."""
    means, last = np.empty(rows.shape), rows.shape[1] - 1
    for index, values in enumerate(rows):
        excess = 0.0  # of the window over the first value, so that a constant stays exact
        for k in range(-radius, last + 1):
            excess += values[min(k + radius, last)] - values[max(k - radius - 1, 0)]
            if k >= 0:
                means[index, k] = values[0] + excess / (2 * radius + 1)
    return means


def apply_triangular_filter(rows: FloatArray, radius: int) -> FloatArray:
    """Average twice, which bounds the second derivative. An even `radius` is the filter's."""
    return apply_moving_average(apply_moving_average(rows, radius // 2), radius // 2)


@kernel
def apply_max_filter(rows: FloatArray, radius: int) -> FloatArray:
    """Replace each non-negative value with the maximum within `radius` of it."""
    peaks = np.zeros(rows.shape)
    for index, values in enumerate(rows):
        for k, value in enumerate(values):
            if value > 0:
                for near in range(max(k - radius, 0), min(k + radius + 1, len(values))):
                    peaks[index, near] = max(peaks[index, near], value)
    return peaks


def apply_smoothstep(fraction: FloatArray) -> FloatArray:
    """Return the cubic smoothstep of `fraction`, clamped to [0, 1]."""
    fraction = np.minimum(np.maximum(fraction, 0.0), 1.0)
    return fraction * fraction * (3 - 2 * fraction)
