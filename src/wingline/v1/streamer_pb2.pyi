from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class VideoMode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    VIDEO_MODE_UNSPECIFIED: _ClassVar[VideoMode]
    VIDEO_MODE_LIVE: _ClassVar[VideoMode]
    VIDEO_MODE_FUSION: _ClassVar[VideoMode]
    VIDEO_MODE_FULL: _ClassVar[VideoMode]
VIDEO_MODE_UNSPECIFIED: VideoMode
VIDEO_MODE_LIVE: VideoMode
VIDEO_MODE_FUSION: VideoMode
VIDEO_MODE_FULL: VideoMode

class StreamerSettings(_message.Message):
    __slots__ = ("mode", "recording", "max_bitrate_bps", "camera", "max_height_px", "max_fps")
    MODE_FIELD_NUMBER: _ClassVar[int]
    RECORDING_FIELD_NUMBER: _ClassVar[int]
    MAX_BITRATE_BPS_FIELD_NUMBER: _ClassVar[int]
    CAMERA_FIELD_NUMBER: _ClassVar[int]
    MAX_HEIGHT_PX_FIELD_NUMBER: _ClassVar[int]
    MAX_FPS_FIELD_NUMBER: _ClassVar[int]
    mode: VideoMode
    recording: bool
    max_bitrate_bps: float
    camera: str
    max_height_px: int
    max_fps: float
    def __init__(self, mode: _Optional[_Union[VideoMode, str]] = ..., recording: _Optional[bool] = ..., max_bitrate_bps: _Optional[float] = ..., camera: _Optional[str] = ..., max_height_px: _Optional[int] = ..., max_fps: _Optional[float] = ...) -> None: ...

class StreamerStatusRequest(_message.Message):
    __slots__ = ("compare",)
    COMPARE_FIELD_NUMBER: _ClassVar[int]
    compare: bool
    def __init__(self, compare: _Optional[bool] = ...) -> None: ...

class StreamerStatus(_message.Message):
    __slots__ = ("settings", "codec", "width_px", "height_px", "camera_fps", "sent_fps", "bitrate_bps", "target_bps", "rung", "refreshing", "targets", "detections_stale", "camera_problem", "recording_name", "recording_problem", "comparison", "viewers", "stalled_s", "ring_problem", "sightings_problem")
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    CODEC_FIELD_NUMBER: _ClassVar[int]
    WIDTH_PX_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_PX_FIELD_NUMBER: _ClassVar[int]
    CAMERA_FPS_FIELD_NUMBER: _ClassVar[int]
    SENT_FPS_FIELD_NUMBER: _ClassVar[int]
    BITRATE_BPS_FIELD_NUMBER: _ClassVar[int]
    TARGET_BPS_FIELD_NUMBER: _ClassVar[int]
    RUNG_FIELD_NUMBER: _ClassVar[int]
    REFRESHING_FIELD_NUMBER: _ClassVar[int]
    TARGETS_FIELD_NUMBER: _ClassVar[int]
    DETECTIONS_STALE_FIELD_NUMBER: _ClassVar[int]
    CAMERA_PROBLEM_FIELD_NUMBER: _ClassVar[int]
    RECORDING_NAME_FIELD_NUMBER: _ClassVar[int]
    RECORDING_PROBLEM_FIELD_NUMBER: _ClassVar[int]
    COMPARISON_FIELD_NUMBER: _ClassVar[int]
    VIEWERS_FIELD_NUMBER: _ClassVar[int]
    STALLED_S_FIELD_NUMBER: _ClassVar[int]
    RING_PROBLEM_FIELD_NUMBER: _ClassVar[int]
    SIGHTINGS_PROBLEM_FIELD_NUMBER: _ClassVar[int]
    settings: StreamerSettings
    codec: str
    width_px: int
    height_px: int
    camera_fps: float
    sent_fps: float
    bitrate_bps: float
    target_bps: float
    rung: str
    refreshing: bool
    targets: int
    detections_stale: bool
    camera_problem: str
    recording_name: str
    recording_problem: str
    comparison: BandwidthComparison
    viewers: _containers.RepeatedCompositeFieldContainer[StreamViewer]
    stalled_s: float
    ring_problem: str
    sightings_problem: str
    def __init__(self, settings: _Optional[_Union[StreamerSettings, _Mapping]] = ..., codec: _Optional[str] = ..., width_px: _Optional[int] = ..., height_px: _Optional[int] = ..., camera_fps: _Optional[float] = ..., sent_fps: _Optional[float] = ..., bitrate_bps: _Optional[float] = ..., target_bps: _Optional[float] = ..., rung: _Optional[str] = ..., refreshing: _Optional[bool] = ..., targets: _Optional[int] = ..., detections_stale: _Optional[bool] = ..., camera_problem: _Optional[str] = ..., recording_name: _Optional[str] = ..., recording_problem: _Optional[str] = ..., comparison: _Optional[_Union[BandwidthComparison, _Mapping]] = ..., viewers: _Optional[_Iterable[_Union[StreamViewer, _Mapping]]] = ..., stalled_s: _Optional[float] = ..., ring_problem: _Optional[str] = ..., sightings_problem: _Optional[str] = ...) -> None: ...

class BandwidthComparison(_message.Message):
    __slots__ = ("roi_bps", "full_frame_bps", "saving_fraction")
    ROI_BPS_FIELD_NUMBER: _ClassVar[int]
    FULL_FRAME_BPS_FIELD_NUMBER: _ClassVar[int]
    SAVING_FRACTION_FIELD_NUMBER: _ClassVar[int]
    roi_bps: float
    full_frame_bps: float
    saving_fraction: float
    def __init__(self, roi_bps: _Optional[float] = ..., full_frame_bps: _Optional[float] = ..., saving_fraction: _Optional[float] = ...) -> None: ...

class StreamViewer(_message.Message):
    __slots__ = ("stream", "protocol", "host", "frames_sent", "frames_skipped", "queue_delay_ms", "loss_fraction")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    FRAMES_SENT_FIELD_NUMBER: _ClassVar[int]
    FRAMES_SKIPPED_FIELD_NUMBER: _ClassVar[int]
    QUEUE_DELAY_MS_FIELD_NUMBER: _ClassVar[int]
    LOSS_FRACTION_FIELD_NUMBER: _ClassVar[int]
    stream: str
    protocol: str
    host: str
    frames_sent: int
    frames_skipped: int
    queue_delay_ms: float
    loss_fraction: float
    def __init__(self, stream: _Optional[str] = ..., protocol: _Optional[str] = ..., host: _Optional[str] = ..., frames_sent: _Optional[int] = ..., frames_skipped: _Optional[int] = ..., queue_delay_ms: _Optional[float] = ..., loss_fraction: _Optional[float] = ...) -> None: ...
