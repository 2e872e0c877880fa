"""Opening a file, directory, camera or network stream as a sequence of decoded frames."""

import logging
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import quote

import av
import numpy as np

from wingline.errors import InputError, WinglineError
from wingline.vision.detections import Image, convert_to_bgr
from wingline.vision.gstreamer import start_gstreamer_pipeline
from wingline.vision.images import IMAGE_SUFFIXES, iter_decoded_images, list_images
from wingline.vision.tone_mapping import ToneMapper

DEFAULT_RATE_FPS = 30.0
SOURCE_READ_TIMEOUT_S = 3.0
"""A camera or stream that delivers no data for this long is reopened."""
AUTO_CAMERA_SOURCE = "camera"

_IMAGE_RATE_FPS = 10.0
_STREAM_SCHEMES = ("rtsp", "rtsps", "udp")
_IMAGE_CODECS = ("mjpeg", "png", "bmp")
_MIN_COMPLETE_FRACTION = 0.9
_OPEN_TIMEOUT_S = 10.0
_PIPE_OPTIONS = {"probesize": "32"}
_CSI_PIPELINE = (
    "nvarguscamerasrc sensor-id={} ! video/x-raw(memory:NVMM),width=1280,height=720,"
    "framerate=30/1 ! nvvidconv"
)

_log = logging.getLogger(__name__)

_TimedFrames = Iterator[tuple[av.VideoFrame, float | None]]


@dataclass(frozen=True)
class CaptureStream:
    """An open source. Each frame is paired with its timestamp in seconds, if it has one."""

    frames: _TimedFrames
    rate_fps: float
    frame_count: int | None = None
    pixel_aspect_ratio: Fraction = Fraction(1)


def is_live_source(source: str) -> bool:
    return bool(is_hot_pluggable(source) or _parse_pipeline(source) or _is_network_stream(source))


def is_hot_pluggable(source: str) -> bool:
    """Return whether `source` is a camera that may be connected later."""
    return bool(_parse_device_path(source)) or _is_auto_camera(source)


def can_use_gstreamer(source: str) -> bool:
    return bool(_parse_pipeline(source)) or _is_auto_camera(source)


def redact_url(text: str) -> str:
    """Remove the credentials and the query from every URL in `text`."""
    return re.sub(r"(?<=://)(\S*@)?([^\s?]*)(\?\S*)?", r"\2", text)


def quote_url_password(url: str) -> str:
    """Percent-encode the characters that would end a URL's password early."""
    # Digits before a delimiter are a port, and the @ then belongs to the path or the query.
    # An @ before every delimiter ends the password.
    pattern = r"^(\w+://[^/:?#@\[]*:)(?!\d+[/?])([^/?#@]*[/?#].*)(?=@)"
    return re.sub(pattern, lambda match: match[1] + quote(match[2], safe="%:@"), url)


def resolve_auto_camera(source: str, device_directory: Path = Path("/dev/v4l/by-id")) -> str:
    """Replace AUTO_CAMERA_SOURCE with the first USB camera, or else with the CSI camera."""
    if not _is_auto_camera(source):
        return source
    # Search by id: a Jetson's CSI sensor is also a /dev/video*, but outputs only raw Bayer there.
    return str(min(device_directory.glob("usb-*-video-index0"), default="csi://0"))


def check_source(source: str) -> None:
    """Raise an error if `source` is unusable, without opening a camera or a connection."""
    if is_live_source(source):
        _check_source_name(resolve_auto_camera(source))
    else:
        with ExitStack() as stack:
            open_capture(source, stack)


