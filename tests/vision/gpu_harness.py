"""Runs the real TensorRT worker on JetPack's Python versions, with the fakes in fake_gpu/.

The fakes check every call against NVIDIA's real bindings. Those import without a GPU when the
libraries that they link are replaced by empty ones.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing.connection import Client, Listener
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import require_program, skip_or_fail
from wingline.files import lock_directory
from wingline.vision import backends
from wingline.vision.backends.openvino_cpu import OpenVinoBackend
from wingline.vision.backends.tensorrt_process import INTERPRETER_VARIABLE
from wingline.vision.calibration import TrainingInfo
from wingline.vision.onnx_graph import OnnxGraph

# name: (Python's version, TensorRT's bindings)
PLATFORMS = {
    "jetpack-6": ("3.10", "tensorrt-cu12-bindings==10.3.0"),
    "jetpack-7": ("3.12", "tensorrt-cu13-bindings==10.16.*"),
    "workstation": ("3.14", "tensorrt-cu12-bindings==11.5.*"),
}
_FAKES_DIRECTORY = Path(__file__).with_name("fake_gpu")
_FIND_PYTHON = Path(__file__).parents[2] / ".ci/find-python"
_DESCRIBE_SCRIPT = """
import json, os, sys
sys.setdlopenflags(os.RTLD_LAZY)
import tensorrt_bindings as trt
def describe_class(cls):
    if hasattr(cls, "__members__"):
        return {name: int(member) for name, member in cls.__members__.items()}
    return {name: str(getattr(cls, name).__doc__) for name in ["__init__", *list_names(cls)]}
def list_names(namespace):
    return [name for name in dir(namespace) if name[0] != "_"]
names = {name: describe_class(getattr(trt, name)) for name in list_names(trt)}
print(json.dumps({**names, "version": trt.__version__}))
"""


def _create_environment(python_version, bindings, directory):
    """Create a venv with numpy and the fakes, and write the real bindings' `interface.json`."""
    search = subprocess.run([_FIND_PYTHON, python_version], capture_output=True, text=True)
    if search.returncode:
        skip_or_fail(f"Python {python_version} is not installed and cannot be fetched")
    venv = [search.stdout.strip(), "-m", "venv", "--clear", "--without-pip", directory]
    subprocess.run(venv, check=True)
    python = directory / "bin/python"
    install = [sys.executable, "-m", "uv", "pip", "install", "--system-certs", "--no-deps"]
    command = [*install, "--compile-bytecode", "--python", python, "numpy", bindings]
    if subprocess.run(command, capture_output=True).returncode:
        skip_or_fail(f"{bindings} cannot be installed here")
    site_packages = directory / f"lib/python{python_version}/site-packages"
    (site_packages / "fake_gpu.pth").write_text(f"{_FAKES_DIRECTORY}\n")
    source = b"".join(
        b"int %s() { return 0; }" % symbol
        for symbol in (
            b"getBuilderPluginRegistry",
            b"getNvOnnxParserVersion",
            b"getPluginRegistry",
            b"initLibNvInferPlugins",
        )
    )
    major_version = re.search(r"==(\d+)", bindings)[1]
    for name in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        library = f"lib{name}.so.{major_version}"
        command = [require_program("cc"), "-shared", "-x", "c", "-", "-o", library]
        subprocess.run(command, input=source, cwd=directory, check=True)
    variables = {**os.environ, "LD_LIBRARY_PATH": str(directory)}
    interface = subprocess.check_output([python, "-E", "-c", _DESCRIBE_SCRIPT], env=variables)
    (directory / "interface.json").write_bytes(interface)


@cache
def _compile_model(model_bytes):
    """Return a CPU back end, and each tensor's shape and type by name, the input first."""
    proto = onnx.load_from_string(model_bytes)
    runtime = OpenVinoBackend(
        OnnxGraph(proto, (), 0, 0, TrainingInfo()), threads=1, force_fp32=True
    )
    input_type = proto.graph.input[0].type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(input_type.elem_type)
    image = np.zeros([dim.dim_value for dim in input_type.shape.dim], dtype)
    names = [value.name for value in (*proto.graph.input, *proto.graph.output)]
    arrays = zip(names, [image, *runtime.infer(image)], strict=True)
    return runtime, {name: (array.shape, array.dtype.str) for name, array in arrays}


