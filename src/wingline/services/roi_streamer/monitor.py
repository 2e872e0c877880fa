"""The video's Prometheus metrics, and a log line for each state change."""

import logging
import time
from collections.abc import Callable, Mapping

from prometheus_client import Counter, Gauge, Histogram

from wingline.services.roi_streamer.camera import InputFrame
from wingline.streaming.streams import EncodedStream
from wingline.streaming.viewer import Viewer
from wingline.transport.metrics import DELAY_BUCKETS_S
from wingline.v1.streamer_pb2 import StreamerStatus

log = logging.getLogger(__name__)

_DETECTOR_GRACE_PERIOD_S = 15.0

_FRAMES = Counter("wingline_video_frames", "Frames sent, or dropped by rate control.", ["outcome"])
_BYTES = Counter("wingline_video_bytes", "Encoded bytes, counted once for all viewers.")
_DELAY = Histogram(
    "wingline_video_delay_seconds",
    "Time from capture to the end of encoding.",
    buckets=DELAY_BUCKETS_S,
)
_DETECTION_AGE = Gauge("wingline_detection_age_seconds", "Age of the latest detections.")
_VIEWERS = Gauge("wingline_viewers", "Connected viewers.", ["stream"])
_STATUS_GAUGES: dict[Gauge, Callable[[StreamerStatus], float]] = {
    Gauge("wingline_video_bits_per_second", "Mean over 2 s."): lambda s: s.bitrate_bps,
    Gauge("wingline_video_target_bits_per_second", "0 is unlimited."): lambda s: s.target_bps,
    Gauge("wingline_detections_stale", "1 while boxes are stale."): lambda s: s.detections_stale,
    Gauge("wingline_camera_up", "1 while frames arrive."): lambda s: not s.camera_problem,
    Gauge("wingline_recording", "1 while recording."): lambda s: s.settings.recording,
}


class StreamerMonitor:
    def __init__(
        self, streams: Mapping[str, EncodedStream], get_status: Callable[[], StreamerStatus]
    ) -> None:
        self._streams = streams
        self._viewers: dict[Viewer, str] = {}
        self._is_stale = self._is_camera_down = False
        self._grace_deadline_s = time.monotonic() + _DETECTOR_GRACE_PERIOD_S
        for gauge, read in _STATUS_GAUGES.items():
            gauge.set_function(lambda read=read: read(get_status()))  # type: ignore[misc]

    def observe_frame(
        self, frame: InputFrame, sent_bytes: int, is_stale: bool, detection_age_s: float
    ) -> None:
        _FRAMES.labels("sent" if sent_bytes else "left_out").inc()
        _DETECTION_AGE.set(detection_age_s)
        if sent_bytes:
            _BYTES.inc(sent_bytes)
            _DELAY.observe(time.monotonic() - frame.captured_s)
        self._log_camera_change(frame.error_message)
        if not frame.error_message:
            self._log_staleness_change(is_stale)
        self._log_viewer_changes()

    def _log_camera_change(self, error_message: str) -> None:
        if error_message and not self._is_camera_down:
            log.warning("sending a placeholder frame: %s", error_message)
        elif self._is_camera_down and not error_message:
            log.info("the camera has recovered")
        self._is_camera_down = bool(error_message)

    def _log_staleness_change(self, is_stale: bool) -> None:
        if not is_stale:
            self._grace_deadline_s = 0.0
        if is_stale == self._is_stale or time.monotonic() < self._grace_deadline_s:
            return
        self._is_stale = is_stale
        if is_stale:
            log.warning("detections are stale, so the full frame is sent")
        else:
            log.info("detections are fresh again")

    def _log_viewer_changes(self) -> None:
        current = {v: name for name, stream in self._streams.items() for v in stream.viewers}
        for viewer in current.keys() ^ self._viewers.keys():
            event, names = ("joined", current) if viewer in current else ("left", self._viewers)
            change = f"{event} {names[viewer]}"
            log.info("a viewer at %s %s (%s)", viewer.host, change, viewer.protocol)
        self._viewers = current
        for name, stream in self._streams.items():
            _VIEWERS.labels(name).set(len(stream.viewers))
