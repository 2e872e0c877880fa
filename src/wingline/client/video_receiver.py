"""The video receiver of the station and the relay: it decodes, fuses and records a stream."""

import ipaddress
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal, NamedTuple

import av

from wingline.client.rtsp_connection import RtspConnection
from wingline.client.srtp_session import SrtpSession
from wingline.errors import WinglineError
from wingline.fleet.recorded_terrain import TerrainEmbedder
from wingline.link.fleet_budget import FleetBudget, VideoPriority
from wingline.streaming.rtp import CLOCK_RATE_HZ
from wingline.streaming.rtsp_messages import RtspResponse, parse_transport
from wingline.streaming.srtp_format import TRANSPORT_NAME, SessionKeys
from wingline.streaming.srtp_receiver import ReceivedAccessUnit, SrtpReceiver
from wingline.video.access_units import open_decoder
from wingline.video.annexb import Codec
from wingline.video.encoder import EncodedFrame
from wingline.video.frame_metadata import EncodingMode, FrameInfo
from wingline.video.fusion import Fuser
from wingline.video.recording import Recorder
from wingline.video.sei import InfoReader
from wingline.vision.capture import (
    DEFAULT_RATE_FPS,
    SOURCE_READ_TIMEOUT_S,
    quote_url_password,
    redact_url,
)
from wingline.vision.detections import Detections

type Transport = Literal["tcp", "udp"]

# All the streams that one process receives share its link, apart from those on loopback.
_REMOTE_BUDGET, _LOCAL_BUDGET = FleetBudget(), FleetBudget(initial_bps=math.inf)
_CODECS: dict[str, Codec] = {"h264": "h264", "h265": "h265"}
_SETUP_ERRORS = {404: "no such stream", 453: "the stream is at its limit of viewers"}
_MAX_BUFFERED_PACKETS = 1500
_MAX_RATE_FPS = 1000
_MAX_TIME_STEP_S = 10.0


class DecodedFrame(NamedTuple):
    image: av.VideoFrame
    """After fusion."""
    info: FrameInfo | None
    time_s: float
    """The sender's monotonic timestamp, offset so that the first is its local arrival time."""


@dataclass(frozen=True)
class VideoInput:
    packets: Iterator[av.Packet[Any]]
    decoder: av.VideoCodecContext
    rate_fps: float

    def iter_frames(
        self, on_encoded_frame: Callable[[EncodedFrame], None] = lambda frame: None
    ) -> Iterator[DecodedFrame]:
        reader, fuser, decoder = InfoReader(), Fuser(), self.decoder
        codec: Codec = "h265" if decoder.name == "hevc" else "h264"
        blank_info = FrameInfo(0, EncodingMode.FULL, Detections.create_empty())
        time_s = previous_s = None
        for packet in self.packets:
            try:
                frames = decoder.decode(packet)
            except av.InvalidDataError:
                frames = []
            input_s = None if packet.pts is None else float(packet.pts * (packet.time_base or 0))
            step_s = 0.0 if input_s is None or previous_s is None else input_s - previous_s
            step_s = step_s if 0 < step_s <= _MAX_TIME_STEP_S else 1 / self.rate_fps
            time_s, previous_s = time.monotonic() if time_s is None else time_s + step_s, input_s
            if packet.size:
                size_px = decoder.width, decoder.height
                on_encoded_frame(
                    EncodedFrame(
                        bytes(packet), packet.is_keyframe, time_s, *size_px, codec, blank_info
                    )
                )
            for frame in frames:
                info = reader.read(frame)
                yield DecodedFrame(fuser.fuse(frame, info), info, time_s)


@contextmanager
def open_video(
    url: str,
    transport: Transport = "udp",
    get_priority: Callable[[], VideoPriority] = lambda: VideoPriority.IDLE,
    timeout_s: float = SOURCE_READ_TIMEOUT_S,
) -> Iterator[VideoInput]:
    """Receive a Wingline stream over SRTP, within the process's budget, or any other with FFmpeg.

    Errors, within the block too, are a `WinglineError` that contains no password.
    """
    url = quote_url_password(url)
    with ExitStack() as stack:
        stack.enter_context(_convert_stream_errors(url))
        if url.startswith(("rtsp://", "rtsps://")):
            connection = stack.enter_context(closing(RtspConnection(url, timeout_s)))
            response = connection.request_setup(TRANSPORT_NAME)
            # With 461 the server lacks this version of the transport, and plays as any other.
            if response and response.status != 461:
                keys, codec, rate_fps = _parse_setup_response(url, response)
                tcp = connection.tcp_socket
                is_local = ipaddress.ip_address(tcp.getpeername()[0]).is_loopback
                budget = _LOCAL_BUDGET if is_local else _REMOTE_BUDGET
                flow = stack.enter_context(budget.open_flow(get_priority))
                receiver = SrtpReceiver(keys, flow)
                session = SrtpSession(tcp, connection.address, receiver, transport == "udp")
                stack.callback(session.close)
                packets = map(_convert_access_unit, session.iter_access_units())
                yield VideoInput(packets, open_decoder(codec), _validate_rate_fps(rate_fps))
                return
            connection.close()
        yield _open_with_ffmpeg(url, timeout_s, stack)


