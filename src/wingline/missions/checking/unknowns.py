"""The unknowns that can change a verdict, and the rules that the inputs do not cover."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import shapely

from wingline.geo.points import AltitudeFrame
from wingline.missions.checking.constraints import BuildingIndex, FlightConstraints
from wingline.missions.checking.geofences import project_shapes
from wingline.missions.checking.separation import measure_separation
from wingline.missions.checking.swept_volume import SweptVolume, pair_leg_endpoints
from wingline.missions.checking.tracks import PredictedTrack
from wingline.missions.checking.violations import MissionViolation
from wingline.missions.interpreter import list_steps_in_file_order
from wingline.missions.model import FileContents, Mission, UnknownFact
from wingline.missions.settings import SafetyRules

_FEATURE_RADIUS_M = 30  # How far an unread map feature may extend from its stated geometry.
_PAD_RANGE_M = 1000  # How far an unstated pad may be from the flight.
_OTHER_SITE_M = 5000  # Obstacle maps further than this from every track are of another site.
_SAME_SITE_DEG = 0.1
# A map with this many obstacles is an extract, which omits whatever lies beyond its edge.
_EXTRACT_OBSTACLE_COUNT = 100
_EDGE_MARGIN_M = 250


def create_unknown_violation(unknown: UnknownFact, *tracks: PredictedTrack) -> MissionViolation:
    """Return the report entry for `unknown`, which applies to the entire flights of `tracks`."""
    start = tracks[0].to_geo_point(tracks[0].positions_m[0])
    names = tuple(track.name for track in tracks)
    return MissionViolation("unknown", unknown.description, names, start, unknown=unknown)


def create_frame_unknown(description: str, *tracks: PredictedTrack) -> UnknownFact:
    """Return an unknown with the setting that converts the altitudes of `tracks` to sea level."""
    needs_geoid = any(track.ground.datum == AltitudeFrame.ELLIPSOID for track in tracks)
    return UnknownFact(description, "geoid_offset_m" if needs_geoid else "ground_elevation_m")


def find_home_unknown(
    mission: Mission,
    track: PredictedTrack,
    tracks: Sequence[PredictedTrack],
    constraints: FlightConstraints,
) -> UnknownFact | None:
    """Return an unknown if the pad is unstated and its position can change the verdict."""
    if mission.home:
        return None
    first = list_steps_in_file_order(mission)[0]
    if first.action == "takeoff":
        takeoff = mission.items[first.item_number - 1]
        if abs(takeoff.latitude_deg) + abs(takeoff.longitude_deg) > 0:
            return None
    has_terrain = bool(constraints.ground.terrains)
    if first.arrival_s is not None:  # A timed track states the entire flight.
        is_relevant = has_terrain and AltitudeFrame.HOME in (item.frame for item in mission.items)
    else:
        extent = _get_extent(track).buffer(_PAD_RANGE_M)
        is_relevant = (
            has_terrain
            or constraints.building_index.tree.query(extent, "intersects").size > 0
            or constraints.keep_out_tree.query(extent, "intersects").size > 0
            or any(other is not track and extent.intersects(_get_extent(other)) for other in tracks)
        )
    description = f"{track.name} has no take-off point, and is assumed to start under waypoint 1"
    return UnknownFact(description, "pads") if is_relevant else None


def find_unknowns(
    tracks: Sequence[PredictedTrack],
    files: Sequence[FileContents],
    buildings: BuildingIndex,
    rules: SafetyRules,
    warnings: list[str],
) -> Iterator[MissionViolation]:
    """Yield the unknowns of tracks and files that can change the verdict; warn of the others."""

    @cache
    def find_dependent(affects: str) -> set[str]:
        return _find_dependent_vehicles(tracks, rules, affects)

    entries = [(unknown, [track]) for track in tracks for unknown in track.unknowns]
    entries += [
        (replace(unknown, description=f"{file.source_name}: {unknown.description}"), list(tracks))
        for file in files
        for unknown in file.unknowns
    ]
    near = _find_tracks_near([unknown for unknown, _ in entries], tracks, rules)
    for (unknown, candidates), near_names in zip(entries, near, strict=True):
        affected = [track for track in candidates if track.name in near_names]
        affected = [track for track in affected if track.name in find_dependent(unknown.affects)]
        if affected:
            yield create_unknown_violation(unknown, *affected)
        else:
            warnings.append(unknown.description)
    yield from _find_swapped_axes(tracks[0], files)
    yield from _find_map_edge_unknowns(tracks, files, buildings, rules)


def _get_extent(track: PredictedTrack) -> shapely.Geometry:
    return shapely.multipoints(track.positions_m[:, :2]).convex_hull


def _find_tracks_near(
    unknowns: Sequence[UnknownFact], tracks: Sequence[PredictedTrack], rules: SafetyRules
) -> list[set[str]]:
    """Return the names of the tracks that pass each unknown's shape; all, if it has none."""
    names = {track.name for track in tracks}
    near = [names if unknown.shape is None else set() for unknown in unknowns]
    shapes = {i: unknown.shape for i, unknown in enumerate(unknowns) if unknown.shape is not None}
    if shapes:
        indices = np.array(list(shapes))
        tree = shapely.STRtree(project_shapes(list(shapes.values()), tracks[0].ground.local_frame))
        for track in tracks:
            for volume in map(SweptVolume.from_track, track.candidates):
                ranges_m = volume.radii_m + rules.track_clearance_m + _FEATURE_RADIUS_M
                hits = tree.query(volume.build_leg_geometries(), "dwithin", ranges_m)[1]
                for index in indices[np.unique(hits)]:
                    near[index].add(track.name)
    return near


