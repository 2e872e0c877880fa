"""One viewer's RTP session (RFC 3550) and RTCP feedback (RFC 4585), for any socket type."""

import math
import secrets
import struct
import time
from abc import abstractmethod
from dataclasses import dataclass

from aiortc import rtp as rtcp
from aiortc.clock import current_ntp_time

from wingline.link.rate_control import ViewerFeedback
from wingline.streaming.rtp import DYNAMIC_PAYLOAD_TYPE, MPEG_TS_PAYLOAD_TYPE, RtpFrame
from wingline.streaming.rtp_mpeg_ts import MpegTsPacketizer
from wingline.streaming.send_queue import SendQueueTracker
from wingline.streaming.viewer import Viewer, ViewerStream

_HEADER = struct.Struct("!BBHII")
_HISTORY_PACKETS = 1024
_REPORT_PERIOD_S = 1.0
_REPORT_TTL_S = 3.0
_KEYFRAME_REQUESTS = (rtcp.RTCP_PSFB_PLI, 4)  # 4 is FIR (RFC 5104).
_MAX_RESYNC_DELAY_S = 0.1
# Keyframes cost bits for every viewer, so requests from one congested or lossy viewer are limited.
_RESYNC_KEYFRAME_INTERVAL_S = 2.0
_REPAIR_KEYFRAME_INTERVAL_S = 0.5


@dataclass(frozen=True)
class _SentPacket:
    sequence_number: int
    packet: bytes
    time_s: float
    total_bytes: int


