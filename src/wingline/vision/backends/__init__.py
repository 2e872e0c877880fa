"""The interface of the inference back ends, and the selection of one."""

import ctypes
import logging
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Literal, get_args

from wingline.errors import InputError, WinglineError
from wingline.vision.calibration import TrainingInfo
from wingline.vision.detections import Detections, Image
from wingline.vision.onnx_graph import OnnxGraph, load_onnx_graph
from wingline.vision.postprocessing import ModelOutputs, decode_outputs

BackendName = Literal["auto", "tensorrt", "cuda", "cpu", "cpu-fp32"]
BACKEND_NAMES: tuple[BackendName, ...] = get_args(BackendName)
MAX_BATCH_SIZE = 32

_MODULE_NAMES = {
    "tensorrt": "tensorrt_engine",
    "cuda": "torch_cuda",
    "cpu": "openvino_cpu",
    "cpu-fp32": "openvino_float",
}
_PACKAGE_NAMES = {"cuda": "torch", "cpu": "openvino", "cpu-fp32": "openvino"}

_log = logging.getLogger(__name__)


class BackendFailedError(WinglineError):
    """A loaded back end can no longer run inference."""


@dataclass(frozen=True)
class BackendInfo:
    label: str
    """Such as `cpu (OpenVINO, int8)`."""
    class_names: tuple[str, ...]
    input_height_px: int
    input_width_px: int
    is_nms_free: bool = False
    training: TrainingInfo = field(default_factory=TrainingInfo)

    @classmethod
    def from_graph(cls, graph: OnnxGraph, label: str) -> BackendInfo:
        input_size = graph.input_height_px, graph.input_width_px
        return cls(label, graph.class_names, *input_size, graph.is_nms_free, graph.training)


class InferenceBackend(ABC):
    info: BackendInfo

    @abstractmethod
    def infer(self, rgb: Image) -> ModelOutputs:
        """Return the outputs for a 1xHxWx3 uint8 input. They are valid until the next call."""

    def detect_batch(self, rgb: Image, min_score: float) -> list[Detections]:
        """Return what `decode_outputs` gives for each image of an NxHxWx3 uint8 input.

        N varies between calls, from 1 to MAX_BATCH_SIZE.
        """
        height_px = self.info.input_height_px
        return [decode_outputs(self.infer(image[None]), height_px, min_score) for image in rgb]


def open_backend(model: Path, name: str, threads: int | None, widescreen: bool) -> InferenceBackend:
    """Load `model` on the back end `name`, or for `auto` on the fastest one that works."""
    if name not in BACKEND_NAMES:
        raise InputError(f"backend={name!r} must be one of {', '.join(BACKEND_NAMES)}")
    if model.suffix == ".engine":
        try:
            if name not in ("auto", "tensorrt"):
                raise WinglineError(f"backend={name!r} cannot run a TensorRT engine")
            return _require_backend("tensorrt").load_engine(model)
        except WinglineError as error:
            message, model = f"cannot use {model}: {error}", model.with_suffix(".onnx")
            if not model.is_file():
                raise InputError(f"{message}. Set model to its source ONNX file") from error
            _log.warning("%s; using %s", message, model)
    graph = load_onnx_graph(model, widescreen)
    if name != "auto":
        return _require_backend(name).load_backend(graph, threads)
    for candidate in ("tensorrt", "cuda") if has_nvidia_gpu() else ():
        if reason := find_unavailability_reason(candidate):
            _log.info("skipping the %s back end: %s", candidate, reason)
            continue
        try:
            return _import_backend(candidate).load_backend(graph, threads)
        except Exception as error:  # Drivers raise their own exception types.
            _log.warning("skipping the %s back end: %s", candidate, error)
    return _require_backend("cpu").load_backend(graph, threads)


def find_unavailability_reason(name: str) -> str | None:
    """Return why the back end `name` cannot run here, or None, without importing its runtime."""
    if not name.startswith("cpu") and not has_nvidia_gpu():
        return "no NVIDIA GPU and driver were found"
    if name == "tensorrt":
        from wingline.vision.backends.tensorrt_process import find_worker_import_error

        return find_worker_import_error()
    return None if find_spec(_PACKAGE_NAMES[name]) else f"{_PACKAGE_NAMES[name]} must be installed"


def has_nvidia_gpu() -> bool:
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def _require_backend(name: str) -> ModuleType:
    if reason := find_unavailability_reason(name):
        raise WinglineError(f"the {name} back end cannot run: {reason}")
    return _import_backend(name)


def _import_backend(name: str) -> ModuleType:
    return import_module(f"{__name__}.{_MODULE_NAMES[name]}")
