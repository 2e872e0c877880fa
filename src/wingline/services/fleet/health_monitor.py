"""The health and logs of the on-board services, from their reports on the bus."""

import threading
import time
from collections import deque
from copy import copy
from dataclasses import dataclass, field

from wingline.errors import InputError, RefusalError
from wingline.registry import ONBOARD_SERVICES
from wingline.runtime.status_reporter import RESTART_REQUEST_TOPIC, SERVICE_REPORT_TOPIC
from wingline.transport.bus import MessageBus
from wingline.v1.fleet_pb2 import DroneStatus, LogLine, ServiceHealth, ServiceName, ServiceReport

_MAX_LOG_LINES = 1000
_REPORT_TIMEOUT_S = 3.0


@dataclass
class _ServiceRecord:
    report: ServiceReport = field(default_factory=ServiceReport)
    last_report_time_s: float = float("-inf")
    restart_count: int = 0
    log_lines: deque[LogLine] = field(default_factory=lambda: deque(maxlen=_MAX_LOG_LINES))

    def get_health(self, name: str) -> ServiceHealth:
        health = ServiceHealth(name=name, state="down", restarts=self.restart_count)
        if (report_age_s := time.monotonic() - self.last_report_time_s) < _REPORT_TIMEOUT_S:
            health.state = "up" if self.report.ports else "starting"
            health.uptime_s = self.report.uptime_s + report_age_s
        return health


class HealthMonitor:
    def __init__(self, bus: MessageBus) -> None:
        self._bus = bus
        self._lock = threading.Lock()
        self._records = {name: _ServiceRecord() for name in ONBOARD_SERVICES}
        self._ports: dict[str, int] = {}
        bus.subscribe(SERVICE_REPORT_TOPIC, self._on_report)

    def get_status(self) -> DroneStatus:
        with self._lock:
            services = [record.get_health(name) for name, record in self._records.items()]
            return DroneStatus(time_ns=time.time_ns(), services=services, ports=self._ports)

    def get_log_lines(self, name: str) -> list[LogLine]:
        with self._lock:
            return list(self._get_record(name).log_lines)

    def restart_service(self, name: str) -> ServiceHealth:
        health = self._get_record(name).get_health(name)
        if health.state == "down":
            raise RefusalError(
                f"cannot restart {name}: it has sent no report for {_REPORT_TIMEOUT_S:g} s"
            )
        self._bus.publish(RESTART_REQUEST_TOPIC, ServiceName(name=name))
        return health

    def _get_record(self, name: str) -> _ServiceRecord:
        if name not in self._records:
            raise InputError(f"no service {name[:80]!r}: choose from {', '.join(self._records)}")
        return self._records[name]

    def _on_report(self, report: ServiceReport) -> None:
        with self._lock:
            if not (record := self._records.get(report.service)):
                return
            record.restart_count += record.report.start_time_ns not in (0, report.start_time_ns)
            known_ns = {line.time_ns for line in record.report.lines}
            # Copy each line, because a submessage keeps its entire parent in memory.
            record.log_lines += (copy(row) for row in report.lines if row.time_ns not in known_ns)
            record.report, record.last_report_time_s = report, time.monotonic()
            self._ports.update(report.ports)
