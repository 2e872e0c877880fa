"""The connection between an encoder and a stream's viewers."""

import asyncio
import math
from collections.abc import Callable

import av

from wingline.streaming.streams import EncodedStream
from wingline.video.encoder import EncodedFrame, RoiEncoder
from wingline.video.frame_metadata import FrameInfo


class StreamPublisher:
    """Encodes on the caller's thread, and publishes the result on the viewers' event loop."""

    def __init__(
        self, stream: EncodedStream, loop: asyncio.AbstractEventLoop, rate_fps: float
    ) -> None:
        self.stream = stream
        stream.rate_fps = rate_fps
        self.encoder = RoiEncoder(rate_fps, stream.codec)
        self.max_bitrate_bps = math.inf
        """The encoder's limit, unless a viewer's budget is lower."""
        self._loop = loop

    def set_frame_rate(self, rate_fps: float) -> None:
        """Replace the encoder if `rate_fps` changed, as it can each time a camera is opened."""
        if rate_fps != self.stream.rate_fps:
            self.encoder, self.stream.rate_fps = RoiEncoder(rate_fps, self.stream.codec), rate_fps

    def publish_frame(
        self,
        image: av.VideoFrame,
        time_s: float,
        info: FrameInfo,
        is_loss_measured: Callable[[], bool] = lambda: False,
    ) -> EncodedFrame | None:
        """Encode and publish `image`. Return None if rate control drops the frame."""
        self.encoder.mode = info.mode
        self.encoder.is_refresh_enabled = self.stream.needs_refresh
        if self.stream.consume_keyframe_request():
            self.encoder.request_keyframe()
        # Read after the request, so that both apply to a new viewer's first keyframe.
        self.encoder.is_loss_measured = is_loss_measured()
        target_bps = min(self.max_bitrate_bps, self.stream.max_video_bps)
        self.encoder.target_bps = target_bps if math.isfinite(target_bps) else None
        frame = self.encoder.encode(
            image,
            time_s,
            info.detections,
            captured_s=info.captured_s,
            pose=info.pose,
            stale=info.stale,
            class_names=info.class_names,
            fov_deg=info.fov_deg,
            ground_elevation_m=info.ground_elevation_m,
        )
        if frame:
            self._loop.call_soon_threadsafe(
                self.stream.publish, frame.data, frame.time_s, frame.is_keyframe
            )
        return frame
