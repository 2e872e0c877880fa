"""The connection to one drone: its service clients, their latest statuses, and its video."""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from wingline.client.detector import DetectorClient
from wingline.client.fleet import FleetClient
from wingline.client.formation import Formation
from wingline.client.incident_sync import IncidentSync
from wingline.client.probe import ProbeClient
from wingline.client.streamer import StreamerClient
from wingline.client.video import build_stream_url
from wingline.errors import WinglineError
from wingline.execution.status import Phase
from wingline.geo.points import GeoPoint
from wingline.registry import DEFAULT_PORTS
from wingline.station.incident_session import IncidentSession
from wingline.station.preferences import DroneConfig
from wingline.station.video_receiver import VideoReceiver
from wingline.station.workers import (
    RETRY_DELAY_S,
    SUSPENDED,
    ClientCache,
    StreamWatcher,
    TaskWorker,
)
from wingline.transport.addresses import join_address, split_address
from wingline.transport.flight_messages import CONTROLLED_PHASES
from wingline.v1.fleet_pb2 import DroneStatus
from wingline.v1.flight_pb2 import ExecutionStatus, VehicleTelemetry

LINK_TIMEOUT_S = 4.0

_DETAIL_PERIOD_S, _STATUS_PERIOD_S, _BACKGROUND_PERIOD_S = 0.5, 1.0, 5.0
_HISTORY_LENGTH = 150  # More than the charts' time window.
_TRAIL_LENGTH = 60  # It covers the delay of the incident's tracks.
_ALL_EVENTS = 2**32 - 1


class DronePosition(NamedTuple):
    geo_point: GeoPoint
    heading_deg: float
    received_s: float  # Monotonic time.

    @property
    def age_s(self) -> float:
        return time.monotonic() - self.received_s


