"""Each vehicle's mission: its waypoints, its stops, and the holds that keep the formation.

The paths are apart in space, so holds only keep the formation's shape; safety needs none of them.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from wingline.geo.arrays import Indices, Mask
from wingline.geo.geodesy import Floats
from wingline.geo.points import Altitude, AltitudeFrame, GeoPoint
from wingline.mavlink.autopilots import Dynamics
from wingline.mavlink.dynamics.legs import LocalWaypoint
from wingline.mavlink.dynamics.motion import predict_motion
from wingline.mavlink.dynamics.speed_profile import PX4_SMALL_ACCEPTANCE_RADIUS_M
from wingline.missions.checking.tracks import resolve_dynamics
from wingline.missions.flight.altitude_layers import AltitudeProfiles, find_heading_changes
from wingline.missions.flight.camera import convert_roi_altitude
from wingline.missions.flight.offset_paths import OffsetPaths
from wingline.missions.flight.proximity import MAX_CORNER_CUT_M
from wingline.missions.flight.request import FlightContext, FlightRequest
from wingline.missions.model import CanonicalItem, Mission, MissionCommand

_SAME_POINT_M = 0.05
_NEGLIGIBLE_CUT_M = 0.01
_CUT_S2_PER_M = 0.1  # Times speed squared, bounds a quarter of ArduCopter's braking distance.
_MAX_PASSING_TURN_RAD = math.radians(100)
_STEEP_FRACTION = 0.98  # Of the slope at which the climb or descent rate limits the speed.
_MIN_FORMATION_LEG_M = 100.0
_MIN_WAIT_S = 3.0  # A shorter wait is not worth a stop.
_STOP_COST_S = 3.0


@dataclass
class WaypointSchedule:
    """One vehicle's waypoints, from over its pad and back. `speeds_mps` are of the legs to them."""

    sample_indices: Indices
    points_m: Floats
    speeds_mps: Floats
    holds_s: Floats
    camera_commands: dict[int, list[CanonicalItem]]

    def find_waypoint_index(self, sample: int) -> int:
        """Return the index of the waypoint from which the vehicle leaves `sample`."""
        return int(self.sample_indices.searchsorted(sample, "right")) - 1


def build_missions(
    request: FlightRequest, profiles: AltitudeProfiles, dynamics: Dynamics, retraces: bool
) -> list[Mission]:
    """Return each vehicle's mission. With `retraces`, it returns along its outbound path."""
    paths = profiles.paths
    sync_points = _select_sync_points(profiles, request.formation.half_width_m)
    px4_dynamics = resolve_dynamics("px4", request.settings)  # It deviates most on a steep leg.
    segment_count = paths.route_segment_slice.stop if retraces else len(paths.centerline_m) - 1
    schedules = [
        _build_schedule(profiles, vehicle, segment_count, sync_points, px4_dynamics)
        for vehicle in range(request.formation.vehicle_count)
    ]
    if len(schedules) > 1 and sync_points.size:
        _add_waits(schedules, paths, sync_points, request, dynamics)
    if retraces:
        schedules = list(map(_append_reverse, schedules))
    build = partial(build_mission, context=request)
    return list(map(build, request.vehicle_names, schedules, request.pads_m, strict=True))


def _select_sync_points(profiles: AltitudeProfiles, half_width_m: float) -> Indices:
    """Return the samples at which the formation synchronises: the start of each long section."""
    paths, heights_m = profiles.paths, profiles.altitudes_m
    is_event = np.zeros(len(paths.centerline_m), bool)
    is_event[1:-1] = (np.abs(heights_m[:, 1:, 0] - heights_m[:, :-1, 1]) > 0).any(axis=0)
    is_event[1:] |= np.diff(paths.is_merged).any(axis=0)
    is_event[paths.vertex_segment_indices + 1] = True
    events = np.flatnonzero(is_event)
    lengths_m = np.diff(paths.arc_lengths_m[events])
    is_long = lengths_m > max(_MIN_FORMATION_LEG_M, 3 * half_width_m)
    events, route = events[:-1], paths.route_segment_slice
    is_open = ~paths.is_merged[:, events].any(axis=0)
    return events[is_long & is_open & (events > route.start) & (events < route.stop)]


