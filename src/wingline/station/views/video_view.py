"""A drone's video with its detection boxes, and a warning when it is stale."""

import time
from typing import Any

import numpy as np
from PyQt5.QtCore import QPointF, QRectF, QTimer, pyqtSignal
from PyQt5.QtGui import QColor, QPainter
from PyQt5.QtWidgets import QWidget

from wingline.station.drone import RemoteDrone
from wingline.station.video_receiver import ReceivedFrame
from wingline.station.widgets import theme
from wingline.station.widgets.painting import (
    create_pen,
    draw_centered_text,
    draw_label,
    open_painter,
    to_qimage,
)
from wingline.station.widgets.qt import Qt
from wingline.vision.classes import MOTION_NAME
from wingline.vision.detections import compute_box_centers

STALE_AFTER_S = 1.0

_NO_VIDEO_HINT = (
    "`wingline up` starts a drone's services, and `wingline demo --station` a rehearsal."
)
_BOX_PEN, _TRACKED_PEN = ("#46ff8a", 2), ("#ffb547", 3)  # The same in every theme.
_FIRST_FRAME_WAIT_S = 0.12
_HIT_MARGIN_PX = 12
_MAX_LABELS = 24
_MIN_LABEL_WIDTH_PX = 640


class VideoView(QWidget):
    clicked = pyqtSignal(object)
    """Emitted with the id of the track under the pointer, or None."""

    def __init__(self) -> None:
        super().__init__()
        self.drone: RemoteDrone | None = None
        self._show_event_s = 0.0
        self.setMinimumSize(64, 36)
        self.setAttribute(Qt.WA_OpaquePaintEvent)

    def set_drone(self, drone: RemoteDrone | None) -> None:
        if self.drone:
            self.drone.video_receiver.frame_received.disconnect(self.update)
        self.drone = drone
        if drone:
            drone.video_receiver.frame_received.connect(self.update)
        self.update()

    @property
    def warning_text(self) -> str:
        """The reason why the displayed frame is not live, or an empty string."""
        if not self.drone:
            return "No drone. Add one in Tools > Drones and pairing."
        if not (frame := self.drone.video_receiver.latest_frame):
            if self.width() < _MIN_LABEL_WIDTH_PX:
                return "No video"
            return f"No video\n{self.drone.video_receiver.error_message}\n\n{_NO_VIDEO_HINT}"
        age_s = frame.age_s
        return f"NOT LIVE: {age_s:.{int(age_s < 10)}f} s old" if age_s > STALE_AFTER_S else ""

    def compute_boxes_px(self, frame: ReceivedFrame) -> Any:
        area = self._compute_frame_rect(frame)
        boxes = frame.metadata.detections.boxes if frame.metadata else np.empty((0, 4))
        return boxes * area.width() / frame.video_frame.width + [area.x(), area.y()] * 2

    def paintEvent(self, event: Any) -> None:
        frame = self.drone.video_receiver.latest_frame if self.drone else None
        with open_painter(self) as painter:
            painter.setRenderHint(QPainter.Antialiasing, False)
            painter.fillRect(self.rect(), QColor("black"))
            if not self.drone or not frame:
                draw_centered_text(painter, QRectF(self.rect()), self.warning_text, "#b8c2d0")
                return
            ratio = self.devicePixelRatioF()
            size_px = round(self.width() * ratio), round(self.height() * ratio)
            self.drone.video_receiver.display_size_px = size_px
            area = self._compute_frame_rect(frame)
            pixels = frame.display_bgra
            if pixels is None and time.monotonic() < self._show_event_s + _FIRST_FRAME_WAIT_S:
                # Converting every drone's frame here at once would stall the change of tab.
                QTimer.singleShot(round(1000 * _FIRST_FRAME_WAIT_S), self.update)
                return
            if pixels is None:
                pixels = frame.video_frame.to_ndarray(format="bgra")
            painter.drawImage(area.toRect(), to_qimage(pixels))
            self._draw_boxes(painter, self.drone, frame)
            if self.drone.video_receiver.recording_path:
                draw_label(painter, area.right() - 54, area.y() + 6, "● REC", theme.ERROR)
            if warning := self.warning_text:
                _draw_warning(painter, area, warning)

    def showEvent(self, event: Any) -> None:
        self._show_event_s = time.monotonic()

    def hideEvent(self, event: Any) -> None:
        if self.drone:
            self.drone.video_receiver.display_size_px = None

    def mousePressEvent(self, event: Any) -> None:
        frame = self.drone.video_receiver.latest_frame if self.drone else None
        track_id = None
        if frame and frame.metadata and not self.warning_text:
            boxes = self.compute_boxes_px(frame)
            point = np.array([event.x(), event.y()])
            low, high = boxes[:, :2] - _HIT_MARGIN_PX, boxes[:, 2:] + _HIT_MARGIN_PX
            inside = (low <= point) & (point <= high)
            distances = np.linalg.norm(compute_box_centers(boxes) - point, axis=1)
            if (hit := inside.all(axis=1)).any():
                track_id = int(frame.metadata.detections.track_ids[hit][distances[hit].argmin()])
        self.clicked.emit(track_id)

    def _compute_frame_rect(self, frame: ReceivedFrame) -> QRectF:
        image = frame.video_frame
        scale = min(self.width() / image.width, self.height() / image.height)
        width, height = round(image.width * scale), round(image.height * scale)
        return QRectF((self.width() - width) // 2, (self.height() - height) // 2, width, height)

    def _draw_boxes(self, painter: QPainter, drone: RemoteDrone, frame: ReceivedFrame) -> None:
        if not frame.metadata:
            return
        area, gimbal = self._compute_frame_rect(frame), drone.last_status.gimbal
        painter.setBrush(Qt.NoBrush)
        detections = frame.metadata.detections
        has_labels = len(detections) <= _MAX_LABELS and area.width() >= _MIN_LABEL_WIDTH_PX
        class_ids, track_ids = detections.class_ids.tolist(), detections.track_ids.tolist()
        boxes_px = self.compute_boxes_px(frame).tolist()
        for box, class_id, track_id in zip(boxes_px, class_ids, track_ids, strict=True):
            is_followed = gimbal.state == "following" and gimbal.track_id == track_id
            color = theme.WARNING if is_followed else theme.SUCCESS
            painter.setPen(create_pen(*(_TRACKED_PEN if is_followed else _BOX_PEN)))
            painter.drawRect(QRectF(QPointF(*box[:2]), QPointF(*box[2:])))
            if has_labels or is_followed:
                name = frame.metadata.class_names.get(class_id, MOTION_NAME)
                name = drone.find_sighting_name(track_id) or name
                text = f"{'tracking ' * is_followed}{name[:40]}"
                draw_label(painter, box[0] - 1, max(box[1] - 18, area.y()), text, color)
        if frame.metadata.stale:
            draw_label(painter, area.x() + 6, area.y() + 6, "No detector", theme.WARNING)


def _draw_warning(painter: QPainter, area: QRectF, text: str) -> None:
    painter.fillRect(area, theme.apply_opacity("black", 0.55))
    band = QRectF(area.x(), area.center().y() - 20, area.width(), 40)
    painter.fillRect(band, QColor("#b3261e"))
    font = painter.font()
    font.setBold(True)
    font.setPixelSize(20 if area.width() >= _MIN_LABEL_WIDTH_PX else 13)
    painter.setFont(font)
    draw_centered_text(painter, band, text, "white")
