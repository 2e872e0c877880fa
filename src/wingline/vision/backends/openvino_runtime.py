"""Importing OpenVINO, and compiling a model for the CPU."""

import sys
from functools import cache
from importlib import import_module
from typing import Any

from wingline.errors import InputError
from wingline.vision.onnx_graph import OnnxGraph

_CONVERTER_MODULE = "openvino.tools.ovc"


def import_openvino() -> Any:
    """Import OpenVINO without its model converter, whose import sends telemetry."""
    if "openvino" not in sys.modules:
        modules: dict[str, Any] = sys.modules
        modules[_CONVERTER_MODULE] = None
        try:
            import_module("openvino")
        finally:
            del modules[_CONVERTER_MODULE]
    return sys.modules["openvino"]


def read_model(graph: OnnxGraph) -> Any:
    try:
        return _get_core().read_model(graph.proto.SerializeToString())
    except RuntimeError as error:
        raise _convert_error(error) from error


def create_request(model: Any, threads: int | None, force_fp32: bool = True) -> Any:
    """Compile `model`. Without `force_fp32`, it uses the processor's fastest float type."""
    # Pinned threads could contend with the encoder for one core while another is idle.
    options: dict[str, object] = {"PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
    if threads:
        options["INFERENCE_NUM_THREADS"] = threads
    if force_fp32:
        options["INFERENCE_PRECISION_HINT"] = "f32"
    try:
        return _get_core().compile_model(model, "CPU", options).create_infer_request()
    except RuntimeError as error:
        raise _convert_error(error) from error


def run_request(request: Any, inputs: Any) -> Any:
    """Return the outputs, which are valid until the request runs again."""
    return request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


@cache
def _get_core() -> Any:
    return import_openvino().Core()


def _convert_error(error: RuntimeError) -> InputError:
    cause = str(error).strip().splitlines()[-1][:200]
    return InputError(f"OpenVINO cannot run the model: {cause}")
