"""The Sightings tab: a ranked and filtered gallery beside the map, for this or an old incident."""

from pathlib import Path
from typing import Any

from PyQt5.QtWidgets import QFileDialog, QSizePolicy

from wingline.files import get_data_directory
from wingline.fleet.exports import EXPORT_FORMATS, export_incident
from wingline.fleet.incident import Incident, SightingFilter
from wingline.station.app_state import AppState, StationTab, run_file_dialog, select_output_file
from wingline.station.incident_reader import ProgressReader, SightingList, SightingReader
from wingline.station.search_progress import SearchProgress
from wingline.station.tabs.sightings.details import SightingDetails
from wingline.station.tabs.sightings.replay import ReplayPanel
from wingline.station.triage import rank_sightings
from wingline.station.views.gallery import SightingGallery
from wingline.station.views.live_map import LiveMap, list_live_markers
from wingline.station.widgets import theme
from wingline.station.widgets.controls import (
    PlainTextLabel,
    create_button,
    create_card,
    create_column,
    create_row,
    prompt_user,
)
from wingline.station.widgets.forms import ChoiceEditor, TextEditor

_CROP_SIZE_PX = 136
_STATUS_FILTERS = {
    ("unreviewed", "confirmed"): "Not rejected",
    ("unreviewed",): "To review",
    ("confirmed",): "Confirmed",
    ("false",): "Rejected",
    (): "Any status",
}
_EXPORT_SCOPES = {
    "all": "All sightings",
    "coverage": "All, with coverage",
    "confirmed": "Confirmed only",
    "selected": "Selected only",
}


