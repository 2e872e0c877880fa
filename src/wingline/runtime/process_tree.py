"""The scheduler's view of a process and its descendants, from Linux's /proc."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PROC = Path("/proc")


class ThreadStat(NamedTuple):
    thread_id: int
    parent_pid: int
    state: str
    """R is running or runnable, D in disk I/O, S asleep, T stopped and t held by a debugger."""
    cpu_time_s: float


def read_thread_stats(pids: Iterable[int]) -> list[ThreadStat]:
    """Return every thread of `pids`. A main thread's id is its process's."""
    return [stat for pid in pids for stat in _read_stats(_PROC / str(pid) / "task")]


def list_descendant_pids(pid: int) -> list[int]:
    processes, pids = list(_read_stats(_PROC)), [pid]
    for parent_pid in pids:
        pids += [process.thread_id for process in processes if process.parent_pid == parent_pid]
    return pids[1:]


def read_command_line(pid: int) -> list[str]:
    return os.fsdecode((_PROC / str(pid) / "cmdline").read_bytes()).split("\0")


def _read_stats(directory: Path) -> Iterator[ThreadStat]:
    ticks_per_s = os.sysconf("SC_CLK_TCK")
    for path in directory.glob("[0-9]*"):
        with suppress(OSError, IndexError):  # It has exited.
            fields = (path / "stat").read_bytes().rpartition(b")")[2].split()
            cpu_time_s = (int(fields[11]) + int(fields[12])) / ticks_per_s
            yield ThreadStat(int(path.name), int(fields[1]), fields[0].decode(), cpu_time_s)
