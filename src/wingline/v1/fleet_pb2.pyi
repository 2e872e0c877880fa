from wingline.v1 import bus_pb2 as _bus_pb2
from wingline.v1 import flight_pb2 as _flight_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DroneStatusRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DroneStatus(_message.Message):
    __slots__ = ("time_ns", "services", "ports", "pose", "pose_problem", "heading_deg", "home_elevation_m", "camera_fov_deg", "gimbal", "flight")
    class PortsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    TIME_NS_FIELD_NUMBER: _ClassVar[int]
    SERVICES_FIELD_NUMBER: _ClassVar[int]
    PORTS_FIELD_NUMBER: _ClassVar[int]
    POSE_FIELD_NUMBER: _ClassVar[int]
    POSE_PROBLEM_FIELD_NUMBER: _ClassVar[int]
    HEADING_DEG_FIELD_NUMBER: _ClassVar[int]
    HOME_ELEVATION_M_FIELD_NUMBER: _ClassVar[int]
    CAMERA_FOV_DEG_FIELD_NUMBER: _ClassVar[int]
    GIMBAL_FIELD_NUMBER: _ClassVar[int]
    FLIGHT_FIELD_NUMBER: _ClassVar[int]
    time_ns: int
    services: _containers.RepeatedCompositeFieldContainer[ServiceHealth]
    ports: _containers.ScalarMap[str, int]
    pose: _bus_pb2.Pose
    pose_problem: str
    heading_deg: float
    home_elevation_m: float
    camera_fov_deg: float
    gimbal: GimbalStatus
    flight: _flight_pb2.FlightStatus
    def __init__(self, time_ns: _Optional[int] = ..., services: _Optional[_Iterable[_Union[ServiceHealth, _Mapping]]] = ..., ports: _Optional[_Mapping[str, int]] = ..., pose: _Optional[_Union[_bus_pb2.Pose, _Mapping]] = ..., pose_problem: _Optional[str] = ..., heading_deg: _Optional[float] = ..., home_elevation_m: _Optional[float] = ..., camera_fov_deg: _Optional[float] = ..., gimbal: _Optional[_Union[GimbalStatus, _Mapping]] = ..., flight: _Optional[_Union[_flight_pb2.FlightStatus, _Mapping]] = ...) -> None: ...

class ServiceName(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class ServiceHealth(_message.Message):
    __slots__ = ("name", "state", "uptime_s", "restarts")
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    UPTIME_S_FIELD_NUMBER: _ClassVar[int]
    RESTARTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    state: str
    uptime_s: float
    restarts: int
    def __init__(self, name: _Optional[str] = ..., state: _Optional[str] = ..., uptime_s: _Optional[float] = ..., restarts: _Optional[int] = ...) -> None: ...

class LogLine(_message.Message):
    __slots__ = ("time_ns", "level", "text")
    TIME_NS_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    time_ns: int
    level: str
    text: str
    def __init__(self, time_ns: _Optional[int] = ..., level: _Optional[str] = ..., text: _Optional[str] = ...) -> None: ...

class ServiceLog(_message.Message):
    __slots__ = ("lines",)
    LINES_FIELD_NUMBER: _ClassVar[int]
    lines: _containers.RepeatedCompositeFieldContainer[LogLine]
    def __init__(self, lines: _Optional[_Iterable[_Union[LogLine, _Mapping]]] = ...) -> None: ...

class GimbalAim(_message.Message):
    __slots__ = ("angles", "place", "track_id")
    ANGLES_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    TRACK_ID_FIELD_NUMBER: _ClassVar[int]
    angles: GimbalAngles
    place: GimbalPlace
    track_id: int
    def __init__(self, angles: _Optional[_Union[GimbalAngles, _Mapping]] = ..., place: _Optional[_Union[GimbalPlace, _Mapping]] = ..., track_id: _Optional[int] = ...) -> None: ...

class GimbalAngles(_message.Message):
    __slots__ = ("pitch_deg", "yaw_deg")
    PITCH_DEG_FIELD_NUMBER: _ClassVar[int]
    YAW_DEG_FIELD_NUMBER: _ClassVar[int]
    pitch_deg: float
    yaw_deg: float
    def __init__(self, pitch_deg: _Optional[float] = ..., yaw_deg: _Optional[float] = ...) -> None: ...

class GimbalPlace(_message.Message):
    __slots__ = ("latitude_deg", "longitude_deg", "altitude_m")
    LATITUDE_DEG_FIELD_NUMBER: _ClassVar[int]
    LONGITUDE_DEG_FIELD_NUMBER: _ClassVar[int]
    ALTITUDE_M_FIELD_NUMBER: _ClassVar[int]
    latitude_deg: float
    longitude_deg: float
    altitude_m: float
    def __init__(self, latitude_deg: _Optional[float] = ..., longitude_deg: _Optional[float] = ..., altitude_m: _Optional[float] = ...) -> None: ...

class GimbalStatus(_message.Message):
    __slots__ = ("state", "angles", "track_id", "problem")
    STATE_FIELD_NUMBER: _ClassVar[int]
    ANGLES_FIELD_NUMBER: _ClassVar[int]
    TRACK_ID_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    state: str
    angles: GimbalAngles
    track_id: int
    problem: str
    def __init__(self, state: _Optional[str] = ..., angles: _Optional[_Union[GimbalAngles, _Mapping]] = ..., track_id: _Optional[int] = ..., problem: _Optional[str] = ...) -> None: ...

class ServiceReport(_message.Message):
    __slots__ = ("service", "start_time_ns", "ports", "lines", "uptime_s")
    class PortsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    SERVICE_FIELD_NUMBER: _ClassVar[int]
    START_TIME_NS_FIELD_NUMBER: _ClassVar[int]
    PORTS_FIELD_NUMBER: _ClassVar[int]
    LINES_FIELD_NUMBER: _ClassVar[int]
    UPTIME_S_FIELD_NUMBER: _ClassVar[int]
    service: str
    start_time_ns: int
    ports: _containers.ScalarMap[str, int]
    lines: _containers.RepeatedCompositeFieldContainer[LogLine]
    uptime_s: float
    def __init__(self, service: _Optional[str] = ..., start_time_ns: _Optional[int] = ..., ports: _Optional[_Mapping[str, int]] = ..., lines: _Optional[_Iterable[_Union[LogLine, _Mapping]]] = ..., uptime_s: _Optional[float] = ...) -> None: ...
