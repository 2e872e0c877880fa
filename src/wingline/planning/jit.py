"""Decorators that compile functions with numba and cache them by source content."""

import hashlib
import inspect
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.core import caching, event
from numba.extending import is_jitted
from numpy.typing import NDArray

from wingline.planning.numba_adapter import NO_REFERENCE_COUNTING, enable_fault_tolerant_cache

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]

# Passing a literal would make numba compile the callee again for that one value.
ZERO = cast(int, np.int64(0))


@cache
def _hash_sources(module_name: str) -> frozenset[bytes]:
    """Return the hashes of a module and, recursively, of the modules whose kernels it imports."""
    module = sys.modules[module_name]
    dependencies = {value.__module__ for value in vars(module).values() if is_jitted(value)}
    digest = hashlib.sha256(Path(inspect.getfile(module)).read_bytes()).digest()
    return frozenset({digest}).union(*map(_hash_sources, dependencies - {module_name}))


class _DependencyStampMixin:
    """Invalidates a kernel when its callees change; numba hashes only the kernel's own file."""

    def __init__(self, function: Callable[..., Any], path: str) -> None:
        super().__init__(function, path)  # type: ignore[call-arg]
        self._module_name = function.__module__

    def get_source_stamp(self) -> frozenset[bytes]:
        return _hash_sources(self._module_name)


class _UserProvidedLocator(_DependencyStampMixin, caching.UserProvidedCacheLocator): ...


class _InTreeLocator(_DependencyStampMixin, caching.InTreeCacheLocator): ...


class _UserWideLocator(_DependencyStampMixin, caching.UserWideCacheLocator): ...


# In order of preference: NUMBA_CACHE_DIR, __pycache__, the user's cache directory.
_LOCATOR_CLASSES = ",".join(
    f"{__name__}.{c.__name__}" for c in (_UserProvidedLocator, _InTreeLocator, _UserWideLocator)
)


def _compile[Function: Callable[..., Any]](function: Function, **options: object) -> Function:
    dispatcher = numba.njit(  # type: ignore[call-overload]
        function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options
    )
    # The setting is process-wide, so restore it for the application's own numba functions.
    config: Any = numba.config
    previous, config.CACHE_LOCATOR_CLASSES = config.CACHE_LOCATOR_CLASSES, _LOCATOR_CLASSES
    try:
        with suppress(RuntimeError):  # No directory is writable, so every process compiles.
            enable_fault_tolerant_cache(dispatcher)
    finally:
        config.CACHE_LOCATOR_CLASSES = previous
    return dispatcher


class _CompilationLogger(event.Listener):
    """Logs the first compilation of a Wingline kernel. A cache hit raises no compile event."""

    has_logged = False

    def on_start(self, compile_event: event.Event) -> None:
        module_name = compile_event.data["dispatcher"].__module__
        if not self.has_logged and module_name.startswith("wingline."):
            self.has_logged = True
            logging.getLogger(__name__).warning(
                "Compiling numerical kernels, which takes up to a minute. Later runs reuse them."
            )

    def on_end(self, compile_event: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationLogger())


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first use and cache it on disk. Calls release the GIL."""
    return _compile(function)


def leaf_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a `kernel` that allocates and returns no arrays, without reference counting."""
    return _compile(function, **NO_REFERENCE_COUNTING)


def simd_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a `leaf_kernel` whose floating-point sums may be reordered to vectorize them."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz"}, **NO_REFERENCE_COUNTING)
