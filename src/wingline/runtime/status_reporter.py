"""Publishes an on-board service's ports and log on the bus, and receives restart requests."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable

from wingline.transport.bus import MessageBus, Topic
from wingline.v1.fleet_pb2 import LogLine, ServiceName, ServiceReport

SERVICE_REPORT_TOPIC = Topic("wingline.v1.reports", ServiceReport)
RESTART_REQUEST_TOPIC = Topic("wingline.v1.restarts", ServiceName)

_MAX_LINE_COUNT = 30
_MAX_LINE_LENGTH = 1000
_MAX_INTERVAL_S = 1.0
_MIN_INTERVAL_S = 0.1


class StatusReporter(logging.Handler):
    """Has its own bus connection, so that it still reports when the service hangs or fails."""

    def __init__(self, service: str, redis_url: str, restart: Callable[[], object]) -> None:
        super().__init__(logging.INFO)
        self._bus = MessageBus(redis_url, service=None)
        self._report = ServiceReport(service=service, start_time_ns=time.time_ns())
        self._start_s = time.monotonic()
        self._lines: deque[LogLine] = deque(maxlen=_MAX_LINE_COUNT)
        self._changed, self._stopped = threading.Event(), threading.Event()
        self._bus.subscribe(
            RESTART_REQUEST_TOPIC, lambda request: request.name == service and restart()
        )
        self._thread = threading.Thread(target=self._publish_reports, name="reports", daemon=True)
        self._thread.start()
        logging.getLogger().addHandler(self)

    def report_ready(self, ports: dict[str, int]) -> None:
        self._report.ports.update(ports)
        self.append_log_line("INFO", "ready")

    def append_log_line(self, level: str, text: str) -> None:
        printable = text[:_MAX_LINE_LENGTH].encode(errors="replace").decode()
        self._lines.append(LogLine(time_ns=time.time_ns(), level=level, text=printable))
        self._changed.set()

    def emit(self, record: logging.LogRecord) -> None:
        self.append_log_line(record.levelname, self.format(record))

    def stop_reporting(self) -> None:
        """Publish the remaining log lines, and close the connection."""
        logging.getLogger().removeHandler(self)
        self._stopped.set()
        self._changed.set()
        self._thread.join()
        self._bus.close()

    def _publish_reports(self) -> None:
        is_last = False
        while not is_last:
            self._changed.wait(_MAX_INTERVAL_S)
            self._changed.clear()
            is_last = self._stopped.is_set()
            report = ServiceReport(
                lines=self._lines.copy(), uptime_s=time.monotonic() - self._start_s
            )
            report.MergeFrom(self._report)
            self._bus.publish(SERVICE_REPORT_TOPIC, report)
            self._stopped.wait(_MIN_INTERVAL_S)