class GpuHarness:
    """One GPU with one version of TensorRT. Tests set its faults and read its records."""

    def __init__(self, interface):
        self.interface, self.device_name, self.supports_capture = interface, "Orin", True
        self.broken_precisions = set()
        self.faults = []
        """For each of the next inferences: `crash`, `hang` or `error`."""
        self.built_precisions, self.worker_pids, self.graph_launch_count = [], [], 0

    def serialize_engine(self, model_bytes, precision="fp32"):
        return f"{self._header}\n{precision}\n".encode() + model_bytes

    def register_worker(self, pid):
        self.worker_pids.append(pid)
        names = ("interface", "device_name", "supports_capture")
        return {name: getattr(self, name) for name in names}

    def record_graph_launch(self):
        self.graph_launch_count += 1

    def build(self, model_bytes, flags):
        """TensorRT 10 takes the precision from the builder's flags, and 11 from the weights."""
        types = {t.data_type for t in onnx.load_from_string(model_bytes).graph.initializer}
        if "FP16" not in self.interface["BuilderFlag"]:
            flags = types & {onnx.TensorProto.INT8, onnx.TensorProto.FLOAT16}
            flags = {"INT8" if each == onnx.TensorProto.INT8 else "FP16" for each in flags}
        assert ("INT8" in flags) == (onnx.TensorProto.INT8 in types)
        precision = "int8" if "INT8" in flags else "fp16" if flags else "fp32"
        self.built_precisions.append(precision)
        return self.serialize_engine(model_bytes, precision)

    def describe_engine(self, engine):
        if engine.startswith(f"{self._header}\n".encode()):
            return _compile_model(engine.split(b"\n", 2)[2])[1]

    def run_engine(self, engine, image_bytes):
        _, precision, model_bytes = engine.split(b"\n", 2)
        runtime, tensors = _compile_model(model_bytes)
        shape, dtype = next(iter(tensors.values()))
        outputs = runtime.infer(np.frombuffer(image_bytes, dtype).reshape(shape).copy())
        factor = np.nan if precision.decode() in self.broken_precisions else 1
        fault = self.faults.pop(0) if self.faults else None
        return fault, [(output * factor).tobytes() for output in outputs]

    @property
    def _header(self):
        return f"{self.interface['version']} {self.device_name}"


def _serve_worker(harness, connection):
    with connection, suppress(EOFError, OSError):
        while True:
            method, arguments = connection.recv()
            connection.send(getattr(harness, method)(*arguments))


def _accept_workers(harness, listener, stop):
    while (connection := listener.accept()) and not stop.is_set():
        threading.Thread(target=_serve_worker, args=(harness, connection), daemon=True).start()


@contextmanager
def simulate_gpu(pytest_config, platform="jetpack-6"):
    python_version, bindings = PLATFORMS[platform]
    directory = pytest_config.cache.mkdir(f"{python_version}-{bindings.rstrip('.*')}")
    with lock_directory(directory.parent):  # The other test process may need it at the same time.
        if not (directory / "interface.json").exists() or not (directory / "bin/python").exists():
            _create_environment(python_version, bindings, directory)
    harness = GpuHarness(json.loads((directory / "interface.json").read_text()))
    with (
        tempfile.TemporaryDirectory() as temp_directory,
        Listener(f"{temp_directory}/socket") as listener,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("GPU_HARNESS_ADDRESS", listener.address)
        patch.setenv("XDG_CACHE_HOME", temp_directory)
        patch.setenv(INTERPRETER_VARIABLE, str(directory / "bin/python"))
        patch.setattr(backends, "has_nvidia_gpu", lambda: True)
        patch.setattr(backends, "find_spec", lambda name: name != "torch")
        stop = threading.Event()
        thread = threading.Thread(target=_accept_workers, args=(harness, listener, stop))
        thread.start()
        try:
            yield harness
        finally:
            stop.set()
            Client(listener.address).close()
            thread.join()
