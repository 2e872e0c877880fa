"""Polyline lengths and interpolation in plain numpy, so that clients need not load numba."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wingline.errors import InputError


def parse_points(values: object, name: str) -> list[list[float]]:
    """Return `values` as rows of x, y and z, or raise an `InputError` that cites `name`."""
    with suppress(TypeError, ValueError):
        points = np.asarray(values, float)
        if points.size and points.shape[1:] == (3,):
            return points.tolist()
    raise InputError(f"{name} needs x, y and z for each point")


def parse_dropped_vehicles(
    positions_m: Mapping[str, ArrayLike | None] | None,
) -> dict[str, list[float] | None]:
    """Return a caller's position, or None, for each vehicle's name, or raise `InputError`."""
    if positions_m is None:
        return {}
    if not isinstance(positions_m, Mapping) or not all(isinstance(key, str) for key in positions_m):
        raise InputError("dropped_vehicles must map each vehicle's name to its position or None")
    return {
        name: None if point_m is None else parse_points([point_m], "dropped_vehicles")[0]
        for name, point_m in positions_m.items()
    }


def compute_leg_lengths_m(points_m: NDArray[np.float64]) -> NDArray[np.float64]:
    steps_m = points_m[1:] - points_m[:-1]
    return np.sqrt(np.einsum("ki,ki->k", steps_m, steps_m))


def compute_path_length_m(points_m: NDArray[np.float64]) -> float:
    return float(compute_leg_lengths_m(points_m).sum())


def compute_arc_lengths_m(points_m: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.concatenate([[0], compute_leg_lengths_m(points_m).cumsum()])


def interpolate_points(
    coordinates: ArrayLike, knots: ArrayLike, points: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Interpolate `points`, given at increasing `knots`, at `coordinates`; clamp at the ends."""
    result = np.empty((*np.shape(coordinates), 3))
    for axis in range(3):
        result[..., axis] = np.interp(coordinates, knots, points[:, axis])  # type: ignore[arg-type]
    return result
