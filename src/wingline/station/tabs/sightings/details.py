"""The selected sighting: its enlarged crop, its position and notes, and its commands."""

import math
import time
from collections.abc import Container
from typing import Any

from PyQt5.QtWidgets import QSizePolicy, QWidget

from wingline.errors import InputError
from wingline.fleet.exports.text import get_geo_point
from wingline.fleet.incident import Incident
from wingline.fleet.sighting_types import Sighting
from wingline.station.app_state import AppState
from wingline.station.incident_session import MAX_LIVE_AGE_S
from wingline.station.triage import STATUS_LABELS, format_sighting_age
from wingline.station.views.gallery import CropCache, SightingGallery, draw_crop
from wingline.station.widgets import theme
from wingline.station.widgets.controls import (
    PlainTextLabel,
    create_button,
    create_column,
    create_row,
)
from wingline.station.widgets.forms import Form, FormField, TextEditor
from wingline.station.widgets.painting import open_painter
from wingline.station.widgets.qt import Qt

_CROP_SIZE_PX = 192
_MAX_NOTE_LINES = 3
_MAX_LINE_CHARACTERS = 80


class _CropView(QWidget):
    def __init__(self, app_state: AppState) -> None:
        super().__init__()
        self.content: tuple[Incident, Sighting] | None = None
        self._cache = CropCache(app_state, self, _CROP_SIZE_PX)
        self.setFixedSize(_CROP_SIZE_PX, _CROP_SIZE_PX)

    def paintEvent(self, event: Any) -> None:
        if self.content:
            [image] = self._cache.get_images(self.content[0], self.content[1:])
            with open_painter(self) as painter:
                draw_crop(painter, self.rect(), image)


class SightingDetails(QWidget):
    def __init__(self, app_state: AppState, gallery: SightingGallery) -> None:
        super().__init__()
        self._app_state, self._gallery = app_state, gallery
        self._crop_view = _CropView(app_state)
        self.label = PlainTextLabel(wrap=True)
        self.label.setTextInteractionFlags(Qt.TextSelectableByMouse)
        self.label.setAlignment(Qt.AlignTop)
        self.label.setSizePolicy(QSizePolicy.Ignored, QSizePolicy.Ignored)
        name_editor, note_editor = TextEditor(), TextEditor()
        for editor in (name_editor, note_editor):
            editor.returnPressed.connect(gallery.setFocus)
        self._form = Form(
            self._write_text,
            name=FormField("Name", name_editor),
            note=FormField("Add note", note_editor),
        )
        for label in self._form.labels.values():
            label.setMinimumWidth(60)
        self._camera_buttons = [
            create_button("Aim camera at it", self._aim_camera),
            create_button("Track it with camera", self._track_with_camera),
        ]
        buttons = [
            create_button("Confirm (C)", lambda: gallery.mark_selected("confirmed"), "primary"),
            create_button("Reject (X)", lambda: gallery.mark_selected("false")),
            create_button("Undo (U)", gallery.undo_mark),
            create_button("Send to team (S)", gallery.send_selected),
        ]
        for button in buttons + self._camera_buttons:
            button.setFocusPolicy(Qt.NoFocus)  # The keys keep working.
        text = create_column((self.label, 1), self._form, create_row(*self._camera_buttons))
        text.setSpacing(5)
        self.setLayout(create_column(create_row(self._crop_view, (text, 1)), create_row(*buttons)))

    def show_sighting(self, incident: Incident, sighting: Sighting | None) -> None:
        previous = self._crop_view.content
        if (previous and previous[1].uid) != (sighting and sighting.uid):
            for editor in self._form.editors.values():
                editor.clearFocus()  # Commits typed text to the sighting that it was typed for.
            self._form.set_values({"name": sighting and sighting.name, "note": ""})
        self._crop_view.content = (incident, sighting) if sighting else None
        self._crop_view.update()
        self._form.setEnabled(bool(sighting))
        is_live = incident is self._app_state.get_incident()
        for button in self._camera_buttons:
            button.setEnabled(bool(sighting and is_live))
        if sighting:
            self._form.sync_values({"name": sighting.name})
            color = theme.TEXT if sighting.position else theme.WARNING
            self.label.set_text(self._format_details(sighting), color, sighting.note)
        else:
            self.label.set_text("No sighting is selected.", theme.MUTED)

    def _format_details(self, sighting: Sighting) -> str:
        lines = [f"{sighting.class_name} {sighting.number}, {STATUS_LABELS[sighting.status]}"]
        if position := sighting.position:
            text = self._app_state.format_position(get_geo_point(position))
            lines.append(f"{text} ± {math.ceil(position.radius_m)} m")
        else:
            lines.append(f"No position: {sighting.missing_position_reason}")
        speed = f", {sighting.speed_mps:.0f} m/s" if position else ""
        lines += [
            f"Score {sighting.confidence:.0%}{speed}, {format_sighting_age(sighting)}",
            f"Seen by {', '.join(sighting.drones)}",
            *sighting.note.splitlines()[-_MAX_NOTE_LINES:],
        ]
        return "\n".join(line[:_MAX_LINE_CHARACTERS] for line in lines)

    def _write_text(self, key: str, text: str) -> None:
        if not (content := self._crop_view.content) or (key == "note" and not text):
            return
        incident, sighting = content
        name, note = (text, None) if key == "name" else (None, text)

        def clear_note(_: object) -> None:
            if note and self._form.get_values()["note"] == note:
                self._form.set_values({"note": ""})

        self._app_state.disk_worker.submit(
            lambda: incident.mark_sighting(sighting.id, name=name, note=note), clear_note
        )

    def _select_drone(self, names: Container[str]) -> str | None:
        """Select a connected drone in `names`, preferably the selected one. Return its name."""
        candidates = self._app_state.selected_drone, *self._app_state.drones
        for drone in candidates:
            if drone and drone.is_connected and drone.source_name in names:
                self._app_state.select_drone(drone.name)
                return drone.name
        return None

    def _track_with_camera(self) -> None:
        sighting = self._gallery.require_selection()
        track_ids = sighting.track_ids_by_drone
        is_in_view = time.time() - sighting.last_seen_s < MAX_LIVE_AGE_S
        if not is_in_view or not (name := self._select_drone(track_ids)):
            raise InputError("no drone has this target in view: use “Aim camera at it”")
        self._app_state.send_command(
            lambda drone: drone.fleet_client.follow(track_ids[drone.source_name]),
            lambda _: self._app_state.show_info(f"The camera of {name} is tracking it"),
        )

    def _aim_camera(self) -> None:
        sighting = self._gallery.require_selection()
        if not (point := sighting.position):
            raise InputError("this target has no position")
        self._select_drone(sighting.drones)
        target = point.latitude_deg, point.longitude_deg, point.altitude_m
        self._app_state.send_command(
            lambda drone: drone.fleet_client.look_at(*target) and drone.name,
            lambda name: self._app_state.show_info(f"The camera of {name} is turning to it"),
        )
