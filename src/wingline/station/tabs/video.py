"""The Video tab's four panels: ROI settings, display, stream settings and bandwidth."""

import math
import re
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import cv2
from PyQt5.QtCore import QSignalBlocker
from PyQt5.QtWidgets import QListWidget, QListWidgetItem, QSizePolicy

from wingline.client.streamer import VIDEO_MODES_BY_NAME
from wingline.errors import InputError, WinglineError
from wingline.files import write_atomically
from wingline.station.app_state import AppState, StationTab
from wingline.station.drone import RemoteDrone
from wingline.station.video_receiver import ReceivedFrame
from wingline.station.views.gimbal_controls import GimbalControls
from wingline.station.views.video_view import VideoView
from wingline.station.widgets import theme
from wingline.station.widgets.charts import LineChart, build_time_series
from wingline.station.widgets.controls import (
    MetricsPanel,
    PlainTextLabel,
    create_button,
    create_card,
    create_column,
    create_row,
    create_sidebar,
    format_bitrate,
)
from wingline.station.widgets.forms import ChoiceEditor, Form, FormField, NumberEditor, TextEditor
from wingline.station.widgets.qt import Qt
from wingline.v1.detector_pb2 import DetectorStatus
from wingline.v1.streamer_pb2 import StreamerStatus
from wingline.vision.capture import redact_url

_MODE_LABELS = {"live": "Live ROI", "fusion": "Fusion", "full": "Full frame"}
_MODE_NAMES = {mode: name for name, mode in VIDEO_MODES_BY_NAME.items()}
_PLAIN_STREAM_SETTINGS = "camera", "max_height_px", "max_fps", "recording"
_HEIGHTS_PX = (1080, 720, 540, 360, 240)
_TRANSPORT_LABELS = {"udp": "UDP, with repair", "tcp": "TCP only"}
_DEGRADATION_LABELS = {
    "background": "Weak link: the background is coarser",
    "frame_rate": "Weak link: frames are dropped",
    "targets": "Very weak link: targets are coarser too",
}


