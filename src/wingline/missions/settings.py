"""The safety rules of missions, and the settings of a formation's flight."""

from collections.abc import Iterable
from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, Field

from wingline.geo.points import Altitude, AltitudeFrame, GeoPoint
from wingline.mavlink.autopilots import Autopilot
from wingline.planning.formation import MAX_VEHICLES, Formation
from wingline.settings import Latitude as Latitude
from wingline.settings import Longitude as Longitude
from wingline.settings import StrictModel

DEFAULT_CEILING_M = 120.0
MAX_HEIGHT_M = 10_000
GEOID_OFFSET_RANGE_M = -110, 90  # Anywhere on Earth.

Elevation = Annotated[float, Field(ge=-500, le=9000)]
GeoidOffset = Annotated[float, Field(ge=GEOID_OFFSET_RANGE_M[0], le=GEOID_OFFSET_RANGE_M[1])]
Height = Annotated[float, Field(gt=0, le=MAX_HEIGHT_M)]
Margin = Annotated[float, Field(ge=0, le=1000)]
Speed = Annotated[float, Field(ge=0.5, le=100)]
DjiPayload = Literal["h20", "h20t", "h20n", "h30", "h30t"]
MissionFormat = Literal["plan", "wpl", "wpml", "csv"]


def convert_shape_to_wkt(value: object) -> object:
    """Return the well-known text of a shapely geometry, and any other value unchanged."""
    return getattr(value, "wkt", value)


class Position(StrictModel):
    latitude_deg: Latitude
    longitude_deg: Longitude

    def to_geo_point(self) -> GeoPoint:
        return GeoPoint(self.latitude_deg, self.longitude_deg)


class Pad(Position):
    """The take-off and landing position of one vehicle."""

    elevation_m: Elevation | None = None  # Above sea level.
    name: Annotated[str, Field(min_length=1, max_length=100)] | None = None

    def to_geo_point(self) -> GeoPoint:
        if self.elevation_m is None:
            return super().to_geo_point()
        elevation = Altitude(self.elevation_m, AltitudeFrame.SEA_LEVEL)
        return GeoPoint(self.latitude_deg, self.longitude_deg, elevation)


class SafetyRules(StrictModel):
    """The rules that must hold under any position error and delay up to the stated bounds."""

    separation_m: Annotated[float, Field(gt=0, le=1000)] = 6.0
    # Between tracks, instead of separation_m plus both position errors.
    track_distance_m: Annotated[float, Field(gt=0, le=1000)] | None = None
    clearance_m: Margin = 5.0
    position_error_m: Margin = 2.0
    max_delay_s: Annotated[float, Field(ge=0, le=3600)] = 3.0
    ceiling_m: Height | None = None  # Above the ground; None is DEFAULT_CEILING_M.
    building_height_m: Height | None = None  # For buildings that state none.
    ground_elevation_m: Elevation | None = None  # Level ground, where there is no terrain map.
    geoid_offset_m: GeoidOffset | None = None  # Ellipsoidal minus sea-level height.
    authorised_zones: list[str] = Field(default_factory=list)
    speed_mps: Speed | None = None
    climb_rate_mps: Speed | None = None  # None is the autopilot's default.
    descent_rate_mps: Speed | None = None
    autopilot: Autopilot | None = None  # For missions whose file names none.
    wind_mps: Annotated[float, Field(ge=0, le=30)] = 0.0  # From any direction.
    max_airspeed_mps: Speed | None = None  # None is that of the stock simulated airframes.
    return_altitude_m: Height | None = None  # Above home; None is the autopilot's default.
    pads: Annotated[list[Pad], Field(max_length=MAX_VEHICLES)] = Field(default_factory=list)

    @property
    def track_separation_m(self) -> float:
        """The minimum distance between tracks, which includes both vehicles' position errors."""
        return self.track_distance_m or self.separation_m + 2 * self.position_error_m

    @property
    def track_clearance_m(self) -> float:
        return self.clearance_m + self.position_error_m

    @property
    def max_height_m(self) -> float:
        return self.ceiling_m or DEFAULT_CEILING_M


class FlightSettings(SafetyRules):
    """The settings of a flight. `drones` defaults to the number of slots or pads, or to 3."""

    drones: Annotated[int, Field(ge=1, le=MAX_VEHICLES)] | None = None
    formation: Literal["vee", "line", "column", "grid", "ring"] = "vee"
    spacing_m: Annotated[float, Field(gt=0, le=1000)] = 20.0
    slots: Formation | None = None  # Replaces `formation` and `spacing_m`.
    path_name: str | None = None  # Which path or area, where a file holds several.
    altitude_m: Height | None = None  # Above the ground, instead of the route's own altitudes.
    sweep: bool = False
    search_pattern: Literal["split", "abreast"] = "split"
    last_known_position: Position | None = None
    # Ground that needs no search: a geometry in longitude and latitude, or its well-known text.
    searched_area: Annotated[str, BeforeValidator(convert_shape_to_wkt)] | None = None
    terrain_tolerance_m: Annotated[float, Field(ge=2, le=1000)] | None = None
    trigger_distance_m: Margin | None = None  # Between photos; 0 takes none.
    camera_fov_deg: Annotated[float, Field(gt=0, lt=170)] = 60.0  # Across the track.
    overlap: Annotated[float, Field(ge=0, lt=1)] = 0.2
    endurance_min: Annotated[float, Field(gt=0)] | None = None
    reserve: Annotated[float, Field(ge=0, lt=1)] = 0.2  # The fraction of the endurance left unused.
    formats: Annotated[tuple[MissionFormat, ...], Field(min_length=1)] = get_args(MissionFormat)
    autopilot: Autopilot = "px4"  # The target of the `.plan` files.
    dji_model: Literal["m30", "m30t", "m3e", "m3t", "m300", "m350"] = "m30"
    dji_payload: DjiPayload | None = None  # None is the default payload of `dji_model`.
    max_items: Annotated[int, Field(ge=2, le=65_535)] | None = None


def format_settings_hint(settings: Iterable[str]) -> str:
    """Return the advice to give `settings`, each in backticks for a front end to rename."""
    prefixes = {"ground_elevation_m": "a terrain map or "}
    return ", and ".join(f"give {prefixes.get(name, '')}`{name}`" for name in settings)
