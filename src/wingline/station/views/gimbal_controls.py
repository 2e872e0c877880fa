"""The selected drone's gimbal. These controls move only its camera, never the aircraft."""

from typing import Any

from PyQt5.QtWidgets import QSizePolicy, QWidget

from wingline.station.app_state import AppState
from wingline.station.widgets.controls import PlainTextLabel, create_button, create_row
from wingline.station.widgets.forms import NumberEditor

_STATE_LABELS = {
    "free": "Pilot or mission has the camera",
    "pointing": "Camera aimed",
    "following": "Camera tracking",
}


class GimbalControls(QWidget):
    def __init__(self, app_state: AppState) -> None:
        super().__init__()
        self._app_state = app_state
        self._pitch_editor, self._yaw_editor = (
            NumberEditor(-90, 90, "°"),
            NumberEditor(-180, 180, "°"),
        )
        self._pitch_editor.set_value(-45)
        self.status_label = PlainTextLabel(style="muted")
        self.status_label.setSizePolicy(QSizePolicy.Ignored, QSizePolicy.Preferred)
        self._track_button = create_button(
            "Track with camera", self._toggle_tracking, checkable=True
        )
        row = create_row((self.status_label, 1))
        for name, editor in (("Tilt", self._pitch_editor), ("Pan", self._yaw_editor)):
            editor.setAccessibleName(name)
            row.addWidget(PlainTextLabel(name, "muted"))
            row.addWidget(editor)
        row.addWidget(create_button("Aim camera", self._aim_camera))
        row.addWidget(self._track_button)
        row.addWidget(create_button("Give camera to pilot", self._release_gimbal))
        self.setLayout(row)

    def refresh(self) -> None:
        drone = self._app_state.selected_drone
        text = (
            _format_gimbal_status(drone.last_status.gimbal) if drone and drone.is_connected else ""
        )
        self.status_label.set_text(text, tooltip=text)

    def track_target(self, track_id: int | None) -> None:
        if track_id is not None and self._track_button.isChecked():
            self._app_state.send_command(lambda drone: drone.fleet_client.follow(track_id))

    def _aim_camera(self) -> None:
        angles_deg = self._pitch_editor.value(), self._yaw_editor.value()
        self._app_state.send_command(lambda drone: drone.fleet_client.point_gimbal(*angles_deg))

    def _release_gimbal(self) -> None:
        self._track_button.setChecked(False)
        self._app_state.send_command(lambda drone: drone.fleet_client.release_gimbal())

    def _toggle_tracking(self) -> None:
        drone = self._app_state.selected_drone
        if self._track_button.isChecked():
            self._app_state.show_info("Click a target's box, and the camera will track it.")
        elif drone and drone.last_status.gimbal.state == "following":
            self._release_gimbal()


def _format_gimbal_status(gimbal: Any) -> str:
    if gimbal.state not in _STATE_LABELS:
        return "No gimbal responds."
    angles = f"tilt {gimbal.angles.pitch_deg:.0f}°, pan {gimbal.angles.yaw_deg:.0f}°"
    return f"{_STATE_LABELS[gimbal.state]}: {angles}. {gimbal.problem}".strip()
