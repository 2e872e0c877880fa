"""The per-frame path from the camera to the viewers, with its settings and status."""

import asyncio
import copy
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path

from google.protobuf.text_format import MessageToString

from wingline import clock
from wingline.errors import InputError, WinglineError
from wingline.runtime.settings_store import SettingsStore
from wingline.services.roi_streamer.bitrate_control import BitrateControlLoop, ForwardingBacklog
from wingline.services.roi_streamer.camera import CameraInput
from wingline.services.roi_streamer.frame_limiter import FrameLimiter, validate_frame_limits
from wingline.services.roi_streamer.metadata_cache import MetadataCache
from wingline.services.roi_streamer.monitor import StreamerMonitor
from wingline.services.roi_streamer.onboard_search import OnboardSearch
from wingline.services.roi_streamer.recording import BackgroundRecorder
from wingline.services.roi_streamer.savings_meter import SavingsMeter
from wingline.services.roi_streamer.sighting_store import SightingStore
from wingline.services.roi_streamer.sources import resolve_camera_setting
from wingline.streaming.fused_stream import OnboardFusion
from wingline.streaming.publisher import StreamPublisher
from wingline.streaming.streams import EncodedStream
from wingline.transport.bus import LINK_ESTIMATE_TOPIC, MessageBus
from wingline.transport.streamer_messages import ENCODING_MODES
from wingline.v1.streamer_pb2 import VIDEO_MODE_LIVE, StreamerSettings, StreamerStatus
from wingline.video.frame_metadata import EncodingMode, FrameInfo
from wingline.vision.capture import check_source, redact_url

log = logging.getLogger(__name__)

MIN_BITRATE_LIMIT_BPS = 20_000
_RATE_WINDOW_S = 2.0


