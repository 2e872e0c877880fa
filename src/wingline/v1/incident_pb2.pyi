from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class IncidentRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SightingQuery(_message.Message):
    __slots__ = ("numbers", "statuses", "class_names", "drone", "text", "since_s", "until_s", "min_confidence", "max_radius_m", "bounds_deg", "changed_after", "limit", "with_crops")
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    STATUSES_FIELD_NUMBER: _ClassVar[int]
    CLASS_NAMES_FIELD_NUMBER: _ClassVar[int]
    DRONE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    SINCE_S_FIELD_NUMBER: _ClassVar[int]
    UNTIL_S_FIELD_NUMBER: _ClassVar[int]
    MIN_CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    MAX_RADIUS_M_FIELD_NUMBER: _ClassVar[int]
    BOUNDS_DEG_FIELD_NUMBER: _ClassVar[int]
    CHANGED_AFTER_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    WITH_CROPS_FIELD_NUMBER: _ClassVar[int]
    numbers: _containers.RepeatedScalarFieldContainer[str]
    statuses: _containers.RepeatedScalarFieldContainer[str]
    class_names: _containers.RepeatedScalarFieldContainer[str]
    drone: str
    text: str
    since_s: float
    until_s: float
    min_confidence: float
    max_radius_m: float
    bounds_deg: _containers.RepeatedScalarFieldContainer[float]
    changed_after: int
    limit: int
    with_crops: bool
    def __init__(self, numbers: _Optional[_Iterable[str]] = ..., statuses: _Optional[_Iterable[str]] = ..., class_names: _Optional[_Iterable[str]] = ..., drone: _Optional[str] = ..., text: _Optional[str] = ..., since_s: _Optional[float] = ..., until_s: _Optional[float] = ..., min_confidence: _Optional[float] = ..., max_radius_m: _Optional[float] = ..., bounds_deg: _Optional[_Iterable[float]] = ..., changed_after: _Optional[int] = ..., limit: _Optional[int] = ..., with_crops: _Optional[bool] = ...) -> None: ...

class SightingList(_message.Message):
    __slots__ = ("sightings", "change_number")
    SIGHTINGS_FIELD_NUMBER: _ClassVar[int]
    CHANGE_NUMBER_FIELD_NUMBER: _ClassVar[int]
    sightings: _containers.RepeatedCompositeFieldContainer[Sighting]
    change_number: int
    def __init__(self, sightings: _Optional[_Iterable[_Union[Sighting, _Mapping]]] = ..., change_number: _Optional[int] = ...) -> None: ...

class Sighting(_message.Message):
    __slots__ = ("number", "uid", "name", "class_name", "confidence", "first_seen_s", "last_seen_s", "drones", "track_ids_by_drone", "thumbnail_jpeg", "position", "missing_position_reason", "speed_mps", "status", "note")
    class TrackIdsByDroneEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    CLASS_NAME_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    FIRST_SEEN_S_FIELD_NUMBER: _ClassVar[int]
    LAST_SEEN_S_FIELD_NUMBER: _ClassVar[int]
    DRONES_FIELD_NUMBER: _ClassVar[int]
    TRACK_IDS_BY_DRONE_FIELD_NUMBER: _ClassVar[int]
    THUMBNAIL_JPEG_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    MISSING_POSITION_REASON_FIELD_NUMBER: _ClassVar[int]
    SPEED_MPS_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    number: str
    uid: str
    name: str
    class_name: str
    confidence: float
    first_seen_s: float
    last_seen_s: float
    drones: _containers.RepeatedScalarFieldContainer[str]
    track_ids_by_drone: _containers.ScalarMap[str, int]
    thumbnail_jpeg: bytes
    position: SightingPosition
    missing_position_reason: str
    speed_mps: float
    status: str
    note: str
    def __init__(self, number: _Optional[str] = ..., uid: _Optional[str] = ..., name: _Optional[str] = ..., class_name: _Optional[str] = ..., confidence: _Optional[float] = ..., first_seen_s: _Optional[float] = ..., last_seen_s: _Optional[float] = ..., drones: _Optional[_Iterable[str]] = ..., track_ids_by_drone: _Optional[_Mapping[str, int]] = ..., thumbnail_jpeg: _Optional[bytes] = ..., position: _Optional[_Union[SightingPosition, _Mapping]] = ..., missing_position_reason: _Optional[str] = ..., speed_mps: _Optional[float] = ..., status: _Optional[str] = ..., note: _Optional[str] = ...) -> None: ...

