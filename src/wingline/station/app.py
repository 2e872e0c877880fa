"""Application start-up and shutdown."""

import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
from PyQt5 import sip
from PyQt5.QtCore import QTimer
from PyQt5.QtWidgets import QApplication

from wingline.errors import WinglineError
from wingline.runtime.heap import freeze_heap
from wingline.station.incident_session import IncidentOptions
from wingline.station.preferences import PreferencesStore
from wingline.station.widgets.qt import Qt
from wingline.station.window import MainWindow
from wingline.station.workers import wait_for_threads

_log = logging.getLogger(__name__)


def create_application() -> QApplication:
    # With PyQt5 5.15.13, Qt crashes whenever it reads its arguments again, which it would do to
    # name each window and to respond to a session manager.
    os.environ["RESOURCE_NAME"] = "wingline"
    os.environ.pop("SESSION_MANAGER", None)
    QApplication.setAttribute(Qt.AA_EnableHighDpiScaling)
    QApplication.setApplicationName("Wingline")
    application = QApplication([])
    application.setStyle("Fusion")
    return application


@contextmanager
def open_main_window(
    preferences: PreferencesStore, incident_options: IncidentOptions | None = None
) -> Iterator[MainWindow]:
    """Yield the visible main window, with the process configured for low event-loop latency."""
    sys.setswitchinterval(0.0003)
    cv2.setNumThreads(1)
    application = create_application()
    window = MainWindow(preferences, incident_options)
    for tab in window.tabs.values():
        tab.grab()  # The first paint loads the tab's fonts and styles.
    freeze_heap()
    window.show()
    try:
        yield window
    finally:
        window.close_without_confirmation()
        # Order matters: threads that paint or signal, then the window, then the application.
        wait_for_threads()
        sip.delete(window)
        application.processEvents()


def run_station(
    preferences: PreferencesStore,
    files: Sequence[Path],
    flight_directory: Path | None,
    incident_options: IncidentOptions,
) -> None:
    """Open `files`, or else the previous files, and run until the window is closed."""
    display_variables = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    if sys.platform == "linux" and not any(map(os.environ.get, display_variables)):
        raise WinglineError("the station needs a display, and DISPLAY is not set")
    sys.excepthook = lambda error_type, error, traceback: _log.error(
        "%s: %s", error_type.__name__, error
    )
    with open_main_window(preferences, incident_options) as window:
        window.mission_tab.files.reopen_base_maps()
        if files:
            window.mission_tab.files.open_files(files, flight_directory=flight_directory)
            if not flight_directory:
                window.show_tab(window.mission_tab)
        else:
            window.mission_tab.files.reopen_last_files()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: QTimer.singleShot(0, QApplication.exit))
        QApplication.exec()
