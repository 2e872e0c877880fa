"""Drawing helpers shared by the video, the maps and the 3D view."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PyQt5 import sip
from PyQt5.QtCore import QPointF, QRectF
from PyQt5.QtGui import QColor, QImage, QPaintDevice, QPainter, QPen, QPolygonF

from wingline.geo.geodesy import Floats
from wingline.station.widgets import theme
from wingline.station.widgets.qt import Qt
from wingline.vision.detections import Image

_PIECE_POINT_COUNT = 16
_ARROW_PX = np.array([[0, -10], [7, 8], [0, 4], [-7, 8]])


class MapLabel(NamedTuple):
    point_px: ArrayLike
    text: str
    color: str


@contextmanager
def open_painter(device: QPaintDevice) -> Iterator[QPainter]:
    painter = QPainter(device)
    painter.setRenderHint(QPainter.Antialiasing)
    try:
        yield painter
    finally:
        painter.end()


def create_pen(color: str | QColor, width_px: float = 1, opacity: float = 1) -> QPen:
    return QPen(theme.apply_opacity(color, opacity), width_px)


def create_polygon(points_px: ArrayLike) -> QPolygonF:
    """Fill the polygon's buffer directly, which is many times faster than appending points."""
    points = np.asarray(points_px, float)
    polygon: Any = QPolygonF(len(points))
    if len(points):
        np.frombuffer(polygon.data().asarray(points.nbytes))[:] = points.ravel()
    return polygon


def draw_polyline(painter: QPainter, points_px: Floats, pen: QPen) -> None:
    painter.setPen(pen)
    painter.drawPolyline(create_polygon(points_px[:, :2]))


def draw_segments(painter: QPainter, points_px: Floats, pen: QPen) -> None:
    """Draw a wide polyline in short pieces, since Qt's cost for one is superlinear."""
    is_distinct = np.diff(points_px // 2, axis=0, prepend=np.nan).any(axis=1)
    is_distinct[-1:] = True
    points_px = points_px[is_distinct]
    for start in range(0, len(points_px) - 1, _PIECE_POINT_COUNT):
        draw_polyline(painter, points_px[start : start + _PIECE_POINT_COUNT + 1], pen)


def compute_tick_step(min_step: float) -> float:
    """Return the smallest of 1, 2 or 5 times a power of ten that is at least `min_step`."""
    decade = 10.0 ** np.floor(np.log10(min_step))
    return next(float(step * decade) for step in (1, 2, 5, 10) if step * decade >= min_step)


def to_qimage(bgra: Image, image_format: QImage.Format = QImage.Format_RGB32) -> QImage:
    """Wrap `bgra` without copying it. The array must outlive the image."""
    height, width = bgra.shape[:2]
    address = bgra.ctypes.data
    return QImage(sip.voidptr(address), width, height, bgra.strides[0], image_format)


def draw_label(
    painter: QPainter, x_px: float, y_px: float, text: str, color: str = theme.TEXT
) -> None:
    """Draw `text` on a rectangle whose top left corner is at `x_px`, `y_px`."""
    metrics = painter.fontMetrics()
    rect = QRectF(x_px, y_px, metrics.horizontalAdvance(text) + 8, metrics.height() + 2)
    painter.fillRect(rect, theme.apply_opacity(theme.BASE_BACKGROUND, 0.82))
    painter.setPen(theme.get_color(color))
    painter.drawText(rect, Qt.AlignCenter, text)


def draw_spaced_labels(painter: QPainter, labels: Iterable[MapLabel]) -> None:
    """Draw each label beside its point, unless every position there overlaps an earlier label."""
    metrics, bounds, rects = painter.fontMetrics(), QRectF(painter.window()), list[QRectF]()
    for label in labels:
        x_px, y_px = np.asarray(label.point_px).tolist()
        width_px, height_px = metrics.horizontalAdvance(label.text) + 8, metrics.height() + 2
        if not bounds.contains(x_px, y_px):
            continue
        for dx_px, dy_px in product((12, -12 - width_px), (-0.5, -1.6, 0.6)):
            rect = QRectF(x_px + dx_px, y_px + dy_px * height_px, width_px, height_px)
            if bounds.contains(rect) and not any(map(rect.intersects, rects)):
                rects.append(rect)
                draw_label(painter, rect.x(), rect.y(), label.text, label.color)
                break


def draw_marker(
    painter: QPainter, point_px: ArrayLike, radius_px: float, color: str | QColor
) -> None:
    painter.setPen(create_pen(theme.BASE_BACKGROUND, 1.5))
    painter.setBrush(theme.get_color(color))
    painter.drawEllipse(QPointF(*np.asarray(point_px).tolist()), radius_px, radius_px)


def draw_vehicle_arrow(
    painter: QPainter, point_px: ArrayLike, heading_deg: float, color: str
) -> None:
    """Draw an arrow rotated clockwise from up by `heading_deg`."""
    cos, sin = np.cos(np.radians(heading_deg)), np.sin(np.radians(heading_deg))
    painter.setPen(create_pen(theme.TEXT))
    painter.setBrush(theme.get_color(color))
    painter.drawPolygon(create_polygon(_ARROW_PX @ [[cos, sin], [-sin, cos]] + point_px))


def draw_elided_text(painter: QPainter, rect: QRectF, text: str, color: str) -> None:
    painter.setPen(theme.get_color(color))
    elided = painter.fontMetrics().elidedText(text, Qt.ElideMiddle, round(rect.width()))
    painter.drawText(rect, int(Qt.AlignVCenter | Qt.TextSingleLine), elided)


def draw_centered_text(
    painter: QPainter, area: QRectF, text: str, color: str = theme.MUTED
) -> None:
    painter.setPen(theme.get_color(color))
    flags = Qt.AlignCenter | Qt.TextWordWrap
    painter.drawText(area.adjusted(16, 0, -16, 0), int(flags), text)
