"""Read Wingline's WGS84 scene, in JSON or YAML: a route or an area, obstacles, and settings."""

from typing import Annotated, Any, Literal

import shapely.affinity
import yaml
from pydantic import Field, model_validator
from shapely.geometry.base import BaseGeometry

from wingline.errors import InputError
from wingline.geo.geodesy import build_circle_shape, build_polygon_shape, merge_polygons
from wingline.geo.points import Altitude, AltitudeFrame, Circle, GeoPoint
from wingline.missions.formats.parsing import MAX_ITEMS, check_size_limit
from wingline.missions.model import (
    Building,
    CanonicalItem,
    DrawnArea,
    Fence,
    FileContents,
    Mission,
    build_circular_fence,
)
from wingline.missions.settings import FlightSettings, Height, Position
from wingline.settings import StrictModel, convert_validation_errors
from wingline.strict_yaml import StrictLoader

FORMAT_NAME = "Wingline scene"
MAX_YAML_MB = 1


class _WaypointSpec(Position):
    altitude_m: Annotated[float, Field(ge=-1000, le=20_000)]
    altitude_frame: AltitudeFrame
    hold_s: Annotated[float, Field(ge=0, le=3600)] = 0


class _Outline(StrictModel):
    name: str | None = None
    corners: list[Position] | None = None
    center: Position | None = None
    radius_m: float | None = None

    @model_validator(mode="after")
    def _validate_geometry(self) -> _Outline:
        is_set = bool(self.corners), bool(self.center), bool(self.radius_m)
        if is_set not in ((True, False, False), (False, True, True)):
            raise ValueError("give either corners, or center and radius_m")
        return self

    @property
    def circle(self) -> Circle | None:
        center, radius_m = self.center, self.radius_m
        return Circle(center.to_geo_point(), radius_m) if center and radius_m else None

    @property
    def shape(self) -> BaseGeometry:
        if self.circle:
            return build_circle_shape(self.circle)
        return build_polygon_shape([corner.to_geo_point() for corner in self.corners or []])


class _AreaSpec(_Outline):
    holes: list[_Outline] = Field(default_factory=list)

    @property
    def shape(self) -> BaseGeometry:
        shape = super().shape
        if not self.holes:
            return shape
        # Across the antimeridian, a hole's longitudes can differ from its area's by 360°.
        holes = merge_polygons([hole.shape for hole in self.holes])
        offset_deg = 360 * round((shape.bounds[0] - holes.bounds[0]) / 360)
        if (shape := shape - shapely.affinity.translate(holes, offset_deg)).is_empty:
            raise InputError("the area's holes cover all of it")
        return shape


class _FenceSpec(_Outline):
    keep_in: bool


class _ObstacleSpec(_Outline):
    height_m: Height | None = None


class _MissionSpec(FlightSettings):
    format_version: Literal[1] = 1
    route: Annotated[list[_WaypointSpec], Field(max_length=MAX_ITEMS)] = Field(default_factory=list)
    area: _AreaSpec | None = None
    fences: list[_FenceSpec] = Field(default_factory=list)
    obstacles: list[_ObstacleSpec] = Field(default_factory=list)


def is_mission_spec(document: dict[str, Any]) -> bool:
    return any(key in _MissionSpec.model_fields for key in document)


def _validate_spec(document: object) -> _MissionSpec:
    with convert_validation_errors("the scene"):
        return _MissionSpec.model_validate(document)


def normalize_mission_spec(document: object) -> dict[str, Any]:
    """Validate `document`, and return the keys that it sets as plain JSON values."""
    return _validate_spec(document).model_dump(mode="json", exclude_unset=True, exclude_none=True)


def read_mission_spec(name: str, document: dict[str, Any]) -> FileContents:
    spec = _validate_spec(document)
    mission = Mission(name)
    for point in spec.route:
        altitude = Altitude(point.altitude_m, point.altitude_frame)
        position = GeoPoint(point.latitude_deg, point.longitude_deg, altitude)
        mission.items.append(CanonicalItem.from_geo_point(position, hold_s=point.hold_s))
    if spec.pads:
        pad = spec.pads[0]
        mission.home = GeoPoint(pad.latitude_deg, pad.longitude_deg)
        if pad.elevation_m is not None:
            elevation = Altitude(pad.elevation_m, AltitudeFrame.SEA_LEVEL)
            mission.home = mission.home._replace(altitude=elevation)
    for index, entry in enumerate(spec.fences, 1):
        label = entry.name or f"fence {index}"
        if entry.circle:
            mission.fences.append(build_circular_fence(label, entry.circle, entry.keep_in))
        else:
            mission.fences.append(Fence(label, entry.shape, entry.keep_in))
    contents = FileContents(name, FORMAT_NAME, [mission])
    contents.buildings = [
        Building(entry.name or f"obstacle {index}", entry.shape, entry.height_m)
        for index, entry in enumerate(spec.obstacles, 1)
    ]
    contents.areas = [DrawnArea(spec.area.name or "area", spec.area.shape)] if spec.area else []
    setting_names = set(FlightSettings.model_fields)
    contents.settings = spec.model_dump(include=setting_names, exclude_unset=True)
    return contents


def parse_yaml(text: str) -> Any:
    check_size_limit(len(text), MAX_YAML_MB, "the YAML")
    try:
        return yaml.load(text, StrictLoader)
    except (yaml.YAMLError, ValueError) as error:  # An invalid date raises ValueError.
        reason = " ".join(str(error).split())
        raise InputError(f"the file is not valid YAML: {reason:.300}") from error
