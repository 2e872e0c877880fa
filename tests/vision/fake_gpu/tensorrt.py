"""A fake TensorRT, which checks every name and call against NVIDIA's real bindings.

An engine is a header line, a precision line and the ONNX model, which the harness runs on the CPU.
"""

import ctypes
import os
import re
import resource
import signal
from enum import IntEnum
from types import SimpleNamespace

import numpy as np
from harness_client import SETTINGS, call_harness
from pycuda import driver

_INTERFACE = SETTINGS["interface"]
_TYPE_PATTERNS = {int: r"int|SupportsInt", bytes: r"[bB]uffer", str: r"str"}

__version__ = _INTERFACE["version"]
BuilderFlag = IntEnum("BuilderFlag", _INTERFACE["BuilderFlag"])
TensorIOMode = IntEnum("TensorIOMode", _INTERFACE["TensorIOMode"])
assert "nptype" in _INTERFACE and "ERROR" in _INTERFACE["Logger"]
nptype = np.dtype


def _matches_signature(signature, arguments):
    parameters = re.sub(r"<.*?>", "", signature).split(", ")[1:]
    required_count = sum("=" not in parameter for parameter in parameters)
    patterns = [_TYPE_PATTERNS.get(type(value), type(value).__name__) for value in arguments]
    return required_count <= len(arguments) <= len(parameters) and all(
        re.search(rf": ([\w.]+\.)?I?({pattern})\b", parameter)
        for pattern, parameter in zip(patterns, parameters, strict=False)
    )


def _check_call(class_name, name, arguments):
    signatures = re.findall(r"\((self: .*)\) ->", _INTERFACE[class_name][name])
    assert any(_matches_signature(each, arguments) for each in signatures), (class_name, name)


def _create_object(class_name, **members):
    def wrap_member(name, member):
        def call_method(*arguments):
            _check_call(class_name, name, arguments)
            return member(*arguments)

        assert name in _INTERFACE[class_name], f"{class_name} has no {name}"
        return call_method if callable(member) else member

    wrapped = {name: wrap_member(name, member) for name, member in members.items()}
    return type(class_name, (SimpleNamespace,), {})(**wrapped)


def _create_class(class_name, create_members):
    def construct(*arguments):
        _check_call(class_name, "__init__", arguments)
        return _create_object(class_name, **create_members(*arguments))

    return construct


def _create_builder_members(logger):
    flags = set()
    config = _create_object("IBuilderConfig", set_flag=lambda flag: flags.add(flag.name))
    return {
        "create_network": lambda creation_flags: _create_object("INetworkDefinition"),
        "create_builder_config": lambda: config,
        "build_serialized_network": lambda network, _: call_harness("build", network.onnx, flags),
    }


def _create_parser_members(network, logger):
    def parse(onnx):
        network.onnx = onnx
        return True

    return {"parse": parse, "get_error": str}


def _trigger_fault(fault):
    if fault == "crash":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.kill(os.getpid(), signal.SIGSEGV)
    elif fault == "hang":
        ctypes.PyDLL(None).pause()  # With the GIL held, as a native call may.
    elif fault == "error":
        raise driver.Error("cuStreamSynchronize failed: an illegal memory access was encountered")


def _deserialize_engine(serialized):
    if not (tensors := call_harness("describe_engine", serialized)):
        return None
    input_name, *output_names = tensors
    addresses = {}

    def compute():
        image = driver.memory[addresses[input_name]].tobytes()
        fault, outputs = call_harness("run_engine", serialized, image)
        _trigger_fault(fault)
        for name, output in zip(output_names, outputs, strict=True):
            driver.memory[addresses[name]][:] = np.frombuffer(output, np.uint8)

    def execute(stream):
        driver.submit_operation(compute)
        return SETTINGS["supports_capture"] or not driver.state.is_capturing

    execution = _create_object(
        "IExecutionContext", set_tensor_address=addresses.__setitem__, execute_async_v3=execute
    )
    return _create_object(
        "ICudaEngine",
        num_io_tensors=len(tensors),
        get_tensor_name=list(tensors)[::-1].__getitem__,
        get_tensor_shape=lambda name: tensors[name][0],
        get_tensor_dtype=lambda name: tensors[name][1],
        get_tensor_mode=lambda name: TensorIOMode["INPUT" if name == input_name else "OUTPUT"],
        create_execution_context=lambda: execution,
    )


Logger = _create_class("Logger", lambda severity: {})
Logger.ERROR = IntEnum("Severity", ["ERROR"]).ERROR
Builder = _create_class("Builder", _create_builder_members)
OnnxParser = _create_class("OnnxParser", _create_parser_members)
Runtime = _create_class("Runtime", lambda logger: {"deserialize_cuda_engine": _deserialize_engine})
