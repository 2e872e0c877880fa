"""A scrolling grid of sightings' crops, in which one key marks the selected sighting."""

import math
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from PyQt5.QtCore import QRect, QRectF, pyqtSignal
from PyQt5.QtGui import QImage, QPainter
from PyQt5.QtWidgets import QAbstractScrollArea, QScrollBar, QWidget

from wingline.errors import InputError
from wingline.fleet.incident import Incident, SightingFilter
from wingline.fleet.sighting_types import Sighting, SightingStatus
from wingline.station.app_state import AppState
from wingline.station.triage import STATUS_COLORS, STATUS_LABELS, format_sighting_age
from wingline.station.views.send_dialog import SendDialog
from wingline.station.widgets import theme
from wingline.station.widgets.painting import (
    create_pen,
    draw_centered_text,
    draw_elided_text,
    draw_label,
    open_painter,
    to_qimage,
)
from wingline.station.widgets.qt import Qt

CAPTION_HEIGHT_PX = 32
CELL_MARGIN_PX = 4

_ORDER_HOLD_S = 5.0
_CROP_REFRESH_S = 2.0
_MAX_CACHED_CROPS = 400
_BADGES = {"confirmed": "✓ Confirmed", "false": "✕ Rejected"}


class _Crop(NamedTuple):
    jpeg: bytes
    image: QImage | None
    last_seen_s: float
    loaded_s: float


class CropCache:
    """Loads and scales crops on a worker. A crop can arrive, or improve, after its sighting."""

    def __init__(self, app_state: AppState, widget: QWidget, size_px: int) -> None:
        self._worker, self._widget, self._size_px = app_state.create_worker(), widget, size_px
        self._crops: OrderedDict[str, _Crop] = OrderedDict()

    def get_images(self, incident: Incident, sightings: Sequence[Sighting]) -> list[QImage | None]:
        """Return the loaded images. The widget is repainted when outdated ones have loaded."""
        crops, now_s = [self._crops.get(each.uid) for each in sightings], time.monotonic()
        outdated = {
            sighting.number: crop
            for sighting, crop in zip(sightings, crops, strict=True)
            if not crop or _is_outdated(crop, sighting, now_s)
        }
        if outdated and not self._worker.pending_count:
            size_px = round(self._size_px * self._widget.devicePixelRatioF())
            self._worker.submit(
                lambda: _load_crops(incident, outdated, size_px),
                self._store_crops,
                lambda error: None,  # The list of sightings reports an unreadable incident.
            )
        return [crop.image if crop else None for crop in crops]

    def _store_crops(self, crops: dict[str, _Crop]) -> None:
        for uid, crop in crops.items():
            self._crops[uid] = crop
            self._crops.move_to_end(uid)
        while len(self._crops) > _MAX_CACHED_CROPS:
            self._crops.popitem(last=False)
        if crops:
            self._widget.update()


def _is_outdated(crop: _Crop, sighting: Sighting, now_s: float) -> bool:
    """A better crop is forwarded after its report, so an unchanged sighting is checked too."""
    may_differ = not crop.image or crop.last_seen_s != sighting.last_seen_s
    return now_s - crop.loaded_s > _CROP_REFRESH_S * (1 if may_differ else 5)


def _load_crops(
    incident: Incident, previous: dict[str, _Crop | None], size_px: int
) -> dict[str, _Crop]:
    crops = {}
    for sighting in incident.list_sightings(SightingFilter(numbers=list(previous))):
        old, jpeg = previous.get(sighting.number), sighting.thumbnail_jpeg
        image = old.image if old and old.jpeg == jpeg else _decode_crop(jpeg, size_px)
        crops[sighting.uid] = _Crop(jpeg, image, sighting.last_seen_s, time.monotonic())
    return crops


def _decode_crop(jpeg: bytes, size_px: int) -> QImage | None:
    """Enlarge with Lanczos, which keeps edges sharper than Qt's bilinear filter."""
    if not jpeg or (bgr := cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)) is None:
        return None
    scale = size_px / max(bgr.shape[:2])
    method = cv2.INTER_LANCZOS4 if scale > 1 else cv2.INTER_AREA
    size = [max(round(side * scale), 1) for side in bgr.shape[1::-1]]
    bgra: Any = cv2.cvtColor(cv2.resize(bgr, size, interpolation=method), cv2.COLOR_BGR2BGRA)
    return to_qimage(bgra).copy()


def draw_crop(painter: QPainter, rect: QRect, image: QImage | None) -> None:
    painter.fillRect(rect, theme.get_color("button"))
    if not image:
        draw_centered_text(painter, QRectF(rect), "No image yet")
        return
    target = QRect(rect.topLeft(), image.size().scaled(rect.size(), Qt.KeepAspectRatio))
    target.moveCenter(rect.center())
    painter.drawImage(target, image)


