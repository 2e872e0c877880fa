"""Forms of labeled fields, whose values are read and written as a dictionary."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from PyQt5.QtCore import QLocale, QSignalBlocker, pyqtSignal
from PyQt5.QtGui import QWheelEvent
from PyQt5.QtWidgets import QComboBox, QDoubleSpinBox, QGridLayout, QLineEdit, QSizePolicy, QWidget

from wingline.station.widgets.controls import PlainTextLabel
from wingline.station.widgets.qt import Qt


class NumberEditor(QDoubleSpinBox):
    """With `none_text`, the minimum represents None and is displayed as that text."""

    edited = pyqtSignal()

    def __init__(
        self, minimum: float, maximum: float, unit: str = "", decimals: int = 0, none_text: str = ""
    ) -> None:
        super().__init__()
        self.setLocale(QLocale.c())
        self.setDecimals(decimals)
        self.setRange(minimum, maximum)
        self.setSingleStep(0.05 if maximum <= 1 else 1e-5 if decimals > 2 else 1)
        self.setSuffix(unit if unit in "°" else f" {unit}")
        self.setSpecialValueText(none_text)
        self.setKeyboardTracking(False)
        self.valueChanged.connect(self.edited)

    def textFromValue(self, value: float) -> str:
        text = super().textFromValue(value)
        return text.rstrip("0").rstrip(".") if "." in text else text

    def get_value(self) -> float | None:
        if self.specialValueText() and self.value() == self.minimum():
            return None
        return self.value() if self.decimals() else round(self.value())

    def set_value(self, value: Any) -> None:
        self.setValue(value if isinstance(value, int | float) else self.minimum())


class ChoiceEditor(QComboBox):
    edited = pyqtSignal()

    def __init__(self, options: Mapping[Any, str]) -> None:
        super().__init__()
        self._options: dict[Any, str] = {}
        self.set_options(options)
        self.activated.connect(self.edited)

    def set_options(self, options: Mapping[Any, str]) -> None:
        if options != self._options:
            value, self._options = self.get_value(), dict(options)
            self.clear()
            self.addItems(options.values())
            if value in options:
                self.set_value(value)

    def get_value(self) -> Any:
        return list(self._options)[self.currentIndex()] if self.currentIndex() >= 0 else None

    def set_value(self, value: Any) -> None:
        keys = list(self._options)
        self.setCurrentIndex(keys.index(value) if value in keys else -1)


class TextEditor(QLineEdit):
    edited = pyqtSignal()

    def __init__(self, placeholder: str = "", is_password: bool = False) -> None:
        super().__init__()
        self.setEchoMode(QLineEdit.Password if is_password else QLineEdit.Normal)
        self.setPlaceholderText(placeholder)
        self.editingFinished.connect(self._emit_if_modified)

    def get_value(self) -> str:
        return self.text().strip()

    def set_value(self, value: Any) -> None:
        self.setText(str(value or ""))
        self.setCursorPosition(0)

    def _emit_if_modified(self) -> None:
        if self.isModified():
            self.setModified(False)
            self.edited.emit()


@dataclass(frozen=True)
class FormField:
    label: str
    editor: NumberEditor | ChoiceEditor | TextEditor


class Form(QWidget):
    """Calls `on_edit(key, value)` for the user's changes, but not for programmatic ones."""

    def __init__(
        self, on_edit: Callable[[str, Any], object] = lambda key, value: None, **fields: FormField
    ) -> None:
        super().__init__()
        self.editors = {key: field.editor for key, field in fields.items()}
        self._synced_values: dict[str, Any] = {}
        self.labels = {key: PlainTextLabel(field.label, "muted") for key, field in fields.items()}
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setVerticalSpacing(5)
        layout.setColumnStretch(1, 1)
        for index, (key, field) in enumerate(fields.items()):
            editor, label = field.editor, self.labels[key]
            label.setMinimumWidth(104)
            editor.setAccessibleName(field.label)
            editor.setSizePolicy(QSizePolicy.Ignored, QSizePolicy.Fixed)
            editor.setFocusPolicy(Qt.StrongFocus)
            editor.installEventFilter(self)
            editor.edited.connect(lambda key=key: on_edit(key, self.editors[key].get_value()))
            layout.addWidget(label, index, 0)
            layout.addWidget(editor, index, 1)

    def get_values(self) -> dict[str, Any]:
        return {key: editor.get_value() for key, editor in self.editors.items()}

    def set_options(self, key: str, options: Mapping[Any, str]) -> None:
        if isinstance(editor := self.editors[key], ChoiceEditor):
            editor.set_options(options)

    def set_values(self, values: Mapping[str, Any]) -> None:
        self.invalidate_cache()
        self.sync_values(values)

    def show_only_fields(self, values: Mapping[str, Any]) -> None:
        """Hide the fields that have no key in `values`."""
        self.set_values(values)
        for key, editor in self.editors.items():
            editor.setVisible(key in values)
            self.labels[key].setVisible(key in values)

    def sync_values(self, values: Mapping[str, Any]) -> None:
        """Update only the fields changed since the last call, to preserve text being typed."""
        for key in self.editors.keys() & values.keys():
            if key not in self._synced_values or self._synced_values[key] != values[key]:
                editor, self._synced_values[key] = self.editors[key], values[key]
                with QSignalBlocker(editor):
                    editor.set_value(values[key])

    def invalidate_cache(self) -> None:
        """Make the next `sync_values` update every field, as needed after a rejected change."""
        self._synced_values.clear()

    def eventFilter(self, watched: Any, event: Any) -> bool:
        """Ignore the wheel on unfocused fields, so that scrolling cannot change a setting."""
        if isinstance(event, QWheelEvent) and not watched.hasFocus():
            event.ignore()
            return True
        return False
