"""The only uses of numba's private names. `tests/planning/test_jit.py` is their contract."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache

NO_REFERENCE_COUNTING = {"_nrt": False}


class _FaultTolerantCache(FunctionCache):
    """Treats a corrupt file or a full disk as a cache miss, where numba would raise."""

    has_warned = False

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # Unpickling a corrupt file can raise any exception.
            self._delete_index()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError as error:
            self._delete_index()  # It is written first, and may now refer to stale code.
            if not _FaultTolerantCache.has_warned:
                _FaultTolerantCache.has_warned = True
                logging.getLogger(__name__).warning(
                    "Cannot cache compiled kernels in %s: %s", self.cache_path, error.strerror
                )

    def _delete_index(self) -> None:
        with suppress(OSError):  # The public `flush` writes a file, which a full disk prevents.
            Path(self._cache_file._index_path).unlink()


def enable_fault_tolerant_cache(dispatcher: Any) -> None:
    """Cache `dispatcher` on disk. Raises `RuntimeError` if no cache directory is writable."""
    dispatcher._cache = _FaultTolerantCache(dispatcher.py_func)
