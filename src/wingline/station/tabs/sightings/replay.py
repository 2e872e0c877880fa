"""The controls of an incident's replay, and the drones' positions at its current time."""

import math
from datetime import datetime

import numpy as np
from PyQt5.QtCore import pyqtSignal
from PyQt5.QtWidgets import QSizePolicy, QWidget

from wingline.fleet.incident import Incident
from wingline.station.app_state import AppState
from wingline.station.search_progress import IncidentReplay, SearchProgress
from wingline.station.views.live_map import DroneMarker
from wingline.station.widgets.controls import PlainTextLabel, create_column
from wingline.station.widgets.timeline import Timeline

_HEADING_POINT_COUNT = 3


class ReplayPanel(QWidget):
    """It is visible only during a replay. `time_s` and `progress` change together."""

    changed = pyqtSignal()

    def __init__(self, app_state: AppState) -> None:
        super().__init__()
        self.replay: IncidentReplay | None = None
        self.time_s, self.progress = 0.0, SearchProgress()
        self._app_state, self._worker = app_state, app_state.create_worker()
        self._incident: Incident | None = None
        self.timeline = Timeline("Play")
        self.timeline.time_changed.connect(self._request_progress)
        self.event_label = PlainTextLabel(style="muted")
        self.event_label.setSizePolicy(QSizePolicy.Ignored, QSizePolicy.Fixed)
        self.setLayout(create_column(self.timeline, self.event_label))
        self.hide()

    @property
    def is_requested(self) -> bool:
        return self._incident is not None

    @property
    def title(self) -> str:
        return f"REPLAY  {datetime.fromtimestamp(self.time_s):%Y-%m-%d %H:%M:%S}"

    def start_replay(self, incident: Incident) -> None:
        def show_replay(replay: IncidentReplay) -> None:
            if incident is self._incident:
                self.replay, self.time_s, self.progress = replay, replay.start_s, SearchProgress()
                self.timeline.set_duration(replay.end_s - replay.start_s)
                self.show()
                self.changed.emit()

        def report_error(error_message: str) -> None:
            self.stop_replay()
            self._app_state.show_error(error_message)

        self._incident = incident
        self._worker.submit(lambda: IncidentReplay(incident), show_replay, report_error)

    def stop_replay(self) -> None:
        self.replay = self._incident = None
        self.timeline.set_duration(0)
        self.hide()

    def list_markers(self) -> list[DroneMarker]:
        """Return each drone at the end of its last track, with that position's age."""
        markers = {}
        for track in self.progress.tracks:
            points_deg = track.positions[-_HEADING_POINT_COUNT:, :2]
            east_deg, north_deg = points_deg[-1] - points_deg[0]
            east_deg = math.remainder(east_deg, 360) * np.cos(np.radians(points_deg[-1, 1]))
            heading_deg = math.degrees(math.atan2(east_deg, north_deg))
            age_s = self.time_s - track.times_s[-1]
            markers[track.drone] = DroneMarker(track.drone, points_deg, heading_deg, age_s)
        return list(markers.values())

    def _request_progress(self) -> None:
        """Compute one time at once, so that dragging the slider queues no work."""
        if not (replay := self.replay) or self._worker.pending_count:
            return
        time_s = replay.start_s + self.timeline.time_s

        def show_progress(progress: SearchProgress) -> None:
            if replay is self.replay:
                self.time_s, self.progress, text = time_s, progress, ""
                if event := replay.find_last_event(time_s):
                    text = f"{datetime.fromtimestamp(event.time_s):%H:%M:%S} {event.source}: "
                    text += f"{event.type}: {event.text}".partition("\n")[0]
                self.event_label.set_text(text)
                self.changed.emit()
                if time_s != replay.start_s + self.timeline.time_s:
                    self._request_progress()

        self._worker.submit(lambda: replay.compute_progress(time_s), show_progress)
