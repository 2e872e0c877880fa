"""Classify the points, lines and polygons of any vector format as routes, obstacles or zones."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import PurePath
from typing import Any

import numpy as np
import pyproj
import shapely
from shapely.geometry.base import BaseGeometry

from wingline.geo import geodesy
from wingline.geo.arrays import Floats
from wingline.geo.points import AltitudeFrame, GeoPoint
from wingline.missions.formats import geozones, tags
from wingline.missions.formats.drawn_routes import build_geo_points, build_route
from wingline.missions.formats.parsing import format_name_counts
from wingline.missions.model import Building, DrawnArea, Fence, FileContents, Mission, UnknownFact

_MAX_SECTION_DEG = 0.01  # A long cable is split, since a section's base is its highest ground.
_MIN_FOOTPRINT_COUNT = 10
_MAX_MEDIAN_FOOTPRINT_M2 = 1000
_MAX_FOOTPRINT_M2 = 20_000
_MAX_HOUSE_M2 = 2500
_UNSIZED_ZONE_RADIUS_M = 5000
_LABEL_TOLERANCE_DEG = 1e-5


@dataclass(slots=True)
class MapFeature:
    """`shape` is a point, a line, or a valid polygon or multipolygon. Its z is in `frame`."""

    name: str
    shape: BaseGeometry
    tags: dict[str, Any] = field(default_factory=dict)
    layer: str = ""
    frame: AltitudeFrame | None = None
    times_s: list[float] | None = None


def get_feature_name(attributes: tags.Tags, default: object) -> str:
    return str(attributes.get("name") or attributes.get("title") or default)


def convert_to_degrees(points: Floats, to_wgs84: pyproj.Transformer | None) -> Any:
    """Convert rows of x, y to WGS84, and validate them. Web maps write longitudes past ±180°."""
    if to_wgs84:
        points = np.column_stack(to_wgs84.transform(*points.T))
    for longitude_deg, latitude_deg in points[~(np.abs(points) <= (360, 90)).all(axis=1)]:
        geodesy.validate_geo_point(GeoPoint(latitude_deg, longitude_deg))
    return points


def repair_areas(shapes: Any) -> list[BaseGeometry]:
    """Make an array of polygons and multipolygons valid, and continuous across ±180°."""
    west_deg, _, east_deg, _ = shapely.bounds(shapes).T
    for index in np.flatnonzero(~shapely.is_valid(shapes) | (east_deg - west_deg > 180)):
        shapes[index] = geodesy.merge_polygons(shapely.get_parts(shapes[index]))
    return shapes.tolist()


def report_missing_geometry(contents: FileContents, names: list[str], is_map: bool) -> None:
    """Report the features in `names`. In a map they are unknowns: each could be anywhere."""
    if names:
        description = f"these features have no readable geometry: {format_name_counts(names)}"
        if is_map or contents.buildings or contents.zones:
            contents.unknowns.append(UnknownFact(description))
        else:
            contents.warnings.append(description)


def add_features(contents: FileContents, features: Sequence[MapFeature], is_map: bool) -> None:
    """Classify `features` into `contents`. Unless `is_map`, an untagged line is a route."""
    groups: list[list[MapFeature]] = [[], [], []]
    dimensions = shapely.get_dimensions(np.fromiter((f.shape for f in features), object)).tolist()
    for feature, dimension in zip(features, dimensions, strict=True):
        if is_map and not feature.layer:
            feature.layer = PurePath(contents.source_name).stem
        groups[dimension].append(feature)
    points, lines, polygons = groups
    classifier = _FeatureClassifier(contents)
    flat_areas = classifier.add_polygons(polygons)
    points = classifier.add_tagged(points, is_map=True)
    lines = classifier.add_tagged(lines, is_map or bool(contents.buildings))
    unclassified = lines if is_map else classifier.select_routes(lines)
    is_waypoint_list = 0 < len(points) == len(features) and not tags.is_hazard_name(points[0].layer)
    if is_waypoint_list and not is_map:
        positions = [p for point in points for p in build_geo_points(point.shape, point.frame)]
        contents.missions.append(build_route(contents.source_name, positions))
    else:
        unclassified += _remove_waypoint_labels(points, classifier.routes)
    classifier.add_routes()
    classifier.add_fences()
    is_map |= bool(contents.buildings or contents.zones) and not (contents.routes or contents.areas)
    classifier.add_untagged(unclassified, is_map)
    for area in flat_areas:  # Without buildings, a lake or a field is an area to sweep or avoid.
        if contents.buildings:
            classifier.skipped_names.append(area.name)
        else:
            contents.areas.append(DrawnArea(area.name, area.shape))
    classifier.add_warnings()


def _remove_waypoint_labels(points: list[MapFeature], routes: list[MapFeature]) -> list[MapFeature]:
    if not points or not routes:
        return points
    vertices = shapely.points(shapely.get_coordinates([route.shape for route in routes]))
    shapes = [point.shape for point in points]
    indices = shapely.STRtree(vertices).query(shapes, "dwithin", _LABEL_TOLERANCE_DEG)[0]
    label_indices = set(indices.tolist())
    return [point for index, point in enumerate(points) if index not in label_indices]


class _FeatureClassifier:
    def __init__(self, contents: FileContents) -> None:
        self.contents = contents
        self.routes: list[MapFeature] = []
        self.fences: list[Fence] = []
        self.skipped_names: list[str] = []

    def add_tagged(self, features: list[MapFeature], is_map: bool) -> list[MapFeature]:
        """Add the points or lines whose attributes make them hazards, and return the others.

        A height alone marks an obstacle only if `is_map`: on a route it is the flight altitude.
        """
        others = []
        for feature in features:
            attributes = feature.tags
            if not attributes or "altitude_frame" in attributes:
                others.append(feature)
            elif obstacle_type := tags.find_tagged_obstacle_type(attributes):
                self._add_obstacle(feature, obstacle_type)
            elif geozones.has_airspace_tags(attributes):
                self._add_zone(feature)
            elif tags.has_building_tag(attributes) or (is_map and tags.parse_height_m(attributes)):
                named_type = tags.find_named_obstacle_type(f"{feature.name} {feature.layer}")
                self._add_obstacle(feature, named_type or tags.GENERIC_OBSTACLE)
            else:
                others.append(feature)
        return others

    def select_routes(self, lines: list[MapFeature]) -> list[MapFeature]:
        """Store the routes. Return the other lines: streets, and hazards drawn beside a route."""
        buildings = self.contents.buildings
        has_buildings = any(building.category == "building" for building in buildings)
        is_hazard = [tags.is_hazard_name(f"{line.layer} {line.name}") for line in lines]
        has_route = not all(is_hazard)
        others = []
        for line, is_named_hazard in zip(lines, is_hazard, strict=True):
            is_street = has_buildings or (buildings and tags.has_ground_level_tag(line.tags, False))
            if (is_street and not line.frame) or (is_named_hazard and has_route):
                others.append(line)
            else:
                self.routes.append(line)
        return others

    def add_untagged(self, features: list[MapFeature], is_map: bool) -> None:
        """Classify non-route points and lines by name. In a map, the remainder are unknowns."""
        for feature in features:
            name, layer = feature.name, feature.layer
            named_type = tags.find_named_obstacle_type(name)
            is_ground_level = not named_type and tags.is_ground_level_name(name)
            if tags.is_keep_out_name(name) or tags.has_keep_out_tag(feature.tags):
                self._add_zone(feature)
            elif is_ground_level or tags.has_ground_level_tag(feature.tags, False):
                self.skipped_names.append(name)
            elif obstacle_type := named_type or tags.find_named_obstacle_type(layer):
                self._add_obstacle(feature, obstacle_type)
            elif tags.is_keep_out_name(layer):
                self._add_zone(feature)
            elif is_map and not tags.is_ground_level_name(layer):
                description = (
                    f"the {'point' if isinstance(feature.shape, shapely.Point) else 'line'} {name} "
                    "may be an obstacle: give it a height, or remove it from the map"
                )
                shape = _fill_outline(feature)
                self.contents.unknowns.append(UnknownFact(description, shape=shape))
            else:
                self.skipped_names.append(name)

    def add_polygons(self, features: list[MapFeature]) -> list[MapFeature]:
        """Classify polygons by layer. Return those that are tagged as level ground or water."""
        layers, flat_areas = defaultdict(list), []
        buildings, file_stem = self.contents.buildings, PurePath(self.contents.source_name).stem
        for feature in features:
            layers[feature.layer].append(feature)
        for layer, members in layers.items():
            is_tagged = [tags.has_building_tag(feature.tags) for feature in members]
            is_building_layer = tags.is_building_name(layer or file_stem)
            is_zone_layer = tags.is_keep_out_name(layer) and not is_building_layer
            # If some polygons are tagged as buildings, the untagged ones are not buildings.
            is_tagged_layer = any(is_tagged)
            heights_m = [tags.parse_height_m(feature.tags) for feature in members]
            is_footprint = _detect_footprints(members, is_building_layer, any(heights_m))
            for index, feature in enumerate(members):
                attributes, summary_type = feature.tags, feature.tags.get("kind")  # From `inspect`.
                height_m, has_class = heights_m[index], tags.has_class_field(attributes)
                if summary_type == "fence":
                    keep_in = attributes.get("keep_in") in (True, "true")
                    self.fences.append(Fence(feature.name, feature.shape, keep_in))
                elif summary_type == "zone":
                    self.contents.areas.append(DrawnArea(feature.name, feature.shape))
                elif summary_type == "obstacle" or is_tagged[index]:
                    category = (attributes if summary_type else {}).get("category", "building")
                    buildings.append(Building(feature.name, feature.shape, height_m, str(category)))
                elif (
                    is_zone_layer
                    or geozones.has_airspace_tags(attributes)
                    or tags.is_keep_out_name(feature.name)
                    or (has_class and tags.has_keep_out_tag(attributes))
                ):
                    self._add_zone(feature)
                elif has_class and (obstacle_type := tags.find_tagged_obstacle_type(attributes)):
                    self._add_obstacle(feature, obstacle_type)
                elif height_m:
                    buildings.append(Building(feature.name, feature.shape, height_m))
                elif has_class and tags.has_ground_level_tag(attributes, True):
                    flat_areas.append(feature)
                elif not is_tagged_layer and is_footprint[index]:
                    buildings.append(Building(feature.name, feature.shape, None))
                else:
                    self.contents.areas.append(DrawnArea(feature.name, feature.shape))
        return flat_areas

    def _add_obstacle(self, feature: MapFeature, obstacle_type: tags.ObstacleType) -> None:
        height_m = tags.parse_height_m(feature.tags) or obstacle_type.default_height_m
        shapes = [feature.shape]
        if not feature.shape.area:
            radius_m = tags.compute_obstacle_radius_m(obstacle_type, feature.tags, height_m)
            sections = _split_line(feature.shape)
            shapes = [geodesy.build_buffered_shape(section, radius_m) for section in sections]
        elif obstacle_type.category == "barrier":  # Only the boundary of a fenced field is solid.
            shapes = [geodesy.build_buffered_shape(feature.shape.boundary, obstacle_type.radius_m)]
        category = obstacle_type.category
        self.contents.buildings += [Building(feature.name, s, height_m, category) for s in shapes]

    def _add_zone(self, feature: MapFeature) -> None:
        shape = _fill_outline(feature)
        if not shape.area:
            radius_m = tags.parse_length_m(feature.tags.get("radius"))
            if not radius_m:
                description = f"the zone {feature.name} has no outline: draw it as a polygon"
                extent = geodesy.build_buffered_shape(shape, _UNSIZED_ZONE_RADIUS_M)
                self.contents.unknowns.append(UnknownFact(description, shape=extent))
                return
            shape = geodesy.build_buffered_shape(shape, radius_m)
        geozones.add_attribute_zone(self.contents, feature.name, feature.tags, shape)

    def add_routes(self) -> None:
        """Add the routes. Consecutive lines with equal names that meet end to start are joined."""
        routes: list[tuple[MapFeature, list[Floats]]] = []
        for line in self.routes:
            points = shapely.get_coordinates(line.shape, include_z=True)
            previous, parts = routes[-1] if routes else (None, [])
            if (
                previous
                and (previous.name, previous.frame) == (line.name, line.frame)
                and not (previous.times_s or line.times_s)
                and np.array_equal(parts[-1][-1], points[0], equal_nan=True)
            ):
                parts.append(points[1:])
            else:
                routes.append((line, [points]))
        route_counts, route_numbers = Counter(line.name for line, _ in routes), Counter[str]()
        for line, parts in routes:
            positions = build_geo_points(shapely.linestrings(np.concatenate(parts)), line.frame)
            route = build_route(line.name, positions, line.times_s)
            route_numbers[line.name] += 1
            if route_counts[line.name] > 1:
                route = replace(route, name=f"{line.name} ({route_numbers[line.name]})")
            self.contents.missions.append(route)

    def add_fences(self) -> None:
        """Attach the fences to the file's routes or, if it has none, to an empty mission."""
        if self.fences and not self.contents.missions:
            self.contents.missions.append(Mission(self.contents.source_name))
        for mission in self.contents.missions:
            mission.fences += self.fences

    def add_warnings(self) -> None:
        warnings, buildings = self.contents.warnings, self.contents.buildings
        if names := format_name_counts(self.skipped_names):
            warnings.append(f"neither a route nor an obstacle: {names}")
        routes = self.contents.routes
        if flat := [route.name for route in routes if any(i.frame is None for i in route.items)]:
            warnings.append(f"drawn on the ground, with no altitude: {format_name_counts(flat)}")
        if count := sum(building.height_m is None for building in buildings):
            total = len(buildings)
            warnings.append(f"{count} of {total} obstacles have no readable height or levels")


