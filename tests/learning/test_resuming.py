import signal
import subprocess
import time
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support import WINGLINE_COMMAND, wait_until
from wingline.errors import InputError
from wingline.learning.algorithm_specs import ALGORITHMS
from wingline.learning.charts import CURVES_FILE_NAME
from wingline.learning.checkpoints import CHECKPOINT_FILE_NAME, load_checkpoint, save_checkpoint
from wingline.learning.learner import Learner
from wingline.learning.runs import Run
from wingline.learning.settings import TrainingSettings
from wingline.learning.training import train
from wingline.planning.policy import load_policy
from wingline.planning.policy_file import POLICY_FILENAME

TINY_SETTINGS = {
    "actor_width": 8,
    "critic_width": 8,
    "batch_size": 16,
    "replay_capacity": 4096,
    "evaluation_courses": 10,
}
pytestmark = [pytest.mark.usefixtures("single_torch_thread"), pytest.mark.slow]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_restored_agent_learns_exactly_as_the_saved_one(tmp_path, algorithm):
    settings = {
        "steps": 1,
        "algorithm": algorithm,
        "rollout_steps": 200,
        "epochs": 1,
        **TINY_SETTINGS,
    }
    saved, restored = (Learner(TrainingSettings(seed=seed, **settings)) for seed in (0, 1))
    for _ in range(9):
        saved.run_training_step(0)
    assert saved.agent.update_count > 2
    save_checkpoint(saved.agent.get_state_dict(), tmp_path / "state")
    restored.agent.load_state_dict(load_checkpoint(tmp_path / "state"))
    _, batch, weights = saved.replay_buffer.sample(16, 1)
    for agent in (saved.agent, restored.agent):
        torch.manual_seed(0)
        agent.update_learning_rates(0.5)
        for _ in range(3):
            agent.update_networks(batch, weights)
    torch.testing.assert_close(
        restored.agent.get_state_dict(), saved.agent.get_state_dict(), rtol=0, atol=0
    )


@pytest.fixture(scope="module")
def resumed(tmp_path_factory, single_torch_thread):
    """Kill a training process with SIGKILL, then resume its run to the end."""
    directory = tmp_path_factory.mktemp("run")
    Run.create(directory, TrainingSettings(steps=8000, **TINY_SETTINGS))
    with subprocess.Popen([*WINGLINE_COMMAND, "train", "--resume", "-o", directory]) as process:
        try:
            wait_until(lambda: Run(directory).record.steps > 1000, 240)
            process.send_signal(signal.SIGSTOP)
            with pytest.raises(InputError) as lock_error:
                next(train(Run(directory)))
        finally:
            process.kill()
    killed_record, killed_policy = Run(directory).record, load_policy(directory)
    time.sleep(1)  # TensorBoard orders its log files by timestamps with a resolution of 1 s.
    step_counts = [record.steps for record in train(Run(directory))]
    return SimpleNamespace(
        directory=directory,
        lock_error=lock_error.value,
        killed_record=killed_record,
        killed_policy=killed_policy,
        step_counts=step_counts,
        record=Run(directory).record,
    )


def test_second_process_cannot_train_the_same_run(resumed):
    assert "another process is training" in str(resumed.lock_error)


def test_killed_run_is_unfinished_and_has_a_policy(resumed):
    assert resumed.killed_record.share < 1 and resumed.killed_policy


def test_resumed_run_continues_from_its_checkpoint_to_the_end(resumed):
    assert resumed.step_counts[0] > resumed.killed_record.checkpoints[-1].steps
    assert resumed.step_counts[-1] >= 8000 and resumed.record.share == 1
    assert load_policy(resumed.directory).id == resumed.record.best.policy_id


def test_resumed_run_retains_earlier_evaluations(resumed):
    killed_ids = [item.policy_id for item in resumed.killed_record.checkpoints]
    ids = [item.policy_id for item in resumed.record.checkpoints]
    assert ids[: len(killed_ids)] == killed_ids and len(ids) == 21


def test_finished_run_does_not_train_again(resumed):
    assert [*train(Run(resumed.directory))] == []


def test_resumed_run_writes_logs_and_curves(resumed):
    events = EventAccumulator(str(resumed.directory / "tensorboard")).Reload()
    costs = {event.step: event.value for event in events.Scalars("unseen/cost")}
    assert costs[resumed.record.steps] == pytest.approx(resumed.record.checkpoints[-1].cost)
    assert events.Scalars("training/return")[-1].value < 0
    assert (resumed.directory / CURVES_FILE_NAME).read_bytes().startswith(b"\x89PNG")


def test_a_corrupt_checkpoint_is_reported_and_the_policy_is_unchanged(tmp_path):
    run = Run.create(tmp_path, TrainingSettings(steps=2000, **TINY_SETTINGS))
    assert len([*islice(train(run), 9)]) == 9
    path = tmp_path / CHECKPOINT_FILE_NAME
    valid, policy = path.read_bytes(), (tmp_path / POLICY_FILENAME).read_bytes()
    offsets = np.random.default_rng(0).integers(len(valid), size=30)
    flipped = [valid[:i] + bytes([valid[i] ^ 4]) + valid[i + 1 :] for i in offsets]
    for content in (b"", valid[:-1], policy, *flipped):
        path.write_bytes(content)
        with pytest.raises(InputError, match=f"{CHECKPOINT_FILE_NAME} is corrupt"):
            next(train(run))
    assert (tmp_path / POLICY_FILENAME).read_bytes() == policy
    path.unlink()
    assert next(train(run)).steps < 100
