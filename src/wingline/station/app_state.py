"""The state that the tabs share: preferences, drones, the incident, maps and alerts."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from PyQt5.QtCore import QObject, pyqtSignal
from PyQt5.QtWidgets import QFileDialog, QWidget

from wingline.errors import InputError
from wingline.fleet.incident import Incident, SightingFilter
from wingline.fleet.sighting_types import Sighting
from wingline.geo.points import GeoPoint
from wingline.settings import convert_validation_errors
from wingline.station.alerts import AlertMonitor
from wingline.station.base_maps import BaseMap
from wingline.station.coordinates import format_position
from wingline.station.drone import RemoteDrone
from wingline.station.incident_reader import ProgressReader, SightingReader
from wingline.station.incident_session import IncidentOptions, IncidentSession
from wingline.station.map_model import MapModel
from wingline.station.preferences import DroneConfig, PreferencesStore
from wingline.station.widgets import theme
from wingline.station.workers import TaskWorker

NO_DRONE_TEXT = "no drone is configured: add one in Tools > Drones and pairing"

_NOT_REJECTED = SightingFilter(statuses=["unreviewed", "confirmed"])
_MAX_NEW_SIGHTING_AGE_S = 60.0
_MAX_EVENT_CHARACTERS = 2000


class AppState(QObject):
    message_posted = pyqtSignal(str, str)
    """Emitted with the message and its color."""
    drones_changed = pyqtSignal()
    """Emitted when the list of drones or the selection changes."""
    preferences_changed = pyqtSignal()

    def __init__(self, preferences: PreferencesStore, incident_options: IncidentOptions) -> None:
        super().__init__()
        self.preferences = preferences
        self.incident_session = IncidentSession(incident_options)
        self.map_model = MapModel.from_origin(*preferences.current.map_origin_deg)
        self.base_maps: tuple[BaseMap, ...] = ()
        self.drones: list[RemoteDrone] = []
        self.alert_monitor = AlertMonitor(self.format_position)
        self.workers: list[TaskWorker] = []
        self.disk_worker, self.network_worker = self.create_worker(), self.create_worker()
        self.sighting_reader = SightingReader(self.get_incident, _NOT_REJECTED)
        self.progress_reader = ProgressReader(self.get_incident)
        self._known_sighting_ids: set[int] = set()
        self._sync_drones()

    @property
    def selected_drone(self) -> RemoteDrone | None:
        name = self.preferences.current.chosen_drone
        default = self.drones[0] if self.drones else None
        return next((drone for drone in self.drones if drone.name == name), default)

    def get_incident(self) -> Incident:
        return self.incident_session.incident

    def format_position(self, point: GeoPoint) -> str:
        return format_position(point, self.preferences.current.coordinate_format)

    def collect_new_sightings(self) -> list[Sighting]:
        """Return the recent sightings that have arrived since the last call."""
        sightings = self.sighting_reader.latest.sightings
        self.incident_session.update_sighting_names(sightings)
        arrived = [each for each in sightings if each.id not in self._known_sighting_ids]
        self._known_sighting_ids.update(each.id for each in arrived)
        return [s for s in arrived if time.time() - s.first_seen_s < _MAX_NEW_SIGHTING_AGE_S]

    def record_event(self, event_type: str, text: str, source: str | None = None) -> None:
        """Add an event to the incident's timeline, and so to its report."""
        self.disk_worker.submit(
            lambda: self.get_incident().add_event(event_type, text[:_MAX_EVENT_CHARACTERS], source)
        )

    def create_worker(self) -> TaskWorker:
        self.workers.append(TaskWorker(self.show_error))
        return self.workers[-1]

    def show_info(self, message: str) -> None:
        self.message_posted.emit(message, theme.SUCCESS)

    def show_error(self, message: str) -> None:
        self.message_posted.emit(message, theme.ERROR)

    def update_preferences(self, **changes: Any) -> None:
        self.preferences.update(**changes)
        self.disk_worker.submit(self.preferences.save)
        self.preferences_changed.emit()

    def select_drone(self, name: str) -> None:
        self.update_preferences(chosen_drone=name)
        self.drones_changed.emit()

    def send_command(
        self,
        command: Callable[[RemoteDrone], Any],
        on_success: Callable[[Any], object] = lambda result: None,
        on_error: Callable[[], object] = lambda: None,
    ) -> None:
        """Queue `command` for the selected drone. Commands run in order."""
        if not (drone := self.selected_drone):
            raise InputError(NO_DRONE_TEXT)

        def report_error(error_message: str) -> None:
            on_error()
            self.show_error(f"{drone.name}: {error_message}")

        drone.command_worker.submit(lambda: command(drone), on_success, report_error)

    def add_drone(self, name: str, address: str) -> None:
        with convert_validation_errors("new drone"):
            config = DroneConfig(name=name, address=address)
        self._set_drones([*self.preferences.current.drones, config], name)

    def remove_drone(self, name: str) -> None:
        self._set_drones([drone.config for drone in self.drones if drone.name != name], "")

    def update_drone(self, drone: RemoteDrone, **changes: Any) -> None:
        with convert_validation_errors(drone.name):
            drone.config = DroneConfig.model_validate({**dict(drone.config), **changes})
        self.update_preferences(drones=[other.config for other in self.drones])

    def change_incident(self, incident: Incident | None) -> None:
        """Collect into `incident` or, if it is None, into a new one."""
        session = self.incident_session

        def reconnect_drones(_: object) -> None:
            self._known_sighting_ids.clear()
            for drone in self.drones:
                drone.reconnect_incident()
            self.show_info(f"Collecting into incident {session.incident.name}")

        self.disk_worker.submit(
            lambda: (
                session.replace_incident(incident) if incident else session.start_new_incident()
            ),
            reconnect_drones,
        )

    def close(self) -> None:
        self.sighting_reader.watcher.close()
        self.progress_reader.watcher.close()
        for drone in self.drones:
            self.disk_worker.submit(drone.close)
        self.disk_worker.submit(self.incident_session.close)  # After any queued mark.
        for worker in self.workers:
            worker.close()

    def _set_drones(self, configs: Sequence[DroneConfig], selected_name: str) -> None:
        self.preferences.update(drones=configs)
        self._sync_drones()
        self.select_drone(selected_name)

    def _sync_drones(self) -> None:
        """Connect to newly configured drones, and disconnect from those that were removed."""
        previous = {drone.config: drone for drone in self.drones}
        self.drones = [
            previous.pop(config)
            if config in previous
            else RemoteDrone(config, self.incident_session, self.show_error)
            for config in self.preferences.current.drones
        ]
        for drone in previous.values():
            self.disk_worker.submit(drone.close)


