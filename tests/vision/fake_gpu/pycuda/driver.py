"""A fake `pycuda.driver`. Importing it also replaces libcuda's graph functions."""

import ctypes
from types import SimpleNamespace

import numpy as np
from harness_client import SETTINGS, call_harness

Error = OSError
pagelocked_empty = np.empty
memory = {}
state = SimpleNamespace(has_context=False, is_capturing=False, graph=[])


def init():
    pass


def Device(index):
    context = SimpleNamespace(push=lambda: setattr(state, "has_context", True))
    return SimpleNamespace(
        name=lambda: SETTINGS["device_name"],
        compute_capability=lambda: (8, 7),
        retain_primary_context=lambda: context,
    )


def Stream():
    return SimpleNamespace(handle=7, synchronize=lambda: None)


def mem_alloc(size_bytes):
    address = len(memory) + 1
    memory[address] = np.zeros(size_bytes, np.uint8)
    return address


def memcpy_htod_async(address, host, stream):
    submit_operation(lambda: np.copyto(memory[address], host.reshape(-1).view(np.uint8)))


def memcpy_dtoh_async(host, address, stream):
    submit_operation(lambda: np.copyto(host.reshape(-1).view(np.uint8), memory[address]))


def submit_operation(operation):
    assert state.has_context, "no context is current"
    state.graph.append(operation) if state.is_capturing else operation()


class _Libcuda:
    def cuStreamBeginCapture_v2(self, stream, mode):
        state.is_capturing = True
        return 0

    def cuStreamEndCapture(self, stream, graph):
        state.is_capturing, graph._obj.value = False, 1
        return 0

    def cuGraphInstantiateWithFlags(self, executable, graph, flags):
        executable._obj.value = graph.value
        return 0

    def cuGraphLaunch(self, executable, stream):
        call_harness("record_graph_launch")
        for operation in state.graph:
            submit_operation(operation)
        return 0

    def cuGraphDestroy(self, graph):
        return 0


ctypes.CDLL = {"libcuda.so.1": _Libcuda()}.__getitem__
