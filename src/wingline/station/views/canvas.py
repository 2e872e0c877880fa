"""A view whose background is rendered on a worker thread, so that a large map cannot stall it."""

from collections.abc import Callable
from typing import Any

from PyQt5.QtCore import QSize
from PyQt5.QtGui import QImage, QPainter
from PyQt5.QtWidgets import QWidget

from wingline.station.app_state import AppState
from wingline.station.map_model import MapModel
from wingline.station.widgets import theme
from wingline.station.widgets.painting import open_painter
from wingline.station.widgets.qt import Qt


def render_image(size: QSize, pixel_ratio: float, draw: Callable[[QPainter], object]) -> QImage:
    image = QImage(size * pixel_ratio, QImage.Format_RGB32)
    image.setDevicePixelRatio(pixel_ratio)
    image.fill(theme.get_color(theme.BASE_BACKGROUND))
    with open_painter(image) as painter:
        font = painter.font()
        font.setPixelSize(12)
        painter.setFont(font)
        draw(painter)
    return image


class Canvas(QWidget):
    def __init__(self, app_state: AppState) -> None:
        super().__init__()
        self.app_state = app_state
        self._worker = app_state.create_worker()
        self._last_request: tuple[Any, ...] = ()
        self._background: tuple[QImage, Any] | None = None
        self.setMinimumSize(220, 150)
        self.setAttribute(Qt.WA_OpaquePaintEvent)

    @property
    def map_model(self) -> MapModel:
        return self.app_state.map_model

    @property
    def is_render_idle(self) -> bool:
        return not self._worker.pending_count

    def request_background(
        self, draw: Callable[[QPainter, Any], object], view: Any, *sources: object
    ) -> tuple[QImage, Any] | None:
        """Request a render if `view` or `sources` changed, and return the latest finished one.

        The result is the image and the view that it was rendered for, which may be an earlier one.
        """
        size, ratio = self.size(), self.devicePixelRatioF()

        def render_background() -> QImage:
            return render_image(size, ratio, lambda painter: draw(painter, view))

        def store_image(image: QImage) -> None:
            self._background = image, view
            self.update()

        # `_last_request` references the sources, so that their ids cannot be reused.
        request = (size, view, [theme.get_theme_name(), *map(id, sources)])
        if request != self._last_request[:3] and self.is_render_idle:
            self._last_request = (*request, sources)
            self._worker.submit(render_background, store_image)
        return self._background
