"""The rules of a flight plan. Positions are indexed by vehicle, knot and axis."""

from collections.abc import Iterator, Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from wingline.execution.plan_limits import FlightLimits
from wingline.geo.airspace import AirspaceMap
from wingline.geo.airspace.obstacles import build_segment_geometries
from wingline.geo.arrays import Floats, Mask

RESOLUTION_M = 1e-4  # Of stored positions.
COLUMN_RADIUS_M = 0.01  # Within this of its pad, horizontally, a vehicle takes off or lands.
_SEPARATION_TOLERANCE_M = 1e-3
_RELATIVE_TOLERANCE = 1e-3
_BATCH_LEGS = 64


def find_close_pairs(
    positions_m: Floats, distance_m: float
) -> Iterator[tuple[int, int, int, float]]:
    """Yield a leg, two vehicles and their minimum distance, wherever it is under `distance_m`."""
    for first_leg in range(0, positions_m.shape[1] - 1, _BATCH_LEGS):
        batch_m = positions_m[:, first_leg : first_leg + _BATCH_LEGS + 1]
        batch_m = batch_m - batch_m[0]  # A formation is then almost stationary.
        box_gaps_m = batch_m.min(axis=1)[:, None] - batch_m.max(axis=1)
        box_gaps_m = np.maximum(np.maximum(box_gaps_m, box_gaps_m.transpose(1, 0, 2)), 0)
        firsts, seconds = np.nonzero(np.triu(np.linalg.norm(box_gaps_m, axis=2) < distance_m, 1))
        gaps_m = batch_m[firsts] - batch_m[seconds]
        gaps_m, moves_m = gaps_m[:, :-1], np.diff(gaps_m, axis=1)
        fractions = -(gaps_m * moves_m).sum(axis=2) / np.maximum((moves_m**2).sum(axis=2), 1e-18)
        distances_m = np.linalg.norm(gaps_m + np.clip(fractions, 0, 1)[..., None] * moves_m, axis=2)
        for leg, pair in np.argwhere(distance_m - _SEPARATION_TOLERANCE_M > distances_m.T).tolist():
            yield first_leg + leg, int(firsts[pair]), int(seconds[pair]), distances_m[pair, leg]


def find_path_conflicts(
    paths_m: Sequence[Floats], distance_m: float, path_index: int | None = None
) -> list[Mask]:
    """Return, for each path, a mask of its legs within `distance_m` of any point of another.

    With `path_index`, only the pairs that include that path are compared.
    """
    starts_m = np.concatenate([path_m[:-1] for path_m in paths_m])
    ends_m = np.concatenate([path_m[1:] for path_m in paths_m])
    counts = np.array([len(path_m) - 1 for path_m in paths_m])
    is_conflict, lines = np.zeros(len(starts_m), bool), build_segment_geometries(starts_m, ends_m)
    owners = np.arange(len(counts)).repeat(counts)
    # A stationary leg that repeats the one before it adds no point to its path.
    is_new = (starts_m != ends_m).any(axis=1) | (np.diff(owners, prepend=-1) > 0)
    for index in range(len(counts) - 1) if path_index is None else [path_index]:
        is_other = owners > index if path_index is None else owners != index
        own, others = np.flatnonzero(is_new & (owners == index)), np.flatnonzero(is_new & is_other)
        rows, columns = shapely.STRtree(lines[own]).query(lines[others], "dwithin", distance_m)
        own, others = own[columns], others[rows]
        distances_m = _compute_leg_distances_m(
            starts_m[own], ends_m[own], starts_m[others], ends_m[others]
        )
        is_close = distances_m < distance_m - _SEPARATION_TOLERANCE_M
        is_conflict[own[is_close]] = is_conflict[others[is_close]] = True
    return np.split(is_conflict, counts.cumsum()[:-1])


def _compute_leg_distances_m(
    starts_m: Floats, ends_m: Floats, other_starts_m: Floats, other_ends_m: Floats
) -> Floats:
    """Return the distance between the closest points of each pair of line segments."""
    own_m, other_m = ends_m - starts_m, other_ends_m - other_starts_m
    gaps_m = other_starts_m - starts_m

    def project(offsets_m: Floats, moves_m: Floats, onto_m: Floats) -> Floats:
        divisors = np.maximum(np.vecdot(moves_m, onto_m), 1e-30)
        return np.clip(np.vecdot(offsets_m, onto_m) / divisors, 0, 1)[:, None]

    # Start from the closest point of the infinite lines, and project once each way.
    fractions = project(gaps_m, own_m, np.cross(other_m, np.cross(own_m, other_m)))
    other_points_m = gaps_m + project(fractions * own_m - gaps_m, other_m, other_m) * other_m
    return np.linalg.norm(project(other_points_m, own_m, own_m) * own_m - other_points_m, axis=1)


def count_column_knots(positions_m: Floats) -> NDArray[np.intp]:
    """Return, by vehicle, how many of the first knots are at the first, or vertically above it."""
    offsets_m = positions_m - positions_m[:, :1]
    is_over_pad = np.linalg.norm(offsets_m[..., :2], axis=2) <= COLUMN_RADIUS_M
    is_over_pad &= offsets_m[..., 2] >= -COLUMN_RADIUS_M
    return np.logical_and.accumulate(is_over_pad, axis=1).sum(axis=1)


