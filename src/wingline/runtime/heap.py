"""Exclude objects that live until exit, such as modules and kernels, from garbage collection."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def freeze_heap() -> None:
    """Exclude every existing object, so that no later collection stalls a request to scan it."""
    gc.freeze()


@contextmanager
def freeze_imports() -> Iterator[None]:
    """Disable collection while the block imports modules, then freeze the heap."""
    gc.disable()
    try:
        yield
    finally:
        freeze_heap()
        gc.enable()


def prepare_heap_for_exit() -> None:
    """Skip the collection at exit, unless a nanobind library would then report leaks."""
    if sys.modules.keys() & {"onnx", "triton"}:
        gc.unfreeze()
    else:
        freeze_heap()
