"""The main window: tabs, menus, flight commands, alerts and messages."""

import math
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from PyQt5.QtCore import QByteArray, QSignalBlocker, QTimer
from PyQt5.QtGui import QKeySequence
from PyQt5.QtWidgets import (
    QAction,
    QActionGroup,
    QMainWindow,
    QMenu,
    QMenuBar,
    QSizePolicy,
    QStackedWidget,
    QTabBar,
    QWidget,
)

from wingline.errors import WinglineError
from wingline.link.fleet_budget import VideoPriority
from wingline.station.app_state import AppState, StationTab
from wingline.station.coordinates import FORMAT_LABELS
from wingline.station.incident_session import IncidentOptions
from wingline.station.mission_document import MissionDocument
from wingline.station.preferences import PreferencesStore
from wingline.station.tabs.drones import DronesTab
from wingline.station.tabs.flight import FlightTab
from wingline.station.tabs.link import LinkTab
from wingline.station.tabs.mission.tab import MissionTab
from wingline.station.tabs.sightings.tab import SightingsTab
from wingline.station.tabs.training import TrainingTab
from wingline.station.tabs.video import VideoTab
from wingline.station.views.alert_banner import AlertBanner
from wingline.station.views.flight_commands import FlightCommands
from wingline.station.views.settings_dialog import edit_settings
from wingline.station.widgets import theme
from wingline.station.widgets.controls import (
    PlainTextLabel,
    create_column,
    create_row,
    prompt_user,
)
from wingline.station.widgets.forms import ChoiceEditor
from wingline.station.widgets.qt import Qt
from wingline.station.workers import format_error

_REFRESH_INTERVAL_MS = 250
_STYLE_INTERVAL_MS = 30
_MESSAGE_DURATIONS_MS = {theme.SUCCESS: 6000, theme.ERROR: 20_000}
_PERMANENT_TAB_COUNT = 4
_NEW_SIGHTING_PRIORITY_S = 10.0
_COMMAND_KEYS = {"Hold": "Ctrl+H", "Resume": "Ctrl+G", "Return": "Ctrl+B", "Land": "Ctrl+L"}
_Keys = QKeySequence.StandardKey


