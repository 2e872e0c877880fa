"""The station and a drone that listens beyond loopback."""

import pytest
from PyQt5.QtWidgets import QLabel, QLineEdit

from tests.services.roi_streamer.harness import run_streamer, write_clip
from wingline.transport.credentials import ensure_local_credentials
from wingline.transport.embedded_bus import run_embedded_bus

pytestmark = pytest.mark.slow


def test_a_code_pairs_a_drone_and_no_secret_is_displayed(
    open_station, tmp_path, monkeypatch, unreachable_address
):
    monkeypatch.setenv("WINGLINE_CREDENTIALS", str(tmp_path / "drone"))
    clip, code = str(write_clip(tmp_path / "clip.mp4")), ensure_local_credentials().pairing_code
    with (
        run_embedded_bus() as url,
        run_streamer(tmp_path, source=clip, redis_url=url, host="0.0.0.0") as streamer,
    ):
        monkeypatch.delenv("WINGLINE_CREDENTIALS")
        gui = open_station({"north": (address := streamer.client.address)})
        [drone] = gui.window.app_state.drones
        gui.select_tab("Video")
        gui.set_field_value("RTSP URL", f"{streamer.rtsp}/roi")
        gui.wait_until(
            lambda: (
                "not paired" in drone.video_receiver.error_message
                and "not paired" in drone.status_watcher.error_message
            )
        )

        gui.select_tab("Drones and pairing")
        gui.set_field_value("Address", address)
        for entered_code, expected_message in (
            (ensure_local_credentials().pairing_code, "not the code"),
            (code, "Paired"),
        ):
            gui.set_field_value("Pairing code", entered_code)
            assert entered_code not in gui.find_field("Pairing code").displayText()
            gui.click_button("Add")
            gui.wait_for_message(expected_message)
        assert gui.window.app_state.drones == [drone]
        gui.wait_until(lambda: drone.video_receiver.latest_frame)

        gui.select_tab("Video")
        gui.set_field_value("RTSP URL", f"rtsp://admin:hush@{unreachable_address}/live")
        gui.wait_until(lambda: unreachable_address in drone.video_receiver.error_message)
        texts = [widget.text() for widget in gui.window.findChildren((QLabel, QLineEdit))]
        assert "hush" in drone.rtsp_url and "hush" not in str(
            [*texts, drone.video_receiver.error_message]
        )