class StationTab(QWidget):
    """The base class of the main window's tabs."""

    shows_drone_details = False
    """Whether it displays the selected drone's stream, detector or link."""

    def __init__(self, app_state: AppState) -> None:
        super().__init__()
        self.app_state = app_state
        self.setContentsMargins(8, 8, 8, 8)

    def refresh(self) -> None:
        """Display the current state. Called four times a second while the tab is visible."""

    def cancel_tasks(self) -> None:
        """Cancel the tab's background requests. Called when the window closes."""

    def select_input_files(self, title: str, name_filter: str = "") -> list[Path]:
        return run_file_dialog(self, self.app_state, title, QFileDialog.ExistingFiles, name_filter)

    def select_output_directory(self, title: str) -> Path | None:
        return next(iter(run_file_dialog(self, self.app_state, title, QFileDialog.Directory)), None)


def select_output_file(parent: QWidget, app_state: AppState, title: str, name: str) -> Path | None:
    return next(iter(run_file_dialog(parent, app_state, title, QFileDialog.AnyFile, name)), None)


def run_file_dialog(
    parent: QWidget,
    app_state: AppState,
    title: str,
    mode: QFileDialog.FileMode,
    name: str = "",
    directory: Path | None = None,
) -> list[Path]:
    """`name` is the default name of a file to write, or the filter of files to read."""
    start_directory = str(directory or app_state.preferences.current.dialog_directory)
    dialog = QFileDialog(parent, title, start_directory)
    dialog.setFileMode(mode)
    if mode == QFileDialog.AnyFile:
        dialog.setAcceptMode(QFileDialog.AcceptSave)
        dialog.setDefaultSuffix(Path(name).suffix)
        dialog.selectFile(name)
    elif name:
        dialog.setNameFilters([name, "All files (*)"])
    paths = [Path(path) for path in dialog.selectedFiles()] if dialog.exec() else []
    if paths and not directory:
        app_state.update_preferences(dialog_directory=str(paths[0].parent))
    dialog.deleteLater()
    return paths
