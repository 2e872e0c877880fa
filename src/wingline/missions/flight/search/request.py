"""A search request: the ground that is left to search, the pads, and the planners' parameters."""

import math
from dataclasses import dataclass

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wingline.errors import InputError, NoPlanError, RefusalError
from wingline.geo.geodesy import Floats, repair_shape
from wingline.mavlink.autopilots import Dynamics
from wingline.missions.checking.geofences import project_shapes
from wingline.missions.checking.tracks import MAX_RANGE_KM, resolve_dynamics
from wingline.missions.flight.camera import compute_footprint_m
from wingline.missions.flight.coverage import resolve_lanes_m
from wingline.missions.flight.export import list_autopilot_models
from wingline.missions.flight.formation import FormationOffsets, resolve_vehicle_count
from wingline.missions.flight.margins import compute_slope_margin_m
from wingline.missions.flight.request import FlightContext, FlightSite, build_flight_context
from wingline.missions.flight.route import resolve_cruise_speed_mps
from wingline.missions.flight.search.free_space import FreeSpace
from wingline.missions.flight.search.lanes import LanePlanner
from wingline.missions.flight.search.profiles import ProfilePlanner
from wingline.missions.flight.search.timing import FlightTimeModel

_TOLERANCE_FRACTION = 0.25  # Of the altitude.
_SLIVER_M = 0.5  # Half the width of the narrowest gap that is searched again.
_ROUNDING_M = 0.1
_MAX_CORNER_RADIUS_M = 10.0  # PX4 1.18's default. The footprints' overlap must absorb it.
_MAX_STRAIGHT_RADIUS_M, _STRAIGHT_RADIUS_S = 16.0, 2.0  # Within PX4's braking distance.


@dataclass(frozen=True)
class SearchRequest:
    context: FlightContext
    area_m: BaseGeometry  # Without the ground that was searched already.
    target_m: BaseGeometry  # The part of `area_m` that a camera can reach.
    start_m: Floats | None  # The last known position.
    speed_mps: float
    usable_s: float  # Of one battery; infinite without an endurance.
    dynamics: list[Dynamics]  # The report predicts the first one's times.
    acceptance_radii_m: tuple[float, float]  # With clearance: at a corner, and on a straight path.
    space: FreeSpace
    lanes: LanePlanner
    profiles: ProfilePlanner


def build_search_request(site: FlightSite, area_m: BaseGeometry) -> SearchRequest:
    settings, ground = site.settings, site.constraints.ground
    altitude_m, spacing_m = resolve_lanes_m(ground, settings)
    if not np.hypot(*shapely.get_coordinates(area_m).T).max() < MAX_RANGE_KM * 1000:
        raise InputError(f"the area goes over the limit of {MAX_RANGE_KM} km from the first pad")
    if not settings.track_clearance_m <= altitude_m <= settings.max_height_m:
        raise NoPlanError(
            f"an `altitude_m` of {altitude_m:g} m is not between the clearance of "
            f"{settings.track_clearance_m:g} m and the ceiling of {settings.max_height_m:g} m",
            impossible=True,
            settings=["altitude_m"],
        )
    speed_mps, area_m = resolve_cruise_speed_mps(settings), repair_shape(area_m)
    context = _build_context(site, area_m, speed_mps, altitude_m)
    area_m = _subtract_searched_area(site, area_m)
    pads = shapely.multipoints(context.pads_m[:, :2])
    space = FreeSpace(context.altitude_band, area_m.envelope | pads, altitude_m)
    width_m, _ = compute_footprint_m(altitude_m, settings)
    # Ground within half a footprint of the mapped terrain can still be seen.
    unmapped_m = area_m & space.unknown_terrain.buffer(-width_m / 2)
    if unmapped_m.area:
        ground.require_elevations_m(shapely.get_coordinates(unmapped_m.point_on_surface()))
    reachable_m = space.select_reachable(context.pads_m[0])
    target_m = area_m & reachable_m.buffer(space.margin_m, join_style="mitre", mitre_limit=2)
    radius_m = _compute_radius_m(context)
    if len(context.pads_m) > 1:  # The vehicles climb and descend there.
        reachable_m -= pads.buffer(1.2 * radius_m, quad_segs=2).simplify(radius_m / 10)
    tolerance_m = settings.terrain_tolerance_m or _TOLERANCE_FRACTION * altitude_m
    # Any lower, and the footprints of adjacent lanes would leave a gap.
    below_m = min(tolerance_m, settings.overlap * altitude_m)
    models = [resolve_dynamics(model, settings) for model in list_autopilot_models(settings)]
    profiles = ProfilePlanner(
        context,
        FlightTimeModel.calibrate(models, altitude_m, speed_mps),
        (below_m, tolerance_m),
        radius_m,
        compute_slope_margin_m(settings),
    )
    usable_min = (settings.endurance_min or math.inf) * (1 - settings.reserve)
    return SearchRequest(
        context,
        area_m,
        target_m,
        _locate_start(site, area_m),
        speed_mps,
        60 * usable_min - settings.max_delay_s,
        models,
        (
            min(_MAX_CORNER_RADIUS_M, width_m - spacing_m),
            min(_MAX_STRAIGHT_RADIUS_M, _STRAIGHT_RADIUS_S * speed_mps),
        ),
        space,
        LanePlanner(reachable_m, spacing_m, width_m, radius_m),
        profiles,
    )


