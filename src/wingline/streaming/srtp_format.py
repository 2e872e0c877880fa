"""The wire format between the streamer and Wingline's own receiver. docs/link.md describes it.

libsrtp encrypts and authenticates each packet, and aiortc packs and parses RTCP. The constant nine
bytes of RTP's header are authenticated, but not transmitted.
"""

import secrets
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import pylibsrtp
from aiortc import rtp

from wingline.streaming.rtp import DYNAMIC_PAYLOAD_TYPE

TRANSPORT_NAME = "X-WINGLINE-SRTP/1"
IP_AND_UDP_HEADER_BYTES = 28
MAX_PACKET_BYTES = 1357  # pylibsrtp's limit.
TIMESTAMP_BYTES, SEND_TIME_BYTES = 4, 2
PACKET_OVERHEAD_BYTES = 3 + SEND_TIME_BYTES + 10  # With the header and SRTP's tag.
MAX_PENDING_PACKETS = 4096

_KEY_BYTES = 30  # For AES_CM_128_HMAC_SHA1_80, with its salt.
_RTP_VERSION = b"\x80"


class PacketFlag(IntEnum):
    """The low bits of RTP's payload type."""

    FIRST = 1
    LAST = 2
    KEYFRAME = 4
    RESTART = 8
    """Earlier packets will not be retransmitted."""
    SEND_TIME = 16


class VideoPacket(NamedTuple):
    sequence_number: int
    flags: int
    fragment: bytes
    """Of a frame, which is its timestamp in `TIMESTAMP_BYTES`, then an Annex B access unit."""
    send_time_ms: int | None


@dataclass(frozen=True, repr=False)
class SessionKeys:
    """A session's SSRC, and a key for each direction."""

    ssrc: int
    video_key: bytes
    feedback_key: bytes

    @classmethod
    def generate(cls) -> SessionKeys:
        return cls(secrets.randbits(32), *(secrets.token_bytes(_KEY_BYTES) for _ in range(2)))

    @classmethod
    def parse(cls, ssrc_hex: str, keys_hex: str) -> SessionKeys:
        """Invert `format_options`, or raise `ValueError`."""
        ssrc, keys = bytes.fromhex(ssrc_hex), bytes.fromhex(keys_hex)
        if (len(ssrc), len(keys)) != (4, 2 * _KEY_BYTES):
            raise ValueError(f"expected an ssrc of 4 bytes and keys of {2 * _KEY_BYTES}")
        return cls(int.from_bytes(ssrc), keys[:_KEY_BYTES], keys[_KEY_BYTES:])

    def format_options(self) -> str:
        return f"ssrc={self.ssrc:08X};keys={(self.video_key + self.feedback_key).hex()}"


class SrtpCipher:
    """One end's encryption. Invalid and replayed datagrams decrypt to nothing."""

    def __init__(self, ssrc: int, send_key: bytes, receive_key: bytes) -> None:
        self._ssrc = ssrc
        receive_policy = pylibsrtp.Policy(receive_key, pylibsrtp.Policy.SSRC_ANY_INBOUND)
        receive_policy.window_size = 2 * MAX_PENDING_PACKETS
        self._receive = pylibsrtp.Session(receive_policy)
        self._send = pylibsrtp.Session(
            pylibsrtp.Policy(send_key, pylibsrtp.Policy.SSRC_ANY_OUTBOUND)
        )

    def encrypt_video(self, packet: VideoPacket) -> bytes:
        payload_type, payload = DYNAMIC_PAYLOAD_TYPE | packet.flags, packet.fragment
        if packet.send_time_ms is not None:
            payload_type |= PacketFlag.SEND_TIME
            payload = _pack_low_bytes(packet.send_time_ms, SEND_TIME_BYTES) + payload
        header = bytes([payload_type]) + _pack_low_bytes(packet.sequence_number, 2)
        return header + self._send.protect(self._expand_header(header) + payload)[12:]

    def decrypt_video(self, datagram: bytes) -> VideoPacket | None:
        header = datagram[:3]
        try:
            payload = self._receive.unprotect(self._expand_header(header) + datagram[3:])[12:]
        except pylibsrtp.Error, ValueError:
            return None
        send_time_ms = None
        if header[0] & PacketFlag.SEND_TIME:
            send_time_ms = int.from_bytes(payload[:SEND_TIME_BYTES])
            payload = payload[SEND_TIME_BYTES:]
        return VideoPacket(int.from_bytes(header[1:]), header[0], payload, send_time_ms)

    def encrypt_rtcp(self, *packets: rtp.AnyRtcpPacket) -> bytes:
        return self._send.protect_rtcp(b"".join(map(bytes, packets)))

    def decrypt_rtcp(self, datagram: bytes) -> list[rtp.AnyRtcpPacket]:
        with suppress(pylibsrtp.Error, ValueError):
            return rtp.RtcpPacket.parse(self._receive.unprotect_rtcp(datagram))
        return []

    def _expand_header(self, header: bytes) -> bytes:
        """Return the RTP header, with a timestamp of 0."""
        return _RTP_VERSION + header + bytes(4) + self._ssrc.to_bytes(4)


def is_rtcp(datagram: bytes) -> bool:
    return datagram >= _RTP_VERSION


def pack_timestamp(ticks: int) -> bytes:
    return _pack_low_bytes(ticks, TIMESTAMP_BYTES)


def _pack_low_bytes(value: int, size_bytes: int) -> bytes:
    return (value % 256**size_bytes).to_bytes(size_bytes)


def unwrap_counter(value: int, reference: int, bit_count: int) -> int:
    """Return the integer nearest to `reference` whose low `bit_count` bits are `value`."""
    half = 1 << bit_count - 1
    return reference + (value - reference + half) % (2 * half) - half
