"""The UAS Datalink Local Set of MISB ST 0601, as MPEG-TS carries it under STANAG 4609."""

import logging
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import nan
from typing import NamedTuple

from wingline.fleet.locate.telemetry import CameraSample, Telemetry
from wingline.geo import pinhole
from wingline.geo.geoid import compute_geoid_offset_m

UNIVERSAL_KEY = bytes.fromhex("060e2b34020b01010e01030101000000")

_CHECKSUM_TAG, _TIMESTAMP_TAG = 1, 2
_MAX_PACKET_BYTES = 2**14
_MAX_VALUE_AGE_S = 30.0  # A value that is unchanged may be omitted for this long.
_MAX_UNIX_TIME_S = 2**32
_FOCAL_SIGMA_FRACTION = 0.02
_PLATFORM_TILT_SIGMA_DEG = 10.0  # For a stream that omits the platform's pitch or roll.


class _Field(NamedTuple):
    """An integer that maps linearly to `low`..`high`. It is signed if the range is symmetric."""

    name: str
    byte_count: int
    low: float
    high: float

    def decode(self, value: bytes) -> float:
        if len(value) != self.byte_count:
            return nan
        if self.low != -self.high:
            span = self.high - self.low
            return self.low + span * int.from_bytes(value) / (256**self.byte_count - 1)
        number, limit = int.from_bytes(value, signed=True), 256**self.byte_count // 2 - 1
        return nan if number < -limit else self.high * number / limit  # The minimum is "error".


# In order of tag, so that the full-range pitch and roll replace the short ones.
_FIELDS = {
    5: _Field("heading", 2, 0, 360),
    6: _Field("pitch", 2, -20, 20),
    7: _Field("roll", 2, -50, 50),
    13: _Field("latitude", 4, -90, 90),
    14: _Field("longitude", 4, -180, 180),
    15: _Field("altitude", 2, -900, 19000),
    16: _Field("horizontal_fov", 2, 0, 180),
    17: _Field("vertical_fov", 2, 0, 180),
    18: _Field("sensor_azimuth", 4, 0, 360),
    19: _Field("sensor_elevation", 4, -180, 180),
    20: _Field("sensor_roll", 4, 0, 360),
    25: _Field("center_elevation", 2, -900, 19000),
    75: _Field("ellipsoid_altitude", 2, -900, 19000),
    78: _Field("ellipsoid_center_elevation", 2, -900, 19000),
    90: _Field("pitch", 4, -90, 90),
    91: _Field("roll", 4, -90, 90),
}

_log = logging.getLogger(__name__)


class _Packet(NamedTuple):
    offset: int
    items: dict[int, bytes]
    has_valid_checksum: bool


def parse_klv(content: bytes, start_s: float = 0.0) -> Telemetry:
    """Parse a file of packets. The first is at `start_s`, and time stamps give the rest."""
    samples = [
        sample
        for sample in _iter_samples([(nan, content)])
        if math.isfinite(sample.unix_time_s) and sample.has_position
    ]
    offset_s = start_s - samples[0].unix_time_s if samples else 0.0
    return Telemetry(sample._replace(time_s=sample.unix_time_s + offset_s) for sample in samples)


def parse_klv_chunks(chunks: Sequence[tuple[float, bytes]]) -> Telemetry:
    """Parse a stream's payloads, each with its presentation time. A packet may span several."""
    return Telemetry(_iter_samples(chunks))


