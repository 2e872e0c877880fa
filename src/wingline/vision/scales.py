"""The choice of the finest scale to search, from the size of the targets in pixels.

A scale is in input pixels per frame pixel.
"""

import math
from collections.abc import Iterable

from wingline.errors import InputError
from wingline.vision.calibration import TrainingInfo

MAX_IMAGE_SCALE = 2.1
"""COCO's weights gain nothing from a larger enlargement."""
MAX_VIDEO_SCALE = 1.45
"""The best single scale, which video uses because its passes are few."""

_PREFERRED_SIZE_PX = 64  # Of a box's longer side in the input.
_MAX_TRAINING_SCALE_RATIO = 1.5
# A box's longer side from the air. An unknown class is assumed to be as small as a person.
_PERSON_SIZE_M = 1.0
_CLASS_SIZES_M = {"bicycle": 1.6, "motorcycle": 1.8, "car": 4, "boat": 4, "truck": 6, "bus": 10}
_MIN_HEIGHT_M = 3.0
_MIN_DIP_DEG = 5.0


def select_max_scale(
    training: TrainingInfo, default_scale: float, class_names: Iterable[str], gsd_m: float | None
) -> float:
    """Return the scale at which the smallest of these classes has the size that the model prefers.

    Without `gsd_m`, return the model's training scale, or else `default_scale`.
    """
    if gsd_m is None:
        return training.scale or default_scale
    if not 0 < gsd_m < math.inf:
        raise InputError(f"gsd_m={gsd_m} must be above 0")
    sizes_m = (_CLASS_SIZES_M.get(name.casefold(), _PERSON_SIZE_M) for name in class_names)
    size_px = min(sizes_m, default=_PERSON_SIZE_M) / gsd_m
    limit = training.scale * _MAX_TRAINING_SCALE_RATIO if training.scale else default_scale
    return min((training.target_size_px or _PREFERRED_SIZE_PX) / size_px, limit)


def compute_gsd_m(
    height_m: float, pitch_deg: float, fov_deg: float, frame_size: tuple[int, int]
) -> float | None:
    """Return the metres per pixel across the frame's top edge, where flat ground is farthest.

    `fov_deg` is horizontal. Return None on the ground, or with the horizon in or near the frame.
    """
    focal_px = frame_size[0] / 2 / math.tan(math.radians(fov_deg) / 2)
    offset_rad = math.atan2(frame_size[1] / 2, focal_px)
    dip_rad = math.pi / 2 - abs(math.radians(pitch_deg + 90)) - offset_rad
    if not (height_m >= _MIN_HEIGHT_M and dip_rad >= math.radians(_MIN_DIP_DEG)):
        return None
    return height_m / math.sin(dip_rad) * math.cos(offset_rad) / focal_px
