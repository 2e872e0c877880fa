"""The Training tab, against the real trainer and planner."""

import pytest

from tests.services.roi_streamer.harness import run_service_in_thread
from wingline.services import trainer

pytestmark = pytest.mark.slow


def test_a_run_is_started_stopped_and_deployed(open_station, planner_address, tmp_path):
    with run_service_in_thread(
        trainer, trainer_port=0, runs=tmp_path, training_niceness=1
    ) as ports:
        gui = open_station(planner=planner_address, trainer=f"127.0.0.1:{ports['trainer_port']}")
        tab = gui.select_tab("Training")
        default_policy_id = gui.wait_until(lambda: tab.policy_watcher.value).policy_id
        gui.set_field_value("Name", "../up")
        gui.click_button("Start training")
        gui.wait_for_message("name")
        gui.set_field_value("Name", "first")
        gui.click_button("Start training")
        gui.wait_until(lambda: len(tab.arrival_rate_chart.series["Arrives"]), timeout_s=200)
        gui.click_button("Stop")
        gui.wait_until(lambda: tab.runs_table.rows[0][:2] == ["first", "stopped"])
        with gui.respond_to_dialogs("Put into service"):
            gui.click_button("Put into service")
        gui.wait_until(lambda: tab.runs_table.rows[0][-1] in tab.planner_status_label.text())
        gui.click_button("Roll back")
        gui.wait_until(lambda: default_policy_id in tab.planner_status_label.text())
