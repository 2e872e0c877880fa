"""Stock x264's output for short runs of frames, at a fraction of the cost of encoding them all.

A static scene is encoded without gaps. There x264 refines the image with every frame, which no
short run predicts, and each frame is cheap.
"""

from collections.abc import Sequence

import av

from wingline.video.access_units import open_decoder
from wingline.video.comparison import FullFrameEncoder
from wingline.video.pixel_format import Plane
from wingline.video.scene_activity import MAX_STATIC_ACTIVITY, SceneActivity, has_camera_moved

REFERENCE_CRF = 20

# The run at the start of each GOP is exact. A later one follows a gap, from which x264's QP takes
# a few frames to recover, so only its last frames are measured.
_EXACT_RUN_FRAME_COUNT = 10
_RUN_FRAME_COUNT, _WARM_UP_FRAME_COUNT = 6, 4
_GAP_S, _MIN_GAP_FRAME_COUNT = 0.5, 15
_MAX_ACTIVITY_RATIO = 1.5


class ReferenceSampler:
    """Requires a call for every frame of one stream. It is not thread-safe."""

    def __init__(self, rate_fps: float) -> None:
        # The entropy coder changes no pixel at this preset, and CAVLC is the faster one.
        self._encoder = FullFrameEncoder(rate_fps, REFERENCE_CRF, "cabac=0")
        self._decoder = open_decoder("h264")
        self._gap_frame_count = max(round(_GAP_S * rate_fps), _MIN_GAP_FRAME_COUNT)
        self._frame_count = self._skipped_count = self._run_index = 0
        self._is_gop_intact = False
        self._encoded_luma: Plane
        self._encoded_activity_level = 0.0

    @property
    def is_recent(self) -> bool:
        """Whether the last run ended at most one gap ago."""
        return self._is_gop_intact and self._skipped_count <= self._gap_frame_count

    def skip_frame(self, restart_gop: bool) -> None:
        """Sample nothing until the next GOP, which with `restart_gop` starts at the next frame."""
        self._frame_count = 0 if restart_gop else self._frame_count + 1
        self._is_gop_intact = False

    def sample_frame(
        self, planes: Sequence[Plane], activity: SceneActivity, is_sparse: bool
    ) -> av.VideoFrame | None:
        """Return the decoded reference frame, or None if this frame is not to be measured.

        With `is_sparse`, the exact run is short, and another follows only if the activity changes.
        """
        index = self._frame_count % self._encoder.gop_frame_count
        self._frame_count += 1
        keyframe = not index
        self._is_gop_intact |= keyframe
        if not self._is_gop_intact:
            return None
        if index < (_RUN_FRAME_COUNT if is_sparse else _EXACT_RUN_FRAME_COUNT):
            self._run_index = _RUN_FRAME_COUNT
        elif activity.is_cut or (self._skipped_count and self._is_run_due(activity, is_sparse)):
            # An unmoved camera keeps the detail that the GOP has accumulated.
            keyframe, self._run_index = has_camera_moved(self._encoded_luma, planes[0]), 0
        elif self._run_index >= _RUN_FRAME_COUNT and not activity.is_static:
            self._skipped_count += 1
            return None
        self._run_index, self._skipped_count = self._run_index + 1, 0
        self._encoded_luma, self._encoded_activity_level = planes[0], activity.level
        (output,) = self._decoder.decode(av.Packet(self._encoder.encode(planes, keyframe)))
        return output if self._run_index > _WARM_UP_FRAME_COUNT else None

    def _is_run_due(self, activity: SceneActivity, is_sparse: bool) -> bool:
        low, high = sorted([activity.level, self._encoded_activity_level])
        has_changed = high > _MAX_ACTIVITY_RATIO * low + MAX_STATIC_ACTIVITY
        is_after_gap = self._skipped_count >= self._gap_frame_count
        return activity.is_static or (is_after_gap and (has_changed or not is_sparse))
