"""x264 or x265 encoding with one QP for each 16x16 block."""

import ctypes
import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
from av.filter import Graph
from av.video.frame import PictureType
from av.video.reformatter import ColorRange
from numpy.typing import NDArray

from wingline.errors import InputError
from wingline.video.annexb import Codec
from wingline.video.pixel_format import Plane, fill_planes

BLOCK_SIZE_PX = 16
MAX_QP = 51

_ENCODER_NAMES = {"h264": "libx264", "h265": "libx265"}
_MIN_SIDE_PX, _MAX_SIDE_PX = 16, 8192

# The rate factor is made a constant QP, to which the regions' offsets add: in x265 by
# qcomp=1, in x264 by the macroblock tree, which without lookahead also favours the blocks that
# have been predicting well. A true constant-QP mode ignores regions, as does x265 with no AQ.
_BASE_QP = 26
_COMMON_PARAMS = f"crf={_BASE_QP}:ipratio=1:aq-mode=1:scenecut=0"
_X264_PARAMS = (
    f"{_COMMON_PARAMS}:aq-strength=0:mbtree=1:qcomp=0.85:keyint=infinite:psy=0:me=dia:chroma-me=0"
    f":trellis=1:weightp=0:chroma-qp-offset=3:qpmax={MAX_QP}"
)
_X265_PARAMS = (
    f"{_COMMON_PARAMS}:aq-strength=0.0001:qcomp=1:keyint=-1:open-gop=0:psy-rd=0:qg-size=16"
    ":repeat-headers=1:info=0:log-level=none"
)
# Each thread codes its own slice, which costs about 1% of the bytes. So the highest effort takes
# no more threads than a fast core needs.
_PIXEL_RATE_PER_THREAD = 20e6
_MAX_THREAD_COUNT = 4
_REGION_FIELD_COUNT = 7  # AVRegionOfInterest: its size, top, bottom, left, right and a fraction
_REGION_ALLOCATION_STEP = 256


class DisplayTags(NamedTuple):
    """What a player needs beyond the pixels. For both of FFmpeg's enums, 2 is unspecified."""

    pixel_aspect_ratio: Fraction = Fraction(1)
    color_primaries: int = 2
    color_transfer: int = 2


_DEFAULT_TAGS = DisplayTags()


class EffortLevel(NamedTuple):
    relative_cost: float
    """The time for a frame, as a fraction of the first level's."""
    params: str
    has_sparse_reference: bool = False


EFFORT_LEVELS = {
    "h264": (
        EffortLevel(1, "subme=6:partitions=all:ref=3:mixed-refs=1"),
        EffortLevel(0.85, "subme=6:partitions=p8x8,i8x8"),
        EffortLevel(0.55, "subme=2:partitions=p8x8", has_sparse_reference=True),
        EffortLevel(0.45, "subme=1:partitions=none:trellis=0", has_sparse_reference=True),
    ),
    "h265": (
        EffortLevel(1, "rdoq-level=2:subme=2:signhide=1"),
        EffortLevel(0.7, "rdoq-level=0:subme=0:me=dia:sao=0", has_sparse_reference=True),
    ),
}


def open_encoder(
    name: str,
    width: int,
    height: int,
    matrix: int,
    rate_fps: float,
    options: dict[str, str],
    tags: DisplayTags = _DEFAULT_TAGS,
    thread_count: int = 1,
) -> av.VideoCodecContext:
    """Open an encoder with no lookahead, whose timestamps are frame indices."""
    if not _MIN_SIDE_PX <= min(width, height) <= max(width, height) <= _MAX_SIDE_PX:
        raise InputError(
            f"cannot encode {width}x{height} frames: "
            f"each side must be from {_MIN_SIDE_PX} to {_MAX_SIDE_PX} pixels"
        )
    context = av.CodecContext.create(name, "w")
    assert isinstance(context, av.VideoCodecContext)
    context.width, context.height, context.pix_fmt = width, height, "yuv420p"
    context.colorspace, context.color_range = matrix, ColorRange.MPEG
    context.color_primaries, context.color_trc = tags.color_primaries, tags.color_transfer
    if tags.pixel_aspect_ratio != 1:
        context.sample_aspect_ratio = tags.pixel_aspect_ratio
    context.framerate = rate = Fraction(rate_fps).limit_denominator(1001)
    context.time_base = 1 / rate
    context.thread_count, context.thread_type = thread_count, "SLICE"  # Frame threads add delay.
    context.options = {"tune": "zerolatency", **options}
    context.open()
    return context


