"""The TensorRT back end, for versions 10 and 11: building, checking and caching engines."""

import hashlib
import json
import logging
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from wingline.errors import WinglineError
from wingline.files import get_cache_directory, read_bytes, write_atomically
from wingline.vision.backends import BackendInfo, InferenceBackend, parity
from wingline.vision.backends.openvino_cpu import OpenVinoBackend
from wingline.vision.backends.tensorrt_process import START_TIMEOUT_S, TensorRtProcess
from wingline.vision.backends.tensorrt_session import TensorRtSession
from wingline.vision.backends.tensorrt_worker import read_shared_memory
from wingline.vision.detections import Image
from wingline.vision.onnx_graph import OnnxGraph, parse_class_names
from wingline.vision.postprocessing import ModelOutputs

_CACHE_VERSION = 2
_ENGINE_LIMIT_MB = 2048
_BUILD_TIMEOUT_S = 3600.0
_MIN_MAJOR_VERSION = 10
# TensorRT 10 takes the precision from these flags, and later versions only from the graph.
_BUILDER_FLAGS = {"int8": ["FP16", "INT8"], "fp16": ["FP16"], "fp32": []}

_log = logging.getLogger(__name__)


class ParityError(WinglineError):
    """An engine's output differs from its ONNX model's by more than its precision explains."""


@dataclass(frozen=True)
class GpuDeviceInfo:
    name: str
    capability: list[int]
    tensorrt_version: str

    @property
    def major_version(self) -> int:
        return int(self.tensorrt_version.partition(".")[0])

    def format_label(self, precision: str) -> str:
        return f"tensorrt ({self.tensorrt_version}, {precision}, {self.name})"


@dataclass
class TensorRtBackend(InferenceBackend):
    session: TensorRtSession
    info: BackendInfo

    def infer(self, rgb: Image) -> ModelOutputs:
        return self.session.infer(rgb)


def load_backend(graph: OnnxGraph, threads: int | None) -> TensorRtBackend:
    """Load or build the lowest-precision engine that passes the parity check on this GPU."""
    device = _query_device()
    key = hashlib.sha256(graph.proto.SerializeToString())
    key.update(repr((_CACHE_VERSION, device)).encode())
    errors = []
    for precision in ("int8", "fp16", "fp32") if graph.is_quantized else ("fp16", "fp32"):
        path = get_cache_directory("engines") / f"{key.hexdigest()[:32]}.{precision}.engine"
        try:
            session = _load_cached_engine(path) or _create_engine(graph, device, precision, path)
        except ParityError as error:
            _log.warning("%s", error)
            errors.append(str(error))
        else:
            info = BackendInfo.from_graph(graph, device.format_label(precision))
            return TensorRtBackend(session, info)
    raise WinglineError(f"no engine passed the parity check: {'; '.join(errors)}")


def load_engine(path: Path) -> TensorRtBackend:
    """Load a prebuilt engine. ultralytics prefixes one with a length and a JSON header."""
    content = read_bytes(path, _ENGINE_LIMIT_MB)
    end = 4 + int.from_bytes(content[:4], "little")
    metadata = {}
    if content[4:5] == b"{" and end < len(content):
        try:
            metadata, content = json.loads(content[4:end]), content[end:]
        except ValueError as error:
            raise WinglineError("its JSON header is corrupt") from error
    label, names = _query_device().format_label("as built"), parse_class_names(path, metadata)
    session = TensorRtSession(content)
    return TensorRtBackend(session, BackendInfo(label, names, *session.input_size))


def _query_device() -> GpuDeviceInfo:
    with closing(TensorRtProcess()) as worker:
        device = GpuDeviceInfo(**worker.call("describe_device", START_TIMEOUT_S))
    if device.major_version < _MIN_MAJOR_VERSION:
        raise WinglineError(
            f"TensorRT {device.tensorrt_version} is too old: {_MIN_MAJOR_VERSION} or later is "
            "required, which JetPack has from 6.1"
        )
    return device


def _load_cached_engine(path: Path) -> TensorRtSession | None:
    """Return None if no usable engine is cached. Raise the ParityError of an earlier build."""
    if (rejection := path.with_suffix(".rejected")).exists():
        reason = rejection.read_text(errors="replace")
        raise ParityError(f"{reason} (delete {rejection} to build it again)")
    if path.exists():
        try:
            return TensorRtSession(read_bytes(path, _ENGINE_LIMIT_MB))
        except WinglineError as error:  # A corrupt engine can also crash TensorRT.
            _log.warning("replacing the cached engine: %s", error)
    return None


def _create_engine(
    graph: OnnxGraph, device: GpuDeviceInfo, precision: str, path: Path
) -> TensorRtSession:
    """Build an engine and check its parity. Cache the engine at `path`, or its rejection."""
    _log.warning("building an %s engine for %s: this takes minutes, once", precision, device.name)
    engine = _build_engine(graph, device, precision)
    image = parity.generate_test_image(graph.input_height_px, graph.input_width_px)
    expected = OpenVinoBackend(graph, force_fp32=True).infer(image)
    session = TensorRtSession(engine)
    deviation = parity.compute_output_deviation(session.infer(image), expected)
    if deviation <= (max_deviation := parity.MAX_OUTPUT_DEVIATION[precision]):
        _write_cache_file(path, engine)
        return session
    session.close()
    reason = (
        f"the {precision} engine is rejected: its output deviates {deviation:.0%} from the ONNX "
        f"model's, over the limit of {max_deviation:.0%}"
    )
    _write_cache_file(path.with_suffix(".rejected"), reason.encode())
    raise ParityError(reason)


def _build_engine(graph: OnnxGraph, device: GpuDeviceInfo, precision: str) -> bytes:
    """Build in a separate worker, whose exit returns the builder's memory to the system."""
    has_precision_flags = device.major_version < 11
    if precision != "int8":
        graph = graph.to_dequantized()
    if precision == "fp16" and not has_precision_flags:
        graph = graph.to_half_precision()
    builder_flags = _BUILDER_FLAGS[precision] if has_precision_flags else []
    with closing(TensorRtProcess(graph.proto.SerializeToString())) as worker:
        worker.call("build_engine", _BUILD_TIMEOUT_S, builder_flags=builder_flags)
        return read_shared_memory(worker.memory_fd)


def _write_cache_file(path: Path, content: bytes) -> None:
    try:
        with write_atomically(path) as temp_path:
            temp_path.write_bytes(content)
    except (WinglineError, OSError) as error:
        _log.warning("the build's result is not cached: %s", error)
