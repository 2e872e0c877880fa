"""The station's open incident and its connections to other stations."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from wingline.client.incident_sync import IncidentSync
from wingline.errors import WinglineError
from wingline.fleet.incident import Incident, create_incident_path, get_default_incident_path
from wingline.fleet.incident.database import MEMORY_PATH
from wingline.fleet.incident.matching import REPORT_PERIOD_S
from wingline.fleet.sighting_types import Sighting
from wingline.geo.terrain import Terrain
from wingline.registry import INCIDENT_PORT
from wingline.services.incident import run_incident_server
from wingline.transport.addresses import split_address

MAX_LIVE_AGE_S = 2 * REPORT_PERIOD_S


@dataclass(frozen=True)
class IncidentOptions:
    path: Path | None = Path(MEMORY_PATH)
    """None selects the newest incident in the data directory."""
    listen_address: str | None = None
    peers: Sequence[str] = ()


class IncidentSession:
    """The incident that collects the drones' records. Changing it blocks, so use a worker."""

    def __init__(self, options: IncidentOptions) -> None:
        self.terrains: Sequence[Terrain] = ()
        self.open_error_message = ""
        self._options = options
        self._names_by_track: dict[tuple[str, int], str] = {}
        try:
            incident = Incident(options.path or get_default_incident_path(), create=True)
        except WinglineError as error:
            if options.path:
                raise
            self.open_error_message = f"sightings are in memory only: {error}"
            incident = Incident(MEMORY_PATH)
        self._connect_incident(incident)

    @property
    def is_in_memory(self) -> bool:
        return self.incident.log.database.is_in_memory

    def connect_drone(self, name: str, get_address: Callable[[], str]) -> IncidentSync:
        return IncidentSync(self.incident, get_address, name, lambda: self.terrains)

    def update_sighting_names(self, sightings: Sequence[Sighting]) -> None:
        min_time_s = time.time() - MAX_LIVE_AGE_S
        self._names_by_track = {
            track: sighting.name
            for sighting in sightings
            if sighting.last_seen_s > min_time_s
            for track in sighting.track_ids_by_drone.items()
        }

    def find_sighting_name(self, source_name: str, track_id: int) -> str | None:
        """Return the name of the sighting that a box in a drone's video belongs to."""
        return self._names_by_track.get((source_name, track_id))

    def start_new_incident(self) -> None:
        """Continue in a new file beside the current one, which is kept."""
        directory = self._options.path and self._options.path.parent
        is_temporary = self._options.path == Path(MEMORY_PATH)
        incident = Incident(MEMORY_PATH if is_temporary else create_incident_path(directory), True)
        incident.set_start_time_s(time.time())
        self.replace_incident(incident)

    def replace_incident(self, incident: Incident) -> None:
        """Close the current incident, and collect into `incident`."""
        self.close()
        self.open_error_message = ""
        self._connect_incident(incident)

    def close(self) -> None:
        self._stack.close()

    def _connect_incident(self, incident: Incident) -> None:
        self.incident, self._stack = incident, ExitStack()
        self._stack.enter_context(incident)
        if address := self._options.listen_address:
            host, port = split_address(address, INCIDENT_PORT)
            self._stack.enter_context(run_incident_server(incident, host, port))
        self.peer_syncs = {
            peer: self._stack.enter_context(closing(IncidentSync(incident, peer)))
            for peer in self._options.peers
        }