class StreamerPipeline:
    """`process_next_frame` runs on one thread; `configure` and `get_status` are thread-safe."""

    def __init__(
        self,
        camera: CameraInput,
        bus: MessageBus,
        settings_store: SettingsStore[StreamerSettings],
        streams: Mapping[str, EncodedStream],
        loop: asyncio.AbstractEventLoop,
        recording_directory: Path,
        sighting_store: SightingStore,
    ) -> None:
        self._camera = camera
        self._settings_store = settings_store
        self._streams = streams
        self._recording_directory = recording_directory
        self._metadata = MetadataCache(bus)
        self.search = OnboardSearch(sighting_store, self._metadata)
        self.backlog = ForwardingBacklog()
        self._publisher = StreamPublisher(streams["roi"], loop, camera.source.rate_fps)
        fused = StreamPublisher(streams["fused"], loop, camera.source.rate_fps)
        self._fusion = OnboardFusion(fused, streams["roi"].request_keyframe)
        self._savings_meter = SavingsMeter()
        self._limiter = FrameLimiter()
        self._bitrate_control = BitrateControlLoop([self._publisher, fused], loop, self.backlog)
        bus.subscribe(LINK_ESTIMATE_TOPIC, self._bitrate_control.on_link_estimate)
        self._settings = StreamerSettings(mode=VIDEO_MODE_LIVE, recording=False, max_bitrate_bps=0)
        self._settings_lock = threading.Lock()
        self._recorder: BackgroundRecorder | None = None
        self._frame_status = StreamerStatus(camera_problem="the camera is starting")
        self._last_iteration_s = time.monotonic()
        # Per frame: the send time, whether it came from the camera, and the encoded bytes.
        self._samples: deque[tuple[float, bool, int]] = deque(maxlen=1000)
        self._monitor = StreamerMonitor(streams, lambda: self.get_status(compare=False))

    def process_next_frame(self) -> None:
        self._last_iteration_s = time.monotonic()
        if (frame := self._camera.read()) is None:
            return
        image, captured_s, is_captured = frame.image, frame.captured_s, not frame.error_message
        self.search.submit_frame(frame)
        settings, camera_fps = self._settings, self._camera.source.rate_fps
        if not self._limiter.accept_frame(frame.time_s, settings.max_fps):
            self._samples.append((time.monotonic(), is_captured, 0))
            return
        predicted = None
        if is_captured:
            result = self._metadata.latest_result
            predicted = result.predict_detections(captured_s, image.width, image.height)
        image, detections = self._limiter.downscale_frame(image, predicted, settings.max_height_px)
        sample, terrain_m = (
            self._metadata.find_nearest_pose(captured_s),
            self.search.terrain_elevation_m,
        )
        info = FrameInfo(
            captured_s=clock.to_unix_s(captured_s),
            mode=ENCODING_MODES[settings.mode],
            detections=detections,
            class_names=self._metadata.class_names,
            stale=predicted is None,
            pose=sample.pose,
            fov_deg=sample.fov_deg,
            ground_elevation_m=sample.home_elevation_m if terrain_m is None else terrain_m,
        )
        rate_fps = min(camera_fps, settings.max_fps or camera_fps)
        self._publisher.set_frame_rate(rate_fps)
        encoded = self._publisher.publish_frame(image, frame.time_s, info, self._has_consumer)
        sent_bytes = len(encoded.data) if encoded else 0
        if encoded:
            self._fusion.submit_frame(encoded, rate_fps)
            if self._recorder and self._settings.recording:
                self._recorder.submit_frame(encoded, self.search.store.terrain_grid)
        self._savings_meter.submit_frame(image, frame.time_s, sent_bytes, rate_fps)
        self._samples.append((time.monotonic(), is_captured, sent_bytes))
        self._frame_status = StreamerStatus(
            width_px=image.width,
            height_px=image.height,
            targets=len(detections),
            detections_stale=info.stale,
            camera_problem=frame.error_message,
        )
        detection_age_s = self._metadata.get_detection_age_s(captured_s)
        self._monitor.observe_frame(frame, sent_bytes, info.stale, detection_age_s)

    def _has_consumer(self) -> bool:
        has_viewer = any(stream.viewers for stream in self._streams.values())
        return has_viewer or self._settings.recording or self._savings_meter.is_active

    def configure(self, update: StreamerSettings) -> StreamerSettings:
        """Apply all the fields of `update` or none, and return the resulting settings."""
        with self._settings_lock:
            self._apply_settings(update)
            return self._save_settings()

    def _save_settings(self) -> StreamerSettings:
        self._settings_store.save_settings(self._settings)
        redacted = _redact_settings(self._settings)
        log.info("settings: %s", MessageToString(redacted, as_one_line=True))
        return redacted

    def _apply_settings(self, update: StreamerSettings) -> None:
        settings = self._get_settings()
        was_recording = settings.recording
        settings.MergeFrom(update)
        if settings.mode not in ENCODING_MODES:
            raise InputError(f"mode={settings.mode} is not one of {', '.join(EncodingMode)}")
        max_bitrate_bps = settings.max_bitrate_bps
        if max_bitrate_bps != 0 and not MIN_BITRATE_LIMIT_BPS <= max_bitrate_bps < math.inf:
            raise InputError(f"{max_bitrate_bps=:g} must be 0, or at least {MIN_BITRATE_LIMIT_BPS}")
        validate_frame_limits(settings.max_height_px, settings.max_fps)
        source = resolve_camera_setting(settings.camera)
        if source and update.camera:
            check_source(source)
        is_starting = settings.recording and not was_recording
        new_recorder = BackgroundRecorder(self._recording_directory) if is_starting else None
        is_stopping = self._settings.recording and (is_starting or not settings.recording)
        old_recorder, self._recorder = self._recorder, new_recorder or self._recorder
        self._settings = settings
        self._camera.switch_source(source)
        self._bitrate_control.max_bitrate_bps = max_bitrate_bps or None
        if is_starting:
            self._publisher.encoder.request_keyframe()
        if old_recorder and is_stopping:
            old_recorder.close()

    def restore_settings(self, settings: StreamerSettings) -> None:
        """Apply `settings` from before a restart, skipping the fields that are no longer valid."""
        with self._settings_lock:
            for field, value in settings.ListFields():
                try:
                    self._apply_settings(StreamerSettings(**{field.name: value}))
                except WinglineError as error:
                    log.warning("could not restore %s: %s", field.name, error)
            if settings.ListFields():
                self._save_settings()

    def get_status(self, compare: bool) -> StreamerStatus:
        since_s = time.monotonic() - _RATE_WINDOW_S
        samples = [row for row in self._samples.copy() if row[0] > since_s]
        recorder = self._recorder
        status = StreamerStatus(
            settings=_redact_settings(self._get_settings()),
            codec=self._publisher.stream.codec,
            camera_fps=sum(is_captured for _, is_captured, _ in samples) / _RATE_WINDOW_S,
            sent_fps=sum(size > 0 for _, _, size in samples) / _RATE_WINDOW_S,
            bitrate_bps=8 * sum(size for _, _, size in samples) / _RATE_WINDOW_S,
            target_bps=self._bitrate_control.target_bps,
            rung=self._publisher.encoder.degradation_level,
            refreshing=self._publisher.stream.needs_refresh,
            recording_name=recorder.path.name if recorder else "",
            recording_problem=recorder.error_message if recorder else "",
            comparison=self._savings_meter.poll_result() if compare else None,
            stalled_s=time.monotonic() - self._last_iteration_s,
            ring_problem=self._camera.ring_error_message,
            sightings_problem=self.search.error_message,
        )
        status.MergeFrom(self._frame_status)
        for name, stream in self._streams.items():
            for viewer in stream.viewers:
                entry = status.viewers.add(
                    stream=name,
                    protocol=viewer.protocol,
                    host=viewer.host,
                    frames_sent=viewer.frames_sent,
                    frames_skipped=viewer.frames_skipped,
                )
                if viewer.has_end_to_end_feedback:
                    entry.queue_delay_ms = 1000 * viewer.last_feedback.queue_delay_s
                    entry.loss_fraction = viewer.last_feedback.loss_fraction
        return status

    def close(self) -> None:
        self.search.close()
        self._fusion.close()
        self._savings_meter.close()
        if self._recorder and self._settings.recording:
            self._recorder.close()

    def _get_settings(self) -> StreamerSettings:
        settings = copy.deepcopy(self._settings)
        if self._recorder and self._recorder.error_message:
            settings.recording = False
        return settings


def _redact_settings(settings: StreamerSettings) -> StreamerSettings:
    redacted = copy.deepcopy(settings)
    if settings.camera:
        redacted.camera = redact_url(settings.camera)
    return redacted
