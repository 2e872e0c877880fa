"""Motion detection by frame differencing, with compensation for the camera's motion.

Sizes are in pixels of the downscaled grayscale frame that the pipeline provides.
"""

from collections import deque
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.sparse.csgraph import connected_components

from wingline.vision import camera_motion
from wingline.vision.camera_motion import Points, Transform
from wingline.vision.detections import (
    Boxes,
    Detections,
    Image,
    Mask,
    compute_box_sizes,
    compute_enclosing_box,
    compute_intersection_areas,
    expand_boxes,
)

_INTERVAL_S = 0.095
_HISTORY_LENGTH = 5
_MIN_DIFFERENCE_LEVELS = 4
_MIN_GRADIENT_LEVELS = 7
_NOISE_FACTOR = 3.0
_MISALIGNMENT_GRADIENT_FRACTION = 0.15

_MIN_BLOB_PIXELS = 8
_MAX_BLOB_COUNT = 80
_MIN_SHIFT_PX = 0.8
_SEARCH_RADIUS_PX = 28
_MAX_MERGE_GAP_PX = 12
_MAX_MERGED_SIDE_PX = 45
_MARGIN_PX = 4
_SURROUND_PX = 14
# A residual is the fraction of a blob's difference that remains after compensating its shift.
_MIN_RESIDUAL_TO_SEARCH = 0.35
_MAX_RESIDUAL = 0.65

_Window = tuple[slice, slice]


@dataclass
class _HistoryFrame:
    gray: Image
    time_s: float
    to_current: Transform


class MotionDetector:
    """Detects moving targets at 10 Hz, with their velocities relative to the ground."""

    def __init__(self, max_size_fraction: float) -> None:
        """Treat a blob longer than `max_size_fraction` of the frame as parallax."""
        self._max_size_fraction = max_size_fraction
        self._history: deque[_HistoryFrame] = deque(maxlen=_HISTORY_LENGTH)

    def update(self, gray: Image, time_s: float) -> Detections | None:
        """Return the moving targets, or None between comparisons or if alignment fails."""
        history = self._history
        if history and time_s - history[-1].time_s < _INTERVAL_S:
            return None
        gray, detections = cv2.GaussianBlur(gray, (3, 3), 0), None
        step = camera_motion.estimate_ground_homography(history[-1].gray, gray) if history else None
        if step is None:
            history.clear()
        else:
            for frame in history:
                frame.to_current = step @ frame.to_current
            detections = self._detect_motion(gray, time_s)
        history.append(_HistoryFrame(gray, time_s, np.eye(3)))
        return detections

    def _detect_motion(self, gray: Image, time_s: float) -> Detections:
        # A target's current position differs from both earlier frames, and a past one from one.
        count = len(self._history)
        recent, oldest = self._history[max(count - 2, count // 2)], self._history[0]
        previous = _align_frame(recent, gray)
        oldest_difference = cv2.absdiff(gray, _align_frame(oldest, gray))
        boxes = _find_blobs(cv2.min(cv2.absdiff(gray, previous), oldest_difference), gray)
        max_size_px = self._max_size_fraction * max(gray.shape)
        boxes = boxes[compute_box_sizes(boxes).max(axis=1) < max_size_px]
        boxes = boxes[_is_inside_both_frames(boxes, oldest.to_current, gray)]
        flow = camera_motion.track_box_points(gray, previous, boxes, np.zeros((len(boxes), 2)))
        shifts = camera_motion.compute_median_shifts(*flow)
        for box, shift in zip(boxes, shifts, strict=True):
            shift[:] = _refine_shift(gray, previous, box, shift)
        is_shifted = np.linalg.norm(shifts, axis=1) >= _MIN_SHIFT_PX
        boxes, shifts = _merge_blobs(boxes[is_shifted], shifts[is_shifted])
        is_moving = [_is_moving(gray, previous, *blob) for blob in zip(boxes, shifts, strict=True)]
        is_small = compute_box_sizes(boxes).max(axis=1) < max_size_px
        detections = Detections.from_arrays(boxes, velocities=-shifts / (time_s - recent.time_s))
        return detections[np.array(is_moving, np.bool_) & is_small]


def _align_frame(frame: _HistoryFrame, gray: Image) -> Image:
    """Warp `frame` to the viewpoint of `gray`, and match its brightness."""
    aligned = cv2.warpPerspective(
        frame.gray,
        frame.to_current,
        gray.shape[::-1],
        gray.copy(),
        borderMode=cv2.BORDER_TRANSPARENT,
    )
    return cv2.convertScaleAbs(aligned, alpha=(cv2.mean(gray)[0] + 1) / (cv2.mean(aligned)[0] + 1))


def _find_blobs(difference: Image, gray: Image) -> Boxes:
    """Return the boxes, largest first, where `difference` exceeds noise and misalignment."""
    threshold = _MIN_DIFFERENCE_LEVELS + _NOISE_FACTOR * float(np.median(difference[::8, ::8]))
    gradient = cv2.morphologyEx(gray, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    excess = cv2.addWeighted(difference, 1, gradient, -_MISALIGNMENT_GRADIENT_FRACTION, 0)
    # A target has edges, unlike the glow of its lamps or the uniform ground that it uncovers.
    mask: Image = ((excess > int(threshold)) & (gradient > _MIN_GRADIENT_LEVELS)).view(np.uint8)
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask)
    seed_labels = np.unique(labels[excess > int(2 * threshold)]).astype(int)
    stats = stats[seed_labels[seed_labels > 0]]
    stats = stats[(stats[:, 4] >= _MIN_BLOB_PIXELS) & (stats[:, 2:4].min(axis=1) > 2)]
    stats = stats[np.argsort(-stats[:, 4], kind="stable")[:_MAX_BLOB_COUNT]]
    return np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]]).astype(np.float32)


