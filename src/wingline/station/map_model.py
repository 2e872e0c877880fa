"""The geometry that the maps and the 3D view draw, in local meters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wingline.geo.geodesy import Floats, LocalFrame, repair_shape
from wingline.geo.points import GeoPoint
from wingline.missions.bundle import FlightBundle
from wingline.missions.checking.ground import GroundModel
from wingline.missions.conversion import JsonObject
from wingline.missions.model import FileContents
from wingline.missions.settings import SafetyRules
from wingline.planning.polylines import interpolate_points
from wingline.station.mission_document import (
    LAST_KNOWN_KEY,
    KeyPath,
    collect_outlines,
    get_outline_points,
    to_lon_lat_deg,
)
from wingline.station.widgets import theme

# Outline type: (color, fill opacity)
OUTLINE_STYLES = {
    "building": ("#7d8a9c", 0.45),
    "unknown height": ("#c98f5a", 0.45),
    "zone": ("#a86fdb", 0.14),
    "keep out": (theme.ERROR, 0.2),
    "keep in": (theme.SUCCESS, 0.0),
    "area": (theme.ACCENT, 0.08),
    "hole": (theme.ERROR, 0.0),
}
_DEFAULT_FOCUS_M = np.array([[-400.0, -300], [400, 300]])
_ANGLES_RAD = np.linspace(0, 2 * np.pi, 40, endpoint=False)
_UNIT_CIRCLE = np.column_stack([np.cos(_ANGLES_RAD), np.sin(_ANGLES_RAD)])


class MapOutline(NamedTuple):
    outline_type: str
    rings_m: list[Floats]
    """The exterior ring, then any holes."""
    height_m: float | None = None


class FlightPath(NamedTuple):
    """One vehicle's planned trajectory, in the map's local frame."""

    name: str
    times_s: Floats
    positions_m: Floats

    def interpolate_position_m(self, time_s: float) -> Floats:
        return interpolate_points(time_s, self.times_s, self.positions_m)

    def compute_heading_deg(self, time_s: float) -> float:
        """Return the heading of the current leg, or else of the next or last non-vertical one."""
        steps_m = np.diff(self.positions_m[:, :2], axis=0)
        horizontal_legs = np.flatnonzero(np.abs(steps_m).max(axis=1) > 0.1)
        if not len(horizontal_legs):
            return 0.0
        leg = horizontal_legs.take(
            self.times_s[horizontal_legs + 1].searchsorted(time_s), mode="clip"
        )
        return float(np.degrees(np.arctan2(*steps_m[leg])))


@dataclass(frozen=True, eq=False)
class MapModel:
    ground: GroundModel
    map_outlines: tuple[MapOutline, ...] = ()
    map_outline_bounds_m: Floats = field(default_factory=lambda: np.empty((0, 4)))
    """West, south, east and north of each of `map_outlines`."""
    mission_outlines: dict[KeyPath, MapOutline] = field(default_factory=dict)
    route_m: Floats = field(default_factory=lambda: np.empty((0, 3)))
    pads_m: Floats = field(default_factory=lambda: np.empty((0, 2)))
    last_known_m: Floats = field(default_factory=lambda: np.empty((0, 2)))
    flight_paths: tuple[FlightPath, ...] = ()

    @classmethod
    def from_origin(
        cls, latitude_deg: float, longitude_deg: float, maps: Sequence[FileContents] = ()
    ) -> MapModel:
        """Build the model around an origin. With large `maps` this is slow: use a worker."""
        origin = GeoPoint(latitude_deg, longitude_deg)
        ground = GroundModel.from_maps(origin, maps, SafetyRules(ground_elevation_m=0))
        shapes = [shape for file in maps for shape in _iter_shapes(file)]
        return cls(ground, *_project_shapes(shapes, ground.local_frame))

    @property
    def local_frame(self) -> LocalFrame:
        return self.ground.local_frame

    @cached_property
    def search_area_m(self) -> BaseGeometry:
        """The mission's search area without its holes, which is empty if it has none."""
        if not (outline := self.mission_outlines.get(("area",))):
            return shapely.Polygon()
        exterior, *holes = (repair_shape(shapely.Polygon(ring_m)) for ring_m in outline.rings_m)
        return exterior - shapely.union_all(holes) if holes else exterior

    @cached_property
    def mission_points_m(self) -> Floats:
        parts_m = [self.route_m[:, :2], self.pads_m, self.last_known_m]
        parts_m += [path.positions_m[:, :2] for path in self.flight_paths]
        parts_m += [outline.rings_m[0] for outline in self.mission_outlines.values()]
        return np.concatenate(parts_m)

    @cached_property
    def focus_points_m(self) -> Floats:
        """The points that a view should fit: the mission's, or else the maps'."""
        corners = [c.coordinates for grid in self.ground.terrains for c in grid.corners]
        bounds_m = self.map_outline_bounds_m.reshape(-1, 2)
        candidates = self.mission_points_m, bounds_m, self.to_local_meters(corners)
        return next(filter(len, candidates), _DEFAULT_FOCUS_M)

    def to_local_meters(self, degrees: Any) -> Floats:
        return self.local_frame.to_meters(np.reshape(degrees, (-1, 2)))

    def sample_elevations_m(self, points_m: Floats) -> Floats:
        """Return the ground elevations, using the first pad's where no terrain map covers."""
        elevations_m = self.ground.sample_elevations_m(points_m)
        return np.nan_to_num(elevations_m, nan=self.ground.flat_elevation_m)

    def sample_terrain_m(self, lon_lat_deg: tuple[float, float]) -> float:
        """Return the elevation from the terrain maps only, or NaN."""
        if not self.ground.terrains:
            return np.nan
        return float(self.ground.sample_elevations_m(self.to_local_meters(lon_lat_deg))[0])

    def copy_with_mission(self, document: JsonObject) -> MapModel:
        """Return a copy with `document`'s geometry. Its altitudes are for display only."""
        route, pads = document.get("route", []), document.get("pads", [])
        xy_m = self.to_local_meters(to_lon_lat_deg(route))
        pads_m = self.to_local_meters(to_lon_lat_deg(pads))
        elevations_m = [
            *(pad.get("elevation_m") for pad in pads[:1]),
            document.get("ground_elevation_m"),
        ]
        flat_elevation_m = next((value for value in elevations_m if value is not None), 0)
        leveled = replace(self, ground=replace(self.ground, flat_elevation_m=flat_elevation_m))
        home_m = leveled.sample_elevations_m(np.concatenate([pads_m, xy_m, [[0, 0]]])[:1])[0]
        heights_m = [
            ground_m + document["altitude_m"]
            if "altitude_m" in document
            else point["altitude_m"]
            + {"home": home_m, "terrain": ground_m}.get(point["altitude_frame"], 0)
            for point, ground_m in zip(route, leveled.sample_elevations_m(xy_m), strict=True)
        ]
        outlines, last_known = collect_outlines(document).items(), document.get(LAST_KNOWN_KEY[0])
        return replace(
            self,
            ground=replace(self.ground, flat_elevation_m=home_m),
            mission_outlines={key: self._build_outline(key, item) for key, item in outlines},
            route_m=np.column_stack([xy_m, heights_m]),
            pads_m=pads_m,
            last_known_m=self.to_local_meters(to_lon_lat_deg([last_known] if last_known else [])),
            flight_paths=(),
        )

    def copy_with_flight(self, flight: FlightBundle) -> MapModel:
        paths = []
        for trajectory in flight.trajectories:
            xy_m = self.to_local_meters(flight.local_frame.to_degrees(trajectory.positions_m))
            positions_m = np.column_stack([xy_m, trajectory.positions_m[:, 2]])
            paths.append(FlightPath(trajectory.name, trajectory.times_s, positions_m))
        ground = replace(self.ground, flat_elevation_m=paths[0].positions_m[0, 2])
        return replace(self, flight_paths=tuple(paths), ground=ground)

    def _build_outline(self, key: KeyPath, item: JsonObject) -> MapOutline:
        outline_types = {
            "area": "hole" if "holes" in key else "area",
            "fences": "keep in" if item.get("keep_in") else "keep out",
            "obstacles": "building" if "height_m" in item else "unknown height",
        }
        rings_m = [self._build_ring_m(outline) for outline in (item, *item.get("holes", []))]
        return MapOutline(outline_types[key[0]], rings_m, item.get("height_m"))

    def _build_ring_m(self, outline: JsonObject) -> Floats:
        ring_m = self.to_local_meters(to_lon_lat_deg(get_outline_points(outline)))
        return ring_m + outline["radius_m"] * _UNIT_CIRCLE if "radius_m" in outline else ring_m


