"""A flight request: the files and settings, validated and converted to local metres."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wingline.errors import InputError, NoPlanError
from wingline.geo.geodesy import Floats, format_geo_point
from wingline.geo.points import Altitude, AltitudeFrame, GeoPoint
from wingline.missions.checking.check import list_map_fences
from wingline.missions.checking.constraints import BuildingIndex, FlightConstraints
from wingline.missions.checking.geofences import KeepOutVolume, build_zone_keep_outs
from wingline.missions.checking.ground import GroundModel
from wingline.missions.checking.tracks import (
    MAX_RANGE_KM,
    apply_mission_geoid_offset,
    get_start_point,
)
from wingline.missions.flight.altitude_bands import AltitudeBand, create_clearance_error
from wingline.missions.flight.coverage import list_holes, plan_coverage_route
from wingline.missions.flight.formation import FormationOffsets, build_formation_offsets
from wingline.missions.flight.margins import compute_overshoot_m
from wingline.missions.flight.pads import select_pad_positions
from wingline.missions.flight.route import RouteVertex, build_route_vertices
from wingline.missions.formats.parsing import format_name_counts
from wingline.missions.model import DrawnArea, Fence, FileContents, Mission
from wingline.missions.settings import FlightSettings, SafetyRules
from wingline.settings import convert_validation_errors

_LAYER_SPACING = 1.15  # In track separations.
_ROUNDING_M = 0.05


@dataclass(frozen=True)
class FlightSite:
    """The files and settings of a request, before any route or pad row is laid out."""

    settings: FlightSettings
    mission: Mission
    home: Altitude | None  # The elevation of the mission's home.
    area_m: BaseGeometry | None
    constraints: FlightConstraints  # They start at the first pad.
    zones: list[KeepOutVolume]
    fences: list[Fence]
    maps: list[FileContents]  # Every constraint, which excludes the swept area.
    warnings: list[str]


@dataclass(frozen=True)
class FlightContext:
    """What a formation's flight and a split search have in common."""

    settings: FlightSettings
    vehicle_names: list[str]
    pads_m: Floats
    fences: list[Fence]
    maps: list[FileContents]
    altitude_band: AltitudeBand
    layer_spacing_m: float  # Between the heights of two paths that cross.
    warnings: list[str]

    @property
    def constraints(self) -> FlightConstraints:
        return self.altitude_band.constraints

    @property
    def ground(self) -> GroundModel:
        return self.constraints.ground

    @property
    def stack_height_m(self) -> float:
        """The height of all the vehicles, one above another."""
        return self.layer_spacing_m * (len(self.pads_m) - 1)

    def require_return_altitudes(self) -> None:
        """Raise `NoPlanError` unless a return altitude for each vehicle fits under the ceiling."""
        band_m = self.altitude_band.ceiling_m - self.altitude_band.hard_floor_m
        if self.stack_height_m > band_m:
            raise create_clearance_error(
                f"{len(self.pads_m)} return altitudes {self.layer_spacing_m:.1f} m apart need "
                f"{self.stack_height_m:.0f} m, and there are {band_m:.0f} m between the ground and "
                "the ceiling"
            )


@dataclass(frozen=True)
class FlightRequest(FlightContext):
    formation: FormationOffsets
    route: list[RouteVertex]

    @cached_property
    def proximity_radius_m(self) -> float:
        """The minimum gap between paths at one altitude: a layer, or less if lanes or pads are."""
        separation_m, left_m = self.constraints.rules.track_separation_m, self.formation.left_m
        pad_gaps_m = np.linalg.norm(self.pads_m[:, None, :2] - self.pads_m[:, :2], axis=2)
        gaps_m = np.append(np.abs(left_m - left_m[:, None]), pad_gaps_m)
        max_radius_m = max(self.layer_spacing_m, separation_m * 1.02)
        radius_m = gaps_m[gaps_m >= separation_m].min(initial=max_radius_m)
        return max(float(radius_m) - _ROUNDING_M, separation_m)

    def create_vertex_above_pad(self, vertex: RouteVertex) -> RouteVertex:
        """Return the vertex above the first pad at the height of `vertex`."""
        point_m = np.append(self.pads_m[0, :2], vertex.point_m[2])
        if vertex.follows_terrain:
            ground_m = self.ground.require_elevations_m(np.array([point_m, vertex.point_m]))
            point_m[2] += ground_m[0] - ground_m[1]
        return replace(vertex.derive_vertex(point_m, "the first pad"), is_coverage_leg=False)


