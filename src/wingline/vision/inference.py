"""Inference of a detection model on regions of a frame."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from math import inf

import cv2
import numpy as np

from wingline.errors import InputError
from wingline.files import StrPath
from wingline.vision.backends import MAX_BATCH_SIZE, BackendFailedError, BackendInfo, open_backend
from wingline.vision.calibration import ScoreCalibration
from wingline.vision.detections import Detections, Image
from wingline.vision.models import resolve_model_path
from wingline.vision.scales import select_max_scale
from wingline.vision.tiles import Level, Region, SearchedRegion, plan_levels

PADDING_VALUE = 114

_log = logging.getLogger(__name__)


class DetectionNetwork:
    """A model that is loaded on a back end. It is not thread-safe."""

    def __init__(
        self,
        model: StrPath | None,
        backend: str = "auto",
        threads: int | None = None,
        widescreen: bool = False,
    ) -> None:
        if threads is not None and threads < 1:
            raise InputError(f"threads={threads} must be at least 1")
        self._model_path = resolve_model_path(model)
        self.backend = open_backend(self._model_path, backend, threads, widescreen)
        self._can_fall_back = backend == "auto" and self._model_path.suffix != ".engine"
        self._threads, self._widescreen = threads, widescreen
        height, width = self.info.input_height_px, self.info.input_width_px
        self._inputs = np.zeros((MAX_BATCH_SIZE, height, width, 3), np.uint8)
        info = self.info
        self.calibration = ScoreCalibration(info.class_names, info.training, info.is_nms_free)
        self.min_inference_time_s = inf
        """The minimum so far, which estimates the cost independently of other load."""
        # Reject an unsupported output layout at load time, not in flight.
        self.infer_region(self._inputs[0].copy(), (0, 0, width, height), 0.5, [])

    @property
    def info(self) -> BackendInfo:
        return self.backend.info

    def plan_levels(
        self, frame_shape: tuple[int, ...], max_scale: float, max_tile_count: int
    ) -> list[Level]:
        input_size = self.info.input_width_px, self.info.input_height_px
        return plan_levels((frame_shape[1], frame_shape[0]), input_size, max_scale, max_tile_count)

    def select_max_scale(
        self, default_scale: float, class_ids: Sequence[int], gsd_m: float | None
    ) -> float:
        names = [self.info.class_names[class_id] for class_id in class_ids if class_id >= 0]
        return select_max_scale(self.info.training, default_scale, names, gsd_m)

    def collect_evidence(
        self,
        bgr: Image,
        passes: Sequence[SearchedRegion],
        confidence: float,
        class_ids: Sequence[int],
    ) -> list[Detections]:
        """Return each pass's candidates that can add to a target of `class_ids` at `confidence`."""
        min_score = self.calibration.compute_min_score(confidence, class_ids)
        regions = [each.region for each in passes]
        return self.infer_regions(
            bgr, regions, min_score, [*class_ids, *self.calibration.proxy_ids]
        )

    def infer_regions(
        self, bgr: Image, regions: Sequence[Region], min_score: float, class_ids: Sequence[int]
    ) -> list[Detections]:
        """Return each region's detections of `class_ids` in frame pixels, by descending score."""
        results = []
        for batch in batched(regions, MAX_BATCH_SIZE, strict=False):
            start_s, start_cpu_s = time.perf_counter(), time.process_time()
            inputs = self._inputs[: len(batch)]
            placements = [apply_letterbox(bgr, *pair) for pair in zip(batch, inputs, strict=True)]
            parts = self._detect_batch(inputs, min_score)
            for region, placement, part in zip(batch, placements, parts, strict=True):
                part = part[np.isin(part.class_ids, class_ids)]
                results.append(_map_to_frame(part, region, placement))
            elapsed_s = time.perf_counter() - start_s
            if self.info.label.startswith("cpu"):  # Under load, the wall time overstates the cost.
                elapsed_s = min(elapsed_s, time.process_time() - start_cpu_s or inf)
            self.min_inference_time_s = min(self.min_inference_time_s, elapsed_s / len(batch))
        return results

    def infer_region(
        self, bgr: Image, region: Region, min_score: float, class_ids: Sequence[int]
    ) -> Detections:
        return self.infer_regions(bgr, [region], min_score, class_ids)[0]

    def _detect_batch(self, inputs: Image, min_score: float) -> list[Detections]:
        try:
            parts = self.backend.detect_batch(inputs, min_score)
        except BackendFailedError as error:
            if not self._can_fall_back:
                raise
            _log.warning("falling back to the cpu back end: %s", error)
            self.backend = open_backend(self._model_path, "cpu", self._threads, self._widescreen)
            self.min_inference_time_s = inf
            parts = self.backend.detect_batch(inputs, min_score)
        for ids in (part.class_ids for part in parts if len(part)):
            if not 0 <= ids.min() <= ids.max() < len(self.info.class_names):
                raise InputError(f"{self._model_path} has more classes than names: export it again")
        return parts


def _map_to_frame(
    detections: Detections, region: Region, placement: tuple[int, int, int, int]
) -> Detections:
    """Invert `apply_letterbox`, which returned `placement`, and clip the boxes to `region`."""
    (left, top, right, bottom), (x, y, width, height) = region, placement
    scales = [(right - left) / width, (bottom - top) / height] * 2
    boxes = ((detections.boxes - [x, y, x, y]) * scales).astype(np.float32)
    detections = replace(detections, boxes=boxes).clip_to_frame(right - left, bottom - top)
    detections.boxes[:] += np.array([left, top, left, top], np.float32)
    return detections


def apply_letterbox(bgr: Image, region: Region, rgb: Image) -> tuple[int, int, int, int]:
    """Scale `region` of `bgr` into the center of `rgb`. Return its x, y, width and height there."""
    left, top, right, bottom = region
    scale = min(rgb.shape[1] / (right - left), rgb.shape[0] / (bottom - top))
    width, height = (max(1, round(side * scale)) for side in (right - left, bottom - top))
    x, y = (rgb.shape[1] - width) // 2, (rgb.shape[0] - height) // 2
    rgb.fill(PADDING_VALUE)
    resized = cv2.resize(bgr[top:bottom, left:right], (width, height))
    rgb[y : y + height, x : x + width] = cv2.cvtColor(resized, cv2.COLOR_BGR2RGB)
    return x, y, width, height
