"""The receiving end of Wingline's own transport: reassembly and feedback, with no I/O or clock."""

import math
from dataclasses import dataclass
from itertools import groupby

from aiortc import rtp

from wingline.link.fleet_budget import VideoFlow
from wingline.streaming.rtp import CLOCK_RATE_HZ
from wingline.streaming.srtp_format import (
    IP_AND_UDP_HEADER_BYTES,
    MAX_PENDING_PACKETS,
    SEND_TIME_BYTES,
    TIMESTAMP_BYTES,
    PacketFlag,
    SessionKeys,
    SrtpCipher,
    VideoPacket,
    is_rtcp,
    unwrap_counter,
)

MAX_FRAME_BYTES = 32 * 2**20
FEEDBACK_POLL_S = 0.025

_FEEDBACK_PERIOD_S = 0.25
_URGENT_PERIOD_S = 0.02
_FEEDBACK_BITS, _MAX_FEEDBACK_FRACTION = 8 * 120, 0.1  # Of the flow's allowance.
_MIN_ALLOWANCE_CHANGE = 0.04
_ALLOWANCE_REPEAT_COUNT = 2


@dataclass(frozen=True)
class ReceivedAccessUnit:
    data: bytes
    time_s: float
    """On the sender's clock."""
    is_keyframe: bool


