"""Each vehicle's horizontal path, from its pad along its lane and back.

Samples divide the flight into segments. A vehicle stays in its lane, and merges onto the route
where the lane is blocked. Paths may cross or coincide: `altitude_layers` separates them vertically.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from wingline.errors import NoPlanError
from wingline.geo.arrays import Indices, Mask
from wingline.geo.geodesy import Floats
from wingline.missions.checking.ground import compute_segment_counts, subdivide_legs
from wingline.missions.checking.swept_volume import build_segment_geometries
from wingline.missions.flight.altitude_bands import (
    MAX_SEGMENT_LENGTH_M,
    AltitudeLimits,
    fill_short_gaps,
)
from wingline.missions.flight.detours import sample_route_over_terrain
from wingline.missions.flight.formation import FormationOffsets
from wingline.missions.flight.margins import EXTRA_CLEARANCE_M
from wingline.missions.flight.request import FlightRequest
from wingline.missions.flight.route import RouteVertex
from wingline.missions.flight.turns import compute_lane_offsets
from wingline.planning.polylines import compute_arc_lengths_m

_MIN_LANE_LENGTH_M = 200  # Spreading out and merging again takes about a minute.


@dataclass(frozen=True)
class OffsetPaths:
    """Arrays are by vehicle, then by sample or segment. Segment k runs from sample k to k + 1.

    Each vertex is a segment of no length, so that it has a height and limits of its own.
    """

    vertices: list[RouteVertex]
    route_vertex_slice: slice  # Of `vertices`.
    vertex_segment_indices: Indices
    centerline_m: Floats  # The samples on the route itself.
    arc_lengths_m: Floats
    positions_m: Floats  # At the heights that the route and the formation request.
    is_merged: Mask  # Whether the vehicle has left its lane for the route itself.
    altitude_limits: AltitudeLimits
    altitude_order: list[int]  # The vehicles, from the lowest to the highest.
    is_layered: bool

    @property
    def route_segment_slice(self) -> slice:
        first, last = self.vertex_segment_indices[self.route_vertex_slice][[0, -1]].tolist()
        return slice(first, last + 1)

    @property
    def in_formation_fraction(self) -> float:
        """The fraction of the route's length that is flown with every vehicle in its lane."""
        is_merged = self.is_merged.any(axis=0)
        lengths_m = np.diff(self.arc_lengths_m)[self.route_segment_slice]
        merged_m = lengths_m[(is_merged[:-1] | is_merged[1:])[self.route_segment_slice]].sum()
        return float(1 - merged_m / lengths_m.sum()) if merged_m else 1.0


@dataclass(frozen=True)
class FlightCircuit:
    """The vertices from over the first pad and back, and each vehicle's offset from each."""

    vertices: list[RouteVertex]
    route_vertex_slice: slice  # Of `vertices`.
    offsets_m: Floats  # Vehicle by vertex by axis.
    is_lane_order_reversed: bool  # Whether all lanes cross over on the last leg.


def build_circuit(
    outward: Sequence[RouteVertex],
    route_corners: Sequence[RouteVertex],
    inward: Sequence[RouteVertex],
    pads_m: Floats,
    formation: FormationOffsets,
) -> FlightCircuit:
    """Join the route to `outward` and `inward`, which lead from the first pad to its two ends."""
    # Repeating the ends gives the vehicles a leg on which to gather over the first pad.
    vertices = [outward[0], *outward, *route_corners, *inward[::-1], inward[0]]
    route = slice(len(outward) + 1, len(outward) + 1 + len(route_corners))
    is_swept = np.array([vertex.is_coverage_leg for vertex in vertices[1:]])
    is_swept[[1, -2]] |= [vertices[2].is_approach_gate, vertices[-3].is_approach_gate]
    vertices_m = np.array([vertex.point_m for vertex in vertices])
    pad_offsets_m = pads_m[:, :2] - pads_m[0, :2]
    offsets = compute_lane_offsets(vertices_m, route, is_swept, formation, pad_offsets_m)
    return FlightCircuit(vertices, route, *offsets)


def build_offset_paths(
    circuit: FlightCircuit, request: FlightRequest, layer_order: list[int] | None = None
) -> OffsetPaths:
    """Return each vehicle's path. `layer_order` gives each its own layer, from the lowest up."""
    vertices, band, ground = circuit.vertices, request.altitude_band, request.ground
    offsets_m = circuit.offsets_m.transpose(1, 0, 2)
    vertices_m = np.array([vertex.point_m for vertex in vertices])
    counts = compute_segment_counts(vertices_m[:, None, :2] + offsets_m, MAX_SEGMENT_LENGTH_M)
    line_m, legs = sample_route_over_terrain(vertices, band, counts)
    vertex_samples = np.append(0, counts.cumsum())
    samples = np.sort(np.append(np.arange(len(line_m)), vertex_samples))
    along_m = compute_arc_lengths_m(line_m[:, :2])

    merged_m = line_m + np.outer(request.formation.up_m, [0, 0, 1])[:, None]
    order = layer_order or request.formation.altitude_order
    if layer_order:
        base_m = _compute_base_m(line_m, request)
        merged_m[order, :, 2] = base_m + request.layer_spacing_m * np.arange(len(order))[:, None]
    lane_m = merged_m.copy()
    lane_m[..., :2] += subdivide_legs(offsets_m, counts)[0].transpose(1, 0, 2)
    if not layer_order:
        follows_terrain = np.array([v.follows_terrain for v in vertices])[np.append(1, legs + 1)]
        center_ground_m = ground.sample_elevations_m(line_m[follows_terrain])
        rises_m = ground.sample_elevations_m(lane_m[:, follows_terrain]) - center_ground_m
        lane_m[:, follows_terrain, 2] += np.nan_to_num(rises_m)

    is_merged, positions_m, limits = _merge_blocked_lanes(
        lane_m, merged_m, samples, along_m, request, layer_order
    )
    if layer_order:  # The lowest vehicle is free to descend to the route's own heights.
        positions_m[order[0], :, 2] = np.minimum(positions_m[order[0], :, 2], line_m[samples, 2])
    positions_m[..., 2] = positions_m[..., 2].round(2)
    for end in (0, -1):  # A vehicle climbs clear of its pad, which may stand above the ground.
        pad_floors_m = request.pads_m[:, 2] + request.settings.track_clearance_m
        limits.floors_m[:, end] = np.maximum(limits.floors_m[:, end], pad_floors_m)
    return OffsetPaths(
        vertices,
        circuit.route_vertex_slice,
        vertex_samples + np.arange(len(vertices)),
        line_m[samples],
        along_m[samples],
        positions_m,
        is_merged[:, samples],
        limits,
        order,
        bool(layer_order),
    )


