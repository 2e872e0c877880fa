from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wingline.streaming.rtsp_messages import (
    InterleavedPacket,
    RtspError,
    RtspMessageParser,
    RtspTransport,
    choose_transport,
)

SAMPLE_MESSAGE_BYTES = (
    b"OPTIONS * RTSP/1.0\r\nCSeq: 1\r\n\r\n"
    b"SETUP rtsp://[::1]:8554/roi/video?x=1 RTSP/1.0\ncseq:2\nTransport: RTP/AVP/TCP\n\n"
    b"$\x01\x00\x04\r\n\r\n"
    b"\r\nSET_PARAMETER rtsp://drone/roi RTSP/1.0\r\nCSeq: 3\r\nContent-Length: 5\r\n\r\n$\r\n\r\n"
    b"PLAY rtsp://drone/roi/ RTSP/1.0\r\nCSeq: 4\r\n\r\n"
)
FUZZ_TOKENS = [b"\r\n", b"\n", b"$", b":", b" ", b"[", b"\0", b"\xb2", b"\r", b"9" * 30, b"-1"]


@st.composite
def generate_corrupt_messages(draw):
    data = bytearray(SAMPLE_MESSAGE_BYTES)
    for _ in range(draw(st.integers(1, 6))):
        start = draw(st.integers(0, len(data)))
        patch = draw(st.sampled_from(FUZZ_TOKENS) | st.binary(max_size=6))
        data[start : start + draw(st.integers(0, 6))] = patch
    return bytes(data)


def parse_in_chunks(data, chunk_bytes):
    parser, messages = RtspMessageParser(), []
    try:
        for start in range(0, len(data), chunk_bytes):
            for message in parser.parse_data(data[start : start + chunk_bytes]):
                messages.append(message)
    except RtspError as error:
        messages.append(error.status)
    return messages


def test_requests_packets_and_bodies_are_separated():
    options, setup, packet, keep_alive, play = parse_in_chunks(SAMPLE_MESSAGE_BYTES, 1000)
    assert (options.method, keep_alive.method, play.headers) == (
        "OPTIONS",
        "SET_PARAMETER",
        {"cseq": "4"},
    )
    assert (setup.path, setup.headers["transport"]) == ("/roi/video", "RTP/AVP/TCP")
    assert packet == InterleavedPacket(1, b"\r\n\r\n")


@pytest.mark.slow
@settings(max_examples=400)
@given(generate_corrupt_messages() | st.binary(), st.integers(1, 40))
def test_parsing_is_independent_of_chunk_size(data, chunk_bytes):
    assert parse_in_chunks(data, chunk_bytes) == parse_in_chunks(data, len(data) + 1)


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"POST /roi HTTP/1.1\r\nCSeq: 1\r\n\r\n", 400),
        (b"PLAY /roi RTSP/1.0\r\n\r\n", 400),
        (b"PLAY rtsp://[/ RTSP/1.0\r\nCSeq: 1\r\n\r\n", 400),
        (b"PLAY /roi RTSP/1.0\r\nCSeq: 1\rInjected: 1\r\n\r\n", 400),
        (b"PLAY /roi RTSP/1.0\r\nCSeq: 1\r\nContent-Length: -1\r\n\r\n", 400),
        (b"PLAY /roi RTSP/1.0\r\nCSeq: 1\r\nContent-Length: 4097\r\n\r\n", 413),
        (b"A" * 8192, 413),
    ],
)
def test_invalid_requests_get_an_error_status(data, status):
    assert parse_in_chunks(data, 100) == [status]


def test_the_first_transport_that_can_be_served_is_chosen():
    header = "RTP/AVP;multicast, RTP/SAVP;client_port=5000, RTP/AVP/UDP;unicast;client_port=6000"
    assert choose_transport(header) == RtspTransport(False, (6000, 6001))
    for unsupported in ("", "RTP/AVP;client_port=53", "RTP/AVP/TCP;interleaved=255", "RTP/AVP"):
        with pytest.raises(RtspError):
            choose_transport(unsupported)


@given(
    st.sampled_from(["RTP/AVP/TCP;interleaved=", "RTP/AVP;client_port="]),
    st.text("0123456789-;,=\xb2", max_size=12),
)
def test_a_chosen_transport_is_always_in_range(start, rest):
    header = start + rest
    with suppress(RtspError):
        transport = choose_transport(header)
        allowed = range(256) if transport.is_interleaved else range(1024, 65536)
        assert all(number in allowed for number in transport.channels_or_ports)
