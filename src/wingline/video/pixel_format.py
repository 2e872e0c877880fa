"""Conversion of frames to the encoders' format: 8-bit 4:2:0, limited range, even dimensions."""

from collections.abc import Sequence

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter
from numpy.typing import NDArray

Plane = NDArray[np.uint8]

_BT601 = 5  # AVCOL_SPC_BT470BG, the matrix by which swscale turns RGB into YUV


def get_planes(frame: av.VideoFrame) -> list[Plane]:
    """Return views of the Y, U and V planes of an 8-bit planar frame."""
    return [np.asarray(plane).reshape(plane.height, -1)[:, : plane.width] for plane in frame.planes]


def fill_planes(frame: av.VideoFrame, sources: Sequence[Plane]) -> None:
    for plane, source in zip(get_planes(frame), sources, strict=True):
        plane[:] = source


def build_frame_from_planes(sources: Sequence[Plane]) -> av.VideoFrame:
    """Return a new yuv420p frame with a copy of `sources`."""
    height, width = sources[0].shape
    frame = av.VideoFrame(width, height, "yuv420p")
    fill_planes(frame, sources)
    return frame


class PixelFormatNormalizer:
    """Converts the frames of one stream, reusing the scaler."""

    def __init__(self) -> None:
        self._scaler = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Return the converted frame, or `frame` itself if it needs no conversion."""
        primaries, transfer = frame.color_primaries, frame.color_trc
        is_rgb = frame.format.is_rgb or frame.format.has_palette
        colorspace = _BT601 if is_rgb or frame.colorspace == 0 else frame.colorspace
        is_full_range = (
            is_rgb
            or frame.color_range == ColorRange.JPEG
            or frame.format.name.startswith(("yuvj", "gray"))
        )
        if is_full_range or frame.format.name != "yuv420p":
            frame = self._scaler.reformat(
                frame,
                format="yuv420p",
                src_color_range=ColorRange.JPEG if is_full_range else ColorRange.MPEG,
                dst_color_range=ColorRange.MPEG,
                dst_colorspace="itu601" if is_rgb else None,
            )
        if frame.width % 2 or frame.height % 2:
            luma, *chroma = get_planes(frame)
            # Padding, unlike scaling, preserves box coordinates.
            luma = np.pad(luma, ((0, frame.height % 2), (0, frame.width % 2)), "edge")
            frame = build_frame_from_planes([luma, *chroma])
        frame.colorspace, frame.color_range = colorspace, ColorRange.MPEG
        frame.color_primaries, frame.color_trc = primaries, transfer
        return frame