def resolve_flight_site(files: Sequence[FileContents], overrides: dict[str, Any]) -> FlightSite:
    """Validate `files`, of which the first holds the route or the area, and `overrides`."""
    if not files:
        raise InputError("give a file with a route, or with an area to sweep")
    source, *maps = files
    with convert_validation_errors("settings"):
        settings = FlightSettings.model_validate({**source.settings, **overrides})
    warnings: list[str] = []
    for contents in maps:
        if contents.routes:
            raise InputError(f"{contents.source_name} holds a route, and only the first file may")
    area = None
    if settings.sweep or (source.areas and not source.routes):
        # Several areas of one name are the parts of one.
        by_name: dict[str, list[BaseGeometry]] = {}
        for part in source.areas or source.buildings:
            by_name.setdefault(part.name, []).append(part.shape)
        merged = [DrawnArea(name, shapely.union_all(shapes)) for name, shapes in by_name.items()]
        area = _select_by_name(merged, "area", source, settings)
        avoided = [other for other in source.areas if other.name != area.name]
        if avoided:
            listed = format_name_counts(other.name for other in avoided)
            warnings.append(f"these areas are avoided, not swept: {listed}")
        avoided += [DrawnArea(f"hole in {area.name}", hole) for hole in list_holes(area.shape)]
        source = replace(source, areas=avoided, buildings=source.buildings if source.areas else [])
        mission = source.missions[0] if source.missions else Mission(source.source_name)
    else:
        mission = _select_by_name(source.routes, "route", source, settings)
    source = replace(source, unknowns=[u for u in source.unknowns if not u.is_execution_specific])
    files = [source, *maps]
    pad = _resolve_first_pad(mission, area, settings, warnings)
    ground, pad_m, home = _resolve_ground(pad, mission, files, settings, warnings)
    area_m = ground.local_frame.convert_shapes_to_meters(area.shape) if area else None
    for name in ("last_known_position", "searched_area"):
        if getattr(settings, name) and not (area and settings.search_pattern == "split"):
            message = f"`{name}` needs an area to search, and the `search_pattern` split"
            raise InputError(message, settings=[name, "search_pattern"])
    fences = [*(mission.fences if source.routes else []), *list_map_fences(files)]
    if fences and set(settings.formats) - {"plan"}:
        warnings.append("the flight obeys the fences, but only the .plan files carry them aboard")
    zones = build_zone_keep_outs(files, ground.local_frame, settings, warnings)
    buildings = BuildingIndex(files, ground.local_frame)
    constraints = FlightConstraints(ground, settings, buildings, zones, fences, pad_m)
    return FlightSite(settings, mission, home, area_m, constraints, zones, fences, files, warnings)


def build_flight_request(site: FlightSite, use_separate_lanes: bool = False) -> FlightRequest:
    """Lay out a formation's route. `use_separate_lanes` gives each follower its own lane."""
    site = replace(site, warnings=list(site.warnings))
    settings, ground, warnings = site.settings, site.constraints.ground, site.warnings
    if site.area_m:
        pad_m = site.constraints.start_m
        route, formation = plan_coverage_route(site.area_m, pad_m, ground, settings)
    else:
        route = build_route_vertices(site.mission, site.home, ground, settings, warnings)
        step_m = _LAYER_SPACING * settings.track_separation_m
        formation = build_formation_offsets(settings, step_m, warnings, use_separate_lanes)
    min_height_m = _check_waypoints(route, site.constraints)
    route_m = np.array([vertex.point_m for vertex in route])
    speed_mps = max(vertex.speed_mps for vertex in route)
    context = build_flight_context(site, formation, route_m, speed_mps, min_height_m)
    # A height above the ground must hold even if the pads are on the mapped ground.
    shift_m = np.array([0, 0, context.altitude_band.downward_error_m])
    route = [replace(v, point_m=v.point_m + shift_m * v.follows_terrain) for v in route]
    return FlightRequest(**vars(context), formation=formation, route=route)


def build_flight_context(
    site: FlightSite,
    formation: FormationOffsets,
    route_m: Floats,
    speed_mps: float,
    min_height_m: float,
) -> FlightContext:
    """Select pads for `formation` that face `route_m`, and find the band of free altitudes."""
    settings, constraints, warnings = site.settings, site.constraints, site.warnings
    ground, pad_m = constraints.ground, constraints.start_m
    pads_m = select_pad_positions(constraints, formation, pad_m, route_m, settings, warnings)
    stated = [pad.name for pad in settings.pads] + [None] * formation.vehicle_count
    names = [stated[index] or f"drone-{index + 1}" for index in range(formation.vehicle_count)]
    if len(set(names)) < len(names):
        raise InputError("two pads have the same name")
    errors_m = _compute_pad_errors_m(pads_m, ground, settings)
    overshoot_m = compute_overshoot_m(speed_mps, settings)
    error_m = settings.position_error_m + overshoot_m
    rules = settings.model_copy(update={"position_error_m": error_m})
    buildings = constraints.building_index
    widened = FlightConstraints(ground, rules, buildings, site.zones, site.fences, pad_m)
    downward_m, upward_m = max(errors_m.max(), 0), max(-errors_m.min(), 0)
    band = AltitudeBand(widened, min_height_m, overshoot_m, downward_m, upward_m)
    step_m = _LAYER_SPACING * settings.track_separation_m + float(np.ptp(errors_m))
    return FlightContext(settings, names, pads_m, site.fences, site.maps, band, step_m, warnings)


