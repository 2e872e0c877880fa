"""Finds a video's telemetry: a file beside it, or a KLV or subtitle stream inside it."""

import math
from contextlib import suppress
from datetime import datetime, tzinfo
from pathlib import Path

import av

from wingline.errors import InputError
from wingline.files import read_bytes
from wingline.fleet.locate.dji_srt import parse_cues, parse_srt
from wingline.fleet.locate.misb_klv import UNIVERSAL_KEY, parse_klv, parse_klv_chunks
from wingline.fleet.locate.telemetry import Telemetry
from wingline.vision.capture import select_video_stream

MAX_TELEMETRY_MB = 256

_SIDECAR_SUFFIXES = (".srt", ".klv")
_MAX_REORDERING_S = 2.0


def read_telemetry_file(
    path: Path, timezone: tzinfo | None = None, start_s: float = 0.0
) -> Telemetry:
    """Read a DJI SRT file or a file of KLV packets, for a video that starts at `start_s`."""
    content = read_bytes(path, MAX_TELEMETRY_MB)
    if UNIVERSAL_KEY in content:
        telemetry = parse_klv(content, start_s)
    else:
        telemetry = parse_srt(content, timezone, start_s)
    if not telemetry.samples:
        raise InputError(f"{path} contains no position, as DJI subtitles or as MISB ST 0601 KLV")
    return telemetry


def find_video_telemetry(
    video_path: Path, telemetry_path: Path | None, timezone: tzinfo | None, start_s: float
) -> Telemetry | None:
    """`start_s` is the timestamp of the video's first frame."""
    sidecar_paths = (
        path
        for path in sorted(video_path.parent.iterdir())
        if path.stem.lower() == video_path.stem.lower() and path.suffix.lower() in _SIDECAR_SUFFIXES
    )
    if path := telemetry_path or next(sidecar_paths, None):
        return read_telemetry_file(path, timezone, start_s)
    payloads = _read_stream_payloads(video_path)
    for (stream_type, _), chunks in payloads.items():
        if stream_type == "data":
            telemetry = parse_klv_chunks(chunks)
        else:
            cues = [(time_s, f"{text.decode(errors='replace')}\n") for time_s, text in chunks]
            telemetry = parse_cues(cues, timezone)
        if telemetry.samples:
            return telemetry
    return None


def read_creation_time_s(video_path: Path) -> float:
    """Return the container's creation time, or else the file's modification time."""
    with _open_container(video_path) as container, suppress(ValueError):
        date = datetime.fromisoformat(container.metadata.get("creation_time", ""))
        if date.timestamp() > 0:
            return date.timestamp()
    return video_path.stat().st_mtime


def _open_container(path: Path) -> av.container.InputContainer:
    # A playlist with a video's file name must not open network connections.
    options = {"protocol_whitelist": "file"}
    return av.open(f"file:{path.resolve()}", container_options=options)


def _read_stream_payloads(path: Path) -> dict[tuple[str, int], list[tuple[float, bytes]]]:
    """Return the timed payloads of each data and subtitle stream, by its type and index."""
    payloads: dict[tuple[str, int], list[tuple[float, bytes]]] = {}
    with _open_container(path) as container, suppress(av.FFmpegError):
        if not (streams := [*container.streams.data, *container.streams.subtitles]):
            return {}
        video = select_video_stream(container)
        video_time_s = float((video.start_time or 0) * (video.time_base or 0))
        for packet in container.demux(video, *streams):
            stream, time_s = packet.stream, math.nan
            if packet.pts is not None and packet.time_base:
                time_s = float(packet.pts * packet.time_base)
            if stream is not None and stream.type != "video":
                # Asynchronous KLV has no timestamps: it applies to the adjacent frame.
                chunk = video_time_s if math.isnan(time_s) else time_s, bytes(packet)
                payloads.setdefault((stream.type, stream.index), []).append(chunk)
            elif time_s < video_time_s - _MAX_REORDERING_S:
                raise InputError(
                    f"the timestamps of {path} restart after {video_time_s:.1f} s, so its "
                    "telemetry is ambiguous: give its parts one at a time"
                )
            elif not math.isnan(time_s):
                video_time_s = time_s
    return payloads
