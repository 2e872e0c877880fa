"""The Link test tab, with live charts of bandwidth and latency."""

import math
import time
from collections import deque
from datetime import datetime
from functools import partial
from typing import Any

from PyQt5.QtWidgets import QProgressBar

from wingline.client.probe import ProbeClient
from wingline.errors import InputError
from wingline.link.probe_client import LinkReport
from wingline.link.transfers import LinkTest, TransferProgress
from wingline.settings import convert_validation_errors
from wingline.station.app_state import AppState, StationTab
from wingline.station.widgets import theme
from wingline.station.widgets.charts import LineChart, build_time_series
from wingline.station.widgets.controls import (
    MISSING_VALUE_TEXT,
    KeyedTable,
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

_SAMPLE_INTERVAL_S = 0.45
_HINT = (
    "A test competes with the video. The automatic bitrate is unlimited for TCP, and 1 Mbit/s "
    "for UDP."
)


class LinkTab(StationTab):
    shows_drone_details = True

    def __init__(self, app_state: AppState) -> None:
        super().__init__(app_state)
        self._worker = app_state.create_worker()
        self._progress: TransferProgress | None = None
        self._started_s = 0.0
        self._last_sample = (0.0, 0)
        self._rates_bps: deque[tuple[float, float]] = deque(maxlen=600)
        self._results: dict[int, list[str]] = {}
        self.server_form = Form(address=FormField("Probe", TextEditor("The selected drone's")))
        self.client_form = Form(
            udp=FormField("Protocol", ChoiceEditor({False: "TCP", True: "UDP"})),
            uplink=FormField(
                "Direction", ChoiceEditor({False: "Down, as the video", True: "Up, to the drone"})
            ),
            duration_s=FormField("Duration", NumberEditor(0.1, 60, "s", decimals=1)),
            mbps=FormField(
                "Bitrate", NumberEditor(0, 1000, "Mbit/s", decimals=2, none_text="Automatic")
            ),
            packet_bytes=FormField(
                "Packet size", NumberEditor(63, 65_000, "bytes", none_text="Automatic")
            ),
        )
        test = app_state.preferences.current.link_test
        self.client_form.set_values(dict(test) | {"mbps": (test.bitrate_bps or 0) / 1e6})
        self.start_button = create_button("Start test", self.start_test, "primary")
        self.stop_button = create_button("Stop", self.cancel_tasks)
        self.progress_bar = QProgressBar()
        self.progress_bar.setTextVisible(False)
        self.error_label = PlainTextLabel(style="muted", wrap=True)
        self.link_metrics = MetricsPanel("Capacity", "Round trip", "Jitter", "Loss", "Video")
        self.bandwidth_chart = LineChart("Mbit/s", {"Test": theme.SUCCESS, "Video": theme.ACCENT})
        self.capacity_chart = LineChart("Mbit/s", {"Estimate": theme.WARNING})
        self.latency_chart = LineChart("ms", {"Round trip": theme.ACCENT, "Jitter": theme.WARNING})
        self.results_table = KeyedTable(
            Time=2, Server=4, Test=3, Received=3, Sent=3, Loss=2, Jitter=2, Round_trip=3
        )

        buttons = create_row((self.start_button, 1), self.stop_button)
        hint = PlainTextLabel(_HINT, "muted", wrap=True)
        sidebar = create_sidebar(
            create_card("Server", self.server_form, self.error_label),
            create_card("Client", self.client_form, buttons, self.progress_bar, hint),
            None,
        )
        charts = create_row(
            (create_card("Capacity", self.capacity_chart), 1),
            (create_card("Latency", self.latency_chart), 1),
        )
        content = create_column(
            create_card("The link now", self.link_metrics),
            (create_card("Bandwidth", self.bandwidth_chart), 3),
            (charts, 3),
            (create_card("Results", self.results_table), 2),
        )
        self.setLayout(create_row(sidebar, (content, 1)))

    def start_test(self) -> None:
        values = self.client_form.get_values()
        with convert_validation_errors("link test"):
            test = LinkTest(bitrate_bps=1e6 * (values.pop("mbps") or 0) or None, **values)
        drone, address = self.app_state.selected_drone, self.server_form.get_values()["address"]
        if not address and not drone:
            raise InputError("the probe address is empty: enter one, or add a drone")
        client = ProbeClient(address or (drone.get_service_address("probe") if drone else ""))
        self.app_state.update_preferences(link_test=test)
        self._progress = progress = TransferProgress()
        self._started_s = time.monotonic()
        self._last_sample = (self._started_s, 0)

        def run_test() -> LinkReport:
            with client:
                return client.test(test, progress)

        def report_error(error_message: str) -> None:
            self._finish_test()
            if not progress.cancelled.is_set():
                self.app_state.show_error(error_message)

        self._worker.submit(run_test, partial(self._add_result, client.address), report_error)
        self.refresh()

    def cancel_tasks(self) -> None:
        if self._progress:
            self._progress.cancelled.set()

    def refresh(self) -> None:
        self.start_button.setEnabled(not self._progress)
        self.stop_button.setEnabled(bool(self._progress))
        self._sample_progress()
        drone = self.app_state.selected_drone
        link = drone.link_watcher.value if drone else None
        video = drone.streamer_watcher.value if drone else None
        self.error_label.set_text(drone.link_watcher.error_message if drone else "", theme.WARNING)
        self.error_label.setVisible(bool(self.error_label.text()))
        self.link_metrics.set_values(
            format_bitrate(link.capacity_bps) if link and link.capacity_bps else None,
            *(_format_quality(link)[::-1] if link else [None] * 3),
            format_bitrate(video.bitrate_bps) if video else None,
        )
        link_history = drone.link_watcher.history if drone else []
        video_history = drone.streamer_watcher.history if drone else []
        self.bandwidth_chart.set_series(
            build_time_series(self._rates_bps, lambda rate_bps: rate_bps / 1e6),
            build_time_series(video_history, lambda status: status.bitrate_bps / 1e6),
        )
        self.capacity_chart.set_series(
            build_time_series(link_history, lambda link: link.capacity_bps / 1e6 or math.nan)
        )
        self.latency_chart.set_series(
            build_time_series(link_history, lambda estimate: estimate.round_trip_ms),
            build_time_series(link_history, lambda estimate: estimate.jitter_ms),
        )

    def _sample_progress(self) -> None:
        now_s, (last_s, last_bytes) = time.monotonic(), self._last_sample
        duration_s = self.app_state.preferences.current.link_test.duration_s
        fraction = (now_s - self._started_s) / duration_s
        self.progress_bar.setValue(round(100 * min(fraction, 1)) if self._progress else 0)
        if self._progress and now_s - last_s > _SAMPLE_INTERVAL_S and fraction <= 1:
            payload_bytes = self._progress.payload_bytes
            self._last_sample = now_s, payload_bytes
            self._rates_bps.append((now_s, 8 * (payload_bytes - last_bytes) / (now_s - last_s)))

    def _finish_test(self) -> None:
        self._progress = None
        self._rates_bps.append((time.monotonic(), math.nan))

    def _add_result(self, address: str, report: LinkReport) -> None:
        self._finish_test()
        self._results[len(self._results)] = [
            f"{datetime.now():%H:%M:%S}",
            address,
            f"{'UDP' if report.udp else 'TCP'} {'up' if report.uplink else 'down'}",
            format_bitrate(report.received_bps),
            format_bitrate(report.sent_bps) if report.sent_bps else MISSING_VALUE_TEXT,
            *_format_quality(report),
        ]
        self.results_table.set_rows(dict(reversed(self._results.items())))


def _format_quality(result: Any) -> list[str]:
    """Format the loss, jitter and round-trip time. A TCP test cannot measure the first two."""
    is_tcp = result.loss_fraction is None
    return [
        MISSING_VALUE_TEXT if is_tcp else f"{result.loss_fraction:.1%}",
        MISSING_VALUE_TEXT if is_tcp else f"{result.jitter_ms:.2f} ms",
        f"{result.round_trip_ms:.2f} ms",
    ]
