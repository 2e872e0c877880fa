"""The baseline: stock x264 on the same frames, without regions of interest."""

from collections.abc import Sequence

import av
from av.video.frame import PictureType
from av.video.reformatter import Colorspace

from wingline.video.block_coder import open_encoder
from wingline.video.pixel_format import (
    PixelFormatNormalizer,
    Plane,
    build_frame_from_planes,
    get_planes,
)

_KEYFRAME_PERIOD_S = 2
# x264's default. The ROI stream's targets are a little higher in quality, so the comparison
# understates the saving.
_DEFAULT_CRF = 23


class FullFrameEncoder:
    """x264 as a drone would run it. It is not thread-safe."""

    def __init__(self, rate_fps: float, crf: int = _DEFAULT_CRF, extra_params: str = "") -> None:
        self._rate_fps = rate_fps
        self.gop_frame_count = max(1, round(_KEYFRAME_PERIOD_S * rate_fps))
        self._options = {
            "preset": "veryfast",
            "crf": str(crf),
            "g": str(self.gop_frame_count),
            "forced-idr": "1",
            "x264-params": f"scenecut=0:{extra_params}".rstrip(":"),
        }
        self._size = 0, 0
        self._frame_count = 0

    def encode(self, planes: Sequence[Plane], keyframe: bool = False) -> bytes:
        frame = build_frame_from_planes(planes)
        if (size := (frame.width, frame.height)) != self._size:
            self._size = size
            self._context = open_encoder(
                "libx264", *size, Colorspace.DEFAULT, self._rate_fps, self._options
            )
        frame.pts = self._frame_count
        frame.pict_type = PictureType.I if keyframe else PictureType.NONE
        self._frame_count += 1
        return b"".join(map(bytes, self._context.encode(frame)))


class FullFrameBitrateMeter:
    """Requires every frame of one stream. It is not thread-safe."""

    def __init__(self, rate_fps: float) -> None:
        self._normalize = PixelFormatNormalizer()
        self._encoder = FullFrameEncoder(rate_fps)

    def measure_frame_bytes(self, frame: av.VideoFrame) -> int:
        """Return the size of `frame` as stock x264 encodes it."""
        return len(self._encoder.encode(get_planes(self._normalize(frame))))
