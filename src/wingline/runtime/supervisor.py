"""Runs each service as a child process, restarts those that fail, and cleans up at exit."""

import logging
import os
import tempfile
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from prometheus_client import CollectorRegistry, Counter, Gauge, generate_latest

from wingline.registry import PORTS, SERVICES
from wingline.runtime.child_process import POLL_INTERVAL_S
from wingline.runtime.environment import ENV_PREFIX, to_environment_variables
from wingline.runtime.metrics_server import MetricsSettings, merge_metrics, run_metrics_server
from wingline.runtime.service import SHARED_MEMORY_DIRECTORY
from wingline.runtime.service_messages import SHARED_SUPERVISOR_VARIABLE
from wingline.runtime.service_process import ServiceProcess
from wingline.runtime.stop_signals import handle_stop_signals
from wingline.settings import convert_validation_errors
from wingline.transport.addresses import find_available_port

log = logging.getLogger(__name__)

# An empty setting overrides the user's variable, so a demo never uses a real camera or bus.
SELF_CONTAINED_SETTINGS = {
    "host": "127.0.0.1",
    "model": "motion",
    **dict.fromkeys(("source", "classes", "policy", "redis_url", "rtp_to"), ""),
    **dict.fromkeys(("mavlink", "mavlink_system", "camera_pitch_deg"), ""),
    **dict.fromkeys(("flight_control", "peer_address", "peer_broadcast"), ""),
    **dict.fromkeys(PORTS, 0),
    "metrics_port": "",
    "keep_policies": False,
    "sightings_limit_mb": 0,
    "planner_workers": 1,
}
_SLOW_START_S = 8.0
_DETECTOR_PORT_VARIABLE = f"{ENV_PREFIX}DETECTOR_PORT"


class Supervisor:
    """The running services. Setting `stop_event` ends the waits."""

    def __init__(self, stop_event: threading.Event) -> None:
        self.processes: list[ServiceProcess] = []
        self.stop_event = stop_event

    @property
    def ports(self) -> dict[str, int]:
        return {name: port for child in self.processes for name, port in child.ports.items()}

    def wait_until_ready(self, names: Collection[str] = SERVICES) -> bool:
        """Return False if stopped first. Raise the error of a service that cannot start."""
        next_log_s = time.monotonic() + _SLOW_START_S
        awaited = [child for child in self.processes if child.name in names]
        while pending := ", ".join(child.name for child in awaited if not child.is_ready):
            self._raise_fatal_error()
            if self._sleep_and_check_stop(POLL_INTERVAL_S):
                return False
            if time.monotonic() > next_log_s:
                log.info("still starting: %s (a first run compiles and downloads)", pending)
                next_log_s += 4 * _SLOW_START_S
        return True

    def collect_metrics(self) -> bytes:
        with ThreadPoolExecutor(len(SERVICES)) as pool:
            pages = dict(
                pool.map(lambda child: (child.name, _fetch_metrics_page(child)), self.processes)
            )
        return merge_metrics({"up": generate_latest().decode(), **pages})

    def request_stop(self) -> None:
        for child in self.processes:
            child.request_stop()

    def wait_until_stopped(self) -> None:
        """Wait for the stop event, then raise the error of any service that failed permanently."""
        while not all(child.fatal_error for child in self.processes):
            if self._sleep_and_check_stop(2 * POLL_INTERVAL_S):
                break
        self._raise_fatal_error()

    def _sleep_and_check_stop(self, duration_s: float) -> bool:
        # Not `stop.wait`: the signal handler runs on this thread, and needs the event's lock.
        time.sleep(duration_s)
        return self.stop_event.is_set()

    def _raise_fatal_error(self) -> None:
        for child in self.processes:
            if child.fatal_error:
                raise child.fatal_error

    def warn_about_unknown_variables(self) -> None:
        """Log each `WINGLINE_*` variable that no service reads. All services must be ready."""
        names = [name for child in self.processes for name in child.setting_names]
        names += ["debug", "credentials", "tensorrt_python", "hang_timeout_s"]
        names += [*MetricsSettings.model_fields]
        known = to_environment_variables(dict.fromkeys(names, ""))
        for variable in os.environ:
            if variable.startswith(ENV_PREFIX) and variable.upper() not in known:
                log.warning("no service has the setting %s", variable)


def _fetch_metrics_page(service: ServiceProcess) -> str:
    """Return the service's Prometheus page, with its liveness and restart count."""
    page, registry = service.fetch_metrics(), CollectorRegistry()
    is_up = Gauge("wingline_service_up", "1 if the process responds.", registry=registry)
    restarts = Counter("wingline_service_restarts", "After a crash or a hang.", registry=registry)
    is_up.set(page is not None)
    restarts.inc(service.restart_count)
    return generate_latest(registry).decode() + (page or "")


@contextmanager
def supervise_services(
    settings: Mapping[str, object],
    names: Collection[str] = SERVICES,
    stop: threading.Event | None = None,
) -> Iterator[Supervisor]:
    """Run the named services during the block. `settings` override WINGLINE_* variables."""
    with ExitStack() as stack:
        stop = stop or stack.enter_context(handle_stop_signals())
        # The ring is unlinked, so the kernel frees it when the last process exits or is killed.
        ring = stack.enter_context(tempfile.TemporaryFile(dir=SHARED_MEMORY_DIRECTORY))
        overrides = {**settings, "frame_ring": f"/dev/fd/{ring.fileno()}"}
        environment = os.environ | to_environment_variables(overrides)
        environment[SHARED_SUPERVISOR_VARIABLE] = "1"
        supervisor = Supervisor(stop)

        def start_services(is_onboard: bool) -> None:
            for name in names:
                if SERVICES[name].is_onboard == is_onboard:
                    supervisor.processes.append(ServiceProcess(name, environment, [ring.fileno()]))

        try:
            start_services(is_onboard=False)  # These need no bus, so they start while it loads.
            with convert_validation_errors("bad settings"):
                metrics_settings = MetricsSettings(
                    host=environment.get(f"{ENV_PREFIX}HOST") or "127.0.0.1",
                    metrics_port=environment.get(f"{ENV_PREFIX}METRICS_PORT") or None,
                )
            stack.enter_context(run_metrics_server(metrics_settings, supervisor.collect_metrics))
            if not environment.get(f"{ENV_PREFIX}REDIS_URL"):
                from wingline.transport.embedded_bus import run_embedded_bus

                environment[f"{ENV_PREFIX}REDIS_URL"] = stack.enter_context(run_embedded_bus())
            if environment.get(_DETECTOR_PORT_VARIABLE) == "0":
                # The streamer's page calls the detector, so both must know its port from the start.
                environment[_DETECTOR_PORT_VARIABLE] = str(find_available_port(0))
            start_services(is_onboard=True)
            yield supervisor
        finally:
            supervisor.request_stop()
            for child in supervisor.processes:
                child.join()
