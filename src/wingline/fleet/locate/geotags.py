"""A photo's pixels, and its camera from EXIF and XMP."""

import math
import re
import warnings
from collections.abc import Mapping
from datetime import datetime, tzinfo
from math import nan
from pathlib import Path
from typing import Any

import PIL.Image
from PIL.ExifTags import GPS, IFD, Base

from wingline.errors import InputError
from wingline.fleet.locate.telemetry import CameraSample, convert_focal_length_to_fov_deg
from wingline.geo.geoid import compute_geoid_offset_m

_FILM_DIAGONAL_MM = math.hypot(36, 24)
_FOCAL_SIGMA_FRACTION = 0.04
_GNSS_ALTITUDE_SIGMA_M = 8.0
_RTK_FIXED_FLAG = 50
# An XMP property is either an attribute or an element.
_XMP_NUMBER_PATTERN = re.compile(
    r"""[<\s](drone-dji|drone|drone-parrot):(\w{1,40})(?:=["']|>)\s*([-+]?\d+(?:\.\d+)?)\s*["'<]"""
)


def read_geotags(path: Path, timezone: tzinfo | None) -> CameraSample:
    """Return the camera, without decoding the pixels. Its `time_s` is Unix time."""
    try:
        with warnings.catch_warnings(action="ignore"), PIL.Image.open(path) as image:
            exif, size_px, packet = image.getexif(), image.size, image.info.get("xmp", b"")
            gps, camera = exif.get_ifd(IFD.GPSInfo), exif.get_ifd(IFD.Exif)
        modified_s = path.stat().st_mtime
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        reason = "not an image" if isinstance(error, PIL.UnidentifiedImageError) else error
        raise InputError(f"cannot read {path}: {reason}") from error
    packet = packet.decode(errors="replace") if isinstance(packet, bytes) else str(packet)
    xmp = {name: float(value) for _, name, value in _XMP_NUMBER_PATTERN.findall(packet)}
    unix_time_s = _parse_time(camera, timezone) or modified_s
    sample = CameraSample(
        time_s=unix_time_s,
        unix_time_s=unix_time_s,
        latitude_deg=_parse_angle_deg(gps.get(GPS.GPSLatitude), gps.get(GPS.GPSLatitudeRef)),
        longitude_deg=_parse_angle_deg(gps.get(GPS.GPSLongitude), gps.get(GPS.GPSLongitudeRef)),
        takeoff_height_m=xmp.get("RelativeAltitude", nan),
        fov_deg=_compute_fov_deg(camera, size_px),
        focal_sigma_fraction=_FOCAL_SIGMA_FRACTION,
    )
    return _add_altitude(_add_angles(sample, xmp), gps, xmp)


def _add_angles(sample: CameraSample, xmp: Mapping[str, float]) -> CameraSample:
    yaw_deg, pitch_deg, roll_deg = (
        xmp.get(f"Gimbal{axis}Degree", xmp.get(f"Camera{axis}Degree", default))
        for axis, default in (("Yaw", nan), ("Pitch", nan), ("Roll", 0.0))
    )
    if yaw_deg == pitch_deg == roll_deg == 0:  # Some models write zeros in place of the angles.
        return sample
    return sample._replace(yaw_deg=yaw_deg, pitch_deg=pitch_deg, roll_deg=roll_deg)


def _add_altitude(
    sample: CameraSample, gps: Mapping[int, Any], xmp: Mapping[str, float]
) -> CameraSample:
    if xmp.get("RtkFlag") == _RTK_FIXED_FLAG and "AbsoluteAltitude" in xmp and sample.has_position:
        altitude_m = xmp["AbsoluteAltitude"] - compute_geoid_offset_m(sample.point)
        return sample._replace(altitude_m=altitude_m)
    if math.isfinite(sample.takeoff_height_m):
        return sample  # DJI's absolute altitude is then barometric, and can be 100 m off.
    sign = -1 if gps.get(GPS.GPSAltitudeRef) in (1, b"\x01") else 1
    altitude_m = sign * _to_float(gps.get(GPS.GPSAltitude))
    return sample._replace(altitude_m=altitude_m, altitude_sigma_m=_GNSS_ALTITUDE_SIGMA_M)


def _compute_fov_deg(camera: Mapping[int, Any], size_px: tuple[int, int]) -> float:
    """The equivalent focal length is defined on the diagonal of the full sensor."""
    long_px, short_px = max(size_px), min(size_px)
    # A 16:9 photo is cut from a sensor of 4:3 or 3:2, and keeps its width.
    aspect_ratio = long_px / short_px if long_px / short_px < 1.55 else 1.4
    width_mm = _FILM_DIAGONAL_MM * aspect_ratio / math.hypot(aspect_ratio, 1)
    return convert_focal_length_to_fov_deg(
        _to_float(camera.get(Base.FocalLengthIn35mmFilm)), width_mm
    )


def _to_float(value: Any) -> float:
    try:
        return float(value)
    except TypeError, ValueError:
        return nan


def _parse_angle_deg(parts: Any, hemisphere: Any) -> float:
    sign = {"N": 1, "E": 1, "S": -1, "W": -1}.get(str(hemisphere)[:1].upper(), nan)
    if hemisphere is None or not isinstance(parts, tuple):
        return nan
    return sign * sum(_to_float(part) / 60**index for index, part in enumerate(parts[:3]))


def _parse_time(camera: Mapping[int, Any], timezone: tzinfo | None) -> float | None:
    text = str(camera.get(Base.DateTimeOriginal, "")).strip("\0 ").replace(":", "-", 2)
    try:
        date = datetime.fromisoformat(
            text + str(camera.get(Base.OffsetTimeOriginal, "")).strip(" :")
        )
        return max(date.replace(tzinfo=date.tzinfo or timezone).timestamp(), 0)
    except ValueError, OverflowError:
        return None