def _iter_samples(chunks: Sequence[tuple[float, bytes]]) -> Iterator[CameraSample]:
    packets = list(_iter_packets(b"".join(content for _, content in chunks)))
    valid_packets = [packet for packet in packets if packet.has_valid_checksum]
    if packets and not valid_packets:
        # An encoder that computes it wrongly does so for every packet.
        _log.warning("no KLV packet has a valid checksum, so corrupt values cannot be detected")
    elif len(valid_packets) < len(packets):
        _log.warning("skipped %d corrupt KLV packets", len(packets) - len(valid_packets))
    chunk_ends = list(accumulate(len(content) for _, content in chunks))
    latest: dict[str, tuple[float, float]] = {}  # Each value, with the time of its packet.
    for offset, items, _ in valid_packets or packets:
        time_s = chunks[bisect_right(chunk_ends, offset)][0]
        unix_time_s = int.from_bytes(items.get(_TIMESTAMP_TAG, b"")[:8]) / 1e6
        unix_time_s = unix_time_s if 0 < unix_time_s < _MAX_UNIX_TIME_S else nan
        clock_s = unix_time_s if math.isnan(time_s) else time_s
        for tag, field in _FIELDS.items():
            if tag in items:
                latest[field.name] = field.decode(items[tag]), clock_s
        values = {k: v for k, (v, set_s) in latest.items() if clock_s - set_s <= _MAX_VALUE_AGE_S}
        yield _build_sample(time_s, unix_time_s, values)


def _build_sample(time_s: float, unix_time_s: float, values: dict[str, float]) -> CameraSample:
    def get_value(name: str, default: float = nan) -> float:
        return values.get(name, default)

    sample = CameraSample(time_s, get_value("latitude"), get_value("longitude"), unix_time_s)
    if not sample.has_position:
        return sample

    def get_elevation_m(name: str) -> float:
        if math.isnan(ellipsoidal_m := get_value(f"ellipsoid_{name}")):
            return get_value(name)
        return ellipsoidal_m - compute_geoid_offset_m(sample.point)

    rotation = pinhole.compute_rotation_matrix(
        get_value("heading"), get_value("pitch", 0.0), get_value("roll", 0.0)
    ) @ pinhole.compute_rotation_matrix(
        get_value("sensor_azimuth"), get_value("sensor_elevation"), get_value("sensor_roll", 0.0)
    )
    yaw_deg, pitch_deg, roll_deg = pinhole.compute_euler_angles_deg(rotation)
    fov_deg = max(get_value("horizontal_fov"), get_value("vertical_fov", 0.0))
    return sample._replace(
        altitude_m=get_elevation_m("altitude"),
        ground_elevation_m=get_elevation_m("center_elevation"),
        yaw_deg=yaw_deg,
        pitch_deg=pitch_deg,
        roll_deg=0.0 if math.isnan(roll_deg) else roll_deg,
        fov_deg=fov_deg if 0 < fov_deg < 180 else nan,
        tilt_sigma_deg=0.0 if {"pitch", "roll"} <= values.keys() else _PLATFORM_TILT_SIGMA_DEG,
        focal_sigma_fraction=_FOCAL_SIGMA_FRACTION,
    )


def _iter_packets(content: bytes) -> Iterator[_Packet]:
    """Yield each well-formed packet. After any other bytes, resynchronise on the next key."""
    start = content.find(UNIVERSAL_KEY)
    while start >= 0:
        end = start + len(UNIVERSAL_KEY)
        try:
            value_start, value_end = _read_length(content, end)
            items = dict(_iter_items(content[value_start:value_end]))
        except IndexError:
            pass
        else:
            summed = content[start : value_end - 2]
            checksum = (256 * sum(summed[::2]) + sum(summed[1::2])) % 2**16
            yield _Packet(start, items, items.get(_CHECKSUM_TAG) == checksum.to_bytes(2))
        start = content.find(UNIVERSAL_KEY, end)


def _iter_items(content: bytes) -> Iterator[tuple[int, bytes]]:
    index = 0
    while index < len(content):
        tag = content[index] & 0x7F
        while content[index] & 0x80:  # BER-OID: the top bit marks a continuation.
            index += 1
            tag = (tag << 7 | content[index] & 0x7F) % 2**32
        start, index = _read_length(content, index + 1)
        yield tag, content[start:index]


def _read_length(content: bytes, index: int) -> tuple[int, int]:
    """Return the start and end of the value whose BER length is at `index`."""
    start, length = index + 1, content[index]
    if length & 0x80:
        start += length & 0x7F
        length = int.from_bytes(content[index + 1 : start])
    if length > _MAX_PACKET_BYTES or start + length > len(content):
        raise IndexError(f"length={length} at index={index} exceeds the data")
    return start, start + length
