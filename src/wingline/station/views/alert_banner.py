"""The banner that displays and sounds the alerts, on every tab."""

import math
import time

from PyQt5.QtWidgets import QSizePolicy, QWidget

from wingline.station import sound
from wingline.station.alerts import Alert, Severity
from wingline.station.app_state import AppState
from wingline.station.widgets.controls import (
    PlainTextLabel,
    create_button,
    create_row,
    show_text_dialog,
)
from wingline.station.widgets.qt import Qt

_REPEAT_PERIOD_S = 5.0
_SIGHTING_TONE_PERIOD_S = 10.0
_DEVICE_RETRY_S = 60.0
_TONES = {Severity.WARNING: sound.WARNING_TONE, Severity.CAUTION: sound.CAUTION_TONE}


class AlertBanner(QWidget):
    """A caution sounds once. A warning repeats until it is acknowledged."""

    def __init__(self, app_state: AppState) -> None:
        super().__init__()
        self._app_state, self._sound_worker = app_state, app_state.create_worker()
        self._pending_severity: Severity | None = None
        self._last_tone_s = self._next_attempt_s = -math.inf
        self.label = PlainTextLabel(style="alert")
        self.label.setSizePolicy(QSizePolicy.Ignored, QSizePolicy.Preferred)
        self._list_button = create_button("", self._show_all_alerts)
        self._acknowledge_button = create_button("Acknowledge (F9)", self.acknowledge_alerts)
        for button in (self._list_button, self._acknowledge_button):
            button.setFocusPolicy(Qt.NoFocus)
        row = create_row((self.label, 1), self._list_button, self._acknowledge_button)
        row.setContentsMargins(8, 6, 8, 0)
        self.setLayout(row)

    def refresh(self, has_new_sighting: bool = False) -> None:
        app_state = self._app_state
        for alert in app_state.alert_monitor.update_alerts(app_state.drones, time.monotonic()):
            app_state.record_event("alert", alert.text, alert.drone_name)
            self._pending_severity = max(self._pending_severity or alert.severity, alert.severity)
        alerts = app_state.alert_monitor.list_alerts()
        self._play_due_tone(alerts, has_new_sighting)
        self.setVisible(bool(alerts))
        if alerts:
            self._show_alerts(alerts)

    def acknowledge_alerts(self) -> None:
        self._app_state.alert_monitor.acknowledge_all()
        self.refresh()

    def test_sound(self) -> None:
        self._play_tone(sound.WARNING_TONE)

    def _show_alerts(self, alerts: list[Alert]) -> None:
        """Display as many as fit. `_list_button` opens the rest."""
        is_new = not alerts[0].is_acknowledged
        displayed = [alert for alert in alerts if alert.is_acknowledged != is_new]
        text = "⚠ " + "   |   ".join(alert.message for alert in displayed).replace("\n", " ")
        text = self.label.fontMetrics().elidedText(text, Qt.ElideRight, self.label.width() - 20)
        self.label.set_text(text, max(alert.severity for alert in displayed).color)
        self.label.set_style_property("is_new", is_new)
        self._list_button.setText(f"List ({len(alerts)})")
        self._acknowledge_button.setEnabled(is_new)

    def _show_all_alerts(self) -> None:
        lines = [
            f"{time.strftime('%H:%M:%S', time.localtime(alert.raised_s))}  "
            f"{alert.severity.name}  {alert.message}"
            for alert in self._app_state.alert_monitor.list_alerts()
        ]
        show_text_dialog(self, "Alerts", "\n".join(lines))

    def _play_due_tone(self, alerts: list[Alert], has_new_sighting: bool) -> None:
        if self._sound_worker.pending_count or time.monotonic() < self._next_attempt_s:
            return
        silence_s, severity = time.monotonic() - self._last_tone_s, self._pending_severity
        self._pending_severity = None
        has_warning = any(a.severity is Severity.WARNING and not a.is_acknowledged for a in alerts)
        is_tone_enabled = self._app_state.preferences.current.sighting_tone
        if has_warning and silence_s > _REPEAT_PERIOD_S:
            self._play_tone(sound.WARNING_TONE)
        elif severity:
            self._play_tone(_TONES[severity])
        elif has_new_sighting and is_tone_enabled and silence_s > _SIGHTING_TONE_PERIOD_S:
            self._play_tone(sound.SIGHTING_TONE)

    def _play_tone(self, tone: sound.Tone) -> None:
        self._last_tone_s = time.monotonic()
        self._sound_worker.submit(lambda: sound.play_tone(tone), on_error=self._report_silence)

    def _report_silence(self, error_message: str) -> None:
        self._next_attempt_s = time.monotonic() + _DEVICE_RETRY_S
        self._app_state.show_error(f"Alerts cannot be heard: {error_message}")
