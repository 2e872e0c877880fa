"""The ROI encoder, which encodes a frame and its boxes to one access unit with no delay."""

import math
import time
from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from fractions import Fraction

import av
import numpy as np
from numpy.typing import NDArray

from wingline.geo.pose import CameraPose
from wingline.video import pixel_format, sei
from wingline.video.annexb import Codec, insert_user_data_sei
from wingline.video.block_coder import EFFORT_LEVELS, MAX_QP, DisplayTags, QpMapEncoder
from wingline.video.degradation import DegradationController
from wingline.video.effort import EffortController
from wingline.video.frame_metadata import EncodingMode, FrameInfo
from wingline.video.fusion import BACKGROUND_PERIOD_S, BackgroundCompositor
from wingline.video.pixel_format import PixelFormatNormalizer, Plane
from wingline.video.qp_control import QpController
from wingline.video.qp_map import CoverageMap, compute_block_coverage, compute_block_qps
from wingline.vision.detections import Detections

KEYFRAME_PERIOD_S = 10.0
REFRESH_KEYFRAME_PERIOD_S = 1.0

_MIN_KEYFRAME_INTERVAL_S = 0.25  # Limits the keyframes that viewers can request.
_TIME_TOLERANCE_S = 1e-3
_STALE_COVERAGE = 0.15  # Without detections, any block may contain a target.
_LIVE_QP_OFFSET = 3  # Fusion is for low-bandwidth links.
_HELD_QP_OFFSET = 9  # Makes the encoder skip the blocks that fusion holds constant.

# The background's QP minus the targets', where QpController does not set it.
_KEYFRAME_GAP_QP = 14
_FUSION_GAP_QP = 9
# A static background retains detail at no cost, so a long-lived one gets a lower QP.
_LONG_LIVED_QP_REDUCTION = 4
_LONG_LIVED_FRACTION = 0.75  # The previous background's minimum lifetime over the nominal period.

_MAX_BITS_PER_PIXEL = 2
_MAX_INTER_EXCESS = 1.5  # Above 1, because replacing an inter frame costs a keyframe.
_QP_RECOVERY_PER_FRAME = 1.5


@dataclass(frozen=True)
class EncodedFrame:
    """One Annex B access unit. A keyframe carries its parameter sets."""

    data: bytes
    is_keyframe: bool
    time_s: float
    width: int
    height: int
    codec: Codec
    info: FrameInfo


