from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class PlanRequest(_message.Message):
    __slots__ = ("scene", "scene_json", "method")
    class Method(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        METHOD_UNSPECIFIED: _ClassVar[PlanRequest.Method]
        METHOD_POLICY: _ClassVar[PlanRequest.Method]
        METHOD_SEARCH: _ClassVar[PlanRequest.Method]
    METHOD_UNSPECIFIED: PlanRequest.Method
    METHOD_POLICY: PlanRequest.Method
    METHOD_SEARCH: PlanRequest.Method
    SCENE_FIELD_NUMBER: _ClassVar[int]
    SCENE_JSON_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    scene: Scene
    scene_json: str
    method: PlanRequest.Method
    def __init__(self, scene: _Optional[_Union[Scene, _Mapping]] = ..., scene_json: _Optional[str] = ..., method: _Optional[_Union[PlanRequest.Method, str]] = ...) -> None: ...

class ReplanRequest(_message.Message):
    __slots__ = ("start", "update")
    START_FIELD_NUMBER: _ClassVar[int]
    UPDATE_FIELD_NUMBER: _ClassVar[int]
    start: PlanRequest
    update: FlightUpdate
    def __init__(self, start: _Optional[_Union[PlanRequest, _Mapping]] = ..., update: _Optional[_Union[FlightUpdate, _Mapping]] = ...) -> None: ...

class FlightUpdate(_message.Message):
    __slots__ = ("time_s", "positions_m", "velocities_mps", "goal_m", "obstacles", "obstacles_json", "dropped_vehicles")
    class Obstacles(_message.Message):
        __slots__ = ("obstacles",)
        OBSTACLES_FIELD_NUMBER: _ClassVar[int]
        obstacles: _containers.RepeatedCompositeFieldContainer[Obstacle]
        def __init__(self, obstacles: _Optional[_Iterable[_Union[Obstacle, _Mapping]]] = ...) -> None: ...
    class DroppedVehicle(_message.Message):
        __slots__ = ("name", "position_m")
        NAME_FIELD_NUMBER: _ClassVar[int]
        POSITION_M_FIELD_NUMBER: _ClassVar[int]
        name: str
        position_m: Point
        def __init__(self, name: _Optional[str] = ..., position_m: _Optional[_Union[Point, _Mapping]] = ...) -> None: ...
    TIME_S_FIELD_NUMBER: _ClassVar[int]
    POSITIONS_M_FIELD_NUMBER: _ClassVar[int]
    VELOCITIES_MPS_FIELD_NUMBER: _ClassVar[int]
    GOAL_M_FIELD_NUMBER: _ClassVar[int]
    OBSTACLES_FIELD_NUMBER: _ClassVar[int]
    OBSTACLES_JSON_FIELD_NUMBER: _ClassVar[int]
    DROPPED_VEHICLES_FIELD_NUMBER: _ClassVar[int]
    time_s: float
    positions_m: _containers.RepeatedCompositeFieldContainer[Point]
    velocities_mps: _containers.RepeatedCompositeFieldContainer[Point]
    goal_m: Point
    obstacles: FlightUpdate.Obstacles
    obstacles_json: str
    dropped_vehicles: _containers.RepeatedCompositeFieldContainer[FlightUpdate.DroppedVehicle]
    def __init__(self, time_s: _Optional[float] = ..., positions_m: _Optional[_Iterable[_Union[Point, _Mapping]]] = ..., velocities_mps: _Optional[_Iterable[_Union[Point, _Mapping]]] = ..., goal_m: _Optional[_Union[Point, _Mapping]] = ..., obstacles: _Optional[_Union[FlightUpdate.Obstacles, _Mapping]] = ..., obstacles_json: _Optional[str] = ..., dropped_vehicles: _Optional[_Iterable[_Union[FlightUpdate.DroppedVehicle, _Mapping]]] = ...) -> None: ...

class ReplanResponse(_message.Message):
    __slots__ = ("plan", "refusal", "error")
    class Refusal(_message.Message):
        __slots__ = ("reason", "impossible")
        REASON_FIELD_NUMBER: _ClassVar[int]
        IMPOSSIBLE_FIELD_NUMBER: _ClassVar[int]
        reason: str
        impossible: bool
        def __init__(self, reason: _Optional[str] = ..., impossible: _Optional[bool] = ...) -> None: ...
    PLAN_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    plan: FlightPlan
    refusal: ReplanResponse.Refusal
    error: str
    def __init__(self, plan: _Optional[_Union[FlightPlan, _Mapping]] = ..., refusal: _Optional[_Union[ReplanResponse.Refusal, _Mapping]] = ..., error: _Optional[str] = ...) -> None: ...

class VerifyRequest(_message.Message):
    __slots__ = ("scene", "scene_json", "vehicles")
    SCENE_FIELD_NUMBER: _ClassVar[int]
    SCENE_JSON_FIELD_NUMBER: _ClassVar[int]
    VEHICLES_FIELD_NUMBER: _ClassVar[int]
    scene: Scene
    scene_json: str
    vehicles: _containers.RepeatedCompositeFieldContainer[Trajectory]
    def __init__(self, scene: _Optional[_Union[Scene, _Mapping]] = ..., scene_json: _Optional[str] = ..., vehicles: _Optional[_Iterable[_Union[Trajectory, _Mapping]]] = ...) -> None: ...

class Verdict(_message.Message):
    __slots__ = ("faults", "clearance_m", "separation_m")
    class Fault(_message.Message):
        __slots__ = ("rule", "message")
        RULE_FIELD_NUMBER: _ClassVar[int]
        MESSAGE_FIELD_NUMBER: _ClassVar[int]
        rule: str
        message: str
        def __init__(self, rule: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    CLEARANCE_M_FIELD_NUMBER: _ClassVar[int]
    SEPARATION_M_FIELD_NUMBER: _ClassVar[int]
    faults: _containers.RepeatedCompositeFieldContainer[Verdict.Fault]
    clearance_m: float
    separation_m: float
    def __init__(self, faults: _Optional[_Iterable[_Union[Verdict.Fault, _Mapping]]] = ..., clearance_m: _Optional[float] = ..., separation_m: _Optional[float] = ...) -> None: ...

class FlightPlan(_message.Message):
    __slots__ = ("vehicles", "report")
    VEHICLES_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    vehicles: _containers.RepeatedCompositeFieldContainer[Trajectory]
    report: PlanReport
    def __init__(self, vehicles: _Optional[_Iterable[_Union[Trajectory, _Mapping]]] = ..., report: _Optional[_Union[PlanReport, _Mapping]] = ...) -> None: ...

class Trajectory(_message.Message):
    __slots__ = ("name", "times_s", "positions_m")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TIMES_S_FIELD_NUMBER: _ClassVar[int]
    POSITIONS_M_FIELD_NUMBER: _ClassVar[int]
    name: str
    times_s: _containers.RepeatedScalarFieldContainer[float]
    positions_m: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, name: _Optional[str] = ..., times_s: _Optional[_Iterable[float]] = ..., positions_m: _Optional[_Iterable[float]] = ...) -> None: ...

class PlanReport(_message.Message):
    __slots__ = ("leader_length_m", "duration_s", "pace", "least_clearance_m", "least_separation_m", "formation_error", "safety_coverage", "stages", "policy_id", "recoveries")
    LEADER_LENGTH_M_FIELD_NUMBER: _ClassVar[int]
    DURATION_S_FIELD_NUMBER: _ClassVar[int]
    PACE_FIELD_NUMBER: _ClassVar[int]
    LEAST_CLEARANCE_M_FIELD_NUMBER: _ClassVar[int]
    LEAST_SEPARATION_M_FIELD_NUMBER: _ClassVar[int]
    FORMATION_ERROR_FIELD_NUMBER: _ClassVar[int]
    SAFETY_COVERAGE_FIELD_NUMBER: _ClassVar[int]
    STAGES_FIELD_NUMBER: _ClassVar[int]
    POLICY_ID_FIELD_NUMBER: _ClassVar[int]
    RECOVERIES_FIELD_NUMBER: _ClassVar[int]
    leader_length_m: float
    duration_s: float
    pace: float
    least_clearance_m: float
    least_separation_m: float
    formation_error: float
    safety_coverage: float
    stages: _containers.RepeatedScalarFieldContainer[str]
    policy_id: str
    recoveries: _containers.RepeatedCompositeFieldContainer[Recovery]
    def __init__(self, leader_length_m: _Optional[float] = ..., duration_s: _Optional[float] = ..., pace: _Optional[float] = ..., least_clearance_m: _Optional[float] = ..., least_separation_m: _Optional[float] = ..., formation_error: _Optional[float] = ..., safety_coverage: _Optional[float] = ..., stages: _Optional[_Iterable[str]] = ..., policy_id: _Optional[str] = ..., recoveries: _Optional[_Iterable[_Union[Recovery, _Mapping]]] = ...) -> None: ...

class Recovery(_message.Message):
    __slots__ = ("rule", "vehicle", "other", "limit", "initial", "worst", "until_s")
    RULE_FIELD_NUMBER: _ClassVar[int]
    VEHICLE_FIELD_NUMBER: _ClassVar[int]
    OTHER_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    INITIAL_FIELD_NUMBER: _ClassVar[int]
    WORST_FIELD_NUMBER: _ClassVar[int]
    UNTIL_S_FIELD_NUMBER: _ClassVar[int]
    rule: str
    vehicle: str
    other: str
    limit: float
    initial: float
    worst: float
    until_s: float
    def __init__(self, rule: _Optional[str] = ..., vehicle: _Optional[str] = ..., other: _Optional[str] = ..., limit: _Optional[float] = ..., initial: _Optional[float] = ..., worst: _Optional[float] = ..., until_s: _Optional[float] = ...) -> None: ...

class Point(_message.Message):
    __slots__ = ("x", "y", "z")
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    Z_FIELD_NUMBER: _ClassVar[int]
    x: float
    y: float
    z: float
    def __init__(self, x: _Optional[float] = ..., y: _Optional[float] = ..., z: _Optional[float] = ...) -> None: ...

class Scene(_message.Message):
    __slots__ = ("bounds", "start_m", "goal_m", "limits", "formation", "obstacles", "waypoints", "starts_m", "velocities_mps", "weights")
    class Bounds(_message.Message):
        __slots__ = ("min_m", "max_m")
        MIN_M_FIELD_NUMBER: _ClassVar[int]
        MAX_M_FIELD_NUMBER: _ClassVar[int]
        min_m: Point
        max_m: Point
        def __init__(self, min_m: _Optional[_Union[Point, _Mapping]] = ..., max_m: _Optional[_Union[Point, _Mapping]] = ...) -> None: ...
    class Limits(_message.Message):
        __slots__ = ("speed_mps", "climb_rate_mps", "acceleration_mps2", "clearance_m", "separation_m", "turn_rate_dps", "climb_angle_deg", "jerk_mps3", "vertical_separation_m")
        SPEED_MPS_FIELD_NUMBER: _ClassVar[int]
        CLIMB_RATE_MPS_FIELD_NUMBER: _ClassVar[int]
        ACCELERATION_MPS2_FIELD_NUMBER: _ClassVar[int]
        CLEARANCE_M_FIELD_NUMBER: _ClassVar[int]
        SEPARATION_M_FIELD_NUMBER: _ClassVar[int]
        TURN_RATE_DPS_FIELD_NUMBER: _ClassVar[int]
        CLIMB_ANGLE_DEG_FIELD_NUMBER: _ClassVar[int]
        JERK_MPS3_FIELD_NUMBER: _ClassVar[int]
        VERTICAL_SEPARATION_M_FIELD_NUMBER: _ClassVar[int]
        speed_mps: float
        climb_rate_mps: float
        acceleration_mps2: float
        clearance_m: float
        separation_m: float
        turn_rate_dps: float
        climb_angle_deg: float
        jerk_mps3: float
        vertical_separation_m: float
        def __init__(self, speed_mps: _Optional[float] = ..., climb_rate_mps: _Optional[float] = ..., acceleration_mps2: _Optional[float] = ..., clearance_m: _Optional[float] = ..., separation_m: _Optional[float] = ..., turn_rate_dps: _Optional[float] = ..., climb_angle_deg: _Optional[float] = ..., jerk_mps3: _Optional[float] = ..., vertical_separation_m: _Optional[float] = ...) -> None: ...
    class Weights(_message.Message):
        __slots__ = ("length", "collision_risk", "formation_error")
        LENGTH_FIELD_NUMBER: _ClassVar[int]
        COLLISION_RISK_FIELD_NUMBER: _ClassVar[int]
        FORMATION_ERROR_FIELD_NUMBER: _ClassVar[int]
        length: float
        collision_risk: float
        formation_error: float
        def __init__(self, length: _Optional[float] = ..., collision_risk: _Optional[float] = ..., formation_error: _Optional[float] = ...) -> None: ...
    class Waypoint(_message.Message):
        __slots__ = ("position_m", "formation")
        POSITION_M_FIELD_NUMBER: _ClassVar[int]
        FORMATION_FIELD_NUMBER: _ClassVar[int]
        position_m: Point
        formation: Formation
        def __init__(self, position_m: _Optional[_Union[Point, _Mapping]] = ..., formation: _Optional[_Union[Formation, _Mapping]] = ...) -> None: ...
    BOUNDS_FIELD_NUMBER: _ClassVar[int]
    START_M_FIELD_NUMBER: _ClassVar[int]
    GOAL_M_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    FORMATION_FIELD_NUMBER: _ClassVar[int]
    OBSTACLES_FIELD_NUMBER: _ClassVar[int]
    WAYPOINTS_FIELD_NUMBER: _ClassVar[int]
    STARTS_M_FIELD_NUMBER: _ClassVar[int]
    VELOCITIES_MPS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    bounds: Scene.Bounds
    start_m: Point
    goal_m: Point
    limits: Scene.Limits
    formation: Formation
    obstacles: _containers.RepeatedCompositeFieldContainer[Obstacle]
    waypoints: _containers.RepeatedCompositeFieldContainer[Scene.Waypoint]
    starts_m: _containers.RepeatedCompositeFieldContainer[Point]
    velocities_mps: _containers.RepeatedCompositeFieldContainer[Point]
    weights: Scene.Weights
    def __init__(self, bounds: _Optional[_Union[Scene.Bounds, _Mapping]] = ..., start_m: _Optional[_Union[Point, _Mapping]] = ..., goal_m: _Optional[_Union[Point, _Mapping]] = ..., limits: _Optional[_Union[Scene.Limits, _Mapping]] = ..., formation: _Optional[_Union[Formation, _Mapping]] = ..., obstacles: _Optional[_Iterable[_Union[Obstacle, _Mapping]]] = ..., waypoints: _Optional[_Iterable[_Union[Scene.Waypoint, _Mapping]]] = ..., starts_m: _Optional[_Iterable[_Union[Point, _Mapping]]] = ..., velocities_mps: _Optional[_Iterable[_Union[Point, _Mapping]]] = ..., weights: _Optional[_Union[Scene.Weights, _Mapping]] = ...) -> None: ...

class Formation(_message.Message):
    __slots__ = ("slots", "preset", "followers", "spacing_m")
    class Slot(_message.Message):
        __slots__ = ("angle_deg", "distance_m", "up_m")
        ANGLE_DEG_FIELD_NUMBER: _ClassVar[int]
        DISTANCE_M_FIELD_NUMBER: _ClassVar[int]
        UP_M_FIELD_NUMBER: _ClassVar[int]
        angle_deg: float
        distance_m: float
        up_m: float
        def __init__(self, angle_deg: _Optional[float] = ..., distance_m: _Optional[float] = ..., up_m: _Optional[float] = ...) -> None: ...
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    PRESET_FIELD_NUMBER: _ClassVar[int]
    FOLLOWERS_FIELD_NUMBER: _ClassVar[int]
    SPACING_M_FIELD_NUMBER: _ClassVar[int]
    slots: _containers.RepeatedCompositeFieldContainer[Formation.Slot]
    preset: str
    followers: int
    spacing_m: float
    def __init__(self, slots: _Optional[_Iterable[_Union[Formation.Slot, _Mapping]]] = ..., preset: _Optional[str] = ..., followers: _Optional[int] = ..., spacing_m: _Optional[float] = ...) -> None: ...

class Obstacle(_message.Message):
    __slots__ = ("type", "name", "center_m", "radius_m", "height_m", "track", "footprint_m", "holes_m", "base_m")
    class Track(_message.Message):
        __slots__ = ("times_s", "positions_m")
        TIMES_S_FIELD_NUMBER: _ClassVar[int]
        POSITIONS_M_FIELD_NUMBER: _ClassVar[int]
        times_s: _containers.RepeatedScalarFieldContainer[float]
        positions_m: _containers.RepeatedCompositeFieldContainer[Point]
        def __init__(self, times_s: _Optional[_Iterable[float]] = ..., positions_m: _Optional[_Iterable[_Union[Point, _Mapping]]] = ...) -> None: ...
    class Ring(_message.Message):
        __slots__ = ("corners_m",)
        CORNERS_M_FIELD_NUMBER: _ClassVar[int]
        corners_m: _containers.RepeatedScalarFieldContainer[float]
        def __init__(self, corners_m: _Optional[_Iterable[float]] = ...) -> None: ...
    TYPE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    CENTER_M_FIELD_NUMBER: _ClassVar[int]
    RADIUS_M_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_M_FIELD_NUMBER: _ClassVar[int]
    TRACK_FIELD_NUMBER: _ClassVar[int]
    FOOTPRINT_M_FIELD_NUMBER: _ClassVar[int]
    HOLES_M_FIELD_NUMBER: _ClassVar[int]
    BASE_M_FIELD_NUMBER: _ClassVar[int]
    type: str
    name: str
    center_m: Point
    radius_m: float
    height_m: float
    track: Obstacle.Track
    footprint_m: Obstacle.Ring
    holes_m: _containers.RepeatedCompositeFieldContainer[Obstacle.Ring]
    base_m: float
    def __init__(self, type: _Optional[str] = ..., name: _Optional[str] = ..., center_m: _Optional[_Union[Point, _Mapping]] = ..., radius_m: _Optional[float] = ..., height_m: _Optional[float] = ..., track: _Optional[_Union[Obstacle.Track, _Mapping]] = ..., footprint_m: _Optional[_Union[Obstacle.Ring, _Mapping]] = ..., holes_m: _Optional[_Iterable[_Union[Obstacle.Ring, _Mapping]]] = ..., base_m: _Optional[float] = ...) -> None: ...

class GetPolicyRequest(_message.Message):
    __slots__ = ("ids_only",)
    IDS_ONLY_FIELD_NUMBER: _ClassVar[int]
    ids_only: bool
    def __init__(self, ids_only: _Optional[bool] = ...) -> None: ...

class RollBackPolicyRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class PolicyFile(_message.Message):
    __slots__ = ("content",)
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    content: bytes
    def __init__(self, content: _Optional[bytes] = ...) -> None: ...

class PolicyStatus(_message.Message):
    __slots__ = ("policy_id", "arrival_rate", "mean_stretch", "previous_id", "required_arrival_rate")
    POLICY_ID_FIELD_NUMBER: _ClassVar[int]
    ARRIVAL_RATE_FIELD_NUMBER: _ClassVar[int]
    MEAN_STRETCH_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_ID_FIELD_NUMBER: _ClassVar[int]
    REQUIRED_ARRIVAL_RATE_FIELD_NUMBER: _ClassVar[int]
    policy_id: str
    arrival_rate: float
    mean_stretch: float
    previous_id: str
    required_arrival_rate: float
    def __init__(self, policy_id: _Optional[str] = ..., arrival_rate: _Optional[float] = ..., mean_stretch: _Optional[float] = ..., previous_id: _Optional[str] = ..., required_arrival_rate: _Optional[float] = ...) -> None: ...
