"""The dialog that hands one sighting to a ground team: as text, to TAK, or as a file."""

from PyQt5 import sip
from PyQt5.QtWidgets import QDialog, QWidget

from wingline.errors import InputError
from wingline.fleet.exports import export_incident
from wingline.fleet.incident import Incident, SightingFilter
from wingline.fleet.sighting_types import Sighting
from wingline.station.app_state import AppState, select_output_file
from wingline.station.triage import format_team_message, send_to_tak
from wingline.station.views.map_view import copy_to_clipboard
from wingline.station.widgets import theme
from wingline.station.widgets.controls import (
    PlainTextLabel,
    create_button,
    create_card,
    create_column,
    create_row,
)
from wingline.station.widgets.forms import Form, FormField, TextEditor
from wingline.station.widgets.qt import Qt

TAK_URL_HINT = "udp://239.2.3.1:6969, tcp://HOST:8087 or tls://HOST:8089"


class SendDialog(QDialog):
    """It is not modal, so the flight commands stay in reach."""

    def __init__(
        self, parent: QWidget, app_state: AppState, incident: Incident, sighting: Sighting
    ) -> None:
        preferences = app_state.preferences.current
        message = format_team_message(sighting, preferences.coordinate_format)
        super().__init__(parent)
        self._app_state, self._incident, self._sighting = app_state, incident, sighting
        self.message_label = PlainTextLabel(message, "metric", wrap=True)
        self.message_label.setTextInteractionFlags(Qt.TextSelectableByMouse)
        self._tak_form = Form(tak_url=FormField("TAK address", TextEditor(TAK_URL_HINT)))
        self._tak_form.set_values(dict(preferences))
        self.result_label = PlainTextLabel(wrap=True)
        self._send_button = create_button("Send to TAK", self._send_to_tak, "primary")
        buttons = create_row(
            self._send_button,
            create_button("Copy the text", self._copy_text),
            create_button("Save as GPX…", self._save_file),
            None,
            create_button("Close", self.close),
        )
        items = self.message_label, self._tak_form, self.result_label, buttons
        self.setLayout(create_column(create_card("", *items)))
        self.setWindowTitle(f"Send sighting {sighting.number} to the ground team")
        self.setAttribute(Qt.WA_DeleteOnClose)
        self.setMinimumWidth(600)

    def _copy_text(self) -> None:
        copy_to_clipboard(self.message_label.text())
        self._app_state.show_info(f"Copied sighting {self._sighting.number}")
        self.close()

    def _send_to_tak(self) -> None:
        app_state, incident, sighting = self._app_state, self._incident, self._sighting
        app_state.update_preferences(**self._tak_form.get_values())
        if not (preferences := app_state.preferences.current).tak_url:
            raise InputError("enter the TAK address")

        def send_marker() -> str:
            send_to_tak(incident, sighting, preferences)
            incident.mark_sighting(sighting.id, note="Sent to the ground team by TAK")
            return f"Sent sighting {sighting.number} to {preferences.tak_url}"

        def report_success(message: str) -> None:
            app_state.show_info(message)
            if not sip.isdeleted(self):
                self.close()

        def report_error(error_message: str) -> None:
            app_state.show_error(text := f"Sighting {sighting.number} not sent: {error_message}")
            if not sip.isdeleted(self):
                self.result_label.set_text(text, theme.ERROR)
                self._send_button.setEnabled(True)

        self.result_label.set_text("Sending…", theme.ACCENT)
        self._send_button.setEnabled(False)
        app_state.network_worker.submit(send_marker, report_success, report_error)

    def _save_file(self) -> None:
        app_state, incident, number = self._app_state, self._incident, self._sighting.number
        if path := select_output_file(
            self, app_state, "Save the sighting", f"sighting-{number}.gpx"
        ):
            app_state.disk_worker.submit(
                lambda: export_incident(incident, path, SightingFilter(numbers=[number])),
                lambda _: app_state.show_info(f"Saved {path}"),
            )
            self.close()
