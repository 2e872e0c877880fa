"""The Flight tab and the alerts, with drones whose statuses the tests set."""

import math
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest

from wingline.geo.points import GeoPoint
from wingline.station import drone as drone_module
from wingline.station import sound
from wingline.station.alerts import CLEAR_DELAY_S, AlertMonitor, Severity
from wingline.station.tabs.flight import compute_wall_layout
from wingline.v1.fleet_pb2 import DroneStatus


def open_flight_tab(open_station, fakes):
    gui = open_station({fake.name: fake.address for fake in fakes})
    tab = gui.window.flight_tab
    gui.wait_until(lambda: len(tab.map_view.markers) == len(fakes))
    return gui, tab


@pytest.mark.slow
def test_sixteen_drones_fit_beside_the_map_with_their_telemetry(open_station, start_fake_drones):
    fakes = start_fake_drones(16)
    fakes[1].status.flight.ClearField("execution")
    gui, tab = open_flight_tab(open_station, fakes)
    gui.wait_until(lambda: all("80%" in tile.accessibleDescription() for tile in tab.tiles))
    planned, manual = ([readout.text for readout in tile.readouts[:5]] for tile in tab.tiles[:2])
    assert planned == ["OFFBOARD", "Flying 35%", "Batt 80%", "GNSS 3D 16", "AGL 45 m"]
    assert (manual[1], manual[4]) == ("Airborne, no plan", "Pad +52 m")
    rects = [widget.geometry() for widget in (tab.map_view, tab.gallery.parent(), *tab.tiles)]
    assert gui.window.width() == 1366 and tab.map_view.width() > 500
    assert all(map(tab.rect().contains, rects))
    assert not any(first.intersects(second) for first, second in combinations(rects, 2))


@pytest.mark.parametrize("size_px", [(1350, 560), (1350, 660), (1904, 970)])
def test_every_drone_count_leaves_space_for_the_map_and_the_text(size_px):
    for count in range(1, 17):
        layout = compute_wall_layout(count, *size_px)
        assert layout.column_count * layout.tile_width_px <= 0.6 * size_px[0]
        assert layout.tile_width_px >= 186
        assert layout.height_px / math.ceil(count / layout.column_count) >= 135


@pytest.mark.slow
def test_a_lost_drone_raises_an_alert_and_keeps_its_position(
    open_station, start_fake_drones, played_tones, monkeypatch
):
    [fake] = start_fake_drones(1)
    gui, tab = open_flight_tab(open_station, [fake])
    gui.trigger_menu_item("MGRS")
    fake.is_reachable = False
    gui.wait_until(lambda: tab.tiles[0].drone.status_watcher.error_message)
    monkeypatch.setattr(drone_module, "LINK_TIMEOUT_S", 0.5)
    banner = gui.window.alert_banner
    gui.wait_until(lambda: "drone-1: link lost, last at 32U NE 65548 83984" in banner.label.text())
    gui.wait_until(lambda: sound.WARNING_TONE in played_tones)
    [marker] = tab.map_view.markers
    assert tuple(marker.trail_deg[-1]) == (10, 54) and marker.age_s > 0.5
    readouts = tab.tiles[0].readouts
    assert readouts.link.text.startswith("LOST 0:") and readouts.battery.text == "Batt 80%"
    incident = gui.window.app_state.get_incident()
    gui.wait_until(lambda: any("link lost" in event.text for event in incident.list_events()))
    gui.press_keys("F9")
    assert banner.isVisible() and not banner.label.property("is_new")

    fake.is_reachable = True
    monkeypatch.setattr(drone_module, "LINK_TIMEOUT_S", 600)
    with gui.respond_to_dialogs("Return drone-1"):
        gui.click_button("Return")
    gui.wait_until(lambda: "Return failed: flight control is off" in banner.label.text())
    assert banner.label.property("is_new")


def build_drone(execution=None, **telemetry):
    flight = {"telemetry": {"battery_fraction": 0.8, **telemetry}, "execution": execution or {}}
    status = DroneStatus(flight=flight)
    return SimpleNamespace(
        name="north",
        contact_age_s=0,
        is_connected=True,
        has_had_telemetry=True,
        may_be_airborne=not status.flight.telemetry.is_landed,
        last_status=status,
        last_position=SimpleNamespace(geo_point=GeoPoint(54, 10)),
        telemetry=status.flight.telemetry,
        execution=status.flight.execution,
        command_error_message="",
        flight_watcher=SimpleNamespace(error_message=""),
        video_receiver=SimpleNamespace(latest_frame=None),
    )


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({}, []),
        ({"battery_fraction": 0.1, "is_landed": True}, []),
        ({"execution": {"phase": "returning", "reason": "commanded"}}, []),
        ({"gnss_fix_type": 2}, ["no 3D GNSS fix"]),
        ({"execution": {"phase": "returning", "reason": "wind"}}, ["leaving the plan: wind"]),
        (
            {"execution": {"phase": "released", "reason": "RTL"}},
            ["under the pilot or a failsafe: RTL"],
        ),
        ({"execution": {"wait_reason": "obstacle"}}, ["stopped by an unmapped obstacle"]),
    ],
)
def test_each_condition_raises_its_alert(state, expected):
    raised = AlertMonitor(str).update_alerts([build_drone(**state)], 0)
    assert [alert.text for alert in raised] == expected


def test_an_alert_is_raised_once_per_severity_and_a_warning_waits_for_acknowledgement():
    monitor = AlertMonitor(str)

    def list_raised(now_s, fraction):
        raised = monitor.update_alerts([build_drone(battery_fraction=fraction)], now_s)
        return [alert.severity for alert in raised]

    assert list_raised(0, 0.3) == [Severity.CAUTION]
    monitor.acknowledge_all()
    assert list_raised(1, 0.31) == list_raised(2, 0.29) == []
    assert list_raised(3, 0.2) == [Severity.WARNING]
    assert list_raised(4 + CLEAR_DELAY_S, 0.9) == []
    assert [a.message for a in monitor.list_alerts()] == [
        "north: battery at reserve, 20% (cleared)"
    ]
    monitor.acknowledge_all()
    assert list_raised(20, 0.9) == monitor.list_alerts() == []


def test_a_tone_has_its_pitch_and_does_not_clip():
    samples = np.frombuffer(sound.synthesize_pcm(sound.Tone((880,), 0.1, 0.8)), np.int16)
    assert 10 * np.abs(np.fft.rfft(samples)).argmax() == 880
    assert np.abs(samples).max() == pytest.approx(0.8 * 2**15, rel=0.01)
