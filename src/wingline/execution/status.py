"""The executor's commands, settings and status."""

from dataclasses import dataclass
from enum import StrEnum

from wingline.mavlink.control.state import Vector


class Command(StrEnum):
    """Each is idempotent. Peers relay `RETURN_ALL` and `LAND_ALL` to vehicles that miss them."""

    START = "start"
    HOLD = "hold"
    RESUME = "resume"
    RETURN = "return"
    RETURN_ALL = "return_all"
    LAND = "land"
    LAND_ALL = "land_all"


class Phase(StrEnum):
    READY = "ready"  # The plan is loaded, and nothing is sent to the autopilot.
    STARTING = "starting"  # On the pad, until every vehicle has started.
    FLYING = "flying"
    HOLDING = "holding"
    RETURNING = "returning"
    LANDING = "landing"
    LANDED = "landed"  # On the ground. Control has ended.
    RELEASED = "released"  # Airborne under the pilot or a failsafe. Control has ended.


class WaitReason(StrEnum):
    """Why a vehicle is slower than its plan."""

    NONE = ""
    START = "start"  # A peer has not started, or the autopilot has not accepted control.
    HOLD = "hold"
    FORMATION = "formation"  # A peer is behind.
    TRACKING = "tracking"  # The tracking error is near its budget, or the position is unknown.
    PEER = "peer"  # A peer has the right of way.
    SILENT_PEER = "silent_peer"
    TRAFFIC = "traffic"
    ACKNOWLEDGEMENT = "acknowledgement"  # A peer has not acknowledged this vehicle's new route.
    OBSTACLE = "obstacle"  # An unmapped obstacle blocks the route.
    SENSOR = "sensor"  # The range sensor is stale, or does not see far enough along the route.
    DETOUR = "detour"  # The vehicle flies round an obstacle, or waits for its turn to.
    NO_ROUTE = "no_route"  # No route for the return or landing has been verified yet.


@dataclass(frozen=True)
class ExecutorSettings:
    """docs/flying.md explains each. Timeouts are on the vehicle's own clock."""

    start_timeout_s: float = 30.0
    silence_timeout_s: float = 2.0
    blocked_timeout_s: float = 45.0
    hold_timeout_s: float = 300.0
    ground_link_timeout_s: float = 60.0
    replace_timeout_s: float = 20.0
    reserve_battery_fraction: float = 0.20
    critical_battery_fraction: float = 0.16
    report_interval_s: float = 0.25
    report_budget_bps: float = 9500.0
    report_overhead_bytes: int = 50  # IP, UDP and authentication.
    report_copy_count: int = 1  # Datagrams per report: 1 for broadcast, or the number of peers.


@dataclass(frozen=True)
class ExecutorEvent:
    time_s: float
    name: str
    message: str


@dataclass(frozen=True)
class PeerStatus:
    vehicle_index: int
    report_age_s: float | None  # None before the first report.
    distance_m: float | None  # To its last position, extrapolated unless it is silent.
    is_silent: bool
    is_traffic: bool
    has_same_plan: bool


@dataclass(frozen=True)
class ExecutorStatus:
    phase: Phase
    reason: str  # Why the vehicle is returning or landing, or why control ended.
    wait_reason: WaitReason
    blocking_index: int | None  # The peer that `wait_reason` refers to.
    plan_hash: bytes
    plan_revision: int
    is_plan_pending: bool  # A replacement that not every peer has acknowledged.
    progress_s: float  # On the plan. It stops rising when the vehicle leaves the plan.
    duration_s: float
    rate: float
    is_stopped: bool  # The setpoint is at rest.
    setpoint_m: Vector
    tracking_error_m: float | None
    is_off_path: bool
    peers: tuple[PeerStatus, ...]

    @property
    def nearest_peer(self) -> PeerStatus | None:
        located = (peer for peer in self.peers if peer.distance_m is not None)
        return min(located, key=lambda peer: peer.distance_m or 0.0, default=None)