class VideoTab(StationTab):
    shows_drone_details = True

    def __init__(self, app_state: AppState) -> None:
        super().__init__(app_state)
        self.roi_form = Form(
            lambda key, value: self._update_detector(**{key: value or 0}),
            model=FormField("Model", ChoiceEditor({})),
            confidence=FormField("Confidence", NumberEditor(0.01, 1, decimals=2)),
            min_size_px=FormField("Smallest target", NumberEditor(0, 8192, "px", none_text="Any")),
            max_size_px=FormField("Largest target", NumberEditor(0, 8192, "px", none_text="Any")),
        )
        self.class_list = QListWidget()
        self.class_list.setMinimumHeight(60)
        self.class_list.setSizePolicy(QSizePolicy.Ignored, QSizePolicy.Ignored)
        self.class_list.itemChanged.connect(self._update_classes)
        self._displayed_classes: object = None
        self.detector_status_label = PlainTextLabel(style="muted", wrap=True)
        resolutions = {0: "Camera's own"} | {height: f"{height}p" for height in _HEIGHTS_PX}
        frame_rate_editor = NumberEditor(0, 240, "frames/s", none_text="Camera's own")
        bitrate_editor = NumberEditor(0, 100_000, "kbit/s", none_text="Adaptive")
        self.stream_form = Form(
            self._update_streamer,
            camera=FormField("Camera address", TextEditor("Unchanged")),
            mode=FormField("Video encoding", ChoiceEditor(_MODE_LABELS)),
            max_height_px=FormField("Resolution", ChoiceEditor(resolutions)),
            max_fps=FormField("Frame rate", frame_rate_editor),
            max_kbps=FormField("Max bitrate", bitrate_editor),
            recording=FormField("Record on board", ChoiceEditor({False: "Off", True: "On"})),
        )
        self.receiver_form = Form(
            self._update_receiver,
            rtsp_url=FormField("RTSP URL", TextEditor("The drone's own")),
            transport=FormField("Protocol", ChoiceEditor(_TRANSPORT_LABELS)),
        )
        self.stream_url_label = PlainTextLabel(style="muted", wrap=True)
        self.video_view = VideoView()
        self.gimbal_controls = GimbalControls(app_state)
        self.video_view.clicked.connect(self.gimbal_controls.track_target)
        self.stream_status_label = PlainTextLabel(style="muted", wrap=True)
        self.record_button = create_button("Record", self.toggle_recording, checkable=True)
        self.compare_button = create_button("Measure", self.refresh, checkable=True)
        self.compare_button.setToolTip("The drone also encodes every frame whole, while you watch")
        self.compare_button.setChecked(True)
        curves = {"Full frame": theme.WARNING, "ROI video": theme.ACCENT}
        self.bitrate_chart = LineChart("Mbit/s", curves)
        self.bitrate_metrics = MetricsPanel("ROI video", "Full frame")
        self.savings_metrics = MetricsPanel("Saving", "Link capacity")

        roi = create_card(
            "ROI settings",
            self.roi_form,
            PlainTextLabel("Classes", "muted"),
            (self.class_list, 1),
            self.detector_status_label,
        )
        stream = create_card(
            "Stream settings", self.stream_form, self.receiver_form, self.stream_url_label
        )
        snapshot = create_button("Snapshot", self.save_snapshot)
        controls = create_row((self.stream_status_label, 1), snapshot, self.record_button)
        metrics = create_column(
            self.bitrate_metrics, self.savings_metrics, None, create_row(self.compare_button, None)
        )
        self.bitrate_metrics.setFixedWidth(256)
        comparison = create_row(metrics, (self.bitrate_chart, 1))
        bandwidth = create_card("Bandwidth comparison", comparison)
        bandwidth.setMaximumHeight(240)
        display = create_card("", (self.video_view, 1), controls, self.gimbal_controls)
        content = create_column((display, 4), (bandwidth, 1))
        self.setLayout(create_row(create_sidebar((roi, 1), stream), (content, 1)))
        app_state.drones_changed.connect(self._show_selected_drone)
        self._show_selected_drone()

    def refresh(self) -> None:
        drone = self.app_state.selected_drone
        is_comparing = self.isVisible() and self.compare_button.isChecked()
        for other in self.app_state.drones:
            other.is_comparison_enabled = is_comparing and other is drone
        self.video_view.update()
        self.gimbal_controls.refresh()
        self.receiver_form.setEnabled(bool(drone))
        self._show_detector(drone, drone.detector_watcher.value if drone else None)
        self._show_streamer(drone, drone.streamer_watcher.value if drone else None)
        self.record_button.setChecked(bool(drone and drone.video_receiver.recording_path))
        history = drone.streamer_watcher.history if drone else []
        self.bitrate_chart.set_series(
            build_time_series(history, lambda s: s.comparison.full_frame_bps / 1e6 or math.nan),
            build_time_series(history, lambda s: s.bitrate_bps / 1e6),
        )

    def hideEvent(self, event: Any) -> None:
        for drone in self.app_state.drones:
            drone.is_comparison_enabled = False

    def save_snapshot(self) -> None:
        drone = self.app_state.selected_drone
        if not drone or not (frame := drone.video_receiver.latest_frame):
            raise WinglineError("cannot save a snapshot: no frame has been received")
        self.app_state.disk_worker.submit(
            lambda: _save_png(frame, self._build_capture_path(drone, ".png")),
            lambda path: self.app_state.show_info(f"Saved {path}"),
        )

    def toggle_recording(self) -> None:
        if not (drone := self.app_state.selected_drone) or not drone.video_receiver.latest_frame:
            raise WinglineError("cannot record: no frame has been received")

        def start_or_stop() -> str:
            if path := drone.video_receiver.stop_recording():
                return f"Saved {path}"
            drone.video_receiver.start_recording(self._build_capture_path(drone, ".mkv"))
            return f"Recording to {drone.video_receiver.recording_path}"

        self.app_state.disk_worker.submit(start_or_stop, self.app_state.show_info)

    def _build_capture_path(self, drone: RemoteDrone, suffix: str) -> Path:
        directory = Path(self.app_state.preferences.current.captures).expanduser()
        stem = re.sub(r"\W+", "-", f"{drone.name} {datetime.now():%Y%m%d %H%M%S}").strip("-")
        paths = (directory / f"{stem}{f'-{n}' * (n > 1)}{suffix}" for n in count(1))
        return next(path for path in paths if not path.exists())

    def _show_selected_drone(self) -> None:
        self.video_view.set_drone(self.app_state.selected_drone)
        self._show_receiver_config()
        self._invalidate_forms()

    def _show_receiver_config(self) -> None:
        config = dict(drone.config) if (drone := self.app_state.selected_drone) else {}
        self.receiver_form.set_values(config | {"rtsp_url": redact_url(config.get("rtsp_url", ""))})

    def _invalidate_forms(self) -> None:
        """Make the next refresh display the drone's actual settings."""
        self.roi_form.invalidate_cache()
        self.stream_form.invalidate_cache()
        self._displayed_classes = None

    def _update_detector(self, **change: Any) -> None:
        self.app_state.send_command(
            lambda drone: drone.detector_client.update(**change), on_error=self._invalidate_forms
        )

    def _update_streamer(self, key: str, value: Any) -> None:
        change: dict[str, Any] = {key: 0 if value is None else value}
        if key == "max_kbps":
            change = {"max_bitrate_bps": 1000 * (value or 0)}
        if key == "camera":
            self.stream_form.editors["camera"].set_value(redact_url(value))
        self.app_state.send_command(
            lambda drone: drone.streamer_client.configure(**change), on_error=self._invalidate_forms
        )

    def _update_receiver(self, key: str, value: str) -> None:
        if drone := self.app_state.selected_drone:
            self.app_state.update_drone(drone, **{key: value})
            self._show_receiver_config()

    def _update_classes(self) -> None:
        names = [item.text() for item in self._list_class_items() if item.checkState()]
        if not names:
            self._invalidate_forms()
            raise InputError("select at least one class")
        self._update_detector(classes=names)

    def _show_detector(self, drone: RemoteDrone | None, status: DetectorStatus | None) -> None:
        self.roi_form.setEnabled(bool(status))
        self.class_list.setEnabled(bool(status))
        if not status:
            error_message = drone.detector_watcher.error_message if drone else ""
            self.detector_status_label.set_text(error_message, theme.WARNING)
            return
        speed = f"{status.frames_per_s:.0f} frames/s, {status.frame_age_ms:.0f} ms behind"
        self.detector_status_label.set_text(f"{status.backend}: {speed}")
        self.roi_form.set_options("model", {name: name for name in status.models})
        values = {key: getattr(status.settings, key) for key in self.roi_form.editors}
        self.roi_form.sync_values(values)
        available, enabled = classes = list(status.class_names), set(status.settings.classes.names)
        if classes != self._displayed_classes:
            self._displayed_classes = classes
            with QSignalBlocker(self.class_list):
                if available != [item.text() for item in self._list_class_items()]:
                    self.class_list.clear()
                    self.class_list.addItems(available)
                for item in self._list_class_items():
                    is_checked = item.text() in enabled or "all" in enabled
                    item.setCheckState(Qt.Checked if is_checked else Qt.Unchecked)

    def _list_class_items(self) -> list[QListWidgetItem]:
        return list(filter(None, map(self.class_list.item, range(self.class_list.count()))))

    def _show_streamer(self, drone: RemoteDrone | None, status: StreamerStatus | None) -> None:
        self.stream_form.setEnabled(bool(status))
        link = drone.link_watcher.value if drone else None
        capacity = format_bitrate(link.capacity_bps) if link and link.capacity_bps else None
        if not drone or not status:
            error_message = drone.streamer_watcher.error_message if drone else ""
            self.stream_url_label.set_text(error_message, theme.WARNING)
            self.stream_status_label.set_text("")
            self.bitrate_metrics.set_values()
            self.savings_metrics.set_values(None, capacity)
            return
        settings = status.settings
        values = {key: getattr(settings, key) for key in _PLAIN_STREAM_SETTINGS}
        values |= {
            "mode": _MODE_NAMES.get(settings.mode),
            "max_kbps": settings.max_bitrate_bps / 1000,
        }
        self.stream_form.sync_values(values)
        self.stream_url_label.set_text(redact_url(drone.rtsp_url))
        error_message = status.camera_problem or drone.video_receiver.error_message
        error_message = error_message or status.recording_problem
        warning = error_message or _DEGRADATION_LABELS.get(status.rung)
        summary = (
            f"{status.width_px}\N{MULTIPLICATION SIGN}{status.height_px}   "
            f"{status.sent_fps:.0f} frames/s   {status.codec.upper()}   {status.targets} in view"
        )
        self.stream_status_label.set_text(warning or summary, theme.WARNING if warning else "")
        full_bps, saving = status.comparison.full_frame_bps, status.comparison.saving_fraction
        full_text = format_bitrate(full_bps) if full_bps else None
        self.bitrate_metrics.set_values(format_bitrate(status.bitrate_bps), full_text)
        self.savings_metrics.set_values(f"{saving:.0%}" if full_bps else None, capacity)


def _save_png(frame: ReceivedFrame, path: Path) -> Path:
    _, png = cv2.imencode(".png", frame.video_frame.to_ndarray(format="bgr24"))
    with write_atomically(path) as temp_path:
        temp_path.write_bytes(png.data)
    return path
