"""The Sightings tab: triage, hand-over, export, and reopening and replaying an incident."""

import csv
import socket
import time
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from PyQt5.QtCore import Qt
from PyQt5.QtTest import QTest
from PyQt5.QtWidgets import QApplication, QDialog

from tests.fleet import scenes
from tests.fleet.exports.incidents import add_target, populate_incident
from wingline.fleet.incident import Incident
from wingline.link.fleet_budget import VideoPriority
from wingline.station.incident_session import IncidentOptions
from wingline.station.triage import format_sighting_age, rank_sightings

pytestmark = pytest.mark.slow


@pytest.fixture
def incident_path(tmp_path):
    """Return an incident with 1-1 (confirmed), 2-1 (rejected), 3-1, and 4-1 (no position)."""
    with Incident(path := tmp_path / "search.incident", create=True) as incident:
        populate_incident(incident)
    return path


def wait_for_numbers(gui, *expected):
    gallery = gui.window.sightings_tab.gallery
    gui.wait_until(lambda: tuple(each.number for each in gallery.sightings) == expected)


def test_sightings_are_ranked_by_status_class_and_evidence(incident_path):
    with Incident(incident_path) as incident:
        base = replace(incident.get_sighting("3-1"), confidence=0.6)
    expected = [
        replace(base, status="confirmed", class_name="car", confidence=0.1),
        replace(base, drones=("north", "south")),
        replace(base, confidence=0.7),
        replace(base, last_seen_s=base.last_seen_s + 1),
        base,
        replace(base, class_name="car", confidence=0.99),
        replace(base, status="false", confidence=0.99),
    ]
    assert rank_sightings(reversed(expected)) == expected


def test_only_a_sighting_of_this_moment_is_in_view(incident_path):
    with Incident(incident_path) as incident:
        sighting = incident.get_sighting("3-1")
    past, present, future = (
        format_sighting_age(replace(sighting, last_seen_s=time.time() + offset_s))
        for offset_s in (-1800, 1, 1800)
    )
    assert past.endswith(" ago") and present == "in view" and future[-3] == ":"


def test_one_key_marks_a_sighting_and_the_filters_select(open_station, incident_path):
    gui = open_station(incident_options=IncidentOptions(incident_path))
    tab = gui.select_tab("Sightings")
    wait_for_numbers(gui, "1-1", "3-1", "4-1")
    gui.wait_until(lambda: tab.gallery.grab().toImage().pixelColor(72, 72).red() > 180)
    assert tab.gallery.selected_sighting.number == "3-1"
    gui.press_key(Qt.Key_X)
    assert tab.gallery.selected_sighting.number == "4-1"
    wait_for_numbers(gui, "1-1", "4-1")
    gui.press_key(Qt.Key_U)
    wait_for_numbers(gui, "1-1", "4-1", "3-1")  # The order is held while the keys are in use.
    gui.press_key(Qt.Key_C)
    gui.set_field_value("Add note", "<b>red</b> jacket")
    gui.wait_until(lambda: tab.details.label.text().endswith("<b>red</b> jacket"))
    gui.set_field_value("Status", "Any status")
    gui.set_field_value("Order", "Newest first")
    wait_for_numbers(gui, "4-1", "3-1", "2-1", "1-1")
    gui.set_field_value("Search", "JACKET")
    wait_for_numbers(gui, "3-1")

    with gui.respond_to_dialogs("Start"):
        gui.click_button("New incident")
    wait_for_numbers(gui)
    assert len(list(incident_path.parent.glob("*.incident"))) == 2
    with Incident(incident_path) as incident:
        sighting = incident.get_sighting("3-1")
    assert (sighting.status, sighting.note) == ("confirmed", "<b>red</b> jacket")


