"""The CPU back end: OpenVINO, in INT8 for a model that keeps its accuracy, or else in float."""

import hashlib
import logging
import platform
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from wingline.errors import WinglineError
from wingline.files import get_cache_directory, write_atomically
from wingline.vision.backends import BackendInfo, InferenceBackend
from wingline.vision.backends.box_branches import BoxBranch, Layer, detach_box_branches
from wingline.vision.backends.int8_calibration import (
    CALIBRATION_IMAGE_COUNT,
    ActivationStats,
    generate_calibration_image,
    measure_activations,
)
from wingline.vision.backends.int8_rewrite import quantize_model
from wingline.vision.backends.openvino_float import OpenVinoBackend as OpenVinoBackend
from wingline.vision.backends.openvino_runtime import create_request, read_model, run_request
from wingline.vision.detections import Detections, Image
from wingline.vision.onnx_graph import OnnxGraph
from wingline.vision.postprocessing import Level, ModelOutputs, decode_levels

MAX_INT8_LOGIT_ERROR = 1.5
"""Of the highest class logits, as the RMS difference from float32 on a synthetic image."""

_CHECKED_LOGIT_COUNT = 200
_CACHE_VERSION = 1
_ERROR_KEY = "logit_error"

_log = logging.getLogger(__name__)


class Int8Backend(InferenceBackend):
    """Runs the network in INT8, and its box branches in float32 at the candidate cells only."""

    def __init__(
        self,
        graph: OnnxGraph,
        trunk: Any,
        branches: list[list[Layer]],
        stats: ActivationStats,
        threads: int | None,
    ) -> None:
        """Quantize `trunk`, the model from which `detach_box_branches` returned `branches`."""
        quantizations = filter(None, quantize_model(trunk, stats))
        self._branches = [
            BoxBranch(layers, quantization.scales, quantization.zero_points)
            for layers, quantization in zip(branches, quantizations, strict=True)
        ]
        self._request = create_request(trunk, threads)
        self.info = BackendInfo.from_graph(graph, "cpu (OpenVINO, int8)")

    def infer(self, rgb: Image) -> ModelOutputs:
        outputs = []
        for compute_box_logits, class_logits in self.infer_levels(rgb):
            grid_shape = class_logits.shape[:3]
            box_logits = compute_box_logits(np.arange(class_logits[..., 0].size))
            outputs += [box_logits.reshape(*grid_shape, -1), class_logits]
        return outputs

    def detect_batch(self, rgb: Image, min_score: float) -> list[Detections]:
        height_px = self.info.input_height_px
        return [decode_levels(self.infer_levels(each[None]), height_px, min_score) for each in rgb]

    def infer_levels(self, rgb: Image) -> list[Level]:
        outputs = run_request(self._request, rgb)
        levels = zip(self._branches, outputs[::2], outputs[1::2], strict=True)
        return [(partial(branch.compute_logits, x), logits) for branch, x, logits in levels]


def load_backend(graph: OnnxGraph, threads: int | None) -> InferenceBackend:
    """Return the INT8 back end if the processor and the model suit it, or else the float one."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    graph = graph.to_dequantized() if graph.is_quantized else graph
    backend = _load_int8_backend(graph, threads) if is_x86 else None
    # bfloat16 would make the boxes depend on the processor.
    return backend or OpenVinoBackend(graph, threads, force_fp32=is_x86)


def _load_int8_backend(graph: OnnxGraph, threads: int | None) -> Int8Backend | None:
    if not (branches := detach_box_branches(trunk := read_model(graph))):
        return None
    digest = hashlib.sha256(graph.proto.SerializeToString()).hexdigest()[:32]
    path = get_cache_directory("int8") / f"{digest}.v{_CACHE_VERSION}.npz"
    size_px = graph.input_height_px, graph.input_width_px
    stats = _read_stats(path) or measure_activations(trunk, *size_px)
    backend = Int8Backend(graph, trunk, branches, stats, threads)
    if _ERROR_KEY not in stats:
        stats[_ERROR_KEY] = np.array(_measure_logit_error(backend, graph), np.float32)
        _write_stats(path, stats)
    if (error := float(stats[_ERROR_KEY])) <= MAX_INT8_LOGIT_ERROR:
        return backend
    _log.info("using float32: INT8 changes logits by %.2f, over %s", error, MAX_INT8_LOGIT_ERROR)
    return None


def _measure_logit_error(backend: Int8Backend, graph: OnnxGraph) -> float:
    size_px = graph.input_height_px, graph.input_width_px
    image = generate_calibration_image(*size_px, seed=CALIBRATION_IMAGE_COUNT + 1)
    expected = np.concatenate(OpenVinoBackend(graph, 1, True).infer(image)[1::2], axis=None)
    actual = np.concatenate([logits for _, logits in backend.infer_levels(image)], axis=None)
    indices = np.argsort(expected + actual)[-_CHECKED_LOGIT_COUNT:]
    return float(np.sqrt(np.mean((actual - expected)[indices] ** 2)))


def _read_stats(path: Path) -> ActivationStats | None:
    try:
        with path.open("rb") as file, np.load(file) as archive:
            return dict(archive)
    except OSError, ValueError, EOFError, BadZipFile:  # It is measured again.
        return None


def _write_stats(path: Path, stats: Any) -> None:
    try:
        with write_atomically(path) as temp_path, temp_path.open("wb") as file:
            np.savez(file, **stats)
    except (WinglineError, OSError) as error:
        _log.warning("the INT8 calibration is not cached: %s", error)