def _find_dependent_vehicles(
    tracks: Sequence[PredictedTrack], rules: SafetyRules, affects: str
) -> set[str]:
    """Return the vehicles whose verdict can change with an unknown that has this effect."""
    if affects == "path":
        return {track.name for track in tracks}
    delay_s = rules.max_delay_s
    if affects == "timing":
        delay_s = math.inf
    else:  # Tracks with different references are compared on the map alone.
        tracks = [
            replace(track, altitude_reference=(AltitudeFrame.HOME, index))
            for index, track in enumerate(tracks)
        ]
    separation = measure_separation(tracks, rules.track_separation_m, delay_s, 0)
    return {tracks[index].name for encounter in separation.encounters for index in encounter[:2]}


def _find_swapped_axes(
    track: PredictedTrack, files: Sequence[FileContents]
) -> Iterator[MissionViolation]:
    """Report each map that is near the flight only with latitude and longitude exchanged."""
    latitude_deg, longitude_deg = track.ground.local_frame.to_geo_point(track.positions_m[0])[:2]
    starts = shapely.points([(longitude_deg, latitude_deg), (latitude_deg, longitude_deg)])
    for file in files:
        volumes = [volume for zone in file.zones for volume in zone.volumes]
        shapes = [building.shape for building in file.buildings]
        shapes += [area.shape for area in file.areas] + [volume.shape for volume in volumes]
        shapes += [fence.shape for mission in file.missions for fence in mission.fences]
        if shapes:
            extent = shapely.box(*shapely.total_bounds(shapes))
            is_near, is_near_swapped = shapely.dwithin(extent, starts, _SAME_SITE_DEG)
            if is_near_swapped and not is_near:
                text = f"{file.source_name} seems to have its latitudes and longitudes swapped"
                yield create_unknown_violation(UnknownFact(text), track)


def _find_map_edge_unknowns(
    tracks: Sequence[PredictedTrack],
    files: Sequence[FileContents],
    buildings: BuildingIndex,
    rules: SafetyRules,
) -> Iterator[MissionViolation]:
    """Report flights outside the obstacle maps, which would otherwise pass as unobstructed."""
    maps = [file for file in files if file.buildings]
    if not maps:
        return
    ends = np.cumsum([len(file.buildings) for file in maps])
    extents = [
        shapely.box(*np.clip(shapely.total_bounds(shapes), -1e9, 1e9))
        for shapes in np.split(buildings.tree.geometries, ends[:-1])
    ]
    sources = ", ".join(file.source_name for file in maps[:3])
    extracts = [
        extent.buffer(_EDGE_MARGIN_M)
        for file, extent in zip(maps, extents, strict=True)
        if len(file.buildings) >= _EXTRACT_OBSTACLE_COUNT
    ]
    mapped = shapely.union_all(extracts)
    tallest_m = max(building.height_m or 0 for building in buildings.buildings)
    height_m = rules.building_height_m or tallest_m or math.inf
    for track in tracks:
        if not shapely.dwithin(extents, _get_extent(track), _OTHER_SITE_M).any():
            text = (
                f"no obstacle of {sources} is within {_OTHER_SITE_M / 1000:g} km of {track.name}: "
                "give a map of this site, or none"
            )
            yield create_unknown_violation(UnknownFact(text), track)
        elif extracts and _is_low_outside(track, mapped, height_m + rules.track_clearance_m):
            text = (
                f"{track.name} flies beyond the edge of {sources}, where there may be buildings "
                f"{'of any height' if math.isinf(height_m) else f'{height_m:g} m high'}, unless a "
                "wider map shows otherwise"
            )
            setting = None if rules.building_height_m else "building_height_m"
            yield create_unknown_violation(UnknownFact(text, setting), track)


def _is_low_outside(track: PredictedTrack, mapped: shapely.Geometry, min_height_m: float) -> bool:
    """Return whether `track` is under `min_height_m` outside `mapped`.

    Legs over a pad are exempt, since the pilot can see that they are clear.
    """
    volume = SweptVolume.from_track(track)
    is_outside = ~shapely.covers(mapped, volume.build_leg_geometries())
    is_outside &= ~track.find_legs_over_pads()
    ground_m = track.ground.sample_elevations_m(track.positions_m)
    heights_m = volume.floors_m - pair_leg_endpoints(ground_m)
    return not (heights_m[is_outside] >= min_height_m).all()


def list_uncovered_rules(
    files: Sequence[FileContents], rules: SafetyRules, has_fences: bool
) -> dict[str, str]:
    """Return the reason for each rule that the inputs give nothing to check against."""
    reasons = {}
    if rules.ground_elevation_m is None and not any(file.terrain for file in files):
        reasons["ground"] = (
            "it is assumed to be level with each pad, under obstacles, zones and nearby pads of "
            "unstated elevation too; give a terrain map or `ground_elevation_m`"
        )
        reasons["ceiling"] = "it is measured from each pad, since the ground is unknown"
    if not any(file.buildings for file in files):
        reasons["obstacles"] = "no map holds any"
    if not has_fences:
        reasons["fences"] = "no mission or map holds any"
    if not any(file.zones or file.areas for file in files):
        reasons["zones"] = "no map holds any"
    return reasons
