"""The process that runs TensorRT and pycuda: `python tensorrt_worker.py SOCKET_FD MEMORY_FD`.

JetPack has TensorRT's bindings only for its own interpreter. So this file must run on Python 3.10,
and must import nothing from Wingline. `tensorrt_process` is the other end.

Requests and responses are lines of JSON on the socket. Models, engines and tensors pass through the
shared memory file. After any exception the worker responds with `error` and exits, because a CUDA
error can leave the context unusable. It frees nothing itself: the driver does that at exit.
"""

from __future__ import annotations

import ctypes
import fcntl
import json
import mmap
import os
import select
import signal
import socket
import sys
from functools import cached_property
from importlib.util import find_spec
from typing import Any

WorkerMessage = dict[str, Any]

_CAPTURE_MODE_THREAD_LOCAL = 1
_TENSOR_ALIGNMENT_BYTES = 64


class TensorRtWorkerError(Exception):
    """An error whose message is displayed without its type name."""


class GpuContext:
    """The libraries, with the first GPU's primary context current in this thread."""

    def __init__(self) -> None:
        import pycuda.driver as cuda
        import tensorrt as trt

        self.cuda, self.trt = cuda, trt
        self.logger = trt.Logger(trt.Logger.ERROR)
        cuda.init()
        self.device = cuda.Device(0)
        self._context = self.device.retain_primary_context()
        self._context.push()


class TensorRtEngine:
    """A deserialized engine with pinned buffers and a stream, replayed as a CUDA graph."""

    def __init__(self, gpu: GpuContext, serialized: bytes) -> None:
        self._cuda = cuda = gpu.cuda
        self._runtime = gpu.trt.Runtime(gpu.logger)
        self._engine = engine = self._runtime.deserialize_cuda_engine(serialized)
        if engine is None:
            raise TensorRtWorkerError("it is corrupt, or was built by another TensorRT or GPU")
        self._execution = engine.create_execution_context()
        if self._execution is None:
            raise TensorRtWorkerError("the GPU has no memory left for the engine")
        self._stream = cuda.Stream()
        inputs: list[tuple[Any, Any]] = []
        self._downloads: list[tuple[Any, Any]] = []
        for name in sorted(map(engine.get_tensor_name, range(engine.num_io_tensors))):
            shape = tuple(engine.get_tensor_shape(name))
            if min(shape) < 1 or shape[0] != 1:
                raise TensorRtWorkerError("it needs fixed shapes and a batch of 1")
            host = cuda.pagelocked_empty(shape, gpu.trt.nptype(engine.get_tensor_dtype(name)))
            host.fill(0)
            device = cuda.mem_alloc(host.nbytes)
            self._execution.set_tensor_address(name, int(device))
            is_input = engine.get_tensor_mode(name) == gpu.trt.TensorIOMode.INPUT
            (inputs if is_input else self._downloads).append((host, device))
        if len(inputs) != 1 or inputs[0][0].ndim != 4:
            raise TensorRtWorkerError("it needs exactly one input, with 4 dimensions")
        self.input, self._device_input = inputs[0]
        self.outputs = [host for host, _ in self._downloads]
        self._driver = ctypes.CDLL("libcuda.so.1")  # pycuda has no binding for graphs.
        self._handle = ctypes.c_void_p(self._stream.handle)
        self._graph = ctypes.c_void_p()
        self.run()  # TensorRT finishes setting up in its first run, which must not be captured.
        self.capture_status = self._capture_graph()

    def run(self) -> None:
        if not self._graph:
            self._enqueue()
        elif status := self._driver.cuGraphLaunch(self._graph, self._handle):
            raise TensorRtWorkerError(f"cuGraphLaunch failed with error {status}")
        self._stream.synchronize()

    def _enqueue(self) -> None:
        self._cuda.memcpy_htod_async(self._device_input, self.input, self._stream)
        if not self._execution.execute_async_v3(self._stream.handle):
            raise TensorRtWorkerError("TensorRT could not run the engine")
        for host, device in self._downloads:
            self._cuda.memcpy_dtoh_async(host, device, self._stream)

    def _capture_graph(self) -> int:
        """Record the copies and the kernels, as a graph with one launch. Return 0 on success."""
        driver, recorded = self._driver, ctypes.c_void_p()
        status = driver.cuStreamBeginCapture_v2(self._handle, _CAPTURE_MODE_THREAD_LOCAL)
        if not status:
            try:
                self._enqueue()
            except (TensorRtWorkerError, self._cuda.Error):
                status = -1  # Some layers, such as NMS, cannot be captured.
            status = driver.cuStreamEndCapture(self._handle, ctypes.byref(recorded)) or status
        status = status or driver.cuGraphInstantiateWithFlags(
            ctypes.byref(self._graph), recorded, ctypes.c_ulonglong(0)
        )
        if recorded:
            driver.cuGraphDestroy(recorded)
        return status


