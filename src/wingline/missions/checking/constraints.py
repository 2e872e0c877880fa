"""A flight's constraints in local metres: ground, ceiling, buildings, fences and zones."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from wingline.geo.geodesy import Floats, LocalFrame
from wingline.geo.points import Altitude, AltitudeFrame
from wingline.missions.checking.geofences import KeepOutVolume, build_fence_keep_outs
from wingline.missions.checking.ground import GroundModel, compute_segment_counts
from wingline.missions.checking.prisms import create_prism, iter_polygon_rings
from wingline.missions.checking.swept_volume import SweptVolume, pair_leg_endpoints
from wingline.missions.checking.violations import MissionViolation, Rule
from wingline.missions.model import AirspaceVolume, Fence, FileContents, UnknownFact
from wingline.missions.settings import GEOID_OFFSET_RANGE_M, SafetyRules
from wingline.planning.obstacles import Prism

UNBOUNDED_ALTITUDE_M = 50_000.0  # Represents "no limit", up or down.
_ROUNDING_M = 0.02
_PAD_TOLERANCE_M = 1.0
_ROOF_STEP_M = 0.1  # The resolution in altitude at which a sloped leg is tested against a roof.
# Without a terrain map, a violation that this slope from the pad would remove is an unknown.
_PLAUSIBLE_SLOPE = 0.1

_ASSUMED_GROUND = UnknownFact(
    "the ground is assumed to be level with its pad", "ground_elevation_m"
)
_MISSING_TERRAIN = UnknownFact("no terrain map covers that position")


# The arguments of `MissionViolation.from_leg`.
type _Row = tuple[int, float, Rule, str, float, UnknownFact | None]


class BuildingIndex:
    """A spatial index of the maps' buildings."""

    def __init__(self, maps: Sequence[FileContents], frame: LocalFrame) -> None:
        self.local_frame = frame
        self.buildings = [building for contents in maps for building in contents.buildings]
        shapes = np.array([building.shape for building in self.buildings], object)
        self.tree = shapely.STRtree(frame.convert_shapes_to_meters(shapes))


