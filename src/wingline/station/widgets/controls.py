"""Basic widgets and layout helpers. None of them interprets its text as markup."""

import html
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from PyQt5.QtCore import QAbstractTableModel, QModelIndex, QSignalBlocker, pyqtSignal
from PyQt5.QtGui import QTextCursor
from PyQt5.QtWidgets import (
    QBoxLayout,
    QDialog,
    QFrame,
    QHBoxLayout,
    QHeaderView,
    QLabel,
    QLayout,
    QMessageBox,
    QPlainTextEdit,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QTableView,
    QVBoxLayout,
    QWidget,
)

from wingline.station.widgets.qt import Qt

LayoutItem = QWidget | QLayout | tuple[QWidget | QLayout, int] | None
"""None is a spacer, and a tuple is an item with its stretch factor."""

MISSING_VALUE_TEXT = "\N{EN DASH}"
_SPACING_PX = 8
_SIDEBAR_WIDTH_PX = 316


def format_tooltip(text: str) -> str:
    """Escape `text`, since Qt interprets a tooltip as markup."""
    return text and f'<p style="white-space: pre-wrap">{html.escape(text)}</p>'


class PlainTextLabel(QLabel):
    def __init__(self, text: str = "", style: str = "", wrap: bool = False) -> None:
        super().__init__()
        self.setTextFormat(Qt.PlainText)
        self.setObjectName(style)
        self.setWordWrap(wrap)
        self.setText(text)
        self._color = ""
        if wrap:  # A long word, such as a path, must not widen the window.
            self.setMinimumWidth(40)

    def set_text(self, text: str, color: str = "", tooltip: str = "") -> None:
        self.setText(text)
        self.setToolTip(format_tooltip(tooltip))
        if color != self._color:
            self._color = color
            self.set_style_property("tone", color)

    def set_style_property(self, name: str, value: str | bool) -> None:
        """Set a property that the style sheet selects on."""
        if self.property(name) != value and (style := self.style()):
            self.setProperty(name, value)
            style.unpolish(self)
            style.polish(self)


def create_button(
    text: str, on_click: Callable[[], object], style: str = "", checkable: bool = False
) -> QPushButton:
    button = QPushButton(text)
    button.setObjectName(style)
    button.setCheckable(checkable)
    button.clicked.connect(lambda: on_click())
    return button


def _fill_layout(layout: QBoxLayout, items: Sequence[LayoutItem]) -> QBoxLayout:
    layout.setSpacing(_SPACING_PX)
    layout.setContentsMargins(0, 0, 0, 0)
    for entry in items:
        item, stretch = entry if isinstance(entry, tuple) else (entry, 0)
        if item is None:
            layout.addStretch(1)
        elif isinstance(item, QLayout):
            layout.addLayout(item, stretch)
        else:
            layout.addWidget(item, stretch)
    return layout


def create_row(*items: LayoutItem) -> QBoxLayout:
    return _fill_layout(QHBoxLayout(), items)


def create_column(*items: LayoutItem) -> QBoxLayout:
    return _fill_layout(QVBoxLayout(), items)


def create_card(title: str, *items: LayoutItem) -> QFrame:
    frame = QFrame()
    frame.setObjectName("card")
    heading = PlainTextLabel(title.upper(), "heading")
    heading.setFixedHeight(16)
    layout = create_column(heading, *items) if title else create_column(*items)
    layout.setContentsMargins(10, 8, 10, 10)
    frame.setLayout(layout)
    return frame


def create_scroll_area(layout: QLayout) -> QScrollArea:
    content, area = QWidget(), QScrollArea()
    content.setLayout(layout)
    area.setWidget(content)
    area.setWidgetResizable(True)
    area.setFrameShape(QFrame.NoFrame)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarAlwaysOff)
    return area


def create_sidebar(*items: LayoutItem) -> QScrollArea:
    area = create_scroll_area(create_column(*items))
    area.setFixedWidth(_SIDEBAR_WIDTH_PX)
    return area


def create_text_box(placeholder: str = "") -> QPlainTextEdit:
    box = QPlainTextEdit()
    box.setReadOnly(True)
    box.setPlaceholderText(placeholder)
    return box


def show_text_dialog(parent: QWidget, title: str, text: str) -> None:
    """Display `text` in a window that does not block the flight commands."""
    dialog, box = QDialog(parent), create_text_box()
    box.setPlainText(text)
    box.moveCursor(QTextCursor.End)
    dialog.setAttribute(Qt.WA_DeleteOnClose)
    dialog.setWindowTitle(title)
    dialog.setLayout(create_column(box))
    dialog.resize(860, 440)
    dialog.show()


def prompt_user(parent: QWidget, question: str, *choices: str) -> str | None:
    """Return the clicked one of `choices`, or None for Cancel, which is the default."""
    box = QMessageBox(QMessageBox.Question, "Wingline", "", parent=parent)
    box.setTextFormat(Qt.PlainText)
    box.setText(question)
    buttons = {
        box.addButton(text.replace("&", "&&"), QMessageBox.AcceptRole): text for text in choices
    }
    box.setDefaultButton(box.addButton(QMessageBox.Cancel))
    box.exec()
    box.deleteLater()
    return next((text for button, text in buttons.items() if button is box.clickedButton()), None)