class RemoteDrone:
    """Statuses are polled, because a streaming call would not fail when the radio link does."""

    def __init__(
        self, config: DroneConfig, session: IncidentSession, on_error: Callable[[str], object]
    ) -> None:
        self.config = config
        self.is_comparison_enabled = False
        """Whether to request the full-frame encode, which costs CPU time on the drone."""
        self.command_worker = TaskWorker(on_error)
        self.flight_worker = TaskWorker(on_error)
        """For flight commands only, so that no other request can delay one."""
        self.fleet_client = FleetClient(config.address)
        self.formation = Formation([config.address])
        self.last_status = DroneStatus()
        self.telemetry = VehicleTelemetry()
        """The last that was received, which outlasts the link and the autopilot."""
        self.trail: deque[DronePosition] = deque(maxlen=_TRAIL_LENGTH)
        self.round_trip_s = 0.0
        self.command_error_message = ""
        """Why the last flight command failed."""
        self._contact_s = -math.inf
        self._session = session
        self._clients = ClientCache()
        # With default ports, the video does not depend on the fleet service.
        default_port = DEFAULT_PORTS["fleet_port"]
        uses_defaults = split_address(config.address, default_port)[1] == default_port
        self._ports = dict(DEFAULT_PORTS) if uses_defaults else {}
        self.status_watcher = StreamWatcher.create_poller(self._fetch_status, _STATUS_PERIOD_S)
        self.flight_watcher = StreamWatcher.create_poller(
            self._report_ground_contact, _BACKGROUND_PERIOD_S
        )
        self.streamer_watcher = StreamWatcher.create_poller(
            lambda: self.streamer_client.status(self.is_comparison_enabled),
            _BACKGROUND_PERIOD_S,
            _HISTORY_LENGTH,
        )
        self.detector_watcher = StreamWatcher.create_poller(
            lambda: self.detector_client.status(), SUSPENDED
        )
        self.link_watcher = StreamWatcher(
            lambda: self.probe_client.watch(), SUSPENDED, _HISTORY_LENGTH
        )
        self.video_receiver = VideoReceiver(lambda: (self.rtsp_url, self.config.transport))
        self.incident_sync = self._connect_incident()
        self.video_receiver.get_terrain_grid = lambda: self.incident_sync.terrain_grid

    @property
    def name(self) -> str:
        return self.config.name

    @property
    def source_name(self) -> str:
        """Its name in the incident, which another station may have chosen."""
        source = self.incident_sync.source
        return source.name if source else self.name

    @property
    def contact_age_s(self) -> float:
        """The time since its last status, which is infinite before the first."""
        return time.monotonic() - self._contact_s

    @property
    def is_connected(self) -> bool:
        return self.contact_age_s < LINK_TIMEOUT_S

    @property
    def last_position(self) -> DronePosition | None:
        return self.trail[-1] if self.trail else None

    @property
    def execution(self) -> ExecutionStatus:
        return self.last_status.flight.execution

    @property
    def has_had_telemetry(self) -> bool:
        return bool(self.telemetry.ListFields())

    @property
    def is_controlled(self) -> bool:
        """Whether Wingline was last known to be flying it."""
        return self.execution.phase in CONTROLLED_PHASES

    @property
    def may_be_airborne(self) -> bool:
        return self.is_controlled or (self.has_had_telemetry and not self.telemetry.is_landed)

    @property
    def streamer_client(self) -> StreamerClient:
        return self._clients.get_client(StreamerClient, self.get_service_address("streamer"))

    @property
    def detector_client(self) -> DetectorClient:
        return self._clients.get_client(DetectorClient, self.get_service_address("detector"))

    @property
    def probe_client(self) -> ProbeClient:
        return self._clients.get_client(ProbeClient, self.get_service_address("probe"))

    @property
    def rtsp_url(self) -> str:
        return self.config.rtsp_url or build_stream_url(self.get_service_address("rtsp"))

    def get_service_address(self, service: str) -> str:
        if (port := self._ports.get(f"{service}_port")) is None:
            reason = self.status_watcher.error_message
            raise WinglineError(reason or f"the drone reports no {service} service")
        return join_address(self.fleet_client.host, port)

    def set_detail_polling(self, is_enabled: bool) -> None:
        """Poll the stream, detector and link only while they are displayed, to spare the radio."""
        delays_s: dict[StreamWatcher[Any], tuple[float, float]] = {
            self.status_watcher: (_STATUS_PERIOD_S, _DETAIL_PERIOD_S),
            self.streamer_watcher: (_BACKGROUND_PERIOD_S, _DETAIL_PERIOD_S),
            self.detector_watcher: (SUSPENDED, _STATUS_PERIOD_S),
            self.link_watcher: (SUSPENDED, RETRY_DELAY_S),
        }
        for watcher, options_s in delays_s.items():
            watcher.set_restart_delay(options_s[is_enabled])

    def find_sighting_name(self, track_id: int) -> str | None:
        return self._session.find_sighting_name(self.source_name, track_id)

    def reconnect_incident(self) -> None:
        self.incident_sync.close()
        self.incident_sync = self._connect_incident()

    def close(self) -> None:
        self.incident_sync.close()
        for watcher in (self.status_watcher, self.streamer_watcher, self.detector_watcher):
            watcher.close()
        self.link_watcher.close()
        self.flight_watcher.close()
        self.command_worker.close()
        self.flight_worker.close()
        self.fleet_client.close()
        self._clients.close()
        self.video_receiver.close()
        self.flight_worker.wait_until_idle()  # A confirmed flight command is never abandoned.
        self.formation.close()

    def _fetch_status(self) -> DroneStatus:
        start_s = time.monotonic()
        self.last_status = status = self.fleet_client.status()
        self._ports |= dict(status.ports)
        now_s, telemetry = time.monotonic(), status.flight.telemetry
        if status.flight.HasField("telemetry"):
            self.telemetry = telemetry
        if telemetry.HasField("latitude_deg") or status.HasField("pose"):
            source = telemetry if telemetry.HasField("latitude_deg") else status.pose
            point = GeoPoint(source.latitude_deg, source.longitude_deg)
            self.trail.append(DronePosition(point, status.heading_deg, now_s))
        if not self.may_be_airborne:
            self.command_error_message = ""
        self.round_trip_s, self._contact_s = now_s - start_s, now_s
        return status

    def _report_ground_contact(self) -> None:
        """Without this call, a drone that holds concludes that the ground link is lost."""
        if self.execution.phase not in ("", Phase.LANDED):
            self.formation.drones[0].get_status(_ALL_EVENTS)

    def _connect_incident(self) -> IncidentSync:
        return self._session.connect_drone(self.name, lambda: self.get_service_address("streamer"))
