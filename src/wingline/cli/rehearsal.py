"""The documented import path of the rehearsal."""

from wingline.runtime.rehearsal import rehearsing

__all__ = ["rehearsing"]