class SrtpReceiver:
    """Returns only frames that are complete and whose references were returned, in order."""

    def __init__(self, keys: SessionKeys, flow: VideoFlow) -> None:
        self.last_arrival_s = -math.inf
        """When the last authentic datagram arrived."""
        self._ssrc, self._flow = keys.ssrc, flow
        self._cipher = SrtpCipher(keys.ssrc, keys.feedback_key, keys.video_key)
        self._packets: dict[int, VideoPacket] = {}
        self._missing: set[int] = set()
        self._next_index = self._end_index = self._timestamp_ticks = self._lost_count = 0
        self._frame: bytearray | None = None
        self._needs_keyframe = self._has_new_gap = False
        self._transit_ms: int | None = None
        self._sender_report: tuple[int, float] | None = None
        self._feedback_s = -math.inf
        self._reported_bps, self._repeat_count = math.inf, 0

    def request_keyframe(self) -> None:
        """Return no frame until the next keyframe, and ask the sender for one."""
        self._needs_keyframe = True

    def handle_datagram(self, datagram: bytes, now_s: float) -> list[ReceivedAccessUnit]:
        """Return the frames that `datagram`, which arrived at `now_s`, completes."""
        wire_bytes = len(datagram) + IP_AND_UDP_HEADER_BYTES
        if is_rtcp(datagram):
            for report in self._cipher.decrypt_rtcp(datagram):
                if isinstance(report, rtp.RtcpSrPacket):
                    info, self.last_arrival_s = report.sender_info, now_s
                    self._sender_report = (info.ntp_timestamp >> 16 & 0xFFFFFFFF, now_s)
                    self._add_missing(unwrap_counter(info.packet_count, self._end_index, 32))
                    self._flow.record_packet(now_s, wire_bytes, None, None)
            return []
        if not (packet := self._cipher.decrypt_video(datagram)):
            return []
        self.last_arrival_s = now_s
        index = unwrap_counter(packet.sequence_number, self._end_index, 16)
        if index < self._end_index:
            self._flow.record_packet(now_s, wire_bytes, None, None)
        else:
            self._add_missing(index)
            transit_s = self._measure_transit_s(packet, now_s)
            self._flow.record_packet(now_s, wire_bytes, self._lost_count, transit_s)
            self._end_index, self._lost_count = index + 1, 0
        if index < self._next_index:
            return []
        self._missing.discard(index)
        self._packets[index] = packet
        if packet.flags & PacketFlag.FIRST and packet.flags & PacketFlag.RESTART:
            self._skip_to_packet(index)
        return self._assemble_frames()

    def build_feedback(self, now_s: float) -> bytes | None:
        """Return the feedback that is due. Call it after datagrams, and each `FEEDBACK_POLL_S`."""
        allowance_bps = self._flow.update_allowance_bps(now_s)
        if not math.isclose(allowance_bps, self._reported_bps, rel_tol=_MIN_ALLOWANCE_CHANGE):
            is_large = not math.isclose(allowance_bps, self._reported_bps, rel_tol=0.2)
            self._repeat_count = max(self._repeat_count, 1 + _ALLOWANCE_REPEAT_COUNT * is_large)
        min_period_s = _FEEDBACK_BITS / (_MAX_FEEDBACK_FRACTION * allowance_bps)
        period_s = _FEEDBACK_PERIOD_S
        if self._has_new_gap:
            period_s = min_period_s
        elif self._missing or self._repeat_count:
            period_s = max(_URGENT_PERIOD_S, min_period_s)
        if now_s - self._feedback_s < min(period_s, _FEEDBACK_PERIOD_S):
            return None
        self._feedback_s, self._reported_bps, self._has_new_gap = now_s, allowance_bps, False
        self._repeat_count = max(self._repeat_count - 1, 0)
        ssrcs = self._ssrc, self._ssrc
        packets: list[rtp.AnyRtcpPacket] = [self._build_receiver_report(now_s)]
        if math.isfinite(allowance_bps):
            fci = rtp.pack_remb_fci(int(allowance_bps), [])
            packets.append(rtp.RtcpPsfbPacket(rtp.RTCP_PSFB_APP, *ssrcs, fci))
        # aiortc cannot pack one list across the wrap of the sequence number.
        for _, indices in groupby(sorted(self._missing), lambda index: index >> 16):
            lost = [index & 0xFFFF for index in indices]
            packets.append(rtp.RtcpRtpfbPacket(rtp.RTCP_RTPFB_NACK, *ssrcs, lost))
        if self._needs_keyframe:
            packets.append(rtp.RtcpPsfbPacket(rtp.RTCP_PSFB_PLI, *ssrcs))
        return self._cipher.encrypt_rtcp(*packets)

    def build_path_test(self) -> bytes:
        """Return a datagram to which the sender replies, without moving the video to its path."""
        return self._cipher.encrypt_rtcp(rtp.RtcpRrPacket(self._ssrc))

    def _build_receiver_report(self, now_s: float) -> rtp.RtcpRrPacket:
        last_report, received_s = self._sender_report or (0, now_s)
        block = rtp.RtcpReceiverInfo(
            ssrc=self._ssrc,
            fraction_lost=int(256 * self._flow.loss_counter.loss_fraction),
            packets_lost=len(self._missing),
            highest_sequence=max(self._end_index - 1, 0) & 0xFFFFFFFF,
            jitter=0,
            lsr=last_report,
            dlsr=max(int((now_s - received_s) * 2**16), 0),
        )
        return rtp.RtcpRrPacket(self._ssrc, [block])

    def _add_missing(self, end_index: int) -> None:
        """Record that all packets before `end_index` have been sent."""
        if end_index - self._next_index > MAX_PENDING_PACKETS:
            self._end_index = max(self._end_index, end_index)
            self._skip_to_packet(self._end_index)
        elif end_index > self._end_index:
            self._missing.update(range(self._end_index, end_index))
            self._lost_count += end_index - self._end_index
            self._end_index, self._has_new_gap = end_index, True

    def _skip_to_packet(self, index: int) -> None:
        self._packets = {key: packet for key, packet in self._packets.items() if key >= index}
        self._missing = {key for key in self._missing if key >= index}
        self._next_index, self._frame, self._needs_keyframe = index, None, True

    def _measure_transit_s(self, packet: VideoPacket, now_s: float) -> float | None:
        if packet.send_time_ms is None:
            return None
        transit_ms = int(1000 * now_s) - packet.send_time_ms
        reference_ms = transit_ms if self._transit_ms is None else self._transit_ms
        self._transit_ms = unwrap_counter(transit_ms, reference_ms, 8 * SEND_TIME_BYTES)
        return self._transit_ms / 1000

    def _assemble_frames(self) -> list[ReceivedAccessUnit]:
        frames = []
        while packet := self._packets.pop(self._next_index, None):
            self._next_index += 1
            is_keyframe = bool(packet.flags & PacketFlag.KEYFRAME)
            if packet.flags & PacketFlag.FIRST:
                self._needs_keyframe &= not is_keyframe
                self._frame = bytearray()
            if self._frame is None or len(self._frame) > MAX_FRAME_BYTES or self._needs_keyframe:
                self._frame, self._needs_keyframe = None, True
                continue
            self._frame += packet.fragment
            if packet.flags & PacketFlag.LAST:
                low_ticks = int.from_bytes(self._frame[:TIMESTAMP_BYTES])
                ticks = unwrap_counter(low_ticks, self._timestamp_ticks, 8 * TIMESTAMP_BYTES)
                data = bytes(self._frame[TIMESTAMP_BYTES:])
                frames.append(ReceivedAccessUnit(data, ticks / CLOCK_RATE_HZ, is_keyframe))
                self._frame, self._timestamp_ticks = None, ticks
        return frames