class SightingGallery(QAbstractScrollArea):
    """While the operator uses it, its order is held, and new sightings are added at the end."""

    selection_changed = pyqtSignal()
    activated = pyqtSignal()
    """Emitted for Enter and for a double click."""

    def __init__(self, app_state: AppState, crop_size_px: int) -> None:
        super().__init__()
        self.sightings: list[Sighting] = []
        self.selected_id: int | None = None
        self.empty_text = ""
        self._app_state, self._incident = app_state, app_state.get_incident()
        self._crop_size_px = crop_size_px
        self._cell_height_px = crop_size_px + CAPTION_HEIGHT_PX + 2 * CELL_MARGIN_PX
        self._surface, self._scroll_bar = QWidget(), QScrollBar()
        self.setViewport(self._surface)
        self.setVerticalScrollBar(self._scroll_bar)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarAlwaysOn)
        self.setFrameShape(QAbstractScrollArea.NoFrame)
        self.setAccessibleName("Sightings")
        self._surface.setMouseTracking(True)
        self._crop_cache = CropCache(app_state, self._surface, crop_size_px)
        self._last_input_s = -math.inf
        self._undo_stack: list[tuple[Sighting, SightingStatus]] = []
        self._pending_statuses: dict[int, SightingStatus] = {}
        self._last_marked_id: int | None = None

    @property
    def selected_sighting(self) -> Sighting | None:
        return next((each for each in self.sightings if each.id == self.selected_id), None)

    def require_selection(self) -> Sighting:
        if not (sighting := self.selected_sighting):
            raise InputError("select a sighting first")
        return sighting

    def set_sightings(
        self, incident: Incident, sightings: Sequence[Sighting], may_hold_order: bool = True
    ) -> None:
        if incident is not self._incident:
            self._incident, self._undo_stack, self.selected_id = incident, [], None
        old_index = self._find_selected_index()
        if may_hold_order and time.monotonic() - self._last_input_s < _ORDER_HOLD_S:
            indices = {each.id: index for index, each in enumerate(self.sightings)}
            sightings = sorted(sightings, key=lambda each: indices.get(each.id, math.inf))
        self.sightings = list(sightings)
        self._update_scroll_range()
        # After a merge, the selection must not move to a sighting that the operator has not seen.
        was_marked = old_index is not None and self.selected_id == self._last_marked_id
        if was_marked and not self.selected_sighting:
            self._select_index(old_index or 0)
        self._surface.update()

    def select_sighting(self, sighting_id: int | None) -> None:
        self.selected_id = sighting_id
        if (index := self._find_selected_index()) is not None:
            rect, bar = self.compute_cell_rect(index), self._scroll_bar
            overflow_px = max(rect.bottom() + 1 - self._surface.height(), 0)
            bar.setValue(bar.value() + (rect.top() if rect.top() < 0 else overflow_px))
        self._surface.update()
        self.selection_changed.emit()

    def mark_selected(self, status: SightingStatus) -> None:
        """A rejection selects the next sighting. A confirmed one stays selected, to be sent."""
        sighting, index = self.require_selection(), self._find_selected_index() or 0
        self._undo_stack.append(
            (sighting, self._pending_statuses.get(sighting.id, sighting.status))
        )
        self._write_status(sighting, status)
        if status == "false" and index + 1 < len(self.sightings):
            self._select_index(index + 1)

    def undo_mark(self) -> None:
        if not self._undo_stack:
            raise InputError("there is no mark to undo")
        sighting, status = self._undo_stack.pop()
        self._write_status(sighting, status)
        self.select_sighting(sighting.id)

    def send_selected(self) -> None:
        SendDialog(self, self._app_state, self._incident, self.require_selection()).show()

    def compute_cell_rect(self, index: int) -> QRect:
        row, column = divmod(index, self._column_count)
        width_px = self._surface.width() // self._column_count
        top_px = row * self._cell_height_px - self._scroll_bar.value()
        return QRect(column * width_px, top_px, width_px, self._cell_height_px)

    def keyPressEvent(self, event: Any) -> None:
        self._last_input_s, columns, key = time.monotonic(), self._column_count, event.key()
        steps = {Qt.Key_Left: -1, Qt.Key_Right: 1, Qt.Key_Up: -columns, Qt.Key_Down: columns}
        steps |= {
            Qt.Key_Space: 1,
            Qt.Key_Home: -len(self.sightings),
            Qt.Key_End: len(self.sightings),
        }
        actions = {
            Qt.Key_C: lambda: self.mark_selected("confirmed"),
            Qt.Key_X: lambda: self.mark_selected("false"),
            Qt.Key_U: self.undo_mark,
            Qt.Key_S: self.send_selected,
            Qt.Key_Return: self.activated.emit,
        }
        if key in steps:
            index = self._find_selected_index()
            self._select_index(0 if index is None else index + steps[key])
        elif key not in actions or event.modifiers() & (Qt.ControlModifier | Qt.AltModifier):
            super().keyPressEvent(event)
        elif not event.isAutoRepeat():  # A held key must not mark unseen sightings.
            actions[key]()

    def mouseMoveEvent(self, event: Any) -> None:
        self._last_input_s = time.monotonic()

    def mousePressEvent(self, event: Any) -> None:
        self._last_input_s = time.monotonic()
        for index in self._list_visible_indices():
            if self.compute_cell_rect(index).contains(event.pos()):
                return self._select_index(index)

    def mouseDoubleClickEvent(self, event: Any) -> None:
        self.activated.emit()

    def resizeEvent(self, event: Any) -> None:
        self._update_scroll_range()

    def paintEvent(self, event: Any) -> None:
        indices = self._list_visible_indices()
        images = self._crop_cache.get_images(self._incident, [self.sightings[i] for i in indices])
        with open_painter(self._surface) as painter:
            painter.fillRect(self._surface.rect(), theme.get_color(theme.CARD_BACKGROUND))
            if not self.sightings:
                draw_centered_text(painter, QRectF(self._surface.rect()), self.empty_text)
            painter.setRenderHint(QPainter.Antialiasing, False)
            for index, image in zip(indices, images, strict=True):
                self._draw_cell(
                    painter, self.compute_cell_rect(index), self.sightings[index], image
                )

    @property
    def _column_count(self) -> int:
        return max(self._surface.width() // (self._crop_size_px + 2 * CELL_MARGIN_PX), 1)

    def _find_selected_index(self) -> int | None:
        return next((i for i, s in enumerate(self.sightings) if s.id == self.selected_id), None)

    def _select_index(self, index: int) -> None:
        index = min(max(index, 0), len(self.sightings) - 1)
        self.select_sighting(self.sightings[index].id if self.sightings else None)

    def _list_visible_indices(self) -> range:
        top_px, height_px = self._scroll_bar.value(), self._cell_height_px
        first_row, last_row = (
            top_px // height_px,
            (top_px + self._surface.height() - 1) // height_px,
        )
        end = min((last_row + 1) * self._column_count, len(self.sightings))
        return range(first_row * self._column_count, end)

    def _update_scroll_range(self) -> None:
        height_px = math.ceil(len(self.sightings) / self._column_count) * self._cell_height_px
        self._scroll_bar.setRange(0, max(height_px - self._surface.height(), 0))
        self._scroll_bar.setPageStep(self._surface.height())
        self._scroll_bar.setSingleStep(self._cell_height_px // 3)

    def _write_status(self, sighting: Sighting, status: SightingStatus) -> None:
        incident, self._last_marked_id = self._incident, sighting.id
        self._pending_statuses = {sighting.id: status}  # The list is up to one poll behind.
        self._app_state.disk_worker.submit(
            lambda: incident.mark_sighting(sighting.id, status),
            lambda _: self._app_state.show_info(f"{sighting.name}: {STATUS_LABELS[status]}"),
        )

    def _draw_cell(
        self, painter: QPainter, cell: QRect, sighting: Sighting, image: QImage | None
    ) -> None:
        size_px, is_selected = self._crop_size_px, sighting.id == self.selected_id
        rect = QRect(cell.x() + (cell.width() - size_px) // 2, cell.y() + CELL_MARGIN_PX, 0, 0)
        rect.setWidth(size_px)
        rect.setHeight(size_px)
        colors = ("white", "white") if is_selected else (theme.TEXT, theme.MUTED)
        if is_selected:
            frame = rect.adjusted(-3, -3, 3, CAPTION_HEIGHT_PX + 3)
            painter.fillRect(frame, theme.get_color("selection"))
        draw_crop(painter, rect, image)
        if sighting.status == "false":
            painter.fillRect(rect, theme.apply_opacity(theme.CARD_BACKGROUND, 0.5))
        if badge := _BADGES.get(sighting.status):
            color = STATUS_COLORS[sighting.status]
            painter.setPen(create_pen(color, 3))
            painter.setBrush(Qt.NoBrush)
            painter.drawRect(rect.adjusted(1, 1, -2, -2))
            draw_label(painter, rect.x() + 3, rect.y() + 3, badge, color)
        captions = sighting.name, f"{sighting.confidence:.0%} · {format_sighting_age(sighting)}"
        for row, (text, color) in enumerate(zip(captions, colors, strict=True)):
            line = QRectF(rect.x() + 1, rect.bottom() + 3 + 15 * row, size_px - 1, 15)
            draw_elided_text(painter, line, text, color)
