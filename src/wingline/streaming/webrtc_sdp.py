"""Parsing of a WebRTC player's offer and creation of the answer (RFC 8829), for one track."""

import re
import secrets

from aiortc import RTCDtlsTransport, RTCRtpCodecParameters, sdp
from aiortc.rtcrtpparameters import RTCRtcpFeedback

from wingline.errors import InputError, RefusalError

_FEEDBACK = [RTCRtcpFeedback("nack"), RTCRtcpFeedback("nack", "pli"), RTCRtcpFeedback("ccm", "fir")]
_PLAYOUT_DELAY = re.compile(
    r"a=extmap:([1-9]|1[0-4]) http://www\.webrtc\.org/experiments/rtp-hdrext/playout-delay"
)


class SdpOffer:
    def __init__(self, text: str) -> None:
        try:
            self._session = sdp.SessionDescription.parse(text)
        except Exception as error:  # aiortc's parser raises many types, even AssertionError.
            raise InputError("the offer is not valid SDP") from error
        videos = [media for media in self._session.media if media.kind == "video"]
        if not videos or videos[0].direction in ("sendonly", "inactive"):
            raise InputError("the offer has no video track that receives")
        self._video = videos[0]
        ice, dtls = self._video.ice, self._video.dtls
        if not (ice and ice.usernameFragment and ice.password and dtls and dtls.fingerprints):
            raise InputError("the offer lacks ICE credentials or a DTLS fingerprint")
        self.ice_parameters, self.dtls_parameters = ice, dtls
        self.local_dtls_role = "server" if dtls.role == "client" else "client"
        self._playout_delay = _PLAYOUT_DELAY.search(text)

    @property
    def playout_delay_extension(self) -> bytes:
        """The RTP header extension (RFC 8285) that disables the jitter buffer, if offered."""
        if not self._playout_delay:
            return b""
        return bytes([0xBE, 0xDE, 0, 1, int(self._playout_delay[1]) << 4 | 2, 0, 0, 0])

    def choose_codec(self, name: str) -> RTCRtpCodecParameters:
        supported = [
            codec
            for codec in self._video.rtp.codecs
            if codec.name.lower() == name
            and codec.payloadType in range(128)
            and (name != "h264" or str(codec.parameters.get("packetization-mode")) == "1")
        ]
        if not supported:
            raise RefusalError(f"the stream is {name.upper()}, which this player does not offer")
        # The stream is High profile. Players that list only lower ones also decode it.
        high_profile = (
            c for c in supported if str(c.parameters.get("profile-level-id")).startswith("64")
        )
        return next(high_profile, supported[0])

    def can_request_keyframe(self, codec: RTCRtpCodecParameters) -> bool:
        """Return whether the player offers PLI or FIR feedback for `codec`."""
        return any(item in codec.rtcpFeedback for item in _FEEDBACK[1:])

    def create_answer(self, codec: RTCRtpCodecParameters, ssrc: int, dtls: RTCDtlsTransport) -> str:
        gatherer = dtls.transport.iceGatherer
        answer = sdp.SessionDescription()
        answer.origin = f"- {secrets.randbits(62)} 0 IN IP4 0.0.0.0"
        mids: list[int | str] = []
        for offered in self._session.media:
            media = sdp.MediaDescription(offered.kind, 9, offered.profile, offered.fmt[:1])
            media.host = "0.0.0.0"
            media.rtp.muxId = offered.rtp.muxId
            media.ice = gatherer.getLocalParameters()
            answer.media.append(media)
            if not offered.rtp.codecs:
                media.port = 0
                continue
            # Other tracks stay in the bundle, inactive: rejecting the first would break it.
            mids.append(offered.rtp.muxId)
            media.direction = "inactive"
            media.rtp.codecs = offered.rtp.codecs[:1]
            if offered is self._video:
                codec.rtcpFeedback = [item for item in _FEEDBACK if item in codec.rtcpFeedback]
                media.direction = "sendonly"
                media.rtp.codecs = [codec]
                media.msid = "wingline video"
                media.ssrc = [sdp.SsrcDescription(ssrc, cname="wingline")]
            media.fmt = [media.rtp.codecs[0].payloadType]
            media.rtcp_host, media.rtcp_port, media.rtcp_mux = "0.0.0.0", 9, True
            media.ice_candidates = gatherer.getLocalCandidates()
            media.ice_candidates_complete = True
            media.dtls = dtls.getLocalParameters()
            media.dtls.role = self.local_dtls_role
        if self._session.group:
            answer.group = [sdp.GroupDescription("BUNDLE", mids)]
        # Inserted as text, because aiortc's API for header extensions differs between releases.
        extension = f"{self._playout_delay[0]}\r\n" if self._playout_delay else ""
        return str(answer).replace("a=sendonly\r\n", f"a=sendonly\r\n{extension}")
