"""The operator's limits on the size and rate of the encoded frames."""

import math
from dataclasses import replace

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from wingline.errors import InputError
from wingline.vision.detections import Detections

MIN_HEIGHT_PX = 120
MIN_FPS, MAX_FPS = 1, 240

_TOLERANCE_S = 1e-3


def validate_frame_limits(max_height_px: int, max_fps: float) -> None:
    if 0 < max_height_px < MIN_HEIGHT_PX:
        raise InputError(f"{max_height_px=} must be 0, or at least {MIN_HEIGHT_PX}")
    if max_fps != 0 and not MIN_FPS <= max_fps <= MAX_FPS:
        raise InputError(f"{max_fps=:g} must be 0, or from {MIN_FPS} to {MAX_FPS}")


class FrameLimiter:
    """Applies `max_fps` and `max_height_px`. A limit of 0 is disabled."""

    def __init__(self) -> None:
        self._due_s = -math.inf
        self._scaler = VideoReformatter()

    def accept_frame(self, time_s: float, max_fps: float) -> bool:
        if not max_fps:
            return True
        if time_s < self._due_s - _TOLERANCE_S:
            return False
        # A late frame does not shift the schedule, and a pause does not cause a burst.
        self._due_s = max(self._due_s + 1 / max_fps, time_s + 0.5 / max_fps)
        return True

    def downscale_frame(
        self, image: av.VideoFrame, detections: Detections | None, max_height_px: int
    ) -> tuple[av.VideoFrame, Detections]:
        """Return `image` and `detections`, both scaled to at most `max_height_px`."""
        detections = Detections.create_empty() if detections is None else detections
        if not 0 < max_height_px < image.height:
            return image, detections
        size = np.array([image.width, image.height])
        new_size = np.maximum(2 * (size * max_height_px / image.height / 2).round(), 2)
        width, height = new_size.astype(int).tolist()
        scaled = self._scaler.reformat(image, width, height, interpolation="AREA")
        scales = np.tile(new_size / size, 2).astype(np.float32)
        return scaled, replace(detections, boxes=detections.boxes * scales)
