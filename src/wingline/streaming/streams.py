"""One encoded stream and its viewers, of any protocol."""

import logging
import math
import time

from wingline.errors import WinglineError
from wingline.streaming import rtp
from wingline.streaming.viewer import Viewer
from wingline.video import annexb

log = logging.getLogger(__name__)

MAX_VIEWERS = 64


class StreamFullError(WinglineError):
    def __init__(self) -> None:
        super().__init__(f"the stream is at its limit of {MAX_VIEWERS} viewers")


class EncodedStream:
    """Sends each frame to every viewer, and collects their keyframe requests for the encoder.

    It belongs to one event loop. An encoder thread may read it and consume keyframe requests.
    """

    def __init__(self, codec: annexb.Codec) -> None:
        self.codec = codec
        # Immutable, so that the encoder thread needs no lock.
        self.viewers: tuple[Viewer, ...] = ()
        self.rate_fps = 0.0
        self.parameter_sets: list[bytes] = []
        self._is_keyframe_requested = False

    def add_viewer(self, viewer: Viewer) -> None:
        if viewer in self.viewers:
            return
        if len(self.viewers) >= MAX_VIEWERS:
            raise StreamFullError
        self.viewers += (viewer,)
        self.request_keyframe()

    def remove_viewer(self, viewer: Viewer) -> None:
        self.viewers = tuple(other for other in self.viewers if other is not viewer)

    def request_keyframe(self) -> None:
        self._is_keyframe_requested = True

    @property
    def needs_refresh(self) -> bool:
        """Whether any viewer can lose packets and cannot request a repair."""
        return any(viewer.needs_refresh for viewer in self.viewers)

    @property
    def max_video_bps(self) -> float:
        """The lowest limit of the viewers that have a budget, or infinity."""
        return min((viewer.max_video_bps or math.inf for viewer in self.viewers), default=math.inf)

    def consume_keyframe_request(self) -> bool:
        if is_requested := self._is_keyframe_requested:
            self._is_keyframe_requested = False
        return is_requested

    def publish(self, annex_b: bytes, time_s: float, is_keyframe: bool) -> None:
        if is_keyframe:
            self._is_keyframe_requested = False
            self.parameter_sets = annexb.extract_parameter_sets(annex_b, self.codec)
        if not self.viewers:
            return
        ticks = round(time_s * rtp.CLOCK_RATE_HZ)
        payloads = rtp.packetize(self.codec, annexb.split_nal_units(annex_b))
        frame = rtp.RtpFrame(annex_b, payloads, ticks, is_keyframe)
        now_s = time.monotonic()
        for viewer in self.viewers:
            try:
                viewer.send_frame(frame, now_s)
            except Exception as error:  # One viewer's failure must not affect the others.
                log.warning("dropped a %s viewer at %s: %r", viewer.protocol, viewer.host, error)
                self.remove_viewer(viewer)
