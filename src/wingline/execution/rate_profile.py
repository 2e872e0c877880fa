"""How fast progress may run along a track, and how soon it can stop.

The rate is the derivative of progress, from 0 to 1. Cell `k` is the progress within half a step
of knot `k`, where the reference is a parabola: the quadratic B-spline of the knots.
"""

from collections.abc import Callable, Sequence

import numpy as np

from wingline.execution.flight_plan import FlightLimits
from wingline.execution.tracks import Track, interpolate_value
from wingline.geo.arrays import Floats, Mask
from wingline.mavlink.control.state import compute_coast_distance_m

MAX_RATE_CHANGE_PER_S = 1.0
# A coasting vehicle may be this fraction of `position_error_m` from its reserved path.
COAST_ERROR_FRACTION = 0.5
# The path's own acceleration may use this fraction of a limit. Braking has the rest.
MAX_PATH_ACCELERATION_FRACTION = 0.8
_BRAKING_MARGIN = 0.9
_COAST_SPACING_M = 0.5
_LOOKAHEAD_S = 1.0

type CoastCheck = Callable[[Floats, Mask], Mask]
"""From (cell, point, 3) rays and the mask of points off the path, to the mask of unsafe points."""


def compute_derivatives(track: Track) -> tuple[Floats, Floats]:
    """Return the velocity and acceleration at each knot, at rate 1."""
    knots_m = np.concatenate([track.knots_m[:1], track.knots_m, track.knots_m[-1:]])
    velocities_mps = (knots_m[2:] - knots_m[:-2]) / (2 * track.step_s)
    return velocities_mps, np.diff(knots_m, 2, axis=0) / track.step_s**2


def _tabulate_coast(limits: FlightLimits) -> tuple[Floats, Floats]:
    speeds_mps = np.linspace(0, 1.5 * max(limits.speed_mps, limits.climb_rate_mps), 48)
    return speeds_mps, np.array([compute_coast_distance_m(each) for each in speeds_mps.tolist()])


def compute_max_rates(
    track: Track, limits: FlightLimits, check_coast: CoastCheck | None = None
) -> Floats:
    """Return each cell's highest rate that keeps the limits, and a safe coast.

    A vehicle whose executor dies coasts along its tangent. Each point of that ray must be near
    the path, or pass `check_coast`.
    """
    velocities_mps, accelerations_mps2 = compute_derivatives(track)
    horizontal_usage = np.hypot(*accelerations_mps2.T[:2]) / limits.acceleration_mps2
    vertical_usage = np.abs(accelerations_mps2[:, 2]) / limits.vertical_acceleration_mps2
    acceleration_usage = np.maximum(horizontal_usage, vertical_usage)
    up_mps = velocities_mps[:, 2]
    max_up_mps = np.abs(up_mps) + np.abs(accelerations_mps2[:, 2]) * track.step_s / 2
    slowdowns = np.maximum(
        np.sqrt(acceleration_usage / MAX_PATH_ACCELERATION_FRACTION),
        max_up_mps / np.where(up_mps > 0, limits.climb_rate_mps, limits.descent_rate_mps),
    )

    table_speeds_mps, table_coasts_m = _tabulate_coast(limits)
    speeds_mps = np.linalg.norm(velocities_mps, axis=1)
    coasts_m = np.interp(speeds_mps, table_speeds_mps, table_coasts_m)
    offsets_m = np.arange(1, coasts_m.max() / _COAST_SPACING_M + 2) * _COAST_SPACING_M
    lengths_m = np.minimum(offsets_m, coasts_m[:, None])
    directions = velocities_mps / np.maximum(speeds_mps, 1e-9)[:, None]
    rays_m = track.knots_m[:, None] + directions[:, None] * lengths_m[:, :, None]
    legs_m = np.linalg.norm(np.diff(track.knots_m, axis=0), axis=1)
    arcs_m = np.concatenate([[0], np.cumsum(legs_m)])
    squared_deviations = sum(
        (np.interp(arcs_m[:, None] + lengths_m, arcs_m, track.knots_m[:, axis]) - rays_m[..., axis])
        ** 2
        for axis in range(3)
    )
    tolerance_m = COAST_ERROR_FRACTION * limits.position_error_m
    is_unsafe = np.asarray(squared_deviations) > tolerance_m**2
    if check_coast:
        is_unsafe = check_coast(rays_m, is_unsafe)
    safe_lengths_m = np.maximum(is_unsafe.argmax(axis=1) * _COAST_SPACING_M, tolerance_m / 2)
    safe_speeds_mps = np.interp(safe_lengths_m, table_coasts_m, table_speeds_mps)
    slowdowns = np.maximum(slowdowns, is_unsafe.any(axis=1) * speeds_mps / safe_speeds_mps)
    return np.where(slowdowns > 1.001, 1 / np.maximum(slowdowns, 1), 1.0)


