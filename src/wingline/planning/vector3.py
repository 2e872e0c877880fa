"""Arithmetic on 3-tuples, which numba keeps in registers."""

import math
from typing import Any

from wingline.planning.jit import FloatArray, leaf_kernel

Vector = tuple[float, float, float]


def as_vector(values: Any) -> Vector:
    """Convert three numbers to the one type that kernels are compiled for."""
    return float(values[0]), float(values[1]), float(values[2])


@leaf_kernel
def get_row(points: FloatArray, index: int) -> Vector:
    return points[index, 0], points[index, 1], points[index, 2]


@leaf_kernel
def set_row(points: FloatArray, index: int, value: Vector) -> None:
    points[index, 0], points[index, 1], points[index, 2] = value


@leaf_kernel
def add(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@leaf_kernel
def sub(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@leaf_kernel
def scale(a: Vector, factor: float) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@leaf_kernel
def lerp(a: Vector, b: Vector, fraction: float) -> Vector:
    return add(a, scale(sub(b, a), fraction))


@leaf_kernel
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@leaf_kernel
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@leaf_kernel
def norm(a: Vector) -> float:
    return math.sqrt(dot(a, a))


@leaf_kernel
def normalize(a: Vector) -> Vector:
    """Scale `a` to length 1. The zero vector stays zero."""
    return scale(a, 1.0 / max(norm(a), 1e-300))


@leaf_kernel
def clamp(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@leaf_kernel
def compute_nearest_fraction(a: Vector, b: Vector) -> float:
    """Return the fraction, from 0 to 1, at which segment `a`-`b` is nearest to the origin."""
    step = sub(b, a)
    return clamp(-dot(a, step) / max(dot(step, step), 1e-300), 0.0, 1.0)
