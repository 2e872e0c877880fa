"""The report that each executor broadcasts to its peers, and its wire format."""

import math
import struct
from collections.abc import Mapping
from enum import IntEnum
from types import MappingProxyType
from typing import NamedTuple

from wingline.errors import InputError
from wingline.mavlink.control.state import ZERO_VECTOR, Vector

MAX_ROUTE_ID = 0xFFFF
PLAN_TAG_BYTES = 4

_FORMAT_VERSION = 1
# Version and route type, flags, sequence, route id, plan tag, progress in ms, reserved progress,
# rate, lead, lag, position, velocity.
_HEADER = struct.Struct("<BBIH4sIHBBb3f3b")
_GEOMETRY = struct.Struct("<7f")
_ACKNOWLEDGEMENT = struct.Struct("<HH")  # Vehicle index with two flags, and route id.
_TIME_UNIT_S = 0.01
_MAX_RESERVED_UNITS = 0xFFFF  # Stands for the rest of the route.
_RATE_UNIT = 1 / 250
_VELOCITY_UNIT_MPS = 0.25
_MAX_COORDINATE_M = 1e6


class RouteType(IntEnum):
    PLAN = 0  # The vehicle's path in the shared plan.
    RETRACE = 1  # That path in reverse, to the pad.
    DIRECT = 2  # A vertical leg, a level leg and a descent.


class Route(NamedTuple):
    """What a vehicle flies. Peers rebuild the same track from it.

    `route_id` is a Lamport timestamp: 0 is the plan at take-off, and a lower id has priority.
    Only a `DIRECT` route uses the geometry, whose values are exact in single precision.
    """

    route_id: int
    route_type: RouteType
    plan_tag: bytes
    start_m: Vector = ZERO_VECTOR
    level_altitude_m: float = 0.0
    target_m: Vector = ZERO_VECTOR


class PeerState(IntEnum):
    READY = 0  # On its pad, and not started.
    ON_ROUTE = 1
    OFF_ROUTE = 2  # It keeps its claim on its route, and is traffic as well.
    TRAFFIC = 3  # Airborne, and no longer under the executor's control.
    LANDED = 4  # On the ground, and no longer under the executor's control.


class Goal(IntEnum):
    """How a flight is to end. A higher value supersedes a lower one."""

    COMPLETE = 0
    RETURN = 1
    LAND = 2


class Acknowledgement(NamedTuple):
    """The sender has received a peer's route, and can rebuild its track."""

    route_id: int
    is_yielding: bool  # The sender is clear of the rest of that route, and stays clear.
    is_endorsing: bool  # That peer has acknowledged every other route that the sender knows.


