"""Decoding and muxing of encoded access units with FFmpeg."""

import io
from fractions import Fraction

import av
from av.container import OutputContainer

from wingline.video.annexb import Codec

_FFMPEG_NAMES = {"h264": "h264", "h265": "hevc"}


def open_decoder(codec: Codec) -> av.VideoCodecContext:
    decoder = av.CodecContext.create(_FFMPEG_NAMES[codec], "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.thread_count = 1
    return decoder


def write_access_unit(
    container: OutputContainer, data: bytes, codec: Codec, keyframe: bool, tick: int, clock_hz: int
) -> None:
    """Mux `data`. The first must be a keyframe, which provides the container's header."""
    if not container.streams:
        with av.open(io.BytesIO(data), "r", _FFMPEG_NAMES[codec]) as raw:
            container.add_stream_from_template(raw.streams.video[0], opaque=True)
    packet = av.Packet(data)
    packet.stream = container.streams[0]
    packet.time_base = Fraction(1, clock_hz)
    packet.pts = packet.dts = tick
    packet.is_keyframe = keyframe
    container.mux(packet)