def _is_inside_both_frames(boxes: Boxes, to_current: Transform, gray: Image) -> Mask:
    """Exclude blobs at the border, which cannot be distinguished from parallax of tall objects."""
    corners = boxes.reshape(-1, 2)
    earlier = np.c_[corners, np.ones(len(corners))] @ np.linalg.pinv(to_current).T
    points = np.hstack([corners, earlier[:, :2] / earlier[:, 2:]])
    is_inside = (points >= _MARGIN_PX) & (points <= np.tile(gray.shape[::-1], 2) - _MARGIN_PX)
    return np.asarray(is_inside.reshape(-1, 8).all(axis=1))


def _to_window(box: Boxes, margin_px: int = 0) -> _Window:
    left, top, right, bottom = map(int, box.tolist())
    rows = slice(max(top - margin_px, 0), max(bottom + margin_px, 0))
    return rows, slice(max(left - margin_px, 0), max(right + margin_px, 0))


def _compute_differences(
    gray: Image, previous: Image, window: _Window, shift: Points
) -> tuple[Image, Image]:
    """Return the absolute differences from `previous` in `window`, without and with `shift`."""
    patch = gray[window]
    height, width = patch.shape
    x = window[1].start + (width - 1) / 2 + float(shift[0])
    y = window[0].start + (height - 1) / 2 + float(shift[1])
    shifted = cv2.getRectSubPix(previous, (width, height), (x, y))
    return cv2.absdiff(patch, previous[window]), cv2.absdiff(patch, shifted)


def _compute_residual(gray: Image, previous: Image, box: Boxes, shift: Points) -> float:
    unshifted, shifted = _compute_differences(gray, previous, _to_window(box), shift)
    mask = (unshifted > _MIN_DIFFERENCE_LEVELS).view(np.uint8)
    return (cv2.mean(shifted, mask)[0] + 1e-6) / (cv2.mean(unshifted, mask)[0] + 1e-6)


def _refine_shift(gray: Image, previous: Image, box: Boxes, flow: Points) -> Points:
    """Replace a poor `flow` by a template match. Flow can confuse a fast car's two windows."""
    residual = _compute_residual(gray, previous, box, flow)
    if residual < _MIN_RESIDUAL_TO_SEARCH or compute_box_sizes(box).max() < _MIN_BLOB_PIXELS:
        return flow
    window, template = _to_window(box, _SEARCH_RADIUS_PX), gray[_to_window(box)]
    x, y = cv2.minMaxLoc(cv2.matchTemplate(previous[window], template, cv2.TM_SQDIFF))[2]
    shift = np.array([window[1].start + x, window[0].start + y]) - box[:2]
    return shift if _compute_residual(gray, previous, box, shift) < 0.7 * residual else flow


def _is_moving(gray: Image, previous: Image, box: Boxes, shift: Points) -> bool:
    """Test that `shift` fits the blob, unlike flicker, but not its surround, unlike parallax."""
    if _compute_residual(gray, previous, box, shift) >= _MAX_RESIDUAL:
        return False
    window = _to_window(box, _SURROUND_PX)
    unshifted, shifted = _compute_differences(gray, previous, window, shift)
    surround = np.ones_like(shifted)
    local_box = box - np.tile([window[1].start, window[0].start], 2)
    for excluded in (local_box, local_box + np.tile(shift, 2)):  # Its current and previous box.
        surround[_to_window(excluded, _MARGIN_PX)] = 0
    return cv2.mean(shifted, surround)[0] >= 0.9 * cv2.mean(unshifted, surround)[0]


def _merge_blobs(boxes: Boxes, shifts: Points) -> tuple[Boxes, Points]:
    """Merge adjacent blobs with similar shifts: a uniform vehicle differs only at its two ends."""
    if len(boxes) < 2:
        return boxes, shifts
    is_linked = compute_intersection_areas(expand_boxes(boxes, _MAX_MERGE_GAP_PX), boxes) > 0
    shift_errors = np.linalg.norm(shifts[:, None] - shifts, axis=2)
    is_linked &= shift_errors < 0.3 * np.linalg.norm(shifts, axis=1)
    bottom_right = np.maximum(boxes[:, None, 2:], boxes[:, 2:])
    sides = (bottom_right - np.minimum(boxes[:, None, :2], boxes[:, :2])).max(axis=2)
    count, labels = connected_components(is_linked & (sides < _MAX_MERGED_SIDE_PX), directed=False)
    groups = [labels == label for label in range(count)]
    merged_boxes = np.array([compute_enclosing_box(boxes[rows]) for rows in groups])
    return merged_boxes, np.array([shifts[rows].mean(axis=0) for rows in groups])
