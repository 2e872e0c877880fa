"""The video pipeline: tiled inference within a time budget, motion detection and tracking."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import count
from math import inf, log
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field, model_validator

from wingline.errors import InputError
from wingline.files import StrPath
from wingline.settings import StrictModel
from wingline.vision.anomalies import detect_anomalies, merge_anomalies
from wingline.vision.calibration import DEFAULT_CONFIDENCE, ScoreCalibration, TrainingInfo
from wingline.vision.camera_motion import estimate_camera_motion
from wingline.vision.classes import (
    MOTION_NAME,
    UNCLASSIFIED_NAMES,
    apply_implied_classes,
    get_default_classes,
    resolve_class_ids,
)
from wingline.vision.detections import (
    ANOMALY_CLASS_ID,
    Detections,
    Image,
    compute_box_sizes,
    convert_to_bgr,
)
from wingline.vision.fusion import fuse_passes
from wingline.vision.inference import DetectionNetwork
from wingline.vision.motion import MotionDetector
from wingline.vision.scales import MAX_VIDEO_SCALE
from wingline.vision.scheduler import RegionScheduler
from wingline.vision.stationary import StationaryClassifier
from wingline.vision.tiles import SearchedRegion
from wingline.vision.tracker import ObjectTracker

DEFAULT_INFERENCE_BUDGET = 0.25
"""Seconds of inference per second of video."""
NOMINAL_PASS_TIME_S = 0.02
"""What a 384x640 pass is charged to the budget unless the video is live: YOLOv10n's on one core."""

_NOMINAL_PIXEL_COUNT = 384 * 640
# The finest level has at most as many tiles as there are passes in this time, within these limits.
_SWEEP_TIME_S, _TILE_COUNT_LIMITS = 2.0, (4, 64)
_REPLAN_SCALE_RATIO = 1.25
_ANOMALY_PIXEL_RATE_HZ, _MAX_ANOMALY_RATE_HZ = 2e6, 4.0
_ANOMALY_SCALE = (
    10.0  # The tracker weighs a pass by its scale, and any size of anomaly counts fully.
)
_MAX_WORKING_SIDE_PX = 640
_SCENE_CUT_CORRELATION = 0.5
_MAX_FRAME_GAP_S = 3.0
_FULL_RANGE_LUT = np.interp(range(256), (16, 235), (0, 255)).round().astype(np.uint8)
# Fractions of the frame. A network rarely misses a large target, so motion adds only small ones.
_MAX_BLOB_SIZE, _MAX_BLOB_SIZE_WITH_NETWORK = 0.4, 0.15


class DetectionFilter(StrictModel):
    """Selects the targets to report. It can be replaced between frames."""

    classes: Annotated[tuple[str, ...], Field(max_length=2000)] = ()
    """Class names. If empty, the model's default classes apply."""
    confidence: Annotated[float, Field(ge=0.01, le=1)] = DEFAULT_CONFIDENCE
    """The calibrated confidence that confirms a track. A lower one needs motion too."""
    min_size_px: Annotated[float, Field(ge=0)] = 0
    max_size_px: Annotated[float, Field(ge=0)] = 0
    """Limits on a box's longer side; 0 disables a limit."""

    @model_validator(mode="after")
    def _check_size_range(self) -> DetectionFilter:
        if 0 < (maximum := self.max_size_px) < self.min_size_px:
            raise ValueError(f"max_size_px={maximum:g} is below min_size_px={self.min_size_px:g}")
        return self