class RoiEncoder:
    """Call `encode` from one thread. Any thread may set the public attributes."""

    def __init__(self, rate_fps: float, codec: Codec = "h264") -> None:
        self.mode = EncodingMode.LIVE
        self.target_bps: float | None = None
        self.is_refresh_enabled = False
        self.is_loss_measured = True
        """False saves CPU time, and holds the background's QP until a keyframe after True."""
        self.pixel_aspect_ratio = Fraction(1)
        self.fixed_effort_index: int | None = None
        """An index of `EFFORT_LEVELS`, in place of the one that measured time selects."""
        self._rate_fps = rate_fps
        self._codec = codec
        self._normalize = PixelFormatNormalizer()
        self._degradation = DegradationController(rate_fps)
        self._format = 0, 0, 0, DisplayTags()
        self._encoder: QpMapEncoder | None = None
        self._keyframe_s = self._background_s = -math.inf
        self._is_keyframe_requested = False
        self._sent_names: dict[int, str] = {}
        self._compositor: BackgroundCompositor | None = None
        self._burst_qp = 0.0

    @property
    def degradation_level(self) -> str:
        """One of "full" (no degradation), "background", "frame_rate" and "targets"."""
        return self._degradation.degradation_level

    @property
    def effort_index(self) -> int:
        """The index of `EFFORT_LEVELS` for the next frame, once one has been encoded."""
        fixed_index = self.fixed_effort_index
        return self._effort.level_index if fixed_index is None else fixed_index

    def request_keyframe(self) -> None:
        self._is_keyframe_requested = True

    def encode(
        self,
        image: av.VideoFrame,
        time_s: float,
        detections: Detections,
        *,
        captured_s: float = 0.0,
        pose: CameraPose | None = None,
        stale: bool = False,
        class_names: Mapping[int, str] | None = None,
        fov_deg: float | None = None,
        ground_elevation_m: float | None = None,
    ) -> EncodedFrame | None:
        """Return the access unit, or None if the frame is dropped to meet `target_bps`."""
        if not self._degradation.try_admit_frame(time_s, self.target_bps):
            return None
        start_s, image = time.monotonic(), self._normalize(image)
        width, height, matrix = image.width, image.height, image.colorspace
        planes = pixel_format.get_planes(image)
        tags = DisplayTags(self.pixel_aspect_ratio, image.color_primaries, image.color_trc)
        if (width, height, matrix, tags) != self._format:
            costs = [level.relative_cost for level in EFFORT_LEVELS[self._codec]]
            self._effort, self._encoder = EffortController(costs, self._rate_fps), None
            self._qp_control = QpController(self._codec, self._rate_fps)
            self._format, self._keyframe_s = (width, height, matrix, tags), -math.inf
        mode, detections = self.mode, detections.clip_to_frame(width, height)
        coverage = compute_block_coverage(detections.boxes, width, height)
        if mode is EncodingMode.FULL or stale:
            coverage = coverage.clip(1 if mode is EncodingMode.FULL else _STALE_COVERAGE)
        if pose and not np.isfinite(astuple(pose)).all():
            pose = None  # Autopilots report NaN until they have a fix.
        sei_targets = detections[: sei.MAX_BOXES]
        info = FrameInfo(captured_s, mode, sei_targets, class_names or {}, stale, pose)
        info = replace(info, fov_deg=fov_deg, ground_elevation_m=ground_elevation_m)

        frame = self._encode_within_limit(planes, coverage, time_s, info)
        if frame.is_keyframe:
            self._keyframe_s, self._is_keyframe_requested = time_s, False
        if frame.is_keyframe or (mode is EncodingMode.FUSION and not frame.info.background_age_s):
            self._background_s = time_s
        is_constrained = stale or self.degradation_level != "full"
        boxes = detections.boxes if mode is EncodingMode.LIVE and not is_constrained else None
        self._qp_control.is_loss_measured = self.is_loss_measured
        self._qp_control.observe_frame(planes, frame.data, frame.is_keyframe, time_s, boxes)
        self._degradation.record_sent_frame(8 * len(frame.data))
        self._effort.record_frame(time.monotonic() - start_s)
        return frame

    def _encode_within_limit(
        self, planes: list[Plane], coverage: CoverageMap, time_s: float, info: FrameInfo
    ) -> EncodedFrame:
        """Encode the frame. If it exceeds the burst limit, replace it by a higher-QP keyframe."""
        period_s = REFRESH_KEYFRAME_PERIOD_S if self.is_refresh_enabled else KEYFRAME_PERIOD_S
        period_s = _MIN_KEYFRAME_INTERVAL_S if self._is_keyframe_requested else period_s
        keyframe = not 0 <= time_s - self._keyframe_s < period_s - _TIME_TOLERANCE_S
        if keyframe:
            self._effort.raise_effort()
        if not self._encoder or self._encoder.effort_index != self.effort_index:
            # The libraries take their search parameters only when they are opened.
            self._encoder = QpMapEncoder(
                self._codec, *self._format, self._rate_fps, self.effort_index
            )
            level = EFFORT_LEVELS[self._codec][self.effort_index]
            self._qp_control.is_sparse, keyframe = level.has_sparse_reference, True
        max_bits = min(
            self._degradation.max_frame_bits, _MAX_BITS_PER_PIXEL * max(planes[0].size, 2**17)
        )
        self._burst_qp = max(0, self._burst_qp - _QP_RECOVERY_PER_FRAME)
        while True:
            frame = self._encode_frame(planes, coverage, time_s, info, keyframe)
            excess = 8 * len(frame.data) / max_bits
            if excess <= (1 if keyframe else _MAX_INTER_EXCESS) or self._target_qp >= MAX_QP:
                return frame
            self._burst_qp += 1.5 + 5 * math.log2(excess)
            keyframe = True

    @property
    def _target_qp(self) -> float:
        return self._qp_control.target_qp + self._degradation.target_qp_offset + self._burst_qp

    def _encode_frame(
        self,
        planes: list[Plane],
        coverage: CoverageMap,
        time_s: float,
        info: FrameInfo,
        keyframe: bool,
    ) -> EncodedFrame:
        gap_qp = min(
            self._qp_control.background_qp_offset, _KEYFRAME_GAP_QP if keyframe else math.inf
        )
        qp_offset: NDArray[np.int64] | int = 0
        if info.mode is EncodingMode.FUSION:
            self._compositor = self._compositor or BackgroundCompositor()
            renew = keyframe or info.stale
            age_s, motion = self._compositor.update_background(
                planes[0], time_s, info.detections, renew
            )
            info = replace(info, background_age_s=age_s, motion=motion)
            packed = sei.pack_frame_info(replace(info, class_names={}, pose=None))
            planes, live = self._compositor.compose_planes(planes, sei.unpack_frame_info(packed))
            gap_qp, qp_offset = _FUSION_GAP_QP, np.where(live, _LIVE_QP_OFFSET, _HELD_QP_OFFSET)
            is_background, period_s = not age_s, BACKGROUND_PERIOD_S
        else:
            self._compositor, is_background, period_s = None, keyframe, KEYFRAME_PERIOD_S
        if is_background and time_s - self._background_s > period_s * _LONG_LIVED_FRACTION:
            gap_qp -= _LONG_LIVED_QP_REDUCTION

        background_qp = self._degradation.compute_background_qp(self._qp_control.target_qp + gap_qp)
        background_qp = max(background_qp + 2 * self._burst_qp, self._target_qp)
        qps = compute_block_qps(coverage, self._target_qp + qp_offset, background_qp + qp_offset)
        payload = sei.pack_frame_info(self._select_new_names(info, keyframe))
        assert self._encoder
        data = insert_user_data_sei(
            self._encoder.encode(planes, qps, keyframe), payload, self._codec
        )
        height, width = planes[0].shape
        return EncodedFrame(data, keyframe, time_s, width, height, self._codec, info)

    def _select_new_names(self, info: FrameInfo, keyframe: bool) -> FrameInfo:
        """Keep the names of the visible classes that were not sent since the last keyframe."""
        if keyframe:
            self._sent_names = {}
        class_ids = set(info.detections.class_ids.tolist()) & info.class_names.keys()
        names = {(class_id, info.class_names[class_id]) for class_id in class_ids}
        new_names = dict(sorted(names - self._sent_names.items()))
        self._sent_names.update(new_names)
        return replace(info, class_names=new_names)
