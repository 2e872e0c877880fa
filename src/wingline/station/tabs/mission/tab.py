"""The Mission tab: editing and planning a mission."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from PyQt5.QtGui import QKeySequence
from PyQt5.QtWidgets import QShortcut, QSplitter, QTabWidget

from wingline.errors import InputError
from wingline.station.app_state import AppState, StationTab
from wingline.station.coordinates import parse_position
from wingline.station.map_model import MapModel
from wingline.station.mission_document import (
    LAST_KNOWN_KEY,
    MissionDocument,
    get_item,
)
from wingline.station.tabs.mission import forms
from wingline.station.tabs.mission.editable_map import EditableMap
from wingline.station.tabs.mission.files import MissionFiles
from wingline.station.tabs.mission.flight_panel import FlightPanel
from wingline.station.views.view_3d import View3d
from wingline.station.widgets.controls import (
    KeyedTable,
    PlainTextLabel,
    create_button,
    create_card,
    create_column,
    create_row,
    create_scroll_area,
    create_sidebar,
)
from wingline.station.widgets.forms import NumberEditor, TextEditor
from wingline.station.widgets.timeline import Timeline

_TOOL_LABELS = {
    "area": "Area",
    "holes": "Hole",
    LAST_KNOWN_KEY[0]: "Last known position",
    "pads": "Pad",
    "route": "Waypoint",
    "obstacles": "Obstacle",
    "fences": "Fence",
}
_HINT = "Drag a marker to move it, or a grey dot to add a point. Zoom in to drag the followers."


class MissionTab(StationTab):
    def __init__(self, app_state: AppState) -> None:
        super().__init__(app_state)
        self.files = MissionFiles(self)
        self.sidebar_tabs = QTabWidget()
        self._base_map_model = app_state.map_model
        self.map_view = EditableMap(app_state, lambda: self.mission_document)
        self.view_3d = View3d(app_state)
        self.map_view.edited.connect(self._apply_edit)
        self.map_view.polygon_finished.connect(partial(self.toggle_tool, ""))
        self.map_view.selection_changed.connect(self._show_selection)
        self.map_view.selection_changed.connect(lambda: self.sidebar_tabs.setCurrentIndex(0))
        self.settings_forms = forms.create_settings_forms(self._set_setting)
        labels = forms.collect_setting_labels(self.settings_forms.values())
        self.flight_panel, self.timeline = FlightPanel(self, labels), Timeline("Preview")
        self.flight_panel.flight_changed.connect(self._show_flight)
        self.files.mission_loaded.connect(self._show_mission)
        self.files.flight_loaded.connect(self.flight_panel.show_flight)
        self.files.maps_changed.connect(self.map_view.update)
        self.timeline.time_changed.connect(self._show_time)
        self.item_table = KeyedTable(Item=2, Detail=3)
        self.item_table.user_selection_changed.connect(
            lambda: self.map_view.select_item(self.item_table.selected_key)
        )
        self.item_form = forms.create_item_form(self._set_item_value)
        self.delete_button = create_button("Delete", self.map_view.delete_selected_item)
        self.coordinates_editor = TextEditor("Go to a position: degrees, MGRS or UTM")
        self.coordinates_editor.returnPressed.connect(self._go_to_coordinates)
        self.tool_buttons = {
            tool: create_button(text, partial(self.toggle_tool, tool), checkable=True)
            for tool, text in _TOOL_LABELS.items()
        }
        self.plan_button = create_button("Plan", self.toggle_planning, "primary")
        self.gaps_button = create_button("Plan the gaps", partial(self.toggle_planning, True))
        self.gaps_button.setToolTip("Plan only the part of the area that is not searched yet")
        QShortcut(QKeySequence("Del"), self, self.map_view.delete_selected_item)
        QShortcut(QKeySequence("Esc"), self, partial(self.toggle_tool, ""))
        self._build_layout()
        self._apply_edit()

    @property
    def mission_document(self) -> MissionDocument:
        return self.files.document

    def _build_layout(self) -> None:
        cards = {title: create_card(title, form) for title, form in self.settings_forms.items()}
        hint = PlainTextLabel(_HINT, "muted", wrap=True)
        delete_row = create_row(None, self.delete_button)
        route = create_card("", (self.item_table, 1), self.item_form, delete_row, hint)
        map_buttons = create_row(
            create_button("Add…", partial(self.files.show_open_dialog, True)),
            create_button("Remove", self.files.remove_selected_map),
        )
        maps_card = create_card(
            "Base maps, buildings, terrain and zones", self.files.maps_table, map_buttons
        )
        self.sidebar_tabs.setDocumentMode(True)
        for title, page in {
            "Route": create_column((route, 1), cards["Formation"]),
            "Flight": create_column(cards["Flight"], cards["Files"], None),
            "Limits": create_column(cards["Margins"], cards["Site"], None),
            "Maps": create_column(maps_card),
        }.items():
            self.sidebar_tabs.addTab(create_scroll_area(page), title)
        caption = PlainTextLabel("Draw", "muted")
        caption.setContentsMargins(10, 0, 0, 0)
        tools = create_row(caption, *self.tool_buttons.values(), (self.coordinates_editor, 1))
        results, splitter = create_card("", (self.view_3d, 2), (self.flight_panel, 3)), QSplitter()
        splitter.addWidget(create_card("", (self.map_view, 1), self.timeline))
        splitter.addWidget(results)
        splitter.setChildrenCollapsible(False)
        splitter.setHandleWidth(8)
        splitter.setSizes([6400, 3600])
        actions = create_row(
            create_button("Open…", self.files.show_open_dialog),
            create_button("Save", self.files.save_mission),
            (self.plan_button, 1),
            self.gaps_button,
        )
        sidebar = create_sidebar(actions, (self.sidebar_tabs, 1))
        self.setLayout(create_row(sidebar, (create_column(tools, (splitter, 1)), 1)))

    def refresh(self) -> None:
        self.plan_button.setText("Stop" if self.flight_panel.is_planning else "Plan")
        has_area = "area" in self.mission_document.content
        has_searched = not self.app_state.progress_reader.latest.searched_deg.is_empty
        self.gaps_button.setEnabled(has_area and has_searched and not self.flight_panel.is_planning)
        self.tool_buttons["holes"].setEnabled(has_area)

    def cancel_tasks(self) -> None:
        self.flight_panel.discard_flight()

    def toggle_tool(self, tool: str) -> None:
        self.map_view.set_tool("" if tool == self.map_view.active_tool else tool)
        for name, button in self.tool_buttons.items():
            button.setChecked(name == self.map_view.active_tool)

    def toggle_planning(self, only_gaps: bool = False) -> None:
        document = self.mission_document.content
        if self.flight_panel.is_planning:
            self.flight_panel.discard_flight()
        elif not document.get("route") and "area" not in document:
            raise InputError("the mission is empty: add a waypoint or a search area")
        else:
            incident = self.app_state.get_incident() if only_gaps else None
            map_paths = [file.source_name for file in self.files.maps]
            self.flight_panel.start_planning(document, map_paths, incident)
        self.refresh()

    def apply_history_action(self, action: Callable[[MissionDocument], None]) -> None:
        """Apply `MissionDocument.undo` or `MissionDocument.redo`."""
        document = self.mission_document.content
        action(self.mission_document)
        if self.mission_document.content is not document:
            self.map_view.selected_key = None
            self._apply_edit()

    def _go_to_coordinates(self) -> None:
        center = parse_position(self.coordinates_editor.get_value())
        if not self.files.move_origin(center):
            self.map_view.set_center(self.app_state.map_model.local_frame.to_local_point(center))

    def _show_mission(self, map_model: MapModel, warnings: Sequence[str]) -> None:
        self._base_map_model, self.map_view.selected_key = map_model, None
        self._apply_edit()
        self.flight_panel.show_warnings(warnings)

    def _set_item_value(self, key: str, value: Any) -> None:
        if item_key := self.map_view.selected_key:
            with self.mission_document.edit_content() as document:
                self.map_view.expand_formation_slots(document, item_key)
                forms.apply_form_value(get_item(document, item_key), key, value)
            self._apply_edit()

    def _set_setting(self, key: str, value: Any) -> None:
        with self.mission_document.edit_content() as document:
            forms.apply_form_value(document, key, value)
        if self.map_view.selected_key and self.map_view.selected_key[0] == "slots":
            self.map_view.selected_key = None
        self._apply_edit()

    def _apply_edit(self) -> None:
        document = self.mission_document.content
        self._base_map_model = self._base_map_model.copy_with_mission(document)
        self.flight_panel.discard_flight()
        area_m2 = self._base_map_model.search_area_m.area
        self.item_table.set_rows(forms.build_item_table_rows(document, area_m2))
        if isinstance(editor := self.settings_forms["Formation"].editors["drones"], NumberEditor):
            editor.setSpecialValueText(forms.describe_automatic_drone_count(document))
        for form in self.settings_forms.values():
            form.set_values(forms.get_settings_form_values(document))
        self._show_selection()

    def _show_selection(self) -> None:
        key, document = self.map_view.selected_key, dict(self.mission_document.content)
        self.item_table.select_key(key)
        self.delete_button.setVisible(bool(key))
        if key:
            self.map_view.expand_formation_slots(document, key)
        values = forms.get_item_form_values(key, get_item(document, key)) if key else {}
        self.item_form.show_only_fields(values)

    def _show_flight(self) -> None:
        flight, model = self.flight_panel.flight, self._base_map_model
        self.app_state.map_model = model = model.copy_with_flight(flight) if flight else model
        end_times_s = [float(path.times_s[-1]) for path in model.flight_paths]
        self.timeline.set_duration(max(end_times_s, default=0))

    def _show_time(self, time_s: float) -> None:
        for view in (self.map_view, self.view_3d):
            view.time_s = time_s
            view.update()
