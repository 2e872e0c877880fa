"""ICE, DTLS and SRTP for one peer: the only module that uses aiortc's or aioice's private names.

aiortc's `RTCRtpSender` is bypassed, because it packetizes each frame again for each viewer, offers
only the baseline profile and does not expose keyframe requests. pyproject.toml caps both versions,
and tests/streaming/test_aiortc_adapter.py is the contract test.
"""

from collections import deque
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import aiortc

from wingline.errors import WinglineError
from wingline.streaming.send_queue import get_transport_queue_size
from wingline.streaming.video_sockets import configure_video_socket

_COMPONENT = 1  # RTP and RTCP are multiplexed on one ICE component.
_MAX_PENDING_REQUESTS = 128


class SrtpTransport(aiortc.RTCDtlsTransport):
    """Sends prebuilt RTP packets synchronously, and passes received RTCP to `on_rtcp`."""

    def __init__(self, dtls_role: str, on_rtcp: Callable[[bytes], None]) -> None:
        ice = aiortc.RTCIceTransport(aiortc.RTCIceGatherer(iceServers=[]))
        super().__init__(ice, [aiortc.RTCCertificate.generateCertificate()])
        self._set_role(dtls_role)
        self._on_rtcp = on_rtcp
        self._ice_connection: Any = ice._connection
        self._request_ids: deque[bytes] = deque()

    async def bind(self, host: str) -> None:
        """Open one UDP port on `host`. By default aioice binds every address except loopback."""
        await self._ice_connection._gather_candidates([host])
        if not self._ice_connection.local_candidates:
            raise WinglineError(f"cannot open a UDP port on {host}")
        self._udp = self._ice_connection._protocols[0].transport
        configure_video_socket(self._udp.get_extra_info("socket"))

    async def connect(self, ice: aiortc.RTCIceParameters, dtls: aiortc.RTCDtlsParameters) -> None:
        await self.transport.start(ice)
        if self.transport.state == "completed":
            if consent_task := self._ice_connection._query_consent_task:
                consent_task.cancel()  # It would close the connection 30 s into an outage.
            await self.start(dtls)

    async def close(self) -> None:
        await self.stop()
        await self.transport.stop()

    def get_queue_size(self) -> int:
        return 0 if self._udp.is_closing() else get_transport_queue_size(self._udp)

    def send_packets(self, packets: list[bytes], is_rtcp: bool) -> bool:
        """Encrypt and send `packets`, or return False if the peer is not connected."""
        pair = self._ice_connection._nominated.get(_COMPONENT)
        if pair is None or self.state != "connected" or self._udp.is_closing():
            return False
        protect = self._tx_srtp.protect_rtcp if is_rtcp else self._tx_srtp.protect
        for packet in packets:
            self._udp.sendto(protect(packet), pair.remote_addr)
        return True

    def send_binding_request(self, on_response: Callable[..., None]) -> None:
        """Send a STUN request with no timeout: aioice's 0.5 s is too short for a congested link."""
        if (pair := self._ice_connection._nominated.get(_COMPONENT)) is None:
            return
        request = self._ice_connection.build_request(pair, nominate=False)
        request.add_message_integrity(self._ice_connection.remote_password.encode())
        transactions = pair.protocol.transactions
        transactions[request.transaction_id] = SimpleNamespace(response_received=on_response)
        self._request_ids.append(request.transaction_id)
        if len(self._request_ids) > _MAX_PENDING_REQUESTS:
            transactions.pop(self._request_ids.popleft(), None)
        pair.protocol.send_stun(request, pair.remote_addr)

    async def _handle_rtcp_data(self, data: bytes) -> None:
        self._on_rtcp(data)
