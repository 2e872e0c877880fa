"""The latest detections and poses from the bus, matched to the frame being encoded.

All times are on the monotonic clock.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wingline import clock
from wingline.geo.pose import CameraPose
from wingline.transport.bus import DETECTIONS_TOPIC, POSE_TOPIC, MessageBus
from wingline.transport.streamer_messages import (
    parse_detections_message,
    parse_geolocation_values,
    parse_pose_message,
    parse_searched_regions,
)
from wingline.v1 import bus_pb2
from wingline.vision.detections import Detections
from wingline.vision.tiles import SearchedRegion

MAX_DETECTION_AGE_S = 1.0
_MAX_EXTRAPOLATION_S = 0.5  # Beyond this, the last known position is the better estimate.
_MAX_CLASSES = 256
_MAX_POSE_OFFSET_S = 0.3  # A larger time offset would geolocate targets incorrectly.


class PoseSample(NamedTuple):
    time_s: float = -math.inf
    pose: CameraPose | None = None
    fov_deg: float | None = None
    home_elevation_m: float | None = None


@dataclass(frozen=True, eq=False)
class DetectorResult:
    message: bus_pb2.Detections
    detections: Detections
    velocities_px_per_s: NDArray[np.float32]
    captured_s: float

    @property
    def searched_regions(self) -> list[SearchedRegion]:
        return parse_searched_regions(self.message)

    def predict_detections(self, captured_s: float, width: int, height: int) -> Detections | None:
        """Extrapolate the boxes to `captured_s`. Return None if stale or for another frame size."""
        message, age_s = self.message, captured_s - self.captured_s
        is_same_size = (message.frame_width_px, message.frame_height_px) == (width, height)
        if abs(age_s) > MAX_DETECTION_AGE_S or not is_same_size:
            return None
        offsets_px = self.velocities_px_per_s * min(age_s, _MAX_EXTRAPOLATION_S)
        return replace(self.detections, boxes=self.detections.boxes + offsets_px)


class MetadataCache:
    def __init__(self, bus: MessageBus) -> None:
        # The bus threads replace these values atomically, so the encoder thread needs no lock.
        self.class_names: dict[int, str] = {}
        self.on_detections: Callable[[DetectorResult], None] = lambda result: None
        self._on_detections(bus_pb2.Detections())
        self._poses: deque[PoseSample] = deque(maxlen=200)
        bus.subscribe(DETECTIONS_TOPIC, self._on_detections)
        bus.subscribe(POSE_TOPIC, self._on_pose)

    def get_detection_age_s(self, captured_s: float) -> float:
        """Return the age of the latest detections at `captured_s`, or infinity if none exist."""
        return captured_s - self.latest_result.captured_s

    def find_nearest_pose(self, captured_s: float) -> PoseSample:
        """Return the nearest sample, or one with no values if none is within 0.3 s."""
        samples = [PoseSample(), *self._poses.copy()]
        sample = min(samples, key=lambda each: abs(captured_s - each.time_s))
        return sample if abs(captured_s - sample.time_s) <= _MAX_POSE_OFFSET_S else PoseSample()

    def _on_pose(self, message: bus_pb2.Pose) -> None:
        if pose := parse_pose_message(message):
            values = parse_geolocation_values(message)
            time_s = clock.to_monotonic_ns(message.time_ns) / 1e9
            self._poses.append(PoseSample(time_s, pose, *values))

    def _on_detections(self, message: bus_pb2.Detections) -> None:
        class_ids = {name: class_id for class_id, name in self.class_names.items()}
        if len(class_ids) > _MAX_CLASSES:
            class_ids.clear()
        detections, velocities = parse_detections_message(message, class_ids)
        self.class_names = {class_id: name for name, class_id in class_ids.items()}
        time_ns = message.capture_time_ns
        captured_s = clock.to_monotonic_ns(time_ns) / 1e9 if time_ns else -math.inf
        self.latest_result = DetectorResult(message, detections, velocities, captured_s)
        self.on_detections(self.latest_result)
