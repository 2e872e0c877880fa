"""The detector service: reads frames from the ring, and publishes tracked boxes on the bus."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import grpc
from google.protobuf.text_format import MessageToString
from prometheus_client import Counter, Gauge, Histogram
from pydantic import DirectoryPath, Field

from wingline import clock
from wingline.errors import RefusalError, WinglineError
from wingline.registry import DEFAULT_PORTS
from wingline.runtime.service import OnboardSettings, Port, ServiceLifetime
from wingline.runtime.settings_store import SettingsStore, open_settings_store
from wingline.transport import detector_messages as messages
from wingline.transport.bus import DETECTIONS_TOPIC, POSE_TOPIC, MessageBus
from wingline.transport.frame_ring import FrameRingReader, RingFrame
from wingline.transport.grpc_server import run_grpc_server
from wingline.transport.latest_value import LatestValue
from wingline.transport.metrics import DELAY_BUCKETS_S
from wingline.transport.streamer_messages import parse_geolocation_values, parse_pose_message
from wingline.v1 import bus_pb2, detector_pb2
from wingline.v1.detector_pb2_grpc import DetectorServicer, add_DetectorServicer_to_server
from wingline.vision.backends import BackendName
from wingline.vision.classes import UNCLASSIFIED_NAMES, get_default_classes, split_class_names
from wingline.vision.controller import PipelineController
from wingline.vision.pipeline import DEFAULT_INFERENCE_BUDGET
from wingline.vision.scales import compute_gsd_m

_log = logging.getLogger(__name__)

_RATE_WINDOW_S = 2.0
_MAX_POSE_AGE_S = 2.0
_StoredSettings = detector_pb2.RememberedDetectorSettings

_INFERENCES = Counter("wingline_detector_passes", "Inferences, on a full frame or a tile.")
_TARGETS = Gauge("wingline_detector_targets", "Targets in the latest frame.")
_DELAY = Histogram(
    "wingline_detector_delay_seconds",
    "From a frame's capture until its boxes are published.",
    buckets=DELAY_BUCKETS_S,
)


class Settings(OnboardSettings):
    detector_port: Port = DEFAULT_PORTS["detector_port"]
    model: str | None = None
    """An ONNX file, a TensorRT engine or `motion`. Without one, YOLOv10n is downloaded."""
    models_folder: DirectoryPath | None = None
    """A directory of further models, which clients may select by file name."""
    classes: str = ""
    backend: BackendName = "auto"
    detector_budget: float = Field(DEFAULT_INFERENCE_BUDGET, gt=0, le=1)
    detector_threads: int = Field(1, ge=1)


class _FrameStats(NamedTuple):
    time_s: float
    inference_count: int
    age_ms: float
    target_count: int


def run(
    settings: Settings,
    lifetime: ServiceLifetime,
    max_watchers: int = 16,
    retry_interval_s: float = 60.0,
) -> None:
    """Serve until `lifetime` stops. `retry_interval_s` applies to the default model's download."""
    cv2.setNumThreads(1)  # Its worker threads would spin on the core that the encoder needs.
    host, port = settings.host, settings.detector_port
    with (
        MessageBus(settings.redis_url, "detector") as bus,
        open_settings_store(_StoredSettings, bus, "detector", port) as store,
    ):
        servicer = _Servicer(settings, bus, store, max_watchers)
        with run_grpc_server(
            add_DetectorServicer_to_server,
            servicer,
            detector_pb2.DESCRIPTOR,
            host,
            port,
            max_concurrent_calls=2 * max_watchers,
            get_stall_s=lifetime.get_stall_s,
        ) as bound_port:
            lifetime.ready(detector_port=bound_port)
            download = servicer.controller.download_default_model
            threading.Thread(
                target=download, args=(lifetime.stop, retry_interval_s), daemon=True
            ).start()
            ring = FrameRingReader(settings.frame_ring)
            while not lifetime.stop.is_set():
                lifetime.report_progress()
                servicer.last_iteration_s = time.monotonic()
                if frame := ring.read(timeout_s=0.2):
                    servicer.process_frame(frame)


