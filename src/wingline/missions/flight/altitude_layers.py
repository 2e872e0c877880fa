"""Altitudes that separate the vehicles' entire paths, independently of timing.

Vehicles are planned in turn, one stage of the flight after another. Wherever a path comes near
another on the map, it passes above or below the volume that the other has taken, on level and
vertical legs, which every autopilot flies as drawn. Legs slope only in a lane with extra clearance.
"""

from itertools import pairwise

import numpy as np
import shapely

from wingline.geo.arrays import Indices, Mask
from wingline.geo.geodesy import Floats
from wingline.missions.flight.altitude_bands import (
    create_clearance_error,
    fill_short_gaps,
    list_true_runs,
)
from wingline.missions.flight.altitude_profile import BlockedSegmentError, select_altitude_levels
from wingline.missions.flight.margins import EXTRA_CLEARANCE_M, compute_slope_margin_m
from wingline.missions.flight.offset_paths import OffsetPaths
from wingline.missions.flight.proximity import MAX_CORNER_CUT_M, SegmentProximity
from wingline.missions.flight.request import FlightRequest
from wingline.missions.flight.route import create_unknown_ground_error

_MAX_SLOPE = 2.0
_MIN_SLOPE_LENGTH_M = 100

# A level costs its distance from the requested height, times the length flown at it.
_CHANGE_COST = 1500.0  # Of a vertical leg.
_TERRAIN_CHANGE_COST = 500.0
_BELOW_WEIGHT = 4.0
_FAR_WEIGHT = 0.25  # For the distance beyond one layer, over level ground.
_TRANSIT_WEIGHT = 0.15
_LEADER_WAYPOINT_M = 4000.0
_FOLLOWER_WAYPOINT_M = 100.0
_MARGIN_WEIGHT = 20.0  # Under the preferred floor, or within EXTRA_CLEARANCE_M of the ceiling.


