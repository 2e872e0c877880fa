"""Fixtures: an X server, the station's window, and real services."""

import socket
import subprocess
from contextlib import ExitStack, closing

import pytest
from PyQt5 import sip

from tests.services.roi_streamer.harness import run_service_in_thread
from tests.station.fake_drone import FakeDrone
from tests.station.gui_driver import GuiDriver
from tests.support import require_program
from wingline.services import planner
from wingline.station import sound
from wingline.station.app import create_application
from wingline.station.preferences import PreferencesStore
from wingline.station.window import MainWindow
from wingline.station.workers import wait_for_threads


@pytest.fixture(scope="session")
def display_environment():
    """Yield the variables that select Xvfb. It exits after Qt, which cannot outlive it."""
    options = "-displayfd", "1", "-screen", "0", "1920x1080x24", "-terminate"
    command = [require_program("Xvfb"), *options]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    with server.stdout:
        yield {"DISPLAY": f":{int(server.stdout.readline())}", "QT_QPA_PLATFORM": "xcb"}


@pytest.fixture(scope="session")
def qapp(display_environment):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {**display_environment, "QT_QPA_PLATFORMTHEME": "none"}.items():
            patch.setenv(name, value)
        return create_application()


@pytest.fixture(scope="session")
def unreachable_address():
    """Yield an address that is bound but not listening."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound_socket.getsockname()[1]}"


@pytest.fixture(scope="module")
def planner_address():
    with run_service_in_thread(planner, planner_port=0, required_arrival_rate=0) as ports:
        yield f"127.0.0.1:{ports['planner_port']}"


@pytest.fixture
def played_tones(monkeypatch):
    """Record the tones, so that the tests are silent."""
    tones = []
    monkeypatch.setattr(sound, "play_tone", tones.append)
    return tones


@pytest.fixture
def start_fake_drones():
    with ExitStack() as stack:
        yield lambda count: [stack.enter_context(closing(FakeDrone(i))) for i in range(count)]


@pytest.fixture
def open_station(qtbot, tmp_path, unreachable_address, played_tones):
    """Yield a function that opens a window and returns its `GuiDriver`."""
    windows = []

    def open_window(drones=None, path=None, incident_options=None, **settings):
        preferences = PreferencesStore(path)
        defaults = {
            "planner": unreachable_address,
            "trainer": unreachable_address,
            "captures": str(tmp_path),
            "drones": [],
        }
        configs = [{"name": name, "address": address} for name, address in (drones or {}).items()]
        if not path or not path.exists() or preferences.load_error:
            preferences.update(**defaults | {"drones": configs} | settings)
        windows.append(window := MainWindow(preferences, incident_options))
        with qtbot.waitActive(window, timeout=30_000):
            window.show()
            window.activateWindow()
        return GuiDriver(qtbot, window)

    yield open_window
    for window in reversed(windows):
        window.close_without_confirmation()
    wait_for_threads(timeout_s=0)
    for window in windows:
        sip.delete(window)
