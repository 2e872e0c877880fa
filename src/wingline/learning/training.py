"""The training loop: its budget, evaluations, checkpoints and logs."""

import math
import time
from collections.abc import Iterator

import numpy as np
import torch
from torch.utils.tensorboard import SummaryWriter

from wingline.errors import InputError
from wingline.learning.charts import save_learning_curves
from wingline.learning.checkpoints import (
    CHECKPOINT_FILE_NAME,
    build_checkpoint_error,
    load_checkpoint,
    save_checkpoint,
)
from wingline.learning.learner import Learner
from wingline.learning.runs import EvaluationRecord, Run, RunRecord
from wingline.learning.scenarios import ScenarioSource

_SHUTDOWN_RESERVE_S = 4.0  # for the last evaluation, and for Python to unload torch
_PROGRESS_FIELDS = ("share", "steps", "seconds")  # of `RunRecord`; also checkpoint keys


def train(
    run: Run, scenario_source: ScenarioSource | None = None, started_s: float | None = None
) -> Iterator[RunRecord]:
    """Train from the run's checkpoint, if any, while the caller iterates and the budget lasts.

    `started_s` is the `time.monotonic()` from which a budget of minutes counts; by default, now.
    """
    started_s = started_s or time.monotonic()
    with run.acquire_lock():
        if run.record.share == 1:
            return
        loop = _TrainingLoop(run, scenario_source or run.load_scenario_source(), started_s)
        with loop.writer:
            yield from loop.iter_progress()


def _restore_learner(run: Run, scenario_source: ScenarioSource) -> Learner:
    """Load the checkpoint, if any, and roll the record back to it. The replay buffer is empty."""
    record, path = run.record, run.directory / CHECKPOINT_FILE_NAME
    state = load_checkpoint(path) if path.exists() else {}
    for name in _PROGRESS_FIELDS:
        setattr(record, name, state[name].item() if state else 0)
    learner = Learner(record.settings, scenario_source, record.steps)
    try:
        if state:
            learner.agent.load_state_dict(state)
    except RuntimeError as error:
        raise build_checkpoint_error(path, "does not match the run's network settings") from error
    try:
        learner.task.policy_class.load(run.directory)
    except InputError:
        record.best = None  # The first evaluation then writes a valid policy file.
    return learner


class _TrainingLoop:
    """The part of a run that one process executes."""

    def __init__(self, run: Run, scenario_source: ScenarioSource, started_s: float) -> None:
        self._run, self._record, self._started_s = run, run.record, started_s
        self._learner = _restore_learner(run, scenario_source)
        self._previous_duration_s = run.record.seconds
        settings = run.record.settings
        self._minutes, self._max_steps = settings.minutes or math.inf, settings.steps or math.inf
        self.writer = SummaryWriter(run.directory / "tensorboard", purge_step=run.record.steps)

    def iter_progress(self) -> Iterator[RunRecord]:
        record, evaluation_count = self._record, self._learner.task.evaluation_count
        self._evaluate_policy()
        ready_s, initial_progress = time.monotonic(), record.share
        remaining = 1 - initial_progress
        budget_s = self._started_s + 60 * self._minutes * remaining - _SHUTDOWN_RESERVE_S - ready_s
        periods_s = {self._write_logs: 1, self._save_checkpoint: 10, self._save_curves: 30}
        last_call_s = dict.fromkeys(periods_s, 0.0)
        while budget_s > 0:
            self._learner.run_training_step(record.share)
            elapsed_s = time.monotonic() - ready_s
            progress = self._learner.step_count / self._max_steps
            if record.settings.minutes:
                progress = max(progress, initial_progress + remaining * elapsed_s / budget_s)
            if progress >= 1:
                break
            is_due = int(progress * evaluation_count) > int(record.share * evaluation_count)
            record.share = progress
            self._update_record()
            if is_due:
                self._evaluate_policy()
            for task, period_s in periods_s.items():
                if elapsed_s - last_call_s[task] >= period_s:
                    last_call_s[task] = elapsed_s
                    task()
            yield record
        self._evaluate_policy()
        self._save_curves()
        record.share = 1.0
        self._write_logs()
        yield record

    def _update_record(self) -> None:
        self._record.steps = self._learner.step_count
        self._record.seconds = self._previous_duration_s + time.monotonic() - self._started_s

    def _evaluate_policy(self) -> None:
        policy = self._learner.agent.export_policy()
        result = self._learner.task.evaluate_policy(policy)
        self._update_record()
        # Saved before the record: after a crash in between, resuming evaluates this policy again.
        self._save_checkpoint()
        evaluation = EvaluationRecord(
            steps=self._record.steps,
            seconds=self._record.seconds,
            policy_id=policy.id,
            arrival_rate=result.arrival_rate,
            mean_stretch=result.mean_stretch if result.arrival_rate else None,
            cost=result.cost,
        )
        self._run.record_evaluation(policy, evaluation)
        for name in ("arrival_rate", "mean_stretch", "cost"):
            self.writer.add_scalar(f"unseen/{name}", getattr(result, name), evaluation.steps)

    def _save_checkpoint(self) -> None:
        state = self._learner.agent.get_state_dict()
        for name in _PROGRESS_FIELDS:
            state[name] = torch.tensor(np.array(getattr(self._record, name)))
        save_checkpoint(state, self._run.directory / CHECKPOINT_FILE_NAME)

    def _save_curves(self) -> None:
        save_learning_curves(self._run)

    def _write_logs(self) -> None:
        learner = self._learner
        metrics = {"return": learner.recent_returns, "td_error": learner.recent_td_errors}
        for name, values in metrics.items():
            if values:
                self.writer.add_scalar(f"training/{name}", np.mean(values), learner.step_count)
        self.writer.flush()
        self._run.save_record()
