"""Flight commands and the live tabs, against two virtual drones' real services."""

import json
from xml.etree import ElementTree

import av
import cv2
import pytest
from PyQt5.QtCore import Qt
from PyQt5.QtTest import QTest
from PyQt5.QtWidgets import QPlainTextEdit

from wingline.client.fleet import FleetClient
from wingline.link.fleet_budget import VideoPriority
from wingline.runtime.rehearsal import RehearsalOptions, rehearsing
from wingline.video.frame_metadata import EncodingMode

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def rehearsal(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # The flight service needs them, and each test has its own data directory.
        patch.setenv("WINGLINE_CREDENTIALS", str(tmp_path_factory.mktemp("credentials")))
        with rehearsing(drones=2, options=RehearsalOptions(is_manual=True)) as running:
            yield running


@pytest.fixture
def gui(open_station, rehearsal):
    """Return a station whose drones are flying. The first to be opened starts them."""
    driver = open_station(rehearsal.addresses)
    drones = driver.window.app_state.drones
    driver.wait_until(lambda: all(d.video_receiver.latest_frame and d.trail for d in drones))
    if not drones[0].execution.phase:
        mission_tab = driver.window.mission_tab
        mission_tab.files.open_files(
            [rehearsal.scene_path], flight_directory=rehearsal.flight_directory
        )
        driver.wait_until(lambda: mission_tab.flight_panel.flight)
        with driver.respond_to_dialogs("Take off when armed"):
            driver.click_button("Start")
            driver.wait_until(lambda: not driver.window.flight_commands.pending_start)
            assert driver.window.message_label.text() == "Started drone-1, drone-2"
        driver.wait_until(lambda: drones[0].telemetry.height_above_home_m > 20, timeout_s=120)
    return driver


def test_sightings_are_listed_renamed_and_exported(gui, tmp_path):
    tab = gui.select_tab("Sightings")
    [located, *_] = gui.wait_until(lambda: [s for s in tab.gallery.sightings if s.position])
    tab.select_sighting(located.id)
    assert "±" in tab.details.label.text()
    gui.set_field_value("Name", "<b>van</b>")
    for scope, name in {"all": "seen.geojson", "selected": "seen.cot"}.items():
        tab.editors["Sightings to export"].set_value(scope)
        with gui.respond_to_dialogs(tmp_path / name):
            gui.click_button("Export…")
        gui.wait_for_message(name)
    features = json.loads((tmp_path / "seen.geojson").read_text())["features"]
    [van] = [feature for feature in features if feature["properties"]["name"] == "<b>van</b>"]
    assert van["geometry"]["coordinates"] == pytest.approx([10, 54], abs=0.02)
    contacts = ElementTree.parse(tmp_path / "seen.cot").iter("contact")
    assert [contact.get("callsign") for contact in contacts] == ["<b>van</b>"]


def test_a_click_on_a_box_makes_the_gimbal_follow_it(gui):
    tab, drone = gui.select_tab("Video"), gui.window.app_state.selected_drone
    gui.click_button("Track with camera")

    def is_followed():  # A target may be lost between the frame and the command.
        if (
            len(boxes := tab.video_view.compute_boxes_px(drone.video_receiver.latest_frame))
            and not drone.command_worker.pending_count
        ):
            gui.click_at(tab.video_view, boxes[0].reshape(2, 2).mean(axis=0))
        return drone.last_status.gimbal.state == "following"

    gui.wait_until(is_followed)
    gui.set_field_value("Tilt", -80)
    gui.click_button("Aim camera")
    gui.wait_until(lambda: tab.gimbal_controls.status_label.text().startswith("Camera aimed"))
    gui.wait_until(lambda: abs(drone.last_status.gimbal.angles.pitch_deg + 80) < 4)
    gui.click_button("Give camera to pilot")
    gui.wait_until(lambda: drone.last_status.gimbal.state == "free")


@pytest.fixture
def video_tab(gui, drone):
    tab = gui.select_tab("Video")
    gui.wait_until(lambda: drone.streamer_watcher.value and drone.detector_watcher.value)
    return tab


@pytest.fixture
def drone(gui):
    return gui.window.app_state.selected_drone


def test_the_enlarged_video_has_priority_and_shows_its_saving(gui):
    tile = gui.window.flight_tab.tiles[1]
    receivers = [drone.video_receiver for drone in gui.window.app_state.drones]
    gui.click_at(tile, (20, 20))
    gui.window.refresh()
    assert VideoPriority.WATCHED not in [receiver.priority for receiver in receivers]
    QTest.mouseDClick(tile, Qt.LeftButton)
    assert [receiver.priority is VideoPriority.WATCHED for receiver in receivers] == [False, True]
    tab = gui.window.video_tab
    gui.wait_until(lambda: tab.savings_metrics.labels["Saving"].text().endswith("%"))
    gui.wait_until(
        lambda: all((curve[:, 1] > 0).any() for curve in tab.bitrate_chart.series.values())
    )


def test_settings_are_applied_or_rejected(gui, video_tab, drone, tmp_path):
    gui.set_field_value("Smallest target", 9)
    gui.wait_until(lambda: drone.detector_watcher.value.settings.min_size_px == 9)
    QTest.keyClick(video_tab.class_list, Qt.Key_Down)
    QTest.keyClick(video_tab.class_list, Qt.Key_Space)
    gui.wait_for_message("select at least one class")
    gui.set_field_value("Camera address", tmp_path)
    gui.wait_for_message("a camera is an rtsp:// URL")
    gui.wait_until(lambda: not gui.find_field("Camera address").text())


def test_stream_settings_apply_to_snapshots_and_recordings(gui, video_tab, drone, tmp_path):
    gui.set_field_value("Protocol", "TCP only")
    gui.wait_until(
        lambda: [viewer.protocol for viewer in drone.streamer_watcher.value.viewers] == ["SRTP"]
    )
    gui.set_field_value("Video encoding", "Fusion")
    gui.set_field_value("Resolution", "240p")
    gui.set_field_value("Frame rate", 5)
    gui.wait_until(
        lambda: (
            drone.video_receiver.latest_frame.video_frame.height == 240
            and drone.streamer_watcher.value.settings.max_fps
        )
    )
    assert drone.video_receiver.latest_frame.metadata.mode is EncodingMode.FUSION

    gui.press_keys("Ctrl+P")
    [snapshot_path] = gui.wait_until(lambda: list(tmp_path.glob("drone-1-*.png")))
    assert cv2.imread(str(snapshot_path)).shape[0] == 240
    gui.click_button("Record")
    gui.wait_for_message("Recording to")
    first = drone.video_receiver.latest_frame
    gui.wait_until(
        lambda: (
            drone.video_receiver.latest_frame.expected_arrival_s > first.expected_arrival_s + 0.5
        )
    )
    gui.press_keys("Ctrl+R")
    gui.wait_until(lambda: gui.window.message_label.text().startswith("Saved"))
    with av.open(next(tmp_path.glob("*.mkv"))) as recording:
        assert len(list(recording.decode(video=0))) >= 2


def test_link_tests_draw_a_curve_and_can_be_stopped(gui):
    tab = gui.select_tab("Link test")
    gui.set_field_value("Duration", 60)
    gui.set_field_value("Bitrate", 2)
    gui.click_button("Start test")
    gui.wait_until(lambda: any(1 < rate < 3 for _, rate in tab.bandwidth_chart.series["Test"]))
    gui.click_button("Stop")
    gui.set_field_value("Protocol", "UDP")
    gui.set_field_value("Duration", 0.5)
    gui.click_button("Start test")
    [result] = gui.wait_until(lambda: tab.results_table.rows)
    assert result[2] == "UDP down" and result[5].endswith("%")
    gui.wait_until(lambda: len(tab.latency_chart.series["Round trip"]))


def test_video_is_marked_stale_during_a_restart(gui, rehearsal):
    tile = gui.window.flight_tab.tiles[1]
    gui.click_at(tile, (20, 20))
    tab = gui.select_tab("Drones and pairing")
    assert tab.name_label.text() == "drone-2"
    with gui.respond_to_dialogs("Restart"):
        gui.click_button("Restart")
    gui.wait_until(lambda: tile.video_view.warning_text.startswith("NOT LIVE: "))
    gui.wait_until(lambda: not tile.video_view.warning_text)
    gui.wait_until(lambda: tab.table.rows[1][2:] == ["up"] * 4)
    with FleetClient(rehearsal.addresses["drone-2"]) as fleet:
        gui.wait_until(lambda: any(service.restarts for service in fleet.status().services))
    gui.click_button("Show log")
    assert "restart" in gui.wait_until(lambda: tab.findChild(QPlainTextEdit)).toPlainText()


def test_each_flight_command_is_sent_after_its_confirmation(gui):
    """It ends the flight, so it is the module's last test."""
    app_state = gui.window.app_state
    for button, choice, expected_phases in (
        ("Land", "Cancel", ["flying", "flying"]),
        ("Hold", "Hold all 2", ["holding", "holding"]),
        ("Resume", "Resume all 2", ["flying", "flying"]),
        ("Return", "Return only drone-1", ["returning", "flying"]),
    ):
        with gui.respond_to_dialogs(choice):
            gui.click_button(button)
        gui.wait_until(
            lambda expected=expected_phases: (
                [d.execution.phase for d in app_state.drones] == expected
            )
        )
    with gui.respond_to_dialogs("Land all 2"):
        gui.press_keys("Ctrl+L")
    gui.wait_for_message("Land: accepted by 2 of 2")
    gui.wait_until(lambda: app_state.drones[1].execution.reason == "commanded")
    commands = [e.text for e in app_state.get_incident().list_events() if e.type == "command"]
    assert commands[-4:] == ["Hold all 2", "Resume all 2", "Return only drone-1", "Land all 2"]