def open_capture(
    source: str,
    stack: ExitStack,
    cancel_event: threading.Event | None = None,
    read_timeout_s: float = SOURCE_READ_TIMEOUT_S,
) -> CaptureStream:
    """Open `source` until `stack` closes. A file with no decodable frame fails immediately.

    Setting `cancel_event` interrupts a read from a GStreamer pipeline.
    """
    source = resolve_auto_camera(source)
    _check_source_name(source)
    try:
        if device_path := _parse_device_path(source):
            container = _open_device(device_path)
        elif pipeline := _parse_pipeline(source):
            reader = start_gstreamer_pipeline(pipeline, stack, _OPEN_TIMEOUT_S, cancel_event)
            container = av.open(reader, "r", reader.format_name, _PIPE_OPTIONS)
            reader.timeout_s = read_timeout_s
        elif _is_network_stream(source):
            container = _open_network_stream(source, read_timeout_s)
        elif paths := list_image_paths(source):
            images = _read_images(paths)
            return CaptureStream(chain([next(images)], images), _IMAGE_RATE_FPS, len(paths))
        else:
            # A playlist with a video's file name must not open network connections.
            url = f"file:{Path(source).resolve()}"
            container = av.open(url, container_options={"protocol_whitelist": "file"})
    except (av.FFmpegError, OSError) as error:
        raise _create_read_error(source, _explain_open_error(source, error)) from None
    stack.callback(container.close)
    if not container.streams.video:
        raise _create_read_error(source, "no video stream")
    stream = select_video_stream(container)
    frames = _decode_frames(source, stream, read_timeout_s)
    rate_fps = float(stream.average_rate or stream.guessed_rate or 0)
    aspect_ratio = Fraction(stream.sample_aspect_ratio or 1)
    if not is_live_source(source):
        first_frame, time_s = next(frames)
        frames = chain([(first_frame, time_s)], frames)
        if first_frame.width != stream.codec_context.width:  # It was turned upright.
            aspect_ratio = 1 / aspect_ratio
    return CaptureStream(
        frames,
        rate_fps if 0 < rate_fps <= 1000 else DEFAULT_RATE_FPS,
        stream.frames or None,
        aspect_ratio,
    )


def select_video_stream(container: Any) -> Any:
    """Return the first video stream that is not a cover or a thumbnail, if there is one."""
    return min(
        container.streams.video,
        key=lambda stream: (
            bool(stream.disposition & av.stream.Disposition.attached_pic) or stream.frames == 1,
            stream.codec_context is None or stream.codec_context.name in _IMAGE_CODECS,
        ),
    )


def list_image_paths(source: str) -> list[Path]:
    """Return the image files of `source` in natural order, or an empty list for a video."""
    path = Path(source)
    if not path.is_dir():
        is_image = path.suffix.lower() in IMAGE_SUFFIXES and not is_live_source(source)
        return [path] if is_image else []
    if not (paths := list_images(path)):
        raise InputError(f"{source} contains no images; give a video by its file name")
    return paths


def _check_source_name(source: str) -> None:
    redacted = redact_url(source)
    if device_path := _parse_device_path(source):
        if not device_path.exists():
            raise InputError(f"no camera at {device_path}")
    elif _parse_pipeline(source):
        if not shutil.which("gst-launch-1.0"):
            raise WinglineError(f"{redacted} requires GStreamer's gst-launch-1.0 on PATH")
    elif "://" in source:
        if not _is_network_stream(source):
            raise InputError(f"{redacted}: a source URL must start with rtsp://, udp:// or csi://")
    elif not source or not Path(source).exists():
        raise InputError(f"no such file or directory: {source}")


def _is_auto_camera(source: str) -> bool:
    return source == AUTO_CAMERA_SOURCE and not Path(source).exists()


def _is_network_stream(source: str) -> bool:
    scheme, separator, _ = source.partition("://")
    return scheme in _STREAM_SCHEMES if separator else source.lower().endswith(".sdp")


def _parse_device_path(source: str) -> Path | None:
    if source.isdecimal() and not Path(source).exists():
        return Path(f"/dev/video{source}")
    return Path(source) if source.startswith(("/dev/video", "/dev/v4l/")) else None


def _parse_pipeline(source: str) -> str | None:
    if match := re.fullmatch(r"csi://(\d+)", source):
        return _CSI_PIPELINE.format(match[1])
    return source.removeprefix("gst:") if source.startswith("gst:") else None


def _open_device(path: Path) -> Any:
    options = {"video_size": "1280x720", "framerate": "30"}
    try:
        # USB 2 has the bandwidth for 720p at 30 fps only with compression.
        return av.open(str(path), format="v4l2", options={**options, "input_format": "mjpeg"})
    except av.FFmpegError:
        return av.open(str(path), format="v4l2", options=options)


