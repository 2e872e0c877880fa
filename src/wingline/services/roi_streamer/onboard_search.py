"""Makes sightings from the detector's boxes and the original frames, on a worker thread."""

import logging
import math
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import av

from wingline.errors import WinglineError
from wingline.fleet.geolocation import build_ground_model, compute_center_elevation_m
from wingline.fleet.incident.database import DiskFullError
from wingline.fleet.search_recorder import SearchRecorder
from wingline.geo.pose import CameraPose
from wingline.services.roi_streamer.camera import InputFrame
from wingline.services.roi_streamer.metadata_cache import DetectorResult, MetadataCache
from wingline.services.roi_streamer.sighting_store import SightingStore
from wingline.streaming.background_worker import BackgroundWorker
from wingline.video.frame_metadata import EncodingMode, FrameInfo
from wingline.vision.detections import Detections
from wingline.vision.tiles import SearchedRegion

log = logging.getLogger(__name__)

_MAX_HISTORY_S = 3.0
_MAX_HISTORY_BYTES = 2**28
_MAX_QUEUED_FRAMES = 16
_IDLE_INTERVAL_S = 1.0
_DETECTOR_TIMEOUT_S = 5.0
_TERRAIN_INTERVAL_S = 0.5
_PRUNE_INTERVAL_S = 5.0


class _Observation(NamedTuple):
    info: FrameInfo
    image: av.VideoFrame
    searched_regions: Sequence[SearchedRegion]


class OnboardSearch:
    """Works on the monotonic clock, so that a step of the system's clock splits no track."""

    def __init__(self, store: SightingStore, metadata: MetadataCache) -> None:
        self.store = store
        self.last_pose: CameraPose | None = None
        self.terrain_elevation_m: float | None = None
        """At the center of the frame, if the terrain covers the drone."""
        self.is_clock_set = False
        self._metadata = metadata
        self._recorder = SearchRecorder(
            store.log, None, save_frame=lambda time_s, bgr: store.save_frame(bgr)
        )
        self._recorder.time_offset_s = time.time() - time.monotonic()
        database = store.log.database
        self._first_sequence = database.get_meta("uncorrected_after", store.log.get_last_sequence())
        with suppress(WinglineError):
            database.run_transaction(
                lambda: database.set_meta("uncorrected_after", self._first_sequence), True
            )
        self._recorder.add_event(time.monotonic(), "started", "the roi-streamer started")
        self._write_error_message = ""
        self._frames: deque[InputFrame] = deque()
        self._detected_s = self._submitted_s = self._terrain_s = self._pruned_s = -math.inf
        self._detected_capture_s = -math.inf
        self._is_detector_running = False
        self._worker = BackgroundWorker("sightings", self._process_observation, _MAX_QUEUED_FRAMES)
        metadata.on_detections = self._on_detections

    @property
    def error_message(self) -> str:
        return self._write_error_message or self.store.error_message

    def submit_frame(self, frame: InputFrame) -> None:
        """Keep `frame` until the detector has reported on it or on a later one."""
        frames, now_s = self._frames, time.monotonic()
        frames.append(frame)
        is_expected = now_s - self._detected_s < _DETECTOR_TIMEOUT_S
        max_count = _MAX_HISTORY_BYTES / (1.5 * frame.image.width * frame.image.height)
        while len(frames) > 1 and (
            len(frames) > max_count * is_expected
            or not 0 <= frame.captured_s - frames[0].captured_s < _MAX_HISTORY_S
            or frames[0].captured_s < self._detected_capture_s <= frame.captured_s
        ):
            frames.popleft()
        # Without detections, the track and the pending records are still written.
        if now_s - self._submitted_s > _IDLE_INTERVAL_S:
            self._submit_observation(frame, None, ())

    def get_time_s(self) -> float:
        """Return the Unix time that a record made now would have."""
        return time.monotonic() + self._recorder.time_offset_s

    def set_clock(self, offset_s: float) -> None:
        """Correct all records since the last correction, once. None of them has been forwarded."""
        database = self.store.log.database

        def write() -> None:
            if offset_s:
                sql = "UPDATE records SET time_s = max(time_s + ?, 0) WHERE sequence > ?"
                database.execute(sql, offset_s, self._first_sequence)
            database.execute("DELETE FROM meta WHERE key = 'uncorrected_after'")

        with database.lock:
            if not self.is_clock_set:
                with suppress(DiskFullError):  # A wrong time must not prevent forwarding.
                    database.run_transaction(write, use_reserve=True)
                self._recorder.time_offset_s += offset_s
                self.is_clock_set = True

    def set_min_crop_time_s(self, time_s: float) -> None:
        self._recorder.min_crop_time_s = max(self._recorder.min_crop_time_s, time_s)

    def close(self) -> None:
        self._worker.close()
        try:
            self._recorder.close()
        except WinglineError as error:
            log.error("the last sightings are lost: %s", error)

    def _on_detections(self, result: DetectorResult) -> None:
        self._detected_s, self._detected_capture_s = time.monotonic(), result.captured_s
        frames = self._frames.copy()
        frame = min(frames, key=lambda each: abs(each.captured_s - result.captured_s), default=None)
        if frame and not frame.error_message:
            # It is the detector's own frame, unless the detector is slower than the history.
            image = frame.image
            detections = result.predict_detections(frame.captured_s, image.width, image.height)
            if detections is not None:
                self._submit_observation(frame, detections, result.searched_regions)

    def _submit_observation(
        self, frame: InputFrame, detections: Detections | None, regions: Sequence[SearchedRegion]
    ) -> None:
        self._submitted_s = time.monotonic()
        sample = self._metadata.find_nearest_pose(frame.captured_s)
        info = FrameInfo(
            captured_s=frame.captured_s,
            mode=EncodingMode.FULL,
            detections=Detections.create_empty() if detections is None else detections,
            class_names=self._metadata.class_names,
            stale=detections is None,
            pose=sample.pose,
            fov_deg=sample.fov_deg,
            ground_elevation_m=sample.home_elevation_m,
        )
        self._worker.submit(_Observation(info, frame.image, regions))

    def _process_observation(self, observation: _Observation) -> None:
        info, recorder, now_s = observation.info, self._recorder, time.monotonic()
        recorder.terrains = self.store.terrains
        if self._is_detector_running != (now_s - self._detected_s < _DETECTOR_TIMEOUT_S):
            self._is_detector_running = not self._is_detector_running
            text = "detections arrive" if self._is_detector_running else "no ground is searched"
            recorder.add_event(
                now_s, f"detector {'up' if self._is_detector_running else 'down'}", text
            )
        if info.pose and abs(info.pose.latitude_deg) <= 90:
            self.last_pose = info.pose
            if recorder.terrains and now_s - self._terrain_s > _TERRAIN_INTERVAL_S:
                self._terrain_s = now_s
                ground = build_ground_model(info.pose, recorder.terrains, None)
                self.terrain_elevation_m = (
                    compute_center_elevation_m(info.pose, ground) if ground else None
                )
        try:
            image = observation.image
            info = replace(
                info, detections=info.detections.clip_to_frame(image.width, image.height)
            )
            recorder.observe(info, image, searched_regions=observation.searched_regions)
            self._write_error_message = ""
            if now_s - self._pruned_s > _PRUNE_INTERVAL_S:
                self._pruned_s = now_s
                self.store.enforce_record_limit()
        except WinglineError as error:
            if not self._write_error_message:
                log.error("sightings are waiting in memory: %s", error)
            self._write_error_message = str(error)
            if isinstance(error, DiskFullError):
                self.store.free_space()
