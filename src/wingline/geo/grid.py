"""UTM and MGRS references on WGS84. Both truncate to the south-west corner of a 1 m square."""

import mgrs
import pyproj

from wingline.geo.geodesy import validate_geo_point, wrap_longitude
from wingline.geo.points import GeoPoint

_CONVERTER = mgrs.MGRS()
_UPS_NORTH_EPSG, _UPS_SOUTH_EPSG = 32661, 32761
_UTM_NORTH_EPSG, _UTM_SOUTH_EPSG = 32600, 32700


def format_mgrs(point: GeoPoint) -> str:
    """Return the MGRS reference.

    >>> format_mgrs(GeoPoint(60, 4))
    '32V KM 21288 61953'
    """
    reference = _compute_reference(point)
    return f"{reference[:-12]} {reference[-12:-10]} {reference[-10:-5]} {reference[-5:]}"


def format_utm(point: GeoPoint) -> str:
    """Return the zone with its latitude band, the easting and the northing; "" near the poles.

    >>> format_utm(GeoPoint(60, 4))
    '32V 221288 6661953'
    """
    reference = _compute_reference(point)
    if not reference[0].isdecimal():
        return ""
    _, _, easting_m, northing_m = _CONVERTER.MGRSToUTM(reference)
    return f"{reference[:3]} {int(easting_m)} {int(northing_m)}"


def find_grid_crs(point: GeoPoint) -> pyproj.CRS:
    """Return the UTM zone that contains `point`, or UPS near the poles."""
    zone, is_north = _compute_reference(point)[:2], point.latitude_deg >= 0
    if not zone.isdecimal():
        return pyproj.CRS(_UPS_NORTH_EPSG if is_north else _UPS_SOUTH_EPSG)
    return pyproj.CRS((_UTM_NORTH_EPSG if is_north else _UTM_SOUTH_EPSG) + int(zone))


def _compute_reference(point: GeoPoint) -> str:
    point = validate_geo_point(GeoPoint(point.latitude_deg, wrap_longitude(point.longitude_deg)))
    return _CONVERTER.toMGRS(point.latitude_deg, point.longitude_deg)
