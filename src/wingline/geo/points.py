"""WGS84 points, altitudes and circles."""

from enum import StrEnum
from typing import NamedTuple


class AltitudeFrame(StrEnum):
    """The reference that an altitude is measured from."""

    SEA_LEVEL = "sea_level"
    ELLIPSOID = "ellipsoid"
    HOME = "home"
    TERRAIN = "terrain"


class Altitude(NamedTuple):
    meters: float
    frame: AltitudeFrame


class GeoPoint(NamedTuple):
    latitude_deg: float
    longitude_deg: float
    altitude: Altitude | None = None

    @property
    def coordinates(self) -> list[float]:
        """Longitude, latitude and any altitude, in the order of KML and GeoJSON."""
        degrees = [round(self.longitude_deg, 8), round(self.latitude_deg, 8)]
        return [*degrees, round(self.altitude.meters, 3)] if self.altitude else degrees


class Circle(NamedTuple):
    center: GeoPoint
    radius_m: float
