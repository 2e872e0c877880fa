"""One drone's video for Qt: a thread that receives frames and scales them for display."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import av
from av.video.reformatter import VideoReformatter
from PyQt5.QtCore import QObject, pyqtSignal

from wingline.client.video_receiver import PacketRecorder, Transport, open_video
from wingline.errors import WinglineError
from wingline.link.fleet_budget import VideoPriority
from wingline.station.workers import StreamWatcher
from wingline.video.frame_metadata import FrameInfo
from wingline.vision.capture import redact_url
from wingline.vision.detections import Image

_TRANSIT_WINDOW_FRAMES = 1800


@dataclass(frozen=True)
class ReceivedFrame:
    video_frame: av.VideoFrame
    metadata: FrameInfo | None
    expected_arrival_s: float
    """The `time.monotonic()` at which the frame would have arrived with no queue delay."""
    display_bgra: Image | None

    @property
    def age_s(self) -> float:
        return time.monotonic() - self.expected_arrival_s


class VideoReceiver(QObject, PacketRecorder):
    """`get_source` returns the current RTSP URL and transport; `on_frame` gets frames with SEI."""

    frame_received = pyqtSignal()

    def __init__(
        self,
        get_source: Callable[[], tuple[str, Transport]],
        on_frame: Callable[[av.VideoFrame, FrameInfo], object] = lambda frame, info: None,
    ) -> None:
        super().__init__()
        self._get_source, self._on_frame = get_source, on_frame
        self.priority = VideoPriority.IDLE
        self.latest_frame: ReceivedFrame | None = None
        self.display_size_px: tuple[int, int] | None = None
        """The size of the view that displays this video, if any."""
        self._scaler = VideoReformatter()
        self._watcher = StreamWatcher(self._receive_frames, restart_delay_s=0.3)

    @property
    def error_message(self) -> str:
        return self._watcher.error_message

    def set_priority(self, priority: VideoPriority) -> None:
        """Set this drone's claim on the budget that all receivers share. Thread-safe."""
        self.priority = priority

    def close(self) -> None:
        self._watcher.close()
        self.stop_recording()

    def _receive_frames(self) -> Iterator[None]:
        url, transport = source = self._get_source()
        # The clock offset is unknown, so delay is measured from the minimum transit time.
        transits_s: deque[float] = deque(maxlen=_TRANSIT_WINDOW_FRAMES)
        with open_video(url, transport, lambda: self.priority) as video:
            for frame, info, time_s in video.iter_frames(self.record_frame):
                now_s = time.monotonic()
                transits_s.append(now_s - time_s)
                expected_s = now_s - transits_s[-1] + min(transits_s)
                self.latest_frame = ReceivedFrame(frame, info, expected_s, self._scale_frame(frame))
                if self._get_source() != source:
                    return
                self.frame_received.emit()
                yield
                if info:
                    self._on_frame(frame, info)
        raise WinglineError(f"{redact_url(url)} has ended")

    def _scale_frame(self, frame: av.VideoFrame) -> Image | None:
        if not (size := self.display_size_px):
            return None
        scale = min(size[0] / frame.width, size[1] / frame.height)
        width, height = (max(2, round(side * scale)) for side in (frame.width, frame.height))
        return self._scaler.reformat(frame, width, height, "bgra").to_ndarray()
