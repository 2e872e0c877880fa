"""The altitudes of one vehicle's path: near the search height, and clear of the other vehicles.

The vehicle stops at each waypoint, so that every autopilot flies the legs as drawn, except before a
level leg. Stops take time, so the profile has the fewest that keep the terrain tolerance.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from wingline.geo.arrays import Indices, Mask
from wingline.geo.geodesy import Floats
from wingline.mavlink.dynamics.speed_profile import PX4_SMALL_ACCEPTANCE_RADIUS_M
from wingline.missions.checking.ground import compute_segment_counts, subdivide_legs
from wingline.missions.flight.altitude_bands import AltitudeLimits
from wingline.missions.flight.altitude_profile import BlockedSegmentError
from wingline.missions.flight.margins import EXTRA_CLEARANCE_M
from wingline.missions.flight.proximity import MAX_CORNER_CUT_M
from wingline.missions.flight.request import FlightContext
from wingline.missions.flight.schedule import compute_stop_hold_s
from wingline.missions.flight.search.kernels import (
    ProfileProblem,
    ProfileTables,
    find_near_pairs,
    solve_profile,
)
from wingline.missions.flight.search.timing import FlightTimeModel

STRAIGHT_RAD = 1e-4  # A smaller turn is no corner.
_SEGMENT_M = 25.0
_LEVEL_M = 2.0
_PASSING_SEGMENTS = 4  # They cover ArduCopter's braking distance, over which it cuts a corner.
_MAX_PASSING_SLOPE = 0.9  # Of the slope at which the climb or descent rate limits the speed.
_RESERVED_M = 3.0  # Above and below the lanes of a vehicle that has no profile yet.

# Costs in seconds, for each metre of altitude error over each metre flown.
_SEARCH_COST = 0.0005
_LEVEL_GROUND_SEARCH_COST = 0.005  # There, a low lane saves no stops, and narrows the footprint.
_OUT_OF_BAND_COST = 0.3
_TRANSIT_COST = 0.0001
_LOW_TRANSIT_COST = 0.2  # Maps omit trees, so passing under another path is the last resort.
_MARGIN_COST = 1.0  # Under the preferred floor, or within EXTRA_CLEARANCE_M of the ceiling.


@dataclass(frozen=True)
class SampledPath:
    """A path from a pad and back, as stations. Its first and last segments have no length."""

    points_m: Floats
    along_m: Floats
    targets_m: Floats  # The search altitude at each station.
    is_corner: Mask
    is_search: Mask  # By segment.
    limits: AltitudeLimits

    @property
    def segments_m(self) -> Floats:
        return np.hstack([self.points_m[:-1], self.points_m[1:]])

    def list_reserved_volumes(self) -> Floats:
        """Return the volumes that others leave free until this path has a profile."""
        ends_m = np.sort([self.targets_m[:-1], self.targets_m[1:]], axis=0).T
        volumes = np.hstack([self.segments_m, ends_m + np.array([-1, 1]) * _RESERVED_M])
        volumes[0, 4:] = -np.inf, self.targets_m[0]
        return np.vstack([volumes[:1], volumes[self.is_search]])


class AltitudeProfile(NamedTuple):
    """A volume is a row of a segment's start and end in 2D, and its bottom and top."""

    waypoints_m: Floats
    stations: Indices  # Of each waypoint.
    is_stop: Mask
    acceptance_radii_m: Floats
    volumes: Floats

    def compute_holds_s(self, speed_mps: float) -> Floats:
        return np.where(self.is_stop, compute_stop_hold_s(np.array(speed_mps)), 0.0)


