"""Live line charts."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from PyQt5.QtCore import QLineF, QRectF
from PyQt5.QtGui import QPainter
from PyQt5.QtWidgets import QWidget

from wingline.geo.geodesy import Floats
from wingline.station.widgets import theme
from wingline.station.widgets.painting import (
    compute_tick_step,
    create_pen,
    draw_marker,
    open_painter,
)
from wingline.station.widgets.qt import Qt

ChartPoints = Sequence[tuple[float, float]]

TIME_WINDOW_S = 60.0
_TIME_AXIS_TITLE = f"over the last {TIME_WINDOW_S:g} s"
_MAX_SAMPLE_GAP_S = 6.0
_TICK_SPACING_PX = 60, 22


class LineChart(QWidget):
    """`curves` maps names to colors. The x axis is the last minute, unless `x_label` is given."""

    def __init__(self, title: str, curves: dict[str, str], x_label: str = "") -> None:
        super().__init__()
        self.series: dict[str, Floats] = dict.fromkeys(curves, np.empty((0, 2)))
        self._colors, self._x_label, self._y_max = curves, x_label, 0.0
        self._title = f"{title}, " + (f"by {x_label}" if x_label else _TIME_AXIS_TITLE)
        self.setMinimumSize(320, 100)

    def set_series(self, *series: ChartPoints, y_max: float = 0.0) -> None:
        """Replace the points of each curve. A NaN value leaves a gap."""
        arrays = (np.reshape(points, (-1, 2)) for points in series)
        self.series, self._y_max = dict(zip(self._colors, arrays, strict=True)), y_max
        self.update()

    def paintEvent(self, event: Any) -> None:
        area = QRectF(self.rect()).adjusted(42, 26, -12, -20)
        x_max, y_max = np.nan_to_num(np.vstack([*self.series.values()])).max(axis=0, initial=0)
        low = np.array([0 if self._x_label else -TIME_WINDOW_S, 0])
        high = np.array([(x_max or 1) if self._x_label else 0, self._y_max or 1.02 * y_max or 1])
        size_px = np.array([area.width(), area.height()])
        tick_counts = np.clip(size_px // _TICK_SPACING_PX, 2, 6)
        steps = np.array([compute_tick_step(min_step) for min_step in (high - low) / tick_counts])
        high = np.ceil(high / steps - 1e-9) * steps

        def to_pixels(points: Any) -> Floats:
            return (points - low) / (high - low) * size_px * (1, -1) + (area.left(), area.bottom())

        with open_painter(self) as painter:
            for value in np.arange(0, high[1] + steps[1] / 2, steps[1]):
                y_px = round(to_pixels([0, value])[1]) + 0.5
                painter.setPen(create_pen(theme.BORDER))
                painter.drawLine(QLineF(area.left(), y_px, area.right(), y_px))
                _draw_text(painter, QRectF(0, y_px - 8, 36, 16), f"{value:.5g}", Qt.AlignRight)
            for value in np.arange(low[0], high[0] + steps[0] / 2, steps[0]):
                rect = QRectF(to_pixels([value, 0])[0] - 30, area.bottom() + 4, 60, 16)
                _draw_text(painter, rect, f"{value:.5g}", Qt.AlignCenter)
            heading = QRectF(0, 0, self.width(), 16)
            _draw_text(painter, heading, self._title, Qt.AlignLeft)
            for name, color in reversed(self._colors.items()):
                _draw_text(painter, heading, f"━ {name}", Qt.AlignRight, color)
                heading.adjust(0, 0, -painter.fontMetrics().horizontalAdvance(f"━ {name}   "), 0)
                _draw_curve(painter, to_pixels(self.series[name]), color)


def _draw_text(
    painter: QPainter, rect: QRectF, text: str, alignment: Any, color: str = theme.MUTED
) -> None:
    painter.setPen(theme.get_color(color))
    painter.drawText(rect, alignment, text)


def _draw_curve(painter: QPainter, points_px: Floats, color: str) -> None:
    """Draw separate segments, because Qt is slow to join the corners of a wide polyline."""
    is_finite = np.isfinite(points_px[:, 1])
    segments_px = np.stack([points_px[:-1], points_px[1:]], axis=1)[is_finite[:-1] & is_finite[1:]]
    painter.setPen(create_pen(color, 1.8))
    painter.drawLines([QLineF(*segment) for segment in segments_px.reshape(-1, 4).tolist()])
    for last_px in points_px[is_finite][-1:]:
        draw_marker(painter, last_px, 3.5, color)


def build_time_series[T](
    history: Iterable[tuple[float, T]], get_value: Callable[[T], float]
) -> ChartPoints:
    """Return (seconds relative to now, `get_value(sample)`), with NaN where samples stopped."""
    now_s = time.monotonic()
    points: list[tuple[float, float]] = []
    for time_s, sample in list(history):
        if now_s - time_s <= TIME_WINDOW_S:
            if points and time_s - now_s - points[-1][0] > _MAX_SAMPLE_GAP_S:
                points.append((points[-1][0], np.nan))
            points.append((time_s - now_s, get_value(sample)))
    return points