def _compute_pad_errors_m(pads_m: Floats, ground: GroundModel, settings: FlightSettings) -> Floats:
    """Return each pad's stated height above the mapped ground; 0 unless both must be verified."""
    errors_m = np.nan_to_num(pads_m[:, 2] - ground.sample_elevations_m(pads_m))
    # Elevations are written to the centimetre.
    tolerance_m = min(settings.clearance_m, SafetyRules().clearance_m) - 0.01
    return errors_m * (np.abs(errors_m).max() > tolerance_m)


def _select_by_name[Named: (Mission, DrawnArea)](
    candidates: list[Named], type_name: str, source: FileContents, settings: FlightSettings
) -> Named:
    matching = [entry for entry in candidates if settings.path_name in (None, entry.name)]
    if not candidates:
        raise InputError(f"{source.source_name} holds no {type_name}")
    if len(matching) != 1:
        names = format_name_counts(entry.name for entry in candidates)
        message = f"name one {type_name} of {source.source_name} with `path_name`: it holds {names}"
        raise InputError(message, settings=["path_name"])
    return matching[0]


def _resolve_first_pad(
    mission: Mission, area: DrawnArea | None, settings: FlightSettings, warnings: list[str]
) -> GeoPoint:
    if settings.pads:
        return settings.pads[0].to_geo_point()
    if area and not mission.home:
        raise InputError("a sweep needs `pads`, the take-off positions", settings=["pads"])
    if not mission.home:
        warnings.append("the route has no home, so the first pad is under its start (`pads`)")
    return mission.home or get_start_point(mission)


def _resolve_ground(
    pad: GeoPoint,
    mission: Mission,
    files: Sequence[FileContents],
    settings: FlightSettings,
    warnings: list[str],
) -> tuple[GroundModel, Floats, Altitude | None]:
    """Return the ground, the first pad's position, and the elevation of the route's home."""
    ground = apply_mission_geoid_offset(mission, GroundModel.from_maps(pad, files, settings))
    elevation = ground.resolve_pad_elevation(pad, "the first pad", warnings)
    home = None
    if mission.home and mission.home != pad:
        home = ground.resolve_pad_elevation(mission.home, mission.name, warnings)
    elevation = elevation or (None if ground.terrains else home)
    if elevation and elevation.frame == AltitudeFrame.SEA_LEVEL:
        ground = ground.apply_flat_fallback(elevation.meters, AltitudeFrame.SEA_LEVEL)
    elif ground.terrains:
        raise InputError(f"the terrain at the first pad, {format_geo_point(pad)}, is unknown")
    else:
        ground = ground.apply_flat_fallback(0, AltitudeFrame.HOME)
        elevation = Altitude(0, AltitudeFrame.HOME)
    pad_m = np.append(ground.local_frame.to_local_point(pad), elevation.meters)
    return ground, pad_m, home or elevation


def _check_waypoints(route: list[RouteVertex], constraints: FlightConstraints) -> float:
    """Raise if a waypoint violates a rule. Return the minimum waypoint height above the ground."""
    points_m = np.array([vertex.point_m for vertex in route])
    if not np.linalg.norm(points_m[:, :2], axis=1).max() < MAX_RANGE_KM * 1000:
        raise InputError(f"the route goes over the limit of {MAX_RANGE_KM} km from the first pad")
    heights_m = points_m[:, 2] - constraints.ground.require_elevations_m(points_m)
    # With each point given twice, the even legs are the points themselves.
    for violation in constraints.find_violations(np.repeat(points_m, 2, axis=0)):
        if violation.leg_index % 2 == 0:
            vertex = route[violation.leg_index // 2]
            position = constraints.ground.format_position(vertex.point_m)
            hint = "; `authorised_zones` opens one that you may enter" * (violation.rule == "zone")
            raise NoPlanError(
                f"{vertex.label}, at {position}, {violation.message}{hint}",
                impossible=True,
                settings=["authorised_zones"] if hint else [],
            )
    return float(heights_m.min())
