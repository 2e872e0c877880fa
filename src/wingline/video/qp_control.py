"""Scene-adaptive QPs for a link with spare capacity.

No fixed pair suits every scene: the same QP gap between targets and background loses 6 dB on a
static street and 13 dB on a moving close-up. So the targets' QP follows the prediction error, as
x264's rate factor does. The gap is regulated on the full frame's loss against stock x264 with
equally good targets, which is measured on the same frames.
"""

import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import cv2
import numpy as np

from wingline.video.annexb import Codec
from wingline.video.loss_meter import LossMeter, LossSample
from wingline.video.pixel_format import Plane
from wingline.video.scene_activity import SceneActivity, SceneActivityMeter
from wingline.vision.detections import Boxes

_TARGET_QP = 22.5  # At 30 fps, with a prediction error of one gray level.
_TARGET_QP_RANGE = 18, 26
_QP_PER_ERROR_DOUBLING = 3.2
_QP_PER_RATE_DOUBLING = 0.8
_PREDICTION_PERIOD_S = 0.19
_PREDICTION_MEMORY_S = 1.0
_POINT_COUNT = 160
_MIN_SIDE_PX = 32
# Above this error against the reference's, about 3 steps of CRF, the targets' QP is lowered.
_MAX_TARGET_EXCESS_DB = 2.6
_TARGET_QP_PER_DB_S = 5.0
_MAX_TARGET_QP_REDUCTION = 8

_FRAME_LOSS_DB = 9.6  # The limit is 10 dB. The rest covers the error of sampling the reference.
_SHORT_STREAM_MARGIN_DB_S = 0.5  # That error averages out over a longer stream.
_SETTLING_S = 3.0
_REPAYMENT_S = 1.5
_CORRECTION_RANGE = 0.4, 1.15  # Of the allowed error, to repay an excess or to use a surplus.
_INITIAL_GAP_QP = 12.0
_MAX_GAP_QP = 18
_GAP_QP_PER_DB = 0.7
_GAP_QP_PER_DB_S = 3.0
# A static background is refined only once its QP is well below that at which it was last coded.
_EXCESS_GAP_QP_PER_DB_S = 60.0
_MARGIN_RANGE_DB = -6, 2
_CUT_SIZE_RATIO = 4
# When the camera stops, stock x264 refines the background within a few frames.
_STOP_ACTIVITY, _STOPPED_GAP_QP = 2.0, 6.0
_MAX_STEP_S = 0.1
_MEASUREMENT_LAG_S = 0.13
# On a slow CPU, the reference is measured less often, and its runs take longer than they last.
_SPARSE_MEASUREMENT_LAG_S = 0.5
_SPARSE_MARGIN_DB = 0.9
_SPARSE_MAX_GAP_QP = 13
_SPARSE_MAX_TARGET_EXCESS_DB = 1.0
_SPARSE_TARGET_QP_REDUCTION = 2  # The faster search predicts the targets less well.


