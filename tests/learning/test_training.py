import json
from itertools import islice

import numpy as np
import pytest

from tests.learning.wall_scenarios import SMALL_TRAINING_SETTINGS, generate_wall_scenarios
from wingline.errors import InputError
from wingline.learning.evaluation import evaluate_policy
from wingline.learning.runs import RUN_FILE_NAME, Run
from wingline.learning.scenarios import generate_random_scenarios
from wingline.learning.settings import TrainingSettings
from wingline.learning.training import train
from wingline.planning.policy import ConstantGainPolicy, load_policy

pytestmark = [pytest.mark.usefixtures("single_torch_thread"), pytest.mark.slow]


def train_run(directory, scenarios=generate_random_scenarios, **settings):
    run = Run.create(directory, TrainingSettings(**SMALL_TRAINING_SETTINGS | settings))
    assert [*train(run, scenarios)][-1].share == 1
    return run


def test_run_saves_a_policy_that_has_learned(tmp_path):
    run = train_run(
        tmp_path, generate_wall_scenarios, steps=24_000, soft_update=0.05, evaluation_courses=30
    )
    scenarios = list(islice(generate_wall_scenarios(np.random.default_rng(99)), 200))
    learned, unsteered = (
        evaluate_policy(p, scenarios) for p in (load_policy(tmp_path), ConstantGainPolicy(0))
    )
    assert run.record.checkpoints[0].arrival_rate < 0.5 and unsteered.arrival_rate < 0.5
    assert learned.arrival_rate > 0.95 and learned.mean_stretch < 1.2


@pytest.fixture(scope="module")
def short_run(tmp_path_factory, single_torch_thread):
    return train_run(tmp_path_factory.mktemp("run"), steps=2000, evaluation_courses=20)


def test_step_budget_is_exactly_reproducible(short_run, tmp_path):
    runs = short_run, train_run(tmp_path, steps=2000, evaluation_courses=20)
    ids = [[checkpoint.policy_id for checkpoint in run.record.checkpoints] for run in runs]
    assert ids[0] == ids[1] and ids[0][0] != ids[0][-1]


def test_run_saves_the_policy_with_the_lowest_cost(short_run):
    record = json.loads((short_run.directory / RUN_FILE_NAME).read_text())
    best = min(record["checkpoints"], key=lambda checkpoint: checkpoint["cost"])
    assert record["best"] == best and load_policy(short_run.directory).id == best["policy_id"]


def test_create_rejects_an_existing_file_or_run(tmp_path):
    settings = TrainingSettings(steps=1)
    Run.create(tmp_path, settings)
    record = (tmp_path / RUN_FILE_NAME).read_text()
    for existing_path in (tmp_path, tmp_path / RUN_FILE_NAME):
        with pytest.raises(InputError, match="already exists"):
            Run.create(existing_path, TrainingSettings(steps=2))
    assert (tmp_path / RUN_FILE_NAME).read_text() == record


def test_shipped_policy_beats_the_constant_gain_in_arrival_rate_and_stretch():
    held_out = list(islice(generate_random_scenarios(np.random.default_rng(99)), 1000))
    shipped, constant = (
        evaluate_policy(load_policy(), held_out),
        evaluate_policy(ConstantGainPolicy(), held_out),
    )
    assert shipped.arrival_rate > max(0.97, constant.arrival_rate + 0.02)
    assert np.nanmean(shipped.stretch_factors - constant.stretch_factors) < 0