class AltitudeProfiles:
    """Each vehicle's height at both ends of each segment. A jump at a sample is a vertical leg."""

    def __init__(self, paths: OffsetPaths, request: FlightRequest) -> None:
        self.paths, self.altitude_band = paths, request.altitude_band
        self.layer_spacing_m = request.layer_spacing_m
        self.proximity = proximity = SegmentProximity(
            paths, request.proximity_radius_m, request.settings.track_separation_m
        )
        has_terrain = self.altitude_band.ground.terrains
        self._slope_margin_m = compute_slope_margin_m(request.settings)
        # Over ground that is only assumed, nothing below the route is known to be safe.
        self._min_height_m = -np.inf
        if self.altitude_band.ground.is_assumed:
            route_min_m = min(vertex.point_m[2] for vertex in request.route)
            self._min_height_m = route_min_m + request.formation.up_m.min()
        self._far_weight = 1 if has_terrain else _FAR_WEIGHT
        self._change_cost = _TERRAIN_CHANGE_COST if has_terrain else _CHANGE_COST
        self.altitudes_m = np.full((*proximity.shape, 2), np.nan)
        self.is_slope_end = np.zeros(paths.is_merged.shape, bool)
        self.has_vertical_clearance = np.zeros(proximity.shape, bool)
        self._is_transit = np.ones(proximity.shape[1], bool)
        self._is_transit[paths.route_segment_slice] = False
        self._is_vertex, self._is_waypoint = np.zeros((2, proximity.shape[1]), bool)
        self._is_vertex[paths.vertex_segment_indices] = True
        self._is_waypoint[paths.vertex_segment_indices] = [v.is_waypoint for v in paths.vertices]
        self._volumes_m = np.full((*proximity.shape, 2), np.nan)
        # Rows of segment, bottom and top: the heights that each vehicle must keep out of.
        self._reserved: list[list[Floats]] = [[np.empty((0, 3))] for _ in paths.positions_m]
        for vehicle, floor_m in enumerate(paths.altitude_limits.floors_m[:, 0]):
            self._reserve_column(vehicle, 0, -np.inf, floor_m)

    def plan_stage(self, vehicle: int, span: slice) -> None:
        """Choose the heights of the segments in `span`. Those before it must have been chosen."""
        paths, samples = self.paths, slice(span.start, span.stop + 1)
        positions_m = paths.positions_m[vehicle, samples]
        requested_m, moves_m = positions_m[:, 2], np.diff(positions_m, axis=0)
        floors_m, ceilings_m, _ = (limit[vehicle, span] for limit in paths.altitude_limits)
        margin_m = self._slope_margin_m + self.altitude_band.altitude_tolerance_m
        is_shared = self._find_shared_segments(vehicle, span)
        needs_levels = (
            is_shared[span]
            | self._is_transit[span]
            | (np.minimum(requested_m[:-1], requested_m[1:]) - margin_m < floors_m)
            | (np.maximum(requested_m[:-1], requested_m[1:]) + margin_m > ceilings_m)
            | (np.abs(moves_m[:, 2]) > _MAX_SLOPE * np.hypot(*moves_m[:, :2].T))
        )
        needs_levels = np.convolve(needs_levels, [1, 1, 1])[1:-1] > 0
        fill_short_gaps(needs_levels, paths.arc_lengths_m[samples], _MIN_SLOPE_LENGTH_M)
        for first, last in list_true_runs(needs_levels):
            start_m = requested_m[first] if first else None
            end_m = requested_m[last] if last < len(needs_levels) else None
            run = slice(span.start + first, span.start + last)
            self._plan_levels(vehicle, run, is_shared, start_m, end_m)
        for first, last in list_true_runs(~needs_levels):
            self._plan_slopes(vehicle, span.start + first, span.start + last)
        self.has_vertical_clearance[vehicle, span] = ~needs_levels
        self._reserve_span(vehicle, span)

    def _find_shared_segments(self, vehicle: int, span: slice) -> Mask:
        """Return a mask of the vehicle's segments that are near another's, up to `span.stop`."""
        vehicles, segments = self.proximity.pairs
        is_shared = np.zeros(self.proximity.shape[1], bool)
        is_shared[segments[0, (vehicles[0] == vehicle) & (segments[1] < span.stop)]] = True
        return is_shared

    def _plan_levels(
        self,
        vehicle: int,
        span: slice,
        is_shared: Mask,
        start_m: float | None,
        end_m: float | None,
    ) -> None:
        """Plan level legs over `span`, joining the altitudes `start_m` and `end_m` where given."""
        is_continuation = start_m is None and span.start > 0
        start_m = self.altitudes_m[vehicle, span.start - 1, 1] if is_continuation else start_m
        floors_m = self.paths.altitude_limits.floors_m[vehicle, span]
        requested_m = self.paths.positions_m[vehicle, span.start : span.stop + 1, 2]
        requested_m = (requested_m[:-1] + requested_m[1:]) / 2
        reserved = np.concatenate(self._reserved[vehicle])
        nearby = reserved[(reserved[:, 0] >= span.start) & (reserved[:, 0] < span.stop)]
        # The levels are the integer altitudes, and each altitude that a leg may need exactly.
        joined_m = [height_m for height_m in (start_m, end_m) if height_m is not None]
        vertices_m = requested_m[self._is_vertex[span]]
        exact_m = np.concatenate([vertices_m, nearby[:, 1:].ravel(), joined_m, [floors_m.max()]])
        bottom_m = min([floors_m.min(), *joined_m])
        grid_m = np.arange(np.floor(bottom_m), max(exact_m.max(), requested_m.max()) + 1)
        levels_m = np.union1d(grid_m, exact_m[exact_m >= bottom_m])

        costs = self._compute_costs(vehicle, span, requested_m, levels_m)
        costs[self._find_blocked_levels(vehicle, span, nearby, levels_m)] = np.inf
        costs[:, levels_m < self._min_height_m - 0.01] = np.inf
        for row, height_m in ((0, start_m), (-1, end_m)):
            if height_m is not None:
                # A sloped leg beside the span can end a little off its height.
                is_exact = is_continuation and row == 0
                slack_m = 0 if is_exact else self.altitude_band.altitude_tolerance_m
                costs[row] += self._change_cost * (np.abs(levels_m - height_m) > slack_m)
        if is_continuation and start_m is not None:
            reachable = self._find_reachable_levels(
                vehicle, span.start, reserved, levels_m, start_m
            )
            costs[0, ~reachable] = np.inf
        for row, segment in ((0, 0), (-1, self.proximity.shape[1] - 1)):
            if span.start <= segment < span.stop:  # The column over the pad must be free.
                max_m = nearby[nearby[:, 0] == segment, 1].min(initial=np.inf)
                costs[row, levels_m > max_m] = np.inf
        # A vertical leg in a shared segment blocks altitudes for the other vehicles.
        change_costs = self._change_cost * (1 + (is_shared[span][:-1] & is_shared[span][1:]))
        try:
            levels = select_altitude_levels(costs, change_costs)
        except BlockedSegmentError as error:
            point_m = self.paths.positions_m[vehicle, span.start + error.segment_index]
            position = self.altitude_band.ground.format_position(point_m)
            layers = f"layers {self.layer_spacing_m:.1f} m apart"
            if self._min_height_m > floors_m.min() + 1:
                raise create_unknown_ground_error(
                    f"near {position}, {layers} do not fit above the route, and the ground below it"
                ) from None
            raise create_clearance_error(
                f"near {position}, there is no space for {layers} between the ground and the "
                "ceiling or zone"
            ) from None
        self.altitudes_m[vehicle, span] = self._volumes_m[vehicle, span] = levels_m[levels, None]

    def _compute_costs(
        self, vehicle: int, span: slice, requested_m: Floats, levels_m: Floats
    ) -> Floats:
        """Return the cost matrix, indexed by segment and level."""
        _, ceilings_m, preferred_m = (limit[vehicle, span] for limit in self.paths.altitude_limits)
        excess_m = levels_m - requested_m[:, None]
        far_m = self.layer_spacing_m + self._far_weight * (excess_m - self.layer_spacing_m)
        # A transit with no other path nearby may stay high, to avoid a descent.
        is_free = self._is_transit[span] & ~self.proximity.is_near_other_path[vehicle, span]
        above = np.minimum(excess_m, far_m) * np.where(is_free, _TRANSIT_WEIGHT, 1)[:, None]
        costs = np.maximum(above, -_BELOW_WEIGHT * excess_m)
        shortfall_m = np.minimum(preferred_m, requested_m)[:, None] - levels_m
        surplus_m = levels_m - np.maximum(ceilings_m - EXTRA_CLEARANCE_M, requested_m)[:, None]
        costs += _MARGIN_WEIGHT * np.maximum(np.maximum(shortfall_m, surplus_m), 0)
        lengths_m = np.maximum(np.diff(self.paths.arc_lengths_m[span.start : span.stop + 1]), 1)
        lengths_m[self._is_waypoint[span]] = _FOLLOWER_WAYPOINT_M if vehicle else _LEADER_WAYPOINT_M
        return costs * lengths_m[:, None]

    def _find_blocked_levels(
        self, vehicle: int, span: slice, reserved: Floats, levels_m: Floats
    ) -> Mask:
        """Return the mask of blocked levels, indexed by segment and level."""
        reserved = reserved[(reserved[:, 0] >= span.start) & (reserved[:, 0] < span.stop)]
        rows = reserved[:, 0].astype(np.intp) - span.start
        edges = np.zeros((span.stop - span.start, len(levels_m) + 1), np.int16)
        np.add.at(edges, (rows, levels_m.searchsorted(reserved[:, 1] + 1e-6)), 1)
        np.add.at(edges, (rows, levels_m.searchsorted(reserved[:, 2] - 1e-6)), -1)
        floors_m = self.paths.altitude_limits.floors_m[vehicle, span, None]
        ceilings_m = self.paths.altitude_limits.ceilings_m[vehicle, span, None]
        is_outside = (levels_m < floors_m - 1e-6) | (levels_m > ceilings_m + 1e-6)
        return is_outside | (edges.cumsum(axis=1, dtype=np.int16)[:, :-1] > 0)

    def _find_reachable_levels(
        self, vehicle: int, sample: int, reserved: Floats, levels_m: Floats, height_m: float
    ) -> Mask:
        """Return a mask of the levels that a vertical leg at `sample` reaches from `height_m`."""
        span = slice(sample - 1, sample + 1)
        is_blocked = self._find_blocked_levels(vehicle, span, reserved, levels_m)
        intervals = is_blocked.all(axis=0).cumsum()
        return intervals == intervals[levels_m.searchsorted(height_m)]

    def _plan_slopes(self, vehicle: int, first: int, last: int) -> None:
        """Simplify the altitudes from sample `first` to `last` by Douglas-Peucker."""
        paths, tolerance_m = self.paths, self.altitude_band.altitude_tolerance_m
        heights_m = paths.positions_m[vehicle, :, 2].copy()
        joined_m = self.altitudes_m[vehicle, [first - 1, last], [1, 0]]
        for sample, level_m in zip((first, last), joined_m, strict=True):
            if abs(level_m - heights_m[sample]) <= tolerance_m:
                heights_m[sample] = level_m
        bends = np.flatnonzero(find_heading_changes(paths, vehicle)[first:last]) + first
        samples = np.union1d(bends, [first, last]).tolist()
        spans = list(pairwise(samples))
        level_margin_m = MAX_CORNER_CUT_M * (np.ptp(heights_m[first : last + 1]) > 0)
        while spans:
            start, end = spans.pop()
            line_m = np.linspace(heights_m[start], heights_m[end], end - start + 1)
            errors_m = np.abs(heights_m[start : end + 1] - line_m)
            low_m, high_m = sorted((line_m[0], line_m[-1]))
            margin_m = self._slope_margin_m if high_m > low_m else level_margin_m
            fits = (
                low_m - margin_m >= paths.altitude_limits.floors_m[vehicle, start:end].max()
                and high_m + margin_m <= paths.altitude_limits.ceilings_m[vehicle, start:end].min()
            )
            is_close = errors_m.max() <= tolerance_m
            if end - start > 1 and not (fits and is_close):
                middle = (start + end) // 2 if is_close else start + int(errors_m.argmax())
                spans += [(start, middle), (middle, end)]
                continue
            self.is_slope_end[vehicle, [start, end]] = True
            self.altitudes_m[vehicle, start:end, 0] = line_m[:-1]
            self.altitudes_m[vehicle, start:end, 1] = line_m[1:]
            self._volumes_m[vehicle, start:end] = low_m - margin_m, high_m + margin_m

    def _reserve_span(self, vehicle: int, span: slice) -> None:
        """Reserve the volume that `vehicle` occupies over `span`, blocking it for the others."""
        vehicles, segments = self.proximity.pairs
        rows = (vehicles[0] == vehicle) & (segments[0] >= span.start) & (segments[0] < span.stop)
        volumes_m = self._volumes_m[vehicle, segments[0, rows]]
        self._reserve(vehicles[1, rows], segments[1, rows], volumes_m)
        # Before the first segment and after the last, the vehicle is on the ground.
        arriving_m = np.append(-np.inf, self.altitudes_m[vehicle, :, 1])
        leaving_m = np.append(self.altitudes_m[vehicle, :, 0], -np.inf)
        samples = np.flatnonzero(np.abs(arriving_m - leaving_m) > 0)
        for sample in samples[samples >= span.start].tolist():
            self._reserve_column(vehicle, sample, *sorted((arriving_m[sample], leaving_m[sample])))

    def _reserve_column(self, vehicle: int, sample: int, bottom_m: float, top_m: float) -> None:
        point = shapely.points(self.paths.positions_m[vehicle, sample, :2])
        hits = self.proximity.segment_tree.query(point, "dwithin", self.proximity.radius_m)
        vehicles, segments = np.divmod(hits, self.proximity.shape[1])
        is_other = vehicles != vehicle
        volumes_m = np.tile([bottom_m, top_m], (is_other.sum(), 1))
        self._reserve(vehicles[is_other], segments[is_other], volumes_m)

    def _reserve(self, vehicles: Indices, segments: Indices, volumes_m: Floats) -> None:
        rows = np.column_stack([segments, volumes_m + np.array([-1, 1]) * self.layer_spacing_m])
        for vehicle in np.unique(vehicles).tolist():
            self._reserved[vehicle].append(rows[vehicles == vehicle])


def find_heading_changes(paths: OffsetPaths, vehicle: int) -> Mask:
    """Return a mask of the samples at which the vehicle's heading may change."""
    is_bend = np.zeros(len(paths.centerline_m), bool)
    merges = np.flatnonzero(np.diff(paths.is_merged[vehicle]))
    segments = np.append(paths.vertex_segment_indices, merges)
    is_bend[segments] = is_bend[segments + 1] = True
    return is_bend
