"""Pad positions, far enough apart for all vehicles to climb and descend at once."""

import math

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wingline.errors import InputError, NoPlanError
from wingline.geo.geodesy import Floats
from wingline.geo.points import AltitudeFrame
from wingline.missions.checking.constraints import FlightConstraints
from wingline.missions.flight.formation import FormationOffsets
from wingline.missions.flight.margins import EXTRA_CLEARANCE_M, compute_takeoff_drift_m
from wingline.missions.settings import FlightSettings
from wingline.planning.formation import describe_separation_violation

_PAD_SPACING = 1.5  # In track separations.
_HEADING_COUNT = 16


def select_pad_positions(
    constraints: FlightConstraints,
    formation: FormationOffsets,
    first_m: Floats,
    route_m: Floats,
    settings: FlightSettings,
    warnings: list[str],
    avoided_m: BaseGeometry | None = None,
) -> Floats:
    """Return the stated pads, or else a row through the first, rotated until none is obstructed.

    If possible, a row has no pad but the first in `avoided_m`, and none close to a wall.
    """
    drift_m = compute_takeoff_drift_m(settings)
    is_row = len(settings.pads) != formation.vehicle_count
    if not is_row:
        layouts = _resolve_stated_pads(constraints, first_m, settings, warnings)[None]
    else:
        spacing_m = _PAD_SPACING * settings.track_separation_m + 2 * drift_m
        layouts = _generate_pad_rows(constraints, formation, first_m, route_m, spacing_m)
    points = shapely.points(layouts[..., :2])
    clearance_m = constraints.rules.track_clearance_m + max(EXTRA_CLEARANCE_M, drift_m)
    is_near_wall = np.zeros(points.shape, bool)
    is_near_wall.flat[constraints.find_buildings_near(points.ravel(), clearance_m)[0]] = True
    avoided_counts = shapely.contains(avoided_m, points[:, 1:]).sum(axis=1)
    layouts = layouts[np.lexsort([is_near_wall.sum(axis=1), avoided_counts])]
    reasons = []
    for pads_m in layouts:
        if (reason := _describe_obstruction(constraints, pads_m, is_row)) is None:
            return pads_m
        reasons.append(reason)
    message = f"{reasons[0]}; give each vehicle a clear position with `pads`"
    raise NoPlanError(message, impossible=True, settings=["pads"])


def _resolve_stated_pads(
    constraints: FlightConstraints, first_m: Floats, settings: FlightSettings, warnings: list[str]
) -> Floats:
    ground, pads_m = constraints.ground, [first_m]
    for number, pad in enumerate(settings.pads[1:], 2):
        if pad.elevation_m is not None and ground.datum != AltitudeFrame.SEA_LEVEL:
            raise InputError(f"pad {number} has an elevation, so the first pad needs one too")
        position = pad.to_geo_point()
        stated, point_m = position.altitude, ground.local_frame.to_local_point(position)
        if stated and ground.terrains:
            stated = ground.resolve_pad_elevation(position, f"pad {number}", warnings)
        if stated:
            elevation_m = stated.meters
        else:  # The first pad's elevation, plus the rise of the ground.
            ground_m, first_ground_m = ground.require_elevations_m(np.array([point_m, first_m[:2]]))
            elevation_m = first_m[2] + ground_m - first_ground_m
        pads_m.append(np.append(point_m, elevation_m))
    required_m = settings.track_separation_m
    if pair := describe_separation_violation(np.array(pads_m), required_m, up_scale=0):
        raise InputError(f"the pads of {pair} of {required_m:g} m between tracks")
    return np.array(pads_m)


def _generate_pad_rows(
    constraints: FlightConstraints,
    formation: FormationOffsets,
    first_m: Floats,
    route_m: Floats,
    spacing_m: float,
) -> Floats:
    """Return rows of pads by layout, vehicle and axis. The first is normal to the outbound leg."""
    lane_ranks = formation.left_m.argsort(kind="stable").argsort()
    moves_m = np.diff(np.vstack([first_m, route_m])[:, :2], axis=0)
    out_m, onward_m = np.vstack([moves_m[np.hypot(*moves_m.T) > 1], np.zeros((2, 2))])[:2]
    # The lanes swap sides where they double back onto the route, so the row starts out mirrored.
    is_mirrored = out_m @ onward_m < 0 and np.hypot(*moves_m[0]) > formation.half_width_m
    left_rad = math.atan2(out_m[1], out_m[0]) + math.pi / 2 + math.pi * is_mirrored
    headings = left_rad + np.arange(_HEADING_COUNT) * math.tau / _HEADING_COUNT
    steps_m = np.column_stack([np.cos(headings), np.sin(headings)]) * spacing_m
    indices = np.array([lane_ranks - lane_ranks[0], np.arange(formation.vehicle_count)])
    offsets_m = np.einsum("iv,ha->ihva", indices, steps_m)
    points_m = first_m[:2] + offsets_m.reshape(-1, formation.vehicle_count, 2)
    # A row that reaches unknown terrain gets NaN, and is then found to be obstructed.
    ground = constraints.ground
    rises_m = ground.sample_elevations_m(points_m) - ground.require_elevations_m(first_m[None])
    return np.dstack([points_m, first_m[2] + rises_m])


def _describe_obstruction(
    constraints: FlightConstraints, pads_m: Floats, is_row: bool
) -> str | None:
    for pad_m in pads_m:
        climb_m = pad_m + np.array([[0, 0, 0], [0, 0, 2 * constraints.rules.track_clearance_m]])
        for violation in constraints.find_violations(climb_m, is_leg_over_pad=np.array([True])):
            position = constraints.ground.format_position(pad_m)
            return f"a vehicle on the pad at {position} {violation.message}"
    if is_row and len(pads_m) > 1:  # The vehicles may have to gather over the first pad.
        for violation in constraints.find_violations(
            np.add(pads_m, [0, 0, 2 * constraints.rules.track_clearance_m])
        ):
            return f"the row of pads {violation.message}"
    return None