class RtpViewer(Viewer):
    """Sends RTP packets without blocking. When congested, it skips to a new keyframe."""

    is_reliable = False

    def __init__(
        self, stream: ViewerStream, host: str, payload_type: int = DYNAMIC_PAYLOAD_TYPE
    ) -> None:
        super().__init__(stream, host)
        self.ssrc = secrets.randbits(32)
        # SRTP receivers mishandle a wrap among the first packets, so start in the lower half.
        self.sequence_number = secrets.randbits(15)
        self.needs_refresh = not self.is_reliable
        self.send_queue = SendQueueTracker()
        self._payload_type = payload_type
        self._keyframe_extension = b""
        self._ts_packetizer: MpegTsPacketizer | None = None
        self._timestamp_offset = secrets.randbits(31)
        self._is_synchronized = self._needs_repair = False
        self._last_keyframe_s = self._sender_report_s = -math.inf
        self._packet_count = self._sent_bytes = self._retransmit_budget = 0
        self._history: dict[int, _SentPacket] = {}
        self._rtt_s = math.inf
        self._report: ViewerFeedback | None = None
        self._reported_s = self.last_activity_s
        self._reported_bytes = 0

    @abstractmethod
    def _send_packets(self, packets: list[bytes], is_rtcp: bool = False) -> None:
        """Write RTP packets, or RTCP packets if `is_rtcp`, to the socket without blocking."""

    @abstractmethod
    def _get_queue_size(self) -> int:
        """Return the size of the socket's send queue."""

    def enable_mpeg_ts(self) -> None:
        self._payload_type = MPEG_TS_PAYLOAD_TYPE
        self._ts_packetizer = MpegTsPacketizer(self.stream.codec)

    def pause(self) -> None:
        super().pause()
        self._is_synchronized = False

    def close(self) -> None:
        super().close()
        if self._ts_packetizer:
            self._ts_packetizer.close()

    def send_frame(self, frame: RtpFrame, now_s: float) -> None:
        queue_size = self._get_queue_size()
        self.send_queue.update(now_s, queue_size)
        if self._is_synchronized:
            self._is_synchronized = not self.send_queue.is_congested
        elif self.send_queue.delay_s < _MAX_RESYNC_DELAY_S:
            self._is_synchronized = frame.is_keyframe
            is_due = now_s - self._last_keyframe_s >= _RESYNC_KEYFRAME_INTERVAL_S
            if not frame.is_keyframe and (is_due or len(self.stream.viewers) == 1):
                self.stream.request_keyframe()
        if not self._is_synchronized:
            self.frames_skipped += self.frames_sent > 0
            return
        if self.needs_refresh and self.last_feedback.loss_fraction:
            self.stream.request_keyframe()  # Keyframes are lost too, so 1 per second is too few.
        timestamp = (frame.timestamp_ticks + self._timestamp_offset) & 0xFFFFFFFF
        packets = self._build_packets(frame, timestamp, now_s)
        self._send_packets(packets)
        if now_s - self._sender_report_s >= _REPORT_PERIOD_S:
            self._send_sender_report(timestamp, now_s)
        growth = self._get_queue_size() - queue_size
        self.send_queue.add_frame(now_s, sum(map(len, packets)), growth, frame.is_keyframe)
        self.frames_sent += 1
        if frame.is_keyframe:
            self._last_keyframe_s, self._needs_repair = now_s, False
        elif self._needs_repair and now_s - self._last_keyframe_s >= _REPAIR_KEYFRAME_INTERVAL_S:
            self.stream.request_keyframe()

    @property
    def has_end_to_end_feedback(self) -> bool:
        is_recent = time.monotonic() - self._reported_s < _REPORT_TTL_S
        return self.is_reliable or (self._report is not None and is_recent)

    def measure_feedback(self) -> ViewerFeedback:
        self.send_queue.update(time.monotonic(), self._get_queue_size())
        self.last_feedback = self._compute_feedback()
        return self.last_feedback

    def _compute_feedback(self) -> ViewerFeedback:
        report = self._report if self.has_end_to_end_feedback else None
        if report and report.queue_delay_s >= self.send_queue.delay_s:
            return report
        loss = report.loss_fraction if report else 0.0
        queue = self.send_queue
        return ViewerFeedback(queue.delay_s, queue.drain_rate_bps, loss, self.is_local)

    def handle_rtcp(self, data: bytes) -> None:
        try:
            packets = rtcp.RtcpPacket.parse(data)
        except ValueError, struct.error:
            return  # Players also send other datagrams here, for NAT traversal.
        self.last_activity_s = time.monotonic()
        for packet in packets:
            if isinstance(packet, rtcp.RtcpRrPacket | rtcp.RtcpSrPacket):
                for block in packet.reports:
                    if block.ssrc == self.ssrc:
                        self._handle_receiver_report(block, self.last_activity_s)
            elif isinstance(packet, rtcp.RtcpRtpfbPacket) and packet.fmt == rtcp.RTCP_RTPFB_NACK:
                self._retransmit_packets(packet.lost)
            elif isinstance(packet, rtcp.RtcpPsfbPacket) and packet.fmt in _KEYFRAME_REQUESTS:
                self.needs_refresh = False
                self._needs_repair = True

    def _build_packets(self, frame: RtpFrame, timestamp: int, now_s: float) -> list[bytes]:
        packets = []
        payloads = self._ts_packetizer.packetize(frame) if self._ts_packetizer else frame.payloads
        extension = self._keyframe_extension if frame.is_keyframe else b""
        flags = 0x90 if extension else 0x80
        for index, payload in enumerate(payloads, 1):
            marker_and_type = self._payload_type | (index == len(payloads)) << 7
            header = _HEADER.pack(
                flags, marker_and_type, self.sequence_number, timestamp, self.ssrc
            )
            packet = header + extension + payload
            packets.append(packet)
            self._sent_bytes += len(packet)
            if not self.is_reliable:
                sent = _SentPacket(self.sequence_number, packet, now_s, self._sent_bytes)
                self._history[self.sequence_number % _HISTORY_PACKETS] = sent
            self.sequence_number = (self.sequence_number + 1) & 0xFFFF
        self._packet_count += len(packets)
        self._retransmit_budget = min(self._retransmit_budget + len(packets), _HISTORY_PACKETS // 4)
        return packets

    def _find_sent_packet(self, sequence_number: int) -> _SentPacket | None:
        sent = self._history.get(sequence_number % _HISTORY_PACKETS)
        return sent if sent and sent.sequence_number == sequence_number & 0xFFFF else None

    def _retransmit_packets(self, sequence_numbers: list[int]) -> None:
        """Retransmit at most one packet for each packet sent, and none while congested."""
        if self.send_queue.is_congested:
            return
        available = [sent.packet for sent in map(self._find_sent_packet, sequence_numbers) if sent]
        packets = available[: self._retransmit_budget]
        self._retransmit_budget -= len(packets)
        self._send_packets(packets)

    def _send_sender_report(self, timestamp: int, now_s: float) -> None:
        self._sender_report_s = now_s
        payload_bytes = self._sent_bytes - _HEADER.size * self._packet_count
        sender = rtcp.RtcpSenderInfo(
            current_ntp_time(),
            timestamp,
            self._packet_count & 0xFFFFFFFF,
            payload_bytes & 0xFFFFFFFF,
        )
        cname = rtcp.RtcpSdesPacket([rtcp.RtcpSourceInfo(self.ssrc, [(1, b"wingline")])])
        self._send_packets(
            [bytes(rtcp.RtcpSrPacket(self.ssrc, sender)) + bytes(cname)], is_rtcp=True
        )

    def _handle_receiver_report(self, block: rtcp.RtcpReceiverInfo, now_s: float) -> None:
        newest = self._find_sent_packet(block.highest_sequence)
        if newest is None or now_s - self._reported_s < 0.1:
            return
        self._rtt_s = min(self._rtt_s, now_s - newest.time_s)
        # The age of the first unreceived packet, less the round trip, bounds the queue delay.
        missing = self._find_sent_packet(block.highest_sequence + 1)
        delay_s = max(now_s - missing.time_s - self._rtt_s, 0.0) if missing else 0.0
        loss = block.fraction_lost / 256
        arrived_bytes = max(newest.total_bytes - self._reported_bytes, 0) * (1 - loss)
        delivered_bps = 8 * arrived_bytes / (now_s - self._reported_s)
        self._report = ViewerFeedback(delay_s, delivered_bps, loss, self.is_local)
        self._reported_s, self._reported_bytes = now_s, newest.total_bytes