class Pipeline:
    """Detects and tracks targets in the consecutive frames of one video. It is not thread-safe.

    With `live`, the number of passes follows their measured time. Otherwise it follows only
    `budget` and the frames' times, so the boxes do not depend on the machine's speed or load.

    >>> pipeline = Pipeline("motion")
    >>> len(pipeline.process(np.zeros((720, 1280, 3), np.uint8), time_s=0.0))
    0
    """

    def __init__(
        self,
        model: StrPath | None = None,
        detection_filter: DetectionFilter | None = None,
        *,
        budget: float = DEFAULT_INFERENCE_BUDGET,
        backend: str = "auto",
        threads: int = 1,
        live: bool = False,
    ) -> None:
        if not budget > 0:
            raise InputError(f"budget={budget} must be above 0")
        self.budget, self.inference_count = budget, 0
        self.gsd_m: float | None = None
        """The metres that a pixel covers, if known. It sets the scale of the tiles."""
        self._is_live = live
        self.searched_regions: list[SearchedRegion] = []
        """Those of the last frame. With a network, motion detection does not count."""
        calibration, ids = ScoreCalibration((), TrainingInfo(), is_nms_free=False), count(1)
        self._tracker = ObjectTracker(calibration, ids)
        # Its own tracker, so that a pass of one kind is no miss for a track of the other.
        self._anomaly_tracker, self._next_anomaly_search_s = ObjectTracker(calibration, ids), -inf
        self._stationary_classifier = StationaryClassifier()
        self._scheduler: RegionScheduler | None = None
        self._plan = (1.0, 0)
        self._frame_shape: tuple[int, ...] = ()
        self._gray: Image = np.zeros((0, 0), np.uint8)
        self._time_s = 0.0
        self._class_ids: list[int] = []
        self.network: DetectionNetwork | None = None
        if model not in UNCLASSIFIED_NAMES:
            self.network = DetectionNetwork(model, backend, threads, widescreen=True)
        detection_filter = detection_filter or DetectionFilter()
        classes = apply_implied_classes(detection_filter.classes, model)
        self.configure(self.network, detection_filter.model_copy(update={"classes": classes}))

    @property
    def names(self) -> tuple[str, ...]:
        return self.network.info.class_names if self.network else ()

    @property
    def backend(self) -> str:
        return self.network.info.label if self.network else MOTION_NAME

    def configure(self, network: DetectionNetwork | None, new_filter: DetectionFilter) -> None:
        """Replace the network and the filter. On an error, neither changes."""
        names = network.info.class_names if network else ()
        class_ids = resolve_class_ids(names, new_filter.classes or get_default_classes(names))
        if network is not self.network or class_ids != self._class_ids:
            self._frame_shape = ()  # The next frame resets the tracker.
        self.network, self.detection_filter, self._class_ids = network, new_filter, class_ids
        for tracker in (self._tracker, self._anomaly_tracker):
            tracker.confidence_threshold = new_filter.confidence
        if network:
            self._tracker.calibration = network.calibration

    def process(self, bgr: Image, time_s: float, skipped: int = 0) -> Detections:
        """Return the targets in the next frame, captured at `time_s` on any monotonic clock.

        `skipped` counts the frames dropped since the last call. They add no inference budget, so
        overload also lowers the inference rate.
        """
        bgr = convert_to_bgr(bgr)
        gray = _downscale_frame(cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY))
        return self._process_frame(bgr.shape[:2], gray, lambda: bgr, time_s, skipped)

    def process_luma(
        self, luma: Image, get_bgr: Callable[[], Image], time_s: float, skipped: int = 0
    ) -> Detections:
        """Process a limited-range luma plane, and call `get_bgr` only if inference runs on it."""
        gray = cv2.LUT(_downscale_frame(luma), _FULL_RANGE_LUT)
        return self._process_frame(luma.shape, gray, cache(get_bgr), time_s, skipped)

    def _process_frame(
        self,
        shape: tuple[int, ...],
        gray: Image,
        get_bgr: Callable[[], Image],
        time_s: float,
        skipped: int,
    ) -> Detections:
        tracker, network, limits = self._tracker, self.network, self.detection_filter
        full_frame, scale = (0, 0, shape[1], shape[0]), _compute_working_scale(shape)
        self._advance_tracks(shape, gray, time_s)
        if (moving := self._motion_detector.update(gray, time_s)) is not None:
            boxes, velocities = moving.boxes / scale, moving.velocities / scale
            tracker.observe_motion(replace(moving, boxes=boxes, velocities=velocities))
        is_motion_search = moving is not None and not network
        self.searched_regions = [SearchedRegion(full_frame, scale)] if is_motion_search else []
        if network:
            self.searched_regions = self._select_passes(network, shape, time_s, skipped)
            if self.searched_regions:
                self._run_passes(network, get_bgr(), self.searched_regions)
        targets = tracker.finalize_frame(full_frame)
        if ANOMALY_CLASS_ID in self._class_ids:
            targets = targets[np.isin(targets.class_ids, self._class_ids)]
            targets = merge_anomalies(targets, self._track_anomalies(shape, get_bgr, time_s))
        targets = self._stationary_classifier.update(targets, time_s)
        sides = compute_box_sizes(targets.boxes).max(axis=1)
        is_in_range = (sides >= limits.min_size_px) & (sides <= (limits.max_size_px or np.inf))
        return targets[is_in_range & np.isin(targets.class_ids, self._class_ids)]

    def _track_anomalies(
        self, shape: tuple[int, ...], get_bgr: Callable[[], Image], time_s: float
    ) -> Detections:
        """Search the frame if that is due, at a rate that bounds the cost for large frames."""
        tracker, frame = self._anomaly_tracker, (0, 0, shape[1], shape[0])
        if time_s >= self._next_anomaly_search_s:
            rate_hz = np.clip(
                _ANOMALY_PIXEL_RATE_HZ / (shape[0] * shape[1]), 1, _MAX_ANOMALY_RATE_HZ
            )
            self._next_anomaly_search_s = time_s + 1 / float(rate_hz)
            tracker.observe_detections(
                detect_anomalies(get_bgr()), SearchedRegion(frame, _ANOMALY_SCALE), frame
            )
        return tracker.finalize_frame(frame)

    def _select_passes(
        self, network: DetectionNetwork, shape: tuple[int, ...], time_s: float, skipped: int
    ) -> list[SearchedRegion]:
        pixel_count = network.info.input_height_px * network.info.input_width_px
        nominal_time_s = NOMINAL_PASS_TIME_S * pixel_count / _NOMINAL_PIXEL_COUNT
        rate_hz = self.budget / (network.min_inference_time_s if self._is_live else nominal_time_s)
        scale = network.select_max_scale(MAX_VIDEO_SCALE, self._class_ids, self.gsd_m)
        plan = scale, int(np.clip(_SWEEP_TIME_S * rate_hz, *_TILE_COUNT_LIMITS))
        if not self._scheduler:
            self._scheduler, self._plan = RegionScheduler(network.plan_levels(shape, *plan)), plan
        elif np.abs(np.log(np.divide(plan, self._plan))).max() > log(_REPLAN_SCALE_RATIO):
            self._scheduler.set_levels(network.plan_levels(shape, *plan))
            self._plan = plan
        targets, crop_target = self._tracker.confirmed_boxes, self._tracker.select_priority_box()
        return self._scheduler.select_regions(time_s, rate_hz / (1 + skipped), targets, crop_target)

    def _run_passes(
        self, network: DetectionNetwork, bgr: Image, passes: list[SearchedRegion]
    ) -> None:
        class_ids, full_frame = self._class_ids, (0, 0, bgr.shape[1], bgr.shape[0])
        parts = network.collect_evidence(bgr, passes, self.detection_filter.confidence, class_ids)
        for part, searched in zip(parts, passes, strict=True):
            detections = fuse_passes([part], [searched], network.calibration, class_ids)
            self._tracker.observe_detections(detections, searched, full_frame)
        self.inference_count += len(passes)

    def _advance_tracks(self, shape: tuple[int, ...], gray: Image, time_s: float) -> None:
        """Propagate the tracks to this frame, or reset all state if it starts a new scene."""
        is_next = shape == self._frame_shape and abs(time_s - self._time_s) <= _MAX_FRAME_GAP_S
        motion = estimate_camera_motion(self._gray, gray) if is_next else None
        if is_next and (motion is not None or _is_same_scene(self._gray, gray)):
            motion, scale = (
                np.eye(2, 3) if motion is None else motion,
                _compute_working_scale(shape),
            )
            self._tracker.predict_tracks(self._gray, gray, scale, motion, time_s)
            if ANOMALY_CLASS_ID in self._class_ids:
                self._anomaly_tracker.predict_tracks(self._gray, gray, scale, motion, time_s)
            if self._scheduler:
                self._scheduler.move_ground(motion / [1, 1, scale])
        else:
            self._tracker.reset(time_s)
            self._anomaly_tracker.reset(time_s)
            self._next_anomaly_search_s = -inf
            max_blob_size = _MAX_BLOB_SIZE_WITH_NETWORK if self.network else _MAX_BLOB_SIZE
            self._motion_detector, self._scheduler = MotionDetector(max_blob_size), None
        self._frame_shape, self._gray, self._time_s = shape, gray, time_s


def _compute_working_scale(shape: tuple[int, ...]) -> float:
    return min(1.0, _MAX_WORKING_SIDE_PX / max(shape))


def _downscale_frame(gray: Image) -> Image:
    """Reduce the frame to a size at which optical flow and differencing are cheap."""
    size = [max(1, round(side * _compute_working_scale(gray.shape))) for side in gray.shape[::-1]]
    while max(gray.shape) > 2 * _MAX_WORKING_SIDE_PX:
        gray = cv2.pyrDown(gray)
    return cv2.resize(gray, size)


def _is_same_scene(previous: Image, current: Image) -> bool:
    """Distinguish featureless frames (water, fog, motion blur) from a cut, by their thumbnails."""
    first, second = (
        cv2.resize(gray, (16, 9), interpolation=cv2.INTER_AREA).astype(float)
        for gray in (previous, current)
    )
    max_variance = 4 + (1 - _SCENE_CUT_CORRELATION) * (first.var() + second.var())
    return bool(np.var(first - second) < max_variance)
