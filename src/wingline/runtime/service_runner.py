"""Runs one service in this process: its settings, signals, restart requests and reports."""

import logging
import os
import selectors
import signal
import sys
import threading
import time
from contextlib import ExitStack, suppress
from importlib.metadata import version

from prometheus_client import generate_latest

from wingline.errors import InputError, WinglineError
from wingline.registry import SERVICES
from wingline.runtime.child_process import SHUTDOWN_TIMEOUT_S, connect_to_parent
from wingline.runtime.environment import to_environment_variables
from wingline.runtime.metrics_server import MetricsSettings, run_metrics_server
from wingline.runtime.service import OnboardSettings, ServiceLifetime
from wingline.runtime.service_messages import (
    HEARTBEAT_INTERVAL_S,
    SHARED_SUPERVISOR_VARIABLE,
    HeartbeatMessage,
    MetricsMessage,
    ReadyMessage,
    RestartMessage,
    ServiceMessage,
)
from wingline.settings import convert_validation_errors
from wingline.stalls import is_stall_allowed

log = logging.getLogger(__name__)


class ServiceRunner:
    """Runs in a `ServiceProcess`. Unless its supervisor is shared, it serves its own metrics."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._supervisor = connect_to_parent()
        self._is_standalone = SHARED_SUPERVISOR_VARIABLE not in os.environ
        self._send_lock = threading.Lock()
        self._lifetime = ServiceLifetime()
        self._bound_ports: dict[str, int] = {}
        self._is_ready = self._is_signalled = self._is_restarting = False

    def run(self) -> None:
        """Run the service until SIGINT, SIGTERM or the supervisor's exit."""
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, self._handle_signal)
        threading.Thread(target=self._serve_supervisor, name="supervisor", daemon=True).start()
        if self._is_standalone:
            log.info("starting Wingline %s as process %d", version("wingline"), os.getpid())
        try:
            self._run_service()
        except WinglineError as error:
            error_type = InputError if isinstance(error, InputError) else WinglineError
            prefix = "" if self._is_standalone else f"{self._name}: "
            if not self._send(error_type(f"{prefix}{error}")):
                log.error("%s", error)
            sys.exit(error.exit_status)
        if self._is_standalone:
            log.info("stopped")

    def _run_service(self) -> None:
        module = SERVICES[self._name].load_module()
        with convert_validation_errors("bad settings"):
            settings, metrics_settings = module.Settings(), MetricsSettings()

        def report_ready(ports: dict[str, int]) -> None:
            self._is_ready, self._bound_ports = True, ports
            if reporter:
                reporter.report_ready(ports)
            self._send(ReadyMessage(ports, list(module.Settings.model_fields)))
            if self._is_standalone:
                log.info("ready: %s", ", ".join(f"{name} {port}" for name, port in ports.items()))

        self._lifetime.on_ready, reporter = report_ready, None
        with ExitStack() as stack:
            if self._is_standalone:
                stack.enter_context(run_metrics_server(metrics_settings))
            if isinstance(settings, OnboardSettings):
                from wingline.runtime.status_reporter import StatusReporter  # It needs redis.

                reporter = StatusReporter(self._name, settings.redis_url, self._restart)
                stack.callback(reporter.stop_reporting)
            try:
                module.run(settings, self._lifetime)
            except Exception as error:
                if reporter:
                    reporter.append_log_line("ERROR", f"stopped: {error}")
                raise
        self._exec_if_restarting()

    def _restart(self) -> None:
        log.info("restarting on request")
        self._is_restarting = True
        self._lifetime.stop.set()
        time.sleep(SHUTDOWN_TIMEOUT_S)  # A service that hangs is restarted too.
        self._exec_if_restarting()

    def _exec_if_restarting(self) -> None:
        """Replace the process image, which the supervisor does not count as a failure."""
        if self._is_restarting and not self._is_signalled:
            environment = os.environ | to_environment_variables(self._bound_ports)
            self._send(RestartMessage())
            with self._send_lock:  # A partly sent message would corrupt the connection.
                os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)

    def _handle_signal(self, *_: object) -> None:
        self._is_signalled = True
        if not self._is_ready:
            os._exit(0)  # Downloads and compilation poll no event, and may swallow exceptions.
        # A handler interrupts the main thread, which may be holding the stop event's lock.
        threading.Thread(target=self._stop_with_timeout, daemon=True).start()

    def _stop_with_timeout(self) -> None:
        self._lifetime.stop.set()
        time.sleep(SHUTDOWN_TIMEOUT_S)
        log.error("shutdown timed out after %.0f s; exiting now", SHUTDOWN_TIMEOUT_S)
        os._exit(1)

    def _send(self, message: ServiceMessage) -> bool:
        """Return False if the supervisor has disconnected."""
        with self._send_lock, suppress(OSError):
            self._supervisor.send(message)
            return True
        return False

    def _serve_supervisor(self) -> None:
        """Send heartbeats, respond to each request for metrics, and stop the service at EOF."""
        now_s = time.monotonic()
        with suppress(EOFError, OSError), selectors.PollSelector() as selector:
            selector.register(self._supervisor, selectors.EVENT_WRITE)
            while True:
                if self._supervisor.poll(HEARTBEAT_INTERVAL_S):
                    self._supervisor.recv_bytes()
                    self._send(MetricsMessage(generate_latest().decode()))
                previous_s, now_s = now_s, time.monotonic()
                has_progressed = self._lifetime.get_stall_s() <= time.monotonic() - previous_s
                # A stopped supervisor reads nothing, and a full socket would block other sends.
                if (has_progressed or is_stall_allowed()) and selector.select(0):
                    self._send(HeartbeatMessage())
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(SHUTDOWN_TIMEOUT_S)
        os.killpg(os.getpid(), signal.SIGKILL)