def _build_schedule(
    profiles: AltitudeProfiles,
    vehicle: int,
    segment_count: int,
    sync_points: Indices,
    dynamics: Dynamics,
) -> WaypointSchedule:
    paths = profiles.paths
    segments_m, count = profiles.altitudes_m[vehicle, :segment_count].round(2), segment_count + 1
    # Each sample has the height at which the vehicle arrives, and the one at which it leaves.
    heights_m = np.pad(segments_m.ravel(), 1, mode="edge").reshape(-1, 2)
    is_sloped = segments_m[:, 0] != segments_m[:, 1]
    is_waypoint = heights_m[:, 0] != heights_m[:, 1]
    is_waypoint |= find_heading_changes(paths, vehicle)[:count]
    is_waypoint |= profiles.is_slope_end[vehicle, :count] & (np.convolve(is_sloped, [1, 1]) > 0)
    is_waypoint[sync_points] = True
    samples = np.flatnonzero(is_waypoint).repeat(2)
    points_m = paths.positions_m[vehicle, samples]
    points_m[:, 2] = heights_m[is_waypoint].ravel()
    is_new = np.append(True, np.abs(np.diff(points_m, axis=0)).max(axis=1) > _SAME_POINT_M)
    samples, points_m = samples[is_new], points_m[is_new]
    is_vertical = np.hypot(*np.diff(points_m[:, :2], axis=0).T) < _SAME_POINT_M
    for index in np.flatnonzero(is_vertical).tolist():
        points_m[index + 1, :2] = points_m[index, :2]

    legs = np.maximum(paths.vertex_segment_indices.searchsorted(samples - 1), 1)
    speeds_mps = np.array([vertex.speed_mps for vertex in paths.vertices])[legs]
    stops = _find_stops(profiles, vehicle, samples, points_m, speeds_mps, dynamics)
    holds_s = np.where(stops, compute_stop_hold_s(speeds_mps), 0.0)
    schedule = WaypointSchedule(samples, points_m, speeds_mps, holds_s, {})
    route = paths.route_vertex_slice
    for vertex, segment in zip(
        paths.vertices[route], paths.vertex_segment_indices[route], strict=True
    ):
        index = schedule.find_waypoint_index(segment)
        holds_s[index] = max(holds_s[index], math.ceil(vertex.hold_s))
        schedule.camera_commands.setdefault(index, []).extend(vertex.camera_commands)
    return schedule


def compute_stop_hold_s(speeds_mps: Floats) -> float:
    """Return the hold in which PX4 crosses its acceptance radius. ArduPilot needs an integer."""
    return float(math.ceil(PX4_SMALL_ACCEPTANCE_RADIUS_M / speeds_mps.min()))


def _find_stops(
    profiles: AltitudeProfiles,
    vehicle: int,
    samples: Indices,
    points_m: Floats,
    speeds_mps: Floats,
    dynamics: Dynamics,
) -> Mask:
    """Return a mask of the waypoints that need a hold, for lack of clearance to cut them."""
    moves_m = np.diff(points_m, axis=0)
    directions = moves_m / np.linalg.norm(moves_m, axis=1, keepdims=True)
    turns_rad = np.arccos(np.clip((directions[:-1] * directions[1:]).sum(axis=1), -1, 1))
    lengths_m, rises_m = np.hypot(*moves_m[:, :2].T), moves_m[:, 2]
    rates_mps = np.where(rises_m > 0, dynamics.climb_rate_mps, dynamics.descent_rate_mps)
    is_steep = np.abs(rises_m) * speeds_mps[1:] > _STEEP_FRACTION * lengths_m * rates_mps
    is_sloped = rises_m != 0
    stops = np.ones(len(points_m), bool)
    stops[1:-1] = (
        is_steep[:-1]
        | is_sloped[1:]  # Otherwise PX4 oscillates in height along the leg before.
        | (turns_rad > _MAX_PASSING_TURN_RAD)
        | (speeds_mps[2:] < speeds_mps[1:-1])
    )

    # The maximum deviation on either side of each other waypoint.
    cuts_m = turns_rad * (MAX_CORNER_CUT_M + _CUT_S2_PER_M * speeds_mps[1:-1] ** 2)
    cuts_m = np.minimum(cuts_m, MAX_CORNER_CUT_M) * ~stops[1:-1]
    leg_cuts_m = np.maximum(np.append(0, cuts_m), np.append(cuts_m, 0))
    lacks_clearance = profiles.altitude_band.find_legs_near_constraints(points_m, leg_cuts_m)
    legs = np.flatnonzero(np.diff(samples))  # Any other leg is vertical.
    slack_m = profiles.proximity.max_deviation_m[vehicle, : samples[-1]]
    lacks_clearance[legs] |= np.minimum.reduceat(slack_m, samples[legs]) < leg_cuts_m[legs]
    lacks_height = np.zeros(len(moves_m), bool)
    has_clearance = profiles.has_vertical_clearance[vehicle, : samples[-1]]
    lacks_height[legs] = ~np.logical_and.reduceat(has_clearance, samples[legs])
    needs_height = is_sloped[:-1] | bool(profiles.altitude_band.ground.terrains)
    stops[1:-1] |= (cuts_m > _NEGLIGIBLE_CUT_M) & (
        lacks_clearance[:-1]
        | lacks_clearance[1:]
        | (needs_height & (lacks_height[:-1] | lacks_height[1:]))
    )
    return stops


