"""MPEG-TS over RTP (RFC 2250): the only RTSP payload that Debian's build of VLC can play."""

import av

from wingline.streaming.rtp import CLOCK_RATE_HZ, MAX_PAYLOAD_BYTES, RtpFrame
from wingline.video.access_units import write_access_unit
from wingline.video.annexb import Codec

_PAYLOAD_BYTES = MAX_PAYLOAD_BYTES // 188 * 188
# PAT and SDT accompany each keyframe, where viewers start, so their periods can be long.
_OPTIONS = {"flush_packets": "1", "pat_period": "1", "sdt_period": "10", "max_delay": "0"}


class MpegTsPacketizer:
    """One viewer's multiplexer. Its first frame must be a keyframe."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._output = bytearray()
        self._container = av.open(self, "w", "mpegts", container_options=_OPTIONS)

    def write(self, data: bytes) -> None:
        """Receive the multiplexer's output. FFmpeg calls this."""
        self._output += data

    def packetize(self, frame: RtpFrame) -> list[bytes]:
        write_access_unit(
            self._container,
            frame.annex_b,
            self._codec,
            frame.is_keyframe,
            frame.timestamp_ticks,
            CLOCK_RATE_HZ,
        )
        data = bytes(self._output)
        self._output.clear()
        return [data[i : i + _PAYLOAD_BYTES] for i in range(0, len(data), _PAYLOAD_BYTES)]

    def close(self) -> None:
        self._container.close()
