"""Loading an ultralytics ONNX export, and rewriting it to minimize the work of a back end.

The rewritten graph takes NHWC uint8 RGB input, and ends at the head's last convolutions:
decoding the few cells above the threshold is cheaper than decoding all of them.
"""

import ast
import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from math import ceil, prod
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from wingline.errors import InputError
from wingline.vision.calibration import TrainingInfo
from wingline.vision.classes import COCO_CLASS_NAMES

INPUT_TENSOR_NAME = "rgb"
_STRIDE_PX = 32
_DEFAULT_INPUT_SIZE = (384, 640)
HEAD_CONVOLUTION_PATTERN = re.compile(r"cv([23])\.(\d)\.2/Conv$")


@dataclass(frozen=True)
class OnnxGraph:
    proto: onnx.ModelProto
    class_names: tuple[str, ...]
    input_height_px: int
    input_width_px: int
    training: TrainingInfo

    @property
    def is_quantized(self) -> bool:
        return any(node.op_type == "DequantizeLinear" for node in self.proto.graph.node)

    @property
    def is_nms_free(self) -> bool:
        """Whether it has YOLOv10's one-to-one head, which outputs one box per target."""
        return any("one2one" in node.name for node in self.proto.graph.node)

    @property
    def resize_input_names(self) -> set[str]:
        """The tensors that hold the regions, scales and sizes of Resize nodes."""
        nodes = self.proto.graph.node
        return {name for node in nodes if node.op_type == "Resize" for name in node.input[1:]}

    def to_dequantized(self) -> OnnxGraph:
        """Return a copy without Q/DQ nodes, whose float weights keep their quantized values."""
        proto = deepcopy(self.proto)
        graph = proto.graph
        weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        replacements: dict[str, str] = {}
        for node in graph.node:
            node.input[:] = [replacements.get(name, name) for name in node.input]
            if node.op_type == "DequantizeLinear" and node.input[0] in weights:
                values, scale, *zero_points = (weights[name] for name in node.input)
                axis = next((entry.i for entry in node.attribute if entry.name == "axis"), 1)
                axis = min(axis, values.ndim - 1)
                values = np.moveaxis(values, axis, -1).astype(np.float32) - sum(zero_points)
                name = replacements[node.output[0]] = f"{node.output[0]}/real"
                values = np.moveaxis(values * scale, -1, axis).astype(scale.dtype)
                graph.initializer.append(numpy_helper.from_array(values, name))
            elif node.op_type in ("QuantizeLinear", "DequantizeLinear"):
                replacements[node.output[0]] = node.input[0]
        _prune_graph(graph)
        return replace(self, proto=proto)

    def to_half_precision(self) -> OnnxGraph:
        """Return an FP16 copy, for runtimes that take their precision from the graph."""
        proto = deepcopy(self.proto)
        graph = proto.graph
        outputs = {output.name for output in graph.output}
        scale_names = self.resize_input_names
        for node in graph.node:
            if node.op_type == "Cast" and node.output[0] not in outputs:
                for attribute in node.attribute:
                    if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
                        attribute.i = TensorProto.FLOAT16
        for tensor in graph.initializer:
            if tensor.data_type == TensorProto.FLOAT and tensor.name not in scale_names:
                half = numpy_helper.to_array(tensor).astype(np.float16)
                tensor.CopyFrom(numpy_helper.from_array(half, tensor.name))
        return replace(self, proto=proto)


def load_onnx_graph(path: Path, widescreen: bool = False) -> OnnxGraph:
    """Load and rewrite a model. `widescreen` converts a square input to 16:9, to save padding."""
    try:
        proto = onnx.load(path, format="protobuf")
    except Exception as error:  # protobuf's, onnx's and the system's errors have no common type.
        raise InputError(f"{path} is not an ONNX model ({error})") from error
    graph = proto.graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [entry for entry in graph.input if entry.name not in weights]
    shape = [dim.dim_value for entry in inputs for dim in entry.type.tensor_type.shape.dim]
    if len(shape) != 4 or shape[0] > 1 or shape[1] not in (0, 3) or not graph.output:
        raise InputError(f"{path} is not a YOLO detector with one input of 1x3xHxW")
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    names = parse_class_names(path, metadata)
    height, width = shape[2:] if all(shape[2:]) else _DEFAULT_INPUT_SIZE
    _insert_uint8_input(graph, inputs[0], [1, height, width, 3])
    _truncate_at_head(graph)
    _prune_graph(graph)
    _convert_constants_to_initializers(graph)
    result = OnnxGraph(proto, names, height, width, TrainingInfo.from_metadata(metadata))
    can_convert = height == width and len(graph.output) > 1
    return _convert_to_widescreen(result) if widescreen and can_convert else result