def _add_waits(
    schedules: list[WaypointSchedule],
    paths: OffsetPaths,
    sync_points: Indices,
    request: FlightRequest,
    dynamics: Dynamics,
) -> None:
    """Lengthen holds so that the vehicles leave each synchronisation point in their slots."""
    indices = np.array([list(map(each.find_waypoint_index, sync_points)) for each in schedules])
    predict_s = partial(_predict_departures_s, dynamics=dynamics)
    departures_s = map(predict_s, schedules, request.pads_m, strict=True)
    ready_s = np.array([times_s[own] for times_s, own in zip(departures_s, indices, strict=True)])
    forwards = (paths.centerline_m[sync_points + 1] - paths.centerline_m[sync_points])[:, :2]
    forwards /= np.maximum(np.hypot(*forwards.T), _SAME_POINT_M)[:, None]
    offsets_m = (paths.positions_m[:, sync_points] - paths.centerline_m[sync_points])[..., :2]
    leads_m = (offsets_m * forwards).sum(axis=2) + request.formation.behind_m[:, None]
    legs = paths.vertex_segment_indices.searchsorted(sync_points)
    speeds_mps = [paths.vertices[leg].speed_mps for leg in legs]
    ready_s -= leads_m / speeds_mps
    for sync_index in range(len(sync_points)):
        waits_s = ready_s[:, sync_index].max() - ready_s[:, sync_index]
        for vehicle, schedule in enumerate(schedules):
            index = indices[vehicle, sync_index]
            cost_s = 0 if schedule.holds_s[index] else _STOP_COST_S
            hold_s = round(waits_s[vehicle] - cost_s)
            if schedule.holds_s[index] or hold_s >= max(
                _MIN_WAIT_S, compute_stop_hold_s(schedule.speeds_mps)
            ):
                schedule.holds_s[index] += hold_s
                ready_s[vehicle] += hold_s + cost_s


def _predict_departures_s(schedule: WaypointSchedule, pad_m: Floats, dynamics: Dynamics) -> Floats:
    create_waypoint = partial(LocalWaypoint, acceptance_radius_m=PX4_SMALL_ACCEPTANCE_RADIUS_M)
    points_m = [tuple(point_m) for point_m in schedule.points_m.tolist()]
    speeds_mps, holds_s = schedule.speeds_mps.tolist(), schedule.holds_s.tolist()
    waypoints = list(map(create_waypoint, points_m, speeds_mps, holds_s, strict=True))
    waypoints[0] = waypoints[0]._replace(action="takeoff")
    return predict_motion(pad_m, waypoints, dynamics).arrival_times_s + schedule.holds_s


def _append_reverse(schedule: WaypointSchedule) -> WaypointSchedule:
    """Return `schedule`, followed by its reverse with a stop at every waypoint."""
    stop_s = compute_stop_hold_s(schedule.speeds_mps)
    return WaypointSchedule(
        schedule.sample_indices,
        np.concatenate([schedule.points_m, schedule.points_m[-2::-1]]),
        np.concatenate([schedule.speeds_mps, schedule.speeds_mps[:0:-1]]),
        np.append(schedule.holds_s, np.full(len(schedule.holds_s) - 1, stop_s)),
        schedule.camera_commands,
    )


def build_mission(
    name: str,
    schedule: WaypointSchedule,
    pad_m: Floats,
    context: FlightContext,
    acceptance_radii_m: Floats | float = PX4_SMALL_ACCEPTANCE_RADIUS_M,
) -> Mission:
    """Return the mission, with altitudes above its pad: a frame that every autopilot accepts."""
    ground, elevation_m = context.ground, round(float(pad_m[2]), 2)
    degrees = ground.local_frame.to_degrees(schedule.points_m).round(7).tolist()  # As in MAVLink.
    heights_m = (schedule.points_m[:, 2] - elevation_m).round(2).tolist()
    positions = [  # An altitude of 0 would mean "the current altitude".
        GeoPoint(latitude_deg, longitude_deg, Altitude(height_m or 0.01, AltitudeFrame.HOME))
        for (longitude_deg, latitude_deg), height_m in zip(degrees, heights_m, strict=True)
    ]
    speeds_mps = [*schedule.speeds_mps[1:].tolist(), float(schedule.speeds_mps[-1])]
    items, speed_mps = [CanonicalItem.from_geo_point(positions[0], MissionCommand.TAKEOFF)], None
    radii_m = np.broadcast_to(acceptance_radii_m, len(positions)).tolist()
    for index, (position, hold_s) in enumerate(
        zip(positions, schedule.holds_s.tolist(), strict=True)
    ):
        params = hold_s, radii_m[index], 0, math.nan
        items.append(replace(CanonicalItem.from_geo_point(position), params=params))
        if speeds_mps[index] != speed_mps:
            items.append(CanonicalItem.create_speed_change(speed_mps := speeds_mps[index]))
        for command in schedule.camera_commands.get(index, ()):
            items.append(convert_roi_altitude(command, ground.datum, elevation_m))
    landing = positions[-1]._replace(altitude=Altitude(0, AltitudeFrame.HOME))
    items.append(CanonicalItem.from_geo_point(landing, MissionCommand.LAND))
    is_sea_level = ground.datum == AltitudeFrame.SEA_LEVEL
    elevation = Altitude(elevation_m, ground.datum) if is_sea_level else None
    home = positions[0]._replace(altitude=elevation)
    return Mission(name, items, home, context.fences, speed_mps=speeds_mps[0])
