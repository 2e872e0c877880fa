"""The Training tab: training runs, and the planner's deployed policy."""

import math
from datetime import datetime
from functools import partial
from typing import Any

from wingline.client.planner import PlannerClient, PolicyStatus
from wingline.client.trainer import RunStatus, TrainerClient
from wingline.station.app_state import AppState, StationTab
from wingline.station.widgets import theme
from wingline.station.widgets.charts import LineChart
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
    format_duration,
    prompt_user,
)
from wingline.station.widgets.forms import Form, FormField, NumberEditor, TextEditor
from wingline.station.workers import RETRY_DELAY_S, SUSPENDED, ClientCache, StreamWatcher

_create_trainer_client = partial(TrainerClient, timeout_s=15)


class TrainingTab(StationTab):
    def __init__(self, app_state: AppState) -> None:
        super().__init__(app_state)
        self._worker = app_state.create_worker()
        self._clients = ClientCache()
        self.policy_watcher = StreamWatcher.create_poller(
            lambda: self._planner_client.policy(timeout_s=5), SUSPENDED
        )
        self.runs_watcher = StreamWatcher.create_poller(
            lambda: self._trainer_client.runs(), SUSPENDED
        )
        self._pending_selection: str | None = None
        self.new_run_form = Form(
            name=FormField("Name", TextEditor("The date and time")),
            minutes=FormField(
                "Time", NumberEditor(0, 10_000, "min", decimals=1, none_text="No limit")
            ),
            steps=FormField("Steps", NumberEditor(0, 2e9, none_text="No limit")),
            seed=FormField("Seed", NumberEditor(0, 2e9)),
        )
        self.new_run_form.set_values({"minutes": 10})
        self.start_button = create_button("Start training", self.start_training, "primary")
        self.stop_button = create_button("Stop", self.stop_training)
        self.resume_button = create_button("Resume training", self.resume_training)
        self.deploy_button = create_button("Put into service", self.deploy_policy, "primary")
        self.roll_back_button = create_button("Roll back", self.roll_back_policy)
        self.trainer_status_label = PlainTextLabel(style="muted", wrap=True)
        self.planner_status_label = PlainTextLabel(style="muted", wrap=True)
        self.run_error_label = PlainTextLabel(style="muted", wrap=True)
        self.policy_metrics = MetricsPanel("Arrives", "Route / straight")
        self.runs_table = KeyedTable(
            Run=4, State=2, Done=2, Steps=2, Time=2, Best_arrives=2, Best_policy=4
        )
        self.runs_table.user_selection_changed.connect(self.refresh)
        self.arrival_rate_chart = LineChart(
            "% of unseen scenes", {"Arrives": theme.SUCCESS}, x_label="1,000 steps"
        )
        self.path_stretch_chart = LineChart(
            "% over straight", {"Length": theme.ACCENT}, x_label="1,000 steps"
        )

        run_card = create_card(
            "New run", self.new_run_form, self.start_button, self.trainer_status_label
        )
        policy_card = create_card(
            "Policy in service",
            self.policy_metrics,
            self.planner_status_label,
            self.roll_back_button,
        )
        actions = create_row(
            (self.run_error_label, 1), self.stop_button, self.resume_button, self.deploy_button
        )
        charts = create_row(
            (create_card("Arrivals", self.arrival_rate_chart), 1),
            (create_card("Routes", self.path_stretch_chart), 1),
        )
        content = create_column((charts, 3), (create_card("Runs", self.runs_table, actions), 2))
        self.setLayout(create_row(create_sidebar(run_card, policy_card, None), (content, 1)))

    @property
    def _selected_name(self) -> str:
        return self.runs_table.selected_key

    @property
    def _planner_client(self) -> PlannerClient:
        return self._clients.get_client(PlannerClient, self.app_state.preferences.current.planner)

    @property
    def _trainer_client(self) -> TrainerClient:
        address = self.app_state.preferences.current.trainer
        return self._clients.get_client(_create_trainer_client, address)

    def showEvent(self, event: Any) -> None:
        for watcher in (self.policy_watcher, self.runs_watcher):
            watcher.set_restart_delay(RETRY_DELAY_S)

    def hideEvent(self, event: Any) -> None:
        for watcher in (self.policy_watcher, self.runs_watcher):
            watcher.set_restart_delay(SUSPENDED)

    def cancel_tasks(self) -> None:
        for resource in (self.policy_watcher, self.runs_watcher, self._clients):
            resource.close()

    def start_training(self) -> None:
        values = self.new_run_form.get_values()
        values["name"] = values["name"] or f"run-{datetime.now():%Y%m%d-%H%M%S}"
        start = partial(self._trainer_client.start, **values)
        self._worker.submit(start, self._select_when_listed)

    def stop_training(self) -> None:
        self._worker.submit(partial(self._trainer_client.cancel, self._selected_name))

    def resume_training(self) -> None:
        self._worker.submit(partial(self._trainer_client.resume, self._selected_name))

    def deploy_policy(self) -> None:
        name = self._selected_name
        planner, trainer = self._planner_client, self._trainer_client
        question = f"Make the planner use the best policy of {name}?"
        if prompt_user(self, question, "Put into service"):
            self._worker.submit(
                lambda: planner.deploy(trainer.policy(name)), self._report_deployment
            )

    def roll_back_policy(self) -> None:
        self._worker.submit(self._planner_client.roll_back, self._report_deployment)

    def refresh(self) -> None:
        runs = {run.name: run for run in self.runs_watcher.value or []}
        self.runs_table.set_rows({name: _format_run_row(run) for name, run in runs.items()})
        if self._pending_selection in runs:
            self.runs_table.select_key(self._pending_selection)
            self._pending_selection = None
        elif runs and not self._selected_name:
            self.runs_table.select_key(next(iter(runs)))
            self._pending_selection = None
        run, policy = runs.get(self._selected_name), self.policy_watcher.value
        is_idle = not self._worker.pending_count
        self.start_button.setEnabled(is_idle and self.runs_watcher.value is not None)
        self.stop_button.setEnabled(bool(is_idle and run and run.state == "running"))
        self.resume_button.setEnabled(bool(is_idle and run and run.state in ("stopped", "failed")))
        self.deploy_button.setEnabled(bool(is_idle and run and run.best and policy))
        self.roll_back_button.setEnabled(bool(is_idle and policy and policy.previous_id))
        self.run_error_label.set_text(run.error if run else "", theme.ERROR)
        if error_message := self.runs_watcher.error_message:
            text = f"{error_message}\n`wingline serve trainer` starts one."
            self.trainer_status_label.set_text(text, theme.WARNING)
        else:
            self.trainer_status_label.set_text("A run ends at whichever limit comes first.")
        self._show_policy(policy)
        curve = run.curve if run else []
        arrivals = [(p.steps / 1000, 100 * p.arrival_rate) for p in curve]
        stretches = [(p.steps / 1000, 100 * ((p.mean_stretch or math.nan) - 1)) for p in curve]
        self.arrival_rate_chart.set_series(arrivals, y_max=100)
        self.path_stretch_chart.set_series(stretches)

    def _show_policy(self, policy: PolicyStatus | None) -> None:
        if not policy:
            self.policy_metrics.set_values()
            error_message = self.policy_watcher.error_message
            self.planner_status_label.set_text(error_message, theme.WARNING)
            return
        stretch = f"{policy.mean_stretch:.3f}" if policy.mean_stretch else None
        self.policy_metrics.set_values(f"{policy.arrival_rate:.1%}", stretch)
        self.planner_status_label.set_text(
            f"{policy.policy_id}\nA new policy must arrive in {policy.required_arrival_rate:.0%} "
            "of the planner's own scenes."
        )

    def _select_when_listed(self, run: RunStatus) -> None:
        self._pending_selection = run.name

    def _report_deployment(self, policy: PolicyStatus) -> None:
        self.app_state.show_info(f"The planner now uses policy {policy.policy_id}")


def _format_run_row(run: RunStatus) -> list[str]:
    row = [run.name, run.state, f"{run.share:.0%}", f"{run.steps:,}", format_duration(run.seconds)]
    if run.best:
        return [*row, f"{run.best.arrival_rate:.1%}", run.best.policy_id]
    return [*row, MISSING_VALUE_TEXT, MISSING_VALUE_TEXT]