def _build_context(
    site: FlightSite, area_m: BaseGeometry, speed_mps: float, altitude_m: float
) -> FlightContext:
    """Face the whole area, and alternate sides, so that no later plan moves a pad."""
    numbers = np.arange(1, resolve_vehicle_count(site.settings) + 1)
    left_m, zeros = numbers // 2 * (-1.0) ** numbers, np.zeros(len(numbers))
    center_m = np.append(shapely.get_coordinates(area_m.centroid), 0)[None]
    row = FormationOffsets(zeros, left_m, zeros)
    context = build_flight_context(site, row, center_m, speed_mps, altitude_m)
    context.require_return_altitudes()
    return context


def _compute_radius_m(context: FlightContext) -> float:
    """Return the minimum gap between paths at one altitude; less if the pads are closer."""
    pads_m, separation_m = context.pads_m[:, :2], context.settings.track_separation_m
    gaps_m = np.linalg.norm(pads_m[:, None] - pads_m, axis=2)[np.triu_indices(len(pads_m), 1)]
    radius_m = context.layer_spacing_m + 2 * context.altitude_band.overshoot_m
    return max(min(radius_m, gaps_m.min(initial=math.inf) - _ROUNDING_M), separation_m + 0.03)


def _subtract_searched_area(site: FlightSite, area_m: BaseGeometry) -> BaseGeometry:
    if site.settings.searched_area is None:
        return area_m
    searched = shapely.from_wkt(site.settings.searched_area, on_invalid="ignore")
    if searched is None or not (np.abs(shapely.get_coordinates(searched)) <= [360, 90]).all():
        message = "`searched_area` is not a geometry in longitude and latitude"
        raise InputError(message, settings=["searched_area"])
    [searched_m] = project_shapes([repair_shape(searched)], site.constraints.ground.local_frame)
    remainder_m = area_m - repair_shape(searched_m)
    if remainder_m.area > area_m.area - 1:
        site.warnings.append("`searched_area` covers none of the area, so all of it is planned")
        return area_m
    opened_m = remainder_m.buffer(-_SLIVER_M, join_style="mitre")
    if opened_m.is_empty:
        raise RefusalError("the whole area has been searched, so there is nothing to plan")
    return opened_m.buffer(_SLIVER_M, join_style="mitre") & area_m


def _locate_start(site: FlightSite, area_m: BaseGeometry) -> Floats | None:
    if not (position := site.settings.last_known_position):
        return None
    start_m = site.constraints.ground.local_frame.to_local_point(position.to_geo_point())
    if not (gap_m := area_m.distance(shapely.Point(start_m))) < MAX_RANGE_KM * 1000:
        message = f"`last_known_position` is over {MAX_RANGE_KM} km from the area"
        raise InputError(message, settings=["last_known_position"])
    if gap_m > 1:
        site.warnings.append(
            f"the last known position is {gap_m:.0f} m from the ground to search, so the search "
            "starts at the nearest lane"
        )
    return start_m
