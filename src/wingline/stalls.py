"""Marks the waits that have their own timeout and recovery, for the services' watchdog."""

from collections.abc import Iterator
from contextlib import contextmanager

_allowances: list[None] = []  # `append` and `pop` are atomic.


@contextmanager
def allow_stall() -> Iterator[None]:
    """Do not restart this process for a stalled work loop during the block."""
    _allowances.append(None)
    try:
        yield
    finally:
        _allowances.pop()


def is_stall_allowed() -> bool:
    return bool(_allowances)
