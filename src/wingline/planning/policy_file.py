"""The file format of a trained actor: safetensors, with a format version and a content hash."""

import hashlib
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from wingline.errors import InputError
from wingline.files import StrPath, read_bytes, write_atomically

POLICY_FORMAT_VERSION = 1
POLICY_FILENAME = "policy.safetensors"
MAX_POLICY_MB = 16
MAX_HISTORY_LENGTH = 16

Tensors = dict[str, NDArray[np.float32]]
Shapes = dict[str, tuple[int, ...]]


def get_linear_shapes(**layers: tuple[int, int]) -> Shapes:
    """Return the tensor shapes of torch's linear layers, each given as (outputs, inputs)."""
    weights: Shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    return weights | {f"{name}.bias": shape[:1] for name, shape in layers.items()}


def get_lstm_shapes(name: str, width: int, input_count: int) -> Shapes:
    return {
        f"{name}.weight_ih_l0": (4 * width, input_count),
        f"{name}.weight_hh_l0": (4 * width, width),
        f"{name}.bias_ih_l0": (4 * width,),
        f"{name}.bias_hh_l0": (4 * width,),
    }


class StoredPolicy(ABC):
    """A trained actor. `tensors` is its torch state, and `history_length` the steps it reads."""

    task: ClassVar[str]

    def __init__(self, tensors: Tensors, history_length: int) -> None:
        self.tensors = tensors
        self.history_length = history_length
        digest = hashlib.sha256(bytes([history_length]))
        for name in sorted(tensors):
            digest.update(tensors[name].tobytes())
        self.id = digest.hexdigest()[:16]

    @staticmethod
    @abstractmethod
    def get_expected_shapes(tensors: Tensors) -> Shapes:
        """Return the shapes that `tensors` must have. Raises `KeyError` for another task's."""

    def to_bytes(self) -> bytes:
        metadata: dict[str, np.ndarray] = {
            "format_version": np.array(POLICY_FORMAT_VERSION, np.int64),
            "history": np.array(self.history_length, np.int64),
            "id": np.frombuffer(self.id.encode(), np.uint8),
        }
        return safetensors.numpy.save(self.tensors | metadata)

    def save(self, path: StrPath) -> None:
        with write_atomically(path) as temp_path:
            temp_path.write_bytes(self.to_bytes())

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Load the policy in a file, or in a training run's directory."""
        file = Path(path) / POLICY_FILENAME if Path(path).is_dir() else Path(path)
        return cls.parse(read_bytes(file, MAX_POLICY_MB), file)

    @classmethod
    def parse(cls, content: bytes, source_name: object = "the policy") -> Self:
        """Parse and fully validate a policy file, since the kernels do not check layer shapes."""
        try:
            tensors = safetensors.numpy.load(content)
            version = tensors.pop("format_version").tolist()
            if version != POLICY_FORMAT_VERSION:
                raise InputError(
                    f"{source_name} has policy format {version}, and this Wingline reads "
                    f"{POLICY_FORMAT_VERSION}: train it again"
                )
            history, stored_id = tensors.pop("history").tolist(), tensors.pop("id").tobytes()
            shapes = cls.get_expected_shapes(tensors)
        except SafetensorError as error:
            raise InputError(f"{source_name} is corrupt, or not a policy file: {error}") from error
        except KeyError as error:
            raise InputError(
                f"{source_name} is not a Wingline policy for {cls.task}: it lacks {error}"
            ) from error
        if (
            {name: tensor.shape for name, tensor in tensors.items()} != shapes
            or not all(t.dtype == np.float32 and t.size for t in tensors.values())
            or not (isinstance(history, int) and 1 <= history <= MAX_HISTORY_LENGTH)
        ):
            raise InputError(
                f"{source_name} is corrupt: its layers are not those of Wingline's actor"
            )
        if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
            raise InputError(f"{source_name} is corrupt: some weights are not finite")
        policy = cls(tensors, history)
        if policy.id.encode() != stored_id:
            raise InputError(f"{source_name} is corrupt: its weights do not match its id")
        return policy