def find_first_map_point(maps: Sequence[FileContents]) -> GeoPoint | None:
    for file in maps:
        for _, shape, _ in _iter_shapes(file):
            return GeoPoint(*shapely.get_coordinates(shape)[0, ::-1].tolist())
    return next((file.terrain.corners[0] for file in maps if file.terrain), None)


def _iter_shapes(file: FileContents) -> Iterator[tuple[str, Any, float | None]]:
    for zone in file.zones:
        yield from (("zone", volume.shape, None) for volume in zone.volumes)
    yield from (("keep out", area.shape, None) for area in file.areas)
    for fence in (fence for mission in file.missions for fence in mission.fences):
        yield "keep in" if fence.keep_in else "keep out", fence.shape, None
    for building in file.buildings:
        yield (
            "building" if building.height_m else "unknown height",
            building.shape,
            building.height_m,
        )


def _project_shapes(
    shapes: Sequence[tuple[str, Any, float | None]], frame: LocalFrame
) -> tuple[tuple[MapOutline, ...], Floats]:
    """Return each polygon's outline and bounds. All vertices are projected in one call."""
    geometries = np.array([shape for _, shape, _ in shapes], object)
    parts, shape_indices = shapely.get_parts(geometries, return_index=True)
    parts = shapely.transform(parts, frame.to_meters)
    rings, part_indices = shapely.get_rings(parts, return_index=True)
    corners_m, ends = shapely.get_coordinates(rings), shapely.get_num_coordinates(rings).cumsum()
    outlines: dict[int, MapOutline] = {}
    for part, (start, end) in zip(part_indices.tolist(), pairwise([0, *ends]), strict=True):
        outline_type, _, height_m = shapes[shape_indices[part]]
        outline = outlines.setdefault(part, MapOutline(outline_type, [], height_m))
        outline.rings_m.append(corners_m[start:end])
    return tuple(outlines.values()), shapely.bounds(parts[list(outlines)])
