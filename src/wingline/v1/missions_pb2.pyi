from google.protobuf import struct_pb2 as _struct_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class MissionFile(_message.Message):
    __slots__ = ("name", "content")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    name: str
    content: bytes
    def __init__(self, name: _Optional[str] = ..., content: _Optional[bytes] = ...) -> None: ...

class MissionsRequest(_message.Message):
    __slots__ = ("files", "settings", "maps")
    FILES_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    MAPS_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[MissionFile]
    settings: _struct_pb2.Struct
    maps: _containers.RepeatedCompositeFieldContainer[MissionFile]
    def __init__(self, files: _Optional[_Iterable[_Union[MissionFile, _Mapping]]] = ..., settings: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., maps: _Optional[_Iterable[_Union[MissionFile, _Mapping]]] = ...) -> None: ...

class InspectResponse(_message.Message):
    __slots__ = ("geojson", "warnings")
    GEOJSON_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    geojson: str
    warnings: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, geojson: _Optional[str] = ..., warnings: _Optional[_Iterable[str]] = ...) -> None: ...

class CheckResponse(_message.Message):
    __slots__ = ("safe", "report_json")
    SAFE_FIELD_NUMBER: _ClassVar[int]
    REPORT_JSON_FIELD_NUMBER: _ClassVar[int]
    safe: bool
    report_json: str
    def __init__(self, safe: _Optional[bool] = ..., report_json: _Optional[str] = ...) -> None: ...

class PlanFlightResponse(_message.Message):
    __slots__ = ("files",)
    FILES_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[MissionFile]
    def __init__(self, files: _Optional[_Iterable[_Union[MissionFile, _Mapping]]] = ...) -> None: ...
