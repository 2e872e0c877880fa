from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class FlightStatusRequest(_message.Message):
    __slots__ = ("known_event_count",)
    KNOWN_EVENT_COUNT_FIELD_NUMBER: _ClassVar[int]
    known_event_count: int
    def __init__(self, known_event_count: _Optional[int] = ...) -> None: ...

class FlightSelector(_message.Message):
    __slots__ = ("flight_id",)
    FLIGHT_ID_FIELD_NUMBER: _ClassVar[int]
    flight_id: str
    def __init__(self, flight_id: _Optional[str] = ...) -> None: ...

class LoadFlightRequest(_message.Message):
    __slots__ = ("flight_id", "plan", "vehicle_index", "key", "peers")
    FLIGHT_ID_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    VEHICLE_INDEX_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    PEERS_FIELD_NUMBER: _ClassVar[int]
    flight_id: str
    plan: FlightPlanFile
    vehicle_index: int
    key: bytes
    peers: _containers.RepeatedCompositeFieldContainer[PeerAddress]
    def __init__(self, flight_id: _Optional[str] = ..., plan: _Optional[_Union[FlightPlanFile, _Mapping]] = ..., vehicle_index: _Optional[int] = ..., key: _Optional[bytes] = ..., peers: _Optional[_Iterable[_Union[PeerAddress, _Mapping]]] = ...) -> None: ...

class FlightPlanFile(_message.Message):
    __slots__ = ("content",)
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    content: bytes
    def __init__(self, content: _Optional[bytes] = ...) -> None: ...

class PeerAddress(_message.Message):
    __slots__ = ("host", "port")
    HOST_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    host: str
    port: int
    def __init__(self, host: _Optional[str] = ..., port: _Optional[int] = ...) -> None: ...

class FlightAudit(_message.Message):
    __slots__ = ("failures", "is_pending")
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    IS_PENDING_FIELD_NUMBER: _ClassVar[int]
    failures: _containers.RepeatedScalarFieldContainer[str]
    is_pending: bool
    def __init__(self, failures: _Optional[_Iterable[str]] = ..., is_pending: _Optional[bool] = ...) -> None: ...

class StartFlightRequest(_message.Message):
    __slots__ = ("flight_id", "confirmed_plan_hash")
    FLIGHT_ID_FIELD_NUMBER: _ClassVar[int]
    CONFIRMED_PLAN_HASH_FIELD_NUMBER: _ClassVar[int]
    flight_id: str
    confirmed_plan_hash: str
    def __init__(self, flight_id: _Optional[str] = ..., confirmed_plan_hash: _Optional[str] = ...) -> None: ...

