"""One drone on the Flight tab: its video, and the telemetry that is always displayed."""

from typing import Any

from PyQt5.QtCore import QRectF, pyqtSignal
from PyQt5.QtGui import QPainter
from PyQt5.QtWidgets import QWidget

from wingline.station.alerts import Alert
from wingline.station.app_state import AppState
from wingline.station.drone import RemoteDrone
from wingline.station.telemetry import Readout, build_readouts, get_progress_fraction
from wingline.station.views.video_view import VideoView
from wingline.station.widgets import theme
from wingline.station.widgets.controls import format_duration, format_tooltip
from wingline.station.widgets.painting import create_pen, draw_elided_text, open_painter
from wingline.station.widgets.qt import Qt

BORDER_PX = 3

_MIN_WIDE_PX = 310
_FONT_PX_BY_MIN_WIDTH = {480: 15, 350: 12, _MIN_WIDE_PX: 11, 200: 12}
_PADDING_PX, _BAR_HEIGHT_PX = 4, 3


def compute_panel_height_px(width_px: float) -> int:
    """Return the height of the telemetry under a video that is `width_px` wide."""
    row_count = 2 if width_px >= _MIN_WIDE_PX else 4
    return row_count * (_get_font_px(width_px) + 3) + _BAR_HEIGHT_PX + _PADDING_PX + 1


def _get_font_px(width_px: float) -> int:
    return next((px for minimum, px in _FONT_PX_BY_MIN_WIDTH.items() if width_px >= minimum), 11)


class DroneTile(QWidget):
    """The telemetry is painted, since 16 tiles of labels would be slow to lay out."""

    double_clicked = pyqtSignal()

    def __init__(self, app_state: AppState, drone: RemoteDrone, color: str) -> None:
        super().__init__()
        self.drone, self._app_state, self._color = drone, app_state, color
        self.readouts = build_readouts(drone, app_state.map_model)
        self._state: object = None
        self._border_color = theme.CARD_BACKGROUND
        self.video_view = VideoView()
        self.video_view.setParent(self)
        self.video_view.set_drone(drone)
        self.video_view.setAttribute(Qt.WA_TransparentForMouseEvents)
        self.setAccessibleName(drone.name)

    def refresh(self, alerts: list[Alert]) -> None:
        """`alerts` are this drone's active ones."""
        drone, app_state = self.drone, self._app_state
        self.readouts = build_readouts(drone, app_state.map_model)
        severities = [alert.severity for alert in alerts]
        is_selected = drone is app_state.selected_drone
        self._border_color = theme.ACCENT if is_selected else theme.CARD_BACKGROUND
        if severities:
            self._border_color = max(severities).color
        state = self.readouts, self._border_color, is_selected, get_progress_fraction(drone)
        if state != self._state:
            self._state = state
            self.setAccessibleDescription(", ".join(readout.text for readout in self.readouts))
            self.update()
        elif self.video_view.warning_text:
            self.video_view.update()
        if self.underMouse():
            self.setToolTip(format_tooltip(self._describe_details(alerts)))

    def mousePressEvent(self, event: Any) -> None:
        self._app_state.select_drone(self.drone.name)

    def mouseDoubleClickEvent(self, event: Any) -> None:
        self.double_clicked.emit()

    def resizeEvent(self, event: Any) -> None:
        width_px = self.width() - 2 * BORDER_PX
        height_px = self.height() - 2 * BORDER_PX - compute_panel_height_px(width_px)
        self.video_view.setGeometry(BORDER_PX, BORDER_PX, width_px, height_px)

    def paintEvent(self, event: Any) -> None:
        video = QRectF(self.video_view.geometry())
        with open_painter(self) as painter:
            painter.setPen(create_pen(self._border_color, BORDER_PX))
            painter.setBrush(theme.get_color(theme.CARD_BACKGROUND))
            painter.drawRoundedRect(QRectF(self.rect()).adjusted(1.5, 1.5, -1.5, -1.5), 3, 3)
            bar_width_px = video.width() * get_progress_fraction(self.drone)
            bar = QRectF(video.left(), video.bottom(), bar_width_px, _BAR_HEIGHT_PX)
            painter.fillRect(bar, theme.get_color(self._color))
            self._draw_rows(painter, video.adjusted(_PADDING_PX, 0, -_PADDING_PX, 0))

    def _draw_rows(self, painter: QPainter, video: QRectF) -> None:
        mode, progress, battery, gnss, height, link = self.readouts
        is_selected = self.drone is self._app_state.selected_drone
        name = Readout("▸ " * is_selected + self.drone.name, self._color)
        rows = [[name, progress, mode], [battery, gnss, height, link]]
        if self.video_view.width() < _MIN_WIDE_PX:
            rows = [[name, mode], [progress], [battery, gnss], [height, link]]
        font, font_px = painter.font(), _get_font_px(self.video_view.width())
        font.setPixelSize(font_px)
        for row_index, row in enumerate(rows):
            top_px = video.bottom() + _BAR_HEIGHT_PX + 2 + row_index * (font_px + 3)
            right_px = video.right()
            # From the right, so that only the first cell can be elided.
            for column, readout in reversed(list(enumerate(row))):
                font.setBold(readout is name or readout.color in (theme.WARNING, theme.ERROR))
                painter.setFont(font)
                width_px = painter.fontMetrics().horizontalAdvance(readout.text) + 1
                left_px = min(video.left() + video.width() * column / len(row), right_px - width_px)
                if column in (0, len(row) - 1):
                    left_px = right_px - width_px if column else video.left()
                rect = QRectF(left_px, top_px, right_px - left_px, font_px + 3)
                draw_elided_text(painter, rect, readout.text, readout.color)
                right_px = left_px - 6

    def _describe_details(self, alerts: list[Alert]) -> str:
        drone = self.drone
        lines = [f"{drone.name} ({drone.config.address})", *(alert.text for alert in alerts)]
        if position := drone.last_position:
            text = self._app_state.format_position(position.geo_point)
            lines.append(f"{text}, {format_duration(position.age_s)} ago")
        lines += [drone.status_watcher.error_message, drone.video_receiver.error_message]
        return "\n".join(filter(None, lines))
