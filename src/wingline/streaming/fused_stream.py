"""The fused stream: full frames as H.264, for players that do not implement fusion."""

import time
from collections.abc import Callable
from dataclasses import replace

import av

from wingline.streaming.background_worker import BackgroundWorker
from wingline.streaming.publisher import StreamPublisher
from wingline.video.access_units import open_decoder
from wingline.video.encoder import EncodedFrame
from wingline.video.frame_metadata import EncodingMode, FrameInfo
from wingline.video.fusion import Fuser
from wingline.video.sei import InfoReader
from wingline.vision.detections import Detections

_MAX_UNDECODED_FRAMES = _MAX_UNENCODED_FRAMES = 15


class FusedStream:
    """Encodes fused frames while there is a viewer, dropping those that arrive too fast.

    Frames may queue for the encoder until its queue has not been empty for `max_burst_s`.
    """

    def __init__(self, publisher: StreamPublisher, max_burst_s: float = 0) -> None:
        self.publisher = publisher
        self._max_burst_s, self._empty_s = max_burst_s, 0.0
        self._encode_worker = BackgroundWorker[tuple[av.VideoFrame, float, FrameInfo]](
            "fused encoder", lambda item: publisher.publish_frame(*item), _MAX_UNENCODED_FRAMES
        )

    def submit_frame(self, image: av.VideoFrame, time_s: float, info: FrameInfo | None) -> None:
        now_s = time.monotonic()
        if self._encode_worker.is_empty:
            self._empty_s = now_s
        if self.publisher.stream.viewers and now_s - self._empty_s <= self._max_burst_s:
            info = info or FrameInfo(time.time(), EncodingMode.FULL, Detections.create_empty())
            self._encode_worker.submit((image, time_s, replace(info, mode=EncodingMode.FULL)))

    def close(self) -> None:
        self._encode_worker.close()


class OnboardFusion:
    """Decodes and fuses the transmitted frames on board, while `fused` has a viewer."""

    def __init__(self, publisher: StreamPublisher, request_keyframe: Callable[[], None]) -> None:
        self.fused_stream = FusedStream(publisher)
        self._request_keyframe = request_keyframe
        self._is_synchronized = False
        self._reader, self._fuser = InfoReader(), Fuser()
        self._decoder: av.VideoCodecContext | None = None
        self._decode_worker = BackgroundWorker("fusion", self._decode_frame, _MAX_UNDECODED_FRAMES)

    def submit_frame(self, frame: EncodedFrame, rate_fps: float) -> None:
        self.fused_stream.publisher.set_frame_rate(rate_fps)
        if not self.fused_stream.publisher.stream.viewers:
            self._is_synchronized = False
        elif self._is_synchronized or frame.is_keyframe:
            self._is_synchronized = self._decode_worker.submit(frame)
        else:
            self._request_keyframe()

    def close(self) -> None:
        self._decode_worker.close()
        self.fused_stream.close()

    def _decode_frame(self, frame: EncodedFrame) -> None:
        if self._decoder is None:
            self._decoder = open_decoder(frame.codec)
        for decoded in self._decoder.decode(av.Packet(frame.data)):
            info = self._reader.read(decoded)
            self.fused_stream.submit_frame(self._fuser.fuse(decoded, info), frame.time_s, info)
