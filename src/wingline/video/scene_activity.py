"""How much a scene changes from frame to frame, which shows a cut or a camera that has stopped."""

import statistics
from collections import deque
from typing import NamedTuple

import cv2

from wingline.video.pixel_format import Plane

MAX_STATIC_ACTIVITY = 0.5

_CUT_ACTIVITY_RATIO = 2.5
_MAX_UNMOVED_CHANGE = 0.25  # The mean squared difference, as a fraction of the frame's variance.


class SceneActivity(NamedTuple):
    level: float
    """The mean absolute difference of consecutive frames, in gray levels."""
    is_cut: bool

    @property
    def is_static(self) -> bool:
        return self.level < MAX_STATIC_ACTIVITY


class SceneActivityMeter:
    def __init__(self) -> None:
        self._previous: Plane | None = None
        self._differences: deque[float] = deque(maxlen=3)

    def measure_frame(self, luma: Plane) -> SceneActivity:
        """Keep a reference to `luma`. The level is a median, which ignores one repeated frame."""
        previous, self._previous = self._previous, luma
        if previous is None:
            return SceneActivity(MAX_STATIC_ACTIVITY, is_cut=False)
        difference = cv2.norm(previous, luma, cv2.NORM_L1) / luma.size
        is_jump = difference > _CUT_ACTIVITY_RATIO * max(self._differences, default=difference)
        self._differences.append(difference)
        is_cut = is_jump and has_camera_moved(previous, luma)
        return SceneActivity(statistics.median(self._differences), is_cut)


def has_camera_moved(previous: Plane, luma: Plane) -> bool:
    variance = cv2.meanStdDev(luma)[1].item() ** 2
    return cv2.norm(previous, luma, cv2.NORM_L2SQR) > _MAX_UNMOVED_CHANGE * variance * luma.size