def _parse_setup_response(url: str, response: RtspResponse) -> tuple[SessionKeys, Codec, float]:
    _, options = parse_transport(response.headers.get("transport", ""))
    try:
        keys = SessionKeys.parse(options["ssrc"], options["keys"])
        return keys, _CODECS[options["codec"]], float(options["framerate"])
    except KeyError, ValueError:
        reason = _SETUP_ERRORS.get(response.status, f"invalid response, status {response.status}")
        raise WinglineError(f"no video from {redact_url(url)}: {reason}") from None


def _convert_access_unit(unit: ReceivedAccessUnit) -> av.Packet[Any]:
    packet = av.Packet(unit.data)
    packet.time_base, packet.is_keyframe = Fraction(1, CLOCK_RATE_HZ), unit.is_keyframe
    packet.pts = round(unit.time_s * CLOCK_RATE_HZ)
    return packet


def _open_with_ffmpeg(url: str, timeout_s: float, stack: ExitStack) -> VideoInput:
    # Probing for 0.3 s measures the frame rate. FFmpeg cannot repair loss over UDP.
    options = {"analyzeduration": "300000", "rtsp_flags": "prefer_tcp", "overrun_nonfatal": "1"}
    if "://" not in url:
        options["protocol_whitelist"] = "file,rtp,udp"
    timeouts_s = timeout_s, SOURCE_READ_TIMEOUT_S
    container = stack.enter_context(av.open(url, options=options, timeout=timeouts_s))
    if not container.streams.video:
        raise WinglineError(f"{redact_url(url)} has no video stream")
    stream: Any = container.streams.video[0]
    rate_fps = _validate_rate_fps(float(stream.average_rate or stream.guessed_rate or 0))
    return VideoInput(container.demux(stream), stream.codec_context, rate_fps)


def _validate_rate_fps(rate_fps: float) -> float:
    return rate_fps if 0 < rate_fps <= _MAX_RATE_FPS else DEFAULT_RATE_FPS


@contextmanager
def _convert_stream_errors(url: str) -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, OSError) as error:
        is_timeout = isinstance(error, av.ExitError | TimeoutError)
        reason = "the connection timed out" if is_timeout else error.strerror
        raise WinglineError(f"no video from {redact_url(url)}: {reason}") from None


class PacketRecorder:
    """Records received packets without re-encoding. Thread-safe."""

    def __init__(self) -> None:
        self.recording_path: Path | None = None
        self.recording_error = ""
        self.get_terrain_grid: Callable[[], bytes] = bytes
        """Returns the terrain to embed, so that `wingline locate` needs no map."""
        self._recorder: Recorder | None = None
        self._embedder = TerrainEmbedder()
        self._recorder_lock = threading.Lock()
        self._frames_since_keyframe: list[EncodedFrame] = []

    def start_recording(self, path: Path) -> None:
        """Record to `path` from the last keyframe, so the file includes the preceding event."""
        with self._recorder_lock:
            if not self._recorder:
                self._recorder, self.recording_path, self.recording_error = Recorder(path), path, ""
                self._embedder = TerrainEmbedder()
                self._write_frames(self._frames_since_keyframe)

    def stop_recording(self) -> Path | None:
        with self._recorder_lock:
            recorder, path = self._recorder, self.recording_path
            self._recorder = self.recording_path = None
            if recorder:
                recorder.close()
            return path

    def record_frame(self, frame: EncodedFrame) -> None:
        with self._recorder_lock:
            if frame.is_keyframe or len(self._frames_since_keyframe) > _MAX_BUFFERED_PACKETS:
                self._frames_since_keyframe = []
            self._frames_since_keyframe.append(frame)
            self._write_frames([frame])

    def _write_frames(self, frames: list[EncodedFrame]) -> None:
        try:
            for frame in frames:
                if self._recorder:
                    self._recorder.write(self._embedder.embed_grid(frame, self.get_terrain_grid()))
        except (WinglineError, av.FFmpegError) as error:  # A full disk must not stop playback.
            self._recorder = self.recording_path = None
            self.recording_error = str(error)