class QpMapEncoder:
    """Encodes each frame to one access unit. The caller sets every QP and keyframe."""

    def __init__(
        self,
        codec: Codec,
        width: int,
        height: int,
        matrix: int,
        tags: DisplayTags,
        rate_fps: float,
        effort_index: int,
    ) -> None:
        self.effort_index = effort_index
        effort, thread_count = EFFORT_LEVELS[codec][effort_index].params, 1
        if codec == "h264":  # x265 has its own pool, with a thread for each core.
            thread_count = min(os.process_cpu_count() or 1, _MAX_THREAD_COUNT)
            if not effort_index:
                pixel_rate = width * height * rate_fps
                thread_count = min(thread_count, math.ceil(pixel_rate / _PIXEL_RATE_PER_THREAD))
            options = {"preset": "veryfast", "x264-params": f"{_X264_PARAMS}:{effort}"}
        else:
            # A larger CTU averages a target with its background, but levels from 5 up need one.
            is_level_4 = width * height * max(rate_fps, 60) <= 1920 * 1088 * 60
            ctu = f"ctu={BLOCK_SIZE_PX if is_level_4 else 2 * BLOCK_SIZE_PX}"
            options = {"preset": "superfast", "x265-params": f"{_X265_PARAMS}:{effort}:{ctu}"}
        options["forced-idr"] = "1"
        name = _ENCODER_NAMES[codec]
        self._context = open_encoder(
            name, width, height, matrix, rate_fps, options, tags, thread_count
        )
        # On x86, x265 leaves its caller in MMX mode, in which x87 arithmetic such as PROJ's is NaN.
        self._executor = ThreadPoolExecutor(1, "x265") if codec == "h265" else None
        self._frame = av.VideoFrame(width, height, "yuv420p")
        self._capacity = 0
        self._frame_count = 0

    def encode(self, planes: Sequence[Plane], qps: NDArray[np.int32], keyframe: bool) -> bytes:
        self._attach_regions(_build_regions(qps))
        fill_planes(self._frame, planes)
        self._frame.pts, self._frame.time_base = self._frame_count, self._context.time_base
        self._frame.pict_type = PictureType.I if keyframe else PictureType.NONE
        self._frame_count += 1
        if self._executor:
            (packet,) = self._executor.submit(self._context.encode, self._frame).result()
        else:
            (packet,) = self._context.encode(self._frame)
        return bytes(packet)

    def _attach_regions(self, regions: NDArray[np.int32]) -> None:
        """Write `regions` to the frame's side data.

        PyAV cannot create side data, and a graph of `addroi` filters for each frame costs time
        that grows with the square of the regions. So `addroi` only allocates a buffer, once.
        """
        while self._capacity < len(regions):
            graph = Graph()
            source = graph.add_buffer(
                width=self._frame.width,
                height=self._frame.height,
                format=self._frame.format,
                time_base=Fraction(1),
            )
            filters = [graph.add("addroi") for _ in range(_REGION_ALLOCATION_STEP)]
            graph.link_nodes(source, *filters, graph.add("buffersink")).configure()
            graph.vpush(self._frame)
            self._frame = graph.vpull()
            self._capacity += _REGION_ALLOCATION_STEP
        table = np.pad(regions, ((0, self._capacity - len(regions)), (0, 0)), "edge")
        side_data = self._frame.side_data["REGIONS_OF_INTEREST"]
        assert side_data.buffer_size == table.nbytes, "AVRegionOfInterest has changed its layout"
        ctypes.memmove(side_data.buffer_ptr, table.tobytes(), table.nbytes)


def _build_regions(qps: NDArray[np.int32]) -> NDArray[np.int32]:
    """Return one AVRegionOfInterest for each run of equal QPs in a row of blocks."""
    width = qps.shape[1]
    starts = np.flatnonzero(np.diff(qps, axis=1, prepend=-1))
    rows, columns = np.divmod(starts, width)
    lengths = np.diff(starts, append=qps.size)
    regions = np.empty((len(starts), _REGION_FIELD_COUNT), np.int32)
    regions[:, 0] = _REGION_FIELD_COUNT * regions.itemsize
    regions[:, 1:5] = BLOCK_SIZE_PX * np.column_stack([rows, rows + 1, columns, columns + lengths])
    regions[:, 5] = qps[rows, columns] - _BASE_QP
    regions[:, 6] = MAX_QP
    return regions
