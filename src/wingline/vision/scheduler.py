"""The choice of the regions to run in each video frame, at a limited number of passes a second."""

from math import inf

import cv2
import numpy as np

from wingline.vision.camera_motion import Transform
from wingline.vision.detections import (
    Boxes,
    compute_box_areas,
    compute_box_centers,
    compute_box_sizes,
)
from wingline.vision.tiles import Level, Region, SearchedRegion

_GRID_SIDE = 48
_UNSEEN_AGE_S = 2.0
# Shares of the passes. Each level also gets the fraction of the targets that it is best for.
_FULL_FRAME_SHARE, _MIDDLE_SHARE, _FINEST_SHARE, _CROP_SHARE = 0.15, 0.25, 0.5, 0.3
_TARGET_SHARE = 1.0
# The square root of a box's area in the input.
_ADEQUATE_SIZE_PX, _CROP_SIZE_PX = 24, 40


class RegionScheduler:
    """Selects the tiles whose ground has waited longest, and crops around single targets.

    Each level has a grid of the time since its last pass over each part of the frame. The grids
    move with the ground, so ground that enters the frame in a pan is searched first.
    """

    def __init__(self, levels: list[Level]) -> None:
        self._scales, self._ages_s = np.ones(1), np.zeros((1, _GRID_SIDE, _GRID_SIDE), np.float32)
        self.set_levels(levels)
        self._tokens = self._crop_age_s = 0.0
        self._time_s: float | None = None

    def set_levels(self, levels: list[Level]) -> None:
        """Each level inherits the ages of the nearest old one, so changes starve no tile."""
        self.levels, old_scales = levels, self._scales
        self._frame_size = np.array(levels[0][0].region[2:])
        self._scales = np.array([level[0].scale for level in levels])
        self._ages_s = self._ages_s[np.abs(self._scales[:, None] - old_scales).argmin(axis=1)]
        self._tiles = [(index, tile) for index, level in enumerate(levels) for tile in level]

    def move_ground(self, motion: Transform) -> None:
        """Apply the camera's `motion` since the last frame, a 2x3 transform in frame pixels."""
        cell_size = self._frame_size / _GRID_SIDE
        transform = motion * np.append(cell_size, 1) / cell_size[:, None]
        for ages_s in self._ages_s:
            border_s = max(_UNSEEN_AGE_S, float(ages_s.max()))
            ages_s[:] = cv2.warpAffine(ages_s, transform, ages_s.shape, borderValue=(border_s,))

    def select_regions(
        self, time_s: float, rate_hz: float, targets: Boxes, crop_target: Boxes | None
    ) -> list[SearchedRegion]:
        """Return the regions to run in this frame. The first call returns every tile.

        `targets` are the confirmed boxes, and `crop_target` is the box that most needs a pass.
        """
        step_s = 0.0 if self._time_s is None else max(time_s - self._time_s, 0)
        is_first, self._time_s = self._time_s is None, time_s
        if is_first or rate_hz == inf:
            self._ages_s[:] = 0
            return [tile for _, tile in self._tiles]
        self._ages_s += step_s
        self._crop_age_s += step_s
        # The interval is capped, so that a stall cannot cause more work and a longer stall.
        self._tokens = min(self._tokens + rate_hz * min(step_s, 0.5), len(self._tiles) + 1)
        count = int(self._tokens + 1e-3)
        self._tokens -= count
        selected: list[SearchedRegion] = []
        weights = self._compute_tile_weights(targets)
        for _ in range(count):
            priorities = [weights[i] * self._get_ages_s(i, t.region).mean() for i, t in self._tiles]
            index, tile = self._tiles[best := int(np.argmax(priorities))]
            if crop_target is not None and _CROP_SHARE * self._crop_age_s > priorities[best]:
                (index, tile), self._crop_age_s = self._plan_crop(crop_target), 0.0
            if tile not in selected:
                self._get_ages_s(index, tile.region)[:] = 0
                selected.append(tile)
        return selected

    def _compute_tile_weights(self, targets: Boxes) -> list[float]:
        """Return, by level, each tile's share of the passes."""
        shares = np.full(len(self.levels), _MIDDLE_SHARE)
        shares[-1], shares[0] = _FINEST_SHARE, _FULL_FRAME_SHARE
        indices = self._select_levels(targets, _ADEQUATE_SIZE_PX)
        shares += _TARGET_SHARE * np.bincount(indices, minlength=len(shares)) / (len(targets) + 1)
        return [share / len(level) for share, level in zip(shares, self.levels, strict=True)]

    def _select_levels(self, boxes: Boxes, min_size_px: float) -> list[int]:
        """Return the coarsest level at which each box has `min_size_px`, or else the finest."""
        scales = min_size_px / np.sqrt(compute_box_areas(boxes).clip(1))
        return list(np.searchsorted(self._scales[:-1], scales))

    def _plan_crop(self, target: Boxes) -> tuple[int, SearchedRegion]:
        """Return a level's index, and a tile of its size that is centered on `target`."""
        [index] = self._select_levels(target[None], _CROP_SIZE_PX)
        region, scale = self.levels[index][0]
        size = compute_box_sizes(np.array(region, np.float32))
        top_left = (compute_box_centers(target) - size / 2).clip(0, self._frame_size - size).round()
        left, top, right, bottom = map(int, (*top_left, *(top_left + size)))
        return index, SearchedRegion((left, top, right, bottom), scale)

    def _get_ages_s(self, level_index: int, region: Region) -> np.ndarray:
        width, height = self.levels[0][0].region[2:]
        left, right = (round(x * _GRID_SIDE / width) for x in region[::2])
        top, bottom = (round(y * _GRID_SIDE / height) for y in region[1::2])
        return self._ages_s[level_index, top:bottom, left:right]
