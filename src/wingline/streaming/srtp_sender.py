"""The sending end of Wingline's own transport: pacing and retransmission, with no I/O or clock."""

import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from aiortc import rtp

from wingline.link.rate_control import ViewerFeedback
from wingline.streaming.rtp import RtpFrame
from wingline.streaming.srtp_format import (
    IP_AND_UDP_HEADER_BYTES,
    MAX_PACKET_BYTES,
    PACKET_OVERHEAD_BYTES,
    PacketFlag,
    SessionKeys,
    SrtpCipher,
    VideoPacket,
    pack_timestamp,
    unwrap_counter,
)
from wingline.streaming.viewer import Viewer, ViewerStream

FEEDBACK_TIMEOUT_S = 1.5
MAX_REPAIR_AGE_S = 1.0

_MAX_BACKLOG_S = 1.2
_HISTORY_S = 3.0
_BURST_S = 0.015  # Compensates for a late timer.
_SEND_TIME_PERIOD_S = 0.01
# No packet takes longer than this at its drone's allowance. The allowances sum to less than the
# link's rate, so one packet from every drone delays other traffic by less than this too.
_MAX_PACKET_S, _MIN_PACKET_BYTES = 0.03, 300
_REPORT_PERIOD_S = 1.0
_LOSSY_HOLD_S = 5.0
_RESTART_INTERVAL_S = 0.5
_RETRANSMISSION_MARGIN_S = 0.15
_OVERHEAD_WINDOW_S = 2.0
_MAX_EXPANSION = 2.0
_FREE_BACKLOG_S, _DRAIN_S, _MIN_FRACTION = 0.15, 1.0, 0.3
# Cancels half of the encoder's margin. An unused allowance lets the budget rise above the capacity.
_TARGET_GAIN = 1.05
_MIN_ALLOWANCE_BPS = 1000

SendDatagram = Callable[[bytes], None]


class _Fragment(NamedTuple):
    data: bytes
    flags: int


@dataclass
class _SentPacket:
    datagram: bytes
    first_sent_s: float
    last_sent_s: float
    send_count: int = 1


