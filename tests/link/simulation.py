"""The real sender, receiver, budget and encoder control on modelled radios, in simulated time."""

import heapq
import math
import random
from contextlib import ExitStack
from itertools import count

import numpy as np

from wingline.link.fleet_budget import FleetBudget, VideoPriority
from wingline.streaming.rtp import CLOCK_RATE_HZ, RtpFrame
from wingline.streaming.srtp_format import IP_AND_UDP_HEADER_BYTES
from wingline.streaming.srtp_receiver import FEEDBACK_POLL_S, SrtpReceiver
from wingline.streaming.srtp_sender import SrtpSender
from wingline.streaming.streams import EncodedStream
from wingline.video.degradation import DegradationController

RATE_FPS = 30


class LinkSimulation:
    def __init__(self):
        self.now_s = 0.0
        self.budget = FleetBudget()
        self._events, self._event_numbers = [], count()

    def schedule_call(self, time_s, function, *arguments):
        heapq.heappush(self._events, (time_s, next(self._event_numbers), function, arguments))

    def repeat_call(self, period_s, function):
        function()
        self.schedule_call(self.now_s + period_s, self.repeat_call, period_s, function)

    def run_until(self, end_s):
        while self._events[0][0] < end_s:
            self.now_s, _, function, arguments = heapq.heappop(self._events)
            function(*arguments)
        self.now_s = end_s

    def add_messages(self, channel, size_bytes=100, period_s=0.05):
        """Send other traffic, and return a growing list of each message's time and queue delay."""
        delays = []

        def send_message():
            delays.append((self.now_s, channel.get_queue_delay_s(self.now_s)))
            channel.transmit_packet(self.now_s, size_bytes)

        self.repeat_call(period_s, send_message)
        return delays


class SimulatedDrone:
    """One session. Frame sizes follow the encoder's control as real ones roughly do."""

    def __init__(self, simulation, name, downlink, uplink, video_bps=1.2e6):
        self.simulation, self.downlink, self.uplink = simulation, downlink, uplink
        self.video_bps = video_bps
        self.sent_frames, self.delays_s, self.datagrams = {}, {}, []
        self.feedback_bytes = 0
        self.clock_offset_s = 1000
        self._rng = random.Random(name)
        self._degradation = DegradationController(RATE_FPS)
        self._keyframe_s, self._timer_s = -math.inf, math.inf
        self.stream = EncodedStream("h264")
        self.sender = SrtpSender(self.stream, "192.0.2.1")
        self.exit_stack = ExitStack()
        self.priority = VideoPriority.IDLE
        self.flow = self.exit_stack.enter_context(
            simulation.budget.open_flow(lambda: self.priority)
        )
        self.receiver = SrtpReceiver(self.sender.keys, self.flow)
        self.is_receiver_running = True
        simulation.repeat_call(FEEDBACK_POLL_S, self._send_feedback)
        phase_s = simulation.now_s + self._rng.random() / RATE_FPS
        simulation.schedule_call(phase_s, simulation.repeat_call, 1 / RATE_FPS, self._encode_frame)

    def compute_wire_bps(self, start_s, end_s):
        sizes = (len(data) for time_s, data in self.datagrams if start_s <= time_s < end_s)
        return 8 * sum(size + IP_AND_UDP_HEADER_BYTES for size in sizes) / (end_s - start_s)

    def compute_video_bps(self, start_s, end_s):
        size_bytes = sum(len(self.sent_frames[tick]) for tick in self._list_ticks(start_s, end_s))
        return 8 * size_bytes / (end_s - start_s)

    def list_delays_s(self, start_s, end_s):
        """Return the delay of each frame that was encoded in the interval; infinite if lost."""
        ticks = self._list_ticks(start_s, end_s)
        return np.array([self.delays_s.get(tick, math.inf) for tick in ticks])

    def publish_frame(self, size_bytes, is_keyframe):
        ticks = round(self.simulation.now_s * CLOCK_RATE_HZ)
        data = self.sent_frames[ticks] = self._rng.randbytes(size_bytes)
        self.sender.send_frame(RtpFrame(data, [], ticks, is_keyframe), self.drone_time_s)
        self._run_sender()

    @property
    def drone_time_s(self):
        return self.simulation.now_s + self.clock_offset_s

    def _list_ticks(self, start_s, end_s):
        return [tick for tick in self.sent_frames if start_s <= tick / CLOCK_RATE_HZ < end_s]

    def _encode_frame(self):
        now_s, control = self.simulation.now_s, self._degradation
        target_bps = self.stream.max_video_bps
        if not self.stream.viewers or not control.try_admit_frame(now_s, target_bps):
            return
        is_due = now_s - self._keyframe_s > 0.25 and self.stream.consume_keyframe_request()
        is_keyframe = is_due or now_s - self._keyframe_s > 10
        qp_offset = control.compute_background_qp(30) - 30 + control.target_qp_offset
        bits = self.video_bps / RATE_FPS * 2 ** (-qp_offset / 12) * self._rng.uniform(0.6, 1.4)
        if is_keyframe:
            self._keyframe_s, bits = now_s, max(min(8 * bits, control.max_frame_bits), 20_000)
        control.record_sent_frame(int(bits))
        self.publish_frame(int(bits) // 8 + 1, is_keyframe)

    def _run_sender(self):
        now_s = self.simulation.now_s
        due_s = self.sender.send_due_packets(self.drone_time_s) - self.clock_offset_s
        if due_s < self._timer_s or self._timer_s <= now_s:
            self._timer_s = max(due_s, now_s + 0.001)
            self.simulation.schedule_call(self._timer_s, self._on_timer, self._timer_s)

    def _on_timer(self, timer_s):
        if timer_s == self._timer_s:
            self._run_sender()

    def _transmit_datagram(self, channel, datagram, receive):
        size_bytes = len(datagram) + IP_AND_UDP_HEADER_BYTES
        if arrival_s := channel.transmit_packet(self.simulation.now_s, size_bytes):
            self.simulation.schedule_call(arrival_s, receive, datagram)

    def _send_video(self, datagram):
        self.datagrams.append((self.simulation.now_s, datagram))
        self._transmit_datagram(self.downlink, datagram, self._receive_video)

    def _receive_video(self, datagram):
        for frame in self.receiver.handle_datagram(datagram, self.simulation.now_s):
            ticks = round(frame.time_s * CLOCK_RATE_HZ)
            assert frame.data == self.sent_frames[ticks]
            if not frame.is_keyframe:  # Its reference frame must have been returned.
                assert next(t for t in reversed(self.sent_frames) if t < ticks) in self.delays_s
            self.delays_s[ticks] = self.simulation.now_s - frame.time_s
        self._send_feedback()

    def _send_feedback(self):
        now_s = self.simulation.now_s
        if self.is_receiver_running and (datagram := self.receiver.build_feedback(now_s)):
            self.feedback_bytes += len(datagram) + IP_AND_UDP_HEADER_BYTES
            self._transmit_datagram(self.uplink, datagram, self._receive_feedback)

    def _receive_feedback(self, datagram):
        self.sender.handle_datagram(datagram, self._send_video, self.drone_time_s)
        self._run_sender()