@dataclass(frozen=True)
class ProfilePlanner:
    """`tolerances_m` are below and above the search height. Paths within `radius_m` are stacked."""

    context: FlightContext
    time_model: FlightTimeModel  # Of the slowest autopilot.
    tolerances_m: tuple[float, float]
    radius_m: float
    slope_margin_m: float

    def sample_path(self, vertices_m: Floats, is_search: Mask) -> SampledPath:
        """Sample the path through distinct `vertices_m`. `is_search` has an entry for each leg."""
        band = self.context.altitude_band
        counts = compute_segment_counts(vertices_m, _SEGMENT_M)
        points_m, legs = subdivide_legs(vertices_m, counts)
        points_m = np.vstack([points_m[0], points_m, points_m[-1]])
        moves_m = np.diff(vertices_m, axis=0) @ [1, 1j]
        is_corner = np.zeros(len(points_m), bool)
        is_corner[1 + counts.cumsum()[:-1]] = (
            abs(np.angle(moves_m[1:] / moves_m[:-1])) > STRAIGHT_RAD
        )
        is_corner[[0, 1, -2, -1]] = True
        height_m = self.time_model.altitude_m + band.downward_error_m
        targets_m = band.ground.require_elevations_m(points_m) + height_m
        stations_m = np.column_stack([points_m, targets_m])
        starts_m = stations_m[:-1].copy()
        starts_m[[0, -1], 2] = -np.inf  # Any zone over a pad is a ceiling.
        limits = band.compute_limits(starts_m, stations_m[1:], np.zeros(1))
        for segment in np.flatnonzero(np.isnan(limits.floors_m))[:1]:
            samples_m = np.linspace(points_m[segment], points_m[segment + 1], 100)
            band.ground.require_elevations_m(samples_m)
        along_m = np.append(0, np.hypot(*np.diff(points_m, axis=0).T).cumsum())
        is_search = np.pad(is_search[legs], 1)
        return SampledPath(points_m, along_m, targets_m, is_corner, is_search, limits)

    def plan_profile(
        self,
        path: SampledPath,
        volumes: Floats,
        pad_m: float | None,
        is_level: Mask | None = None,
    ) -> AltitudeProfile:
        """Return a profile clear of `volumes`, from a pad at the altitude `pad_m`, if any.

        No slope spans a segment that has `is_level`. Raise `BlockedSegmentError` if there is none.
        """
        floors_m, ceilings_m, _ = path.limits
        extent_m = np.array([np.nanmin(floors_m), np.nanmax(ceilings_m)]) - path.targets_m[0]
        first, last = np.round(extent_m / _LEVEL_M)
        levels_m = path.targets_m[0] + _LEVEL_M * np.arange(min(first, 0), max(last, 0) + 1)
        is_blocked = self._find_blocked_levels(path, volumes, levels_m)
        costs = self._compute_level_costs(path, levels_m)
        model = self.time_model
        if pad_m is not None:
            is_blocked[[0, -1]] |= levels_m < pad_m + self.context.settings.track_clearance_m
            # Over level ground there are no slopes, so a lower start would lower the lanes too.
            below_m = self.tolerances_m[0] * bool(self.context.ground.terrains)
            excesses_m = np.maximum(levels_m - path.targets_m[0] + below_m, 0)
            costs[[0, -1]] = np.outer([model.climb_s_per_m, model.descent_s_per_m], excesses_m)
        costs[is_blocked] = np.inf
        free_ranges = _find_free_ranges(is_blocked, math.ceil(self.slope_margin_m / _LEVEL_M))
        can_pass = _find_passing_levels(free_ranges)
        if is_level is not None:
            free_ranges[is_level] = 1, 0
        problem = ProfileProblem(
            path.along_m * model.pace_s_per_m,
            path.is_corner,
            (self._compute_slope_bands_m(path) - levels_m[0]) / _LEVEL_M,
            costs,
            free_ranges,
            can_pass,
            (_LEVEL_M * model.climb_s_per_m, _LEVEL_M * model.descent_s_per_m),
            model.stop_s,
        )
        stations, levels = _solve(problem).T
        waypoints_m = np.column_stack([path.points_m[stations], levels_m[levels]])
        is_new = np.append(True, np.diff(waypoints_m, axis=0).any(axis=1))
        waypoints_m, stations, levels = waypoints_m[is_new], stations[is_new], levels[is_new]
        # Which corners can be passed is known only when all the vehicles have a profile.
        is_stop = ~(can_pass[stations, levels] & self.find_level_departures(waypoints_m))
        is_stop |= path.is_corner[stations]
        volumes = self._list_volumes(waypoints_m, is_stop)
        radii_m = np.full(len(stations), PX4_SMALL_ACCEPTANCE_RADIUS_M)
        return AltitudeProfile(waypoints_m, stations, is_stop, radii_m, volumes)

    def find_level_departures(self, waypoints_m: Floats) -> Mask:
        """Return a mask of the waypoints between a level or gently sloped leg and a level one."""
        moves_m, model = np.diff(waypoints_m, axis=0), self.time_model
        runs_s = np.hypot(*moves_m[:, :2].T) / model.speed_mps
        is_gentle = model.estimate_vertical_s(moves_m[:, 2]) < _MAX_PASSING_SLOPE * runs_s
        return np.pad(is_gentle[:-1] & (moves_m[1:, 2] == 0), 1)

    def _find_blocked_levels(self, path: SampledPath, volumes: Floats, levels_m: Floats) -> Mask:
        segments, hits = np.nonzero(find_near_pairs(path.segments_m, volumes[:, :4], self.radius_m))
        spacing_m = self.context.layer_spacing_m
        edges = np.zeros((len(path.is_search), len(levels_m) + 1), np.int32)
        np.add.at(edges, (segments, levels_m.searchsorted(volumes[hits, 4] - spacing_m)), 1)
        np.add.at(edges, (segments, levels_m.searchsorted(volumes[hits, 5] + spacing_m)), -1)
        is_blocked = edges.cumsum(axis=1)[:, :-1] > 0
        # The column over the pad must be free from the ground up.
        is_blocked[[0, -1]] = np.logical_or.accumulate(is_blocked[[0, -1]], axis=1)
        floors_m, ceilings_m, _ = (limit[:, None] for limit in path.limits)
        return is_blocked | ~((levels_m >= floors_m - 1e-6) & (levels_m <= ceilings_m + 1e-6))

    def _compute_level_costs(self, path: SampledPath, levels_m: Floats) -> Floats:
        below_m, above_m = self.tolerances_m
        min_m, max_m = np.sort([path.targets_m[:-1], path.targets_m[1:]], axis=0)[..., None]
        errors_m = np.abs(levels_m - (min_m + max_m) / 2)
        deficits_m = np.maximum(max_m - below_m - levels_m, 0)
        excesses_m = np.maximum(levels_m - min_m - above_m, 0)
        search_cost = _SEARCH_COST if self.context.ground.terrains else _LEVEL_GROUND_SEARCH_COST
        costs = np.where(
            path.is_search[:, None],
            search_cost * errors_m + _OUT_OF_BAND_COST * (2 * deficits_m + excesses_m),
            _TRANSIT_COST * errors_m + _LOW_TRANSIT_COST * deficits_m,
        )
        _, ceilings_m, preferred_m = (limit[:, None] for limit in path.limits)
        shortfalls_m = np.minimum(preferred_m, min_m) - levels_m
        surpluses_m = levels_m - np.maximum(ceilings_m - EXTRA_CLEARANCE_M, max_m)
        costs += _MARGIN_COST * np.maximum(np.maximum(shortfalls_m, surpluses_m), 0)
        return np.asarray(costs * np.diff(path.along_m)[:, None])

    def _compute_slope_bands_m(self, path: SampledPath) -> Floats:
        """Return each station's altitude range for sloped legs. Over level ground it is empty."""
        below_m, above_m = self.tolerances_m
        is_search = np.append(path.is_search, False) | np.append(False, path.is_search)
        rises_m = np.where(is_search, above_m, self.context.altitude_band.ceiling_m)
        bands_m = np.column_stack([path.targets_m - below_m, path.targets_m + rises_m])
        return bands_m if self.context.ground.terrains else np.full_like(bands_m, np.inf)

    def _list_volumes(self, waypoints_m: Floats, is_stop: Mask) -> Floats:
        """Return the pad's column and each leg. PX4 may fly a slope at either end's height."""
        points_m = np.vstack([waypoints_m[0], waypoints_m, waypoints_m[-1]])
        points_m[[0, -1], 2] = -np.inf
        starts_m, ends_m = points_m[:-1], points_m[1:]
        is_sloped = (starts_m != ends_m)[:, :2].any(axis=1) & (starts_m != ends_m)[:, 2]
        extents_m = np.sort([starts_m[:, 2], ends_m[:, 2]], axis=0).T
        margins_m = self.slope_margin_m * is_sloped + MAX_CORNER_CUT_M * np.append(False, ~is_stop)
        extents_m += np.outer(margins_m, [-1, 1])
        return np.hstack([starts_m[:, :2], ends_m[:, :2], extents_m])