class SightingsTab(StationTab):
    """An opened incident is only reviewed: the drones' records keep going to the current one."""

    def __init__(self, app_state: AppState) -> None:
        super().__init__(app_state)
        self._opened: tuple[Incident, ProgressReader] | None = None
        self._reader = SightingReader(self.get_incident, None)
        self._displayed: tuple[SightingList, str] = SightingList(), ""
        self._ordered_sightings = list(self._reader.latest.sightings)
        self.gallery = SightingGallery(app_state, _CROP_SIZE_PX)
        self.details = SightingDetails(app_state, self.gallery)
        self.map_view, self.replay_panel = LiveMap(app_state), ReplayPanel(app_state)
        self.gallery.selection_changed.connect(self._show_selection)
        self.map_view.sighting_clicked.connect(self.select_sighting)
        self.replay_panel.changed.connect(self.refresh)
        self.editors = {
            "Order": ChoiceEditor({"rank": "Best first", "time": "Newest first"}),
            "Status": ChoiceEditor(_STATUS_FILTERS),
            "Class": ChoiceEditor({None: "Any class"}),
            "Seen by": ChoiceEditor({None: "Any drone"}),
            "Sightings to export": ChoiceEditor(_EXPORT_SCOPES),
            "Export format": ChoiceEditor({f.suffix: f.label for f in EXPORT_FORMATS.values()}),
        }
        self._class_names, self._drone_names = set[str](), set[str]()
        self._search_editor = TextEditor("Number, name or note")
        self._search_editor.setAccessibleName("Search")
        self._search_editor.returnPressed.connect(self.gallery.setFocus)
        for name, editor in self.editors.items():
            editor.setAccessibleName(name)
            editor.setSizeAdjustPolicy(ChoiceEditor.AdjustToMinimumContentsLength)
            editor.setMinimumContentsLength(9)
            editor.edited.connect(self.gallery.setFocus)
        self.incident_label, self.error_label = PlainTextLabel(wrap=True), PlainTextLabel(wrap=True)
        self._replay_button = create_button("Replay", self._toggle_replay, checkable=True)
        self._new_button = create_button("New incident", self.start_new_incident)
        self._review_buttons = [
            create_button("Collect into it", self._continue_opened_incident),
            create_button("Back to current", self._close_opened_incident, "primary"),
        ]
        self._build_layout()

    def _build_layout(self) -> None:
        *filters, scope_editor, format_editor = self.editors.values()
        export = create_button("Export…", self.export_sightings)
        footer = create_row((self.incident_label, 2), (scope_editor, 1), (format_editor, 1), export)
        filter_row = create_row(*filters, (self._search_editor, 1))
        gallery = create_card("", filter_row, self.error_label, (self.gallery, 1), footer)
        open_button = create_button("Open incident…", self.show_open_dialog)
        buttons = self._new_button, *self._review_buttons
        incident_row = create_row(self._replay_button, None, open_button, *buttons)
        map_card = create_card("", (self.map_view, 1), self.replay_panel, incident_row)
        side = create_column(details := create_card("", self.details), (map_card, 1))
        for card in (gallery, details, map_card):
            card.setSizePolicy(QSizePolicy.Ignored, QSizePolicy.Preferred)
        self.setLayout(create_row((gallery, 4), (side, 3)))
        self.setFocusProxy(self.gallery)

    def get_incident(self) -> Incident:
        return opened[0] if (opened := self._opened) else self.app_state.get_incident()

    def refresh(self) -> None:
        app_state, panel = self.app_state, self.replay_panel
        self._reader.sighting_filter = self._build_filter()
        listed, order = self._reader.latest, self.editors["Order"].get_value()
        if listed.incident is not self.get_incident():
            listed = SightingList()
        previous, previous_order = self._displayed
        is_same_query = (listed[:2], order) == (previous[:2], previous_order)
        if listed is not previous or not is_same_query:
            self._displayed = listed, order
            newest = list(reversed(listed.sightings))
            self._ordered_sightings = rank_sightings(newest) if order == "rank" else newest
            self._update_filter_options(listed)
        sightings = self._ordered_sightings
        if panel.replay:
            sightings = [each for each in sightings if each.first_seen_s <= panel.time_s]
        was_empty = not self.gallery.sightings
        self.gallery.empty_text = "No sighting matches" if listed.total_count else "No sightings"
        self.gallery.set_sightings(self.get_incident(), sightings, is_same_query)
        if sightings and (was_empty or not is_same_query) and not self.gallery.selected_sighting:
            unreviewed = (each for each in sightings if each.status == "unreviewed")
            self.gallery.select_sighting(next(unreviewed, sightings[0]).id)
        self.map_view.shows_mission = not self._opened
        self.map_view.title = panel.title if panel.replay else "REVIEW" if self._opened else ""
        if panel.replay:
            self.map_view.set_content(sightings, panel.list_markers(), panel.progress)
        elif self._opened:
            self.map_view.set_content(sightings, [], self._opened[1].latest)
        else:
            markers = list_live_markers(app_state.drones)
            self.map_view.set_content(sightings, markers, app_state.progress_reader.latest)
        self._show_selection()
        self._show_incident_state(listed)

    def hideEvent(self, event: Any) -> None:
        self._reader.sighting_filter = None

    def cancel_tasks(self) -> None:
        self._reader.watcher.close()
        self._close_opened_incident()

    def select_sighting(self, sighting_id: int | None) -> None:
        self.gallery.select_sighting(sighting_id)
        self.gallery.setFocus()

    def show_current_sighting(self, sighting_id: int | None) -> None:
        """Select a sighting of the current incident, and clear whatever could hide it."""
        self._close_opened_incident()
        self._search_editor.clear()
        for name in ("Status", "Class", "Seen by"):
            self.editors[name].setCurrentIndex(0)
        self._reader.latest = self.app_state.sighting_reader.latest
        self.refresh()
        self.select_sighting(sighting_id)

    def export_sightings(self) -> None:
        scope, incident = self.editors["Sightings to export"].get_value(), self.get_incident()
        sighting_filter = SightingFilter(statuses=["confirmed"] if scope == "confirmed" else [])
        if scope == "selected":
            sighting_filter = SightingFilter(numbers=[self.gallery.require_selection().number])
        name = f"sightings{self.editors['Export format'].get_value()}"
        if not (path := select_output_file(self, self.app_state, "Export the sightings", name)):
            return

        def write_file() -> str:
            written = export_incident(incident, path, sighting_filter, scope == "coverage")
            return f"Saved {len(written)} of {incident.count_sightings()} sightings in {path}"

        self.app_state.disk_worker.submit(write_file, self.app_state.show_info)

    def start_new_incident(self) -> None:
        if self._confirm_incident_change("Start with no sightings?", "Start"):
            self._close_opened_incident()
            self.app_state.change_incident(None)

    def show_open_dialog(self) -> None:
        session, directory = self.app_state.incident_session, get_data_directory("incidents")
        if not session.is_in_memory:
            directory = session.incident.path.resolve().parent
        options = "Open an incident", QFileDialog.ExistingFile, "Incidents (*.incident)", directory
        for path in run_file_dialog(self, self.app_state, *options):
            self.open_incident(path)

    def open_incident(self, path: Path) -> None:
        def show_incident(incident: Incident) -> None:
            self._close_opened_incident()
            self._opened = incident, ProgressReader(lambda: incident)
            self.map_view.fit_to_content()

        if path.resolve() == self.app_state.get_incident().path.resolve():
            self._close_opened_incident()
        else:
            self.app_state.disk_worker.submit(lambda: Incident(path), show_incident)

    def _confirm_incident_change(self, question: str, choice: str) -> bool:
        session = self.app_state.incident_session
        outcome = "is lost" if session.is_in_memory else f"stays in {session.incident.path}"
        return bool(prompt_user(self, f"{question} The current incident {outcome}.", choice))

    def _continue_opened_incident(self) -> None:
        incident = self.get_incident()
        question = f"Add the drones' records since {incident.name} began to it?"
        if self._confirm_incident_change(question, "Collect into it"):
            self._close_opened_incident(keep_open=True)
            self.app_state.change_incident(incident)

    def _close_opened_incident(self, keep_open: bool = False) -> None:
        self.replay_panel.stop_replay()
        self.map_view.set_content([], [], SearchProgress())
        if opened := self._opened:
            self._opened = None
            opened[1].watcher.close()
            if not keep_open:
                self.app_state.disk_worker.submit(opened[0].close)  # After any queued mark.

    def _toggle_replay(self) -> None:
        if self.replay_panel.is_requested:
            self.replay_panel.stop_replay()
            self.map_view.fit_to_content()
        else:
            self.map_view.freeze_viewport()
            self.replay_panel.start_replay(self.get_incident())

    def _build_filter(self) -> SightingFilter:
        class_name = self.editors["Class"].get_value()
        return SightingFilter(
            statuses=self.editors["Status"].get_value(),
            class_names=() if class_name is None else (class_name,),
            drone=self.editors["Seen by"].get_value(),
            text=self._search_editor.get_value() or None,
        )

    def _update_filter_options(self, listed: SightingList) -> None:
        self._class_names.update(each.class_name for each in listed.sightings)
        self._drone_names.update(name for each in listed.sightings for name in each.drones)
        for key, any_text, names in (
            ("Class", "Any class", self._class_names),
            ("Seen by", "Any drone", self._drone_names),
        ):
            self.editors[key].set_options({None: any_text} | {n: n for n in sorted(names)})

    def _show_selection(self) -> None:
        self.map_view.selected_sighting_id = self.gallery.selected_id
        self.map_view.update()
        self.details.show_sighting(self.get_incident(), self.gallery.selected_sighting)

    def _show_incident_state(self, listed: SightingList) -> None:
        incident = self.get_incident()
        name = "Temporary incident" if incident.log.database.is_in_memory else incident.name
        counts = f"{len(self.gallery.sightings)} of {listed.total_count} shown"
        self.incident_label.set_text(
            f"{'Reviewing ' * bool(self._opened)}{name}\n"
            f"{counts}, {listed.unreviewed_count} to review",
            theme.ACCENT if self._opened else theme.MUTED,
        )
        self._replay_button.setChecked(self.replay_panel.is_requested)
        self._new_button.setVisible(not self._opened)
        for button in self._review_buttons:
            button.setVisible(bool(self._opened))
        errors = self._list_errors()
        more = f" (and {len(errors) - 1} more)" if len(errors) > 1 else ""
        self.error_label.set_text("".join(errors[:1]) + more, theme.WARNING, "\n".join(errors))
        self.error_label.setVisible(bool(errors))

    def _list_errors(self) -> list[str]:
        """Return the reasons why the gallery or the map may be incomplete."""
        app_state, session = self.app_state, self.app_state.incident_session
        progress_reader = self._opened[1] if self._opened else app_state.progress_reader
        errors = {
            "Sightings": self._reader.watcher.error_message,
            "Map": progress_reader.watcher.error_message,
        }
        if not self._opened:
            errors["Incident"] = session.open_error_message
            errors |= {peer: sync.error_message for peer, sync in session.peer_syncs.items()}
            for drone in app_state.drones:
                status = drone.streamer_watcher.value
                store_error = status.sightings_problem if status else ""
                message = drone.incident_sync.error_message or store_error
                errors[f"No sightings from {drone.name}"] = message
        return [f"{name}: {message}" for name, message in errors.items() if message]