def _open_network_stream(source: str, read_timeout_s: float) -> Any:
    options = {"analyzeduration": "300000"}
    if source.startswith("rtsp"):
        options["rtsp_flags"] = "prefer_tcp"
    elif source.startswith("udp://"):
        options["overrun_nonfatal"] = "1"
    else:
        options["protocol_whitelist"] = "file,rtp,udp"
    url = quote_url_password(source)
    return av.open(url, container_options=options, timeout=(_OPEN_TIMEOUT_S, read_timeout_s))


def _explain_open_error(source: str, error: av.FFmpegError | OSError) -> str:
    if not is_live_source(source) and _is_unfinished_mp4(Path(source)):
        return (
            "the recording was never finished: it has no index, as after a power loss. Put the "
            "card back in the camera, which may repair it, or use a repair tool such as untrunc"
        )
    reason = str(error.strerror or error)
    if re.search(r"://[^/]*:.*[/?#].*@", quote_url_password(source)):
        reason += "; in a password, write # as %23, / as %2F and a question mark as %3F"
    return reason


def _is_unfinished_mp4(path: Path) -> bool:
    """Return whether `path` has media data, and lacks the moov box that a recorder writes last."""
    box_types, offset = set[bytes](), 0
    with suppress(OSError), path.open("rb") as file:
        file_size = path.stat().st_size
        while offset < file_size and len(box_types) < 16:
            file.seek(offset)
            header = file.read(16)
            size = int.from_bytes(header[:4])
            size = int.from_bytes(header[8:]) if size == 1 else size
            if header[4:8] in box_types or (header[4:8] == b"moov" and offset + size > file_size):
                break
            box_types.add(header[4:8])
            offset += size if size >= 8 else file_size
    return box_types >= {b"ftyp", b"mdat"} and b"moov" not in box_types


def _read_images(paths: list[Path]) -> _TimedFrames:
    tone_mapper = ToneMapper()
    for _, image in iter_decoded_images(paths):
        yield _create_frame(image, tone_mapper), None


def _create_frame(image: Image, tone_mapper: ToneMapper) -> av.VideoFrame:
    pixels = image if image.dtype == np.uint8 else tone_mapper.convert_frame(image)
    return av.VideoFrame.from_ndarray(convert_to_bgr(pixels), format="bgr24")


def _decode_frames(source: str, stream: Any, read_timeout_s: float) -> _TimedFrames:
    has_frames, packet_count, tone_mapper = False, 0, ToneMapper()
    try:
        for packet in stream.container.demux(stream):
            packet_count += packet.size > 0
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                if has_frames and not is_live_source(source):
                    _log.warning("skipping a corrupt frame in %s", source)
                continue
            for frame in frames:
                has_frames = True
                yield _normalize_frame(frame, tone_mapper), frame.time
    except av.ExitError, TimeoutError:
        raise _create_read_error(source, f"no data within timeout_s={read_timeout_s:g}") from None
    except (av.FFmpegError, OSError) as error:
        raise _create_read_error(source, error.strerror) from None
    if not has_frames:
        raise _create_read_error(source, "no decodable frame")
    if packet_count < _MIN_COMPLETE_FRACTION * stream.frames:
        _log.warning("%s ends after %d of its %d frames", source, packet_count, stream.frames)


def _normalize_frame(frame: av.VideoFrame, tone_mapper: ToneMapper) -> av.VideoFrame:
    """Map a thermal camera's counts to 8 bits, and turn portrait video upright."""
    quarter_turns = round(frame.rotation / 90) % 4
    if frame.format.name.startswith("gray") and frame.format.components[0].bits > 8:
        return _create_frame(np.rot90(frame.to_ndarray(), quarter_turns), tone_mapper)
    if not quarter_turns:
        return frame
    upright = _create_frame(np.rot90(frame.to_ndarray(format="bgr24"), quarter_turns), tone_mapper)
    upright.color_primaries, upright.color_trc = frame.color_primaries, frame.color_trc
    return upright


def _create_read_error(source: str, reason: object) -> WinglineError:
    error_type = WinglineError if is_live_source(source) else InputError
    return error_type(redact_url(f"cannot read video from {source} ({reason})"))
