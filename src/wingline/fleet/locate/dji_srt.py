"""DJI's subtitle telemetry, in the dialects from the Phantom 4 to the Mavic 3 Enterprise."""

import math
import re
from collections.abc import Iterable, Iterator
from datetime import datetime, tzinfo
from itertools import chain, pairwise
from math import nan

from wingline.files import decode_text
from wingline.fleet.locate.telemetry import (
    CameraSample,
    Telemetry,
    convert_focal_length_to_fov_deg,
)
from wingline.geo.points import GeoPoint

# The width of a 4:3 sensor with the diagonal of 35 mm film. Video modes crop it by a few percent.
_EQUIVALENT_WIDTH_MM = 34.6
_FOCAL_SIGMA_FRACTION = 0.06
# The dialects with exposure values but no focal length are those of fixed lenses of 20 to 28 mm.
_FIXED_FOCAL_LENGTH_MM, _FIXED_FOCAL_SIGMA_FRACTION = 25.0, 0.12
_METERS_PER_DEGREE = 111_000

_NUMBER = r"[-+]?\d{1,9}(?:\.\d{1,20})?"
_TIMING_PATTERN = re.compile(r"(\d{1,3}):(\d\d):(\d\d)[,.](\d{3})[ \t]{0,9}-->")
# A value needs its delimiter, so neither a truncated one nor a decimal comma is misread.
_FIELD_PATTERN = re.compile(
    rf"\b(latitude|longt?itude|altitude|rel_alt|barometer|hb|h|focal_len|dzoom(?:_ratio)?"
    rf"|gb_(?:yaw|pitch|roll))(?: *: *| +)({_NUMBER})(?=[\]m\s]|,\D)"
)
# U+FFFD is a degree sign that an editor saved in a legacy encoding.
_TUPLE_VALUE = rf" *({_NUMBER})[°\ufffd]? *"
_TUPLE_PATTERN = re.compile(
    rf"\b(gps|rtk|home|g\.pry) *\({_TUPLE_VALUE},{_TUPLE_VALUE}(?:,{_TUPLE_VALUE}(m?))?\)"
)
_DATE_PATTERN = re.compile(
    r"\b(20\d\d)[-./](\d\d?)[-./](\d\d?)[ t](\d\d?):(\d\d):(\d\d)(?:[,.](\d{3}))?"
)
_EXPOSURE_PATTERN = re.compile(r"\biso[: ] ?\d")


def parse_srt(content: bytes, timezone: tzinfo | None = None, start_s: float = 0.0) -> Telemetry:
    """Parse an SRT file for a video whose first timestamp is `start_s`.

    The file's dates are local times in `timezone`, which defaults to this machine's.
    """
    return parse_cues(_iter_cues(decode_text(content), start_s), timezone)


def parse_cues(cues: Iterable[tuple[float, str]], timezone: tzinfo | None) -> Telemetry:
    """Parse subtitles, each with its start time. One without a position is skipped."""
    samples, home, decimal_count = [], None, 0
    for time_s, text in cues:
        text = " ".join(text.lower().split()) + " " * text[-1:].isspace()
        fields = {key.replace("longti", "longi"): v for key, v in _FIELD_PATTERN.findall(text)}
        tuples = {key: values for key, *values in _TUPLE_PATTERN.findall(text)}
        coordinates = fields.get("latitude", "nan"), fields.get("longitude", "nan")
        if values := tuples.get("rtk", tuples.get("gps")):
            coordinates = _order_coordinates(values)
        sample = CameraSample(time_s, float(coordinates[0]), float(coordinates[1]))
        if not sample.has_position:
            continue
        decimal_count = max(decimal_count, len(coordinates[0].partition(".")[2]))
        if not home and "home" in tuples and float(tuples["home"][0]):
            latitude, longitude = _order_coordinates([*tuples["home"][:3], ""])
            home = GeoPoint(float(latitude), float(longitude))
        samples.append(_add_camera_values(sample, text, fields, tuples, timezone))
    # Four decimals are 11 m. This standard deviation covers both rounding and truncation.
    sigma_m = _METERS_PER_DEGREE * 10.0**-decimal_count / 2
    return Telemetry((sample._replace(position_sigma_m=sigma_m) for sample in samples), home)


def _iter_cues(text: str, start_s: float) -> Iterator[tuple[float, str]]:
    for timing, following in pairwise(chain(_TIMING_PATTERN.finditer(text), [None])):
        assert timing
        hours, minutes, seconds, milliseconds = map(int, timing.groups())
        time_s = start_s + 3600 * hours + 60 * minutes + seconds + milliseconds / 1000
        yield time_s, text[timing.end() : following and following.start()]


def _order_coordinates(values: list[str]) -> tuple[str, str]:
    """Return latitude and longitude. Only the Matrice's `GPS(a,b,0.0M)` has them in that order."""
    first, second, _, unit = values
    is_latitude_first = abs(float(second)) > 90 or (unit == "m" and abs(float(first)) <= 90)
    return (first, second) if is_latitude_first else (second, first)


def _add_camera_values(
    sample: CameraSample,
    text: str,
    fields: dict[str, str],
    tuples: dict[str, list[str]],
    timezone: tzinfo | None,
) -> CameraSample:
    def get_number(*keys: str) -> float:
        return next((float(fields[key]) for key in keys if key in fields), nan)

    angles_deg = [get_number(f"gb_{axis}") for axis in ("pitch", "roll", "yaw")]
    if "g.pry" in tuples:
        angles_deg = [float(value or nan) for value in tuples["g.pry"][:3]]
    focal_length_mm, sigma_fraction = _find_focal_length(text, fields)
    return sample._replace(
        unix_time_s=_parse_date(text, timezone),
        takeoff_height_m=get_number("rel_alt", "barometer", "hb", "h"),
        # It is above the take-off point on an Air 2S, and above sea level on a Mavic 2.
        unreferenced_altitude_m=get_number("altitude"),
        pitch_deg=angles_deg[0],
        roll_deg=0.0 if math.isnan(angles_deg[1]) else angles_deg[1],
        yaw_deg=angles_deg[2],
        fov_deg=convert_focal_length_to_fov_deg(focal_length_mm, _EQUIVALENT_WIDTH_MM),
        focal_sigma_fraction=sigma_fraction,
    )


def _find_focal_length(text: str, fields: dict[str, str]) -> tuple[float, float]:
    """Return the 35 mm equivalent focal length, and its standard deviation as a fraction."""
    zoom = float(fields.get("dzoom_ratio", fields.get("dzoom", 1)))
    zoom = max(zoom / 10_000 if zoom >= 10_000 else zoom, 1)
    if value := fields.get("focal_len"):
        # DJI does not document whether the value includes the digital zoom, so allow for both.
        sigma_fraction = math.hypot(_FOCAL_SIGMA_FRACTION, (math.sqrt(zoom) - 1) / 2)
        return float(value) / (1 if "." in value else 10) * math.sqrt(zoom), sigma_fraction
    if _EXPOSURE_PATTERN.search(text):
        return _FIXED_FOCAL_LENGTH_MM * zoom, _FIXED_FOCAL_SIGMA_FRACTION
    return nan, 0.0


def _parse_date(text: str, timezone: tzinfo | None) -> float:
    if not (match := _DATE_PATTERN.search(text)):
        return nan
    year, month, day, hour, minute, second, milliseconds = map(int, match.groups("0"))
    try:
        date = datetime(year, month, day, hour, minute, second, tzinfo=timezone)
    except ValueError:
        return nan
    return date.timestamp() + milliseconds / 1000