class FlightConstraints:
    """The constraints of one flight. A building of unknown height blocks every altitude."""

    def __init__(
        self,
        ground: GroundModel,
        rules: SafetyRules,
        buildings: BuildingIndex,
        zones: Sequence[KeepOutVolume],
        fences: Sequence[Fence],
        start_m: Floats,
    ) -> None:
        self.ground, self.rules, self.building_index = ground, rules, buildings
        self.start_m = start_m
        fence_volumes = build_fence_keep_outs(fences, ground.local_frame) if fences else []
        self.keep_out_volumes = volumes = [*zones, *fence_volumes]
        self.keep_out_tree = shapely.STRtree([entry.volume.shape for entry in volumes])
        self._prisms: dict[int, list[Prism]] = {}
        self._roofs_m = np.full(len(buildings.buildings), np.inf)  # Infinite until computed.

    def find_buildings_near(self, geometries: Any, distance_m: float | Floats) -> NDArray[np.intp]:
        """Return a row of indices into `geometries`, and a row of the buildings near each."""
        return self.building_index.tree.query(geometries, "dwithin", distance_m)

    def find_violations(
        self,
        path_m: Floats,
        is_leg_over_pad: NDArray[np.bool_] | None = None,
        volume: SweptVolume | None = None,
    ) -> list[MissionViolation]:
        """Return every violation on the legs of `path_m`. A leg over a pad may reach the ground.

        With `volume`, all of it is checked, and also the terrain within the position error of it.
        """
        lateral_m = 0 if volume is None else self.rules.position_error_m
        volume = volume or SweptVolume.from_path(path_m)
        rows = list(self._find_building_violations(volume))
        counts = compute_segment_counts(path_m, self.ground.sample_spacing_m)
        segments, legs, fractions = volume.subdivide(counts)
        radii_m = np.maximum(np.append(segments.radii_m, 0), np.append(0, segments.radii_m))
        disc_radii_m = np.array([radii_m, radii_m + lateral_m])
        min_m, max_m = self.ground.sample_elevation_ranges_m(segments.points_m, disc_radii_m)
        # A vehicle that uses its position error horizontally has none left vertically.
        surface_m = np.where(max_m[1] - lateral_m > max_m[0], max_m[1] - lateral_m, max_m[0])
        ground_range_m = pair_leg_endpoints(min_m[0]), pair_leg_endpoints(max_m[0])
        is_over_pad = (
            np.zeros(len(legs), bool) if is_leg_over_pad is None else is_leg_over_pad[legs]
        )
        surface_m = pair_leg_endpoints(surface_m)
        for index, fraction, rule, name, distance_m, unknown in (
            *self._find_ground_violations(segments, surface_m, is_over_pad, path_m[0]),
            *self._find_ceiling_violations(segments, ground_range_m[0]),
            *self._find_airspace_violations(segments, *ground_range_m),
        ):
            start, end = fractions[index].tolist()
            fraction = start + fraction * (end - start)
            rows.append((int(legs[index]), fraction, rule, name, distance_m, unknown))
        return [MissionViolation.from_leg(*row) for row in rows]

    def _find_ground_violations(
        self,
        segments: SweptVolume,
        ground_m: Floats,
        is_over_pad: NDArray[np.bool_],
        home_m: Floats,
    ) -> Iterator[_Row]:
        heights_m = segments.floors_m - ground_m
        min_heights_m = heights_m.min(axis=1)
        if self.ground.terrains:
            for segment in np.flatnonzero(np.isnan(min_heights_m)).tolist():
                name = "a void or the map's edge"
                yield (segment, 0.5, "unknown terrain", name, 0, _MISSING_TERRAIN)
        is_too_low = min_heights_m < self.rules.track_clearance_m - _ROUNDING_M
        if is_over_pad.any():
            # A stated pad may lie under the mapped ground, and the ground beside it may be higher.
            rows = np.flatnonzero(is_over_pad)
            pads_m = self.ground.sample_elevations_m(segments.points_m[rows])
            ranges_m = np.linalg.norm(segments.points_m[rows] - home_m[:2], axis=1)
            is_home = ranges_m < self.rules.track_separation_m
            pads_m[is_home] = np.minimum(pads_m[is_home], home_m[2])
            is_too_low[rows] = segments.tops_m[rows].min(axis=1) < pads_m - _PAD_TOLERANCE_M
        for segment in np.flatnonzero(is_too_low).tolist():
            height_m, end = float(min_heights_m[segment]), int(heights_m[segment].argmin())
            deficit_m = self.rules.track_clearance_m - height_m
            unknown = self._find_slope_unknown(segments.points_m[segment + end], deficit_m)
            yield (segment, end, "ground", "the ground", height_m, unknown)

    def _find_ceiling_violations(self, segments: SweptVolume, ground_m: Floats) -> Iterator[_Row]:
        excesses_m = segments.tops_m - ground_m - self.rules.max_height_m
        name = f"the ceiling of {self.rules.max_height_m:g} m"
        for segment in np.flatnonzero(excesses_m.max(axis=1) > _ROUNDING_M).tolist():
            excess_m, end = float(excesses_m[segment].max()), int(excesses_m[segment].argmax())
            unknown = self._find_slope_unknown(segments.points_m[segment + end], excess_m)
            unknown = None if self.rules.ceiling_m else unknown
            yield (segment, end, "ceiling", name, -excess_m, unknown)

    def _find_slope_unknown(self, point_m: Floats, error_m: float) -> UnknownFact | None:
        max_relief_m = _PLAUSIBLE_SLOPE * math.dist(point_m, self.start_m[:2])
        return _ASSUMED_GROUND if self.ground.is_assumed and error_m < max_relief_m else None

    def _find_airspace_violations(
        self, segments: SweptVolume, min_ground_m: Floats, max_ground_m: Floats
    ) -> Iterator[_Row]:
        if not self.keep_out_volumes:
            return
        margin_m = self.rules.position_error_m
        lines = segments.build_leg_geometries()
        rows, hits = self.keep_out_tree.query(lines, "dwithin", margin_m + segments.radii_m)
        for hit in np.unique(hits):
            rule, name, volume = self.keep_out_volumes[hit]
            near = rows[hits == hit]
            floor_range_m = self._get_limit_range_m(volume.floor, min_ground_m[near], sign=-1)
            top_range_m = self._get_limit_range_m(volume.ceiling, max_ground_m[near], sign=1)
            # Row 0 is for the tallest that the zone can be, and row 1 for the shortest.
            under_m = (floor_range_m - segments.tops_m[near]).min(axis=-1)
            over_m = (segments.floors_m[near] - top_range_m[::-1]).min(axis=-1)
            vertical_m = np.maximum(np.maximum(under_m, over_m), 0)
            is_possible, is_certain = vertical_m < max(margin_m, 1e-9)
            near = near[is_possible]
            horizontal_m = shapely.distance(volume.shape, lines[near]) - segments.radii_m[near]
            distances_m = np.hypot(np.maximum(horizontal_m, 0), vertical_m[0, is_possible])
            unknown = self._create_limit_unknown(volume.floor, volume.ceiling)
            for segment, distance_m, is_violation in zip(
                near.tolist(), distances_m.tolist(), is_certain[is_possible], strict=True
            ):
                yield (segment, 0.5, rule, name, distance_m, None if is_violation else unknown)

    def _get_limit_range_m(self, limit: Altitude | None, ground_m: Floats, sign: int) -> Floats:
        """Return the minimum and maximum altitude of a zone's floor (`sign` -1) or ceiling (1)."""
        if limit is None or (limit.frame == AltitudeFrame.TERRAIN and limit.meters <= 0):
            return np.full((2, *ground_m.shape), sign * UNBOUNDED_ALTITUDE_M)
        extremes_m = -UNBOUNDED_ALTITUDE_M, UNBOUNDED_ALTITUDE_M
        bounds_m = np.array([self._resolve_limit_m(limit, ground_m, m) for m in extremes_m])
        if self.ground.geoid_offset_m is None:
            frames = limit.frame, self.ground.datum
            if frames == (AltitudeFrame.ELLIPSOID, AltitudeFrame.SEA_LEVEL):
                bounds_m[1], bounds_m[0] = limit.meters - np.array(GEOID_OFFSET_RANGE_M)
            elif frames == (AltitudeFrame.SEA_LEVEL, AltitudeFrame.ELLIPSOID):
                bounds_m[0], bounds_m[1] = limit.meters + np.array(GEOID_OFFSET_RANGE_M)
        return bounds_m

    def _create_limit_unknown(self, *limits: Altitude | None) -> UnknownFact:
        frames = {self.ground.datum, *(limit.frame for limit in limits if limit)}
        needs_geoid = AltitudeFrame.ELLIPSOID in frames and self.ground.geoid_offset_m is None
        return UnknownFact(
            "the zone's limits cannot be compared with the flight's altitudes",
            "geoid_offset_m" if needs_geoid else "ground_elevation_m",
        )

    def resolve_zone_limits_m(
        self, volume: AirspaceVolume, min_ground_m: Floats, max_ground_m: Floats
    ) -> tuple[Floats, Floats]:
        """Return the floors and the ceilings of `volume`; unbounded where undetermined."""
        floors_m = self._resolve_limit_m(volume.floor, min_ground_m, -UNBOUNDED_ALTITUDE_M)
        return floors_m, self._resolve_limit_m(volume.ceiling, max_ground_m, UNBOUNDED_ALTITUDE_M)

    def _resolve_limit_m(
        self, limit: Altitude | None, ground_m: Floats, unknown_m: float
    ) -> Floats:
        """Return a zone's `limit` over each of `ground_m`; `unknown_m` where it is undetermined."""
        level_m = np.full_like(ground_m, math.nan)
        if limit and limit.frame == AltitudeFrame.TERRAIN:
            # A floor on the ground also covers the space below the mapped ground.
            level_m = ground_m + limit.meters if limit.meters > 0 else level_m
        elif limit:
            position = self.ground.local_frame.origin._replace(altitude=limit)
            resolved = self.ground.resolve_altitude(position, None)
            if resolved and resolved.frame == self.ground.datum:
                level_m[:] = resolved.meters
        return np.nan_to_num(level_m, nan=unknown_m)

    def _find_building_violations(self, volume: SweptVolume) -> Iterator[_Row]:
        if not self.building_index.buildings:
            return
        clearance_m = max(self.rules.track_clearance_m - _ROUNDING_M, 1e-6)
        lines = volume.build_leg_geometries()
        legs, indices = self.find_buildings_near(lines, clearance_m + volume.radii_m)
        roofs_m = self.get_roof_altitudes_m(indices)
        is_near = ~(volume.floors_m[legs].min(axis=1) - roofs_m >= clearance_m)
        legs, indices, roofs_m = legs[is_near], indices[is_near], roofs_m[is_near]
        for leg, index, roof_m in zip(legs.tolist(), indices, roofs_m.tolist(), strict=True):
            unknown = None
            if math.isnan(roof_m):
                setting = None if self.ground.terrains else "ground_elevation_m"
                roof_m = UNBOUNDED_ALTITUDE_M
                unknown = UnknownFact("no terrain map covers its base", setting)
            shape = self.building_index.tree.geometries[index]
            distance_m, fraction = _measure_approach(volume, leg, lines[leg], shape, roof_m)
            if distance_m < clearance_m:
                yield (leg, fraction, "obstacle", self._get_name(index), distance_m, unknown)

    def _get_height_m(self, index: int) -> float | None:
        building = self.building_index.buildings[index]
        default_m = self.rules.building_height_m if building.category == "building" else None
        return building.height_m or default_m

    def _get_name(self, index: int) -> str:
        building = self.building_index.buildings[index]
        suffix = "" if self._get_height_m(index) else ", of unknown height"
        return f"{building.category} {building.name}{suffix}"

    def get_roof_altitudes_m(self, indices: NDArray[np.intp]) -> Floats:
        """Return each building's height plus the maximum elevation under its walls, or NaN."""
        uncached = np.unique(indices[np.isinf(self._roofs_m[indices])])
        if uncached.size:
            shapes = self.building_index.tree.geometries[uncached]
            vertices_m, shape_indices = shapely.get_coordinates(shapes, return_index=True)
            starts = shape_indices.searchsorted(np.arange(len(uncached)))
            bases_m = np.maximum.reduceat(self.ground.sample_elevations_m(vertices_m), starts)
            heights_m = np.array([self._get_height_m(index) for index in uncached.tolist()], float)
            self._roofs_m[uncached] = np.where(
                np.isnan(heights_m), UNBOUNDED_ALTITUDE_M, bases_m + heights_m
            )
        return np.minimum(self._roofs_m[indices], UNBOUNDED_ALTITUDE_M)

    def get_building_prisms(self, indices: NDArray[np.intp]) -> list[Prism]:
        """Return the buildings as planner obstacles. An unknown roof blocks every altitude."""
        uncached = np.array([i for i in indices.tolist() if i not in self._prisms], np.intp)
        roofs_m = np.nan_to_num(self.get_roof_altitudes_m(uncached), nan=UNBOUNDED_ALTITUDE_M)
        for index in uncached.tolist():
            self._prisms[index] = []
        for shape_index, outline, holes in iter_polygon_rings(
            self.building_index.tree.geometries[uncached]
        ):
            index = int(uncached[shape_index])
            prism = create_prism(
                self._get_name(index), outline, holes, -UNBOUNDED_ALTITUDE_M, roofs_m[shape_index]
            )
            self._prisms[index].append(prism)
        return [prism for index in indices.tolist() for prism in self._prisms[index]]