def parse_class_names(path: Path, metadata: Mapping[str, object]) -> tuple[str, ...]:
    """Return the class names in ultralytics' `metadata`, or COCO's if it has none."""
    if metadata.get("task", "detect") != "detect":
        raise InputError(f"{path} is a model for '{metadata['task']}', not for detection")
    if "names" not in metadata:
        return COCO_CLASS_NAMES
    try:
        names = ast.literal_eval(str(metadata["names"]))
        return tuple(str(names[key]) for key in sorted(names, key=int))
    except (ValueError, SyntaxError, TypeError, LookupError) as error:
        raise InputError(f"{path} has unreadable class names") from error


def _insert_uint8_input(graph: onnx.GraphProto, old: onnx.ValueInfoProto, shape: list[int]) -> None:
    element_type = old.type.tensor_type.elem_type
    scale = np.array(1 / 255, helper.tensor_dtype_to_np_dtype(element_type))
    graph.initializer.append(numpy_helper.from_array(scale, "rgb/unit"))
    nodes = [
        helper.make_node("Cast", [INPUT_TENSOR_NAME], ["rgb/float"], to=element_type),
        helper.make_node("Mul", ["rgb/float", "rgb/unit"], ["rgb/scaled"]),
        helper.make_node("Transpose", ["rgb/scaled"], [old.name], perm=[0, 3, 1, 2]),
    ]
    for node in reversed(nodes):
        graph.node.insert(0, node)
    del graph.input[:]
    graph.input.append(helper.make_tensor_value_info(INPUT_TENSOR_NAME, TensorProto.UINT8, shape))


def _truncate_at_head(graph: onnx.GraphProto) -> None:
    """Output each level's box and class logits, channels last, if the head is ultralytics'."""
    matches = ((HEAD_CONVOLUTION_PATTERN.search(node.name), node.output[0]) for node in graph.node)
    logits = sorted((match[2], match[1], tensor) for match, tensor in matches if match)
    branches = [branch for _, branch, _ in logits]
    if logits and branches == ["2", "3"] * (len(logits) // 2):
        tensors = [f"{tensor}/last" for _, _, tensor in logits]
        for (_, _, tensor), output in zip(logits, tensors, strict=True):
            graph.node.append(helper.make_node("Transpose", [tensor], [output], perm=[0, 2, 3, 1]))
    else:
        tensors = [graph.output[0].name]
    del graph.output[:]
    for index, tensor in enumerate(tensors):
        name = f"result{index}"
        graph.node.append(helper.make_node("Cast", [tensor], [name], to=TensorProto.FLOAT))
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))


def _prune_graph(graph: onnx.GraphProto) -> None:
    required = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if required.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            required.update(graph.node[index].input)
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in required:
            del graph.initializer[index]
    del graph.value_info[:]


def _convert_constants_to_initializers(graph: onnx.GraphProto) -> None:
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            del graph.node[index]


def _convert_to_widescreen(square: OnnxGraph) -> OnnxGraph:
    """Return a 16:9 copy, if valid. Only the attention block's reshapes depend on the size."""
    proto, side = deepcopy(square.proto), square.input_width_px // _STRIDE_PX
    row_count = ceil(side * 9 / 16)
    proto.graph.input[0].type.tensor_type.shape.dim[1].dim_value = row_count * _STRIDE_PX
    reshapes = [node for node in proto.graph.node if node.op_type == "Reshape"]
    for tensor in proto.graph.initializer:
        if any(tensor.name == node.input[1] for node in reshapes):
            shape = numpy_helper.to_array(tensor).copy()
            if shape[-2:].tolist() == [side, side]:
                shape[-2] = row_count
            elif shape[-1] == side * side:
                shape[-1] = row_count * side
            tensor.CopyFrom(numpy_helper.from_array(shape, tensor.name))
    try:
        inferred = onnx.shape_inference.infer_shapes(proto, strict_mode=True).graph.value_info
    except onnx.shape_inference.InferenceError:
        return square
    counts = {v.name: prod(d.dim_value for d in v.type.tensor_type.shape.dim) for v in inferred}
    if any(counts.get(node.input[0], 0) != counts.get(node.output[0]) for node in reshapes):
        return square
    return replace(square, proto=proto, input_height_px=row_count * _STRIDE_PX)
