"""The CPU back end in floating point, which runs the graph unchanged."""

from wingline.vision.backends import BackendInfo, InferenceBackend
from wingline.vision.backends.openvino_runtime import create_request, read_model, run_request
from wingline.vision.detections import Image
from wingline.vision.onnx_graph import OnnxGraph
from wingline.vision.postprocessing import ModelOutputs


class OpenVinoBackend(InferenceBackend):
    def __init__(
        self, graph: OnnxGraph, threads: int | None = None, force_fp32: bool = False
    ) -> None:
        """Compile `graph`. With `force_fp32`, the result is a reference for other back ends."""
        graph = graph.to_dequantized() if graph.is_quantized else graph
        self._request = create_request(read_model(graph), threads, force_fp32)
        precision = self._request.get_compiled_model().get_property("INFERENCE_PRECISION_HINT")
        self.info = BackendInfo.from_graph(graph, f"cpu (OpenVINO, {precision.get_type_name()})")

    def infer(self, rgb: Image) -> ModelOutputs:
        return run_request(self._request, rgb)


def load_backend(graph: OnnxGraph, threads: int | None) -> OpenVinoBackend:
    return OpenVinoBackend(graph, threads, force_fp32=True)
