"""A training run's directory: its record, best policy and scenes. This module needs no torch."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from wingline.errors import InputError
from wingline.files import StrPath, lock_directory, read_bytes, write_atomically
from wingline.learning.scenarios import ENVIRONMENTS, ScenarioSource, build_scenario_source
from wingline.learning.settings import TrainingSettings, UnitInterval
from wingline.planning.jit import FloatArray
from wingline.planning.policy_file import POLICY_FILENAME, StoredPolicy
from wingline.planning.scene import Scene, load_scene
from wingline.settings import StrictModel, convert_validation_errors

RUN_FILE_NAME = "run.json"
_MAX_RECORD_MB = 16


class EvaluationRecord(StrictModel):
    """One evaluation on held-out scenarios."""

    steps: int
    seconds: float
    policy_id: str
    arrival_rate: float
    mean_stretch: float | None
    cost: float


class RunRecord(BaseModel):
    """The contents of `run.json`."""

    format_version: Literal[1] = 1
    settings: TrainingSettings
    scene_count: int = 0
    share: UnitInterval = 0.0
    """The fraction of the budget used; 1 only once the run has finished."""
    steps: int = 0
    seconds: float = 0.0
    best: EvaluationRecord | None = None
    checkpoints: list[EvaluationRecord] = Field(default_factory=list)

    def get_learning_curves(self) -> FloatArray:
        """Return three rows: the evaluations' steps, arrival rates and mean stretches."""
        points = [(item.steps, item.arrival_rate, item.mean_stretch) for item in self.checkpoints]
        return np.array(points, float).T


class Run:
    """A directory that always holds the best policy so far, however its training ends."""

    def __init__(self, directory: StrPath) -> None:
        self.directory = Path(directory)
        self.record = self._load_record()

    @classmethod
    def create(
        cls, directory: StrPath, settings: TrainingSettings, scenes: Sequence[Scene] = ()
    ) -> Run:
        """Create a run in a new or empty `directory`, with copies of `scenes` for resuming."""
        if scenes and settings.task != "planning":
            raise InputError(f"task={settings.task!r} trains on its own random scenes only")
        build_scenario_source(scenes)  # Validates the scenes before anything is written.
        directory = Path(directory)
        exists_error = InputError(
            f"{directory} already exists and is not an empty directory: choose another for a new "
            "run, or resume the run in it"
        )
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except FileExistsError:
            raise exists_error from None
        except OSError as error:
            raise InputError(f"cannot write {directory}: {error.strerror}") from error
        with _lock_run_directory(directory):
            if any(directory.glob("[!.]*")):
                raise exists_error
            for index, scene in enumerate(scenes):
                write_model_json(_get_scene_path(directory, index), scene, exclude_none=True)
            record = RunRecord(settings=settings, scene_count=len(scenes))
            write_model_json(directory / RUN_FILE_NAME, record)
        return cls(directory)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Exclude other training processes, and reload the record."""
        with _lock_run_directory(self.directory):
            self.record = self._load_record()
            yield

    def load_scenario_source(self) -> ScenarioSource:
        paths = (_get_scene_path(self.directory, index) for index in range(self.record.scene_count))
        random_source = ENVIRONMENTS[self.record.settings.environment]
        return build_scenario_source([load_scene(path) for path in paths], random_source)

    def record_evaluation(self, policy: StoredPolicy, evaluation: EvaluationRecord) -> None:
        """Save `policy` if it is the best. `evaluation` replaces any at the same step or later."""
        record, best = self.record, self.record.best
        earlier = [item for item in record.checkpoints if item.steps < evaluation.steps]
        record.checkpoints = [*earlier, evaluation]
        if best is None or evaluation.cost < best.cost or evaluation.policy_id == best.policy_id:
            policy.save(self.directory / POLICY_FILENAME)
            record.best = evaluation
        self.save_record()

    def save_record(self) -> None:
        write_model_json(self.directory / RUN_FILE_NAME, self.record)

    def _load_record(self) -> RunRecord:
        path = self.directory / RUN_FILE_NAME
        with convert_validation_errors(f"{path} is corrupt, or from another version"):
            return RunRecord.model_validate_json(read_bytes(path, _MAX_RECORD_MB))


def _lock_run_directory(directory: Path) -> AbstractContextManager[object]:
    return lock_directory(directory, f"another process is training {directory}")


def _get_scene_path(directory: Path, index: int) -> Path:
    return directory / "scenes" / f"{index + 1}.json"


def write_model_json(path: Path, model: BaseModel, exclude_none: bool = False) -> None:
    with write_atomically(path) as temp_path:
        text = model.model_dump_json(indent=1, exclude_none=exclude_none)
        temp_path.write_text(text + "\n", encoding="utf-8")