class _Servicer(DetectorServicer):
    def __init__(
        self,
        settings: Settings,
        bus: MessageBus,
        store: SettingsStore[_StoredSettings],
        max_watchers: int,
    ) -> None:
        self._bus, self._store = bus, store
        self._max_watchers, self._watcher_slots = max_watchers, threading.Semaphore(max_watchers)
        self.controller = controller = PipelineController(
            settings.model,
            split_class_names(settings.classes),
            settings.models_folder,
            settings.detector_budget,
            settings.backend,
            settings.detector_threads,
            on_change=self._save_settings,
        )
        self._last_sequence, self.last_iteration_s = 0, time.monotonic()
        self._latest: LatestValue[bus_pb2.Detections] = LatestValue()
        self._frame_stats: deque[_FrameStats] = deque(maxlen=1000)
        self._pose, self._pose_received_s = bus_pb2.Pose(), 0.0
        bus.subscribe(POSE_TOPIC, self._on_pose)
        stored = store.load_settings()
        if stored and stored.at_start == messages.build_settings_message(
            controller.initial_settings
        ):
            try:
                controller.update_settings(messages.parse_settings_message(stored.latest))
            except WinglineError as error:
                _log.warning("starting without earlier live settings: %s", error)
        if controller.pipeline.network:
            _log.info(
                "running %s on %s", controller.get_settings()["model"], controller.pipeline.backend
            )

    def process_frame(self, frame: RingFrame) -> None:
        controller, previous_count = self.controller, self.controller.pipeline.inference_count
        skipped_count = max(frame.sequence - self._last_sequence - 1, 0)
        self._last_sequence = frame.sequence
        time_s = clock.to_monotonic_ns(frame.capture_time_ns) / 1e9
        controller.pipeline.gsd_m = self._compute_gsd_m(frame)
        if not (
            result := controller.process_frame(frame.gray, frame.to_bgr, time_s, skipped_count)
        ):
            return
        # The fallback to motion misses stationary targets, so its frames are not a search.
        regions = [] if controller.error_message else controller.pipeline.searched_regions
        message = messages.build_detections_message(frame, *result, regions)
        self._bus.publish(DETECTIONS_TOPIC, message)
        self._latest.put(message)
        age_s, target_count = time.monotonic() - time_s, len(message.detections)
        count = controller.pipeline.inference_count - previous_count
        self._frame_stats.append(_FrameStats(time.monotonic(), count, 1000 * age_s, target_count))
        _INFERENCES.inc(count)
        _TARGETS.set(target_count)
        _DELAY.observe(age_s)

    def GetStatus(self, request: object, context: object) -> detector_pb2.DetectorStatus:
        """Respond without taking a lock, so that slow inference does not block the call."""
        now_s, controller = time.monotonic(), self.controller
        recent = [
            stats for stats in self._frame_stats.copy() if now_s - stats.time_s < _RATE_WINDOW_S
        ]
        settings, class_names = controller.get_settings(), controller.pipeline.names
        settings["classes"] = settings["classes"] or get_default_classes(class_names)
        return detector_pb2.DetectorStatus(
            settings=messages.build_settings_message(settings),
            backend=controller.pipeline.backend,
            class_names=[*class_names, *UNCLASSIFIED_NAMES],
            models=sorted(controller.list_models()),
            frames_per_s=len(recent) / _RATE_WINDOW_S,
            passes_per_s=sum(stats.inference_count for stats in recent) / _RATE_WINDOW_S,
            frame_age_ms=recent[-1].age_ms if recent else 0,
            target_count=recent[-1].target_count if recent else 0,
            problem=controller.error_message,
            stalled_s=time.monotonic() - self.last_iteration_s,
        )

    def UpdateSettings(
        self, request: detector_pb2.DetectorSettings, context: object
    ) -> detector_pb2.DetectorStatus:
        self.controller.update_settings(messages.parse_settings_message(request))
        return self.GetStatus(request, context)

    def WatchDetections(
        self, request: object, context: grpc.ServicerContext
    ) -> Iterator[bus_pb2.Detections]:
        if not self._watcher_slots.acquire(blocking=False):
            raise RefusalError(f"the detector is at its limit of {self._max_watchers} watchers")
        try:
            yield from self._latest.iter_updates(context.is_active, last_seen=self._latest.value)
        finally:
            self._watcher_slots.release()

    def _on_pose(self, message: bus_pb2.Pose) -> None:
        self._pose, self._pose_received_s = message, time.monotonic()

    def _compute_gsd_m(self, frame: RingFrame) -> float | None:
        """Take the ground to be level with home. The scales have a margin for a lower one."""
        message, age_s = self._pose, time.monotonic() - self._pose_received_s
        pose, (fov_deg, home_m) = parse_pose_message(message), parse_geolocation_values(message)
        if not (pose and fov_deg) or home_m is None or age_s > _MAX_POSE_AGE_S:
            return None
        frame_size = frame.width_px, frame.height_px
        return compute_gsd_m(pose.altitude_m - home_m, pose.pitch_deg, fov_deg, frame_size)

    def _save_settings(self) -> None:
        initial = messages.build_settings_message(self.controller.initial_settings)
        latest = messages.build_settings_message(self.controller.get_settings())
        self._store.save_settings(_StoredSettings(at_start=initial, latest=latest))
        _log.info("settings: %s", MessageToString(latest, as_one_line=True))
