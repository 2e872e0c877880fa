"""Playback controls for the preview of a planned flight, and the replay of an incident."""

import math

from PyQt5.QtCore import QTimer, pyqtSignal
from PyQt5.QtWidgets import QSlider, QWidget

from wingline.station.widgets.controls import (
    PlainTextLabel,
    create_button,
    create_row,
    format_duration,
)
from wingline.station.widgets.forms import ChoiceEditor
from wingline.station.widgets.qt import Qt

_STEPS_PER_S = 20
_TICK_MS = 1000 // _STEPS_PER_S
_PLAYBACK_SPEEDS = 1, 5, 20, 60


class Timeline(QWidget):
    time_changed = pyqtSignal(float)

    def __init__(self, play_text: str) -> None:
        super().__init__()
        self.slider = QSlider(Qt.Horizontal)
        self.slider.setAccessibleName("Time")
        self.slider.setSingleStep(_STEPS_PER_S)
        self.slider.setPageStep(10 * _STEPS_PER_S)
        self.slider.valueChanged.connect(self._update_time)
        self.play_button = create_button(play_text, self._start_playback, checkable=True)
        self._speed_editor = ChoiceEditor(
            {n: f"{n}\N{MULTIPLICATION SIGN}" for n in _PLAYBACK_SPEEDS}
        )
        self._speed_editor.set_value(20)
        self._time_label = PlainTextLabel(style="muted")
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._advance_time)
        row = create_row(self.play_button, self._speed_editor, (self.slider, 1), self._time_label)
        self.setLayout(row)
        self.set_duration(0)

    @property
    def time_s(self) -> float:
        return self.slider.value() / _STEPS_PER_S

    def set_duration(self, duration_s: float) -> None:
        self.slider.setRange(0, min(math.ceil(_STEPS_PER_S * duration_s), 2**31 - 1))
        self.slider.setValue(0)
        self.setEnabled(duration_s > 0)
        self._update_time()

    def _update_time(self) -> None:
        time_s, end_s = self.time_s, self.slider.maximum() / _STEPS_PER_S
        self._time_label.set_text(f"{format_duration(time_s)} / {format_duration(end_s)}")
        if time_s == end_s:
            self.play_button.setChecked(False)
        self.time_changed.emit(time_s)

    def _start_playback(self) -> None:
        if self.slider.value() == self.slider.maximum():
            self.slider.setValue(0)
        self._timer.start(_TICK_MS)

    def _advance_time(self) -> None:
        if self.play_button.isChecked():
            self.slider.setValue(self.slider.value() + self._speed_editor.get_value())
        else:
            self._timer.stop()
