"""Stop, hang and starve each service, and time its report and its restart.

python -m benchmarks.operation.hangs  # as root, to restore the services' priority
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import click

from tests.e2e.harness import WinglineProcess
from tests.support import wait_until
from tests.transport.test_bus import RedisServer
from wingline.client.health import get_service_status
from wingline.registry import ONBOARD_SERVICES, SERVICES

STARVATION_S = 15
# A Python signal handler runs on the main thread, inside the work loop.
SITE_CUSTOMIZATION = """
import itertools, signal, time
signal.signal(signal.SIGUSR1, lambda *_: time.sleep(1e6))
signal.signal(signal.SIGUSR2, lambda *_: [0 for _ in itertools.count() if False])
"""
FAULT_SIGNALS = {"stopped": signal.SIGSTOP, "blocked": signal.SIGUSR1, "spinning": signal.SIGUSR2}


@contextmanager
def run_customized_wingline(site_customization, *arguments, **settings):
    """Run `wingline` with a temporary data directory, and `site_customization` in each process."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "sitecustomize.py").write_text(site_customization)
        python_path = os.pathsep.join([directory, *sys.path])
        prefix = ["env", f"XDG_DATA_HOME={directory}", f"PYTHONPATH={python_path}"]
        with WinglineProcess(*arguments, prefix=prefix, **settings) as wingline:
            wingline.wait_for_output("is ready" if arguments[0] == "up" else "ready:")
            yield wingline


def wait_until_up(wingline, name):
    port = wingline.ports[SERVICES[name].port_setting]
    while get_service_status(name, "127.0.0.1", port, include_details=False).state != "up":
        time.sleep(0.1)


def measure_fault(wingline, name, fault, status_options=()):
    """Print the time until `wingline status` exits with 1, and until the service is up again."""
    process, start_s = wingline.find_service_process(name), time.monotonic()
    process.send_signal(FAULT_SIGNALS[fault])
    wait_until(lambda: wingline.run_status_command(*status_options).returncode == 1)
    report_s = time.monotonic() - start_s
    wait_until(lambda: not process.is_running())
    wait_until_up(wingline, name)
    print(f"{name:<16}{fault:<10}{report_s:8.1f}{time.monotonic() - start_s:10.1f}", flush=True)


def set_scheduling(processes, cores, policy, niceness):
    for process in processes:
        # The kernel shares a core between sessions first, and each service has its own.
        Path(f"/proc/{process.pid}/autogroup").write_text(str(niceness))
        for thread in process.threads():
            os.sched_setaffinity(thread.id, cores)
            os.sched_setscheduler(thread.id, policy, os.sched_param(0))


def starve_services(up):
    """Give the services, but not their supervisor, only the idle time of one busy core."""
    processes = [up.find_service_process(name) for name in SERVICES]
    core = {min(os.sched_getaffinity(0))}
    set_scheduling(processes, core, os.SCHED_IDLE, niceness=19)
    start_cpu_s = sum(sum(process.cpu_times()[:2]) for process in processes)
    with subprocess.Popen(
        [sys.executable, "-c", "while True: pass"], start_new_session=True
    ) as busy_loop:
        os.sched_setaffinity(busy_loop.pid, core)
        time.sleep(STARVATION_S)
        busy_loop.kill()
    survivors = [process for process in processes if process.is_running()]
    cpu_s = sum(sum(process.cpu_times()[:2]) for process in survivors) - start_cpu_s
    set_scheduling(survivors, os.sched_getaffinity(0), os.SCHED_OTHER, niceness=0)
    print(
        f"Starved for {STARVATION_S} s, with {cpu_s / STARVATION_S:.1%} of a core between them: "
        f"{len(processes) - len(survivors)} restarts"
    )


@click.command()
@click.option("--stop", "stopped_names", multiple=True, type=click.Choice(SERVICES))
def main(stopped_names):
    """With `--stop`, only send SIGSTOP to those services, under `wingline up`."""
    print(f"{'Seconds until':<26}reported  up again")
    with run_customized_wingline(SITE_CUSTOMIZATION, "up", planner_workers=1) as up:
        for name in stopped_names:
            measure_fault(up, name, "stopped")
        if stopped_names:
            return
        for name in SERVICES:
            for fault in FAULT_SIGNALS if name in ONBOARD_SERVICES else ["stopped"]:
                measure_fault(up, name, fault)
        starve_services(up)
    print("Under `wingline serve`, as in a container")
    redis = RedisServer()
    try:
        for name in ("fleet", "planner"):
            with run_customized_wingline("", "serve", name, redis_url=redis.url) as serve:
                measure_fault(serve, name, "stopped", ["--service", name])
    finally:
        redis.kill()


if __name__ == "__main__":
    main()
