"""Positions as text, in the formats that search teams exchange."""

import re
from functools import partial
from typing import Literal

import mgrs

from wingline.errors import InputError
from wingline.geo.geodesy import format_geo_point, validate_geo_point, wrap_longitude
from wingline.geo.grid import format_mgrs, format_utm
from wingline.geo.points import GeoPoint

type CoordinateFormat = Literal["degrees", "minutes", "seconds", "mgrs", "utm"]

FORMAT_LABELS: dict[CoordinateFormat, str] = {
    "degrees": "Decimal degrees",
    "minutes": "Degrees and decimal minutes",
    "seconds": "Degrees, minutes and seconds",
    "mgrs": "MGRS",
    "utm": "UTM",
}

_MAX_TEXT_CHARACTERS = 80
_MGRS_PATTERN = re.compile(r"\d{0,2}[A-Z]{3}(\d\d){1,5}")
_UTM_PATTERN = re.compile(r"(\d{1,2}) ?([C-HJ-NP-X]) (\d{6})(?: ?M?E)?,? (\d{1,8})(?: ?M?N)?")
_SYMBOL_PATTERN = re.compile("[°º'\"\u2032\u2033\u2019\u201d,;]")
_ANGLE = r"(\d+(?: \d+){0,2}(?:\.\d*)?)"
_SUFFIX_PATTERN = re.compile(rf"{_ANGLE} ?([NS]) ?{_ANGLE} ?([EW])")
_PREFIX_PATTERN = re.compile(rf"([NS]) ?{_ANGLE} ?([EW]) ?{_ANGLE}")


def format_position(point: GeoPoint, coordinate_format: CoordinateFormat) -> str:
    """Format `point`. Near the poles, where UTM is undefined, "utm" gives MGRS.

    >>> format_position(GeoPoint(-33.5, 151.99999999), "minutes")
    "33°30.000'S 152°00.000'E"
    """
    # Unrounded, a point just south of the equator gets a reference that is invalid.
    point = GeoPoint(round(point.latitude_deg, 8), wrap_longitude(point.longitude_deg))
    if coordinate_format == "degrees":
        return format_geo_point(point)
    if coordinate_format in ("utm", "mgrs"):
        return (coordinate_format == "utm" and format_utm(point)) or format_mgrs(point)
    format_angle = partial(_format_angle, with_seconds=coordinate_format == "seconds")
    return f"{format_angle(point.latitude_deg, 'NS')} {format_angle(point.longitude_deg, 'EW')}"


def parse_position(text: str) -> GeoPoint:
    """Parse any format of `format_position`. Minutes and seconds need hemisphere letters."""
    normalized = " ".join(text[: _MAX_TEXT_CHARACTERS + 1].upper().split())
    try:
        if len(text) > _MAX_TEXT_CHARACTERS:
            raise ValueError("the text is too long")
        if _MGRS_PATTERN.fullmatch(reference := normalized.replace(" ", "")):
            return GeoPoint(*mgrs.MGRS().toLatLon(reference))
        if match := _UTM_PATTERN.fullmatch(normalized):
            return _parse_utm(*match.groups())
        return validate_geo_point(_parse_angles(normalized.replace("\N{MINUS SIGN}", "-")))
    except (ValueError, mgrs.core.MGRSError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"{text!r:.80} is not a position such as 54.01, 10.2 or 54°00.6'N 10°12'E or "
            "32U NE 78643 85296 or 32U 578643 5985296"
        ) from error


def _format_angle(angle_deg: float, hemispheres: str, with_seconds: bool) -> str:
    """Round before dividing, so that 59.9999 minutes carry into the degrees."""
    hemisphere, steps_per_minute = hemispheres[angle_deg < 0], 600 if with_seconds else 1000
    degrees, steps = divmod(round(abs(angle_deg) * 60 * steps_per_minute), 60 * steps_per_minute)
    minutes, steps = divmod(steps, steps_per_minute)
    if with_seconds:
        return f"{degrees}°{minutes:02}'{steps / 10:04.1f}\"{hemisphere}"
    return f"{degrees}°{minutes:02}.{steps:03}'{hemisphere}"


def _parse_utm(zone: str, band: str, easting: str, northing: str) -> GeoPoint:
    converter, hemisphere = mgrs.MGRS(), "N" if band >= "N" else "S"
    reference = converter.UTMToMGRS(int(zone), hemisphere, float(easting), float(northing))
    if abs(ord(reference[2]) - ord(band)) > 2:
        raise InputError(
            f"northing {northing} is not in latitude band {band}: give the band's letter, "
            "not the hemisphere's"
        )
    return GeoPoint(*converter.toLatLon(reference))


def _parse_angles(text: str) -> GeoPoint:
    text = " ".join(_SYMBOL_PATTERN.sub(" ", text).split())
    if match := _SUFFIX_PATTERN.fullmatch(text):
        latitude, north_south, longitude, east_west = match.groups()
    elif match := _PREFIX_PATTERN.fullmatch(text):
        north_south, latitude, east_west, longitude = match.groups()
    else:
        latitude_deg, longitude_deg = map(float, text.split())
        return GeoPoint(latitude_deg, longitude_deg)
    return GeoPoint(_parse_angle(latitude, north_south), _parse_angle(longitude, east_west))


def _parse_angle(text: str, hemisphere: str) -> float:
    parts = [float(part) for part in text.split()]
    if max(parts[1:], default=0) >= 60:
        raise ValueError("minutes and seconds must be under 60")
    angle_deg = sum(part / 60**index for index, part in enumerate(parts))
    return -angle_deg if hemisphere in "SW" else angle_deg
