"""The dialog of the settings that have no field on a tab."""

from PyQt5.QtWidgets import QDialog, QWidget

from wingline.errors import WinglineError
from wingline.station.app_state import AppState
from wingline.station.views.send_dialog import TAK_URL_HINT
from wingline.station.widgets import theme
from wingline.station.widgets.controls import (
    PlainTextLabel,
    create_button,
    create_card,
    create_column,
    create_row,
)
from wingline.station.widgets.forms import ChoiceEditor, Form, FormField, TextEditor


def edit_settings(parent: QWidget, app_state: AppState) -> None:
    form = Form(
        planner=FormField("Planner", TextEditor("HOST or HOST:PORT")),
        trainer=FormField("Trainer", TextEditor("HOST or HOST:PORT")),
        captures=FormField("Captures directory", TextEditor()),
        sighting_tone=FormField("Tone for a sighting", ChoiceEditor({True: "On", False: "Off"})),
        tak_url=FormField("TAK address", TextEditor(TAK_URL_HINT)),
        tak_certificate=FormField("TAK certificate", TextEditor("For tls://, a .p12 or PEM file")),
        tak_ca=FormField("TAK server's CA", TextEditor("For tls://, a PEM file")),
    )
    form.set_values(dict(app_state.preferences.current))
    dialog, error_label = QDialog(parent), PlainTextLabel(wrap=True)

    def save_settings() -> None:
        try:
            app_state.update_preferences(**form.get_values())
            dialog.accept()
        except WinglineError as error:
            error_label.set_text(str(error), theme.ERROR)

    ok_button = create_button("OK", save_settings, "primary")
    buttons = create_row(None, ok_button, create_button("Cancel", dialog.reject))
    dialog.setLayout(create_column(create_card("", form, error_label, buttons)))
    dialog.setWindowTitle("Settings")
    dialog.setMinimumWidth(560)
    dialog.exec()
    dialog.deleteLater()