def _detect_footprints(
    polygons: list[MapFeature], is_building_layer: bool, has_heights: bool
) -> list[bool]:
    """Return whether each polygon is a building, judging by its area and its layer."""
    shapes = np.fromiter((polygon.shape for polygon in polygons), object)
    latitudes_rad = np.radians(shapely.bounds(shapes)[:, 1])
    areas_m2 = shapely.area(shapes) * 111_000**2 * np.cos(latitudes_rad)
    is_large_layer = len(shapes) >= _MIN_FOOTPRINT_COUNT
    is_footprint_layer = is_large_layer and np.median(areas_m2) < _MAX_MEDIAN_FOOTPRINT_M2
    has_field = np.array([tags.has_height_field(polygon.tags) for polygon in polygons])
    return (
        (has_field & is_footprint_layer)
        | ((has_field | is_building_layer | is_footprint_layer) & (areas_m2 < _MAX_FOOTPRINT_M2))
        | (has_heights & (areas_m2 < _MAX_HOUSE_M2))
    ).tolist()


def _fill_outline(feature: MapFeature) -> BaseGeometry:
    """Return the feature's shape in two dimensions, with a closed line converted to a polygon."""
    shape = shapely.force_2d(feature.shape)
    if not isinstance(shape, shapely.LineString):
        return shape
    if shape.is_closed and len(shape.coords) > 3:
        return geodesy.merge_polygons([shapely.Polygon(shape.coords)])
    return geodesy.unwrap_shape(shape)


def _split_line(shape: BaseGeometry) -> Iterator[BaseGeometry]:
    """Yield sections that end on vertices, where a cable has supports. A point is one section."""
    points = shapely.get_coordinates(geodesy.unwrap_shape(shapely.force_2d(shape)))
    if len(points) == 1:
        yield shapely.Point(points[0])
        return
    distances_deg = np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum()
    split_indices = np.flatnonzero(np.diff(distances_deg // _MAX_SECTION_DEG)) + 1
    for start, end in pairwise([0, *split_indices.tolist(), len(points) - 1]):
        yield shapely.LineString(points[start : end + 1])
