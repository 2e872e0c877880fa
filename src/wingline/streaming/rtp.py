"""RTP payloads for H.264 (RFC 6184) and H.265 (RFC 7798), and their SDP descriptions."""

import base64
from dataclasses import dataclass

from wingline.video.annexb import Codec, get_nal_type

CLOCK_RATE_HZ = 90_000
DYNAMIC_PAYLOAD_TYPE = 96
MPEG_TS_PAYLOAD_TYPE = 33
# With RTP, SRTP, UDP and IPv6 headers a packet stays under IPv6's minimum MTU of 1280 bytes.
MAX_PAYLOAD_BYTES = 1200


@dataclass(frozen=True)
class RtpFrame:
    """One access unit, packetized once for all viewers."""

    annex_b: bytes
    payloads: list[bytes]
    timestamp_ticks: int
    is_keyframe: bool


def packetize(codec: Codec, units: list[bytes]) -> list[bytes]:
    """Aggregate small NAL units, to reduce header overhead, and fragment large ones."""
    payloads: list[bytes] = []
    group: list[bytes] = []
    free_bytes = 0
    for unit in units:
        if len(unit) + 2 > free_bytes:
            payloads += _aggregate_units(codec, group)
            group, free_bytes = [], MAX_PAYLOAD_BYTES - 2
        if len(unit) > MAX_PAYLOAD_BYTES:
            payloads += _fragment_unit(codec, unit)
        else:
            group.append(unit)
            free_bytes -= len(unit) + 2
    return payloads + _aggregate_units(codec, group)


def _aggregate_units(codec: Codec, units: list[bytes]) -> list[bytes]:
    if len(units) < 2:
        return units
    if codec == "h264":
        header = bytes([max(unit[0] & 0x60 for unit in units) | 24])
    else:
        header = bytes([48 << 1, 1])
    return [header + b"".join(len(unit).to_bytes(2, "big") + unit for unit in units)]


def _fragment_unit(codec: Codec, unit: bytes) -> list[bytes]:
    if codec == "h264":
        header = bytes([unit[0] & 0xE0 | 28])
    else:
        header = bytes([unit[0] & 0x81 | 49 << 1, unit[1]])
    nal_type = get_nal_type(unit, codec)
    fragment_bytes = MAX_PAYLOAD_BYTES - len(header) - 1
    starts = range(len(header), len(unit), fragment_bytes)
    return [
        header
        + bytes([nal_type | (start == starts[0]) << 7 | (start == starts[-1]) << 6])
        + unit[start : start + fragment_bytes]
        for start in starts
    ]


def build_sdp(codec: Codec, parameter_sets: list[bytes]) -> str:
    """Return the session description. `parameter_sets` may be empty: keyframes repeat them."""
    encoded = [base64.b64encode(unit).decode() for unit in parameter_sets]
    if codec == "h264":
        options = ["packetization-mode=1"]
        if parameter_sets:
            options.append(f"profile-level-id={parameter_sets[0][1:4].hex()}")
            options.append(f"sprop-parameter-sets={','.join(encoded)}")
    else:
        names = ("vps", "sps", "pps")
        options = [f"sprop-{name}={text}" for name, text in zip(names, encoded, strict=False)]
    attributes = [f"a=fmtp:{DYNAMIC_PAYLOAD_TYPE} {';'.join(options)}"] if options else []
    return _format_sdp(DYNAMIC_PAYLOAD_TYPE, codec.upper(), attributes)


def build_mpeg_ts_sdp() -> str:
    return _format_sdp(MPEG_TS_PAYLOAD_TYPE, "MP2T", [])


def _format_sdp(payload_type: int, encoding: str, attributes: list[str]) -> str:
    lines = [
        "v=0",
        "o=- 0 0 IN IP4 0.0.0.0",
        "s=Wingline",
        "c=IN IP4 0.0.0.0",
        "t=0 0",
        f"m=video 0 RTP/AVP {payload_type}",
        f"a=rtpmap:{payload_type} {encoding}/{CLOCK_RATE_HZ}",
    ]
    return "\r\n".join([*lines, *attributes, ""])