def _find_free_ranges(is_blocked: Mask, margin: int) -> Indices:
    """Return the run of free levels around each level, less `margin` at both ends."""
    levels = np.arange(is_blocked.shape[1])
    below = np.maximum.accumulate(np.where(is_blocked, levels, -1), axis=1)
    above = np.minimum.accumulate(np.where(is_blocked, levels, len(levels))[:, ::-1], axis=1)
    return np.stack([below + 1 + margin, above[:, ::-1] - 1 - margin], axis=-1)


def _find_passing_levels(free_ranges: Indices) -> Mask:
    """Return the levels at each station with the slope's margin for the next few segments."""
    levels = np.arange(free_ranges.shape[1])
    has_margin = (free_ranges[..., 0] <= levels) & (levels <= free_ranges[..., 1])
    padded = np.pad(has_margin, [(0, _PASSING_SEGMENTS), (0, 0)])
    return np.asarray(sliding_window_view(padded, _PASSING_SEGMENTS, axis=0).all(axis=-1))


def _solve(problem: ProfileProblem) -> Indices:
    """Return the station and the level of each waypoint. Adjacent rows may be equal."""
    shape = len(problem.times_s), problem.level_costs.shape[1]
    tables = ProfileTables(
        np.full(shape, np.inf),
        np.zeros((*shape, 2), np.int64),
        np.zeros(shape, np.int64),
        np.zeros(shape[1]),
        np.zeros(shape[1]),
        np.zeros(shape[1], np.int64),
    )
    solve_profile(problem, tables)
    is_unreachable = np.isinf(tables.arrival_costs).all(axis=1)
    if is_unreachable[-1]:
        raise BlockedSegmentError(int(is_unreachable.argmax()) - 1)
    rows = [(shape[0] - 1, int(tables.arrival_costs[-1].argmin()))]
    while rows[-1][0]:
        station, level = tables.arrival_parents[rows[-1]].tolist()
        rows += [(station, level), (station, int(tables.departure_levels[station, level]))]
    return np.array(rows[::-1])
