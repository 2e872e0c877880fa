"""Background threads that keep an incident up to date with a drone or another station."""

import hashlib
import logging
import math
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from wingline.client.onboard import OnboardClient
from wingline.client.record_feed import RecordFeedClient
from wingline.errors import WinglineError
from wingline.fleet.incident import Incident
from wingline.fleet.incident.database import DiskFullError
from wingline.fleet.incident.records import SourceBody
from wingline.fleet.terrain_grid import GRID_RADIUS_M, encode_terrain_grid
from wingline.geo.geodesy import compute_geodesic_distance_m
from wingline.geo.points import GeoPoint
from wingline.geo.terrain import Terrain

log = logging.getLogger(__name__)

_POLL_WAIT_S = 2.0
_RETRY_INTERVAL_S = 0.3
_DISK_FULL_RETRY_INTERVAL_S = 10.0  # Each attempt downloads a batch, ahead of the video.
_TERRAIN_INTERVAL_S = 3.0


class IncidentSync:
    """Copies records until `close`, through link cuts and restarts of either end.

    `address`, or its result, is that of a drone's roi-streamer or of a station's incident server.
    A drone is named `name` if it is new to the incident, and is sent the terrain around it.
    """

    def __init__(
        self,
        incident: Incident,
        address: str | Callable[[], str],
        name: str | None = None,
        get_terrains: Callable[[], Sequence[Terrain]] = tuple,
    ) -> None:
        self.error_message = "not connected yet"
        self.is_caught_up = False
        self.source: SourceBody | None = None
        """The drone's name and number in the incident, once it has connected."""
        self.terrain_grid = b""
        """The last grid that the drone is known to have."""
        self._incident, self._address, self._name = incident, address, name
        self._get_terrains = get_terrains
        self._client: RecordFeedClient | None = None
        self._is_connected = False
        self._stopped = threading.Event()
        self._start_thread(self._run_connections)
        self._start_thread(self._run_terrain_updates)

    def close(self) -> None:
        self._stopped.set()
        if client := self._client:
            client.close()

    def _start_thread(self, function: Callable[..., None], *arguments: object) -> None:
        threading.Thread(target=function, args=arguments, name="incident", daemon=True).start()

    def _run_connections(self) -> None:
        retry_interval_s = 0.0
        while not self._stopped.wait(retry_interval_s):
            try:
                address = self._address() if callable(self._address) else self._address
                # A new connection does not inherit the retransmission backoff of a link cut.
                with RecordFeedClient(address, self._incident) as self._client:
                    self._pull_records(self._client)
            except (WinglineError, ValueError) as error:  # gRPC's, on a closed channel.
                is_full = isinstance(error, DiskFullError)
                retry_interval_s = _DISK_FULL_RETRY_INTERVAL_S if is_full else _RETRY_INTERVAL_S
                self._set_error(str(error))

    def _pull_records(self, client: RecordFeedClient) -> None:
        client.open_feed(self._name)
        self.source = client.source
        if not client.source:
            self._start_thread(self._push_records, client)
        wait_s = 0.0
        while not self._stopped.is_set():
            self.is_caught_up = not client.pull_batch(wait_s)
            if not self._is_connected:
                self._is_connected, self.error_message, wait_s = True, "", _POLL_WAIT_S
                self._add_event("connected", f"exchanging records with {client.address}")

    def _push_records(self, client: RecordFeedClient) -> None:
        try:
            while not self._stopped.is_set():
                client.push_batch(_POLL_WAIT_S)
        except (WinglineError, ValueError) as error:
            if client is self._client and not self._stopped.wait(_POLL_WAIT_S):
                log.warning("cannot send records to %s: %s", client.address, error)
            client.close()

    def _set_error(self, error_message: str) -> None:
        if self._stopped.is_set():
            return
        if self._is_connected:
            self._add_event("disconnected", error_message)
        elif error_message != self.error_message:
            log.info("no records: %s", error_message)
        self.error_message, self.is_caught_up, self._is_connected = error_message, False, False

    def _add_event(self, event_type: str, text: str) -> None:
        source = self.source.name if self.source else None
        log.info("%s %s: %s", source or "station", event_type, text)
        with suppress(WinglineError):
            self._incident.add_event(event_type, text, source)

    def _run_terrain_updates(self) -> None:
        """Send the terrain when it changes, when the drone has none, and as the drone moves on."""
        sent_terrains: Sequence[Terrain] = ()
        center: GeoPoint | None = None
        drone: OnboardClient | None = None
        while not self._stopped.wait(_TERRAIN_INTERVAL_S):
            terrains, feed = tuple(self._get_terrains()), self._client
            if not (terrains and feed and self.source and self.is_caught_up):
                continue
            try:
                drone = drone or OnboardClient(feed.address)
                if not (status := drone.get_status()).HasField("latitude_deg"):
                    continue
                position = GeoPoint(status.latitude_deg, status.longitude_deg)
                distance_m = compute_geodesic_distance_m(center, position) if center else math.inf
                is_same = list(map(id, terrains)) == list(map(id, sent_terrains))
                if is_same and distance_m < GRID_RADIUS_M / 2 and status.terrain_sha256:
                    continue
                if grid := encode_terrain_grid(terrains, position):
                    if hashlib.sha256(grid).hexdigest() != status.terrain_sha256:
                        drone.set_terrain(grid)
                    sent_terrains, center, self.terrain_grid = terrains, position, grid
            except WinglineError as error:
                log.info("cannot send the terrain to %s: %s", feed.address, error)
                if drone:
                    drone.close()
                drone = None
        if drone:
            drone.close()