def _compute_base_m(line_m: Floats, request: FlightRequest) -> Floats:
    """Return the altitude of the lowest layer at each sample; constant over level ground."""
    floors_m, ceilings_m, preferred_m = request.altitude_band.compute_limits(
        line_m[:-1], line_m[1:], np.zeros(1)
    )
    max_base_m = ceilings_m - request.stack_height_m
    max_base_m = np.clip(preferred_m, max_base_m - EXTRA_CLEARANCE_M, max_base_m)
    if request.ground.terrains:
        return np.fmin(line_m[:, 2], np.append(max_base_m, max_base_m[-1]))
    return np.full(len(line_m), max(min(line_m[:, 2].max(), max_base_m.min()), floors_m.max()))


def _merge_blocked_lanes(
    lane_m: Floats,
    merged_m: Floats,
    samples: Indices,
    along_m: Floats,
    request: FlightRequest,
    layer_order: list[int] | None,
) -> tuple[Mask, Floats, AltitudeLimits]:
    """Move vehicles from `lane_m` to `merged_m` until every segment has a free height.

    With a `layer_order`, they also leave a lane that is blocked at their own layer.
    """
    is_merged = np.zeros(lane_m.shape[:2], bool)
    limits_m = np.empty((3, len(lane_m), len(samples) - 1))
    is_stale = np.ones(limits_m.shape[1:], bool)
    while is_stale.any():
        positions_m = np.where(is_merged[..., None], merged_m, lane_m)[:, samples]
        starts_m, ends_m = positions_m[:, :-1].copy(), positions_m[:, 1:]
        starts_m[:, [0, -1], 2] = -np.inf  # Any zone over a pad is a ceiling.
        vehicles, segments = np.nonzero(is_stale)
        starts_m, ends_m = starts_m[is_stale], ends_m[is_stale]
        # A lane needs EXTRA_CLEARANCE_M. The route itself, and the pads, may not have it.
        first, last = samples[segments], samples[segments + 1]
        is_lane = ~(is_merged[vehicles, first] & is_merged[vehicles, last])
        is_lane &= (first > 0) & (last < samples[-1])
        limits = request.altitude_band.compute_limits(starts_m, ends_m, EXTRA_CLEARANCE_M * is_lane)
        limits_m[:, is_stale] = limits
        is_blocked = ~(limits.floors_m <= limits.ceilings_m)
        if layer_order:
            if not request.ground.terrains:
                is_blocked |= limits.floors_m > ends_m[:, 2]
            is_blocked |= _find_pad_crossings(vehicles, starts_m, ends_m, request, layer_order)
        vehicles, segments, previous = vehicles[is_blocked], segments[is_blocked], is_merged.copy()
        is_merged[vehicles, samples[segments]] = is_merged[vehicles, samples[segments + 1]] = True
        is_merged[:, [0, -1]] = False
        for vehicle in np.unique(vehicles):
            fill_short_gaps(is_merged[vehicle], along_m, _MIN_LANE_LENGTH_M)
        has_moved = (is_merged != previous)[:, samples]
        is_stale = has_moved[:, :-1] | has_moved[:, 1:]
    for vehicle, segment in np.argwhere(~(limits_m[0] <= limits_m[1]))[:1]:
        ground = request.ground
        start_m, end_m = positions_m[vehicle, segment : segment + 2]
        ground.require_elevations_m(np.linspace(start_m, end_m, 30))
        raise NoPlanError(
            f"near {ground.format_position(start_m)}, no height is clear of the ground, buildings "
            "and zones and under the ceiling: move the route or the pads, or raise `ceiling_m`",
            settings=["ceiling_m"],
        )
    return is_merged, positions_m, AltitudeLimits(*limits_m)


def _find_pad_crossings(
    vehicles: Indices,
    starts_m: Floats,
    ends_m: Floats,
    request: FlightRequest,
    layer_order: list[int],
) -> Mask:
    """Return a mask of the segments that cross the climb of a vehicle with a higher layer."""
    pads = shapely.STRtree(shapely.points(request.pads_m[:, :2]))
    lines = build_segment_geometries(starts_m, ends_m)
    rows, pad_indices = pads.query(lines, "dwithin", request.proximity_radius_m)
    ranks, is_crossing = np.argsort(layer_order), np.zeros(len(vehicles), bool)
    is_crossing[rows[ranks[pad_indices] > ranks[vehicles[rows]]]] = True
    return is_crossing