class SightingPosition(_message.Message):
    __slots__ = ("latitude_deg", "longitude_deg", "altitude_m", "radius_m", "time_s")
    LATITUDE_DEG_FIELD_NUMBER: _ClassVar[int]
    LONGITUDE_DEG_FIELD_NUMBER: _ClassVar[int]
    ALTITUDE_M_FIELD_NUMBER: _ClassVar[int]
    RADIUS_M_FIELD_NUMBER: _ClassVar[int]
    TIME_S_FIELD_NUMBER: _ClassVar[int]
    latitude_deg: float
    longitude_deg: float
    altitude_m: float
    radius_m: float
    time_s: float
    def __init__(self, latitude_deg: _Optional[float] = ..., longitude_deg: _Optional[float] = ..., altitude_m: _Optional[float] = ..., radius_m: _Optional[float] = ..., time_s: _Optional[float] = ...) -> None: ...

class SightingMark(_message.Message):
    __slots__ = ("number", "status", "name", "note", "time_s", "author")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    TIME_S_FIELD_NUMBER: _ClassVar[int]
    AUTHOR_FIELD_NUMBER: _ClassVar[int]
    number: str
    status: str
    name: str
    note: str
    time_s: float
    author: str
    def __init__(self, number: _Optional[str] = ..., status: _Optional[str] = ..., name: _Optional[str] = ..., note: _Optional[str] = ..., time_s: _Optional[float] = ..., author: _Optional[str] = ...) -> None: ...

class SightingNumber(_message.Message):
    __slots__ = ("number",)
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    number: str
    def __init__(self, number: _Optional[str] = ...) -> None: ...

class SightingPair(_message.Message):
    __slots__ = ("number", "other_number")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    OTHER_NUMBER_FIELD_NUMBER: _ClassVar[int]
    number: str
    other_number: str
    def __init__(self, number: _Optional[str] = ..., other_number: _Optional[str] = ...) -> None: ...

class IncidentEvent(_message.Message):
    __slots__ = ("time_s", "source", "type", "text")
    TIME_S_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    time_s: float
    source: str
    type: str
    text: str
    def __init__(self, time_s: _Optional[float] = ..., source: _Optional[str] = ..., type: _Optional[str] = ..., text: _Optional[str] = ...) -> None: ...

class IncidentTimeline(_message.Message):
    __slots__ = ("events", "marks")
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    MARKS_FIELD_NUMBER: _ClassVar[int]
    events: _containers.RepeatedCompositeFieldContainer[IncidentEvent]
    marks: _containers.RepeatedCompositeFieldContainer[SightingMark]
    def __init__(self, events: _Optional[_Iterable[_Union[IncidentEvent, _Mapping]]] = ..., marks: _Optional[_Iterable[_Union[SightingMark, _Mapping]]] = ...) -> None: ...

class IncidentTrack(_message.Message):
    __slots__ = ("drone", "times_s", "longitudes_deg", "latitudes_deg", "altitudes_m")
    DRONE_FIELD_NUMBER: _ClassVar[int]
    TIMES_S_FIELD_NUMBER: _ClassVar[int]
    LONGITUDES_DEG_FIELD_NUMBER: _ClassVar[int]
    LATITUDES_DEG_FIELD_NUMBER: _ClassVar[int]
    ALTITUDES_M_FIELD_NUMBER: _ClassVar[int]
    drone: str
    times_s: _containers.RepeatedScalarFieldContainer[float]
    longitudes_deg: _containers.RepeatedScalarFieldContainer[float]
    latitudes_deg: _containers.RepeatedScalarFieldContainer[float]
    altitudes_m: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, drone: _Optional[str] = ..., times_s: _Optional[_Iterable[float]] = ..., longitudes_deg: _Optional[_Iterable[float]] = ..., latitudes_deg: _Optional[_Iterable[float]] = ..., altitudes_m: _Optional[_Iterable[float]] = ...) -> None: ...

class SearchedAreaRequest(_message.Message):
    __slots__ = ("max_gsd_m",)
    MAX_GSD_M_FIELD_NUMBER: _ClassVar[int]
    max_gsd_m: float
    def __init__(self, max_gsd_m: _Optional[float] = ...) -> None: ...

class SearchedArea(_message.Message):
    __slots__ = ("geojson", "area_m2")
    GEOJSON_FIELD_NUMBER: _ClassVar[int]
    AREA_M2_FIELD_NUMBER: _ClassVar[int]
    geojson: str
    area_m2: float
    def __init__(self, geojson: _Optional[str] = ..., area_m2: _Optional[float] = ...) -> None: ...
