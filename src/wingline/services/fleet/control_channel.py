"""The messages between the fleet service and its control process, and that process's end."""

import logging
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from wingline.errors import WinglineError
from wingline.execution.flight_log import FlightEvent
from wingline.v1.fleet_pb2 import DroneStatus

_SEND_QUEUE_SIZE = 1000


class CallRequest(NamedTuple):
    call_id: int
    deadline_s: float  # On the monotonic clock, which both processes share.
    function: Callable[[Any], object]  # It is called with the control loop.


class CallResponse(NamedTuple):
    call_id: int
    result: object = None
    error: WinglineError | None = None


class StatusUpdate(NamedTuple):
    status: DroneStatus  # Without the services' health and ports.
    events: list[FlightEvent]  # Since the previous update.


class LogMessage(NamedTuple):
    level: int
    text: str


type ChildMessage = CallResponse | StatusUpdate | LogMessage


class ParentChannel(logging.Handler):
    """Reads and writes on threads, so that a busy or stopped parent never blocks the loop."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self.requests: queue.SimpleQueue[CallRequest] = queue.SimpleQueue()
        self.is_disconnected = False
        self._connection = connection
        self._send_queue: queue.Queue[ChildMessage] = queue.Queue(_SEND_QUEUE_SIZE)
        for target in (self._receive_requests, self._send_messages):
            threading.Thread(target=target, daemon=True).start()

    def send_message(self, message: ChildMessage) -> None:
        with suppress(queue.Full):
            self._send_queue.put_nowait(message)

    def flush(self) -> None:
        self._send_queue.join()

    def emit(self, record: logging.LogRecord) -> None:
        self.send_message(LogMessage(record.levelno, self.format(record)))

    def _receive_requests(self) -> None:
        try:
            with suppress(EOFError, OSError):
                while True:
                    self.requests.put(self._connection.recv())
        finally:
            self.is_disconnected = True

    def _send_messages(self) -> None:
        while True:
            with suppress(OSError):
                self._connection.send(self._send_queue.get())
            self._send_queue.task_done()
