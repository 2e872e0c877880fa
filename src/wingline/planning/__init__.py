"""Formation planning: from a scene to verified trajectories."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["find_path"]

if TYPE_CHECKING:
    from wingline.planning.paths import find_path
else:

    def __getattr__(name):
        """Import `find_path` on first use, so that importing this package does not load numba."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module("wingline.planning.paths").find_path
