"""Area coverage in line abreast, with lanes one camera footprint apart, minus the overlap."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wingline.errors import InputError
from wingline.geo.geodesy import Floats
from wingline.missions.checking.ground import GroundModel, resample_path
from wingline.missions.checking.tracks import PredictedTrack
from wingline.missions.flight.camera import (
    compute_footprint_m,
    create_gimbal_command,
    create_trigger_commands,
)
from wingline.missions.flight.formation import FormationOffsets, resolve_vehicle_count
from wingline.missions.flight.route import (
    RouteVertex,
    require_known_ground,
    resolve_cruise_speed_mps,
)
from wingline.missions.settings import FlightSettings

_MAX_PASSES = 1000
_FOOTPRINT_LEVELS = 10
_HOLE_TOLERANCE_M = 1.0
_MIN_LANE_SPACING = 1.5  # In track separations.


def resolve_lanes_m(ground: GroundModel, settings: FlightSettings) -> tuple[float, float]:
    """Return the height of a search's lanes above the ground, and their maximum spacing."""
    if settings.altitude_m is None:
        raise InputError("a sweep needs `altitude_m`, above the ground", settings=["altitude_m"])
    require_known_ground(ground, "a sweep's `altitude_m`", "altitude_m")
    lane_m = compute_footprint_m(settings.altitude_m, settings)[0] * (1 - settings.overlap)
    if resolve_vehicle_count(settings) > 1 and lane_m < settings.track_separation_m:
        raise InputError(
            f"the camera needs lanes {lane_m:.1f} m apart, and the vehicles "
            f"{settings.track_separation_m:g} m: fly higher, or with less overlap"
        )
    return settings.altitude_m, lane_m


def plan_coverage_route(
    area_m: BaseGeometry, pad_m: Floats, ground: GroundModel, settings: FlightSettings
) -> tuple[list[RouteVertex], FormationOffsets]:
    """Plan passes along each part's longer side. The line pivots in turns, so no lanes cross."""
    altitude_m, lane_m = resolve_lanes_m(ground, settings)
    count = resolve_vehicle_count(settings)
    parts_m = shapely.get_parts(area_m)
    if len(parts_m) > _MAX_PASSES:
        raise InputError(f"the sweep is over the limit of {_MAX_PASSES} parts")
    aligned_m = [_rotate(part_m, _compute_pass_axes(part_m, pad_m)) for part_m in parts_m]
    widths_m = np.array([np.ptp(part_m.bounds[1::2]) for part_m in aligned_m])
    pass_counts = np.ceil(widths_m / (count * lane_m)).astype(int)
    if pass_counts.sum() > _MAX_PASSES:
        raise InputError(f"the sweep is over the limit of {_MAX_PASSES} passes")
    # Excess width becomes overlap, rather than a lane outside the area.
    min_lane_m = min(lane_m, _MIN_LANE_SPACING * settings.track_separation_m)
    lane_m = max(float((widths_m / (count * pass_counts)).max()), min_lane_m)

    vertices: list[RouteVertex] = []
    remaining, current_m = list(range(len(parts_m))), pad_m[:2]
    while remaining:
        distances_m = shapely.distance(parts_m[remaining], shapely.Point(current_m))
        index = remaining.pop(distances_m.argmin())
        axes = _compute_pass_axes(parts_m[index], current_m)
        part_m = _rotate(parts_m[index], axes)
        points_m = _build_passes(part_m, lane_m, count, pass_counts[index]) @ axes
        margin_m = settings.track_clearance_m + lane_m / 2 * (count - 1)
        points_m = _bypass_holes(points_m, parts_m[index], margin_m)
        heights_m = ground.require_elevations_m(points_m) + altitude_m
        speed_mps = resolve_cruise_speed_mps(settings)
        for number, point_m in enumerate(np.column_stack([points_m, heights_m])):
            label = f"corner {len(vertices) + 1} of the sweep"
            vertices.append(
                RouteVertex(point_m, speed_mps, True, label=label, is_coverage_leg=number > 0)
            )
        current_m = points_m[-1]
    start, stop = create_trigger_commands(altitude_m, settings)
    vertices[0] = replace(vertices[0], camera_commands=(create_gimbal_command(-90), *start))
    vertices[-1] = replace(vertices[-1], camera_commands=(*stop, create_gimbal_command(0)))
    left_m = (np.arange(count) - (count - 1) / 2) * lane_m
    if len(settings.pads) < count:  # The row of pads then extends to both sides of the first.
        left_m = left_m[np.abs(left_m).argsort(kind="stable")]
    return vertices, FormationOffsets(np.zeros(count), left_m, np.zeros(count))


def list_holes(area: BaseGeometry) -> list[BaseGeometry]:
    """Return the regions that the inner rings of `area` enclose, minus `area` itself."""
    rings = [ring for part in shapely.get_parts(area) for ring in getattr(part, "interiors", ())]
    return [shapely.Polygon(ring).difference(area) for ring in rings]


