from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class OnboardStoreRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class OnboardStoreStatus(_message.Message):
    __slots__ = ("used_bytes", "limit_bytes", "terrain_sha256", "latitude_deg", "longitude_deg")
    USED_BYTES_FIELD_NUMBER: _ClassVar[int]
    LIMIT_BYTES_FIELD_NUMBER: _ClassVar[int]
    TERRAIN_SHA256_FIELD_NUMBER: _ClassVar[int]
    LATITUDE_DEG_FIELD_NUMBER: _ClassVar[int]
    LONGITUDE_DEG_FIELD_NUMBER: _ClassVar[int]
    used_bytes: int
    limit_bytes: int
    terrain_sha256: str
    latitude_deg: float
    longitude_deg: float
    def __init__(self, used_bytes: _Optional[int] = ..., limit_bytes: _Optional[int] = ..., terrain_sha256: _Optional[str] = ..., latitude_deg: _Optional[float] = ..., longitude_deg: _Optional[float] = ...) -> None: ...

class ClockCorrection(_message.Message):
    __slots__ = ("offset_s",)
    OFFSET_S_FIELD_NUMBER: _ClassVar[int]
    offset_s: float
    def __init__(self, offset_s: _Optional[float] = ...) -> None: ...

class OnboardTerrain(_message.Message):
    __slots__ = ("grid",)
    GRID_FIELD_NUMBER: _ClassVar[int]
    grid: bytes
    def __init__(self, grid: _Optional[bytes] = ...) -> None: ...

class OnboardFileQuery(_message.Message):
    __slots__ = ("frames",)
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    frames: bool
    def __init__(self, frames: _Optional[bool] = ...) -> None: ...

class OnboardFile(_message.Message):
    __slots__ = ("name", "size_bytes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    name: str
    size_bytes: int
    def __init__(self, name: _Optional[str] = ..., size_bytes: _Optional[int] = ...) -> None: ...

class OnboardFileList(_message.Message):
    __slots__ = ("files",)
    FILES_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[OnboardFile]
    def __init__(self, files: _Optional[_Iterable[_Union[OnboardFile, _Mapping]]] = ...) -> None: ...

class OnboardFileRange(_message.Message):
    __slots__ = ("name", "offset_bytes", "max_bytes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OFFSET_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    name: str
    offset_bytes: int
    max_bytes: int
    def __init__(self, name: _Optional[str] = ..., offset_bytes: _Optional[int] = ..., max_bytes: _Optional[int] = ...) -> None: ...

class OnboardFileChunk(_message.Message):
    __slots__ = ("data", "size_bytes")
    DATA_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    size_bytes: int
    def __init__(self, data: _Optional[bytes] = ..., size_bytes: _Optional[int] = ...) -> None: ...
