from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Detection(_message.Message):
    __slots__ = ("left_px", "top_px", "right_px", "bottom_px", "confidence", "class_name", "track_id", "still", "velocity_x_px_per_s", "velocity_y_px_per_s")
    LEFT_PX_FIELD_NUMBER: _ClassVar[int]
    TOP_PX_FIELD_NUMBER: _ClassVar[int]
    RIGHT_PX_FIELD_NUMBER: _ClassVar[int]
    BOTTOM_PX_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    CLASS_NAME_FIELD_NUMBER: _ClassVar[int]
    TRACK_ID_FIELD_NUMBER: _ClassVar[int]
    STILL_FIELD_NUMBER: _ClassVar[int]
    VELOCITY_X_PX_PER_S_FIELD_NUMBER: _ClassVar[int]
    VELOCITY_Y_PX_PER_S_FIELD_NUMBER: _ClassVar[int]
    left_px: float
    top_px: float
    right_px: float
    bottom_px: float
    confidence: float
    class_name: str
    track_id: int
    still: bool
    velocity_x_px_per_s: float
    velocity_y_px_per_s: float
    def __init__(self, left_px: _Optional[float] = ..., top_px: _Optional[float] = ..., right_px: _Optional[float] = ..., bottom_px: _Optional[float] = ..., confidence: _Optional[float] = ..., class_name: _Optional[str] = ..., track_id: _Optional[int] = ..., still: _Optional[bool] = ..., velocity_x_px_per_s: _Optional[float] = ..., velocity_y_px_per_s: _Optional[float] = ...) -> None: ...

class Detections(_message.Message):
    __slots__ = ("writer_id", "frame_sequence", "capture_time_ns", "frame_width_px", "frame_height_px", "detections", "searched_regions")
    WRITER_ID_FIELD_NUMBER: _ClassVar[int]
    FRAME_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    CAPTURE_TIME_NS_FIELD_NUMBER: _ClassVar[int]
    FRAME_WIDTH_PX_FIELD_NUMBER: _ClassVar[int]
    FRAME_HEIGHT_PX_FIELD_NUMBER: _ClassVar[int]
    DETECTIONS_FIELD_NUMBER: _ClassVar[int]
    SEARCHED_REGIONS_FIELD_NUMBER: _ClassVar[int]
    writer_id: int
    frame_sequence: int
    capture_time_ns: int
    frame_width_px: int
    frame_height_px: int
    detections: _containers.RepeatedCompositeFieldContainer[Detection]
    searched_regions: _containers.RepeatedCompositeFieldContainer[SearchedRegion]
    def __init__(self, writer_id: _Optional[int] = ..., frame_sequence: _Optional[int] = ..., capture_time_ns: _Optional[int] = ..., frame_width_px: _Optional[int] = ..., frame_height_px: _Optional[int] = ..., detections: _Optional[_Iterable[_Union[Detection, _Mapping]]] = ..., searched_regions: _Optional[_Iterable[_Union[SearchedRegion, _Mapping]]] = ...) -> None: ...

class SearchedRegion(_message.Message):
    __slots__ = ("left_px", "top_px", "right_px", "bottom_px", "scale")
    LEFT_PX_FIELD_NUMBER: _ClassVar[int]
    TOP_PX_FIELD_NUMBER: _ClassVar[int]
    RIGHT_PX_FIELD_NUMBER: _ClassVar[int]
    BOTTOM_PX_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    left_px: int
    top_px: int
    right_px: int
    bottom_px: int
    scale: float
    def __init__(self, left_px: _Optional[int] = ..., top_px: _Optional[int] = ..., right_px: _Optional[int] = ..., bottom_px: _Optional[int] = ..., scale: _Optional[float] = ...) -> None: ...

class LinkEstimate(_message.Message):
    __slots__ = ("time_ns", "capacity_bps", "round_trip_ms", "jitter_ms", "loss_fraction")
    TIME_NS_FIELD_NUMBER: _ClassVar[int]
    CAPACITY_BPS_FIELD_NUMBER: _ClassVar[int]
    ROUND_TRIP_MS_FIELD_NUMBER: _ClassVar[int]
    JITTER_MS_FIELD_NUMBER: _ClassVar[int]
    LOSS_FRACTION_FIELD_NUMBER: _ClassVar[int]
    time_ns: int
    capacity_bps: float
    round_trip_ms: float
    jitter_ms: float
    loss_fraction: float
    def __init__(self, time_ns: _Optional[int] = ..., capacity_bps: _Optional[float] = ..., round_trip_ms: _Optional[float] = ..., jitter_ms: _Optional[float] = ..., loss_fraction: _Optional[float] = ...) -> None: ...

class Pose(_message.Message):
    __slots__ = ("time_ns", "latitude_deg", "longitude_deg", "altitude_m", "yaw_deg", "pitch_deg", "roll_deg", "camera_fov_deg", "home_elevation_m")
    TIME_NS_FIELD_NUMBER: _ClassVar[int]
    LATITUDE_DEG_FIELD_NUMBER: _ClassVar[int]
    LONGITUDE_DEG_FIELD_NUMBER: _ClassVar[int]
    ALTITUDE_M_FIELD_NUMBER: _ClassVar[int]
    YAW_DEG_FIELD_NUMBER: _ClassVar[int]
    PITCH_DEG_FIELD_NUMBER: _ClassVar[int]
    ROLL_DEG_FIELD_NUMBER: _ClassVar[int]
    CAMERA_FOV_DEG_FIELD_NUMBER: _ClassVar[int]
    HOME_ELEVATION_M_FIELD_NUMBER: _ClassVar[int]
    time_ns: int
    latitude_deg: float
    longitude_deg: float
    altitude_m: float
    yaw_deg: float
    pitch_deg: float
    roll_deg: float
    camera_fov_deg: float
    home_elevation_m: float
    def __init__(self, time_ns: _Optional[int] = ..., latitude_deg: _Optional[float] = ..., longitude_deg: _Optional[float] = ..., altitude_m: _Optional[float] = ..., yaw_deg: _Optional[float] = ..., pitch_deg: _Optional[float] = ..., roll_deg: _Optional[float] = ..., camera_fov_deg: _Optional[float] = ..., home_elevation_m: _Optional[float] = ...) -> None: ...

class Heartbeat(_message.Message):
    __slots__ = ("service", "time_ns", "start_time_ns")
    SERVICE_FIELD_NUMBER: _ClassVar[int]
    TIME_NS_FIELD_NUMBER: _ClassVar[int]
    START_TIME_NS_FIELD_NUMBER: _ClassVar[int]
    service: str
    time_ns: int
    start_time_ns: int
    def __init__(self, service: _Optional[str] = ..., time_ns: _Optional[int] = ..., start_time_ns: _Optional[int] = ...) -> None: ...

class StoredSettings(_message.Message):
    __slots__ = ("format_version", "settings")
    FORMAT_VERSION_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    format_version: int
    settings: bytes
    def __init__(self, format_version: _Optional[int] = ..., settings: _Optional[bytes] = ...) -> None: ...