class QpController:
    """Measures on a worker thread. Each result applies a fixed number of frames later."""

    def __init__(self, codec: Codec, rate_fps: float) -> None:
        self.is_sparse, self.is_loss_measured = False, True
        self._is_decodable = False
        self._target_qp = _TARGET_QP
        self.background_qp_offset = self._integral_gap_qp = _INITIAL_GAP_QP
        self._meter, self._prediction = LossMeter(codec, rate_fps), _PredictionErrorMeter()
        self._worker = ThreadPoolExecutor(1, "loss meter")
        self._futures: deque[Future[tuple[float, LossSample | None]]] = deque()
        self._rate_fps = rate_fps
        self._step_s = min(1 / rate_fps, _MAX_STEP_S)
        self._rate_qp = _QP_PER_RATE_DOUBLING * math.log2(rate_fps / 30)
        self._target_qp_reduction = 0.0
        self._activity_meter, self._moving_level = SceneActivityMeter(), 0.0
        self._outdated_count = 0
        """The number of pending measurements that precede a change of scene."""
        self._inter_sizes_bytes: deque[int] = deque(maxlen=8)

    @property
    def target_qp(self) -> float:
        return self._target_qp - _SPARSE_TARGET_QP_REDUCTION * self.is_sparse

    def observe_frame(
        self,
        planes: Sequence[Plane],
        data: bytes,
        is_keyframe: bool,
        time_s: float,
        targets: Boxes | None,
    ) -> None:
        """Update the QPs. `targets` is None while the mode or the link sets the background's."""
        self._is_decodable = self.is_loss_measured and (self._is_decodable or is_keyframe)
        is_decodable, is_sparse = self._is_decodable, self.is_sparse
        copies = [plane.copy() for plane in (planes if is_decodable else planes[:1])]
        activity = self._activity_meter.measure_frame(copies[0])
        self._detect_scene_change(activity, None if is_keyframe else len(data))

        def measure_frame() -> tuple[float, LossSample | None]:
            error = self._prediction.measure_frame(copies[0], time_s)
            if not is_decodable:
                self._meter.skip_frame()
                return error, None
            return error, self._meter.measure_frame(copies, data, targets, activity, is_sparse)

        self._futures.append(self._worker.submit(measure_frame))
        lag_s = _SPARSE_MEASUREMENT_LAG_S if is_sparse else _MEASUREMENT_LAG_S
        while len(self._futures) > max(1, round(lag_s * self._rate_fps)):
            self._update_qps(*self._futures.popleft().result())

    def _update_qps(self, prediction_error: float, sample: LossSample | None) -> None:
        if self._outdated_count:
            self._outdated_count -= 1
        elif sample:
            self._update_target_qp_reduction(sample)
            self._update_gap(sample)
        error_qp = _QP_PER_ERROR_DOUBLING * math.log2(prediction_error + 0.2)
        target_qp = np.clip(_TARGET_QP + self._rate_qp + error_qp, *_TARGET_QP_RANGE)
        self._target_qp = float(target_qp - self._target_qp_reduction)

    def _detect_scene_change(self, activity: SceneActivity, inter_size_bytes: int | None) -> None:
        """Forget what was learned of the previous scene, before any measurement of the new one."""
        is_cut = activity.is_cut
        if inter_size_bytes:
            max_size_bytes = _CUT_SIZE_RATIO * max(self._inter_sizes_bytes, default=math.inf)
            is_cut |= inter_size_bytes > max_size_bytes and not activity.is_static
            self._inter_sizes_bytes.append(inter_size_bytes)
        has_stopped = activity.is_static and self._moving_level > _STOP_ACTIVITY
        self._moving_level = 0.0 if activity.is_static else max(self._moving_level, activity.level)
        if is_cut or has_stopped:
            max_gap_qp = _STOPPED_GAP_QP if has_stopped else _INITIAL_GAP_QP
            self._integral_gap_qp = min(self._integral_gap_qp, max_gap_qp)
            self.background_qp_offset = min(self.background_qp_offset, max_gap_qp)
            self._outdated_count = len(self._futures)
        if is_cut:
            self._target_qp_reduction = 0.0

    def _update_target_qp_reduction(self, sample: LossSample) -> None:
        if sample.target_excess_db is None:
            return
        max_excess_db = _SPARSE_MAX_TARGET_EXCESS_DB if self.is_sparse else _MAX_TARGET_EXCESS_DB
        excess_db = np.clip(sample.target_excess_db - max_excess_db, -1, 3)
        reduction = self._target_qp_reduction + _TARGET_QP_PER_DB_S * self._step_s * excess_db
        self._target_qp_reduction = float(np.clip(reduction, 0, _MAX_TARGET_QP_REDUCTION))

    def _update_gap(self, sample: LossSample) -> None:
        """Run a PI controller, whose set point repays what the recent frames lost in excess."""
        loss_db = _FRAME_LOSS_DB - _SHORT_STREAM_MARGIN_DB_S / max(sample.duration_s, _SETTLING_S)
        loss_db -= _SPARSE_MARGIN_DB * self.is_sparse
        factor = 10 ** (loss_db / 10)
        allowed_mse, allowed_mean_mse = (
            factor * sample.reference_mse,
            factor * sample.reference_mean_mse,
        )
        excess_db = 10 * math.log10(sample.stream_mean_mse / allowed_mean_mse)
        surplus_mse = (allowed_mean_mse - sample.stream_mean_mse) * sample.duration_s / _REPAYMENT_S
        goal_mse = allowed_mse * np.clip(1 + surplus_mse / allowed_mse, *_CORRECTION_RANGE)
        margin_db = np.clip(10 * math.log10(goal_mse / sample.stream_mse), *_MARGIN_RANGE_DB)
        integral_qp = self._integral_gap_qp + _GAP_QP_PER_DB_S * self._step_s * margin_db
        if excess_db > 0 and (margin_db < 0 or sample.stream_mse > allowed_mean_mse):
            gain = _EXCESS_GAP_QP_PER_DB_S * min(sample.duration_s / _SETTLING_S, 1)
            integral_qp -= gain * self._step_s * min(excess_db, 0.5)
        max_gap_qp = _SPARSE_MAX_GAP_QP if self.is_sparse else _MAX_GAP_QP
        self._integral_gap_qp = float(np.clip(integral_qp, 0, max_gap_qp))
        gap_qp = self._integral_gap_qp + _GAP_QP_PER_DB * margin_db
        self.background_qp_offset = float(np.clip(gap_qp, 0, max_gap_qp))


class _PredictionErrorMeter:
    """The mean error in gray levels after motion compensation at half size."""

    def __init__(self) -> None:
        self._mean_error, self._weight = 0.8, 0.0
        self._rng = np.random.default_rng(0)
        self._previous: Plane | None = None
        self._measured_s = -math.inf

    def measure_frame(self, luma: Plane, time_s: float) -> float:
        """Return a moving average that starts as a plain mean, to avoid an initial bias."""
        previous, self._previous = self._previous, luma
        elapsed_s = abs(time_s - self._measured_s)
        if previous is None or elapsed_s < _PREDICTION_PERIOD_S or min(luma.shape) < _MIN_SIDE_PX:
            return self._mean_error
        before, after = (
            cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
            for plane in (previous, luma)
        )
        points = (self._rng.random((_POINT_COUNT, 2)) * after.shape[::-1]).astype(np.float32)
        _, statuses, errors = cv2.calcOpticalFlowPyrLK(
            after, before, points, points.copy(), winSize=(9, 9), maxLevel=3, minEigThreshold=0
        )
        error = float(errors[statuses > 0].clip(0, 12).sum() / max(1, statuses.sum()))
        self._measured_s = time_s
        self._weight = self._weight * math.exp(-elapsed_s / _PREDICTION_MEMORY_S) + 1
        self._mean_error += (error - self._mean_error) / self._weight
        return self._mean_error
