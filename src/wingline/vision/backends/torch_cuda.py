"""The torch back end: FP16 on CUDA, with each batch of tiles replayed as one CUDA graph."""

import torch

from wingline.errors import WinglineError
from wingline.vision.backends import BackendInfo, InferenceBackend
from wingline.vision.backends.torch_network import TorchNetwork
from wingline.vision.detections import Detections, Image
from wingline.vision.onnx_graph import OnnxGraph
from wingline.vision.postprocessing import ModelOutputs, decode_outputs

_BATCH_SIZES = (1, 2, 4, 8)


class _CapturedPass:
    """A CUDA graph of one batch: the copy from pinned memory, the network, and the copy back."""

    def __init__(self, network: TorchNetwork, input_shape: tuple[int, ...]) -> None:
        self._stream = torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()
        host_input = torch.zeros(input_shape, dtype=torch.uint8, pin_memory=True)
        self._stream.wait_stream(torch.cuda.current_stream())  # For the network's weights.
        with torch.cuda.stream(self._stream):
            # cuDNN selects its algorithms in this first pass, which it cannot do during a capture.
            self._device_input = host_input.cuda()
            host_outputs = [output.cpu().pin_memory() for output in network(self._device_input)]
        with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
            self._device_input.copy_(host_input, non_blocking=True)
            for host_output, output in zip(host_outputs, network(self._device_input), strict=True):
                host_output.copy_(output, non_blocking=True)
        self._input = host_input.numpy()
        self._outputs = [output.numpy() for output in host_outputs]

    def infer(self, rgb: Image) -> ModelOutputs:
        """Return the whole batch's outputs, whose first `len(rgb)` rows are those of `rgb`."""
        self._input[: len(rgb)] = rgb
        with torch.cuda.stream(self._stream):
            self._graph.replay()
        self._stream.synchronize()
        return self._outputs


class CudaBackend(InferenceBackend):
    def __init__(self, graph: OnnxGraph) -> None:
        label = f"cuda (torch, fp16, {torch.cuda.get_device_name()})"
        self.info = BackendInfo.from_graph(graph, label)
        # The CUDA graphs hold only the addresses of its weights.
        self._network = TorchNetwork(graph.to_dequantized().to_half_precision(), "cuda")
        shape = graph.input_height_px, graph.input_width_px, 3
        self._passes = {size: _CapturedPass(self._network, (size, *shape)) for size in _BATCH_SIZES}

    def infer(self, rgb: Image) -> ModelOutputs:
        return self._passes[min(size for size in _BATCH_SIZES if size >= len(rgb))].infer(rgb)

    def detect_batch(self, rgb: Image, min_score: float) -> list[Detections]:
        detections = []
        for start in range(0, len(rgb), _BATCH_SIZES[-1]):
            outputs = self.infer(batch := rgb[start : start + _BATCH_SIZES[-1]])
            for index in range(len(batch)):
                rows = [output[index, None] for output in outputs]
                detections.append(decode_outputs(rows, self.info.input_height_px, min_score))
        return detections


def load_backend(graph: OnnxGraph, threads: int | None) -> CudaBackend:
    if not torch.cuda.is_available():
        raise WinglineError("the cuda back end cannot run: this build of torch detects no GPU")
    return CudaBackend(graph)