def find_column_legs(positions_m: Floats, has_takeoff: bool, has_landing: bool = True) -> Mask:
    """Return a mask, by vehicle and leg, of the vertical take-offs and landings."""
    legs = np.arange(positions_m.shape[1] - 1)
    is_takeoff = legs < count_column_knots(positions_m)[:, None] - 1
    is_landing = legs[::-1] < count_column_knots(positions_m[:, ::-1])[:, None] - 1
    return (is_takeoff & has_takeoff) | (is_landing & has_landing)


def find_blocked_legs(
    positions_m: Floats, airspace: AirspaceMap, is_column: Mask | bool = False, extra_m: float = 0
) -> Mask:
    """Return a mask, by vehicle and leg, of the violations of the map."""
    starts_m, ends_m = positions_m[:, :-1], positions_m[:, 1:]
    is_exempt = np.broadcast_to(is_column, starts_m.shape[:2])
    is_blocked = airspace.find_blocked_legs(starts_m, ends_m, is_exempt.ravel(), extra_m)
    return is_blocked.reshape(is_exempt.shape)


def find_unsafe_legs(
    positions_m: Floats, airspace: AirspaceMap, separation_m: float, extra_m: float = 0
) -> Mask:
    """Return a mask of the legs on which any vehicle violates the map or the separation."""
    is_unsafe = find_blocked_legs(positions_m, airspace, extra_m=extra_m).any(axis=0)
    is_unsafe[[pair[0] for pair in find_close_pairs(positions_m, separation_m)]] = True
    return is_unsafe


def describe_unsafe_keyframes(
    positions_m: Floats, names: Sequence[str], limits: FlightLimits, airspace: AirspaceMap
) -> str | None:
    """Describe a violation of the map or the gating separation by vehicles in the air, if any."""
    for vehicle, leg in np.argwhere(find_blocked_legs(positions_m, airspace))[:1]:
        cause = airspace.describe_blocked_leg(*positions_m[vehicle, leg : leg + 2])
        return f"{names[vehicle]} {cause}"
    separation_m = limits.gating_separation_m
    for _, first, second, _ in find_close_pairs(positions_m, separation_m):
        return f"{names[first]} is within {separation_m:g} m of {names[second]}"
    return None


def compute_rates(positions_m: Floats, step_s: float) -> dict[str, Floats]:
    """Return each limited rate by its name in `FlightLimits`, from rest to rest."""
    velocities_mps = np.pad(np.diff(positions_m, axis=1) / step_s, [(0, 0), (1, 1), (0, 0)])
    accelerations_mps2 = np.diff(velocities_mps, axis=1) / step_s
    return {
        "speed_mps": np.linalg.norm(velocities_mps[:, 1:], axis=2),
        "climb_rate_mps": velocities_mps[:, 1:, 2],
        "descent_rate_mps": -velocities_mps[:, 1:, 2],
        "acceleration_mps2": np.linalg.norm(accelerations_mps2[..., :2], axis=2),
        "vertical_acceleration_mps2": np.abs(accelerations_mps2[..., 2]),
    }


def describe_violations(
    positions_m: Floats,
    step_s: float,
    names: Sequence[str],
    limits: FlightLimits,
    airspace: AirspaceMap,
    has_takeoff: bool,
) -> Iterator[str]:
    """Yield a description of the first violation of each rule."""
    margins_m = [obstacle.margin_m for obstacle in airspace.prisms]
    margins_m += [obstacle.margin_m for obstacle in airspace.frustums]
    if (
        min([airspace.position_error_m, *margins_m]) < limits.position_error_m
        or airspace.min_height_m < limits.track_clearance_m
    ):
        yield "the map's margins are smaller than clearance_m and position_error_m require"
    for name, rates in compute_rates(positions_m, step_s).items():
        limit = getattr(limits, name)
        rounding = 3 * RESOLUTION_M / step_s ** (2 if name.endswith("2") else 1)
        for vehicle, knot in np.argwhere(rates > limit * (1 + _RELATIVE_TOLERANCE) + rounding)[:1]:
            yield (
                f"{names[vehicle]} exceeds {name}={limit:g} with {rates[vehicle, knot]:.3g} at "
                f"progress {knot * step_s:g} s"
            )
    for leg, first, second, distance_m in find_close_pairs(positions_m, limits.track_separation_m):
        yield (
            f"{names[first]} and {names[second]} are {distance_m:.2f} m apart at progress "
            f"{leg * step_s:g} s, and separation_m={limits.separation_m:g} with "
            f"position_error_m={limits.position_error_m:g} needs {limits.track_separation_m:g} m"
        )
        break
    is_column = find_column_legs(positions_m, has_takeoff)
    for vehicle, leg in np.argwhere(find_blocked_legs(positions_m, airspace, is_column))[:1]:
        start_m, end_m = positions_m[vehicle, leg : leg + 2]
        cause = airspace.describe_blocked_leg(start_m, end_m, bool(is_column[vehicle, leg]))
        yield f"{names[vehicle]} {cause} at progress {leg * step_s:g} s"
