"""The autopilots' own local frames, which differ from each other and from the plan's."""

import math
from typing import NamedTuple

from wingline.geo.geodesy import wrap_longitude
from wingline.mavlink.autopilots import Autopilot

_PX4_EARTH_RADIUS_M = 6_371_000
_ARDUPILOT_METERS_PER_DEGREE = 111_318.845


class EkfFrame(NamedTuple):
    """MAV_FRAME_LOCAL_NED about the origin that GPS_GLOBAL_ORIGIN reports.

    PX4 uses an azimuthal equidistant projection of a sphere. ArduPilot scales degrees by the
    equatorial radius and the cosine of the mean latitude. Each differs from metres on the ellipsoid
    by up to 0.7%.
    """

    autopilot: Autopilot
    latitude_deg: float
    longitude_deg: float
    altitude_m: float  # Above sea level.

    def to_meters(self, longitude_deg: float, latitude_deg: float) -> tuple[float, float]:
        """Return north and east."""
        east_deg = wrap_longitude(longitude_deg - self.longitude_deg)
        if self.autopilot == "ardupilot":
            return (
                (latitude_deg - self.latitude_deg) * _ARDUPILOT_METERS_PER_DEGREE,
                east_deg * self._compute_east_scale(latitude_deg),
            )
        sin_origin, cos_origin = _compute_sin_cos(self.latitude_deg)
        sin_latitude, cos_latitude = _compute_sin_cos(latitude_deg)
        sin_east, cos_east = _compute_sin_cos(east_deg)
        north = cos_origin * sin_latitude - sin_origin * cos_latitude * cos_east
        east = cos_latitude * sin_east
        sin_arc = math.hypot(north, east)
        arc = math.atan2(sin_arc, sin_origin * sin_latitude + cos_origin * cos_latitude * cos_east)
        scale_m = _PX4_EARTH_RADIUS_M * arc / sin_arc if sin_arc else 0
        return north * scale_m, east * scale_m

    def to_degrees(self, north_m: float, east_m: float) -> tuple[float, float]:
        """Return longitude and latitude."""
        if self.autopilot == "ardupilot":
            latitude_deg = self.latitude_deg + north_m / _ARDUPILOT_METERS_PER_DEGREE
            east_deg = east_m / self._compute_east_scale(latitude_deg)
        else:
            sin_origin, cos_origin = _compute_sin_cos(self.latitude_deg)
            distance_m = math.hypot(north_m, east_m)
            arc = distance_m / _PX4_EARTH_RADIUS_M
            scale = math.sin(arc) / distance_m if distance_m else 0
            polar = sin_origin * math.cos(arc) + cos_origin * north_m * scale
            meridional = cos_origin * math.cos(arc) - sin_origin * north_m * scale
            latitude_deg = math.degrees(math.atan2(polar, math.hypot(meridional, east_m * scale)))
            east_deg = math.degrees(math.atan2(east_m * scale, meridional))
        return wrap_longitude(self.longitude_deg + east_deg), latitude_deg

    def _compute_east_scale(self, latitude_deg: float) -> float:
        mean_latitude = math.radians(self.latitude_deg + latitude_deg) / 2
        return _ARDUPILOT_METERS_PER_DEGREE * max(math.cos(mean_latitude), 0.01)


def _compute_sin_cos(angle_deg: float) -> tuple[float, float]:
    angle = math.radians(angle_deg)
    return math.sin(angle), math.cos(angle)