def _bypass_holes(points_m: Floats, area_m: BaseGeometry, margin_m: float) -> Floats:
    """Return `points_m`, rerouted `margin_m` outside each hole, along its shorter side."""
    holes_m = shapely.buffer(list_holes(area_m), margin_m, join_style="mitre", mitre_limit=2)
    for hole_m in shapely.get_parts(shapely.union_all(holes_m)):
        ring_m = hole_m.simplify(_HOLE_TOLERANCE_M).exterior
        line_m = shapely.LineString(points_m)
        parts_m = shapely.get_parts(shapely.line_merge(line_m - shapely.Polygon(ring_m), True))
        starts_m = line_m.project(shapely.line_interpolate_point(parts_m, 0.5, normalized=True))
        sections_m = [shapely.get_coordinates(part_m) for part_m in parts_m[starts_m.argsort()]]
        joined_m = sections_m[:1]
        for before_m, after_m in pairwise(sections_m):
            joined_m += [_follow_ring(ring_m, before_m[-1], after_m[0]), after_m]
        points_m = np.concatenate(joined_m) if joined_m else points_m
    return points_m


def _follow_ring(ring_m: shapely.LinearRing, start_m: Floats, end_m: Floats) -> Floats:
    """Return the ring's vertices on the shorter path from `start_m` to `end_m`."""
    vertices_m = shapely.get_coordinates(ring_m)[:-1]
    along_m = ring_m.project(shapely.points(np.vstack([vertices_m, end_m, start_m])))
    along_m = (along_m[:-1] - along_m[-1]) % ring_m.length
    if along_m[-1] > ring_m.length / 2:
        along_m = ring_m.length - along_m
    order = along_m[:-1].argsort()
    return vertices_m[order[along_m[order] < along_m[-1]]]


def _rotate(area_m: BaseGeometry, axes: Floats) -> BaseGeometry:
    return shapely.transform(area_m, lambda points_m: points_m @ axes.T)


def _compute_pass_axes(area_m: BaseGeometry, pad_m: Floats) -> Floats:
    """Return the unit vectors along and across the passes, both pointing away from the pad."""
    box_m = shapely.get_coordinates(shapely.oriented_envelope(area_m))
    sides_m = sorted(np.diff(box_m[:3], axis=0), key=lambda side: -np.linalg.norm(side))
    axes = np.array([side / np.linalg.norm(side) for side in sides_m])
    return axes * np.where(axes @ (box_m[:4].mean(axis=0) - pad_m[:2]) < 0, -1, 1)[:, None]


def _build_passes(area_m: BaseGeometry, lane_m: float, count: int, pass_count: int) -> Floats:
    """Return the vertices of the formation's centre line, for an area aligned with the x axis."""
    west, south, east, north = area_m.bounds
    swath_m, half_width_m = count * lane_m, (count - 1) * lane_m / 2
    centers_m = (north + south) / 2 + (np.arange(pass_count) - (pass_count - 1) / 2) * swath_m
    strips = shapely.box(west, centers_m - swath_m / 2, east, centers_m + swath_m / 2)
    extents_m = shapely.bounds(area_m.intersection(strips))[:, ::2]
    extents_m = np.nan_to_num(extents_m, nan=(west + east) / 2)
    turns_m = [extents_m[0, 0]]
    for index in range(pass_count):
        heading = -1 if index % 2 else 1
        edge_m = (heading * extents_m[index : index + 2]).max()
        # In a turn the outermost vehicle flies along the edge, and the rest fill in behind it.
        turn_m = edge_m - half_width_m if index + 1 < pass_count else edge_m
        turns_m.append(heading * max(turn_m, heading * turns_m[-1] + swath_m))
    return np.column_stack([np.repeat(turns_m, 2)[1:-1], np.repeat(centers_m, 2)])


def compute_seen_ground(tracks: Sequence[PredictedTrack], settings: FlightSettings) -> BaseGeometry:
    """Return the ground that passes under a camera, with footprints capped at `altitude_m`."""
    altitude_m, footprints = settings.altitude_m or 0, []
    for track in tracks:
        points_m = resample_path(track.positions_m, 50)
        heights_m = np.nan_to_num(points_m[:, 2] - track.ground.sample_elevations_m(points_m))
        fractions = np.clip(np.minimum(heights_m[:-1], heights_m[1:]) / altitude_m, 0, 1)
        # Rounding the heights down lets runs of segments share one buffer.
        levels = np.floor(fractions * _FOOTPRINT_LEVELS + 0.01)
        starts = np.flatnonzero(np.diff(levels, prepend=-1, append=-1)).tolist()
        lines = [shapely.linestrings(points_m[a : b + 1, :2]) for a, b in pairwise(starts)]
        width_m = compute_footprint_m(altitude_m, settings)[0]
        radii_m = width_m * levels[starts[:-1]] / _FOOTPRINT_LEVELS / 2
        footprints += shapely.buffer(shapely.simplify(lines, 0.01), radii_m, quad_segs=4).tolist()
    return shapely.union_all(footprints)
