"""NAL units in an Annex B byte stream, for H.264 and H.265."""

import re
from collections.abc import Iterable
from typing import Literal

Codec = Literal["h264", "h265"]

_START_CODE = b"\0\0\1"
_PARAMETER_SET_TYPES = {"h264": (7, 8), "h265": (32, 33, 34)}
_SEI_HEADER = {"h264": b"\x06", "h265": b"\x4e\x01"}
_USER_DATA_UNREGISTERED = 5
_START_CODE_EMULATION = re.compile(b"\0\0(?=[\0-\3])")


def split_nal_units(data: bytes) -> list[bytes]:
    """Return the NAL units in `data`, without their start codes."""
    units = (unit.rstrip(b"\0") for unit in data.split(_START_CODE)[1:])
    return [unit for unit in units if unit]


def get_nal_type(unit: bytes, codec: Codec) -> int:
    return unit[0] & 0x1F if codec == "h264" else unit[0] >> 1 & 0x3F


def extract_parameter_sets(data: bytes, codec: Codec) -> list[bytes]:
    """Return the VPS (for H.265), SPS and PPS, which every keyframe carries."""
    types = _PARAMETER_SET_TYPES[codec]
    return [unit for unit in split_nal_units(data) if get_nal_type(unit, codec) in types]


def join_nal_units(units: Iterable[bytes]) -> bytes:
    return b"".join(b"\0" + _START_CODE + unit for unit in units)


def insert_user_data_sei(data: bytes, payload: bytes, codec: Codec) -> bytes:
    """Return the access unit with `payload` as its only SEI message, before the slices."""
    size = b"\xff" * (len(payload) // 255) + bytes([len(payload) % 255])
    message = bytes([_USER_DATA_UNREGISTERED]) + size + payload + b"\x80"
    sei = _SEI_HEADER[codec] + _START_CODE_EMULATION.sub(b"\0\0\3", message)
    units = [unit for unit in split_nal_units(data) if not unit.startswith(_SEI_HEADER[codec])]
    header_count = sum(get_nal_type(unit, codec) in _PARAMETER_SET_TYPES[codec] for unit in units)
    return join_nal_units([*units[:header_count], sei, *units[header_count:]])
