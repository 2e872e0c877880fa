"""An ONNX graph's own operators in torch, so that it needs neither ultralytics nor a pickle."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from onnx import TensorProto, helper, numpy_helper
from torch.nn import functional

from wingline.errors import WinglineError
from wingline.vision.onnx_graph import INPUT_TENSOR_NAME, OnnxGraph

type _Step = tuple[Callable[..., Any], list[str], list[str], set[str]]
"""An operator, and the names of its inputs, its outputs and the values that it uses last."""

_DTYPES = {TensorProto.FLOAT: torch.float32, TensorProto.FLOAT16: torch.float16}


def _apply_conv(x: Any, weight: Any, bias: Any = None, **attributes: Any) -> Any:
    strides, pads = attributes.get("strides", 1), attributes.get("pads", [0, 0])[:2]
    dilations, groups = attributes.get("dilations", 1), attributes.get("group", 1)
    return functional.conv2d(x, weight, bias, strides, pads, dilations, groups)


def _apply_slice(x: Any, starts: Any, ends: Any, axes: Any, steps: Any = None) -> Any:
    index = [slice(None)] * x.ndim
    for position, axis in enumerate(axes):
        index[axis] = slice(starts[position], ends[position], steps[position] if steps else 1)
    return x[tuple(index)]


def _apply_resize(x: Any, _region: Any, scales: Any, **attributes: Any) -> Any:
    return functional.interpolate(x, scale_factor=scales[2:], mode=attributes["mode"].decode())


# The operators of YOLO's backbone, neck and head. Each takes a node's inputs, then its attributes.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "Cast": lambda x, to, **_: x.to(_DTYPES[to]),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": _apply_conv,
    "MatMul": torch.matmul,
    "MaxPool": lambda x, kernel_shape, strides, pads, **_: functional.max_pool2d(
        x, kernel_shape, strides, pads[:2]
    ),
    "Mul": torch.mul,
    "Reshape": lambda x, shape, **_: x.reshape(len(x), *shape[1:]),  # The file's batch size is 1.
    "Resize": _apply_resize,
    "Sigmoid": torch.sigmoid,
    "Slice": _apply_slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Split": lambda x, split=None, axis=0, num_outputs=2: (
        x.split(split, axis) if split else x.chunk(num_outputs, axis)
    ),
    "Transpose": lambda x, perm: x.permute(perm),
}


class TorchNetwork:
    """Maps an NxHxWx3 uint8 tensor on `device` to the graph's outputs, for any N."""

    def __init__(self, graph: OnnxGraph, device: str) -> None:
        nodes = graph.proto.graph.node
        if unknown := sorted({node.op_type for node in nodes} - set(_OPERATORS)):
            names = ", ".join(unknown)
            raise WinglineError(f"the cuda back end has no {names}: use `wingline export`'s output")
        # Shapes and scales stay on the host, so that reading them does not synchronize the GPU.
        host_names = graph.resize_input_names
        self._constants: dict[str, Any] = {"": None}
        for tensor in graph.proto.graph.initializer:
            array = numpy_helper.to_array(tensor)
            if tensor.name in host_names or array.dtype.kind == "i":
                self._constants[tensor.name] = array.tolist()
            else:
                layout = torch.channels_last if array.ndim == 4 else torch.contiguous_format
                value = torch.tensor(array, device=device).contiguous(memory_format=layout)
                self._constants[tensor.name] = value
        sigmoid_inputs = {n.output[0]: n.input[0] for n in nodes if n.op_type == "Sigmoid"}
        self._outputs = [output.name for output in graph.proto.graph.output]
        self._steps: list[_Step] = []
        # In reverse, to omit each Sigmoid that SiLU replaces, and to find each value's last use.
        used_names = {*self._outputs}
        for node in reversed(nodes):
            attributes = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
            operator: Callable[..., Any] = partial(_OPERATORS[node.op_type], **attributes)
            inputs = list(node.input)
            if node.op_type == "Mul" and sigmoid_inputs.get(inputs[1]) == inputs[0]:
                operator, inputs = functional.silu, inputs[:1]
            if used_names.intersection(node.output):
                self._steps.insert(0, (operator, inputs, list(node.output), {*inputs} - used_names))
                used_names.update(inputs)

    def __call__(self, rgb: torch.Tensor) -> list[torch.Tensor]:
        values = {**self._constants, INPUT_TENSOR_NAME: rgb}
        for operator, inputs, outputs, expired_names in self._steps:
            result = operator(*(values[name] for name in inputs))
            values.update(zip(outputs, result if len(outputs) > 1 else [result], strict=True))
            for name in expired_names:
                del values[name]
        return [values[name].contiguous() for name in self._outputs]
