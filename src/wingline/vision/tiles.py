"""The regions of a frame that inference runs on: a pyramid from the full frame to fine tiles."""

from math import ceil
from typing import NamedTuple

import numpy as np

from wingline.vision.detections import Boxes, Mask

Region = tuple[int, int, int, int]
"""Left, top, right and bottom, in frame pixels."""
Size = tuple[int, int]
"""Width and height, in pixels."""

_OVERLAP_FRACTION = 0.1  # Of the input's shorter side.
_SCALE_TOLERANCE = 1.15  # A level's scale deviates by up to this factor, to fill its tiles.
_MIN_LEVEL_RATIO = 1.25
_FIRST_LEVEL_RATIO, _LEVEL_RATIO = 1.45, 2.0
_BORDER_FRACTION = 0.005


class SearchedRegion(NamedTuple):
    """A region in which the detector looked for new targets."""

    region: Region
    scale: float
    """The detector's input pixels per frame pixel."""


Level = list[SearchedRegion]
"""Overlapping tiles of one size that cover the frame."""


def plan_levels(
    frame_size: Size, input_size: Size, max_scale: float, max_tile_count: int
) -> list[Level]:
    """Return the full frame, then levels of increasing scale up to about `max_scale`.

    The last level's scale is reduced until it has at most `max_tile_count` tiles.
    """
    full_scale = compute_fitting_scale(frame_size, input_size)
    levels: list[Level] = []
    scale, ratio = max_scale, _FIRST_LEVEL_RATIO
    while scale > _MIN_LEVEL_RATIO * full_scale:
        level = plan_tiles(frame_size, input_size, scale)
        if 1 < len(level) <= max_tile_count:
            levels.insert(0, level)
            max_tile_count = len(level) - 1
            scale, ratio = level[0].scale / ratio, _LEVEL_RATIO
        else:
            scale /= 1.1
    return [[SearchedRegion((0, 0, *frame_size), full_scale)], *levels]


def plan_tiles(frame_size: Size, input_size: Size, scale: float) -> Level:
    """Return the fewest tiles that cover the frame at about `scale`."""
    frame, tile, overlap_px = np.array(frame_size), np.array(input_size), min(input_size)
    overlap_px = round(overlap_px * _OVERLAP_FRACTION)
    counts = np.ceil((frame * scale / _SCALE_TOLERANCE - overlap_px) / (tile - overlap_px)).clip(1)
    filling_scale = ((counts * (tile - overlap_px) + overlap_px) / frame).min()
    scale = min(filling_scale, scale * _SCALE_TOLERANCE)
    width, height = (min(int(f), ceil(t / scale)) for f, t in zip(frame, tile, strict=True))
    lefts = np.linspace(0, frame[0] - width, int(counts[0])).round().astype(int).tolist()
    tops = np.linspace(0, frame[1] - height, int(counts[1])).round().astype(int).tolist()
    scale = compute_fitting_scale((width, height), input_size)
    return [SearchedRegion((x, y, x + width, y + height), scale) for y in tops for x in lefts]


def compute_fitting_scale(region_size: Size, input_size: Size) -> float:
    return min(input_size[0] / region_size[0], input_size[1] / region_size[1])


def find_truncated_sides(boxes: Boxes, region: Region, full_frame: Region) -> Mask:
    """Return which sides of each box are on a border of `region` that is inside the frame."""
    borders = np.array(region)
    return (np.abs(boxes - borders) < _compute_margin_px(region)) & (borders != full_frame)


def find_enclosed_boxes(boxes: Boxes, region: Region) -> Mask:
    """Return which boxes are inside `region`, and clear of its borders."""
    distances = (boxes - np.array(region)) * [1, 1, -1, -1]
    return np.asarray((distances >= _compute_margin_px(region)).all(axis=1))


def _compute_margin_px(region: Region) -> float:
    return 1 + _BORDER_FRACTION * (region[2] - region[0])
