"""The comparison's experiments. Each is a resumable run in its own directory, plus a score."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from wingline.errors import InputError
from wingline.files import read_bytes
from wingline.learning.algorithm_specs import ALGORITHMS
from wingline.learning.comparison.metrics import PolicyScore, score_policy
from wingline.learning.runs import RUN_FILE_NAME, Run, write_model_json
from wingline.learning.settings import TrainingSettings
from wingline.planning.policy import load_policy
from wingline.settings import convert_validation_errors

PAPER_ENVIRONMENTS = ("large", "small")
_SCORE_FILE_NAME = "score.json"
_MAX_VALIDATION_SCENARIOS = 500


@dataclass(frozen=True)
class Experiment:
    directory: Path
    settings: TrainingSettings
    scene_count: int

    def load_score(self) -> PolicyScore | None:
        """Return the stored score, or None if the experiment has not finished."""
        if not (self.directory / RUN_FILE_NAME).exists():
            return None
        if (stored := Run(self.directory).record.settings) != self.settings:
            changed = sorted(f"{key}={value}" for key, value in set(stored) - set(self.settings))
            raise InputError(
                f"{self.directory} was started with other settings ({', '.join(changed)}): use "
                "the same settings, or another output directory"
            )
        if not (path := self.directory / _SCORE_FILE_NAME).exists():
            return None
        with convert_validation_errors(f"{path} is corrupt; delete it to score the run again"):
            score = PolicyScore.model_validate_json(read_bytes(path, 1))
        return score if score.scenes == self.scene_count else None

    def train_and_score(self) -> None:
        """Start or resume the run, and score its best policy."""
        if self.load_score():
            return
        import torch

        from wingline.learning.training import train

        torch.set_num_threads(1)
        if not (self.directory / RUN_FILE_NAME).exists():
            Run.create(self.directory, self.settings)
        deque(train(Run(self.directory)), maxlen=0)
        policy = load_policy(self.directory)
        score = score_policy(policy, self.settings.environment, self.scene_count)
        write_model_json(self.directory / _SCORE_FILE_NAME, score)


def list_experiments(
    directory: Path, steps: int, seed_count: int, scene_count: int, algorithms: Sequence[str] = ()
) -> list[Experiment]:
    """List the experiments in seed order, so that adding seeds changes no experiment's index."""
    common = {"steps": steps, "evaluation_courses": min(_MAX_VALIDATION_SCENARIOS, scene_count)}
    names, experiments = dict.fromkeys(algorithms or ALGORITHMS), []
    for seed, environment, name in product(range(seed_count), PAPER_ENVIRONMENTS, names):
        values = common | {"algorithm": name, "environment": environment, "seed": seed}
        with convert_validation_errors("compare"):
            settings = TrainingSettings.model_validate(values)
        run_directory = directory / environment / name / f"seed-{seed}"
        experiments.append(Experiment(run_directory, settings, scene_count))
    return experiments


def run_experiments_in_pool(
    experiments: Sequence[Experiment], worker_count: int | None
) -> Iterator[None]:
    """Yield as each experiment ends. No worker outlives the caller, even after `kill -9`."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(worker_count, context, _initialize_worker) as pool:
        try:
            for future in as_completed([pool.submit(item.train_and_score) for item in experiments]):
                yield future.result()
        except BaseException:
            pool.kill_workers()
            raise


def _initialize_worker() -> None:
    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
