"""Object detection in single images, without tracking."""

from collections.abc import Sequence

import numpy as np

from wingline.errors import InputError
from wingline.files import StrPath
from wingline.vision.anomalies import detect_anomalies, merge_anomalies
from wingline.vision.calibration import DEFAULT_CONFIDENCE, MAX_PRIOR
from wingline.vision.classes import ALL_CLASSES_NAME, ANOMALY_NAME, MOTION_NAME, resolve_class_ids
from wingline.vision.detections import ANOMALY_CLASS_ID, Detections, Image, convert_to_bgr
from wingline.vision.fusion import fuse_passes, penalize_nested_boxes
from wingline.vision.inference import DetectionNetwork
from wingline.vision.postprocessing import apply_nms
from wingline.vision.scales import MAX_IMAGE_SCALE
from wingline.vision.tiles import SearchedRegion, find_truncated_sides

_NMS_IOU = 0.7
_MAX_DETECTIONS_PER_PASS = 300
# Of the finest level.
_MAX_ENLARGED_TILE_COUNT, _MAX_TILE_COUNT = 36, 128


class Detector:
    """Detects a model's classes in single images. It is not thread-safe.

    `model` is an ONNX file; by default, YOLOv10n is downloaded once. With `tiles`, the image is
    searched at several scales, and the confidences are calibrated. Without, they are the raw scores
    of one pass. `threads` defaults to the number of cores.

    >>> detector = Detector("yolov10n.onnx", classes=["person"])  # doctest: +SKIP
    >>> detector.detect(cv2.imread("field.jpg")).boxes  # doctest: +SKIP
    """

    def __init__(
        self,
        model: StrPath | None = None,
        *,
        tiles: bool = True,
        confidence: float = DEFAULT_CONFIDENCE,
        classes: str | Sequence[str] = ALL_CLASSES_NAME,
        backend: str = "auto",
        threads: int | None = None,
    ) -> None:
        if model == MOTION_NAME:
            raise InputError(f"model={MOTION_NAME!r} requires video: use wingline.Pipeline")
        if not 0 <= confidence <= 1:
            raise InputError(f"confidence={confidence} must be between 0 and 1")
        self._network = None if model == ANOMALY_NAME else DetectionNetwork(model, backend, threads)
        self.names = self._network.info.class_names if self._network else ()
        self._class_ids = resolve_class_ids(self.names, classes)
        self._uses_tiles, self._confidence = tiles, confidence

    @property
    def backend(self) -> str:
        return self._network.info.label if self._network else ANOMALY_NAME

    def list_searched_regions(
        self, shape: tuple[int, ...], gsd_m: float | None = None
    ) -> list[SearchedRegion]:
        """Return the regions that `detect` searches in an image of this shape."""
        if not (network := self._network):
            return [SearchedRegion((0, 0, shape[1], shape[0]), 1)]
        scale = network.select_max_scale(MAX_IMAGE_SCALE, self._class_ids, gsd_m)
        levels = network.plan_levels(shape, scale * self._uses_tiles, _MAX_ENLARGED_TILE_COUNT)
        # A large image is searched at its own resolution, but it is not enlarged.
        scale = scale if network.info.training.scale else min(scale, 1)
        if self._uses_tiles and levels[-1][0].scale < scale:
            levels = network.plan_levels(shape, scale, _MAX_TILE_COUNT)
        return [tile for level in levels for tile in level]

    def detect(self, bgr: Image, gsd_m: float | None = None) -> Detections:
        """Return the detections in a BGR image, in order of descending confidence.

        `gsd_m`, the metres that a pixel covers, sets the scale of the tiles where it is known.
        """
        bgr, network = convert_to_bgr(bgr), self._network
        targets = self._run_network(network, bgr, gsd_m) if network else Detections.create_empty()
        if network and ANOMALY_CLASS_ID not in self._class_ids:
            return targets
        anomalies = detect_anomalies(bgr)
        targets = merge_anomalies(targets, anomalies[anomalies.confidences >= self._confidence])
        return targets[np.argsort(-targets.confidences, kind="stable")]

    def _run_network(
        self, network: DetectionNetwork, bgr: Image, gsd_m: float | None
    ) -> Detections:
        class_ids = self._class_ids
        full_frame = (0, 0, bgr.shape[1], bgr.shape[0])
        if not self._uses_tiles:
            detections = network.infer_region(bgr, full_frame, self._confidence, class_ids)
            if not network.info.is_nms_free:
                detections = apply_nms(detections, _NMS_IOU, detections.class_ids)
            return detections[:_MAX_DETECTIONS_PER_PASS]
        passes, calibration = self.list_searched_regions(bgr.shape, gsd_m), network.calibration
        parts = network.collect_evidence(bgr, passes, self._confidence, class_ids)
        parts = [
            part[~find_truncated_sides(part.boxes, region, full_frame).any(axis=1)]
            for part, (region, _) in zip(parts, passes, strict=True)
        ]
        fused = fuse_passes(parts, passes, calibration, class_ids)
        min_scores = calibration.compute_raw_thresholds(self._confidence)
        fused = fused[fused.confidences >= min_scores[fused.class_ids] / MAX_PRIOR]
        fused = penalize_nested_boxes(fused, calibration.groups)
        top_score = calibration.find_top_person_score(fused)
        side_px, priors = max(full_frame), calibration.compute_priors(fused)
        fused.confidences[:] = calibration.compute_confidences(fused, side_px, top_score, priors)
        fused = fused[fused.confidences >= self._confidence]
        return fused[np.argsort(-fused.confidences, kind="stable")]
