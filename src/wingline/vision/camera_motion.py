"""Camera motion between two frames, estimated from the optical flow of corner features."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from wingline.vision.detections import Boxes, Image, Mask, compute_box_centers, compute_box_sizes

Points = NDArray[Any]
Transform = NDArray[np.float64]

_MAX_WORKING_SIDE_PX = 400
_MAX_CORNER_COUNT = 120
_MIN_INLIER_COUNT = 10
_MIN_INLIER_FRACTION = 0.25
_INLIER_THRESHOLD_PX = 0.7
_BOX_GRID = np.array([(x, y) for x in (-0.18, 0, 0.18) for y in (-0.22, 0, 0.22)], np.float32)
BOX_POINT_COUNT = len(_BOX_GRID)


def estimate_camera_motion(previous: Image, current: Image) -> Transform | None:
    """Return the 2x3 similarity transform from `previous` to `current`, both grayscale.

    Return None if too few features match, as at a scene cut or in a featureless frame.
    """
    if previous.shape != current.shape:
        return None
    factor = 1
    while max(current.shape) > _MAX_WORKING_SIDE_PX:
        previous, current, factor = cv2.pyrDown(previous), cv2.pyrDown(current), factor * 2
    fit = partial(cv2.estimateAffinePartial2D, method=cv2.RANSAC)
    transform = _fit_transform(fit, previous, current, _find_corners(previous))
    return None if transform is None else transform * [1, 1, factor]


def estimate_ground_homography(previous: Image, current: Image) -> Transform | None:
    """Return the motion as a 3x3 homography, which also fits an oblique view of flat ground."""
    fit = partial(cv2.findHomography, method=cv2.RANSAC)
    return _fit_transform(fit, previous, current, _find_corners(cv2.pyrDown(previous)) * 2)


def compute_box_points(boxes: Boxes) -> Points:
    return compute_box_centers(boxes)[:, None] + compute_box_sizes(boxes)[:, None] * _BOX_GRID


def track_box_points(
    previous: Image, current: Image, boxes: Boxes, expected_shifts: Points
) -> tuple[Points, Mask]:
    """Return the shifts of a 3x3 grid of points in each box, and which points were tracked."""
    points = compute_box_points(boxes)
    starts, estimates = points.reshape(-1, 2), (points + expected_shifts[:, None]).reshape(-1, 2)
    ends, is_tracked = _track_points(previous, current, starts, estimates, max_pyramid_level=2)
    return (ends - starts).reshape(points.shape), is_tracked.reshape(points.shape[:2])


def compute_median_shifts(shifts: Points, is_valid: Mask) -> Points:
    """Return each box's median shift over its valid points, or zero if it has none."""
    sorted_shifts = np.sort(np.where(is_valid[..., None], shifts, np.inf), axis=1)
    counts, rows = is_valid.sum(axis=1), np.arange(len(shifts))
    medians = (sorted_shifts[rows, (counts - 1) // 2] + sorted_shifts[rows, counts // 2]) / 2
    return np.where(counts[:, None] > 0, medians, 0)


def _find_corners(gray: Image) -> Points:
    corners = cv2.goodFeaturesToTrack(gray, _MAX_CORNER_COUNT, 0.002, max(gray.shape) / 25)
    return np.empty((0, 2), np.float32) if corners is None else corners.reshape(-1, 2)


def _fit_transform(
    fit: Callable[..., Any], previous: Image, current: Image, corners: Points
) -> Transform | None:
    ends, is_tracked = _track_points(previous, current, corners, corners, max_pyramid_level=4)
    min_count = max(_MIN_INLIER_COUNT, _MIN_INLIER_FRACTION * len(corners))
    if is_tracked.sum() < min_count:
        return None
    transform, inliers = fit(
        corners[is_tracked],
        ends[is_tracked],
        ransacReprojThreshold=_INLIER_THRESHOLD_PX,
        maxIters=200,
    )
    return None if transform is None or inliers.sum() < min_count else transform


def _track_points(
    previous: Image, current: Image, points: Points, estimates: Points, max_pyramid_level: int
) -> tuple[Points, Mask]:
    """Return the new positions, and which are valid. Each level doubles the search radius."""
    if not len(points):
        return points, np.zeros(0, np.bool_)
    ends, statuses, _ = cv2.calcOpticalFlowPyrLK(
        previous,
        current,
        points.astype(np.float32),
        estimates.astype(np.float32),
        winSize=(11, 11),
        maxLevel=max_pyramid_level,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.02),
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    return ends.reshape(-1, 2), statuses.ravel().astype(np.bool_)