def _measure_approach(
    volume: SweptVolume, leg: int, line: BaseGeometry, footprint: BaseGeometry, roof_m: float
) -> tuple[float, float]:
    """Return a leg's minimum distance from a building, and the fraction of the leg at it."""
    floors_m, radius_m = volume.floors_m[leg], volume.radii_m[leg]
    if floors_m.max() > roof_m and np.ptp(floors_m) > _ROOF_STEP_M:
        counts = np.array([min(math.ceil(np.ptp(floors_m) / _ROOF_STEP_M), 10_000)])
        segments, _, fractions = volume.select_leg(leg).subdivide(counts)
        distances_m = np.hypot(
            np.maximum(shapely.distance(footprint, segments.build_leg_geometries()) - radius_m, 0),
            np.maximum(segments.floors_m.min(axis=1) - roof_m, 0),
        )
        return float(distances_m.min()), float(fractions[distances_m.argmin()].mean())
    start_m, end_m = volume.points_m[leg : leg + 2]
    on_line_m, on_footprint_m = shapely.get_coordinates(shapely.shortest_line(line, footprint))
    horizontal_m = max(math.dist(on_line_m, on_footprint_m) - radius_m, 0)
    fraction = math.dist(start_m, on_line_m) / (math.dist(start_m, end_m) or 1)
    return math.hypot(horizontal_m, max(floors_m.min() - roof_m, 0)), fraction
