"""The format-independent model of mission, map and zone files.

Shapes are in longitude and latitude. One that crosses the antimeridian continues past ±180°.
"""

from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum
from typing import Any, Literal

from shapely.geometry.base import BaseGeometry

from wingline.geo.geodesy import build_circle_shape
from wingline.geo.points import Altitude, AltitudeFrame, Circle, GeoPoint
from wingline.geo.terrain import Terrain
from wingline.mavlink.autopilots import Autopilot

ASSUMED_SPEED_MPS = 5.0  # For a mission that sets no speed.

AffectedAspect = Literal["path", "timing", "height"]


class MissionCommand(IntEnum):
    """The MAVLink commands that determine a vehicle's path and timing."""

    WAYPOINT = 16
    LOITER_UNLIMITED = 17
    LOITER_TURNS = 18
    LOITER_TIME = 19
    RETURN_TO_LAUNCH = 20
    LAND = 21
    TAKEOFF = 22
    LOITER_TO_ALTITUDE = 31
    SPLINE_WAYPOINT = 82
    VTOL_TAKEOFF = 84
    VTOL_LAND = 85
    DELAY = 93
    JUMP = 177
    CHANGE_SPEED = 178


@dataclass(frozen=True)
class CanonicalItem:
    """One MAVLink mission item. The missions of every format are converted to these.

    A null parameter is NaN. A jump's target is an index into `Mission.items`.
    """

    command: int
    params: tuple[float, float, float, float] = (0, 0, 0, 0)
    latitude_deg: float = 0
    longitude_deg: float = 0
    altitude_m: float = 0
    frame: AltitudeFrame | None = None
    autocontinue: bool = True
    arrival_s: float | None = None  # Set only in a timed track.

    @classmethod
    def from_geo_point(
        cls, point: GeoPoint, command: int = MissionCommand.WAYPOINT, hold_s: float = 0
    ) -> CanonicalItem:
        """Create a navigation item at `point`, with the yaw unset."""
        altitude_m, frame = point.altitude or (0, None)
        params = (hold_s, 0, 0, float("nan"))
        return cls(command, params, point.latitude_deg, point.longitude_deg, altitude_m, frame)

    @classmethod
    def create_speed_change(cls, speed_mps: float) -> CanonicalItem:
        """Create an item that sets the ground speed, and leaves the throttle unchanged."""
        return cls(MissionCommand.CHANGE_SPEED, (1, speed_mps, -1, 0))


@dataclass(frozen=True)
class Fence:
    """A keep-in or keep-out outline at every height. For a circle, `shape` is conservative."""

    name: str
    shape: BaseGeometry
    keep_in: bool
    circle: Circle | None = None


@dataclass(frozen=True)
class UnknownFact:
    """A fact that a verdict depends on and that the inputs do not state."""

    description: str
    setting: str | None = None  # The setting that resolves it; None if the file must be edited.
    shape: BaseGeometry | None = None  # The point, line or area that it concerns; None is anywhere.
    # "timing" and "height" matter only to vehicles that are separated by time or by height alone.
    affects: AffectedAspect = "path"
    # It concerns how the file's own mission is flown, and not a flight planned along its route.
    is_execution_specific: bool = False


@dataclass
class Mission:
    """One vehicle's flight. Its path is undefined if `unknown_path_reasons` is not empty."""

    name: str
    items: list[CanonicalItem] = field(default_factory=list)
    home: GeoPoint | None = None
    fences: list[Fence] = field(default_factory=list)
    rally_points: list[GeoPoint] = field(default_factory=list)
    autopilot: Autopilot | None = None
    speed_mps: float | None = None
    takeoff_height_m: float | None = None
    return_height_m: float | None = None
    geoid_offset_m: float | None = None
    unknown_path_reasons: list[str] = field(default_factory=list)
    is_dji: bool = False  # Flown by DJI's firmware, so `autopilot` is None.


@dataclass(frozen=True)
class Building:
    """An obstacle from the ground up. An unknown height is None.

    `building_height_m` applies only to the category "building", not to a mast or a cable.
    """

    name: str
    shape: BaseGeometry
    height_m: float | None
    category: str = "building"


@dataclass(frozen=True)
class AirspaceVolume:
    """An outline between two altitudes. None is no limit."""

    shape: BaseGeometry
    floor: Altitude | None = None
    ceiling: Altitude | None = None


@dataclass(frozen=True)
class AirspaceZone:
    """An airspace zone. `restriction` is its authority's term, such as PROHIBITED."""

    name: str
    identifier: str
    restriction: str
    volumes: tuple[AirspaceVolume, ...]
    expires_at: datetime | None = None


@dataclass(frozen=True)
class DrawnArea:
    """A drawn polygon: an area to sweep in a route file, and to keep out of in a map."""

    name: str
    shape: BaseGeometry


@dataclass
class FileContents:
    """The parsed contents of one file. `warnings` and `unknowns` name whatever was skipped."""

    source_name: str
    format_name: str
    missions: list[Mission] = field(default_factory=list)
    buildings: list[Building] = field(default_factory=list)
    zones: list[AirspaceZone] = field(default_factory=list)
    areas: list[DrawnArea] = field(default_factory=list)
    terrain: Terrain | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    unknowns: list[UnknownFact] = field(default_factory=list)  # Skipped content that could matter.

    @property
    def routes(self) -> list[Mission]:
        """The missions that have a path. The others contain only fences or rally points."""
        return [each for each in self.missions if each.items or each.unknown_path_reasons]

    @property
    def messages(self) -> list[str]:
        """The warnings, then the unknowns' descriptions."""
        return [*self.warnings, *(unknown.description for unknown in self.unknowns)]

    def add_execution_unknown(
        self, description: str, affects: AffectedAspect = "path", shape: BaseGeometry | None = None
    ) -> None:
        """Add an unknown that concerns only how this file's own mission is flown."""
        self.unknowns.append(UnknownFact(description, None, shape, affects, True))


def build_circular_fence(name: str, circle: Circle, keep_in: bool) -> Fence:
    return Fence(name, build_circle_shape(circle, is_inscribed=keep_in), keep_in, circle)
