"""The supervisor's side of one service process: its messages, watchdog and restarts."""

import logging
import os
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress

from wingline.errors import WinglineError
from wingline.registry import SERVICES
from wingline.runtime.child_process import POLL_INTERVAL_S, ChildProcess
from wingline.runtime.environment import to_environment_variables
from wingline.runtime.service_messages import (
    HeartbeatMessage,
    MetricsMessage,
    ReadyMessage,
    RestartMessage,
)
from wingline.runtime.stop_signals import handle_stop_signals
from wingline.runtime.watchdog import Watchdog, read_hang_timeout_s

log = logging.getLogger(__name__)

_RESTART_WINDOW_S = 60.0
_METRICS_TIMEOUT_S = 2.0


def supervise_service(name: str) -> None:
    """Run one service until a stop signal. Raise its error if it cannot start or stop cleanly."""
    with handle_stop_signals() as stop:
        service = ServiceProcess(name, os.environ)
        # Not `stop.wait`: the signal handler runs on this thread, and needs the event's lock.
        while not (stop.is_set() or service.fatal_error):
            time.sleep(POLL_INTERVAL_S)
        service.request_stop()
        service.join()
    if error := service.fatal_error or service.shutdown_error:
        raise error


class ServiceProcess:
    """Runs one service. If it exits or hangs, restarts it up to `max_restarts` times a minute."""

    def __init__(
        self,
        name: str,
        environment: Mapping[str, str],
        pass_fds: Sequence[int] = (),
        max_restarts: int = 5,
    ) -> None:
        self.name = name
        self.ports: dict[str, int] = {}
        self.setting_names: list[str] = []
        self.is_ready = False
        self.restart_count = 0
        self.fatal_error: WinglineError | None = None
        self.shutdown_error: WinglineError | None = None
        self._environment, self._pass_fds = dict(environment), pass_fds
        self._max_restarts, self._hang_timeout_s = max_restarts, read_hang_timeout_s(environment)
        self._metrics_page = ""
        self._metrics_requested, self._metrics_received = threading.Event(), threading.Event()
        self._stop_requested = threading.Event()
        self._thread = threading.Thread(target=self._run_with_restarts, name=name, daemon=True)
        self._thread.start()

    def request_stop(self) -> None:
        self._stop_requested.set()

    def join(self) -> None:
        self._thread.join()

    def fetch_metrics(self) -> str | None:
        """Return the service's Prometheus page, or None if it does not respond."""
        self._metrics_received.clear()
        self._metrics_requested.set()
        is_up = not self.fatal_error and self._metrics_received.wait(_METRICS_TIMEOUT_S)
        return self._metrics_page if is_up else None

    def _run_with_restarts(self) -> None:
        failure_times_s: list[float] = []
        while True:
            try:
                failure, has_hung = self._run_once()
            except OSError as error:
                failure, has_hung = (
                    WinglineError(f"cannot run {self.name}: {error.strerror}"),
                    False,
                )
            if self._stop_requested.is_set():
                return
            now_s = time.monotonic()
            failure_times_s = [
                now_s,
                *(t for t in failure_times_s if now_s - t < _RESTART_WINDOW_S),
            ]
            if not (self.is_ready or has_hung) or len(failure_times_s) > self._max_restarts:
                if self.is_ready:
                    log.error("%s; restart limit reached", failure)
                self.fatal_error = failure
                return
            log.warning("%s; restarting it", failure)
            self.restart_count += 1
            # The watchdog's timeout has already spaced the restarts of a hung service.
            if self._stop_requested.wait(0 if has_hung else 0.1 * 2 ** (len(failure_times_s) - 1)):
                return

    def _run_once(self) -> tuple[WinglineError, bool]:
        """Run the process until it ends or a stop is requested. Return why, and whether it hung."""
        # A restarted service binds the same ports, so that its clients can reconnect.
        environment = self._environment | to_environment_variables(self.ports)
        process = ChildProcess(["wingline", "serve", self.name], environment, self._pass_fds)
        watchdog = Watchdog(
            self.name, process, self._hang_timeout_s, SERVICES[self.name].is_onboard
        )
        with closing(watchdog):
            error = self._receive_messages(process, watchdog)
        exit_status = process.stop()
        if watchdog.has_killed:
            return WinglineError(f"{self.name} hung for {self._hang_timeout_s:g} s"), True
        error = error or WinglineError(f"{self.name} {process.describe_exit()}")
        if exit_status and self._stop_requested.is_set():
            self.shutdown_error = error
        return error, False

    def _receive_messages(self, process: ChildProcess, watchdog: Watchdog) -> WinglineError | None:
        """Handle messages until exit or a stop request, and return any error that was sent."""
        with suppress(EOFError, OSError):
            while not self._stop_requested.is_set():
                has_exited = process.poll() is not None
                if self._metrics_requested.is_set():
                    self._metrics_requested.clear()
                    with suppress(OSError):
                        process.connection.send_bytes(b"")
                match process.connection.poll(POLL_INTERVAL_S) and process.connection.recv():
                    case HeartbeatMessage():
                        watchdog.record_heartbeat()
                    case ReadyMessage(ports, setting_names):
                        watchdog.is_starting = False
                        self.ports, self.setting_names, self.is_ready = ports, setting_names, True
                    case RestartMessage():
                        watchdog.is_starting = True
                    case MetricsMessage(page):
                        self._metrics_page = page
                        self._metrics_received.set()
                    case WinglineError() as error:
                        return error
                    case _ if has_exited:
                        break
        return None
