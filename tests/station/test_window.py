"""The window with no service running, its settings, and the command."""

import os
import signal
import subprocess

import pytest
from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QFrame, QLabel

from tests.support import WINGLINE_COMMAND, run_wingline, wait_until

MARKUP = "<img src=x>&<b>a"

pytestmark = pytest.mark.slow


def test_every_tab_fits_a_small_screen_and_reports_unreachable_services(
    open_station, unreachable_address
):
    gui = open_station({"one": unreachable_address, "two": unreachable_address})
    window = gui.window
    expected_titles = ["Flight", "Video", "Sightings", "Mission"]
    for number, (title, tab) in enumerate(window.tabs.items(), 1):
        gui.press_keys(f"Ctrl+{number}")
        assert tab.isVisible()
        titles = [window.tab_bar.tabText(index) for index in range(window.tab_bar.count())]
        assert titles == [*dict.fromkeys([*expected_titles, title])]
        assert window.minimumSizeHint().width() <= 1300 and window.minimumSizeHint().height() <= 680
    gui.select_tab("Training")
    gui.wait_until(lambda: unreachable_address in window.training_tab.trainer_status_label.text())
    gui.select_tab("Video")
    gui.wait_until(lambda: unreachable_address in window.video_tab.video_view.warning_text)
    gui.press_keys("Ctrl+P")
    gui.wait_for_message("no frame has been received")


def test_the_sunlight_theme_reaches_every_tab(open_station):
    gui = open_station()

    def is_light(widget):
        return widget.grab().toImage().pixelColor(4, widget.height() // 2).value() > 128

    cards = [tab.findChild(QFrame, "card") for tab in gui.window.tabs.values()]
    widgets = [*cards, gui.window.flight_commands.buttons["Start"]]
    assert not any(map(is_light, widgets))
    gui.press_keys("F10")
    gui.wait_until(lambda: all(map(is_light, widgets)))


def test_drones_and_settings_persist(open_station, unreachable_address, tmp_path):
    path = tmp_path / "station.json"
    gui = open_station(path=path)
    gui.select_tab("Drones and pairing")
    for address, expected_message in (
        ("not an address", "is not an address"),
        (unreachable_address, ""),
    ):
        gui.set_field_value("Name", MARKUP)
        gui.set_field_value("Address", address)
        gui.click_button("Add")
        gui.wait_for_message(expected_message)

    def set_capture_directory(dialog):
        gui.find_field("Captures directory", dialog).setText("elsewhere")
        gui.click_button("OK", dialog)

    with gui.respond_to_dialogs(set_capture_directory):
        gui.press_keys("Ctrl+,")
    gui.trigger_menu_item("MGRS")
    gui.press_keys("F10")
    gui.select_tab("Link test")
    gui.press_keys("Ctrl+Q")
    gui.wait_until(
        lambda: not gui.window.isVisible() and not gui.window.app_state.disk_worker.pending_count
    )

    gui = open_station(path=path)
    assert (
        gui.window.link_tab.isVisible()
        and gui.window.app_state.preferences.current.captures == "elsewhere"
    )
    assert gui.window.app_state.preferences.current.coordinate_format == "mgrs"
    assert gui.window.grab().toImage().pixelColor(2, 200).lightness() > 200
    gui.select_tab("Drones and pairing")
    labels = [label for label in gui.window.findChildren(QLabel) if MARKUP in label.text()]
    assert labels and {label.textFormat() for label in labels} == {Qt.PlainText}
    gui.window.message_label.set_text("", tooltip=MARKUP)
    assert "<img" not in gui.window.message_label.toolTip()
    with gui.respond_to_dialogs("Remove"):
        gui.click_button("Remove from the station")
    assert not gui.window.flight_tab.tiles


def test_invalid_settings_are_reported_and_not_overwritten(open_station, tmp_path):
    (path := tmp_path / "station.json").write_text('{"format_version": 2}')
    gui = open_station(path=path)
    assert "format_version" in gui.window.message_label.text()
    gui.window.close_without_confirmation()
    gui.wait_until(lambda: not gui.window.app_state.disk_worker.pending_count)
    assert path.read_text() == '{"format_version": 2}'


def test_the_command_opens_a_mission_and_exits_on_sigterm(
    qapp, display_environment, unreachable_address, tmp_path
):
    (scene := tmp_path / "scene.yaml").write_text("drones: 2")
    settings = tmp_path / "wingline" / "station.json"
    options = [f"--{name}={unreachable_address}" for name in ("drone", "planner", "trainer")]
    environment = {**os.environ, **display_environment, "XDG_CONFIG_HOME": str(tmp_path)}
    command = [*WINGLINE_COMMAND, "station", *options, scene]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as window:
        try:
            wait_until(lambda: settings.exists() and "scene.yaml" in settings.read_text(), 120)
        finally:
            window.send_signal(signal.SIGTERM)
        assert "Traceback" not in window.communicate(timeout=30)[1]
    assert window.returncode == 0


def test_the_command_rejects_an_invalid_address():
    result = run_wingline("station", "--temporary", "--drone", "a=b c")
    assert result.returncode == 2 and "not an address" in result.stderr