def format_bitrate(rate_bps: float) -> str:
    if rate_bps < 1e6:
        return f"{rate_bps / 1e3:.0f} kbit/s"
    return f"{rate_bps / 1e6:.{2 if rate_bps < 1e8 else 0}f} Mbit/s"


def format_duration(time_s: float) -> str:
    minutes, seconds = divmod(max(round(time_s), 0), 60)
    if minutes < 60:
        return f"{minutes}:{seconds:02}"
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def format_area(area_m2: float) -> str:
    if area_m2 < 1e4:
        return f"{area_m2:,.0f} m²"
    return f"{area_m2 / 1e4:.1f} ha" if area_m2 < 1e6 else f"{area_m2 / 1e6:,.2f} km²"


class MetricsPanel(QWidget):
    """A row of large values, each above its name."""

    def __init__(self, *names: str) -> None:
        super().__init__()
        self.labels = {name: PlainTextLabel(MISSING_VALUE_TEXT, "metric") for name in names}
        for label in self.labels.values():  # A changing value must not move the layout.
            label.setSizePolicy(QSizePolicy.Ignored, QSizePolicy.Fixed)
        row = create_row()
        for name, label in self.labels.items():
            column = create_column(label, PlainTextLabel(name, "muted"))
            column.setSpacing(0)
            row.addLayout(column, 1)
        self.setLayout(row)

    def set_values(self, *values: str | None) -> None:
        """Display `values` in order. Omitted or empty ones are displayed as missing."""
        for index, label in enumerate(self.labels.values()):
            label.set_text(next(iter(values[index:]), None) or MISSING_VALUE_TEXT)


class _TextTableModel(QAbstractTableModel):
    def __init__(self, headings: Sequence[str]) -> None:
        super().__init__()
        self.headings = headings
        self.rows: Sequence[Sequence[str]] = []

    def rowCount(self, parent: Any = None) -> int:
        return len(self.rows)

    def columnCount(self, parent: Any = None) -> int:
        return len(self.headings)

    def data(self, index: QModelIndex, role: int = 0) -> Any:
        return self.rows[index.row()][index.column()] if role == Qt.DisplayRole else None

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        is_heading = role == Qt.DisplayRole and orientation == Qt.Horizontal
        return self.headings[section] if is_heading else None


class KeyedTable(QTableView):
    """A table of text whose rows have keys, so that the selection persists across updates."""

    user_selection_changed = pyqtSignal()

    def __init__(self, **widths: int) -> None:
        """Each keyword is a column heading, and its value the column's relative width."""
        super().__init__()
        self._widths = list(widths.values())
        self._model = _TextTableModel([heading.replace("_", " ") for heading in widths])
        self._keys: list[Any] = []
        self.setModel(self._model)
        self.setSelectionBehavior(QTableView.SelectRows)
        self.setSelectionMode(QTableView.SingleSelection)
        self.setShowGrid(False)
        self.setSizePolicy(QSizePolicy.Ignored, QSizePolicy.Ignored)
        self.setMinimumHeight(80)
        self.setWordWrap(False)
        self.setTabKeyNavigation(False)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarAlwaysOff)
        column_header, row_header = QHeaderView(Qt.Horizontal), QHeaderView(Qt.Vertical)
        column_header.setDefaultAlignment(Qt.AlignLeft)
        self.setHorizontalHeader(column_header)
        self.setVerticalHeader(row_header)
        row_header.setDefaultSectionSize(24)
        row_header.hide()

    @property
    def rows(self) -> Sequence[Sequence[str]]:
        return self._model.rows

    @property
    def selected_key(self) -> Any:
        return next((self._keys[index.row()] for index in self.selectedIndexes()), None)

    def set_rows(self, rows: Mapping[Any, Sequence[str]]) -> None:
        if list(rows) == self._keys:
            if list(rows.values()) != self._model.rows:
                self._model.rows = list(rows.values())
                self._model.dataChanged.emit(QModelIndex(), QModelIndex())
            return
        key = self.selected_key
        self._model.beginResetModel()
        self._keys, self._model.rows = list(rows), list(rows.values())
        self._model.endResetModel()
        self.select_key(key)

    def select_key(self, key: Any) -> None:
        """Select a row without emitting `user_selection_changed`."""
        with QSignalBlocker(self):
            if key in self._keys:
                self.selectRow(self._keys.index(key))
            else:
                self.clearSelection()

    def selectionChanged(self, selected: Any, deselected: Any) -> None:
        super().selectionChanged(selected, deselected)
        self.user_selection_changed.emit()

    def resizeEvent(self, event: Any) -> None:
        super().resizeEvent(event)
        for index, width in enumerate(self._widths):
            self.setColumnWidth(index, event.size().width() * width // sum(self._widths))
