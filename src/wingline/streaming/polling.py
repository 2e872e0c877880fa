"""A viewer that polls for frames over HTTP: the web page's fallback when WebRTC cannot connect.

Each request drains the buffer and acknowledges the previous response, so the measured delay is
end-to-end.
"""

import asyncio
import struct
import time
from contextlib import suppress

from wingline.streaming.rtp import RtpFrame
from wingline.streaming.rtp_viewer import RtpViewer
from wingline.streaming.streams import EncodedStream

_FRAME_HEADER = struct.Struct("!II?")  # Frame size in bytes, RTP timestamp, keyframe flag.
_POLL_TIMEOUT_S = 1.0


class PollingViewer(RtpViewer):
    protocol = "HTTP"
    is_reliable = True

    def __init__(self, stream: EncodedStream, host: str, inactivity_timeout_s: float) -> None:
        super().__init__(stream, host)
        self._inactivity_timeout_s = inactivity_timeout_s
        self._buffer = bytearray()
        self._unacked_bytes = 0
        self._has_frames = asyncio.Event()

    async def run(self) -> None:
        """Close the viewer after `inactivity_timeout_s` with no request, or on cancellation."""
        try:
            while time.monotonic() - self.last_activity_s < self._inactivity_timeout_s:
                await asyncio.sleep(_POLL_TIMEOUT_S)
        finally:
            self.close()

    async def fetch_frames(self) -> bytes:
        self.last_activity_s, self._unacked_bytes = time.monotonic(), 0
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_frames.wait(), _POLL_TIMEOUT_S)
        self._has_frames.clear()
        frames, self._buffer = bytes(self._buffer), bytearray()
        self._unacked_bytes = len(frames)
        return frames

    def _build_packets(self, frame: RtpFrame, timestamp: int, now_s: float) -> list[bytes]:
        return [_FRAME_HEADER.pack(len(frame.annex_b), timestamp, frame.is_keyframe), frame.annex_b]

    def _send_packets(self, packets: list[bytes], is_rtcp: bool = False) -> None:
        if not is_rtcp:
            self._buffer += b"".join(packets)
            self._has_frames.set()

    def _get_queue_size(self) -> int:
        return len(self._buffer) + self._unacked_bytes