class TensorRtRequestHandler:
    """Each public method is a request's `method`."""

    def __init__(self, memory_fd: int) -> None:
        self._memory_fd = memory_fd

    @cached_property
    def _gpu(self) -> GpuContext:
        return GpuContext()

    def find_missing_packages(self) -> WorkerMessage:
        return {"names": [name for name in ("tensorrt", "pycuda") if find_spec(name) is None]}

    def describe_device(self) -> WorkerMessage:
        return {
            "name": self._gpu.device.name(),
            "capability": self._gpu.device.compute_capability(),
            "tensorrt_version": self._gpu.trt.__version__,
        }

    def build_engine(self, builder_flags: list[str]) -> WorkerMessage:
        """Replace the ONNX model in shared memory with its serialized engine."""
        trt, logger = self._gpu.trt, self._gpu.logger
        builder = trt.Builder(logger)
        config = builder.create_builder_config()
        for flag in builder_flags:
            config.set_flag(getattr(trt.BuilderFlag, flag))
        network = builder.create_network(0)
        parser = trt.OnnxParser(network, logger)
        if not parser.parse(read_shared_memory(self._memory_fd)):
            raise TensorRtWorkerError(f"TensorRT cannot read the model: {parser.get_error(0)}")
        serialized = builder.build_serialized_network(network, config)
        if serialized is None:
            raise TensorRtWorkerError("TensorRT could not build an engine: see its log above")
        write_shared_memory(self._memory_fd, bytes(serialized))
        return {}

    def load_engine(self) -> WorkerMessage:
        """Replace the engine in shared memory with its tensors: the input, then the outputs."""
        self._engine = engine = TensorRtEngine(self._gpu, read_shared_memory(self._memory_fd))
        layout, size_bytes = [], 0
        for array in (engine.input, *engine.outputs):
            layout.append({"shape": array.shape, "dtype": array.dtype.str, "offset": size_bytes})
            size_bytes += array.nbytes + -array.nbytes % _TENSOR_ALIGNMENT_BYTES
        os.ftruncate(self._memory_fd, size_bytes)
        self._input, *self._outputs = map_tensors(self._memory_fd, layout)
        return {"layout": layout, "capture_status": engine.capture_status}

    def infer(self) -> WorkerMessage:
        self._engine.input[...] = self._input
        self._engine.run()
        for shared, pinned in zip(self._outputs, self._engine.outputs, strict=True):
            shared[...] = pinned
        return {}


def read_shared_memory(memory_fd: int) -> bytes:
    with open(memory_fd, "rb", closefd=False) as file:
        file.seek(0)
        return file.read()


def write_shared_memory(memory_fd: int, content: bytes) -> None:
    with open(memory_fd, "wb", closefd=False) as file:
        file.seek(0)
        file.write(content)
        file.truncate()


def map_tensors(memory_fd: int, layout: list[WorkerMessage]) -> list[Any]:
    import numpy as np

    memory = mmap.mmap(memory_fd, 0)
    return [np.ndarray(buffer=memory, **tensor) for tensor in layout]


def _exit_with_parent() -> None:
    """Have the kernel send SIGKILL when the parent's end of the stdin pipe closes.

    That ends a worker that hangs with the GIL held, and covers the parent's `exec`.
    PR_SET_PDEATHSIG would fire as soon as the parent's spawning thread exits.
    """
    fcntl.fcntl(sys.stdin, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(sys.stdin, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(sys.stdin, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([sys.stdin], [], [], 0)[0]:
        sys.exit()


def main() -> None:
    _exit_with_parent()
    socket_fd, memory_fd = map(int, sys.argv[1:])
    connection, handler = socket.socket(fileno=socket_fd), TensorRtRequestHandler(memory_fd)
    for request in map(json.loads, connection.makefile("rb")):
        try:
            response = getattr(handler, request.pop("method"))(**request)
        except Exception as error:  # TensorRT's and pycuda's errors have no common type.
            prefix = "" if isinstance(error, TensorRtWorkerError) else f"{type(error).__name__}: "
            response = {"error": f"{prefix}{error}"}
        connection.sendall(json.dumps(response).encode() + b"\n")
        if "error" in response:
            break
    os._exit(0)  # pycuda aborts a normal exit while a context is current.


if __name__ == "__main__":
    main()