class MainWindow(QMainWindow):
    def __init__(
        self, preferences: PreferencesStore, incident_options: IncidentOptions | None = None
    ) -> None:
        super().__init__()
        theme.select_theme(preferences.current.theme)
        self.app_state = app_state = AppState(preferences, incident_options or IncidentOptions())
        self.video_tab = VideoTab(app_state)
        self.flight_tab = FlightTab(app_state)
        self.sightings_tab = SightingsTab(app_state)
        self.mission_tab = MissionTab(app_state)
        self.link_tab = LinkTab(app_state)
        self.training_tab = TrainingTab(app_state)
        self.drones_tab = DronesTab(app_state)
        # The settings store a tab's index.
        self.tabs: dict[str, StationTab] = {
            "Flight": self.flight_tab,
            "Video": self.video_tab,
            "Sightings": self.sightings_tab,
            "Mission": self.mission_tab,
            "Link test": self.link_tab,
            "Training": self.training_tab,
            "Drones and pairing": self.drones_tab,
        }
        flight_panel = self.mission_tab.flight_panel
        self.flight_commands = FlightCommands(app_state, flight_panel.get_selected_sortie)
        self.alert_banner = AlertBanner(app_state)
        flight_panel.flight_changed.connect(self.flight_commands.cancel_start)
        self.flight_tab.video_requested.connect(partial(self.show_tab, self.video_tab))
        self.flight_tab.sighting_requested.connect(self._show_sighting)
        app_state.preferences_changed.connect(self._apply_theme)
        self._sighting_arrivals_s: dict[str, float] = {}
        self._is_close_confirmed = False
        self.tab_bar, self._stack, self._header = QTabBar(), QStackedWidget(), QWidget()
        self.drone_selector, self._menu_bar = ChoiceEditor({}), QMenuBar()
        self.message_label = PlainTextLabel(wrap=True)
        self._build_layout()
        self._add_menus()
        self._unstyled_widgets: list[QWidget] = []
        self._style_timer = QTimer(self)
        self._style_timer.timeout.connect(self._style_next_widget)
        for widget in self._list_styled_widgets():
            widget.setStyleSheet(theme.build_style_sheet())
        self._message_timer, self._refresh_timer = QTimer(self), QTimer(self)
        self._message_timer.timeout.connect(self.message_label.clear)
        self._refresh_timer.timeout.connect(self.refresh)
        self._refresh_timer.start(_REFRESH_INTERVAL_MS)
        app_state.message_posted.connect(self._show_message)
        self._previous_excepthook, sys.excepthook = sys.excepthook, self._report_exception
        self.resize(1366, 768)
        self.restoreGeometry(QByteArray.fromBase64(preferences.current.geometry.encode()))
        self._stack.currentChanged.connect(self._sync_tab_bar)
        self._stack.setCurrentIndex(preferences.current.tab)
        self._sync_tab_bar()
        if preferences.load_error:
            app_state.show_error(preferences.load_error)
        self.refresh()

    def show_tab(self, tab: StationTab) -> None:
        self._stack.setCurrentWidget(tab)

    def refresh(self) -> None:
        app_state, document = self.app_state, self.mission_tab.mission_document
        self.setWindowTitle(f"{'• ' * document.is_modified}{document.name} - Wingline")
        self.drone_selector.set_options({drone.name: drone.name for drone in app_state.drones})
        if (
            selected := app_state.selected_drone
        ) and self.drone_selector.get_value() != selected.name:
            self.drone_selector.set_value(selected.name)
        tab = list(self.tabs.values())[self._stack.currentIndex()]
        new_sightings = app_state.collect_new_sightings()
        for sighting in new_sightings:
            self._sighting_arrivals_s |= dict.fromkeys(sighting.drones, time.monotonic())
        self._prioritize_drones(tab)
        self.alert_banner.refresh(has_new_sighting=bool(new_sightings))
        self.flight_commands.refresh()
        for drone in app_state.drones:
            if error_message := drone.video_receiver.recording_error:
                drone.video_receiver.recording_error = ""
                app_state.show_error(f"{drone.name}: recording failed: {error_message}")
        tab.refresh()

    def close_without_confirmation(self) -> None:
        self._is_close_confirmed = True
        self.close()

    def closeEvent(self, event: Any) -> None:
        if not self._is_close_confirmed:
            event.ignore()
            QTimer.singleShot(0, self._confirm_close)
        elif self._refresh_timer.isActive():
            self._refresh_timer.stop()
            geometry = bytes(self.saveGeometry().toBase64().data()).decode()
            self.app_state.update_preferences(geometry=geometry, tab=self._stack.currentIndex())
            self.flight_commands.cancel_start()
            for tab in self.tabs.values():
                tab.cancel_tasks()
            self.app_state.close()
            sys.excepthook = self._previous_excepthook

    def dragEnterEvent(self, event: Any) -> None:
        event.setAccepted(any(url.isLocalFile() for url in event.mimeData().urls()))

    def dropEvent(self, event: Any) -> None:
        paths = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
        if [path.suffix for path in paths] == [".incident"]:
            self.show_tab(self.sightings_tab)
            self.sightings_tab.open_incident(paths[0])
        else:
            self.show_tab(self.mission_tab)
            self.mission_tab.files.open_files(paths)

    def _prioritize_drones(self, tab: StationTab) -> None:
        """Give most of the link to the drone whose video is enlarged, or that has a new find."""
        for drone in self.app_state.drones:
            is_displayed = drone is self.app_state.selected_drone and not self.isMinimized()
            drone.set_detail_polling(is_displayed and tab.shows_drone_details)
            arrival_s = self._sighting_arrivals_s.get(drone.source_name, -math.inf)
            priority = VideoPriority.IDLE
            if is_displayed and tab is self.video_tab:
                priority = VideoPriority.WATCHED
            elif time.monotonic() - arrival_s < _NEW_SIGHTING_PRIORITY_S:
                priority = VideoPriority.NEW_SIGHTING
            drone.video_receiver.set_priority(priority)

    def _sync_tab_bar(self) -> None:
        """A page of the Tools menu has a tab only while it is displayed."""
        current = self._stack.currentIndex()
        with QSignalBlocker(self.tab_bar):
            while self.tab_bar.count() > _PERMANENT_TAB_COUNT:
                self.tab_bar.removeTab(_PERMANENT_TAB_COUNT)
            if current >= _PERMANENT_TAB_COUNT:
                self.tab_bar.addTab(list(self.tabs)[current])
            self.tab_bar.setCurrentIndex(min(current, _PERMANENT_TAB_COUNT))
        list(self.tabs.values())[current].setFocus()
        self.refresh()

    def _show_sighting(self, sighting_id: int | None) -> None:
        self.show_tab(self.sightings_tab)
        self.sightings_tab.show_current_sighting(sighting_id)

    def _list_styled_widgets(self) -> list[QWidget]:
        """Return the roots of the style sheet, the visible ones first. Dialogs inherit from one."""
        widgets = [self._header, *self.tabs.values(), self.message_label, self._menu_bar]
        return sorted(widgets, key=QWidget.isHidden)

    def _apply_theme(self) -> None:
        """Restyle one widget at a time, since the whole window would stall the video."""
        if (name := self.app_state.preferences.current.theme) != theme.get_theme_name():
            theme.select_theme(name)
            self._unstyled_widgets = self._list_styled_widgets()
            self._style_timer.start(_STYLE_INTERVAL_MS)

    def _style_next_widget(self) -> None:
        self._unstyled_widgets.pop(0).setStyleSheet(theme.build_style_sheet())
        if self._unstyled_widgets:
            self._style_timer.start(_STYLE_INTERVAL_MS)  # From now, so that other events run first.
        else:
            self._style_timer.stop()

    def _confirm_close(self) -> None:
        if self.mission_tab.flight_panel.upload_worker.pending_count:
            raise WinglineError("cannot quit while an upload is in progress")
        app_state, consequences = self.app_state, []
        if any(drone.is_controlled for drone in app_state.drones):
            consequences.append("The drones continue their flight, with no alerts here.")
        if app_state.incident_session.is_in_memory and app_state.sighting_reader.latest.total_count:
            consequences.append("This temporary incident is lost.")
        question = " ".join(["Quit?", *consequences])
        if not consequences or prompt_user(self._header, question, "Quit"):
            self.mission_tab.files.confirm_unsaved_changes(self.close_without_confirmation)

    def _build_layout(self) -> None:
        self.tab_bar.setDrawBase(False)
        self.tab_bar.setExpanding(False)
        self.tab_bar.setFocusPolicy(Qt.NoFocus)
        for title, tab in self.tabs.items():
            self.tab_bar.addTab(title)
            self._stack.addWidget(tab)
        self.tab_bar.currentChanged.connect(self._stack.setCurrentIndex)
        selector = self.drone_selector
        selector.setFixedWidth(150)
        selector.setAccessibleName("Drone")
        selector.edited.connect(lambda: self.app_state.select_drone(selector.get_value()))
        header = create_row(self.tab_bar, PlainTextLabel("Drone", "muted"), selector)
        header.insertStretch(1)
        header.addSpacing(16)
        header.addWidget(self.flight_commands)
        header.setContentsMargins(8, 0, 8, 0)
        self.message_label.setContentsMargins(10, 0, 10, 4)
        self.message_label.setMinimumHeight(20)  # A message must not move the layout.
        self.message_label.setSizePolicy(QSizePolicy.Ignored, QSizePolicy.Preferred)
        header_layout = create_column(header, self.alert_banner)
        header_layout.setSpacing(0)
        self._header.setLayout(header_layout)
        layout = create_column(self._header, (self._stack, 1), self.message_label)
        central_widget = QWidget()
        layout.setSpacing(0)
        central_widget.setLayout(layout)
        self.setCentralWidget(central_widget)
        self.setAcceptDrops(True)

    def _add_menus(self) -> None:
        mission, menu_bar = self.mission_tab, self._menu_bar
        self.setMenuBar(menu_bar)

        def add_menu(
            title: str, tab: StationTab | None, *items: tuple[str, Any, Callable[[], object]]
        ) -> QMenu:
            """Add a menu whose actions first show `tab`, so that every edit is visible."""
            menu = QMenu(title, menu_bar)
            for text, keys, callback in items:
                action = QAction(text, self)
                shortcuts = keys if isinstance(keys, _Keys) else [*map(QKeySequence, keys.split())]
                action.setShortcuts(shortcuts)
                action.triggered.connect(
                    lambda _, callback=callback: self._run_action(tab, callback)
                )
                menu.addAction(action)
            menu_bar.addMenu(menu)
            return menu

        file_menu = add_menu(
            "&File",
            mission,
            ("&New mission", _Keys.New, mission.files.create_mission),
            ("&Open…", _Keys.Open, mission.files.show_open_dialog),
            ("Add &maps…", "Ctrl+Shift+O", partial(mission.files.show_open_dialog, True)),
            ("&Save", _Keys.Save, mission.files.save_mission),
            ("Save &as…", "Ctrl+Shift+S", partial(mission.files.save_mission, True)),
            ("&Plan or stop", "F5", mission.toggle_planning),
            ("&Export flight…", "Ctrl+E", mission.flight_panel.export_flight),
            ("&Upload…", "Ctrl+U", mission.flight_panel.upload_flight),
        )
        file_menu.addSeparator()
        file_menu.addAction("Add &base map…", mission.files.show_base_map_dialog)
        open_incident = self.sightings_tab.show_open_dialog
        file_menu.addAction(
            "Open &incident…",
            partial(self._run_action, self.sightings_tab, open_incident),
            "Ctrl+I",
        )
        file_menu.addSeparator()
        open_settings = partial(edit_settings, self._header, self.app_state)
        file_menu.addAction("Se&ttings…", open_settings, "Ctrl+,")
        file_menu.addAction("&Quit", self.close, "Ctrl+Q")
        undo = partial(mission.apply_history_action, MissionDocument.undo)
        redo = partial(mission.apply_history_action, MissionDocument.redo)
        add_menu(
            "&Edit", mission, ("&Undo", _Keys.Undo, undo), ("&Redo", "Ctrl+Shift+Z Ctrl+Y", redo)
        )
        commands = self.flight_commands
        add_menu(
            "F&light",
            None,
            ("Start…", "", commands.buttons["Start"].click),
            *(
                (f"{name}…", keys, partial(commands.confirm_command, name))
                for name, keys in _COMMAND_KEYS.items()
            ),
            ("&Acknowledge alerts", "F9", self.alert_banner.acknowledge_alerts),
            ("&Test the alert sound", "", self.alert_banner.test_sound),
            ("&Snapshot of the video", "Ctrl+P", self.video_tab.save_snapshot),
            ("&Record the video, or stop", "Ctrl+R", self.video_tab.toggle_recording),
        )
        tab_actions = [
            (title, f"Ctrl+{number}", partial(self.show_tab, tab))
            for number, (title, tab) in enumerate(self.tabs.items(), 1)
        ]
        view_menu = add_menu(
            "&View",
            None,
            *tab_actions[:_PERMANENT_TAB_COUNT],
            ("Full &screen", "F11", self._toggle_full_screen),
            ("Sun&light theme on or off", "F10", self._toggle_theme),
        )
        self._add_choices(view_menu, "Coordinates", "coordinate_format", FORMAT_LABELS)
        add_menu("&Tools", None, *tab_actions[_PERMANENT_TAB_COUNT:])
        about = f"Wingline {version('wingline')}. Its manual is docs/station.md."
        add_menu("&Help", None, ("&About", "F1", partial(self.app_state.show_info, about)))

    def _run_action(self, tab: StationTab | None, callback: Callable[[], object]) -> None:
        if tab:
            self.show_tab(tab)
        if field := self.focusWidget():
            field.clearFocus()  # Commits the text being typed.
            field.setFocus()
        callback()

    def _toggle_full_screen(self) -> None:
        self.setWindowState(self.windowState() ^ Qt.WindowFullScreen)

    def _toggle_theme(self) -> None:
        is_dark = self.app_state.preferences.current.theme == "dark"
        self.app_state.update_preferences(theme="sunlight" if is_dark else "dark")

    def _add_choices(self, menu: QMenu, title: str, key: str, labels: Mapping[Any, str]) -> None:
        """Add an exclusive action for each value of the preference `key`."""
        menu.addSection(title)
        group = QActionGroup(menu)
        for value, label in labels.items():
            action = QAction(label, group)
            action.setCheckable(True)
            action.setChecked(value == getattr(self.app_state.preferences.current, key))
            action.triggered.connect(
                lambda _, value=value: self.app_state.update_preferences(**{key: value})
            )
            menu.addAction(action)

    def _show_message(self, message: str, color: str) -> None:
        self.message_label.set_text(message[:400], color)
        self._message_timer.start(_MESSAGE_DURATIONS_MS[color])

    def _report_exception(
        self, error_type: type[BaseException], error: BaseException, traceback: Any
    ) -> None:
        """Display an uncaught exception. By default PyQt aborts, which would stop the video."""
        self.app_state.show_error(format_error(error))
        if not isinstance(error, WinglineError):
            self._previous_excepthook(error_type, error, traceback)
