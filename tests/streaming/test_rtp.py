from aiortc.codecs.h264 import h264_depayload
from hypothesis import given
from hypothesis import strategies as st

from wingline.streaming.rtp import MAX_PAYLOAD_BYTES, build_sdp, packetize
from wingline.video.annexb import join_nal_units

SIZES = st.lists(
    st.integers(3, 40) | st.integers(1190, 1210) | st.integers(2390, 2405) | st.integers(3, 9000),
    max_size=8,
)


def build_units(sizes, header):
    return [(header + bytes(range(1, 256)) * 40)[:size] for size in sizes]


def depacketize_h265(payloads):
    """Return the NAL units of `payloads`, following RFC 7798, section 4.4."""
    units = []
    for payload in payloads:
        nal_type, rest = payload[0] >> 1, payload[2:]
        if nal_type == 48:
            while rest:
                end = 2 + int.from_bytes(rest[:2], "big")
                units.append(rest[2:end])
                rest = rest[end:]
        elif nal_type == 49:
            if rest[0] & 0x80:
                units.append(bytes([(rest[0] & 0x3F) << 1, payload[1]]))
            units[-1] += rest[1:]
        else:
            units.append(payload)
    return units


@given(SIZES)
def test_h264_payloads_fit_and_another_implementation_reads_them(sizes):
    units = build_units(sizes, b"\x65")
    payloads = packetize("h264", units)
    assert all(len(payload) <= MAX_PAYLOAD_BYTES for payload in payloads)
    assert b"".join(map(h264_depayload, payloads)) == join_nal_units(units)


@given(SIZES)
def test_h265_payloads_fit_and_hold_every_unit(sizes):
    units = build_units(sizes, b"\x26\x01")
    payloads = packetize("h265", units)
    assert all(len(payload) <= MAX_PAYLOAD_BYTES for payload in payloads)
    assert depacketize_h265(payloads) == units


def test_a_small_frame_and_its_sei_are_aggregated_in_one_packet():
    assert len(packetize("h264", build_units([90, 700], b"\x41"))) == 1


def test_the_description_carries_parameter_sets_once_they_are_known():
    assert "sprop" not in build_sdp("h264", []) + build_sdp("h265", [])
    sdp = build_sdp("h264", [b"\x67\x64\x00\x1f", b"\x68\xee"])
    assert "profile-level-id=64001f;sprop-parameter-sets=Z2QAHw==,aO4=" in sdp