def compute_brakings(tracks: Sequence[Track], limits: FlightLimits, max_rates: Floats) -> Floats:
    """Return how fast the rate can fall in each cell, on every track and from any rate."""
    brakings = np.full(len(max_rates), MAX_RATE_CHANGE_PER_S)
    axis_limits = (slice(0, 2), limits.acceleration_mps2), (
        slice(2, 3), limits.vertical_acceleration_mps2,
    )  # fmt: skip
    # The constraint is convex in the velocity and the squared rate, so its extremes suffice.
    squared_rates = np.array([0.0, 1.0])[:, None, None] * max_rates**2
    for track in tracks:
        velocities_mps, accelerations_mps2 = compute_derivatives(track)
        edge_offsets_s = np.array([-0.5, 0.5])[:, None, None] * track.step_s
        edge_velocities_mps = velocities_mps + edge_offsets_s * accelerations_mps2
        for axes, limit_mps2 in axis_limits:
            velocity, acceleration = edge_velocities_mps[..., axes], accelerations_mps2[:, axes]
            squared_speed = (velocity**2).sum(axis=-1) + 1e-12
            along = (velocity * acceleration).sum(axis=-1) * squared_rates
            headroom = limit_mps2**2 - (acceleration**2).sum(axis=-1) * squared_rates**2
            roots = (along + np.sqrt(along**2 + squared_speed * headroom)) / squared_speed
            brakings = np.minimum(brakings, roots.min(axis=(0, 1)))
    return _BRAKING_MARGIN * brakings


class RateProfile:
    """One vehicle's reference along a track, in lists of floats for the control loop.

    `braking_integrals` is twice the integral of `brakings` at each of `edges_s`. The squared rate
    can fall by its difference between two points.
    """

    def __init__(
        self,
        track: Track,
        limits: FlightLimits,
        max_rates: Floats,
        brakings: Floats,
        landing_height_m: float,
    ) -> None:
        self.track = track
        velocities_mps, accelerations_mps2 = compute_derivatives(track)
        positions_m = track.knots_m + accelerations_mps2 * track.step_s**2 / 8
        self.cells = np.hstack([positions_m, velocities_mps, accelerations_mps2]).tolist()
        # The autopilot's land mode flies the rest.
        self.end_s = track.get_progress_s(track.distances_m[-1] - landing_height_m)

        edges_s = (np.arange(len(max_rates) + 1) - 0.5) * track.step_s
        integrals = np.concatenate([[0], np.cumsum(2 * track.step_s * brakings)])
        bounds = np.where(max_rates < 1, max_rates**2 + integrals[:-1], np.inf)
        bounds = np.minimum.accumulate(np.append(bounds[1:], np.inf)[::-1])[::-1]
        self.edges_s: list[float] = edges_s.tolist()
        self.braking_integrals: list[float] = integrals.tolist()
        self.max_rates: list[float] = max_rates.tolist()
        self.brakings: list[float] = brakings.tolist()
        # The most that the squared rate plus the integral may be, for the cells ahead.
        end_integral = np.interp(self.end_s, edges_s, integrals)
        self.integral_bounds: list[float] = np.minimum(bounds, end_integral).tolist()

        # The distance that a speed needs: the coast, lengthened where braking is weaker.
        speeds_mps, coasts_m = _tabulate_coast(limits)
        braking_mps2 = np.sqrt(1 - MAX_PATH_ACCELERATION_FRACTION**2) * limits.acceleration_mps2
        increments_m = np.maximum(np.diff(coasts_m), np.diff(speeds_mps**2) / (2 * braking_mps2))
        tolerance_m = COAST_ERROR_FRACTION * limits.position_error_m
        required_gaps_m = np.concatenate([[0], np.cumsum(increments_m)]) - tolerance_m
        self.speeds_mps: list[float] = speeds_mps.tolist()
        self.required_gaps_m: list[float] = required_gaps_m.tolist()

        ahead_s = edges_s[1:] + _LOOKAHEAD_S
        stops_s = np.interp(np.interp(ahead_s, edges_s, integrals) + 1, integrals, edges_s)
        top_speed_mps = np.linalg.norm(velocities_mps, axis=1).max()
        samples_s, distances_m = np.array(track.sample_progress_s), np.array(track.distances_m)
        gap_m = max(0, np.interp(top_speed_mps, speeds_mps, required_gaps_m))
        horizons = np.maximum(
            np.searchsorted(samples_s, stops_s),
            np.searchsorted(distances_m, np.interp(ahead_s, samples_s, distances_m) + gap_m),
        )
        horizons[ahead_s >= self.end_s] = track.last_index
        # No limit beyond this sample can affect a vehicle in the cell.
        self.horizon_indices: list[int] = np.minimum(horizons + 4, track.last_index).tolist()

    def get_braking_integral(self, progress_s: float) -> float:
        return interpolate_value(progress_s, self.edges_s, self.braking_integrals)


def build_rate_profile(
    track: Track,
    limits: FlightLimits,
    landing_height_m: float,
    check_coast: CoastCheck | None = None,
) -> RateProfile:
    """Build the profile of a track that one vehicle flies alone."""
    max_rates = compute_max_rates(track, limits, check_coast)
    brakings = compute_brakings([track], limits, max_rates)
    return RateProfile(track, limits, max_rates, brakings, landing_height_m)
