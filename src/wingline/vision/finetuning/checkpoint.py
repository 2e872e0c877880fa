"""The checkpoint of an unfinished run: a safetensors file with a JSON record."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import torch
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from wingline.errors import InputError
from wingline.files import write_atomically
from wingline.settings import StrictModel
from wingline.vision.finetuning.evaluation import Scores


class RunRecord(StrictModel):
    format_version: Literal[1] = 1
    input_digest: str
    """Identifies the data set and the base."""
    pass_count: float
    """The forward passes that the validation images were selected to fit."""
    validation_image_count: int
    scores_before: Scores
    scoring_duration_s: float
    step_count: int = 0
    progress: float = 0.0
    """From 0 to 1."""
    elapsed_s: float = 0.0
    cpu_time_s: float = 0.0


def get_checkpoint_path(output_path: Path) -> Path:
    return output_path.with_name(f"{output_path.name}.checkpoint")


def save_checkpoint(path: Path, record: RunRecord, tensors: Mapping[str, torch.Tensor]) -> None:
    contiguous = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    with write_atomically(path) as temp_path:
        save_file(contiguous, temp_path, {"record": record.model_dump_json()})


def load_checkpoint(path: Path, input_digest: str) -> tuple[RunRecord, dict[str, torch.Tensor]]:
    advice = "delete it to start again, or choose another output"
    try:
        with safe_open(path, "pt") as file:
            record = RunRecord.model_validate_json((file.metadata() or {}).get("record", ""))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError, ValidationError) as error:
        raise InputError(f"{path} is not a checkpoint of format 1: {advice}") from error
    if record.input_digest != input_digest:
        raise InputError(f"{path} belongs to a run with another data set or base: {advice}")
    return record, tensors
