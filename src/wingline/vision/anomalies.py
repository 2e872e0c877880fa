"""Detection of compact regions that differ from the terrain in color or heat, without weights."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from wingline.vision.detections import (
    ANOMALY_CLASS_ID,
    Detections,
    Image,
    compute_box_areas,
    compute_containment_ratios,
    convert_to_bgr,
)

type _Map = NDArray[np.float32]

# Each level of the pyramid finds regions from _MIN_SIDE_PX to _MAX_SIDE_PX long.
_LEVEL_COUNT = 3
_MIN_SIDE_PX, _MAX_SIDE_PX = 5, 30
_MAX_ASPECT_RATIO = 5.0
_MIN_FILL_RATIO = 0.3
_MAX_PIXEL_COUNT = 4_000_000
_MAX_CANDIDATE_COUNT = 60
_MAX_CONTAINMENT = 0.5
_MAX_GRAY_CHROMA = 3.0
_REGION_LEVEL = 0.4
"""A region is where the saliency exceeds this fraction of its peak."""
_CLUTTER_PERCENTILE = 75
_HEAT_NOISE, _COLOR_NOISE = 16.0, 1.0
# The signal-to-clutter ratios that map to the default confidence threshold.
_HEAT_THRESHOLD, _COLOR_THRESHOLD = 4.2, 6.0
_DEFAULT_CONFIDENCE, _MIN_CONFIDENCE, _MAX_CONFIDENCE = 0.25, 0.1, 0.9
_BIN_OFFSETS = (np.arange(256)[:, None, None] // [32, 8, 8] * [1024, 32, 1]).astype(np.uint16)
_BIN_COUNT = 8 * 32 * 32
# A color with this many of the sampled pixels has half the saliency.
_RARE_FRACTION, _MIN_RARE_COUNT = 0.003, 50


def detect_anomalies(bgr: Image) -> Detections:
    """Return the anomalies. A gray image is taken as white-hot thermal.

    A region's confidence rises with its saliency over that of the clutter around it.
    """
    image, scale = convert_to_bgr(bgr), 1
    height, width = image.shape[:2]
    while image.shape[0] * image.shape[1] > _MAX_PIXEL_COUNT:
        image, scale = cv2.pyrDown(image), 2 * scale
    is_gray = np.percentile(np.ptp(image[::8, ::8], axis=2), 99.9) <= _MAX_GRAY_CHROMA
    image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY if is_gray else cv2.COLOR_BGR2Lab)
    noise, threshold = (
        (_HEAT_NOISE, _HEAT_THRESHOLD) if is_gray else (_COLOR_NOISE, _COLOR_THRESHOLD)
    )
    rows = []
    for _ in range(_LEVEL_COUNT):
        if min(image.shape[:2]) < _MAX_SIDE_PX:
            break
        saliency = _compute_heat_saliency(image) if is_gray else _compute_color_saliency(image)
        rows += [(*(box * scale), ratio) for box, ratio in _find_regions(saliency, noise)]
        image, scale = cv2.pyrDown(image), 2 * scale
    table = np.array(rows).reshape(-1, 5)
    confidences = (_DEFAULT_CONFIDENCE * (table[:, 4] / threshold) ** 2).clip(0, _MAX_CONFIDENCE)
    regions = Detections.from_arrays(table[:, :4], confidences, ANOMALY_CLASS_ID)
    regions = regions[confidences >= _MIN_CONFIDENCE].clip_to_frame(width, height)
    # The tip of a large region is a region of a finer level, so size counts in the suppression.
    priorities = regions.confidences * compute_box_areas(regions.boxes) ** 0.25
    regions = regions[np.argsort(-priorities, kind="stable")]
    overlaps = np.triu(
        compute_containment_ratios(regions.boxes, regions.boxes) > _MAX_CONTAINMENT, 1
    )
    return regions[~overlaps.any(axis=0)]


def merge_anomalies(targets: Detections, anomalies: Detections) -> Detections:
    """Return `targets`, followed by the anomalies that none of them overlaps."""
    is_known = compute_containment_ratios(anomalies.boxes, targets.boxes) > _MAX_CONTAINMENT
    return Detections.merge([targets, anomalies[~is_known.any(axis=1)]])


def _subtract_background(image: Image) -> _Map:
    """The background is a median over a window that a region of the maximum size does not fill."""
    size = image.shape[1::-1]
    reduced = cv2.resize(image, None, fx=1 / 7, fy=1 / 7, interpolation=cv2.INTER_NEAREST)
    background = cv2.resize(cv2.medianBlur(reduced, 5), size)
    return np.asarray(cv2.subtract(cv2.blur(image, (3, 3)), background, dtype=cv2.CV_32F))


def _compute_heat_saliency(gray: Image) -> _Map:
    """Return the white top-hat transform, in which the corner of a large warm area is 0."""
    kernel = np.ones((_MAX_SIDE_PX // 2, _MAX_SIDE_PX // 2), np.uint8)
    return cv2.morphologyEx(cv2.blur(gray, (3, 3)), cv2.MORPH_TOPHAT, kernel).astype(np.float32)


def _compute_color_saliency(lab: Image) -> _Map:
    """Return the Mahalanobis distance from the local background, for colors that are rare."""
    residuals = _subtract_background(lab)
    sample = residuals[::4, ::4].reshape(-1, 3)
    whitening = np.linalg.cholesky(np.linalg.inv(sample.T @ sample / len(sample) + 4 * np.eye(3)))
    whitened = cv2.transform(residuals, whitening.T)
    distances = cv2.sqrt(cv2.transform(whitened * whitened, np.ones((1, 3))))
    # One lookup table and a sum give each pixel's index in a histogram of 8x32x32 bins.
    bins: Any = cv2.transform(cv2.LUT(cv2.blur(lab, (3, 3)), _BIN_OFFSETS), np.ones((1, 3)))
    counts = np.bincount(bins[::2, ::2].ravel(), minlength=_BIN_COUNT)
    rare_count = max(counts.sum() * _RARE_FRACTION, _MIN_RARE_COUNT)
    rarities = (1 / (1 + counts / rare_count)).astype(np.float32)
    return distances * rarities[bins]


def _find_regions(saliency: _Map, noise: float) -> Iterator[tuple[NDArray[np.intp], float]]:
    """Yield the box and the signal-to-clutter ratio of the compact regions around the peaks."""
    is_peak = (saliency == cv2.dilate(saliency, np.ones((7, 7), np.uint8))) & (saliency > 2 * noise)
    ys, xs = np.divmod(np.flatnonzero(is_peak), saliency.shape[1])
    local_means = cv2.blur(saliency, (2 * _MAX_SIDE_PX + 1,) * 2)[ys, xs]
    order = np.argsort(-saliency[ys, xs] / (2 * local_means + noise), kind="stable")
    is_visited, candidate_count = np.zeros(saliency.shape, bool), 0
    for x, y in zip(xs[order].tolist(), ys[order].tolist(), strict=True):
        if is_visited[y, x]:
            continue
        if (candidate_count := candidate_count + 1) > _MAX_CANDIDATE_COUNT:
            return
        left, top = max(x - _MAX_SIDE_PX, 0), max(y - _MAX_SIDE_PX, 0)
        window = np.s_[top : y + _MAX_SIDE_PX + 1, left : x + _MAX_SIDE_PX + 1]
        peak = float(saliency[y, x])
        mask = (saliency[window] > _REGION_LEVEL * peak).astype(np.uint8)
        area, _, _, (box_x, box_y, width, height) = cv2.floodFill(
            mask, None, (x - left, y - top), (2,)
        )
        is_visited[window] |= mask == 2
        if _is_compact(width, height, area):
            is_outside = cv2.dilate((mask == 2).view(np.uint8), np.ones((5, 5), np.uint8)) == 0
            clutter = np.sort(saliency[window][is_outside])
            level = clutter[len(clutter) * _CLUTTER_PERCENTILE // 100] if len(clutter) else peak
            box = np.array([box_x - 1, box_y - 1, box_x + width + 1, box_y + height + 1])
            yield box + [left, top] * 2, peak / (float(level) + noise)


def _is_compact(width: int, height: int, area: int) -> bool:
    length = max(width, height)
    return (
        _MIN_SIDE_PX <= length <= _MAX_SIDE_PX
        and length <= _MAX_ASPECT_RATIO * min(width, height)
        and area >= _MIN_FILL_RATIO * width * height
    )
