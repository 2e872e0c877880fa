from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class OpenFeedRequest(_message.Message):
    __slots__ = ("feed_id",)
    FEED_ID_FIELD_NUMBER: _ClassVar[int]
    feed_id: str
    def __init__(self, feed_id: _Optional[str] = ...) -> None: ...

class FeedInfo(_message.Message):
    __slots__ = ("format_version", "feed_id", "session_id", "start_time_s", "pushed_cursors", "drone")
    FORMAT_VERSION_FIELD_NUMBER: _ClassVar[int]
    FEED_ID_FIELD_NUMBER: _ClassVar[int]
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    START_TIME_S_FIELD_NUMBER: _ClassVar[int]
    PUSHED_CURSORS_FIELD_NUMBER: _ClassVar[int]
    DRONE_FIELD_NUMBER: _ClassVar[int]
    format_version: int
    feed_id: str
    session_id: int
    start_time_s: float
    pushed_cursors: _containers.RepeatedScalarFieldContainer[int]
    drone: DroneFeedInfo
    def __init__(self, format_version: _Optional[int] = ..., feed_id: _Optional[str] = ..., session_id: _Optional[int] = ..., start_time_s: _Optional[float] = ..., pushed_cursors: _Optional[_Iterable[int]] = ..., drone: _Optional[_Union[DroneFeedInfo, _Mapping]] = ...) -> None: ...

class DroneFeedInfo(_message.Message):
    __slots__ = ("source_uid", "number", "time_s")
    SOURCE_UID_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    TIME_S_FIELD_NUMBER: _ClassVar[int]
    source_uid: str
    number: int
    time_s: float
    def __init__(self, source_uid: _Optional[str] = ..., number: _Optional[int] = ..., time_s: _Optional[float] = ...) -> None: ...

class PullRecordsRequest(_message.Message):
    __slots__ = ("session_id", "cursors", "max_bytes", "wait_s", "min_time_s")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    CURSORS_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    WAIT_S_FIELD_NUMBER: _ClassVar[int]
    MIN_TIME_S_FIELD_NUMBER: _ClassVar[int]
    session_id: int
    cursors: _containers.RepeatedScalarFieldContainer[int]
    max_bytes: int
    wait_s: float
    min_time_s: float
    def __init__(self, session_id: _Optional[int] = ..., cursors: _Optional[_Iterable[int]] = ..., max_bytes: _Optional[int] = ..., wait_s: _Optional[float] = ..., min_time_s: _Optional[float] = ...) -> None: ...

class RecordBatch(_message.Message):
    __slots__ = ("records", "cursors", "has_more")
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    CURSORS_FIELD_NUMBER: _ClassVar[int]
    HAS_MORE_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedCompositeFieldContainer[IncidentRecord]
    cursors: _containers.RepeatedScalarFieldContainer[int]
    has_more: bool
    def __init__(self, records: _Optional[_Iterable[_Union[IncidentRecord, _Mapping]]] = ..., cursors: _Optional[_Iterable[int]] = ..., has_more: _Optional[bool] = ...) -> None: ...

class IncidentRecord(_message.Message):
    __slots__ = ("type", "key", "time_s", "revision", "body_json", "blob")
    TYPE_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    TIME_S_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    BODY_JSON_FIELD_NUMBER: _ClassVar[int]
    BLOB_FIELD_NUMBER: _ClassVar[int]
    type: str
    key: str
    time_s: float
    revision: int
    body_json: str
    blob: bytes
    def __init__(self, type: _Optional[str] = ..., key: _Optional[str] = ..., time_s: _Optional[float] = ..., revision: _Optional[int] = ..., body_json: _Optional[str] = ..., blob: _Optional[bytes] = ...) -> None: ...

class PushRecordsRequest(_message.Message):
    __slots__ = ("session_id", "feed_id", "batch")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    FEED_ID_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    session_id: int
    feed_id: str
    batch: RecordBatch
    def __init__(self, session_id: _Optional[int] = ..., feed_id: _Optional[str] = ..., batch: _Optional[_Union[RecordBatch, _Mapping]] = ...) -> None: ...

class PushRecordsResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
