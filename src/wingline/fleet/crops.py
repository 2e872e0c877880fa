"""A target's image, cut from the original frame, and its colour."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from wingline.vision.detections import Image

MAX_CROP_BYTES = 6000
"""A quarter of a second at 200 kbit/s."""

_MIN_SIDE_PX, _MAX_SIDE_PX = 64, 192
_CONTEXT_RATIO = 1.5
_JPEG_QUALITIES = (85, 75, 60, 45, 30, 15)
_JFIF_HEADER_BYTES = 20
# A JPEG comment segment of 10 bytes. The last four are the box, in 255ths of the crop.
_BOX_COMMENT_PREFIX = b"\xff\xfe\x00\x0abox1"
# The box is sampled on a square grid, with a margin that samples the background.
_GRID_SIZE, _MARGIN_SIZE = 12, 3
_BACKGROUND_DISTANCE = 15.0  # In CIELAB. A pixel this far from every background pixel is target.
_OFFSETS = np.linspace(-1, 1, _GRID_SIZE)
_CENTER_WEIGHTS = np.exp(-(_OFFSETS[:, None] ** 2 + _OFFSETS**2)).ravel()


@dataclass(frozen=True, eq=False)
class TargetCrop:
    time_s: float
    box_px: tuple[float, ...]
    jpeg: bytes
    color_lab: tuple[float, float, float]

    @property
    def size_px(self) -> float:
        return math.dist(self.box_px[:2], self.box_px[2:])


def create_crop(bgr: Image, box_px: Sequence[float], time_s: float) -> TargetCrop:
    """Cut a square around the box. Only a square over 192 px is scaled."""
    left, top, right, bottom = box_px
    side_px = max(round(_CONTEXT_RATIO * max(right - left, bottom - top)), _MIN_SIDE_PX)
    # Integer offsets avoid interpolation, which would blur a target of a few pixels.
    x, y = (
        max(min(round(center_px - side_px / 2), length_px - side_px), 0)
        for center_px, length_px in (
            ((left + right) / 2, bgr.shape[1]),
            ((top + bottom) / 2, bgr.shape[0]),
        )
    )
    patch = bgr[y : y + side_px, x : x + side_px]
    fractions = np.subtract(box_px, [x, y] * 2) / (patch.shape[1::-1] * 2)
    comment = _BOX_COMMENT_PREFIX + (fractions.clip(0, 1) * 255).round().astype(np.uint8).tobytes()
    if (scale := _MAX_SIDE_PX / max(patch.shape[:2])) < 1:
        patch = cv2.resize(patch, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    for quality in _JPEG_QUALITIES:
        jpeg = encode_jpeg(patch, quality)
        jpeg = jpeg[:_JFIF_HEADER_BYTES] + comment + jpeg[_JFIF_HEADER_BYTES:]
        if len(jpeg) <= MAX_CROP_BYTES:
            break
    return TargetCrop(time_s, tuple(box_px), jpeg, measure_color_lab(bgr, box_px))


def read_crop_box(jpeg: bytes) -> list[float] | None:
    """Return the box's left, top, right and bottom, as fractions of a crop from `create_crop`."""
    prefix_end = _JFIF_HEADER_BYTES + len(_BOX_COMMENT_PREFIX)
    if jpeg[_JFIF_HEADER_BYTES:prefix_end] != _BOX_COMMENT_PREFIX or len(jpeg) < prefix_end + 4:
        return None
    return [value / 255 for value in jpeg[prefix_end : prefix_end + 4]]


def encode_jpeg(bgr: Image, quality: int) -> bytes:
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
    return cv2.imencode(".jpg", bgr, options)[1].tobytes()


def measure_color_lab(bgr: Image, box_px: Sequence[float]) -> tuple[float, float, float]:
    """Return the mean colour of the box's pixels that differ from the background around it."""
    left, top, right, bottom = box_px
    size = _GRID_SIZE + 2 * _MARGIN_SIZE
    patch_size_px = [
        max(round(side * size / _GRID_SIZE), 1) for side in (right - left, bottom - top)
    ]
    patch = cv2.getRectSubPix(bgr, patch_size_px, ((left + right - 1) / 2, (top + bottom - 1) / 2))
    patch = cv2.resize(patch, (size, size), interpolation=cv2.INTER_AREA)
    lab = cv2.cvtColor(patch.astype(np.float32) / 255, cv2.COLOR_BGR2Lab)
    inside = lab[_MARGIN_SIZE:-_MARGIN_SIZE, _MARGIN_SIZE:-_MARGIN_SIZE].reshape(-1, 3)
    background = np.concatenate([lab[0], lab[-1], lab[:, 0], lab[:, -1]])
    distances = np.linalg.norm(inside[:, None] - background, axis=2).min(axis=1)
    weights = _CENTER_WEIGHTS * (0.02 + np.minimum(distances / _BACKGROUND_DISTANCE, 1) ** 2)
    lightness, green_red, blue_yellow = (weights @ inside / weights.sum()).round().tolist()
    return lightness, green_red, blue_yellow
