"""Measure the wall time and peak memory of a call, an RPC or a command. Linux only."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_TIME_BUDGET_S = 3.0


class ResourceUsage(NamedTuple):
    duration_ms: float
    peak_memory_mb: float

    def __str__(self):
        decimals = 1 if self.duration_ms < 100 else 0
        return f"{self.duration_ms:,.{decimals}f} ms, {self.peak_memory_mb:.0f} MB"


def print_table_row(*cells):
    print("|", " | ".join("" if cell is None else str(cell) for cell in cells), "|", flush=True)


def print_table_header(*titles):
    print()
    print_table_row(*titles)
    print_table_row(*["---"] * len(titles))


def _read_status_kb(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith(field)), 0)


def _measure_repeatedly(measure_once):
    """Return the minimum time of up to six runs, stopping once they total `_TIME_BUDGET_S`."""
    usages = [measure_once()]
    while len(usages) < 6 and sum(usage.duration_ms for usage in usages) < 1000 * _TIME_BUDGET_S:
        usages.append(measure_once())
    return ResourceUsage(
        min(usage.duration_ms for usage in usages),
        max(usage.peak_memory_mb for usage in usages[-2:]),
    )


def measure_call(call, servers=()):
    """Measure `call`. Memory is the increase in this process, or in `servers` and children."""
    pids = [process.pid for server in servers for process in [server, *server.children(True)]] or [
        "self"
    ]

    def measure_once():
        for pid in pids:
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak.
        before_kb, started_s = (
            sum(_read_status_kb(pid, "VmRSS") for pid in pids),
            time.perf_counter(),
        )
        call()
        elapsed_s = time.perf_counter() - started_s
        return ResourceUsage(
            1000 * elapsed_s, (sum(_read_status_kb(p, "VmHWM") for p in pids) - before_kb) / 1024
        )

    return _measure_repeatedly(measure_once)


def measure_command(build_arguments):
    """Measure the command that `build_arguments()` returns. Memory is its process's peak."""

    def measure_once():
        arguments, peak_kb, started_s = [*map(str, build_arguments())], 0, time.perf_counter()
        process = psutil.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(OSError):
                peak_kb = max(peak_kb, _read_status_kb(process.pid, "VmHWM"))
            time.sleep(0.002)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, arguments)
        return ResourceUsage(1000 * (time.perf_counter() - started_s), peak_kb / 1024)

    return _measure_repeatedly(measure_once)
