from wingline.v1 import bus_pb2 as _bus_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class WatchDetectionsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetDetectorStatusRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ClassNames(_message.Message):
    __slots__ = ("names",)
    NAMES_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, names: _Optional[_Iterable[str]] = ...) -> None: ...

class DetectorSettings(_message.Message):
    __slots__ = ("classes", "confidence", "min_size_px", "max_size_px", "model")
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    MIN_SIZE_PX_FIELD_NUMBER: _ClassVar[int]
    MAX_SIZE_PX_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    classes: ClassNames
    confidence: float
    min_size_px: float
    max_size_px: float
    model: str
    def __init__(self, classes: _Optional[_Union[ClassNames, _Mapping]] = ..., confidence: _Optional[float] = ..., min_size_px: _Optional[float] = ..., max_size_px: _Optional[float] = ..., model: _Optional[str] = ...) -> None: ...

class DetectorStatus(_message.Message):
    __slots__ = ("settings", "backend", "class_names", "models", "frames_per_s", "passes_per_s", "frame_age_ms", "target_count", "problem", "stalled_s")
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    CLASS_NAMES_FIELD_NUMBER: _ClassVar[int]
    MODELS_FIELD_NUMBER: _ClassVar[int]
    FRAMES_PER_S_FIELD_NUMBER: _ClassVar[int]
    PASSES_PER_S_FIELD_NUMBER: _ClassVar[int]
    FRAME_AGE_MS_FIELD_NUMBER: _ClassVar[int]
    TARGET_COUNT_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    STALLED_S_FIELD_NUMBER: _ClassVar[int]
    settings: DetectorSettings
    backend: str
    class_names: _containers.RepeatedScalarFieldContainer[str]
    models: _containers.RepeatedScalarFieldContainer[str]
    frames_per_s: float
    passes_per_s: float
    frame_age_ms: float
    target_count: int
    problem: str
    stalled_s: float
    def __init__(self, settings: _Optional[_Union[DetectorSettings, _Mapping]] = ..., backend: _Optional[str] = ..., class_names: _Optional[_Iterable[str]] = ..., models: _Optional[_Iterable[str]] = ..., frames_per_s: _Optional[float] = ..., passes_per_s: _Optional[float] = ..., frame_age_ms: _Optional[float] = ..., target_count: _Optional[int] = ..., problem: _Optional[str] = ..., stalled_s: _Optional[float] = ...) -> None: ...

class RememberedDetectorSettings(_message.Message):
    __slots__ = ("at_start", "latest")
    AT_START_FIELD_NUMBER: _ClassVar[int]
    LATEST_FIELD_NUMBER: _ClassVar[int]
    at_start: DetectorSettings
    latest: DetectorSettings
    def __init__(self, at_start: _Optional[_Union[DetectorSettings, _Mapping]] = ..., latest: _Optional[_Union[DetectorSettings, _Mapping]] = ...) -> None: ...
