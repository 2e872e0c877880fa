"""Export of ultralytics weights to ONNX, and quantization of ONNX models to INT8."""

import os
import platform
import shutil
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx

from wingline.errors import InputError, WinglineError
from wingline.files import get_cache_directory, write_atomically
from wingline.vision.classes import COCO_CLASS_NAMES
from wingline.vision.detections import Image
from wingline.vision.inference import apply_letterbox
from wingline.vision.onnx_graph import HEAD_CONVOLUTION_PATTERN, load_onnx_graph
from wingline.vision.sources import Source, check_output_path
from wingline.vision.tiles import plan_levels

OFFICIAL_MODEL_NAMES = tuple(f"yolov10{size}" for size in "nsmblx")
# TensorRT 10.0 supports no higher opset.
_EXPORT_OPTIONS = {"format": "onnx", "opset": 20, "device": "cpu"}
_CALIBRATION_FRAME_COUNT = 32


def export_model(
    weights: str,
    output_path: Path,
    input_size: tuple[int, int],
    calibration_source: str | None,
    float_layer_count: int = 6,
) -> None:
    """Write an ONNX model whose input has `input_size` (height, width).

    With a `calibration_source`, quantize it, except the first `float_layer_count` convolutions.
    """
    check_output_path(output_path, weights, calibration_source)
    if calibration_source and not find_spec("onnxruntime"):
        raise WinglineError(
            "INT8 quantization needs onnxruntime, which is not installed. Wingline's 'export' "
            f"extra includes it only on Python 3.14, and this is {platform.python_version()}. "
            "An export without INT8 does not need it"
        )
    with write_atomically(output_path) as temp_path, TemporaryDirectory() as directory:
        if calibration_source:
            Source(calibration_source).close()  # Fail before the slow export.
        if (onnx_path := Path(weights)).suffix != ".onnx":
            model = load_weights(weights)
            model.model.pt_path = f"{directory}/model.pt"  # ultralytics exports to this directory.
            onnx_path = Path(model.export(imgsz=input_size, nms=False, **_EXPORT_OPTIONS))
        elif not calibration_source:
            raise InputError(f"{weights} is already ONNX: quantizing it needs an int8 source")
        load_onnx_graph(onnx_path)  # Reject a model that the detector cannot load.
        if calibration_source:
            _quantize_model(onnx_path, temp_path, calibration_source, float_layer_count)
        else:
            shutil.copyfile(onnx_path, temp_path)


def convert_network(network: Any, input_size: tuple[int, int]) -> onnx.ModelProto:
    """Return an ultralytics network that has only its one-to-many head, as an ONNX model."""
    from ultralytics.engine.exporter import Exporter

    with TemporaryDirectory() as directory:
        network.pt_path, network.task = f"{directory}/model.pt", "detect"
        exporter = Exporter(overrides={"imgsz": input_size, "batch": 1, **_EXPORT_OPTIONS})
        return onnx.load(exporter(model=network))


def import_ultralytics() -> Any:
    """Import ultralytics without analytics, automatic installs or the user's own settings."""
    (config_directory := get_cache_directory("ultralytics")).mkdir(parents=True, exist_ok=True)
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0")
    os.environ.update(YOLO_CONFIG_DIR=str(config_directory), ORT_DISABLE_TELEMETRY="1")
    import ultralytics

    return ultralytics


