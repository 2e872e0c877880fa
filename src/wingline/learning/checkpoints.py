"""The file from which a run resumes: named tensors, with a version and a checksum."""

import hashlib
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError

from wingline.errors import InputError
from wingline.files import read_bytes, write_atomically

CHECKPOINT_FILE_NAME = "checkpoint.safetensors"
CHECKPOINT_FORMAT_VERSION = 1
_MAX_CHECKPOINT_MB = 512

StateDict = dict[str, torch.Tensor]


def save_checkpoint(state: StateDict, path: Path) -> None:
    state = {name: tensor.detach().cpu() for name, tensor in state.items()}
    state["format_version"] = torch.tensor(CHECKPOINT_FORMAT_VERSION)
    state["sha256"] = torch.tensor(_compute_checksum(state), dtype=torch.uint8)
    with write_atomically(path) as temp_path:
        temp_path.write_bytes(safetensors.torch.save(state))


def load_checkpoint(path: Path) -> StateDict:
    try:
        state = safetensors.torch.load(read_bytes(path, _MAX_CHECKPOINT_MB))
        if state.pop("sha256").tolist() != _compute_checksum(state):
            raise build_checkpoint_error(path, "is corrupt (its checksum does not match)")
    except (SafetensorError, KeyError) as error:
        raise build_checkpoint_error(path, "is corrupt, or not a checkpoint") from error
    if (version := state.pop("format_version").item()) != CHECKPOINT_FORMAT_VERSION:
        reason = f"has format_version={version}; this Wingline reads {CHECKPOINT_FORMAT_VERSION}"
        raise build_checkpoint_error(path, reason)
    return state


def build_checkpoint_error(path: Path, reason: str) -> InputError:
    return InputError(
        f"{path} {reason}. The run's best policy is unchanged; without this file, the run "
        "resumes from step 0"
    )


def _compute_checksum(state: StateDict) -> list[int]:
    return list(hashlib.sha256(safetensors.torch.save(state)).digest())
