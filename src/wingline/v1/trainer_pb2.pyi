from wingline.v1 import planner_pb2 as _planner_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class StartRunRequest(_message.Message):
    __slots__ = ("name", "minutes", "steps", "seed", "scenes_json")
    NAME_FIELD_NUMBER: _ClassVar[int]
    MINUTES_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SCENES_JSON_FIELD_NUMBER: _ClassVar[int]
    name: str
    minutes: float
    steps: int
    seed: int
    scenes_json: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., minutes: _Optional[float] = ..., steps: _Optional[int] = ..., seed: _Optional[int] = ..., scenes_json: _Optional[_Iterable[str]] = ...) -> None: ...

class RunName(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class ListRunsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListRunsResponse(_message.Message):
    __slots__ = ("runs",)
    RUNS_FIELD_NUMBER: _ClassVar[int]
    runs: _containers.RepeatedCompositeFieldContainer[TrainingRun]
    def __init__(self, runs: _Optional[_Iterable[_Union[TrainingRun, _Mapping]]] = ...) -> None: ...

class TrainingRun(_message.Message):
    __slots__ = ("name", "state", "share", "steps", "seconds", "error", "curve", "best")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        STATE_UNSPECIFIED: _ClassVar[TrainingRun.State]
        STATE_RUNNING: _ClassVar[TrainingRun.State]
        STATE_FINISHED: _ClassVar[TrainingRun.State]
        STATE_STOPPED: _ClassVar[TrainingRun.State]
        STATE_FAILED: _ClassVar[TrainingRun.State]
    STATE_UNSPECIFIED: TrainingRun.State
    STATE_RUNNING: TrainingRun.State
    STATE_FINISHED: TrainingRun.State
    STATE_STOPPED: TrainingRun.State
    STATE_FAILED: TrainingRun.State
    class Checkpoint(_message.Message):
        __slots__ = ("steps", "seconds", "policy_id", "arrival_rate", "mean_stretch", "cost")
        STEPS_FIELD_NUMBER: _ClassVar[int]
        SECONDS_FIELD_NUMBER: _ClassVar[int]
        POLICY_ID_FIELD_NUMBER: _ClassVar[int]
        ARRIVAL_RATE_FIELD_NUMBER: _ClassVar[int]
        MEAN_STRETCH_FIELD_NUMBER: _ClassVar[int]
        COST_FIELD_NUMBER: _ClassVar[int]
        steps: int
        seconds: float
        policy_id: str
        arrival_rate: float
        mean_stretch: float
        cost: float
        def __init__(self, steps: _Optional[int] = ..., seconds: _Optional[float] = ..., policy_id: _Optional[str] = ..., arrival_rate: _Optional[float] = ..., mean_stretch: _Optional[float] = ..., cost: _Optional[float] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    CURVE_FIELD_NUMBER: _ClassVar[int]
    BEST_FIELD_NUMBER: _ClassVar[int]
    name: str
    state: TrainingRun.State
    share: float
    steps: int
    seconds: float
    error: str
    curve: _containers.RepeatedCompositeFieldContainer[TrainingRun.Checkpoint]
    best: TrainingRun.Checkpoint
    def __init__(self, name: _Optional[str] = ..., state: _Optional[_Union[TrainingRun.State, str]] = ..., share: _Optional[float] = ..., steps: _Optional[int] = ..., seconds: _Optional[float] = ..., error: _Optional[str] = ..., curve: _Optional[_Iterable[_Union[TrainingRun.Checkpoint, _Mapping]]] = ..., best: _Optional[_Union[TrainingRun.Checkpoint, _Mapping]] = ...) -> None: ...