class PeerReport(NamedTuple):
    """A vehicle's whole public state, so that any one report replaces all earlier ones."""

    vehicle_index: int
    sequence: int
    state: PeerState
    route: Route
    progress_s: float  # The vehicle has passed this point of `route`.
    reserved_s: float  # It can stop, or coast to a stop, before this point.
    rate: float  # Seconds of progress per second.
    lead_s: float  # How far it appears to be ahead of the last vehicle of the formation.
    position_m: Vector
    velocity_mps: Vector = ZERO_VECTOR
    is_in_formation: bool = True
    is_setting_pace: bool = False  # A hold or its tracking error limits its rate.
    fleet_goal: Goal = Goal.COMPLETE
    acknowledgements: Mapping[int, Acknowledgement] = MappingProxyType({})
    is_requesting_room: bool = False  # A peer must advance before it can pass an obstacle.
    lag_s: float = 0.0  # How far the vehicle is behind its setpoint, in seconds of progress.

    @property
    def size_bytes(self) -> int:
        geometry_bytes = _GEOMETRY.size * (self.route.route_type is RouteType.DIRECT)
        return _HEADER.size + geometry_bytes + _ACKNOWLEDGEMENT.size * len(self.acknowledgements)

    def to_bytes(self) -> bytes:
        """Encode all but `vehicle_index`. Progress rounds down, and `reserved_s` rounds up."""
        route = self.route
        progress_ms = int(self.progress_s * 1000)
        reserved_units = (self.reserved_s - progress_ms / 1000) / _TIME_UNIT_S
        data = _HEADER.pack(
            _FORMAT_VERSION << 4 | route.route_type,
            self.state
            | self.fleet_goal << 3
            | self.is_in_formation << 5
            | self.is_setting_pace << 6
            | self.is_requesting_room << 7,
            self.sequence,
            route.route_id,
            route.plan_tag,
            progress_ms,
            math.ceil(min(reserved_units, _MAX_RESERVED_UNITS)),
            round(self.rate / _RATE_UNIT),
            min(255, round(self.lead_s / _TIME_UNIT_S)),
            round(self.lag_s / _TIME_UNIT_S),
            *self.position_m,
            *(max(-127, min(127, round(v / _VELOCITY_UNIT_MPS))) for v in self.velocity_mps),
        )
        if route.route_type is RouteType.DIRECT:
            data += _GEOMETRY.pack(*route.start_m, route.level_altitude_m, *route.target_m)
        return data + b"".join(
            _ACKNOWLEDGEMENT.pack(index << 2 | is_yielding << 1 | is_endorsing, route_id)
            for index, (route_id, is_yielding, is_endorsing) in self.acknowledgements.items()
        )


def parse_peer_report(data: bytes, vehicle_index: int) -> PeerReport:
    """Decode a report from the authenticated sender `vehicle_index`. Raises `InputError`."""
    try:
        return _unpack_report(data, vehicle_index)
    except (struct.error, ValueError) as error:
        raise InputError(f"malformed peer report of {len(data)} bytes: {error}") from error


def _unpack_report(data: bytes, vehicle_index: int) -> PeerReport:
    type_byte, flags, sequence, route_id, plan_tag, progress_ms, reserved_units, *motion = (
        _HEADER.unpack_from(data)
    )
    if type_byte >> 4 != _FORMAT_VERSION:
        raise ValueError(f"format version {type_byte >> 4} is not {_FORMAT_VERSION}")
    route = Route(route_id, RouteType(type_byte & 15), plan_tag)
    offset = _HEADER.size
    if route.route_type is RouteType.DIRECT:
        geometry = _GEOMETRY.unpack_from(data, offset)
        route = Route(*route[:3], geometry[:3], geometry[3], geometry[4:])
        offset += _GEOMETRY.size
    rate_units, lead_units, lag_units, x, y, z, *velocity_units = motion
    coordinates_m = (x, y, z, *route.start_m, route.level_altitude_m, *route.target_m)
    if not all(abs(coordinate_m) < _MAX_COORDINATE_M for coordinate_m in coordinates_m):
        raise ValueError(f"a coordinate is not within {_MAX_COORDINATE_M:.0f} m of the origin")
    progress_s = progress_ms / 1000
    is_bounded = reserved_units < _MAX_RESERVED_UNITS
    east, north, up = (units * _VELOCITY_UNIT_MPS for units in velocity_units)
    return PeerReport(
        vehicle_index,
        sequence,
        PeerState(flags & 7),
        route,
        progress_s,
        progress_s + reserved_units * _TIME_UNIT_S if is_bounded else math.inf,
        rate_units * _RATE_UNIT,
        lead_units * _TIME_UNIT_S,
        (x, y, z),
        (east, north, up),
        bool(flags >> 5 & 1),
        bool(flags >> 6 & 1),
        Goal(flags >> 3 & 3),
        {
            packed >> 2: Acknowledgement(acknowledged_id, bool(packed & 2), bool(packed & 1))
            for packed, acknowledged_id in _ACKNOWLEDGEMENT.iter_unpack(data[offset:])
        },
        bool(flags >> 7),
        lag_units * _TIME_UNIT_S,
    )