class FlightCommand(_message.Message):
    __slots__ = ("flight_id", "type")
    class Type(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        TYPE_UNSPECIFIED: _ClassVar[FlightCommand.Type]
        HOLD: _ClassVar[FlightCommand.Type]
        RESUME: _ClassVar[FlightCommand.Type]
        RETURN: _ClassVar[FlightCommand.Type]
        RETURN_ALL: _ClassVar[FlightCommand.Type]
        LAND: _ClassVar[FlightCommand.Type]
        LAND_ALL: _ClassVar[FlightCommand.Type]
    TYPE_UNSPECIFIED: FlightCommand.Type
    HOLD: FlightCommand.Type
    RESUME: FlightCommand.Type
    RETURN: FlightCommand.Type
    RETURN_ALL: FlightCommand.Type
    LAND: FlightCommand.Type
    LAND_ALL: FlightCommand.Type
    FLIGHT_ID_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    flight_id: str
    type: FlightCommand.Type
    def __init__(self, flight_id: _Optional[str] = ..., type: _Optional[_Union[FlightCommand.Type, str]] = ...) -> None: ...

class ReplaceFlightPlanRequest(_message.Message):
    __slots__ = ("flight_id", "plan")
    FLIGHT_ID_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    flight_id: str
    plan: FlightPlanFile
    def __init__(self, flight_id: _Optional[str] = ..., plan: _Optional[_Union[FlightPlanFile, _Mapping]] = ...) -> None: ...

class FlightStatus(_message.Message):
    __slots__ = ("time_s", "telemetry", "execution", "radio", "events")
    TIME_S_FIELD_NUMBER: _ClassVar[int]
    TELEMETRY_FIELD_NUMBER: _ClassVar[int]
    EXECUTION_FIELD_NUMBER: _ClassVar[int]
    RADIO_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    time_s: float
    telemetry: VehicleTelemetry
    execution: ExecutionStatus
    radio: PeerAddress
    events: _containers.RepeatedCompositeFieldContainer[FlightEvent]
    def __init__(self, time_s: _Optional[float] = ..., telemetry: _Optional[_Union[VehicleTelemetry, _Mapping]] = ..., execution: _Optional[_Union[ExecutionStatus, _Mapping]] = ..., radio: _Optional[_Union[PeerAddress, _Mapping]] = ..., events: _Optional[_Iterable[_Union[FlightEvent, _Mapping]]] = ...) -> None: ...

class VehicleTelemetry(_message.Message):
    __slots__ = ("flight_mode", "is_armed", "is_landed", "battery_fraction", "battery_voltage_v", "gnss_fix_type", "satellite_count", "horizontal_accuracy_m", "hdop", "latitude_deg", "longitude_deg", "altitude_m", "height_above_home_m", "speed_mps", "climb_rate_mps")
    FLIGHT_MODE_FIELD_NUMBER: _ClassVar[int]
    IS_ARMED_FIELD_NUMBER: _ClassVar[int]
    IS_LANDED_FIELD_NUMBER: _ClassVar[int]
    BATTERY_FRACTION_FIELD_NUMBER: _ClassVar[int]
    BATTERY_VOLTAGE_V_FIELD_NUMBER: _ClassVar[int]
    GNSS_FIX_TYPE_FIELD_NUMBER: _ClassVar[int]
    SATELLITE_COUNT_FIELD_NUMBER: _ClassVar[int]
    HORIZONTAL_ACCURACY_M_FIELD_NUMBER: _ClassVar[int]
    HDOP_FIELD_NUMBER: _ClassVar[int]
    LATITUDE_DEG_FIELD_NUMBER: _ClassVar[int]
    LONGITUDE_DEG_FIELD_NUMBER: _ClassVar[int]
    ALTITUDE_M_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_ABOVE_HOME_M_FIELD_NUMBER: _ClassVar[int]
    SPEED_MPS_FIELD_NUMBER: _ClassVar[int]
    CLIMB_RATE_MPS_FIELD_NUMBER: _ClassVar[int]
    flight_mode: str
    is_armed: bool
    is_landed: bool
    battery_fraction: float
    battery_voltage_v: float
    gnss_fix_type: int
    satellite_count: int
    horizontal_accuracy_m: float
    hdop: float
    latitude_deg: float
    longitude_deg: float
    altitude_m: float
    height_above_home_m: float
    speed_mps: float
    climb_rate_mps: float
    def __init__(self, flight_mode: _Optional[str] = ..., is_armed: _Optional[bool] = ..., is_landed: _Optional[bool] = ..., battery_fraction: _Optional[float] = ..., battery_voltage_v: _Optional[float] = ..., gnss_fix_type: _Optional[int] = ..., satellite_count: _Optional[int] = ..., horizontal_accuracy_m: _Optional[float] = ..., hdop: _Optional[float] = ..., latitude_deg: _Optional[float] = ..., longitude_deg: _Optional[float] = ..., altitude_m: _Optional[float] = ..., height_above_home_m: _Optional[float] = ..., speed_mps: _Optional[float] = ..., climb_rate_mps: _Optional[float] = ...) -> None: ...

class PlanPosition(_message.Message):
    __slots__ = ("east_m", "north_m", "up_m")
    EAST_M_FIELD_NUMBER: _ClassVar[int]
    NORTH_M_FIELD_NUMBER: _ClassVar[int]
    UP_M_FIELD_NUMBER: _ClassVar[int]
    east_m: float
    north_m: float
    up_m: float
    def __init__(self, east_m: _Optional[float] = ..., north_m: _Optional[float] = ..., up_m: _Optional[float] = ...) -> None: ...

class ExecutionStatus(_message.Message):
    __slots__ = ("flight_id", "vehicle_index", "vehicle_name", "vehicle_count", "phase", "reason", "wait_reason", "blocking_vehicle", "plan_hash", "plan_revision", "is_plan_pending", "progress_s", "duration_s", "is_complete", "is_stopped", "setpoint", "position", "height_above_ground_m", "tracking_error_m", "separation_m", "peers", "radio_rate_bps", "rejected_datagram_count", "avoidance")
    FLIGHT_ID_FIELD_NUMBER: _ClassVar[int]
    VEHICLE_INDEX_FIELD_NUMBER: _ClassVar[int]
    VEHICLE_NAME_FIELD_NUMBER: _ClassVar[int]
    VEHICLE_COUNT_FIELD_NUMBER: _ClassVar[int]
    PHASE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    WAIT_REASON_FIELD_NUMBER: _ClassVar[int]
    BLOCKING_VEHICLE_FIELD_NUMBER: _ClassVar[int]
    PLAN_HASH_FIELD_NUMBER: _ClassVar[int]
    PLAN_REVISION_FIELD_NUMBER: _ClassVar[int]
    IS_PLAN_PENDING_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_S_FIELD_NUMBER: _ClassVar[int]
    DURATION_S_FIELD_NUMBER: _ClassVar[int]
    IS_COMPLETE_FIELD_NUMBER: _ClassVar[int]
    IS_STOPPED_FIELD_NUMBER: _ClassVar[int]
    SETPOINT_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_ABOVE_GROUND_M_FIELD_NUMBER: _ClassVar[int]
    TRACKING_ERROR_M_FIELD_NUMBER: _ClassVar[int]
    SEPARATION_M_FIELD_NUMBER: _ClassVar[int]
    PEERS_FIELD_NUMBER: _ClassVar[int]
    RADIO_RATE_BPS_FIELD_NUMBER: _ClassVar[int]
    REJECTED_DATAGRAM_COUNT_FIELD_NUMBER: _ClassVar[int]
    AVOIDANCE_FIELD_NUMBER: _ClassVar[int]
    flight_id: str
    vehicle_index: int
    vehicle_name: str
    vehicle_count: int
    phase: str
    reason: str
    wait_reason: str
    blocking_vehicle: str
    plan_hash: str
    plan_revision: int
    is_plan_pending: bool
    progress_s: float
    duration_s: float
    is_complete: bool
    is_stopped: bool
    setpoint: PlanPosition
    position: PlanPosition
    height_above_ground_m: float
    tracking_error_m: float
    separation_m: float
    peers: _containers.RepeatedCompositeFieldContainer[PeerLinkStatus]
    radio_rate_bps: float
    rejected_datagram_count: int
    avoidance: AvoidanceStatus
    def __init__(self, flight_id: _Optional[str] = ..., vehicle_index: _Optional[int] = ..., vehicle_name: _Optional[str] = ..., vehicle_count: _Optional[int] = ..., phase: _Optional[str] = ..., reason: _Optional[str] = ..., wait_reason: _Optional[str] = ..., blocking_vehicle: _Optional[str] = ..., plan_hash: _Optional[str] = ..., plan_revision: _Optional[int] = ..., is_plan_pending: _Optional[bool] = ..., progress_s: _Optional[float] = ..., duration_s: _Optional[float] = ..., is_complete: _Optional[bool] = ..., is_stopped: _Optional[bool] = ..., setpoint: _Optional[_Union[PlanPosition, _Mapping]] = ..., position: _Optional[_Union[PlanPosition, _Mapping]] = ..., height_above_ground_m: _Optional[float] = ..., tracking_error_m: _Optional[float] = ..., separation_m: _Optional[float] = ..., peers: _Optional[_Iterable[_Union[PeerLinkStatus, _Mapping]]] = ..., radio_rate_bps: _Optional[float] = ..., rejected_datagram_count: _Optional[int] = ..., avoidance: _Optional[_Union[AvoidanceStatus, _Mapping]] = ...) -> None: ...

class AvoidanceStatus(_message.Message):
    __slots__ = ("state", "reason", "obstacles", "intruders")
    STATE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    OBSTACLES_FIELD_NUMBER: _ClassVar[int]
    INTRUDERS_FIELD_NUMBER: _ClassVar[int]
    state: str
    reason: str
    obstacles: _containers.RepeatedCompositeFieldContainer[UnmappedObstacle]
    intruders: _containers.RepeatedCompositeFieldContainer[IntruderEncounter]
    def __init__(self, state: _Optional[str] = ..., reason: _Optional[str] = ..., obstacles: _Optional[_Iterable[_Union[UnmappedObstacle, _Mapping]]] = ..., intruders: _Optional[_Iterable[_Union[IntruderEncounter, _Mapping]]] = ...) -> None: ...

class UnmappedObstacle(_message.Message):
    __slots__ = ("east_m", "north_m", "up_m", "radius_m")
    EAST_M_FIELD_NUMBER: _ClassVar[int]
    NORTH_M_FIELD_NUMBER: _ClassVar[int]
    UP_M_FIELD_NUMBER: _ClassVar[int]
    RADIUS_M_FIELD_NUMBER: _ClassVar[int]
    east_m: float
    north_m: float
    up_m: float
    radius_m: float
    def __init__(self, east_m: _Optional[float] = ..., north_m: _Optional[float] = ..., up_m: _Optional[float] = ..., radius_m: _Optional[float] = ...) -> None: ...

class IntruderEncounter(_message.Message):
    __slots__ = ("icao_address", "callsign", "min_distance_m")
    ICAO_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    CALLSIGN_FIELD_NUMBER: _ClassVar[int]
    MIN_DISTANCE_M_FIELD_NUMBER: _ClassVar[int]
    icao_address: int
    callsign: str
    min_distance_m: float
    def __init__(self, icao_address: _Optional[int] = ..., callsign: _Optional[str] = ..., min_distance_m: _Optional[float] = ...) -> None: ...

class PeerLinkStatus(_message.Message):
    __slots__ = ("vehicle_name", "report_age_s", "distance_m", "is_silent", "is_traffic", "has_same_plan")
    VEHICLE_NAME_FIELD_NUMBER: _ClassVar[int]
    REPORT_AGE_S_FIELD_NUMBER: _ClassVar[int]
    DISTANCE_M_FIELD_NUMBER: _ClassVar[int]
    IS_SILENT_FIELD_NUMBER: _ClassVar[int]
    IS_TRAFFIC_FIELD_NUMBER: _ClassVar[int]
    HAS_SAME_PLAN_FIELD_NUMBER: _ClassVar[int]
    vehicle_name: str
    report_age_s: float
    distance_m: float
    is_silent: bool
    is_traffic: bool
    has_same_plan: bool
    def __init__(self, vehicle_name: _Optional[str] = ..., report_age_s: _Optional[float] = ..., distance_m: _Optional[float] = ..., is_silent: _Optional[bool] = ..., is_traffic: _Optional[bool] = ..., has_same_plan: _Optional[bool] = ...) -> None: ...

class FlightEvent(_message.Message):
    __slots__ = ("time_s", "name", "message")
    TIME_S_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    time_s: float
    name: str
    message: str
    def __init__(self, time_s: _Optional[float] = ..., name: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class FlightLogRequest(_message.Message):
    __slots__ = ("flight_id", "include_plans")
    FLIGHT_ID_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_PLANS_FIELD_NUMBER: _ClassVar[int]
    flight_id: str
    include_plans: bool
    def __init__(self, flight_id: _Optional[str] = ..., include_plans: _Optional[bool] = ...) -> None: ...

class FlightLog(_message.Message):
    __slots__ = ("flight_id", "vehicle_index", "vehicle_name", "samples", "events", "plans")
    FLIGHT_ID_FIELD_NUMBER: _ClassVar[int]
    VEHICLE_INDEX_FIELD_NUMBER: _ClassVar[int]
    VEHICLE_NAME_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    PLANS_FIELD_NUMBER: _ClassVar[int]
    flight_id: str
    vehicle_index: int
    vehicle_name: str
    samples: _containers.RepeatedCompositeFieldContainer[TrackSample]
    events: _containers.RepeatedCompositeFieldContainer[FlightEvent]
    plans: _containers.RepeatedCompositeFieldContainer[FlightPlanFile]
    def __init__(self, flight_id: _Optional[str] = ..., vehicle_index: _Optional[int] = ..., vehicle_name: _Optional[str] = ..., samples: _Optional[_Iterable[_Union[TrackSample, _Mapping]]] = ..., events: _Optional[_Iterable[_Union[FlightEvent, _Mapping]]] = ..., plans: _Optional[_Iterable[_Union[FlightPlanFile, _Mapping]]] = ...) -> None: ...

class TrackSample(_message.Message):
    __slots__ = ("time_s", "phase", "flight_mode", "plan_revision", "progress_s", "latitude_deg", "longitude_deg", "altitude_m", "east_m", "north_m", "up_m", "speed_mps", "tracking_error_m", "separation_m", "battery_fraction")
    TIME_S_FIELD_NUMBER: _ClassVar[int]
    PHASE_FIELD_NUMBER: _ClassVar[int]
    FLIGHT_MODE_FIELD_NUMBER: _ClassVar[int]
    PLAN_REVISION_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_S_FIELD_NUMBER: _ClassVar[int]
    LATITUDE_DEG_FIELD_NUMBER: _ClassVar[int]
    LONGITUDE_DEG_FIELD_NUMBER: _ClassVar[int]
    ALTITUDE_M_FIELD_NUMBER: _ClassVar[int]
    EAST_M_FIELD_NUMBER: _ClassVar[int]
    NORTH_M_FIELD_NUMBER: _ClassVar[int]
    UP_M_FIELD_NUMBER: _ClassVar[int]
    SPEED_MPS_FIELD_NUMBER: _ClassVar[int]
    TRACKING_ERROR_M_FIELD_NUMBER: _ClassVar[int]
    SEPARATION_M_FIELD_NUMBER: _ClassVar[int]
    BATTERY_FRACTION_FIELD_NUMBER: _ClassVar[int]
    time_s: float
    phase: str
    flight_mode: str
    plan_revision: int
    progress_s: float
    latitude_deg: float
    longitude_deg: float
    altitude_m: float
    east_m: float
    north_m: float
    up_m: float
    speed_mps: float
    tracking_error_m: float
    separation_m: float
    battery_fraction: float
    def __init__(self, time_s: _Optional[float] = ..., phase: _Optional[str] = ..., flight_mode: _Optional[str] = ..., plan_revision: _Optional[int] = ..., progress_s: _Optional[float] = ..., latitude_deg: _Optional[float] = ..., longitude_deg: _Optional[float] = ..., altitude_m: _Optional[float] = ..., east_m: _Optional[float] = ..., north_m: _Optional[float] = ..., up_m: _Optional[float] = ..., speed_mps: _Optional[float] = ..., tracking_error_m: _Optional[float] = ..., separation_m: _Optional[float] = ..., battery_fraction: _Optional[float] = ...) -> None: ...
