"""Fusion mode: the drone holds the background constant, and the receiver warps it.

Both ends derive the same live blocks from the SEI. A block is live if a target has been in it
since the background's capture, so the background never shows a target at a past position.
"""

import math
from typing import Any

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from wingline.video.block_coder import BLOCK_SIZE_PX
from wingline.video.frame_metadata import EncodingMode, FrameInfo
from wingline.video.pixel_format import Plane, build_frame_from_planes, get_planes
from wingline.video.qp_map import compute_block_coverage
from wingline.vision.camera_motion import Transform, estimate_camera_motion
from wingline.vision.detections import Detections

BACKGROUND_PERIOD_S = 2.0

_MIN_PERIOD_S = 0.5  # Applies when targets stop in quick succession.
_STATIC_CAMERA_PX = 0.75
_MAX_SHIFT_FRACTION = 0.1  # Of the longer side. Larger motion cannot be measured or compensated.
_MARGIN_PX = 6  # Limbs and shadows extend beyond boxes.
_PLANE_SUBSAMPLING = 1, 2, 2

BlockMask = NDArray[np.bool_]


class _LiveArea:
    """The blocks in which one background is invalid."""

    def __init__(self, luma: Plane) -> None:
        self._height, self._width = luma.shape
        self._visited = compute_block_coverage(np.empty((0, 4)), self._width, self._height) > 0

    def update(self, info: FrameInfo) -> BlockMask:
        boxes = info.detections.boxes + _MARGIN_PX * np.array([-1, -1, 1, 1])
        occupied = compute_block_coverage(boxes, self._width, self._height) > 0
        if info.motion is None:
            self._visited |= occupied
            return self._visited
        motion = _scale_motion(info.motion, BLOCK_SIZE_PX)
        self._visited |= _warp_blocks(occupied, cv2.invertAffineTransform(motion), outside=False)
        return occupied | _warp_blocks(self._visited, motion, outside=True)


class BackgroundCompositor:
    """The sender's side. For each frame, call `update_background`, then `compose_planes`."""

    def __init__(self) -> None:
        self._reference: Plane = np.zeros((0, 0), np.uint8)
        self._captured_s = -math.inf
        self._stationary_ids: set[int] = set()

    def update_background(
        self, luma: Plane, time_s: float, detections: Detections, renew: bool
    ) -> tuple[float, Transform | None]:
        """Return the background's age and motion. At age 0, this frame is the background."""
        age_s = time_s - self._captured_s
        stationary_ids = set(detections.track_ids[detections.still].tolist())
        has_stopped = bool(stationary_ids - self._stationary_ids)
        period_s = _MIN_PERIOD_S if has_stopped else BACKGROUND_PERIOD_S
        if not renew and 0 < age_s < period_s - 1e-3:
            motion = estimate_camera_motion(self._reference, luma)
            shift_px = math.inf if motion is None else _compute_max_shift_px(motion, luma)
            if shift_px < _MAX_SHIFT_FRACTION * max(luma.shape):
                return age_s, motion if shift_px > _STATIC_CAMERA_PX else None
        self._reference, self._captured_s = luma.copy(), time_s
        self._stationary_ids = stationary_ids
        return 0.0, None

    def compose_planes(self, source: list[Plane], info: FrameInfo) -> tuple[list[Plane], BlockMask]:
        """Return the planes to encode and their live blocks. `info` is as the receiver reads it."""
        if not info.background_age_s:
            self._canvas = [plane.copy() for plane in source]
            self._area = _LiveArea(source[0])
            return source, np.ones_like(self._area.update(info))
        live = self._area.update(info)
        _copy_blocks(source, self._canvas, live)
        return self._canvas, live


class Fuser:
    """The receiver's side. It requires every decoded frame of one stream."""

    def __init__(self) -> None:
        self._background: list[Plane] = []
        self._age_s = 0.0

    def fuse(self, frame: av.VideoFrame, info: FrameInfo | None) -> av.VideoFrame:
        """Composite the live blocks over the warped background. Other modes pass through."""
        if info is None or info.mode is not EncodingMode.FUSION:
            self._background = []
            return frame
        source = get_planes(frame.reformat(format="yuv420p"))
        if not info.background_age_s:
            self._background = [plane.copy() for plane in source]
            self._area = _LiveArea(source[0])
        elif info.background_age_s < self._age_s:
            self._background = []  # The frame with the new background was lost.
        self._age_s = info.background_age_s

        fused = build_frame_from_planes(source)
        output = get_planes(fused)
        if self._background and self._background[0].shape == source[0].shape:
            held = ~self._area.update(info)
            _copy_blocks(_warp_planes(self._background, info.motion), output, held)
        _draw_label(output[0], f"background {info.background_age_s:.1f} s old")
        fused.pts, fused.colorspace = frame.pts, frame.colorspace
        if frame.time_base:
            fused.time_base = frame.time_base
        return fused


def _compute_max_shift_px(motion: Transform, luma: Plane) -> float:
    height, width = luma.shape
    corners = np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])
    return float(np.abs(motion @ corners - corners[:2]).max())


def _scale_motion(motion: Transform, cell_px: int) -> Transform:
    """Convert `motion` to a grid whose cells have a side of `cell_px`."""
    center = np.full(2, (cell_px - 1) / 2)
    shift = (motion[:, :2] @ center + motion[:, 2] - center) / cell_px
    return np.column_stack([motion[:, :2], shift])


def _warp_blocks(blocks: BlockMask, motion: NDArray[Any], outside: bool) -> BlockMask:
    """Return every block that a warped block overlaps."""
    size = blocks.shape[::-1]
    return cv2.warpAffine(blocks.astype(np.float32), motion, size, borderValue=float(outside)) > 0


def _warp_planes(source: list[Plane], motion: Transform | None) -> list[Plane]:
    if motion is None:
        return source
    return [
        cv2.warpAffine(
            plane,
            _scale_motion(motion, cell_px),
            plane.shape[::-1],
            borderMode=cv2.BORDER_REPLICATE,
        ).astype(np.uint8, copy=False)
        for plane, cell_px in zip(source, _PLANE_SUBSAMPLING, strict=True)
    ]


def _copy_blocks(sources: list[Plane], targets: list[Plane], blocks: BlockMask) -> None:
    for source, target, cell_px in zip(sources, targets, _PLANE_SUBSAMPLING, strict=True):
        side = BLOCK_SIZE_PX // cell_px
        mask = blocks.view(np.uint8).repeat(side, 1).repeat(side, 0)
        cv2.copyTo(source, mask[: target.shape[0], : target.shape[1]], target)


def _draw_label(luma: Plane, text: str) -> None:
    """Draw `text` in white on black, in the bottom left corner."""
    scale = max(0.4, luma.shape[0] / 1200)
    (width, height), gap = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, 1)
    luma[-height - 2 * gap :, : width + 2 * gap] = 16
    origin = gap, luma.shape[0] - gap
    cv2.putText(luma, text, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, 235, 1, cv2.LINE_AA)
