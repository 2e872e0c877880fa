"""Parity and timing checks of the back ends on this machine."""

import time
from dataclasses import dataclass
from statistics import median
from timeit import repeat

import cv2

from wingline.errors import WinglineError
from wingline.vision.backends import parity
from wingline.vision.backends.openvino_cpu import OpenVinoBackend
from wingline.vision.inference import DetectionNetwork, apply_letterbox
from wingline.vision.models import resolve_model_path
from wingline.vision.onnx_graph import load_onnx_graph
from wingline.vision.sources import Source

_TIMED_INFERENCE_COUNT = 50


@dataclass(frozen=True)
class BackendCheckResult:
    label: str
    deviation: float
    load_time_s: float
    inference_time_s: float


class BackendChecker:
    """Compares back ends with `model` in FP32, on the first frame of `source` or a test image."""

    def __init__(self, model: str | None, source: str | None) -> None:
        self._model_path = resolve_model_path(model)
        graph = load_onnx_graph(self._model_path, widescreen=True)
        self._reference = OpenVinoBackend(graph, force_fp32=True)
        if source:
            with Source(source) as video:
                self.bgr = next(iter(video)).to_bgr()
        else:
            self.bgr = cv2.resize(parity.generate_test_image(360, 640)[0], (1280, 720))

    def check_backend(self, name: str) -> BackendCheckResult:
        """Load and time a back end. Raise WinglineError if it fails the parity check."""
        start_s = time.perf_counter()
        network = DetectionNetwork(self._model_path, name, widescreen=True)
        load_time_s, info = time.perf_counter() - start_s, network.info
        region = (0, 0, self.bgr.shape[1], self.bgr.shape[0])
        rgb = parity.generate_test_image(info.input_height_px, info.input_width_px)
        apply_letterbox(self.bgr, region, rgb[0])
        actual, expected = network.backend.infer(rgb), self._reference.infer(rgb)
        deviation = parity.compute_output_deviation(actual, expected)
        if not deviation <= parity.MAX_OUTPUT_DEVIATION["int8" if "int8" in info.label else "fp16"]:
            raise WinglineError(f"its output deviates {deviation:.0%} from the ONNX model's")
        times_s = repeat(
            lambda: network.infer_region(self.bgr, region, 0.25, range(len(info.class_names))),
            repeat=_TIMED_INFERENCE_COUNT,
            number=1,
        )
        return BackendCheckResult(network.info.label, deviation, load_time_s, median(times_s))