class SrtpSender(Viewer):
    """Plays while the receiver sends feedback. Call `send_due_packets` after each input."""

    protocol = "SRTP"

    def __init__(
        self, stream: ViewerStream, host: str, max_packet_bytes: int = MAX_PACKET_BYTES
    ) -> None:
        super().__init__(stream, host)
        self.keys = SessionKeys.generate()
        self._cipher = SrtpCipher(self.keys.ssrc, self.keys.video_key, self.keys.feedback_key)
        self._max_packet_bytes = min(max_packet_bytes, MAX_PACKET_BYTES)
        self._send_datagram: SendDatagram | None = None
        self._allowance_bps = math.inf
        self._fragments: deque[_Fragment] = deque()
        self._retransmissions: dict[int, _SentPacket] = {}
        self._history: dict[int, _SentPacket] = {}
        self._next_index = self._restart_index = self._payload_bytes = 0
        self._needs_restart = True
        self._is_report_due = False
        self._next_send_s = self._stamped_s = self._reported_s = -math.inf
        self._nack_s = self._restart_s = self._averaged_s = -math.inf
        self._acknowledged_s = -math.inf
        """The send time of the newest datagram that is known to have arrived."""
        self._rtt_s, self._min_rtt_s, self._loss_fraction = 0.0, math.inf, 0.0
        self._mean_wire_bytes = self._mean_video_bytes = 0.0

    @property
    def has_end_to_end_feedback(self) -> bool:
        return True

    def measure_feedback(self) -> ViewerFeedback:
        delay_s = self._compute_backlog_s() + max(self._rtt_s - self._min_rtt_s, 0)
        sent_bps = 8 * self._mean_video_bytes / _OVERHEAD_WINDOW_S
        self.last_feedback = ViewerFeedback(delay_s, sent_bps, self._loss_fraction, self.is_local)
        return self.last_feedback

    def play(self) -> None:
        """Do nothing: feedback starts the video, since it shows where to send it."""

    def pause(self) -> None:
        super().pause()
        self._send_datagram = None
        self._discard_pending_packets()

    def send_frame(self, frame: RtpFrame, now_s: float) -> None:
        # A restart's keyframe is exempt: another would be no smaller.
        if self._compute_backlog_s(PacketFlag.RESTART) > _MAX_BACKLOG_S:
            self._fragments = deque(f for f in self._fragments if f.flags & PacketFlag.RESTART)
            self._needs_restart = True
        if self._needs_restart and (self._fragments or not frame.is_keyframe):
            self.frames_skipped += self.frames_sent > 0
            if not self._fragments and now_s - self._restart_s >= _RESTART_INTERVAL_S:
                self.stream.request_keyframe()
            return
        flags = PacketFlag.KEYFRAME * frame.is_keyframe
        if self._needs_restart:
            self._discard_pending_packets()
            flags, self._needs_restart, self._restart_s = flags | PacketFlag.RESTART, False, now_s
        self._queue_fragments(pack_timestamp(frame.timestamp_ticks) + frame.annex_b, flags)
        self.frames_sent += 1
        self._update_max_video_bps()

    def handle_datagram(self, datagram: bytes, send_reply: SendDatagram, now_s: float) -> None:
        """Apply authentic feedback, and from now on send the video through `send_reply`."""
        packets = self._cipher.decrypt_rtcp(datagram)
        if not packets or not isinstance(packets[0], rtp.RtcpRrPacket):
            return
        if not packets[0].reports:  # The receiver is testing this path.
            send_reply(self._build_sender_report(now_s))
            return
        self.last_activity_s, self._allowance_bps = now_s, math.inf
        self._handle_receiver_report(packets[0].reports[0], now_s)
        for packet in packets[1:]:
            match packet:
                case rtp.RtcpRtpfbPacket(fmt=rtp.RTCP_RTPFB_NACK):
                    self._queue_retransmissions(packet.lost, now_s)
                case rtp.RtcpPsfbPacket(fmt=rtp.RTCP_PSFB_PLI):
                    self._needs_restart |= now_s - self._restart_s >= MAX_REPAIR_AGE_S
                case rtp.RtcpPsfbPacket(fmt=rtp.RTCP_PSFB_APP):
                    with suppress(ValueError):
                        allowance_bps, _ = rtp.unpack_remb_fci(packet.fci)
                        self._allowance_bps = max(allowance_bps, _MIN_ALLOWANCE_BPS)
        self._update_max_video_bps()
        if not self._send_datagram:
            super().play()
        self._send_datagram = send_reply

    def send_due_packets(self, now_s: float) -> float:
        """Send what the allowance permits, and return the time at which to call again."""
        if self._send_datagram and now_s - self.last_activity_s >= FEEDBACK_TIMEOUT_S:
            self.pause()
        if not self._send_datagram:
            return math.inf
        self._next_send_s = max(self._next_send_s, now_s - _BURST_S)
        while self._next_send_s <= now_s and (datagram := self._pop_datagram(now_s)):
            self._send_datagram(datagram)
            wire_bytes = len(datagram) + IP_AND_UDP_HEADER_BYTES
            self._next_send_s += 8 * wire_bytes / self._allowance_bps
            self._mean_wire_bytes += wire_bytes
        decay, self._averaged_s = math.exp((self._averaged_s - now_s) / _OVERHEAD_WINDOW_S), now_s
        self._mean_wire_bytes *= decay
        self._mean_video_bytes *= decay
        while self._history:
            oldest_index = self._next_index - len(self._history)
            if now_s - self._history[oldest_index].first_sent_s < _HISTORY_S:
                break
            del self._history[oldest_index]
        is_waiting = self._next_send_s > now_s
        due_s = self._next_send_s if is_waiting else self._reported_s + _REPORT_PERIOD_S
        return min(due_s, self.last_activity_s + FEEDBACK_TIMEOUT_S)

    def _queue_fragments(self, data: bytes, flags: int) -> None:
        packet_bytes = max(_MAX_PACKET_S * self._allowance_bps / 8, _MIN_PACKET_BYTES)
        fragment_bytes = int(min(packet_bytes, self._max_packet_bytes)) - PACKET_OVERHEAD_BYTES
        count = math.ceil(len(data) / fragment_bytes)
        for start, end in pairwise(len(data) * index // count for index in range(count + 1)):
            edge_flags = PacketFlag.FIRST * (start == 0) | PacketFlag.LAST * (end == len(data))
            self._fragments.append(_Fragment(data[start:end], flags | edge_flags))

    def _pop_datagram(self, now_s: float) -> bytes | None:
        is_idle = not (self._retransmissions or self._fragments)
        if now_s >= self._reported_s + _REPORT_PERIOD_S or (is_idle and self._is_report_due):
            self._reported_s, self._is_report_due = now_s, False
            return self._build_sender_report(now_s)
        if self._retransmissions:
            sent = self._retransmissions[index := min(self._retransmissions)]
            sent.last_sent_s, sent.send_count = now_s, sent.send_count + 1
            self._is_report_due = True
            # From the second retransmission on, two copies save round trips for few bytes.
            if sent.send_count % 2 == 0:
                del self._retransmissions[index]
            return sent.datagram
        return self._build_packet(self._fragments.popleft(), now_s) if self._fragments else None

    def _build_packet(self, fragment: _Fragment, now_s: float) -> bytes:
        send_time_ms = None
        if now_s - self._stamped_s >= _SEND_TIME_PERIOD_S:
            self._stamped_s, send_time_ms = now_s, int(1000 * now_s)
        packet = VideoPacket(self._next_index, fragment.flags, fragment.data, send_time_ms)
        datagram = self._cipher.encrypt_video(packet)
        self._history[self._next_index] = _SentPacket(datagram, now_s, now_s)
        self._next_index += 1
        self._payload_bytes += len(fragment.data)
        self._mean_video_bytes += len(fragment.data)
        # A report's packet count reveals the loss of the last packet before the next frame does.
        self._is_report_due = now_s - self._nack_s < _LOSSY_HOLD_S
        return datagram

    def _build_sender_report(self, now_s: float) -> bytes:
        counts = self._next_index & 0xFFFFFFFF, self._payload_bytes & 0xFFFFFFFF
        info = rtp.RtcpSenderInfo(int(now_s * 2**32), 0, *counts)
        return self._cipher.encrypt_rtcp(rtp.RtcpSrPacket(self.keys.ssrc, info))

    def _handle_receiver_report(self, block: rtp.RtcpReceiverInfo, now_s: float) -> None:
        self._loss_fraction = block.fraction_lost / 256
        if newest := self._history.get(block.highest_sequence):
            self._acknowledged_s = max(self._acknowledged_s, newest.first_sent_s)
        if block.lsr:
            report_ticks = unwrap_counter(block.lsr, int(now_s * 2**16), 32)
            self._acknowledged_s = max(self._acknowledged_s, (report_ticks + 1) / 2**16)
            self._rtt_s = max(now_s - (report_ticks + block.dlsr) / 2**16, 0)
            self._min_rtt_s = min(self._min_rtt_s, self._rtt_s)

    def _queue_retransmissions(self, sequence_numbers: list[int], now_s: float) -> None:
        self._nack_s = now_s
        for sequence_number in sequence_numbers:
            index = unwrap_counter(sequence_number, self._next_index, 16)
            if not self._restart_index <= index < self._next_index:
                continue
            sent = self._history.get(index)
            if index in self._retransmissions or (sent and self._is_in_flight(sent, now_s)):
                continue
            if sent and now_s - sent.first_sent_s < MAX_REPAIR_AGE_S + self._rtt_s:
                self._retransmissions[index] = sent
            else:
                self._discard_pending_packets()

    def _is_in_flight(self, sent: _SentPacket, now_s: float) -> bool:
        """Return whether a retransmission may still arrive. The receiver repeats its requests."""
        is_overtaken = self._acknowledged_s >= sent.last_sent_s
        is_overdue = now_s - sent.last_sent_s > self._rtt_s + _RETRANSMISSION_MARGIN_S
        return sent.send_count > 1 and not (is_overtaken or is_overdue)

    def _discard_pending_packets(self) -> None:
        """Discard all unsent and unrepaired packets, and resume at a keyframe."""
        self._fragments.clear()
        self._retransmissions.clear()
        self._restart_index, self._needs_restart = self._next_index, True

    def _compute_backlog_s(self, excluded_flags: int = 0) -> float:
        size_bytes = sum(len(f.data) for f in self._fragments if not f.flags & excluded_flags)
        size_bytes += sum(len(sent.datagram) for sent in self._retransmissions.values())
        return 8 * size_bytes / self._allowance_bps

    def _update_max_video_bps(self) -> None:
        """Subtract headers, retransmissions and the backlog from the allowance."""
        expansion = (self._mean_wire_bytes + 1) / (self._mean_video_bytes + 1)
        excess_s = max(self._compute_backlog_s(PacketFlag.KEYFRAME) - _FREE_BACKLOG_S, 0)
        fraction = max(1 - excess_s / _DRAIN_S, _MIN_FRACTION) / min(expansion, _MAX_EXPANSION)
        self.max_video_bps = _TARGET_GAIN * fraction * self._allowance_bps
