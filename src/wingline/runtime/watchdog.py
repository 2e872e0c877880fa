"""Kills a service that is stopped or hung, but not one that is only waiting for a CPU."""

import logging
import math
import os
import signal
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from wingline.errors import InputError
from wingline.runtime import process_tree
from wingline.runtime.child_process import ChildProcess, is_child_command
from wingline.runtime.environment import ENV_PREFIX
from wingline.runtime.process_tree import ThreadStat
from wingline.runtime.service_messages import HEARTBEAT_INTERVAL_S

log = logging.getLogger(__name__)

DEFAULT_HANG_TIMEOUT_S = 4.0

_SAMPLE_INTERVAL_S = 0.1
# A longer gap between samples is the watchdog's own delay, as when the machine was suspended.
_MAX_SAMPLE_GAP_S = 0.25
_WARNING_FRACTION = 0.5
_LISTING_INTERVAL_S, _LISTING_STALL_S = 5.0, 0.8
# Threads that are runnable in fewer consecutive samples do other work, such as serving viewers.
_BUSY_SAMPLE_COUNT = 3
# Another thread may hold the interpreter's lock for a long call, such as loading a model.
_OTHER_THREADS_WEIGHT = 1 / 15
_ACTIVE_STATES = "RDt"


def read_hang_timeout_s(environment: Mapping[str, str]) -> float:
    """Return `WINGLINE_HANG_TIMEOUT_S`, or infinity for 0."""
    variable = f"{ENV_PREFIX}HANG_TIMEOUT_S"
    text = environment.get(variable) or str(DEFAULT_HANG_TIMEOUT_S)
    with suppress(ValueError):
        if (timeout_s := float(text) or math.inf) >= 1:
            return timeout_s
    raise InputError(f"{variable} must be 0, or at least 1, not {text[:40]!r}")


class StallMeter:
    """Sums the time since a heartbeat in which a service could have made progress.

    Time spent stopped or blocked counts in full. While it is runnable, only CPU time counts.
    """

    def __init__(self) -> None:
        self.stall_s = 0.0
        self._cpu_times_s: dict[int, float] = {}
        self._busy_count = _BUSY_SAMPLE_COUNT

    def add_sample(
        self,
        threads: Sequence[ThreadStat],
        pids: Collection[int],
        elapsed_s: float,
        is_starting: bool,
    ) -> None:
        """Start-up may download or compile for minutes, so there only a stop counts."""
        weighted_cpu_s = sum(
            (thread.cpu_time_s - self._cpu_times_s.get(thread.thread_id, thread.cpu_time_s))
            * (1 if thread.thread_id in pids else _OTHER_THREADS_WEIGHT)
            for thread in threads
        )
        self._cpu_times_s = {thread.thread_id: thread.cpu_time_s for thread in threads}
        active_ids = {thread.thread_id for thread in threads if thread.state in _ACTIVE_STATES}
        self._busy_count = self._busy_count + 1 if active_ids else 0
        is_busy = self._busy_count >= _BUSY_SAMPLE_COUNT or not active_ids.isdisjoint(pids)
        elapsed_s = min(elapsed_s, _MAX_SAMPLE_GAP_S)
        if any(thread.state == "T" for thread in threads):
            self.stall_s += elapsed_s
        elif not is_starting:
            self.stall_s += min(elapsed_s, weighted_cpu_s) if is_busy else elapsed_s


class Watchdog:
    """Has its own thread, because a process that stops in mid-message blocks its reader."""

    def __init__(
        self, name: str, process: ChildProcess, timeout_s: float, includes_descendants: bool
    ) -> None:
        """Set `includes_descendants` if the work loop waits for child processes."""
        self.is_starting = True
        self.has_killed = False
        self._name, self._pid, self._timeout_s = name, process.pid, timeout_s
        self._includes_descendants = includes_descendants
        self.record_heartbeat()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._monitor_process, name="watchdog", daemon=True)
        self._thread.start()

    def record_heartbeat(self) -> None:
        self._heartbeat_s, self._meter = time.monotonic(), StallMeter()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _monitor_process(self) -> None:
        now_s, listed_s = time.monotonic(), -math.inf
        descendant_pids: list[int] = []
        while not self._closed.wait(_SAMPLE_INTERVAL_S):
            previous_s, now_s, meter = now_s, time.monotonic(), self._meter
            if now_s - self._heartbeat_s < 1.5 * HEARTBEAT_INTERVAL_S:
                continue
            pids, previous_stall_s = [self._pid], meter.stall_s
            if self._includes_descendants and not self.is_starting:
                # Listing reads all of /proc, so it is repeated in each sample only during a stall.
                if previous_stall_s >= _LISTING_STALL_S or now_s - listed_s > _LISTING_INTERVAL_S:
                    descendant_pids, listed_s = process_tree.list_descendant_pids(self._pid), now_s
                pids += descendant_pids
            threads = process_tree.read_thread_stats(pids)
            meter.add_sample(threads, pids, now_s - previous_s, self.is_starting)
            if previous_stall_s < _WARNING_FRACTION * self._timeout_s <= meter.stall_s:
                log.warning("%s has made no progress for %.0f s", self._name, meter.stall_s)
            if meter.stall_s >= self._timeout_s and meter is self._meter:
                return self._kill_processes(pids)

    def _kill_processes(self, pids: Sequence[int]) -> None:
        """Kill the service's own processes. Others, such as GStreamer, must exit cleanly at EOF."""
        self.has_killed = True
        for pid in pids:
            with suppress(OSError):
                is_own = pid == self._pid or is_child_command(process_tree.read_command_line(pid))
                os.kill(pid, signal.SIGKILL if is_own else signal.SIGCONT)
