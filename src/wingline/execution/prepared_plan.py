"""Everything that an executor derives from a plan, computed outside the control loop."""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from wingline.errors import InputError, RefusalError
from wingline.execution.flight_plan import FlightPlan
from wingline.execution.rate_profile import (
    COAST_ERROR_FRACTION,
    CoastCheck,
    RateProfile,
    build_rate_profile,
    compute_brakings,
    compute_max_rates,
)
from wingline.execution.reports import PLAN_TAG_BYTES
from wingline.execution.tracks import (
    ConflictTable,
    PointSequence,
    Track,
    compute_conflict_distance_m,
    compute_sample_progress,
    compute_squared_distances,
)
from wingline.geo.arrays import Floats, Mask

MIN_POSITION_ERROR_M = 0.5
PAD_LANDING_HEIGHT_M = 2.0
# The last vehicle must be able to enter its next sample, though reports round progress down.
_SLACK_SAMPLE_COUNT = 2


@dataclass(frozen=True, eq=False)
class PreparedPlan:
    """A plan as one vehicle flies it. It can be pickled, and shared between executors."""

    plan: FlightPlan
    vehicle_index: int
    tracks: tuple[Track, ...]
    profile: RateProfile
    retrace_profile: RateProfile | None  # None for a plan that starts in the air.
    disjoint_indices: frozenset[int]  # The peers whose entire paths are clear of this vehicle's.
    # Caches, by peer index.
    _order_tables: dict[int, ConflictTable] = field(default_factory=dict)
    _retrace_tracks: dict[int, Track] = field(default_factory=dict)

    @cached_property
    def tag(self) -> bytes:
        return self.plan.hash[:PLAN_TAG_BYTES]

    def get_order_table(self, peer_index: int) -> ConflictTable:
        """Return the table of where the vehicle waits for a peer."""
        if peer_index not in self._order_tables:
            distance_m = compute_conflict_distance_m(self.plan.limits)
            tracks = self.tracks[self.vehicle_index], self.tracks[peer_index]
            self._order_tables[peer_index] = ConflictTable(*tracks, distance_m, is_ordered=True)
        return self._order_tables[peer_index]

    def get_retrace_track(self, index: int) -> Track:
        if index not in self._retrace_tracks:
            self._retrace_tracks[index] = self.tracks[index].reverse()
        return self._retrace_tracks[index]


def prepare_plan(plan: FlightPlan, vehicle_index: int) -> PreparedPlan:
    """Prepare `plan` for one vehicle. Raises `RefusalError` if gating could deadlock."""
    if not 0 <= vehicle_index < plan.vehicle_count:
        raise InputError(
            f"vehicle_index={vehicle_index} is not in a plan of {plan.vehicle_count} vehicles"
        )
    return prepare_vehicles(plan, [vehicle_index])[0]


def prepare_vehicles(plan: FlightPlan, vehicle_indices: list[int]) -> list[PreparedPlan]:
    """Prepare `plan` for several vehicles, sharing the work that they have in common."""
    limits = plan.limits
    if limits.position_error_m < MIN_POSITION_ERROR_M:
        raise RefusalError(
            f"position_error_m={limits.position_error_m:g} is less than the "
            f"{MIN_POSITION_ERROR_M} m that tracking needs"
        )
    progress_s = compute_sample_progress(plan.positions_m, plan.step_s, limits).tolist()
    tracks = tuple(Track(knots_m, plan.step_s, progress_s) for knots_m in plan.positions_m)
    active = {index: tracks[index] for index in plan.active_indices}
    coast_checks = {index: _create_coast_check(plan, active, index) for index in active}
    # One profile for all vehicles, so that they slow down together.
    rates = np.array([compute_max_rates(tracks[i], limits, coast_checks[i]) for i in active])
    max_rates = rates.min(axis=0)
    brakings = compute_brakings(list(active.values()), limits, max_rates)
    prepared_plans = []
    for index in vehicle_indices:
        retrace_profile = None
        if not plan.parent_hash and index in active:
            retrace_profile = build_rate_profile(
                tracks[index].reverse(), limits, PAD_LANDING_HEIGHT_M, coast_checks[index]
            )
        profile = RateProfile(tracks[index], limits, max_rates, brakings, PAD_LANDING_HEIGHT_M)
        disjoint_indices = (
            _find_disjoint_peers(plan, active, index) if index in active else frozenset()
        )
        prepared_plans.append(
            PreparedPlan(plan, index, tracks, profile, retrace_profile, disjoint_indices)
        )
    return prepared_plans


def _find_disjoint_peers(plan: FlightPlan, tracks: dict[int, Track], index: int) -> frozenset[int]:
    """Return the peers that never conflict, and require gating slack from the others."""
    distance_m = compute_conflict_distance_m(plan.limits)
    track = tracks[index]
    disjoint_indices = set()
    for other_index, other in tracks.items():
        if other_index == index:
            continue
        if not track.has_conflict(0, other, (0, other.last_index), distance_m):
            disjoint_indices.add(other_index)
            continue
        sample_indices = np.arange(track.last_index + 1)
        for offset in range(-_SLACK_SAMPLE_COUNT, _SLACK_SAMPLE_COUNT + 1):
            others_m = other.points_m[(sample_indices + offset).clip(0, other.last_index)]
            distances_m = np.linalg.norm(track.points_m - others_m, axis=1)
            if distances_m.min() < distance_m:
                raise RefusalError(
                    f"{plan.vehicle_names[index]} and {plan.vehicle_names[other_index]} would "
                    f"wait for each other at {track.sample_progress_s[distances_m.argmin()]:.1f} s:"
                    " vehicles whose paths interact must be planned at least "
                    f"{plan.limits.gating_separation_m:.1f} m apart"
                )
    return frozenset(disjoint_indices)


def _create_coast_check(plan: FlightPlan, tracks: dict[int, Track], index: int) -> CoastCheck:
    others = [track for other_index, track in tracks.items() if other_index != index]
    return partial(_find_unsafe_coast_points, plan, others)


def _find_unsafe_coast_points(
    plan: FlightPlan, others: list[Track], rays_m: Floats, is_off_path: Mask
) -> Mask:
    """Keep the points off the path whose ray the map blocks, or that are near another path."""
    is_unsafe = is_off_path.copy()
    cells = np.flatnonzero(is_off_path.any(axis=1))
    if not len(cells):
        return is_unsafe
    cells = cells[~plan.airspace.find_blocked_legs(rays_m[cells, 0], rays_m[cells, -1])]
    is_unsafe[cells] = False
    if not others:
        return is_unsafe
    limits = plan.limits
    distance_m = limits.track_separation_m - COAST_ERROR_FRACTION * limits.position_error_m
    # Every second sample: between two of them, a path is at most 2 cm nearer.
    paths = PointSequence(np.concatenate([other.points_m[::2] for other in others]))
    for cell in cells:
        points_m = rays_m[cell, is_off_path[cell]]
        if len(indices := paths.find_nearby_indices(points_m, distance_m)):
            squared = compute_squared_distances(points_m, paths.points_m[indices])
            is_unsafe[cell, is_off_path[cell]] = squared.min(axis=1) < distance_m**2
    return is_unsafe