def test_a_sighting_is_sent_and_exported(open_station, incident_path, tmp_path):
    gui = open_station(incident_options=IncidentOptions(incident_path), coordinate_format="mgrs")
    tab = gui.select_tab("Sightings")
    wait_for_numbers(gui, "1-1", "3-1", "4-1")
    gui.click_at(tab.gallery.viewport(), (tab.gallery.compute_cell_rect(1).center().x(), 50))
    gui.press_key(Qt.Key_S)
    gui.click_button("Copy the text", tab.findChild(QDialog))
    title, reference, degrees, _ = QApplication.clipboard().text().splitlines()
    assert title == "Sighting 3-1: person, not reviewed" and reference.startswith("01H BD ")
    assert degrees.startswith("-32.999")

    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(60)
        gui.click_button("Send to team (S)")
        gui.find_field("TAK address").setText(f"udp://127.0.0.1:{receiver.getsockname()[1]}")
        gui.click_button("Send to TAK")
        event = ElementTree.fromstring(receiver.recv(2**16))
    assert event.find("detail/contact").get("callsign") == "person 3-1"
    gui.wait_until(lambda: "Sent to the ground team" in tab.details.label.text())

    tab.editors["Export format"].set_value(".csv")
    for scope, expected in {"all": "1234", "confirmed": "1", "selected": "3"}.items():
        tab.editors["Sightings to export"].set_value(scope)
        with gui.respond_to_dialogs(output_path := tmp_path / f"{scope}.csv"):
            gui.click_button("Export…")
        gui.wait_for_message(output_path.name)
        rows = csv.DictReader(output_path.read_text("utf-8-sig").splitlines())
        assert [row["number"] for row in rows] == [f"#{drone}-1" for drone in expected]


def test_an_old_incident_is_replayed_while_the_current_one_collects(open_station, incident_path):
    gui = open_station()
    with gui.respond_to_dialogs(incident_path):
        gui.press_keys("Ctrl+I")
    tab, app_state = gui.window.sightings_tab, gui.window.app_state
    wait_for_numbers(gui, "1-1", "3-1", "4-1")
    assert app_state.incident_session.is_in_memory
    assert tab.map_view.map_model.local_frame.origin.latitude_deg == pytest.approx(-33, abs=0.01)
    gui.wait_until(lambda: not tab.map_view.progress.searched_deg.is_empty)
    final_area = tab.map_view.progress.searched_deg.area

    gui.click_button("Replay")
    wait_for_numbers(gui)
    slider = tab.replay_panel.timeline.slider
    QTest.keyClick(slider, Qt.Key_End)
    wait_for_numbers(gui, "1-1", "3-1", "4-1")
    assert tab.map_view.progress.searched_deg.area == pytest.approx(final_area)
    slider.setValue(slider.pageStep() // 2)
    wait_for_numbers(gui, "1-1")
    assert [marker.name for marker in tab.map_view.markers] == ["drone-1"]
    assert 0.25 < tab.map_view.progress.searched_deg.area / final_area < 0.45
    assert tab.map_view.title.startswith("REPLAY")

    with gui.respond_to_dialogs("Collect into it"):
        gui.click_button("Collect into it")
    gui.wait_until(lambda: app_state.sighting_reader.latest.total_count == 4)


def test_a_new_sighting_is_announced_and_prioritizes_its_drone(
    open_station, unreachable_address, played_tones, monkeypatch
):
    gui = open_station({"drone-1": unreachable_address, "drone-2": unreachable_address})
    app_state = gui.window.app_state
    for number, age_s in ((1, 600), (2, 0)):
        monkeypatch.setattr(scenes, "START_S", time.time() - age_s - 10 * number)
        add_target(app_state.get_incident(), number, 50 * number)
    gui.wait_until(lambda: len(gui.window.flight_tab.gallery.sightings) == 2 and played_tones)
    priorities = [drone.video_receiver.priority for drone in app_state.drones]
    assert priorities == [VideoPriority.IDLE, VideoPriority.NEW_SIGHTING]