def load_weights(weights: str) -> Any:
    """Load an ultralytics model from a checkpoint, a state dict or an official model's name."""
    path = Path(weights)
    if is_official := weights.removesuffix(".pt") in OFFICIAL_MODEL_NAMES and not path.exists():
        path = get_cache_directory("weights") / path.with_suffix(".pt").name
        path.parent.mkdir(parents=True, exist_ok=True)
    elif not path.is_file():
        raise InputError(f"no file {weights}: expected a file or {', '.join(OFFICIAL_MODEL_NAMES)}")
    elif path.suffix not in (".pt", ".safetensors"):
        raise InputError(f"{weights} is not a .pt, .safetensors or .onnx file")
    ultralytics = import_ultralytics()
    try:
        if path.suffix == ".safetensors":
            return _load_state_dict(ultralytics, path)
        return ultralytics.YOLO(str(path))
    except Exception as error:  # torch, pickle and the downloader have no common exception type.
        cause = str(error).strip().partition("\n")[0][:200]
        if is_official:
            raise WinglineError(f"cannot download {path.name} ({cause}): use a file") from error
        raise InputError(f"{weights} contains no YOLOv10 weights ({cause})") from error


def _load_state_dict(ultralytics: Any, path: Path) -> Any:
    """Load a state dict, inferring the model size and the class count from its tensor shapes."""
    from safetensors.torch import load_file
    from ultralytics.nn.tasks import DetectionModel

    state = load_file(path)
    class_count = len(state["model.23.cv3.0.2.bias"])
    shapes = {name: tensor.shape for name, tensor in state.items()}
    for name in OFFICIAL_MODEL_NAMES:
        network = DetectionModel(f"{name}.yaml", nc=class_count, verbose=False)
        if shapes == {key: tensor.shape for key, tensor in network.state_dict().items()}:
            network.load_state_dict(state)
            if class_count == len(COCO_CLASS_NAMES):
                network.names = dict(enumerate(COCO_CLASS_NAMES))
            model = ultralytics.YOLO(f"{name}.yaml")
            vars(network).update(args=model.model.args, task="detect")
            model.model = network
            return model
    raise ValueError("its tensor shapes match none of the six model sizes")


def _quantize_model(path: Path, output_path: Path, source: str, float_layer_count: int) -> None:
    """Insert symmetric Q/DQ pairs before the convolutions, as TensorRT requires."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime import quantization

    graph, proto = load_onnx_graph(path), onnx.load(path)
    batches = (
        {proto.graph.input[0].name: rgb.transpose(0, 3, 1, 2) / np.float32(255)}
        for rgb in _iter_calibration_inputs(source, graph.input_height_px, graph.input_width_px)
    )
    # The first and the depthwise layers have outliers beyond the range of 8 bits, and rounding in
    # the head would reduce the precision of every box and score.
    convolutions = [node for node in proto.graph.node if node.op_type == "Conv"]
    excluded_names = [
        node.name
        for index, node in enumerate(convolutions)
        if index < float_layer_count
        or HEAD_CONVOLUTION_PATTERN.search(node.name)
        or "dfl" in node.name
        or any(entry.name == "group" and entry.i > 1 for entry in node.attribute)
    ]
    quantization.quantize_static(
        path,
        output_path,
        SimpleNamespace(get_next=partial(next, batches, None)),
        op_types_to_quantize=["Conv"],
        nodes_to_exclude=excluded_names,
        per_channel=True,
        extra_options={
            "ActivationSymmetric": True,
            "QuantizeBias": False,
            "CalibMovingAverage": True,
            "OpTypesToExcludeOutputQuantization": ["Conv"],
        },
    )


def _iter_calibration_inputs(source: str, height: int, width: int) -> Iterator[Image]:
    """Yield full frames and tiles, evenly sampled from `source` and letterboxed for inference."""
    with Source(source) as video:
        step = max(1, (video.frame_count or 0) // _CALIBRATION_FRAME_COUNT)
        for index, frame in enumerate(islice(video, 0, step * _CALIBRATION_FRAME_COUNT, step)):
            bgr = frame.to_bgr()
            levels = plan_levels((bgr.shape[1], bgr.shape[0]), (width, height), 1.0, 16)
            regions = [tile.region for level in levels for tile in level]
            for region in {regions[0], regions[index % len(regions)]}:
                rgb = np.empty((1, height, width, 3), np.uint8)
                apply_letterbox(bgr, region, rgb[0])
                yield rgb
