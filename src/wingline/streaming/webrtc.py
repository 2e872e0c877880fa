"""A WebRTC viewer: the RTP session that RTSP uses, over ICE, DTLS and SRTP.

WebRTC's receiver reports are too infrequent to track a fading radio link, so a STUN binding request
follows each frame. It waits in the same queues, and its response acknowledges the frame.
"""

import asyncio
import math
import time
from functools import partial

from wingline.errors import WinglineError
from wingline.link.rate_control import ViewerFeedback
from wingline.streaming.aiortc_adapter import SrtpTransport
from wingline.streaming.rtp_viewer import RtpViewer
from wingline.streaming.streams import EncodedStream
from wingline.streaming.webrtc_sdp import SdpOffer

INACTIVITY_TIMEOUT_S = 15
MAX_OUTAGE_S = 300
_POLL_PERIOD_S = 0.25
_STUN_RETRY_S = 0.06


class WebRtcViewer(RtpViewer):
    """Answers one offer, then plays until the peer disconnects or `run` is cancelled.

    The offer's candidates are ignored. The peer's address comes from its authenticated ICE checks,
    so there is no STUN server or mDNS query, and an offer cannot direct packets to another host.
    """

    protocol = "WebRTC"

    def __init__(self, stream: EncodedStream, host: str, offer: SdpOffer) -> None:
        self._codec = offer.choose_codec(stream.codec)
        super().__init__(stream, host, int(self._codec.payloadType or 0))
        self.needs_refresh = not offer.can_request_keyframe(self._codec)
        self._keyframe_extension = offer.playout_delay_extension
        self._offer = offer
        self._srtp = SrtpTransport(offer.local_dtls_role, self.handle_rtcp)
        self._transmitted_bytes = 0
        self._acked_bytes: int | None = None  # None until the first STUN response.
        self._last_ack_s = self._last_request_s = -math.inf

    async def create_answer(self, local_host: str) -> str:
        """Bind `local_host`, the address at which the offer arrived, and return the SDP answer."""
        await self._srtp.bind(local_host)
        return self._offer.create_answer(self._codec, self.ssrc, self._srtp)

    async def run(self, connect_timeout_s: float, outage_threshold_s: float) -> None:
        """Connect and play. Pause while the peer has been inactive for `outage_threshold_s`."""
        try:
            async with asyncio.timeout(connect_timeout_s):
                await self._srtp.connect(self._offer.ice_parameters, self._offer.dtls_parameters)
            while self._is_active_within(MAX_OUTAGE_S):
                if self._is_active_within(outage_threshold_s):
                    self.play()
                    while self._is_active_within(outage_threshold_s):
                        await asyncio.sleep(_POLL_PERIOD_S)
                    self.pause()
                else:  # Keep the session: a new one would be delayed by TCP's backoff.
                    self._request_ack()
                    await asyncio.sleep(_POLL_PERIOD_S)
        except TimeoutError, ConnectionError, WinglineError:
            pass  # The peer sees the connection close, and may send a new offer.
        finally:
            self.close()
            await self._srtp.close()

    def _is_active_within(self, timeout_s: float) -> bool:
        if self._acked_bytes is None:  # The peer is local, or ignores STUN requests.
            timeout_s = INACTIVITY_TIMEOUT_S
        idle_s = time.monotonic() - max(self.last_activity_s, self._last_ack_s)
        return self._srtp.state == "connected" and idle_s < timeout_s

    def _request_ack(self) -> None:
        self._srtp.send_binding_request(partial(self._on_ack, self._transmitted_bytes))
        self._last_request_s = time.monotonic()

    def _on_ack(self, acked_bytes: int, *response: object) -> None:
        self._acked_bytes = max(self._acked_bytes or 0, acked_bytes)
        self._last_ack_s = time.monotonic()

    def _send_packets(self, packets: list[bytes], is_rtcp: bool = False) -> None:
        if self._srtp.send_packets(packets, is_rtcp) and packets and not (is_rtcp or self.is_local):
            self._transmitted_bytes += sum(map(len, packets))
            self._request_ack()

    def _compute_feedback(self) -> ViewerFeedback:
        if self._acked_bytes is None:
            return super()._compute_feedback()
        loss = self._report.loss_fraction if self._report and self.has_end_to_end_feedback else 0.0
        queue = self.send_queue
        delivered_bps = queue.drain_rate_bps * (1 - loss)
        return ViewerFeedback(queue.delay_s, delivered_bps, loss, can_repair=not self.needs_refresh)

    def _get_queue_size(self) -> int:
        if self._acked_bytes is None:
            return self._srtp.get_queue_size()
        unacked_bytes = self._transmitted_bytes - self._acked_bytes
        if unacked_bytes and time.monotonic() - self._last_request_s > _STUN_RETRY_S:
            self._request_ack()  # The last request, or its response, may have been lost.
        return unacked_bytes
