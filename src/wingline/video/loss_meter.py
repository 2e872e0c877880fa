"""Measures a stream's errors, and those of stock x264 on short runs of the same frames."""

import math
import statistics
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import av
import cv2
import numpy as np

from wingline.video.access_units import open_decoder
from wingline.video.annexb import Codec
from wingline.video.pixel_format import Plane, get_planes
from wingline.video.reference_sampler import ReferenceSampler
from wingline.video.scene_activity import SceneActivity
from wingline.vision.detections import Boxes

_MEASURED_FRAME_COUNT = 2
_MEMORY_S = 20.0
_MIN_MSE = 0.01
_MAX_SMOOTH_RATIO = 1.6
_REPAYMENT_RATIO = 1.4  # An earlier excess in the boxes counts until they are this much better.
# x264's frame changes by about this many dB for each dB in the boxes. The safer end is used.
_SLOPE_RANGE = 0.85, 0.95


class _FrameErrors(NamedTuple):
    """Mean squared errors of luma."""

    frame_mse: float
    target_mse: float
    target_area_px: int


class LossSample(NamedTuple):
    """The full frame's mean squared errors. The reference's are at the stream's target quality."""

    stream_mse: float
    reference_mse: float
    stream_mean_mse: float
    reference_mean_mse: float
    duration_s: float
    """The effective length of the means, in which earlier frames weigh less."""
    target_excess_db: float | None
    """The error inside the boxes, against that of stock x264 at `REFERENCE_CRF`, if recent."""


class LossMeter:
    """Requires a call for every frame of one stream, in order. It is not thread-safe."""

    def __init__(self, codec: Codec, rate_fps: float) -> None:
        self._decoder, self._reference = open_decoder(codec), ReferenceSampler(rate_fps)
        self._run: deque[tuple[_FrameErrors, _FrameErrors]] = deque(maxlen=_MEASURED_FRAME_COUNT)
        self._stream_integral = 0.0
        self._interval_s = 1 / rate_fps
        # The reference's error of the frame, over time.
        self._frames = _SampledSum(select_safer=min)
        # Its error in the boxes, over the stream's: that ratio varies less as targets come and go.
        self._targets = _SampledSum(select_safer=max)

    def skip_frame(self) -> None:
        """Leave a frame unmeasured. Unless it was decoded, the next one must be a keyframe."""
        # The first measured frame must start a GOP.
        self._reference.skip_frame(restart_gop=not self._frames.rate)

    def measure_frame(
        self,
        planes: Sequence[Plane],
        data: bytes,
        targets: Boxes | None,
        activity: SceneActivity,
        is_sparse: bool,
    ) -> LossSample | None:
        """Compare the access unit `data` with `planes`. With no `targets`, only decode it."""
        decoded = self._decoder.decode(av.Packet(data))
        if targets is None or not decoded:
            self.skip_frame()
            return None
        mask = _build_mask(targets, planes[0].shape)
        errors = _measure_errors(planes[0], decoded[0], mask)
        if output := self._reference.sample_frame(planes, activity, is_sparse):
            self._record_reference(errors, _measure_errors(planes[0], output, mask))
        return self._build_sample(errors)

    def _record_reference(self, errors: _FrameErrors, reference_errors: _FrameErrors) -> None:
        self._run.append((errors, reference_errors))
        self._frames.update_rate(statistics.fmean(pair[1].frame_mse for pair in self._run))
        stream_sum, reference_sum = (
            sum(each.target_mse * each.target_area_px for each in side)
            for side in zip(*self._run, strict=True)
        )
        if stream_sum:
            self._targets.update_rate(reference_sum / stream_sum)

    def _build_sample(self, errors: _FrameErrors) -> LossSample:
        frames, targets = self._frames, self._targets
        decay = math.exp(-self._interval_s / _MEMORY_S)
        self._stream_integral = decay * self._stream_integral + errors.frame_mse * self._interval_s
        frames.add(self._interval_s, decay)
        if errors.target_area_px:
            targets.add(errors.target_mse * errors.target_area_px, decay)
        ratio = targets.basis / targets.total if targets.total else 1.0
        scale = min(ratio**exponent for exponent in _SLOPE_RANGE)
        recent_ratio = 1 / targets.rate if targets.rate and errors.target_area_px else 1.0
        excess_db = 10 * math.log10(min(ratio, _REPAYMENT_RATIO * recent_ratio))
        return LossSample(
            errors.frame_mse,
            scale * frames.rate,
            self._stream_integral / frames.basis,
            scale * frames.total / frames.basis,
            frames.basis,
            excess_db if self._reference.is_recent else None,
        )


class _SampledSum:
    """A decaying sum of `basis` times a `rate` that is measured only now and then.

    Between two measurements the rate is their mean or, across a jump, `select_safer` of them.
    """

    def __init__(self, select_safer: Callable[[float, float], float]) -> None:
        self.rate = self.basis = 0.0
        self._settled_total = self._pending_basis = 0.0
        self._select_safer = select_safer

    @property
    def total(self) -> float:
        return self._settled_total + self.rate * self._pending_basis

    def add(self, basis: float, decay: float) -> None:
        self.basis = decay * self.basis + basis
        self._pending_basis = decay * self._pending_basis + basis
        self._settled_total *= decay

    def update_rate(self, rate: float) -> None:
        rates = self.rate or rate, rate
        is_jump = max(rates) > _MAX_SMOOTH_RATIO * min(rates)
        past_rate = self._select_safer(*rates) if is_jump else statistics.fmean(rates)
        self._settled_total += past_rate * self._pending_basis
        self.rate, self._pending_basis = rate, 0.0


def _build_mask(boxes: Boxes, shape: tuple[int, ...]) -> Plane:
    mask = np.zeros(shape, np.uint8)
    for left, top, right, bottom in boxes.astype(int).tolist():
        mask[top:bottom, left:right] = 1
    return mask


def _measure_errors(luma: Plane, decoded: av.VideoFrame, mask: Plane) -> _FrameErrors:
    output, area_px = get_planes(decoded)[0], cv2.countNonZero(mask)
    frame_mse = cv2.norm(luma, output, cv2.NORM_L2SQR) / luma.size
    target_mse = cv2.norm(luma, output, cv2.NORM_L2SQR, mask) / max(area_px, 1)
    return _FrameErrors(frame_mse + _MIN_MSE, target_mse + _MIN_MSE, area_px)
